//! `geminga bookie`: one storage node.

use std::path::PathBuf;
use std::time::Duration;

use axum::Router;
use geminga_bookie::Config;
use geminga_model::DEFAULT_GROUP;

use crate::server::{MetastoreArgs, RoleArgs, Server};
use crate::values;

/// Run one bookie, which stores messages on its disk
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:
  geminga bookie --zone a --data-dir /var/lib/geminga/bookie --metastore meta-a:7100,meta-b:7100,meta-c:7100 \\
    --bind 0.0.0.0 --advertise bookie-a1 --node-cert node.pem --node-key node.key --node-ca node-ca.pem")]
pub struct Args {
    /// Directory for the log and its index
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    #[command(flatten)]
    metastore: MetastoreArgs,
    /// Port for the other nodes of the cluster
    #[arg(long, default_value_t = 3181)]
    port: u16,
    /// Port for metrics and health
    #[arg(long, value_name = "PORT", default_value_t = 3180)]
    http_port: u16,
    /// Group of bookies that this one is in; it stores only the namespaces whose bookie affinity names the group
    #[arg(long, value_name = "NAME", default_value = DEFAULT_GROUP, value_parser = values::label("group"))]
    group: String,
    #[command(flatten)]
    tuning: Tuning,
    #[command(flatten)]
    pub role: RoleArgs,
}

/// The flags that `standalone` has too.
#[derive(Debug, clap::Args)]
#[group(id = "bookie-tuning")]
#[command(next_help_heading = "Storage")]
pub struct Tuning {
    /// Most that stored messages may take, such as 500GiB; writes stop there [default: what the disk has]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    max_disk_size: Option<u64>,
    /// Bytes a second that compaction copies, unless space is short
    #[arg(long, value_name = "SIZE", default_value = "32MiB", value_parser = values::size)]
    compaction_rate: u64,
    /// Bytes a second that the scrub reads, to find damage on the disk
    #[arg(long, value_name = "SIZE", default_value = "8MiB", value_parser = values::size)]
    scrub_rate: u64,
    /// Time from the start of one scrub to the start of the next
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = values::duration)]
    scrub_interval: Duration,
}

impl Tuning {
    pub fn apply(&self, config: Config) -> Config {
        Config {
            max_disk_bytes: self.max_disk_size,
            compaction_bytes_per_second: self.compaction_rate,
            scrub_bytes_per_second: self.scrub_rate,
            scrub_interval: self.scrub_interval,
            ..config
        }
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let listener = args.role.process.listen("--port", args.port).await?;
    let http = args.role.process.listen("--http-port", args.http_port).await?;
    let name = args.role.name(&listener);
    let server = Server::start("bookie", &name, args.role.dialer(), http, Router::new())?;
    let config = Config::new(args.data_dir, name, args.role.location(), server.http_url.clone());
    let config = args.tuning.apply(Config { group: args.group, ..config });
    let (meta, node) = (args.metastore.connect(&server.node.dialer)?, server.node.clone());
    server.run(async move { Ok(geminga_bookie::run(config, meta, node, listener).await?) }).await
}
