//! Limits that span topics and brokers: the rates of namespaces and tenants, and tenants' storage.

mod pools;
mod share;
mod storage;
mod streams;

use std::collections::BTreeSet;

use geminga_admin::policies::keys::{TOTAL_DISPATCH_RATE, TOTAL_PUBLISH_RATE};
use geminga_admin::quota::Quota;
use geminga_meta::{Error, Meta, Mirror};
use geminga_model::{NamespaceName, TopicName};
use geminga_node::Node;
use geminga_topic::{Bucket, Limit, TopicConfig};
use pools::Pools;
pub(crate) use streams::{Direction, StreamRates};
use tokio::sync::watch;

use crate::catalog::records::{QUOTAS, decode, quota_key};
use crate::service::Shared;

/// Space is freed a segment at a time, so under a cap a segment is at most this part of it.
const SEGMENTS_PER_CAP: u64 = 16;
const MIN_CAPPED_SEGMENT_BYTES: u64 = 1 << 20;

pub(crate) struct Quotas {
    pub tenants: Mirror<Quota>,
    pools: Pools,
    /// The tenants that have reached their caps on storage.
    full: watch::Sender<BTreeSet<String>>,
}

impl Quotas {
    pub async fn start(meta: &Meta, node: &Node) -> Result<Self, Error> {
        Ok(Self {
            tenants: Mirror::start(meta, QUOTAS, decode).await?,
            pools: Pools::start(meta, node).await?,
            full: watch::Sender::default(),
        })
    }

    pub fn of(&self, tenant: &str) -> Quota {
        self.tenants.read(|all| all.get(&quota_key(tenant)).copied()).unwrap_or_default()
    }

    /// Whether a tenant has reached its cap on storage.
    pub fn is_full(&self, tenant: &str) -> bool {
        self.full.borrow().contains(tenant)
    }

    /// Told whenever a quota changes, and whenever a tenant fills its storage or frees some.
    pub fn changes(&self) -> watch::Receiver<BTreeSet<String>> {
        self.full.subscribe()
    }
}

impl Shared {
    /// What a topic's policies say, and what its namespace and its tenant allow.
    pub(crate) fn topic_config(&self, topic: &TopicName) -> TopicConfig {
        let (mut config, tenant) = (self.catalog.config(topic), topic.namespace().tenant());
        config.replication = self.replication(topic);
        [config.rates.shared_publish, config.rates.shared_dispatch] = self.shared_rates(topic.namespace());
        if let Some(cap_bytes) = self.quotas.of(tenant).storage_bytes {
            let segment_bytes = (cap_bytes / SEGMENTS_PER_CAP).max(MIN_CAPPED_SEGMENT_BYTES);
            config.max_segment_bytes = config.max_segment_bytes.min(segment_bytes);
            config.reached_storage_cap = self.quotas.is_full(tenant).then_some(cap_bytes);
        }
        config
    }

    /// The buckets of a namespace and its tenant: for what is sent, and for what is delivered.
    fn shared_rates(&self, namespace: &NamespaceName) -> [Vec<Bucket>; 2] {
        let tenant = namespace.tenant();
        let (quota, record) = (self.quotas.of(tenant), self.catalog.namespace(namespace).ok());
        let policies = record.as_ref().map(|(record, _)| &record.policies);
        let buckets = |direction, of_namespace: Option<_>, of_tenant| {
            let scopes = [(namespace.as_str(), of_namespace), (tenant, Some((of_tenant, Default::default())))];
            let bucket = |(scope, rate): (&str, Option<_>)| {
                let limit = rate.and_then(|(amounts, period)| Limit::of(amounts, period))?;
                Some(self.quotas.pools.bucket(format!("{direction} {scope}"), limit.per_second))
            };
            scopes.into_iter().filter_map(bucket).collect()
        };
        [
            buckets(
                "publish",
                policies.and_then(|it| it.get(&TOTAL_PUBLISH_RATE)).map(|rate| rate.allowance()),
                [quota.publish_messages_per_second, quota.publish_bytes_per_second],
            ),
            buckets(
                "dispatch",
                policies.and_then(|it| it.get(&TOTAL_DISPATCH_RATE)).map(|rate| rate.allowance()),
                [quota.dispatch_messages_per_second, quota.dispatch_bytes_per_second],
            ),
        ]
    }
}
