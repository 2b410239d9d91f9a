//! What has happened to a message, and why a subscription is not moving.

use geminga_admin::why::Whys;
use geminga_topic::MessageId;
use geminga_trace::Trace;
use http::{Method, StatusCode};
use serde::de::DeserializeOwned;

use super::answer::{Answer, Refusal, json, parse};
use super::call::Call;
use super::forward::{answer_all, partitions};
use super::messages::not_stored;
use super::route::{Place, Route, TOPIC};
use super::search::Turn;
use super::subscriptions;

pub(super) fn routes() -> Vec<Route> {
    let at = |rest| format!("{TOPIC}/{rest}");
    let routes = [
        Route::new(Method::GET, at("ledger/{ledger}/entry/{entry}/trace"), "What has happened to a message", trace),
        Route::new(Method::GET, at("subscription/{subscription}/why"), "Why a subscription is not moving", why),
    ];
    routes.map(|route| route.at(Place::Owner)).into()
}

async fn trace(call: Call) -> Answer {
    let id = MessageId { segment: call.number("ledger")?, entry: call.number("entry")? };
    if id.segment < 0 || id.entry < 0 {
        return Err(Refusal::malformed(format!("{id} is not the id of a message")));
    }
    let topic = call.topic()?.to_string();
    Ok(json(&match of_partitions::<Trace>(&call).await? {
        // No two topics have a segment id in common.
        Some(traces) => match traces.iter().find(|trace| !trace.events.is_empty() || trace.dropped > 0) {
            Some(trace) => trace.clone(),
            None => Trace { topic, ..traces.into_iter().next().unwrap_or_default() },
        },
        None => {
            let (handle, _turn) = (call.handle().await?, Turn::take(&call).await?);
            Trace { topic, ..handle.trace(id).await.map_err(not_stored)? }
        }
    }))
}

async fn why(call: Call) -> Answer {
    let subscriptions = match of_partitions::<Whys>(&call).await? {
        Some(each) => each.into_iter().flat_map(|whys| whys.subscriptions).collect(),
        None => vec![call.handle().await?.why(subscriptions::name(&call)?).await?],
    };
    Ok(json(&Whys { subscriptions }))
}

/// For a partitioned topic, the answers of the partitions that have what is asked about, if any has.
async fn of_partitions<T: DeserializeOwned>(call: &Call) -> Result<Option<Vec<T>>, Refusal> {
    let Some(partitions) = partitions(call)? else { return Ok(None) };
    let mut answers = answer_all(partitions.iter().map(|partition| call.for_topic(partition)).collect()).await;
    let is_missing = |answer: &Answer| answer.as_ref().is_err_and(|refusal| refusal.status == StatusCode::NOT_FOUND);
    if !answers.iter().all(is_missing) {
        answers.retain(|answer| !is_missing(answer));
    }
    answers.into_iter().map(|answer| parse(&answer?)).collect::<Result<_, _>>().map(Some)
}
