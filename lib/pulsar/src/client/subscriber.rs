//! The task behind one partition of a consumer or reader.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use geminga_model::TopicName;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::connection::{Connection, Route, unexpected};
use super::message::open_entry;
use super::{Backoff, Client, ConsumerOptions, Error, Message, MessageId};
use crate::proto::command_subscribe::{InitialPosition, SubType};
use crate::proto::{CommandCloseConsumer, CommandFlow, CommandGetLastMessageId, CommandSubscribe};
use crate::{Command, Summary};

type Deliveries = mpsc::Sender<Result<Message, Error>>;

/// Where a partition's consumer is attached just now. Requests use it directly, so they never wait behind messages.
pub(super) struct Attachment {
    pub id: u64,
    partition: u32,
    connection: Mutex<Option<Arc<Connection>>>,
}

impl Attachment {
    pub fn connection(&self) -> Result<Arc<Connection>, Error> {
        self.connection.lock().clone().ok_or_else(|| Error::Unavailable("the consumer is reconnecting".to_owned()))
    }

    /// The partition's last entry, and the one after which the subscription goes on.
    pub async fn positions(&self) -> Result<(MessageId, Option<MessageId>), Error> {
        let id = |id| MessageId::of_entry(self.partition, &id);
        let ask = |request_id| CommandGetLastMessageId { consumer_id: self.id, request_id };
        match self.connection()?.request(ask).await? {
            Command::GetLastMessageIdResponse(reply) => {
                Ok((id(reply.last_message_id), reply.consumer_mark_delete_position.map(id)))
            }
            other => Err(unexpected(&other)),
        }
    }

    /// Failure is harmless: a broker forgets a consumer with its connection.
    pub async fn detach(&self) {
        let Some(connection) = self.connection.lock().take() else { return };
        let close = |request_id| CommandCloseConsumer { consumer_id: self.id, request_id, ..Default::default() };
        let _ = connection.request(close).await;
    }
}

pub(super) struct Attached {
    route: Route,
    subscribed_at: Instant,
    /// The entry after which a reader goes on.
    after: Option<MessageId>,
}

pub(super) struct Subscriber {
    pub attachment: Arc<Attachment>,
    client: Client,
    topic: TopicName,
    options: ConsumerOptions,
    /// The last entry that a reader has passed.
    passed: Option<MessageId>,
    backoff: Backoff,
}

impl Subscriber {
    pub fn new(client: Client, topic: TopicName, partition: u32, options: ConsumerOptions) -> Self {
        let attachment = Arc::new(Attachment { id: super::next_id(), partition, connection: Mutex::default() });
        Self { attachment, backoff: client.backoff(), client, topic, options, passed: None }
    }

    fn is_reader(&self) -> bool {
        self.options.subscription.is_none()
    }

    pub async fn attach(&self) -> Result<Attached, Error> {
        // Twice the permits, and room for a close: Pulsar only estimates what an entry costs before reading it.
        let max_frames = 2 * usize::from(self.options.queue_messages) + 2;
        let route = self.client.owner(&self.topic).await?.route(self.attachment.id, max_frames);
        let subscribed_at = Instant::now();
        let reply = route.connection.request(|request_id| self.subscription(request_id)).await;
        *self.attachment.connection.lock() = Some(route.connection.clone());
        let after = match reply {
            // "Latest" must keep its meaning if the reader reconnects before its first message.
            Ok(_) if self.is_reader() && self.passed.is_none() && self.options.start == InitialPosition::Latest => {
                self.attachment.positions().await.map(|(_, after)| after)
            }
            reply => reply.map(|_| self.passed),
        };
        if after.is_err() {
            self.attachment.detach().await;
        }
        Ok(Attached { route, subscribed_at, after: after? })
    }

    fn subscription(&self, request_id: u64) -> CommandSubscribe {
        let edge = if self.options.start == InitialPosition::Earliest { -1 } else { i64::MAX };
        let start = self.passed.unwrap_or(MessageId { ledger: edge, entry: edge, ..Default::default() });
        let reader_name = || format!("reader-{:016x}", rand::random::<u64>());
        CommandSubscribe {
            topic: self.topic.to_string(),
            subscription: self.options.subscription.clone().unwrap_or_else(reader_name),
            sub_type: if self.is_reader() { SubType::Exclusive } else { self.options.kind }.into(),
            consumer_id: self.attachment.id,
            request_id,
            consumer_name: Some(format!("geminga-{}-{}", std::process::id(), self.attachment.id)),
            durable: Some(!self.is_reader()),
            start_message_id: self.is_reader().then(|| start.entry_on_wire()),
            initial_position: Some(self.options.start.into()),
            replicate_subscription_state: self.options.is_replicated.then_some(true),
            ..Default::default()
        }
    }

    pub async fn run(mut self, mut attached: Attached, deliveries: Deliveries) {
        loop {
            let Err(cause) = self.deliver(attached, &deliveries).await;
            tracing::debug!("the consumer on {} reconnects: {cause}", self.topic);
            self.attachment.detach().await;
            attached = loop {
                self.backoff.wait().await;
                match self.attach().await {
                    Ok(attached) => break attached,
                    Err(Error::Unavailable(cause)) => tracing::debug!("the consumer on {} waits: {cause}", self.topic),
                    Err(refusal) => return drop(deliveries.send(Err(refusal)).await),
                }
            };
        }
    }

    async fn deliver(&mut self, attached: Attached, deliveries: &Deliveries) -> Result<Infallible, Error> {
        let Attached { mut route, subscribed_at, after } = attached;
        self.passed = after;
        let queue_messages = u32::from(self.options.queue_messages);
        let mut owed_permits = queue_messages;
        loop {
            if owed_permits > queue_messages / 2 {
                let flow = CommandFlow { consumer_id: self.attachment.id, message_permits: owed_permits };
                route.connection.send(flow, Bytes::new()).await?;
                owed_permits = 0;
            }
            let frame = route.next().await?;
            let Command::Message(delivery) = frame.command else {
                return Err(Error::Unavailable("the broker sent the consumer away".to_owned()));
            };
            self.backoff.reset();
            let id = MessageId::of_entry(self.attachment.partition, &delivery.message_id);
            let (messages, permits) = match open_entry(id, &delivery, frame.payload.clone(), subscribed_at) {
                Ok((messages, permits)) => (messages.into_iter().map(Ok).collect(), permits),
                Err(unreadable) => {
                    let entry = frame.payload.and_then(|payload| payload.checked().ok()).unwrap_or_default();
                    let charged = Summary::of(&entry).ok().and_then(|summary| summary.batch_size);
                    (vec![Err(unreadable)], charged.unwrap_or(1))
                }
            };
            owed_permits += permits;
            // A broker starts a reader at the entry that it names, not after it.
            if after != Some(id) {
                for message in messages {
                    // The receiver goes only with the consumer, which ends this task too.
                    let _ = deliveries.send(message).await;
                }
            }
            self.passed = self.is_reader().then_some(id);
        }
    }
}
