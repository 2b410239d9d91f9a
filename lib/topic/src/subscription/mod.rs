//! A subscription: its cursor, its consumers, and what is outstanding at each. No I/O and no clock.

mod acks;
mod compacted;
mod consumer;
mod delays;
mod dispatch;
mod held;
mod keys;
mod stats;
mod why;

use std::collections::BTreeMap;
use std::sync::Arc;

use compacted::Compacting;
pub(crate) use compacted::Stretch;
pub(crate) use consumer::{Consumer, to_map};
use delays::Delays;
pub(crate) use dispatch::Source;
use geminga_pulsar::proto::command_subscribe::SubType;
use geminga_pulsar::proto::{CommandActiveConsumerChange, ServerError};
use held::Held;
use keys::KeyRouter;
use tokio::time::Instant;

use crate::client::ClientKey;
use crate::cursor::Cursor;
use crate::env::Now;
use crate::geo::Following;
use crate::range_set::RangeSet;
use crate::rate::Rate;
use crate::throttle::Pass;
use crate::{Budget, ClientState, Error, Index};

/// The first protocol version that knows ACTIVE_CONSUMER_CHANGE.
const ACTIVE_CHANGE_VERSION: i32 = 12;

/// An entry that a consumer of a Shared or Key_Shared subscription has, and has not acknowledged.
struct Outstanding {
    consumer: ClientKey,
    messages: u32,
    /// Its key's hash, if that is held for the consumer.
    hash: Option<u16>,
}

pub(crate) struct Subscription {
    pub name: Arc<str>,
    /// Tells it from every client, and every other subscription.
    pub key: ClientKey,
    pub cursor: Cursor,
    pub durable: bool,
    /// The number of the first save that includes it.
    pub first_save: u64,
    pub properties: BTreeMap<String, String>,
    /// When it last had a consumer.
    pub active_ms: u64,
    /// A reader's cursor outlives its consumer until then, after a seek.
    pub linger_until: Option<Instant>,
    /// A read from the bookies is under way.
    pub fetching: bool,
    /// Why the last one failed, if it did.
    pub fetch_failure: Option<String>,
    pub consumers: BTreeMap<ClientKey, Consumer>,
    pub pass: Pass,
    pub following: Following,
    /// By origin, the ordinals that another region has acknowledged before their entries have arrived here.
    pub early_acks: BTreeMap<u64, RangeSet>,
    kind: SubType,
    /// For Failover: the partition's index, if the topic is one.
    partition: Option<u32>,
    /// The consumer of an Exclusive or Failover subscription, or the one that a Shared one served last.
    current: Option<ClientKey>,
    /// The first entry that has not been looked at.
    read: Index,
    /// Entries below `read` that are to be routed again, before any newer one.
    replay: RangeSet,
    outstanding: BTreeMap<Index, Outstanding>,
    unacked: u64,
    redeliveries: BTreeMap<Index, u32>,
    /// The sum of the consumers' queues.
    queued: u64,
    /// Who got the first chunk of each unfinished message.
    chunk_owners: BTreeMap<Vec<u8>, ClientKey>,
    keys: KeyRouter,
    delays: Delays,
    held: Held,
    compacting: Compacting,
    out: Rate,
    pub expired: Rate,
    consumed_ms: u64,
    acked_ms: u64,
}

impl Subscription {
    pub fn new(
        name: Arc<str>,
        cursor: Cursor,
        durable: bool,
        partition: Option<u32>,
        budget: &Arc<Budget>,
        now: Now,
    ) -> Self {
        Self {
            name,
            key: ClientKey::next(),
            read: cursor.floor(),
            cursor,
            durable,
            first_save: 0,
            properties: BTreeMap::new(),
            active_ms: now.wall_ms,
            linger_until: None,
            fetching: false,
            fetch_failure: None,
            consumers: BTreeMap::new(),
            pass: Pass::default(),
            following: Following::default(),
            early_acks: BTreeMap::new(),
            kind: SubType::Exclusive,
            partition,
            current: None,
            replay: RangeSet::default(),
            outstanding: BTreeMap::new(),
            unacked: 0,
            redeliveries: BTreeMap::new(),
            queued: 0,
            chunk_owners: BTreeMap::new(),
            keys: KeyRouter::default(),
            delays: Delays::default(),
            held: Held::new(budget),
            compacting: Compacting::new(budget),
            out: Rate::new(now.instant),
            expired: Rate::new(now.instant),
            consumed_ms: 0,
            acked_ms: 0,
        }
    }

    /// Whether entries are spread over the consumers, and acknowledged one by one.
    pub fn is_shared(&self) -> bool {
        matches!(self.kind, SubType::Shared | SubType::KeyShared)
    }

    /// Whether its backlog is kept for it, and counts against quotas.
    pub fn holds_backlog(&self) -> bool {
        self.durable && !self.following.is_dormant
    }

    /// Whether it knows of acks for entries that have yet to come from another region.
    pub fn is_awaiting_entries(&self) -> bool {
        !self.early_acks.is_empty() || !self.following.awaited_start.is_empty()
    }

    /// The first entry that it has not read, if it is reading at all.
    pub fn reading_at(&self) -> Option<Index> {
        (!self.consumers.is_empty()).then_some(self.read)
    }

    /// Why a consumer cannot join those that are here.
    pub fn conflict(&self, kind: SubType, consumer: &Consumer) -> Option<Error> {
        let first = self.consumers.values().next()?;
        let busy = |why: String| Some(Error::refused(ServerError::ConsumerBusy, why));
        if kind != self.kind {
            return busy(format!("Subscription is of different type: its consumers are {}", self.kind.as_str_name()));
        }
        match kind {
            SubType::Exclusive => {
                busy(format!("Exclusive consumer is already connected, from {}", first.client.outbox.peer().address))
            }
            SubType::KeyShared => {
                if first.hash_ranges.is_empty() != consumer.hash_ranges.is_empty()
                    || first.out_of_order != consumer.out_of_order
                {
                    return busy("Subscription is of different key_shared mode or ordering".into());
                }
                let all = self.consumers.values().chain([consumer]);
                let mut ranges: Vec<_> = all.flat_map(|consumer| consumer.hash_ranges.iter().cloned()).collect();
                ranges.sort_by_key(|range| *range.start());
                let why = "Range conflict: another consumer has part of these hash ranges";
                consumer::overlap(&ranges).then(|| Error::refused(ServerError::ConsumerAssignError, why))
            }
            SubType::Shared | SubType::Failover => None,
        }
    }

    /// Adds a consumer that has no [`Self::conflict`].
    pub fn add(&mut self, kind: SubType, consumer: Consumer) {
        if kind != self.kind {
            self.kind = kind;
            self.rewind();
        }
        let (key, ranges) = (consumer.client.key, consumer.hash_ranges.clone());
        self.consumers.insert(key, consumer);
        self.linger_until = None;
        if kind == SubType::KeyShared {
            self.keys.add(key, &ranges, &self.consumers.keys().copied().collect::<Vec<_>>());
        }
        self.consumers_changed();
    }

    pub fn remove(&mut self, key: ClientKey) -> Option<Consumer> {
        self.take_back_all(key, false);
        self.unqueue_all();
        let consumer = self.consumers.remove(&key)?;
        self.chunk_owners.retain(|_, owner| *owner != key);
        if self.kind == SubType::KeyShared {
            self.keys.remove(key, &self.consumers.keys().copied().collect::<Vec<_>>());
        }
        if self.consumers.is_empty() {
            self.held.clear();
        }
        self.consumers_changed();
        Some(consumer)
    }

    /// Tells a consumer of a Failover subscription whether it is the active one.
    pub fn announce(&self, consumer: &Consumer) {
        let client = &consumer.client;
        let understands = client.outbox.peer().protocol_version >= ACTIVE_CHANGE_VERSION;
        if self.kind == SubType::Failover && understands && client.state() == ClientState::Open {
            let is_active = Some(self.current == Some(client.key));
            client.outbox.send(CommandActiveConsumerChange { consumer_id: client.id, is_active });
        }
    }

    /// Makes `floor` the next entry to be delivered, whatever was acknowledged.
    pub fn reset(&mut self, floor: Index) {
        self.cursor.reset(floor);
        self.redeliveries.clear();
        self.early_acks.clear();
        self.rewind();
    }

    /// Starts again from the first unacknowledged entry.
    pub fn rewind(&mut self) {
        while let Some((&index, _)) = self.outstanding.first_key_value() {
            self.settle(index);
        }
        self.unqueue_all();
        self.chunk_owners.clear();
        self.held.clear();
        self.compacting.hold(Stretch::default());
        (self.read, self.replay, self.delays) = (self.cursor.floor(), RangeSet::default(), Delays::default());
    }

    /// Has every delayed entry looked at again.
    pub fn reconsider_delays(&mut self) {
        self.delays.release(u64::MAX, &mut self.replay);
    }

    /// Lets go of what has been acknowledged behind dispatch's back, and of entries held for consumers that are stuck.
    pub fn tidy(&mut self) {
        self.keys.shrink();
        let floor = self.cursor.floor();
        self.keys.unpark_below(floor);
        self.consumers.values_mut().for_each(|consumer| consumer.queue.remove_below(floor));
        self.queued = self.consumers.values().map(|consumer| consumer.queue.len()).sum();
        self.held.clear();
        self.compacting.hold(Stretch::default());
    }

    fn consumers_changed(&mut self) {
        match self.kind {
            SubType::KeyShared => self.unqueue_all(),
            SubType::Shared => {}
            SubType::Exclusive | SubType::Failover => {
                let active = self.choose_active();
                if std::mem::replace(&mut self.current, active) != active {
                    self.rewind();
                    self.consumers.values().for_each(|consumer| self.announce(consumer));
                }
            }
        }
    }

    /// Among the best priority: the earliest to join or, on a partition, the one that its index picks by name.
    fn choose_active(&self) -> Option<ClientKey> {
        let best = self.consumers.values().map(|consumer| consumer.priority).min()?;
        let mut candidates: Vec<_> = self.consumers.values().filter(|consumer| consumer.priority == best).collect();
        if self.partition.is_some() {
            candidates.sort_by_key(|consumer| &consumer.name);
        }
        Some(candidates[self.partition.unwrap_or(0) as usize % candidates.len()].client.key)
    }

    /// Has everything that waits for a particular consumer routed afresh.
    fn unqueue_all(&mut self) {
        self.keys.unpark_all(&mut self.replay);
        if std::mem::take(&mut self.queued) > 0 {
            self.consumers.values_mut().for_each(|consumer| self.replay.absorb(&mut consumer.queue));
        }
    }
}
