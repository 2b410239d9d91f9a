//! What every user of the store sees of it.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use geminga_node::Node;
use prometheus::{IntCounterVec, Opts};

use crate::directory::Directory;
use crate::{Config, s3};

/// For one request, with its retries. Listing has none, as it takes a request for each page.
const TIMEOUT: Duration = Duration::from_secs(120);
const MAX_NAME_BYTES: usize = 900;
/// What file systems allow.
const MAX_PART_BYTES: usize = 255;

/// Grouped by what the caller should do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the object {0} does not exist")]
    Missing(String),
    #[error("the object {0} exists already")]
    Exists(String),
    /// A write may or may not have happened, or may yet happen.
    #[error("the object store failed: {0}")]
    Retry(String),
    /// The request can never succeed.
    #[error("{0}")]
    Invalid(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub name: String,
    pub bytes: u64,
    pub modified_ms: u64,
}

/// A kind of store. Names have been checked. An object appears whole or not at all, and is durable once it is put.
#[async_trait]
pub trait Backend: Send + Sync {
    async fn put(&self, name: &str, bytes: Bytes, may_replace: bool) -> Result<(), Error>;
    async fn get(&self, name: &str, range: Option<Range<u64>>) -> Result<Bytes, Error>;
    /// Everything in a folder, at any depth.
    async fn list(&self, folder: &str) -> Result<Vec<Listed>, Error>;
    async fn delete(&self, name: &str) -> Result<(), Error>;
    /// Without a final slash.
    fn url(&self) -> &str;
}

/// Cheap to clone. A name is parts between slashes, each of letters, digits and `- _ . = : +`, and not starting with a dot.
#[derive(Clone)]
pub struct Objects {
    backend: Arc<dyn Backend>,
    requests: IntCounterVec,
    failures: IntCounterVec,
    bytes: IntCounterVec,
}

impl std::fmt::Debug for Objects {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Objects").field(&self.url("")).finish()
    }
}

impl Objects {
    /// Makes no request. A process gives its node to one store only.
    pub fn open(config: &Config, node: Option<&Node>) -> Result<Self, Error> {
        let objects = match config.location.split_once("://") {
            Some(("s3", place)) => Self::over(Arc::new(s3::Bucket::open(place, config)?)),
            Some((scheme, _)) if scheme != "file" => {
                return Err(Error::Invalid(format!("an object store is a directory or s3://bucket, not {scheme:?}")));
            }
            _ if config.endpoint.is_some() || config.keys.is_some() || config.instance_metadata.is_some() => {
                let cause = format!("the object store {:?} is a directory, and takes no S3 settings", config.location);
                return Err(Error::Invalid(cause));
            }
            url => Self::directory(url.map_or(config.location.as_str(), |(_, path)| path))?,
        };
        if let Some(node) = node {
            for counter in [&objects.requests, &objects.failures, &objects.bytes] {
                node.metric(Ok(counter.clone()));
            }
        }
        Ok(objects)
    }

    /// Makes the directory if need be.
    pub fn directory(path: impl AsRef<Path>) -> Result<Self, Error> {
        Ok(Self::over(Arc::new(Directory::open(path.as_ref())?)))
    }

    pub fn over(backend: Arc<dyn Backend>) -> Self {
        let counter = |name, help| {
            let counter = IntCounterVec::new(Opts::new(name, help), &["op"]).expect("a metric has a valid name");
            ["put", "get", "list", "delete"].into_iter().for_each(|op| counter.with_label_values(&[op]).reset());
            counter
        };
        Self {
            backend,
            requests: counter("geminga_object_requests_total", "Requests to the object store"),
            failures: counter("geminga_object_failures_total", "Requests that the object store failed"),
            bytes: counter("geminga_object_bytes_total", "Bytes written to and read from the object store"),
        }
    }

    /// For wrapping it in another.
    pub fn backend(&self) -> Arc<dyn Backend> {
        self.backend.clone()
    }

    pub async fn put(&self, name: &str, bytes: Bytes) -> Result<(), Error> {
        self.write(name, bytes, true).await
    }

    /// Fails with [`Error::Exists`] in place of replacing anything, which may be this very call's first attempt.
    pub async fn put_new(&self, name: &str, bytes: Bytes) -> Result<(), Error> {
        self.write(name, bytes, false).await
    }

    pub async fn get(&self, name: &str) -> Result<Bytes, Error> {
        self.read(name, None).await
    }

    /// The range must be within the object.
    pub async fn get_range(&self, name: &str, range: Range<u64>) -> Result<Bytes, Error> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        let bytes = self.read(name, Some(range.clone())).await?;
        let is_whole = bytes.len() as u64 == range.end - range.start;
        is_whole.then_some(bytes).ok_or_else(|| Error::Invalid(format!("the object {name} ends before {}", range.end)))
    }

    /// Everything in a folder, at any depth, in the order of the names. The final slash is optional.
    pub async fn list(&self, folder: &str) -> Result<Vec<Listed>, Error> {
        let folder = folder.strip_suffix('/').unwrap_or(folder);
        let mut listed = self.counted("list", folder, self.backend.list(folder)).await?;
        listed.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(listed)
    }

    /// Deleting what does not exist succeeds.
    pub async fn delete(&self, name: &str) -> Result<(), Error> {
        match self.counted("delete", name, in_time(self.backend.delete(name))).await {
            Err(Error::Missing(_)) => Ok(()),
            result => result,
        }
    }

    /// How other programs name an object or a folder.
    pub fn url(&self, name: &str) -> String {
        format!("{}/{name}", self.backend.url())
    }

    /// How many requests of a kind (`put`, `get`, `list` or `delete`) have been made.
    pub fn requests(&self, op: &str) -> u64 {
        self.requests.with_label_values(&[op]).get()
    }

    async fn write(&self, name: &str, bytes: Bytes, may_replace: bool) -> Result<(), Error> {
        let size = bytes.len() as u64;
        self.counted("put", name, in_time(self.backend.put(name, bytes, may_replace))).await?;
        self.bytes.with_label_values(&["put"]).inc_by(size);
        Ok(())
    }

    async fn read(&self, name: &str, range: Option<Range<u64>>) -> Result<Bytes, Error> {
        let bytes = self.counted("get", name, in_time(self.backend.get(name, range))).await?;
        self.bytes.with_label_values(&["get"]).inc_by(bytes.len() as u64);
        Ok(bytes)
    }

    async fn counted<T>(&self, op: &str, name: &str, call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        check_name(name)?;
        self.requests.with_label_values(&[op]).inc();
        let result = call.await;
        if let Err(Error::Retry(_)) = result {
            self.failures.with_label_values(&[op]).inc();
        }
        result
    }
}

async fn in_time<T>(call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::time::timeout(TIMEOUT, call).await.map_err(|_| Error::Retry(format!("no answer within {TIMEOUT:?}")))?
}

pub(crate) fn check_name(name: &str) -> Result<(), Error> {
    let is_plain = |part: &str| {
        (1..=MAX_PART_BYTES).contains(&part.len())
            && !part.starts_with('.')
            && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.=:+".contains(&byte))
    };
    if name.len() > MAX_NAME_BYTES || !name.split('/').all(is_plain) {
        return Err(Error::Invalid(format!("{name:.300?} cannot be the name of an object")));
    }
    Ok(())
}
