//! Runs dispatch, and does the reading that it asks for.

use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use geminga_pulsar::proto::CommandReachedEndOfTopic;

use super::Topic;
use crate::cursor::Unsaved;
use crate::subscription::{Source, Subscription};
use crate::{ClientState, Index, log};

/// A read that failed is tried again after this. It is never a reason to skip an entry (M6).
pub(super) const READ_RETRY_DELAY: Duration = Duration::from_millis(250);
/// A timer is never set further ahead than this.
const MAX_SLEEP_MS: u64 = 3_600_000;
/// Clients whose version starts like this drop their connection on REACHED_END_OF_TOPIC.
const DEAF_TO_END_OF_TOPIC: [&str; 2] = ["Pulsar-CPP", "Pulsar Go"];

impl Topic {
    pub(super) fn dispatch(&mut self, waker: &Waker) {
        if (!self.all_stirred && self.stirred.is_empty()) || self.ending.is_some() {
            return;
        }
        let (is_persistent, end) = (self.is_persistent(), self.log.segments.end().entries);
        let is_complete = self.state.terminated && self.pending.is_empty();
        let source = Source {
            segments: &self.log.segments,
            tail: &self.tail,
            due: &self.due,
            config: &self.config,
            traffic: &self.env.traffic,
            work_done: &self.work_done,
            meter: &self.meter,
            notes: (&mut self.tracer.notes).into(),
            now: self.now,
            is_persistent,
            waker,
            awaits_connection: false.into(),
        };
        let (mut fetches, mut wake_ms, mut unsaved) = (Vec::new(), u64::MAX, Unsaved::Nothing);
        let mut retry_at = None;
        // Returns whether the subscription must be looked at again when the task is next woken.
        let mut serve = |name: &Arc<str>, subscription: &mut Subscription| {
            let wanted = subscription.dispatch(&source);
            if !is_persistent {
                subscription.ack(0..end);
                subscription.rewind();
                return false;
            }
            fetches.extend(wanted.map(|wanted| (name.clone(), wanted)));
            wake_ms = wake_ms.min(subscription.wake_ms().unwrap_or(u64::MAX));
            retry_at = retry_at.into_iter().chain(subscription.pass.take_retry()).min();
            if subscription.durable {
                unsaved = unsaved.max(subscription.cursor.unsaved());
            }
            if is_complete && subscription.cursor.backlog(end) == 0 {
                announce_end(subscription);
            }
            source.awaits_connection.take()
        };
        if std::mem::take(&mut self.all_stirred) {
            self.stirred.clear();
            let live = self.subscriptions.iter_mut().filter(|(_, it)| !it.consumers.is_empty() || !is_persistent);
            self.stirred
                .extend(live.filter_map(|(name, subscription)| serve(name, subscription).then(|| name.clone())));
            let reading = self.subscriptions.values().filter_map(Subscription::reading_at).chain(self.geo.reading_at());
            self.tail.shed(reading.min().unwrap_or(Index::MAX));
        } else {
            self.stirred
                .retain(|name| self.subscriptions.get_mut(name).is_some_and(|subscription| serve(name, subscription)));
        }
        for (name, wanted) in fetches {
            self.fetch(name, wanted);
        }
        if let Some(at) = retry_at {
            self.wake_at(at);
        }
        if wake_ms < u64::MAX {
            self.wake_at(
                self.now.instant
                    + Duration::from_millis(wake_ms.saturating_sub(self.now.wall_ms).clamp(1, MAX_SLEEP_MS)),
            );
        }
        self.save_cursor(unsaved);
    }

    fn fetch(&mut self, name: Arc<str>, wanted: Range<Index>) {
        if self.subscriptions.get(&name).is_some_and(|it| wanted.start < it.compacted_below(&self.log.segments)) {
            return self.fetch_survivors(name, wanted.start);
        }
        let (Some(subscription), Some(segment)) =
            (self.subscriptions.get_mut(&name), self.log.segments.holding(wanted.start).cloned())
        else {
            return;
        };
        subscription.fetching = true;
        let (ledgers, max_bytes, topic) = (self.env.ledgers.clone(), subscription.fetch_bytes(), self.name.clone());
        let charge = self.env.reads.charge(max_bytes);
        let read = async move {
            let result = log::read(&ledgers, &segment, wanted, max_bytes).await;
            drop(charge);
            if let Err(cause) = &result {
                tracing::warn!("{topic}: cannot read segment {}, and will try again: {cause}", segment.id);
                tokio::time::sleep(READ_RETRY_DELAY).await;
            }
            result
        };
        self.spawn(read, move |topic, read| {
            if let Some(subscription) = topic.subscriptions.get_mut(&name) {
                subscription.fetching = false;
                subscription.fetch_failure = read.as_ref().err().map(ToString::to_string);
                subscription.fetched(read.unwrap_or_default());
                topic.stirred.insert(name);
            }
        });
    }
}

fn announce_end(subscription: &mut Subscription) {
    for consumer in subscription.consumers.values_mut().filter(|consumer| consumer.client.state() == ClientState::Open)
    {
        let (client, version) = (&consumer.client, &consumer.client.outbox.peer().client_version);
        let is_deaf = DEAF_TO_END_OF_TOPIC.iter().any(|prefix| version.starts_with(prefix));
        if !std::mem::replace(&mut consumer.told_end_of_topic, true) && !is_deaf {
            client.outbox.send(CommandReachedEndOfTopic { consumer_id: client.id });
        }
    }
}
