//! This cluster's side of migrations: sending clients to the cluster that serves them, and taking topics in.

mod import;
mod sealing;
mod shelves;
mod streams;
mod survey;
mod whereabouts;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use geminga_gateway::{ClusterAddress, Gateway, Gateways};
use geminga_ledger::{Ledgers, Options};
use geminga_meta::{KeyValue, Meta, Mirror, Version};
use geminga_migrate::{Error, Gate};
use geminga_model::TopicName;
use geminga_node::Node;
use geminga_topic::keys;
pub(crate) use import::service;
use parking_lot::Mutex;
use prometheus::IntCounter;
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::Instant;
pub(crate) use whereabouts::not_ready;

use crate::service::Shared;

/// Each has up to 6 MiB in memory.
const MAX_LEDGER_COPIES: usize = 8;
/// Each is in memory whole.
const MAX_FILE_COPIES: usize = 2;
const SOURCE_IDLE_AFTER: Duration = Duration::from_secs(30);

/// The record of a topic that is not active.
#[derive(Clone, Copy)]
pub(crate) struct Shut {
    gate: Gate,
    version: Version,
    seen_at: Instant,
}

/// A cluster that a namespace is arriving from.
pub(crate) struct Source {
    gateway: Arc<Gateway>,
    meta: Meta,
    pub schemas: Arc<geminga_schema::Store>,
    ledgers: OnceCell<Ledgers>,
}

pub(crate) struct Migrations {
    /// Every topic of the cluster.
    pub listing: Mirror<Option<Box<Shut>>>,
    gateways: Gateways,
    sources: Mutex<HashMap<ClusterAddress, (Arc<Source>, Instant)>>,
    copy_turns: Semaphore,
    file_turns: Semaphore,
    /// In bytes, of stream topics' records.
    copy_room: Semaphore,
    arrivals: tokio::sync::Mutex<()>,
    bytes_in: IntCounter,
}

impl Migrations {
    pub async fn start(meta: &Meta, node: &Node, zone: &str) -> Result<Self, geminga_meta::Error> {
        let decode = |stored: &KeyValue| {
            let shut = |gate| Box::new(Shut { gate, version: stored.version, seen_at: Instant::now() });
            Ok(Some(Gate::decode(stored)?).filter(|&gate| gate != Gate::Active).map(shut))
        };
        Ok(Self {
            listing: Mirror::start(meta, keys::LISTING_PREFIX, decode).await?,
            gateways: Gateways::new(node.dialer.clone(), zone.to_owned()),
            sources: Mutex::default(),
            copy_turns: Semaphore::new(MAX_LEDGER_COPIES),
            file_turns: Semaphore::new(MAX_FILE_COPIES),
            copy_room: Semaphore::new(geminga_migrate::COPY_BYTES),
            arrivals: tokio::sync::Mutex::default(),
            bytes_in: node
                .metric(IntCounter::new("geminga_broker_migrated_bytes_total", "Bytes copied from other clusters")),
        })
    }

    /// None if the topic does not exist, and then none again if it is active.
    fn listed(&self, topic: &TopicName) -> Option<Option<Shut>> {
        self.listing.read(|listed| listed.get(&keys::record(topic)).map(|shut| shut.as_deref().copied()))
    }

    /// Whether the topic that this key would list exists, and has neither left nor yet to arrive.
    pub fn is_here(&self, record_key: &str) -> bool {
        let is_here = |shut: &Option<Box<Shut>>| shut.as_ref().is_none_or(|it| matches!(it.gate, Gate::Sealed { .. }));
        self.listing.read(|listed| listed.get(record_key).is_some_and(is_here))
    }

    pub async fn source(&self, address: &ClusterAddress) -> Result<Arc<Source>, Error> {
        let gateway = self.gateways.get(address)?;
        let (_, meta) = gateway.cluster().await?;
        let mut sources = self.sources.lock();
        let (source, used_at) = sources.entry(address.clone()).or_insert_with(|| {
            let schemas = Arc::new(geminga_schema::Store::new(meta.clone()));
            (Arc::new(Source { gateway, meta, schemas, ledgers: OnceCell::new() }), Instant::now())
        });
        *used_at = Instant::now();
        Ok(source.clone())
    }

    fn close_idle(&self) {
        let is_wanted =
            |source: &Arc<Source>, at: &Instant| Arc::strong_count(source) > 1 || at.elapsed() < SOURCE_IDLE_AFTER;
        self.sources.lock().retain(|_, (source, used_at)| is_wanted(source, used_at));
        self.gateways.close_idle();
    }
}

impl Shared {
    /// A client of a source's bookies. Its metrics are not this cluster's, and are not shown.
    async fn ledgers_of<'a>(&self, source: &'a Source) -> Result<&'a Ledgers, Error> {
        let start = async || {
            let ((cluster, meta), node) = (source.gateway.cluster().await?, Node::new(self.node.dialer.clone()));
            Ok(Ledgers::start(meta, &cluster, self.config.location.clone(), &node, Options::default()).await?)
        };
        source.ledgers.get_or_try_init(start).await
    }
}
