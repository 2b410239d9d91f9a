//! Where a stretch of a log is stored.

use bytes::Bytes;
use geminga_meta::{KeyValue, logs};
use geminga_model::{EntryId, LedgerId};
use prost::Message;

use crate::Error;

/// A partition of a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LogId {
    pub topic: u64,
    pub partition: u32,
}

impl LogId {
    /// What this log's keys start with, under one of the prefixes.
    pub fn prefix(self, prefix: &str) -> String {
        logs::log_prefix(prefix, self.topic, self.partition)
    }

    /// The log of such a key, and the rest of it.
    pub fn of_key<'a>(prefix: &str, key: &'a str) -> Option<(Self, &'a str)> {
        logs::split_key(prefix, key).map(|(topic, partition, rest)| (Self { topic, partition }, rest))
    }
}

/// An object of the WAL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Object {
    /// The lease of its writer.
    pub session: u64,
    pub number: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Object(Object),
    Entry(LedgerId, EntryId),
    /// A Parquet file, by its name in the object store.
    File(String),
}

#[derive(Message)]
struct StoredPlace {
    #[prost(uint64, optional, tag = "1")]
    session: Option<u64>,
    #[prost(uint64, optional, tag = "2")]
    ledger: Option<u64>,
    #[prost(string, optional, tag = "3")]
    file: Option<String>,
    /// Of the object or the entry.
    #[prost(uint64, tag = "4")]
    number: u64,
    #[prost(uint64, tag = "5")]
    bytes: u64,
}

impl Place {
    pub(crate) fn encode(&self) -> Bytes {
        let none = StoredPlace::default();
        let stored = match *self {
            Self::Object(Object { session, number, bytes }) => {
                StoredPlace { session: Some(session), number, bytes, ..none }
            }
            Self::Entry(ledger, number) => StoredPlace { ledger: Some(ledger.0), number, ..none },
            Self::File(ref name) => StoredPlace { file: Some(name.clone()), ..none },
        };
        stored.encode_to_vec().into()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let StoredPlace { session, ledger, file, number, bytes } = StoredPlace::decode(bytes).ok()?;
        let object = session.map(|session| Self::Object(Object { session, number, bytes }));
        object.or(ledger.map(|ledger| Self::Entry(LedgerId(ledger), number))).or(file.map(Self::File))
    }
}

/// The records `start..end` of a log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    pub start: u64,
    pub end: u64,
    /// Their size as they were sent.
    pub bytes: u64,
    /// These three are the whole log's, as of this span's end. They only rise, so they can be searched.
    pub total_bytes: u64,
    pub reached_time_ms: i64,
    pub stored_ms: u64,
    /// The highest timestamp in this span alone.
    pub max_time_ms: i64,
    pub place: Place,
    /// The position of its first byte in an object or an entry, or the size of a file.
    pub at: u64,
}

impl Span {
    /// The span that stands for these consecutive ones once their records are in a file of `at` bytes.
    pub fn in_file(spans: &[Self], file: &str, at: u64) -> Option<Self> {
        Some(Self {
            start: spans.first()?.start,
            bytes: spans.iter().map(|span| span.bytes).sum(),
            max_time_ms: spans.iter().map(|span| span.max_time_ms).max()?,
            place: Place::File(file.to_owned()),
            at,
            ..*spans.last()?
        })
    }

    /// The size of the whole log before an offset of this span, taking its records to be of one size.
    pub fn bytes_before(&self, offset: u64) -> u64 {
        let after = u128::from(self.end - offset.clamp(self.start, self.end));
        self.total_bytes.saturating_sub((u128::from(self.bytes) * after / u128::from(self.end - self.start)) as u64)
    }

    pub fn decode(stored: &KeyValue) -> Result<Self, Error> {
        let logs::Span { start, end, bytes, total_bytes, reached_time_ms, stored_ms, max_time_ms, place, at } =
            stored.decode()?;
        let place = Place::decode(&place).filter(|_| start < end).ok_or_else(|| stored.corrupt("it is no span"))?;
        Ok(Self { start, end, bytes, total_bytes, reached_time_ms, stored_ms, max_time_ms, place, at })
    }

    pub fn encode(&self) -> Vec<u8> {
        let Self { start, end, bytes, total_bytes, reached_time_ms, stored_ms, max_time_ms, at, .. } = *self;
        let place = self.place.encode();
        logs::Span { start, end, bytes, total_bytes, reached_time_ms, stored_ms, max_time_ms, place, at }
            .encode_to_vec()
    }
}
