//! Starting a topic's offload, asking how far it has come, and whether a policy for it fits this cluster.

use geminga_admin::policies::values::Offload;
use geminga_topic::Position;
use geminga_topic::offload::NO_STORE;
use http::{Method, StatusCode};
use serde_json::json;

use super::answer::{Answer, Refusal, done, json};
use super::call::Call;
use super::messages::shown_id;
use super::route::{Place, Route, TOPIC};
use super::subscriptions::{MARK, Mark};
use super::topics::persistent;

pub(super) fn routes() -> Vec<Route> {
    let path = format!("{TOPIC}/offload");
    vec![
        Route::new(Method::PUT, &path, "Offload the segments before a message", start).at(Place::Owner).body(MARK),
        Route::new(Method::GET, &path, "How far a topic's offload has come", status).at(Place::Owner),
    ]
}

async fn start(call: Call) -> Answer {
    persistent(&call, StatusCode::METHOD_NOT_ALLOWED)?;
    let (handle, mark) = (call.single().await?, Mark::required(&call)?);
    call.shared.env.archive.get().ok_or_else(|| Refusal::invalid(NO_STORE))?;
    handle.offload(Position::At(mark.id())).await?;
    Ok(done())
}

async fn status(call: Call) -> Answer {
    let status = call.handle().await?.offload_status().await?;
    let first = shown_id(&call.topic()?, status.first_unoffloaded, -1);
    Ok(json(&json!({"status": status.progress, "lastError": status.error, "firstUnoffloadedMessage": first})))
}

/// Without a store, a policy can only say that nothing moves.
pub(super) fn check(call: &Call, policy: &Offload) -> Result<(), Refusal> {
    let is_off = [policy.threshold_bytes, policy.threshold_seconds].iter().flatten().max().is_some_and(|&it| it < 0);
    if is_off || call.shared.env.archive.get().is_some() { Ok(()) } else { Err(Refusal::invalid(NO_STORE)) }
}
