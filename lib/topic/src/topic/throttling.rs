//! Holds a topic to its rates. A send that is early waits with its producer, outside the budget for sends.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use geminga_pulsar::proto::CommandSubscribe;
use tokio::time::Instant;

use super::Topic;
use crate::client::ClientKey;
use crate::promise::{Owed, Promise};
use crate::throttle::{Bucket, Pair, Pass, Subscribes};
use crate::{Charge, Client, Error, Publish};

/// A subscribe waits at most this long for its turn: less than clients wait for the answer.
const SUBSCRIBE_PATIENCE: Duration = Duration::from_secs(20);
const MAX_WAITING_SUBSCRIBES: usize = 1000;
/// While memory for sends is short, those that have waited go on only if the topic has less than this unconfirmed.
const TIGHT_RELEASE_BYTES: u64 = 256 << 10;
const TIGHT_RETRY_DELAY: Duration = Duration::from_millis(4);

#[derive(Default)]
pub(super) struct Throttle {
    publishing: Pass,
    /// A non-persistent topic would have to drop the deliveries that it held back, so its sends pay for them beforehand.
    fanning_out: Pass,
    /// The producers that have early sends, in the order that they are served. Some may have left.
    turns: VecDeque<ClientKey>,
    dispatch: Option<Bucket>,
    has_relative: bool,
    pub subscribes: Subscribes,
    waiting_subscribes: usize,
    /// Since the topic was loaded.
    pub held_sends: u64,
}

/// A send that waits for its topic's rates.
pub(super) struct Early {
    publish: Publish,
    charge: Charge,
    _tenants_charge: Charge,
}

impl Throttle {
    fn admits(&mut self, cost: Pair<u64>, subscriptions: usize, now: Instant) -> bool {
        self.publishing.admits(cost, now) && self.fanning_out.admits(cost.map(|it| it * subscriptions as u64), now)
    }

    fn spend(&mut self, cost: Pair<u64>, subscriptions: usize) {
        self.publishing.spend(cost);
        self.fanning_out.spend(cost.map(|it| it * subscriptions as u64));
    }

    fn take_retry(&mut self) -> Option<Instant> {
        self.publishing.take_retry().into_iter().chain(self.fanning_out.take_retry()).max()
    }
}

impl Topic {
    pub(super) fn apply_rates(&mut self) {
        let is_persistent = self.is_persistent();
        let (rates, throttle, now) = (&self.config.rates, &mut self.throttle, self.now.instant);
        throttle.publishing.follow(rates.publish, rates.shared_publish.iter(), now);
        throttle.fanning_out.follow(None, rates.shared_dispatch.iter().filter(|_| !is_persistent), now);
        Bucket::renew(&mut throttle.dispatch, rates.dispatch, now);
        throttle.has_relative = rates.has_relative();
        for name in self.subscriptions.keys().cloned().collect::<Vec<_>>() {
            self.apply_rates_to(&name);
        }
    }

    pub(super) fn apply_rates_to(&mut self, name: &str) {
        let (rates, is_persistent) = (&self.config.rates, self.is_persistent());
        if let Some(subscription) = self.subscriptions.get_mut(name).filter(|_| is_persistent) {
            let shared = rates.shared_dispatch.iter().chain(&self.throttle.dispatch);
            subscription.pass.follow(rates.of_subscription(name), shared, self.now.instant);
        }
    }

    /// Raises the limits that are relative to what is published.
    pub(super) fn credit_dispatch(&self, stored: Pair<u64>) {
        if self.throttle.has_relative {
            self.throttle.dispatch.iter().for_each(|bucket| bucket.credit(stored, self.now.instant));
            self.subscriptions.values().for_each(|it| it.pass.credit(stored, self.now.instant));
        }
    }

    pub(super) fn publish_in_turn(&mut self, client: Arc<Client>, mut publish: Publish) {
        let (throttle, cost, subscriptions) = (&mut self.throttle, publish.cost(), self.subscriptions.len());
        if throttle.turns.is_empty() && throttle.admits(cost, subscriptions, self.now.instant) {
            throttle.spend(cost, subscriptions);
            return self.publish(client, publish);
        }
        let Some(producer) = self.producers.attached.get_mut(&client.key) else { return };
        let budget = client.throttled.get().unwrap_or(&self.env.throttled);
        let Some(_tenants_charge) = self.env.throttle_for(self.name.namespace().tenant(), publish.charge.bytes())
        else {
            // Connections stop reading long before this, unless many begin at once. It repeats its sends in order.
            self.unseat_producer(&client);
            return self.after_receipts(None, move |_| client.send_away_producer());
        };
        // The payload is a slice of its connection's buffer, and would keep all of that.
        if let Ok(message) = &mut publish.message {
            message.payload = Bytes::copy_from_slice(&message.payload);
        }
        let charge = budget.charge(publish.charge.bytes());
        publish.charge.set(0);
        if producer.early.is_empty() {
            throttle.turns.push_back(client.key);
        }
        producer.early.push_back(Early { publish, charge, _tenants_charge });
        self.throttle.held_sends += 1;
        self.env.traffic.throttled_sends.inc();
    }

    /// Publishes the early sends whose time has come, one from each producer in turn.
    pub(super) fn release_sends(&mut self) {
        while let Some(&key) = self.throttle.turns.front().filter(|_| self.ending.is_none()) {
            let Some(producer) = self.producers.attached.get_mut(&key) else {
                self.throttle.turns.pop_front();
                continue;
            };
            let unconfirmed_bytes = self.log.accepted().bytes - self.log.segments.end().bytes;
            if unconfirmed_bytes >= TIGHT_RELEASE_BYTES && self.env.writes.is_half_spent() {
                return self.wake_at(self.now.instant + TIGHT_RETRY_DELAY);
            }
            let (pass, subscriptions, now) = (&mut self.throttle, self.subscriptions.len(), self.now.instant);
            let is_due =
                producer.early.front().is_some_and(|early| pass.admits(early.publish.cost(), subscriptions, now));
            let Some(Early { mut publish, charge, .. }) = is_due.then(|| producer.early.pop_front()).flatten() else {
                return pass.take_retry().into_iter().for_each(|at| self.wake_at(at));
            };
            pass.spend(publish.cost(), subscriptions);
            publish.charge.set(charge.bytes());
            self.throttle.turns.pop_front();
            if producer.early.is_empty() {
                producer.early.shrink_to(1);
            } else {
                self.throttle.turns.push_back(key);
            }
            let client = producer.client.clone();
            self.publish(client, publish);
        }
    }

    /// A consumer is known by its host and its name.
    pub(super) fn subscribe_in_turn(&mut self, client: Arc<Client>, command: Box<CommandSubscribe>) {
        let Some(limit) = self.config.rates.subscribe else { return self.subscribe(client, command, false) };
        let (address, throttle) = (&client.outbox.peer().address, &mut self.throttle);
        let who = (address.rsplit_once(':').map(|(host, _)| host), command.consumer_name());
        let has_room = throttle.waiting_subscribes < MAX_WAITING_SUBSCRIBES;
        let patience = if has_room { SUBSCRIBE_PATIENCE } else { Duration::ZERO };
        match throttle.subscribes.book(who, limit, patience, self.now.instant) {
            Some(Duration::ZERO) => return self.subscribe(client, command, false),
            Some(wait) => {
                throttle.waiting_subscribes += 1;
                let promise = Promise::new(&client, command.request_id, Owed::Attachment);
                self.spawn(tokio::time::sleep(wait), |topic, ()| {
                    topic.throttle.waiting_subscribes -= 1;
                    topic.subscribe(promise.hand_back(), command, false);
                });
            }
            None => {
                let why = format!(
                    "Subscribe limited by subscribe rate limit per consumer: {} in {:?}",
                    limit.times, limit.period
                );
                client.refuse(command.request_id, Error::not_allowed(why));
            }
        }
        self.env.traffic.throttled_subscribes.inc();
    }
}
