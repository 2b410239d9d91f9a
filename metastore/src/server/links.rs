//! Carries Raft's messages to the other members. Any message may be lost: Raft sends what matters again.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use geminga_rpc::metastore::Membership;
use geminga_rpc::raft::message::Kind;
use geminga_rpc::raft::raft_client::RaftClient;
use geminga_rpc::raft::{Envelope, Message};
use prost::Message as _;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;

use super::shared::Shared;
use crate::replica::{Event, MAX_MEMBERS};

const MAX_QUEUED_MESSAGES: usize = 1024;
/// An envelope ends with the message that reaches this size.
const ENVELOPE_BYTES: usize = 2 << 20;
/// A connection is given up when an envelope has no receipt after this long.
const CONTROL_TIMEOUT: Duration = Duration::from_secs(2);
const APPEND_TIMEOUT: Duration = Duration::from_secs(5);
/// A process that dies may close its connections a moment before its port, so the port is tried twice.
const PROBES: usize = 2;
const PROBE_TIMEOUT: Duration = Duration::from_millis(200);
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// Where the members are.
pub struct Addresses {
    /// From `--peers`, which wins, so that a member can move. With `--members`, only this node's own.
    pub configured: BTreeMap<u64, String>,
    /// What senders said of themselves, for those that the log does not name yet.
    pub announced: BTreeMap<u64, String>,
}

impl Addresses {
    pub fn of<'a>(&'a self, id: u64, membership: &'a Membership) -> Option<&'a String> {
        self.configured.get(&id).or(membership.get(id).map(|member| &member.address)).or(self.announced.get(&id))
    }

    pub fn announce(&mut self, id: u64, address: String) {
        self.announced.insert(id, address);
        if self.announced.len() > 2 * MAX_MEMBERS {
            self.announced.retain(|&kept, _| kept == id);
        }
    }
}

/// The way to one member.
#[derive(Clone)]
pub struct Destination {
    pub address: String,
    /// Addressed, and empty.
    pub envelope: Envelope,
}

/// Appends have a connection of their own, so that heartbeats and votes never wait behind them.
pub struct Link {
    pub destination: Destination,
    control: Lane,
    appends: Lane,
    /// The snapshot that is being sent, or was last.
    pub snapshot: Option<AbortOnDropHandle<()>>,
}

struct Lane {
    queue: mpsc::Sender<Message>,
    _task: AbortOnDropHandle<()>,
}

impl Link {
    pub fn new(shared: &Arc<Shared>, destination: Destination) -> Self {
        let lane = |patience| {
            let (queue, queued) = mpsc::channel(MAX_QUEUED_MESSAGES);
            let task = tokio::spawn(carry(shared.clone(), destination.clone(), queued, patience));
            Lane { queue, _task: AbortOnDropHandle::new(task) }
        };
        Self { control: lane(CONTROL_TIMEOUT), appends: lane(APPEND_TIMEOUT), snapshot: None, destination }
    }

    pub fn send(&self, message: Message) {
        let lane = if message.kind() == Kind::Append { &self.appends } else { &self.control };
        drop(lane.queue.try_send(message));
    }
}

/// Connects only when there is something to send.
async fn carry(shared: Arc<Shared>, destination: Destination, mut queued: mpsc::Receiver<Message>, patience: Duration) {
    while let Some(first) = queued.recv().await {
        let mut connected = false;
        deliver(&shared, &destination, first, &mut queued, patience, &mut connected).await;
        let refused = connected && refuses(&shared, &destination.address).await;
        shared.report(Ok(Event::Unreachable { member: destination.envelope.to, refused })).await;
        while queued.try_recv().is_ok() {}
        sleep(RETRY_INTERVAL).await;
    }
}

/// Returns when the connection fails, also while it is idle.
async fn deliver(
    shared: &Shared,
    destination: &Destination,
    mut next: Message,
    queued: &mut mpsc::Receiver<Message>,
    patience: Duration,
    connected: &mut bool,
) -> Option<()> {
    let mut client = RaftClient::new(shared.dialer.channel(&destination.address).ok()?);
    let (envelopes, outgoing) = mpsc::channel(1);
    let mut receipts = timeout(CONTROL_TIMEOUT, client.deliver(ReceiverStream::new(outgoing))).await.ok()?.ok()?;
    let mut envelope = destination.envelope.clone();
    *connected = true;
    loop {
        let mut bytes = next.encoded_len();
        envelope.messages.push(next);
        while bytes < ENVELOPE_BYTES
            && let Ok(message) = queued.try_recv()
        {
            bytes += message.encoded_len();
            envelope.messages.push(message);
        }
        // Only the first envelope needs to say where replies go.
        let following = Envelope { group: envelope.group, to: envelope.to, ..Envelope::default() };
        envelopes.try_send(std::mem::replace(&mut envelope, following)).ok()?;
        timeout(patience, receipts.get_mut().message()).await.ok()?.ok()??;
        next = tokio::select! {
            biased;
            _ = receipts.get_mut().message() => return None,
            message = queued.recv() => message?,
        };
    }
}

async fn refuses(shared: &Shared, address: &str) -> bool {
    for _ in 0..PROBES {
        match timeout(PROBE_TIMEOUT, shared.dialer.connect(address)).await {
            Ok(Err(cause)) if cause.kind() == ErrorKind::ConnectionRefused => return true,
            Ok(_) => sleep(RETRY_INTERVAL).await,
            Err(_) => break,
        }
    }
    false
}
