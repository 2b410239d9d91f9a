//! Confluent's schema registry API, for each namespace. `geminga_auth::registry` brings its short paths here.

mod config;
mod ids;
mod subjects;

use geminga_auth::Need;
use geminga_auth::registry::CODE_MARK;
use geminga_meta::Txn;
use geminga_model::TopicName;
use geminga_schema::{Entry, Format, Registry, RegistryError};
use http::{Method, StatusCode};
use serde::Serialize;
use serde_json::{Value, json};

use super::answer::{Answer, Refusal, json};
use super::call::Call;
use super::route::Route;
use crate::catalog::{granted_as, records};

pub(super) const REGISTRY: &str = "/admin/geminga/v1/registry/{tenant}/{namespace}";

pub(super) fn routes() -> Vec<Route> {
    // Serializers ask this before they name a subject after its topic.
    let associations = async |call: Call| registry(&call).map(|_| json(&json!([])));
    let mut routes = vec![
        route(Method::GET, "/associations/resources/{scope}/{resource}", "Always empty", associations),
        route(Method::GET, "/contexts", "The one context", async |call: Call| registry(&call).map(|_| json(&["."]))),
    ];
    routes.extend([subjects::routes(), ids::routes(), config::routes()].into_iter().flatten());
    routes
}

fn route<F: Future<Output = Answer> + Send + 'static>(
    method: Method,
    path: &str,
    summary: &str,
    handler: impl Fn(Call) -> F + Send + Sync + 'static,
) -> Route {
    Route::new(method, format!("{REGISTRY}{path}"), summary, handler)
}

impl From<RegistryError> for Refusal {
    fn from(error: RegistryError) -> Self {
        match error {
            RegistryError::Refused(code, why) => refused(code, &why),
            // The request starts again, and finds out why.
            RegistryError::Superseded => geminga_topic::Error::Unloading.into(),
            RegistryError::Meta(cause) => cause.into(),
        }
    }
}

fn refused(code: u32, why: &str) -> Refusal {
    let status = StatusCode::from_u16(if code < 1000 { code } else { code / 100 } as u16);
    Refusal::new(status.unwrap_or(StatusCode::BAD_REQUEST), format!("{why}{CODE_MARK}{code}"))
}

fn registry(call: &Call) -> Result<Registry, Refusal> {
    Ok(Registry::new(call.shared.meta.clone(), &call.namespace()?.0))
}

/// Keeps a write from outliving the namespace, and from being left behind by its migration.
fn guard(call: &Call) -> Result<Txn, Refusal> {
    let namespace = call.namespace_name()?;
    let open = call.shared.catalog.while_open(&namespace)?;
    Ok(open.if_exists(records::namespace_key(&namespace)).if_absent(geminga_stream::keys::sealed(&namespace)))
}

/// The topic whose grants count for a subject. For a name that no topic has, only the namespace's can.
pub(super) fn topic_of(call: &Call, subject: &str) -> Option<TopicName> {
    let local = subject.strip_suffix("-value").or(subject.strip_suffix("-key")).unwrap_or(subject);
    Some(granted_as(&call.namespace_name().ok()?, local))
}

/// The subject that a request is about. Only a request for an id has it in the query.
pub(super) fn subject_of(call: &Call) -> Option<String> {
    match (call.part("subject"), call.part("resource")) {
        ("", "") => call.parameter("subject"),
        ("", topic) => Some(format!("{topic}-value")),
        (subject, _) => Some(subject.to_owned()),
    }
}

/// What it takes to read a subject, or without one to read them all.
pub(super) fn need_to_read(call: &Call, subject: Option<&str>) -> Option<Need> {
    match subject.filter(|subject| !subject.is_empty()) {
        Some(subject) => topic_of(call, subject).map(Need::Lookup),
        None => call.namespace_name().ok().map(Need::Namespace),
    }
}

async fn permit(call: &Call, need: Option<Need>) -> Result<(), Refusal> {
    let permitted = call.shared.permit(&call.caller, &need.unwrap_or(Need::Superuser)).await;
    permitted.map_err(|denied| Refusal::new(StatusCode::FORBIDDEN, denied.0))
}

/// The part of a list that `offset` and `limit` ask for.
fn page<T: Serialize>(call: &Call, items: impl IntoIterator<Item = T>) -> Answer {
    let number = |name| Ok::<_, Refusal>(call.parsed_parameter::<i64>(name)?.and_then(|it| usize::try_from(it).ok()));
    let (offset, limit) = (number("offset")?.unwrap_or(0), number("limit")?.unwrap_or(usize::MAX));
    Ok(json(&items.into_iter().skip(offset).take(limit).collect::<Vec<_>>()))
}

/// A schema as answers have it. Protobuf is text, unless the request has `format=serialized`.
async fn shown(call: &Call, id: u32) -> Result<Value, Refusal> {
    let registry = registry(call)?;
    let Entry { schema_type, mut schema, references } =
        registry.entry(id).await?.ok_or_else(RegistryError::no_schema)?;
    if schema_type == Format::Protobuf {
        schema = registry.respelt(id, call.parameter("format").is_some_and(|format| format == "serialized")).await?;
    }
    let mut shown = json!({"schemaType": schema_type, "schema": schema});
    if !references.is_empty() {
        let each = references.iter().map(|it| json!({"name": it.name, "subject": it.subject, "version": it.version}));
        shown["references"] = each.collect();
    }
    Ok(shown)
}

/// Just a schema's text.
fn bare(shown: &Value) -> Answer {
    Ok(super::answer::typed("text/plain", shown["schema"].as_str().unwrap_or_default().to_owned()))
}
