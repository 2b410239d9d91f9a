//! Where a cluster's tenants, namespaces and policies are in its metastore. Every broker mirrors all of it.

use geminga_model::{NamespaceName, TopicName};

pub const PREFIX: &str = "catalog/";
pub const CLUSTERS: &str = "catalog/clusters/";
pub const TENANTS: &str = "catalog/tenants/";
/// By tenant.
pub const QUOTAS: &str = "catalog/quotas/";
pub const NAMESPACES: &str = "catalog/namespaces/";
pub const SETTINGS: &str = "catalog/settings";
pub const ISOLATION: &str = "catalog/isolation";
pub const RESOURCE_QUOTA: &str = "catalog/resource-quota";
pub const PARTITIONED: &str = "catalog/partitioned/";
pub const TOPIC_POLICIES: &str = "catalog/topic-policies/";
/// By tenant, and by namespace: the part that this cluster has in its migration.
pub const MOVES: &str = "catalog/moves/";

pub fn tenant_key(tenant: &str) -> String {
    format!("{TENANTS}{tenant}")
}

pub fn quota_key(tenant: &str) -> String {
    format!("{QUOTAS}{tenant}")
}

pub fn namespace_key(namespace: &NamespaceName) -> String {
    format!("{NAMESPACES}{namespace}")
}

/// The partitioned topics of a namespace are under this.
pub fn partitioned_prefix(namespace: &NamespaceName) -> String {
    format!("{PARTITIONED}{namespace}/")
}

pub fn partitioned_key(topic: &TopicName) -> String {
    format!("{}{}/{}", partitioned_prefix(topic.namespace()), topic.domain().as_str(), topic.local())
}

/// The policies of a namespace's topics are under this.
pub fn topic_policies_prefix(namespace: &NamespaceName) -> String {
    format!("{TOPIC_POLICIES}{namespace}/")
}

/// A partition has the policies of its partitioned topic.
pub fn topic_policies_key(topic: &TopicName) -> String {
    let parent = topic.as_partition().map(|(parent, _)| parent);
    let topic = parent.as_ref().unwrap_or(topic);
    format!("{}{}/{}", topic_policies_prefix(topic.namespace()), topic.domain().as_str(), topic.local())
}

/// Orders the making of topics in a namespace that limits them. It is not mirrored.
pub fn creations_key(namespace: &NamespaceName) -> String {
    format!("creations/{namespace}")
}

/// The same, for a tenant.
pub fn tenant_creations_key(tenant: &str) -> String {
    format!("creations/{tenant}")
}

/// By tenant, and by namespace: the head of its book, which has what other regions are told of it.
pub const FOLLOW_HEADS: &str = "follow/heads/";

pub fn follow_head_key(scope: &str) -> String {
    format!("{FOLLOW_HEADS}{scope}")
}

/// The entries of that book are under this. No name contains a NUL.
pub fn follow_items_prefix(scope: &str) -> String {
    format!("follow/items/{scope}\0")
}

/// The owners of bundles are under this, by namespace. They have a mirror of their own.
pub const OWNERS: &str = "owners/";
