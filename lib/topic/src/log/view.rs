//! Reading a topic's entries from their ledgers or files, away from the topic's task.

use std::ops::Range;

use geminga_ledger::Ledgers;

use super::segments::{Segment, Segments};
use crate::entry::{Entry, MessageId, Tally};
use crate::{Error, Index};

const SCAN_BYTES: usize = 4 << 20;

/// Some of the entries in `wanted`, from its start on: at least one, and none beyond the segment's end.
pub(crate) async fn read(
    ledgers: &Ledgers,
    segment: &Segment,
    wanted: Range<Index>,
    max_bytes: usize,
) -> Result<Vec<Entry>, Error> {
    let (first, end) =
        (wanted.start - segment.start.entries, wanted.end.min(segment.end.entries) - segment.start.entries);
    let from_ledger = || ledgers.read(segment.ledger, first, end - 1, max_bytes);
    let stored = match segment.shelf.as_deref() {
        None => from_ledger().await?,
        Some(shelf) if shelf.record.is_freed => shelf.read(first..end, max_bytes).await?,
        Some(shelf) if shelf.is_fallback => match from_ledger().await {
            Ok(stored) => stored,
            Err(_) => shelf.read(first..end, max_bytes).await?,
        },
        Some(shelf) => match shelf.read(first..end, max_bytes).await {
            Ok(stored) => stored,
            Err(cause) => from_ledger().await.map_err(|_| cause)?,
        },
    };
    wanted.zip(stored).map(|(index, stored)| Entry::parse(index, stored)).collect()
}

/// The log as it stood at one moment.
pub(crate) struct View {
    pub ledgers: Ledgers,
    pub segments: Segments,
}

impl View {
    pub async fn entry(&self, index: Index) -> Result<Option<Entry>, Error> {
        let Some(segment) = self.segments.holding(index) else { return Ok(None) };
        Ok(read(&self.ledgers, segment, index..index + 1, 1).await?.pop())
    }

    /// Some retained entries from `from` on, with their ids: none only at the end.
    pub async fn entries(&self, from: Index, max_bytes: usize) -> Result<Vec<(MessageId, Entry)>, Error> {
        let from = from.max(self.segments.start().entries);
        let Some(segment) = self.segments.holding(from) else { return Ok(Vec::new()) };
        let entries = read(&self.ledgers, segment, from..segment.end.entries, max_bytes).await?;
        Ok(entries.into_iter().map(|entry| (segment.id_at(entry.index()), entry)).collect())
    }

    /// The totals of everything below `index`.
    pub async fn tally_before(&self, index: Index) -> Result<Tally, Error> {
        match self.segments.holding(index.max(self.segments.start().entries)) {
            None => Ok(*self.segments.end()),
            Some(segment) if index <= segment.start.entries => Ok(segment.start),
            Some(segment) => Ok(self.entry(index - 1).await?.map_or(segment.start, |entry| entry.tally)),
        }
    }

    /// The first entry whose totals satisfy `reached`, which must stay true once it is; or the end.
    pub async fn search(&self, reached: impl Fn(&Tally) -> bool) -> Result<Index, Error> {
        if let Some(compacted) = self.segments.compacted.as_ref().filter(|_| reached(self.segments.start())) {
            return Ok(compacted.search(&self.ledgers, reached).await?.1.min(self.segments.start().entries));
        }
        let Some(segment) = self.segments.first_reaching(&reached) else { return Ok(self.segments.end().entries) };
        let (mut low, mut high) = (segment.start.entries, segment.end.entries - 1);
        while low < high && !reached(&segment.start) {
            let middle = low + (high - low) / 2;
            match self.entry(middle).await? {
                Some(entry) if reached(&entry.tally) => high = middle,
                _ => low = middle + 1,
            }
        }
        Ok(low)
    }

    /// Shows `visit` every retained entry from `from` on.
    pub async fn scan(&self, from: Index, mut visit: impl FnMut(&Entry)) -> Result<(), Error> {
        let mut next = from.max(self.segments.start().entries);
        while let Some(segment) = self.segments.holding(next) {
            let entries = read(&self.ledgers, segment, next..segment.end.entries, SCAN_BYTES).await?;
            next += entries.len() as u64;
            entries.iter().for_each(&mut visit);
        }
        Ok(())
    }
}
