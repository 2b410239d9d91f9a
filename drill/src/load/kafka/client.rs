//! The Kafka client of one zone: it signs in to a topic's namespace, and finds the broker for its only partition.

use geminga_model::TopicName;
use geminga_node::Dialer;
use geminga_pulsar::client::Error;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    self, CreateTopicsRequest, InitProducerIdRequest, MetadataRequest, SaslAuthenticateRequest, SaslHandshakeRequest,
};
use rand::seq::IndexedRandom;

use super::wire::{Connection, check, invalid};
use crate::scenario::Wal;

const WAL_SETTING: &str = "geminga.wal";
pub(super) const REQUEST_TIMEOUT_MS: i32 = 30_000;

#[derive(Clone)]
pub(crate) struct KafkaClient {
    /// The zone that it tells brokers it is in.
    pub zone: String,
    pub dialer: Dialer,
    pub bootstrap: Vec<String>,
}

pub(super) fn on_wire(topic: &TopicName) -> messages::TopicName {
    messages::TopicName(topic.local().to_owned().into())
}

/// The answer about the one topic, or the one partition, that was asked about.
pub(super) fn only<T>(answers: Vec<T>) -> Result<T, Error> {
    <[T; 1]>::try_from(answers).map(|[answer]| answer).map_err(|all| invalid(format!("{} answers for one", all.len())))
}

impl KafkaClient {
    async fn sign_in(&self, address: &str, topic: &TopicName) -> Result<Connection, Error> {
        let mut connection = Connection::open(&self.dialer, address, format!("drill,zone_id={}", self.zone)).await?;
        check(connection.call(&SaslHandshakeRequest::default().with_mechanism("PLAIN".into()), 1).await?.error_code)?;
        let token = self.dialer.token().map_or_else(|| "none".to_owned(), |token| token.to_string());
        let login = format!("\0{}\0token:{token}", topic.namespace());
        check(connection.call(&SaslAuthenticateRequest::default().with_auth_bytes(login.into()), 1).await?.error_code)?;
        Ok(connection)
    }

    pub(super) async fn leader(&self, topic: &TopicName) -> Result<Connection, Error> {
        let first =
            self.bootstrap.choose(&mut rand::rng()).ok_or_else(|| invalid("no node speaks Kafka's protocol"))?;
        let wanted = MetadataRequestTopic::default().with_name(Some(on_wire(topic)));
        let request = MetadataRequest::default().with_topics(Some(vec![wanted])).with_allow_auto_topic_creation(false);
        let metadata = self.sign_in(first, topic).await?.call(&request, 9).await?;
        let found = only(metadata.topics)?;
        // Until the topic has been made, any broker will do.
        let broker = if found.error_code == ResponseError::UnknownTopicOrPartition.code() {
            metadata.brokers.first()
        } else {
            check(found.error_code)?;
            let leader = only(found.partitions)?.leader_id;
            metadata.brokers.iter().find(|broker| broker.node_id == leader)
        };
        let broker = broker.ok_or_else(|| Error::Unavailable("the partition has no leader".to_owned()))?;
        self.sign_in(&format!("{}:{}", broker.host, broker.port), topic).await
    }

    pub(super) async fn create(&self, topic: &TopicName, wal: Wal) -> Result<(), Error> {
        let setting = CreatableTopicConfig::default().with_name(WAL_SETTING.into()).with_value(Some(wal.name().into()));
        let wanted = CreatableTopic::default()
            .with_name(on_wire(topic))
            .with_num_partitions(1)
            .with_replication_factor(-1)
            .with_configs(vec![setting]);
        let request = CreateTopicsRequest::default().with_topics(vec![wanted]).with_timeout_ms(REQUEST_TIMEOUT_MS);
        let code = only(self.leader(topic).await?.call(&request, 5).await?.topics)?.error_code;
        if code == ResponseError::TopicAlreadyExists.code() { Ok(()) } else { check(code) }
    }

    /// A new producer's id and epoch.
    pub(super) async fn enrol(&self, topic: &TopicName) -> Result<(i64, i16), Error> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let answer = self.leader(topic).await?.call(&request, 4).await?;
        check(answer.error_code).map(|()| (answer.producer_id.0, answer.producer_epoch))
    }
}
