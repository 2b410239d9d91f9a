//! Starting a topic's offload, asking how far it has come, and whether a policy for it fits this cluster.

use std::ops::Range;

use geminga_admin::policies::keys::OFFLOAD;
use geminga_admin::policies::{Policies, unheeded_offload_fields};
use geminga_model::TopicName;
use geminga_objects::Objects;
use geminga_offload::Table;
use geminga_topic::Position;
use geminga_topic::offload::{NO_STORE, OTHER_STORE};
use http::{Method, StatusCode};
use serde_json::json;

use super::answer::{Answer, Refusal, done, json, typed};
use super::call::{Call, encode_name};
use super::messages::shown_id;
use super::route::{Place, Route, TOPIC};
use super::subscriptions::{MARK, Mark};
use super::topics::persistent;

const FILES: &str = "/admin/geminga/v1/offloaded";
pub(crate) const FILE_PIECE_BYTES: u64 = 4 << 20;

pub(super) fn routes() -> Vec<Route> {
    let path = format!("{TOPIC}/offload");
    vec![
        Route::new(Method::PUT, &path, "Offload the segments before a message", start).at(Place::Owner).body(MARK),
        Route::new(Method::GET, &path, "How far a topic's offload has come", status).at(Place::Owner),
        Route::new(Method::GET, FILES, "Part of an offloaded file; only another cluster's brokers call this", piece)
            .parameters(&["topic", "file", "from", "to"]),
    ]
}

pub(crate) fn file_path(topic: &TopicName, name: &str, Range { start, end }: Range<u64>) -> String {
    format!("{FILES}?topic={}&file={}&from={start}&to={end}", encode_name(&topic.to_string()), encode_name(name))
}

fn store(call: &Call) -> Result<&Objects, Refusal> {
    call.shared.config.objects.as_ref().ok_or_else(|| Refusal::invalid(NO_STORE))
}

async fn start(call: Call) -> Answer {
    persistent(&call, StatusCode::METHOD_NOT_ALLOWED)?;
    let (handle, mark) = (call.single().await?, Mark::required(&call)?);
    store(&call)?;
    handle.offload(Position::At(mark.id())).await?;
    Ok(done())
}

async fn status(call: Call) -> Answer {
    let status = call.handle().await?.offload_status().await?;
    let first = shown_id(&call.topic()?, status.first_unoffloaded, -1);
    Ok(json(&json!({"status": status.progress, "lastError": status.error, "firstUnoffloadedMessage": first})))
}

async fn piece(call: Call) -> Answer {
    let given = call.parsed_parameter::<TopicName>("topic")?.zip(call.parameter("file"));
    let (from, to) = (call.parsed_parameter("from")?.unwrap_or(0), call.parsed_parameter("to")?.unwrap_or(0_u64));
    let Some((topic, name)) = given.filter(|_| from < to && to - from <= FILE_PIECE_BYTES) else {
        return Err(Refusal::invalid(format!("name a topic, a file and up to {FILE_PIECE_BYTES} bytes of it")));
    };
    match store(&call)?.get_range(&Table::of(&topic).id.object(call.shared.cluster.id, &name), from..to).await {
        Ok(bytes) => Ok(typed("application/octet-stream", bytes)),
        Err(cause @ geminga_objects::Error::Retry(_)) => Err(Refusal::unavailable(cause.to_string())),
        Err(cause) => Err(Refusal::not_found(cause.to_string())),
    }
}

/// What of an offload policy among these will not be done. Tools that manage Pulsar expect it to be stored anyway.
pub(super) fn warnings(call: &Call, policies: &Policies) -> Vec<String> {
    let Some(policy) = policies.get(&OFFLOAD) else { return Vec::new() };
    let inherited = call.namespace().ok().and_then(|(_, namespace, _)| namespace.policies.get(&OFFLOAD));
    let obstacle = match &call.shared.config.objects {
        None => Some(NO_STORE),
        Some(_) => call.shared.catalog.is_elsewhere(&policy.or(inherited.unwrap_or_default())).then_some(OTHER_STORE),
    };
    let unheeded = unheeded_offload_fields(&policies.0[OFFLOAD.name]).join(", ");
    let unheeded = (!unheeded.is_empty()).then(|| format!("the cluster's flags apply in place of {unheeded}"));
    obstacle.map(|why| format!("nothing is offloaded, since {why}")).into_iter().chain(unheeded).collect()
}
