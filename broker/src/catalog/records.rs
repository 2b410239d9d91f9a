//! The catalog's records: JSON values under one prefix of the metastore, which every broker mirrors.

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use geminga_admin::catalog::*;
use geminga_admin::policies::Policies;
use geminga_meta::{Error, KeyValue, Version};
use geminga_migrate::Move;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Settings;
use super::isolation::Isolation;

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Tenant {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub admin_roles: Option<Vec<String>>,
    pub allowed_clusters: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Namespace {
    /// The lowest hash of each bundle, rising from 0.
    pub bundles: Vec<u32>,
    pub policies: Policies,
    /// By the bundle's range.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub resource_quotas: BTreeMap<String, ResourceQuota>,
    /// It is being deleted, and gets no new topics.
    pub deleting: bool,
    /// What a newer release has added.
    #[serde(flatten)]
    pub unknown: BTreeMap<String, Value>,
}

impl Namespace {
    pub fn with_bundles(count: u32) -> Self {
        let bundles = (0..count).map(|bundle| ((1_u64 << 32) / u64::from(count) * u64::from(bundle)) as u32).collect();
        Self { bundles, ..Self::default() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Partitioned {
    pub partitions: u32,
    pub properties: BTreeMap<String, String>,
    /// It is being deleted, and its partitions are not made again.
    pub deleting: bool,
    /// 0 in a record of an older release.
    pub created_ms: u64,
    /// What a newer release has added.
    #[serde(flatten)]
    pub unknown: BTreeMap<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ResourceQuota {
    msg_rate_in: f64,
    msg_rate_out: f64,
    bandwidth_in: f64,
    bandwidth_out: f64,
    memory: f64,
    /// The load is measured, and the figures here are not used.
    dynamic: bool,
}

impl ResourceQuota {
    /// Pulsar's.
    pub const USUAL: Self = Self {
        msg_rate_in: 40.0,
        msg_rate_out: 120.0,
        bandwidth_in: 1e5,
        bandwidth_out: 3e5,
        memory: 80.0,
        dynamic: true,
    };

    /// The least work a second that its bundle counts for.
    pub fn reserved_work(&self) -> f64 {
        const MAX_WORK: f64 = 1e9;
        if self.dynamic { 0.0 } else { (self.msg_rate_in + self.msg_rate_out).clamp(0.0, MAX_WORK) }
    }
}

/// A record, decoded once as it arrives.
#[derive(Clone, Debug)]
pub(super) enum Record {
    Cluster(Arc<Value>),
    TenantAdmins(Arc<[String]>),
    Namespace(Arc<Namespace>),
    Partitioned(Arc<Partitioned>),
    TopicPolicies(Arc<Policies>),
    Settings(Arc<Settings>),
    Isolation(Arc<Isolation>),
    ResourceQuota(ResourceQuota),
    Move(Arc<Move>),
    /// Of a kind that only the admin API reads, and from the metastore.
    Other,
}

pub(super) fn mirrored(stored: &KeyValue) -> Result<(Record, Version), Error> {
    let record = match &stored.key {
        key if key.starts_with(CLUSTERS) => Record::Cluster(Arc::new(decode(stored)?)),
        key if key.starts_with(TENANTS) => {
            Record::TenantAdmins(decode::<Tenant>(stored)?.admin_roles.unwrap_or_default().into())
        }
        key if key.starts_with(NAMESPACES) => Record::Namespace(Arc::new(decode(stored)?)),
        key if key.starts_with(PARTITIONED) => Record::Partitioned(Arc::new(decode(stored)?)),
        key if key.starts_with(TOPIC_POLICIES) => Record::TopicPolicies(Arc::new(decode(stored)?)),
        key if key.starts_with(MOVES) => Record::Move(Arc::new(Move::decode(stored)?)),
        key if key == SETTINGS => Record::Settings(Arc::new(decode(stored)?)),
        key if key == ISOLATION => {
            Record::Isolation(Arc::new(Isolation::new(decode(stored)?).map_err(|it| stored.corrupt(it))?))
        }
        key if key == RESOURCE_QUOTA => Record::ResourceQuota(decode(stored)?),
        _ => Record::Other,
    };
    Ok((record, stored.version))
}

pub(crate) fn decode<T: DeserializeOwned>(stored: &KeyValue) -> Result<T, Error> {
    serde_json::from_slice(&stored.value).map_err(|cause| stored.corrupt(cause))
}

pub(crate) fn encode(record: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(record).expect("a record has only text for keys")
}
