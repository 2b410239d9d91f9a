//! A cursor in the metastore: a record with its floor, and pages of what is acknowledged above that.
//!
//! Runs only ever merge into one that starts lower. So when a save has room for only some of the changed pages it takes
//! the lowest, and what is stored never says less than it did before (M5).

use std::collections::BTreeMap;

use geminga_meta::{Error, KeyValue, Op, numbered_key, trailing_number};
use prost::Message;

use super::{Cursor, PAGE_ENTRIES, Unsaved};
use crate::geo::Following;

#[derive(Clone, PartialEq, Message)]
pub(crate) struct CursorRecord {
    #[prost(uint64, tag = "1")]
    pub floor: u64,
    #[prost(btree_map = "string, string", tag = "2")]
    pub properties: BTreeMap<String, String>,
    /// When it last had a consumer.
    #[prost(uint64, tag = "3")]
    pub active_ms: u64,
    #[prost(message, optional, tag = "4")]
    pub following: Option<Following>,
}

#[derive(Clone, PartialEq, Message)]
struct Page {
    /// For each run, its distance from the end of the one before (or the page's start), and its length.
    #[prost(uint64, repeated, tag = "1")]
    runs: Vec<u64>,
    #[prost(message, repeated, tag = "2")]
    batches: Vec<PartialBatch>,
}

#[derive(Clone, PartialEq, Message)]
struct PartialBatch {
    #[prost(uint64, tag = "1")]
    offset: u64,
    #[prost(sfixed64, repeated, tag = "2")]
    remaining: Vec<i64>,
}

impl Cursor {
    /// A cursor that is being loaded, before its pages.
    pub fn stored_at(floor: u64) -> Self {
        Self { floor, stored_floor: Some(floor), ..Self::default() }
    }

    pub fn unsaved(&self) -> Unsaved {
        self.changes.unsaved
    }

    /// Has the next save write the record, although no ack has changed.
    pub fn touch(&mut self) {
        self.changes.unsaved = Unsaved::Other;
    }

    /// What is stored is up to date, but for the pages that are marked as changed.
    fn leave_only_pages_unsaved(&mut self) {
        self.changes.unsaved = if self.changes.pages.is_empty() { Unsaved::Nothing } else { Unsaved::Other };
    }

    /// Adds a stored page to a cursor that is being loaded.
    pub fn load_page(&mut self, stored: &KeyValue) -> Result<(), Error> {
        let number = trailing_number(&stored.key).ok_or_else(|| stored.corrupt("the key has no page number"))?;
        let (page, start): (Page, _) = (stored.decode()?, number.saturating_mul(PAGE_ENTRIES));
        let mut end = start;
        for run in page.runs.chunks_exact(2) {
            let first = end.saturating_add(run[0]);
            end = first.saturating_add(run[1]);
            self.ack(first..end);
        }
        for batch in &page.batches {
            self.ack_part(start.saturating_add(batch.offset), &batch.remaining);
        }
        self.stored_pages.insert(number);
        // A save that was cut short leaves pages that overlap: those must be written again, and the rest need not.
        if self.page(number) == page {
            self.changes.pages.remove(&number);
        } else {
            self.changes.pages.insert(number);
        }
        self.leave_only_pages_unsaved();
        Ok(())
    }

    /// Appends the writes that bring the stored cursor at `key` up to date, as far as `room_bytes` lasts.
    pub fn save(&mut self, key: &str, record: CursorRecord, ops: &mut Vec<Op>, room_bytes: &mut usize) {
        self.stored_floor = Some(self.floor);
        if std::mem::take(&mut self.changes.wiped) {
            ops.push(Op::DeletePrefix { prefix: key.to_owned() });
        }
        let mut write = |key: String, value: Option<Vec<u8>>| {
            *room_bytes = room_bytes.saturating_sub(key.len() + value.as_ref().map_or(0, Vec::len));
            ops.push(match value {
                Some(value) => Op::Put { key, value: value.into(), lease: None },
                None => Op::Delete { key },
            });
            *room_bytes > 0
        };
        let mut has_room = write(key.to_owned(), Some(CursorRecord { floor: self.floor, ..record }.encode_to_vec()));
        while has_room && let Some(number) = self.changes.pages.pop_first() {
            let page = self.page(number);
            if page != Page::default() {
                self.stored_pages.insert(number);
                has_room = write(numbered_key(key, number), Some(page.encode_to_vec()));
            } else if self.stored_pages.remove(&number) {
                has_room = write(numbered_key(key, number), None);
            }
        }
        self.leave_only_pages_unsaved();
    }

    fn page(&self, number: u64) -> Page {
        let start = number.saturating_mul(PAGE_ENTRIES);
        let within = start..start.saturating_add(PAGE_ENTRIES);
        let (mut runs, mut end) = (Vec::new(), start);
        for run in self.acked.runs(within.clone()) {
            runs.extend([run.start - end, run.end - run.start]);
            end = run.end;
        }
        let batches = self.partial.range(within);
        let batches = batches.map(|(index, words)| PartialBatch { offset: index - start, remaining: words.clone() });
        Page { runs, batches: batches.collect() }
    }
}
