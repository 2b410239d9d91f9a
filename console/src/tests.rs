//! What is embedded, and how it is served.

use std::collections::BTreeSet;
use std::path::Path;

use axum::body::Body;
use axum::http::Request;
use tower::ServiceExt;

use super::*;

fn names_below(folder: &Path, prefix: &str) -> Vec<String> {
    let entries = std::fs::read_dir(folder).unwrap().map(Result::unwrap);
    let names = entries.flat_map(|entry| {
        let name = format!("{prefix}{}", entry.file_name().display());
        if entry.path().is_dir() { names_below(&entry.path(), &format!("{name}/")) } else { vec![name] }
    });
    names.collect()
}

async fn fetch(path: &str, known: &str) -> Response {
    let request = Request::get(path).header(header::IF_NONE_MATCH, known).body(Body::empty()).unwrap();
    routes().fallback(async || StatusCode::UNAUTHORIZED).oneshot(request).await.unwrap()
}

#[test]
fn every_file_is_embedded_and_has_a_type() {
    let on_disk = names_below(&Path::new(env!("CARGO_MANIFEST_DIR")).join("static"), "");
    let embedded: BTreeSet<_> = files::FILES.iter().map(|(name, _)| name.to_string()).collect();
    assert_eq!(embedded, on_disk.into_iter().collect());
    assert!(embedded.iter().all(|name| content_type(name) != content_type("unknown")));
}

#[tokio::test]
async fn a_file_comes_under_the_policy_and_only_once() {
    let first = fetch("/console/app.js", "\"other\"").await;
    assert_eq!(first.status(), StatusCode::OK);
    assert_eq!(first.headers()[header::CONTENT_SECURITY_POLICY], CONTENT_SECURITY_POLICY);
    let tag = first.headers()[header::ETAG].to_str().unwrap();
    assert_eq!(fetch("/console/app.js", tag).await.status(), StatusCode::NOT_MODIFIED);
    assert_eq!(fetch("/console/", tag).await.status(), StatusCode::OK);
}

#[tokio::test]
async fn nothing_else_is_taken_from_the_guarded_routes() {
    for path in ["/", "/console"] {
        assert_eq!(fetch(path, "").await.headers()[header::LOCATION], HOME);
    }
    for path in ["/console/absent.js", "/console/../Cargo.toml"] {
        assert_eq!(fetch(path, "").await.status(), StatusCode::NOT_FOUND);
    }
    for path in ["/admin/v2/tenants", "/consoles"] {
        assert_eq!(fetch(path, "").await.status(), StatusCode::UNAUTHORIZED);
    }
}
