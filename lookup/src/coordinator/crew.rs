//! Hands a migration's topics to the target's brokers, keeps them to its rate, and counts what they do.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use geminga_gateway::{ClusterAddress, Link};
use geminga_ledger::Bucket;
use geminga_meta::Txn;
use geminga_migrate::{Crew, Errand, Error, Site, Sites};
use geminga_model::{NamespaceName, TopicName};
use geminga_rpc::broker::migration_client::MigrationClient;
use geminga_rpc::broker::{ImportRequest, Stretch};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Channel;

use crate::error::from_broker;
use crate::records::{self, JOBS, Job, JobState, ORIGINS, Progress};
use crate::service::Shared;

/// How long a sealed topic's clients wait before it stays where it is. It doubles each time that the topic fails.
const FIRST_HOLD_MS: u32 = 1500;
const MAX_HOLD_MS: u32 = 20_000;

pub(super) struct Movers {
    pub shared: Arc<Shared>,
    /// As it was when this task began. Its rate is read afresh.
    pub job: Arc<Job>,
    /// Holds while this node is the coordinator.
    pub term: Txn,
    pub progress: Mutex<Progress>,
    /// Told when the stage changes.
    pub turning: Notify,
    /// How many topics have been copied or moved.
    pub successes: AtomicUsize,
    turn: AtomicUsize,
    bucket: Bucket,
    channels: Mutex<HashMap<String, Channel>>,
    /// So that a pass which is repeated for one topic's sake does not fence all the others again.
    copied: Mutex<HashSet<(u64, TopicName)>>,
    holds_ms: Mutex<HashMap<TopicName, u32>>,
}

impl Movers {
    pub fn new(shared: Arc<Shared>, job: Arc<Job>, term: Txn, progress: Progress) -> Self {
        let (turning, successes, turn, bucket, channels, copied, holds_ms) = Default::default();
        Self {
            shared,
            job,
            term,
            progress: progress.into(),
            turning,
            successes,
            turn,
            bucket,
            channels,
            copied,
            holds_ms,
        }
    }

    /// The job as it is stored, and the conditions that it stays so and this node stays the coordinator.
    pub async fn current(&self) -> Result<(Job, Txn), Error> {
        let key = self.job.scope.key(JOBS);
        match records::read::<Job>(&self.shared.meta, &key).await? {
            Some((job, version)) if (job.started_ms, job.state) == (self.job.started_ms, self.job.state) => {
                Ok((job, self.term.clone().if_version(key, version)))
            }
            _ => Err(Error::Retry("the migration has been aborted".into())),
        }
    }

    pub async fn commit(&self, txn: Txn) -> Result<(), Error> {
        let is_done = records::commit(&self.shared.meta, txn).await?;
        if is_done { Ok(()) } else { Err(Error::Retry("the migration has changed, or has another coordinator".into())) }
    }

    fn rate(&self) -> f64 {
        let key = self.job.scope.key(JOBS);
        self.shared.jobs.read(|jobs| jobs.get(&key).unwrap_or(&self.job).bytes_per_second) as f64
    }

    /// Gives a task to the target's next broker, and waits until that has done it.
    async fn assign(&self, target: &ClusterAddress, task: ImportRequest, is_paced: bool) -> Result<(), Error> {
        let gateway = self.shared.directory.gateways.get(&self.site(target).await?.address)?;
        let (any, links) = (gateway.link().await?, gateway.links());
        let link = links.get(self.turn.fetch_add(1, Ordering::Relaxed) % links.len().max(1)).unwrap_or(&any);
        let outcome = tokio::select! {
            biased;
            outcome = self.converse(link, task, is_paced) => outcome,
            () = gateway.given_up(link) => {
                self.channels.lock().remove(&link.broker.peer_address);
                Err(Error::Retry(format!("broker {} has gone silent", link.broker.name)))
            }
        };
        self.successes.fetch_add(outcome.is_ok().into(), Ordering::Relaxed);
        outcome
    }

    async fn converse(&self, link: &Link, task: ImportRequest, is_paced: bool) -> Result<(), Error> {
        let address = &link.broker.peer_address;
        let known = self.channels.lock().get(address).cloned();
        let channel = known.map_or_else(|| self.shared.node.dialer.channel(address), Ok);
        let channel = channel.map_err(|cause| Error::Retry(cause.to_string()))?;
        self.channels.lock().insert(address.clone(), channel.clone());
        let (grants, requests) = mpsc::channel(1);
        _ = grants.send(task).await;
        let call = MigrationClient::new(channel).import(ReceiverStream::new(requests)).await;
        let mut wishes = call.map_err(from_broker)?.into_inner();
        while let Some(wish) = wishes.message().await.map_err(from_broker)? {
            if is_paced {
                self.bucket.take(wish.bytes as usize, || self.rate()).await;
            }
            self.progress.lock().bytes_copied += wish.bytes;
            self.shared.metrics.migrated_bytes.inc_by(wish.bytes);
            _ = grants.send(ImportRequest::default()).await;
        }
        Ok(())
    }
}

impl Sites for Movers {
    async fn site(&self, address: &ClusterAddress) -> Result<Site, Error> {
        self.shared.site(address).await
    }
}

impl Crew for Movers {
    async fn beginning(&self, namespace: &NamespaceName, source: &Site, to: &ClusterAddress) -> Result<u64, Error> {
        let (key, (_, mut txn)) = (format!("{ORIGINS}{namespace}"), self.current().await?);
        self.shared.admit(namespace.tenant(), &self.shared.directory.cluster(&to.name)?).await?;
        if self.job.state == JobState::Running && self.shared.meta.get(&key).await?.is_none() {
            txn = txn.put(key, source.address.name.clone());
        }
        self.commit(txn).await?;
        self.copied.lock().clear();
        Ok(rand::random::<u64>() >> 11)
    }

    async fn import(
        &self,
        target: &ClusterAddress,
        migration: u64,
        topic: &TopicName,
        switch: bool,
    ) -> Result<(), Error> {
        if !switch && self.copied.lock().contains(&(migration, topic.clone())) {
            return Ok(());
        }
        let hold_ms = if switch { self.holds_ms.lock().get(topic).copied().unwrap_or(FIRST_HOLD_MS) } else { 0 };
        let task = ImportRequest { topic: topic.to_string(), migration, hold_ms, ..ImportRequest::default() };
        let outcome = self.assign(target, task, true).await;
        match (&outcome, switch) {
            (Ok(()), false) => drop(self.copied.lock().insert((migration, topic.clone()))),
            (Ok(()), true) => drop(self.holds_ms.lock().remove(topic)),
            (Err(_), true) => drop(self.holds_ms.lock().insert(topic.clone(), (2 * hold_ms).min(MAX_HOLD_MS))),
            (Err(_), false) => {}
        }
        outcome
    }

    async fn copy_streams(&self, target: &ClusterAddress, errand: Errand<'_>) -> Result<(), Error> {
        let on_wire = |&geminga_migrate::Stretch { log, from, to }| Stretch {
            topic: log.topic,
            partition: log.partition,
            from,
            to,
        };
        let (namespace, stretches) = (errand.namespace.to_string(), errand.stretches.iter().map(on_wire).collect());
        let task = ImportRequest { namespace, stretches, migration: errand.migration, ..ImportRequest::default() };
        self.assign(target, task, !errand.is_tail).await
    }

    fn topics_at_once(&self) -> usize {
        self.job.topics_at_once as usize
    }

    fn report(&self, now: geminga_migrate::Progress) {
        let mut progress = self.progress.lock();
        (progress.topics_done, progress.topics) = (now.topics_done as u64, now.topics as u64);
        if progress.stage.replace(now.stage) != Some(now.stage) {
            progress.problem = None;
            self.turning.notify_one();
        }
    }
}
