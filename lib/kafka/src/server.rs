//! The server that a broker or the lookup service runs.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use geminga_meta::Meta;
use geminga_node::{Incoming, Lobby, Node, Origin, Stream};
use geminga_stream::Streams;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::budget::Budget;
use crate::groups::Groups;
use crate::metrics::Metrics;
use crate::warnings::Warnings;
use crate::{Access, Host, Refusal, apis, connection};

#[derive(Clone, Debug)]
pub struct Config {
    /// A produce request that is longer ends its connection.
    pub max_request_bytes: usize,
    /// For the produce requests of all connections, and as much again for their other requests and for what they fetch.
    pub memory_bytes: usize,
    pub max_connections: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self { max_request_bytes: 100 << 20, memory_bytes: 256 << 20, max_connections: 50_000 }
    }
}

/// What a broker has, and the lookup service lacks.
pub struct Engine {
    pub streams: Streams,
    pub meta: Meta,
    /// This broker's [`crate::Member::name`].
    pub name: String,
    pub zone: String,
}

#[derive(Clone)]
pub struct Server(Arc<Shared>);

pub(crate) struct Shared {
    pub config: Config,
    pub local: Option<Arc<Local>>,
    /// For produce requests.
    pub appends: Budget,
    /// For other long requests, which may wait for minutes and so have their own.
    pub queries: Budget,
    /// For long lists that their clients have yet to read.
    pub answers: Budget,
    /// One for each admitted connection.
    pub places: Budget,
    pub handshakes: Lobby,
    pub metrics: Metrics,
    pub warnings: Warnings,
    pub closing: CancellationToken,
    connections: TaskTracker,
}

impl Shared {
    pub fn is_short_of_memory(&self) -> bool {
        let fetched = self.local.as_ref().map(|local| &local.fetched);
        [&self.appends, &self.queries, &self.answers].into_iter().chain(fetched).any(Budget::is_short)
    }
}

/// What the handlers of requests share.
pub(crate) struct Local {
    pub streams: Streams,
    pub groups: Groups,
    pub name: String,
    pub zone: String,
    pub fetched: Budget,
    pub warnings: Warnings,
    pub metrics: Metrics,
}

impl Server {
    /// Without an engine it only relays, and its host must never say [`crate::Home::Here`].
    pub fn new(config: Config, engine: Option<Engine>, node: &Node) -> Self {
        let metrics = Metrics::new(node);
        let local = engine.map(|Engine { streams, meta, name, zone }| {
            let (fetched, warnings) = (Budget::new(config.memory_bytes), Warnings::default());
            let groups = Groups::start(meta, streams.catalog().clone());
            Arc::new(Local { streams, groups, name, zone, fetched, warnings, metrics: metrics.clone() })
        });
        Self(Arc::new(Shared {
            appends: Budget::new(config.memory_bytes),
            queries: Budget::new(config.memory_bytes),
            answers: Budget::new(config.memory_bytes / 4),
            places: Budget::new(config.max_connections),
            handshakes: Lobby::for_handshakes(),
            warnings: Warnings::default(),
            closing: CancellationToken::new(),
            connections: TaskTracker::new(),
            config,
            local,
            metrics,
        }))
    }

    /// Serves a listener's connections. Dropping the future ends them.
    pub async fn serve(self, host: Arc<dyn Host>, mut incoming: Incoming) {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                (stream, origin) = incoming.next() => {
                    connections.spawn(self.clone().converse(host.clone(), stream, origin));
                }
                Some(_) = connections.join_next() => {}
            }
        }
    }

    /// Serves one connection until it ends, for a host that accepts them itself.
    pub async fn converse(self, host: Arc<dyn Host>, stream: Stream, origin: Origin) {
        self.0.connections.track_future(connection::run(&self.0, &*host, stream, origin)).await;
    }

    /// Reads no more requests, answers those that do not just wait, and returns once every connection has ended.
    pub async fn close(&self) {
        self.0.closing.cancel();
        self.0.connections.close();
        self.0.connections.wait().await;
    }

    /// Answers what [`Access::relay`] was given on another server, for the client at `peer`. It never relays further.
    pub async fn answer(&self, access: Arc<dyn Access>, peer: SocketAddr, request: Bytes) -> Result<Bytes, Refusal> {
        apis::answer_relayed(&self.0, access, peer, request).await
    }
}
