//! A ledger topic: segments, cursors, dispatch and deduplication.
//!
//! One task owns a topic's state. [`open`] returns that task and a [`TopicHandle`] for talking to it. Connections send it
//! requests, and it answers straight into their [`Outbox`]. Inside, an entry is known by its [`Index`]; only the edge
//! deals in message ids.

mod budget;
mod cadence;
mod client;
mod compaction;
mod config;
mod cursor;
mod dedup;
mod due;
mod entry;
mod env;
mod error;
pub mod figures;
mod geo;
mod handle;
pub mod keys;
mod log;
mod meter;
pub mod offload;
mod outbox;
pub mod parcel;
mod promise;
mod range_set;
mod rate;
mod request;
mod subscription;
mod throttle;
mod topic;
mod trace;

#[cfg(test)]
mod tests;

pub use budget::{Budget, Charge};
pub use client::{Client, ClientState};
pub use config::{BacklogQuota, Inactivity, Offloading, QuotaAction, Retention, TopicConfig, Tracing};
pub use entry::{Entry, MessageId};
pub use env::{Env, wall_clock_ms};
pub use error::Error;
pub use geo::{Draft, Hello, LinkHandle, Parcel, Replica, Replication, Sent};
pub use handle::{Position, TopicHandle};
pub use meter::Meter;
pub use outbox::{Outbox, Peer};
pub use request::{Publish, Request};
pub use throttle::{Bucket, Limit, Pair, Rates, Reading, SubscribeLimit};
pub use topic::{Visit, create, open};

/// An entry's place in its topic: 0 for the first that was ever stored, with no gaps between segments.
type Index = u64;
