//! Deletes a cluster's copies of stream topics. Its collector and its compactor then free their objects.

use std::collections::BTreeSet;

use geminga_meta::{Meta, Txn, trailing_number};
use geminga_model::NamespaceName;
use geminga_stream::{Topic, keys};

use super::{portable_prefixes, staging_prefix, take_turn, topics_of};
use crate::Error;
use crate::store::{commit_all, read_all};

/// Deletes the topics that migrations have made. Returns whether an earlier stay has left any, and the conditions
/// that nothing is staged again.
pub(crate) async fn withdraw(target: &Meta, namespace: &NamespaceName, arriving: &Txn) -> Result<(bool, Txn), Error> {
    let guard = take_turn(target, namespace, arriving).await?;
    let made = read_all(target, &staging_prefix(namespace)).await?;
    let made: BTreeSet<_> = made.iter().filter_map(|stored| trailing_number(&stored.key)).collect();
    let (made, kept): (Vec<_>, Vec<_>) =
        topics_of(target, namespace).await?.into_iter().partition(|topic| made.contains(&topic.id));
    commit_all(target, &guard, made.iter().map(Topic::removal).collect()).await?;
    Ok((!kept.is_empty(), guard))
}

/// Deletes every topic of a namespace that has left.
pub(crate) async fn discard(meta: &Meta, namespace: &NamespaceName, left: &Txn) -> Result<(), Error> {
    commit_all(meta, left, topics_of(meta, namespace).await?.iter().map(Topic::removal).collect()).await
}

pub(crate) fn forget_staging(txn: Txn, namespace: &NamespaceName) -> Txn {
    txn.delete_prefix(staging_prefix(namespace))
}

/// Adds the deletion of all that went with the topics, which are gone. The seal stays.
pub(crate) fn forget(txn: Txn, namespace: &NamespaceName) -> Txn {
    let txn = forget_staging(txn.if_empty(keys::topics(namespace)), namespace);
    portable_prefixes(namespace).into_iter().fold(txn, Txn::delete_prefix)
}
