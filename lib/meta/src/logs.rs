//! The keys and records of the logs to which [`crate::MetaStore::append`] gives offsets.

use geminga_rpc::metastore as rpc;
use prost::Message;
pub use rpc::verdict::Kind;
pub use rpc::{Append, Batch, Head, Producer, Roll, Run, Sequence, Span, Stored, Verdict};

use crate::limits::within;
use crate::{Error, MAX_KEY_BYTES, MAX_TXN_BYTES, numbered_key};

/// Holds each log's head, beside whatever else its readers follow.
pub const LOGS_PREFIX: &str = "streams/logs/";
/// Holds spans, each under its end offset.
pub const SPANS_PREFIX: &str = "streams/wal/";
pub const PRODUCERS_PREFIX: &str = "streams/producers/";
/// Holds each writer's mark, as a counter, under its lease and that lease's number.
pub const SESSIONS_PREFIX: &str = "streams/sessions/";
pub const HEAD: &str = "head";
/// It sorts after the ids of the producers that it is among.
pub const ROLL: &str = "roll";

pub const MAX_BATCHES: usize = 1 << 15;
pub const MAX_PLACE_BYTES: usize = 64;
/// One more, and the log forgets the idlest of the producers with the lowest ids.
pub const MAX_PRODUCERS: u32 = 10_000;

/// What the keys of all a topic's logs start with, under one of the prefixes.
pub fn topic_prefix(prefix: &str, topic: u64) -> String {
    format!("{prefix}{topic:014x}/")
}

pub fn log_prefix(prefix: &str, topic: u64, partition: u32) -> String {
    format!("{prefix}{topic:014x}/{partition:04x}/")
}

/// The topic, the partition and the rest of a key that has a [`log_prefix`].
pub fn split_key<'a>(prefix: &str, key: &'a str) -> Option<(u64, u32, &'a str)> {
    let (topic, rest) = key.strip_prefix(prefix)?.split_once('/')?;
    let (partition, rest) = rest.split_once('/')?;
    Some((u64::from_str_radix(topic, 16).ok()?, u32::from_str_radix(partition, 16).ok()?, rest))
}

pub fn session_key(lease: u64) -> String {
    numbered_key(SESSIONS_PREFIX, lease)
}

/// The size of an append, if it is allowed.
pub(crate) fn check(append: &Append) -> Result<usize, Error> {
    let batches = || append.runs.iter().flat_map(|run| &run.batches);
    if batches().count() > MAX_BATCHES || batches().any(|batch| batch.records == 0) {
        return Err(Error::Invalid(format!("an append has at most {MAX_BATCHES} batches, each with records")));
    }
    if append.runs.iter().any(|run| run.bar.is_some_and(|bar| bar as usize >= append.bars.len())) {
        return Err(Error::Invalid("an append names a bar that it does not have".into()));
    }
    within("a place", append.place.len(), MAX_PLACE_BYTES)?;
    append.bars.iter().try_for_each(|bar| within("a key", bar.len(), MAX_KEY_BYTES))?;
    let bytes = append.encoded_len();
    within("the append", bytes, MAX_TXN_BYTES).map(|()| bytes)
}
