//! One broker's handle on the cluster's stream topics.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use geminga_ledger::{Ledgers, Policy};
use geminga_meta::{Cluster, Meta};
use geminga_node::Node;
use geminga_objects::Objects;
use tokio_util::task::AbortOnDropHandle;

use crate::batch::Checked;
use crate::catalog::next_id;
use crate::collector::Collector;
use crate::ends::Ends;
use crate::lane::{Lane, Origin, Receipt, Turns};
use crate::metrics::Metrics;
use crate::{Archive, Bounds, Catalog, Error, Fetched, Index, LogId, Reader, Topic, Wal, WalKind, keys};

pub const MAX_FLUSH_BYTES: usize = 32 << 20;
/// Room for the largest record, decompressed.
pub const MAX_IMPORT_BYTES: usize = 48 << 20;

#[derive(Clone, Debug)]
pub struct Config {
    /// An object is written when its oldest batch has waited this long,
    pub flush_interval: Duration,
    /// or when it has this size, which is at most [`MAX_FLUSH_BYTES`].
    pub flush_bytes: usize,
    /// Of recent objects and entries.
    pub cache_bytes: usize,
    /// Between rounds of retention and of deleting what nothing refers to.
    pub collect_interval: Duration,
    /// After it has heard of some logs' new ends, and before it asks for more.
    pub follow_pause: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            flush_interval: Duration::from_millis(200),
            flush_bytes: 4 << 20,
            cache_bytes: 256 << 20,
            collect_interval: Duration::from_secs(15),
            follow_pause: Duration::ZERO,
        }
    }
}

/// What the engine stands on.
#[derive(Clone)]
pub struct Parts {
    pub meta: Meta,
    pub cluster: Cluster,
    pub objects: Objects,
    pub ledgers: Ledgers,
    /// Of the ledgers that hold the WAL of topics on bookies.
    pub policy: Policy,
    pub archive: Arc<dyn Archive>,
}

/// Cheap to clone. Its tasks end when the last clone is dropped.
#[derive(Clone)]
pub struct Streams(Arc<Shared>);

struct Shared {
    catalog: Catalog,
    reader: Reader,
    ends: Ends,
    objects: Lane,
    bookies: Lane,
    turns: Turns,
    _collector: AbortOnDropHandle<()>,
}

impl Streams {
    /// Makes no request of the object store. A process gives its node to one engine only.
    pub async fn start(parts: Parts, config: Config, node: Option<&Node>) -> Result<Self, Error> {
        if config.flush_bytes > MAX_FLUSH_BYTES {
            return Err(Error::Invalid(format!("an object is flushed at {MAX_FLUSH_BYTES} bytes or fewer")));
        }
        let (catalog, ends) =
            (Catalog::start(&parts.meta).await?, Ends::start(&parts.meta, config.follow_pause).await?);
        let wal = Wal::new(&parts.cluster, parts.objects.clone(), parts.ledgers.clone(), config.cache_bytes);
        let (index, metrics) = (Index::new(parts.meta.clone()), Metrics::new(node));
        let collector = Collector::new(index.clone(), catalog.clone(), wal.clone(), metrics.clone());
        Ok(Self(Arc::new(Shared {
            objects: Lane::start(WalKind::Objects, &parts, &wal, &config, &metrics),
            bookies: Lane::start(WalKind::Bookies, &parts, &wal, &config, &metrics),
            turns: Turns::default(),
            _collector: AbortOnDropHandle::new(tokio::spawn(collector.run(config.collect_interval))),
            reader: Reader { index, wal, archive: parts.archive },
            catalog,
            ends,
        })))
    }

    pub fn meta(&self) -> &Meta {
        &self.index().meta
    }

    pub fn catalog(&self) -> &Catalog {
        &self.0.catalog
    }

    pub fn index(&self) -> &Index {
        &self.0.reader.index
    }

    pub fn wal(&self) -> &Wal {
        &self.0.reader.wal
    }

    pub fn reader(&self) -> &Reader {
        &self.0.reader
    }

    /// Queues batches, once there is room: appends that return one after another are stored in that order.
    ///
    /// Both this and the receipt wait for as long as the store or the metastore is away, so the caller sets a deadline.
    /// Dropping the receipt does not withdraw the batches.
    pub async fn append(&self, topic: &Topic, partition: u32, mut records: Checked) -> Receipt {
        for sequence in records.batches.iter_mut().filter_map(|batch| batch.sequence.as_mut()) {
            sequence.may_resume = sequence.producer < topic.unsure_below;
        }
        let (log, kind) = (topic.log(partition), topic.settings.wal());
        let turn = match records.batches.iter().find_map(|batch| batch.sequence.as_ref()) {
            Some(sequence) => Some(self.0.turns.take((log, sequence.producer), kind).await),
            None => None,
        };
        let lane = match kind {
            WalKind::Objects => &self.0.objects,
            WalKind::Bookies => &self.0.bookies,
        };
        lane.queue(log, records, Origin::Producer { bar: keys::sealed(&topic.namespace) }, turn).await
    }

    /// As [`Self::append`], for what [`Self::read`] gave in another cluster. No seal bars it, and no sequence is checked
    /// or remembered. Unless the log ends at `first`, the receipt is [`Error::Misplaced`].
    pub async fn import(&self, log: LogId, first: u64, stored_ms: u64, records: Bytes) -> Result<Receipt, Error> {
        let checking = tokio::task::spawn_blocking(|| Checked::copied(records, MAX_IMPORT_BYTES));
        let records = checking.await.map_err(|cause| Error::Retry(cause.to_string()))??;
        Ok(self.0.objects.queue(log, records, Origin::Copy { first, stored_ms }, None).await)
    }

    /// As [`Reader::read`], but at and near the log's end it does not ask the metastore.
    pub async fn read(&self, log: LogId, from: u64, max_bytes: usize) -> Result<Fetched, Error> {
        if let Some(bounds) = self.known_bounds(log).filter(|bounds| bounds.end == from) {
            return Ok(Fetched::nothing(bounds, from));
        }
        if let Some(located) = self.0.ends.locate(log, from) {
            match self.0.reader.read_spans(log, located, from, max_bytes).await {
                Err(Error::Gone(_)) => {}
                outcome => return outcome,
            }
        }
        self.0.reader.read(log, from, max_bytes).await
    }

    /// From memory, so it may trail an append that has been acknowledged. [`Index::bounds`] does not.
    pub fn known_bounds(&self, log: LogId) -> Option<Bounds> {
        self.0.ends.get(log)
    }

    /// Returns once any of these logs has a record at its offset.
    pub async fn wait(&self, positions: &[(LogId, u64)]) {
        self.0.ends.wait(positions).await;
    }

    /// Fails if this process has been given another object store than the rest of its cluster.
    pub async fn check_store(&self) -> Result<(), Error> {
        self.wal().check_store(self.meta()).await
    }

    pub async fn new_producer_id(&self) -> Result<u64, Error> {
        next_id(self.meta()).await
    }

    /// Returns once all that has been queued is stored or refused.
    pub async fn drain(&self) {
        tokio::join!(self.0.objects.drain(), self.0.bookies.drain());
    }
}
