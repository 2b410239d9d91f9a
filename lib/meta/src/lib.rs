//! The metastore's trait, client and in-memory twin.

mod client;
mod cluster;
mod limits;
pub mod logs;
mod memory;
mod mirror;
mod session;
pub mod state;
mod store;
#[cfg(test)]
mod tests;
mod txn;
mod wire;

pub use client::{Leader, Route, connect};
pub use cluster::{CLUSTER_KEY, COLLECTION_PAUSED_KEY, COUNTER_PREFIX, Cluster, ID_COUNTER_KEY};
pub use limits::{
    COUNTER_LIMIT, MAX_KEY_BYTES, MAX_LEASE_TTL, MAX_LEASES, MAX_READ_BYTES, MAX_TXN_BYTES, MAX_VALUE_BYTES,
};
pub use memory::Memory;
pub use mirror::Mirror;
pub use session::Session;
pub use store::{
    Change, Changes, Error, KeyValue, LeaseId, Meta, MetaStore, Range, Revision, Snapshot, Version, Watch,
};
pub use txn::{Committed, Condition, Op, Outcome, Txn, numbered_key, trailing_number};
