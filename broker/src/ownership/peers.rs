//! Brokers watch each other, so that lookups avoid a silent one and a dead one loses its lease early.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use geminga_meta::LeaseId;
use geminga_node::{Listener, grpc_server};
use geminga_rpc::broker::peer_client::PeerClient;
use geminga_rpc::broker::peer_server::{Peer, PeerServer};
use geminga_rpc::broker::{HeartbeatReply, HeartbeatRequest};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tonic::{Request, Response, Status};

use crate::service::Shared;

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(200);
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(1);
/// A broker that has not answered for this long is not named in lookups, while its lease gets time to end.
const SILENCE: Duration = Duration::from_millis(700);
/// How long a broker whose session has ended is tried, to tell it so.
const RELAY_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Default)]
struct Heard {
    /// None if the last heartbeat failed.
    at: Option<Instant>,
    can_write: bool,
    load: u64,
}

impl Heard {
    fn is_recent(&self) -> bool {
        self.at.is_some_and(|at| at.elapsed() < SILENCE)
    }
}

#[derive(Default)]
pub(super) struct Peers {
    heard: Mutex<BTreeMap<LeaseId, Heard>>,
}

impl Peers {
    pub fn is_responsive(&self, session: LeaseId) -> bool {
        self.heard.lock().get(&session).is_some_and(Heard::is_recent)
    }

    pub fn can_write(&self, session: LeaseId) -> bool {
        self.heard.lock().get(&session).is_some_and(|heard| heard.can_write)
    }

    pub fn load(&self, session: LeaseId) -> Option<u64> {
        self.heard.lock().get(&session).map(|heard| heard.load)
    }

    pub fn any_can_write(&self) -> bool {
        self.heard.lock().values().any(|heard| heard.is_recent() && heard.can_write)
    }
}

struct Responder(Arc<Shared>);

#[tonic::async_trait]
impl Peer for Responder {
    async fn heartbeat(&self, request: Request<HeartbeatRequest>) -> Result<Response<HeartbeatReply>, Status> {
        let session = self.0.ownership.session();
        if session == Some(LeaseId(request.get_ref().ended_session)) {
            self.0.ownership.relayed_end.notify_waiters();
        }
        Ok(Response::new(HeartbeatReply {
            session: session.map_or(0, |session| session.0),
            can_write: self.0.can_write(),
            load: self.0.ownership.load.load(Ordering::Relaxed),
        }))
    }
}

impl Shared {
    pub(crate) async fn serve_peers(self: Arc<Self>, listener: Listener) {
        let server = grpc_server().add_service(crate::migration::service(self.clone()));
        let server = server.add_service(crate::streaming::service(self.clone()));
        let server = server.add_service(PeerServer::new(Responder(self)));
        if let Err(cause) = server.serve_with_incoming(listener.into_grpc_incoming()).await {
            tracing::error!("the peer port has stopped: {cause}");
        }
    }

    /// Keeps a watcher on every other broker's session.
    pub(crate) async fn watch_peers(self: Arc<Self>) {
        let (ownership, mut watchers) = (&self.ownership, JoinSet::new());
        let mut changes = ownership.brokers.changes();
        loop {
            for (session, broker) in
                ownership.brokers().into_iter().filter(|(_, it)| it.peer_address != ownership.me.peer_address)
            {
                ownership.peers.heard.lock().entry(session).or_insert_with(|| {
                    watchers.spawn(self.clone().watch_peer(session, broker.peer_address.clone()));
                    Heard::default()
                });
            }
            while watchers.try_join_next().is_some() {}
            if changes.changed().await.is_err() {
                return;
            }
        }
    }

    async fn watch_peer(self: Arc<Self>, session: LeaseId, address: String) {
        let (peers, mut client, mut ended_at) = (&self.ownership.peers, None, None);
        while ended_at.is_none_or(|at: Instant| at.elapsed() < RELAY_PATIENCE) {
            if !self.ownership.brokers().contains_key(&session) {
                ended_at.get_or_insert_with(Instant::now);
            }
            client = client.or_else(|| self.node.dialer.channel(&address).ok().map(PeerClient::new));
            let request = HeartbeatRequest { ended_session: ended_at.map_or(0, |_| session.0) };
            let reply = timeout(HEARTBEAT_TIMEOUT, async { client.as_mut()?.heartbeat(request).await.ok() }).await;
            let reply = reply.ok().flatten().map(Response::into_inner);
            let alive = reply.filter(|reply| reply.session == session.0);
            let heard = alive.map_or_else(Heard::default, |reply| Heard {
                at: Some(Instant::now()),
                can_write: reply.can_write,
                load: reply.load,
            });
            peers.heard.lock().insert(session, heard);
            let is_gone = match reply {
                Some(reply) => reply.session != session.0 && reply.session != 0,
                None => {
                    client = None;
                    self.node
                        .dialer
                        .connect(&address)
                        .await
                        .is_err_and(|cause| cause.kind() == ErrorKind::ConnectionRefused)
                }
            };
            if ended_at.is_some() && (is_gone || reply.is_some()) {
                break;
            }
            if is_gone {
                tracing::info!("the broker at {address} is gone: ending its lease");
                _ = timeout(HEARTBEAT_TIMEOUT, self.meta.revoke(session)).await;
            }
            sleep(HEARTBEAT_INTERVAL).await;
        }
        peers.heard.lock().remove(&session);
    }
}
