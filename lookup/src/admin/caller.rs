//! Who asks, and what the region's clusters have granted it.

use std::collections::BTreeSet;

use futures::future::join_all;
use serde::Deserialize;
use serde_json::json;

use super::{Answer, Call, json};

#[derive(Default, Deserialize)]
struct Granted {
    tenants: BTreeSet<String>,
    namespaces: BTreeSet<String>,
    topics: BTreeSet<String>,
    is_truncated: bool,
}

/// A cluster that does not answer is left out, and the answer says that it is not whole.
pub(super) async fn describe(call: &Call) -> Answer {
    call.shared.refresh().await;
    let (clusters, mut all) = (call.shared.directory.clusters(), Granted::default());
    let is_superuser = call.shared.guard.is_unrestricted(&call.caller);
    for answer in join_all(clusters.iter().filter(|_| !is_superuser).map(|cluster| call.send(cluster))).await {
        let part = answer.ok().and_then(|reply| serde_json::from_slice::<Granted>(reply.body()).ok());
        let part = part.unwrap_or(Granted { is_truncated: true, ..Granted::default() });
        all.tenants.extend(part.tenants);
        all.namespaces.extend(part.namespaces);
        all.topics.extend(part.topics);
        all.is_truncated |= part.is_truncated;
    }
    Ok(json(&json!({
        "role": call.caller.role(),
        "is_superuser": is_superuser,
        "is_region": true,
        "clusters": clusters.iter().map(|cluster| &cluster.address.name).collect::<Vec<_>>(),
        "version": env!("CARGO_PKG_VERSION"),
        "tenants": all.tenants,
        "namespaces": all.namespaces,
        "topics": all.topics,
        "is_truncated": all.is_truncated,
    })))
}
