//! The way to another region, as its cluster record describes it.

mod record;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use geminga_meta::Version;
use geminga_node::{Dialer, http_client};
use geminga_pulsar::client::{Client, ClientOptions};
use http::{Method, Request, Response, header};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use crate::catalog::Clusters;

/// A connection is dropped after three of these in silence.
const KEEP_ALIVE: Duration = Duration::from_secs(2);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const OPERATION_TIMEOUT: Duration = Duration::from_secs(10);
/// How often the certificate files of a link are looked at, and one that could not be made is tried again.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// Admin calls under way on one link.
const MAX_CALLS: usize = 64;

pub(crate) struct Link {
    pub client: Client,
    dialer: Dialer,
    /// Of the admin API; or why there are none.
    http_hosts: Result<Vec<String>, String>,
    /// The one to try next. It moves on after a failure.
    preferred: AtomicUsize,
    turns: Semaphore,
}

impl Link {
    /// Calls the other region's admin API, once.
    pub async fn call(
        &self,
        method: Method,
        path: &str,
        body: Bytes,
        patience: Duration,
    ) -> Result<Response<Bytes>, String> {
        let hosts = self.http_hosts.as_ref().map_err(String::clone)?;
        let host = &hosts[self.preferred.load(Ordering::Relaxed) % hosts.len()];
        let _turn = self.turns.acquire().await.expect("the semaphore is never closed");
        let request =
            Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, "application/json").body(body);
        let sending = http_client::send(&self.dialer, host, request.map_err(|cause| cause.to_string())?);
        let outcome = match timeout(patience, sending).await {
            Ok(sent) => sent.map_err(|cause| format!("cannot reach {host}: {cause}")),
            Err(_) => Err(format!("{host} did not answer within {patience:?}")),
        };
        if !outcome.as_ref().is_ok_and(|reply| !reply.status().is_server_error()) {
            self.preferred.fetch_add(1, Ordering::Relaxed);
        }
        outcome
    }
}

pub(crate) struct Links {
    clusters: Clusters,
    /// It has this node's proxy, and none of its credentials.
    dialer: Dialer,
    known: Mutex<HashMap<String, Known>>,
}

struct Known {
    link: Result<Arc<Link>, String>,
    version: Version,
    /// The certificate files that were read for it, and when each had last changed.
    files: Vec<(PathBuf, Option<SystemTime>)>,
    checked_at: Instant,
}

impl Known {
    fn is_current(&mut self, version: Version) -> bool {
        if self.version != version || self.checked_at.elapsed() < CHECK_INTERVAL {
            return self.version == version;
        }
        self.checked_at = Instant::now();
        self.link.is_ok() && self.files.iter().all(|(path, seen)| modified(path) == *seen)
    }
}

impl Links {
    pub fn new(clusters: Clusters, own: &Dialer) -> Self {
        Self { clusters, dialer: own.anonymous(), known: Mutex::default() }
    }

    /// The same link until the region's record or its certificates change. The error says what is wrong with those.
    pub fn get(&self, name: &str) -> Result<Arc<Link>, String> {
        let mut known = self.known.lock();
        let Some((stored, version)) = self.clusters.get(name) else {
            known.remove(name);
            return Err(format!("there is no cluster record for {name}"));
        };
        if let Some(cached) = known.get_mut(name)
            && cached.is_current(version)
        {
            return cached.link.clone();
        }
        known.retain(|other, _| self.clusters.get(other).is_some());
        let ends = record::read(&stored);
        let paths = ends.iter().flat_map(record::Ends::certificate_files);
        let files = paths.map(|path| (path.clone(), modified(path))).collect();
        let link = ends.and_then(|ends| self.open(ends));
        let link = link.map_err(|why| format!("the cluster record of {name} cannot be used: {why}"));
        known.insert(name.to_owned(), Known { link: link.clone(), version, files, checked_at: Instant::now() });
        link
    }

    fn open(&self, ends: record::Ends) -> Result<Arc<Link>, String> {
        let dialer = ends.secure(self.dialer.clone()).map_err(|cause| cause.to_string())?;
        let options = ClientOptions {
            dialer: dialer.clone(),
            keep_alive: KEEP_ALIVE,
            connect_timeout: CONNECT_TIMEOUT,
            operation_timeout: OPERATION_TIMEOUT,
            ..ClientOptions::default()
        };
        let client = Client::new(ends.service_url, options);
        Ok(Arc::new(Link {
            client,
            dialer,
            http_hosts: ends.http_hosts,
            preferred: AtomicUsize::new(0),
            turns: Semaphore::new(MAX_CALLS),
        }))
    }
}

fn modified(path: &Path) -> Option<SystemTime> {
    std::fs::metadata(path).and_then(|metadata| metadata.modified()).ok()
}
