//! Partitioned topics.

use std::collections::{BTreeMap, BTreeSet};

use geminga_admin::policies::MAX_PARTITIONS;
use geminga_admin::shape::{Field, Shape};
use geminga_admin::stats::TopicStats;
use geminga_meta::Txn;
use geminga_model::TopicName;
use http::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::answer::{Answer, Refusal, done, json, parse};
use super::call::{Call, topic_path};
use super::forward::{answer_all, partitions};
use super::route::{Route, TOPIC, TOPICS};
use super::subscriptions;
use super::topics::{IF_CONSUMED, PROPERTIES, belongings, bounded, listed, unless_gone};
use crate::catalog::records::{self, Partitioned, encode};
use crate::catalog::{Creation, not_found};

const METADATA: Shape =
    Shape::Object(&[Field::new("partitions", Shape::Int).or("0"), Field::new("properties", PROPERTIES).or("{}")]);

#[derive(Default, Deserialize)]
struct Metadata {
    partitions: i32,
    properties: BTreeMap<String, String>,
}

pub(super) fn routes() -> Vec<Route> {
    let path = format!("{TOPIC}/partitions");
    vec![
        Route::new(Method::GET, format!("{TOPICS}/partitioned"), "A namespace's partitioned topics", list),
        Route::new(Method::GET, &path, "How many partitions a topic has", get)
            .parameters(&["checkAllowAutoCreation"])
            .survives_outage(),
        Route::new(Method::PUT, &path, "Create a partitioned topic", create).body(Shape::Int),
        Route::new(Method::POST, &path, "Add partitions, which get the others' subscriptions", grow).body(Shape::Int),
        Route::new(Method::POST, format!("{TOPIC}/createMissedPartitions"), "Make partitions that are missing", mend),
        Route::new(Method::POST, format!("{TOPIC}/terminate/partitions"), "Terminate every partition", terminate),
        Route::new(Method::DELETE, &path, "Delete a partitioned topic", delete).parameters(&["force", IF_CONSUMED]),
    ]
}

async fn list(call: Call) -> Answer {
    let mut topics = call.shared.catalog.partitioned_in(&call.namespace()?.0);
    topics.retain(|topic| topic.domain().as_str() == call.part("domain"));
    Ok(listed(&topics))
}

async fn get(call: Call) -> Answer {
    let topic = call.topic()?;
    let partitions = call.shared.catalog.partitions(&topic, call.flag("checkAllowAutoCreation")).await?;
    Ok(json(&metadata(&call, &topic, partitions as usize)))
}

/// A partitioned topic's metadata, as every route shows it.
pub(super) fn metadata(call: &Call, topic: &TopicName, partitions: usize) -> Value {
    let mut shown = json!({"partitions": partitions, "deleted": false});
    if let Some((partitioned, _)) = call.shared.catalog.partitioned(topic) {
        shown["deleted"] = partitioned.deleting.into();
        if !partitioned.properties.is_empty() {
            shown["properties"] = json!(partitioned.properties);
        }
    }
    shown
}

fn given_count(call: &Call) -> Result<i32, Refusal> {
    call.body(&Shape::Int)?.ok_or_else(|| Refusal::malformed("the body must be the number of partitions"))
}

fn count(partitions: i32) -> Result<u32, Refusal> {
    u32::try_from(partitions).ok().filter(|count| (1..=MAX_PARTITIONS).contains(count)).ok_or_else(|| {
        let reason = format!("Number of partitions should be more than 0, and at most {MAX_PARTITIONS}");
        Refusal::new(StatusCode::NOT_ACCEPTABLE, reason)
    })
}

async fn create(call: Call) -> Answer {
    let Metadata { partitions, properties } = match call.json()?.is_object() {
        true => call.body(&METADATA)?.unwrap_or_default(),
        false => Metadata { partitions: given_count(&call)?, ..Metadata::default() },
    };
    let (topic, partitions) = (call.topic()?, count(partitions)?);
    if topic.local().contains("-partition-") {
        return Err(Refusal::invalid("Partitioned Topic Name should not contain '-partition-'"));
    }
    // The longest name of a partition must be a name too.
    topic.partition(MAX_PARTITIONS).to_string().parse::<geminga_model::TopicName>()?;
    match call.shared.catalog.create_topic(&topic, partitions, bounded(properties)?).await? {
        Creation::Made => Ok(done()),
        Creation::Exists => Err(Refusal::conflict("This topic already exists")),
        Creation::Full(why) => Err(Refusal::invalid(why)),
    }
}

async fn grow(call: Call) -> Answer {
    let (wanted, topic, catalog) = (given_count(&call)?, call.topic()?, &call.shared.catalog);
    let key = records::partitioned_key(&topic);
    loop {
        let found = catalog.partitioned(&topic).filter(|(it, _)| !it.deleting);
        let (before, version) =
            found.ok_or_else(|| Refusal::conflict(format!("Topic {topic} is not the partitioned topic.")))?;
        if i64::from(wanted) < i64::from(before.partitions) {
            let reason = format!("Desired partitions {wanted} can't be less than the current {}", before.partitions);
            return Err(Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, reason));
        }
        let after = Partitioned { partitions: count(wanted)?, ..(*before).clone() };
        let room = catalog.reserve(&topic, after.partitions - before.partitions).await?;
        let txn = room.map_err(Refusal::invalid)?.if_version(&key, version);
        if call.commit(txn.put(&key, encode(&after))).await? {
            break;
        }
    }
    catalog.create_partitions(&topic).await?;
    if topic.domain() == geminga_model::Domain::NonPersistent {
        return Ok(done());
    }
    // From the start, since a producer may be there first. Asking again for the same count finishes this step.
    let first = each_stats(&call, &[topic.partition(0)]).await?;
    let durable = first.iter().flat_map(|stats| &stats.subscriptions).filter(|(_, it)| it.is_durable);
    let (all, mut creations) = (partitions(&call)?.unwrap_or_default(), Vec::new());
    let present = subscriptions::of_each(&call, &all).await?.into_iter().map(BTreeSet::from_iter).collect::<Vec<_>>();
    for (name, subscription) in durable {
        let mut body = subscriptions::earliest();
        body["properties"] = json!(subscription.subscription_properties);
        for (partition, _) in all.iter().zip(&present).filter(|(_, present)| !present.contains(name)) {
            let creation = call.to(Method::PUT, subscriptions::path(partition, name), "");
            creations.push(Call { body: encode(&body).into(), ..creation });
        }
    }
    let mut refusals = answer_all(creations).await.into_iter().filter_map(Result::err);
    refusals.find(|refusal| refusal.status != StatusCode::CONFLICT).map_or(Ok(done()), Err)
}

/// The stats of those of these topics that exist.
async fn each_stats(call: &Call, topics: &[geminga_model::TopicName]) -> Result<Vec<TopicStats>, Refusal> {
    Ok(super::stats::gather(call, topics, "stats").await?.into_values().collect())
}

async fn mend(call: Call) -> Answer {
    let topic = call.topic()?;
    call.shared.catalog.partitioned(&topic).ok_or_else(|| not_found(&topic))?;
    Ok(call.shared.catalog.create_partitions(&topic).await.map(|()| done())?)
}

async fn terminate(call: Call) -> Answer {
    let all = partitions(&call)?.ok_or_else(|| Refusal::not_allowed("the topic is not partitioned: use /terminate"))?;
    let calls = all.iter().map(|it| call.to(Method::POST, format!("{}/terminate", topic_path(it)), "")).collect();
    let last_ids = answer_all(calls).await.into_iter().enumerate();
    let last_ids = last_ids.map(|(index, answer)| Ok((index.to_string(), parse::<Value>(&answer?)?)));
    Ok(json(&last_ids.collect::<Result<Value, Refusal>>()?))
}

async fn delete(call: Call) -> Answer {
    let topic = call.topic()?;
    let key = records::partitioned_key(&topic);
    super::migration::check_deletion(&call)?;
    if call.shared.catalog.exists(&topic).await? {
        return Err(Refusal::conflict(format!("{topic} is not a partitioned topic: delete it without /partitions")));
    }
    // Asked first, so that a client on one partition keeps them all.
    if let Some(all) = partitions(&call)?.filter(|_| !call.flag("force")) {
        let sum = TopicStats::sum(&each_stats(&call, &all).await?);
        if !sum.publishers.is_empty() || sum.subscriptions.values().any(|it| !it.consumers.is_empty()) {
            return Err(Refusal::invalid("Topic has connected producers or consumers"));
        } else if call.flag(IF_CONSUMED) && sum.subscriptions.values().any(|it| !it.is_dormant && it.msg_backlog > 0) {
            return Err(Refusal::invalid("Topic has unconsumed messages"));
        }
    }
    loop {
        let found = call.shared.catalog.partitioned(&topic);
        let (partitioned, version) =
            found.ok_or_else(|| Refusal::not_found(format!("Partitioned Topic {topic} not found")))?;
        let unchanged = Txn::new().if_version(&key, version);
        let marked = |deleting| encode(&Partitioned { deleting, ..(*partitioned).clone() });
        if !partitioned.deleting {
            call.commit(unchanged.put(&key, marked(true))).await?;
            continue;
        }
        let delete = |index| call.to(Method::DELETE, topic_path(&topic.partition(index)), &call.query);
        let answers = answer_all((0..partitioned.partitions).map(delete).collect()).await;
        if let Err(refusal) = answers.into_iter().try_for_each(unless_gone) {
            call.commit(unchanged.put(&key, marked(false))).await?;
            return Err(refusal);
        }
        if call.commit(unchanged.delete(&key).and(belongings(&call, &topic).await?)).await? {
            return Ok(done());
        }
    }
}
