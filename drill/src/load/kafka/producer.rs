//! An idempotent producer, which sends a batch again, unchanged, until it has a receipt.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use bytes::BytesMut;
use geminga_pulsar::client::Error;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::records::{Compression, Record, RecordBatchEncoder, RecordEncodeOptions, TimestampType};
use tokio::sync::mpsc;

use super::client::{KafkaClient, REQUEST_TIMEOUT_MS, on_wire, only};
use super::id_of;
use super::wire::{Connection, check, invalid};
use crate::check::history::{Mark, Receipt};
use crate::load::POLL_INTERVAL;
use crate::load::topic::{MAX_UNANSWERED_MESSAGES, Pace, Topic};

const VERSION: i16 = 9;
/// As many as Kafka's own clients have.
const MAX_BATCHES_IN_FLIGHT: usize = 5;
const MAX_BATCH_BYTES: usize = 256 << 10;

pub(super) struct Producer {
    pub topic: Arc<Topic>,
    /// Among the topic's producers.
    pub index: usize,
    pub id_and_epoch: (i64, i16),
    pub client: KafkaClient,
    /// It takes the next of these after a broker has fallen silent, so that two brokers race with the same batches.
    pub zones: Vec<String>,
}

/// What has yet to get a receipt.
struct Backlog {
    /// The sequence numbers that are in no batch yet.
    waiting: mpsc::Receiver<usize>,
    /// Each request, and how many records it has.
    batches: VecDeque<(ProduceRequest, usize)>,
}

impl Producer {
    /// Returns once it has been stopped and every message has its receipt.
    pub async fn run(mut self, pace: Pace) {
        let (topic, index, (queue, waiting)) = (self.topic.clone(), self.index, mpsc::channel(MAX_UNANSWERED_MESSAGES));
        let sending = async {
            let queue = queue;
            while let Some(sequence) = topic.next_due(index, &pace).await? {
                _ = queue.send(sequence).await;
            }
            Ok(())
        };
        let backlog = Backlog { waiting, batches: VecDeque::new() };
        if let Err(cause) = tokio::try_join!(sending, self.deliver(backlog, pace.epoch)) {
            topic.fail("a producer stopped on", cause);
        }
    }

    async fn deliver(&mut self, mut backlog: Backlog, epoch: Instant) -> Result<(), Error> {
        loop {
            let outcome = match self.client.leader(&self.topic.name).await {
                Ok(mut connection) => {
                    let outcome = self.converse(&mut connection, &mut backlog, epoch).await;
                    if connection.fell_silent {
                        let later = self.zones.iter().skip_while(|zone| **zone != self.client.zone).skip(1);
                        self.client.zone = later.chain(&self.zones).next().cloned().unwrap_or_default();
                    }
                    outcome
                }
                Err(error) => Err(error),
            };
            match outcome {
                Err(Error::Unavailable(_)) => tokio::time::sleep(POLL_INTERVAL).await,
                outcome => return outcome,
            }
        }
    }

    /// It ends at the first refusal, so a batch that is called out of order is one whose forerunners all have receipts.
    async fn converse(&self, connection: &mut Connection, backlog: &mut Backlog, epoch: Instant) -> Result<(), Error> {
        let Backlog { waiting, batches } = backlog;
        for (request, _) in batches.iter() {
            connection.send(request, VERSION).await?;
        }
        let most = MAX_BATCH_BYTES.div_ceil(self.topic.payloads.size_bytes);
        loop {
            let mut sequences = Vec::new();
            tokio::select! {
                1.. = waiting.recv_many(&mut sequences, most), if batches.len() < MAX_BATCHES_IN_FLIGHT => {
                    let request = self.request(&sequences)?;
                    batches.push_back((request.clone(), sequences.len()));
                    connection.send(&request, VERSION).await?;
                }
                answer = connection.receive::<ProduceRequest>(), if !batches.is_empty() => {
                    let answer = only(only(answer?.responses)?.partition_responses)?;
                    let is_old = answer.error_code == ResponseError::DuplicateSequenceNumber.code();
                    let base = if is_old { None } else { Some(check(answer.error_code).map(|()| answer.base_offset)?) };
                    let records = batches.pop_front().map_or(0, |(_, records)| records as i64);
                    let receipt = |n| Receipt { at: epoch.elapsed(), id: base.map(|base| id_of(base + n)) };
                    self.topic.history.lock().producers[self.index].receipts.extend((0..records).map(receipt));
                }
                else => return Ok(()),
            }
        }
    }

    fn request(&self, sequences: &[usize]) -> Result<ProduceRequest, Error> {
        let timestamp = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
        let record = |(&sequence, offset): (&usize, i64)| Record {
            transactional: false,
            control: false,
            delete_horizon: false,
            partition_leader_epoch: -1,
            producer_id: self.id_and_epoch.0,
            producer_epoch: self.id_and_epoch.1,
            timestamp_type: TimestampType::Creation,
            offset,
            sequence: sequence as i32,
            timestamp,
            key: None,
            value: Some(self.topic.payloads.make(Mark { producer: self.index, sequence })),
            headers: Default::default(),
        };
        let (records, mut batch) = (Vec::from_iter(sequences.iter().zip(0..).map(record)), BytesMut::new());
        let options = RecordEncodeOptions { version: 2, compression: Compression::None };
        RecordBatchEncoder::encode(&mut batch, &records, &options).map_err(invalid)?;
        let partition = PartitionProduceData::default().with_records(Some(batch.freeze()));
        let topic =
            TopicProduceData::default().with_name(on_wire(&self.topic.name)).with_partition_data(vec![partition]);
        Ok(ProduceRequest::default().with_acks(-1).with_timeout_ms(REQUEST_TIMEOUT_MS).with_topic_data(vec![topic]))
    }
}
