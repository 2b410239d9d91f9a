//! What a role is given to run with, and the HTTP routes that every node serves.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use prometheus::core::Collector;
use prometheus::{Registry, TextEncoder};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::{Dialer, Listener};

const MAX_WAITING_SCRAPES: usize = 256;

/// One role's view of its process. Cheap to clone.
#[derive(Clone)]
pub struct Node {
    pub dialer: Dialer,
    /// Cancelled when the role should hand over its work and return.
    pub shutdown: CancellationToken,
    registry: Registry,
    ready: Arc<AtomicBool>,
}

impl Node {
    pub fn new(dialer: Dialer) -> Self {
        Self { dialer, shutdown: CancellationToken::new(), registry: Registry::new(), ready: Arc::default() }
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
        self.registry.register(Box::new(metric.clone())).expect("a metric is registered once");
        metric
    }

    pub fn set_ready(&self, ready: bool) {
        self.ready.store(ready, Ordering::Relaxed);
    }

    pub fn is_ready(&self) -> bool {
        self.ready.load(Ordering::Relaxed)
    }

    /// Serves `routes`, `/metrics`, `/live` and `/ready`, until the future is dropped.
    pub async fn serve_http(self, listener: Listener, routes: Router) {
        let (registry, scrapes) = (self.registry.clone(), Arc::new(Semaphore::new(1)));
        let queue = Arc::new(Semaphore::new(MAX_WAITING_SCRAPES));
        let metrics = get(async move || {
            let _place = queue.try_acquire().map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
            // Scrapes take turns, off the threads that carry messages. One whose client hangs up leaves the queue.
            let turn = scrapes.acquire_owned().await;
            let render = move || (TextEncoder::new().encode_to_string(&registry.gather()), drop(turn)).0;
            match tokio::task::spawn_blocking(render).await {
                Ok(Ok(text)) => Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)),
                _ => Err(StatusCode::INTERNAL_SERVER_ERROR),
            }
        });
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
