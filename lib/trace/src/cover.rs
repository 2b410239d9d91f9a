//! A few ranges of message ids that include every id that was put in, and perhaps others.

use std::ops::RangeInclusive;

/// So many subscriptions, each at a place of its own, are told apart.
const MAX_RANGES: usize = 16;

/// A message id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    pub segment: u64,
    pub entry: u64,
}

impl Id {
    fn key(self) -> u128 {
        u128::from(self.segment) << 64 | u128::from(self.entry)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cover(Vec<(u128, u128)>);

impl Cover {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, id: Id) -> bool {
        self.0.iter().any(|&(first, last)| (first..=last).contains(&id.key()))
    }

    pub(crate) fn insert(&mut self, ids: RangeInclusive<Id>) {
        self.insert_keys(ids.start().key(), ids.end().key());
    }

    pub(crate) fn absorb(&mut self, other: &Self) {
        other.0.iter().for_each(|&(first, last)| self.insert_keys(first, last));
    }

    fn insert_keys(&mut self, first: u128, last: u128) {
        let ranges = &mut self.0;
        let from = ranges.partition_point(|range| range.1.saturating_add(1) < first);
        let to = ranges.partition_point(|range| range.0 <= last.saturating_add(1));
        if from < to {
            ranges[from] = (first.min(ranges[from].0), last.max(ranges[to - 1].1));
            ranges.drain(from + 1..to);
            return;
        }
        ranges.insert(from, (first, last));
        let closest = || (1..ranges.len()).min_by_key(|&at| ranges[at].0 - ranges[at - 1].1);
        if let Some(at) = (ranges.len() > MAX_RANGES).then(closest).flatten() {
            ranges[at - 1].1 = ranges.remove(at).1;
        }
    }

    /// Four numbers for each range: the segment and entry of its first id, and of its last.
    pub(crate) fn to_numbers(&self) -> Vec<u64> {
        let keys = self.0.iter().flat_map(|&(first, last)| [first, last]);
        keys.flat_map(|key| [(key >> 64) as u64, key as u64]).collect()
    }
}

/// Whether what [`Cover::to_numbers`] gave includes an id.
pub(crate) fn covers(numbers: &[u64], id: Id) -> bool {
    let id = [id.segment, id.entry];
    numbers.chunks_exact(4).any(|range| range[..2] <= id[..] && id[..] <= range[2..])
}
