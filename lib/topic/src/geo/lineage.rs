//! Which entries of a log came from other regions, and what they are called there.
//!
//! An entry is known everywhere by its origin and its ordinal among that origin's own entries. Replicas are listed in
//! runs; all between those are the topic's own.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use prost::Message;

use super::wire::Stretch;
use crate::Index;
use crate::entry::Tally;

#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub(crate) struct Run {
    #[prost(uint64, tag = "1")]
    pub start: Index,
    #[prost(uint64, tag = "2")]
    pub count: u64,
    #[prost(uint64, tag = "3")]
    pub origin: u64,
    #[prost(uint64, tag = "4")]
    pub ordinal: u64,
    /// How many of the topic's own entries come before it.
    #[prost(uint64, tag = "5")]
    pub own_before: u64,
}

impl Run {
    pub fn end(&self) -> Index {
        self.start + self.count
    }
}

/// Where what is known begins.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub(crate) struct Base {
    /// How many runs have been forgotten.
    #[prost(uint64, tag = "1")]
    pub runs: u64,
    #[prost(uint64, tag = "2")]
    pub index: Index,
    #[prost(uint64, tag = "3")]
    pub own_before: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Lineage {
    pub base: Base,
    pub runs: VecDeque<Run>,
    /// The serial numbers of each origin's runs.
    by_origin: BTreeMap<u64, VecDeque<u64>>,
}

impl Lineage {
    pub fn after(base: Base) -> Self {
        Self { base, ..Self::default() }
    }

    /// Takes the header of a replica. Returns the serial number of the run that has changed, if it was news.
    pub fn record(&mut self, tally: &Tally) -> Option<u64> {
        let (start, origin, ordinal) = (tally.entries - 1, tally.origin, tally.ordinal);
        match self.runs.back_mut() {
            Some(last) if start < last.end() => return None,
            Some(last) if (start, origin, ordinal) == (last.end(), last.origin, last.ordinal + last.count) => {
                last.count += 1;
            }
            _ => self.push(Run { start, count: 1, origin, ordinal, own_before: tally.own() }),
        }
        Some(self.base.runs + self.runs.len() as u64 - 1)
    }

    pub fn push(&mut self, run: Run) {
        self.by_origin.entry(run.origin).or_default().push_back(self.base.runs + self.runs.len() as u64);
        self.runs.push_back(run);
    }

    pub fn forget_first(&mut self) {
        let Some(run) = self.runs.pop_front() else { return };
        self.base = Base { runs: self.base.runs + 1, index: run.end(), own_before: run.own_before };
        self.by_origin.entry(run.origin).or_default().pop_front();
        self.by_origin.retain(|_, serials| !serials.is_empty());
    }

    pub fn knows(&self, origin: u64) -> bool {
        self.by_origin.contains_key(&origin)
    }

    /// How many own entries lie below `index`. Below what is known, it may say too few.
    pub fn own_before(&self, index: Index) -> u64 {
        match self.runs.partition_point(|run| run.start <= index).checked_sub(1).map(|at| &self.runs[at]) {
            Some(run) => run.own_before + index.saturating_sub(run.end()),
            None => (self.base.own_before + index).saturating_sub(self.base.index),
        }
    }

    /// The first entry from `index` on that is, or may be, the topic's own.
    pub fn next_own(&self, index: Index) -> Index {
        if index < self.base.index { index } else { self.index_of_own(self.own_before(index)) }
    }

    /// Names the entries of a range that are known. `own` is the topic's origin.
    pub fn name(&self, range: Range<Index>, own: u64) -> impl Iterator<Item = (Range<Index>, Stretch)> {
        let mut next = range.start.max(self.base.index);
        let mut at = self.runs.partition_point(|run| run.end() <= next);
        std::iter::from_fn(move || {
            let start = Some(next).filter(|&start| start < range.end)?;
            let (end, origin, first) = match self.runs.get(at) {
                Some(run) if run.start <= start => {
                    at += 1;
                    (run.end(), run.origin, run.ordinal + start - run.start)
                }
                run => (run.map_or(Index::MAX, |run| run.start), own, self.own_before(start)),
            };
            next = end.min(range.end);
            Some((start..next, Stretch { origin, first, count: next - start }))
        })
    }

    /// The known entries that have these names. Own ones may lie beyond the log's end.
    pub fn find(&self, stretch: Stretch, own: u64) -> Vec<Range<Index>> {
        let wanted = stretch.ordinals();
        if stretch.origin == own {
            let first = wanted.start.max(self.base.own_before);
            let Some(last) = wanted.end.checked_sub(1).filter(|&last| last >= first) else { return Vec::new() };
            let all = self.name(self.index_of_own(first)..self.index_of_own(last).saturating_add(1), own);
            return all.filter(|(_, it)| it.origin == own).map(|(range, _)| range).collect();
        }
        let Some(serials) = self.by_origin.get(&stretch.origin) else { return Vec::new() };
        let first =
            serials.partition_point(|&serial| self.run(serial).ordinal + self.run(serial).count <= wanted.start);
        let runs = serials.range(first..).map(|&serial| self.run(serial)).take_while(|run| run.ordinal < wanted.end);
        let within = |run: &Run, ordinal: u64| run.start + ordinal.saturating_sub(run.ordinal).min(run.count);
        runs.map(|run| within(run, wanted.start)..within(run, wanted.end)).collect()
    }

    /// The first ordinal of an origin's entries from `index` on, if there is one.
    pub fn first_from(&self, origin: u64, index: Index) -> Option<u64> {
        let serials = self.by_origin.get(&origin)?;
        let run = self.run(*serials.get(serials.partition_point(|&serial| self.run(serial).end() <= index))?);
        Some(run.ordinal + index.saturating_sub(run.start))
    }

    fn run(&self, serial: u64) -> &Run {
        &self.runs[(serial - self.base.runs) as usize]
    }

    fn index_of_own(&self, ordinal: u64) -> Index {
        let before = self.runs.partition_point(|run| run.own_before <= ordinal).checked_sub(1).map(|at| &self.runs[at]);
        let (index, own_before) =
            before.map_or((self.base.index, self.base.own_before), |it| (it.end(), it.own_before));
        index.saturating_add(ordinal - own_before)
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    const OWN: u64 = 9;

    #[test]
    fn names_and_indexes_agree_with_a_plain_list() {
        for seed in 0..200 {
            let (mut random, mut lineage) = (StdRng::seed_from_u64(seed), Lineage::default());
            let (mut names, mut next, mut tally) = (Vec::new(), BTreeMap::new(), Tally::default());
            for _ in 0..40 {
                let origin = *[OWN, 1, 2].choose(&mut random).unwrap();
                let ordinal: &mut u64 = next.entry(origin).or_default();
                *ordinal += u64::from(origin != OWN && random.random_bool(0.3));
                for _ in 0..random.random_range(1..4) {
                    let replicas = tally.replicas + u64::from(origin != OWN);
                    tally = Tally { entries: tally.entries + 1, replicas, origin, ordinal: *ordinal, ..tally };
                    names.push((origin, *ordinal));
                    *ordinal += 1;
                    assert!(origin == OWN || (lineage.record(&tally).is_some() && lineage.record(&tally).is_none()));
                }
            }
            (0..random.random_range(0..5)).for_each(|_| lineage.forget_first());
            let (known, end) = (lineage.base.index, names.len() as u64);
            for _ in 0..20 {
                let (start, origin) = (random.random_range(0..end), *[OWN, 1, 2].choose(&mut random).unwrap());
                let range = start..random.random_range(start..=end);
                let named =
                    lineage.name(range.clone(), OWN).flat_map(|(_, it)| it.ordinals().map(move |n| (it.origin, n)));
                let expected = range.filter(|&index| index >= known).map(|index| names[index as usize]);
                assert_eq!(named.collect::<Vec<_>>(), expected.collect::<Vec<_>>(), "seed {seed}");

                let stretch = Stretch { origin, first: random.random_range(0..40), count: random.random_range(0..20) };
                let found = lineage.find(stretch, OWN).into_iter().flatten().filter(|&index| index < end);
                let is_wanted = |(of, ordinal): (u64, u64)| of == origin && stretch.ordinals().contains(&ordinal);
                let expected = (known..end).filter(|&index| is_wanted(names[index as usize]));
                assert_eq!(found.collect::<Vec<_>>(), expected.collect::<Vec<_>>(), "seed {seed}");

                let from = start.max(known);
                let first_of = |origin| (from..end).find(|&index| names[index as usize].0 == origin);
                assert_eq!(lineage.next_own(from), first_of(OWN).unwrap_or(end), "seed {seed}");
                assert_eq!(lineage.first_from(1, from), first_of(1).map(|index| names[index as usize].1));
            }
        }
    }
}
