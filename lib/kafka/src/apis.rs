//! The requests that are served, and where each is answered.

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::*;

use crate::connection::Session;
use crate::context::{Context, Served};
use crate::fault::Fault;
use crate::server::{Local, Shared};
use crate::wire::{Frame, Hangup, Reply, not_served};
use crate::{Access, Home, Refusal, fetch, produce};

/// The longest request other than a produce request.
pub(crate) const MAX_QUERY_BYTES: usize = 8 << 20;

static APIS: &[Api] = &[
    serve::<MetadataRequest>(0..=13, Away::RelayOrHangUp),
    // librdkafka compresses only for a broker that offers version 0. As in Kafka 4, versions below 3 are not served.
    Api {
        key: ApiKey::Produce as i16,
        versions: 0..=12,
        away: MOVED,
        is_paced: false,
        begin: produce::begin,
        refuse: produce::refuse,
    },
    Api {
        key: ApiKey::Fetch as i16,
        versions: 4..=12,
        away: MOVED,
        is_paced: false,
        begin: fetch::begin,
        refuse: fetch::refuse,
    },
    serve::<InitProducerIdRequest>(0..=5, Away::Relay(CoordinatorLoadInProgress)),
    serve::<ListOffsetsRequest>(1..=10, MOVED),
    serve::<CreateTopicsRequest>(2..=7, Away::Relay(NotController)),
    serve::<DeleteTopicsRequest>(1..=6, Away::Relay(NotController)),
    serve::<CreatePartitionsRequest>(0..=3, Away::Relay(NotController)),
    serve::<DeleteRecordsRequest>(0..=2, Away::Relay(NotLeaderOrFollower)),
    serve::<DescribeConfigsRequest>(1..=4, Away::Relay(RequestTimedOut)),
    serve::<AlterConfigsRequest>(0..=2, Away::Relay(RequestTimedOut)),
    serve::<IncrementalAlterConfigsRequest>(0..=1, Away::Relay(RequestTimedOut)),
    serve::<DescribeClusterRequest>(0..=2, Away::RelayOrHangUp),
    serve::<FindCoordinatorRequest>(0..=6, Away::Relay(CoordinatorNotAvailable)),
    serve::<JoinGroupRequest>(0..=9, GROUP_MOVED),
    serve::<SyncGroupRequest>(0..=5, GROUP_MOVED),
    serve::<HeartbeatRequest>(0..=4, GROUP_MOVED).unpaced(),
    serve::<LeaveGroupRequest>(0..=5, GROUP_MOVED),
    serve::<OffsetCommitRequest>(2..=9, GROUP_MOVED).unpaced(),
    serve::<OffsetFetchRequest>(1..=9, GROUP_MOVED),
    serve::<OffsetDeleteRequest>(0..=0, GROUP_MOVED),
    serve::<DescribeGroupsRequest>(0..=6, GROUP_MOVED),
    serve::<DeleteGroupsRequest>(0..=2, GROUP_MOVED),
    serve::<ConsumerGroupHeartbeatRequest>(0..=1, GROUP_MOVED),
    serve::<ListGroupsRequest>(0..=5, Away::Refuse(CoordinatorNotAvailable)),
];

/// These the connection answers.
const GREETINGS: [(ApiKey, RangeInclusive<i16>); 3] =
    [(ApiKey::ApiVersions, 0..=4), (ApiKey::SaslHandshake, 0..=1), (ApiKey::SaslAuthenticate, 0..=2)];

const MOVED: Away = Away::Refuse(NotLeaderOrFollower);
const GROUP_MOVED: Away = Away::Refuse(NotCoordinator);

/// What is left of a request once the next may start.
pub(crate) type Work = BoxFuture<'static, Result<Reply, Hangup>>;

struct Api {
    key: i16,
    versions: RangeInclusive<i16>,
    away: Away,
    is_paced: bool,
    begin: fn(Context, Frame) -> BoxFuture<'static, Result<Work, Hangup>>,
    refuse: fn(&Frame, &Fault) -> Result<Reply, Hangup>,
}

/// What becomes of a request whose namespace is in another cluster. The error sends the client to look again.
#[derive(Clone, Copy)]
enum Away {
    Refuse(ResponseError),
    Relay(ResponseError),
    /// For a list of brokers: clients would believe an empty one.
    RelayOrHangUp,
}

const fn serve<R: Served>(versions: RangeInclusive<i16>, away: Away) -> Api {
    Api { key: R::KEY, versions, away, is_paced: true, begin: begin_served::<R>, refuse: refuse::<R> }
}

impl Api {
    /// It does not count against the quota of requests.
    const fn unpaced(self) -> Self {
        Self { is_paced: false, ..self }
    }

    fn of(frame: &Frame) -> Result<&'static Self, Hangup> {
        let api = APIS.iter().find(|api| api.key == frame.key as i16 && api.versions.contains(&frame.version));
        api.ok_or_else(|| not_served(frame.key, frame.version))
    }

    fn turn_away(&self, frame: &Frame, refusal: Refusal) -> Result<Reply, Hangup> {
        match (self.away, refusal) {
            (Away::Refuse(error) | Away::Relay(error), Refusal::Unavailable(why)) => {
                (self.refuse)(frame, &Fault::new(error, why))
            }
            // The client connects again, and SASL can tell it what is wrong.
            (_, refusal) => Err(Hangup::Ended(refusal.to_string())),
        }
    }
}

fn begin_served<R: Served>(cx: Context, frame: Frame) -> BoxFuture<'static, Result<Work, Hangup>> {
    let work = async move {
        let response = frame.decode::<R>()?.answer(&cx).await;
        Reply::to(&frame, &response)
    };
    std::future::ready(Ok(work.boxed())).boxed()
}

fn refuse<R: Served>(frame: &Frame, fault: &Fault) -> Result<Reply, Hangup> {
    Reply::to(frame, &frame.decode::<R>()?.refused(frame.version, fault))
}

/// An admitted connection.
pub(crate) struct Client {
    pub local: Option<Arc<Local>>,
    pub access: Arc<dyn Access>,
    pub peer: SocketAddr,
    pub session: Arc<Session>,
}

impl Client {
    /// None where the namespace is not at home.
    async fn context(&self, api: &Api, frame: &Frame) -> Result<Option<Context>, Refusal> {
        let (Home::Here, Some(local)) = (self.access.home().await?, self.local.clone()) else { return Ok(None) };
        if matches!(api.away, Away::RelayOrHangUp) && self.access.roster().brokers().is_empty() {
            return Err(Refusal::Unavailable("no broker is ready for Kafka's clients".into()));
        }
        if api.is_paced {
            let pause = self.access.pace(&format!("{:?}", frame.key));
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
        }
        let (access, session, client_id) = (self.access.clone(), self.session.clone(), frame.client_id.clone());
        Ok(Some(Context { local, access, session, version: frame.version, client_id, peer: self.peer }))
    }
}

/// Does the part of a request that must come before the next request's.
pub(crate) async fn begin(client: &Client, request: Bytes) -> Result<Work, Hangup> {
    let frame = Frame::parse(request.clone())?;
    let api = Api::of(&frame)?;
    let refusal = match (client.context(api, &frame).await, api.away) {
        (Ok(Some(cx)), _) => return (api.begin)(cx, frame).await,
        (Ok(None), Away::Refuse(_)) => elsewhere(),
        (Ok(None), _) => {
            let access = client.access.clone();
            let relayed = async move {
                access.relay(request).await.map(Reply::from).or_else(|refusal| api.turn_away(&frame, refusal))
            };
            return Ok(relayed.boxed());
        }
        (Err(refusal), _) => refusal,
    };
    Ok(std::future::ready(api.turn_away(&frame, refusal)).boxed())
}

pub(crate) async fn answer_relayed(
    shared: &Shared,
    access: Arc<dyn Access>,
    peer: SocketAddr,
    request: Bytes,
) -> Result<Bytes, Refusal> {
    let failed = |hangup: Hangup| Refusal::Forbidden(hangup.to_string());
    let frame = Frame::parse(request).map_err(failed)?;
    let api = Api::of(&frame).map_err(failed)?;
    if matches!(api.away, Away::Refuse(_)) {
        return Err(Refusal::Forbidden(format!("{:?} is not relayed", frame.key)));
    }
    let client = Client { local: shared.local.clone(), access, peer, session: Arc::default() };
    let cx = client.context(api, &frame).await?.ok_or_else(elsewhere)?;
    let reply = (api.begin)(cx, frame).await.map_err(failed)?.await.map_err(failed)?;
    Ok(reply.parts.concat().into())
}

fn elsewhere() -> Refusal {
    Refusal::Unavailable("another cluster serves this namespace".into())
}

/// Tells another protocol from Kafka's before anybody is asked to admit it.
pub(crate) fn check_known(key: i16) -> Result<(), Hangup> {
    if APIS.iter().any(|api| api.key == key) {
        return Ok(());
    }
    Err(Hangup::Violation(match ApiKey::try_from(key) {
        Ok(key) => format!("{key:?} is not served"),
        Err(()) => "the client does not speak Kafka's protocol".into(),
    }))
}

/// Answers `ApiVersions`. A version from the future is told, in version 0, which to use.
pub(crate) fn versions(request: Bytes) -> Result<Reply, Hangup> {
    let greetings = GREETINGS.into_iter().map(|(key, versions)| (key as i16, versions));
    let all = APIS.iter().map(|api| (api.key, api.versions.clone())).chain(greetings).map(|(key, versions)| {
        ApiVersion::default().with_api_key(key).with_min_version(*versions.start()).with_max_version(*versions.end())
    });
    let response = ApiVersionsResponse::default().with_api_keys(all.collect());
    match request.first_chunk::<8>() {
        Some(&[_, _, high, low, ref id @ ..]) if !GREETINGS[0].1.contains(&i16::from_be_bytes([high, low])) => {
            Reply::encode(i32::from_be_bytes(*id), 0, &response.with_error_code(UnsupportedVersion.code()))
        }
        _ => Reply::to(&Frame::parse(request)?, &response),
    }
}

pub(crate) fn rehearse(frame: &Frame) -> Result<Reply, Hangup> {
    match frame.key {
        ApiKey::ApiVersions => frame.decode::<ApiVersionsRequest>().map(|_| Reply::default()),
        ApiKey::SaslHandshake => frame.decode::<SaslHandshakeRequest>().map(|_| Reply::default()),
        ApiKey::SaslAuthenticate => frame.decode::<SaslAuthenticateRequest>().map(|_| Reply::default()),
        _ => (Api::of(frame)?.refuse)(frame, &Fault::new(RequestTimedOut, "this is a rehearsal")),
    }
}
