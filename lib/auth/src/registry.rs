//! The schema registry's clients name their namespace as a user, and read errors in Confluent's form.
//!
//! Their requests become ordinary ones of the admin API before anything else looks at them.

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use geminga_model::NamespaceName;
use http::{HeaderValue, StatusCode, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::http::{credentials, refusal};
use crate::identity::Credentials;

/// Before `/{tenant}/{namespace}`, and then Confluent's own paths.
pub const PATH: &str = "/admin/geminga/v1/registry";
/// Between a refusal's reason and its code, where that says more than the status.
pub const CODE_MARK: &str = "; error code: ";

/// What Confluent's paths begin with.
const ROOTS: [&str; 7] = ["subjects", "schemas", "config", "compatibility", "mode", "contexts", "associations"];
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'/');
const CONTENT_TYPE: &str = "application/vnd.schemaregistry.v1+json";

pub(crate) async fn translate(mut request: Request, next: Next) -> Response {
    let path = request.uri().path();
    let is_short = path.split('/').find(|part| !part.is_empty()).is_some_and(|first| ROOTS.contains(&first));
    if !is_short && !path.strip_prefix(PATH).is_some_and(|rest| rest.starts_with('/')) {
        return next.run(request).await;
    }
    let response = match rewrite(&mut request, is_short) {
        Ok(()) => next.run(request).await,
        Err(reason) => refusal(StatusCode::BAD_REQUEST, &reason),
    };
    let (mut head, mut body) = response.into_parts();
    if !head.status.is_success() {
        let bytes = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
        let refused = serde_json::from_slice::<serde_json::Value>(&bytes).unwrap_or_default();
        let reason = refused["reason"].as_str().unwrap_or_default();
        let coded =
            reason.rsplit_once(CODE_MARK).and_then(|(message, code)| Some((message, code.parse::<u32>().ok()?)));
        let (message, code) = coded.unwrap_or((reason, head.status.as_u16().into()));
        // Another node, which may have passed the request on, reads the reason.
        body = serde_json::json!({"error_code": code, "message": message, "reason": reason}).to_string().into();
        head.headers.remove(header::CONTENT_LENGTH);
    }
    head.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(CONTENT_TYPE));
    Response::from_parts(head, body)
}

/// A user with a slash is a namespace, and its password a token.
fn rewrite(request: &mut Request, is_short: bool) -> Result<(), String> {
    let mut namespace = "public/default".to_owned();
    if let Credentials::Basic(pair) = credentials(request.headers())
        // A namespace's name may have a colon, and a token has none.
        && let Some((user, token)) = pair.rsplit_once(':').filter(|_| pair.split(':').next().is_some_and(|it| it.contains('/')))
    {
        namespace =
            user.parse::<NamespaceName>().map_err(|_| "a user with a slash must be TENANT/NAMESPACE")?.to_string();
        let bearer = HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| "the password must be a token")?;
        request.headers_mut().remove(header::AUTHORIZATION);
        request.headers_mut().extend((!token.is_empty()).then_some((header::AUTHORIZATION, bearer)));
    }
    if is_short {
        let target = request.uri().path_and_query().map_or("", |target| target.as_str());
        let whole = format!("{PATH}/{}{target}", utf8_percent_encode(&namespace, ESCAPED));
        *request.uri_mut() = whole.parse().map_err(|_| "the path is too long")?;
    }
    Ok(())
}
