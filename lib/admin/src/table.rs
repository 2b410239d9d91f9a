//! What the admin API says of a topic that is a table.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Table {
    /// `tenant/namespace/topic`.
    pub topic: String,
    /// `stream` or `pulsar`.
    pub kind: String,
    pub formats: Vec<String>,
    /// The URL of the current metadata file.
    pub iceberg_metadata: Option<String>,
    pub delta_location: Option<String>,
    /// These three are as of the last commit.
    pub files: u64,
    pub rows: u64,
    pub bytes: u64,
    pub committed_ms: Option<u64>,
    /// Why the compactor's last attempt failed. There will be another.
    pub error: Option<String>,
}
