//! What the admin API says of stream topics and their groups. Sizes are those of the batches as they were sent.

use std::collections::BTreeMap;
use std::iter::Sum;

use serde::{Deserialize, Serialize};

pub const STREAMS_PATH: &str = "/admin/geminga/v1/streams";

/// What some partitions hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holdings {
    pub partitions: u64,
    pub records: u64,
    pub bytes: u64,
    /// Those that the compactor has yet to put into files.
    pub wal_records: u64,
}

impl Sum for Holdings {
    fn sum<I: Iterator<Item = Self>>(each: I) -> Self {
        each.fold(Self::default(), |all, it| Self {
            partitions: all.partitions + it.partitions,
            records: all.records + it.records,
            bytes: all.bytes + it.bytes,
            wal_records: all.wal_records + it.wal_records,
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TopicRow {
    pub name: String,
    /// `objects` or `bookies`.
    pub wal: String,
    #[serde(flatten)]
    pub holdings: Holdings,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TopicReport {
    #[serde(flatten)]
    pub row: TopicRow,
    pub created_ms: u64,
    pub settings: BTreeMap<String, SettingRow>,
    pub offsets: Vec<PartitionRow>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SettingRow {
    pub value: String,
    pub is_default: bool,
    pub about: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PartitionRow {
    pub partition: u32,
    pub start_offset: u64,
    /// The offset that the next record gets.
    pub end_offset: u64,
    pub bytes: u64,
    pub wal_records: u64,
    pub last_stored_ms: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupRow {
    pub name: String,
    pub state: String,
    pub member_count: usize,
    /// The records that are kept, and lie at or after its committed offsets.
    pub lag: u64,
    /// The same for each topic on which it has an offset.
    pub topics: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupReport {
    #[serde(flatten)]
    pub row: GroupRow,
    pub assignor: String,
    pub generation: i32,
    pub members: Vec<MemberRow>,
    pub offsets: Vec<OffsetRow>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemberRow {
    pub id: String,
    pub instance: Option<String>,
    pub client_id: String,
    pub host: String,
    pub partitions: usize,
}

/// A partition on which a group has an offset, or a member, or both.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OffsetRow {
    pub topic: String,
    pub partition: u32,
    pub offset: Option<u64>,
    pub end_offset: u64,
    pub lag: Option<u64>,
    pub member: Option<String>,
}

/// Of the namespaces that a cluster serves.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Overview {
    pub topics: usize,
    #[serde(flatten)]
    pub holdings: Holdings,
    /// The groups that are furthest behind, or none if they could not be read in time.
    pub lagging: Option<Vec<LagRow>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LagRow {
    pub namespace: String,
    pub group: String,
    pub topic: String,
    pub lag: u64,
}
