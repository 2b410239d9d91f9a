//! Stream topics in a broker: the engine, and the server of Kafka's protocol on it.

mod archive;
mod home;
mod neighbours;
mod peers;
mod rights;
mod roster;
mod visitor;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use geminga_kafka::{Engine, Server};
use geminga_lake::Files;
use geminga_ledger::Ledgers;
use geminga_meta::{Cluster, Meta};
use geminga_model::NamespaceName;
use geminga_node::{Listener, Node};
use geminga_stream::{Error, Parts, Streams};
pub(crate) use peers::service;
use roster::Rosters;

use crate::Config;
use crate::service::Shared;

/// How long a broker that stops waits for what it has taken from producers to be stored and answered.
const DRAIN_PATIENCE: Duration = Duration::from_secs(5);
/// For what has been read back from Parquet files.
const ARCHIVE_CACHE_BYTES: usize = 128 << 20;

pub(crate) struct Streaming {
    pub streams: Streams,
    /// Offloaded segments are read through the same cache.
    pub files: Files,
    /// Also without a Kafka port.
    pub kafka: Server,
    rosters: Rosters,
}

impl Streaming {
    /// None without an object store.
    pub async fn start(
        config: &Config,
        meta: &Meta,
        cluster: &Cluster,
        ledgers: &Ledgers,
        node: &Node,
    ) -> Result<Option<Self>, Error> {
        let Some(objects) = config.objects.clone() else { return Ok(None) };
        let files = Files::new(objects.clone(), ARCHIVE_CACHE_BYTES);
        let parts = Parts {
            meta: meta.clone(),
            cluster: cluster.clone(),
            archive: Arc::new(files.clone()),
            objects,
            ledgers: ledgers.clone(),
            policy: config.placement(),
        };
        let streams = Streams::start(parts, config.streams.clone(), Some(node)).await?;
        let (name, zone) = (config.name.clone(), config.location.zone.clone());
        let engine = Engine { streams: streams.clone(), meta: meta.clone(), name, zone };
        let (memory_bytes, max_connections) = (config.kafka_memory_bytes, config.max_connections);
        let limits = geminga_kafka::Config { memory_bytes, max_connections, ..Default::default() };
        Ok(Some(Self { streams, files, kafka: Server::new(limits, Some(engine), node), rosters: Rosters::default() }))
    }
}

impl Shared {
    pub(crate) async fn accept_kafka(self: Arc<Self>, listener: Listener) {
        let Some(Streaming { kafka, .. }) = &self.streaming else { return };
        tracing::info!("serving Kafka's clients at {}", listener.advertised());
        kafka.clone().serve(Arc::new(visitor::Door(self.clone())), listener.for_clients()).await;
    }

    /// Once this broker has left the roster: answers what it has taken, and hangs up.
    pub(crate) async fn finish_streams(&self) {
        let Some(Streaming { kafka, .. }) = &self.streaming else { return };
        if tokio::time::timeout(DRAIN_PATIENCE, kafka.close()).await.is_err() {
            tracing::warn!("some Kafka producers get no answer, and will send their records again");
        }
    }

    /// What each namespace's stream topics hold. A migration's copy counts only where it is served.
    pub(crate) fn stream_sizes(&self) -> BTreeMap<NamespaceName, u64> {
        let mut sizes = BTreeMap::<_, u64>::new();
        let Some(Streaming { streams, .. }) = &self.streaming else { return sizes };
        for topic in streams.catalog().all() {
            let bytes = topic.logs().filter_map(|log| streams.known_bounds(log)).map(|bounds| bounds.bytes());
            *sizes.entry(topic.namespace.clone()).or_default() += bytes.sum::<u64>();
        }
        sizes
            .retain(|it, bytes| *bytes > 0 && !self.catalog.passage(it).is_some_and(|passage| passage.stage.is_away()));
        sizes
    }
}
