//! Making and removing subscriptions, and attaching consumers to them.

use std::collections::BTreeMap;
use std::sync::Arc;

use geminga_model::check_subscription;
use geminga_pulsar::proto::command_subscribe::{InitialPosition, SubType};
use geminga_pulsar::proto::{CommandSubscribe, ServerError};
use geminga_trace::Kind;

use super::Topic;
use crate::cursor::Cursor;
use crate::promise::{Owed, Promise};
use crate::subscription::{Consumer, Subscription, to_map};
use crate::trace::Who;
use crate::{Client, ClientState, Error, Index, MessageId};

/// The keys and values of one subscription's, or one topic's, properties.
const MAX_PROPERTY_BYTES: usize = 64 << 10;
const MAX_CONSUMER_NAME_BYTES: usize = 1024;
/// Whatever the policies allow.
const MAX_SUBSCRIPTIONS: usize = 100_000;

impl Topic {
    pub(super) fn subscribe(&mut self, client: Arc<Client>, mut command: Box<CommandSubscribe>, probed: bool) {
        if client.state() == ClientState::Closed {
            return;
        }
        let (request_id, kind) = (command.request_id, command.sub_type());
        let mut consumer =
            match self.admit_consumer(&command).and_then(|()| Consumer::new(client.clone(), &command, self.now)) {
                Ok(consumer) => consumer,
                Err(error) => return client.refuse(request_id, error),
            };
        consumer.compacted_below = command.read_compacted().then(|| self.log.segments.horizon().entries);
        let existing = self.subscriptions.get(command.subscription.as_str());
        if let Some((subscription, error)) = existing.and_then(|it| Some((it, it.conflict(kind, &consumer)?))) {
            if probed {
                return client.refuse(request_id, error);
            }
            let rivals = subscription.consumers.values().map(|rival| rival.client.clone()).collect();
            let promise = Promise::new(&client, request_id, Owed::Attachment);
            return self.probe(rivals, move |topic| topic.subscribe(promise.hand_back(), command, true));
        }
        if existing.is_none() && command.start_message_rollback_duration_sec() > 0 {
            let back_ms = command.start_message_rollback_duration_sec.take().unwrap_or(0).saturating_mul(1000);
            let (view, since_ms) = (self.log.view(), self.now.wall_ms.saturating_sub(back_ms));
            let search = async move { view.search(|tally| tally.published_ms >= since_ms).await };
            let promise = Promise::new(&client, request_id, Owed::Attachment);
            return self.spawn(search, move |topic, found| match found {
                Ok(index) => {
                    let segments = &topic.log.segments;
                    let start = segments.id_of(index.max(segments.first())).unwrap_or(MessageId::LATEST);
                    command.start_message_id = Some(start.into());
                    topic.subscribe(promise.hand_back(), command, probed);
                }
                Err(error) => promise.keep(Err(error)),
            });
        }
        match self.subscription_for(&command) {
            Ok(name) => {
                let acks_cumulatively = matches!(kind, SubType::Exclusive | SubType::Failover) && command.durable();
                consumer.era = (acks_cumulatively && self.geo.is_linked()).then(|| self.geo.next_era(self.now.wall_ms));
                self.attach_consumer(name, kind, consumer, request_id);
            }
            Err(error) => client.refuse(request_id, error),
        }
    }

    fn admit_consumer(&self, command: &CommandSubscribe) -> Result<(), Error> {
        let (kind, config) = (command.sub_type(), &self.config);
        let busy = |why: &str| Err(Error::refused(ServerError::ConsumerBusy, why));
        if self.ending.is_some() {
            return Err(Error::Unloading);
        }
        if !config.subscription_types.is_empty() && !config.subscription_types.contains(&kind) {
            return Err(Error::not_allowed(format!(
                "Topic[{}] doesn't support {} sub type",
                self.name,
                kind.as_str_name()
            )));
        }
        if command.read_compacted() && (!self.is_persistent() || matches!(kind, SubType::Shared | SubType::KeyShared)) {
            return Err(Error::not_allowed(
                "readCompacted is only allowed on Failover or Exclusive subscriptions of persistent topics",
            ));
        }
        if command.consumer_name().len() > MAX_CONSUMER_NAME_BYTES {
            return Err(Error::not_allowed(format!("a consumer's name may have {MAX_CONSUMER_NAME_BYTES} bytes")));
        }
        check_properties(&to_map(&command.metadata))?;
        if config.max_consumers.is_some_and(|limit| self.consumers.len() as u64 >= limit) {
            return busy("Topic reached max consumers limit");
        }
        let joined = self.subscriptions.get(command.subscription.as_str()).map_or(0, |it| it.consumers.len() as u64);
        if config.max_consumers_per_subscription.is_some_and(|limit| joined >= limit) {
            return busy("Subscription reached max consumers limit");
        }
        Ok(())
    }

    /// Finds or makes the subscription that a consumer asks for.
    fn subscription_for(&mut self, command: &CommandSubscribe) -> Result<Arc<str>, Error> {
        let name: Arc<str> = command.subscription.as_str().into();
        let (durable, properties) =
            (command.durable() && self.is_persistent(), to_map(&command.subscription_properties));
        let Some(subscription) = self.subscriptions.get_mut(&name) else {
            if durable && !self.config.create_subscriptions {
                return Err(Error::refused(ServerError::SubscriptionNotFound, "Subscription does not exist"));
            }
            let start = match (&command.start_message_id, command.initial_position()) {
                (Some(id), _) if !durable => self.resolve(id.into())?,
                (_, InitialPosition::Earliest) => MessageId::EARLIEST,
                (_, InitialPosition::Latest) => MessageId::LATEST,
            };
            self.create_subscription(&name, self.log.segments.index_from(start), durable, properties)?;
            if durable && command.replicate_subscription_state() {
                self.set_replicated(&name, true)?;
            }
            return Ok(name);
        };
        if subscription.durable != durable {
            let kind = if durable { "NonDurable" } else { "Durable" };
            return Err(Error::not_allowed(format!("{kind} subscription with the same name already exists.")));
        }
        if !properties.is_empty() && properties != subscription.properties {
            if subscription.consumers.is_empty() {
                check_properties(&properties)?;
                subscription.properties = properties;
                subscription.cursor.touch();
                self.save_soon();
            } else if !properties.keys().eq(subscription.properties.keys()) {
                return Err(Error::not_allowed(
                    "all consumers of a subscription must give the same tags as its properties",
                ));
            }
        }
        self.wake(&name);
        if durable && command.replicate_subscription_state() {
            self.set_replicated(&name, true)?;
        }
        Ok(name)
    }

    pub(super) fn create_subscription(
        &mut self,
        name: &str,
        floor: Index,
        durable: bool,
        properties: BTreeMap<String, String>,
    ) -> Result<(), Error> {
        self.insert_subscription(name, floor, durable, properties).map(|()| self.stamp(name, false))
    }

    /// The same, for one that is not this region's own.
    pub(super) fn insert_subscription(
        &mut self,
        name: &str,
        floor: Index,
        durable: bool,
        properties: BTreeMap<String, String>,
    ) -> Result<(), Error> {
        check_subscription(name).map_err(|invalid| Error::not_allowed(invalid.0))?;
        check_properties(&properties)?;
        let is_over = |limit| self.subscriptions.values().filter(|it| it.durable).count() as u64 >= limit;
        if self.subscriptions.len() >= MAX_SUBSCRIPTIONS
            || (durable && self.config.max_subscriptions.is_some_and(is_over))
        {
            return Err(Error::not_allowed("Exceed the maximum number of subscriptions of the topic"));
        }
        let floor = if self.is_persistent() { floor } else { self.log.segments.end().entries };
        let mut subscription =
            Subscription::new(name.into(), Cursor::at(floor), durable, self.partition(), &self.env.reads, self.now);
        subscription.properties = properties;
        self.subscriptions.insert(name.into(), subscription);
        if durable {
            self.save_new_cursor(name);
        }
        self.apply_rates_to(name);
        Ok(())
    }

    /// Makes a subscription from the earliest entry on, unless there is one.
    pub(super) fn ensure_subscription(&mut self, name: &str) -> Result<(), Error> {
        self.wake(name);
        if self.subscriptions.contains_key(name) || !self.is_persistent() {
            return Ok(());
        }
        if !self.config.create_subscriptions {
            return Err(Error::not_allowed(
                "Could not create the initial subscription due to the auto subscription creation is not allowed.",
            ));
        }
        self.create_subscription(name, self.log.segments.start().entries, true, BTreeMap::new())
    }

    fn attach_consumer(&mut self, name: Arc<str>, kind: SubType, consumer: Consumer, request_id: u64) {
        let Some(subscription) = self.subscriptions.get_mut(&name) else { return };
        let is_stored = subscription.first_save <= self.saver.finished && consumer.era.is_none();
        let client = consumer.client.clone();
        subscription.add(kind, consumer);
        self.consumers.insert(client.key, name.clone());
        self.opening.insert(client.key, request_id);
        self.upkeep.used_ms = self.now.wall_ms;
        let key = client.key;
        let welcome = move |topic: &mut Self| {
            let Some(subscription) = topic.subscriptions.get(&name) else { return };
            if let (Some(consumer), Some(request_id)) = (subscription.consumers.get(&key), topic.opening.remove(&key)) {
                consumer.client.enter(ClientState::Open);
                consumer.client.answer(request_id, Ok(()));
                subscription.announce(consumer);
                topic.stirred.insert(name);
            }
        };
        if is_stored { welcome(self) } else { self.after_save(Some(&client), welcome) }
    }

    pub(super) fn remove_consumer(&mut self, client: &Client) {
        let Some(name) = self.consumers.remove(&client.key) else { return };
        client.enter(ClientState::Closed);
        self.opening.remove(&client.key);
        self.upkeep.used_ms = self.now.wall_ms;
        let Some(subscription) = self.subscriptions.get_mut(&name) else { return };
        if let Some(consumer) = subscription.consumers.get(&client.key).filter(|_| subscription.durable) {
            let (who, held) = (Who::Consumer(consumer, &name), subscription.held_by(client.key));
            self.tracer.notes.runs(Kind::ConsumerLeft, who, held, &self.log.segments, self.now.wall_ms);
        }
        subscription.remove(client.key);
        subscription.active_ms = self.now.wall_ms;
        if !subscription.consumers.is_empty() {
            self.stirred.insert(name);
        } else if subscription.durable {
            subscription.cursor.touch();
            self.save_soon();
        } else if subscription.linger_until.is_none() {
            self.subscriptions.remove(&name);
        }
    }

    /// Has the consumers of a subscription connect again.
    pub(super) fn dismiss_consumers(&mut self, name: &str) {
        let consumers = self.subscriptions.get(name).into_iter().flat_map(|it| it.consumers.values());
        let clients: Vec<_> = consumers.map(|consumer| consumer.client.clone()).collect();
        // All are told first, so that none is made the active consumer on its way out.
        for client in &clients {
            match self.opening.get(&client.key) {
                Some(&request_id) => client.refuse(request_id, Error::Unloading),
                None => client.send_away_consumer(),
            }
        }
        clients.iter().for_each(|client| self.remove_consumer(client));
    }

    /// The stored cursor goes with the next save.
    pub(super) fn delete_subscription(&mut self, name: &str) {
        self.dismiss_consumers(name);
        if self.subscriptions.get(name).is_some_and(|subscription| subscription.durable) {
            self.note_backlog(Kind::SubscriptionDeleted, name, self.log.segments.end().entries);
        }
        if let Some((name, _)) = self.subscriptions.remove_entry(name).filter(|(_, subscription)| subscription.durable)
        {
            self.saver.deleted_cursors.insert(name);
            self.save_soon();
        }
    }
}

pub(super) fn check_properties(properties: &BTreeMap<String, String>) -> Result<(), Error> {
    let bytes: usize = properties.iter().map(|(key, value)| key.len() + value.len() + 8).sum();
    if bytes > MAX_PROPERTY_BYTES {
        return Err(Error::not_allowed(format!(
            "the properties have {bytes} bytes, and may have {MAX_PROPERTY_BYTES}"
        )));
    }
    Ok(())
}
