//! Deciding which entry goes to which consumer next.

use std::cell::{Cell, RefCell};
use std::ops::{Bound, ControlFlow, Range};
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;

use geminga_pulsar::proto::command_subscribe::SubType;
use geminga_pulsar::proto::{CommandMessage, MessageIdData};
use geminga_pulsar::{Summary, split};
use geminga_trace::Kind;

use super::acks::count_bits;
use super::delays::SOON_MS;
use super::{Consumer, Outstanding, Subscription};
use crate::client::ClientKey;
use crate::due::DueSet;
use crate::entry::work;
use crate::env::{Now, Traffic};
use crate::geo::era::alias;
use crate::log::{Segments, Tail};
use crate::request::due_ms;
use crate::trace::{Notes, Who};
use crate::{Entry, Index, Meter, TopicConfig};

/// New entries are not looked at while this many wait for particular consumers.
const MAX_WAITING_ENTRIES: u64 = 100_000;
/// Nor while the cursor's holes weigh this much, so that none ever has to be dropped.
pub(super) const MAX_HOLE_WEIGHT: usize = 2_000_000;
const MAX_FETCH_ENTRIES: u64 = 4096;
/// Entries that are sent again are fetched together if they lie within this many of the first.
const MAX_REFETCH_ENTRIES: u64 = 512;
const MAX_UNFINISHED_CHUNKED_MESSAGES: usize = 1024;
/// The value of a message property whose key is a tag.
const TAG_MARK: &str = "TAGS";

/// What dispatch may look at.
pub(crate) struct Source<'a> {
    pub segments: &'a Segments,
    pub tail: &'a Tail,
    pub due: &'a DueSet,
    pub config: &'a TopicConfig,
    pub traffic: &'a Traffic,
    pub work_done: &'a AtomicU64,
    pub meter: &'a Meter,
    pub notes: RefCell<&'a mut Notes>,
    pub now: Now,
    /// The topic keeps entries for later, so they can be delayed.
    pub is_persistent: bool,
    /// Woken when a connection that was behind has caught up.
    pub waker: &'a Waker,
    /// Set when an entry could have been sent, had a consumer's connection not been behind.
    pub awaits_connection: Cell<bool>,
}

impl Subscription {
    /// Sends what can be sent. Returns entries that should be read from the bookies and given to [`Self::fetched`].
    pub fn dispatch(&mut self, source: &Source<'_>) -> Option<Range<Index>> {
        if let ControlFlow::Break(wanted) = self.serve_compacted(source) {
            return wanted;
        }
        self.delays.release(source.now.wall_ms, &mut self.replay);
        let limit = source.config.max_unacked_per_consumer.unwrap_or(u64::MAX);
        for consumer in self.consumers.values_mut().filter(|consumer| consumer.blocked) {
            consumer.blocked = consumer.unacked > limit / 2;
        }
        let (queued, next) = (self.serve_queues(source), self.serve_next(source));
        let ahead = || {
            self.held
                .running_low()
                .map(|index| self.cursor.next_unacked(index))
                .filter(|&index| index >= self.read && source.tail.get(index).is_none())
        };
        let first =
            queued.or(next).or_else(ahead).filter(|&index| index < source.segments.end().entries && !self.fetching)?;
        let end = if first >= self.read {
            first + MAX_FETCH_ENTRIES
        } else {
            let sets = self.consumers.values().map(|consumer| &consumer.queue).chain([&self.replay]);
            sets.filter_map(|set| set.last_below(first + MAX_REFETCH_ENTRIES)).fold(first, Index::max) + 1
        };
        Some(first..end.min(source.tail.first().unwrap_or(Index::MAX)))
    }

    pub fn fetch_bytes(&self) -> usize {
        self.held.fetch_bytes()
    }

    pub fn fetched(&mut self, entries: Vec<Entry>) {
        if self.consumers.is_empty() {
            return;
        }
        // What is held for consumers that cannot take it makes way.
        let is_full = self.held.is_full();
        let waiting: Vec<_> =
            self.consumers.values().filter(|it| !it.queue.is_empty() && (!is_full || it.is_willing())).collect();
        let is_wanted = |index| {
            let is_coming =
                index >= self.read || self.replay.contains(index) || waiting.iter().any(|it| it.queue.contains(index));
            is_coming && !self.cursor.is_acked(index)
        };
        if is_full {
            self.held.retain(|index| index < self.read && is_wanted(index));
        }
        entries.into_iter().filter(|entry| is_wanted(entry.index())).for_each(|entry| self.held.insert(entry));
    }

    /// When a delayed entry next needs looking at.
    pub fn wake_ms(&self) -> Option<u64> {
        self.delays.wake_ms().filter(|_| !self.consumers.is_empty())
    }

    /// Why no new entry is being looked at, if that is so.
    pub(super) fn pause(&self, config: &TopicConfig) -> Option<&'static str> {
        if config.max_unacked_per_subscription.is_some_and(|limit| self.unacked >= limit) {
            Some("too many unacknowledged messages")
        } else if self.queued + self.keys.parked_entries() >= MAX_WAITING_ENTRIES {
            Some("too many entries wait for particular consumers")
        } else if self.is_shared()
            && self.cursor.hole_weight() >= MAX_HOLE_WEIGHT
            && !self.cursor.has_acks_above(self.read)
        {
            Some("too many ack holes")
        } else {
            None
        }
    }

    /// Serves the consumers' own queues. Returns the lowest entry that one of them lacks.
    fn serve_queues(&mut self, source: &Source<'_>) -> Option<Index> {
        if self.queued == 0 {
            return None;
        }
        let waiting = self.consumers.iter().filter(|(_, consumer)| !consumer.queue.is_empty());
        waiting
            .map(|(&key, _)| key)
            .collect::<Vec<_>>()
            .into_iter()
            .filter_map(|key| self.serve_queue(key, source))
            .min()
    }

    fn serve_queue(&mut self, key: ClientKey, source: &Source<'_>) -> Option<Index> {
        loop {
            let consumer = self.consumers.get_mut(&key).filter(|consumer| consumer.can_take(source))?;
            let index = consumer.queue.first()?;
            let entry = self.held.take(index).or_else(|| source.tail.get(index).cloned());
            let is_acked = self.cursor.is_acked(index);
            if entry.is_none() && !is_acked {
                return Some(index);
            }
            if entry.as_ref().is_some_and(|entry| !is_acked && !self.pass.admits(entry.cost(), source.now.instant)) {
                entry.into_iter().for_each(|entry| self.held.insert(entry));
                return None;
            }
            consumer.queue.remove_below(index + 1);
            self.queued -= 1;
            if let Some(entry) = entry.filter(|_| !is_acked) {
                let hash = Summary::of(&entry.payload).map_or(0, |summary| summary.key_hash());
                self.send(key, &entry, hash, source);
            }
        }
    }

    /// Routes entries that are to be sent again, and then new ones. Returns the entry that it lacks, if that stopped it.
    fn serve_next(&mut self, source: &Source<'_>) -> Option<Index> {
        loop {
            let index = self.next_index(source)?;
            let free = self.free_consumer(source)?;
            let Some(entry) = self.held.take(index).or_else(|| source.tail.get(index).cloned()) else {
                return Some(index);
            };
            if !self.pass.admits(entry.cost(), source.now.instant) {
                self.held.insert(entry);
                return None;
            }
            self.replay.remove_below(index + 1);
            self.read = self.read.max(index + 1);
            self.route(entry, free, source);
        }
    }

    fn next_index(&mut self, source: &Source<'_>) -> Option<Index> {
        while let Some(index) = self.replay.first() {
            match self.cursor.next_unacked(index) {
                unacked if unacked == index => return Some(index),
                unacked => self.replay.remove_below(unacked),
            }
        }
        loop {
            self.read = self.cursor.next_unacked(self.read);
            match source.due.run_from(self.read).filter(|_| self.delays_apply(source)) {
                Some((run, block)) if block.earliest_ms > source.now.wall_ms + SOON_MS => {
                    self.read = run.end;
                    self.delays.defer_run(run, block.earliest_ms);
                }
                _ => break,
            }
        }
        (self.read < source.segments.end().entries && self.pause(source.config).is_none()).then_some(self.read)
    }

    fn delays_apply(&self, source: &Source<'_>) -> bool {
        self.is_shared() && source.config.delayed_delivery && source.is_persistent
    }

    /// A consumer that can take an entry: the active one, or the next in turn among the best priority.
    pub(super) fn free_consumer(&self, source: &Source<'_>) -> Option<ClientKey> {
        let can_take = |consumer: &Consumer| consumer.can_take(source);
        match (self.kind, self.current) {
            (SubType::Exclusive | SubType::Failover, active) => {
                active.filter(|key| self.consumers.get(key).is_some_and(can_take))
            }
            (SubType::KeyShared, _) => {
                self.consumers.iter().find(|(_, consumer)| can_take(consumer)).map(|(&key, _)| key)
            }
            (SubType::Shared, last) => {
                let later = self.consumers.range((last.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
                let earlier = self.consumers.iter().take_while(|&(&key, _)| Some(key) <= last);
                let mut best: Option<&Consumer> = None;
                for (_, consumer) in later.chain(earlier) {
                    if best.is_none_or(|best| consumer.priority < best.priority) && can_take(consumer) {
                        best = Some(consumer);
                        if consumer.priority <= 0 {
                            break;
                        }
                    }
                }
                best.map(|consumer| consumer.client.key)
            }
        }
    }

    pub(super) fn route(&mut self, entry: Entry, free: ClientKey, source: &Source<'_>) {
        let (index, now_ms) = (entry.index(), source.now.wall_ms);
        let has_expired = |since_ms: u64| {
            source.config.ttl.is_some_and(|ttl| u128::from(now_ms.saturating_sub(since_ms)) > ttl.as_millis())
        };
        let by_hash = !self.consumers[&free].hash_ranges.is_empty();
        if !self.is_shared() && !by_hash && self.properties.is_empty() && !has_expired(entry.tally.stored_ms) {
            return self.send(free, &entry, 0, source);
        }
        let summary = Summary::of(&entry.payload).unwrap_or_default();
        let due_ms = due_ms(&summary);
        if self.durable && has_expired(entry.tally.stored_ms.max(due_ms)) {
            self.expired.record(1, 0, source.now.instant);
            source.traffic.expired.inc();
            return self.pass_over(index, Kind::Expired, source);
        }
        let hash = if by_hash || self.kind == SubType::KeyShared { summary.key_hash() } else { 0 };
        if !self.matches_tags(&entry) || (by_hash && !self.is_shared() && !self.consumers[&free].covers(hash)) {
            return self.pass_over(index, Kind::Filtered, source);
        }
        if due_ms > now_ms && self.delays_apply(source) {
            return self.delays.defer(index, due_ms, now_ms);
        }
        let target = match self.kind {
            SubType::KeyShared => self.keys.route(hash),
            SubType::Shared => Some(self.chunk_owner(&summary, free)),
            SubType::Exclusive | SubType::Failover => Some(free),
        };
        match target.and_then(|key| self.consumers.get_mut(&key)) {
            Some(consumer) if consumer.queue.is_empty() && (target == Some(free) || consumer.can_take(source)) => {
                let key = consumer.client.key;
                return self.send(key, &entry, hash, source);
            }
            Some(consumer) => {
                self.queued += u64::from(!consumer.queue.contains(index));
                consumer.queue.insert(index);
            }
            None => self.keys.park(hash, index),
        }
        if !self.held.is_full() {
            self.held.insert(entry);
        }
    }

    fn pass_over(&mut self, index: Index, why: Kind, source: &Source<'_>) {
        if let Some(id) = source.segments.id_of(index) {
            source.notes.borrow_mut().one(why, Who::Subscription(self), id, 0, source.now.wall_ms);
        }
        self.ack(index..index + 1);
    }

    /// The keys of a subscription's properties are its tags. An entry passes if it has one of them, or has none at all.
    fn matches_tags(&self, entry: &Entry) -> bool {
        if self.properties.is_empty() {
            return true;
        }
        let Ok((metadata, _)) = split(&entry.payload) else { return true };
        let mut tags = metadata.properties.iter().filter(|property| property.value == TAG_MARK).peekable();
        tags.peek().is_none() || tags.any(|tag| self.properties.contains_key(&tag.key))
    }

    /// All chunks of a message go to the consumer that was free for the first.
    fn chunk_owner(&mut self, summary: &Summary<'_>, free: ClientKey) -> ClientKey {
        let (Some((chunk, chunks)), Some(uuid)) = (summary.chunk, summary.uuid) else { return free };
        // Any tail of the uuid tells messages apart well enough, and bounds the memory.
        let uuid = &uuid[uuid.len().saturating_sub(128)..];
        let owner = self.chunk_owners.remove(uuid).unwrap_or(free);
        if chunk + 1 < chunks {
            if self.chunk_owners.len() >= MAX_UNFINISHED_CHUNKED_MESSAGES {
                self.chunk_owners.pop_first();
            }
            self.chunk_owners.insert(uuid.to_vec(), owner);
        }
        owner
    }

    fn send(&mut self, key: ClientKey, entry: &Entry, hash: u16, source: &Source<'_>) {
        let (index, is_shared) = (entry.index(), self.is_shared());
        let (Some(consumer), Some(id)) = (self.consumers.get_mut(&key), source.segments.id_of(index)) else { return };
        let remaining = self.compacting.ack_set(self.cursor.remaining(index), self.durable);
        let messages = remaining.map_or(entry.messages(), |words| count_bits(words).min(entry.messages()));
        let shown = consumer.era.map_or(id, |era| alias(era, index));
        let command = CommandMessage {
            consumer_id: consumer.client.id,
            message_id: MessageIdData { partition: self.partition.map(|index| index as i32), ..shown.into() },
            redelivery_count: self.redeliveries.get(&index).copied(),
            ack_set: remaining.map(<[i64]>::to_vec).unwrap_or_default(),
            consumer_epoch: consumer.epoch,
        };
        consumer.client.outbox.send_with_payload(command, &entry.payload);
        consumer.permits -= i64::from(messages);
        source.notes.borrow_mut().one(Kind::Delivered, Who::Consumer(consumer, &self.name), id, 0, source.now.wall_ms);

        let (count, bytes, now) = (u64::from(messages), entry.payload.len() as u64, source.now);
        consumer.out.record(count, bytes, now.instant);
        self.out.record(count, bytes, now.instant);
        source.work_done.fetch_add(work(1, bytes), Ordering::Relaxed);
        source.meter.count_out(count, bytes);
        if self.pass.spend([count, bytes]) {
            source.traffic.throttled_deliveries.inc();
        }
        source.traffic.messages_out.inc_by(count);
        source.traffic.bytes_out.inc_by(bytes);
        (consumer.consumed_ms, self.consumed_ms) = (now.wall_ms, now.wall_ms);

        if is_shared {
            self.current = Some(key);
            self.unacked += count;
            consumer.unacked += count;
            consumer.blocked = source.config.max_unacked_per_consumer.is_some_and(|limit| consumer.unacked >= limit);
            let hash = (self.kind == SubType::KeyShared && !consumer.out_of_order).then_some(hash);
            hash.inspect(|&hash| self.keys.hold(hash, key));
            self.outstanding.insert(index, Outstanding { consumer: key, messages, hash });
        }
    }
}
