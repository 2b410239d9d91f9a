//! What a route declares, and which one a request is for.
//!
//! Pulsar's paths overlap, as `{topic}` and `partitioned` do. Of the routes that have the method, the one whose fixed
//! parts come earliest wins, but `table/{format}` yields to any other: a subscription may be named `table`.

use futures::future::BoxFuture;
use geminga_admin::shape::Shape;
use http::Method;
use percent_encoding::percent_decode_str;

use super::answer::{Answer, Refusal};
use super::call::{Call, decode_form};
use super::rules::Rule;

pub(crate) const NAMESPACE: &str = "/admin/v2/namespaces/{tenant}/{namespace}";
pub(crate) const STREAMS: &str = "/admin/geminga/v1/streams/{tenant}/{namespace}";
pub(crate) const TOPICS: &str = "/admin/v2/{domain}/{tenant}/{namespace}";
pub(crate) const TOPIC: &str = "/admin/v2/{domain}/{tenant}/{namespace}/{topic}";

/// Which broker runs a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Anywhere,
    /// Any broker of the cluster that serves `{topic}`, which differs only while its namespace is moving.
    TopicCluster,
    /// The owner of `{topic}`. For a partitioned topic, any broker.
    Owner,
    /// The same; but for a partitioned topic, the route is run for each partition instead.
    EachOwner,
    /// The owner of `{bundle}`, if it has one.
    BundleOwner,
    /// The broker that tells other regions of `{tenant}`.
    Keeper,
}

pub(crate) struct Route {
    pub method: Method,
    pub path: String,
    pub summary: String,
    pub place: Place,
    /// Who may call it. A route without one is refused.
    pub(super) rule: Option<Rule>,
    pub body: Option<Shape>,
    pub parameters: Vec<&'static str>,
    /// It answers from what this broker knows, while the metastore is away.
    pub survives_outage: bool,
    /// Running it twice does no more than running it once.
    pub is_repeatable: bool,
    handler: Box<dyn Fn(Call) -> BoxFuture<'static, Answer> + Send + Sync>,
}

impl Route {
    pub fn new<F: Future<Output = Answer> + Send + 'static>(
        method: Method,
        path: impl Into<String>,
        summary: impl Into<String>,
        handler: impl Fn(Call) -> F + Send + Sync + 'static,
    ) -> Self {
        let path = path.into();
        Self {
            rule: Rule::of(&method, &path),
            method,
            path,
            summary: summary.into(),
            place: Place::Anywhere,
            body: None,
            parameters: Vec::new(),
            survives_outage: false,
            is_repeatable: true,
            handler: Box::new(move |call| Box::pin(handler(call))),
        }
    }

    pub fn at(self, place: Place) -> Self {
        Self { place, ..self }
    }

    pub fn body(self, shape: Shape) -> Self {
        Self { body: Some(shape), ..self }
    }

    pub fn parameters(self, names: &[&'static str]) -> Self {
        Self { parameters: names.to_vec(), ..self }
    }

    pub fn once(self) -> Self {
        Self { is_repeatable: false, ..self }
    }

    pub fn survives_outage(self) -> Self {
        Self { survives_outage: true, ..self }
    }

    pub(super) async fn run(&self, call: &Call) -> Answer {
        (self.handler)(call.clone()).await
    }

    fn pattern(&self) -> impl Iterator<Item = &str> {
        self.path.split('/').skip(1)
    }

    /// The lowest wins.
    fn rank(&self) -> (bool, Vec<bool>) {
        (self.path.ends_with("{format}"), self.pattern().map(|part| part.starts_with('{')).collect())
    }

    fn matches(&self, parts: &[String]) -> bool {
        let fits = |(pattern, part): (&str, &String)| match pattern {
            "{domain}" => part == "persistent" || part == "non-persistent",
            "{bundle}" => part.starts_with("0x"),
            _ => pattern.starts_with('{') || pattern == part,
        };
        self.pattern().zip(parts).all(fits) && self.pattern().count() == parts.len()
    }
}

/// The route for a request, whose named parts are filled in.
pub(super) fn find(routes: &'static [Route], call: &mut Call) -> Result<&'static Route, Refusal> {
    let sent = call.path.split('/').filter(|part| !part.is_empty());
    let parts = sent.clone().map(|part| percent_decode_str(part).decode_utf8().map(String::from));
    let parts: Vec<_> = parts.collect::<Result<_, _>>().map_err(|_| Refusal::malformed("the path is not UTF-8"))?;
    let matching: Vec<_> = routes.iter().filter(|route| route.matches(&parts)).collect();
    let with_method = matching.iter().filter(|route| route.method == call.method);
    let Some(route) = with_method.min_by_key(|route| route.rank()) else {
        let (method, path) = (&call.method, &call.path);
        return Err(match parts.first().map(String::as_str) {
            _ if !matching.is_empty() => Refusal::not_allowed(format!("{path} does not take {method}")),
            Some("admin" | "lookup") => Refusal::not_built(match parts.get(2).map(String::as_str) {
                Some("functions" | "worker" | "worker-stats" | "packages") => "Geminga has no Pulsar Functions".into(),
                Some("sinks" | "sources" | "sink" | "source") => "Geminga has no connectors".into(),
                Some("transactions") => "Transactions are not enabled: Geminga does not support them".into(),
                _ => format!("Geminga does not support {method} {path}"),
            }),
            _ => Refusal::not_found(format!("there is nothing at {path}")),
        });
    };
    let named = route.pattern().zip(parts).zip(sent).filter_map(|((pattern, part), sent)| {
        let name = pattern.strip_prefix('{')?.strip_suffix('}')?;
        Some((name, if name == "topic" { decode_form(sent) } else { part }))
    });
    call.parts = named.collect();
    Ok(route)
}
