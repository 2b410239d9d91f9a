//! Where stream topics are in the metastore. The keys that an append writes are in [`geminga_meta::logs`].

use geminga_meta::logs::{HEAD, LOGS_PREFIX, SPANS_PREFIX};
use geminga_meta::numbered_key;
use geminga_model::NamespaceName;

use crate::LogId;

pub const TOPICS_PREFIX: &str = "streams/topics/";
/// Holds the spans of compacted data, each under its end offset. They outlive their topic, until the compactor comes.
pub const FILES_PREFIX: &str = "streams/files/";
pub const SEALED_PREFIX: &str = "streams/sealed/";
/// Holds, under each WAL ledger's id, the session that writes it, as a counter.
pub(crate) const LEDGERS_PREFIX: &str = "streams/ledgers/";
/// Names an object by which the cluster's store is known.
pub(crate) const STORE: &str = "streams/store";
pub(crate) const COLLECTOR: &str = "streams/collector";
pub(crate) const FLOOR: &str = "floor";
pub(crate) const COMPACTED: &str = "compacted";

pub fn topics(namespace: &NamespaceName) -> String {
    format!("{TOPICS_PREFIX}{namespace}/")
}

pub fn topic(namespace: &NamespaceName, name: &str) -> String {
    topics(namespace) + name
}

/// While this key exists, no record, topic or group of the namespace changes.
pub fn sealed(namespace: &NamespaceName) -> String {
    format!("{SEALED_PREFIX}{namespace}")
}

pub fn deletions(namespace: &NamespaceName) -> String {
    format!("streams/deletions/{namespace}/")
}

/// Holds one numbered key: where the id counter stood when a topic of this name was last deleted. A few names share
/// each, so that their number is bounded.
pub(crate) fn deletion(namespace: &NamespaceName, name: &str) -> String {
    format!("{}{:03x}/", deletions(namespace), crc_fast::crc32_iscsi(name.as_bytes()) & 0xfff)
}

pub fn head(log: LogId) -> String {
    log.prefix(LOGS_PREFIX) + HEAD
}

/// The log's first offset, if it is not 0.
pub fn floor(log: LogId) -> String {
    log.prefix(LOGS_PREFIX) + FLOOR
}

/// A counter: the offsets below it are read from files.
pub fn compacted(log: LogId) -> String {
    log.prefix(LOGS_PREFIX) + COMPACTED
}

pub fn wal_span(log: LogId, end: u64) -> String {
    numbered_key(&log.prefix(SPANS_PREFIX), end)
}

pub fn file_span(log: LogId, end: u64) -> String {
    numbered_key(&log.prefix(FILES_PREFIX), end)
}
