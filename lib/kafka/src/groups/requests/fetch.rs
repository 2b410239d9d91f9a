//! OffsetFetch. A consumer that is told of no offset skips or repeats records, so any doubt is an error.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::offset_fetch_response::*;
use kafka_protocol::messages::{GroupId, OffsetFetchRequest, OffsetFetchResponse, TopicName};
use kafka_protocol::protocol::StrBytes;

use super::{code, distinct, gather, may, reach};
use crate::Act;
use crate::context::{Context, Served};
use crate::fault::Fault;
use crate::groups::coordinator::in_time;
use crate::groups::group::Group;
use crate::groups::loaded::Kind;
use crate::groups::record::OffsetRecord;

const GROUP_ERROR_SINCE: i16 = 2;
const BATCHED_SINCE: i16 = 8;
const PARTITION_BYTES: usize = 128;

/// Partitions by topic, or else all that have an offset.
type Wanted = Option<BTreeMap<StrBytes, BTreeSet<i32>>>;
type Found = Vec<OffsetFetchResponseTopics>;

impl Served for OffsetFetchRequest {
    async fn answer(self, cx: &Context) -> OffsetFetchResponse {
        let asked = wanted(&self, cx.version).into_iter().map(|(group, wanted)| async move {
            let outcome = fetch(cx, &group, wanted).await;
            (group, outcome)
        });
        response(&self, cx.version, gather(asked.collect()).await)
    }

    fn refused(&self, version: i16, fault: &Fault) -> OffsetFetchResponse {
        response(self, version, wanted(self, version).into_iter().map(|(group, _)| (group, Err(fault.error))).collect())
    }
}

fn wanted(request: &OffsetFetchRequest, version: i16) -> Vec<(StrBytes, Wanted)> {
    fn merged<'a>(topics: impl Iterator<Item = (&'a TopicName, &'a Vec<i32>)>) -> BTreeMap<StrBytes, BTreeSet<i32>> {
        let mut merged = BTreeMap::<_, BTreeSet<_>>::new();
        topics.for_each(|(name, partitions)| merged.entry(name.0.clone()).or_default().extend(partitions));
        merged
    }
    if version < BATCHED_SINCE {
        let topics = request.topics.as_ref().map(|all| merged(all.iter().map(|it| (&it.name, &it.partition_indexes))));
        return vec![(request.group_id.0.clone(), topics)];
    }
    let groups = request.groups.iter().map(|group| {
        let topics = group.topics.as_ref().map(|all| merged(all.iter().map(|it| (&it.name, &it.partition_indexes))));
        (group.group_id.0.clone(), topics)
    });
    distinct(groups.collect(), |(group, _)| group)
}

async fn fetch(cx: &Context, group: &str, wanted: Wanted) -> Result<(Found, usize), ResponseError> {
    let name = reach(cx, group, Act::DescribeGroup).await?;
    let (catalog, namespace) = (cx.local.groups.shared().catalog.clone(), cx.namespace().clone());
    in_time(catalog.catch_up()).await.map_err(|_| CoordinatorNotAvailable)?;
    // The ids are read before the task makes sure that the namespace, and so its topics, have not gone elsewhere.
    let look = move |group: &mut Group, _| {
        let offsets = group.offsets();
        let ids = offsets.keys().filter_map(|topic| Some((topic.clone(), catalog.get(&namespace, topic)?.id)));
        Ok((ids.collect::<BTreeMap<_, _>>(), offsets))
    };
    let (ids, offsets) = cx.local.groups.call(name, Kind::Other, 0, look).await?;
    let offset_of = |topic: &str, partition: i32| {
        offsets.get(topic)?.get(&partition).filter(|offset| ids.get(topic) == Some(&offset.topic_id))
    };

    let mut found = Found::new();
    let mut add = |name: StrBytes, partitions| {
        found.push(OffsetFetchResponseTopics::default().with_name(name.into()).with_partitions(partitions));
    };
    if let Some(wanted) = wanted {
        for (topic, indexes) in wanted {
            let is_permitted = may(cx, Act::Describe(&topic)).await?;
            let partitions = indexes.into_iter().map(|index| match is_permitted {
                true => partition(index, offset_of(&topic, index)),
                false => partition(index, None).with_error_code(TopicAuthorizationFailed.code()),
            });
            add(topic.clone(), partitions.collect());
        }
    } else {
        for (topic, known) in offsets.iter().filter(|(topic, _)| cx.access.sees(Act::Describe(topic))) {
            let partitions: Vec<_> =
                known.keys().filter_map(|&index| Some(partition(index, Some(offset_of(topic, index)?)))).collect();
            if !partitions.is_empty() {
                add(topic.clone().into(), partitions);
            }
        }
    }
    let partitions = found.iter().flat_map(|topic| &topic.partitions);
    let bytes = partitions.map(|it| PARTITION_BYTES + it.metadata.as_deref().map_or(0, str::len)).sum();
    Ok((found, bytes))
}

fn partition(index: i32, offset: Option<&OffsetRecord>) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions::default()
        .with_partition_index(index)
        .with_committed_offset(offset.map_or(-1, |it| it.offset))
        .with_committed_leader_epoch(-1)
        .with_metadata(Some(offset.map(|it| it.metadata.clone()).unwrap_or_default().into()))
}

fn response(
    request: &OffsetFetchRequest,
    version: i16,
    mut groups: Vec<(StrBytes, Result<Found, ResponseError>)>,
) -> OffsetFetchResponse {
    let Some((_, outcome)) = groups.pop_if(|_| version < BATCHED_SINCE) else {
        let groups = groups.into_iter().map(|(group, outcome)| {
            let group = OffsetFetchResponseGroup::default().with_group_id(GroupId(group));
            group.with_error_code(code(&outcome)).with_topics(outcome.unwrap_or_default())
        });
        return OffsetFetchResponse::default().with_groups(groups.collect());
    };
    let error_code = code(&outcome);
    // The oldest version has room for an error only beside a partition.
    let found = outcome.unwrap_or_else(|_| {
        let asked = request.topics.iter().flatten().filter(|_| version < GROUP_ERROR_SINCE);
        let refused = asked.map(|topic| {
            let partitions = topic.partition_indexes.iter().map(|&it| partition(it, None).with_error_code(error_code));
            OffsetFetchResponseTopics::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
        });
        refused.collect()
    });
    let topics = found.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|it| {
            OffsetFetchResponsePartition::default()
                .with_partition_index(it.partition_index)
                .with_committed_offset(it.committed_offset)
                .with_committed_leader_epoch(it.committed_leader_epoch)
                .with_metadata(it.metadata)
                .with_error_code(it.error_code)
        });
        OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
    });
    OffsetFetchResponse::default().with_error_code(error_code).with_topics(topics.collect())
}
