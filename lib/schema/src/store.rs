//! Subjects' versions in the metastore.
//!
//! A subject is a key for each version, and a counter of the numbers that have been given out. Every change is
//! conditional on the counter, so a schema is only ever added to the history that it was checked against.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use geminga_meta::{KeyValue, Meta, Outcome, Range, Txn, numbered_key, trailing_number};
use geminga_model::{NamespaceName, TopicName};
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::definition::Definition;
use crate::{Error, Schema, Strategy};

pub(crate) const MAX_VERSIONS: usize = 1000;
/// All the versions of one subject.
const MAX_SUBJECT_BYTES: usize = 8 << 20;
/// A process holds this many histories at a time, and further requests wait.
const MAX_HISTORIES: usize = 16;

/// What has a line of versions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subject(String);

impl Subject {
    /// A partition has the schemas of its partitioned topic. As in Pulsar, the domain is not part of the name.
    pub fn of(topic: &TopicName) -> Self {
        let parent = topic.as_partition().map(|(parent, _)| parent);
        Self(format!("{}{}/", Self::namespace_prefix(topic.namespace()), parent.as_ref().unwrap_or(topic).local()))
    }

    /// Deleting the keys under this deletes the subject.
    pub fn prefix(&self) -> &str {
        &self.0
    }

    /// The same for all the subjects of a namespace.
    pub fn namespace_prefix(namespace: &NamespaceName) -> String {
        format!("schemas/{namespace}/")
    }

    fn counter(&self) -> String {
        format!("{}count", self.0)
    }

    fn versions(&self) -> String {
        format!("{}versions/", self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version {
    pub number: u64,
    pub schema: Schema,
    /// In milliseconds since 1970.
    pub created_ms: u64,
}

#[derive(Message)]
struct Record {
    #[prost(int32, tag = "1")]
    kind: i32,
    #[prost(bytes = "bytes", tag = "2")]
    data: Bytes,
    #[prost(btree_map = "string, string", tag = "3")]
    properties: BTreeMap<String, String>,
    #[prost(uint64, tag = "4")]
    created_ms: u64,
}

impl Version {
    pub fn decode(stored: &KeyValue) -> Result<Self, Error> {
        let number = trailing_number(&stored.key).ok_or_else(|| stored.corrupt("the key has no number"))?;
        let Record { kind, data, properties, created_ms } = stored.decode()?;
        let kind = kind.try_into().map_err(|cause| stored.corrupt(cause))?;
        Ok(Self { number, schema: Schema { kind, data, properties }, created_ms })
    }
}

/// A subject at one moment. Drop it soon: only a few can exist at a time.
#[derive(Clone)]
pub struct History {
    versions: Arc<[Version]>,
    counter: Option<KeyValue>,
    _turn: Arc<OwnedSemaphorePermit>,
}

impl History {
    /// Oldest first.
    pub fn versions(&self) -> &[Version] {
        &self.versions
    }

    /// The number of the version that equals a schema, apart from spelling, documentation and properties.
    pub async fn find(&self, schema: &Schema) -> Result<Option<u64>, Error> {
        if let Some(version) = self.versions.iter().find(|version| version.schema.is_verbatim(schema)) {
            return Ok(Some(version.number));
        }
        let kind = schema.kind;
        self.judge(schema, move |new, versions| {
            let mut alike = versions.iter().filter(|version| version.schema.kind == kind);
            Ok(alike.find(|it| Definition::parse(&it.schema).is_ok_and(|old| old == *new)).map(|it| it.number))
        })
        .await
    }

    /// Whether a schema is valid, and passes a strategy. Under `ALWAYS_INCOMPATIBLE` only one of the versions does.
    pub async fn check(&self, schema: &Schema, strategy: Strategy) -> Result<(), Error> {
        if strategy == Strategy::AlwaysIncompatible && self.find(schema).await?.is_some() {
            return Ok(());
        }
        self.judge(schema, move |new, versions| strategy.check(new, versions)).await
    }

    /// Parsing megabytes would hold up the other tasks of a runtime's thread.
    async fn judge<T: Send + 'static>(
        &self,
        schema: &Schema,
        judge: impl FnOnce(&Definition, &[Version]) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (history, schema) = (self.clone(), schema.clone());
        let verdict = tokio::task::spawn_blocking(move || judge(&Definition::parse(&schema)?, history.versions()));
        verdict.await.unwrap_or(Err(Error::Superseded))
    }

    fn check_room(&self, schema: &Schema) -> Result<(), Error> {
        let bytes = schema.size_bytes() + self.versions.iter().map(|it| it.schema.size_bytes()).sum::<usize>();
        if self.versions.len() >= MAX_VERSIONS || bytes > MAX_SUBJECT_BYTES {
            return Err(Error::Incompatible(format!(
                "a topic may have {MAX_VERSIONS} schema versions of {MAX_SUBJECT_BYTES} bytes in all: this one is full"
            )));
        }
        Ok(())
    }
}

/// Like the metastore, it waits for as long as that is away.
pub struct Store {
    meta: Meta,
    turns: Arc<Semaphore>,
}

impl Store {
    pub fn new(meta: Meta) -> Self {
        Self { meta, turns: Arc::new(Semaphore::new(MAX_HISTORIES)) }
    }

    pub async fn history(&self, subject: &Subject) -> Result<History, Error> {
        let turn = self.turns.clone().acquire_owned().await.expect("the semaphore is never closed");
        let stored = self.meta.scan(Range::prefix(subject.prefix())).await?;
        let (counter, versions) = (subject.counter(), subject.versions());
        let counter = stored.iter().find(|it| it.key == counter).cloned();
        let versions = stored.iter().filter(|it| it.key.starts_with(&versions)).map(Version::decode);
        Ok(History { versions: versions.collect::<Result<_, _>>()?, counter, _turn: Arc::new(turn) })
    }

    pub async fn get(&self, subject: &Subject, number: u64) -> Result<Option<Version>, Error> {
        self.meta.get(&numbered_key(&subject.versions(), number)).await?.as_ref().map(Version::decode).transpose()
    }

    pub async fn latest(&self, subject: &Subject) -> Result<Option<Version>, Error> {
        let numbers = self.meta.scan(Range::prefix(subject.versions()).keys_only()).await?;
        match numbers.last().and_then(|last| trailing_number(&last.key)) {
            Some(number) => self.get(subject, number).await,
            None => Ok(None),
        }
    }

    /// The number of the version that equals a schema, which is added if there is none and the strategy allows it.
    pub async fn register(
        &self,
        subject: &Subject,
        schema: &Schema,
        strategy: Strategy,
        guard: &Txn,
        now_ms: u64,
    ) -> Result<u64, Error> {
        let Schema { kind, data, properties } = schema.clone();
        let record = Bytes::from(Record { kind: kind.number(), data, properties, created_ms: now_ms }.encode_to_vec());
        loop {
            let history = self.history(subject).await?;
            if let Some(number) = history.find(schema).await? {
                return Ok(number);
            }
            history.check(schema, strategy).await?;
            history.check_room(schema)?;
            let add = |number| Txn::new().put(numbered_key(&subject.versions(), number), record.clone());
            if let Some(number) = self.take_number(subject, guard, history.counter, add).await? {
                return Ok(number);
            }
        }
    }

    /// Deletes every version. That uses up a number, which is returned; later versions go on from there.
    pub async fn delete(&self, subject: &Subject, guard: &Txn) -> Result<u64, Error> {
        loop {
            let clear = |_| Txn::new().delete_prefix(subject.versions());
            if let Some(number) =
                self.take_number(subject, guard, self.meta.get(&subject.counter()).await?, clear).await?
            {
                return Ok(number);
            }
        }
    }

    /// Commits a change with the next number. `None` if the subject has changed since `counter` was read.
    async fn take_number(
        &self,
        subject: &Subject,
        guard: &Txn,
        counter: Option<KeyValue>,
        change: impl FnOnce(u64) -> Txn,
    ) -> Result<Option<u64>, Error> {
        let (number, version) = match counter {
            Some(stored) => (stored.counter().ok_or_else(|| stored.corrupt("it is not a counter"))?, stored.version),
            None => (0, 0),
        };
        let txn = guard.clone().if_version(subject.counter(), version);
        match self.meta.commit(txn.advance(subject.counter(), 1).and(change(number))).await? {
            Outcome::Committed(_) => Ok(Some(number)),
            Outcome::Conflict { condition, .. } if condition < guard.conditions.len() => Err(Error::Superseded),
            Outcome::Conflict { .. } => Ok(None),
        }
    }
}
