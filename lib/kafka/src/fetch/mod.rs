//! Fetching records. There are no fetch sessions: each request names all its partitions.

mod gather;
mod reads;
mod response;

use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use geminga_stream::{Bounds, Topic};
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::{BrokerId, FetchRequest, FetchResponse};

use self::gather::{Limits, Want};
pub(crate) use self::reads::Reads;
use crate::apis::Work;
use crate::budget::Share;
use crate::context::Context;
use crate::fault::Fault;
use crate::topics::{Finder, partition_of};
use crate::wire::{Frame, Hangup, Reply};
use crate::{Act, Roster, Traffic};

const MAX_WAIT_MS: i32 = 30_000;
const MAX_BYTES: i32 = 32 << 20;

/// What a response says of one partition.
#[derive(Default)]
struct Outcome {
    error: Option<ResponseError>,
    /// The broker that the client should fetch from instead.
    preferred: Option<BrokerId>,
    bounds: Option<Bounds>,
    records: Vec<Bytes>,
    traffic: Traffic,
    memory: Vec<Share>,
}

impl Outcome {
    fn failed(error: ResponseError) -> Self {
        Self { error: Some(error), ..Self::default() }
    }
}

pub(crate) fn begin(cx: Context, frame: Frame) -> BoxFuture<'static, Result<Work, Hangup>> {
    std::future::ready(Ok(answer(cx, frame).boxed())).boxed()
}

pub(crate) fn refuse(frame: &Frame, fault: &Fault) -> Result<Reply, Hangup> {
    let request: FetchRequest = frame.decode()?;
    let outcomes = request.topics.iter().flat_map(|topic| &topic.partitions).map(|_| Outcome::failed(fault.error));
    Ok(response::encode(frame, &request, outcomes.collect(), 0))
}

async fn answer(cx: Context, frame: Frame) -> Result<Reply, Hangup> {
    let request: FetchRequest = frame.decode()?;
    if request.session_id != 0 {
        return Reply::to(&frame, &FetchResponse::default().with_error_code(FetchSessionIdNotFound.code()));
    }
    cx.access.turn_to_fetch().await;
    let rack = Some(request.rack_id.as_str()).filter(|rack| !rack.is_empty());
    let zone = cx.zone().or(rack);
    // Only a client that names its rack expects to be sent on.
    let detour = zone.filter(|zone| rack.is_some() && *zone != cx.local.zone).map(|zone| (zone, cx.access.roster()));

    let mut finder = Finder::new(&cx, NotLeaderOrFollower);
    let (mut topics, mut outcomes, mut wants) = (Vec::new(), Vec::new(), Vec::new());
    for asked in &request.topics {
        let last_partition = asked.partitions.iter().map(|partition| partition.partition).max();
        let topic = finder.topic(Act::Consume, &asked.topic, last_partition).await;
        for partition in &asked.partitions {
            let outcome = match (partition_of(&topic, partition.partition), u64::try_from(partition.fetch_offset)) {
                (Err(fault), _) => Outcome::failed(fault.error),
                (_, Err(_)) => Outcome::failed(OffsetOutOfRange),
                (Ok((topic, number)), Ok(offset)) => {
                    let (log, max_bytes) = (topic.log(number), partition.partition_max_bytes.max(1) as usize);
                    let preferred = detour.as_ref().and_then(|(zone, roster)| nearer(roster, zone, topic, number));
                    if preferred.is_none() {
                        let batch_bytes = topic.settings.max_batch_bytes();
                        wants.push(Want::new(outcomes.len(), log, offset, max_bytes, batch_bytes));
                    }
                    Outcome { preferred, bounds: cx.local.streams.known_bounds(log), ..Outcome::default() }
                }
            };
            outcomes.push(outcome);
        }
        topics.push(topic.ok());
    }

    let has_news = wants.len() < outcomes.len();
    let limits = Limits {
        min_bytes: request.min_bytes.max(0) as usize,
        max_bytes: request.max_bytes.clamp(1, MAX_BYTES) as usize,
        max_wait: Duration::from_millis(if has_news { 0 } else { request.max_wait_ms.clamp(0, MAX_WAIT_MS) as u64 }),
    };
    gather::run(&cx, wants, limits, &mut outcomes).await;

    let (mut pause, mut rest) = (Duration::ZERO, &mut outcomes[..]);
    for (asked, topic) in request.topics.iter().zip(topics) {
        let own = rest.split_off_mut(..asked.partitions.len()).expect("each partition has an outcome");
        pause = pause.max(topic.map_or(Duration::ZERO, |topic| meter(&cx, &topic, zone, own)));
    }
    Ok(response::encode(&frame, &request, outcomes, cx.session.throttle(pause)))
}

/// The partition's broker in that zone, if the zone has any.
fn nearer(roster: &Roster, zone: &str, topic: &Topic, partition: u32) -> Option<BrokerId> {
    roster.leader(Some(zone), &topic.name, partition as i32).filter(|it| it.zone == *zone).map(|it| it.id)
}

/// Counts what is sent of a topic, and says how long the client must then pause.
fn meter(cx: &Context, topic: &Topic, zone: Option<&str>, outcomes: &mut [Outcome]) -> Duration {
    let traffic = outcomes.iter().fold(Traffic::default(), |sum, Outcome { traffic, .. }| Traffic {
        records: sum.records + traffic.records,
        bytes: sum.bytes + traffic.bytes,
    });
    if traffic.bytes == 0 {
        return Duration::ZERO;
    }
    // The grant may have been taken away during the wait.
    if !cx.access.sees(Act::Consume(&topic.name)) {
        outcomes.fill_with(|| Outcome::failed(TopicAuthorizationFailed));
        return Duration::ZERO;
    }
    cx.local.metrics.bytes_out.count(zone, &cx.local.zone, traffic.bytes);
    cx.access.fetched(topic, traffic)
}
