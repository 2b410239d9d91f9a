//! One attachment of a producer, for a caller that does its own batching and resending.

use std::sync::Arc;

use bytes::Bytes;
use geminga_model::TopicName;

use super::connection::{Connection, Route, unexpected};
use super::{Client, Error};
use crate::Command;
use crate::proto::{
    CommandCloseProducer, CommandGetOrCreateSchema, CommandProducer, CommandSend, KeyValue, MessageMetadata, Schema,
};
use crate::wire::payload::join_with;

/// Dropping it closes the producer.
pub struct Pipe {
    connection: Arc<Connection>,
    id: u64,
    topic: String,
    next_sequence_id: u64,
    /// What the broker answered in the place of a schema version.
    pub welcome: Bytes,
}

/// The answers to a pipe's sends.
pub struct Receipts(Route);

impl Client {
    /// Tries once. No more than `max_sends` may be left without a receipt.
    pub async fn pipe(
        &self,
        topic: &TopicName,
        metadata: KeyValue,
        max_sends: usize,
    ) -> Result<(Pipe, Receipts), Error> {
        let (id, connection) = (super::next_id(), self.owner(topic).await?);
        let route = connection.clone().route(id, 2 * max_sends + 2);
        let mut pipe = Pipe { connection, id, topic: topic.to_string(), next_sequence_id: 0, welcome: Bytes::new() };
        let request = |request_id| CommandProducer {
            topic: topic.to_string(),
            producer_id: id,
            request_id,
            metadata: vec![metadata],
            ..Default::default()
        };
        match pipe.connection.request(request).await? {
            Command::ProducerSuccess(reply) => pipe.welcome = reply.schema_version.unwrap_or_default(),
            other => return Err(unexpected(&other)),
        }
        Ok((pipe, Receipts(route)))
    }
}

impl Pipe {
    pub fn max_message_bytes(&self) -> usize {
        self.connection.max_message_bytes
    }

    /// Sends a body as one message. Sequence ids count from 0.
    pub async fn send(&mut self, body: &impl prost::Message) -> Result<(), Error> {
        let (producer_id, sequence_id) = (self.id, self.next_sequence_id);
        self.next_sequence_id += 1;
        let metadata = MessageMetadata { sequence_id, ..Default::default() };
        let entry = join_with(&metadata, body.encoded_len(), |out| body.encode_raw(out));
        self.connection.send(CommandSend { producer_id, sequence_id, ..Default::default() }, entry).await
    }

    /// The version that a schema has on the topic, which gets it if need be.
    pub async fn schema_version(&self, schema: Schema) -> Result<Bytes, Error> {
        let request = |request_id| CommandGetOrCreateSchema {
            request_id,
            topic: self.topic.clone(),
            schema,
            ..Default::default()
        };
        match self.connection.request(request).await? {
            Command::GetOrCreateSchemaResponse(reply) => match reply.error_code {
                Some(code) => Err(Error::from_broker(code, reply.error_message.unwrap_or_default())),
                None => Ok(reply.schema_version.unwrap_or_default()),
            },
            other => Err(unexpected(&other)),
        }
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        let (connection, producer_id) = (self.connection.clone(), self.id);
        let close = move |request_id| CommandCloseProducer { producer_id, request_id, ..Default::default() };
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { connection.request(close).await });
        }
    }
}

impl Receipts {
    /// The sequence id of the next receipt. After an error, nothing more is taken from the pipe.
    pub async fn next(&mut self) -> Result<u64, Error> {
        match self.0.next().await?.command {
            Command::SendReceipt(receipt) => Ok(receipt.sequence_id),
            Command::SendError(error) => Err(Error::from_broker(error.error, error.message)),
            _ => Err(Error::Unavailable("the broker has closed the producer".into())),
        }
    }
}
