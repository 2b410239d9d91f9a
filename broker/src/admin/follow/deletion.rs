//! A deletion follows only where nothing unconsumed or connected would go.

use geminga_admin::policies::{Policies, keys};
use geminga_model::TopicName;
use http::{Method, StatusCode};
use serde_json::Value;

use super::Setback;
use crate::admin::answer::Refusal;
use crate::admin::call::{Call, topic_path};
use crate::admin::stats::gather;
use crate::admin::topics::{IF_CONSUMED, is_retained, unless_gone};
use crate::follow::Scope;

/// Only an empty tenant or namespace goes.
pub(super) async fn scope(call: &Call, scope: &Scope) -> Result<(), Setback> {
    match scope {
        Scope::Tenant(_) if call.flag("shared") => Err(Setback::Kept("it is in several clusters".into())),
        Scope::Tenant(tenant) => delete(call, format!("/admin/v2/tenants/{tenant}"), "").await,
        Scope::Namespace(namespace) => delete(call, format!("/admin/v2/namespaces/{namespace}"), "").await,
    }
}

pub(super) async fn topic(call: &Call, topic: &TopicName) -> Result<(), Setback> {
    let catalog = &call.shared.catalog;
    if catalog.passage(topic.namespace()).is_some() {
        return Err(Setback::Failed("its deletion waits for the end of a migration".into()));
    }
    let (names, path) = match catalog.partitioned(topic) {
        Some((it, _)) => ((0..it.partitions).map(|index| topic.partition(index)).collect(), "/partitions"),
        None => (vec![topic.clone()], ""),
    };
    let (each, policies) = (gather::<Value>(call, &names, "stats").await?, catalog.policies(topic));
    match each.values().find_map(|stats| at_stake(stats, &policies)) {
        Some(why) => Err(Setback::Kept(why)),
        // A message may have come since the stats, so the topic checks again as it goes.
        None => delete(call, format!("{}{path}", topic_path(topic)), &format!("{IF_CONSUMED}=true")).await,
    }
}

/// What would be lost with a topic that has these stats.
fn at_stake(stats: &Value, policies: &Policies) -> Option<String> {
    let count = |value: &Value| value.as_u64().unwrap_or(0);
    let each = |field: &str| stats[field].as_object().into_iter().flatten();
    let has_any = |list: &Value| list.as_array().is_some_and(|list| !list.is_empty());
    let mut in_use = each("subscriptions").filter(|(_, it)| it["isDormant"] != true);
    if let Some((name, _)) = in_use.clone().find(|(_, it)| count(&it["msgBacklog"]) > 0) {
        Some(format!("its subscription {name} has unconsumed messages"))
    } else if let Some((region, _)) = each("replication").find(|(_, it)| count(&it["replicationBacklog"]) > 0) {
        Some(format!("it has messages that have not been sent to {region}"))
    } else if has_any(&stats["publishers"]) || each("subscriptions").any(|(_, it)| has_any(&it["consumers"])) {
        Some("it has connected producers or consumers".into())
    } else if is_retained(policies) && count(&stats["storageSize"]) > 0 && in_use.clone().next().is_none() {
        Some("it retains messages that no subscription has read".into())
    } else if policies.get(&keys::INACTIVE_TOPICS).is_some_and(|it| it.delete_while_inactive) {
        // The other copy may only have been idle.
        in_use.next().map(|(name, _)| format!("it has the subscription {name}, and inactivity is judged by region"))
    } else {
        None
    }
}

async fn delete(call: &Call, path: String, query: &str) -> Result<(), Setback> {
    unless_gone(call.to(Method::DELETE, path, query).answer().await).map_err(
        |Refusal { status, reason }| match status {
            StatusCode::CONFLICT | StatusCode::PRECONDITION_FAILED => Setback::Kept(reason),
            _ => Setback::Failed(reason),
        },
    )
}
