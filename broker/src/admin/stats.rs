//! The figures of a topic, and of all the partitions of one.

use std::collections::BTreeMap;

use geminga_admin::policies::keys;
use geminga_admin::stats::{TopicStats, timestamp};
use geminga_ledger::{Bookie, Record};
use geminga_model::{LedgerId, TopicName};
use http::Method;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::answer::{Answer, Refusal, json, parse};
use super::brokers::broker_id;
use super::call::{Call, topic_path};
use super::forward::{answer_all, partitions};
use super::route::{Place, Route, TOPIC};
use super::topics::unless_gone;

const OPTIONS: [&str; 4] = ["getPreciseBacklog", "getEarliestTimeInBacklog", "excludePublishers", "excludeConsumers"];
/// Pulsar's counts of things that never happen here.
const TOPIC_ZEROS: [&str; 5] =
    ["systemTopicBytesInCounter", "bytesOutInternalCounter", "ongoingTxnCount", "abortedTxnCount", "committedTxnCount"];

pub(super) fn routes() -> Vec<Route> {
    let get = |path| format!("{TOPIC}/{path}");
    vec![
        Route::new(Method::GET, get("stats"), "A topic's rates, backlogs and clients", stats)
            .at(Place::Owner)
            .parameters(&OPTIONS)
            .survives_outage(),
        Route::new(Method::GET, get("partitioned-stats"), "The same, summed over partitions", partitioned_stats)
            .parameters(&["perPartition"])
            .survives_outage(),
        Route::new(Method::GET, get("internalStats"), "A topic's ledgers and cursors", internal_stats)
            .at(Place::Owner)
            .parameters(&["metadata"])
            .survives_outage(),
        Route::new(Method::GET, get("partitioned-internalStats"), "The same, by partition", partitioned_internal_stats)
            .parameters(&["metadata"])
            .survives_outage(),
        Route::new(Method::GET, get("internal-info"), "The stored part of those", internal_info).at(Place::Owner),
    ]
}

async fn stats(call: Call) -> Answer {
    let is_precise = call.flag("getPreciseBacklog") || call.flag("getEarliestTimeInBacklog");
    let mut stats = call.handle().await?.stats(is_precise).await?;
    stats.owner_broker = broker_id(call.shared.ownership.me()).into();
    if call.flag("excludePublishers") {
        stats.publishers.clear();
    }
    if call.flag("excludeConsumers") {
        stats.subscriptions.values_mut().for_each(|subscription| subscription.consumers.clear());
    }
    Ok(json(&completed(&call, &stats)?))
}

/// With the fields of Pulsar's that follow from the others, from the policies, or from what Geminga lacks.
fn completed(call: &Call, stats: &TopicStats) -> Result<Value, Refusal> {
    let (mut shown, policies) = (json!(stats), call.shared.catalog.policies(&call.topic()?));
    TOPIC_ZEROS.into_iter().for_each(|field| shown[field] = 0.into());
    shown["backlogQuotaLimitSize"] = policies.get(&keys::SIZE_QUOTA).map_or(-1, |quota| quota.limit_size).into();
    shown["backlogQuotaLimitTime"] = policies.get(&keys::AGE_QUOTA).map_or(-1, |quota| quota.limit_time).into();
    for index in 0..stats.publishers.len() {
        shown["publishers"][index]["supportsPartialProducer"] = false.into();
    }
    for (name, subscription) in &stats.subscriptions {
        let (shown, consumers) = (&mut shown["subscriptions"][name], subscription.consumers.iter());
        shown["lastConsumedFlowTimestamp"] =
            consumers.clone().map(|it| it.last_consumed_flow_timestamp).max().unwrap_or(0).into();
        shown["drainingHashesCount"] = consumers.clone().map(|it| it.draining_hashes_count).sum::<u64>().into();
        shown["consumersAfterMarkDeletePosition"] = json!({});
        shown["replicated"] = subscription.is_replicated.into();
        for (index, consumer) in consumers.enumerate() {
            shown["consumers"][index]["lastAckedTime"] = timestamp(consumer.last_acked_timestamp).into();
            shown["consumers"][index]["lastConsumedTime"] = timestamp(consumer.last_consumed_timestamp).into();
        }
    }
    Ok(shown)
}

/// What a route answers for each of these topics that exists.
pub(super) async fn gather<T: DeserializeOwned>(
    call: &Call,
    names: &[TopicName],
    route: &str,
) -> Result<BTreeMap<String, T>, Refusal> {
    let calls = names.iter().map(|name| call.to(Method::GET, format!("{}/{route}", topic_path(name)), &call.query));
    let mut gathered = BTreeMap::new();
    for (name, answer) in names.iter().zip(answer_all(calls.collect()).await) {
        match answer {
            Ok(reply) => _ = gathered.insert(name.to_string(), parse(&reply)?),
            refused => unless_gone(refused)?,
        }
    }
    Ok(gathered)
}

/// A partitioned topic's metadata, and what a route answers for its partitions.
async fn by_partition(call: &Call, route: &str) -> Result<(Value, BTreeMap<String, Value>), Refusal> {
    let missing = Refusal::not_found(format!("Partitioned Topic {} not found", call.topic()?));
    let names = partitions(call)?.ok_or(missing)?;
    Ok((super::partitions::metadata(call, &call.topic()?, names.len()), gather(call, &names, route).await?))
}

async fn partitioned_stats(call: Call) -> Answer {
    let (metadata, each) = by_partition(&call, "stats").await?;
    let parts: Vec<_> = each.values().filter_map(|stats| serde::Deserialize::deserialize(stats).ok()).collect();
    let mut shown = completed(&call, &TopicStats::sum(&parts))?;
    if let Some(fields) = shown.as_object_mut() {
        fields.retain(|field, _| field != "ownerBroker" && field != "deduplicationStatus");
    }
    let is_per_partition = call.parameter("perPartition").is_none() || call.flag("perPartition");
    (shown["metadata"], shown["partitions"]) = (metadata, if is_per_partition { json!(each) } else { json!({}) });
    Ok(json(&shown))
}

async fn internal_stats(call: Call) -> Answer {
    let handle = call.handle().await?;
    let mut stats = handle.internal_stats().await?;
    if call.flag("metadata") {
        let bookies = call.shared.ledgers.bookies();
        for ledger in &mut stats.ledgers {
            // A ledger may be trimmed meanwhile.
            let record = call.shared.ledgers.record(LedgerId(ledger.stored_in)).await;
            ledger.metadata = record.ok().map(|record| describe(&record, &bookies));
        }
    }
    let mut shown = json!(stats);
    shown["waitingCursorsCount"] = stats.cursors.values().filter(|cursor| cursor.waiting_read_op).count().into();
    (shown["properties"], shown["schemaLedgers"]) = (json!(handle.properties().await?), json!([]));
    Ok(json(&shown))
}

async fn partitioned_internal_stats(call: Call) -> Answer {
    let (metadata, each) = by_partition(&call, "internalStats").await?;
    Ok(json(&json!({"metadata": metadata, "partitions": each})))
}

async fn internal_info(call: Call) -> Answer {
    if partitions(&call)?.is_some() {
        return Ok(json(&json!({"partitions": by_partition(&call, "internal-info").await?.1})));
    }
    let stats = call.handle().await?.internal_stats().await?;
    let cursors = stats.cursors.iter().map(|(name, cursor)| {
        let id: Vec<i64> = cursor.mark_delete_position.split(':').filter_map(|part| part.parse().ok()).collect();
        (name.clone(), json!({"cursorsLedgerId": -1, "markDelete": {"ledgerId": id.first(), "entryId": id.last()}}))
    });
    Ok(json(&json!({"ledgers": stats.ledgers, "cursors": cursors.collect::<Value>()})))
}

/// In the manner of BookKeeper's text for a ledger, which tools search.
fn describe(record: &Record, bookies: &[Bookie]) -> String {
    let ensembles = record.fragments.iter().map(|fragment| {
        let members = fragment.members.iter().map(|member| match member {
            Some(member) => match bookies.iter().find(|bookie| bookie.id == member.id) {
                Some(bookie) => format!("{}@{}", bookie.name, member.location),
                None => format!("{}@{}", member.id, member.location),
            },
            None => "vacant".into(),
        });
        format!("{}=[{}]", fragment.first, members.collect::<Vec<_>>().join(", "))
    });
    let quorum = record.quorum();
    format!(
        "LedgerMetadata{{ensembleSize={}, writeQuorumSize={}, ackQuorumSize={}, state={}, ensembles={{{}}}}}",
        quorum.ensemble(),
        quorum.write(),
        quorum.ack(),
        record.state,
        ensembles.collect::<Vec<_>>().join(", ")
    )
}
