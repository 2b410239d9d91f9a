//! Deleting topics, and their oldest records.

use std::collections::HashMap;
use std::sync::Arc;

use geminga_meta::Txn;
use geminga_stream::{Error, Topic};
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult};
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{
    DeleteRecordsRequest, DeleteRecordsResponse, DeleteTopicsRequest, DeleteTopicsResponse, TopicName,
};
use tokio::time::Instant;
use uuid::Uuid;

use super::fault;
use crate::Act;
use crate::context::{Context, Served};
use crate::fault::{Fault, told};
use crate::topics::{Finder, before, deadline_in, partition_of, uuid_of};

/// In place of an offset.
const ALL_RECORDS: i64 = -1;

impl Served for DeleteTopicsRequest {
    async fn answer(self, cx: &Context) -> DeleteTopicsResponse {
        let (mut finder, deadline) = (Finder::new(cx, RequestTimedOut), deadline_in(self.timeout_ms));
        let (mut responses, mut by_id) = (named(&self), HashMap::<Uuid, Arc<Topic>>::new());
        if responses.iter().any(|asked| asked.name.is_none()) {
            if let Err(fault) = finder.catch_up().await {
                return self.refused(cx.version, &fault);
            }
            by_id.extend(finder.visible().into_iter().map(|topic| (uuid_of(&topic), topic)));
        }
        for result in &mut responses {
            let outcome = match (&result.name, by_id.get(&result.topic_id)) {
                (Some(name), _) => delete(cx, &finder, name, Txn::new(), deadline).await,
                (None, Some(topic)) => {
                    result.name = Some(TopicName(topic.name.clone().into()));
                    // Its name may have gone to a new topic meanwhile.
                    delete(cx, &finder, &topic.name, Txn::new().if_version(topic.key(), topic.version), deadline).await
                }
                (None, None) => Err(Fault::new(UnknownTopicId, "no topic has this id")),
            };
            result.topic_id = *outcome.as_ref().unwrap_or(&result.topic_id);
            (result.error_code, result.error_message) = told(&outcome);
        }
        DeleteTopicsResponse::default().with_responses(responses)
    }

    fn refused(&self, _: i16, fault: &Fault) -> DeleteTopicsResponse {
        let failed =
            named(self).into_iter().map(|it| it.with_error_code(fault.code()).with_error_message(fault.message()));
        DeleteTopicsResponse::default().with_responses(failed.collect())
    }
}

/// A result for each topic, with the name or the id by which it was asked for.
fn named(request: &DeleteTopicsRequest) -> Vec<DeletableTopicResult> {
    let names = request.topic_names.iter().map(|name| (Some(name.clone()), Uuid::nil()));
    let all = names.chain(request.topics.iter().map(|topic| (topic.name.clone(), topic.topic_id)));
    all.map(|(name, id)| DeletableTopicResult::default().with_name(name).with_topic_id(id)).collect()
}

async fn delete(cx: &Context, finder: &Finder<'_>, name: &str, guard: Txn, deadline: Instant) -> Result<Uuid, Fault> {
    geminga_stream::check_name(name).map_err(|_| fault(Error::NotFound))?;
    finder.permit(Act::Alter(name)).await?;
    let topic =
        before(deadline, cx.local.streams.catalog().delete(cx.namespace(), name, guard)).await.map_err(fault)?;
    cx.access.changed("DeleteTopics", name).await;
    Ok(uuid_of(&topic))
}

impl Served for DeleteRecordsRequest {
    async fn answer(self, cx: &Context) -> DeleteRecordsResponse {
        let (mut finder, deadline) = (Finder::new(cx, NotLeaderOrFollower), deadline_in(self.timeout_ms));
        let mut response = DeleteRecordsResponse::default();
        for asked in self.topics {
            let last_partition = asked.partitions.iter().map(|partition| partition.partition_index).max();
            let (topic, mut partitions) = (finder.topic(Act::Alter, &asked.name, last_partition).await, Vec::new());
            for partition in &asked.partitions {
                let start = async {
                    let (topic, number) = partition_of(&topic, partition.partition_index)?;
                    let offset = (partition.offset != ALL_RECORDS).then(|| u64::try_from(partition.offset)).transpose();
                    let offset = offset.map_err(|_| Fault::new(OffsetOutOfRange, "an offset cannot be negative"))?;
                    let start = before(deadline, cx.local.streams.index().trim(topic, number, offset)).await;
                    start.map_err(|error| finder.fault(error))
                };
                partitions.push(trimmed(partition.partition_index, &start.await));
            }
            if partitions.iter().any(|partition| partition.error_code == 0) {
                cx.access.changed("DeleteRecords", &asked.name).await;
            }
            response.topics.push(DeleteRecordsTopicResult::default().with_name(asked.name).with_partitions(partitions));
        }
        response
    }

    fn refused(&self, _: i16, fault: &Fault) -> DeleteRecordsResponse {
        let topics = self.topics.iter().map(|asked| {
            let failed =
                asked.partitions.iter().map(|partition| trimmed(partition.partition_index, &Err(fault.clone())));
            DeleteRecordsTopicResult::default().with_partitions(failed.collect()).with_name(asked.name.clone())
        });
        DeleteRecordsResponse::default().with_topics(topics.collect())
    }
}

fn trimmed(index: i32, start: &Result<u64, Fault>) -> DeleteRecordsPartitionResult {
    let result = DeleteRecordsPartitionResult::default().with_partition_index(index).with_error_code(told(start).0);
    result.with_low_watermark(start.as_ref().map_or(-1, |start| *start as i64))
}
