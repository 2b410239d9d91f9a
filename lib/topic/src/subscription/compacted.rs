//! Dispatch from the compacted ledger, for a consumer that asks for it.
//!
//! A consumer keeps the horizon that it found when it attached, and reads the log from there on. So a later compaction,
//! which drops tombstones, never hides from it the deletion of a value that it has been sent.

use std::collections::VecDeque;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use super::dispatch::MAX_HOLE_WEIGHT;
use super::{Source, Subscription};
use crate::compaction::Survivor;
use crate::log::Segments;
use crate::{Budget, Charge, Index};

/// A stretch of a compacted ledger.
#[derive(Default)]
pub(crate) struct Stretch {
    pub ledger: u64,
    /// Of these entries, the ones that are not in `survivors` have been compacted out.
    pub covers: Range<Index>,
    pub survivors: VecDeque<Survivor>,
    /// Where in the ledger the next stretch starts.
    pub next_place: u64,
}

/// How far a subscription has got in the compacted ledger.
pub(super) struct Compacting {
    stretch: Stretch,
    charge: Charge,
    /// Just above the last survivor that was sent.
    sent_end: Index,
    /// Of the batch that is being sent, the messages that are left.
    mask: Vec<i64>,
}

impl Compacting {
    pub fn new(budget: &Arc<Budget>) -> Self {
        Self { stretch: Stretch::default(), charge: budget.charge(0), sent_end: 0, mask: Vec::new() }
    }

    pub fn hold(&mut self, stretch: Stretch) {
        self.charge.set(stretch.survivors.iter().map(|survivor| survivor.entry.weight_bytes()).sum());
        self.stretch = stretch;
    }

    /// Which messages of the batch that is being sent a consumer is to take, given those that it has not acknowledged.
    ///
    /// The C++ and Go clients ignore `compacted_out`, and skip a message only if told so here. But they then never
    /// acknowledge the batch, so a durable subscription is not told.
    pub fn ack_set<'a>(&'a self, remaining: Option<&'a [i64]>, durable: bool) -> Option<&'a [i64]> {
        match (self.mask.is_empty(), durable) {
            (true, _) => remaining,
            (false, true) => remaining.filter(|remaining| *remaining != self.mask),
            (false, false) => Some(&self.mask),
        }
    }
}

impl Subscription {
    /// The entries below this are read from the compacted ledger.
    pub fn compacted_below(&self, segments: &Segments) -> Index {
        let horizon = || self.consumers.get(&self.current?)?.compacted_below;
        segments.compacted.as_ref().and_then(|_| horizon()).map_or(0, |horizon| horizon.max(segments.start().entries))
    }

    /// Where in a compacted ledger the survivors from `index` on start, if that is known.
    pub fn place_of(&self, ledger: u64, index: Index) -> Option<u64> {
        let stretch = &self.compacting.stretch;
        (stretch.ledger == ledger && stretch.covers.end == index).then_some(stretch.next_place)
    }

    pub fn fetched_survivors(&mut self, stretch: Stretch) {
        if !self.consumers.is_empty() {
            self.compacting.hold(stretch);
        }
    }

    /// Continues if the log is to be read. Otherwise it has any entries that must be fetched first.
    pub(super) fn serve_compacted(&mut self, source: &Source<'_>) -> ControlFlow<Option<Range<Index>>> {
        let (below, start) = (self.compacted_below(source.segments), source.segments.start().entries);
        if self.cursor.floor() >= below.max(start) || self.consumers.is_empty() {
            return ControlFlow::Continue(());
        }
        let Some(compacted) = source.segments.compacted.as_ref().filter(|_| below > 0) else {
            self.ack(0..start);
            return ControlFlow::Continue(());
        };
        let flow = self.send_survivors(compacted.ledger, below, source);
        if self.cursor.floor() >= self.compacting.sent_end {
            self.ack(0..self.read.min(below));
        }
        // A reader reads in order, so its ack stands for what came before: some never acknowledge a part of a batch.
        while !self.durable
            && let Some(run) = { self.cursor.acked_runs().next() }
            && self.cursor.floor() < self.read.min(below)
        {
            self.ack(0..run.start.min(self.read).min(below));
        }
        flow
    }

    fn send_survivors(&mut self, ledger: u64, below: Index, source: &Source<'_>) -> ControlFlow<Option<Range<Index>>> {
        loop {
            self.read = self.cursor.next_unacked(self.read);
            if self.read >= below {
                self.compacting.hold(Stretch::default());
                return ControlFlow::Continue(());
            }
            let Some(free) = self.free_consumer(source) else { return ControlFlow::Break(None) };
            let stretch = &mut self.compacting.stretch;
            if stretch.ledger != ledger || !stretch.covers.contains(&self.read) {
                return ControlFlow::Break((!self.fetching).then_some(self.read..below));
            }
            let passed = stretch.survivors.partition_point(|survivor| survivor.entry.index() < self.read);
            stretch.survivors.drain(..passed);
            let next = stretch.survivors.front().map_or(stretch.covers.end, |survivor| survivor.entry.index());
            let gap = self.read..next.min(below);
            let due = stretch.survivors.front().filter(|_| gap.is_empty());
            if due.is_some_and(|survivor| !self.pass.admits(survivor.entry.cost(), source.now.instant)) {
                return ControlFlow::Break(None);
            }
            let survivor = if gap.is_empty() { stretch.survivors.pop_front() } else { None };
            self.read = gap.end.max(gap.start + 1);
            stretch.covers.start = self.read;

            // What a consumer is not sent counts as acknowledged, as far as the cursor has room for the holes.
            let is_recorded = self.durable && self.cursor.hole_weight() < MAX_HOLE_WEIGHT;
            let Some(Survivor { entry, mut mask, .. }) = survivor else {
                self.ack(if is_recorded { gap } else { 0..0 });
                continue;
            };
            let index = entry.index();
            if is_recorded && !mask.is_empty() {
                self.cursor.ack_part(index, &mask);
            } else if let Some(remaining) = self.cursor.remaining(index).filter(|_| !mask.is_empty()) {
                mask = mask.iter().zip(remaining).map(|(left, remaining)| left & remaining).collect();
            }
            if !self.cursor.is_acked(index) && (mask.is_empty() || mask.iter().any(|&word| word != 0)) {
                (self.compacting.mask, self.compacting.sent_end) = (mask, index + 1);
                self.route(entry, free, source);
                self.compacting.mask = Vec::new();
            }
        }
    }
}
