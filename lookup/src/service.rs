//! Starting a lookup node, and its background work.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use geminga_auth::Guard;
use geminga_gateway::{Gateway, Gateways};
use geminga_meta::{Meta, Mirror, Session};
use geminga_model::NamespaceName;
use geminga_node::{Listener, Node, waiting_for};
use parking_lot::Mutex;
use prometheus::{IntCounter, IntGauge};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::coordinator::Driven;
use crate::directory::Directory;
use crate::error::Refusal;
use crate::records::{self, JOBS, Job};

/// How long a request for something without a route waits for the latest routes.
const REFRESH_PATIENCE: Duration = Duration::from_secs(1);
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);
const RESIGN_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Config {
    pub name: String,
    pub zone: String,
    pub rack: String,
    /// Some nodes of the region's metastore, which are asked about the others.
    pub metastore: Vec<String>,
    pub max_connections: usize,
}

pub(crate) struct Metrics {
    pub queries: IntCounter,
    pub connections: IntGauge,
    pub routes: IntGauge,
    pub is_coordinator: IntGauge,
    pub migrations: IntGauge,
    pub migrated_bytes: IntCounter,
    pub driven: Driven,
    has_metastore: IntGauge,
    unreachable_clusters: IntGauge,
}

/// What every part of a lookup node can reach.
pub(crate) struct Shared {
    pub config: Config,
    pub guard: Guard,
    pub node: Node,
    pub meta: Meta,
    pub directory: Directory,
    pub jobs: Mirror<Arc<Job>>,
    /// The lease that it would coordinate under. It also tells whether the metastore is within reach.
    pub session: Mutex<Option<Arc<Session>>>,
    /// The metastore's members by their addresses, as they were last seen.
    pub members: Mutex<BTreeMap<String, crate::admin::nodes::Node>>,
    pub metrics: Metrics,
}

pub struct Lookup {
    shared: Arc<Shared>,
    kafka: Option<Listener>,
}

/// A lookup node that asks nobody who they are.
pub async fn start(config: Config, meta: Meta, node: Node) -> Result<Lookup, geminga_meta::Error> {
    start_guarded(config, Guard::default(), meta, node).await
}

/// Waits for the region's metastore, and reads the routes.
pub async fn start_guarded(
    config: Config,
    guard: Guard,
    meta: Meta,
    node: Node,
) -> Result<Lookup, geminga_meta::Error> {
    let gateways = Gateways::new(node.dialer.clone(), config.zone.clone());
    let directory = waiting_for("the region's metastore", Directory::start(&meta, gateways)).await?;
    let jobs = Mirror::start(&meta, JOBS, |stored| records::decode(stored).map(Arc::new)).await?;
    let session = Mutex::new(Some(crate::coordinator::new_session(&meta).await));
    let (counter, gauge) =
        (|name, help| node.metric(IntCounter::new(name, help)), |name, help| node.metric(IntGauge::new(name, help)));
    let metrics = Metrics {
        queries: counter("geminga_lookup_queries_total", "Questions in Pulsar's binary protocol, and in Kafka's"),
        connections: gauge("geminga_lookup_connections", "Open client connections"),
        routes: gauge("geminga_lookup_routes", "Routes of tenants and namespaces"),
        is_coordinator: gauge("geminga_lookup_coordinator", "1 on the node that coordinates migrations"),
        migrations: gauge("geminga_lookup_migrations", "Migrations that this node is driving"),
        migrated_bytes: counter("geminga_lookup_migrated_bytes_total", "Bytes that those have copied"),
        driven: Driven::new(&node),
        has_metastore: gauge("geminga_lookup_has_metastore", "1 while the region's metastore renews this node's lease"),
        unreachable_clusters: gauge("geminga_lookup_unreachable_clusters", "Clusters of which no broker answers"),
    };
    let members = Mutex::default();
    let shared = Arc::new(Shared { config, guard, node, meta, directory, jobs, session, members, metrics });
    Ok(Lookup { shared, kafka: None })
}

impl Lookup {
    /// The admin API, and lookup over HTTP. They go inside [`Guard::protect`].
    pub fn routes(&self) -> Router {
        crate::admin::routes(self.shared.clone())
    }

    /// Makes it a bootstrap address for Kafka's clients too.
    pub fn with_kafka(self, kafka: Option<Listener>) -> Self {
        Self { kafka, ..self }
    }

    /// Serves Pulsar's clients until the node is told to shut down.
    pub async fn run(self, listener: Listener) {
        let (shared, mut background) = (self.shared, JoinSet::new());
        tracing::info!("serving {}", listener.service_urls().0);
        background.spawn(shared.clone().accept(listener));
        if let Some(listener) = self.kafka {
            background.spawn(shared.clone().accept_kafka(listener));
        }
        background.spawn(shared.clone().keep_gateways());
        background.spawn(shared.clone().stand_for_coordinator());
        background.spawn(shared.clone().announce());
        shared.node.set_ready(true);
        shared.node.shutdown.cancelled().await;
        background.shutdown().await;
        let session = shared.session.lock().take();
        if let Some(session) = session {
            _ = timeout(RESIGN_PATIENCE, session.revoke()).await;
        }
    }
}

impl Shared {
    pub fn is_fresh(&self) -> bool {
        self.session.lock().as_ref().is_some_and(|session| session.is_fresh())
    }

    /// Brings the routes up to date, if the metastore is within reach, and returns whether it was.
    pub async fn refresh(&self) -> bool {
        self.is_fresh() && timeout(REFRESH_PATIENCE, self.directory.catch_up()).await.is_ok()
    }

    /// The way to the cluster that has a namespace, or else to one that will say what is wrong with it.
    pub async fn gateway_for(&self, namespace: Option<&NamespaceName>) -> Result<Arc<Gateway>, Refusal> {
        let routed = || self.directory.namespace_route(namespace?);
        // Some clients give up for good when they are told that a namespace does not exist.
        if namespace.is_some() && routed().is_none() && !self.refresh().await {
            return Err(Refusal::unavailable("it has no known route, and the region's metastore does not answer"));
        }
        let cluster = routed().map_or_else(|| self.directory.any_cluster(), Ok)?;
        self.directory.gateway(&cluster)
    }

    /// Keeps a gateway open to every cluster, so that it is there when the region's metastore is not.
    async fn keep_gateways(self: Arc<Self>) {
        loop {
            self.directory.clusters().iter().for_each(|cluster| drop(self.directory.gateway(cluster)));
            self.directory.gateways.close_idle();
            self.metrics.routes.set(self.directory.route_count() as i64);
            self.metrics.has_metastore.set(self.is_fresh().into());
            let unreachable = self.directory.clusters().iter().filter(|it| !self.directory.is_reachable(it)).count();
            self.metrics.unreachable_clusters.set(unreachable as i64);
            sleep(UPKEEP_INTERVAL).await;
        }
    }
}
