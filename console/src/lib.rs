//! Serves the web console's files, which are embedded in the binary.
//!
//! They hold no data, so they go outside the guard: the pages ask the admin API with their user's credentials.
//! `docs/console.md` describes them.

mod files;
#[cfg(test)]
mod tests;

use std::hash::{DefaultHasher, Hasher};

use axum::Router;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;

const HOME: &str = "/console/";
/// Only our own files run, they reach only this server, and no text can be parsed as markup.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// The files under `/console/`, and a redirect to them from `/`. It has no fallback.
pub fn routes() -> Router {
    let home = get(async || Redirect::temporary(HOME));
    let missing = get(async || (StatusCode::NOT_FOUND, "the console has no such file"));
    let router = Router::new().route("/", home.clone()).route("/console", home).route("/console/{*other}", missing);
    files::FILES.iter().fold(router, |router, &(name, content)| {
        let mut hasher = DefaultHasher::new();
        hasher.write(content);
        let tag = format!("\"{:016x}\"", hasher.finish());
        let path = format!("{HOME}{}", if name == "index.html" { "" } else { name });
        router.route(&path, get(async move |asked: HeaderMap| answer(name, content, &tag, &asked)))
    })
}

fn answer(name: &str, content: &'static [u8], tag: &str, asked: &HeaderMap) -> Response {
    let headers = [
        (header::CONTENT_TYPE, content_type(name)),
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        // A browser asks each time, so that it never mixes the files of two releases.
        (header::CACHE_CONTROL, "no-cache"),
        (header::ETAG, tag),
    ];
    match asked.get(header::IF_NONE_MATCH).is_some_and(|known| known == tag) {
        true => (StatusCode::NOT_MODIFIED, headers).into_response(),
        false => (headers, content).into_response(),
    }
}

fn content_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "application/octet-stream",
    }
}
