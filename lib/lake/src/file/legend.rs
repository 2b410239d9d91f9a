//! What a file says of itself in its footer, so that replay needs nothing else.

use parquet::file::metadata::KeyValue;
use serde::{Deserialize, Serialize};

use crate::TableSchema;
use crate::decode::Plan;

const KEY: &str = "geminga";
const VERSION: &str = "1";

#[derive(Serialize, Deserialize)]
pub(super) struct Legend {
    pub table: TableSchema,
    /// Rows name them by their indexes.
    pub plans: Vec<Plan>,
    pub runs: Vec<Run>,
    pub groups: Vec<Group>,
}

/// Consecutive rows with consecutive offsets of one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub partition: i32,
    pub first_offset: i64,
    pub last_offset: i64,
    pub first_row: u64,
    pub rows: u64,
    /// Of keys, values and headers.
    pub bytes: u64,
    pub max_timestamp_ms: i64,
}

/// A row group.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Group {
    /// The row after its last.
    pub end_row: u64,
    /// Its place in the file.
    pub start: u64,
    pub end: u64,
    /// CRC-32C of those bytes.
    pub stored_checksum: u32,
    /// The same of the values that have to be encoded again, one after another.
    pub values_checksum: u32,
    pub max_timestamp_ms: i64,
}

impl Legend {
    /// The version, a checksum and JSON, with spaces between them.
    pub fn encode(&self) -> KeyValue {
        let json = serde_json::to_string(self).expect("it is plain data");
        KeyValue::new(KEY.into(), format!("{VERSION} {:08x} {json}", crc_fast::crc32_iscsi(json.as_bytes())))
    }

    pub fn decode(pairs: &[KeyValue]) -> Result<Self, String> {
        let text = pairs.iter().find(|pair| pair.key == KEY).and_then(|pair| pair.value.as_deref());
        match text.ok_or("Geminga did not write it")?.splitn(3, ' ').collect::<Vec<_>>()[..] {
            [VERSION, checksum, json] if checksum == format!("{:08x}", crc_fast::crc32_iscsi(json.as_bytes())) => {
                serde_json::from_str(json).map_err(|cause| format!("a later release may have written it: {cause}"))
            }
            [VERSION, ..] => Err("its footer does not match its checksum".into()),
            _ => Err("a later release has written it".into()),
        }
    }
}
