//! `geminga broker`: one node that serves clients.

use std::path::Path;
use std::time::Duration;

use anyhow::ensure;
use geminga_autorecovery::{Answers, wall_clock_ms};
use geminga_broker::{Config, Listeners};
use geminga_meta::Meta;
use geminga_model::Quorum;
use geminga_node::Node;

use crate::server::{AccessArgs, LateRoutes, ListenerArgs, MetastoreArgs, ObjectArgs, RoleArgs, Server};
use crate::values;

/// Run one broker, which serves Pulsar and Kafka clients and the admin API, and keeps nothing on disk
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:
  geminga broker --zone a --metastore meta-a:7100,meta-b:7100,meta-c:7100 --bind 0.0.0.0 --advertise broker-a1 \\
    --node-cert node.pem --node-key node.key --node-ca node-ca.pem --tls-cert server.pem --tls-key server.key \\
    --token-public-key token.pub --superusers admin")]
pub struct Args {
    #[command(flatten)]
    metastore: MetastoreArgs,
    /// Port for Pulsar clients
    #[arg(long, default_value_t = 6650)]
    port: u16,
    /// Port for the admin API, metrics and health
    #[arg(long, value_name = "PORT", default_value_t = 8080)]
    http_port: u16,
    /// Port for the other brokers
    #[arg(long, value_name = "PORT", default_value_t = 6660)]
    peer_port: u16,
    /// Port for Kafka clients; it needs --object-store [default: none]
    #[arg(long, value_name = "PORT")]
    kafka_port: Option<u16>,
    /// Ensemble, write quorum and ack quorum, where a namespace sets none
    #[arg(long, value_name = "E-QW-QA", default_value_t = Quorum::DEFAULT)]
    default_quorum: Quorum,
    /// Fewest zones (or racks, if that is the cluster's fault domain) that an entry is written to
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..=32))]
    min_fault_domains: u8,
    /// How often to compare the load with the other brokers', and move or split a bundle if need be; 0s for never
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = values::duration)]
    balance_interval: Duration,
    #[command(flatten)]
    tuning: Tuning,
    #[command(flatten)]
    streams: StreamArgs,
    #[command(flatten)]
    listeners: ListenerArgs,
    #[command(flatten)]
    access: AccessArgs,
    #[command(flatten)]
    pub role: RoleArgs,
}

/// The flags that `standalone` has too.
#[derive(Debug, clap::Args)]
#[group(id = "broker-tuning")]
#[command(next_help_heading = "Topics")]
pub struct Tuning {
    /// What replication lists and other regions call this region; the same on all its clusters [default: the cluster's
    /// name]
    #[arg(long, value_name = "NAME", value_parser = values::label("region"))]
    region: Option<String>,
    /// Largest message, or batch of messages, that a producer may send
    #[arg(long, value_name = "SIZE", default_value = "5MiB", value_parser = values::size)]
    max_message_size: u64,
    /// Memory for messages in flight: half for sends without a receipt, half for deliveries
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = values::size)]
    message_memory: u64,
    /// Most connections from Pulsar clients, and as many from Kafka clients
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    pub max_connections: u32,
    /// Size at which a topic begins its next segment; space is freed a segment at a time
    #[arg(long, value_name = "SIZE", default_value = "128MiB", value_parser = values::size)]
    max_segment_size: u64,
    /// Time without a send after which a topic closes its ledger, and is unloaded if it has no clients
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = values::duration)]
    topic_idle_time: Duration,
    /// Longest that a message of a quiet topic waits to share a sync with those of many others; 0s sends each at once
    #[arg(long, value_name = "DURATION", default_value = "10ms", value_parser = values::duration)]
    max_linger: Duration,
    /// Most topics with series of their own at /metrics; the others are summed by namespace
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(..=20_000))]
    metrics_max_topics: u32,
    /// The same for subscriptions
    #[arg(long, value_name = "N", default_value_t = 2000, value_parser = clap::value_parser!(u32).range(..=50_000))]
    metrics_max_subscriptions: u32,
}

/// The flags of stream topics, which `standalone` has too.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Stream topics")]
pub struct StreamArgs {
    /// Longest that a record waits for its object to be written
    #[arg(long, value_name = "DURATION", default_value = "200ms", value_parser = values::duration)]
    stream_flush_interval: Duration,
    /// Size at which an object is written sooner
    #[arg(long, value_name = "SIZE", default_value = "4MiB", value_parser = values::size)]
    stream_flush_size: u64,
    /// Memory for recent objects
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = values::size)]
    stream_cache_size: u64,
    /// How often retention is applied, and objects that nothing refers to are deleted
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = values::duration)]
    stream_collect_interval: Duration,
    /// Memory for each of Kafka's produce requests, its other requests, and what they fetch
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = values::size)]
    kafka_memory: u64,
    #[command(flatten)]
    pub objects: ObjectArgs,
}

fn fit(number: u64) -> usize {
    usize::try_from(number).unwrap_or(usize::MAX)
}

impl StreamArgs {
    /// Opens the store that the flags name, or else the directory `default`.
    pub fn apply(&self, config: Config, default: Option<&Path>, node: &Node) -> anyhow::Result<Config> {
        let streams = geminga_stream::Config {
            flush_interval: self.stream_flush_interval,
            flush_bytes: fit(self.stream_flush_size),
            cache_bytes: fit(self.stream_cache_size),
            collect_interval: self.stream_collect_interval,
            ..config.streams.clone()
        };
        let (objects, kafka_memory_bytes) = (self.objects.open(default, node)?, fit(self.kafka_memory));
        Ok(Config { objects, streams, kafka_memory_bytes, ..config })
    }
}

impl Tuning {
    pub fn apply(&self, config: Config) -> Config {
        Config {
            region: self.region.clone(),
            max_message_bytes: fit(self.max_message_size),
            memory_bytes: fit(self.message_memory),
            max_connections: fit(self.max_connections.into()),
            max_segment_bytes: self.max_segment_size,
            idle_after: self.topic_idle_time,
            max_linger: self.max_linger,
            metrics_max_topics: fit(self.metrics_max_topics.into()),
            metrics_max_subscriptions: fit(self.metrics_max_subscriptions.into()),
            ..config
        }
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let process = &args.role.process;
    ensure!(
        args.kafka_port.is_none() || args.streams.objects.object_store.is_some(),
        "--kafka-port needs --object-store: an S3 bucket, or a directory that every broker of the cluster shares"
    );
    process.secure_for_clients(&args.access, false)?;
    let guard = args.access.guard(process, args.tuning.max_connections)?;
    let (advertised_listeners, kafka_listeners) = (args.listeners.of_broker(process)?, args.listeners.for_kafka()?);
    let (pulsar, http) = args.access.listen(process, args.port, args.http_port).await?;
    let pulsar = args.listeners.listen(process, pulsar).await?;
    let peer = process.listen("--peer-port", args.peer_port).await?;
    let kafka = args.listeners.listen_for_kafka(process, args.kafka_port).await?;
    let (name, routes) = (args.role.name(&pulsar), LateRoutes::default());
    let router = args.listeners.imply(routes.router(), &http);
    let server = Server::start("broker", &name, args.role.dialer(), http, router)?;
    let config = args.tuning.apply(Config {
        guard,
        advertised_listeners,
        kafka_listeners,
        plain_http_url: server.plain_http_url.clone(),
        default_quorum: args.default_quorum,
        balance_interval: Some(args.balance_interval).filter(|interval| !interval.is_zero()),
        min_fault_domains: args.min_fault_domains.into(),
        ..Config::new(name, args.role.location(), server.http_url.clone())
    });
    let config = args.streams.apply(config, None, &server.node)?;
    let (meta, node) = (args.metastore.connect(&server.node.dialer)?, server.node.clone());
    server.run(serve(config, meta, args.metastore.metastore, node, Listeners { pulsar, peer, kafka }, routes)).await
}

/// Starts a broker, opens its admin routes, and runs it until `node.shutdown`.
pub async fn serve(
    config: Config,
    meta: Meta,
    metastore: Vec<String>,
    node: Node,
    listeners: Listeners,
    routes: LateRoutes,
) -> anyhow::Result<()> {
    let guard = config.guard.clone();
    guard.show_metrics(&node);
    let broker = tokio::select! {
        biased;
        () = node.shutdown.cancelled() => return Ok(()),
        started = geminga_broker::start(config, meta.clone(), node.clone(), listeners) => started?,
    };
    let placements = Box::new(broker.placements());
    let answers = Answers::new(meta, broker.ledgers(), metastore, node.dialer, placements, wall_clock_ms);
    routes.open(guard.protect(broker.routes().merge(guard.reserve(geminga_autorecovery::routes(answers)))));
    Ok(broker.run().await?)
}
