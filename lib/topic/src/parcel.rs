//! A topic's records as a migration carries them: opaque, except for the ledgers and files that they name.

use bytes::Bytes;
use geminga_meta::{Error, KeyValue, Range, trailing_number};
use geminga_model::{LedgerId, TopicName};
use prost::Message;

use crate::compaction::Compacted;
use crate::keys::Keys;
use crate::log::SegmentRecord;
use crate::offload::{self, File};

/// A ledger that one of a topic's records names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holding {
    /// Stands for the ledger's content throughout a region: a segment's id, or else the ledger's own.
    pub content: u64,
    pub ledger: LedgerId,
    /// It is an unfinished compaction's, and stays behind.
    pub is_draft: bool,
}

/// Every record of a topic is under this, but for the one that lists it.
pub fn root(topic: &TopicName) -> String {
    Keys::of(topic).root
}

/// The records that may have a [`Holding`]. An offloaded segment has none once its ledger is deleted.
pub fn holding_ranges(topic: &TopicName) -> Vec<Range> {
    let keys = Keys::of(topic);
    vec![Range::prefix(keys.compaction()), Range::prefix(keys.segments()), Range::prefix(keys.trace_segments())]
}

pub fn holding(topic: &TopicName, stored: &KeyValue) -> Result<Option<Holding>, Error> {
    let (keys, number) =
        (Keys::of(topic), || trailing_number(&stored.key).ok_or_else(|| stored.corrupt("it has no id")));
    let is_draft = stored.key.starts_with(&keys.drafts());
    let (content, ledger) = if is_draft {
        (number()?, None)
    } else if stored.key.starts_with(&keys.segments()) || stored.key.starts_with(&keys.trace_segments()) {
        let record: SegmentRecord = stored.decode()?;
        if record.offloaded.is_some_and(|it| it.is_freed) {
            return Ok(None);
        }
        (number()?, record.ledger)
    } else if stored.key == keys.compacted() {
        (stored.decode::<Compacted>()?.ledger, None)
    } else {
        return Ok(None);
    };
    Ok(Some(Holding { content, ledger: LedgerId(ledger.unwrap_or(content)), is_draft }))
}

/// The value of a record that has a [`Holding`], with another ledger in its place.
///
/// Both kinds have the ledger in field 1. Given again it wins, and fields that only a newer release knows are kept.
pub fn with_ledger(stored: &KeyValue, ledger: LedgerId) -> Bytes {
    let again = SegmentRecord { ledger: Some(ledger.0), ..SegmentRecord::default() };
    [&stored.value[..], &again.encode_to_vec()].concat().into()
}

/// The files that one of a topic's records names.
pub fn files(topic: &TopicName, stored: &KeyValue) -> Result<Vec<File>, Error> {
    if stored.key.starts_with(&Keys::of(topic).segments()) { offload::files_of(stored) } else { Ok(Vec::new()) }
}

/// The value of a record that has [`files`], with others in their place.
pub fn with_files(stored: &KeyValue, files: Vec<File>) -> Result<Bytes, Error> {
    let mut record: SegmentRecord = stored.decode()?;
    record.offloaded.as_mut().ok_or_else(|| stored.corrupt("it names no files"))?.files = files;
    Ok(record.encode_to_vec().into())
}
