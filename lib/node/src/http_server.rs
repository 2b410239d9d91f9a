//! Serves HTTP/1.1, with a bound on connections that wait for their clients.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tower::ServiceExt;

use crate::tls::Proof;
use crate::{Incoming, Lobby, Origin, Stream};

/// Connections that have no request being worked on: idle, or slow to ask or to read.
const MAX_WAITING_CONNECTIONS: usize = 2048;
/// For the head of a request, from the end of the last answer.
const HEAD_TIMEOUT: Duration = Duration::from_secs(120);
/// For the reading of an answer and the head of the next request together.
const WAIT_TIMEOUT: Duration = Duration::from_secs(180);
const MAX_HEAD_BYTES: usize = 64 << 10;

/// Each request gets its connection's [`Origin`] as an extension. Never returns.
pub(crate) async fn serve(mut incoming: Incoming, routes: Router) {
    let (lobby, routes, mut connections) = (Lobby::new(MAX_WAITING_CONNECTIONS), routes.with_state(()), JoinSet::new());
    loop {
        let (stream, origin) = incoming.next().await;
        while connections.try_join_next().is_some() {}
        connections.spawn(converse(stream, origin, routes.clone(), lobby.clone()));
    }
}

async fn converse(stream: Stream, origin: Origin, routes: Router, lobby: Lobby) {
    // No crowd of clients is to cost a node its connection.
    let lobby = if origin.proof == Proof::Node { Lobby::new(1) } else { lobby };
    let (working, mut is_working) = watch::channel(false);
    let service = hyper::service::service_fn(move |request: http::Request<_>| {
        let (mut request, routes, working) = (request.map(Body::new), routes.clone(), working.clone());
        request.extensions_mut().insert(origin.clone());
        async move {
            working.send_replace(true);
            let Ok(response) = routes.oneshot(request).await;
            working.send_replace(false);
            Ok::<_, Infallible>(response)
        }
    });
    let waited_too_long = async {
        loop {
            let changed = if *is_working.borrow_and_update() {
                is_working.changed().await.ok()
            } else {
                lobby.enter().hold(tokio::time::timeout(WAIT_TIMEOUT, is_working.changed())).await?.ok()?.ok()
            };
            changed?;
        }
    };
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    tokio::select! {
        _ = builder.serve_connection(TokioIo::new(stream), service) => {}
        None::<Infallible> = waited_too_long => {}
    }
}
