//! A topic's place in its table, the names of its files there, and the table's columns.

use geminga_lake::table::TableId;
use geminga_lake::{Decoders, TableSchema};
use geminga_meta::{Error, Meta, Range, Txn};
use geminga_model::{SegmentId, TopicName};
use geminga_schema::{Store, Subject};

use crate::rows;

const SUFFIX: &str = ".parquet";

/// The table that a topic has, or shares with the other partitions.
pub struct Table {
    pub id: TableId,
    /// The partitioned topic, or else the topic itself.
    pub whole: TopicName,
    pub partition: Option<u32>,
}

impl Table {
    pub fn of(topic: &TopicName) -> Self {
        let (whole, partition) = topic.as_partition().map_or((topic.clone(), None), |(whole, it)| (whole, Some(it)));
        Self { id: TableId::pulsar(whole.namespace(), whole.local()), whole, partition }
    }

    /// What the names of the topic's files start with.
    pub fn folder(&self) -> String {
        self.partition.map_or("all/".into(), |index| format!("{index}/"))
    }

    /// `attempt` must never have been used for this segment.
    pub fn file_name(&self, segment: SegmentId, first_entry: u64, attempt: u64) -> String {
        format!("{}{}-{first_entry}-{attempt:016x}{SUFFIX}", self.folder(), segment.0)
    }

    /// The topic's files that the table lists.
    pub async fn listed(&self, meta: &Meta) -> Result<Vec<String>, Error> {
        let start = self.id.file_key("").len();
        let stored = meta.scan(Range::prefix(self.id.file_key(&self.folder())).keys_only()).await?;
        Ok(stored.iter().map(|it| it.key[start..].to_owned()).collect())
    }

    /// Gives the table the columns of every version of the topic's schema, durably.
    pub async fn columns(&self, meta: &Meta, guard: &Txn) -> Result<(TableSchema, Decoders), geminga_lake::Error> {
        let retry = |cause: &dyn std::error::Error| geminga_lake::Error::Retry(cause.to_string());
        let history = Store::new(meta.clone()).history(&Subject::of(&self.whole)).await.map_err(|it| retry(&it))?;
        loop {
            let (stored, version) = self.id.schema(meta).await.map_err(|it| retry(&it))?;
            let (mut schema, mut decoders) =
                (if version == 0 { rows::columns() } else { stored.clone() }, Decoders::default());
            for it in history.versions() {
                decoders.add_version(it.number as i64, &it.schema, &mut schema);
            }
            // Committed even if they are the same, to learn that the table is not being dropped.
            let txn = guard.clone().and(self.id.set_schema(&schema, version));
            let outcome = meta.commit(txn).await.map_err(|it| retry(&it))?;
            if outcome.committed().is_some() {
                return Ok((schema, decoders));
            } else if self.id.schema(meta).await.map_err(|it| retry(&it))?.1 == version {
                let why = "the topic is changing, or the table of an earlier one of its name has yet to be deleted";
                return Err(geminga_lake::Error::Retry(why.into()));
            }
        }
    }

    /// For the transaction that deletes the whole topic. It is empty if there is no trace of a table.
    pub async fn deletion(&self, meta: &Meta) -> Result<Txn, Error> {
        let (id, namespace) = (self.id, self.whole.namespace());
        let traces = meta.read(vec![Range::key(id.mark_key()), Range::key(id.settings_key(namespace))]).await?.ranges;
        Ok(if traces.iter().all(Vec::is_empty) { Txn::new() } else { id.drop_table(namespace) })
    }
}

pub fn segment_of(name: &str) -> Option<SegmentId> {
    name.split_once('/')?.1.split_once('-')?.0.parse().ok().map(SegmentId)
}

/// What the names of a file and of all its copies start with, and no others.
pub fn origin(name: &str) -> &str {
    name.split(['_', '.']).next().unwrap_or(name)
}

/// A name is never used twice in a table, and a file may come back to a cluster that has deleted it.
pub fn copy_name(name: &str, migration: u64) -> String {
    format!("{}_{migration:x}{SUFFIX}", origin(name))
}
