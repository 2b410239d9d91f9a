//! What other regions see of this one, and its records of them.

use http::{Method, StatusCode};
use serde_json::Value;

use super::{Answer, Call, Reply, json};
use crate::error::Refusal;

/// A broker's answer, with the numbers of all the region's clusters.
pub(super) async fn identity(call: &Call) -> Answer {
    let reply = call.send_anywhere().await?;
    let parsed = serde_json::from_slice(reply.body()).ok().filter(|_| reply.status().is_success());
    let Some(mut identity @ Value::Object(_)) = parsed else { return Ok(reply) };
    identity["numbers"] = call.shared.directory.clusters().iter().map(|cluster| cluster.number).collect();
    Ok(json(&identity))
}

/// Makes, changes or deletes another region's record in every cluster. Asking again finishes what was cut short.
pub(super) async fn change_record(call: &Call, name: &str) -> Answer {
    call.shared.refresh().await;
    let (directory, clusters) = (&call.shared.directory, call.shared.directory.clusters());
    for cluster in &clusters {
        let gateway = directory.gateway(cluster)?;
        gateway.link().await?;
        // So that no cluster loses a record that another still needs.
        if call.method == Method::DELETE {
            let target = format!("/admin/v2/clusters/{name}?dryRun=true");
            let reply = gateway.call_for(&call.caller, &call.method, &target, &call.body, call.hops).await?;
            if !reply.status().is_success() && reply.status() != StatusCode::NOT_FOUND {
                return Ok(reply);
            }
        }
    }
    let mut outcome: Option<Reply> = None;
    for cluster in &clusters {
        let reply = call.send(cluster).await?;
        match reply.status() {
            StatusCode::NOT_FOUND | StatusCode::CONFLICT => drop(outcome.get_or_insert(reply)),
            status if status.is_success() => outcome = Some(reply),
            _ => return Ok(reply),
        }
    }
    outcome.ok_or_else(|| Refusal::unavailable("the region has no cluster"))
}
