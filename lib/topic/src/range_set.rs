//! A set of entry indexes, held as runs.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::Index;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct RangeSet {
    /// Start to end. Runs neither overlap nor touch.
    runs: BTreeMap<Index, Index>,
    len: u64,
}

impl RangeSet {
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn run_count(&self) -> usize {
        self.runs.len()
    }

    pub fn first(&self) -> Option<Index> {
        self.runs.first_key_value().map(|(&start, _)| start)
    }

    /// The highest member below `limit`.
    pub fn last_below(&self, limit: Index) -> Option<Index> {
        self.runs.range(..limit).next_back().map(|(_, &end)| end.min(limit) - 1)
    }

    pub fn contains(&self, index: Index) -> bool {
        self.next_missing(index) != index
    }

    /// The lowest index from `from` on that is not a member.
    pub fn next_missing(&self, from: Index) -> Index {
        self.runs.range(..=from).next_back().map_or(from, |(_, &end)| end.max(from))
    }

    /// The runs that start within `starts`.
    pub fn runs(&self, starts: Range<Index>) -> impl Iterator<Item = Range<Index>> {
        self.runs.range(starts).map(|(&start, &end)| start..end)
    }

    /// The runs within `range` that are not in the set.
    pub fn gaps(&self, range: Range<Index>) -> impl Iterator<Item = Range<Index>> {
        let mut from = range.start;
        std::iter::from_fn(move || {
            let start = Some(self.next_missing(from)).filter(|&start| start < range.end)?;
            from = self.runs(start..range.end).next().map_or(range.end, |run| run.start);
            Some(start..from)
        })
    }

    pub fn insert(&mut self, index: Index) {
        self.insert_run(index..index + 1, |_| {});
    }

    /// `changed` is told the start of every run that is made, lengthened or swallowed.
    pub fn insert_run(&mut self, run: Range<Index>, mut changed: impl FnMut(Index)) {
        let Range { start, mut end } = run;
        if start >= end {
            return;
        }
        while let Some((&other_start, other_end)) = self.runs.range_mut(..=end).next_back().filter(|it| *it.1 >= start)
        {
            if other_start <= start {
                if end > *other_end {
                    self.len += end - std::mem::replace(other_end, end);
                    changed(other_start);
                }
                return;
            }
            (end, self.len) = (end.max(*other_end), self.len - (*other_end - other_start));
            self.runs.remove(&other_start);
            changed(other_start);
        }
        self.runs.insert(start, end);
        self.len += end - start;
        changed(start);
    }

    /// Moves every member of `other` into this set.
    pub fn absorb(&mut self, other: &mut Self) {
        for (start, end) in std::mem::take(other).runs {
            self.insert_run(start..end, |_| {});
        }
    }

    /// Takes out the lowest run if it starts at or below `limit`.
    pub fn pop_run_up_to(&mut self, limit: Index) -> Option<Range<Index>> {
        let (start, end) = self.runs.first_entry().filter(|run| *run.key() <= limit)?.remove_entry();
        self.len -= end - start;
        Some(start..end)
    }

    pub fn remove_below(&mut self, limit: Index) {
        while let Some(run) = limit.checked_sub(1).and_then(|last| self.pop_run_up_to(last)) {
            self.insert_run(limit..run.end, |_| {});
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn it_agrees_with_a_plain_set() {
        for seed in 0..200 {
            let mut random = StdRng::seed_from_u64(seed);
            let (mut set, mut model) = (RangeSet::default(), BTreeSet::new());
            for _ in 0..40 {
                let at = random.random_range(0..100);
                if random.random_ratio(1, 10) {
                    set.remove_below(at);
                    model.retain(|&index| index >= at);
                } else {
                    let run = at..at + random.random_range(0..5);
                    let (before, mut told) = (set.clone(), BTreeSet::new());
                    set.insert_run(run.clone(), |start| _ = told.insert(start));
                    model.extend(run);
                    let differs = |start: &Index| before.runs.get(start) != set.runs.get(start);
                    assert_eq!(told, (0..110).filter(differs).collect(), "seed {seed}");
                }
                assert!(set.runs(0..Index::MAX).flatten().eq(model.iter().copied()), "seed {seed}");
                assert_eq!(set.len(), model.len() as u64, "seed {seed}");
                assert_eq!(set.next_missing(at), (at..).find(|index| !model.contains(index)).unwrap(), "seed {seed}");
                assert_eq!(set.last_below(at), model.range(..at).next_back().copied(), "seed {seed}");
            }
        }
    }
}
