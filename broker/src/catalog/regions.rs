//! This region's name, the records of the others, and which of them a topic is sent to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use geminga_admin::policies::{Policies, keys};
use geminga_meta::{Mirror, Version};
use geminga_model::{NamespaceName, TopicName};
use serde_json::Value;

use super::Catalog;
use super::records::{self, Record};

/// The most regions that one namespace or topic is sent to.
pub(crate) const MAX_REMOTES: usize = 16;

/// The catalog's cluster records.
pub(crate) struct Clusters(Mirror<(Record, Version)>);

impl Clusters {
    pub fn get(&self, name: &str) -> Option<(Arc<Value>, Version)> {
        self.0.read(|all| match all.get(&format!("{}{name}", records::CLUSTERS))? {
            (Record::Cluster(record), version) => Some((record.clone(), *version)),
            _ => None,
        })
    }
}

impl Catalog {
    /// `--region`, or else the cluster's name.
    pub fn region(&self) -> &str {
        &self.region
    }

    /// Whether this is the name of this cluster or of its region.
    pub fn is_here(&self, name: &str) -> bool {
        name == self.region || name == self.cluster
    }

    pub fn clusters(&self) -> Clusters {
        Clusters(self.mirror.clone())
    }

    /// The other regions in the replication list that is in force: the topic's own, or else its namespace's.
    pub fn remotes(&self, topic: &TopicName) -> Vec<String> {
        let own = match self.record(&records::topic_policies_key(topic)) {
            Some((Record::TopicPolicies(own), _)) => self.remotes_in(&own),
            _ => None,
        };
        own.or_else(|| self.remotes_in(&self.namespace(topic.namespace()).ok()?.0.policies)).unwrap_or_default()
    }

    /// The namespaces whose names start with `within` and that send anything, each with the regions that it sends to.
    pub fn linked(&self, within: &str) -> BTreeMap<NamespaceName, BTreeSet<String>> {
        let mut linked = BTreeMap::<_, BTreeSet<_>>::new();
        self.mirror.read(|all| {
            let known = under(all, records::CLUSTERS);
            if known.map(|(key, _)| &key[records::CLUSTERS.len()..]).all(|name| self.is_here(name)) {
                return;
            }
            for kind in [records::NAMESPACES, records::TOPIC_POLICIES] {
                for (key, record) in under(all, &format!("{kind}{within}")) {
                    let remotes = match record {
                        Record::Namespace(namespace) => self.remotes_in(&namespace.policies),
                        Record::TopicPolicies(own) => self.remotes_in(own),
                        _ => None,
                    };
                    let mut parts = key[kind.len()..].split('/');
                    if let Some(remotes) = remotes.filter(|remotes| !remotes.is_empty())
                        && let Some(Ok(name)) = parts.next().zip(parts.next()).map(|it| NamespaceName::new(it.0, it.1))
                    {
                        linked.entry(name).or_default().extend(remotes);
                    }
                }
            }
        });
        linked
    }

    pub fn has_namespaces(&self, tenant: &str) -> bool {
        self.mirror.read(|all| under(all, &format!("{}{tenant}/", records::NAMESPACES)).next().is_some())
    }

    /// The other regions in the replication list of these policies, if they have one.
    pub fn remotes_in(&self, policies: &Policies) -> Option<Vec<String>> {
        let listed = policies.get(&keys::REPLICATION)?;
        Some(listed.into_iter().filter(|name| !self.is_here(name)).take(MAX_REMOTES).collect())
    }
}

fn under<'a>(
    all: &'a BTreeMap<String, (Record, Version)>,
    prefix: &'a str,
) -> impl Iterator<Item = (&'a String, &'a Record)> {
    all.range(prefix.to_owned()..).take_while(move |(key, _)| key.starts_with(prefix)).map(|(key, (it, _))| (key, it))
}
