//! Offloading: the records through which a topic's owner and a compactor move a segment into files.
//!
//! The owner puts an [`Order`]. A compactor writes the files, verifies them, and names them in the order. The owner's
//! next save deletes the order and names them in the segment's record, and a later one deletes the ledger. A file that
//! neither record names is the compactor's to delete.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use geminga_admin::stats::Progress;
use geminga_meta::{KeyValue, numbered_key, trailing_number};
use geminga_model::{SegmentId, TopicName};
use prost::Message;

use crate::keys::{self, Keys};
use crate::log::SegmentRecord;
use crate::{Entry, Error, MessageId};

/// Under this, each topic's orders are numbered by segment.
pub const ORDERS: &str = "offload/orders/";
/// A topic has a key under this from when its segments' files change until the compactor has looked.
pub const CHANGED: &str = "offload/changed/";
pub const NO_STORE: &str = "the cluster has no object store: start its brokers and a compactor with --object-store";
pub const OTHER_STORE: &str =
    "the offload policy names a store that is not the cluster's --object-store: leave out the driver and the bucket";

/// How a topic is written in keys.
pub fn path(topic: &TopicName) -> String {
    format!("{}/{}/{}", topic.namespace(), topic.domain().as_str(), topic.local())
}

/// The topic of a [`path`].
pub fn topic_at(path: &str) -> Option<TopicName> {
    keys::topic_of(&format!("{}{path}", keys::LISTING_PREFIX))
}

pub fn orders_prefix(topic: &TopicName) -> String {
    format!("{ORDERS}{}/", path(topic))
}

pub fn order_key(topic: &TopicName, segment: SegmentId) -> String {
    numbered_key(&orders_prefix(topic), segment.0)
}

/// What an [`order_key`] was made of.
pub fn order_at(key: &str) -> Option<(TopicName, SegmentId)> {
    let (path, _) = key.strip_prefix(ORDERS)?.rsplit_once('/')?;
    Some((topic_at(path)?, SegmentId(trailing_number(key)?)))
}

pub fn changed_key(topic: &TopicName) -> String {
    format!("{CHANGED}{}", path(topic))
}

/// The records of a topic's segments are numbered under this.
pub fn segments_prefix(topic: &TopicName) -> String {
    Keys::of(topic).segments()
}

/// The files that a segment's record names.
pub fn files_of(stored: &KeyValue) -> Result<Vec<File>, geminga_meta::Error> {
    Ok(stored.decode::<SegmentRecord>()?.offloaded.map(|it| it.files).unwrap_or_default())
}

/// Takes apart what a ledger holds for a topic's entry `index`, and counts the topic's messages before it.
pub fn parse(index: u64, stored: Bytes) -> Result<(Entry, u64), Error> {
    let entry = Entry::parse(index, stored)?;
    let before = entry.tally.messages.saturating_sub(entry.messages().into());
    Ok((entry, before))
}

/// A run of a segment's entries, in the object store.
#[derive(Clone, PartialEq, Eq, Message)]
pub struct File {
    /// Among the data files of its topic's table.
    #[prost(string, tag = "1")]
    pub name: String,
    /// Counted from the segment's start.
    #[prost(uint64, tag = "2")]
    pub first_entry: u64,
    #[prost(uint64, tag = "3")]
    pub entries: u64,
    #[prost(uint64, tag = "4")]
    pub bytes: u64,
    /// CRC-64/NVME, of the whole file.
    #[prost(fixed64, tag = "5")]
    pub checksum: u64,
    /// The entry to which the last row of each row group belongs.
    #[prost(uint64, repeated, tag = "6")]
    pub group_ends: Vec<u64>,
}

/// An owner's wish for a segment's files, and a compactor's answer.
#[derive(Clone, PartialEq, Message)]
pub struct Order {
    #[prost(uint64, tag = "1")]
    pub ledger: u64,
    /// How many entries the topic had before the segment.
    #[prost(uint64, tag = "2")]
    pub first_index: u64,
    #[prost(uint64, tag = "3")]
    pub entries: u64,
    /// Empty until all are verified.
    #[prost(message, repeated, tag = "4")]
    pub files: Vec<File>,
    /// Why the last attempt failed. There will be another.
    #[prost(string, tag = "5")]
    pub error: String,
    #[prost(uint64, tag = "6")]
    pub failed_ms: u64,
}

impl Order {
    /// Whether the files hold every entry, once and in order.
    pub fn is_filled(&self) -> bool {
        let follow = |next: u64, file: &File| next.checked_add(file.entries).filter(|_| file.first_entry == next);
        self.files.iter().try_fold(0, follow) == Some(self.entries)
    }
}

/// Reads what has been offloaded.
pub trait Archive: Send + Sync {
    /// Some of a segment's entries in `wanted`, from its start on, as the ledger had them: at least one.
    fn read<'a>(
        &'a self,
        topic: &'a TopicName,
        file: &'a File,
        wanted: Range<u64>,
        max_bytes: usize,
    ) -> BoxFuture<'a, Result<Vec<Bytes>, String>>;

    /// Fails unless this is where compactors must put the files. No order is placed or taken before it succeeds.
    fn check(&self) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(std::future::ready(Ok(())))
    }
}

/// How far a topic has come with what its policies and its operator want offloaded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub progress: Progress,
    pub error: String,
    /// The first entry that is only on bookies, or the id that would follow the last.
    pub first_unoffloaded: MessageId,
}

/// The part of a segment's record that says where it has gone.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Offloaded {
    #[prost(message, repeated, tag = "1")]
    pub files: Vec<File>,
    #[prost(uint64, tag = "2")]
    pub at_ms: u64,
    /// Its ledger has been deleted.
    #[prost(bool, tag = "3")]
    pub is_freed: bool,
}

/// That record, with all that reading its files takes.
#[derive(Clone)]
pub(crate) struct Shelf {
    pub record: Offloaded,
    pub topic: TopicName,
    pub archive: Option<Arc<dyn Archive>>,
    /// The files are read only if the ledger cannot be.
    pub is_fallback: bool,
}

impl Shelf {
    pub async fn read(&self, wanted: Range<u64>, max_bytes: usize) -> Result<Vec<Bytes>, Error> {
        let unavailable = |why: &str| Error::Unavailable(format!("an offloaded segment cannot be read: {why}"));
        let archive = self.archive.as_ref().ok_or_else(|| unavailable("this broker has no object store"))?;
        let end_of = |file: &File| file.first_entry.saturating_add(file.entries);
        let file = self.record.files.iter().find(|file| wanted.start < end_of(file));
        let file = file.ok_or_else(|| unavailable("its record lacks a file"))?;
        match archive.read(&self.topic, file, wanted.start..wanted.end.min(end_of(file)), max_bytes).await {
            Ok(stored) if stored.is_empty() => Err(unavailable("its file lacks an entry")),
            result => result.map_err(|why| unavailable(&why)),
        }
    }
}

impl fmt::Debug for Shelf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.record.fmt(f)
    }
}
