//! Fetches a stream topic from its start: as it is written, and once more at the end.

use std::sync::Arc;
use std::time::Instant;

use geminga_pulsar::client::Error;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::records::RecordBatchDecoder;

use super::client::{KafkaClient, on_wire, only};
use super::id_of;
use super::wire::{Connection, check, invalid};
use crate::check::history::{Delivery, Read};
use crate::load::POLL_INTERVAL;
use crate::load::topic::Topic;

const MAX_WAIT_MS: i32 = 250;
const MAX_FETCH_BYTES: i32 = 1 << 20;

/// The offset after the last of these.
fn after(last: Option<&Read>) -> i64 {
    last.map_or(0, |read| read.id.entry + 1)
}

impl Topic {
    /// What there is from an offset on, and the log's end.
    async fn fetch(&self, connection: &mut Connection, from: i64) -> Result<(Vec<Read>, i64), Error> {
        let partition = FetchPartition::default().with_fetch_offset(from).with_partition_max_bytes(MAX_FETCH_BYTES);
        let topic = FetchTopic::default().with_topic(on_wire(&self.name)).with_partitions(vec![partition]);
        let request = FetchRequest::default().with_max_wait_ms(MAX_WAIT_MS).with_min_bytes(1).with_topics(vec![topic]);
        let answer = connection.call(&request, 12).await?;
        check(answer.error_code)?;
        let found = only(only(answer.responses)?.partitions)?;
        check(found.error_code)?;
        let batches = RecordBatchDecoder::decode_all(&mut found.records.unwrap_or_default()).map_err(invalid)?;
        let records = batches.into_iter().flat_map(|batch| batch.records).skip_while(|record| record.offset < from);
        let reads =
            records.map(|it| Read { id: id_of(it.offset), mark: it.value.and_then(|it| self.payloads.read(&it)) });
        Ok((reads.collect(), found.high_watermark))
    }

    /// Reads along until it is dropped.
    pub(super) async fn follow(self: Arc<Self>, client: KafkaClient, epoch: Instant) {
        loop {
            match self.follow_one_broker(&client, epoch).await {
                Error::Unavailable(_) => tokio::time::sleep(POLL_INTERVAL).await,
                cause => return self.fail("the consumer stopped on", cause),
            }
        }
    }

    async fn follow_one_broker(&self, client: &KafkaClient, epoch: Instant) -> Error {
        let (subscribed_at, mut connection) = match client.leader(&self.name).await {
            Ok(connection) => (epoch.elapsed(), connection),
            Err(error) => return error,
        };
        loop {
            let from = after(self.history.lock().deliveries.last().map(|delivery| &delivery.read));
            let delivery = |read| Delivery { read, at: epoch.elapsed(), subscribed_at, ack_receipt_at: None };
            match self.fetch(&mut connection, from).await {
                Ok((reads, _)) => self.history.lock().deliveries.extend(reads.into_iter().map(delivery)),
                Err(error) => return error,
            }
        }
    }

    /// Reads on to the end that the broker states, which must be past every receipt.
    pub(in crate::load) async fn drain_stream(&self, client: &KafkaClient) -> Result<(), Error> {
        let mut connection = client.leader(&self.name).await?;
        loop {
            let from = after(self.history.lock().stored.last());
            let (reads, end) = self.fetch(&mut connection, from).await?;
            if reads.is_empty() && from >= end {
                return Ok(());
            }
            self.history.lock().stored.extend(reads);
        }
    }
}
