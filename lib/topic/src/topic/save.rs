//! Everything that a topic writes to the metastore besides new segments: one transaction at a time.
//!
//! A trim is in the same transaction as the cursors and the deduplication snapshot that allow it (M6), and every
//! transaction is conditional on the owner's epoch (M2). A round goes once through the cursors, in as many
//! transactions as that takes, and then answers whoever was waiting when it began.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use geminga_meta::{Outcome, Txn, Version, numbered_key};
use prost::Message;
use tokio::time::Instant;

use super::{Callback, MAX_WAITING_ANSWERS, Topic};
use crate::cursor::{CursorRecord, Unsaved};
use crate::due::BLOCK_ENTRIES;
use crate::entry::Tally;
use crate::env::Now;
use crate::geo::Following;
use crate::log::{Segment, Stage};
use crate::{Charge, Client, Error, Index};

/// For what nobody waits for.
const SOON: Pace = Pace { delay: Duration::from_secs(1), grid_ms: 100 };
/// For a few acks of each cursor, while many topics have some to save.
const AT_LEISURE: Pace = Pace { delay: Duration::from_millis(4500), grid_ms: 500 };
const MAX_LEISURELY_ACKS: u64 = 16;
const MANY_UNSAVED_TOPICS: usize = 100;
/// A save stops taking cursors at this size, and the next one follows at once.
const MAX_CURSOR_BYTES_PER_SAVE: usize = 1 << 20;
const MAX_SEGMENTS_PER_SAVE: usize = 128;
const MAX_DUE_BLOCKS_PER_SAVE: usize = 512;
/// Sequence ids are saved after this many entries or bytes, which bounds the replay at a takeover.
const SNAPSHOT_ENTRIES: u64 = 1000;
const SNAPSHOT_BYTES: u64 = 4 << 20;
/// With no subscription to hold it, a segment is kept this long all the same, for a reader that is just starting.
pub(super) const UNSUBSCRIBED_GRACE_MS: u64 = 120_000;

struct Pace {
    /// From the first change.
    delay: Duration,
    /// A save then waits for the next multiple of this on the clock, so that many topics share a request and a sync.
    grid_ms: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct StateRecord {
    /// The totals before the first segment.
    #[prost(message, optional, tag = "1")]
    pub trimmed: Option<Tally>,
    /// How many of the topic's delayed entries the stored blocks account for.
    #[prost(uint64, tag = "2")]
    pub delayed_saved: u64,
    /// Rises whenever a new producer is given exclusive access.
    #[prost(uint64, optional, tag = "3")]
    pub producer_epoch: Option<u64>,
    #[prost(bool, tag = "4")]
    pub terminated: bool,
    #[prost(btree_map = "string, string", tag = "5")]
    pub properties: BTreeMap<String, String>,
    #[prost(uint64, tag = "6")]
    pub created_ms: u64,
    /// The segments that start below this have been asked to be offloaded.
    #[prost(uint64, optional, tag = "7")]
    pub offload_below: Option<Index>,
}

#[derive(Default)]
pub(super) struct Saver {
    /// How many rounds have been begun, and how many finished.
    pub begun: u64,
    pub finished: u64,
    /// The version of each stored cursor.
    pub versions: BTreeMap<Arc<str>, Version>,
    /// Where the stored deduplication snapshot is, if there is one.
    pub dedup_entries: Option<Index>,
    pub unsnapshotted_bytes: u64,

    // What has changed, beyond what cursors and segments keep track of themselves.
    pub state: bool,
    pub dedup: bool,
    pub has_new_cursor: bool,
    pub deleted_cursors: BTreeSet<Arc<str>>,
    pub due_blocks: BTreeSet<u64>,
    pub other: Txn,

    pub due_at: Option<Instant>,
    /// Counts the topic among those that have acks to save.
    put_off: Option<Charge>,
    waiting: Vec<Callback>,
    round: Option<Round>,
    flight: Option<Flight>,
}

#[derive(Default)]
struct Round {
    waiting: Vec<Callback>,
    /// The name from which cursors have yet to be looked at; `None` once all have been.
    rest: Option<Arc<str>>,
}

struct Flight {
    commit: BoxFuture<'static, Result<Outcome, geminga_meta::Error>>,
    cursors: Vec<Arc<str>>,
}

impl Saver {
    pub fn is_idle(&self) -> bool {
        self.round.is_none() && self.waiting.is_empty() && self.due_at.is_none()
    }

    /// Drops whatever waits for a save.
    pub fn forget_waiting(&mut self) {
        self.waiting.clear();
        self.round = None;
    }

    /// Waits for the commit that is under way.
    pub async fn abandon(&mut self) {
        if let Some(Flight { commit, .. }) = self.flight.take() {
            _ = commit.await;
        }
    }
}

impl Topic {
    /// Whatever is worth saving may be news for other regions too.
    pub(super) fn save_soon(&mut self) {
        self.geo.stir();
        self.save_unheard();
    }

    pub(super) fn save_unheard(&mut self) {
        self.put_off_save(SOON);
    }

    /// Plans the first save of a subscription, which comes even if whoever asked for it is then refused.
    pub(super) fn save_new_cursor(&mut self, name: &str) {
        if let Some(subscription) = self.subscriptions.get_mut(name) {
            (subscription.first_save, self.saver.has_new_cursor) = (self.saver.begun + 1, true);
            self.save_unheard();
        }
    }

    /// Plans the save of a cursor by what a crash would undo of it.
    pub(super) fn save_cursor(&mut self, unsaved: Unsaved) {
        if unsaved == Unsaved::Nothing {
            return;
        }
        self.geo.stir();
        let is_crowded = self.env.unsaved_topics.used_bytes() >= MANY_UNSAVED_TOPICS;
        self.saver.put_off.get_or_insert_with(|| self.env.unsaved_topics.charge(1));
        self.put_off_save(if is_crowded && unsaved <= Unsaved::Acks(MAX_LEISURELY_ACKS) { AT_LEISURE } else { SOON });
    }

    fn put_off_save(&mut self, Pace { delay, grid_ms }: Pace) {
        let Now { instant, wall_ms } = self.now;
        if self.saver.due_at.is_none_or(|at| at > instant + delay + Duration::from_millis(grid_ms)) {
            self.save_at(instant + delay + Duration::from_millis(wall_ms.next_multiple_of(grid_ms) - wall_ms));
        }
    }

    pub(super) fn save_at(&mut self, at: Instant) {
        self.saver.due_at = Some(at);
        if at > self.now.instant {
            self.wake_at(at);
        }
    }

    /// Runs `then` once everything that has changed so far is durable. `client` is who waits for it.
    pub(crate) fn after_save(&mut self, client: Option<&Client>, then: impl FnOnce(&mut Self) + Send + 'static) {
        self.geo.stir();
        match client {
            Some(client) if self.saver.waiting.len() >= MAX_WAITING_ANSWERS => client.outbox.close(),
            _ => self.saver.waiting.push(Box::new(then)),
        }
    }

    pub(super) fn is_snapshot_due(&self) -> bool {
        let behind = self.log.segments.end().entries.saturating_sub(self.saver.dedup_entries.unwrap_or(0));
        self.dedup.is_some() && (behind >= SNAPSHOT_ENTRIES || self.saver.unsnapshotted_bytes >= SNAPSHOT_BYTES)
    }

    /// Returns whether a save has finished.
    pub(super) fn poll_save(&mut self, cx: &mut Context<'_>) -> bool {
        if self.saver.flight.is_none() && self.lost.is_none() {
            let is_awaited = !self.saver.waiting.is_empty() || self.saver.round.is_some();
            let is_due = self.saver.due_at.is_some_and(|at| at <= self.now.instant || self.ending.is_some());
            if is_due && !is_awaited && self.ending.is_none() && self.env.saves.is_spent() {
                self.save_at(self.now.instant + SOON.delay / 4);
            } else if is_due || is_awaited {
                self.begin_save();
            }
        }
        let Some(Poll::Ready(result)) = self.saver.flight.as_mut().map(|flight| flight.commit.poll_unpin(cx)) else {
            return false;
        };
        let Some(Flight { cursors, .. }) = self.saver.flight.take() else { return false };
        match result.map(|outcome| outcome.committed()) {
            Ok(Some(committed)) => {
                self.saver.versions.extend(cursors.into_iter().map(|name| (name, committed.revision)));
                if let Some(round) = self.saver.round.take_if(|round| round.rest.is_none()) {
                    self.saver.finished = self.saver.begun;
                    round.waiting.into_iter().for_each(|then| then(self));
                }
            }
            Ok(None) => self.lost = Some(Error::Unloading),
            Err(cause) => self.lost = Some(cause.into()),
        }
        true
    }

    fn begin_save(&mut self) {
        let mut round = self.saver.round.take().unwrap_or_else(|| {
            (self.saver.begun, self.saver.has_new_cursor, self.saver.due_at) = (self.saver.begun + 1, false, None);
            self.saver.put_off = None;
            Round { waiting: std::mem::take(&mut self.saver.waiting), rest: Some("".into()) }
        });
        let mut cursors = Vec::new();
        let txn = self.cursor_changes(&mut round.rest, &mut cursors);
        let (txn, is_whole) =
            if self.is_persistent() { self.other_changes(txn) } else { (self.state_change(txn), true) };
        if !is_whole {
            self.save_at(self.now.instant);
        }
        self.saver.round = Some(round);
        let commit = if txn.ops.is_empty() {
            std::future::ready(Ok(Outcome::Committed(geminga_meta::Committed { revision: 0, number: 0 }))).boxed()
        } else {
            let (meta, charge) = (self.env.meta.clone(), self.env.saves.charge(txn.bytes()));
            let txn = self.guard.clone().and(txn);
            async move { meta.commit(txn).await }.inspect(|_| drop(charge)).boxed()
        };
        self.saver.flight = Some(Flight { commit, cursors });
    }

    /// Adds what has changed besides cursors, and says whether there was room for all of it.
    fn other_changes(&mut self, txn: Txn) -> (Txn, bool) {
        let txn = txn.and(std::mem::take(&mut self.saver.other));
        let txn = self.log.segments.record_closed(txn, &self.keys.segments());
        let txn = self.geo_changes(txn);
        let mut txn = self.tracer.book.changes(txn, &self.keys, &self.config, self.now.wall_ms);
        let mut is_whole = self.saver.deleted_cursors.is_empty();
        if is_whole {
            (txn, is_whole) = self.trim(txn);
        }
        txn = self.dedup_change(txn);
        for _ in 0..MAX_DUE_BLOCKS_PER_SAVE {
            let Some(number) = self.saver.due_blocks.pop_first() else { break };
            let key = numbered_key(&self.keys.due(), number);
            txn = match self.due.blocks.get(&number) {
                Some(block) => txn.put(key, block.encode_to_vec()),
                None => txn.delete(key),
            };
        }
        let delayed = self.log.segments.end().delayed;
        if self.saver.due_blocks.is_empty() && self.state.delayed_saved != delayed {
            (self.state.delayed_saved, self.saver.state) = (delayed, true);
        }
        (self.state_change(txn), is_whole && self.saver.due_blocks.is_empty() && self.geo.is_saved())
    }

    fn cursor_changes(&mut self, rest: &mut Option<Arc<str>>, written: &mut Vec<Arc<str>>) -> Txn {
        let (mut txn, mut room_bytes) = (Txn::new(), MAX_CURSOR_BYTES_PER_SAVE);
        let mut deleted = BTreeSet::new();
        while room_bytes > 0
            && let Some(name) = self.saver.deleted_cursors.pop_first()
        {
            let key = self.keys.cursor(&name);
            room_bytes = room_bytes.saturating_sub(2 * key.len());
            txn = txn.if_version(&key, self.saver.versions.remove(&name).unwrap_or(0)).delete_prefix(key);
            deleted.insert(name);
        }
        let Some(from) = rest.take_if(|_| room_bytes > 0) else { return txn };
        for (name, subscription) in
            self.subscriptions.range_mut(from..).filter(|(_, it)| it.durable && it.cursor.unsaved() != Unsaved::Nothing)
        {
            if room_bytes == 0 {
                *rest = Some(name.clone());
                break;
            }
            let key = self.keys.cursor(name);
            if !deleted.contains(name) {
                txn = txn.if_version(&key, self.saver.versions.get(name).copied().unwrap_or(0));
            }
            let active_ms = if subscription.consumers.is_empty() { subscription.active_ms } else { self.now.wall_ms };
            let following = Some(subscription.following.clone()).filter(|it| *it != Following::default());
            let record = CursorRecord { floor: 0, properties: subscription.properties.clone(), active_ms, following };
            subscription.cursor.save(&key, record, &mut txn.ops, &mut room_bytes);
            written.push(name.clone());
            if subscription.cursor.unsaved() != Unsaved::Nothing {
                *rest = Some(name.clone());
                break;
            }
        }
        txn
    }

    /// Drops the oldest segments that nothing needs. Returns whether it got to the end of those.
    fn trim(&mut self, mut txn: Txn) -> (Txn, bool) {
        if self.log.segments.iter().next().is_none_or(|oldest| oldest.stage != Stage::Recorded) {
            return (txn, true);
        }
        let floors = self.subscriptions.values().filter(|it| !it.following.is_dormant).map(|it| it.cursor.safe_floor());
        let (needed, is_subscribed) = (
            floors.fold(self.uncompacted().min(self.geo_floor()), Index::min),
            self.subscriptions.values().any(|it| it.holds_backlog()),
        );
        let (retention, end_bytes, now_ms) = (self.config.retention, self.log.segments.end().bytes, self.now.wall_ms);
        let truncated = self.upkeep.truncated;
        let is_spent = |segment: &Segment| {
            let age_ms = now_ms.saturating_sub(segment.end.stored_ms);
            let is_old = retention.time.is_some_and(|time| u128::from(age_ms) >= time.as_millis());
            let is_surplus = retention.bytes.is_some_and(|bytes| end_bytes - segment.end.bytes >= bytes);
            let is_released = segment.end.entries <= needed && (is_subscribed || age_ms >= UNSUBSCRIBED_GRACE_MS);
            let is_void = segment.entries() == 0 || segment.end.entries <= needed.min(truncated);
            segment.stage == Stage::Recorded && (is_void || (is_released && (is_old || is_surplus)))
        };
        for _ in 0..MAX_SEGMENTS_PER_SAVE {
            let Some(segment) = self.log.segments.trim_if(is_spent) else { return (txn, true) };
            txn = geminga_ledger::delete(txn, segment.ledger).delete(numbered_key(&self.keys.segments(), segment.id.0));
            txn = self.unshelve(txn, &segment);
            (self.state.trimmed, self.saver.state) = (Some(segment.end), true);
            let dormant = self.subscriptions.values_mut().filter(|it| it.following.is_dormant);
            dormant.for_each(|subscription| subscription.ack(0..segment.end.entries));
            let kept = self.due.blocks.split_off(&(segment.end.entries / BLOCK_ENTRIES));
            self.saver.due_blocks.extend(std::mem::replace(&mut self.due.blocks, kept).into_keys());
        }
        (txn, false)
    }

    fn dedup_change(&mut self, txn: Txn) -> Txn {
        let (start, end) = (self.log.segments.start().entries, self.log.segments.end().entries);
        let is_due = std::mem::take(&mut self.saver.dedup) || self.is_snapshot_due();
        match (&mut self.dedup, self.saver.dedup_entries) {
            (Some(dedup), stored) if is_due || stored.is_none_or(|entries| entries < start) => {
                let snapshot = dedup.snapshot(end, self.now.wall_ms, |name| self.producers.has_name(name));
                (self.saver.dedup_entries, self.saver.unsnapshotted_bytes) = (Some(end), 0);
                txn.put(self.keys.dedup(), snapshot.encode_to_vec())
            }
            (None, Some(_)) => {
                self.saver.dedup_entries = None;
                txn.delete(self.keys.dedup())
            }
            _ => txn,
        }
    }

    fn state_change(&mut self, txn: Txn) -> Txn {
        if std::mem::take(&mut self.saver.state) { txn.put(self.keys.state(), self.state.encode_to_vec()) } else { txn }
    }
}
