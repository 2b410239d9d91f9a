//! The recent changes that watches are served from.

use std::collections::VecDeque;

use crate::limits::ITEM_BYTES;
use crate::{Change, Changes, Error, Revision};

/// How much a watch may fall behind before it is [`Error::Compacted`].
pub const MAX_HISTORY_BYTES: usize = 16 << 20;
/// One answer stops after the transaction that reaches this size.
const PAGE_BYTES: usize = 1 << 20;

/// The changes of the latest revisions, one list for each, with no gap.
#[derive(Debug)]
pub struct History {
    /// The revision before the first list.
    floor: Revision,
    revisions: VecDeque<Vec<Change>>,
    bytes: usize,
}

impl History {
    /// Remembers nothing up to `revision`.
    pub fn starting_after(revision: Revision) -> Self {
        Self { floor: revision, revisions: VecDeque::new(), bytes: 0 }
    }

    pub fn revision(&self) -> Revision {
        self.floor + self.revisions.len() as u64
    }

    /// Records the next revision.
    pub(super) fn push(&mut self, changes: Vec<Change>) {
        self.bytes += changes.iter().map(size).sum::<usize>();
        self.revisions.push_back(changes);
        while self.bytes > MAX_HISTORY_BYTES
            && let Some(oldest) = self.revisions.pop_front()
        {
            self.bytes -= oldest.iter().map(size).sum::<usize>();
            self.floor += 1;
        }
    }

    /// The next page of changes under `prefix`. A revision that has not happened comes from before a restore.
    pub fn after(&self, prefix: &str, after: Revision) -> Result<Changes, Error> {
        self.after_with_hints(prefix, None, after)
    }

    /// The same, with the puts under `hints`.
    pub fn after_with_hints(&self, prefix: &str, hints: Option<&str>, after: Revision) -> Result<Changes, Error> {
        let is_hint =
            |it: &Change| matches!((it, hints), (Change::Put(put), Some(hints)) if put.key.starts_with(hints));
        if !(self.floor..=self.revision()).contains(&after) {
            return Err(Error::Compacted);
        }
        let (mut page, mut bytes) = (Changes { revision: after, changes: Vec::new() }, 0);
        for changes in self.revisions.range((after - self.floor) as usize..) {
            page.revision += 1;
            for change in changes.iter().filter(|change| change.key().starts_with(prefix) || is_hint(change)) {
                bytes += size(change);
                page.changes.push(change.clone());
            }
            if bytes >= PAGE_BYTES {
                break;
            }
        }
        Ok(page)
    }
}

fn size(change: &Change) -> usize {
    match change {
        Change::Put(stored) => stored.bytes(),
        Change::Delete { key } => ITEM_BYTES + key.len(),
    }
}
