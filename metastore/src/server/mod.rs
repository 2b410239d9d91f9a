//! Gives the replica, the state machine and the files their sockets, clock and threads.

mod clients;
mod driver;
pub mod joining;
mod links;
mod metrics;
mod peers;
mod reads;
mod shared;
mod snapshots;

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, OnceLock};

use driver::{Driver, Inbox};
use geminga_journal::{Disk, RealDisk};
use geminga_node::{CancellationToken, DataDirLock, Listener, Node, grpc_server};
use geminga_rpc::metastore::metastore_server::MetastoreServer;
use geminga_rpc::metastore::{self as rpc, Identity, MAX_MESSAGE_BYTES, Membership, View};
use geminga_rpc::raft::raft_server::RaftServer;
use parking_lot::Mutex;
use shared::{Member, Shared};
use tokio::sync::{Notify, mpsc, watch};
use tokio_util::task::TaskTracker;

use crate::admission::identity;
use crate::config::flags;
use crate::files::{self, Log, snapshot};
use crate::machine::{Machine, SledKeys};
use crate::replica::Replica;
use crate::{Config, Error};

/// The subdirectory of the applied state, which is thrown away at each start.
const APPLIED: &str = "applied";
const MAX_QUEUED_EVENTS: usize = 1024;
/// Half a message, so that a request fits in an envelope.
const MAX_REQUEST_BYTES: usize = MAX_MESSAGE_BYTES / 2;
/// This share of a compacted log stays in memory for members that are a little behind.
const KEPT_LOG_DIVISOR: u64 = 4;

/// Runs a node until `node.shutdown` is cancelled. It is ready while it leads, or hears from the leader.
pub async fn run(config: Config, node: Node, listener: Listener) -> Result<(), Error> {
    let lock = DataDirLock::acquire(&config.data_dir)?;
    let disk = Arc::new(RealDisk::open(&config.data_dir)?);
    run_on(disk, lock, config, node, listener).await
}

pub(crate) async fn run_on(
    disk: Arc<dyn Disk>,
    lock: DataDirLock,
    mut config: Config,
    node: Node,
    listener: Listener,
) -> Result<(), Error> {
    if config.peers.is_empty() {
        config.peers.insert(config.id, listener.advertised().to_owned());
    }
    config.check(&node.dialer)?;
    let ((urgent, urgent_events), (requests, request_events)) =
        (mpsc::channel(MAX_QUEUED_EVENTS), mpsc::channel(MAX_QUEUED_EVENTS));
    let shared = Arc::new(Shared {
        dialer: node.dialer.clone(),
        disk,
        view: watch::Sender::default(),
        addresses: Mutex::new(links::Addresses { configured: config.pinned_addresses(), announced: BTreeMap::new() }),
        member: OnceLock::new(),
        urgent,
        requests,
        applied: Notify::new(),
        metrics: metrics::Metrics::new(&node),
        stop: CancellationToken::new(),
        blocking: TaskTracker::new(),
        lock: Mutex::new(Some(Arc::new(lock))),
    });
    let stop = shared.stop.clone().drop_guard();
    let inbox = Inbox { urgent: urgent_events, requests: request_events };
    let result = node.shutdown.run_until_cancelled(serve(&shared, &config, &node, listener, inbox)).await;
    node.set_ready(false);
    drop((stop, shared.lock.lock().take()));
    shared.blocking.close();
    shared.blocking.wait().await;
    result.unwrap_or(Ok(()))
}

async fn serve(
    shared: &Arc<Shared>,
    config: &Config,
    node: &Node,
    listener: Listener,
    inbox: Inbox,
) -> Result<(), Error> {
    let (disk, given) = (shared.disk.clone(), config.clone());
    shared.view.send_replace(shared.on_disk(move || first_view(&*disk, &given)).await?);
    let clients = MetastoreServer::new(clients::Clients(shared.clone())).max_decoding_message_size(MAX_REQUEST_BYTES);
    let peers = RaftServer::new(peers::Peers::new(shared.clone())).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let serving = grpc_server().add_service(clients).add_service(peers);
    // With a signal, even one that never comes, the connections close when the server is dropped.
    let serving = serving.serve_with_incoming_shutdown(listener.into_grpc_incoming(), std::future::pending());
    let taking_part = async {
        let stored = identity(&shared.view.borrow());
        let identity = if stored.group == 0 { joining::join(shared, config).await? } else { stored };
        shared.view.send_modify(|view| (view.identity, view.restored) = (Some(identity.clone()), false));
        let driver = open(shared, config, identity).await?;
        tokio::try_join!(biased; driver.run(node, inbox), joining::until_rejected(shared)).map(drop)
    };
    tokio::select! {
        biased;
        failed = taking_part => failed,
        served = serving => served.map_err(|cause| Error::Unavailable(format!("the metastore's server failed: {cause}"))),
    }
}

/// Checks whose the directory is. The view has the members of `--peers`, until the log says who they are.
fn first_view(disk: &dyn Disk, config: &Config) -> Result<View, Error> {
    let identity = files::identify(disk, config.id, config.expected_cluster(), rand::random())?;
    let restored = identity.group == 0 && disk.list()?.iter().any(|name| name == files::RESTORED);
    if restored {
        let has = flags(snapshot::Reader::open(disk, files::RESTORED)?.head.cluster.as_ref());
        if has != flags(identity.cluster.as_ref()) {
            return Err(Error::Invalid(format!("the restored backup is of another cluster; start it with `{has}`")));
        }
    }
    let member = |(&id, address): (&u64, &String)| rpc::Member { id, address: address.clone(), ..Default::default() };
    let membership = Some(Membership { members: config.peers.iter().map(member).collect(), removed: Vec::new() });
    let location = config.location.to_string();
    Ok(View { identity: Some(identity), membership, location, restored, name: config.name.clone(), ..View::default() })
}

/// Rebuilds the applied state from the snapshot. The replica then applies the log again.
async fn open(shared: &Arc<Shared>, config: &Config, identity: Identity) -> Result<Driver, Error> {
    let (disk, applied, compact_bytes) = (shared.disk.clone(), config.data_dir.join(APPLIED), config.compact_log_bytes);
    let (id, salt) = (identity.id, identity.disk);
    let opening = move || {
        let replayed = Log::replay(&*disk, salt)?;
        std::fs::remove_dir_all(&applied).or_else(|cause| match cause.kind() {
            io::ErrorKind::NotFound => Ok(()),
            _ => Err(cause),
        })?;
        let machine = Machine::open(disk.clone(), replayed.base, Box::new(move || SledKeys::create(&applied)))?;
        let log = Log::resume(disk, &replayed, compact_bytes)?;
        let (base, kept_bytes) = (machine.head().clone().into(), (compact_bytes / KEPT_LOG_DIVISOR) as usize);
        Ok((Replica::new(id, base, replayed.record, kept_bytes, rand::random())?, machine, log))
    };
    let (replica, machine, log) = shared.on_disk(opening).await?;
    let (history, machine) = (machine.history(), Arc::new(machine.into()));
    shared.member.get_or_init(|| Member { identity: identity.clone(), machine, history });
    Ok(Driver::new(shared.clone(), identity, replica, log))
}
