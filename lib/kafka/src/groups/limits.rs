//! Every bound on groups. docs/kafka-groups.md lists them.

use std::ops::RangeInclusive;

pub const MAX_GROUPS_PER_NAMESPACE: usize = 10_000;
/// Of a group, a static member, a protocol and a protocol type.
pub const MAX_NAME_BYTES: usize = 255;
/// A longer client id is cut short.
pub const MAX_CLIENT_ID_BYTES: usize = 128;
pub const MAX_MEMBERS: usize = 2_000;
pub const MAX_PROTOCOLS: usize = 16;
/// With the assignments, a group's record stays below the metastore's largest value.
pub const MAX_MEMBERS_BYTES: usize = 2 << 20;
pub const MAX_ASSIGNMENTS_BYTES: usize = 3 << 19;

pub const SESSION_TIMEOUTS_MS: RangeInclusive<u64> = 1_000..=30 * 60_000;
/// A longer one is cut short, since some clients ask for ever.
pub const MAX_REBALANCE_TIMEOUT_MS: u64 = 24 * 3_600_000;
/// How long an empty group waits for more members, so that those that start together cost one rebalance.
pub const FIRST_REBALANCE_DELAY_MS: u64 = 500;

pub const MAX_OFFSET_METADATA_BYTES: usize = 4 << 10;
pub const MAX_OFFSETS_BYTES: usize = 16 << 20;
/// The most that one request may change. With a batch and a record, it stays below the largest transaction.
pub const MAX_COMMIT_BYTES: usize = 3 << 20;
/// A group adds waiting requests to a write until it has this much.
pub const BATCH_BYTES: usize = 1 << 20;
/// How long a group without members keeps its offsets.
pub const RETENTION_MS: u64 = 7 * 24 * 3_600_000;
/// A group in use rewrites its record this often, to say so.
pub const ACTIVITY_GRAIN_MS: u64 = 5 * 60_000;

/// What the groups that a broker has loaded may hold, and those of one namespace among them.
pub const MAX_BROKER_BYTES: usize = 512 << 20;
pub const MAX_NAMESPACE_BYTES: usize = 128 << 20;
/// Requests that wait for one group, and the bytes of those that wait for any.
pub const MAX_QUEUED_REQUESTS: usize = 2 * MAX_MEMBERS;
pub const MAX_QUEUED_BYTES: usize = 64 << 20;
/// Beyond this, the remaining groups of a request are refused, and the client asks for them again.
pub const MAX_ANSWER_BYTES: usize = 32 << 20;
