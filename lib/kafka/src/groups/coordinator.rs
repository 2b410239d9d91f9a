//! The task of one loaded group. It applies requests, stores what they changed, and only then answers them.
//!
//! In any doubt it ends, which tells each waiting client to find the coordinator again. The next task reads the group anew.

use std::sync::Arc;
use std::time::Duration;

use geminga_meta::{Outcome, Range, Txn, Version};
use kafka_protocol::ResponseError;
use tokio::sync::mpsc;

use super::group::{Group, LINGER_MS, Offsets, Write};
use super::keys::Keys;
use super::limits::{BATCH_BYTES, MAX_GROUPS_PER_NAMESPACE, MAX_QUEUED_REQUESTS};
use super::listing;
use super::loaded::{Kind, Letter, Name, Reply, Shared};

const METASTORE_TIMEOUT: Duration = Duration::from_secs(10);
/// For how long heartbeats are answered without asking whether the group has gone elsewhere.
const TRUST_MS: u64 = 5_000;
/// How often it asks that while a join or a sync waits.
const WAITERS_TRUST_MS: u64 = 1_000;
const TIDY_INTERVAL_MS: u64 = 60_000;

#[derive(Debug, thiserror::Error)]
pub enum Stop {
    #[error("another broker has taken it, or its namespace is being moved")]
    Fenced,
    #[error("the metastore does not answer")]
    Silence,
    #[error(transparent)]
    Metastore(#[from] geminga_meta::Error),
}

/// Bounds a wait for the metastore.
pub async fn in_time<T>(work: impl Future<Output = T>) -> Result<T, Stop> {
    tokio::time::timeout(METASTORE_TIMEOUT, work).await.map_err(|_| Stop::Silence)
}

pub async fn run(shared: Arc<Shared>, name: Name, mut letters: mpsc::Receiver<Letter>) {
    let served = async { in_time(Coordinator::load(&shared, &name)).await??.serve(&mut letters).await };
    if let Err(stop) = served.await {
        shared.close(&name);
        let Name { namespace, group } = name;
        match stop {
            Stop::Fenced => tracing::debug!("giving up the consumer group {group:?} of {namespace}: {stop}"),
            _ => tracing::warn!("giving up the consumer group {group:?} of {namespace}: {stop}"),
        }
    }
}

struct Coordinator<'a> {
    shared: &'a Shared,
    name: &'a Name,
    keys: Keys,
    group: Group,
    /// Of the record, as this task last wrote it.
    version: Version,
    held_bytes: usize,
    /// The namespace has been found to have room for this group.
    may_be_created: bool,
    proven_ms: u64,
    asked_ms: u64,
    tidied_ms: u64,
}

impl Drop for Coordinator<'_> {
    fn drop(&mut self) {
        self.shared.hold(&self.name.namespace, self.held_bytes, 0);
    }
}

impl<'a> Coordinator<'a> {
    async fn load(shared: &'a Shared, name: &'a Name) -> Result<Self, Stop> {
        let (meta, keys) = (&shared.meta, Keys::new(&name.namespace, &name.group));
        let (record, version, offsets) = match meta.get(&keys.record).await? {
            None => (None, 0, Offsets::new()),
            Some(stored) => {
                let record = stored.decode()?;
                // The offsets are read once nobody else can change them.
                let claim = meta.commit(keys.fence(stored.version).put(&keys.record, stored.value)).await?;
                let version = claim.committed().ok_or(Stop::Fenced)?.revision;
                (Some(record), version, listing::read_offsets(meta, &keys).await?)
            }
        };
        let now_ms = shared.clock.now_ms();
        let group = Group::new(keys.clone(), record, offsets, now_ms);
        let (held_bytes, may_be_created, proven_ms, asked_ms, tidied_ms) = (0, false, 0, now_ms, 0);
        Ok(Self { shared, name, keys, group, version, held_bytes, may_be_created, proven_ms, asked_ms, tidied_ms })
    }

    async fn serve(mut self, letters: &mut mpsc::Receiver<Letter>) -> Result<(), Stop> {
        loop {
            let mut letter = tokio::time::timeout(self.time_to_next_tick(), letters.recv()).await.unwrap_or(None);
            let now_ms = self.now_ms();
            let mut needs_proof = self.group.members.has_waiters() && now_ms >= self.proven_ms + WAITERS_TRUST_MS;
            let mut replies = Vec::new();
            while let Some(next) = letter {
                let is_trusted = next.kind == Kind::Heartbeat && now_ms < self.proven_ms + TRUST_MS;
                let reply = self.apply(next).await?;
                needs_proof |= reply.is_refusal || !is_trusted;
                replies.push(reply);
                let is_full = self.group.unsaved_bytes() >= BATCH_BYTES || replies.len() >= MAX_QUEUED_REQUESTS;
                letter = if is_full { None } else { letters.try_recv().ok() };
            }
            // Heartbeats that waited behind a slow write count before any session ends.
            if letters.is_empty() || now_ms >= self.tidied_ms + TIDY_INTERVAL_MS {
                self.tick().await?;
            }
            in_time(self.save(needs_proof)).await??;
            for (waiter, answer) in self.group.members.take_answers() {
                drop(waiter.send(answer));
            }
            replies.into_iter().for_each(|reply| (reply.send)());
            self.account();
            if self.is_idle() && self.shared.close_if_idle(self.name, letters) {
                return Ok(());
            }
        }
    }

    async fn apply(&mut self, letter: Letter) -> Result<Reply, Stop> {
        if letter.kind == Kind::Creating && !self.group.exists() && !self.may_be_created {
            let Name { namespace, group } = self.name;
            if in_time(listing::names(&self.shared.meta, namespace)).await??.len() >= MAX_GROUPS_PER_NAMESPACE {
                tracing::warn!("refusing the consumer group {group:?}: {namespace} has {MAX_GROUPS_PER_NAMESPACE}");
                return Ok((letter.act)(Err(ResponseError::PolicyViolation)));
            }
            self.may_be_created = true;
        }
        if letter.kind != Kind::Heartbeat {
            self.account();
        }
        self.asked_ms = self.now_ms();
        Ok((letter.act)(Ok((&mut self.group, self.asked_ms))))
    }

    async fn tick(&mut self) -> Result<(), Stop> {
        let now_ms = self.now_ms();
        self.group.tick(now_ms);
        if now_ms >= self.tidied_ms + TIDY_INTERVAL_MS {
            self.tidied_ms = now_ms;
            let (catalog, namespace) = (&self.shared.catalog, &self.name.namespace);
            let id_of = |topic: &str| catalog.get(namespace, topic).map(|topic| topic.id);
            if !self.group.outdated_topics(id_of).is_empty() {
                in_time(catalog.catch_up()).await?;
                for topic in self.group.outdated_topics(id_of) {
                    self.group.forget_topic(&topic);
                }
            }
        }
        Ok(())
    }

    /// With nothing to write, `needs_proof` still has it check that it could.
    async fn save(&mut self, needs_proof: bool) -> Result<(), Stop> {
        let now_ms = self.now_ms();
        let Write { txn, has_record } = self.group.take_write(now_ms);
        if txn != Txn::new() {
            match self.shared.meta.commit(self.keys.fence(self.version).and(txn)).await? {
                Outcome::Conflict { .. } => return Err(Stop::Fenced),
                Outcome::Committed(committed) if has_record => self.version = committed.revision,
                Outcome::Committed(_) if !self.group.exists() => (self.version, self.may_be_created) = (0, false),
                Outcome::Committed(_) => {}
            }
        } else if needs_proof {
            let ranges = [&self.keys.sealed, &self.keys.record].map(|key| Range::key(key).keys_only());
            let found = self.shared.meta.read(ranges.into()).await?.ranges;
            if !found.iter().map(|keys| keys.first().map_or(0, |key| key.version)).eq([0, self.version]) {
                return Err(Stop::Fenced);
            }
        } else {
            return Ok(());
        }
        self.proven_ms = now_ms;
        Ok(())
    }

    fn account(&mut self) {
        let bytes = self.group.bytes();
        let before = std::mem::replace(&mut self.held_bytes, bytes);
        self.group.room_bytes = self.shared.hold(&self.name.namespace, before, bytes);
    }

    fn is_idle(&self) -> bool {
        let is_worth_keeping =
            self.group.exists() && self.group.room_bytes > 0 && self.now_ms() < self.asked_ms + 2 * LINGER_MS;
        self.group.members.idle_since_ms().is_some() && !is_worth_keeping
    }

    fn time_to_next_tick(&self) -> Duration {
        let now_ms = self.now_ms();
        let longest_ms = if self.group.members.has_waiters() { WAITERS_TRUST_MS } else { TIDY_INTERVAL_MS };
        let due_ms = self.group.members.next_tick_ms(now_ms).unwrap_or(u64::MAX);
        Duration::from_millis(due_ms.saturating_sub(now_ms).clamp(1, longest_ms))
    }

    fn now_ms(&self) -> u64 {
        self.shared.clock.now_ms()
    }
}
