//! The admin API of a region: each call goes to the cluster that it is about.

mod caller;
mod geo;
mod lists;
pub(crate) mod nodes;
mod own;
mod tenants;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use bytes::Bytes;
use geminga_auth::{Caller, Need, NoGrants};
use geminga_model::NamespaceName;
use http::{HeaderValue, Method, StatusCode, header};
use percent_encoding::percent_decode_str;
use serde::Serialize;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::error::Refusal;
use crate::records::{Cluster, Scope, encode};
use crate::service::Shared;

pub const API_PATH: &str = "/admin/geminga/v1";
const MAX_REQUESTS_UNDER_WAY: usize = 1024;
/// As long as the slowest thing that a broker is asked, an audit.
const REQUEST_PATIENCE: Duration = Duration::from_secs(600);

type Reply = http::Response<Bytes>;
type Answer = Result<Reply, Refusal>;

struct Call {
    shared: Arc<Shared>,
    caller: Caller,
    method: Method,
    /// The path and the query, as they were sent.
    target: String,
    body: Bytes,
    hops: u8,
}

pub(crate) fn routes(shared: Arc<Shared>) -> Router {
    let turns = Arc::new(Semaphore::new(MAX_REQUESTS_UNDER_WAY));
    Router::new().fallback(async move |request: Request| {
        let refused = |Refusal { status, reason }| {
            let mut reply = json(&serde_json::json!({ "reason": reason }));
            *reply.status_mut() = status;
            reply
        };
        serve(shared, turns, request).await.unwrap_or_else(refused).map(Body::from)
    })
}

async fn serve(shared: Arc<Shared>, turns: Arc<Semaphore>, request: Request) -> Answer {
    let turn = turns.try_acquire_owned().map_err(|_| Refusal::unavailable("too many admin requests are under way"))?;
    let (head, body) = request.into_parts();
    let body = geminga_auth::http::read_body(body).await.map_err(|(status, reason)| Refusal::new(status, reason))?;
    let caller = geminga_auth::http::caller(&head.extensions);
    let target = head.uri.path_and_query().map(ToString::to_string).unwrap_or_default();
    let call = Call { shared, caller, method: head.method, target, body, hops: geminga_gateway::hops(&head.headers) };
    // A change of several steps goes on if its client hangs up.
    let work = tokio::spawn(async move { (timeout(REQUEST_PATIENCE, call.answer()).await, drop(turn)).0 });
    let late = || Refusal::unavailable("the request did not finish; a change may or may not have been made");
    work.await.map_err(|_| late())?.map_err(|_| late())?
}

impl Call {
    async fn answer(&self) -> Answer {
        let path = self.target.split('?').next().unwrap_or_default();
        let parts: Vec<_> =
            path.split('/').filter(|it| !it.is_empty()).map(|it| percent_decode_str(it).decode_utf8_lossy()).collect();
        let (parts, directory) = (parts.iter().map(AsRef::as_ref).collect::<Vec<&str>>(), &self.shared.directory);
        let named = self.parameter("cluster").next().unwrap_or_default();
        if !is_for_brokers_to_decide(&self.method, &parts) {
            let allowed = self.shared.guard.check(&self.caller, &Need::Superuser, &NoGrants);
            allowed.map_err(|denied| Refusal::new(StatusCode::FORBIDDEN, denied.0))?;
        }
        match (&self.method, &parts[..]) {
            (&Method::GET, ["admin", "geminga", "v1", "caller"]) => caller::describe(self).await,
            (&Method::GET, ["admin", "geminga", "v1", "region-nodes"]) => nodes::list(&self.shared).await,
            (_, ["admin", "geminga", "v1", rest @ ..]) if own::has(rest) => own::answer(self, rest).await,
            (_, ["admin", "geminga", "v1", "tenants", tenant, part]) => tenants::answer_part(self, tenant, part).await,
            (_, ["admin", "geminga", "v1", "geo", "inbox" | "metadata", tenant, name]) => {
                self.for_namespace(tenant, name).await
            }
            (_, ["admin", "geminga", "v1", "registry", tenant, name, ..]) => self.for_namespace(tenant, name).await,
            (_, ["admin", "geminga", "v1", "geo", "inbox", tenant]) => tenants::follow(self, tenant).await,
            (&Method::PUT | &Method::DELETE, ["admin", "v2", "namespaces", tenant, name]) => {
                self.make_or_delete(tenant, name).await
            }
            (
                _,
                [
                    "admin",
                    "v2",
                    "namespaces" | "persistent" | "non-persistent" | "schemas" | "resource-quotas",
                    tenant,
                    name,
                    ..,
                ],
            )
            | (_, ["admin", "geminga", "v1", "streams", tenant, name, ..])
            | (_, ["lookup", "v2", "topic", _, tenant, name, ..]) => self.for_namespace(tenant, name).await,
            (_, ["admin", "v2", "tenants", tenant]) => tenants::answer(self, tenant).await,
            (_, ["iceberg", tenant, name, ..]) => self.for_namespace(tenant, name).await,
            _ if !named.is_empty() => self.send(&*directory.cluster(&named)?).await,
            (&Method::GET, ["admin", "geminga", "v1", "geo", "region"]) => geo::identity(self).await,
            (&Method::GET, ["admin", "v2", "tenants"]) => lists::tenants(self).await,
            (&Method::GET, ["admin", "v2", "namespaces", tenant]) => lists::namespaces(self, tenant).await,
            (&Method::GET, ["admin", "v2", "clusters"]) => lists::clusters(self).await,
            (&Method::GET, ["admin", "v2", "brokers"]) => lists::brokers(self).await,
            (&Method::GET, ["admin", "geminga", "openapi.json"]) => own::openapi(self).await,
            (&Method::GET, ["admin", "v2", "brokers", "health" | "ready" | "version"]) => self.send_anywhere().await,
            (_, ["admin", "v2", "clusters" | "brokers", name, ..]) if directory.cluster(name).is_ok() => {
                self.send(&*directory.cluster(name)?).await
            }
            (&Method::GET, ["admin", "v2", "clusters", ..]) => self.send_anywhere().await,
            (_, ["admin", "v2", "clusters", name]) if geminga_model::check_label("cluster", name).is_ok() => {
                geo::change_record(self, name).await
            }
            (
                _,
                ["admin", "v2", "clusters" | "brokers" | "bookies" | "broker-stats" | "resource-quotas", ..]
                | ["admin", "geminga", ..],
            ) => self.send_to_only_cluster().await,
            _ => self.send_anywhere().await,
        }
    }

    /// Each value that the query gives it.
    fn parameter<'a>(&'a self, name: &'a str) -> impl Iterator<Item = String> + 'a {
        let pairs =
            self.target.split_once('?').unwrap_or_default().1.split('&').filter_map(|pair| pair.split_once('='));
        pairs.filter(move |(it, _)| *it == name).map(|(_, value)| percent_decode_str(value).decode_utf8_lossy().into())
    }

    async fn send(&self, cluster: &Cluster) -> Answer {
        Ok(self
            .shared
            .directory
            .gateway(cluster)?
            .call_for(&self.caller, &self.method, &self.target, &self.body, self.hops)
            .await?)
    }

    async fn send_anywhere(&self) -> Answer {
        if self.shared.directory.clusters().is_empty() {
            self.shared.refresh().await;
        }
        self.send(&*self.shared.directory.any_cluster()?).await
    }

    async fn send_to_only_cluster(&self) -> Answer {
        let (directory, clusters) = (&self.shared.directory, self.shared.directory.clusters());
        if clusters.len() <= 1 {
            return self.send_anywhere().await;
        }
        let describe = |cluster: &Arc<Cluster>| match directory.gateway(cluster).ok().and_then(|it| it.try_link()) {
            Some(link) => format!("{} is at {}", cluster.address.name, link.broker.http_url),
            None => format!("{} does not answer", cluster.address.name),
        };
        let places = clusters.iter().map(describe).collect::<Vec<_>>().join(", ");
        Err(Refusal::malformed(format!(
            "this is about one cluster: use its own admin URL ({places}), or add ?cluster=NAME to an HTTP request"
        )))
    }

    async fn for_namespace(&self, tenant: &str, name: &str) -> Answer {
        let gateway = self.shared.gateway_for(NamespaceName::new(tenant, name).ok().as_ref()).await?;
        Ok(gateway.call_for(&self.caller, &self.method, &self.target, &self.body, self.hops).await?)
    }

    /// A namespace that had moved is made again where it last was. What its former clusters kept goes when it does.
    async fn make_or_delete(&self, tenant: &str, name: &str) -> Answer {
        let (shared, reply) = (&self.shared, self.for_namespace(tenant, name).await?);
        if reply.status().is_success() && shared.directory.clusters().len() > 1 && shared.is_fresh() {
            let namespace = NamespaceName::new(tenant, name)?;
            let outcome = match self.method {
                Method::PUT => shared.patiently(shared.mend_route(&namespace)).await,
                _ => shared.patiently(shared.finalize(&Scope::Namespace(namespace.clone()))).await.map(drop),
            };
            _ = outcome.inspect_err(|cause| tracing::warn!("after {} of {namespace}: {cause}", self.method));
        }
        Ok(reply)
    }
}

/// These are passed on with their caller's role, and this node does nothing for them unless a broker has agreed.
/// Everything else is for superusers.
fn is_for_brokers_to_decide(method: &Method, parts: &[&str]) -> bool {
    match parts {
        ["admin", "v2", "namespaces" | "persistent" | "non-persistent" | "schemas", _, _, ..] => true,
        ["lookup", "v2", "topic", _, _, _, ..] | ["admin", "geminga", "v1", "streams", _, _, _, ..] => true,
        ["admin", "geminga", "v1", "registry", _, _, ..] => true,
        ["admin", "v2", "tenants" | "namespaces", _] | ["admin", "geminga", "v1", "tenants", _, _] => {
            method == Method::GET
        }
        ["admin", "v2", "clusters"] | ["admin", "v2", "brokers", "version"] => method == Method::GET,
        ["admin", "geminga", "openapi.json"] | ["admin", "geminga", "v1", "caller"] => method == Method::GET,
        ["admin", "geminga", "v1", "geo", "metadata", _, _] => method == Method::GET,
        ["iceberg", _, _, ..] => true,
        _ => false,
    }
}

fn json(value: &impl Serialize) -> Reply {
    let mut reply = Reply::new(encode(value).into());
    reply.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    reply
}
