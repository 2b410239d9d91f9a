//! Appending records, and giving producers their ids.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use geminga_stream::batch::{Checked, HEADER_BYTES};
use geminga_stream::{Error, Receipt, Topic};
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::produce_request::PartitionProduceData;
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{
    InitProducerIdRequest, InitProducerIdResponse, ProduceRequest, ProduceResponse, TopicName,
};
use tokio::time::{Instant, timeout_at};

use crate::apis::Work;
use crate::context::{Context, Served};
use crate::fault::Fault;
use crate::topics::{Finder, before, deadline_in, partition_of};
use crate::wire::{Frame, Hangup, Reply};
use crate::{Act, Traffic};

/// Checking batches lets other tasks run this often.
const TURN: Duration = Duration::from_millis(1);
/// An answer takes more memory than naming a partition does, so only this many may be named without a batch.
const MAX_EMPTY_PARTS: usize = 16;
/// Further partitions that fail get only a code, so that an answer is about as small as its request.
const MAX_MESSAGES: usize = 32;

/// One partition's batches, in the engine's queue.
struct Queued {
    topic: Arc<Topic>,
    partition: u32,
    traffic: Traffic,
    receipt: Receipt,
}

type Outcomes<T> = Vec<(TopicName, Vec<(i32, Result<T, Fault>)>)>;

/// Queues the request's batches. The work that it returns waits for them to be stored.
pub(crate) fn begin(cx: Context, frame: Frame) -> BoxFuture<'static, Result<Work, Hangup>> {
    Box::pin(async move {
        cx.access.turn_to_produce().await;
        let (request, arrived) = (decode(&frame)?, Instant::now());
        let (acks, deadline) = (request.acks, deadline_in(request.timeout_ms));
        if let Err(fault) = check(&request) {
            return Ok(std::future::ready(refuse(&frame, &fault)).boxed());
        }
        let (queued, pause) = queue_all(&cx, request, deadline).await;
        let throttle_ms = cx.session.throttle(pause);
        let work = async move {
            let (mut response, mut failure) = (ProduceResponse::default().with_throttle_time_ms(throttle_ms), None);
            for (name, partitions) in queued {
                let mut topic = TopicProduceResponse::default().with_name(name);
                for (index, queued) in partitions {
                    let outcome = async { stored(&cx, queued?, deadline).await }.await;
                    failure = failure.or_else(|| outcome.as_ref().err().cloned());
                    topic.partition_responses.push(outcome.unwrap_or_else(|fault| failed(&fault)).with_index(index));
                }
                response.responses.push(topic);
            }
            cx.local.metrics.produce_latency.observe(failure.is_none(), arrived.elapsed(), 1);
            reply(&frame, acks, response, failure.as_ref())
        };
        Ok(work.boxed())
    })
}

pub(crate) fn refuse(frame: &Frame, fault: &Fault) -> Result<Reply, Hangup> {
    let request = decode(frame)?;
    let topics = request.topic_data.into_iter().map(|topic| {
        let partitions = topic.partition_data.iter().map(|partition| failed(fault).with_index(partition.index));
        TopicProduceResponse::default().with_name(topic.name).with_partition_responses(partitions.collect())
    });
    reply(frame, request.acks, ProduceResponse::default().with_responses(topics.collect()), Some(fault))
}

fn decode(frame: &Frame) -> Result<ProduceRequest, Hangup> {
    let request: ProduceRequest = frame.decode()?;
    let partitions = request.topic_data.iter().flat_map(|topic| &topic.partition_data);
    let empty_partitions = partitions.filter(|it| it.records.as_ref().is_none_or(|bytes| bytes.len() < HEADER_BYTES));
    let empty_topics = request.topic_data.iter().filter(|topic| topic.partition_data.is_empty());
    if empty_partitions.count() + empty_topics.count() > MAX_EMPTY_PARTS {
        return Err(Hangup::Violation("a produce request names many partitions that it has no batch for".into()));
    }
    Ok(request)
}

fn check(request: &ProduceRequest) -> Result<(), Fault> {
    match request {
        ProduceRequest { transactional_id: Some(_), .. } => Err(no_transactions()),
        ProduceRequest { acks: -1..=1, .. } => Ok(()),
        _ => Err(Fault::new(InvalidRequiredAcks, "acks must be 0, 1 or all")),
    }
}

/// It is the one error that every client reports at once, and does not retry.
pub(crate) fn no_transactions() -> Fault {
    Fault::new(TransactionalIdAuthorizationFailed, "Geminga has no transactions: unset transactional.id")
}

/// Also says how long the client must pause.
async fn queue_all(cx: &Context, request: ProduceRequest, deadline: Instant) -> (Outcomes<Queued>, Duration) {
    let mut finder = Finder::new(cx, NotLeaderOrFollower);
    let (mut outcomes, mut pause, mut turn_began) = (Vec::new(), Duration::ZERO, Instant::now());
    for data in request.topic_data {
        let last_partition = data.partition_data.iter().map(|partition| partition.index).max();
        let topic = finder.topic(Act::Produce, &data.name, last_partition).await;
        let mut partitions = Vec::with_capacity(data.partition_data.len());
        for PartitionProduceData { index, records, .. } in data.partition_data {
            let queued = async {
                let (topic, partition) = partition_of(&topic, index)?;
                let records = records.unwrap_or_default();
                cx.local.metrics.bytes_in.count(cx.zone(), &cx.local.zone, records.len() as u64);
                let records = Checked::new(records, topic.settings.max_batch_bytes()).map_err(unfit)?;
                let traffic = Traffic { records: records.records(), bytes: records.size() as u64 };
                pause = pause.max(cx.access.producing(topic, traffic));
                let receipt = timeout_at(deadline, cx.local.streams.append(topic, partition, records)).await;
                let receipt = receipt.map_err(|_| Fault::new(NotEnoughReplicas, "the WAL is too far behind"))?;
                Ok(Queued { topic: topic.clone(), partition, traffic, receipt })
            };
            partitions.push((index, queued.await));
            if turn_began.elapsed() >= TURN {
                tokio::task::yield_now().await;
                turn_began = Instant::now();
            }
        }
        outcomes.push((data.name, partitions));
    }
    (outcomes, pause)
}

fn unfit(error: Error) -> Fault {
    match error {
        Error::Corrupt(why) => Fault::new(CorruptMessage, why),
        Error::TooLarge(why) => Fault::new(MessageTooLarge, why),
        error => Fault::new(InvalidRecord, error),
    }
}

async fn stored(cx: &Context, queued: Queued, deadline: Instant) -> Result<PartitionProduceResponse, Fault> {
    let Queued { topic, partition, traffic, receipt } = queued;
    // A timeout is the error that tells a client that its batch may have been stored.
    let late = |_| Fault::new(RequestTimedOut, "the records have not been stored in time, and may yet be");
    let offset = timeout_at(deadline, receipt).await.map_err(late)?.map_err(|error| match error {
        Error::Sealed => Fault::new(NotLeaderOrFollower, error),
        error => Fault::of_stream(error, RequestTimedOut),
    })?;
    cx.access.produced(&topic, traffic);
    let start = cx.local.streams.known_bounds(topic.log(partition)).map_or(0, |bounds| bounds.start);
    Ok(PartitionProduceResponse::default().with_base_offset(offset as i64).with_log_start_offset(start as i64))
}

fn failed(fault: &Fault) -> PartitionProduceResponse {
    let response = PartitionProduceResponse::default().with_base_offset(-1);
    response.with_error_code(fault.code()).with_error_message(fault.message())
}

/// With `acks=0` there is no response, and hanging up is the only way to tell of a failure.
fn reply(frame: &Frame, acks: i16, mut response: ProduceResponse, failure: Option<&Fault>) -> Result<Reply, Hangup> {
    let partitions = response.responses.iter_mut().flat_map(|topic| &mut topic.partition_responses);
    partitions.filter(|it| it.error_code != 0).skip(MAX_MESSAGES).for_each(|it| it.error_message = None);
    match (acks, failure) {
        (0, None) => Ok(Reply::default()),
        (0, Some(fault)) => Err(Hangup::Ended(format!("records that were sent with acks=0 are lost: {}", fault.text))),
        _ => Reply::to(frame, &response),
    }
}

impl Served for InitProducerIdRequest {
    /// A producer that asks for a higher epoch is given a new id, as by Kafka.
    async fn answer(self, cx: &Context) -> InitProducerIdResponse {
        let id = async {
            if self.transactional_id.is_some() {
                return Err(no_transactions());
            }
            let permitted = cx.access.permit(Act::StartProducer).await;
            permitted.map_err(|refusal| Fault::of(refusal, ClusterAuthorizationFailed, CoordinatorLoadInProgress))?;
            let id = before(deadline_in(0), cx.local.streams.new_producer_id()).await;
            id.map_err(|cause| Fault::new(CoordinatorLoadInProgress, cause))
        };
        match id.await {
            Ok(id) => InitProducerIdResponse::default().with_producer_id((id as i64).into()),
            Err(fault) => self.refused(cx.version, &fault),
        }
    }

    fn refused(&self, _: i16, fault: &Fault) -> InitProducerIdResponse {
        InitProducerIdResponse::default().with_error_code(fault.code()).with_producer_epoch(-1)
    }
}
