//! Messages, as a search reports them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub const MAX_LIMIT: u16 = 1000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Page {
    pub messages: Vec<Found>,
    /// Where the search goes on, unless it has ended.
    pub next: Option<String>,
    /// How many entries were looked at.
    pub scanned: u64,
    /// Of those, the ones that could not be taken apart, and so may hide a match.
    pub unreadable: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Found {
    pub topic: String,
    pub id: String,
    pub batch_index: Option<u32>,
    pub key: Option<String>,
    pub producer: String,
    /// When the broker took it, in milliseconds since 1970.
    pub time: u64,
    /// The same by the producer's clock.
    pub publish_time: u64,
    pub properties: BTreeMap<String, String>,
    /// Of the whole body.
    pub size: u64,
    /// If it is UTF-8.
    pub body: Option<String>,
    /// If it is not.
    pub body_base64: Option<String>,
    /// Only the start of the body, or of the properties, is here.
    pub is_truncated: bool,
    /// Why the body is the entry's bytes as they are stored, if it is.
    pub opaque: Option<String>,
}
