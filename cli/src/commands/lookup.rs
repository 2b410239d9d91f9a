//! `geminga lookup`: one node of a region's lookup service.

use geminga_lookup::Config;
use geminga_model::Location;

use crate::server::{AccessArgs, LateRoutes, ListenerArgs, MetastoreArgs, RoleArgs, Server};

/// Run one lookup node, which routes clients and admin calls to the clusters of a region, and keeps nothing on disk
#[derive(Debug, clap::Args)]
#[command(after_help = "Example, with the region's own metastore:
  geminga lookup --zone a --metastore region-a:7100,region-b:7100,region-c:7100 --bind 0.0.0.0 --advertise lookup-a \\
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
    /// Port at which Kafka clients may start [default: none]
    #[arg(long, value_name = "PORT")]
    kafka_port: Option<u16>,
    /// Most connections from Pulsar clients, and as many from Kafka clients
    #[arg(long, value_name = "N", default_value_t = 50_000, value_parser = clap::value_parser!(u32).range(1..))]
    max_connections: u32,
    #[command(flatten)]
    listeners: ListenerArgs,
    #[command(flatten)]
    access: AccessArgs,
    #[command(flatten)]
    pub role: RoleArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let process = &args.role.process;
    process.secure_for_clients(&args.access, false)?;
    let guard = args.access.guard(process, args.max_connections)?;
    args.listeners.advertised()?;
    let (pulsar, http) = args.access.listen(process, args.port, args.http_port).await?;
    let pulsar = args.listeners.listen(process, pulsar).await?;
    let kafka = args.listeners.listen_for_kafka(process, args.kafka_port).await?;
    let (name, routes) = (args.role.name(&pulsar), LateRoutes::default());
    let router = args.listeners.imply(routes.router(), &http);
    let server = Server::start("lookup", &name, args.role.dialer(), http, router)?;
    let (Location { zone, rack }, metastore) = (args.role.location(), args.metastore.metastore.clone());
    let config = Config { name, zone, rack, metastore, max_connections: args.max_connections as usize };
    let (meta, node) = (args.metastore.connect(&server.node.dialer)?, server.node.clone());
    let serve = async move {
        guard.show_metrics(&node);
        let starting = geminga_lookup::start_guarded(config, guard.clone(), meta, node.clone());
        if let Some(lookup) = node.shutdown.run_until_cancelled(starting).await.transpose()? {
            routes.open(guard.protect(lookup.routes()));
            lookup.with_kafka(kafka).run(pulsar).await;
        }
        Ok(())
    };
    server.run(serve).await
}
