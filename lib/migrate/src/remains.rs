//! How a cluster's part in a migration ends: it deletes what it holds of the namespace and does not serve.

use futures::{StreamExt, TryStreamExt, stream};
use geminga_admin::catalog::{
    OWNERS, creations_key, follow_head_key, follow_items_prefix, namespace_key, partitioned_prefix,
    topic_policies_prefix,
};
use geminga_gateway::ClusterAddress;
use geminga_meta::{Meta, Txn, Version};
use geminga_model::{NamespaceName, TopicName};
use geminga_schema::Subject;
use geminga_topic::keys;

use crate::copies::{self, Copies};
use crate::records::{Move, Stage, decided_key, move_key, read_move, synced_key};
use crate::store::{commit, commit_all, read_all};
use crate::{Error, Gate, streams};

const CONCURRENT_TOPICS: usize = 16;

/// Every topic that a cluster has a record of, with its gate and that record's version.
pub(crate) async fn gates(meta: &Meta, namespace: &NamespaceName) -> Result<Vec<(TopicName, Gate, Version)>, Error> {
    let listed = read_all(meta, &keys::listing(namespace)).await?;
    let named = listed.iter().filter_map(|stored| Some((keys::topic_of(&stored.key)?, stored)));
    named.map(|(topic, stored)| Ok((topic, Gate::decode(stored)?, stored.version))).collect()
}

/// Deletes the topics that are not active, but those that `keeps`, and then every copy. No topic may be about to move.
async fn discard(meta: &Meta, namespace: &NamespaceName, guard: &Txn, keeps: fn(Gate) -> bool) -> Result<(), Error> {
    let is_spent = |gate| gate != Gate::Active && !keeps(gate);
    let delete = |topic: TopicName| async move {
        let held = Copies::read(meta, &topic).await?;
        let steps = if held.gate.is_some_and(is_spent) { held.deleting() } else { Vec::new() };
        commit_all(meta, &guard.clone().and(held.same_gate()), steps).await
    };
    let copies = read_all(meta, &copies::namespace_prefix(namespace)).await?;
    let mut spent = gates(meta, namespace).await?;
    spent.retain(|&(_, gate, _)| is_spent(gate));
    let spent: Vec<_> = spent.into_iter().map(|(topic, ..)| topic).collect();
    stream::iter(spent).map(delete).buffer_unordered(CONCURRENT_TOPICS).try_collect::<()>().await?;
    commit_all(meta, guard, copies.iter().map(copies::deletion).collect()).await
}

/// Adds the deletion of every record of a namespace that has no topics left.
pub fn forget_namespace(txn: Txn, namespace: &NamespaceName) -> Txn {
    txn.if_empty(keys::listing(namespace))
        .delete(namespace_key(namespace))
        .delete(creations_key(namespace))
        .delete(decided_key(namespace))
        .delete(synced_key(namespace))
        .delete_prefix(partitioned_prefix(namespace))
        .delete_prefix(topic_policies_prefix(namespace))
        .delete_prefix(Subject::namespace_prefix(namespace))
        .delete_prefix(format!("{OWNERS}{namespace}/"))
}

/// The same for a namespace that lives on elsewhere. Its book goes too, or other regions would be told of a deletion.
fn forget_copy(txn: Txn, namespace: &NamespaceName) -> Txn {
    let name = namespace.as_str();
    let txn = streams::forget(txn, namespace);
    forget_namespace(txn, namespace).delete(follow_head_key(name)).delete_prefix(follow_items_prefix(name))
}

/// Makes the target a namespace's home. The source must have left, so that whatever is not active was deleted there.
pub async fn arrive(target: &Meta, namespace: &NamespaceName, record: &Move, version: Version) -> Result<(), Error> {
    discard(target, namespace, &Txn::new().if_version(move_key(namespace.as_str()), version), |_| false).await?;
    let txn = record.at(Stage::Home).put(namespace, version).if_empty(copies::namespace_prefix(namespace));
    commit(target, streams::forget_staging(txn, namespace)).await.map(drop)
}

/// Undoes a migration that has been called off at the target. What that kept from an earlier stay, it still keeps.
pub(crate) async fn withdraw(
    target: &Meta,
    namespace: &NamespaceName,
    record: &Move,
    version: Version,
) -> Result<(), Error> {
    let guard = Txn::new().if_version(move_key(namespace.as_str()), version);
    discard(target, namespace, &guard, |gate| matches!(gate, Gate::Moved { .. })).await?;
    let (has_streams, txn) = streams::withdraw(target, namespace, &guard).await?;
    let txn = txn.and(record.at(Stage::Left).put(namespace, version)).if_empty(copies::namespace_prefix(namespace));
    let is_empty = !has_streams && gates(target, namespace).await?.is_empty();
    let forget = if is_empty { forget_copy } else { streams::forget_staging };
    commit(target, forget(txn, namespace)).await.map(drop)
}

/// Deletes what a cluster holds of a namespace that is elsewhere, all but the record of where. Returns whether there
/// was anything. `other` gives the metastore of the cluster that this record names, unless that is gone for good.
pub async fn finalize<F: Future<Output = Result<Option<Meta>, Error>>>(
    meta: &Meta,
    namespace: &NamespaceName,
    other: impl FnOnce(ClusterAddress) -> F,
) -> Result<bool, Error> {
    let (record, mut version) = read_move(meta, namespace.as_str()).await?;
    if !record.stage.is_away() || meta.get(&namespace_key(namespace)).await?.is_none() {
        return Ok(false);
    }
    let theirs = match other(record.other.clone()).await? {
        Some(other) => Some(read_move(&other, namespace.as_str()).await?.0),
        None => None,
    };
    let is_under_way = match record.stage {
        // The target reads this cluster's records until it has arrived.
        Stage::Left => theirs.is_some_and(|it| (it.id, it.stage) == (record.id, Stage::Arriving)),
        _ => theirs.is_none_or(|it| it.id == record.id && it.stage != Stage::Home),
    };
    if is_under_way {
        return Err(Error::Blocked(format!("the migration of {namespace} has not ended")));
    }
    if record.stage == Stage::Arriving {
        version = commit(meta, record.at(Stage::Left).put(namespace, version)).await?;
    }
    let guard = Txn::new().if_version(move_key(namespace.as_str()), version);
    discard(meta, namespace, &guard, |_| false).await?;
    streams::discard(meta, namespace, &guard).await?;
    commit(meta, forget_copy(guard, namespace)).await.map(|_| true)
}

/// Has a cluster take the creation of a namespace that exists nowhere, wherever its tenant is.
pub async fn claim(meta: &Meta, namespace: &NamespaceName) -> Result<(), Error> {
    let (_, version) = read_move(meta, namespace.as_str()).await?;
    let txn = Move::default().put(namespace, version).if_absent(namespace_key(namespace));
    let kept = || Error::Blocked(format!("the cluster still has a {namespace}: finalize its migration first"));
    meta.commit(txn).await?.committed().map(drop).ok_or_else(kept)
}
