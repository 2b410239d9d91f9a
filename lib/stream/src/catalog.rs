//! Stream topics' records: made, changed and deleted in the metastore, and mirrored in memory.

use std::collections::BTreeMap;
use std::ops::Range as Numbers;
use std::sync::Arc;

use bytes::Bytes;
use geminga_meta::logs::{LOGS_PREFIX, PRODUCERS_PREFIX, SPANS_PREFIX, topic_prefix};
use geminga_meta::{ID_COUNTER_KEY, KeyValue, Meta, Mirror, Outcome, Range, Revision, Txn, Version, trailing_number};
use geminga_model::{ClusterNumber, NamespaceName};
use prost::Message;
use tokio::sync::watch;

use crate::{Error, LogId, Settings, keys, now_ms};

pub const MAX_PARTITIONS: u32 = 20_000;
const MAX_NAME_BYTES: usize = 249;

/// Kafka's rule for a topic's name.
pub fn check_name(name: &str) -> Result<(), Error> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    if is_plain && name.len() <= MAX_NAME_BYTES && !matches!(name, "" | "." | "..") {
        return Ok(());
    }
    let name = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
    Err(Error::Invalid(format!("a topic's name is 1 to {MAX_NAME_BYTES} letters, digits and . _ -, not {name:?}")))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    /// From the cluster's id counter, so it is never used again. A migration keeps it.
    pub id: u64,
    pub namespace: NamespaceName,
    pub name: String,
    pub partitions: u32,
    pub settings: Settings,
    pub created_ms: u64,
    /// A producer with a lower id may have begun on an earlier topic of this name.
    pub unsure_below: u64,
    pub version: Version,
}

#[derive(Message)]
struct Record {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint32, tag = "2")]
    partitions: u32,
    #[prost(btree_map = "string, string", tag = "3")]
    settings: BTreeMap<String, String>,
    #[prost(uint64, tag = "4")]
    created_ms: u64,
    #[prost(uint64, tag = "5")]
    unsure_below: u64,
}

impl Topic {
    pub fn key(&self) -> String {
        keys::topic(&self.namespace, &self.name)
    }

    pub fn log(&self, partition: u32) -> LogId {
        LogId { topic: self.id, partition }
    }

    pub fn logs(&self) -> impl Iterator<Item = LogId> + '_ {
        (0..self.partitions).map(|partition| self.log(partition))
    }

    pub fn decode(stored: &KeyValue) -> Result<Self, geminga_meta::Error> {
        let Record { id, partitions, settings, created_ms, unsure_below } = stored.decode()?;
        let names = stored.key.strip_prefix(keys::TOPICS_PREFIX).and_then(|names| names.rsplit_once('/'));
        let (namespace, name) = names.ok_or_else(|| stored.corrupt("its key names no topic"))?;
        let (namespace, name) = (namespace.parse().map_err(|cause| stored.corrupt(cause))?, name.to_owned());
        let (settings, version) = (Settings(settings), stored.version);
        Ok(Self { id, namespace, name, partitions, settings, created_ms, unsure_below, version })
    }

    pub fn encode(&self) -> Vec<u8> {
        let Self { id, partitions, created_ms, unsure_below, .. } = *self;
        Record { id, partitions, settings: self.settings.0.clone(), created_ms, unsure_below }.encode_to_vec()
    }

    /// Removes its record and its logs. The collector and the compactor then free what they referred to.
    pub fn removal(&self) -> Txn {
        let prefixes = [LOGS_PREFIX, SPANS_PREFIX, PRODUCERS_PREFIX].map(|prefix| topic_prefix(prefix, self.id));
        prefixes.into_iter().fold(Txn::new().delete(self.key()), Txn::delete_prefix)
    }

    /// Its record, and empty logs for these partitions.
    fn with_logs(&self, partitions: Numbers<u32>) -> Txn {
        let record = Txn::new().put(self.key(), self.encode());
        partitions.fold(record, |txn, partition| txn.put(keys::head(self.log(partition)), Bytes::new()))
    }
}

/// Cheap to clone. A change made through it shows in it by the time that the call returns.
///
/// Each change takes a `guard`, which is committed with it. If a condition of that fails, so does the change, with
/// [`Error::Superseded`].
#[derive(Clone)]
pub struct Catalog {
    meta: Meta,
    topics: Mirror<Arc<Topic>>,
}

impl Catalog {
    pub async fn start(meta: &Meta) -> Result<Self, Error> {
        let topics = Mirror::start(meta, keys::TOPICS_PREFIX, |stored| Topic::decode(stored).map(Arc::new)).await?;
        Ok(Self { meta: meta.clone(), topics })
    }

    /// From memory, which may trail a change made through another broker.
    pub fn get(&self, namespace: &NamespaceName, name: &str) -> Option<Arc<Topic>> {
        self.topics.read(|topics| topics.get(&keys::topic(namespace, name)).cloned())
    }

    /// As [`Self::get`], but it catches up before it says that there is none.
    pub async fn find(&self, namespace: &NamespaceName, name: &str) -> Option<Arc<Topic>> {
        if let Some(topic) = self.get(namespace, name) {
            return Some(topic);
        }
        self.catch_up().await;
        self.get(namespace, name)
    }

    /// In the order of their names.
    pub fn list(&self, namespace: &NamespaceName) -> Vec<Arc<Topic>> {
        let Range { start, end, .. } = Range::prefix(keys::topics(namespace));
        self.topics.read(|topics| topics.range(start..end).map(|(_, topic)| topic.clone()).collect())
    }

    pub fn all(&self) -> Vec<Arc<Topic>> {
        self.topics.read(|topics| topics.values().cloned().collect())
    }

    pub fn changes(&self) -> watch::Receiver<Revision> {
        self.topics.changes()
    }

    pub async fn catch_up(&self) {
        self.topics.catch_up().await;
    }

    pub async fn create(
        &self,
        namespace: &NamespaceName,
        name: &str,
        partitions: u32,
        settings: Settings,
        guard: Txn,
    ) -> Result<Arc<Topic>, Error> {
        check_name(name)?;
        check_partitions(partitions)?;
        let id = next_id(&self.meta).await?;
        let deletion = self.meta.scan(Range::prefix(keys::deletion(namespace, name))).await?.pop();
        let mut topic = Topic {
            id,
            namespace: namespace.clone(),
            name: name.to_owned(),
            partitions,
            settings,
            created_ms: now_ms(),
            unsure_below: deletion.and_then(|it| trailing_number(&it.key)).unwrap_or(0),
            version: 0,
        };
        topic.version = self.commit(&topic, guard, topic.with_logs(0..partitions)).await?.ok_or(Error::Exists)?;
        Ok(Arc::new(topic))
    }

    /// `edit` may change the settings and raise the number of partitions. It runs again if another change got in first.
    pub async fn update(
        &self,
        namespace: &NamespaceName,
        name: &str,
        guard: Txn,
        mut edit: impl FnMut(&mut Settings, &mut u32) -> Result<(), Error>,
    ) -> Result<Arc<Topic>, Error> {
        loop {
            let mut topic = self.fetch(namespace, name).await?;
            let before = topic.partitions;
            edit(&mut topic.settings, &mut topic.partitions)?;
            check_partitions(topic.partitions)?;
            if topic.partitions < before {
                return Err(Error::Invalid(format!("the topic has {before} partitions, and cannot lose any")));
            }
            if let Some(version) = self.commit(&topic, guard.clone(), topic.with_logs(before..topic.partitions)).await?
            {
                return Ok(Arc::new(Topic { version, ..topic }));
            }
        }
    }

    /// Returns the topic as it was.
    pub async fn delete(&self, namespace: &NamespaceName, name: &str, guard: Txn) -> Result<Topic, Error> {
        loop {
            let topic = self.fetch(namespace, name).await?;
            let txn = topic.removal().delete_prefix(keys::deletion(namespace, name));
            let txn =
                txn.advance(ID_COUNTER_KEY, ClusterNumber::COUNT).put_numbered(keys::deletion(namespace, name), "");
            if self.commit(&topic, guard.clone(), txn).await?.is_some() {
                return Ok(topic);
            }
        }
    }

    async fn fetch(&self, namespace: &NamespaceName, name: &str) -> Result<Topic, Error> {
        check_name(name).map_err(|_| Error::NotFound)?;
        Ok(Topic::decode(&self.meta.get(&keys::topic(namespace, name)).await?.ok_or(Error::NotFound)?)?)
    }

    /// The topic's new version, or none if it no longer has the old one.
    async fn commit(&self, topic: &Topic, guard: Txn, change: Txn) -> Result<Option<Version>, Error> {
        let own = Txn::new().if_absent(keys::sealed(&topic.namespace)).if_version(topic.key(), topic.version);
        let outcome = self.meta.commit(own.and(guard).and(change)).await?;
        self.catch_up().await;
        match outcome {
            Outcome::Committed(committed) => Ok(Some(committed.revision)),
            Outcome::Conflict { condition: 0, .. } => Err(Error::Sealed),
            Outcome::Conflict { condition: 1, .. } => Ok(None),
            Outcome::Conflict { .. } => Err(Error::Superseded),
        }
    }
}

/// For a topic or a producer. It carries the cluster's number, so no other cluster has it.
pub(crate) async fn next_id(meta: &Meta) -> Result<u64, Error> {
    let outcome = meta.commit(Txn::new().advance(ID_COUNTER_KEY, ClusterNumber::COUNT)).await?;
    Ok(outcome.committed().ok_or(Error::Superseded)?.number)
}

fn check_partitions(partitions: u32) -> Result<(), Error> {
    match partitions {
        1..=MAX_PARTITIONS => Ok(()),
        _ => Err(Error::Invalid(format!("a topic has 1 to {MAX_PARTITIONS} partitions, not {partitions}"))),
    }
}
