//! Routes that exist only once their role has started, behind a port that answers from the first moment.

use std::sync::{Arc, OnceLock};

use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::{Json, Router};
use tower::ServiceExt;

#[derive(Clone, Default)]
pub struct LateRoutes(Arc<OnceLock<Router>>);

impl LateRoutes {
    /// Serves the console's files, which need no credentials, and answers the rest with 503 until [`Self::open`] is called.
    pub fn router(&self) -> Router {
        let routes = self.0.clone();
        geminga_console::routes().fallback(async move |request: Request| match routes.get() {
            Some(routes) => routes.clone().oneshot(request).await.into_response(),
            None => {
                let reason = serde_json::json!({"reason": "this node is starting; its log says what it waits for"});
                (StatusCode::SERVICE_UNAVAILABLE, [(header::RETRY_AFTER, "1")], Json(reason)).into_response()
            }
        })
    }

    pub fn open(&self, routes: Router) {
        // Supplying the state builds each route once, rather than for every request.
        self.0.get_or_init(|| routes.with_state(()));
    }
}
