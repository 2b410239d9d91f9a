//! A table's keys in the metastore, and the transactions with which a source changes its list of files.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use geminga_meta::{COLLECTION_PAUSED_KEY, Error, KeyValue, Meta, Range, Txn, Version};
use geminga_model::{ClusterId, NamespaceName};
use prost::Message;

use super::{DataFile, Files, Removed, Settings, Status};
use crate::TableSchema;

/// Holds [`Settings`], by namespace. It is all that a migration has to copy.
pub const SETTINGS_PREFIX: &str = "tables/settings/";
/// Has a key for each table that may have objects, which every change of the table writes again.
pub const MARKS_PREFIX: &str = "tables/marks/";
const FILES_PER_READ: usize = 1000;

pub fn settings_prefix(namespace: &NamespaceName) -> String {
    format!("{SETTINGS_PREFIX}{namespace}/")
}

/// Names the files of one topic, whether or not any format is enabled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TableId {
    Stream(u64),
    /// A hash of the topic's name.
    Pulsar(u128),
}

/// A table as of one revision.
#[derive(Clone, Default)]
pub struct Contents {
    pub settings: Settings,
    pub schema: TableSchema,
    pub files: Files,
    pub removed: BTreeMap<String, Removed>,
    pub status: Status,
    pub is_dropping: bool,
    pub is_collection_paused: bool,
    /// What the reader's own ranges had.
    pub also: Vec<Vec<KeyValue>>,
}

impl fmt::Display for TableId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stream(id) => write!(f, "stream-{id:014x}"),
            Self::Pulsar(hash) => write!(f, "pulsar-{hash:032x}"),
        }
    }
}

impl TableId {
    pub fn stream(id: u64) -> Self {
        Self::Stream(id)
    }

    /// All partitions of a topic share a table, so `name` is without `-partition-N`.
    pub fn pulsar(namespace: &NamespaceName, name: &str) -> Self {
        let digest = ring::digest::digest(&ring::digest::SHA256, format!("{namespace}/{name}").as_bytes());
        Self::Pulsar(digest.as_ref()[..16].iter().fold(0, |hash, &byte| (hash << 8) | u128::from(byte)))
    }

    /// The id in which a key or a folder ends.
    pub fn at_end_of(path: &str) -> Option<Self> {
        match path.rsplit('/').next()?.split_once('-')? {
            ("stream", id) => u64::from_str_radix(id, 16).ok().map(Self::Stream),
            ("pulsar", hash) => u128::from_str_radix(hash, 16).ok().map(Self::Pulsar),
            _ => None,
        }
    }

    /// The folder of all a cluster's tables.
    pub fn root(cluster: ClusterId) -> String {
        format!("{cluster}/tables")
    }

    pub fn folder(self, cluster: ClusterId) -> String {
        format!("{}/{self}", Self::root(cluster))
    }

    /// The object of a [`DataFile`].
    pub fn object(self, cluster: ClusterId, name: &str) -> String {
        format!("{}/data/{name}", self.folder(cluster))
    }

    pub fn settings_key(self, namespace: &NamespaceName) -> String {
        format!("{}{self}", settings_prefix(namespace))
    }

    pub fn mark_key(self) -> String {
        format!("{MARKS_PREFIX}{self}")
    }

    pub fn status_key(self) -> String {
        self.key("status")
    }

    pub fn file_key(self, name: &str) -> String {
        self.key("files/") + name
    }

    pub fn removed_key(self, name: &str) -> String {
        self.key("removed/") + name
    }

    fn key(self, rest: &str) -> String {
        format!("tables/of/{self}/{rest}")
    }

    /// What every change starts from: it tells the leader, and conflicts while the table is being dropped.
    pub fn change(self) -> Txn {
        Txn::new().if_absent(self.key("dropping")).put(self.mark_key(), Vec::new())
    }

    /// The table's columns must already include the file's.
    #[allow(clippy::should_implement_trait, reason = "it is the opposite of `remove`, and no sum")]
    pub fn add(self, file: &DataFile) -> Txn {
        self.change().if_absent(self.removed_key(&file.name)).put(self.file_key(&file.name), file.encode_to_vec())
    }

    /// Has the file deleted once no snapshot has it. It need not have been added, and must never be again.
    pub fn remove(self, name: &str) -> Txn {
        self.change().delete(self.file_key(name)).put(self.removed_key(name), Vec::new())
    }

    pub fn set_schema(self, schema: &TableSchema, version: Version) -> Txn {
        let encoded = serde_json::to_vec(schema).expect("columns are plain data");
        self.change().if_version(self.key("schema"), version).put(self.key("schema"), encoded)
    }

    /// Has the leader delete the whole folder, and then every key.
    pub fn drop_table(self, namespace: &NamespaceName) -> Txn {
        self.start_dropping().delete(self.settings_key(namespace))
    }

    /// The same, for a table that has no settings.
    pub fn start_dropping(self) -> Txn {
        Txn::new().put(self.key("dropping"), Vec::new()).put(self.mark_key(), Vec::new())
    }

    /// For the leader, once the folder is empty.
    pub fn finish_dropping(self) -> Txn {
        Txn::new().if_exists(self.key("dropping")).delete_prefix(self.key("")).delete(self.mark_key())
    }

    pub async fn is_dropping(self, meta: &Meta) -> Result<bool, Error> {
        Ok(meta.get(&self.key("dropping")).await?.is_some())
    }

    /// The columns, and the version to give to [`Self::set_schema`].
    pub async fn schema(self, meta: &Meta) -> Result<(TableSchema, Version), Error> {
        let stored = meta.get(&self.key("schema")).await?;
        Ok((decode_schema(stored.as_ref())?, stored.map_or(0, |it| it.version)))
    }

    pub async fn status(self, meta: &Meta) -> Result<Status, Error> {
        decode_or_default(meta.get(&self.status_key()).await?.as_ref())
    }

    /// The files that are listed.
    pub async fn file_names(self, meta: &Meta) -> Result<BTreeSet<String>, Error> {
        self.names(meta, &[self.file_key("")]).await
    }

    /// Those, and the ones that await deletion.
    pub async fn known_names(self, meta: &Meta) -> Result<BTreeSet<String>, Error> {
        self.names(meta, &[self.file_key(""), self.removed_key("")]).await
    }

    async fn names(self, meta: &Meta, prefixes: &[String]) -> Result<BTreeSet<String>, Error> {
        let read = meta.read(prefixes.iter().map(|it| Range::prefix(it).keys_only()).collect()).await?;
        let lists = prefixes.iter().zip(&read.ranges);
        Ok(lists.flat_map(|(prefix, list)| list.iter().map(|it| it.key[prefix.len()..].to_owned())).collect())
    }

    /// Reads the table, and `also` at the same revision. Only the files that are not `known` are fetched.
    pub async fn read(
        self,
        meta: &Meta,
        namespace: Option<&NamespaceName>,
        known: &Files,
        also: Vec<Range>,
    ) -> Result<Contents, Error> {
        let (listed, removed) = (self.file_key(""), self.removed_key(""));
        // Without a namespace, any key that is never written will do.
        let settings = namespace.map_or_else(|| self.key("none"), |it| self.settings_key(it));
        let single =
            [settings, self.key("schema"), self.status_key(), self.key("dropping"), COLLECTION_PAUSED_KEY.into()];
        let mut ranges = Vec::from(single.map(Range::key));
        ranges.extend([Range::prefix(&listed).keys_only(), Range::prefix(&removed)]);
        let own = ranges.len();
        ranges.extend(also);
        'again: loop {
            let mut read = meta.read(ranges.clone()).await?.ranges;
            let (mut files, mut lacking) = (Files::new(), Vec::new());
            for stored in &read[5] {
                match known.get(&stored.key[listed.len()..]) {
                    Some(file) => drop(files.insert(file.name.clone(), file.clone())),
                    None => lacking.push(Range::key(&stored.key)),
                }
            }
            for page in lacking.chunks(FILES_PER_READ) {
                for found in meta.read(page.to_vec()).await?.ranges {
                    let Some(stored) = found.first() else { continue 'again };
                    files.insert(stored.key[listed.len()..].to_owned(), Arc::new(stored.decode()?));
                }
            }
            let gone = read[6].iter().map(|it| Ok((it.key[removed.len()..].to_owned(), it.decode()?)));
            return Ok(Contents {
                settings: decode_or_default(read[0].first())?,
                schema: decode_schema(read[1].first())?,
                status: decode_or_default(read[2].first())?,
                is_dropping: !read[3].is_empty(),
                is_collection_paused: !read[4].is_empty(),
                removed: gone.collect::<Result<_, Error>>()?,
                files,
                also: read.split_off(own),
            });
        }
    }
}

fn decode_or_default<M: Message + Default>(stored: Option<&KeyValue>) -> Result<M, Error> {
    stored.map_or_else(|| Ok(M::default()), KeyValue::decode)
}

fn decode_schema(stored: Option<&KeyValue>) -> Result<TableSchema, Error> {
    let Some(stored) = stored else { return Ok(TableSchema::default()) };
    serde_json::from_slice(&stored.value).map_err(|cause| stored.corrupt(cause))
}
