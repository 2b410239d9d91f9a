//! Clients' connections, in Pulsar's binary protocol.

mod attachments;
mod queries;
mod refusals;
mod sending;
mod session;
mod socket;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use geminga_meta::Cluster;
use geminga_node::{CancellationToken, Listener, Node};
use geminga_pulsar::proto::CommandConnect;
use geminga_pulsar::{Command, FrameError};
use geminga_topic::{Outbox, Peer};
use prometheus::{IntCounter, IntGauge};
use session::Session;
use socket::Reader;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use crate::service::Shared;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_CLIENT_VERSION_CHARS: usize = 128;
/// A connection that is being closed gets this long to write what it has queued.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// Why a connection ends.
#[derive(Debug, thiserror::Error)]
enum End {
    #[error("it was closed")]
    Closed,
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error("{0}")]
    Protocol(String),
}

pub(crate) struct Connections {
    tasks: TaskTracker,
    closing: CancellationToken,
    /// Makes the producer names that this process hands out unique in the region.
    name_prefix: String,
    names_given: AtomicU64,
    open: IntGauge,
    rejected: IntCounter,
}

impl Connections {
    pub fn new(node: &Node, cluster: &Cluster) -> Self {
        Self {
            tasks: TaskTracker::new(),
            closing: CancellationToken::new(),
            name_prefix: format!("{:.200}-{:012x}", cluster.name, rand::random::<u64>() >> 16),
            names_given: AtomicU64::new(0),
            open: node.metric(IntGauge::new("pulsar_active_connections", "Open client connections")),
            rejected: node.metric(IntCounter::new(
                "geminga_broker_connections_rejected_total",
                "Connections closed for a bad frame, or over the limit",
            )),
        }
    }

    pub async fn close_all(&self) {
        self.closing.cancel();
        self.tasks.close();
        _ = timeout(FLUSH_TIMEOUT, self.tasks.wait()).await;
    }

    fn new_producer_name(&self) -> String {
        format!("{}-{}", self.name_prefix, self.names_given.fetch_add(1, Ordering::Relaxed))
    }
}

impl Shared {
    pub(crate) async fn accept(self: Arc<Self>, listener: Listener) {
        let connections = &self.connections;
        loop {
            let (stream, address) = listener.accept().await;
            if connections.tasks.len() >= self.config.max_connections {
                tracing::warn!(
                    "refusing a connection from {address}: {} are open, which is the limit",
                    self.config.max_connections
                );
                connections.rejected.inc();
                continue;
            }
            let shared = self.clone();
            connections.tasks.spawn(async move {
                shared.connections.open.inc();
                match shared.converse(stream, address).await {
                    end @ (End::Closed | End::Io(_)) => {
                        tracing::debug!("the connection from {address} has ended: {end}")
                    }
                    end => {
                        tracing::warn!("closing the connection from {address}: {end}");
                        shared.connections.rejected.inc();
                    }
                }
                shared.connections.open.dec();
            });
        }
    }

    async fn converse(self: &Arc<Self>, mut stream: TcpStream, address: SocketAddr) -> End {
        let (read_half, write_half) = stream.split();
        let mut reader = Reader::new(read_half);
        let outbox = match timeout(HANDSHAKE_TIMEOUT, self.greet(&mut reader, address)).await {
            Ok(Ok(outbox)) => outbox,
            Ok(Err(end)) => return end,
            Err(_) => return End::Protocol(format!("no CONNECT came within {HANDSHAKE_TIMEOUT:?}")),
        };
        let mut session = Session::new(self.clone(), outbox.clone());
        let end = {
            let mut writing = std::pin::pin!(socket::write_all(write_half, &outbox));
            let closing = self.connections.closing.child_token();
            let (end, is_writable) = tokio::select! {
                biased;
                Err(end) = session.run(&mut reader) => (end, true),
                end = &mut writing => (end, false),
                () = closing.cancelled() => (End::Closed, true),
            };
            outbox.close();
            if is_writable {
                _ = timeout(FLUSH_TIMEOUT, writing).await;
            }
            end
        };
        drop(stream);
        session.detach_all().await;
        end
    }

    async fn greet(&self, reader: &mut Reader<'_>, address: SocketAddr) -> Result<Arc<Outbox>, End> {
        let connect = loop {
            match reader.next_frame(CommandConnect::MAX_BYTES)?.map(|frame| frame.command) {
                Some(Command::Connect(connect)) => break connect,
                Some(other) => {
                    return Err(End::Protocol(format!("its first command is {}, not Connect", other.name())));
                }
                None => reader.fill().await?,
            }
        };
        let connected = connect.answer(self.config.max_message_bytes);
        let protocol_version = connected.protocol_version();
        let client_version = connect.client_version.chars().take(MAX_CLIENT_VERSION_CHARS).collect();
        let outbox =
            Outbox::new(Peer { address: format!("/{address}"), client_version, protocol_version }, &self.env.reads);
        outbox.send(connected);
        Ok(outbox)
    }
}
