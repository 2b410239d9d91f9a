//! Starting a broker, its background work, and its shutdown.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use geminga_ledger::{Ledgers, Options, Policy};
use geminga_meta::{Cluster, Meta};
use geminga_model::Quorum;
use geminga_node::{Listener, Node, waiting_for};
use geminga_topic::{Env, wall_clock_ms};

use crate::catalog::Catalog;
use crate::census::Census;
use crate::connection::Connections;
use crate::follow::Following;
use crate::geo::Windows;
use crate::links::Links;
use crate::metrics::Metrics;
use crate::migration::Migrations;
use crate::ownership::{self, Ownership};
use crate::quotas::Quotas;
use crate::streaming::Streaming;
use crate::topics::Topics;
use crate::usage::Usage;
use crate::{Config, admin};

/// How long a shutdown may take to hand its bundles over. After that the lease's end does it.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Config(String),
    #[error(transparent)]
    Meta(#[from] geminga_meta::Error),
    #[error(transparent)]
    Ledger(#[from] geminga_ledger::Error),
    #[error(transparent)]
    Stream(#[from] geminga_stream::Error),
}

pub struct Listeners {
    pub pulsar: Listener,
    pub peer: Listener,
    /// It needs an object store.
    pub kafka: Option<Listener>,
}

/// What every part of a broker can reach.
pub(crate) struct Shared {
    pub config: Config,
    pub cluster: Cluster,
    pub node: Node,
    pub meta: Meta,
    pub ledgers: Ledgers,
    pub env: Arc<Env>,
    pub catalog: Catalog,
    pub links: Links,
    pub following: Following,
    pub ownership: Ownership,
    pub topics: Topics,
    /// None without an object store.
    pub streaming: Option<Streaming>,
    pub schemas: Arc<geminga_schema::Store>,
    pub migrations: Migrations,
    pub connections: Connections,
    pub quotas: Quotas,
    pub usage: Usage,
    pub windows: Windows,
    pub metrics: Metrics,
    pub census: Census,
}

pub struct Broker {
    shared: Arc<Shared>,
    listeners: Listeners,
}

/// Waits for the metastore, and joins the cluster.
pub async fn start(config: Config, meta: Meta, node: Node, listeners: Listeners) -> Result<Broker, Error> {
    config.check()?;
    if listeners.kafka.is_some() && config.objects.is_none() {
        return Err(Error::Config("a Kafka port needs an object store: add --object-store".into()));
    }
    if let Some(warning) = config.placement().warning().filter(|_| config.default_quorum != Quorum::SINGLE) {
        tracing::warn!("the default quorum is not safe: {warning}");
    }
    let cluster = waiting_for("the metastore", Cluster::wait(&meta)).await?;
    let ledgers = Ledgers::start(meta.clone(), &cluster, config.location.clone(), &node, Options::default()).await?;
    let registration = ownership::registration(&config, &listeners);
    let catalog = Catalog::start(&meta, &cluster, &registration, &config).await?;
    let shared = Shared {
        env: Env::new(meta.clone(), ledgers.clone(), &node, config.memory_bytes, wall_clock_ms),
        migrations: Migrations::start(&meta, &node, &config.location.zone).await?,
        quotas: Quotas::start(&meta, &node).await?,
        usage: Usage::start(&meta, &cluster.name).await?,
        streaming: Streaming::start(&config, &meta, &cluster, &ledgers, &node).await?,
        ownership: Ownership::start(&meta, &node, registration).await?,
        links: Links::new(catalog.clusters(), &node.dialer),
        following: Following::new(),
        topics: Topics::new(&node),
        windows: Windows::default(),
        census: Census::default(),
        metrics: Metrics::new(&node, &config),
        schemas: Arc::new(geminga_schema::Store::new(meta.clone())),
        connections: Connections::new(&node, &cluster),
        config,
        cluster,
        node,
        meta,
        ledgers,
        catalog,
    };
    if let Some(streaming) = &shared.streaming {
        _ = shared.env.archive.set(Arc::new(streaming.archive(shared.cluster.id)));
    }
    let shared = Arc::new(shared);
    shared.show_topics();
    shared.meet_neighbours();
    Ok(Broker { shared, listeners })
}

impl Broker {
    /// The admin API, and lookup over HTTP.
    pub fn routes(&self) -> Router {
        admin::routes(self.shared.clone())
    }

    /// Its client of the bookies, for whatever else runs in its process.
    pub fn ledgers(&self) -> Ledgers {
        self.shared.ledgers.clone()
    }

    /// Lists the default placement and those that are set on namespaces and topics, each with what it is for.
    pub fn placements(&self) -> impl Fn() -> Vec<(String, Policy)> + Send + Sync + use<> {
        let shared = self.shared.clone();
        move || shared.catalog.placements()
    }

    /// Serves until the node is told to shut down, and then hands its bundles over.
    pub async fn run(self) -> Result<(), Error> {
        let Self { shared, listeners } = self;
        let until_shutdown = async {
            tokio::select! {
                biased;
                () = shared.node.shutdown.cancelled() => {}
                error = shared.keep_session() => return Err(error.into()),
                never = shared.follow_readiness() => match never {},
            }
            shared.node.set_ready(false);
            if tokio::time::timeout(HANDOVER_PATIENCE, shared.hand_over()).await.is_err() {
                tracing::warn!("the handover did not finish in time; other brokers take over when the lease ends");
            }
            shared.ownership.drop_all();
            shared.finish_streams().await;
            Ok(())
        };
        // Each has a task of its own, so that a heartbeat never waits behind other work.
        let mut background = tokio::task::JoinSet::new();
        background.spawn(shared.clone().accept(listeners.pulsar));
        if let Some(listener) = listeners.kafka {
            background.spawn(shared.clone().accept_kafka(listener));
        }
        background.spawn(shared.clone().serve_peers(listeners.peer));
        background.spawn(shared.clone().watch_peers());
        background.spawn(shared.clone().follow_owners());
        background.spawn(shared.clone().follow_policies());
        background.spawn(shared.clone().follow_isolation());
        background.spawn(shared.clone().follow_seals());
        background.spawn(shared.clone().keep_books());
        background.spawn(shared.clone().sweep());
        background.spawn(shared.clone().balance());
        background.spawn(shared.clone().follow_quotas());
        background.spawn(shared.clone().share_rates());
        background.spawn(shared.clone().meter());
        let result = until_shutdown.await;
        background.shutdown().await;
        tokio::join!(shared.connections.close_all(), shared.finish_metering());
        result
    }
}
