//! A linked topic: sending to other regions, taking from them, and keeping consumers' ids in order.

mod feeding;
mod following;
mod ids;
mod leading;
mod sending;
mod stats;

use geminga_meta::Txn;

use super::Topic;
use crate::Index;
use crate::geo::{Link, era};

/// A deletion that a remote has not heard of by then is undone by it.
const DELETION_MEMORY_MS: u64 = 30 * 24 * 3600 * 1000;

impl Topic {
    /// Makes the links those of the settings. A new one starts at the oldest retained entry.
    pub(super) fn apply_replication(&mut self) {
        let (wanted, is_persistent) = (&self.config.replication, self.is_persistent());
        let (geo, start) = (&mut self.geo, self.log.segments.start().entries);
        if !is_persistent || (wanted.remotes.is_empty() && !geo.is_linked()) {
            return;
        }
        geo.stir();
        geo.take_origin(wanted.cluster_number, self.now.wall_ms, false);
        geo.links.retain(|remote, _| wanted.remotes.contains(remote));
        let mut stored = std::mem::take(&mut geo.record.links);
        for remote in &wanted.remotes {
            let link = geo.links.entry(remote.clone()).or_insert_with(|| {
                let mut link = Link::new(stored.remove(remote).unwrap_or_default(), self.now.instant);
                if link.record.is_settled {
                    link.assume_told(&self.subscriptions, &geo.record, self.now.wall_ms);
                }
                link
            });
            let floor = (!wanted.is_metadata_only).then(|| link.record.floor.unwrap_or(0).max(start));
            if floor.is_some() != link.record.floor.is_some() {
                link.forget_told();
            }
            link.record.floor = floor;
        }
        self.save_soon();
    }

    pub(super) fn keep_up_links(&mut self) {
        if !self.geo.is_linked() {
            return;
        }
        let (geo, segments) = (&mut self.geo, &self.log.segments);
        let oldest = era::at(self.now.wall_ms.saturating_sub(DELETION_MEMORY_MS));
        geo.record.deleted.retain(|_, deletion| deletion.era >= oldest);
        let mut needed = segments.start().entries;
        for link in geo.links.values_mut() {
            link.record.floor = link.record.floor.map(|floor| geo.lineage.next_own(floor).min(segments.end().entries));
            let untold = self.subscriptions.values().filter_map(|subscription| link.untold(subscription).next());
            needed = untold.map(|run| run.start).fold(needed, Index::min);
        }
        geo.forget(needed);
        geo.stir();
        self.find_oldest_unsent();
    }

    /// Adds what has changed, for the same transaction as the cursors and the trim.
    pub(super) fn geo_changes(&mut self, txn: Txn) -> Txn {
        let geo = &mut self.geo;
        if !geo.is_linked() {
            return txn;
        }
        for link in geo.links.values_mut() {
            link.record.is_settled = link.is_settled(&self.subscriptions, &geo.record, self.now.wall_ms);
        }
        geo.changes(txn, &self.keys, self.log.segments.end().replicas)
    }

    /// The first entry that must be kept for the sake of other regions.
    pub(super) fn geo_floor(&self) -> Index {
        if self.geo.is_saved() { self.geo.floor().unwrap_or(Index::MAX) } else { 0 }
    }

    /// Drops what the remotes have not been sent of these entries, as far as that is the start of it.
    pub(super) fn expire_unsent(&mut self, runs: impl IntoIterator<Item = std::ops::Range<Index>>) {
        let lineage = &self.geo.lineage;
        for run in runs {
            for link in self.geo.links.values_mut() {
                if let Some(floor) = link.record.floor.filter(|floor| run.contains(floor)) {
                    let count = lineage.own_before(run.end) - lineage.own_before(floor);
                    link.expired.record(count, 0, self.now.instant);
                    (link.record.floor, link.oldest_ms) = (Some(run.end), None);
                }
            }
        }
    }

    /// How many of its own entries a link has yet to deliver.
    fn unsent(&self, link: &Link) -> u64 {
        let own = self.log.segments.end().own();
        link.record.floor.map_or(0, |floor| own.saturating_sub(self.geo.lineage.own_before(floor)))
    }

    /// A remote that lacks some of the topic's entries, and how many.
    pub(super) fn most_unsent(&self) -> Option<(&str, u64)> {
        let each = self.geo.links.iter().map(|(remote, link)| (remote.as_str(), self.unsent(link)));
        each.filter(|&(_, count)| count > 0).max_by_key(|&(_, count)| count)
    }

    pub(crate) fn is_behind(&self, remote: &str) -> bool {
        self.geo.links.get(remote).is_some_and(|link| {
            self.unsent(link) > 0 || !link.is_settled(&self.subscriptions, &self.geo.record, self.now.wall_ms)
        })
    }

    /// Whether it must stay loaded, for its replicators.
    pub(super) fn is_replicating(&self) -> bool {
        self.geo.links.keys().any(|remote| self.is_behind(remote))
    }
}
