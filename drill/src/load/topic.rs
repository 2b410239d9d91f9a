//! The clients of one topic, each writing down what it sees.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::OptionFuture;
use geminga_model::TopicName;
use geminga_node::CancellationToken;
use geminga_pulsar::client::{self, Client, Consumer, ConsumerOptions, Message, Outgoing, Producer};
use geminga_pulsar::proto::command_subscribe::InitialPosition;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::payload::Payloads;
use crate::check::history::{Delivery, Mark, Read, Receipt, TopicHistory};

/// Per producer, the messages that may await a receipt.
pub(super) const MAX_UNANSWERED_MESSAGES: usize = 4096;
/// Acknowledgements are gathered for this long, as the official clients do.
const ACK_GROUPING: Duration = Duration::from_millis(100);
const MAX_IDS_PER_ACK: usize = 1000;

pub(super) struct Topic {
    pub name: TopicName,
    pub payloads: Payloads,
    pub history: Mutex<TopicHistory>,
}

/// When a producer sends.
pub(super) struct Pace {
    pub epoch: Instant,
    pub first: Duration,
    pub interval: Duration,
    pub max_messages: usize,
    /// Of its first message. A name that moves to another region counts on.
    pub first_sequence_id: usize,
    pub stop: CancellationToken,
}

pub(super) fn from_the_start(subscription: Option<&str>) -> ConsumerOptions {
    let subscription = subscription.map(str::to_owned);
    ConsumerOptions { subscription, start: InitialPosition::Earliest, ..Default::default() }
}

impl Topic {
    pub fn fail(&self, what: &str, cause: impl std::fmt::Display) {
        self.history.lock().failure.get_or_insert_with(|| format!("{what} {}: {cause}", self.name));
    }

    /// Writes down the time of a producer's next message, and gives its number, unless the producer has been stopped.
    pub async fn next_due(&self, index: usize, pace: &Pace) -> Result<Option<usize>, client::Error> {
        let sequence = self.history.lock().producers[index].sent_at.len();
        if sequence == pace.max_messages {
            return Err(client::Error::Invalid("the history is full; lower the rate, or shorten the scenario".into()));
        }
        let due = pace.epoch + pace.first + pace.interval * sequence as u32;
        let is_due = pace.stop.run_until_cancelled(tokio::time::sleep_until(due.into())).await.is_some();
        if is_due {
            self.history.lock().producers[index].sent_at.push(pace.epoch.elapsed());
        }
        Ok(is_due.then_some(sequence))
    }

    /// Returns once it has been stopped and every message has its receipt.
    pub async fn produce(self: Arc<Self>, index: usize, mut producer: Producer, pace: Pace) {
        let (awaited, mut receipts) = mpsc::channel(MAX_UNANSWERED_MESSAGES);
        let sending = async {
            let awaited = awaited;
            while let Some(sequence) = self.next_due(index, &pace).await? {
                let value = self.payloads.make(Mark { producer: index, sequence });
                let sequence_id = Some((pace.first_sequence_id + sequence) as u64);
                let receipt = producer.send(Outgoing { value, sequence_id, ..Default::default() }).await;
                // Recording ends early only with an error, which ends this too.
                let _ = awaited.send(receipt).await;
            }
            Ok::<_, client::Error>(())
        };
        let recording = async {
            while let Some(receipt) = receipts.recv().await {
                let id = receipt.await?;
                self.history.lock().producers[index].receipts.push(Receipt { at: pace.epoch.elapsed(), id });
            }
            Ok(())
        };
        match tokio::try_join!(sending, recording) {
            Ok(_) => producer.close().await,
            Err(cause) => self.fail("a producer stopped on", cause),
        }
    }

    /// Receives, and acknowledges with receipts, until it is dropped or told to `leave`.
    pub async fn consume(self: Arc<Self>, mut consumer: Consumer, epoch: Instant, leave: CancellationToken) {
        // Deliveries from this index on have not been acknowledged yet.
        let mut unacknowledged = self.history.lock().deliveries.len();
        let mut acknowledging = None;
        loop {
            if acknowledging.is_none() {
                let history = self.history.lock();
                let range = unacknowledged..history.deliveries.len().min(unacknowledged + MAX_IDS_PER_ACK);
                if !range.is_empty() {
                    let receipt =
                        consumer.acknowledge(history.deliveries[range.clone()].iter().map(|d| d.read.id).collect());
                    unacknowledged = range.end;
                    let topic = self.clone();
                    acknowledging = Some(Box::pin(async move {
                        if receipt.await.is_ok() {
                            let at = Some(epoch.elapsed());
                            topic.history.lock().deliveries[range.clone()]
                                .iter_mut()
                                .for_each(|d| d.ack_receipt_at = at);
                        }
                        if range.len() < MAX_IDS_PER_ACK {
                            tokio::time::sleep(ACK_GROUPING).await;
                        }
                    }));
                }
            }
            tokio::select! {
                () = leave.cancelled() => return consumer.close().await,
                Some(()) = OptionFuture::from(acknowledging.as_mut()) => acknowledging = None,
                received = consumer.receive() => {
                    let subscribed_at = received.as_ref().map_or(epoch, |message| message.subscribed_at) - epoch;
                    let read = match self.read(received) {
                        Ok(read) => read,
                        Err(cause) => return self.fail("the consumer stopped on", cause),
                    };
                    let delivery = Delivery { read, at: epoch.elapsed(), subscribed_at, ack_receipt_at: None };
                    self.history.lock().deliveries.push(delivery);
                }
            }
        }
    }

    /// Reads the topic from its start to the end that the broker states.
    pub async fn drain(&self, client: &Client) -> Result<(), client::Error> {
        self.history.lock().stored.clear();
        let mut reader = client.consumer(&self.name, from_the_start(None)).await?;
        let mut has_more = true;
        if let Some(&last) = reader.last_entries().await?.first() {
            while has_more {
                let read = self.read(reader.receive().await)?;
                self.history.lock().stored.push(read);
                has_more = read.id.whole_entry() < last || read.id.batch.is_some_and(|(index, size)| index + 1 < size);
            }
        }
        reader.close().await;
        Ok(())
    }

    pub fn read(&self, received: Result<Message, client::Error>) -> Result<Read, client::Error> {
        match received {
            Ok(message) => Ok(Read { id: message.id, mark: self.payloads.read(&message.value) }),
            Err(client::Error::Unreadable { id, .. }) => Ok(Read { id, mark: None }),
            Err(error) => Err(error),
        }
    }
}
