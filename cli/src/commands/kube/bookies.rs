//! Empties the bookies that a change removes, takes back those that return, and opens the repair window.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail};
use futures::future::try_join_all;
use geminga_autorecovery::reports::Node;
use geminga_autorecovery::{Client, Error, SettingsChange};
use geminga_meta::{Range, Txn};

use super::api::Object;
use super::patience::{Setback, persist};
use super::release::{BOOKIE, Release};
use crate::commands::decommission::follow;
use crate::commands::status::plain;
use crate::output;

/// This, then a bookie's id, holds a [`mark`] if a scale-in has decommissioned it. One that an operator has
/// decommissioned has no such key, and is never taken back.
const SCALED_IN_PREFIX: &str = "kube/scaled-in/";

/// A bookie's name, and when a change last relied on its being drained.
pub(super) fn mark(name: &str, time: SystemTime) -> String {
    format!("{name} {}", humantime::format_rfc3339_millis(time))
}

/// The bookie's name, unless it was marked after `limit`.
pub(super) fn marked_by(mark: &str, limit: Option<SystemTime>) -> Option<&str> {
    let (name, time) = mark.split_once(' ').unwrap_or((mark, ""));
    humantime::parse_rfc3339(time).ok().zip(limit).is_none_or(|(time, limit)| time <= limit).then_some(name)
}

fn is_draining(bookie: &Node) -> bool {
    bookie.notes.iter().any(|note| note == "draining")
}

/// Those of the leaving `bookies` that are not draining and empty, or whose ids are not among those `followed`.
pub(super) fn undrained(mut bookies: Vec<Node>, followed: &BTreeSet<String>) -> Vec<Node> {
    let is_followed = |bookie: &Node| bookie.id.as_ref().is_some_and(|id| followed.contains(id));
    bookies.retain(|it| !(is_followed(it) && is_draining(it) && it.ledgers == Some(0)));
    bookies
}

/// Whether the pod may be about to take data as a bookie that is none of these. If it is ready, one of its name that is
/// down is an earlier disk.
pub(super) fn is_unregistered(pod: &Object, bookies: &[Node]) -> bool {
    let is_it = |bookie: &Node| bookie.name == pod.metadata.name && (bookie.up || !pod.is_ready());
    !pod.spec.node_name.is_empty() && !pod.is_ending() && !bookies.iter().any(is_it)
}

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

    /// Returns once these bookies hold nothing and `then` is done, and they still hold nothing after it. If that cannot
    /// be, they all take data again.
    pub async fn drain(
        &self,
        names: &BTreeSet<String>,
        then: impl Future<Output = anyhow::Result<()>>,
    ) -> anyhow::Result<()> {
        let mut followed = BTreeSet::new();
        let draining = async {
            self.drain_all(names, &mut followed).await?;
            then.await?;
            self.drain_all(names, &mut followed).await
        };
        let drained = draining.await;
        if drained.is_err()
            && let Err(cause) = self.take_back(|name| names.contains(name), None).await
        {
            output::note(format_args!("warning: bookies may go on draining until the next change: {cause:#}"));
        }
        drained
    }

    /// A pod may start while others drain, so this ends only with a look that finds nothing to do.
    async fn drain_all(&self, names: &BTreeSet<String>, followed: &mut BTreeSet<String>) -> anyhow::Result<()> {
        loop {
            let bookies =
                persist("the bookies that leave", self.patience, async || self.registered(names).await).await?;
            let bookies = undrained(bookies, followed);
            if bookies.is_empty() {
                return Ok(());
            }
            self.drain_these(&bookies).await?;
            followed.extend(bookies.into_iter().filter_map(|bookie| bookie.id));
        }
    }

    /// The bookies of these names, once every such pod that is scheduled has registered.
    async fn registered(&self, names: &BTreeSet<String>) -> Result<Vec<Node>, Setback> {
        let brokers = self.brokers()?;
        let mut bookies = brokers.status().await?.nodes;
        bookies.retain(|node| node.role == BOOKIE && names.contains(&node.name));
        let pods = self.api.pods().await?;
        for pod in pods.iter().filter(|pod| names.contains(&pod.metadata.name) && is_unregistered(pod, &bookies)) {
            let name = &pod.metadata.name;
            // A dead bookie leaves the status once it has been drained.
            let is_forgotten = !pod.is_ready()
                && match brokers.decommission_progress(name).await {
                    Ok(progress) => progress.draining && progress.ledgers_left == 0,
                    Err(Error::NotFound(_)) => false,
                    Err(error) => return Err(error.into()),
                };
            if !is_forgotten {
                return Err(Setback::Passing(format!(
                    "{name} is scheduled but has not registered; if it cannot start, see \"Runbooks\" in docs/kubernetes.md"
                )));
            }
        }
        Ok(bookies)
    }

    async fn drain_these(&self, bookies: &[Node]) -> anyhow::Result<()> {
        let brokers = self.brokers()?;
        self.open_window(self.repair_window, Duration::ZERO).await?;
        // All are marked before any is followed, so that none is given another's copies.
        let mut started = Vec::new();
        for bookie in bookies {
            let (id, name) = (bookie.id.as_deref().unwrap_or_default(), &bookie.name);
            let key = format!("{SCALED_IN_PREFIX}{id}");
            let start = async || {
                if !is_draining(bookie) || !self.meta.scan(Range::prefix(&key)).await?.is_empty() {
                    let _ = self.meta.commit(Txn::new().put(&key, mark(name, SystemTime::now()))).await?;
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

    /// Lets the disks that a scale-in has emptied take data again, if they have one of these names. One that was marked
    /// after `limit` is left to the later change that is removing it.
    pub async fn take_back(&self, is_wanted: impl Fn(&str) -> bool, limit: Option<SystemTime>) -> anyhow::Result<()> {
        let Some(brokers) = &self.brokers else { return Ok(()) };
        let attempt = async || {
            for stored in self.meta.scan(Range::prefix(SCALED_IN_PREFIX)).await? {
                let mark = String::from_utf8_lossy(&stored.value);
                if let Some(name) = marked_by(&mark, limit).filter(|name| is_wanted(name)) {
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
