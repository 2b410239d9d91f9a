//! A stored entry: one byte of length, a small header, and then the client's bytes unchanged.

use std::fmt;

use bytes::{Buf, BufMut, Bytes};
use geminga_pulsar::proto::MessageIdData;
use prost::Message;

use crate::{Error, Index};

/// What it costs to hold an entry, beyond its payload.
const BOOKKEEPING_BYTES: usize = 128;

/// What moving entries costs, for balancing: one for each, and one more for this many bytes.
pub(crate) fn work(entries: u64, bytes: u64) -> u64 {
    entries + bytes / 4096
}

/// A Pulsar message id. Clients use -1 for "before all" and `i64::MAX` for "after all".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MessageId {
    pub segment: i64,
    pub entry: i64,
}

impl MessageId {
    pub const EARLIEST: Self = Self { segment: -1, entry: -1 };
    pub const LATEST: Self = Self { segment: i64::MAX, entry: i64::MAX };
}

impl From<&MessageIdData> for MessageId {
    fn from(id: &MessageIdData) -> Self {
        Self { segment: id.ledger_id as i64, entry: id.entry_id as i64 }
    }
}

impl From<MessageId> for MessageIdData {
    fn from(id: MessageId) -> Self {
        Self { ledger_id: id.segment as u64, entry_id: id.entry as u64, ..Self::default() }
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.segment, self.entry)
    }
}

/// The topic's running totals, up to and including one entry. It is each entry's header.
///
/// All but `kind` and those of the entry alone only ever rise, so any of them can be searched for. Tags 9 and 10 are kept
/// for a transaction id and a due time.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub(crate) struct Tally {
    /// 0 is a client's message or batch, the only kind so far.
    #[prost(uint32, tag = "1")]
    pub kind: u32,
    #[prost(uint64, tag = "2")]
    pub entries: u64,
    #[prost(uint64, tag = "3")]
    pub messages: u64,
    #[prost(uint64, tag = "4")]
    pub bytes: u64,
    /// Entries that were stored before they were due.
    #[prost(uint64, tag = "5")]
    pub delayed: u64,
    /// The broker's time.
    #[prost(uint64, tag = "6")]
    pub stored_ms: u64,
    /// The latest time that any producer has claimed.
    #[prost(uint64, tag = "7")]
    pub published_ms: u64,
    /// Of this entry alone; 0 if it is not a batch.
    #[prost(uint32, tag = "8")]
    pub batch_size: u32,
    /// Of this entry alone, if it is a replica: the topic that it was produced to, and its place among that one's own.
    #[prost(uint64, tag = "11")]
    pub origin: u64,
    #[prost(uint64, tag = "12")]
    pub ordinal: u64,
    /// Entries that came from other regions.
    #[prost(uint64, tag = "13")]
    pub replicas: u64,
}

impl Tally {
    /// Entries that were produced here.
    pub fn own(&self) -> u64 {
        self.entries.saturating_sub(self.replicas)
    }

    /// What precedes the client's bytes in the ledger.
    pub fn to_head(self) -> Bytes {
        let length = self.encoded_len();
        let mut head = Vec::with_capacity(1 + length);
        head.put_u8(length as u8);
        self.encode_raw(&mut head);
        head.into()
    }
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub(crate) tally: Tally,
    /// From the checksum's magic number on, as it goes to consumers.
    pub payload: Bytes,
}

impl Entry {
    /// What it counts for against a rate.
    pub(crate) fn cost(&self) -> crate::Pair<u64> {
        [self.messages().into(), self.payload.len() as u64]
    }

    /// Takes apart what a ledger returned for the entry at `index`.
    pub(crate) fn parse(index: Index, mut stored: Bytes) -> Result<Self, Error> {
        let length = stored.try_get_u8().map(usize::from).ok().filter(|&length| length <= stored.len());
        match length.and_then(|length| Tally::decode(stored.split_to(length)).ok()) {
            Some(tally) if tally.kind == 0 && tally.entries == index + 1 => Ok(Self { tally, payload: stored }),
            _ => Err(Error::Unavailable(format!(
                "entry {index} of the topic has a header that this release cannot read"
            ))),
        }
    }

    pub(crate) fn index(&self) -> Index {
        self.tally.entries - 1
    }

    /// When the broker took it, in milliseconds since 1970. That never falls from one entry to the next.
    pub fn stored_ms(&self) -> u64 {
        self.tally.stored_ms
    }

    /// How many messages it holds, if it is a batch.
    pub fn batch_size(&self) -> Option<u32> {
        Some(self.tally.batch_size).filter(|&size| size > 0)
    }

    pub(crate) fn messages(&self) -> u32 {
        self.tally.batch_size.max(1)
    }

    pub(crate) fn weight_bytes(&self) -> usize {
        self.payload.len() + BOOKKEEPING_BYTES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &[u8] = b"\x0e\x10\x05\x18\x09\x20\x64\x28\x01\x30\x07\x38\x06\x40\x03payload";

    #[test]
    fn the_first_format_is_written_and_read() {
        let tally = Tally {
            kind: 0,
            entries: 5,
            messages: 9,
            bytes: 100,
            delayed: 1,
            stored_ms: 7,
            published_ms: 6,
            batch_size: 3,
            ..Tally::default()
        };
        assert_eq!([&tally.to_head()[..], b"payload"].concat(), VERSION_1);
        let entry = Entry::parse(4, Bytes::from_static(VERSION_1)).unwrap();
        assert_eq!((entry.tally, &entry.payload[..]), (tally, &b"payload"[..]));
    }

    #[test]
    fn a_misplaced_or_cut_entry_is_an_error() {
        assert!(Entry::parse(3, Bytes::from_static(VERSION_1)).is_err());
        for length in 0..15 {
            assert!(Entry::parse(4, Bytes::from_static(&VERSION_1[..length])).is_err());
        }
    }
}
