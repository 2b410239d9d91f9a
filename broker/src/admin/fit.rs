//! Whether policies fit this cluster, and each other.

use futures::future::join_all;
use geminga_admin::policies::{Level, Policies, keys};
use http::{Method, StatusCode};

use super::answer::{Refusal, Reply, warn};
use super::call::Call;
use super::tenants;
use crate::catalog::MAX_REMOTES;

/// Checks the policies that name clusters, and those that a broker's settings bound.
pub(super) async fn cluster(call: &Call, change: &Policies) -> Result<(), Refusal> {
    let (catalog, largest) = (&call.shared.catalog, call.shared.config.max_message_bytes);
    if change.get(&keys::MAX_MESSAGE_BYTES).is_some_and(|bytes| bytes > largest as u64) {
        return Err(Refusal::invalid(format!("maxMessageSize must not be above the broker's own limit, {largest}")));
    }
    let (replicas, allowed) = (change.get(&keys::REPLICATION), change.get(&keys::ALLOWED_CLUSTERS));
    if replicas.is_none() && allowed.is_none() {
        return Ok(());
    }
    let has =
        |list: &[String], name: &str| list.iter().any(|it| it == name || catalog.is_here(it) && catalog.is_here(name));
    let here = catalog.region();
    let lacks_here = replicas.as_ref().is_some_and(|replicas| !has(replicas, here));
    if lacks_here && !call.part("topic").is_empty() {
        return Err(Refusal::invalid(format!("a topic's replication clusters must include this one, {here}")));
    }
    let (tenant, _) = tenants::read(call).await?;
    if let Some(other) = replicas.iter().chain(&allowed).flatten().find(|it| !has(&tenant.allowed_clusters, it)) {
        let reason =
            format!("Cluster [{other}] is not in the list of allowed clusters for tenant [{}]", call.part("tenant"));
        return Err(Refusal::new(StatusCode::FORBIDDEN, reason));
    }
    if lacks_here {
        return Err(Refusal::invalid(format!("a namespace's replication clusters must include this one, {here}")));
    }
    let before = call.namespace().map(|(_, namespace, _)| namespace.policies.clone()).unwrap_or_default();
    let listed = replicas.clone().or_else(|| before.get(&keys::REPLICATION)).unwrap_or_else(|| vec![here.into()]);
    if let Some(allowed) = &allowed
        && let Some(other) = listed.iter().find(|it| !has(allowed, it))
    {
        return Err(Refusal::malformed(format!("Allowed clusters do not contain the replication cluster {other}")));
    }
    let remotes: Vec<_> = replicas.iter().flatten().filter(|it| !catalog.is_here(it)).collect();
    if remotes.len() > MAX_REMOTES {
        return Err(Refusal::invalid(format!("replication may name {MAX_REMOTES} other regions")));
    }
    let allowed = allowed.or_else(|| before.get(&keys::ALLOWED_CLUSTERS)).filter(|allowed| !allowed.is_empty());
    for &remote in &remotes {
        if allowed.as_ref().is_some_and(|allowed| !has(allowed, remote)) {
            let reason = format!("Cluster [{remote}] is not in the list of allowed clusters for the namespace");
            return Err(Refusal::new(StatusCode::FORBIDDEN, reason));
        } else if catalog.clusters().get(remote).is_none() {
            return Err(Refusal::new(StatusCode::FORBIDDEN, format!("Invalid cluster id: {remote}")));
        }
        call.shared.links.get(remote).map_err(Refusal::invalid)?;
    }
    let objections = join_all(remotes.iter().map(|remote| call.shared.objection_to(remote))).await;
    objections.into_iter().flatten().next().map_or(Ok(()), |why| Err(Refusal::invalid(why)))
}

/// Pulsar keeps a backlog quota below the retention policy. For a namespace it compares only the quota by size.
pub(super) fn quotas(call: &Call, level: Level, own: &Policies, change: &Policies) -> Result<(), Refusal> {
    let mut all = if level == Level::Topic { call.namespace()?.1.policies.clone() } else { Policies::default() };
    all.0.extend(own.0.clone());
    let Some(retention) = all.get(&keys::RETENTION) else { return Ok(()) };
    let compared = if change.0.contains_key(keys::RETENTION.name) { &all } else { change };
    let quotas = [compared.get(&keys::SIZE_QUOTA), compared.get(&keys::AGE_QUOTA).filter(|_| level == Level::Topic)];
    let reaches = |limit: i64, kept: i64, unit: i64| kept > 0 && limit >= kept.saturating_mul(unit);
    match quotas.iter().flatten().any(|quota| {
        reaches(quota.limit_size, retention.mebibytes, 1 << 20) || reaches(quota.limit_time, retention.minutes, 60)
    }) {
        true => {
            Err(Refusal::invalid("Retention Quota must exceed configured backlog quota: raise the retention first"))
        }
        false => Ok(()),
    }
}

/// Adds `Warning` headers to a reply that sets or shows policies that are not safe, or cannot be met.
pub(super) fn flagged(call: &Call, mut reply: Reply, policies: &Policies) -> Reply {
    for warning in super::offload::warnings(call, policies) {
        reply = warn(reply, &warning);
    }
    if policies.has_idle_affinity() {
        reply = warn(reply, "the bookie affinity was stored before bookies had groups: set it again to give it effect");
    }
    if ![keys::PERSISTENCE.name, keys::BOOKIE_AFFINITY.name].iter().any(|name| policies.0.contains_key(*name)) {
        return reply;
    }
    let mut all = call.namespace().map(|(_, namespace, _)| namespace.policies.clone()).unwrap_or_default();
    all.0.extend(policies.0.clone());
    let placement = call.shared.catalog.placement(&all);
    let quorum = placement.quorum;
    let shortage = || format!("the bookies within reach cannot hold {quorum}, so sends wait until they can");
    for warning in placement.warning().into_iter().chain((!call.shared.ledgers.can_write(placement)).then(shortage)) {
        if call.method != Method::GET {
            tracing::warn!("{} sets a persistence policy with a drawback: {warning}", call.path);
        }
        reply = warn(reply, &warning);
    }
    reply
}
