//! `geminga standalone`: a metastore node, a bookie, a broker, a compactor and an autorecovery node in one process.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use geminga_broker::Listeners;
use geminga_model::{ClusterNumber, FaultDomain, Location, Quorum};
use geminga_node::{DataDirLock, Dialer, Listener, Node};
use tokio::task::JoinSet;

use super::{bookie, broker, compactor, metastore};
use crate::server::{AccessArgs, LateRoutes, ListenerArgs, ProcessArgs, Server};
use crate::values;

const NAME: &str = "standalone";
const USUAL_KAFKA_PORT: u16 = 9092;
const READY_POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Run everything in one process, with one copy of each message
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  geminga standalone
  geminga standalone --data-dir /var/lib/geminga --bind 0.0.0.0 --advertise queue.example.com \\
    --tls-cert server.pem --tls-key server.key --token-secret-key token.key --superusers admin")]
#[command(mut_arg("advertise", |arg| arg.help("Host name or address at which clients reach it [default: localhost]")))]
pub struct Args {
    /// Directory for messages and metadata
    #[arg(long, value_name = "DIR", default_value = "data")]
    data_dir: PathBuf,
    /// Port for Pulsar clients
    #[arg(long, default_value_t = 6650)]
    port: u16,
    /// Port for the admin API, metrics and health
    #[arg(long, value_name = "PORT", default_value_t = 8080)]
    http_port: u16,
    /// Port for Kafka clients [default: 9092, or none if that is taken]
    #[arg(long, value_name = "PORT")]
    kafka_port: Option<u16>,
    /// Name of the cluster, fixed at the first start
    #[arg(long, value_name = "NAME", default_value = NAME, value_parser = values::label("cluster"))]
    cluster: String,
    /// Number from 0 to 4095 that keeps this cluster's ids apart from others', fixed at the first start [default: from
    /// the name]
    #[arg(long, value_name = "N", value_parser = values::cluster_number)]
    cluster_number: Option<ClusterNumber>,
    #[command(flatten)]
    broker: broker::Tuning,
    #[command(flatten)]
    streams: broker::StreamArgs,
    #[command(flatten)]
    compactor: compactor::Tuning,
    #[command(flatten)]
    bookie: bookie::Tuning,
    #[command(flatten)]
    listeners: ListenerArgs,
    #[command(flatten)]
    access: AccessArgs,
    #[command(flatten)]
    pub process: ProcessArgs,
}

pub async fn run(mut args: Args) -> anyhow::Result<()> {
    if args.process.bind == std::net::Ipv4Addr::LOCALHOST {
        args.process.advertise.get_or_insert_with(|| "localhost".to_owned());
    }
    args.process.secure_for_clients(&args.access, true)?;
    let guard = args.access.guard(&args.process, args.broker.max_connections)?;
    let advertised_listeners = args.listeners.of_broker(&args.process)?;
    let kafka_listeners = args.listeners.for_kafka()?;
    let listeners = args.access.listen(&args.process, args.port, args.http_port).await;
    // A second start of the same command finds its ports taken too, and the directory is the better thing to name.
    let _lock = DataDirLock::acquire(&args.data_dir)?;
    let ((pulsar, http), routes) = (listeners?, LateRoutes::default());
    let pulsar = args.listeners.listen(&args.process, pulsar).await?;
    let kafka = listen_for_kafka(&args).await?;
    let router = args.listeners.imply(routes.router(), &http);
    let server = Server::start(NAME, &args.cluster, Dialer::direct().as_node(args.process.tls()), http, router)?;
    let broker = args.broker.apply(geminga_broker::Config {
        guard,
        advertised_listeners,
        kafka_listeners,
        plain_http_url: server.plain_http_url.clone(),
        default_quorum: Quorum::SINGLE,
        min_fault_domains: 1,
        traces_messages: true,
        ..geminga_broker::Config::new(NAME.into(), Location::new("local", "local")?, server.http_url.clone())
    });
    let node = server.node.clone();
    let broker = args.streams.apply(broker, Some(&args.data_dir.join("objects")), &node)?;
    server.run(serve(args, node, pulsar, kafka, broker, routes)).await
}

/// A command line that does not mention Kafka starts even if something else has Kafka's port.
async fn listen_for_kafka(args: &Args) -> anyhow::Result<Option<Listener>> {
    let port = args.kafka_port.unwrap_or(USUAL_KAFKA_PORT);
    match args.listeners.listen_for_kafka(&args.process, Some(port)).await {
        Err(cause) if args.kafka_port.is_none() && !args.listeners.has_kafka_ports() => {
            tracing::warn!("Kafka's clients are not served; choose another --kafka-port for them ({cause:#})");
            Ok(None)
        }
        outcome => outcome,
    }
}

async fn serve(
    args: Args,
    node: Node,
    pulsar: Listener,
    kafka: Option<Listener>,
    broker: geminga_broker::Config,
    routes: LateRoutes,
) -> anyhow::Result<()> {
    let (location, http_url) = (broker.location.clone(), broker.http_url.clone());
    let compactor = geminga_compactor::Config::new(NAME.into(), location.clone());
    let (compactor, objects) = (args.compactor.apply(compactor, &node.dialer)?, broker.objects.clone());
    let data_dir = args.data_dir.join("bookie");
    let bookie =
        args.bookie.apply(geminga_bookie::Config::new(data_dir, NAME.into(), location.clone(), http_url.clone()));
    // The first start fixes the cluster's name and number, so one that is refused must not get that far.
    bookie.check()?;
    broker.check()?;
    let inner_port = async || Listener::loopback().await.map(|listener| listener.secured(args.process.tls()));
    let mut roles = Roles { process: node.clone(), nodes: Vec::new(), tasks: JoinSet::new() };

    let listener = inner_port().await?;
    let address = listener.advertised().to_owned();
    let cluster = metastore::new_cluster(&args.cluster, args.cluster_number, FaultDomain::Zone);
    // With no peers it is a metastore of one, wherever it listens this time.
    let peers = BTreeMap::new();
    let config = geminga_metastore::Config::new(args.data_dir.join("metastore"), 1, peers, location.clone(), cluster);
    let config = geminga_metastore::Config { name: NAME.into(), ..config };
    roles.start("metastore", |node| geminga_metastore::run(config, node, listener)).await?;
    let addresses = vec![address];
    let meta = geminga_meta::connect(&addresses, &node.dialer)?;

    let listener = inner_port().await?;
    roles.start("bookie", |node| geminga_bookie::run(bookie, meta.clone(), node, listener)).await?;

    let urls = format!("{} and {http_url}", pulsar.service_urls().0);
    let listeners = Listeners { pulsar, kafka, peer: inner_port().await? };
    roles.start("broker", |node| broker::serve(broker, meta.clone(), addresses, node, listeners, routes)).await?;

    if let Some(objects) = objects {
        roles.start("compactor", |node| geminga_compactor::run(compactor, meta.clone(), objects, node)).await?;
    }

    let config = geminga_autorecovery::Config::new(NAME.into(), location, http_url);
    roles.start("autorecovery node", |node| geminga_autorecovery::run(config, meta, node)).await?;

    if !node.shutdown.is_cancelled() {
        node.set_ready(true);
        tracing::info!("ready at {urls}, with data in {}", args.data_dir.display());
    }
    roles.unless_one_ends(node.shutdown.cancelled()).await?;
    roles.stop().await
}

/// The roles of the process, each of which needs those that were started before it.
struct Roles {
    process: Node,
    nodes: Vec<Node>,
    tasks: JoinSet<(&'static str, anyhow::Result<()>)>,
}

impl Roles {
    /// Starts a role and waits until it is ready, unless the process is stopping.
    async fn start<F, E>(&mut self, name: &'static str, role: impl FnOnce(Node) -> F) -> anyhow::Result<()>
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<anyhow::Error>,
    {
        let (node, shutdown) = (self.process.sibling(), self.process.shutdown.clone());
        if shutdown.is_cancelled() {
            return Ok(());
        }
        let running = role(node.clone());
        self.tasks.spawn(async move { (name, running.await.map_err(Into::into)) });
        self.nodes.push(node.clone());
        let ready = async {
            while !node.is_ready() && !shutdown.is_cancelled() {
                tokio::time::sleep(READY_POLL_INTERVAL).await;
            }
        };
        self.unless_one_ends(ready).await
    }

    async fn unless_one_ends(&mut self, wait: impl Future<Output = ()>) -> anyhow::Result<()> {
        tokio::select! {
            () = wait => Ok(()),
            Some(ended) = self.tasks.join_next() => {
                let (name, outcome) = ended?;
                Err(outcome.err().unwrap_or_else(|| anyhow!("it ended unasked")).context(format!("the {name} failed")))
            }
        }
    }

    async fn stop(mut self) -> anyhow::Result<()> {
        while let Some(node) = self.nodes.pop() {
            node.shutdown.cancel();
            if let Some(ended) = self.tasks.join_next().await {
                let (name, outcome) = ended?;
                outcome.with_context(|| format!("the {name} failed while stopping"))?;
            }
        }
        Ok(())
    }
}
