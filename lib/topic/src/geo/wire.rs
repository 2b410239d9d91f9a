//! What one region's topic says to another's.
//!
//! A replicator attaches as a producer with a [`Hello`] in its metadata, and is answered with one in place of a schema
//! version. The body of each of its sends is a [`Parcel`].

use std::collections::BTreeMap;

use bytes::Bytes;
use geminga_pulsar::Summary;
use geminga_pulsar::proto::{CommandProducer, KeyValue};
use prost::Message;

const HELLO_KEY: &str = "geminga.replicates";
const HELLO_MAGIC: &[u8] = b"geminga-geo-1";
const MAX_REGION_BYTES: usize = 255;

#[derive(Clone, PartialEq, Eq, Message)]
pub struct Hello {
    /// Names the topic's own entries in every region, whichever cluster has it.
    #[prost(uint64, tag = "1")]
    pub origin: u64,
    #[prost(string, tag = "2")]
    pub region: String,
    #[prost(uint64, tag = "3")]
    pub cluster_number: u64,
    /// The rest is in answers only. This rises when the topic needs to be told of all subscriptions again.
    #[prost(uint64, tag = "4")]
    pub generation: u64,
    /// How far it has the asker's entries.
    #[prost(message, optional, tag = "5")]
    pub mark: Option<Mark>,
    /// Why it takes no entries just now.
    #[prost(string, optional, tag = "6")]
    pub obstacle: Option<String>,
}

impl Hello {
    pub fn to_metadata(&self) -> KeyValue {
        KeyValue { key: HELLO_KEY.into(), value: format!("{} {} {}", self.origin, self.cluster_number, self.region) }
    }

    /// Whether a producer says that it is a replicator.
    pub fn is_in(command: &CommandProducer) -> bool {
        command.metadata.iter().any(|pair| pair.key == HELLO_KEY)
    }

    pub(crate) fn asked(command: &CommandProducer) -> Option<Self> {
        let mut words = command.metadata.iter().find(|pair| pair.key == HELLO_KEY)?.value.split(' ');
        let (origin, cluster_number) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
        let region = words.next().filter(|region| region.len() <= MAX_REGION_BYTES)?.into();
        (origin > 0).then_some(Self { origin, region, cluster_number, ..Self::default() })
    }

    pub(crate) fn to_answer(&self) -> Bytes {
        [HELLO_MAGIC, &self.encode_to_vec()].concat().into()
    }

    /// None from a broker that has taken the replicator for an ordinary producer.
    pub fn answered(schema_version: &[u8]) -> Option<Self> {
        Self::decode(schema_version.strip_prefix(HELLO_MAGIC)?).ok()
    }
}

/// The last entry that a topic has from an origin.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct Mark {
    /// One more than its ordinal.
    #[prost(uint64, tag = "1")]
    pub next: u64,
    #[prost(fixed64, tag = "2")]
    pub fingerprint: u64,
}

/// Tells an entry from one that has taken its place after a restore.
pub(crate) fn fingerprint(payload: &Bytes) -> u64 {
    Summary::of(payload).map_or(0, |summary| summary.publish_time ^ summary.sequence_id.rotate_left(44))
}

#[derive(Clone, PartialEq, Message)]
pub struct Parcel {
    /// The sender's own entries, in order. Those that are not for this region are left out.
    #[prost(message, repeated, tag = "1")]
    pub replicas: Vec<Replica>,
    /// By subscription.
    #[prost(btree_map = "string, message", tag = "2")]
    pub(crate) deleted: BTreeMap<String, Deletion>,
    #[prost(message, repeated, tag = "3")]
    pub(crate) progress: Vec<Progress>,
    /// The sender's latest era, if that is news.
    #[prost(uint64, tag = "4")]
    pub(crate) era: u64,
    /// The receipt is to wait until all progress so far is saved.
    #[prost(bool, tag = "5")]
    pub(crate) wants_save: bool,
    /// With an era: the sender's time, and its [`Hello::generation`].
    #[prost(uint64, tag = "6")]
    pub(crate) clock_ms: u64,
    #[prost(uint64, tag = "7")]
    pub(crate) generation: u64,
}

impl Parcel {
    /// Whether it has anything but entries to tell.
    pub fn has_news(&self) -> bool {
        !self.progress.is_empty() || !self.deleted.is_empty() || self.era > 0
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub(crate) struct Deletion {
    #[prost(uint64, tag = "1")]
    pub era: u64,
    /// What the subscription had acknowledged of its region's own entries, without a hole, since it was last moved.
    #[prost(message, optional, tag = "2")]
    pub acked: Option<Stretch>,
    #[prost(uint64, tag = "3")]
    pub moved: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Replica {
    /// How many entries were produced to its topic, in its region, before it.
    #[prost(uint64, tag = "1")]
    pub ordinal: u64,
    #[prost(bytes = "bytes", tag = "2")]
    pub payload: Bytes,
}

/// That a durable subscription exists, and what it has acknowledged since this was last said.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Progress {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(btree_map = "string, string", tag = "2")]
    pub properties: BTreeMap<String, String>,
    #[prost(bool, tag = "3")]
    pub is_replicated: bool,
    #[prost(uint64, tag = "4")]
    pub born: u64,
    #[prost(uint64, tag = "5")]
    pub moved: u64,
    #[prost(uint64, tag = "6")]
    pub active_ms: u64,
    /// Where a new copy starts: for each origin, the first ordinal that it needs.
    #[prost(btree_map = "uint64, uint64", tag = "7")]
    pub start: BTreeMap<u64, u64>,
    #[prost(message, repeated, tag = "8")]
    pub acked: Vec<Stretch>,
}

/// Consecutive entries of one origin.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub(crate) struct Stretch {
    #[prost(uint64, tag = "1")]
    pub origin: u64,
    #[prost(uint64, tag = "2")]
    pub first: u64,
    #[prost(uint64, tag = "3")]
    pub count: u64,
}

impl Stretch {
    pub fn ordinals(self) -> std::ops::Range<u64> {
        self.first..self.first.saturating_add(self.count)
    }
}
