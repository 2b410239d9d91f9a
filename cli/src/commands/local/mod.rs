//! `geminga local`: a whole cluster on this machine.

mod up;

use std::path::PathBuf;

use anyhow::bail;
use geminga_drill::local::{Cluster, Lifetime, Selector};
use serde_json::json;

use crate::output;

/// Run a cluster of several zones on this machine, as separate processes
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:
  geminga local up --dir /tmp/cluster
  geminga local kill --dir /tmp/cluster --zone a
  geminga local start --dir /tmp/cluster --zone a
  geminga local down --dir /tmp/cluster")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    Up(up::Args),
    /// Kill a region, a zone, a rack or a node with SIGKILL
    #[command(
        after_help = "Examples:\n  geminga local kill --dir /tmp/cluster --zone a\n  geminga local kill --dir /tmp/world --region east"
    )]
    Kill(Part),
    /// Start a region, a zone, a rack or a node again, as it was
    #[command(after_help = "Example:\n  geminga local start --dir /tmp/cluster --node c1-bookie-a1")]
    Start(Part),
    /// Stop every node in good order, and keep the data
    #[command(after_help = "Example:\n  geminga local down --dir /tmp/cluster")]
    Down(Common),
    /// Show which nodes run
    #[command(after_help = "Example:\n  geminga local status --dir /tmp/cluster --json")]
    Status(Common),
}

#[derive(Debug, clap::Args)]
struct Common {
    /// Directory for cluster.json, data and logs
    #[arg(long)]
    dir: PathBuf,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Common {
    fn open(&self) -> anyhow::Result<Cluster> {
        Ok(Cluster::open(&self.dir, Lifetime::Detached)?)
    }

    fn report(&self, verb: &str, names: &[String], otherwise: &str) -> anyhow::Result<()> {
        match names {
            _ if self.json => output::json(&json!({ verb: names })),
            [] => output::line(otherwise),
            _ => output::line(format_args!("{verb} {}", names.join(", "))),
        }
    }
}

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("part").args(["region", "zone", "rack", "node"]).required(true).multiple(true))]
struct Part {
    #[command(flatten)]
    common: Common,
    /// Every node of this region, or with --zone or --rack, of that part of it
    #[arg(long)]
    region: Option<String>,
    /// Every node of this zone
    #[arg(long)]
    zone: Option<String>,
    /// Every node of this rack, written ZONE/RACK unless --zone is given
    #[arg(long)]
    rack: Option<String>,
    /// The nodes with these names
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', conflicts_with_all = ["region", "zone", "rack"])]
    node: Vec<String>,
}

impl Part {
    fn selector(&self) -> anyhow::Result<Selector> {
        let rack = |zone: &str, rack: &str| Selector::Rack { zone: zone.into(), rack: rack.into() };
        let part = match (self.zone.as_deref(), self.rack.as_deref()) {
            (None, None) if self.region.is_some() => Selector::All,
            (None, None) => Selector::Nodes(self.node.clone()),
            (Some(zone), None) => Selector::Zone(zone.into()),
            (given, Some(name)) => match (given, name.split_once('/')) {
                (Some(zone), None) => rack(zone, name),
                (given, Some((zone, name))) if given.is_none_or(|given| given == zone) => rack(zone, name),
                _ => bail!("--rack {name} needs exactly one zone: write --rack a/r1, or --zone a --rack r1"),
            },
        };
        Ok(match &self.region {
            Some(region) => Selector::InRegion(region.clone(), part.into()),
            None => part,
        })
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    match args.action {
        Action::Up(args) => up::run(args).await,
        Action::Kill(part) => {
            let killed = part.common.open()?.kill(&part.selector()?).await?;
            part.common.report("killed", &killed, "those nodes were already down")
        }
        Action::Start(part) => start(part).await,
        Action::Down(common) => common.report("stopped", &common.open()?.down().await?, "no node was running"),
        Action::Status(common) => status(common).await,
    }
}

async fn start(part: Part) -> anyhow::Result<()> {
    let (mut cluster, selector) = (part.common.open()?, part.selector()?);
    let started = cluster.start(&selector)?;
    if let Some(lack) = cluster.wait_settled(&selector).await? {
        output::note(format_args!("some nodes run, but will not be ready until {lack}"));
    }
    part.common.report("started", &started, "those nodes were already running")
}

async fn status(common: Common) -> anyhow::Result<()> {
    let cluster = common.open()?;
    let states = cluster.states().await?;
    if common.json {
        let mut document = json!(cluster.layout);
        let nodes = states.iter().map(|(node, state)| {
            let mut node = json!(node);
            node["state"] = json!(state);
            node
        });
        document["nodes"] = nodes.collect();
        return output::json(&document);
    }
    let rows = states.into_iter().map(|(node, state)| {
        let pid = node.pid.map_or("-".into(), |pid| pid.to_string());
        [node.name, node.zone, node.rack, state.to_string(), pid, node.http_url]
    });
    output::table(["NODE", "ZONE", "RACK", "STATE", "PID", "HTTP"], rows)
}
