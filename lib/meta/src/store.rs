//! What every user of the metastore sees of it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;

use crate::limits::ITEM_BYTES;
use crate::logs::{Append, Verdict};
use crate::{Outcome, Txn};

/// Counts the transactions that changed something.
pub type Revision = u64;
/// The revision that last wrote a key; 0 for a key that does not exist.
pub type Version = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LeaseId(pub u64);

/// Grouped by what the caller should do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The request breaks a limit, or names something impossible. Nothing was changed.
    #[error("the metastore refused the request: {0}")]
    Invalid(String),
    /// The lease has expired or was revoked. Nothing was changed.
    #[error("the lease has ended")]
    LeaseEnded,
    /// The changes asked for are older than the metastore remembers: read again, and watch from there.
    #[error("the revision is too old to watch from")]
    Compacted,
    /// The commit may or may not have been applied: the metastore has forgotten this client, or was restored.
    #[error("the outcome of the commit is unknown")]
    Unknown,
    /// A stored value cannot be decoded.
    #[error("the metastore's record {key:?} is damaged: {cause}")]
    Corrupt { key: String, cause: String },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyValue {
    pub key: String,
    pub value: Bytes,
    pub version: Version,
    pub lease: Option<LeaseId>,
}

impl KeyValue {
    pub fn decode<M: prost::Message + Default>(&self) -> Result<M, Error> {
        M::decode(self.value.clone()).map_err(|cause| self.corrupt(cause))
    }

    /// The error for a value that makes no sense.
    pub fn corrupt(&self, cause: impl ToString) -> Error {
        Error::Corrupt { key: self.key.clone(), cause: cause.to_string() }
    }

    /// The value as a counter, if it is one.
    pub fn counter(&self) -> Option<u64> {
        self.value.as_ref().try_into().ok().map(u64::from_be_bytes)
    }

    /// What it counts for against a limit.
    pub fn bytes(&self) -> usize {
        ITEM_BYTES + self.key.len() + self.value.len()
    }

    pub(crate) fn without_value(self) -> Self {
        Self { value: Bytes::new(), ..self }
    }
}

/// The keys in `start..end`, in byte order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Range {
    pub start: String,
    pub end: String,
    /// At most this many; 0 for all.
    pub limit: u32,
    /// Leave the values empty.
    pub keys_only: bool,
}

impl Range {
    pub fn key(key: impl Into<String>) -> Self {
        let start = key.into();
        Self { end: format!("{start}\0"), start, limit: 0, keys_only: false }
    }

    pub fn prefix(prefix: impl Into<String>) -> Self {
        let start = prefix.into();
        Self { end: format!("{start}{}{}", char::MAX, char::MAX), start, limit: 0, keys_only: false }
    }

    /// The rest of this range, for the page that follows `key`.
    pub fn after(self, key: &str) -> Self {
        Self { start: format!("{key}\0"), ..self }
    }

    pub fn limit(self, limit: u32) -> Self {
        Self { limit, ..self }
    }

    pub fn keys_only(self) -> Self {
        Self { keys_only: true, ..self }
    }
}

/// The answer to a read: one list for each range, all as of one revision.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    pub revision: Revision,
    pub ranges: Vec<Vec<KeyValue>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Put(KeyValue),
    Delete { key: String },
}

impl Change {
    pub fn key(&self) -> &str {
        match self {
            Self::Put(KeyValue { key, .. }) | Self::Delete { key } => key,
        }
    }
}

/// Changes in the order they were made, never part of a transaction only. Nothing up to `revision` is still to come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Changes {
    pub revision: Revision,
    pub changes: Vec<Change>,
}

/// Resumes by itself across failovers. Ends only after an error.
pub type Watch = BoxStream<'static, Result<Changes, Error>>;

/// A handle on a metastore.
pub type Meta = Arc<dyn MetaStore>;

/// A linearizable store of versioned keys.
///
/// Every call fails over and retries until it has a definite answer, so it waits for as long as the metastore is away.
/// A caller that must answer in time sets its own deadline. A commit is applied at most once however often it is
/// retried; one whose future is dropped may still be applied.
#[async_trait]
pub trait MetaStore: Send + Sync {
    async fn read(&self, ranges: Vec<Range>) -> Result<Snapshot, Error>;

    async fn commit(&self, txn: Txn) -> Result<Outcome, Error>;

    /// Gives offsets to batches in many logs at once, and returns a verdict for each. A compare-and-set would livelock
    /// among the writers of one log.
    async fn append(&self, _append: Append) -> Result<Vec<Verdict>, Error> {
        Err(Error::Invalid("this store keeps no logs".into()))
    }

    /// The changes under `prefix` that were made after the revision `after`.
    ///
    /// A watch that starts behind the present reports when it has caught up, with an empty list if need be.
    fn watch(&self, prefix: &str, after: Revision) -> Watch;

    /// As [`Self::watch`], with the puts under `hints` among the changes. A store may leave any of those out.
    fn watch_with_hints(&self, prefix: &str, _hints: Option<&str>, after: Revision) -> Watch {
        self.watch(prefix, after)
    }

    async fn grant(&self, ttl: Duration) -> Result<LeaseId, Error>;

    /// Starts the lease's time again, as of some moment after this call began.
    async fn keep_alive(&self, lease: LeaseId) -> Result<(), Error>;

    /// Ends a lease and deletes its keys. Ending one that has ended succeeds.
    async fn revoke(&self, lease: LeaseId) -> Result<(), Error>;

    async fn get(&self, key: &str) -> Result<Option<KeyValue>, Error> {
        Ok(self.scan(Range::key(key)).await?.pop())
    }

    async fn scan(&self, range: Range) -> Result<Vec<KeyValue>, Error> {
        Ok(self.read(vec![range]).await?.ranges.pop().unwrap_or_default())
    }
}
