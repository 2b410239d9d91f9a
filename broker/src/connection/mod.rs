//! Clients' connections, in Pulsar's binary protocol.

mod access;
mod attachments;
mod queries;
mod refusals;
mod sending;
mod session;
mod socket;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use access::Access;
use bytes::BytesMut;
use geminga_auth::Caller;
use geminga_meta::Cluster;
use geminga_node::{CancellationToken, Listener, Lobby, Node, Origin, Seat, Stream};
use geminga_pulsar::proto::{CommandConnect, CommandError, ServerError};
use geminga_pulsar::{Command, FrameError};
use geminga_topic::{Outbox, Peer};
use prometheus::{IntCounter, IntGauge};
use session::Session;
use socket::Reader;
use tokio::io::AsyncWriteExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use crate::service::Shared;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_CLIENT_VERSION_CHARS: usize = 128;
/// An unfinished frame may lose its memory to others once it has taken this long.
const FRAME_GRACE: Duration = Duration::from_secs(1);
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
    /// The client is told why, and the audit log has it.
    #[error("{}", .0.message)]
    Refused(CommandError),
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

/// What the connections of a broker compete for.
struct Room {
    places: Arc<Semaphore>,
    unfinished_frames: Lobby,
}

/// A connection that has been let in. Nodes take no place, so that clients cannot shut them out.
type Admitted = (Arc<Access>, Arc<Outbox>, Option<OwnedSemaphorePermit>);

impl Shared {
    pub(crate) async fn accept(self: Arc<Self>, listener: Listener) {
        let (mut incoming, handshakes) = (listener.for_clients(), Lobby::for_handshakes());
        let room = Arc::new(Room {
            places: Arc::new(Semaphore::new(self.config.max_connections.min(Semaphore::MAX_PERMITS))),
            unfinished_frames: Lobby::with_grace(self.config.memory_bytes, FRAME_GRACE),
        });
        loop {
            let (stream, origin) = incoming.next().await;
            let (shared, room, seat, address) = (self.clone(), room.clone(), handshakes.enter(), origin.address);
            self.connections.tasks.spawn(async move {
                shared.connections.open.inc();
                match shared.converse(stream, origin, seat, &room).await {
                    end @ (End::Closed | End::Io(_) | End::Refused(_)) => {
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

    async fn converse(self: &Arc<Self>, stream: Stream, origin: Origin, seat: Seat, room: &Room) -> End {
        let (read_half, mut write_half) = tokio::io::split(stream);
        let mut reader = Reader::new(read_half, room.unfinished_frames.clone());
        let greeted = seat.hold(timeout(HANDSHAKE_TIMEOUT, self.greet(&mut reader, origin, room))).await;
        drop(seat);
        let (access, outbox, _place) = match greeted {
            Some(Ok(Ok(admitted))) => admitted,
            Some(Ok(Err(End::Refused(error)))) => {
                let mut frame = BytesMut::new();
                geminga_pulsar::encode(&error.clone().into(), &mut frame);
                let telling = async { write_half.write_all(&frame).await.and(write_half.flush().await) };
                _ = timeout(FLUSH_TIMEOUT, telling).await;
                return End::Refused(error);
            }
            Some(Ok(Err(end))) => return end,
            Some(Err(_)) => return End::Protocol(format!("no CONNECT came within {HANDSHAKE_TIMEOUT:?}")),
            None => return End::Io(std::io::Error::other("it sent no CONNECT, and others are waiting")),
        };
        let mut session = Session::new(self.clone(), access.clone(), outbox.clone());
        let end = {
            let mut writing = std::pin::pin!(socket::write_all(write_half, &outbox));
            let closing = self.connections.closing.child_token();
            // In no fixed order: each side of a busy connection can use up all that the runtime allows a task at a time.
            let (end, is_writable) = tokio::select! {
                Err(end) = session.run(&mut reader) => (end, true),
                Err(end) = &mut writing => (end, false),
                end = access.watch(self, &outbox) => (end, true),
                () = closing.cancelled() => (End::Closed, true),
            };
            if let End::Refused(error) = &end {
                outbox.send(error.clone());
            }
            outbox.close();
            if is_writable {
                _ = timeout(FLUSH_TIMEOUT, writing).await;
            }
            end
        };
        drop(reader);
        session.detach_all().await;
        end
    }

    async fn greet(&self, reader: &mut Reader, origin: Origin, room: &Room) -> Result<Admitted, End> {
        let connect = loop {
            match reader.next_frame(CommandConnect::MAX_BYTES)?.map(|(frame, _)| frame.command) {
                Some(Command::Connect(connect)) => break connect,
                Some(other) => {
                    return Err(End::Protocol(format!("its first command is {}, not Connect", other.name())));
                }
                None => reader.fill().await?,
            }
        };
        let address = origin.address;
        let pass = self.config.guard.admit(&connect, origin).await.map_err(End::Refused)?;
        let place = (pass.caller != Caller::Node).then(|| room.places.clone().try_acquire_owned()).transpose();
        let place = place.map_err(|_| {
            let message = format!("{} connections are open, which is the limit", self.config.max_connections);
            tracing::warn!("refusing a connection from {address}: {message}");
            self.connections.rejected.inc();
            End::Refused(CommandError { request_id: u64::MAX, error: ServerError::TooManyRequests.into(), message })
        })?;
        let connected = connect.answer(self.config.max_message_bytes);
        let protocol_version = connected.protocol_version();
        let client_version = connect.client_version.chars().take(MAX_CLIENT_VERSION_CHARS).collect();
        let (address, role) = (format!("/{address}"), pass.caller.role().unwrap_or_default().to_owned());
        let outbox = Outbox::new(Peer { address, role, client_version, protocol_version }, &self.env.reads);
        outbox.send(connected);
        Ok((Access::new(pass), outbox, place))
    }
}
