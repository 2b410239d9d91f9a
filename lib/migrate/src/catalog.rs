//! Makes the target's copy of a namespace's policies, partition counts, schemas and book equal to the source's.

use bytes::Bytes;
use geminga_admin::catalog::{
    follow_head_key, follow_items_prefix, namespace_key, partitioned_prefix, tenant_key, topic_policies_prefix,
};
use geminga_admin::policies::keys::{ALLOWED_CLUSTERS, REPLICATION};
use geminga_meta::{KeyValue, Txn};
use geminga_model::NamespaceName;
use geminga_schema::Subject;
use serde_json::Value;

use crate::records::synced_key;
use crate::store::{commit, commit_all, differences, read_all};
use crate::{Error, Site};

/// Schemas can be large, and the target reads the source's until the handover, so they are left out unless `is_whole`.
pub(crate) async fn sync(
    (source, target): (&Site, &Site),
    namespace: &NamespaceName,
    arriving: &Txn,
    is_whole: bool,
) -> Result<(), Error> {
    let turn = commit(&target.meta, arriving.clone().put(synced_key(namespace), "")).await?;
    let guard = arriving.clone().if_version(synced_key(namespace), turn).if_exists(tenant_key(namespace.tenant()));
    let renamed = |policies: &mut Value| rename(policies, &source.address.name, &target.address.name);

    let key = namespace_key(namespace);
    let (original, copy) = tokio::try_join!(biased; source.meta.get(&key), target.meta.get(&key))?;
    let mut record = object(&original.ok_or_else(|| Error::NotFound(format!("{namespace} does not exist")))?)?;
    record.get_mut("policies").into_iter().for_each(renamed);
    let (copy, version) = (copy.as_ref().map(object).transpose()?, copy.map_or(0, |copy| copy.version));
    // Its brokers own the target's bundles, and may have split them.
    if let Some(bundles) = copy.as_ref().and_then(|copy| copy.get("bundles")) {
        record["bundles"] = bundles.clone();
    }
    let mut steps = Vec::new();
    if copy.as_ref() != Some(&record) {
        steps.push(Txn::new().if_version(&key, version).put(key, record.to_string()));
    }

    let (policies, schemas) = (topic_policies_prefix(namespace), Subject::namespace_prefix(namespace));
    let book = is_whole.then(|| follow_items_prefix(namespace.as_str()));
    if is_whole {
        let head = follow_head_key(namespace.as_str());
        steps.push(match source.meta.get(&head).await? {
            Some(stored) => Txn::new().put(head, stored.value),
            None => Txn::new().delete(head),
        });
    }
    for prefix in [Some(partitioned_prefix(namespace)), Some(policies.clone()), is_whole.then_some(schemas), book] {
        let Some(prefix) = prefix else { continue };
        let (mut originals, copies) =
            tokio::try_join!(biased; read_all(&source.meta, &prefix), read_all(&target.meta, &prefix))?;
        for stored in originals.iter_mut().filter(|_| prefix == policies) {
            let mut own = object(stored)?;
            renamed(&mut own);
            stored.value = Bytes::from(own.to_string());
        }
        steps.extend(differences(originals, copies));
    }
    commit_all(&target.meta, &guard, steps).await
}

pub(crate) fn object(stored: &KeyValue) -> Result<Value, Error> {
    let parsed = serde_json::from_slice(&stored.value).map(Value::Object);
    Ok(parsed.map_err(|cause| stored.corrupt(cause))?)
}

/// A policy that names the namespace's cluster goes on naming it. One that names the region stays as it is.
fn rename(policies: &mut Value, source: &str, target: &str) {
    for (name, keeps_source) in [(REPLICATION.name, false), (ALLOWED_CLUSTERS.name, true)] {
        if let Some(clusters) =
            policies.get_mut(name).and_then(Value::as_array_mut).filter(|it| it.iter().any(|name| name == source))
        {
            clusters.retain(|cluster| cluster != target && (keeps_source || cluster != source));
            clusters.push(target.into());
        }
    }
}

#[test]
fn policies_that_name_the_source_name_the_target_afterwards() {
    let mut policies = serde_json::json!({"replication": ["a"], "allowedClusters": ["b", "a"], "other": ["a"]});
    rename(&mut policies, "a", "b");
    assert_eq!(policies, serde_json::json!({"replication": ["b"], "allowedClusters": ["a", "b"], "other": ["a"]}));
    let mut policies = serde_json::json!({"replication": ["east", "west"]});
    rename(&mut policies, "a", "b");
    assert_eq!(policies, serde_json::json!({"replication": ["east", "west"]}));
}
