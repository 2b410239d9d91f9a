//! Which producers may attach: names, limits and access modes.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use geminga_pulsar::proto::{CommandProducer, CommandProducerSuccess, ProducerAccessMode, ServerError};

use super::Topic;
use super::subscribe::check_properties;
use super::throttling::Early;
use crate::client::ClientKey;
use crate::dedup::MAX_PRODUCERS;
use crate::promise::{Owed, Promise};
use crate::rate::Rate;
use crate::subscription::to_map;
use crate::{Client, ClientState, Error};

pub(super) const MAX_PRODUCER_NAME_BYTES: usize = 256;

pub(super) struct Producer {
    pub client: Arc<Client>,
    pub name: Arc<str>,
    pub mode: ProducerAccessMode,
    pub metadata: BTreeMap<String, String>,
    pub connected_ms: u64,
    pub accepted: Rate,
    /// Its sends that wait for a rate. They go with it, unanswered.
    pub early: VecDeque<Early>,
    /// How often it has reconnected.
    attempt: u64,
    topic_epoch: Option<u64>,
    request_id: u64,
    schema_version: Bytes,
}

#[derive(Default)]
pub(super) struct Producers {
    pub attached: BTreeMap<ClientKey, Producer>,
    names: BTreeMap<Arc<str>, ClientKey>,
    /// For exclusive access, in turn.
    pub waiting: VecDeque<Producer>,
}

impl Producers {
    pub fn is_empty(&self) -> bool {
        self.attached.is_empty() && self.waiting.is_empty()
    }

    pub fn has_name(&self, name: &str) -> bool {
        self.names.contains_key(name)
    }

    fn exclusive(&self) -> Option<&Producer> {
        self.attached.values().next().filter(|producer| producer.mode != ProducerAccessMode::Shared)
    }
}

impl Topic {
    pub(super) fn add_producer(
        &mut self,
        client: Arc<Client>,
        command: Box<CommandProducer>,
        schema_version: Bytes,
        probed: bool,
    ) {
        if client.state() == ClientState::Closed {
            return;
        }
        let producer = Producer {
            client: client.clone(),
            name: command.producer_name().into(),
            mode: command.producer_access_mode(),
            metadata: to_map(&command.metadata),
            connected_ms: self.now.wall_ms,
            accepted: Rate::new(self.now.instant),
            early: VecDeque::new(),
            attempt: command.epoch(),
            topic_epoch: command.topic_epoch,
            request_id: command.request_id,
            schema_version,
        };
        if let Some(rival) = self.producers.names.get(&producer.name).and_then(|key| self.producers.attached.get(key)) {
            let is_itself = !command.user_provided_producer_name() && rival.attempt < producer.attempt;
            let rival = rival.client.clone();
            if is_itself {
                self.remove_producer(&rival);
            } else if probed {
                let why = format!("Producer with name '{}' is already connected to topic", producer.name);
                return client.refuse(command.request_id, Error::refused(ServerError::ProducerBusy, why));
            } else {
                let promise = Promise::new(&client, command.request_id, Owed::Attachment);
                return self.probe(vec![rival], move |topic| {
                    topic.add_producer(promise.hand_back(), command, producer.schema_version, true)
                });
            }
        }
        let initial = command.initial_subscription_name.as_deref().filter(|name| !name.is_empty());
        let admitted = self
            .admit_producer(&producer, &command)
            .and_then(|()| initial.map_or(Ok(()), |name| self.ensure_subscription(name)));
        match admitted {
            Ok(()) => self.seat(producer),
            Err(error) => client.refuse(command.request_id, error),
        }
    }

    fn admit_producer(&mut self, producer: &Producer, command: &CommandProducer) -> Result<(), Error> {
        if self.ending.is_some() {
            return Err(Error::Unloading);
        }
        if producer.name.is_empty() || producer.name.len() > MAX_PRODUCER_NAME_BYTES {
            return Err(Error::not_allowed(format!("a producer's name has 1 to {MAX_PRODUCER_NAME_BYTES} bytes")));
        }
        check_properties(&producer.metadata)?;
        if self.state.terminated {
            return Err(Error::refused(ServerError::TopicTerminatedError, "Topic was already terminated"));
        }
        if self.config.encryption_required && !command.encrypted() {
            return Err(Error::refused(ServerError::MetadataError, format!("Encryption is required in {}", self.name)));
        }
        self.check_quotas()?;
        let count = self.producers.attached.len() + self.producers.waiting.len();
        if self.config.max_producers.is_some_and(|limit| count as u64 >= limit) {
            return Err(Error::refused(
                ServerError::ProducerBusy,
                format!("Topic '{}' reached max producers limit", self.name),
            ));
        }
        let is_connected = |name: &str| self.producers.has_name(name);
        if self.dedup.as_mut().is_some_and(|dedup| !dedup.register(&producer.name, self.now.wall_ms, is_connected)) {
            let why = format!(
                "deduplication remembers {MAX_PRODUCERS} producer names on this topic, and has no room for another"
            );
            return Err(Error::refused(ServerError::ProducerBusy, why));
        }
        Ok(())
    }

    /// Gives a producer the access that it asks for, or its place in the queue, or refuses it.
    fn seat(&mut self, producer: Producer) {
        let fenced = |why: &str| Error::refused(ServerError::ProducerFenced, why);
        let is_taken = self.producers.exclusive().is_some() || !self.producers.waiting.is_empty();
        let is_stale = producer.topic_epoch.is_some_and(|epoch| Some(epoch) < self.state.producer_epoch);
        let refusal = match producer.mode {
            ProducerAccessMode::Shared if is_taken => {
                Error::refused(ServerError::ProducerBusy, "Topic has an existing exclusive producer")
            }
            ProducerAccessMode::Shared => return self.attach(producer),
            _ if is_stale => fenced("Topic epoch has already moved: another producer has had exclusive access"),
            ProducerAccessMode::Exclusive if !self.producers.is_empty() => fenced("Topic has an existing producer"),
            ProducerAccessMode::WaitForExclusive if !self.producers.attached.is_empty() => {
                self.welcome(&producer, false);
                return self.producers.waiting.push_back(producer);
            }
            ProducerAccessMode::ExclusiveWithFencing => {
                self.dismiss_producers(&fenced("another producer has taken exclusive access"));
                return self.attach(producer);
            }
            ProducerAccessMode::Exclusive | ProducerAccessMode::WaitForExclusive => return self.attach(producer),
        };
        producer.client.refuse(producer.request_id, refusal);
    }

    fn attach(&mut self, producer: Producer) {
        let (key, client) = (producer.client.key, producer.client.clone());
        if producer.mode != ProducerAccessMode::Shared {
            let next = self.state.producer_epoch.map_or(0, |epoch| epoch.saturating_add(1));
            self.state.producer_epoch = Some(producer.topic_epoch.unwrap_or(next));
            self.saver.state = true;
        }
        // Sends of an earlier producer of this name may be in flight, and the sequence id in the answer must count them.
        let has_sends = self.dedup.as_ref().is_some_and(|dedup| dedup.is_storing(&producer.name));
        let needs_save = self.saver.state || self.saver.has_new_cursor;
        self.producers.names.insert(producer.name.clone(), key);
        self.producers.attached.insert(key, producer);
        self.upkeep.used_ms = self.now.wall_ms;
        let welcome = move |topic: &mut Self| {
            _ = topic.producers.attached.get(&key).inspect(|producer| topic.welcome(producer, true))
        };
        let save_and_welcome =
            move |topic: &mut Self| if needs_save { topic.after_save(None, welcome) } else { welcome(topic) };
        if has_sends { self.after_receipts(Some(&client), save_and_welcome) } else { save_and_welcome(self) }
    }

    fn welcome(&self, producer: &Producer, ready: bool) {
        if ready {
            producer.client.enter(ClientState::Open);
        }
        producer.client.outbox.send(CommandProducerSuccess {
            request_id: producer.request_id,
            producer_name: producer.name.to_string(),
            last_sequence_id: Some(
                self.dedup.as_ref().and_then(|dedup| dedup.last_stored(&producer.name)).unwrap_or(-1),
            ),
            schema_version: Some(producer.schema_version.clone()),
            topic_epoch: self.state.producer_epoch.filter(|_| ready && producer.mode != ProducerAccessMode::Shared),
            producer_ready: Some(ready),
        });
    }

    /// Returns whether the client was an attached producer. Its later sends are ignored.
    pub(super) fn remove_producer(&mut self, client: &Client) -> bool {
        client.enter(ClientState::Closed);
        self.unseat_producer(client)
    }

    /// The same, for a producer that has yet to be told.
    pub(super) fn unseat_producer(&mut self, client: &Client) -> bool {
        self.producers.waiting.retain(|waiting| waiting.client.key != client.key);
        let Some(producer) = self.producers.attached.remove(&client.key) else { return false };
        self.producers.names.remove(&producer.name);
        self.upkeep.used_ms = self.now.wall_ms;
        while self.producers.attached.is_empty()
            && let Some(next) = self.producers.waiting.pop_front()
        {
            self.seat(next);
        }
        true
    }

    /// Sends every producer away, after the receipts that it is owed. Those not yet told that they are in get `error`.
    pub(super) fn dismiss_producers(&mut self, error: &Error) {
        let Producers { attached, waiting, .. } = std::mem::take(&mut self.producers);
        for Producer { client, request_id, .. } in attached.into_values().chain(waiting) {
            match client.state() {
                ClientState::Open => self.after_receipts(None, move |_| client.send_away_producer()),
                ClientState::Opening => client.refuse(request_id, error.clone()),
                ClientState::Closed => {}
            }
        }
    }
}
