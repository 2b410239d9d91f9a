//! Any broker answers for any topic: it runs a route itself if it is the owner, and asks the owner otherwise.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use geminga_model::TopicName;
use geminga_node::http_client;
use geminga_rpc::broker::Registration;
use http::{StatusCode, header};
use tokio::time::{Instant, sleep};

use super::answer::{Answer, Refusal, Reply, parse};
use super::call::Call;
use super::migration::abroad;
use super::route::{Place, Route};
use crate::ownership::Owner;

/// Marks a request that a broker has passed on. That happens once: the first broker does any retrying.
pub(super) const FORWARDED: &str = "x-geminga-forwarded";
/// How long a request waits for a takeover.
const TAKEOVER_PATIENCE: Duration = Duration::from_secs(20);
const RETRY_INTERVAL: Duration = Duration::from_millis(50);
/// How often a broker that waits for the owner's answer checks that the owner is still in the cluster.
const OWNER_CHECK_INTERVAL: Duration = Duration::from_millis(250);
const MAX_PARALLEL_CALLS: usize = 16;

pub(super) async fn run(route: &Route, call: &Call) -> Answer {
    let began = Instant::now();
    loop {
        let answer = async {
            match abroad(route.place, call).await? {
                Some(_) if call.is_forwarded => return Err(Refusal::new(Refusal::MOVED, "it is in another cluster")),
                Some(gateway) => {
                    let target = format!("{}?{}", call.path, call.query);
                    return relayed(
                        gateway.call_for(&call.caller, &call.method, &target, &call.body, call.hops).await?,
                    );
                }
                None => super::rules::enforce(route, call).await?,
            }
            if route.place == Place::EachOwner
                && let Some(partitions) = partitions(call)?
            {
                return on_each(call, &partitions).await;
            }
            match other_owner(route.place, call).await? {
                None => route.run(call).await,
                Some(_) if call.is_forwarded => Err(Refusal::new(Refusal::MOVED, "its owner has changed")),
                Some(owner) => forward(call, &owner, route.is_repeatable).await,
            }
        };
        match answer.await {
            Err(Refusal { status: Refusal::MOVED, reason }) if !call.is_forwarded => {
                if began.elapsed() > TAKEOVER_PATIENCE || !call.shared.ownership.is_fresh() && route.survives_outage {
                    let reason =
                        format!("no owner can be found: the metastore or the owner is out of reach ({reason})");
                    return Err(Refusal::unavailable(reason));
                }
                sleep(RETRY_INTERVAL).await;
            }
            answer => return answer,
        }
    }
}

/// The partitions of the call's topic, if it is partitioned.
pub(crate) fn partitions(call: &Call) -> Result<Option<Vec<TopicName>>, Refusal> {
    let topic = call.topic()?;
    let partitioned = call.shared.catalog.partitioned(&topic);
    Ok(partitioned.map(|(it, _)| (0..it.partitions).map(|index| topic.partition(index)).collect()))
}

/// Runs the call on each partition. Where some are missing or done already, it is enough that one succeeds.
pub(super) async fn on_each(call: &Call, partitions: &[TopicName]) -> Answer {
    let answers = answer_all(partitions.iter().map(|partition| call.for_topic(partition)).collect()).await;
    let rank = |answer: &Answer| match answer.as_ref().map_err(|refusal| refusal.status) {
        Err(StatusCode::NOT_FOUND) => 3,
        Err(StatusCode::CONFLICT) => 2,
        Ok(_) => 1,
        Err(_) => 0,
    };
    answers.into_iter().min_by_key(rank).unwrap_or_else(|| Err(Refusal::not_found("Topic has no partitions")))
}

/// Answers them all, a few at a time, in order.
pub(crate) async fn answer_all(calls: Vec<Call>) -> Vec<Answer> {
    futures::stream::iter(calls).map(Call::answer).buffered(MAX_PARALLEL_CALLS).collect().await
}

async fn other_owner(place: Place, call: &Call) -> Result<Option<Arc<Registration>>, Refusal> {
    let shared = &call.shared;
    if place == Place::BundleOwner || call.is_forwarded {
        shared.refresh_owners().await;
    }
    match place {
        Place::Anywhere | Place::TopicCluster => Ok(None),
        Place::Owner | Place::EachOwner => {
            let topic = call.topic()?;
            if shared.catalog.partitioned(&topic).is_some() {
                return Ok(None);
            }
            Ok(match shared.owner(&topic).await? {
                Owner::Here(_) => None,
                Owner::Elsewhere(owner) => Some(owner),
            })
        }
        Place::Keeper => Ok(shared.other_keeper(call.part("tenant"))),
        Place::BundleOwner => {
            let claim = shared.ownership.claim(&super::bundles::named(call)?);
            let other = claim.filter(|claim| Some(claim.session) != shared.ownership.session());
            Ok(other.and_then(|claim| shared.ownership.brokers().remove(&claim.session)))
        }
    }
}

async fn forward(call: &Call, owner: &Arc<Registration>, is_repeatable: bool) -> Answer {
    let mut request = http::Request::builder()
        .method(call.method.clone())
        .uri(format!("{}?{}", call.path, call.query))
        .header(FORWARDED, "1")
        .body(call.body.clone())
        .map_err(|cause| Refusal::malformed(format!("the request cannot be passed on: {cause}")))?;
    geminga_auth::http::vouch(request.headers_mut(), &call.shared.config.guard.itself());
    let has_left = async {
        while call.shared.ownership.brokers().values().any(|broker| broker.http_url == owner.http_url) {
            sleep(OWNER_CHECK_INTERVAL).await;
        }
    };
    let address = super::brokers::broker_id(owner);
    let sent = tokio::select! {
        biased;
        sent = http_client::send(&call.shared.node.dialer, address, request) => sent,
        () = has_left => Err(std::io::Error::other("it has left the cluster")),
    };
    match sent {
        // A broker that has only just been started again.
        Ok(reply) if reply.headers().contains_key(header::RETRY_AFTER) => {
            Err(Refusal::new(Refusal::MOVED, format!("broker {} is busy or starting", owner.name)))
        }
        Ok(reply) => relayed(reply),
        Err(cause) if is_repeatable || cause.kind() == ErrorKind::ConnectionRefused => {
            Err(Refusal::new(Refusal::MOVED, format!("broker {} does not answer: {cause}", owner.name)))
        }
        Err(cause) => Err(Refusal::new(
            StatusCode::BAD_GATEWAY,
            format!("broker {} did not answer, and may have carried the request out: {cause}", owner.name),
        )),
    }
}

fn relayed(mut reply: Reply) -> Answer {
    if !reply.status().is_success() {
        let body: serde_json::Value = parse(&reply)?;
        return Err(Refusal::new(reply.status(), body["reason"].as_str().unwrap_or_default()));
    }
    for name in [header::CONTENT_LENGTH, header::DATE, header::CONNECTION, header::TRANSFER_ENCODING] {
        reply.headers_mut().remove(name);
    }
    Ok(reply)
}
