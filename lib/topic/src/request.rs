//! What a producer or consumer asks of its topic.

use bytes::Bytes;
use geminga_pulsar::proto::{
    CommandAck, CommandAckResponse, CommandConsumerStatsResponse, CommandProducer,
    CommandRedeliverUnacknowledgedMessages, CommandSeek, CommandSend, CommandSubscribe, CommandUnsubscribe,
    MessageMetadata, ServerError,
};
use geminga_pulsar::{FrameError, Payload, Summary, join, split};

use crate::dedup::Sequence;
use crate::{Charge, Client, ClientState, Error, Pair};

#[derive(Debug)]
pub enum Request {
    /// With the version that the producer's schema has, empty if it has none.
    Producer(Box<CommandProducer>, Bytes),
    Send(Publish),
    Subscribe(Box<CommandSubscribe>),
    Flow {
        permits: u32,
    },
    Ack(Box<CommandAck>),
    Redeliver(CommandRedeliverUnacknowledgedMessages),
    Seek(Box<CommandSeek>),
    LastMessageId {
        request_id: u64,
    },
    ConsumerStats {
        request_id: u64,
    },
    Unsubscribe(CommandUnsubscribe),
    /// Detaches a producer or consumer. There is no request id when its connection has ended.
    Close {
        request_id: Option<u64>,
    },
}

impl Request {
    /// Answers a request that cannot be served, in the reply that its sender waits for.
    pub fn refuse(self, client: &Client, error: Error) {
        match self {
            Self::Producer(command, _) => client.refuse(command.request_id, error),
            Self::Subscribe(command) => client.refuse(command.request_id, error),
            Self::Ack(command) => answer_ack(client, command.request_id, Err(error)),
            Self::Seek(command) => client.answer(command.request_id, Err(error)),
            Self::LastMessageId { request_id } | Self::Unsubscribe(CommandUnsubscribe { request_id, .. }) => {
                client.answer(request_id, Err(error));
            }
            Self::ConsumerStats { request_id } => client.outbox.send(CommandConsumerStatsResponse {
                request_id,
                error_code: Some(error.code().into()),
                error_message: Some(error.to_string()),
                ..Default::default()
            }),
            Self::Close { request_id: Some(request_id) } => client.answer(request_id, Ok(())),
            Self::Send(_) if client.state() == ClientState::Open => client.send_away_producer(),
            Self::Send(_) | Self::Flow { .. } | Self::Redeliver(_) | Self::Close { request_id: None } => {}
        }
    }
}

/// Sends an ack's receipt, if it asked for one.
pub(crate) fn answer_ack(client: &Client, request_id: Option<u64>, result: Result<(), Error>) {
    if request_id.is_some() {
        let (error, message) = result.err().map(|error| (error.code().into(), error.to_string())).unzip();
        client.outbox.send(CommandAckResponse {
            consumer_id: client.id,
            request_id,
            error,
            message,
            ..Default::default()
        });
    }
}

/// One SEND, checked on its connection's task.
#[derive(Debug)]
pub struct Publish {
    pub(crate) sequence_id: u64,
    pub(crate) highest_sequence_id: u64,
    pub(crate) message: Result<Message, Error>,
    /// Released with the receipt.
    pub(crate) charge: Charge,
}

#[derive(Debug)]
pub(crate) struct Message {
    pub payload: Bytes,
    pub sequence: Sequence,
    pub published_ms: u64,
    /// 0 if it is not delayed.
    pub due_ms: u64,
    /// 0 if it is not a batch.
    pub batch_size: u32,
    pub is_chunk: bool,
    pub encrypted: bool,
}

impl Publish {
    pub fn new(command: &CommandSend, payload: Payload, charge: Charge) -> Self {
        let (sequence_id, highest_sequence_id) = (command.sequence_id, command.highest_sequence_id());
        Self { sequence_id, highest_sequence_id, message: Message::check(payload), charge }
    }

    /// What it counts for against a rate.
    pub(crate) fn cost(&self) -> Pair<u64> {
        self.message.as_ref().map_or([1, 0], |it| [it.batch_size.max(1).into(), it.payload.len() as u64])
    }
}

impl Message {
    /// Makes the payload name the producer that sent it, since replay reads the name from there. Few need changing.
    pub fn sign(self, producer: &str) -> Result<Self, Error> {
        if Summary::of(&self.payload).is_ok_and(|summary| summary.producer_name == producer.as_bytes()) {
            return Ok(self);
        }
        let (metadata, body) = split(&self.payload).map_err(malformed)?;
        Ok(Self { payload: join(&MessageMetadata { producer_name: producer.into(), ..metadata }, &body), ..self })
    }

    pub fn check(payload: Payload) -> Result<Self, Error> {
        let payload =
            payload.checked().map_err(|cause| Error::refused(ServerError::ChecksumError, cause.to_string()))?;
        let summary = Summary::of(&payload).map_err(malformed)?;
        if summary.has_transaction {
            return Err(Error::no_transactions());
        }
        if summary.marker_type.is_some() {
            return Err(Error::not_allowed("marker messages are not accepted from clients"));
        }
        Ok(Self {
            sequence: Sequence::of(&summary),
            published_ms: summary.publish_time,
            due_ms: due_ms(&summary),
            batch_size: summary.batch_size.unwrap_or(0),
            is_chunk: summary.chunk.is_some(),
            encrypted: summary.encrypted,
            payload,
        })
    }
}

fn malformed(cause: FrameError) -> Error {
    Error::not_allowed(format!("the message is malformed: {cause}"))
}

/// When a message may be delivered; 0 for at once.
pub(crate) fn due_ms(summary: &Summary<'_>) -> u64 {
    summary.deliver_at.map_or(0, |at| at.max(0) as u64)
}
