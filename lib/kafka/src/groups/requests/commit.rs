//! OffsetCommit and OffsetDelete.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use geminga_stream::Topic;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestPartition;
use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse, OffsetDeleteRequest, OffsetDeleteResponse};

use super::{code, identity, may, reach};
use crate::Act;
use crate::context::{Context, Served};
use crate::fault::Fault;
use crate::groups::coordinator::in_time;
use crate::groups::group::{Group, Offsets};
use crate::groups::limits::MAX_OFFSET_METADATA_BYTES;
use crate::groups::loaded::Kind;
use crate::groups::record::OffsetRecord;

/// What a partition counts for while its request waits, besides its metadata.
const QUEUED_PARTITION_BYTES: usize = 64;

/// The topics that a request names, as far as they exist and the client may read them.
struct Topics<'a>(BTreeMap<&'a str, Result<Arc<Topic>, ResponseError>>);

impl<'a> Topics<'a> {
    /// Each name comes with the highest partition that is wanted of it.
    async fn find(cx: &Context, wanted: Vec<(&'a str, Option<i32>)>) -> Result<Self, ResponseError> {
        let catalog = &cx.local.groups.shared().catalog;
        let is_known = |&(name, highest): &(&str, Option<i32>)| {
            catalog.get(cx.namespace(), name).is_some_and(|topic| highest < Some(topic.partitions as i32))
        };
        if !wanted.iter().all(is_known) {
            in_time(catalog.catch_up()).await.map_err(|_| CoordinatorNotAvailable)?;
        }
        let mut found = BTreeMap::new();
        for name in wanted.into_iter().map(|(name, _)| name).collect::<BTreeSet<_>>() {
            let topic = match may(cx, Act::Consume(name)).await? {
                true => catalog.get(cx.namespace(), name).ok_or(UnknownTopicOrPartition),
                false => Err(TopicAuthorizationFailed),
            };
            found.insert(name, topic);
        }
        Ok(Self(found))
    }

    fn id_of(&self, name: &str, partition: i32) -> Result<u64, ResponseError> {
        let topic = self.0.get(name).ok_or(UnknownTopicOrPartition)?.as_ref().map_err(|error| *error)?;
        if (0..topic.partitions as i32).contains(&partition) { Ok(topic.id) } else { Err(UnknownTopicOrPartition) }
    }

    fn check(&self, name: &str, asked: &OffsetCommitRequestPartition) -> Result<u64, ResponseError> {
        match &asked.committed_metadata {
            Some(metadata) if metadata.len() > MAX_OFFSET_METADATA_BYTES => Err(OffsetMetadataTooLarge),
            _ => self.id_of(name, asked.partition_index),
        }
    }
}

impl Served for OffsetCommitRequest {
    async fn answer(self, cx: &Context) -> OffsetCommitResponse {
        let outcome = commit(cx, &self).await;
        committed(&self, |name, asked| code(&outcome.as_ref().map_err(|it| *it).and_then(|it| it.check(name, asked))))
    }

    fn refused(&self, _: i16, fault: &Fault) -> OffsetCommitResponse {
        committed(self, |_, _| fault.code())
    }
}

/// Commits what passes [`Topics::check`].
async fn commit<'a>(cx: &Context, request: &'a OffsetCommitRequest) -> Result<Topics<'a>, ResponseError> {
    let name = reach(cx, &request.group_id, Act::JoinGroup).await?;
    let who = identity(&request.member_id, request.group_instance_id.as_ref())?;
    let wanted = request.topics.iter();
    let wanted = wanted.map(|it| (it.name.as_str(), it.partitions.iter().map(|it| it.partition_index).max()));
    let topics = Topics::find(cx, wanted.collect()).await?;
    let (mut offsets, mut bytes) = (Offsets::new(), 0);
    for topic in &request.topics {
        for asked in &topic.partitions {
            let Ok(topic_id) = topics.check(&topic.name, asked) else { continue };
            let metadata = asked.committed_metadata.as_deref().unwrap_or_default().to_owned();
            bytes += QUEUED_PARTITION_BYTES + metadata.len();
            let offset = OffsetRecord { topic_id, offset: asked.committed_offset, metadata };
            offsets.entry(topic.name.to_string()).or_default().insert(asked.partition_index, offset);
        }
    }
    // Even with nothing to commit it asks the group, which knows if the topics are gone because the namespace has moved.
    let generation = request.generation_id_or_member_epoch;
    let kind = if generation < 0 && !offsets.is_empty() { Kind::Creating } else { Kind::Other };
    let act = move |group: &mut Group, now_ms| match offsets.is_empty() {
        true => Ok(()),
        false => group.commit(&who, generation, offsets, now_ms),
    };
    cx.local.groups.call(name, kind, bytes, act).await?;
    Ok(topics)
}

fn committed(
    request: &OffsetCommitRequest,
    code_of: impl Fn(&str, &OffsetCommitRequestPartition) -> i16,
) -> OffsetCommitResponse {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            let partition = OffsetCommitResponsePartition::default().with_partition_index(asked.partition_index);
            partition.with_error_code(code_of(&topic.name, asked))
        });
        OffsetCommitResponseTopic::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}

impl Served for OffsetDeleteRequest {
    async fn answer(self, cx: &Context) -> OffsetDeleteResponse {
        let (topics, kept) = match delete(cx, &self).await {
            Ok(outcome) => outcome,
            Err(error) => return OffsetDeleteResponse::default().with_error_code(error.code()),
        };
        let answers = self.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|asked| {
                let outcome = match topics.id_of(&topic.name, asked.partition_index) {
                    Ok(_) if kept.contains(topic.name.as_str()) => Err(GroupSubscribedToTopic),
                    outcome => outcome,
                };
                let partition = OffsetDeleteResponsePartition::default().with_partition_index(asked.partition_index);
                partition.with_error_code(code(&outcome))
            });
            OffsetDeleteResponseTopic::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
        });
        OffsetDeleteResponse::default().with_topics(answers.collect())
    }

    fn refused(&self, _: i16, fault: &Fault) -> OffsetDeleteResponse {
        OffsetDeleteResponse::default().with_error_code(fault.code())
    }
}

/// Also returns the topics that keep their offsets.
async fn delete<'a>(
    cx: &Context,
    request: &'a OffsetDeleteRequest,
) -> Result<(Topics<'a>, BTreeSet<String>), ResponseError> {
    let name = reach(cx, &request.group_id, Act::AlterGroup).await?;
    let wanted = request.topics.iter();
    let wanted = wanted.map(|it| (it.name.as_str(), it.partitions.iter().map(|it| it.partition_index).max()));
    let topics = Topics::find(cx, wanted.collect()).await?;
    let mut doomed = BTreeMap::<String, BTreeSet<i32>>::new();
    for topic in &request.topics {
        for asked in topic.partitions.iter().filter(|it| topics.id_of(&topic.name, it.partition_index).is_ok()) {
            doomed.entry(topic.name.to_string()).or_default().insert(asked.partition_index);
        }
    }
    let (asked, bytes) = (doomed.len(), QUEUED_PARTITION_BYTES * doomed.values().map(BTreeSet::len).sum::<usize>());
    let kept = cx.local.groups.call(name, Kind::Other, bytes, |group, _| group.delete_offsets(doomed)).await?;
    if kept.len() < asked {
        cx.access.changed("OffsetDelete", &request.group_id).await;
    }
    Ok((topics, kept))
}
