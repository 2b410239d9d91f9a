//! The admin API, and lookup over HTTP.
//!
//! Each module declares its [`Route`]s. A route says where it runs, and `forward` takes the request there.

mod answer;
mod brokers;
mod bundles;
mod call;
mod caller;
mod clusters;
mod compaction;
mod entries;
mod fit;
mod follow;
mod forward;
mod iceberg;
mod isolation;
mod locations;
mod messages;
mod meters;
mod migration;
mod namespaces;
mod offload;
mod openapi;
mod partitions;
mod policies;
mod registry;
mod resource_quotas;
mod route;
mod rules;
mod schemas;
mod search;
mod segments;
mod settings;
mod spelling;
mod stats;
mod stream_groups;
mod streams;
mod subscriptions;
mod tables;
mod tenants;
mod topics;
mod trace;
mod traffic;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use answer::{Answer, Refusal, Reply};
use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use call::Call;
use futures::future::BoxFuture;
use geminga_node::Origin;
use geminga_node::tls::Proof;
use http::{HeaderValue, header};
pub(crate) use migration::seal_path;
pub(crate) use offload::{FILE_PIECE_BYTES, file_path};
use route::Route;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::service::Shared;

const METASTORE_PATIENCE: Duration = Duration::from_secs(5);
const PATIENCE_CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// A little less than admin clients wait.
const REQUEST_PATIENCE: Duration = Duration::from_secs(55);
/// Of clients' requests, and again of those that other brokers pass on, so that the one kind never starves the other.
const MAX_REQUESTS_UNDER_WAY: usize = 1024;

static ROUTES: LazyLock<Vec<Route>> = LazyLock::new(|| {
    let modules = [
        brokers::routes(),
        caller::routes(),
        clusters::routes(),
        tenants::routes(),
        namespaces::routes(),
        bundles::routes(),
        topics::routes(),
        partitions::routes(),
        stats::routes(),
        streams::routes(),
        stream_groups::routes(),
        segments::routes(),
        traffic::routes(),
        meters::routes(),
        subscriptions::routes(),
        messages::routes(),
        search::routes(),
        trace::routes(),
        policies::routes(),
        entries::routes(),
        settings::routes(),
        locations::routes(),
        isolation::routes(),
        resource_quotas::routes(),
        openapi::routes(),
        schemas::routes(),
        registry::routes(),
        compaction::routes(),
        offload::routes(),
        tables::routes(),
        iceberg::routes(),
        migration::routes(),
        follow::routes(),
    ];
    modules.into_iter().flatten().collect()
});

pub(crate) fn routes(shared: Arc<Shared>) -> Router {
    let turns = [(); 2].map(|()| Arc::new(Semaphore::new(MAX_REQUESTS_UNDER_WAY)));
    Router::new().fallback(async move |request: Request| {
        let reply = serve(shared, &turns, request).await.unwrap_or_else(Refusal::into_reply);
        spelling::respelt(reply).await.map(Body::from)
    })
}

async fn serve(shared: Arc<Shared>, turns: &[Arc<Semaphore>; 2], request: Request) -> Answer {
    let (head, body) = request.into_parts();
    let is_from_node = head.extensions.get::<Origin>().is_some_and(|origin| origin.proof == Proof::Node);
    let is_forwarded = head.headers.contains_key(forward::FORWARDED) && (is_from_node || !shared.config.guard.is_on());
    let Ok(turn) = turns[usize::from(is_forwarded)].clone().try_acquire_owned() else { return Ok(too_busy()) };
    let body = geminga_auth::http::read_body(body).await.map_err(|(status, reason)| Refusal::new(status, reason))?;
    let (path, query) = (head.uri.path().to_owned(), head.uri.query().unwrap_or_default().to_owned());
    let (hops, caller) = (geminga_gateway::hops(&head.headers), geminga_auth::http::caller(&head.extensions));
    let call = Call { shared, caller, method: head.method, path, query, body, is_forwarded, hops, parts: Vec::new() };
    // A change of several steps goes on if its client hangs up.
    let work = tokio::spawn(async move {
        let (shared, _turn) = (call.shared.clone(), turn);
        tokio::select! {
            biased;
            answer = call.answer() => answer,
            refusal = out_of_patience(&shared) => Err(refusal),
        }
    });
    work.await.unwrap_or_else(|_| Err(Refusal::unavailable("this broker is shutting down")))
}

/// Returns when a request has had its time, which is less while the metastore is away.
async fn out_of_patience(shared: &Shared) -> Refusal {
    let (began, mut fresh_at) = (Instant::now(), Instant::now());
    let cause = loop {
        tokio::time::sleep(PATIENCE_CHECK_INTERVAL).await;
        if began.elapsed() >= REQUEST_PATIENCE {
            break format!("the request did not finish within {REQUEST_PATIENCE:?}");
        } else if shared.ownership.is_fresh() {
            fresh_at = Instant::now();
        } else if fresh_at.elapsed() >= METASTORE_PATIENCE {
            break "this broker cannot reach the metastore".into();
        }
    };
    Refusal::unavailable(format!("{cause}; a change may or may not have been made"))
}

fn too_busy() -> Reply {
    let mut reply = Refusal::unavailable("too many admin requests are under way").into_reply();
    reply.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
    reply
}

impl Call {
    /// Finds the route, and runs it where it belongs.
    fn answer(mut self) -> BoxFuture<'static, Answer> {
        Box::pin(async move {
            let route = route::find(&ROUTES, &mut self)?;
            if !route.survives_outage {
                self.shared.catalog.catch_up().await;
            } else if !self.parts.is_empty() {
                self.shared.refresh().await;
            }
            forward::run(route, &self).await
        })
    }
}
