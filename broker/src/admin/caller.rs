//! Who asks, and what it has been granted: where a role that may not list tenants can start.

use geminga_admin::catalog::{NAMESPACES, TENANTS};
use geminga_auth::Need;
use geminga_migrate::Stage;
use geminga_model::NamespaceName;
use http::Method;
use serde_json::json;
use tokio::sync::Mutex;

use super::answer::{Answer, Refusal, json};
use super::call::Call;
use super::clusters::names_under;
use super::route::Route;

/// Of each kind.
const MAX_NAMES: usize = 1000;

/// Any role may ask, and an answer takes a look at every namespace. So they take turns.
static TURN: Mutex<()> = Mutex::const_new(());

pub(super) fn routes() -> Vec<Route> {
    let summary = "The caller's role, and the tenants, namespaces and topics that it is granted";
    vec![Route::new(Method::GET, "/admin/geminga/v1/caller", summary, describe).survives_outage()]
}

async fn describe(call: Call) -> Answer {
    let is_superuser = call.shared.config.guard.is_unrestricted(&call.caller);
    let mut names = if is_superuser { Default::default() } else { granted(&call).await? };
    let is_truncated = names.iter().any(|names| names.len() > MAX_NAMES);
    names.iter_mut().for_each(|names| names.truncate(MAX_NAMES));
    let [tenants, namespaces, topics] = names;
    Ok(json(&json!({
        "role": call.caller.role(),
        "is_superuser": is_superuser,
        "is_region": false,
        "clusters": [call.shared.cluster.name],
        "version": env!("CARGO_PKG_VERSION"),
        "tenants": tenants,
        "namespaces": namespaces,
        "topics": topics,
        "is_truncated": is_truncated,
    })))
}

/// Tenants, namespaces and topics, leaving out those that lie within another.
async fn granted(call: &Call) -> Result<[Vec<String>; 3], Refusal> {
    let (_turn, catalog) = (TURN.lock().await, &call.shared.catalog);
    catalog.catch_up().await;
    let may = |need| call.shared.check(&call.caller, &need).is_ok();
    let (mut tenants, mut namespaces, mut topics) = (names_under(call, TENANTS).await?, Vec::new(), Vec::new());
    tenants.retain(|tenant| may(Need::TenantAdmin(tenant.clone())));
    for name in names_under(call, NAMESPACES).await?.iter().filter_map(|name| name.parse::<NamespaceName>().ok()) {
        tokio::task::coop::consume_budget().await;
        // The grants that a namespace has left behind are no longer kept up.
        let has_left = catalog.move_record(name.as_str()).is_some_and(|(it, _)| it.stage == Stage::Left);
        if has_left || may(Need::TenantAdmin(name.tenant().to_owned())) {
            continue;
        } else if may(Need::Namespace(name.clone())) {
            namespaces.push(name.to_string());
        } else {
            let own = catalog.with_policies_in(&name).into_iter().filter(|topic| may(Need::Lookup(topic.clone())));
            topics.extend(own.map(|topic| topic.to_string()));
        }
    }
    Ok([tenants, namespaces, topics])
}
