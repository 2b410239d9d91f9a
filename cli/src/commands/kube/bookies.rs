//! Empties the bookies that a change removes, takes back those that return, and opens the repair window.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, bail};
use futures::future::try_join_all;
use geminga_autorecovery::{Client, Error, SettingsChange};
use geminga_meta::{Range, Txn};

use super::patience::persist;
use super::release::{BOOKIE, Release};
use crate::commands::decommission::follow;
use crate::commands::status::plain;
use crate::output;

/// This, then a bookie's id, holds its name if a scale-in has decommissioned it. One that an operator has
/// decommissioned has no such key, and is never taken back.
const SCALED_IN_PREFIX: &str = "kube/scaled-in/";

impl Release {
    fn brokers(&self) -> anyhow::Result<&Client> {
        self.brokers.as_ref().context("the release has bookies, so give --admin-url its brokers' URL")
    }

    /// Has repair on for `length`, with a delay of at least `delay`.
    pub async fn open_window(&self, length: Duration, delay: Duration) -> anyhow::Result<()> {
        let Some(brokers) = &self.brokers else { return Ok(()) };
        let [maintenance_ms, maintenance_delay_ms] = [length, delay].map(|it| Some(it.as_millis() as u64));
        let change = SettingsChange { maintenance_ms, maintenance_delay_ms, ..SettingsChange::default() };
        persist("a broker", self.patience, async || Ok(brokers.set(change).await?)).await.map(drop)
    }

    /// Returns once these bookies hold nothing. If that cannot be, they all take data again.
    pub async fn drain(&self, names: &BTreeSet<String>) -> anyhow::Result<()> {
        let drained = self.try_to_drain(names).await;
        if drained.is_err()
            && let Err(cause) = self.take_back(|name| names.contains(name)).await
        {
            output::note(format_args!("warning: bookies may go on draining until the next change: {cause:#}"));
        }
        drained
    }

    async fn try_to_drain(&self, names: &BTreeSet<String>) -> anyhow::Result<()> {
        let brokers = self.brokers()?;
        let status = persist("a broker", self.patience, async || Ok(brokers.status().await?)).await?;
        self.open_window(self.repair_window, Duration::ZERO).await?;
        // All are marked before any is followed, so that none is given another's copies.
        let mut started = Vec::new();
        for bookie in status.nodes.iter().filter(|node| node.role == BOOKIE && names.contains(&node.name)) {
            let (id, name) = (bookie.id.as_deref().unwrap_or_default(), &bookie.name);
            let start = async || {
                if !bookie.notes.iter().any(|note| note == "draining") {
                    let _ = self.meta.commit(Txn::new().put(format!("{SCALED_IN_PREFIX}{id}"), name.clone())).await?;
                }
                Ok(brokers.decommission(id, false).await?)
            };
            started.push(persist(&format!("bookie {name} to start draining"), self.patience, start).await?);
        }
        for end in try_join_all(started.into_iter().map(|progress| follow(brokers, progress))).await? {
            let (name, left) = (&end.name, end.ledgers_left);
            if !end.draining {
                bail!("the decommissioning of bookie {name} was cancelled");
            } else if left > 0 {
                let first = end.blockers.first().map(|it| format!(", as {}: {}", it.topic, it.reason));
                bail!("{left} ledgers cannot leave bookie {name}{}", plain(&first.unwrap_or_default()));
            }
            output::note(format_args!("Bookie {name} is drained."));
        }
        Ok(())
    }

    /// Lets the disks that a scale-in has emptied take data again, if they have one of these names.
    pub async fn take_back(&self, is_wanted: impl Fn(&str) -> bool) -> anyhow::Result<()> {
        let Some(brokers) = &self.brokers else { return Ok(()) };
        let attempt = async || {
            for stored in self.meta.scan(Range::prefix(SCALED_IN_PREFIX)).await? {
                let name = String::from_utf8_lossy(&stored.value);
                if is_wanted(&name) {
                    match brokers.cancel_decommission(&stored.key[SCALED_IN_PREFIX.len()..]).await {
                        Ok(_) => output::note(format_args!("Bookie {name} takes data again.")),
                        Err(Error::NotFound(_)) => {}
                        Err(error) => return Err(error.into()),
                    }
                    let _ = self.meta.commit(Txn::new().delete(&stored.key)).await?;
                }
            }
            Ok(())
        };
        persist("bookies to be taken back", self.patience, attempt).await
    }
}
