//! What a role is given to run with, and the HTTP routes that every node serves.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::response::Response;
use axum::routing::get;
use futures::FutureExt;
use http::StatusCode;
use http::request::Parts;
use prometheus::core::Collector;
use tokio_util::sync::CancellationToken;

use crate::metrics::{Page, Scrapes};
use crate::{Dialer, Listener};

/// One role's view of its process. Cheap to clone.
#[derive(Clone)]
pub struct Node {
    pub dialer: Dialer,
    /// Cancelled when the role should hand over its work and return.
    pub shutdown: CancellationToken,
    scrapes: Arc<Scrapes>,
    ready: Arc<AtomicBool>,
}

impl Node {
    pub fn new(dialer: Dialer) -> Self {
        Self { dialer, shutdown: CancellationToken::new(), scrapes: Arc::default(), ready: Arc::default() }
    }

    /// For another role in the same process: the same metrics, with its own readiness and shutdown.
    pub fn sibling(&self) -> Self {
        Self { shutdown: CancellationToken::new(), ready: Arc::default(), ..self.clone() }
    }

    /// Adds a metric to `/metrics`, and returns it.
    ///
    /// # Panics
    /// If its name is not valid or is taken, which is a mistake in the program.
    pub fn metric<M: Collector + Clone + 'static>(&self, metric: prometheus::Result<M>) -> M {
        let metric = metric.expect("a metric has a valid name");
        self.scrapes.registry.register(Box::new(metric.clone())).expect("a metric is registered once");
        metric
    }

    /// Says where the series that name tenants come from. A process has one source, and the first stays.
    pub fn tenant_metrics<F>(&self, source: impl Fn() -> F + Send + Sync + 'static)
    where
        F: Future<Output = Page> + Send + 'static,
    {
        self.scrapes.source.get_or_init(|| Box::new(move || source().boxed()));
    }

    /// Says whether a scrape gets those series, or with what it is refused. Until then none does.
    pub fn guard_tenant_metrics<F>(&self, gate: impl Fn(Parts) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<bool, Response>> + Send + 'static,
    {
        self.scrapes.gate.get_or_init(|| Box::new(move |request| gate(request).boxed()));
    }

    pub fn set_ready(&self, ready: bool) {
        self.ready.store(ready, Ordering::Relaxed);
    }

    pub fn is_ready(&self) -> bool {
        self.ready.load(Ordering::Relaxed)
    }

    /// Serves `routes`, `/metrics`, `/live` and `/ready`, until the future is dropped.
    pub async fn serve_http(self, listener: Listener, routes: Router) {
        let scrapes = self.scrapes.clone();
        let metrics = get(move |request: Parts| scrapes.answer(request));
        let ready = get(async move || match self.is_ready() {
            true => (StatusCode::OK, "ok"),
            false => (StatusCode::SERVICE_UNAVAILABLE, "not ready"),
        });
        let routes = routes
            .route("/metrics", metrics.clone())
            .route("/metrics/", metrics)
            .route("/live", get("ok"))
            .route("/ready", ready);
        crate::http_server::serve(listener.for_clients(), routes).await;
    }
}

/// Awaits `work`, and says what it is waiting for after a second, and every ten from then on.
pub async fn waiting_for<T>(what: &str, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    let mut patience = Duration::from_secs(1);
    loop {
        match tokio::time::timeout(patience, &mut work).await {
            Ok(result) => return result,
            Err(_) => tracing::warn!("waiting for {what}"),
        }
        patience = Duration::from_secs(10);
    }
}
