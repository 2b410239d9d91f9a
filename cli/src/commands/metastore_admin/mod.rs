//! What `geminga metastore` does when it is given a subcommand, and not a node's flags.

mod backups;
mod members;

use std::fmt::Display;
use std::time::Duration;

use anyhow::Context;
use clap::Subcommand;
use geminga_metastore::admin::Admin;
use geminga_node::Dialer;
use geminga_node::tls::{Tls, TlsFiles};

use crate::server::NodeTlsArgs;
use crate::{output, values};

#[derive(Debug, Subcommand)]
pub enum Action {
    /// List the members, and how far each has applied the log
    #[command(after_help = "Example:\n  geminga metastore members --metastore meta-a:7100")]
    Members(Target),
    Add(members::Add),
    Remove(members::Remove),
    Replace(members::Replace),
    Backup(backups::Backup),
    Restore(backups::Restore),
    ConfirmRestore(backups::Confirm),
}

#[derive(Debug, clap::Args)]
pub struct Target {
    /// Any of the metastore's nodes
    #[arg(long, value_name = "HOST:PORT,...", required = true, value_delimiter = ',', value_parser = values::address)]
    metastore: Vec<String>,
    /// Give up after this long; the command can then be run again
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = values::duration)]
    timeout: Duration,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    node: NodeTlsArgs,
}

impl Target {
    fn dialer(&self) -> anyhow::Result<Dialer> {
        Ok(Dialer::direct().as_node(&Tls::watch(TlsFiles { node: self.node.files()?, ..TlsFiles::default() })?))
    }

    /// Fails at once if no member answers, and otherwise waits up to `--timeout`.
    async fn run<T, E>(&self, work: impl AsyncFnOnce(Admin) -> Result<T, E>) -> anyhow::Result<T>
    where
        anyhow::Error: From<E>,
    {
        let admin = Admin::connect(&self.metastore, &self.dialer()?)?;
        admin.members().await?;
        Ok(tokio::time::timeout(self.timeout, work(admin)).await.ok().with_context(|| {
            format!(
                "not done after {}; see `geminga metastore members`, start the nodes that are down, and run this again",
                humantime::format_duration(self.timeout)
            )
        })??)
    }

    fn report(&self, json: serde_json::Value, text: impl Display) -> anyhow::Result<()> {
        if self.json { output::json(&json) } else { output::line(text) }
    }
}

pub async fn run(action: Action) -> anyhow::Result<()> {
    match action {
        Action::Members(target) => members::list(target).await,
        Action::Add(args) => args.run().await,
        Action::Remove(args) => args.run().await,
        Action::Replace(args) => args.run().await,
        Action::Backup(args) => args.run().await,
        Action::Restore(args) => args.run(),
        Action::ConfirmRestore(args) => args.run().await,
    }
}
