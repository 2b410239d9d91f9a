//! A load in Kafka's protocol: each stream topic has one partition, which producers in different zones share.

mod client;
mod producer;
mod reader;
mod wire;

use std::time::Instant;

pub(crate) use client::KafkaClient;
use futures::{StreamExt, TryStreamExt, stream};
use geminga_model::TopicName;
use geminga_pulsar::client::MessageId;
use producer::Producer;

use super::{CONCURRENT_TOPICS, Load, SETTLE_TIMEOUT, persevering};
use crate::check::history::ProducerHistory;
use crate::scenario::Wal;
use crate::{Error, LoadShape};

/// An offset, as the checker knows ids.
fn id_of(offset: i64) -> MessageId {
    MessageId { entry: offset, ..MessageId::default() }
}

impl Load {
    /// Makes the topics too. There is a client for each zone.
    pub async fn start_kafka(shape: &LoadShape, names: &[TopicName], clients: Vec<KafkaClient>) -> Result<Self, Error> {
        let wal_of = |index: usize| shape.wals[index % shape.wals.len()];
        let client_of = |index: usize| &clients[index % clients.len()];
        let opening = names.iter().enumerate().map(async |(index, name)| {
            let open = || async move {
                client_of(index).create(name, wal_of(index)).await?;
                let enrolling = (0..shape.producers_per_topic).map(|n| client_of(index + n).enrol(name));
                futures::future::try_join_all(enrolling).await
            };
            persevering(Instant::now() + SETTLE_TIMEOUT, open).await.map_err(Error::cannot(format!("open {name}")))
        });
        let enrolled: Vec<_> = stream::iter(opening).buffered(CONCURRENT_TOPICS).try_collect().await?;

        let mut load = Self::idle(shape, names, Vec::new());
        let zones = Vec::from_iter(clients.iter().map(|client| client.zone.clone()));
        for (place, (topic, ids)) in load.topics.iter().zip(enrolled).enumerate() {
            let mut history = topic.history.lock();
            history.has_offsets = true;
            for (index, id_and_epoch) in ids.into_iter().enumerate() {
                let (client, needs_store) = (client_of(place + index).clone(), wal_of(place) == Wal::Objects);
                history.producers.push(ProducerHistory {
                    zone: client.zone.clone(),
                    needs_store,
                    ..Default::default()
                });
                let producer = Producer { topic: topic.clone(), index, id_and_epoch, client, zones: zones.clone() };
                let pace = load.next_pace(load.epoch.elapsed(), 0);
                load.producers.spawn(producer.run(pace));
            }
            load.consumers
                .spawn(topic.clone().follow(client_of(place + shape.producers_per_topic).clone(), load.epoch));
        }
        load.kafka = clients;
        Ok(load)
    }

    pub fn is_kafka(&self) -> bool {
        !self.kafka.is_empty()
    }
}
