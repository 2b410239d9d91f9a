//! Topic statistics, in Pulsar's JSON. Fields that Pulsar lacks say so.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// The last millisecond that RFC 3339 can write.
const MAX_TIMESTAMP_MS: u64 = 253_402_300_799_999;

/// Milliseconds since 1970, as RFC 3339.
pub fn timestamp(ms: u64) -> String {
    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(ms.min(MAX_TIMESTAMP_MS))).to_string()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TopicStats {
    pub msg_rate_in: f64,
    pub msg_throughput_in: f64,
    pub msg_rate_out: f64,
    pub msg_throughput_out: f64,
    pub msg_in_counter: u64,
    pub bytes_in_counter: u64,
    /// Sends that a rate has held back.
    #[serde(default)]
    pub publish_rate_limited_times: u64,
    pub msg_out_counter: u64,
    pub bytes_out_counter: u64,
    pub average_msg_size: f64,
    pub storage_size: u64,
    pub backlog_size: u64,
    pub earliest_msg_publish_time_in_backlogs: u64,
    pub publishers: Vec<PublisherStats>,
    pub waiting_publishers: u64,
    pub subscriptions: BTreeMap<String, SubscriptionStats>,
    pub replication: BTreeMap<String, ReplicationStats>,
    pub deduplication_status: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic_epoch: Option<u64>,
    pub non_contiguous_deleted_messages_ranges: u64,
    pub topic_creation_time_stamp: u64,
    pub last_publish_time_stamp: u64,
    pub owner_broker: String,
    pub compaction: CompactionStats,
    /// The part of `storage_size` that is in the object store, at the size that it had on bookies.
    pub offloaded_storage_size: u64,
    pub last_offload_ledger_id: u64,
    pub last_offload_success_time_stamp: u64,
    pub last_offload_failure_time_stamp: u64,
    /// Geminga's own: why the topic's persistence policy cannot survive the loss of a fault domain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placement_warning: Option<String>,
    /// Geminga's own: why no ledger can be made for the topic now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub writes_blocked_by: Option<String>,
}

/// A topic's link with one other region.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ReplicationStats {
    /// A link that has nothing to send counts as connected.
    pub connected: bool,
    /// Entries that were produced here, and are not known to be stored there.
    pub replication_backlog: u64,
    /// Geminga's own: their size, estimated.
    pub replication_backlog_bytes: u64,
    pub replication_delay_in_seconds: u64,
    pub msg_rate_in: f64,
    pub msg_throughput_in: f64,
    pub msg_rate_out: f64,
    pub msg_throughput_out: f64,
    pub msg_rate_expired: f64,
    /// Entries that a TTL or a backlog quota has dropped unsent, since the topic was loaded.
    pub msg_expired_count: u64,
    /// Geminga's own: why it is not sending.
    pub problem: Option<String>,
    /// Geminga's own: by subscription, at most this many entries are acknowledged here and not there.
    pub unsent_acks: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PublisherStats {
    pub producer_id: u64,
    pub producer_name: String,
    pub access_mode: String,
    pub msg_rate_in: f64,
    pub msg_throughput_in: f64,
    pub average_msg_size: f64,
    pub metadata: BTreeMap<String, String>,
    pub address: String,
    pub client_version: String,
    pub connected_since: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SubscriptionStats {
    #[serde(rename = "type")]
    pub kind: String,
    pub msg_rate_out: f64,
    pub msg_throughput_out: f64,
    pub msg_out_counter: u64,
    pub bytes_out_counter: u64,
    pub msg_rate_redeliver: f64,
    pub message_ack_rate: f64,
    pub msg_rate_expired: f64,
    pub total_msg_expired: u64,
    /// In entries: a batch counts once.
    pub msg_backlog: u64,
    pub msg_backlog_no_delayed: u64,
    pub msg_delayed: u64,
    pub backlog_size: u64,
    pub earliest_msg_publish_time_in_backlog: u64,
    pub unacked_messages: u64,
    pub blocked_subscription_on_unacked_msgs: bool,
    /// Geminga's own: why no new entry is being dispatched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dispatch_paused_by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub active_consumer_name: Option<String>,
    pub last_acked_timestamp: u64,
    pub last_consumed_timestamp: u64,
    pub non_contiguous_deleted_messages_ranges: u64,
    pub subscription_properties: BTreeMap<String, String>,
    pub allow_out_of_order_delivery: bool,
    pub is_replicated: bool,
    /// Geminga's own: it is here only because another region has it, and keeps no message until it has a consumer.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_dormant: bool,
    /// Geminga's own: another region has deleted it, and it was kept here since it was in use.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_deleted_elsewhere: bool,
    pub is_durable: bool,
    pub durable: bool,
    pub consumers: Vec<ConsumerStats>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ConsumerStats {
    pub consumer_name: String,
    pub msg_rate_out: f64,
    pub msg_throughput_out: f64,
    pub msg_out_counter: u64,
    pub bytes_out_counter: u64,
    pub msg_rate_redeliver: f64,
    pub message_ack_rate: f64,
    pub available_permits: i64,
    pub unacked_messages: u64,
    pub blocked_consumer_on_unacked_msgs: bool,
    /// Geminga's own: entries that only this consumer may have, and that it cannot take yet.
    pub waiting_entries: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_hash_range_arrays: Option<Vec<[u16; 2]>>,
    pub draining_hashes_count: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub draining_hashes: Option<Vec<DrainingHash>>,
    pub last_acked_timestamp: u64,
    pub last_consumed_timestamp: u64,
    pub last_consumed_flow_timestamp: u64,
    pub metadata: BTreeMap<String, String>,
    pub address: String,
    pub client_version: String,
    pub connected_since: String,
}

/// A key hash whose next owner waits for this consumer's acknowledgements.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct DrainingHash {
    pub hash: u16,
    pub unack_msgs: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct InternalStats {
    pub entries_added_counter: u64,
    pub number_of_entries: u64,
    pub total_size: u64,
    pub current_ledger_entries: u64,
    pub current_ledger_size: u64,
    pub pending_add_entries_count: u64,
    pub last_confirmed_entry: String,
    pub state: String,
    pub ledgers: Vec<LedgerInfo>,
    pub compacted_ledger: CompactedLedger,
    pub cursors: BTreeMap<String, CursorStats>,
}

/// One segment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LedgerInfo {
    pub ledger_id: u64,
    /// The ledger that has its entries, which is another once it has been migrated.
    #[serde(skip)]
    pub stored_in: u64,
    pub entries: u64,
    pub size: u64,
    /// Of its last entry; 0 while it is open.
    pub timestamp: u64,
    pub offloaded: bool,
    /// It is offloaded, and its ledger is gone.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub bookkeeper_deleted: bool,
    /// Its layout and its bookies, when they are asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CursorStats {
    pub mark_delete_position: String,
    pub read_position: String,
    pub waiting_read_op: bool,
    pub pending_read_ops: u64,
    pub messages_consumed_counter: u64,
    pub individually_deleted_messages: String,
    pub total_non_contiguous_deleted_messages_range: u64,
    pub number_of_entries_since_first_not_acked_message: u64,
    pub state: String,
    pub active: bool,
}

/// Of the compactions since the topic was loaded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CompactionStats {
    pub last_compaction_removed_event_count: u64,
    pub last_compaction_succeed_timestamp: u64,
    pub last_compaction_failed_timestamp: u64,
    pub last_compaction_duration_time_in_mills: u64,
}

/// The numbers are -1 for a topic that has none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CompactedLedger {
    pub ledger_id: i64,
    pub entries: i64,
    pub size: i64,
    pub offloaded: bool,
}

impl Default for CompactedLedger {
    fn default() -> Self {
        Self { ledger_id: -1, entries: -1, size: -1, offloaded: false }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CompactionStatus {
    pub status: Progress,
    pub last_error: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Progress {
    #[default]
    NotRun,
    Running,
    Success,
    Error,
}
