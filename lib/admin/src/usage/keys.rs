//! Where usage is in a cluster's metastore: a record for each day and namespace.

use geminga_model::NamespaceName;

pub const PREFIX: &str = "usage/";

pub fn day_prefix(day: u64) -> String {
    format!("{PREFIX}{day:08}/")
}

pub fn tenant_prefix(day: u64, tenant: &str) -> String {
    format!("{}{tenant}/", day_prefix(day))
}

pub fn record(day: u64, namespace: &NamespaceName) -> String {
    format!("{}{namespace}", day_prefix(day))
}

/// Where another cluster keeps a record that the cluster with this id hands over. It keeps its first origin.
pub fn handed_over(key: &str, cluster_id: &str) -> String {
    if key.split('/').count() > 4 { key.to_owned() } else { format!("{key}/{cluster_id}") }
}

/// The day and the namespace of a record of either kind.
pub fn parse(key: &str) -> Option<(u64, NamespaceName)> {
    let mut parts = key.strip_prefix(PREFIX)?.split('/');
    Some((parts.next()?.parse().ok()?, NamespaceName::new(parts.next()?, parts.next()?).ok()?))
}
