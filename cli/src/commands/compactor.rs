//! `geminga compactor`: one node that turns the WAL into Parquet files, and keeps the tables.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use axum::Router;
use geminga_compactor::Config;
use geminga_lake::table::RestCatalog;
use geminga_node::Dialer;

use crate::server::{MetastoreArgs, ObjectArgs, RoleArgs, Server};
use crate::values;

const DAY: Duration = Duration::from_secs(24 * 3600);

/// Run one compactor, which turns topics into Parquet files and tables, and keeps nothing on disk
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:
  geminga compactor --zone a --metastore meta-a:7100,meta-b:7100,meta-c:7100 --object-store /mnt/shared/objects")]
pub struct Args {
    #[command(flatten)]
    metastore: MetastoreArgs,
    /// Port for metrics and health
    #[arg(long, value_name = "PORT", default_value_t = 3380)]
    http_port: u16,
    #[command(flatten)]
    tuning: Tuning,
    #[command(flatten)]
    objects: ObjectArgs,
    #[command(flatten)]
    pub role: RoleArgs,
}

/// The flags that standalone has too. Give every compactor of a cluster the same.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "compactor")]
#[command(next_help_heading = "Tables")]
pub struct Tuning {
    /// Time between compactions of a topic that is a table; other topics wait 20 times as long
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = values::duration)]
    compaction_interval: Duration,
    /// Files that are written at once, each on a core of its own
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u16).range(1..=256))]
    compaction_workers: u16,
    /// Most of the WAL that goes into one file, and the size up to which files are merged
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = values::size)]
    compaction_file_size: u64,
    /// Time for which a table's earlier snapshots, and files that have been removed, can still be read
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = values::duration)]
    snapshot_life: Duration,
    /// Iceberg REST catalog to which every Iceberg table is also committed, as TENANT.NAMESPACE.TOPIC
    #[arg(long, value_name = "URL")]
    iceberg_catalog: Option<String>,
    /// Warehouse to ask that catalog for
    #[arg(long, value_name = "NAME", requires = "iceberg_catalog")]
    iceberg_catalog_warehouse: Option<String>,
    /// File with a bearer token for that catalog, which is read again when it changes
    #[arg(long, value_name = "FILE", requires = "iceberg_catalog")]
    iceberg_catalog_token_file: Option<PathBuf>,
}

impl Tuning {
    pub fn apply(&self, config: Config, dialer: &Dialer) -> anyhow::Result<Config> {
        let (interval, snapshot_life, file_bytes) =
            (self.compaction_interval, self.snapshot_life, self.compaction_file_size);
        ensure!(
            (Duration::from_millis(50)..=DAY).contains(&interval),
            "--compaction-interval must be from 50ms to 1day"
        );
        ensure!(
            (Duration::from_secs(1)..=365 * DAY).contains(&snapshot_life),
            "--snapshot-life must be from 1s to 365days"
        );
        ensure!((64 << 10..=1 << 30).contains(&file_bytes), "--compaction-file-size must be from 64KiB to 1GiB");
        let mut dialer = dialer.anonymous();
        if let Some(path) = &self.iceberg_catalog_token_file {
            dialer = dialer.with_token_file(path.clone()).context("--iceberg-catalog-token-file")?;
        }
        let open = |url: &String| RestCatalog::new(url, self.iceberg_catalog_warehouse.clone(), dialer);
        let catalog = self.iceberg_catalog.as_ref().map(open).transpose().context("--iceberg-catalog")?.map(Arc::new);
        Ok(Config { interval, workers: self.compaction_workers.into(), file_bytes, snapshot_life, catalog, ..config })
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let http = args.role.process.listen("--http-port", args.http_port).await?;
    let (name, dialer) = (args.role.name(&http), args.role.dialer());
    let config = args.tuning.apply(Config::new(name.clone(), args.role.location()), &dialer)?;
    let config = Config { http_address: Some(http.advertised().to_owned()), ..config };
    let server = Server::start("compactor", &name, dialer, http, Router::new())?;
    let objects = args.objects.open(None, &server.node)?;
    let objects = objects.context("a compactor needs --object-store: give it the brokers' store")?;
    let (meta, node) = (args.metastore.connect(&server.node.dialer)?, server.node.clone());
    server.run(async move { Ok(geminga_compactor::run(config, meta, objects, node).await?) }).await
}
