//! A consumer's or reader's handle.

use std::sync::Arc;

use futures::future::try_join_all;
use geminga_model::TopicName;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::connection::unexpected;
use super::message::acknowledging;
use super::subscriber::{Attachment, Subscriber};
use super::{Client, Error, Message, MessageId};
use crate::Command;
use crate::proto::CommandAck;
use crate::proto::command_subscribe::{InitialPosition, SubType};

#[derive(Clone, Debug)]
pub struct ConsumerOptions {
    /// Without a subscription this is a reader: it leaves nothing on the broker, and needs no acknowledgements.
    pub subscription: Option<String>,
    /// A reader is always exclusive.
    pub kind: SubType,
    /// Where a reader or a new subscription starts.
    pub start: InitialPosition,
    /// Per partition, the messages that the broker may send ahead. With 0 it sends none.
    pub queue_messages: u16,
    /// Whether the subscription's progress follows it to the regions that its topic is linked with.
    pub is_replicated: bool,
}

impl Default for ConsumerOptions {
    fn default() -> Self {
        Self {
            subscription: None,
            kind: SubType::Exclusive,
            start: InitialPosition::Latest,
            queue_messages: 1000,
            is_replicated: false,
        }
    }
}

/// Receives from every partition of a topic. After a lost connection a subscription gets again what it has not
/// acknowledged, and a reader goes on where it was.
pub struct Consumer {
    messages: mpsc::Receiver<Result<Message, Error>>,
    partitions: Arc<[Arc<Attachment>]>,
    tasks: JoinSet<()>,
}

impl Client {
    /// Returns once every partition has accepted the consumer.
    pub async fn consumer(&self, topic: &TopicName, options: ConsumerOptions) -> Result<Consumer, Error> {
        let (sender, messages) = mpsc::channel(options.queue_messages.max(1).into());
        let (mut partitions, mut tasks) = (Vec::new(), JoinSet::new());
        for (index, topic) in (0..).zip(self.partitions(topic).await?) {
            let subscriber = Subscriber::new(self.clone(), topic, index, options.clone());
            let attached = self.retrying(|| subscriber.attach()).await?;
            partitions.push(subscriber.attachment.clone());
            tasks.spawn(subscriber.run(attached, sender.clone()));
        }
        Ok(Consumer { messages, partitions: partitions.into(), tasks })
    }
}

impl Consumer {
    /// The next message. Safe to cancel. After any error but [`Error::Unreadable`] the consumer is of no more use.
    pub async fn receive(&mut self) -> Result<Message, Error> {
        self.messages.recv().await.unwrap_or_else(|| Err(Error::Invalid("the consumer has stopped".to_owned())))
    }

    /// Whether [`Self::receive`] would return at once.
    pub fn has_waiting(&self) -> bool {
        !self.messages.is_empty()
    }

    /// Acknowledges messages, and resolves with the broker's receipt. It is not retried: a message whose
    /// acknowledgement failed may come again.
    pub fn acknowledge(&self, mut ids: Vec<MessageId>) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        let partitions = self.partitions.clone();
        async move {
            ids.sort_unstable();
            let mut receipts = Vec::new();
            for ids in ids.chunk_by(|a, b| a.partition == b.partition) {
                let foreign = || Error::Invalid(format!("message {} is not from this consumer", ids[0]));
                receipts.push(acknowledge(partitions.get(ids[0].partition as usize).ok_or_else(foreign)?, ids));
            }
            try_join_all(receipts).await.map(drop)
        }
    }

    /// The last entry of each partition that has any.
    pub async fn last_entries(&self) -> Result<Vec<MessageId>, Error> {
        let lasts = try_join_all(self.partitions.iter().map(|partition| partition.positions())).await?;
        Ok(lasts.into_iter().map(|(last, _)| last).filter(|last| last.entry >= 0).collect())
    }

    /// Leaves the subscription to other consumers, without waiting for the connection to close.
    pub async fn close(mut self) {
        self.tasks.shutdown().await;
        futures::future::join_all(self.partitions.iter().map(|partition| partition.detach())).await;
    }
}

async fn acknowledge(partition: &Attachment, ids: &[MessageId]) -> Result<(), Error> {
    let message_id = acknowledging(ids);
    let ack = |id| CommandAck { consumer_id: partition.id, message_id, request_id: Some(id), ..Default::default() };
    match partition.connection()?.request(ack).await? {
        Command::AckResponse(reply) if reply.error.is_none() && reply.message().is_empty() => Ok(()),
        Command::AckResponse(reply) => {
            Err(Error::from_broker(reply.error.unwrap_or_default(), reply.message.unwrap_or_default()))
        }
        other => Err(unexpected(&other)),
    }
}
