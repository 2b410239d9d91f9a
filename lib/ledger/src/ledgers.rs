//! A process's handle on the cluster's ledgers.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use geminga_meta::{Cluster, ID_COUNTER_KEY, Meta, Txn};
use geminga_model::{ClusterNumber, LedgerId, Location};
use geminga_node::Node;
use parking_lot::Mutex;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use crate::catalog::{Catalog, Versioned};
use crate::directory::{Directory, Follower, View};
use crate::link::Tcp;
use crate::metrics::Metrics;
use crate::pool::eligible;
use crate::{Bookie, Error, LEDGER_PREFIX, Options, Policy, Record, State, Transport, Writer, placement};

/// How many idle writers may be changing their ensembles at once, so that busy ones do not queue behind them all.
const MAX_IDLE_CHANGES: usize = 256;

/// Cheap to clone. Its links end when the last clone and the last writer are dropped.
#[derive(Clone)]
pub struct Ledgers(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub directory: Arc<Directory>,
    pub catalog: Catalog,
    pub idle_changes: Arc<Semaphore>,
    /// A moving average of how long bookies take to answer a read.
    pub read_micros: AtomicU64,
    random: Mutex<SmallRng>,
    _follower: AbortOnDropHandle<()>,
}

impl Ledgers {
    /// Returns once each registered bookie has answered, refused, or been silent for [`Options::silence`].
    pub async fn start(
        meta: Meta,
        cluster: &Cluster,
        location: Location,
        node: &Node,
        options: Options,
    ) -> Result<Self, Error> {
        let (transport, metrics) = (Arc::new(Tcp(node.dialer.clone())), Metrics::new(options.role, Some(node)));
        let directory = Directory::new(options, location, cluster.fault_domain, transport, metrics);
        Self::over(meta, directory, rand::random()).await
    }

    /// For tests and the simulator: all that it does follows from the seed, and from what it is answered.
    pub async fn with_transport(
        meta: Meta,
        cluster: &Cluster,
        location: Location,
        transport: Arc<dyn Transport>,
        seed: u64,
        options: Options,
    ) -> Result<Self, Error> {
        let metrics = Metrics::new(options.role, None);
        Self::over(meta, Directory::new(options, location, cluster.fault_domain, transport, metrics), seed).await
    }

    async fn over(meta: Meta, directory: Directory, seed: u64) -> Result<Self, Error> {
        let directory = Arc::new(directory);
        let follower = Follower::start(&meta, directory.clone()).await?;
        let tried =
            |view: &View| view.bookies.iter().zip(&view.links).all(|(it, link)| !it.registered || link.health().tried);
        // Those that stay silent count as unreachable.
        let _ = tokio::time::timeout(directory.options.silence, directory.until(tried)).await;
        Ok(Self(Arc::new(Shared {
            catalog: Catalog::new(meta, directory.options.cached_records),
            directory,
            idle_changes: Arc::new(Semaphore::new(MAX_IDLE_CHANGES)),
            read_micros: AtomicU64::new(0),
            random: Mutex::new(SmallRng::seed_from_u64(seed)),
            _follower: follower,
        })))
    }

    /// Makes a ledger in one commit: the conditions of `guard`, the ledger's record under a new id, and then `with`,
    /// whose `put_numbered` gets the same id. Every later commit of the writer is under `guard` too.
    ///
    /// During an outage the ledger may have vacancies, or a smaller ensemble than the policy's.
    pub async fn create(&self, policy: Policy, owner: &str, guard: &Txn, with: Txn) -> Result<Writer, Error> {
        check_guard(guard)?;
        let view = self.view();
        let bookies = eligible(policy, view.kind, &self.shuffled(view.writable()));
        let placed = view.place(policy, &bookies, |placer| placer.best(&[]));
        let fragment = placed.ok_or_else(|| Error::NotEnoughBookies(view.shortage(policy)))?.0.starting_at(0, 0);
        let vacancies = fragment.vacant().count_ones();
        let record = Record {
            owner: owner.to_owned(),
            policy,
            state: State::Open,
            fragments: vec![fragment],
            incomplete: false,
            intent: None,
        };
        let txn =
            guard.clone().advance(ID_COUNTER_KEY, ClusterNumber::COUNT).put_numbered(LEDGER_PREFIX, record.encode());
        let committed = self.0.catalog.meta.commit(txn.and(with)).await?.committed().ok_or(Error::Superseded)?;
        self.metrics().vacancies.inc_by(vacancies.into());
        let stored = Versioned { record: Arc::new(record), version: committed.revision };
        Ok(Writer::new(self.clone(), LedgerId(committed.number), stored, guard.clone(), &view))
    }

    /// Whether the bookies that this process can reach allow a safe layout now.
    pub fn can_write(&self, policy: Policy) -> bool {
        self.view().best_merit(policy).is_some()
    }

    /// Waits until [`Self::can_write`] holds.
    pub async fn writable(&self, policy: Policy) {
        self.0.directory.until(|view| view.best_merit(policy).is_some()).await;
    }

    /// A ledger's record, as the metastore has it now.
    pub async fn record(&self, id: LedgerId) -> Result<Record, Error> {
        Ok(Arc::unwrap_or_clone(self.0.catalog.fetch(id).await?.record))
    }

    /// Every bookie that the cluster knows, in the order of their ids.
    pub fn bookies(&self) -> Vec<Bookie> {
        self.view().bookies.clone()
    }

    pub(crate) fn view(&self) -> Arc<View> {
        self.0.directory.view()
    }

    pub(crate) fn metrics(&self) -> &Metrics {
        &self.0.directory.metrics
    }

    pub(crate) fn shuffled<'a>(&self, mut bookies: Vec<&'a Bookie>) -> Vec<&'a Bookie> {
        placement::shuffle(&mut bookies, &mut *self.0.random.lock());
        bookies
    }
}

pub(crate) fn check_guard(guard: &Txn) -> Result<(), Error> {
    if guard.ops.is_empty() { Ok(()) } else { Err(Error::Invalid("a guard may hold conditions only".into())) }
}
