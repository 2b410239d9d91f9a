//! `geminga local up`: makes a cluster, or starts a stopped one again.

use std::fs;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, anyhow, bail};
use geminga_drill::local::{Cluster, LAID_OUT_FLAGS, Layout, Lifetime, Role, Selector, Shape};
use geminga_node::DataDirLock;

use super::Common;
use crate::output;
use crate::server::StopSignals;

/// Start a region in the background on free loopback ports, wait until it is ready, and write DIR/cluster.json
///
/// A directory that holds a stopped cluster is started again, with its data and its ports.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  geminga local up --dir /tmp/cluster
  geminga local up --dir /tmp/region --clusters 2 --bookies-per-zone 1
  geminga local up --dir /tmp/world --regions east,west --zones 1 --bookies-per-zone 1
  geminga local up --dir /tmp/cluster --racks-per-zone 2 --metastores 5 --set bookie.max-disk-size=1GiB
  geminga local up --dir /tmp/cluster --set objects.config=s3.toml --set objects.object-store=s3://bucket/prefix")]
pub struct Args {
    #[command(flatten)]
    common: Common,
    /// Start these regions, each with the counts below, and register them with each other for geo-replication
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    regions: Option<Vec<String>>,
    /// Clusters behind the lookup service, named c1, c2, ... [default: 1]
    #[arg(long, value_name = "N")]
    clusters: Option<usize>,
    /// Start c1 alone, without a lookup service and the region's metastore
    #[arg(long, conflicts_with = "clusters")]
    no_lookup: bool,
    /// Zones, named a, b, c, ... [default: 3]
    #[arg(long, value_name = "N")]
    zones: Option<usize>,
    /// Racks in each zone, named r1, r2, ... [default: 1]
    #[arg(long, value_name = "N")]
    racks_per_zone: Option<usize>,
    /// Bookies in each zone [default: 2]
    #[arg(long, value_name = "N")]
    bookies_per_zone: Option<usize>,
    /// Brokers in each zone [default: 1]
    #[arg(long, value_name = "N")]
    brokers_per_zone: Option<usize>,
    /// Metastore nodes: 1, 3 or 5 [default: 3 for three zones]
    #[arg(long, value_name = "N")]
    metastores: Option<usize>,
    /// Use TLS, tokens and an audit log, with secrets that are made in DIR/secrets; the role `admin` is a superuser
    #[arg(long)]
    secure: bool,
    /// A flag for every node of a role, of `all`, or of `objects`, which is those that use the object store; may be
    /// repeated
    #[arg(long, value_name = "ROLE.FLAG=VALUE")]
    set: Vec<Extra>,
}

#[derive(Clone, Debug)]
struct Extra {
    roles: Vec<Role>,
    flag: String,
    value: String,
}

impl FromStr for Extra {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let parts = text.split_once('=').and_then(|(key, value)| Some((key.split_once('.')?, value)));
        let ((role, flag), value) = parts.context("write ROLE.FLAG=VALUE, such as bookie.max-disk-size=1GiB")?;
        let flag = flag.trim_start_matches('-').replace('_', "-");
        if LAID_OUT_FLAGS.contains(&flag.as_str()) {
            bail!("--{flag} is chosen for each node by `local up`, and cannot be set");
        }
        let roles = match role {
            "all" => Role::ALL.to_vec(),
            "objects" => Role::ALL.iter().copied().filter(|role| role.keeps_objects()).collect(),
            role => vec![role.parse()?],
        };
        // A node's argv must mean the same from any working directory.
        let is_path = ["config", "s3-secret-key-file", "object-store"].contains(&&*flag) && !value.contains("://");
        let value = if is_path { std::path::absolute(value)?.display().to_string() } else { value.to_owned() };
        Ok(Self { roles, flag: format!("--{flag}"), value })
    }
}

impl Args {
    /// `base`, with whatever the flags change.
    fn shape(&self, base: &Shape) -> Shape {
        Shape {
            regions: self.regions.clone().unwrap_or_else(|| base.regions.clone()),
            clusters: self.clusters.or(base.clusters).filter(|_| !self.no_lookup),
            zones: self.zones.unwrap_or(base.zones),
            racks_per_zone: self.racks_per_zone.unwrap_or(base.racks_per_zone),
            bookies_per_zone: self.bookies_per_zone.unwrap_or(base.bookies_per_zone),
            brokers_per_zone: self.brokers_per_zone.unwrap_or(base.brokers_per_zone),
            metastores: self.metastores.or(base.metastores),
        }
    }

    fn reopen(&self, binary: &Path) -> anyhow::Result<Cluster> {
        let mut cluster = self.common.open()?;
        cluster.require_stopped()?;
        let shape = Shape::of(&cluster.layout);
        if self.secure && cluster.layout.ca_file.is_none() {
            bail!("{} holds a cluster that was made without --secure; use another directory", cluster.dir().display());
        } else if self.shape(&shape) != shape {
            bail!(
                "{} holds a cluster of another shape; leave out the counts to start it again, or use another directory",
                cluster.dir().display()
            );
        }
        for program in cluster.layout.nodes.iter_mut().filter_map(|node| node.argv.first_mut()) {
            *program = binary.display().to_string();
        }
        Ok(cluster)
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let dir = &args.common.dir;
    let binary = std::env::current_exe().context("cannot find this program's own file")?;
    let _only_up = DataDirLock::acquire(dir)?;
    let (previous, had_data) = (fs::read(Layout::path(dir)).ok(), dir.join("data").exists());
    let mut cluster = match previous {
        Some(_) => args.reopen(&binary)?,
        None => Cluster::plan(
            &binary,
            dir,
            &args.shape(&Shape { clusters: Some(1), ..Shape::default() }),
            Lifetime::Detached,
        )?,
    };
    if args.secure && previous.is_none() {
        cluster.secure()?;
    }
    for extra in &args.set {
        let nodes = cluster.layout.nodes.iter_mut().filter(|node| extra.roles.contains(&node.role));
        nodes.for_each(|node| node.set_flag(&extra.flag, &extra.value));
    }
    if let Err(error) = start(&mut cluster).await {
        // The next attempt must not inherit the flags that failed, nor disks that belong to forgotten ports.
        let restored = match previous {
            Some(text) => fs::write(Layout::path(dir), text),
            None if had_data || !dir.join("data").exists() => fs::remove_file(Layout::path(dir)),
            None => fs::remove_file(Layout::path(dir)).and_then(|()| fs::remove_dir_all(dir.join("data"))),
        };
        if let Err(cause) = restored {
            output::note(format_args!("warning: cannot put {} back as it was: {cause}", dir.display()));
        }
        return Err(error.context("the cluster did not come up, and its nodes were stopped again"));
    }
    if args.common.json {
        return output::json(&cluster.layout);
    }
    let Layout { service_url, admin_url, kafka_bootstrap, regions, nodes, ca_file, admin_token_file, .. } =
        &cluster.layout;
    let secrets = ca_file
        .iter()
        .zip(admin_token_file)
        .map(|(ca, token)| format!("  --tls-ca     {}\n  --token-file {}\n", ca.display(), token.display()));
    let secrets: String = secrets.collect();
    let listed = |service: &str, admin: &str, kafka: &str| {
        let kafka = if kafka.is_empty() { String::new() } else { format!("  Kafka        {kafka}\n") };
        format!("  service URL  {service}\n  admin URL    {admin}\n{kafka}")
    };
    let of_regions = regions
        .iter()
        .map(|it| format!("Region {}:\n{}", it.name, listed(&it.service_url, &it.admin_url, &it.kafka_bootstrap)));
    let urls = if regions.is_empty() { listed(service_url, admin_url, kafka_bootstrap) } else { of_regions.collect() };
    output::line(format_args!(
        "{} nodes are ready.\n{urls}{secrets}  logs         {dir}/logs\n\
         Stop them with `geminga local down --dir {dir}`.",
        nodes.len(),
        dir = cluster.dir().display()
    ))
}

async fn start(cluster: &mut Cluster) -> anyhow::Result<()> {
    let mut signals = StopSignals::catch()?;
    let signal = tokio::select! {
        outcome = cluster.up() => return Ok(outcome?),
        signal = signals.next() => signal,
    };
    cluster.kill(&Selector::All).await?;
    Err(anyhow!("interrupted by {signal}"))
}
