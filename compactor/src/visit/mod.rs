//! One visit of the leader to one topic. No two visits to a topic overlap.
//!
//! Each step is one commit of the metastore, or follows from what the metastore says, so a visit may end anywhere.

mod convert;
mod publish;
mod rewrite;

use std::sync::Arc;

use geminga_lake::table::{Contents, DataFile, Delta, Iceberg, Status, TableId};
use geminga_meta::logs::{LOGS_PREFIX, topic_prefix};
use geminga_meta::{Cluster, Range, Txn};
use geminga_model::NamespaceName;
use geminga_stream::{Topic, keys, now_ms};
use prost::Message;
use tokio::time::Instant;

use crate::Error;
use crate::board::{self, LEADER_KEY, REPORTS, Report, TASKS, Task};
use crate::leader::Term;
use crate::plan::Logs;
use crate::schedule::Ending;
use crate::service::Shared;

/// A round has this many tasks for each worker, so that other topics' tasks do not wait long.
const TASKS_PER_WORKER: usize = 2;
const MAX_ROUND_TASKS: usize = 256;
const MAX_ERROR_CHARS: usize = 500;

/// What the leader keeps of a table between visits.
pub(crate) struct Table {
    id: TableId,
    folder: String,
    contents: Contents,
    iceberg: Option<Iceberg>,
    delta: Option<Delta>,
    cleaned_at: Option<Instant>,
}

impl Table {
    pub fn new(id: TableId, cluster: &Cluster) -> Self {
        let (folder, contents) = (id.folder(cluster.id), Contents::default());
        Self { id, folder, contents, iceberg: None, delta: None, cleaned_at: None }
    }
}

pub(crate) struct Visit {
    pub shared: Arc<Shared>,
    pub term: Arc<Term>,
    pub table: Box<Table>,
    /// None for a Pulsar topic, and for one that has been deleted.
    pub topic: Option<Arc<Topic>>,
    pub namespace: Option<NamespaceName>,
    pub converts: bool,
    /// The last visit failed, so this one takes only one worker.
    pub is_failing: bool,
    /// The tasks that may still be on the board.
    pub posted: Vec<String>,
    /// How many files it has listed.
    pub accepted: usize,
    pub trouble: Option<Error>,
}

impl Visit {
    /// Also returns whether anything went wrong.
    pub async fn run(mut self) -> (Box<Table>, Ending, bool) {
        let outcome = self.attend().await;
        if !self.posted.is_empty() {
            let withdrawal = self.posted.iter().fold(Txn::new(), |txn, task| txn.and(board::withdraw(task)));
            _ = self.shared.meta.commit(withdrawal).await;
        }
        let (ending, cause) = match outcome {
            Ok(ending) => (ending, self.trouble.take()),
            Err(Error::Superseded) => return (self.table, Ending::Waiting, false),
            Err(cause) => (Ending::Failed, Some(cause)),
        };
        let error: String =
            cause.as_ref().map(Error::to_string).unwrap_or_default().chars().take(MAX_ERROR_CHARS).collect();
        if !error.is_empty() {
            let name = self.topic.as_ref().map(|it| format!("{}/{}", it.namespace, it.name));
            tracing::warn!("cannot compact {}: {error}", name.unwrap_or_else(|| self.table.id.to_string()));
        }
        let is_told = self.save(Status { error, ..self.table.contents.status.clone() }).await.is_ok();
        (self.table, ending, cause.is_some() || !is_told)
    }

    async fn attend(&mut self) -> Result<Ending, Error> {
        let (began_ms, id) = (now_ms(), self.table.id);
        if let (TableId::Stream(topic), None) = (id, &self.topic) {
            self.forget_topic(topic).await?;
        }
        self.refresh().await?;
        self.shared.check_store().await?;
        if self.table.contents.is_dropping {
            return self.drop_table().await;
        } else if self.is_sealed() || self.topic.is_none() && matches!(id, TableId::Stream(_)) {
            return Ok(Ending::Waiting);
        }
        // Whichever of the steps fails, the others are still taken.
        let (topic, mut converted, mut has_more) = (self.topic.clone(), Ok(false), false);
        if let Some(topic) = &topic {
            self.remove_dead(topic).await?;
            converted = if self.converts { self.convert(topic).await } else { Ok(false) };
        }
        // New rows are a commit of their own: they wait for no merge, and a reader of changes can tell the two apart.
        let mut published = self.publish().await;
        if let Some(topic) = &topic {
            let (before, rewritten) = (self.accepted, self.rewrite(topic).await);
            has_more = self.tolerate(rewritten).unwrap_or(false);
            if self.accepted > before {
                published = self.publish().await;
            }
        }
        let collected = if published.is_ok() { self.collect().await } else { published };
        let (is_whole, Contents { removed, status, .. }) = (self.tolerate(collected).is_some(), &self.table.contents);
        let quiet_ms = (self.shared.config.snapshot_life + self.shared.config.upkeep_interval()).as_millis() as u64;
        let is_settled = is_whole && removed.is_empty() && began_ms >= status.changed_ms + quiet_ms;
        Ok(match (converted? || has_more, is_settled) {
            (true, _) => Ending::Behind,
            (false, true) => Ending::Settled,
            (false, false) => Ending::Waiting,
        })
    }

    /// For a failure that must not slow the conversion of the WAL down.
    fn tolerate<T>(&mut self, result: Result<T, Error>) -> Option<T> {
        match result {
            Ok(value) => return Some(value),
            Err(Error::Superseded) => {}
            Err(cause) => self.trouble = Some(cause),
        }
        None
    }

    /// Reads the table again. It fails unless this node led at that moment.
    async fn refresh(&mut self) -> Result<(), Error> {
        let mut also = vec![Range::key(LEADER_KEY)];
        also.extend(self.namespace.as_ref().map(|it| Range::key(keys::sealed(it))));
        let Table { id, contents, .. } = &mut *self.table;
        *contents = id.read(&self.shared.meta, self.namespace.as_ref(), &contents.files, also).await?;
        let leads = contents.also[0].first().is_some_and(|it| it.version == self.term.version);
        leads.then_some(()).ok_or(Error::Superseded)
    }

    fn is_sealed(&self) -> bool {
        self.table.contents.also.get(1).is_some_and(|found| !found.is_empty())
    }

    async fn commit(&self, txn: Txn) -> Result<(), Error> {
        board::commit(&self.shared.meta, self.term.fence().and(txn)).await
    }

    /// What every change of a stream topic's files starts from.
    fn while_served(topic: &Topic) -> Txn {
        Txn::new().if_absent(keys::sealed(&topic.namespace)).if_exists(keys::head(topic.log(0)))
    }

    async fn logs(&self, topic: &Topic) -> Result<Logs, Error> {
        let logs = self.shared.streams.index().topic_bounds(topic.id).await?;
        let logs: Logs = logs.into_iter().map(|(log, bounds)| (log.partition, bounds)).collect();
        if logs.is_empty() { Err(Error::Superseded) } else { Ok(logs) }
    }

    async fn save(&mut self, status: Status) -> Result<(), Error> {
        if status != self.table.contents.status {
            let id = self.table.id;
            self.commit(Txn::new().if_exists(id.mark_key()).put(id.status_key(), status.encode_to_vec())).await?;
            self.table.contents.status = status;
        }
        Ok(())
    }

    fn round_tasks(&self) -> usize {
        if self.is_failing { 1 } else { (self.shared.workers() * TASKS_PER_WORKER).min(MAX_ROUND_TASKS) }
    }

    /// A task of this topic that has yet to say what to take.
    fn task(&self, topic: &Topic, day: i32) -> Task {
        let (namespace, sends_letters) = (topic.namespace.to_string(), self.table.contents.settings.is_table());
        Task { topic: topic.id, namespace, name: topic.name.clone(), day, sends_letters, ..Task::default() }
    }

    async fn post(&mut self, topic: &Topic, task: &Task) -> Result<String, Error> {
        let id = self.term.next_task();
        self.posted.push(id.clone());
        let txn = Self::while_served(topic).and(self.table.id.change());
        self.commit(txn.put_leased(format!("{TASKS}{id}"), task.encode_to_vec(), self.term.lease)).await?;
        Ok(id)
    }

    /// A worker gives a task a limited time, and the task of one that dies goes to another.
    async fn file_of(&self, task: &str) -> Result<DataFile, Error> {
        let (key, mut changes) = (format!("{REPORTS}{task}"), self.shared.board.changes());
        loop {
            if let Some(stored) = self.shared.board.read(|board| board.get(&key).cloned()) {
                let Report { file, error } = stored.decode()?;
                return file.ok_or(Error::Failed(error));
            }
            _ = changes.changed().await;
        }
    }

    /// Lists a task's file, together with a change of the index.
    async fn accept(&mut self, topic: &Topic, task: &str, file: &DataFile, index: Txn) -> Result<(), Error> {
        let txn = Self::while_served(topic).if_exists(format!("{TASKS}{task}")).and(board::withdraw(task));
        self.commit(txn.and(index).and(self.table.id.add(file))).await?;
        self.posted.retain(|it| it != task);
        self.accepted += 1;
        Ok(())
    }

    /// The catalog in memory may be behind, so the metastore decides whether the topic is gone.
    async fn forget_topic(&self, topic: u64) -> Result<(), Error> {
        let (id, meta) = (self.table.id, &self.shared.meta);
        let if_gone = self.term.fence().if_empty(topic_prefix(LOGS_PREFIX, topic));
        if let Some(namespace) = &self.namespace {
            let (key, sealed) = (id.settings_key(namespace), keys::sealed(namespace));
            _ = meta.commit(if_gone.clone().if_absent(sealed).delete(key)).await?;
        }
        let spans = topic_prefix(keys::FILES_PREFIX, topic);
        _ = meta
            .commit(if_gone.if_exists(id.mark_key()).and(id.change()).and(id.start_dropping()).delete_prefix(spans))
            .await?;
        Ok(())
    }
}
