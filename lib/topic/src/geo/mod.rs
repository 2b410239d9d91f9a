//! A topic's part in geo-replication: what it has from other regions, and what each has been told.

pub(crate) mod era;
mod handle;
mod lineage;
mod link;
mod stored;
pub(crate) mod wire;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use handle::{Draft, LinkHandle, Sent};
use lineage::Lineage;
pub(crate) use link::{Link, Room};
pub(crate) use stored::Following;
use stored::GeoRecord;
pub use wire::{Hello, Parcel, Replica};
use wire::{Mark, fingerprint};

use crate::client::ClientKey;
use crate::rate::Rate;
use crate::subscription::Subscription;
use crate::{Client, Entry, Index, Limit};

/// The lineage is kept back to the oldest entry that is retained or has an untold ack, within these bounds.
const MIN_RUNS: usize = 4096;
const MAX_RUNS: usize = 1 << 18;
/// One step forgets no more than a save can delete.
const MAX_FORGOTTEN_RUNS: usize = 1 << 15;
const MAX_FOREIGN_NUMBERS: usize = 256;

/// Where a topic's messages go, and who it is to those regions.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Replication {
    pub region: String,
    pub cluster_number: u64,
    pub remotes: Vec<String>,
    /// The remotes learn only which subscriptions there are.
    pub is_metadata_only: bool,
    /// For each remote.
    pub rate: Option<Limit>,
}

/// Another region's replicator, attached here.
pub(crate) struct Feeder {
    pub client: Arc<Client>,
    pub origin: u64,
    pub region: Arc<str>,
}

#[derive(Default)]
pub(crate) struct Geo {
    pub record: GeoRecord,
    saved: GeoRecord,
    pub lineage: Lineage,
    /// The serial number of the first run that has changed since it was saved.
    unsaved_run: Option<u64>,
    pub links: BTreeMap<String, Link>,
    pub feeders: BTreeMap<ClientKey, Feeder>,
    /// For each origin, one more than the last ordinal that has been given to the log.
    pub accepted: BTreeMap<u64, u64>,
    /// By region.
    pub arrivals: BTreeMap<Arc<str>, Rate>,
}

impl Geo {
    pub fn is_linked(&self) -> bool {
        self.record.origin != 0
    }

    /// Gives the topic a name of its own among the regions, or with `anew` another.
    pub fn take_origin(&mut self, cluster_number: u64, now_ms: u64, anew: bool) {
        if anew || !self.is_linked() {
            self.record.origin = cluster_number;
            self.record.origin = self.next_era(now_ms);
        }
    }

    /// Refuses a topic whose ids could be taken for this one's.
    pub fn meet(&mut self, other: &Hello, cluster_number: u64) -> Result<(), String> {
        let (theirs, ours) = ([other.cluster_number, other.origin], [cluster_number, self.record.origin]);
        let theirs = theirs.map(era::number_of);
        if let Some(number) = ours.map(era::number_of).into_iter().find(|number| theirs.contains(number)) {
            return Err(format!("a cluster of each region has the number {number}, so their message ids would clash"));
        }
        for number in theirs {
            let known = &mut self.record.foreign_numbers;
            if !known.contains(&number) && known.len() < MAX_FOREIGN_NUMBERS {
                known.push(number);
            }
        }
        Ok(())
    }

    /// Takes each entry as it is confirmed.
    pub fn stored(&mut self, entry: &Entry) {
        let tally = &entry.tally;
        if tally.origin == 0 {
            return;
        }
        if let Some(serial) = self.lineage.record(tally) {
            self.unsaved_run.get_or_insert(serial);
        }
        self.record
            .marks
            .insert(tally.origin, Mark { next: tally.ordinal + 1, fingerprint: fingerprint(&entry.payload) });
    }

    /// One more than the last ordinal that is stored from an origin.
    pub fn next_of(&self, origin: u64) -> u64 {
        self.record.marks.get(&origin).map_or(0, |mark| mark.next)
    }

    /// The first entry that some remote still needs.
    pub fn floor(&self) -> Option<Index> {
        self.links.values().filter_map(|link| link.record.floor).min()
    }

    /// The first entry that a connected replicator has yet to read.
    pub fn reading_at(&self) -> Option<Index> {
        self.links.values().filter_map(|link| link.read).min()
    }

    /// Has the replicators look for news.
    pub fn stir(&self) {
        self.links.values().for_each(|link| link.news.notify_one());
    }

    /// Forgets the lineage of what lies below `needed`.
    pub fn forget(&mut self, needed: Index) {
        for _ in 0..MAX_FORGOTTEN_RUNS {
            let runs = &self.lineage.runs;
            if runs.len() <= MIN_RUNS || (runs.len() <= MAX_RUNS && runs[0].end() > needed) {
                return;
            }
            self.lineage.forget_first();
        }
    }

    /// Whether another region has deleted a subscription that was made in this era.
    pub fn is_deleted(&self, name: &str, born: u64) -> bool {
        self.record.deleted.get(name).is_some_and(|deletion| deletion.era > born)
    }

    /// Where a new copy of a subscription starts: where that did, or after the acks that can no longer be named.
    pub fn start_of(&self, subscription: &Subscription) -> BTreeMap<u64, u64> {
        let Following { start, told_start, .. } = &subscription.following;
        let (start, forgotten) = (start.unwrap_or(0), subscription.cursor.floor().min(self.lineage.base.index));
        if told_start.is_empty() || forgotten > start {
            self.start_at(start.max(forgotten))
        } else {
            told_start.clone()
        }
    }

    /// The index below which the lineage has forgotten entries that are all before a start.
    pub fn forgotten_before(&self, start: &BTreeMap<u64, u64>) -> Index {
        let known = self.start_at(self.lineage.base.index);
        let is_past = known.iter().all(|(origin, &first)| start.get(origin).copied().unwrap_or(0) >= first);
        if is_past { self.lineage.base.index } else { 0 }
    }

    /// For each origin, the first ordinal that is not below `index`.
    fn start_at(&self, index: Index) -> BTreeMap<u64, u64> {
        let foreign = self.record.marks.iter();
        let foreign =
            foreign.map(|(&origin, mark)| (origin, self.lineage.first_from(origin, index).unwrap_or(mark.next)));
        foreign.chain([(self.record.origin, self.lineage.own_before(index))]).collect()
    }
}
