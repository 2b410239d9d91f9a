//! What the metastore holds of a table. Fields are only ever added.

use std::str::FromStr;

use prost::Message;

use crate::{Bound, Summary};

const DAY_MS: u64 = 86_400_000;
/// A file's record has statistics for this many columns: the first.
const MAX_STATISTICS: usize = 100;

/// The partition of what was stored at this time, in days since 1970.
pub fn day_of(stored_ms: u64) -> i32 {
    /// The last day of the year 9999.
    const LAST_DAY: u64 = 2_932_896;
    (stored_ms / DAY_MS).min(LAST_DAY) as i32
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Iceberg,
    Delta,
}

impl Format {
    pub const ALL: [Self; 2] = [Self::Iceberg, Self::Delta];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Iceberg => "iceberg",
            Self::Delta => "delta",
        }
    }
}

impl FromStr for Format {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|format| format.as_str() == text);
        found.ok_or_else(|| format!("the format {text:.100?} is not known: use iceberg or delta"))
    }
}

/// What the user has asked for. A format that is on and then off is `Some(false)`, and is kept empty.
#[derive(Clone, PartialEq, Eq, Message)]
pub struct Settings {
    /// The topic's, within its namespace.
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bool, optional, tag = "2")]
    pub iceberg: Option<bool>,
    #[prost(bool, optional, tag = "3")]
    pub delta: Option<bool>,
}

impl Settings {
    pub fn has(&self, format: Format) -> bool {
        Some(true) == if format == Format::Iceberg { self.iceberg } else { self.delta }
    }

    pub fn set(&mut self, format: Format, is_on: bool) {
        *(if format == Format::Iceberg { &mut self.iceberg } else { &mut self.delta }) = Some(is_on);
    }

    pub fn formats(&self) -> impl Iterator<Item = Format> {
        Format::ALL.into_iter().filter(|&format| self.has(format))
    }

    pub fn is_table(&self) -> bool {
        self.formats().next().is_some()
    }
}

/// A Parquet file that belongs in the table. Its record never changes.
#[derive(Clone, PartialEq, Message)]
pub struct DataFile {
    /// Within the table's `data/`.
    #[prost(string, tag = "1")]
    pub name: String,
    /// The `_date` of all its rows.
    #[prost(int32, tag = "2")]
    pub day: i32,
    #[prost(uint64, tag = "3")]
    pub rows: u64,
    #[prost(uint64, tag = "4")]
    pub bytes: u64,
    #[prost(message, repeated, tag = "5")]
    pub(super) columns: Vec<Statistics>,
    /// Its rows came from other files of the table.
    #[prost(bool, tag = "6")]
    pub is_rewrite: bool,
    /// This field and those after it are for stream topics.
    #[prost(message, repeated, tag = "7")]
    pub parts: Vec<Part>,
    /// When its first and its last rows were stored.
    #[prost(uint64, tag = "8")]
    pub first_stored_ms: u64,
    #[prost(uint64, tag = "9")]
    pub last_stored_ms: u64,
    /// Some rows could not be decoded, and no dead letter says so, since the topic was no table.
    #[prost(bool, tag = "10")]
    pub owes_letters: bool,
    /// How many columns it has at all depths, or 0 if that is not known.
    #[prost(uint32, tag = "11")]
    pub width: u32,
}

/// The offsets `start..end` of a partition.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct Part {
    #[prost(uint32, tag = "1")]
    pub partition: u32,
    #[prost(uint64, tag = "2")]
    pub start: u64,
    #[prost(uint64, tag = "3")]
    pub end: u64,
    /// As they were sent.
    #[prost(uint64, tag = "4")]
    pub bytes: u64,
}

/// Of one column. Bounds are in Iceberg's binary form, which is exact.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Statistics {
    #[prost(int32, tag = "1")]
    pub id: i32,
    /// With the nulls.
    #[prost(uint64, tag = "2")]
    pub values: u64,
    #[prost(uint64, tag = "3")]
    pub nulls: u64,
    #[prost(uint64, tag = "4")]
    pub nans: u64,
    #[prost(bytes = "vec", optional, tag = "5")]
    pub lower: Option<Vec<u8>>,
    #[prost(bytes = "vec", optional, tag = "6")]
    pub upper: Option<Vec<u8>>,
}

impl DataFile {
    pub fn new(name: String, day: i32, summary: &Summary) -> Self {
        let encode = |bound: &Bound| match bound {
            Bound::Boolean(it) => vec![u8::from(*it)],
            Bound::Int(it) | Bound::Date(it) => it.to_le_bytes().into(),
            Bound::Long(it) | Bound::Timestamp(it) => it.to_le_bytes().into(),
            Bound::Double(it) => it.to_le_bytes().into(),
            Bound::String(it) => it.as_bytes().into(),
        };
        let columns = summary.columns.iter().take(MAX_STATISTICS).map(|it| Statistics {
            id: it.id,
            values: it.values,
            nulls: it.nulls,
            nans: it.nans,
            lower: it.lower.as_ref().map(encode),
            upper: it.upper.as_ref().map(encode),
        });
        Self { name, day, rows: summary.rows, bytes: summary.bytes, columns: columns.collect(), ..Self::default() }
    }
}

/// A file that has left the list, and has yet to be deleted.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct Removed {
    /// When every format was first seen to be without it.
    #[prost(uint64, optional, tag = "1")]
    pub absent_ms: Option<u64>,
    /// No Iceberg snapshot from this sequence number on has it.
    #[prost(int64, tag = "2")]
    pub absent_sequence: i64,
}

/// How far the leader has come.
#[derive(Clone, PartialEq, Eq, Message)]
pub struct Status {
    #[prost(uint64, optional, tag = "1")]
    pub iceberg_version: Option<u64>,
    #[prost(uint64, optional, tag = "2")]
    pub delta_version: Option<u64>,
    #[prost(uint64, tag = "3")]
    pub files: u64,
    #[prost(uint64, tag = "4")]
    pub rows: u64,
    #[prost(uint64, tag = "5")]
    pub bytes: u64,
    /// When any of the above last changed.
    #[prost(uint64, tag = "6")]
    pub changed_ms: u64,
    /// Why the last attempt failed. There will be another.
    #[prost(string, tag = "7")]
    pub error: String,
    /// `tenant/namespace/topic`, while a REST catalog may have the table.
    #[prost(string, tag = "8")]
    pub listed_as: String,
}
