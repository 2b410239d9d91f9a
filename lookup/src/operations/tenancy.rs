//! A tenant's record and quota in each cluster that has some of its namespaces.

use std::sync::Arc;

use geminga_admin::catalog::{CLUSTERS, follow_head_key, follow_items_prefix, quota_key, tenant_key};
use geminga_meta::{Meta, Range, Txn};
use geminga_migrate::tenant_left;
use serde_json::{Map, Value};

use crate::error::Refusal;
use crate::records::{self, Cluster, encode};
use crate::service::Shared;

const ALLOWED: &str = "allowedClusters";
/// By tenant and cluster: the tenant has been there, so the cluster may hold some of its usage.
const STAYS: &str = "region/stays/";

impl Shared {
    /// A broker lets a tenant name only clusters that it has a record of.
    pub(crate) async fn introduce(&self, to: &Cluster, others: &[Arc<Cluster>]) -> Result<(), Refusal> {
        for other in others.iter().filter(|other| other.address != to.address) {
            let (meta, key) = (self.directory.site(to).await?.meta, format!("{CLUSTERS}{}", other.address.name));
            if meta.get(&key).await?.is_none() {
                records::commit(&meta, Txn::new().if_absent(&key).put(key, encode(&other.urls))).await?;
            }
        }
        Ok(())
    }

    /// Adds a cluster to those that a tenant is allowed, and gives it the tenant's record, book and quota.
    pub(crate) async fn admit(&self, tenant: &str, to: &Arc<Cluster>) -> Result<(), Refusal> {
        let missing = || Refusal::not_found(format!("Tenant {tenant} does not exist"));
        let (home, key) = (self.directory.tenant_route(tenant).ok_or_else(missing)?, tenant_key(tenant));
        let (theirs, ours) = (self.directory.site(&home).await?.meta, self.directory.site(to).await?.meta);
        let stays = self.directory.clusters_of(tenant).into_iter().chain([to.clone()]);
        let stays = stays.fold(Txn::new(), |txn, it| txn.put(format!("{STAYS}{tenant}/{}", it.address.id), ""));
        records::commit(&self.meta, stays).await?;
        loop {
            // Read first: a book that lags its record catches up, but one that leads it would undo the change.
            let book = book_of(tenant, &theirs).await?;
            let (mut record, version) =
                records::read::<Map<String, Value>>(&theirs, &key).await?.ok_or_else(missing)?;
            let mut allowed = record.get(ALLOWED).and_then(Value::as_array).cloned().unwrap_or_default();
            if !allowed.iter().any(|name| *name == *to.address.name) {
                self.introduce(&home, std::slice::from_ref(to)).await?;
                allowed.push(to.address.name.as_str().into());
                record.insert(ALLOWED.into(), allowed.into());
                records::commit(&theirs, Txn::new().if_version(&key, version).put(&key, encode(&record))).await?;
                continue;
            }
            let (copy, version) = records::read::<Map<String, Value>>(&ours, &key).await?.unzip();
            let lacks_book = book.is_some() && ours.get(&follow_head_key(tenant)).await?.is_none();
            if copy.as_ref() == Some(&record) && !lacks_book {
                return copy_quota(tenant, &theirs, &ours).await;
            }
            let mut named = self.directory.clusters();
            named.retain(|cluster| allowed.iter().any(|name| *name == *cluster.address.name));
            self.introduce(to, &named).await?;
            let txn = Txn::new().if_version(&key, version.unwrap_or(0)).put(&key, encode(&record));
            // The tenant's other namespaces are not to be made here as well.
            let guest = if copy.is_none() { tenant_left(tenant, Some(&home.address)) } else { Txn::new() };
            records::commit(&ours, txn.and(guest).and(book.unwrap_or_default())).await?;
        }
    }

    /// The clusters of the region that a tenant is in, or has been in.
    pub(crate) async fn stays(&self, tenant: &str) -> Result<Vec<Arc<Cluster>>, Refusal> {
        let prefix = format!("{STAYS}{tenant}/");
        let former = self.meta.scan(Range::prefix(&prefix)).await?;
        let (present, mut clusters) = (self.directory.clusters_of(tenant), self.directory.clusters());
        clusters
            .retain(|it| present.contains(it) || former.iter().any(|stay| stay.key[prefix.len()..] == it.address.id));
        Ok(clusters)
    }

    pub(crate) fn forget_stays(&self, txn: Txn, tenant: &str) -> Txn {
        txn.delete_prefix(format!("{STAYS}{tenant}/"))
    }
}

/// What copies the stamps of a linked tenant's admin roles. Without them a cluster would send each role as a new grant.
async fn book_of(tenant: &str, meta: &Meta) -> Result<Option<Txn>, Refusal> {
    let items = follow_items_prefix(tenant);
    let found = meta.read(vec![Range::key(follow_head_key(tenant)), Range::prefix(&items)]).await?.ranges;
    let (has_head, stored) = (!found[0].is_empty(), found.into_iter().flatten());
    Ok(has_head.then(|| stored.fold(Txn::new().delete_prefix(items), |txn, it| txn.put(it.key, it.value))))
}

async fn copy_quota(tenant: &str, from: &Meta, to: &Meta) -> Result<(), Refusal> {
    let key = quota_key(tenant);
    loop {
        let (copy, original) = (to.get(&key).await?, from.get(&key).await?.map(|stored| stored.value));
        if copy.as_ref().map(|copy| &copy.value) == original.as_ref() {
            return Ok(());
        }
        let txn = Txn::new().if_version(&key, copy.map_or(0, |copy| copy.version));
        let txn = match original {
            Some(quota) => txn.put(&key, quota),
            None => txn.delete(&key),
        };
        records::commit(to, txn).await?;
    }
}
