//! Tenants.

mod quota;
mod usage;

use geminga_admin::shape::{Field, Shape};
use geminga_meta::{Txn, Version};
use geminga_migrate::{Stage, forget_tenant, namespaces_at};
use geminga_model::check_label;
use http::Method;

use super::answer::{Answer, Refusal, done, json};
use super::call::Call;
use super::clusters::names_under;
use super::forward::answer_all;
use super::route::Route;
use super::topics::unless_gone;
use crate::catalog::records::{CLUSTERS, NAMESPACES, TENANTS, Tenant, decode, encode, quota_key, tenant_creations_key};

const TENANT: &str = "/admin/v2/tenants/{tenant}";
const INFO: Shape = Shape::Object(&[
    Field::new("adminRoles", Shape::Set(&Shape::Text)),
    Field::new("allowedClusters", Shape::Set(&Shape::Text)).or("[]"),
]);

pub(super) fn routes() -> Vec<Route> {
    let own = vec![
        Route::new(Method::GET, "/admin/v2/tenants", "The tenants", async |call| {
            Ok(json(&names_under(&call, TENANTS).await?))
        }),
        Route::new(Method::GET, TENANT, "A tenant's roles and clusters", async |call| Ok(json(&read(&call).await?.0))),
        Route::new(Method::PUT, TENANT, "Create a tenant", put).body(INFO),
        Route::new(Method::POST, TENANT, "Change a tenant's roles and clusters", put).body(INFO),
        Route::new(Method::DELETE, TENANT, "Delete a tenant", delete).parameters(&["force"]),
    ];
    [own, quota::routes(), usage::routes()].into_iter().flatten().collect()
}

pub(super) fn key(call: &Call) -> Result<String, Refusal> {
    check_label("tenant", call.part("tenant"))?;
    Ok(format!("{TENANTS}{}", call.part("tenant")))
}

fn missing() -> Refusal {
    Refusal::not_found("Tenant does not exist")
}

pub(super) async fn read(call: &Call) -> Result<(Tenant, Version), Refusal> {
    let stored = call.shared.meta.get(&key(call).map_err(|_| missing())?).await?.ok_or_else(missing)?;
    Ok((decode(&stored)?, stored.version))
}

async fn put(call: Call) -> Answer {
    let (key, is_new) = (key(&call)?, call.method == Method::PUT);
    let tenant: Tenant = call.body(&INFO)?.unwrap_or_default();
    let mut known = names_under(&call, CLUSTERS).await?;
    // A region that only sends here needs no record, and has put itself in the tenants that it made.
    known.extend(read(&call).await.into_iter().flat_map(|(before, _)| before.allowed_clusters).filter(|_| !is_new));
    if tenant.allowed_clusters.is_empty() {
        return Err(Refusal::invalid("Clusters can not be empty"));
    }
    let catalog = &call.shared.catalog;
    if let Some(unknown) = tenant.allowed_clusters.iter().find(|it| !known.contains(it) && !catalog.is_here(it)) {
        return Err(Refusal::invalid(format!("Clusters do not exist: {unknown:?}")));
    }
    let mut txn = if is_new { Txn::new().if_absent(&key) } else { Txn::new().if_exists(&key) };
    let here = &call.shared.cluster.name;
    if !tenant.allowed_clusters.iter().any(|name| catalog.is_here(name)) {
        txn = txn.if_empty(namespaces(&call));
    }
    match call.commit(txn.put(key, encode(&tenant))).await? {
        true => Ok(done()),
        false if is_new => Err(Refusal::conflict("Tenant already exist")),
        false => read(&call).await.and(Err(Refusal::invalid(format!("the tenant has namespaces in {here}: keep it")))),
    }
}

/// The tenant's namespaces are under this.
pub(super) fn namespaces(call: &Call) -> String {
    format!("{NAMESPACES}{}/", call.part("tenant"))
}

async fn delete(call: Call) -> Answer {
    loop {
        read(&call).await?;
        let (tenant, txn) = (call.part("tenant"), Txn::new().if_empty(namespaces(&call)).delete(key(&call)?));
        let txn =
            crate::usage::forget_tenant(txn.delete(quota_key(tenant)).delete(tenant_creations_key(tenant)), tenant);
        if call.commit(forget_tenant(txn, tenant)).await? {
            return Ok(done());
        }
        let held = namespaces_at(&call.shared.meta, Some(call.part("tenant"))).await;
        if let Some((name, _)) = held.into_iter().flatten().find(|(_, stage)| *stage != Stage::Home) {
            return Err(Refusal::conflict(format!("the migration of {name} has not been finalized")));
        }
        if !call.flag("force") {
            return Err(Refusal::conflict("The tenant still has active namespaces"));
        }
        let path = |name| format!("/admin/v2/namespaces/{}/{name}", call.part("tenant"));
        let names = names_under(&call, &namespaces(&call)).await?;
        let deletions = names.into_iter().map(|name| call.to(Method::DELETE, path(name), "force=true")).collect();
        answer_all(deletions).await.into_iter().try_for_each(unless_gone)?;
    }
}
