//! What stands before a server's HTTP routes: it finds out who asks, counts the request, and audits the outcome.

use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use geminga_node::Origin;
use geminga_node::tls::Proof;
use http::request::Parts;
use http::{Extensions, HeaderMap, HeaderValue, StatusCode, header};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode, utf8_percent_encode};
use tokio::time::{sleep, timeout};

use crate::allowance::{Held, Holding};
use crate::audit::{Entry, MAX_TARGET_BYTES, action_of};
use crate::guard::Ground;
use crate::identity::{Credentials, Failure};
use crate::{Caller, Guard, Need, NoGrants};

/// With a request that a node passes on: the role that it came from.
const ROLE_HEADER: &str = "x-geminga-role";
const MAX_BODY_BYTES: usize = 1 << 20;
const BODY_PATIENCE: Duration = Duration::from_secs(10);

/// Who has made a request that has come through [`Guard::protect`].
pub fn caller(extensions: &Extensions) -> Caller {
    extensions.get().cloned().unwrap_or(Caller::Unchecked)
}

/// Says, in a request that a node passes on, where it came from.
pub fn vouch(headers: &mut HeaderMap, caller: &Caller) {
    let encoded = caller.vouched().map(|role| utf8_percent_encode(&role, NON_ALPHANUMERIC).to_string());
    headers
        .extend(encoded.map(|role| (header::HeaderName::from_static(ROLE_HEADER), role.parse().expect("it is ASCII"))));
}

/// A request's body, or the status and the reason with which to refuse it.
pub async fn read_body(body: Body) -> Result<Bytes, (StatusCode, String)> {
    match timeout(BODY_PATIENCE, axum::body::to_bytes(body, MAX_BODY_BYTES)).await {
        Ok(Ok(body)) => Ok(body),
        Ok(Err(_)) => Err((StatusCode::PAYLOAD_TOO_LARGE, "the body is cut short, or larger than 1 MiB".into())),
        Err(_) => Err((StatusCode::REQUEST_TIMEOUT, format!("the body took over {BODY_PATIENCE:?}"))),
    }
}

pub(crate) fn credentials(headers: &HeaderMap) -> Credentials {
    let Some(value) = headers.get(header::AUTHORIZATION) else { return Credentials::None };
    let (scheme, data) = value.to_str().ok().and_then(|value| value.split_once(' ')).unwrap_or_default();
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Credentials::Token(data.trim().to_owned()),
        "basic" => {
            Credentials::Basic(String::from_utf8_lossy(&STANDARD.decode(data.trim()).unwrap_or_default()).into())
        }
        _ => Credentials::Unknown,
    }
}

pub(crate) fn refusal(status: StatusCode, reason: &str) -> Response {
    let mut response = (status, axum::Json(serde_json::json!({ "reason": reason }))).into_response();
    let headers = response.headers_mut();
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    match status {
        StatusCode::UNAUTHORIZED => headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")),
        StatusCode::TOO_MANY_REQUESTS => headers.insert(header::RETRY_AFTER, HeaderValue::from_static("1")),
        _ => None,
    };
    response
}

impl Guard {
    /// Only callers who are known reach these routes, which then [check](Guard::check) what each may do.
    pub fn protect(&self, routes: Router) -> Router {
        let guard = self.clone();
        let guarded = routes.layer(from_fn(move |request: Request, next: Next| {
            // A change goes on if its client hangs up, and so must its audit.
            let serving = tokio::spawn(guard.clone().serve(request, next));
            async {
                serving.await.unwrap_or_else(|_| refusal(StatusCode::SERVICE_UNAVAILABLE, "this node is stopping"))
            }
        }));
        guarded.layer(from_fn(crate::registry::translate))
    }

    /// Keeps routes for superusers. They go inside [`Self::protect`].
    pub fn reserve(&self, routes: Router) -> Router {
        let guard = self.clone();
        routes.route_layer(from_fn(move |request: Request, next: Next| {
            let checked = guard.check(&caller(request.extensions()), &Need::Superuser, &NoGrants);
            async move {
                match checked {
                    Ok(()) => next.run(request).await,
                    Err(denied) => refusal(StatusCode::FORBIDDEN, &denied.0),
                }
            }
        }))
    }

    /// Whether a scrape gets the series that name tenants. Wrong credentials are refused, so that a token which has
    /// expired does not pass for a broker without topics.
    pub(crate) async fn shows_tenants(self, head: Parts) -> Result<bool, Response> {
        let (Some(origin), shown) = (head.extensions.get::<Origin>(), credentials(&head.headers)) else {
            return Ok(false);
        };
        let (ground, status, reason) = match self.identify(origin, &shown).await {
            Ok((caller, _)) => {
                let is_named = caller.role().is_some_and(|role| self.0.metrics_roles.contains(role));
                return Ok(is_named || self.is_unrestricted(&caller));
            }
            Err(_) if matches!(shown, Credentials::None) => return Ok(false),
            Err(Failure::Wrong(reason)) => (Ground::Identity, StatusCode::UNAUTHORIZED, reason),
            Err(busy) => (Ground::Limit, StatusCode::TOO_MANY_REQUESTS, busy.reason()),
        };
        let entry = || Entry::new(None, origin.address, &action_of(&head)).answered(status).because(&reason);
        self.note_refusal(origin, ground, entry);
        Err(refusal(status, &reason))
    }

    async fn serve(self, request: Request, next: Next) -> Response {
        let (mut head, mut body) = request.into_parts();
        let Some(origin) = head.extensions.get::<Origin>().cloned() else {
            return refusal(StatusCode::INTERNAL_SERVER_ERROR, "the request's connection is unknown");
        };
        // Nothing here takes credentials from a query, and a stranger's mistake must not put any into the log.
        let bare = action_of(&head);
        let refuse = |role: Option<&str>, ground, status: StatusCode, reason: &str| {
            let entry = || Entry::new(role, origin.address, &bare).answered(status).because(reason);
            self.note_refusal(&origin, ground, entry);
            refusal(status, reason)
        };
        let sender = match self.identify(&origin, &credentials(&head.headers)).await {
            Ok((sender, _)) => sender,
            Err(Failure::Wrong(reason)) => return refuse(None, Ground::Identity, StatusCode::UNAUTHORIZED, &reason),
            Err(busy) => return refuse(None, Ground::Limit, StatusCode::TOO_MANY_REQUESTS, &busy.reason()),
        };
        let counted = self.hold(&sender, &origin, Holding::HttpRequest);
        let _held = match counted.and_then(|held| Ok((held, self.pace(&sender, &origin)?))) {
            Ok((held, delay)) if delay.is_zero() => held,
            Ok((held, delay)) => (held, sleep(delay).await).0,
            Err(reason) => return refuse(sender.role(), Ground::Limit, StatusCode::TOO_MANY_REQUESTS, &reason),
        };
        let vouched = head.headers.get(ROLE_HEADER).map(|role| percent_decode(role.as_bytes()).decode_utf8_lossy());
        head.extensions.insert(sender.on_behalf(vouched.as_deref()));
        let mut change = None;
        if let Some(audit) = self.0.audit.as_ref().filter(|_| !head.method.is_safe() && origin.proof != Proof::Node) {
            if head.uri.path_and_query().is_some_and(|target| target.as_str().len() > MAX_TARGET_BYTES) {
                return refuse(
                    sender.role(),
                    Ground::Limit,
                    StatusCode::URI_TOO_LONG,
                    "the path and query are over 16 KiB",
                );
            }
            let bytes = match read_body(body).await {
                Ok(bytes) => bytes,
                Err((status, reason)) => return refuse(sender.role(), Ground::Limit, status, &reason),
            };
            change = Some((audit, Entry::of_change(sender.role(), origin.address, &head, &bytes)));
            body = bytes.into();
        }
        let is_read = head.method.is_safe();
        let (head, body) = next.run(Request::from_parts(head, body)).await.into_parts();
        // Every route answers with bytes that it already has.
        let (status, body) = (head.status, axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default());
        let reason = || {
            let body = serde_json::from_slice::<serde_json::Value>(&body).unwrap_or_default();
            body["reason"].as_str().unwrap_or_default().to_owned()
        };
        match change {
            _ if status == StatusCode::FORBIDDEN => return refuse(sender.role(), Ground::Rights, status, &reason()),
            // Anybody can send these, and they must not push real changes out of the log.
            Some(_) if status.is_client_error() || status == StatusCode::NOT_IMPLEMENTED => {
                drop(refuse(sender.role(), Ground::Request, status, &reason()));
            }
            Some((audit, entry)) => audit.change(entry.answered(status)).await,
            None => {}
        }
        let body = match self.hold(&sender, &origin, Holding::Memory { bytes: body.len() }) {
            Ok(held) => Bytes::from_owner(Unread { body, _held: held }),
            Err(reason) if is_read => {
                return refuse(sender.role(), Ground::Limit, StatusCode::TOO_MANY_REQUESTS, &reason);
            }
            Err(_) => body,
        };
        Response::from_parts(head, body.into())
    }
}

/// An answer, which counts against its client until it has been written.
struct Unread {
    body: Bytes,
    _held: Option<Held>,
}

impl AsRef<[u8]> for Unread {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}
