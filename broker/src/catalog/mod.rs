//! Tenants, namespaces, partitioned topics and policies: what exists, and how it is set up.

mod bundle;
mod creation;
mod effective;
mod grants;
pub(crate) mod isolation;
mod passages;
mod placement;
pub(crate) mod records;
mod regions;
mod settings;
mod streams;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

pub(crate) use bundle::Bundle;
pub(crate) use creation::{Creation, not_found};
pub(crate) use effective::dispatch_limit;
use geminga_admin::policies::Policies;
use geminga_admin::policies::keys::OFFLOAD;
use geminga_admin::policies::values::Offload;
use geminga_meta::{Cluster, Meta, Mirror, Range, Revision, Txn, Version};
use geminga_model::{NamespaceName, TopicName};
use geminga_pulsar::proto::ServerError;
use geminga_rpc::broker::Registration;
use geminga_topic::{Error, TopicConfig, keys};
use parking_lot::Mutex;
use records::{Namespace, Partitioned, Record, ResourceQuota, encode};
pub(crate) use regions::{Clusters, MAX_REMOTES};
use serde_json::json;
pub(crate) use settings::Settings;
pub(crate) use streams::{any_topic, granted_as};
use tokio::sync::watch;

use crate::Config;

/// Set with the first cluster, tenant and namespace, so that those are not made again once they are deleted.
const SEEDED_KEY: &str = "catalog/seeded";
const DEFAULT_NAMESPACE_BUNDLES: u32 = 16;

pub(crate) struct Catalog {
    meta: Meta,
    mirror: Mirror<(Record, Version)>,
    cluster: String,
    region: String,
    defaults: TopicConfig,
    /// Of the cluster's object store.
    store_url: Option<String>,
    /// By tenant, for those that are making a topic under a limit.
    creating: Mutex<BTreeMap<String, Weak<tokio::sync::Mutex<()>>>>,
}

impl Catalog {
    /// The first broker of a cluster makes the namespace `public/default`.
    pub async fn start(
        meta: &Meta,
        cluster: &Cluster,
        me: &Registration,
        config: &Config,
    ) -> Result<Self, geminga_meta::Error> {
        let ((http, https), (pulsar, pulsar_tls)) = (me.http_urls(), me.service_urls());
        let urls = [
            ("serviceUrl", http),
            ("serviceUrlTls", https),
            ("brokerServiceUrl", pulsar),
            ("brokerServiceUrlTls", pulsar_tls),
        ];
        let urls: serde_json::Value = urls.into_iter().filter_map(|(name, url)| Some((name, url?))).collect();
        let seed = Txn::new()
            .if_absent(SEEDED_KEY)
            .put(SEEDED_KEY, "true")
            .put(format!("{}{}", records::CLUSTERS, cluster.name), encode(&urls))
            .put(
                format!("{}public", records::TENANTS),
                encode(&json!({"adminRoles": [], "allowedClusters": [cluster.name]})),
            )
            .put(
                format!("{}public/default", records::NAMESPACES),
                encode(&Namespace::with_bundles(DEFAULT_NAMESPACE_BUNDLES)),
            );
        _ = meta.commit(seed).await?;
        Ok(Self {
            meta: meta.clone(),
            mirror: Mirror::start(meta, records::PREFIX, records::mirrored).await?,
            cluster: cluster.name.clone(),
            region: config.region.clone().unwrap_or_else(|| cluster.name.clone()),
            defaults: config.topic_defaults(),
            store_url: config.objects.as_ref().map(|objects| objects.url("")),
            creating: Mutex::default(),
        })
    }

    /// Waits until everything that was committed before the call is known here.
    pub async fn catch_up(&self) {
        self.mirror.catch_up().await;
    }

    pub fn changes(&self) -> watch::Receiver<Revision> {
        self.mirror.changes()
    }

    pub fn namespace(&self, name: &NamespaceName) -> Result<(Arc<Namespace>, Version), Error> {
        match self.record(&records::namespace_key(name)) {
            Some((Record::Namespace(namespace), version)) => Ok((namespace, version)),
            _ => Err(Error::refused(ServerError::TopicNotFound, format!("Namespace not found: {name}"))),
        }
    }

    pub fn partitioned(&self, topic: &TopicName) -> Option<(Arc<Partitioned>, Version)> {
        match self.record(&records::partitioned_key(topic))? {
            (Record::Partitioned(partitioned), version) => Some((partitioned, version)),
            _ => None,
        }
    }

    /// The cluster's settings, and the version of their record: 0 if it has none.
    pub fn settings(&self) -> (Settings, Version) {
        match self.record(records::SETTINGS) {
            Some((Record::Settings(settings), version)) => (Settings::clone(&settings), version),
            _ => Default::default(),
        }
    }

    pub fn isolation(&self) -> Option<(Arc<isolation::Isolation>, Version)> {
        match self.record(records::ISOLATION)? {
            (Record::Isolation(isolation), version) => Some((isolation, version)),
            _ => None,
        }
    }

    pub fn default_resource_quota(&self) -> ResourceQuota {
        match self.record(records::RESOURCE_QUOTA) {
            Some((Record::ResourceQuota(quota), _)) => quota,
            _ => ResourceQuota::USUAL,
        }
    }

    pub fn resource_quota(&self, bundle: &Bundle) -> ResourceQuota {
        let own =
            self.namespace(&bundle.namespace).ok().and_then(|(it, _)| it.resource_quotas.get(&bundle.range()).copied());
        own.unwrap_or_else(|| self.default_resource_quota())
    }

    /// The cluster's settings, overlaid with the policies of a topic's namespace, and those with its own.
    pub fn policies(&self, topic: &TopicName) -> Policies {
        let mut policies = self.settings().0.policies();
        if let Ok((namespace, _)) = self.namespace(topic.namespace()) {
            policies.0.extend(namespace.policies.0.clone());
        }
        policies.0.extend(self.topic_policies(topic).0.0);
        policies
    }

    /// Changes whenever a topic's policies may have.
    pub fn policy_version(&self, topic: &TopicName) -> (Version, Version) {
        let version = |key: String| self.record(&key).map_or(0, |(_, version)| version);
        let namespace =
            [records::namespace_key(topic.namespace()), geminga_migrate::move_key(topic.namespace().as_str())];
        (namespace.map(version).into_iter().sum(), version(records::topic_policies_key(topic)))
    }

    /// A topic's own policies, and the version of their record: 0 if it has none.
    pub fn topic_policies(&self, topic: &TopicName) -> (Policies, Version) {
        match self.record(&records::topic_policies_key(topic)) {
            Some((Record::TopicPolicies(own), version)) => (Policies::clone(&own), version),
            _ => Default::default(),
        }
    }

    pub fn partitioned_in(&self, namespace: &NamespaceName) -> Vec<TopicName> {
        self.topics_under(&records::partitioned_prefix(namespace), namespace)
    }

    /// The topics of a namespace that have policies of their own.
    pub fn with_policies_in(&self, namespace: &NamespaceName) -> Vec<TopicName> {
        self.topics_under(&records::topic_policies_prefix(namespace), namespace)
    }

    fn topics_under(&self, prefix: &str, namespace: &NamespaceName) -> Vec<TopicName> {
        self.mirror.read(|records| {
            let names =
                records.range(prefix.to_owned()..).map_while(|(key, _)| key.strip_prefix(prefix)?.split_once('/'));
            names
                .filter_map(|(domain, local)| TopicName::new(domain.parse().ok()?, namespace.clone(), local).ok())
                .collect()
        })
    }

    pub fn config(&self, topic: &TopicName) -> TopicConfig {
        let (policies, namespace) = (self.policies(topic), self.namespace(topic.namespace()).ok());
        let mut config = effective::topic_config(&policies, &self.defaults);
        // As in Pulsar, a topic inherits this policy field by field.
        let inherited = namespace.and_then(|(it, _)| it.policies.get(&OFFLOAD)).unwrap_or_default();
        let offload = policies.get(&OFFLOAD).unwrap_or_default().or(inherited);
        config.offload = effective::offloading(&offload);
        config.offload.is_paused = self.passage(topic.namespace()).is_some();
        config.offload.is_elsewhere = self.is_elsewhere(&offload);
        if self.is_closed(topic.namespace()) { effective::keeping_everything(config) } else { config }
    }

    /// Whether the cluster has an object store, and the policy names another.
    pub fn is_elsewhere(&self, policy: &Offload) -> bool {
        self.store_url.as_ref().is_some_and(|url| !policy.store.is_at(url))
    }

    /// The topics of a namespace, with partitions listed one by one.
    pub async fn topics(&self, namespace: &NamespaceName) -> Result<Vec<TopicName>, Error> {
        let listed = self.meta.scan(Range::prefix(keys::listing(namespace)).keys_only()).await?;
        Ok(listed.iter().filter_map(|stored| keys::topic_of(&stored.key)).collect())
    }

    fn record(&self, key: &str) -> Option<(Record, Version)> {
        self.mirror.read(|records| records.get(key).cloned())
    }
}
