//! What one remote region has been sent and told.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use prost::Message;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::Geo;
use super::stored::LinkRecord;
use super::wire::{Parcel, Progress};
use crate::Index;
use crate::client::ClientKey;
use crate::range_set::RangeSet;
use crate::rate::Rate;
use crate::subscription::Subscription;

/// A parcel takes no more news once it has this much.
const MAX_NEWS_BYTES: usize = 256 << 10;
const STRETCH_BYTES: usize = 24;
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
}

pub(crate) struct Link {
    pub record: LinkRecord,
    pub news: Arc<Notify>,
    /// The replicator that may speak for it.
    pub replicator: Option<ClientKey>,
    /// Where that is reading, while it is connected.
    pub read: Option<Index>,
    pub is_connected: bool,
    pub problem: Option<String>,
    /// When the entry at the floor was stored, or a little earlier. None if that is not known.
    pub oldest_ms: Option<u64>,
    pub out: Rate,
    pub expired: Rate,
    /// How many parcels have had news of subscriptions, and how many of those the remote has saved.
    pub said: u64,
    pub saved: u64,
    told: BTreeMap<Arc<str>, Told>,
    told_deleted: BTreeMap<String, u64>,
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
            saved: 0,
            told: BTreeMap::new(),
            told_deleted: BTreeMap::new(),
        }
    }

    /// Takes it that the remote knows the subscriptions as they are.
    pub fn assume_told(&mut self, subscriptions: &Subscriptions, deleted: &BTreeMap<String, u64>, now_ms: u64) {
        self.told_deleted.clone_from(deleted);
        for (name, subscription) in announced(subscriptions) {
            let (head, version) = (self.head(subscription, now_ms), Some(subscription.cursor.version()));
            let mut acked = RangeSet::default();
            if head.is_replicated {
                subscription.cursor.all_acked().for_each(|run| acked.insert_run(run, |_| {}));
            }
            self.told.insert(name.clone(), Told { key: subscription.key, head, acked, version });
        }
    }

    pub fn forget_told(&mut self) {
        (self.told, self.told_deleted, self.saved) = (BTreeMap::new(), BTreeMap::new(), self.said);
    }

    /// Whether the remote has saved all that there is to say of the subscriptions.
    pub fn is_settled(&self, subscriptions: &Subscriptions, deleted: &BTreeMap<String, u64>, now_ms: u64) -> bool {
        self.saved == self.said
            && self.untold_deletions(deleted).next().is_none()
            && announced(subscriptions).all(|(_, subscription)| self.is_told(subscription, now_ms))
    }

    /// The acks of a replicated subscription that the remote has not been told.
    pub fn untold<'a>(&'a self, subscription: &'a Subscription) -> impl Iterator<Item = Range<Index>> {
        let told = self.told_of(subscription).map(|told| &told.acked);
        let (start, acked) = (subscription.following.start, subscription.cursor.all_acked());
        let acked = acked.map(move |run| run.start.max(start)..run.end).filter(|run| !run.is_empty());
        acked.take_while(|_| self.follows(subscription)).flat_map(move |run| {
            let whole = told.is_none().then(|| run.clone());
            told.into_iter().flat_map(move |told| told.gaps(run.clone())).chain(whole)
        })
    }

    /// Adds the news of subscriptions, with their acks below `sent`. Returns whether some did not fit.
    pub fn tell(&mut self, parcel: &mut Parcel, geo: &Geo, all: &Subscriptions, sent: Index, now_ms: u64) -> bool {
        let mut bytes = 0;
        self.told.retain(|name, _| all.contains_key(name));
        self.told_deleted.retain(|name, _| geo.record.deleted.contains_key(name));
        for (name, era) in self.untold_deletions(&geo.record.deleted).collect::<Vec<_>>() {
            if bytes >= MAX_NEWS_BYTES {
                break;
            }
            bytes += name.len() + STRETCH_BYTES;
            parcel.deleted.insert(name.clone(), era);
            self.told_deleted.insert(name, era);
        }
        for (name, subscription) in announced(all) {
            if bytes >= MAX_NEWS_BYTES || self.is_told(subscription, now_ms) {
                continue;
            }
            let (head, cursor) = (self.head(subscription, now_ms), &subscription.cursor);
            let (mut progress, mut runs, mut is_whole) = (head.clone(), Vec::new(), true);
            'runs: for run in self.untold(subscription) {
                let mut end = run.start;
                for (part, stretch) in geo.lineage.name(run.start..run.end.min(sent), geo.record.origin) {
                    progress.acked.push(stretch);
                    (bytes, end) = (bytes + STRETCH_BYTES, part.end);
                    if bytes >= MAX_NEWS_BYTES {
                        runs.push(run.start..end);
                        is_whole = false;
                        break 'runs;
                    }
                }
                // What the lineage has forgotten can never be told.
                runs.push(run.start..end.max(run.end.min(geo.lineage.base.index)));
                if run.end > sent {
                    is_whole = false;
                    break;
                }
            }
            let known = self.told_of(subscription).is_some();
            let mut told = self.told.remove(name).filter(|_| known);
            let is_news = !progress.acked.is_empty() || told.as_ref().is_none_or(|told| told.head != head);
            let mut acked = told.take().map(|told| told.acked).unwrap_or_default();
            runs.into_iter().filter(|run| !run.is_empty()).for_each(|run| acked.insert_run(run, |_| {}));
            if is_news {
                let start = subscription.following.start.max(cursor.floor().min(geo.lineage.base.index));
                progress.start = if head.is_replicated { geo.start_at(start) } else { BTreeMap::new() };
                bytes += head.encoded_len() + progress.start.len() * STRETCH_BYTES;
                parcel.progress.push(progress);
            }
            let version = is_whole.then(|| cursor.version());
            self.told.insert(name.clone(), Told { key: subscription.key, head, acked, version });
        }
        self.said += u64::from(!parcel.progress.is_empty() || !parcel.deleted.is_empty());
        bytes >= MAX_NEWS_BYTES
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

    fn untold_deletions(&self, deleted: &BTreeMap<String, u64>) -> impl Iterator<Item = (String, u64)> {
        let untold = deleted.iter().filter(|&(name, era)| self.told_deleted.get(name) != Some(era));
        untold.map(|(name, &era)| (name.clone(), era))
    }
}

fn announced(subscriptions: &Subscriptions) -> impl Iterator<Item = (&Arc<str>, &Subscription)> {
    subscriptions.iter().filter(|(_, it)| it.durable && !it.following.is_dormant)
}

fn active_ms(subscription: &Subscription, now_ms: u64) -> u64 {
    let active_ms = if subscription.consumers.is_empty() { subscription.active_ms } else { now_ms };
    active_ms.next_multiple_of(ACTIVITY_INTERVAL_MS)
}
