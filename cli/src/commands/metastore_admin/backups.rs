//! `geminga metastore backup`, `restore` and `confirm-restore`.

use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::ensure;
use geminga_meta::{COLLECTION_PAUSED_KEY, Txn};
use geminga_metastore::admin;
use geminga_node::waiting_for;
use serde_json::{Value, json};

use super::Target;
use crate::output;

/// Copy a running metastore to a file
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  geminga metastore backup east-monday.backup --metastore meta-a:7100")]
pub struct Backup {
    /// The file to write, which must not exist
    file: PathBuf,
    #[command(flatten)]
    target: Target,
}

impl Backup {
    pub async fn run(self) -> anyhow::Result<()> {
        let backup = self.target.run(async |admin| admin.backup(&self.file).await).await?;
        let admin::Backup { cluster, revision, keys, .. } = &backup;
        let text =
            format!("wrote {keys} keys of cluster {cluster}, at revision {revision}, to {}", self.file.display());
        self.target.report(describe(&backup), text)
    }
}

/// Fill one node's empty data directory from a backup; the other nodes start empty, and get it from that one
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  geminga metastore restore east-monday.backup --data-dir /var/lib/geminga/metastore"
)]
pub struct Restore {
    /// The file that `geminga metastore backup` wrote
    file: PathBuf,
    /// An empty or new directory
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Restore {
    pub fn run(self) -> anyhow::Result<()> {
        let restored = admin::restore(&self.file, &self.data_dir, SystemTime::now())?;
        let admin::Restored { backup, revision, cluster_flags } = restored;
        if self.json {
            return output::json(&json!({ "backup": describe(&backup), "revision": revision }));
        }
        output::line(format_args!(
            "restored cluster {} as it was at {}\n\
             Start one metastore node on {}, and the others on empty directories, all with `{cluster_flags}`.\n\
             Bookies delete nothing until you run `geminga metastore confirm-restore`.",
            backup.cluster,
            humantime::format_rfc3339_seconds(backup.taken),
            self.data_dir.display(),
        ))
    }
}

/// Accept a restored metastore, and let bookies delete the ledgers that it does not know
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  geminga metastore confirm-restore --yes --metastore meta-a:7100")]
pub struct Confirm {
    /// Give up, for good, the ledgers that were created after the backup
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    target: Target,
}

impl Confirm {
    pub async fn run(self) -> anyhow::Result<()> {
        let dialer = self.target.dialer()?;
        let confirm = async |_| {
            let meta = geminga_meta::connect(&self.target.metastore, &dialer)?;
            let Some(paused) = waiting_for("the metastore's leader", meta.get(COLLECTION_PAUSED_KEY)).await? else {
                return Ok(false);
            };
            ensure!(
                self.yes,
                "collection is paused since a restore; once it resumes, bookies delete every ledger that was created \
                 after the backup; add --yes if no newer backup will be restored"
            );
            let resume = Txn::new().if_version(COLLECTION_PAUSED_KEY, paused.version).delete(COLLECTION_PAUSED_KEY);
            ensure!(meta.commit(resume).await?.committed().is_some(), "the metastore changed meanwhile; try again");
            Ok(true)
        };
        let resumed = self.target.run::<_, anyhow::Error>(confirm).await?;
        let text = if resumed { "collection has resumed" } else { "collection was not paused" };
        self.target.report(json!({ "resumed": resumed }), text)
    }
}

fn describe(backup: &admin::Backup) -> Value {
    let taken = humantime::format_rfc3339_millis(backup.taken).to_string();
    json!({ "cluster": backup.cluster, "taken": taken, "revision": backup.revision, "keys": backup.keys })
}
