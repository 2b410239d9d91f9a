//! One compactor: it registers, works, and leads when nobody else does.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use geminga_lake::Files;
use geminga_ledger::{Ledgers, Options, Policy};
use geminga_meta::{Cluster, KeyValue, LeaseId, Meta, Mirror, Session, Txn, numbered_key};
use geminga_model::Quorum;
use geminga_node::{Node, waiting_for};
use geminga_objects::Objects;
use geminga_rpc::compactor::{REGISTRATION_PREFIX, Registration};
use geminga_stream::{Parts, Streams};
use prost::Message;
use tokio::sync::OnceCell;
use tokio::time::{sleep, timeout};

use crate::metrics::Metrics;
use crate::{Config, Error, board, leader, worker};

const LEASE_TTL: Duration = Duration::from_secs(5);
const REJOIN_PAUSE: Duration = Duration::from_secs(1);
/// How long a node that is leaving waits for the metastore.
const REVOKE_TIMEOUT: Duration = Duration::from_secs(1);
/// The WAL's objects hold many topics, whose tasks come at about the same time.
const WAL_CACHE_BYTES: usize = 64 << 20;
/// Retention and the WAL are for the brokers to collect.
const NEVER: Duration = Duration::from_secs(1 << 30);
/// No consumer waits here, so the metastore need not report each append by itself.
const FOLLOW_PAUSE: Duration = Duration::from_millis(200);

/// What every part of a node can reach.
pub(crate) struct Shared {
    pub config: Config,
    pub meta: Meta,
    pub cluster: Cluster,
    pub objects: Objects,
    pub ledgers: Ledgers,
    pub streams: Streams,
    pub metrics: Metrics,
    /// Everything under [`board::PREFIX`].
    pub board: Mirror<KeyValue>,
    has_checked_store: OnceCell<()>,
}

/// Waits for the metastore, and runs a node until `node.shutdown`.
pub async fn run(config: Config, meta: Meta, objects: Objects, node: Node) -> Result<(), Error> {
    let connect = async {
        let cluster = waiting_for("the metastore", Cluster::wait(&meta)).await?;
        let options = Options { role: "compactor", ..Options::default() };
        let ledgers = Ledgers::start(meta.clone(), &cluster, config.location.clone(), &node, options).await;
        ledgers.map_err(|cause| Error::Failed(cause.to_string()))
    };
    match node.shutdown.run_until_cancelled(connect).await {
        Some(ledgers) => serve(config, meta, objects, ledgers?, node).await,
        None => Ok(()),
    }
}

/// [`run`] over a given client of the bookies. Dropping the future is a crash.
pub async fn serve(config: Config, meta: Meta, objects: Objects, ledgers: Ledgers, node: Node) -> Result<(), Error> {
    let mut session = None;
    let attend = async {
        let shared = Arc::new(Shared::start(config, meta, objects, ledgers, &node).await?);
        attend_for_ever(&shared, &node, &mut session).await
    };
    let outcome = tokio::select! {
        biased;
        () = node.shutdown.cancelled() => Ok(()),
        Err(error) = attend => Err(error),
    };
    leave(session).await;
    outcome
}

async fn attend_for_ever(
    shared: &Arc<Shared>,
    node: &Node,
    session: &mut Option<Session>,
) -> Result<Infallible, Error> {
    loop {
        let current = session.insert(waiting_for("the metastore", Session::start(&shared.meta, LEASE_TTL)).await?);
        // Whatever goes wrong, the node starts again under a new lease, which ends all that it had announced.
        let cause = tokio::select! {
            biased;
            () = current.ended() => "its lease has ended".to_owned(),
            Err(error) = shared.attend(current.lease(), node) => error.to_string(),
        };
        tracing::warn!("this compactor joins again, because {cause}");
        let Metrics { leader, lag_seconds, failing_topics, .. } = &shared.metrics;
        [leader, lag_seconds, failing_topics].iter().for_each(|gauge| gauge.set(0));
        node.set_ready(false);
        leave(session.take()).await;
        sleep(REJOIN_PAUSE).await;
    }
}

async fn leave(session: Option<Session>) {
    if let Some(session) = session {
        _ = timeout(REVOKE_TIMEOUT, session.revoke()).await;
    }
}

impl Shared {
    async fn start(config: Config, meta: Meta, objects: Objects, ledgers: Ledgers, node: &Node) -> Result<Self, Error> {
        let cluster = Cluster::wait(&meta).await?;
        let parts = Parts {
            meta: meta.clone(),
            cluster: cluster.clone(),
            objects: objects.clone(),
            ledgers: ledgers.clone(),
            // It makes no ledger: dead letters always go to objects.
            policy: Policy { quorum: Quorum::SINGLE, min_fault_domains: 1 },
            archive: Arc::new(Files::new(objects.clone(), 0)),
        };
        let engine = geminga_stream::Config {
            cache_bytes: WAL_CACHE_BYTES,
            collect_interval: NEVER,
            follow_pause: FOLLOW_PAUSE,
            ..Default::default()
        };
        let streams = Streams::start(parts, engine, None).await?;
        let board = Mirror::start(&meta, board::PREFIX, |stored| Ok(stored.clone())).await?;
        let (metrics, has_checked_store) = (Metrics::new(node), OnceCell::new());
        Ok(Self { config, meta, cluster, objects, ledgers, streams, metrics, board, has_checked_store })
    }

    /// Files in another store than the brokers' would take the place of records that they can read.
    pub async fn check_store(&self) -> Result<(), Error> {
        Ok(self.has_checked_store.get_or_try_init(|| self.streams.check_store()).await.map(drop)?)
    }

    async fn attend(self: &Arc<Self>, lease: LeaseId, node: &Node) -> Result<Infallible, Error> {
        let workers = (self.config.workers as u64).to_be_bytes().to_vec();
        let Config { name, location, http_address, .. } = self.config.clone();
        let registration = Registration { name, zone: location.zone, rack: location.rack, http_address };
        let txn = Txn::new().put_leased(numbered_key(board::NODES, lease.0), workers, lease);
        let txn = txn.put_leased(numbered_key(REGISTRATION_PREFIX, lease.0), registration.encode_to_vec(), lease);
        board::commit(&self.meta, txn).await?;
        node.set_ready(!node.shutdown.is_cancelled());
        tokio::select! {
            failed = worker::work(self, lease) => failed,
            failed = leader::stand(self, lease) => failed,
        }
    }

    /// Of all the compactors together.
    pub fn workers(&self) -> usize {
        let sum = |board: &std::collections::BTreeMap<String, KeyValue>| -> u64 {
            board.values().filter(|it| it.key.starts_with(board::NODES)).filter_map(KeyValue::counter).sum()
        };
        self.board.read(sum).max(1) as usize
    }
}
