//! Finding a partition's offsets: its ends, or by time.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::StreamExt;
use geminga_stream::{Bounds, Error, Found, LogId, Topic};
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::list_offsets_request::ListOffsetsTopic;
use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};
use tokio::time::Instant;

use crate::Act;
use crate::context::{Context, Served};
use crate::fault::Fault;
use crate::topics::{Finder, before, deadline_in, partition_of};

// What a client may ask for in place of a time.
const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const HIGHEST_TIME: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;

/// For versions that name no timeout. Clients give up after 30 s.
const TIMEOUT_MS: i32 = 20_000;
const SEARCHES_IN_FLIGHT: usize = 16;

impl Served for ListOffsetsRequest {
    async fn answer(self, cx: &Context) -> ListOffsetsResponse {
        let deadline = deadline_in(if self.timeout_ms > 0 { self.timeout_ms } else { TIMEOUT_MS });
        let (mut finder, mut response) = (Finder::new(cx, LeaderNotAvailable), ListOffsetsResponse::default());
        for asked in self.topics {
            let last_partition = asked.partitions.iter().map(|partition| partition.partition_index).max();
            let topic = finder.topic(Act::Describe, &asked.name, last_partition).await;
            let partitions = search_all(cx, &topic, &asked, deadline).await;
            response.topics.push(ListOffsetsTopicResponse::default().with_name(asked.name).with_partitions(partitions));
        }
        response
    }

    fn refused(&self, _: i16, fault: &Fault) -> ListOffsetsResponse {
        let topics = self.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|it| answered(it.partition_index, Err(fault.clone())));
            ListOffsetsTopicResponse::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
        });
        ListOffsetsResponse::default().with_topics(topics.collect())
    }
}

async fn search_all(
    cx: &Context,
    topic: &Result<Arc<Topic>, Fault>,
    asked: &ListOffsetsTopic,
    deadline: Instant,
) -> Vec<ListOffsetsPartitionResponse> {
    // One read of the whole topic is cheaper than many of its partitions.
    let known = match topic {
        Ok(topic) if asked.partitions.len() > SEARCHES_IN_FLIGHT.max(topic.partitions as usize / 64) => {
            before(deadline, cx.local.streams.index().topic_bounds(topic.id)).await.unwrap_or_default()
        }
        _ => BTreeMap::new(),
    };
    let answer = |place: usize| {
        let (index, time_ms, known) =
            (asked.partitions[place].partition_index, asked.partitions[place].timestamp, &known);
        async move {
            let found = async {
                let (topic, partition) = partition_of(topic, index)?;
                let log = topic.log(partition);
                let found = before(deadline, search(cx, topic, log, known.get(&log), time_ms)).await;
                found.map_err(|error| Fault::of_stream(error, LeaderNotAvailable))
            };
            answered(index, found.await)
        }
    };
    futures::stream::iter(0..asked.partitions.len()).map(answer).buffer_unordered(SEARCHES_IN_FLIGHT).collect().await
}

/// The ends come from the metastore, so that they count every record that any broker has acknowledged.
async fn search(
    cx: &Context,
    topic: &Topic,
    log: LogId,
    known: Option<&Bounds>,
    time_ms: i64,
) -> Result<Option<Found>, Error> {
    let streams = &cx.local.streams;
    match time_ms {
        LATEST | EARLIEST | EARLIEST_LOCAL => {
            let bounds = match known {
                Some(bounds) => *bounds,
                None => streams.index().bounds(log).await?,
            };
            Ok(Some(Found { offset: if time_ms == LATEST { bounds.end } else { bounds.start }, time_ms: -1 }))
        }
        LATEST_TIERED => Ok(None),
        HIGHEST_TIME | 0.. => {
            let _memory = cx.local.fetched.take(topic.settings.max_batch_bytes()).await;
            let reader = streams.reader();
            if time_ms == HIGHEST_TIME {
                reader.latest_time(log).await
            } else {
                reader.offset_at_time(log, time_ms).await
            }
        }
        _ => Err(Error::Invalid(format!("{time_ms} is neither a time nor the name of an offset"))),
    }
}

fn answered(index: i32, found: Result<Option<Found>, Fault>) -> ListOffsetsPartitionResponse {
    let response = ListOffsetsPartitionResponse::default().with_partition_index(index);
    match found {
        Ok(Some(found)) => response.with_offset(found.offset as i64).with_timestamp(found.time_ms),
        Ok(None) => response,
        Err(fault) => response.with_error_code(fault.code()),
    }
}
