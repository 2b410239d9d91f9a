//! An object store that can be stalled: the cluster's own directory, behind as much of S3's API as the nodes use.

use std::collections::HashMap;
use std::io::Write;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use axum::Router;
use axum::extract::{DefaultBodyLimit, Query, State};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use geminga_objects::Objects;
use http::{HeaderMap, Method, StatusCode, Uri, header};
use percent_encoding::percent_decode_str;
use tempfile::NamedTempFile;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::EVIDENCE_TIMEOUT;
use crate::Error;
use crate::local::{Layout, Node};
use crate::steps::eventually;

const STORE_FLAG: &str = "--object-store";
const BUCKET: &str = "drill";
const MAX_OBJECT_BYTES: usize = 1 << 30;
const ETAG: (header::HeaderName, &str) = (header::ETAG, "\"0\"");

pub(crate) struct Store {
    shared: Arc<Shared>,
    url: String,
    /// The nodes want one. It is not checked.
    secret: NamedTempFile,
    _server: AbortOnDropHandle<()>,
}

struct Shared {
    objects: Objects,
    is_stalled: watch::Sender<bool>,
    held_requests: AtomicU64,
}

impl Store {
    pub async fn start(layout: &Layout) -> Result<Self, Error> {
        let dir = layout.nodes.iter().find_map(|node| node.flag(STORE_FLAG)).filter(|place| !place.contains("://"));
        let dir = dir.ok_or_else(|| Error::Invalid("`stall-store` needs the cluster's own object store".to_owned()))?;
        let shared = Arc::new(Shared {
            objects: Objects::directory(dir).map_err(Error::cannot("open the object store"))?,
            is_stalled: watch::Sender::default(),
            held_requests: AtomicU64::new(0),
        });
        let open = async {
            let (listener, mut secret) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?, NamedTempFile::new()?);
            secret.write_all(b"drill")?;
            std::io::Result::Ok((format!("http://{}", listener.local_addr()?), listener, secret))
        };
        let (url, listener, secret) = open.await.map_err(Error::cannot("serve the object store"))?;
        let router = Router::new().fallback(take).layer(DefaultBodyLimit::max(MAX_OBJECT_BYTES));
        let router = router.with_state(shared.clone());
        let server = tokio::spawn(async move { _ = axum::serve(listener, router).await });
        Ok(Self { shared, url, secret, _server: AbortOnDropHandle::new(server) })
    }

    /// Points a node that uses the directory at this instead.
    pub fn serve(&self, node: &mut Node) {
        if node.flag(STORE_FLAG).is_some() {
            node.set_flag(STORE_FLAG, format!("s3://{BUCKET}"));
            node.set_flag("--s3-endpoint", &self.url);
            node.set_flag("--s3-access-key-id", "drill");
            node.set_flag("--s3-secret-key-file", self.secret.path().display());
        }
    }

    pub async fn stall(&self) -> Result<String, Error> {
        self.shared.held_requests.store(0, Ordering::Relaxed);
        self.shared.is_stalled.send_replace(true);
        let met = async || (self.held() > 0).then_some(()).ok_or("no request has met the fault".to_owned());
        eventually(EVIDENCE_TIMEOUT, met).await.map(|()| "requests are being held, with no error".to_owned())
    }

    pub fn resume(&self) -> String {
        self.shared.is_stalled.send_replace(false);
        format!("the object store carries out the {} requests that it held", self.held())
    }

    fn held(&self) -> u64 {
        self.shared.held_requests.load(Ordering::Relaxed)
    }
}

/// A request that is held is carried out late, even if its sender has given up or died.
async fn take(
    State(shared): State<Arc<Shared>>,
    method: Method,
    uri: Uri,
    Query(query): Query<HashMap<String, String>>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let path = percent_decode_str(uri.path().trim_start_matches('/')).decode_utf8_lossy();
    let Some(name) = path.strip_prefix(BUCKET).map(|rest| rest.trim_start_matches('/').to_owned()) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let answering = tokio::spawn(async move {
        shared.held_requests.fetch_add((*shared.is_stalled.borrow()).into(), Ordering::Relaxed);
        _ = shared.is_stalled.subscribe().wait_for(|is_stalled| !is_stalled).await;
        let objects = &shared.objects;
        match (method, query.get("prefix")) {
            (Method::GET, Some(folder)) => list(objects, folder).await,
            (Method::GET, None) => get(objects, &name, &headers).await,
            (Method::PUT, _) if headers.contains_key(header::IF_NONE_MATCH) => {
                objects.put_new(&name, body).await.map(|()| [ETAG].into_response())
            }
            (Method::PUT, _) => objects.put(&name, body).await.map(|()| [ETAG].into_response()),
            (Method::POST, _) if query.contains_key("delete") => delete(objects, &String::from_utf8_lossy(&body)).await,
            _ => Ok(StatusCode::NOT_IMPLEMENTED.into_response()),
        }
    });
    match answering.await {
        Ok(Ok(response)) => response,
        Ok(Err(geminga_objects::Error::Missing(_))) => StatusCode::NOT_FOUND.into_response(),
        Ok(Err(geminga_objects::Error::Exists(_))) => StatusCode::PRECONDITION_FAILED.into_response(),
        _ => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

async fn get(objects: &Objects, name: &str, headers: &HeaderMap) -> Result<Response, geminga_objects::Error> {
    let whole = objects.get(name).await?;
    let range =
        headers.get(header::RANGE).and_then(|range| range.to_str().ok()?.strip_prefix("bytes=")?.split_once('-'));
    Ok(match range.and_then(|(first, last)| first.parse::<usize>().ok().zip(last.parse::<usize>().ok())) {
        None => ([ETAG], whole).into_response(),
        Some((first, last)) if first > last || last >= whole.len() => StatusCode::RANGE_NOT_SATISFIABLE.into_response(),
        Some((first, last)) => {
            let range = [(header::CONTENT_RANGE, format!("bytes {first}-{last}/{}", whole.len()))];
            (StatusCode::PARTIAL_CONTENT, [ETAG], range, whole.slice(first..=last)).into_response()
        }
    })
}

async fn delete(objects: &Objects, request: &str) -> Result<Response, geminga_objects::Error> {
    let mut deleted = String::new();
    for (name, _) in request.split("<Key>").skip(1).filter_map(|rest| rest.split_once("</Key>")) {
        objects.delete(name).await?;
        deleted += &format!("<Deleted><Key>{name}</Key></Deleted>");
    }
    Ok(format!("<DeleteResult>{deleted}</DeleteResult>").into_response())
}

/// Objects' names have no character that XML would need escaped.
async fn list(objects: &Objects, folder: &str) -> Result<Response, geminga_objects::Error> {
    let entry = |geminga_objects::Listed { name, bytes, modified_ms }| {
        let time =
            humantime::format_rfc3339_millis(std::time::UNIX_EPOCH + std::time::Duration::from_millis(modified_ms));
        format!("<Contents><Key>{name}</Key><Size>{bytes}</Size><LastModified>{time}</LastModified></Contents>")
    };
    let entries: String = objects.list(folder).await?.into_iter().map(entry).collect();
    Ok(format!("<ListBucketResult>{entries}</ListBucketResult>").into_response())
}

#[cfg(test)]
mod tests {
    use geminga_objects::{Config, Error, Keys};

    use super::*;
    use crate::local::{Cluster, Lifetime, Shape};

    #[tokio::test]
    async fn a_write_that_was_held_lands_after_its_sender_has_given_up() {
        let dir = tempfile::tempdir().unwrap();
        let binary = std::env::current_exe().unwrap();
        let cluster = Cluster::plan(&binary, dir.path(), &Shape::default(), Lifetime::WithParent).unwrap();
        let store = Store::start(&cluster.layout).await.unwrap();
        let (location, keys) = (format!("s3://{BUCKET}"), Keys { id: "a".into(), secret: "b".into() });
        let config = Config { location, endpoint: Some(store.url.clone()), keys: Some(keys), ..Config::default() };
        let s3 = Objects::open(&config, None).unwrap();
        s3.put_new("f/a=1", "0123".into()).await.unwrap();
        assert_eq!(s3.put_new("f/a=1", "".into()).await, Err(Error::Exists("f/a=1".into())));
        assert_eq!(s3.get_range("f/a=1", 1..3).await.unwrap(), "12");
        s3.delete("f/a=1").await.unwrap();

        tokio::select! {
            biased;
            evidence = store.stall() => drop(evidence.unwrap()),
            _ = s3.put("f/b", "late".into()) => panic!("a stalled store answered"),
        }
        assert_eq!(store.shared.objects.list("f").await.unwrap(), []);
        store.resume();
        let landed = eventually(EVIDENCE_TIMEOUT, async || s3.get("f/b").await.map_err(|it| it.to_string()));
        assert_eq!(landed.await.unwrap(), "late");
        assert_eq!(s3.list("f").await.unwrap(), store.shared.objects.list("f").await.unwrap());
    }
}
