//! Acknowledgements, and entries that consumers give back.

use std::ops::Range;

use super::dispatch::MAX_HOLE_WEIGHT;
use super::{Outstanding, Subscription};
use crate::client::ClientKey;
use crate::cursor::MAX_ACK_SET_WORDS;
use crate::env::Now;
use crate::{Error, Index};

impl Subscription {
    pub fn ack(&mut self, run: Range<Index>) {
        if run.is_empty() {
            return;
        }
        self.cursor.ack(run.clone());
        while let Some((&index, _)) = self.outstanding.range(run.clone()).next() {
            self.settle(index);
        }
        while let Some((&index, _)) = self.redeliveries.range(run.clone()).next() {
            self.redeliveries.remove(&index);
        }
    }

    /// Acknowledges an entry, less the messages of its batch whose bits are set in `remaining`.
    pub fn ack_entry(&mut self, index: Index, remaining: &[i64]) -> Result<(), Error> {
        if !remaining.is_empty() {
            if remaining.len() > MAX_ACK_SET_WORDS {
                let most = MAX_ACK_SET_WORDS * 64;
                return Err(Error::not_allowed(format!(
                    "a batch of over {most} messages can only be acknowledged whole"
                )));
            }
            if self.cursor.hole_weight() > 2 * MAX_HOLE_WEIGHT {
                return Err(Error::not_allowed("the subscription has too many ack holes to take part of a batch"));
            }
            self.cursor.ack_part(index, remaining);
        }
        match self.cursor.remaining(index).filter(|_| !remaining.is_empty()).map(count_bits) {
            Some(left) => self.reduce_outstanding(index, left),
            None => self.ack(index..index + 1),
        }
        Ok(())
    }

    /// For statistics.
    pub fn count_acks(&mut self, consumer: ClientKey, count: u64, now: Now) {
        self.acked_ms = now.wall_ms;
        if let Some(consumer) = self.consumers.get_mut(&consumer) {
            consumer.acked_ms = now.wall_ms;
            consumer.acks.record(count, 0, now.instant);
        }
    }

    /// The entries that a consumer has been sent, and has not acknowledged.
    pub fn held_by(&self, key: ClientKey) -> impl Iterator<Item = Range<Index>> {
        let sent_end = if !self.is_shared() && self.current == Some(key) { self.read } else { 0 };
        let outstanding = self.outstanding.iter().filter(move |(_, outstanding)| outstanding.consumer == key);
        self.cursor.unacked_runs(0..sent_end).chain(outstanding.map(|(&index, _)| index..index + 1))
    }

    /// Whether an entry is outstanding at a consumer of a Shared or Key_Shared subscription.
    fn is_outstanding_at(&self, key: ClientKey, index: Index) -> bool {
        self.outstanding.get(&index).is_some_and(|outstanding| outstanding.consumer == key)
    }

    /// What [`Self::redeliver`] would send again.
    pub fn to_redeliver(&self, key: ClientKey, only: &Option<Vec<Index>>) -> Vec<Range<Index>> {
        match only.as_ref().filter(|_| self.is_shared()) {
            Some(only) => only.iter().filter(|&&it| self.is_outstanding_at(key, it)).map(|&it| it..it + 1).collect(),
            None => self.held_by(key).collect(),
        }
    }

    /// Sends again what a consumer has not acknowledged: these entries, or with `None` all.
    pub fn redeliver(&mut self, key: ClientKey, only: Option<Vec<Index>>, epoch: Option<u64>, now: Now) {
        let Some(consumer) = self.consumers.get_mut(&key) else { return };
        consumer.epoch = consumer.epoch.max(epoch);
        let before = self.unacked;
        match only {
            _ if !self.is_shared() && self.current == Some(key) => self.rewind(),
            Some(indexes) => indexes.into_iter().for_each(|index| self.take_back(key, index, true)),
            None => self.take_back_all(key, true),
        }
        if let Some(consumer) = self.consumers.get_mut(&key) {
            consumer.redelivered.record(before - self.unacked, 0, now.instant);
        }
    }

    pub(super) fn take_back_all(&mut self, key: ClientKey, counted: bool) {
        let held = self.outstanding.iter().filter(|(_, outstanding)| outstanding.consumer == key);
        for index in held.map(|(&index, _)| index).collect::<Vec<_>>() {
            self.take_back(key, index, counted);
        }
    }

    fn take_back(&mut self, key: ClientKey, index: Index, counted: bool) {
        if self.is_outstanding_at(key, index) {
            self.settle(index);
            self.replay.insert(index);
            if counted {
                let count = self.redeliveries.entry(index).or_default();
                *count = count.saturating_add(1);
            }
        }
    }

    /// Notes that an entry is not outstanding any more.
    pub(super) fn settle(&mut self, index: Index) {
        let Some(Outstanding { consumer, messages, hash }) = self.outstanding.remove(&index) else { return };
        self.reduce_unacked(consumer, messages);
        if let Some(hash) = hash {
            self.keys.release(hash, &mut self.replay);
        }
    }

    fn reduce_outstanding(&mut self, index: Index, left: u32) {
        let Some(outstanding) = self.outstanding.get_mut(&index) else { return };
        let (consumer, done) = (outstanding.consumer, outstanding.messages.saturating_sub(left));
        outstanding.messages -= done;
        self.reduce_unacked(consumer, done);
    }

    fn reduce_unacked(&mut self, consumer: ClientKey, done: u32) {
        self.unacked -= u64::from(done);
        if let Some(consumer) = self.consumers.get_mut(&consumer) {
            consumer.unacked -= u64::from(done);
        }
    }
}

pub(super) fn count_bits(words: &[i64]) -> u32 {
    words.iter().map(|word| word.count_ones()).sum()
}
