//! `geminga kube wait`: holds a pod back until what it stands on is there.

use std::collections::BTreeSet;
use std::time::Duration;

use geminga_ledger::{Ledgers, Options};
use geminga_meta::Cluster;
use geminga_model::Location;
use geminga_node::Node;

use super::patience::{Setback, persist};
use crate::server::{MetastoreArgs, NodeTlsArgs};
use crate::{output, values};

/// Wait until the metastore has been initialised, and enough bookies answer
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  geminga kube wait --metastore meta-a:7100,meta-b:7100 --bookies 2 --zones 2")]
pub struct Args {
    #[command(flatten)]
    metastore: MetastoreArgs,
    /// Fewest bookies that must answer. A full one counts, since it still serves reads
    #[arg(long, value_name = "N", default_value_t = 0)]
    bookies: usize,
    /// Fewest zones that those must be in
    #[arg(long, value_name = "N", default_value_t = 0)]
    zones: usize,
    /// Fail after waiting this long for either
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = values::duration)]
    patience: Duration,
    #[command(flatten)]
    node: NodeTlsArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let node = Node::new(super::node_dialer(&args.node)?);
    let meta = args.metastore.connect(&node.dialer)?;
    let cluster = persist("the metastore", args.patience, async || Ok(Cluster::wait(&meta).await?)).await?;
    if args.bookies > 0 || args.zones > 0 {
        let start = async || {
            let nowhere = Location { zone: String::new(), rack: String::new() };
            Ok(Ledgers::start(meta.clone(), &cluster, nowhere, &node, Options::default()).await?)
        };
        let ledgers = persist("the metastore", args.patience, start).await?;
        let enough = async || {
            let up: Vec<_> = ledgers.bookies().into_iter().filter(|it| it.reachable && !it.draining).collect();
            let zones = up.iter().map(|it| &it.location.zone).collect::<BTreeSet<_>>().len();
            match up.len() >= args.bookies && zones >= args.zones {
                true => Ok(()),
                false => Err(Setback::Passing(format!("{} answer, in {zones}", up.len()))),
            }
        };
        persist(&format!("{} bookies in {} zones", args.bookies, args.zones), args.patience, enough).await?;
    }
    output::line(format_args!("Cluster {} is there.", cluster.name))
}
