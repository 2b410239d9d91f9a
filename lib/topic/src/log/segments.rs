//! The list of a topic's segments, and the mapping between indexes and message ids.

use std::collections::VecDeque;
use std::sync::Arc;

use geminga_meta::{Txn, numbered_key};
use geminga_model::{LedgerId, SegmentId};
use prost::Message;

use crate::Index;
use crate::compaction::{Compacted, Span};
use crate::entry::{MessageId, Tally};
use crate::offload::{Offloaded, Shelf};

/// A segment in the metastore. It is empty until the segment's ledger is closed.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct SegmentRecord {
    /// Where the entries are, if not in the ledger that has the segment's own number.
    #[prost(uint64, optional, tag = "1")]
    pub ledger: Option<u64>,
    #[prost(message, optional, tag = "2")]
    pub start: Option<Tally>,
    #[prost(message, optional, tag = "3")]
    pub end: Option<Tally>,
    #[prost(message, optional, tag = "4")]
    pub offloaded: Option<Offloaded>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// Its ledger is not known to be closed.
    Open,
    Closed,
    /// Closed, and its record has, or is being given, its totals.
    Recorded,
}

#[derive(Clone, Debug)]
pub(crate) struct Segment {
    pub id: SegmentId,
    pub ledger: LedgerId,
    /// The totals before its first entry.
    pub start: Tally,
    /// The totals after its last confirmed entry.
    pub end: Tally,
    pub stage: Stage,
    /// Its files, once it has been offloaded.
    pub shelf: Option<Arc<Shelf>>,
}

impl Segment {
    pub fn entries(&self) -> u64 {
        self.end.entries - self.start.entries
    }

    pub fn bytes(&self) -> u64 {
        self.end.bytes - self.start.bytes
    }

    pub fn record(&self) -> SegmentRecord {
        let ledger = Some(self.ledger.0).filter(|&ledger| ledger != self.id.0);
        let offloaded = self.shelf.as_ref().map(|shelf| shelf.record.clone());
        SegmentRecord { ledger, start: Some(self.start), end: Some(self.end), offloaded }
    }

    pub fn id_at(&self, index: Index) -> MessageId {
        MessageId { segment: self.id.0 as i64, entry: (index - self.start.entries) as i64 }
    }
}

/// Each segment starts where the one before it ends. Some may be empty.
#[derive(Clone, Debug, Default)]
pub(crate) struct Segments {
    /// The totals of what has been trimmed.
    trimmed: Tally,
    list: VecDeque<Segment>,
    /// What is left of the entries below a horizon, trimmed or not. Those keep their indexes and ids.
    pub compacted: Option<Arc<Compacted>>,
}

impl Segments {
    pub fn after(trimmed: Tally) -> Self {
        Self { trimmed, ..Self::default() }
    }

    pub fn start(&self) -> &Tally {
        &self.trimmed
    }

    /// No entry below this can be read, not even from the compacted ledger.
    pub fn first(&self) -> Index {
        self.index_from(MessageId::EARLIEST)
    }

    /// The totals before the first entry that could be compacted, and has not been.
    pub fn horizon(&self) -> &Tally {
        self.compacted.as_ref().map_or(&self.trimmed, |compacted| &compacted.horizon)
    }

    pub fn end(&self) -> &Tally {
        self.list.back().map_or(&self.trimmed, |last| &last.end)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Segment> {
        self.list.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Segment> {
        self.list.iter_mut()
    }

    /// Adds the totals of the segments that have been closed since this was last called.
    pub fn record_closed(&mut self, mut txn: Txn, listing: &str) -> Txn {
        for segment in self.list.iter_mut().filter(|segment| segment.stage == Stage::Closed) {
            segment.stage = Stage::Recorded;
            txn = txn.put(numbered_key(listing, segment.id.0), segment.record().encode_to_vec());
        }
        txn
    }

    pub fn last(&self) -> Option<&Segment> {
        self.list.back()
    }

    /// Appends an empty, open segment.
    pub fn begin(&mut self, id: SegmentId, ledger: LedgerId) {
        let end = *self.end();
        self.list.push_back(Segment { id, ledger, start: end, end, stage: Stage::Open, shelf: None });
    }

    /// Moves the end of the last segment, and returns the id of the entry that has these totals.
    pub fn extend_to(&mut self, end: Tally) -> MessageId {
        let last = self.list.back_mut().expect("entries are confirmed in a segment");
        last.end = end;
        last.id_at(end.entries.max(last.start.entries + 1) - 1)
    }

    pub fn set_stage(&mut self, id: SegmentId, stage: Stage) {
        if let Some(segment) = self.list.iter_mut().rfind(|segment| segment.id == id) {
            segment.stage = stage;
        }
    }

    /// Drops the oldest segment if `spent` says so.
    pub fn trim_if(&mut self, spent: impl FnOnce(&Segment) -> bool) -> Option<Segment> {
        self.list.front().is_some_and(spent).then_some(())?;
        let segment = self.list.pop_front()?;
        self.trimmed = segment.end;
        Some(segment)
    }

    /// The first segment with an entry whose totals satisfy `reached`, which must stay true once it is.
    pub fn first_reaching(&self, reached: impl Fn(&Tally) -> bool) -> Option<&Segment> {
        self.list
            .range(self.list.partition_point(|segment| !reached(&segment.end))..)
            .find(|segment| segment.entries() > 0)
    }

    pub fn holding(&self, index: Index) -> Option<&Segment> {
        self.first_reaching(|tally| tally.entries > index).filter(|segment| segment.start.entries <= index)
    }

    pub fn id_of(&self, index: Index) -> Option<MessageId> {
        self.span_holding(index).map(|span| span.id_at(index))
    }

    pub fn span_holding(&self, index: Index) -> Option<Span> {
        let span = |it: &Segment| Span { segment: it.id.0 as i64, start: it.start.entries, entries: it.entries() };
        self.holding(index).map(span).or_else(|| self.compacted.as_ref()?.span_holding(index))
    }

    /// The id just below `index`, as a mark-delete position.
    pub fn id_before(&self, index: Index) -> MessageId {
        let before_log = self.list.front().filter(|_| index >= self.trimmed.entries);
        let before_log = before_log.map(|first| MessageId { segment: first.id.0 as i64, entry: -1 });
        let before_all = || before_log.or_else(|| self.compacted.as_ref()?.id_before(index));
        index.checked_sub(1).and_then(|last| self.id_of(last)).or_else(before_all).unwrap_or(MessageId::EARLIEST)
    }

    /// The entry that has exactly this id.
    pub fn index_of(&self, id: MessageId) -> Option<Index> {
        let index = self.index_from(id);
        (self.id_of(index) == Some(id)).then_some(index)
    }

    /// The first entry whose id is not below `id`, or the end.
    pub fn index_from(&self, id: MessageId) -> Index {
        if let Some(index) = self.compacted.as_ref().and_then(|it| it.index_from(id))
            && index < self.trimmed.entries
        {
            return index;
        }
        match self.list.get(self.list.partition_point(|segment| (segment.id.0 as i64) < id.segment)) {
            Some(segment) if segment.id.0 as i64 == id.segment => {
                segment.start.entries + (id.entry.max(0) as u64).min(segment.entries())
            }
            Some(segment) => segment.start.entries,
            None => self.end().entries,
        }
    }

    /// Where a cumulative ack of `id` leaves a cursor. `None` for an id that this topic cannot have handed out.
    pub fn index_after(&self, id: MessageId) -> Option<Index> {
        let index = self.index_from(id);
        let known_segment = || self.list.binary_search_by_key(&id.segment, |segment| segment.id.0 as i64).is_ok();
        match self.id_of(index) {
            Some(found) if found == id => Some(index + 1),
            _ if index <= self.trimmed.entries || (id.entry == -1 && known_segment()) => Some(index),
            _ => None,
        }
    }

    /// Where the last `bytes` of the topic start, by the same reckoning as [`Self::estimate_bytes_from`].
    pub fn estimate_start_of_last(&self, bytes: u64) -> Index {
        let before = self.end().bytes.saturating_sub(bytes);
        let Some(segment) = self.first_reaching(|tally| tally.bytes > before) else { return self.end().entries };
        let passed = u128::from(before.saturating_sub(segment.start.bytes)) * u128::from(segment.entries());
        segment.start.entries + passed.div_ceil(u128::from(segment.bytes().max(1))) as u64
    }

    /// The bytes from `index` to the end, taking the entries of its segment to be of one size.
    pub fn estimate_bytes_from(&self, index: Index) -> u64 {
        let Some(segment) = self.holding(index.max(self.trimmed.entries)) else { return 0 };
        let passed = u128::from(index.saturating_sub(segment.start.entries)) * u128::from(segment.bytes());
        self.end().bytes - segment.start.bytes - (passed / u128::from(segment.entries())) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ten entries trimmed; then segment 5 with three entries, 7 with none, and 9 with two.
    fn segments() -> Segments {
        let tally = |entries| Tally { entries, bytes: entries * 10, ..Tally::default() };
        let mut segments = Segments::after(tally(10));
        for (id, end) in [(5, 13), (7, 13), (9, 15)] {
            segments.begin(SegmentId(id), LedgerId(id));
            segments.extend_to(tally(end));
        }
        segments
    }

    fn id(segment: i64, entry: i64) -> MessageId {
        MessageId { segment, entry }
    }

    #[test]
    fn ids_and_indexes_map_across_an_empty_segment() {
        let segments = segments();
        let ids: Vec<_> = (9..16).map(|index| segments.id_of(index)).collect();
        assert_eq!(ids, [None, Some(id(5, 0)), Some(id(5, 1)), Some(id(5, 2)), Some(id(9, 0)), Some(id(9, 1)), None]);
        assert_eq!([id(9, 0), id(7, 0), id(5, 3)].map(|id| segments.index_of(id)), [Some(13), None, None]);
        assert_eq!([10, 13, 15].map(|index| segments.id_before(index)), [id(5, -1), id(5, 2), id(9, 1)]);
        assert_eq!([0, 11, 15].map(|index| segments.estimate_bytes_from(index)), [50, 40, 0]);
    }

    #[test]
    fn a_start_position_is_clamped() {
        let starts = [MessageId::EARLIEST, id(3, 9), id(5, -1), id(5, 99), id(8, 0), MessageId::LATEST];
        assert_eq!(starts.map(|id| segments().index_from(id)), [10, 10, 10, 13, 13, 15]);
    }

    #[test]
    fn a_cumulative_ack_of_an_id_that_was_never_sent_moves_nothing() {
        let acks = [id(3, 9), id(5, 1), id(9, -1), id(5, 3), id(8, 0), id(9, 2), MessageId::LATEST];
        assert_eq!(acks.map(|id| segments().index_after(id)), [Some(10), Some(12), Some(13), None, None, None, None]);
    }
}
