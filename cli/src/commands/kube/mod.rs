//! `geminga kube`: what the Helm charts run in their hooks and init containers. `docs/kubernetes.md` has the order.

mod api;
mod bookies;
mod health;
mod patience;
mod prepare;
mod release;
mod roll;
#[cfg(test)]
mod tests;
mod wait;

use anyhow::bail;
pub use api::Api;
use geminga_node::Dialer;
use geminga_node::tls::{Tls, TlsFiles};
pub use patience::{Setback, persist};

use crate::server::{NodeTlsArgs, StopSignals};

/// The steps that the Helm charts run, to start a release in order and to change it safely
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  geminga kube wait --metastore meta-a:7100 --bookies 2 --zones 2")]
pub struct Args {
    #[command(subcommand)]
    step: Step,
}

#[derive(Debug, clap::Subcommand)]
enum Step {
    Wait(wait::Args),
    Prepare(prepare::Args),
    Roll(roll::Args),
}

pub async fn run(Args { step }: Args) -> anyhow::Result<()> {
    // The first process of a container gets only the signals that it catches.
    let mut signals = StopSignals::catch()?;
    let work = async {
        match step {
            Step::Wait(args) => wait::run(args).await,
            Step::Prepare(args) => prepare::run(args).await,
            Step::Roll(args) => roll::run(args).await,
        }
    };
    tokio::select! {
        outcome = work => outcome,
        signal = signals.next() => bail!("stopped by {signal}; run it again to go on"),
    }
}

fn node_dialer(node: &NodeTlsArgs) -> anyhow::Result<Dialer> {
    Ok(Dialer::direct().as_node(&Tls::watch(TlsFiles { node: node.files()?, ..TlsFiles::default() })?))
}
