//! A tenant is made in one cluster, and changed and deleted in every one that has it.

mod usage;

use std::sync::Arc;

use geminga_meta::Txn;
use geminga_model::check_label;
use http::{Method, StatusCode};
use serde_json::Value;

use super::{Answer, Call};
use crate::error::Refusal;
use crate::placement::{objection, propose};
use crate::records::{self, CLUSTERS, Cluster, JOBS, PROGRESS, ROUTES, Scope, TURNS};

pub(super) async fn answer(call: &Call, tenant: &str) -> Answer {
    let shared = &call.shared;
    shared.refresh().await;
    match (&call.method, shared.directory.tenant_route(tenant)) {
        _ if check_label("tenant", tenant).is_err() => call.send_anywhere().await,
        (&Method::PUT, _) => shared.patiently(create(call, tenant)).await,
        (_, None) => call.send_anywhere().await,
        (&Method::POST, Some(home)) => change(call, tenant, &home).await,
        (&Method::DELETE, Some(home)) => shared.patiently(delete(call, tenant, &home)).await,
        (_, Some(home)) => call.send(&home).await,
    }
}

/// What Geminga keeps of a tenant beyond Pulsar's record.
pub(super) async fn answer_part(call: &Call, tenant: &str, part: &str) -> Answer {
    call.shared.refresh().await;
    let home = call.shared.directory.tenant_route(tenant).filter(|_| check_label("tenant", tenant).is_ok());
    match (&call.method, part, home) {
        (_, _, None) => call.send_anywhere().await,
        (&Method::GET, "usage", Some(_)) => usage::summed(call, tenant).await,
        (&Method::PUT | &Method::DELETE, "quota", Some(home)) => {
            // Its own cluster goes first, since a migration that starts meanwhile copies the quota from there.
            let mut holders = holders(call, tenant, &home).await?;
            holders.rotate_right(1);
            send_to_each(call, &holders).await
        }
        (_, _, Some(home)) => call.send(&home).await,
    }
}

/// Another region's word on a tenant. It reaches every cluster that has the tenant, or places one that is new.
pub(super) async fn follow(call: &Call, tenant: &str) -> Answer {
    let (shared, directory) = (&call.shared, &call.shared.directory);
    shared.refresh().await;
    let home = match (&call.method, directory.tenant_route(tenant)) {
        _ if check_label("tenant", tenant).is_err() => return call.send_anywhere().await,
        (&Method::POST, Some(home)) if directory.route(tenant).is_some() => home,
        (&Method::POST, _) => return shared.patiently(create(call, tenant)).await,
        (_, Some(home)) => return call.send(&home).await,
        (_, None) => return call.send_anywhere().await,
    };
    let (mut outcome, mut is_shared) = (None, false);
    for cluster in holders(call, tenant, &home).await? {
        let is_guest = cluster.address != home.address;
        let target =
            format!("{}/geo/inbox/{tenant}?guest={is_guest}&shared={}", super::API_PATH, is_guest || is_shared);
        let reply =
            directory.gateway(&cluster)?.call_for(&call.caller, &call.method, &target, &call.body, call.hops).await?;
        match reply.status() {
            StatusCode::NOT_FOUND if is_guest => {}
            status if status.is_success() => (outcome, is_shared) = (Some(reply), true),
            _ => return Ok(reply),
        }
    }
    outcome.ok_or_else(|| Refusal::not_found("Tenant does not exist"))
}

/// The clusters that the body allows. A body that is wrong is the broker's to refuse.
fn allowed(call: &Call) -> Vec<Arc<Cluster>> {
    let (body, mut clusters) =
        (serde_json::from_slice::<Value>(&call.body).unwrap_or_default(), call.shared.directory.clusters());
    clusters
        .retain(|it| body["allowedClusters"].as_array().into_iter().flatten().any(|name| *name == *it.address.name));
    clusters
}

async fn create(call: &Call, tenant: &str) -> Answer {
    let (shared, allowed, key) = (&call.shared, allowed(call), format!("{ROUTES}{tenant}"));
    let (home, pin) = loop {
        shared.directory.catch_up().await;
        if let Some(pinned) = shared.directory.route(tenant) {
            break (pinned, None);
        }
        // With none of the region's clusters allowed, the broker refuses the body, or else the first namespace.
        let chosen =
            place(call, tenant, if allowed.is_empty() { shared.directory.clusters() } else { allowed.clone() })?;
        let txn = Txn::new().if_absent(&key).if_exists(format!("{CLUSTERS}{}", chosen.address.name));
        if let Some(pinned) = shared.meta.commit(txn.put(&key, chosen.address.name.clone())).await?.committed() {
            break (chosen, Some(pinned.revision));
        }
    };
    let created = async {
        shared.introduce(&home, &allowed).await?;
        call.send(&home).await
    };
    let created = created.await;
    let is_refused = |status: StatusCode| status.is_client_error() && status != StatusCode::CONFLICT;
    if let Some(version) = pin.filter(|_| created.as_ref().is_ok_and(|reply| is_refused(reply.status()))) {
        records::commit(&shared.meta, Txn::new().if_version(&key, version).delete(key)).await?;
    }
    shared.directory.catch_up().await;
    created
}

fn place(call: &Call, tenant: &str, mut clusters: Vec<Arc<Cluster>>) -> Result<Arc<Cluster>, Refusal> {
    for wanted in call.parameter("label") {
        let (key, value) = wanted.split_once('=').ok_or_else(|| Refusal::malformed("write label=KEY=VALUE"))?;
        clusters.retain(|cluster| cluster.labels.get(key).is_some_and(|it| it == value));
    }
    let reachable: Vec<_> = clusters.iter().filter(|it| call.shared.directory.is_reachable(it)).cloned().collect();
    let is_dedicated = |cluster: &Arc<Cluster>| cluster.dedicated_to.is_some();
    let chosen = propose(&clusters, tenant)
        .map(|it| if is_dedicated(&it) { it } else { propose(&reachable, tenant).unwrap_or(it) });
    chosen.ok_or_else(|| {
        let why =
            |it: &Arc<Cluster>| objection(it, tenant).unwrap_or_else(|| format!("{} has no weight", it.address.name));
        let reasons = clusters.iter().map(why).collect::<Vec<_>>().join(", ");
        let reasons = if clusters.is_empty() { "none is registered, allowed and so labelled" } else { &reasons };
        Refusal::unfit(format!("no cluster can take the tenant: {reasons}"))
    })
}

/// Every cluster that may have the tenant, its own last. Those that its routes or its migrations name must be within reach.
async fn holders(call: &Call, tenant: &str, home: &Arc<Cluster>) -> Result<Vec<Arc<Cluster>>, Refusal> {
    let directory = &call.shared.directory;
    // Otherwise the target would go on with admins that have been removed.
    let mut jobs = call.shared.active_jobs();
    jobs.retain(|job| job.scope.tenant() == tenant);
    let targets = jobs.iter().filter_map(|job| directory.cluster(&job.to).ok());
    for cluster in directory.clusters_of(tenant).into_iter().chain(targets) {
        directory.gateway(&cluster)?.link().await?;
    }
    let others = directory.clusters().into_iter().filter(|it| it.address != home.address && directory.is_reachable(it));
    Ok(others.chain([home.clone()]).collect())
}

/// Stops at the first refusal. A cluster that does not have the tenant counts only if none has.
async fn send_to_each(call: &Call, clusters: &[Arc<Cluster>]) -> Answer {
    let mut outcome: Option<super::Reply> = None;
    for cluster in clusters {
        let reply = call.send(cluster).await?;
        match reply.status() {
            StatusCode::NOT_FOUND => drop(outcome.get_or_insert(reply)),
            status if status.is_success() => outcome = Some(reply),
            _ => return Ok(reply),
        }
    }
    outcome.ok_or_else(|| Refusal::not_found("Tenant does not exist"))
}

async fn change(call: &Call, tenant: &str, home: &Arc<Cluster>) -> Answer {
    let (allowed, mut holders) = (allowed(call), holders(call, tenant, home).await?);
    for cluster in &holders {
        call.shared.introduce(cluster, &allowed).await?;
    }
    // A cluster that is left out refuses if it has namespaces of the tenant, so those go first.
    holders.sort_by_key(|cluster| allowed.contains(cluster));
    send_to_each(call, &holders).await
}

async fn delete(call: &Call, tenant: &str, home: &Arc<Cluster>) -> Answer {
    let (shared, scope) = (&call.shared, Scope::Tenant(tenant.to_owned()));
    // A cluster that it has left would keep its admins and its usage, for the next tenant of that name.
    for cluster in shared.stays(tenant).await? {
        shared.directory.gateway(&cluster)?.link().await?;
    }
    let (holders, turn) = (holders(call, tenant, home).await?, shared.unless_migrating(&scope).await?);
    if !call.parameter("force").any(|value| value.eq_ignore_ascii_case("true")) {
        for cluster in &holders {
            let held =
                geminga_migrate::namespaces_at(&shared.directory.site(cluster).await?.meta, Some(tenant)).await?;
            if held.values().any(|stage| !stage.is_away()) {
                return Err(Refusal::conflict("The tenant still has active namespaces"));
            }
        }
    }
    shared.finalize_in(&scope, &holders).await?;
    let reply = send_to_each(call, &holders).await?;
    if reply.status().is_success() || reply.status() == StatusCode::NOT_FOUND {
        let forget = [ROUTES, JOBS, PROGRESS, TURNS].into_iter().fold(turn, |txn, prefix| scope.delete(txn, prefix));
        records::commit(&shared.meta, shared.forget_stays(forget, tenant)).await?;
        shared.directory.catch_up().await;
    }
    Ok(reply)
}
