//! `geminga metastore`: one node of the metastore.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::ensure;
use axum::Router;
use geminga_meta::Cluster;
use geminga_metastore::Config;
use geminga_model::{ClusterId, ClusterNumber, FaultDomain};

use crate::server::{RoleArgs, Server};
use crate::values;

/// Run one node of the metastore, which holds a cluster's metadata
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:
  geminga metastore --zone a --data-dir /var/lib/geminga/metastore --cluster east \\
    --id 1 --peers 1=meta-a:7100,2=meta-b:7100,3=meta-c:7100 --bind 0.0.0.0 --advertise meta-a \\
    --node-cert node.pem --node-key node.key --node-ca node-ca.pem")]
pub struct Args {
    /// Directory for the Raft log and snapshots
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// This node's number in --peers
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    #[arg(required_unless_present = "members")]
    id: Option<u64>,
    /// Every node of the metastore, this one included; the same list on each
    #[arg(long, value_name = "ID=HOST:PORT,...", value_delimiter = ',', value_parser = peer)]
    #[arg(required_unless_present = "members")]
    peers: Vec<(u64, String)>,
    /// In place of --id and --peers, every node's address, this one's included. The node then finds its own id, joins
    /// by itself, and replaces the member that had its address. One that was removed erases its directory first
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',', value_parser = values::address)]
    #[arg(conflicts_with_all = ["id", "peers"])]
    members: Vec<String>,
    /// Port for the other nodes of the cluster
    #[arg(long, default_value_t = 7100)]
    port: u16,
    /// Port for metrics and health
    #[arg(long, value_name = "PORT", default_value_t = 7180)]
    http_port: u16,
    /// Name of the cluster, fixed at the first start
    #[arg(long, value_name = "NAME", value_parser = values::label("cluster"))]
    cluster: String,
    /// Number from 0 to 4095 that keeps this cluster's ids apart from others', fixed at the first start [default: from
    /// the name]
    #[arg(long, value_name = "N", value_parser = values::cluster_number)]
    cluster_number: Option<ClusterNumber>,
    /// What the cluster is set up to survive the loss of, zone or rack, fixed at the first start
    #[arg(long, value_name = "KIND", default_value = "zone")]
    fault_domain: FaultDomain,
    #[command(flatten)]
    pub role: RoleArgs,
}

fn peer(text: &str) -> Result<(u64, String), String> {
    let parts = text.split_once('=').and_then(|(id, address)| Some((id.trim().parse().ok()?, address)));
    match parts {
        Some((id @ 1.., address)) => Ok((id, values::address(address)?)),
        _ => Err("write ID=HOST:PORT with an id from 1, such as 1=127.0.0.1:7100".to_owned()),
    }
}

/// What an empty metastore is initialised as.
pub fn new_cluster(name: &str, number: Option<ClusterNumber>, fault_domain: FaultDomain) -> Cluster {
    let number = number.unwrap_or_else(|| ClusterNumber::from_name(name));
    Cluster { id: ClusterId::random(), name: name.to_owned(), number, fault_domain }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let peers: BTreeMap<_, _> = args.peers.iter().cloned().collect();
    ensure!(peers.len() == args.peers.len(), "--peers repeats an id; list each node once");
    let listener = args.role.process.listen("--port", args.port).await?;
    let http = args.role.process.listen("--http-port", args.http_port).await?;
    let name = args.role.name(&listener);
    let server = Server::start("metastore", &name, args.role.dialer(), http, Router::new())?;
    let cluster = new_cluster(&args.cluster, args.cluster_number, args.fault_domain);
    let config =
        Config { name, ..Config::new(args.data_dir, args.id.unwrap_or(0), peers, args.role.location(), cluster) };
    let node = server.node.clone();
    server
        .run(async move {
            match args.id {
                Some(_) => Ok(geminga_metastore::run(config, node, listener).await?),
                None => Ok(geminga_metastore::admin::run_among(&args.members, config, node, listener).await?),
            }
        })
        .await
}
