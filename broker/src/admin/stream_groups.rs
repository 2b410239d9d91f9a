//! Kafka's consumer groups, and how far each lags.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt};
use geminga_auth::Need;
use geminga_kafka::groups::{self, Deletion, MemberSummary, Summary};
use geminga_model::{NamespaceName, TopicName};
use geminga_stream::{Bounds, Streams};
use http::Method;

use super::answer::{Answer, Refusal, done, json};
use super::call::Call;
use super::route::{Route, STREAMS};
use crate::catalog::{any_topic, granted_as};
use crate::census::{READS_AT_ONCE, lag, lag_by_topic, positions};
use crate::stream_reports::{GroupReport, GroupRow, MemberRow, OffsetRow};

struct Group {
    summary: Summary,
    positions: BTreeMap<(String, u32), (u64, Bounds)>,
}

pub(super) fn routes() -> Vec<Route> {
    let at = |rest| format!("{STREAMS}/{rest}");
    vec![
        Route::new(Method::GET, at("groups"), "A namespace's consumer groups, with their lags", list),
        Route::new(
            Method::GET,
            at("topics/{topic}/groups"),
            "The groups that have offsets on a stream topic",
            of_topic,
        ),
        Route::new(Method::GET, at("groups/{group}"), "A group's members, and its lag on each partition", show),
        Route::new(Method::DELETE, at("groups/{group}"), "Delete a group that has no members", delete),
    ]
}

async fn list(call: Call) -> Answer {
    Ok(json(&rows(&call, any_topic(&call.namespace_name()?)).await?))
}

/// It names no other topic, since the caller may have a grant on this one alone.
async fn of_topic(call: Call) -> Answer {
    let topic = super::streams::find(&call).await?;
    let narrowed = |mut row: GroupRow| {
        let (name, lag) = row.topics.remove_entry(&topic.name)?;
        Some(GroupRow { lag, topics: [(name, lag)].into(), ..row })
    };
    let rows = rows(&call, granted_as(&topic.namespace, &topic.name)).await?;
    Ok(json(&rows.into_iter().filter_map(narrowed).collect::<Vec<_>>()))
}

async fn show(call: Call) -> Answer {
    let (streams, namespace) = (&call.streaming()?.streams, call.namespace()?.0);
    streams.catalog().catch_up().await;
    let group = Group::read(&call, &namespace, call.part("group")).await?.ok_or_else(|| missing(&call))?;
    Ok(json(&group.report(streams, &namespace)))
}

async fn delete(call: Call) -> Answer {
    match groups::delete(call.streaming()?.streams.meta(), &call.namespace()?.0, call.part("group")).await? {
        Deletion::Deleted => Ok(done()),
        Deletion::NotFound => Err(missing(&call)),
        Deletion::HasMembers => Err(Refusal::conflict("the group has members")),
        Deletion::Busy => Err(Refusal::new(Refusal::MOVED, "the group is changing, or its namespace is moving")),
    }
}

fn missing(call: &Call) -> Refusal {
    Refusal::not_found(format!("Group {:?} does not exist", call.part("group")))
}

/// Of the groups as which the caller may consume on `topic`.
async fn rows(call: &Call, topic: TopicName) -> Result<Vec<GroupRow>, Refusal> {
    let (streams, namespace) = (&call.streaming()?.streams, &call.namespace()?.0);
    streams.catalog().catch_up().await;
    let read =
        |name: String| async move { Ok::<_, Refusal>(Group::read(call, namespace, &name).await?.map(|it| it.row())) };
    let mut names = groups::names(streams.meta(), namespace).await?;
    names.retain(|name| call.shared.check(&call.caller, &Need::Consume(topic.clone(), Some(name.clone()))).is_ok());
    let names = futures::stream::iter(names);
    let rows: Vec<_> = names.map(read).buffer_unordered(READS_AT_ONCE).try_collect().await?;
    let mut rows: Vec<_> = rows.into_iter().flatten().collect();
    rows.sort_unstable_by(|one, other| one.name.cmp(&other.name));
    Ok(rows)
}

impl Group {
    async fn read(call: &Call, namespace: &NamespaceName, name: &str) -> Result<Option<Self>, Refusal> {
        let (streams, _turn) = (&call.streaming()?.streams, call.shared.census.reads.acquire().await);
        let Some(summary) = groups::summary(streams.meta(), namespace, name).await? else { return Ok(None) };
        Ok(Some(Self { summary, positions: positions(streams, namespace, name).await? }))
    }

    fn row(&self) -> GroupRow {
        let (Summary { name, state, members, .. }, topics) = (&self.summary, lag_by_topic(&self.positions));
        let lag = topics.values().sum();
        GroupRow { name: name.clone(), state: (*state).to_owned(), member_count: members.len(), lag, topics }
    }

    fn report(self, streams: &Streams, namespace: &NamespaceName) -> GroupReport {
        let (row, mut offsets) = (self.row(), BTreeMap::new());
        let blank = |topic: &str, partition, bounds: &Bounds| OffsetRow {
            topic: topic.to_owned(),
            partition,
            offset: None,
            end_offset: bounds.end,
            lag: None,
            member: None,
        };
        for ((topic, partition), (offset, bounds)) in &self.positions {
            let (offset, lag) = (Some(*offset), Some(lag(bounds, *offset)));
            offsets.insert((topic.as_str(), *partition), OffsetRow { offset, lag, ..blank(topic, *partition, bounds) });
        }
        let mut members = Vec::new();
        for MemberSummary { id, instance, client_id, host, partitions } in &self.summary.members {
            // An assignment is a client's own text, and may name what does not exist.
            let topics =
                partitions.iter().filter_map(|(name, it)| Some((name, streams.catalog().get(namespace, name)?, it)));
            let mut count = 0;
            for (name, topic, numbers) in topics {
                for partition in numbers.iter().filter_map(|it| u32::try_from(*it).ok()) {
                    let Some(bounds) = streams.known_bounds(topic.log(partition)) else { continue };
                    let entry = offsets.entry((name.as_str(), partition));
                    entry.or_insert_with(|| blank(name, partition, &bounds)).member = Some(id.clone());
                    count += 1;
                }
            }
            let (id, instance, client_id, host) = (id.clone(), instance.clone(), client_id.clone(), host.clone());
            members.push(MemberRow { id, instance, client_id, host, partitions: count });
        }
        let (assignor, generation) = (self.summary.protocol.clone(), self.summary.generation);
        GroupReport { row, assignor, generation, members, offsets: offsets.into_values().collect() }
    }
}
