//! A namespace's stream topics, which are copied while they are live, and move together in the commit that leaves.
//!
//! The coordinator writes the target's metastore. The target's brokers only append the records that it asks for.

mod remains;
mod staging;
mod survey;
#[cfg(test)]
mod tests;
mod transfer;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use geminga_meta::logs::{PRODUCERS_PREFIX, topic_prefix};
use geminga_meta::{Meta, Session, Txn};
use geminga_model::NamespaceName;
use geminga_stream::{Index, LogId, Topic, keys};
pub(crate) use remains::{discard, forget, forget_staging, withdraw};
pub use survey::{StreamSurvey, survey_streams};
use tokio::time::{Instant, timeout};
pub use transfer::{COPY_BYTES, Piece, copy_stretches, read_piece};

use crate::import::raise_counter;
use crate::store::{commit, commit_all, differences, read_all};
use crate::{Crew, Error, Progress, Site};

/// The first round that is this quick is the last before the seal. Each later round may take this much longer.
const QUICK_ROUND: Duration = Duration::from_millis(750);
const MAX_ROUNDS: u32 = 20;
/// A seal is given up after this, and four times what the last round took.
const LEAST_HOLD: Duration = Duration::from_secs(5);
/// A seal ends by itself this long after its coordinator has died.
const SEAL_TTL: Duration = Duration::from_secs(2);
const CONCURRENT_TOPICS: usize = 32;
pub const MAX_STRETCHES: usize = 1024;

/// The offsets `from..to` of a log, whose copy ends at `from`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stretch {
    pub log: LogId,
    pub from: u64,
    pub to: u64,
}

/// What one broker of the target is asked to copy.
#[derive(Clone, Copy, Debug)]
pub struct Errand<'a> {
    pub namespace: &'a NamespaceName,
    pub migration: u64,
    /// At most [`MAX_STRETCHES`]. With none, the broker only shows that it has an object store.
    pub stretches: &'a [Stretch],
    /// Clients are waiting, so the rate does not apply.
    pub is_tail: bool,
}

/// Where a namespace has its groups and the like, whose values hold in any cluster. Its schemas go with its catalog.
fn portable_prefixes(namespace: &NamespaceName) -> [String; 3] {
    [format!("groups/{namespace}/"), tables(namespace), keys::deletions(namespace)]
}

fn tables(namespace: &NamespaceName) -> String {
    format!("tables/settings/{namespace}/")
}

/// At the target: the turn of the latest round, and a key for each topic that was not there before the migration.
fn staging_prefix(namespace: &NamespaceName) -> String {
    format!("migration/streams/{namespace}/")
}

/// Ends every earlier round's writes, and returns the conditions of this one's.
async fn take_turn(target: &Meta, namespace: &NamespaceName, arriving: &Txn) -> Result<Txn, Error> {
    let key = staging_prefix(namespace) + "turn";
    let turn = commit(target, arriving.clone().put(&key, "")).await?;
    Ok(arriving.clone().if_version(key, turn))
}

pub(crate) async fn topics_of(meta: &Meta, namespace: &NamespaceName) -> Result<Vec<Topic>, Error> {
    Ok(read_all(meta, &keys::topics(namespace)).await?.iter().map(Topic::decode).collect::<Result<_, _>>()?)
}

pub(crate) struct Crossing<'a> {
    pub namespace: &'a NamespaceName,
    pub migration: u64,
    pub source: &'a Meta,
    pub target: &'a Site,
    /// Holds while the target expects the namespace.
    pub arriving: &'a Txn,
    /// Of the other topics, which are done.
    pub progress: Progress,
}

impl Crossing<'_> {
    /// Copies until little is left, and returns how long the last round took.
    pub async fn catch_up(&self, crew: &impl Crew) -> Result<Duration, Error> {
        for round in 1..=MAX_ROUNDS {
            let began = Instant::now();
            if self.round(crew, false).await?.is_empty() || began.elapsed() < QUICK_ROUND * round {
                return Ok(began.elapsed());
            }
        }
        let namespace = self.namespace;
        Err(Error::Blocked(format!(
            "{namespace}'s stream topics are written faster than they are copied: raise the rate"
        )))
    }

    /// Seals the namespace, makes its copy whole, and commits `leave` at the source if the seal still holds.
    pub async fn hand_over(&self, crew: &impl Crew, leave: Txn) -> Result<(), Error> {
        let hold = LEAST_HOLD + 4 * self.catch_up(crew).await?;
        let (key, mut prefixes) = (keys::sealed(self.namespace), portable_prefixes(self.namespace).to_vec());
        prefixes.push(keys::topics(self.namespace));
        let nothing = prefixes.iter().fold(Txn::new(), Txn::if_empty);
        if self.target.meta.commit(nothing.clone()).await?.committed().is_some()
            && self.source.commit(nothing.and(leave.clone())).await?.committed().is_some()
        {
            return Ok(());
        }
        let session = Session::start(self.source, SEAL_TTL).await?;
        let sealed = async {
            let unchanged = Txn { conditions: leave.conditions.clone(), ops: Vec::new() };
            let attempt = commit(self.source, unchanged.put_leased(&key, "", session.lease())).await?;
            self.verify(&self.round(crew, true).await?).await?;
            commit(self.source, leave.if_version(&key, attempt)).await.map(drop)
        };
        let late = || Error::Retry(format!("{}'s stream topics have not moved within {hold:.0?}", self.namespace));
        let outcome = timeout(hold, sealed).await.unwrap_or_else(|_| Err(late()));
        session.revoke().await;
        outcome
    }

    /// Gives the target all that the source has now. Returns the records that it asked for.
    async fn round(&self, crew: &impl Crew, is_tail: bool) -> Result<Vec<Stretch>, Error> {
        let guard = &take_turn(&self.target.meta, self.namespace, self.arriving).await?;
        let topics = topics_of(self.source, self.namespace).await?;
        if is_tail || !topics.is_empty() {
            raise_counter(self.source, &self.target.meta).await?;
        }
        let stretches = self.stage(&topics, guard).await?;
        let mut prefixes = portable_prefixes(self.namespace).to_vec();
        prefixes.extend(topics.iter().map(|topic| topic_prefix(PRODUCERS_PREFIX, topic.id)));
        let mirror = |prefix: String| async move {
            let (source, target) = (self.source, &self.target.meta);
            let (originals, mut copies) =
                tokio::try_join!(biased; read_all(source, &prefix), read_all(target, &prefix))?;
            if is_tail {
                // A group's record is written even if it is the same. That fences a broker of the target which still
                // has the group, and its old offsets, in memory from an earlier stay.
                let records = format!("groups/{}/records/", self.namespace);
                let renewed: BTreeSet<_> =
                    originals.iter().map(|it| &it.key).filter(|key| key.starts_with(&records)).collect();
                copies.retain(|copy| !renewed.contains(&copy.key));
            }
            commit_all(target, guard, differences(originals, copies)).await
        };
        let mirroring = stream::iter(prefixes).map(mirror).buffer_unordered(CONCURRENT_TOPICS).try_collect::<()>();
        tokio::try_join!(biased; self.copy(crew, topics.len(), &stretches, is_tail), mirroring)?;
        Ok(stretches)
    }

    async fn copy(&self, crew: &impl Crew, topics: usize, stretches: &[Stretch], is_tail: bool) -> Result<(), Error> {
        let mut left = BTreeMap::<u64, usize>::new();
        stretches.iter().for_each(|stretch| *left.entry(stretch.log.topic).or_default() += 1);
        let Progress { stage, topics_done: others, .. } = self.progress;
        let report =
            |left: usize| crew.report(Progress { stage, topics_done: others + topics - left, topics: others + topics });
        report(left.len());
        let (namespace, migration, at_once) = (self.namespace, self.migration, crew.topics_at_once());
        let mut errands = Vec::new();
        // Even an empty topic must not go to a cluster whose brokers could not serve it.
        let probe = (topics > 0 && stretches.is_empty()).then_some(stretches);
        for stretches in stretches.chunks(stretches.len().div_ceil(at_once).clamp(1, MAX_STRETCHES)).chain(probe) {
            let errand = Errand { namespace, migration, stretches, is_tail };
            errands.push(async move { crew.copy_streams(&self.target.address, errand).await.map(|()| stretches) });
        }
        let mut errands = stream::iter(errands).buffer_unordered(at_once);
        while let Some(copied) = errands.try_next().await? {
            copied.iter().for_each(|stretch| *left.entry(stretch.log.topic).or_insert(1) -= 1);
            left.retain(|_, stretches| *stretches > 0);
            report(left.len());
        }
        Ok(())
    }

    /// The target's own metastore must say that each of these logs ends where the source's does.
    async fn verify(&self, stretches: &[Stretch]) -> Result<(), Error> {
        let (index, mut checks) = (&Index::new(self.target.meta.clone()), Vec::new());
        for stretches in stretches.chunk_by(|a, b| a.log.topic == b.log.topic) {
            checks.push(async move {
                let logs = index.topic_bounds(stretches[0].log.topic).await?;
                let is_whole = stretches.iter().all(|it| logs.get(&it.log).is_some_and(|copy| copy.end == it.to));
                if is_whole { Ok(()) } else { Err(Error::Retry("the target lacks records that it was to copy".into())) }
            });
        }
        stream::iter(checks).buffer_unordered(CONCURRENT_TOPICS).try_collect().await
    }
}
