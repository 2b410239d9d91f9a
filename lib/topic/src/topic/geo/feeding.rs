//! Taking another region's entries, each once: a replicator attaches, and sends parcels.

use std::sync::Arc;

use geminga_model::check_subscription;
use geminga_pulsar::proto::{CommandProducer, CommandProducerSuccess, CommandSendError, CommandSendReceipt};
use geminga_pulsar::{Payload, split};
use prost::Message as _;

use super::Topic;
use crate::geo::Feeder;
use crate::promise::{Owed, Promise};
use crate::rate::Rate;
use crate::request::Message;
use crate::topic::Pending;
use crate::{Client, ClientState, Error, Hello, MessageId, Parcel, Publish};

/// Topics that have fed this one. One whose entries are all forgotten makes room.
const MAX_ORIGINS: usize = 64;
/// Far above any count of entries, and far from an overflow.
const MAX_ORDINAL: u64 = 1 << 62;

impl Topic {
    pub(in crate::topic) fn add_feeder(&mut self, client: Arc<Client>, command: &CommandProducer) {
        let (request_id, producer_name) = (command.request_id, command.producer_name().to_owned());
        let hello = match self.admit_feeder(command) {
            Ok(hello) => hello,
            Err(error) => return client.refuse(request_id, error),
        };
        let (origin, region): (_, Arc<str>) = (hello.origin, hello.region.into());
        self.dismiss_feeders(|feeder| feeder.origin == origin);
        self.geo
            .arrivals
            .retain(|known, _| self.geo.feeders.values().any(|it| it.region == *known) || *known == region);
        self.geo.arrivals.entry(region.clone()).or_insert_with(|| Rate::new(self.now.instant));
        self.geo.feeders.insert(client.key, Feeder { client: client.clone(), origin, region });
        let promise = Promise::new(&client, request_id, Owed::Attachment);
        // No replica is stored before the topic's record says to look for them.
        self.after_save(Some(&client), move |topic| {
            let client = promise.hand_back();
            if !topic.geo.feeders.contains_key(&client.key) {
                return client.refuse(request_id, Error::Unloading);
            }
            let (mark, obstacle) = (topic.geo.record.marks.get(&origin).copied(), topic.room_for_replicas().err());
            let hello = Hello { mark, obstacle: obstacle.map(|it| it.to_string()), ..topic.hello() };
            let schema_version = Some(hello.to_answer());
            client.enter(ClientState::Open);
            client.outbox.send(CommandProducerSuccess {
                request_id,
                producer_name,
                schema_version,
                ..Default::default()
            });
        });
    }

    fn admit_feeder(&mut self, command: &CommandProducer) -> Result<Hello, Error> {
        self.require_storage()?;
        let hello =
            Hello::asked(command).ok_or_else(|| Error::not_allowed("the replicator's greeting is malformed"))?;
        if self.ending.is_some() {
            return Err(Error::Unloading);
        }
        let (geo, cluster_number) = (&mut self.geo, self.config.replication.cluster_number);
        geo.take_origin(cluster_number, self.now.wall_ms, false);
        geo.meet(&hello, cluster_number).map_err(Error::not_allowed)?;
        if geo.record.marks.len() >= MAX_ORIGINS && !geo.record.marks.contains_key(&hello.origin) {
            let spent = geo.record.marks.keys().copied().find(|&origin| !geo.lineage.knows(origin));
            let full = || Error::not_allowed(format!("the topic has entries of {MAX_ORIGINS} other topics already"));
            geo.record.marks.remove(&spent.ok_or_else(full)?);
        }
        if geo.feeders.len() >= MAX_ORIGINS {
            return Err(Error::not_allowed(format!("the topic has {MAX_ORIGINS} replicators already")));
        }
        Ok(hello)
    }

    fn room_for_replicas(&self) -> Result<(), Error> {
        if self.state.terminated {
            return Err(Error::not_allowed("the topic has been terminated there"));
        }
        // What this region has yet to send does not count, or two full regions would wait for each other.
        self.check_quotas_from(self.subscriptions_floor().unwrap_or(self.log.segments.end().entries))
    }

    /// Has these replicators connect again. Those that have not been welcomed yet are refused in their turn.
    pub(in crate::topic) fn dismiss_feeders(&mut self, is_meant: impl Fn(&Feeder) -> bool) {
        self.geo.feeders.retain(|_, feeder| {
            if is_meant(feeder) && feeder.client.state() == ClientState::Open {
                feeder.client.send_away_producer();
            }
            !is_meant(feeder)
        });
    }

    /// Gaps between ordinals are usual, so nothing may be taken after a parcel that was not.
    pub(in crate::topic) fn feed(&mut self, client: Arc<Client>, publish: Publish) {
        let Publish { sequence_id, message, charge, .. } = publish;
        let parcel = match message.and_then(|message| self.take_replicas(&client, &message)) {
            Ok(parcel) => parcel,
            Err(error) => {
                let (producer_id, message) = (client.id, error.to_string());
                client.outbox.send(CommandSendError { producer_id, sequence_id, error: error.code().into(), message });
                return self.dismiss_feeders(|feeder| feeder.client.key == client.key);
            }
        };
        let waiter = client.clone();
        self.after_receipts(Some(&waiter), move |topic| {
            let (wants_save, waiter) = (parcel.wants_save, client.clone());
            topic.follow(&client, parcel);
            let answer = move |_: &mut Self| {
                let (producer_id, message_id) = (client.id, Some(MessageId::EARLIEST.into()));
                client.outbox.send(CommandSendReceipt { producer_id, sequence_id, message_id, ..Default::default() });
                drop(charge);
            };
            if wants_save { topic.after_save(Some(&waiter), answer) } else { answer(topic) }
        });
    }

    /// Gives the log the entries of a parcel that it has not had, and returns the rest of the parcel.
    fn take_replicas(&mut self, client: &Arc<Client>, message: &Message) -> Result<Parcel, Error> {
        let malformed =
            |cause: &dyn ToString| Error::not_allowed(format!("a parcel is malformed: {}", cause.to_string()));
        let (_, body) = split(&message.payload).map_err(|cause| malformed(&cause))?;
        let mut parcel = Parcel::decode(body).map_err(|cause| malformed(&cause))?;
        check_news(&parcel).map_err(|cause| malformed(&cause))?;
        let feeder = self.geo.feeders.get(&client.key).filter(|_| self.ending.is_none()).ok_or(Error::Unloading)?;
        let (origin, region) = (feeder.origin, feeder.region.clone());
        if !parcel.replicas.is_empty() {
            self.room_for_replicas()?;
            if self.is_short_of_memory() {
                return Err(Error::Unavailable("the topic cannot store messages there just now".into()));
            }
        }
        let producer: Arc<str> = format!("replicator of {region}").into();
        for replica in std::mem::take(&mut parcel.replicas) {
            let stored = self.geo.next_of(origin);
            let next = self.geo.accepted.entry(origin).or_insert(stored);
            if replica.ordinal >= MAX_ORDINAL {
                return Err(malformed(&"an ordinal is too large"));
            } else if replica.ordinal < *next {
                self.env.traffic.duplicates.inc();
                continue;
            }
            let message = Message::check(Payload::from(replica.payload))?;
            *next = replica.ordinal + 1;
            if let Some(arrivals) = self.geo.arrivals.get_mut(&region) {
                arrivals.record(message.batch_size.max(1).into(), message.payload.len() as u64, self.now.instant);
            }
            let fate = self.append(producer.clone(), message, (origin, replica.ordinal));
            self.pending.push_back(Pending::Replica { client: client.clone(), fate });
        }
        Ok(parcel)
    }
}

/// Bounds what will be stored of a parcel's news.
fn check_news(parcel: &Parcel) -> Result<(), String> {
    let mut names = parcel.deleted.keys().chain(parcel.progress.iter().map(|progress| &progress.name));
    names.try_for_each(|name| check_subscription(name)).map_err(|invalid| invalid.0)?;
    let is_bounded = parcel.progress.iter().all(|progress| progress.start.len() <= 2 * MAX_ORIGINS);
    is_bounded.then_some(()).ok_or_else(|| "a subscription starts in too many origins".into())
}
