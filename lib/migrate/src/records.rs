//! A cluster's part in a namespace's migration, as its metastore has it.

use std::collections::BTreeMap;

use geminga_admin::catalog::{MOVES, NAMESPACES};
use geminga_gateway::ClusterAddress;
use geminga_meta::{KeyValue, Meta, Range, Txn, Version};
use geminga_model::NamespaceName;
use geminga_stream::keys::{SEALED_PREFIX, sealed};
use serde::{Deserialize, Serialize};

use crate::Error;

const CLOSED: &str = "migration/closed/";
const DECIDED: &str = "migration/decided/";
const SYNCED: &str = "migration/synced/";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// It is here, and is not moving. A namespace that has never moved has no record.
    #[default]
    Home,
    /// At the source: its messages are being copied.
    Copying,
    /// At the source: its topics are moving, a few at a time.
    Switching,
    /// At the source: it gets no more topics, schemas or policies, and the last are being handed over.
    Closing,
    /// At the source: no topic has moved, and none will.
    Aborting,
    /// It has gone to the other cluster. Of a tenant: its new namespaces are made there.
    Left,
    /// At the target.
    Arriving,
}

impl Stage {
    /// Whether its topics, schemas and policies may not be changed in this cluster.
    pub fn is_closed(self) -> bool {
        matches!(self, Self::Closing | Self::Left | Self::Arriving)
    }

    /// Whether the other cluster answers for the namespace.
    pub fn is_away(self) -> bool {
        matches!(self, Self::Left | Self::Arriving)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    /// The same in both clusters, and in no other migration.
    pub id: u64,
    pub stage: Stage,
    pub other: ClusterAddress,
}

impl Move {
    pub fn decode(stored: &KeyValue) -> Result<Self, geminga_meta::Error> {
        serde_json::from_slice(&stored.value).map_err(|cause| stored.corrupt(cause))
    }

    fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a record has only text for keys")
    }

    /// Replaces the record that had `version`. Stream topics are sealed, for good, wherever the namespace is away.
    pub(crate) fn put(&self, namespace: &NamespaceName, version: Version) -> Txn {
        let key = move_key(namespace.as_str());
        let txn = Txn::new().if_version(&key, version).put(key, self.encode());
        let txn = if self.stage.is_away() { txn.put(sealed(namespace), "") } else { txn.delete(sealed(namespace)) };
        if self.stage.is_closed() { txn.put(closed_key(namespace), "") } else { txn.delete(closed_key(namespace)) }
    }

    pub(crate) fn at(&self, stage: Stage) -> Self {
        Self { stage, ..self.clone() }
    }
}

/// Of a tenant or a namespace.
pub fn move_key(name: &str) -> String {
    format!("{MOVES}{name}")
}

/// Exists while [`Stage::is_closed`]. Every change of a namespace's catalog is conditional on its absence.
pub fn closed_key(namespace: &NamespaceName) -> String {
    format!("{CLOSED}{namespace}")
}

/// At the source, written with every topic that moves: the migration can no longer be called off.
pub(crate) fn decided_key(namespace: &NamespaceName) -> String {
    format!("{DECIDED}{namespace}")
}

/// At the target, written by each copy of the catalog, so that an older one cannot overwrite it.
pub(crate) fn synced_key(namespace: &NamespaceName) -> String {
    format!("{SYNCED}{namespace}")
}

/// The record of a tenant or a namespace, and its version: 0 if it has none.
pub async fn read_move(meta: &Meta, name: &str) -> Result<(Move, Version), Error> {
    Ok(match meta.get(&move_key(name)).await? {
        Some(stored) => (Move::decode(&stored)?, stored.version),
        None => Default::default(),
    })
}

/// Has a cluster pass on requests for a tenant's namespaces that it does not know; with `None`, take them itself.
pub fn tenant_left(tenant: &str, to: Option<&ClusterAddress>) -> Txn {
    let record = to.map(|to| Move { id: 0, stage: Stage::Left, other: to.clone() });
    Txn::new().put(move_key(tenant), record.unwrap_or_default().encode())
}

/// The tenants and namespaces that a cluster sends to `to`, each with the transaction that sends it to another instead.
pub async fn pointing_at(
    meta: &Meta,
    to: &ClusterAddress,
) -> Result<Vec<(String, impl Fn(&ClusterAddress) -> Txn + use<>)>, Error> {
    let mut found = Vec::new();
    for stored in crate::store::read_all(meta, MOVES).await? {
        let record = Move::decode(&stored)?;
        if record.stage == Stage::Left && record.other.id == to.id {
            found.push((stored.key[MOVES.len()..].to_owned(), move |other: &ClusterAddress| {
                let record = Move { other: other.clone(), ..record.clone() };
                Txn::new().if_version(&stored.key, stored.version).put(&stored.key, record.encode())
            }));
        }
    }
    Ok(found)
}

/// Adds the deletion of all that a tenant's migrations have left, once it has no namespace in the cluster.
pub fn forget_tenant(txn: Txn, tenant: &str) -> Txn {
    let forget = |txn: Txn, prefix| txn.delete_prefix(format!("{prefix}{tenant}/"));
    [MOVES, CLOSED, DECIDED, SYNCED, SEALED_PREFIX].into_iter().fold(txn.delete(move_key(tenant)), forget)
}

/// The namespaces that a cluster has a record of, with the stage of each: a tenant's, or all.
pub async fn namespaces_at(meta: &Meta, tenant: Option<&str>) -> Result<BTreeMap<NamespaceName, Stage>, Error> {
    let within = tenant.map(|tenant| format!("{tenant}/")).unwrap_or_default();
    let ranges = vec![Range::prefix(format!("{NAMESPACES}{within}")).keys_only(), Range::prefix(move_key(&within))];
    let mut ranges = meta.read(ranges).await?.ranges.into_iter();
    let name = |stored: &KeyValue, prefix| stored.key.strip_prefix(prefix)?.parse::<NamespaceName>().ok();
    let existing = ranges.next().unwrap_or_default();
    let mut found: BTreeMap<_, _> =
        existing.iter().filter_map(|it| Some((name(it, NAMESPACES)?, Stage::Home))).collect();
    for stored in ranges.flatten() {
        if let Some(stage) = name(&stored, MOVES).and_then(|name| found.get_mut(&name)) {
            *stage = Move::decode(&stored)?.stage;
        }
    }
    Ok(found)
}
