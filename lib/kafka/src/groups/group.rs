//! A group's members and offsets in memory, and the write that brings the metastore up to date with them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use geminga_meta::Txn;
use kafka_protocol::ResponseError;
use prost::Message;
use tokio::sync::oneshot;

use super::keys::Keys;
use super::limits::{MAX_COMMIT_BYTES, MAX_OFFSETS_BYTES};
use super::membership::{Answer, Identity, Membership};
use super::record::{GroupRecord, OffsetRecord};

/// A group without members or offsets is forgotten after this, and any other without members leaves memory.
pub const LINGER_MS: u64 = 60_000;
/// What a loaded group and an offset count for, besides their names and metadata.
const GROUP_BYTES: usize = 4 << 10;
const OFFSET_BYTES: usize = 112;
const MAX_TOPICS_FORGOTTEN_AT_ONCE: usize = 256;

/// By topic and partition.
pub type Offsets = BTreeMap<String, BTreeMap<i32, OffsetRecord>>;

pub struct Group {
    pub members: Membership<oneshot::Sender<Answer>>,
    /// How much more it may hold.
    pub room_bytes: usize,
    keys: Keys,
    offsets: Arc<Offsets>,
    offsets_bytes: usize,
    exists: bool,
    unsaved: Txn,
    unsaved_bytes: usize,
}

/// It is not conditional yet.
pub struct Write {
    pub txn: Txn,
    pub has_record: bool,
}

impl Group {
    pub fn new(keys: Keys, record: Option<GroupRecord>, offsets: Offsets, now_ms: u64) -> Self {
        Self {
            exists: record.is_some(),
            members: Membership::restore(record.unwrap_or_default().seen_at(now_ms), now_ms),
            room_bytes: 0,
            offsets_bytes: offsets.iter().map(|(topic, of)| size(&keys, topic, of.values())).sum(),
            keys,
            offsets: Arc::new(offsets),
            unsaved: Txn::new(),
            unsaved_bytes: 0,
        }
    }

    /// Whether it has a record, once what has been taken is written.
    pub fn exists(&self) -> bool {
        self.exists
    }

    pub fn bytes(&self) -> usize {
        GROUP_BYTES + self.members.bytes() + self.offsets_bytes
    }

    pub fn unsaved_bytes(&self) -> usize {
        self.unsaved_bytes
    }

    pub fn offsets(&self) -> Arc<Offsets> {
        self.offsets.clone()
    }

    pub fn describe(&self) -> Option<GroupRecord> {
        self.exists.then(|| self.members.record())
    }

    pub fn take_write(&mut self, now_ms: u64) -> Write {
        let (mut txn, record) = (std::mem::take(&mut self.unsaved), self.members.take_record(now_ms));
        if let Some(record) = &record {
            txn = txn.put(&self.keys.record, record.encode_to_vec());
            self.exists = true;
        }
        self.unsaved_bytes = 0;
        Write { txn, has_record: record.is_some() }
    }

    pub fn tick(&mut self, now_ms: u64) {
        self.members.tick(now_ms);
        let is_spent = self.members.idle_since_ms().is_some_and(|since_ms| now_ms >= since_ms + LINGER_MS);
        if self.exists && is_spent && self.offsets.is_empty() {
            self.remove(now_ms);
        }
    }

    /// Takes all of them or none. One that has not changed is not written again.
    pub fn commit(&mut self, who: &Identity, generation: i32, new: Offsets, now_ms: u64) -> Result<(), ResponseError> {
        let (mut added, mut replaced) = (0, 0);
        for (topic, partitions) in &new {
            added += size(&self.keys, topic, partitions.values());
            replaced += size(&self.keys, topic, partitions.keys().filter_map(|it| self.offsets.get(topic)?.get(it)));
        }
        let room_bytes = self.room_bytes.min(MAX_OFFSETS_BYTES.saturating_sub(self.offsets_bytes));
        if added > MAX_COMMIT_BYTES || added.saturating_sub(replaced) > room_bytes {
            return Err(ResponseError::InvalidCommitOffsetSize);
        }
        self.members.admit_commit(who, generation, now_ms)?;
        let mut txn = Txn::new();
        for (topic, partitions) in new {
            let known = Arc::make_mut(&mut self.offsets).entry(topic.clone()).or_default();
            for (partition, offset) in partitions {
                if known.get(&partition) != Some(&offset) {
                    txn = txn.put(self.keys.offset(&topic, partition), offset.encode_to_vec());
                    known.insert(partition, offset);
                }
            }
        }
        self.offsets_bytes = self.offsets_bytes + added - replaced;
        self.write(txn);
        Ok(())
    }

    /// Returns the topics that keep their offsets, because members read them.
    pub fn delete_offsets(
        &mut self,
        mut doomed: BTreeMap<String, BTreeSet<i32>>,
    ) -> Result<BTreeSet<String>, ResponseError> {
        if !self.exists {
            return Err(ResponseError::GroupIdNotFound);
        }
        let subscribed = self.members.subscribed().ok_or(ResponseError::NonEmptyGroup)?;
        let kept: BTreeSet<String> = doomed.keys().filter(|it| subscribed.contains(it.as_str())).cloned().collect();
        doomed.retain(|topic, _| !kept.contains(topic) && self.offsets.contains_key(topic));
        let sizes = doomed.iter().map(|(topic, partitions)| {
            size(&self.keys, topic, partitions.iter().filter_map(|partition| self.offsets[topic].get(partition)))
        });
        let freed: usize = sizes.sum();
        if freed > MAX_COMMIT_BYTES {
            return Err(ResponseError::InvalidCommitOffsetSize);
        }
        let (mut txn, offsets) = (Txn::new(), Arc::make_mut(&mut self.offsets));
        for (topic, partitions) in &doomed {
            for &partition in partitions {
                if offsets.get_mut(topic).and_then(|known| known.remove(&partition)).is_some() {
                    txn = txn.delete(self.keys.offset(topic, partition));
                }
            }
        }
        offsets.retain(|_, known| !known.is_empty());
        self.offsets_bytes -= freed;
        self.write(txn);
        Ok(kept)
    }

    /// The topics of which no offset is for the topic that has the name now.
    pub fn outdated_topics(&self, id_of: impl Fn(&str) -> Option<u64>) -> Vec<String> {
        let outdated = self.offsets.iter().filter(|(topic, known)| {
            let id = id_of(topic);
            known.values().all(|offset| Some(offset.topic_id) != id)
        });
        outdated.map(|(topic, _)| topic.clone()).take(MAX_TOPICS_FORGOTTEN_AT_ONCE).collect()
    }

    pub fn forget_topic(&mut self, topic: &str) {
        if let Some(known) = Arc::make_mut(&mut self.offsets).remove(topic) {
            self.offsets_bytes -= size(&self.keys, topic, known.values());
            self.write(Txn::new().delete_prefix(self.keys.topic(topic)));
        }
    }

    pub fn delete(&mut self, now_ms: u64) -> Result<(), ResponseError> {
        if !self.members.is_empty() {
            return Err(ResponseError::NonEmptyGroup);
        }
        if !self.exists {
            return Err(ResponseError::GroupIdNotFound);
        }
        self.remove(now_ms);
        Ok(())
    }

    fn remove(&mut self, now_ms: u64) {
        *self = Self::new(self.keys.clone(), None, Offsets::new(), now_ms);
        self.write(self.keys.removal());
    }

    fn write(&mut self, txn: Txn) {
        self.unsaved_bytes += txn.bytes();
        self.unsaved.ops.extend(txn.ops);
    }
}

/// At least what these offsets take in a transaction.
fn size<'a>(keys: &Keys, topic: &str, offsets: impl Iterator<Item = &'a OffsetRecord>) -> usize {
    offsets.map(|offset| OFFSET_BYTES + keys.offsets.len() + topic.len() + offset.metadata.len()).sum()
}
