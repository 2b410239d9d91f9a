//! What one remote region has been sent and told.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use prost::Message;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::Geo;
use super::stored::{GeoRecord, LinkRecord};
use super::wire::{Deletion, Parcel, Progress, Stretch};
use crate::Index;
use crate::client::ClientKey;
use crate::range_set::RangeSet;
use crate::rate::Rate;
use crate::subscription::Subscription;

const STRETCH_BYTES: usize = 32;
/// That a subscription is in use is said again this often, so that its copies do not expire.
const ACTIVITY_INTERVAL_MS: u64 = 30_000;

pub(crate) type Subscriptions = BTreeMap<Arc<str>, Subscription>;

/// A subscription as the remote knows it.
struct Told {
    key: ClientKey,
    /// With no acks, and no start.
    head: Progress,
    acked: RangeSet,
    /// The cursor's version, if `acked` has all of that.
    version: Option<u64>,
    /// For each parcel without a receipt: its place in [`Link::said`], and how many acks it has.
    on_the_way: VecDeque<(u64, u64)>,
}

#[derive(Clone, Copy)]
pub(crate) struct Room {
    pub bytes: usize,
    /// Acks of the topic's own entries from here on wait until those have been sent.
    pub sent: Index,
}

pub(crate) struct Link {
    pub record: LinkRecord,
    pub news: Arc<Notify>,
    /// The replicator that may speak for it.
    pub replicator: Option<ClientKey>,
    /// The name under which that has greeted the remote.
    pub origin: u64,
    /// Where it is reading, while it is connected.
    pub read: Option<Index>,
    pub is_connected: bool,
    pub problem: Option<String>,
    /// When the entry at the floor was stored, or a little earlier. None if that is not known.
    pub oldest_ms: Option<u64>,
    pub out: Rate,
    pub expired: Rate,
    /// How many parcels have had news of subscriptions, and how many of those the remote has received, and saved.
    pub said: u64,
    pub heard: u64,
    pub saved: u64,
    told: BTreeMap<Arc<str>, Told>,
    told_deleted: BTreeMap<String, u64>,
    told_era: u64,
}

impl Link {
    pub fn new(record: LinkRecord, now: Instant) -> Self {
        Self {
            record,
            news: Arc::default(),
            replicator: None,
            read: None,
            is_connected: false,
            problem: None,
            oldest_ms: None,
            out: Rate::new(now),
            expired: Rate::new(now),
            said: 0,
            heard: 0,
            saved: 0,
            told: BTreeMap::new(),
            told_deleted: BTreeMap::new(),
            told_era: 0,
            origin: 0,
        }
    }

    /// Takes it that the remote knows the subscriptions as they are.
    pub fn assume_told(&mut self, subscriptions: &Subscriptions, record: &GeoRecord, now_ms: u64) {
        self.told_deleted = record.deleted.iter().map(|(name, deletion)| (name.clone(), deletion.era)).collect();
        self.told_era = record.era;
        for (name, subscription) in announced(subscriptions) {
            let (head, version) = (self.head(subscription, now_ms), Some(subscription.cursor.version()));
            let mut acked = RangeSet::default();
            if head.is_replicated {
                subscription.cursor.all_acked().for_each(|run| acked.insert_run(run, |_| {}));
            }
            let on_the_way = VecDeque::new();
            self.told.insert(name.clone(), Told { key: subscription.key, head, acked, version, on_the_way });
        }
    }

    pub fn forget_told(&mut self) {
        (self.told, self.told_deleted, self.saved) = (BTreeMap::new(), BTreeMap::new(), self.said);
        self.told_era = 0;
    }

    /// Whether the remote has saved all that there is to say of the subscriptions.
    pub fn is_settled(&self, subscriptions: &Subscriptions, record: &GeoRecord, now_ms: u64) -> bool {
        self.saved == self.said
            && (self.told_era == record.era || announced(subscriptions).next().is_none())
            && self.untold_deletions(&record.deleted).next().is_none()
            && announced(subscriptions).all(|(_, subscription)| self.is_told(subscription, now_ms))
    }

    /// The acks of a replicated subscription that the remote has not been told.
    pub fn untold<'a>(&'a self, subscription: &'a Subscription) -> impl Iterator<Item = Range<Index>> {
        let told = self.told_of(subscription).map(|told| &told.acked);
        let (start, acked) = (subscription.following.start.unwrap_or(0), subscription.cursor.all_acked());
        let acked = acked.map(move |run| run.start.max(start)..run.end).filter(|run| !run.is_empty());
        acked.take_while(|_| self.follows(subscription)).flat_map(move |run| {
            let whole = told.is_none().then(|| run.clone());
            told.into_iter().flat_map(move |told| told.gaps(run.clone())).chain(whole)
        })
    }

    /// How many acks the remote may lack: those that it has not been told, and those without a receipt.
    pub fn unconfirmed(&self, subscription: &Subscription) -> u64 {
        let sent = self.told_of(subscription).into_iter().flat_map(|told| &told.on_the_way);
        let on_the_way = sent.filter(|&&(said, _)| said > self.heard).map(|&(_, count)| count);
        self.untold(subscription).map(|run| run.end - run.start).chain(on_the_way).sum()
    }

    /// Adds news, and returns whether that has taken all the room.
    pub fn tell(&mut self, parcel: &mut Parcel, geo: &Geo, all: &Subscriptions, room: Room, now_ms: u64) -> bool {
        let Room { mut bytes, sent } = room;
        self.told.retain(|name, _| all.contains_key(name));
        self.told_deleted.retain(|name, _| geo.record.deleted.contains_key(name));
        for (name, deletion) in self.untold_deletions(&geo.record.deleted).collect::<Vec<_>>() {
            if bytes > 0 {
                bytes = bytes.saturating_sub(name.len() + 2 * STRETCH_BYTES);
                self.told_deleted.insert(name.clone(), deletion.era);
                parcel.deleted.insert(name, deletion);
            }
        }
        for (name, subscription) in announced(all) {
            if bytes == 0 || self.is_told(subscription, now_ms) {
                continue;
            }
            let (head, key) = (self.head(subscription, now_ms), subscription.key);
            let (acked, runs, is_whole) = self.name_untold(subscription, geo, Room { bytes, sent });
            let is_known = self.told_of(subscription).is_some();
            let (told, count) = (self.told.remove(name).filter(|_| is_known), acked.iter().map(|it| it.count).sum());
            if !acked.is_empty() || told.as_ref().is_none_or(|told| told.head != head) {
                let start = if head.is_replicated { geo.start_of(subscription) } else { BTreeMap::new() };
                let weight_bytes = head.encoded_len() + (acked.len() + start.len()) * STRETCH_BYTES;
                bytes = bytes.saturating_sub(weight_bytes);
                parcel.progress.push(Progress { acked, start, ..head.clone() });
            }
            let (mut acked, mut on_the_way) = told.map(|told| (told.acked, told.on_the_way)).unwrap_or_default();
            on_the_way.retain(|&(said, _)| said > self.heard);
            on_the_way.extend((count > 0).then_some((self.said + 1, count)));
            runs.into_iter().filter(|run| !run.is_empty()).for_each(|run| acked.insert_run(run, |_| {}));
            let version = is_whole.then(|| subscription.cursor.version());
            self.told.insert(name.clone(), Told { key, head, acked, version, on_the_way });
        }
        if std::mem::replace(&mut self.told_era, geo.record.era) != geo.record.era {
            (parcel.era, parcel.clock_ms, parcel.generation) = (geo.record.era, now_ms, geo.record.generation);
        }
        self.said += u64::from(parcel.has_news());
        bytes == 0
    }

    /// The untold acks that can go now, by name and by index, and whether those are all.
    fn name_untold(&self, it: &Subscription, geo: &Geo, room: Room) -> (Vec<Stretch>, Vec<Range<Index>>, bool) {
        let (mut stretches, mut runs, mut is_whole) = (Vec::new(), Vec::new(), true);
        for run in self.untold(it) {
            // What the lineage has forgotten can never be told.
            runs.extend(Some(run.start..run.end.min(geo.lineage.base.index)).filter(|run| !run.is_empty()));
            for (mut part, stretch) in geo.lineage.name(run, geo.record.origin) {
                if stretches.len() * STRETCH_BYTES >= room.bytes {
                    return (stretches, runs, false);
                } else if stretch.origin == geo.record.origin && part.end > room.sent {
                    (part.end, is_whole) = (room.sent, false);
                }
                if !part.is_empty() {
                    stretches.push(Stretch { count: part.end - part.start, ..stretch });
                    runs.push(part);
                }
            }
        }
        (stretches, runs, is_whole)
    }

    fn follows(&self, subscription: &Subscription) -> bool {
        subscription.following.is_replicated && self.record.floor.is_some()
    }

    /// What the remote has been told of this very subscription, since it was last moved.
    fn told_of(&self, subscription: &Subscription) -> Option<&Told> {
        let is_same = |told: &&Told| told.key == subscription.key && told.head.moved == subscription.following.moved;
        self.told.get(&subscription.name).filter(is_same)
    }

    fn is_told(&self, subscription: &Subscription, now_ms: u64) -> bool {
        self.told_of(subscription).is_some_and(|Told { head, version, .. }| {
            (head.is_replicated, head.active_ms) == (self.follows(subscription), active_ms(subscription, now_ms))
                && head.properties == subscription.properties
                && (!head.is_replicated || *version == Some(subscription.cursor.version()))
        })
    }

    fn head(&self, subscription: &Subscription, now_ms: u64) -> Progress {
        Progress {
            name: subscription.name.to_string(),
            properties: subscription.properties.clone(),
            is_replicated: self.follows(subscription),
            born: subscription.following.born,
            moved: subscription.following.moved,
            active_ms: active_ms(subscription, now_ms),
            ..Progress::default()
        }
    }

    fn untold_deletions(&self, deleted: &BTreeMap<String, Deletion>) -> impl Iterator<Item = (String, Deletion)> {
        let untold = deleted.iter().filter(|&(name, deletion)| self.told_deleted.get(name) != Some(&deletion.era));
        untold.map(|(name, &deletion)| (name.clone(), deletion))
    }
}

fn announced(subscriptions: &Subscriptions) -> impl Iterator<Item = (&Arc<str>, &Subscription)> {
    subscriptions.iter().filter(|(_, it)| it.durable && !it.following.is_dormant)
}

fn active_ms(subscription: &Subscription, now_ms: u64) -> u64 {
    let active_ms = if subscription.consumers.is_empty() { subscription.active_ms } else { now_ms };
    active_ms.next_multiple_of(ACTIVITY_INTERVAL_MS)
}
