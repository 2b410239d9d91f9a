//! A namespace's way from one cluster to another, taken by the coordinator.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::{StreamExt, stream};
use geminga_admin::catalog::namespace_key;
use geminga_gateway::ClusterAddress;
use geminga_meta::{Meta, Txn, Version};
use geminga_model::{NamespaceName, TopicName};

use crate::catalog::{object, sync};
use crate::gate::{settle, unseal};
use crate::records::{Move, Stage, decided_key, move_key, read_move};
use crate::remains::{arrive, gates, withdraw};
use crate::store::commit;
use crate::streams::{Crossing, topics_of};
use crate::{Errand, Error, Gate, Settled};

/// A namespace is followed through at most this many clusters, and stages.
const MAX_STEPS: usize = 256;
/// While topics move, a changed policy reaches those at the target this often.
const SYNC_INTERVAL: Duration = Duration::from_secs(1);
/// After this many passes, topics that are still being made wait for the handover.
const MAX_OPEN_PASSES: usize = 3;
const CLEAN_UP_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Site {
    pub address: ClusterAddress,
    pub meta: Meta,
}

/// How far the namespace has come within its stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    pub stage: Stage,
    pub topics_done: usize,
    pub topics: usize,
}

pub trait Sites: Sync {
    fn site(&self, address: &ClusterAddress) -> impl Future<Output = Result<Site, Error>> + Send;
}

/// What a migration needs of the process that coordinates it.
pub trait Crew: Sites {
    /// Makes ready for a namespace to leave `source`, and gives the migration's id.
    fn beginning(
        &self,
        namespace: &NamespaceName,
        source: &Site,
        to: &ClusterAddress,
    ) -> impl Future<Output = Result<u64, Error>> + Send;

    /// Has a broker of the target run [`crate::Import::switch`], or else only [`crate::Import::copy`].
    fn import(
        &self,
        target: &ClusterAddress,
        migration: u64,
        topic: &TopicName,
        switch: bool,
    ) -> impl Future<Output = Result<(), Error>> + Send;

    /// Has a broker of the target run [`crate::copy_stretches`].
    fn copy_streams(
        &self,
        target: &ClusterAddress,
        _errand: Errand<'_>,
    ) -> impl Future<Output = Result<(), Error>> + Send {
        std::future::ready(Err(Error::Blocked(format!("{} cannot take stream topics", target.name))))
    }

    fn topics_at_once(&self) -> usize;

    fn report(&self, progress: Progress);
}

/// The cluster that answers for a namespace, found from one that does or once did, and its record there.
pub async fn home(
    crew: &impl Sites,
    namespace: &NamespaceName,
    hint: &ClusterAddress,
) -> Result<(Site, Move, Version), Error> {
    let mut site = crew.site(hint).await?;
    for _ in 0..MAX_STEPS {
        let (record, version) = read_move(&site.meta, namespace.as_str()).await?;
        let next = if record.stage.is_away() {
            let other = crew.site(&record.other).await?;
            let (theirs, _) = read_move(&other.meta, namespace.as_str()).await?;
            if record.stage == Stage::Arriving && (theirs.id, theirs.stage) == (record.id, Stage::Left) {
                return Ok((site, record, version));
            }
            other
        } else if site.meta.get(&namespace_key(namespace)).await?.is_some() {
            return Ok((site, record, version));
        } else {
            match read_move(&site.meta, namespace.tenant()).await? {
                (Move { stage: Stage::Left, other, .. }, _) if version == 0 => crew.site(&other).await?,
                _ => return Err(Error::NotFound(format!("namespace {namespace} does not exist"))),
            }
        };
        site = next;
    }
    Err(Error::Retry(format!("the clusters send {namespace} round in a circle")))
}

/// Returns once a namespace is at home in `to`. A migration to there is resumed; one to elsewhere is called off if it
/// can be, and otherwise finished first. After an error, call this again.
pub async fn bring(
    crew: &impl Crew,
    namespace: &NamespaceName,
    hint: &ClusterAddress,
    to: &ClusterAddress,
) -> Result<(), Error> {
    let mut hint = hint.clone();
    for _ in 0..MAX_STEPS {
        let (here, record, version) = home(crew, namespace, &hint).await?;
        hint.clone_from(&here.address);
        match record.stage {
            // Written again, so that a beginning which is still on its way fails.
            Stage::Home if here.address.id == to.id => {
                return commit(&here.meta, record.put(namespace, version)).await.map(drop);
            }
            Stage::Home => begin(crew, namespace, &here, version, to).await?,
            Stage::Arriving | Stage::Left => arrive(&here.meta, namespace, &record, version).await?,
            Stage::Aborting => call_off(crew, namespace, &here, &record, version).await?,
            _ if record.other.id != to.id && here.meta.get(&decided_key(namespace)).await?.is_none() => {
                let txn = record.at(Stage::Aborting).put(namespace, version).if_absent(decided_key(namespace));
                commit(&here.meta, txn).await?;
            }
            stage => {
                let passage =
                    Passage { namespace, target: crew.site(&record.other).await?, source: here, record, version };
                match stage {
                    Stage::Copying => passage.copy(crew).await?,
                    Stage::Switching => passage.switch(crew).await?,
                    _ => passage.close(crew).await?,
                }
            }
        }
    }
    Err(Error::overtaken())
}

async fn begin(
    crew: &impl Crew,
    namespace: &NamespaceName,
    source: &Site,
    version: Version,
    to: &ClusterAddress,
) -> Result<(), Error> {
    let stored = source.meta.get(&namespace_key(namespace)).await?.ok_or_else(Error::overtaken)?;
    if object(&stored)?["deleting"] == true {
        return Err(Error::Blocked(format!("{namespace} is being deleted: finish that")));
    }
    let record = Move { id: crew.beginning(namespace, source, to).await?, stage: Stage::Copying, other: to.clone() };
    let txn = record.put(namespace, version).if_version(&stored.key, stored.version).delete(decided_key(namespace));
    commit(&source.meta, txn).await.map(drop)
}

/// No topic has moved, and none can. A target that is out of reach keeps its copies until they are finalized.
async fn call_off(
    crew: &impl Crew,
    namespace: &NamespaceName,
    source: &Site,
    record: &Move,
    version: Version,
) -> Result<(), Error> {
    for (topic, gate, attempt) in gates(&source.meta, namespace).await? {
        if matches!(gate, Gate::Sealed { migration, .. } if migration == record.id) {
            unseal(&source.meta, &topic, attempt).await?;
        }
    }
    let clean_up = async {
        let Ok(target) = crew.site(&record.other).await else { return Ok(()) };
        let (found, seen) = target_record(namespace, source, version, &target).await?;
        if found.stage == Stage::Arriving {
            return withdraw(&target.meta, namespace, &found, seen).await;
        }
        // Written all the same, so that a coordinator which is about to have the target expect it fails.
        if let Some(unused) = unless_its_own(&target.meta, namespace, &found).await? {
            let gone = Move { id: record.id, stage: Stage::Left, other: source.address.clone() };
            commit(&target.meta, unused.and(gone.put(namespace, seen))).await?;
        }
        Ok(())
    };
    tokio::time::timeout(CLEAN_UP_PATIENCE, clean_up).await.unwrap_or(Ok(()))?;
    commit(&source.meta, record.at(Stage::Home).put(namespace, version)).await.map(drop)
}

/// The target's record, as it was at some time when the source's still had `version`.
async fn target_record(
    namespace: &NamespaceName,
    source: &Site,
    version: Version,
    target: &Site,
) -> Result<(Move, Version), Error> {
    let found = read_move(&target.meta, namespace.as_str()).await?;
    let is_current = read_move(&source.meta, namespace.as_str()).await?.1 == version;
    if is_current { Ok(found) } else { Err(Error::overtaken()) }
}

/// The condition that a cluster with this record has no such namespace of its own; none if it has one.
async fn unless_its_own(meta: &Meta, namespace: &NamespaceName, record: &Move) -> Result<Option<Txn>, Error> {
    if record.stage.is_away() {
        return Ok(Some(Txn::new()));
    }
    Ok(meta.get(&namespace_key(namespace)).await?.is_none().then(|| Txn::new().if_absent(namespace_key(namespace))))
}

/// One stage of a migration, as the source's record had it.
struct Passage<'a> {
    namespace: &'a NamespaceName,
    source: Site,
    target: Site,
    record: Move,
    version: Version,
}

impl Passage<'_> {
    async fn enter(&self, stage: Stage) -> Result<(), Error> {
        commit(&self.source.meta, self.record.at(stage).put(self.namespace, self.version)).await.map(drop)
    }

    /// Has the target expect the namespace, and returns the condition that it still does.
    async fn expect(&self) -> Result<Txn, Error> {
        let (namespace, target) = (self.namespace, &self.target);
        let wanted = Move { id: self.record.id, stage: Stage::Arriving, other: self.source.address.clone() };
        let (found, mut version) = target_record(namespace, &self.source, self.version, target).await?;
        if (found.id, found.stage) != (wanted.id, wanted.stage) {
            let taken = || Error::Blocked(format!("{} has a namespace {namespace} of its own", target.address.name));
            let unused = unless_its_own(&target.meta, namespace, &found).await?.ok_or_else(taken)?;
            version = commit(&target.meta, unused.and(wanted.put(namespace, version))).await?;
        }
        Ok(Txn::new().if_version(move_key(namespace.as_str()), version))
    }

    async fn sync(&self, arriving: &Txn, is_whole: bool) -> Result<(), Error> {
        sync((&self.source, &self.target), self.namespace, arriving, is_whole).await
    }

    /// For once the `others`, which are not stream topics, have been done.
    fn streams<'a>(&'a self, arriving: &'a Txn, others: usize) -> Crossing<'a> {
        let Self { namespace, source, target, record, .. } = self;
        let progress = Progress { stage: record.stage, topics_done: others, topics: others };
        Crossing { namespace, migration: record.id, source: &source.meta, target, arriving, progress }
    }

    async fn copy(&self, crew: &impl Crew) -> Result<(), Error> {
        let (arriving, (topics, all)) = (self.expect().await?, self.unmoved().await?);
        self.sync(&arriving, true).await?;
        self.import_all(crew, topics, all).await?;
        self.streams(&arriving, all).catch_up(crew).await?;
        self.enter(Stage::Switching).await
    }

    async fn switch(&self, crew: &impl Crew) -> Result<(), Error> {
        let arriving = self.expect().await?;
        for _ in 0..MAX_OPEN_PASSES {
            let (topics, all) = self.unmoved().await?;
            if topics.is_empty() {
                break;
            }
            self.sync(&arriving, false).await?;
            let keep_in_step = async {
                loop {
                    tokio::time::sleep(SYNC_INTERVAL).await;
                    if let Err(error) = self.sync(&arriving, false).await {
                        return error;
                    }
                }
            };
            let import = async {
                self.import_all(crew, topics, all).await?;
                self.streams(&arriving, all).catch_up(crew).await.map(drop)
            };
            tokio::select! {
                biased;
                imported = import => imported?,
                error = keep_in_step => return Err(error),
            }
        }
        self.enter(Stage::Closing).await
    }

    async fn close(&self, crew: &impl Crew) -> Result<(), Error> {
        let (arriving, (topics, all)) = (self.expect().await?, self.unmoved().await?);
        self.sync(&arriving, true).await?;
        self.import_all(crew, topics, all).await?;
        let (mut moved, active) =
            (gates(&self.source.meta, self.namespace).await?, gates(&self.target.meta, self.namespace).await?);
        let active: BTreeSet<_> =
            active.into_iter().filter(|(_, gate, _)| *gate == Gate::Active).map(|(topic, ..)| topic).collect();
        moved.retain(|(topic, ..)| !active.contains(topic));
        for (topic, ..) in moved {
            if settle(&self.source.meta, &self.target.meta, &topic, self.record.id).await? != Settled::Target {
                return Err(Error::overtaken());
            }
        }
        let leave = self.record.at(Stage::Left).put(self.namespace, self.version);
        self.streams(&arriving, all).hand_over(crew, leave).await
    }

    /// The topics that the source still serves, and how many it has in all.
    async fn unmoved(&self) -> Result<(Vec<TopicName>, usize), Error> {
        let all = gates(&self.source.meta, self.namespace).await?;
        let unmoved = all.iter().filter(|(_, gate, _)| !matches!(gate, Gate::Moved { .. }));
        Ok((unmoved.map(|(topic, ..)| topic.clone()).collect(), all.len()))
    }

    /// A topic that fails holds up no other. The first error is returned at the end.
    async fn import_all(&self, crew: &impl Crew, topics: Vec<TopicName>, all: usize) -> Result<(), Error> {
        let (topics_done, streams) = (all - topics.len(), topics_of(&self.source.meta, self.namespace).await?.len());
        let mut progress = Progress { stage: self.record.stage, topics_done, topics: all + streams };
        let import = |topic: TopicName| async move {
            crew.import(&self.target.address, self.record.id, &topic, self.record.stage != Stage::Copying).await
        };
        let (mut imports, mut outcome) =
            (stream::iter(topics).map(import).buffer_unordered(crew.topics_at_once()), Ok(()));
        crew.report(progress);
        while let Some(imported) = imports.next().await {
            progress.topics_done += usize::from(imported.is_ok());
            outcome = outcome.and(imported);
            crew.report(progress);
        }
        outcome
    }
}
