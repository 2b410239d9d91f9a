//! Which entries a subscription has acknowledged.

mod stored;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

pub(crate) use stored::CursorRecord;

use crate::Index;
use crate::range_set::RangeSet;

/// A stored page has the runs that start, and the partly acknowledged batches that lie, among this many entries.
const PAGE_ENTRIES: u64 = 1024;
/// Messages of a batch can be acknowledged one by one if it has at most 64 times this many.
pub(crate) const MAX_ACK_SET_WORDS: usize = 256;

#[derive(Debug, Default)]
pub(crate) struct Cursor {
    /// The first entry that is not acknowledged.
    floor: Index,
    /// Acknowledged entries above the floor.
    acked: RangeSet,
    /// For a partly acknowledged batch, a set bit for each message that is not acknowledged yet.
    partial: BTreeMap<Index, Vec<i64>>,
    partial_words: usize,
    changes: Changes,
    /// The floor as the metastore has it, or is being told it; `None` if it has no such cursor.
    stored_floor: Option<Index>,
    stored_pages: BTreeSet<u64>,
}

/// What the metastore has not been told.
#[derive(Debug, Default)]
struct Changes {
    unsaved: Unsaved,
    /// Acks were taken back, so every stored page is wrong.
    wiped: bool,
    pages: BTreeSet<u64>,
}

/// What a crash would undo, from the least to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Unsaved {
    #[default]
    Nothing,
    /// The acks of at most so many entries, or parts of batches.
    Acks(u64),
    /// More than acks.
    Other,
}

impl Unsaved {
    fn add_acks(&mut self, count: u64) {
        match self {
            Self::Nothing => *self = Self::Acks(count),
            Self::Acks(acks) => *acks = acks.saturating_add(count),
            Self::Other => {}
        }
    }
}

impl Cursor {
    pub fn at(floor: Index) -> Self {
        Self { floor, changes: Changes { unsaved: Unsaved::Other, ..Changes::default() }, ..Self::default() }
    }

    pub fn floor(&self) -> Index {
        self.floor
    }

    /// Nothing below this is needed, now or after a crash.
    pub fn safe_floor(&self) -> Index {
        self.stored_floor.map_or(self.floor, |stored| stored.min(self.floor))
    }

    /// Whether anything above `index` is acknowledged, in whole or in part.
    pub fn has_acks_above(&self, index: Index) -> bool {
        self.acked.last_below(Index::MAX).max(self.partial.last_key_value().map(|(&last, _)| last)) >= Some(index)
    }

    /// The entries below `end` that are not wholly acknowledged.
    pub fn backlog(&self, end: Index) -> u64 {
        end.saturating_sub(self.floor + self.acked.len())
    }

    /// The same, where entries from `end` on may be acknowledged.
    pub fn unacked_below(&self, end: Index) -> u64 {
        let acked: u64 = self.acked.runs(0..end).map(|run| run.end.min(end) - run.start).sum();
        end.saturating_sub(self.floor + acked)
    }

    /// The runs of acknowledged entries above the floor.
    pub fn acked_runs(&self) -> impl Iterator<Item = Range<Index>> {
        self.acked.runs(0..Index::MAX)
    }

    /// The runs of entries within `range` that are not wholly acknowledged.
    pub fn unacked_runs(&self, range: Range<Index>) -> impl Iterator<Item = Range<Index>> {
        self.acked.gaps(range.start.max(self.floor)..range.end)
    }

    /// Every run of acknowledged entries, from entry 0 on.
    pub fn all_acked(&self) -> impl Iterator<Item = Range<Index>> {
        (self.floor > 0).then_some(0..self.floor).into_iter().chain(self.acked_runs())
    }

    /// Rises with each entry that is newly acknowledged, until a reset.
    pub fn version(&self) -> u64 {
        self.floor + self.acked.len()
    }

    pub fn hole_count(&self) -> usize {
        self.acked.run_count()
    }

    /// A measure of the memory that holes take: one for a run, and one for a word of a batch's bits.
    pub fn hole_weight(&self) -> usize {
        self.acked.run_count() + self.partial_words
    }

    pub fn is_acked(&self, index: Index) -> bool {
        self.next_unacked(index) != index
    }

    pub fn next_unacked(&self, from: Index) -> Index {
        self.acked.next_missing(from.max(self.floor))
    }

    /// The index just above the first `count` entries that are not acknowledged.
    pub fn after_unacked(&self, count: u64) -> Index {
        let mut end = self.floor.saturating_add(count);
        for run in self.acked_runs() {
            if run.start >= end {
                break;
            }
            end = end.saturating_add(run.end - run.start);
        }
        end
    }

    /// The messages of a partly acknowledged batch that are not acknowledged.
    pub fn remaining(&self, index: Index) -> Option<&[i64]> {
        self.partial.get(&index).map(Vec::as_slice)
    }

    pub fn ack(&mut self, run: Range<Index>) {
        let run = self.next_unacked(run.start)..run.end;
        if run.is_empty() {
            return;
        }
        self.changes.unsaved.add_acks(run.end - run.start);
        while let Some((&index, _)) = self.partial.range(run.clone()).next() {
            self.set_partial(index, Vec::new());
        }
        let pages = &mut self.changes.pages;
        if run.start > self.floor {
            return self.acked.insert_run(run, |start| _ = pages.insert(start / PAGE_ENTRIES));
        }
        self.floor = run.end;
        while let Some(passed) = self.acked.pop_run_up_to(self.floor) {
            pages.insert(passed.start / PAGE_ENTRIES);
            self.floor = self.floor.max(passed.end);
        }
    }

    /// Acknowledges the messages of a batch whose bits are clear, or missing, in `remaining`.
    pub fn ack_part(&mut self, index: Index, remaining: &[i64]) {
        if self.is_acked(index) {
            return;
        }
        let mut words = match self.partial.get(&index) {
            Some(known) => known.iter().zip(remaining).map(|(known, new)| known & new).collect(),
            None => remaining.to_vec(),
        };
        words.truncate(words.iter().rposition(|&word| word != 0).map_or(0, |last| last + 1));
        if words.is_empty() { self.ack(index..index + 1) } else { self.set_partial(index, words) }
    }

    /// Makes `floor` the first entry that is not acknowledged, and forgets every ack above it.
    pub fn reset(&mut self, floor: Index) {
        *self = Self { stored_floor: self.stored_floor, ..Self::at(floor) };
        self.changes.wiped = true;
    }

    /// Drops the record of what is unsaved, for a cursor that is never saved.
    pub fn forget_changes(&mut self) {
        self.changes = Changes::default();
    }

    fn set_partial(&mut self, index: Index, words: Vec<i64>) {
        self.partial_words += words.len();
        let replaced = if words.is_empty() { self.partial.remove(&index) } else { self.partial.insert(index, words) };
        self.partial_words -= replaced.map_or(0, |words| words.len());
        self.changes.unsaved.add_acks(1);
        self.changes.pages.insert(index / PAGE_ENTRIES);
    }
}
