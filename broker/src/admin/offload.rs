//! Starting a topic's offload, asking how far it has come, and whether a policy for it fits this cluster.

use std::ops::Range;

use geminga_admin::policies::values::Offload;
use geminga_model::TopicName;
use geminga_objects::Objects;
use geminga_offload::Table;
use geminga_topic::Position;
use geminga_topic::offload::NO_STORE;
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

/// A driver or a bucket must be the cluster's. Without a store, a policy can only say that nothing moves.
pub(super) fn check(call: &Call, policy: &Offload) -> Result<(), Refusal> {
    let is_off = [policy.threshold_bytes, policy.threshold_seconds].iter().flatten().max().is_some_and(|&it| it < 0);
    let url = match store(call) {
        Err(_) if is_off => return Ok(()),
        objects => objects?.url(""),
    };
    let bucket = url.strip_prefix("s3://").and_then(|rest| rest.split('/').next());
    let is_our_kind = |driver: &str| driver.is_empty() || driver.eq_ignore_ascii_case("filesystem") == bucket.is_none();
    if policy.driver.as_deref().is_none_or(is_our_kind) && policy.buckets().all(|it| Some(it) == bucket) {
        return Ok(());
    }
    Err(Refusal::invalid("Geminga offloads only to the cluster's object store: leave out the driver and the bucket"))
}
