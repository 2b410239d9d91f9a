//! A linked topic's records in the metastore. Replicas that came after the last save are found again in the log.

use std::collections::BTreeMap;

use geminga_meta::{KeyValue, Meta, Range, Txn, numbered_key, trailing_number};
use prost::Message;

use super::Geo;
use super::lineage::{Base, Lineage, Run};
use super::wire::{Deletion, Mark};
use crate::keys::Keys;
use crate::log::View;
use crate::{Error, Index};

const PAGE_RUNS: u64 = 128;
const MAX_PAGES_PER_SAVE: u64 = 128;
const PAGES_PER_READ: u32 = 256;

#[derive(Clone, PartialEq, Message)]
pub(crate) struct GeoRecord {
    /// The topic's first era; 0 until it is linked.
    #[prost(uint64, tag = "1")]
    pub origin: u64,
    /// The highest that it has used or heard of.
    #[prost(uint64, tag = "2")]
    pub era: u64,
    #[prost(uint64, tag = "3")]
    pub generation: u64,
    /// By remote region.
    #[prost(btree_map = "string, message", tag = "4")]
    pub links: BTreeMap<String, LinkRecord>,
    /// By origin.
    #[prost(btree_map = "uint64, message", tag = "5")]
    pub marks: BTreeMap<u64, Mark>,
    /// Of the clusters that it has been linked with.
    #[prost(uint64, repeated, tag = "6")]
    pub foreign_numbers: Vec<u64>,
    /// By subscription.
    #[prost(btree_map = "string, message", tag = "7")]
    pub deleted: BTreeMap<String, Deletion>,
    #[prost(message, optional, tag = "8")]
    base: Option<Base>,
    /// How many of the log's replicas the marks and the pages account for.
    #[prost(uint64, tag = "9")]
    replicas: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub(crate) struct LinkRecord {
    /// The remote has every own entry below this. None if only metadata is replicated.
    #[prost(uint64, optional, tag = "1")]
    pub floor: Option<Index>,
    /// The remote has saved all that the subscriptions' records say.
    #[prost(bool, tag = "2")]
    pub is_settled: bool,
    #[prost(uint64, tag = "3")]
    pub far_origin: u64,
    #[prost(uint64, tag = "4")]
    pub far_generation: u64,
    /// One more than the last ordinal that the remote is known to have stored.
    #[prost(uint64, tag = "5")]
    pub delivered: u64,
}

/// How a durable subscription of a linked topic stands to its copies. It is part of the cursor's record.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Following {
    /// Its progress goes to the other regions, and theirs comes to it.
    #[prost(bool, tag = "1")]
    pub is_replicated: bool,
    /// It is here only because another region has it, and keeps no message until it has a consumer.
    #[prost(bool, tag = "2")]
    pub is_dormant: bool,
    /// The era in which it was made, and that in which a seek last moved it. The later move wins.
    #[prost(uint64, tag = "3")]
    pub born: u64,
    #[prost(uint64, tag = "4")]
    pub moved: u64,
    /// Where that put it, if that is known. What lies below was never acknowledged.
    #[prost(uint64, optional, tag = "5")]
    pub start: Option<Index>,
    /// Of a copy: the same by origin, as it was told; and again for the origins whose entries have yet to arrive.
    #[prost(btree_map = "uint64, uint64", tag = "7")]
    pub told_start: BTreeMap<u64, u64>,
    #[prost(btree_map = "uint64, uint64", tag = "6")]
    pub awaited_start: BTreeMap<u64, u64>,
    /// It followed a subscription that has been deleted, so its acks say nothing of a later one of that name.
    #[prost(bool, tag = "8")]
    pub is_kept: bool,
}

#[derive(Clone, PartialEq, Message)]
struct Page {
    /// The serial number of the first.
    #[prost(uint64, tag = "1")]
    first: u64,
    #[prost(message, repeated, tag = "2")]
    runs: Vec<Run>,
}

impl Geo {
    pub async fn load(meta: &Meta, keys: &Keys, stored: Option<&KeyValue>, view: &View) -> Result<Self, Error> {
        let Some(record) = stored.map(KeyValue::decode::<GeoRecord>).transpose()? else { return Ok(Self::default()) };
        let (mut lineage, mut range) = (Lineage::after(record.base.unwrap_or_default()), Range::prefix(keys.lineage()));
        loop {
            let pages = meta.scan(range.limit(PAGES_PER_READ)).await?;
            for stored in pages.iter().filter(|stored| trailing_number(&stored.key).is_some()) {
                let page: Page = stored.decode()?;
                let forgotten = lineage.base.runs.saturating_sub(page.first);
                page.runs.into_iter().skip(forgotten as usize).for_each(|run| lineage.push(run));
            }
            match pages.last().filter(|_| pages.len() == PAGES_PER_READ as usize) {
                Some(last) => range = Range::prefix(keys.lineage()).after(&last.key),
                None => break,
            }
        }
        let mut geo = Self { saved: record.clone(), record, lineage, ..Self::default() };
        let first_unsaved = view.search(|tally| tally.replicas > geo.record.replicas).await?;
        view.scan(first_unsaved, |entry| geo.stored(entry)).await?;
        Ok(geo)
    }

    /// Adds what has changed. `replicas` is the log's count of those.
    pub fn changes(&mut self, mut txn: Txn, keys: &Keys, replicas: u64) -> Txn {
        let Lineage { base, runs, .. } = &self.lineage;
        let (end, key) = (base.runs + runs.len() as u64, |page| numbered_key(&keys.lineage(), page));
        let forgotten = self.saved.base.map_or(0, |base| base.runs / PAGE_RUNS)..base.runs / PAGE_RUNS;
        txn = forgotten.fold(txn, |txn, page| txn.delete(key(page)));
        if let Some(first) = self.unsaved_run.take().map(|serial| serial.max(base.runs) / PAGE_RUNS) {
            let last = end.div_ceil(PAGE_RUNS).min(first + MAX_PAGES_PER_SAVE);
            for page in first..last {
                let serials = (page * PAGE_RUNS).max(base.runs)..((page + 1) * PAGE_RUNS).min(end);
                let runs = serials.clone().map(|serial| runs[(serial - base.runs) as usize]).collect();
                txn = txn.put(key(page), Page { first: serials.start, runs }.encode_to_vec());
            }
            self.unsaved_run = Some(last * PAGE_RUNS).filter(|&serial| serial < end);
        }
        if self.unsaved_run.is_none() {
            self.record.replicas = replicas;
        }
        self.record.base = Some(*base);
        self.record.links = self.links.iter().map(|(remote, link)| (remote.clone(), link.record)).collect();
        if self.record != self.saved {
            self.saved = self.record.clone();
            txn = txn.put(keys.geo(), self.record.encode_to_vec());
        }
        txn
    }

    /// Whether what was last given to a save has everything.
    pub fn is_saved(&self) -> bool {
        self.unsaved_run.is_none()
    }
}
