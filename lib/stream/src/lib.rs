//! The leaderless log. Any broker stores batches for any partition, and the metastore then gives them their offsets.
//!
//! `docs/streams.md` has the design.

pub mod batch;
mod catalog;
mod collector;
mod ends;
mod error;
mod index;
pub mod keys;
mod lane;
mod metrics;
mod reader;
mod settings;
mod span;
mod streams;
mod tails;
#[cfg(test)]
mod tests;
mod wal;

pub use catalog::{Catalog, MAX_PARTITIONS, Topic, check_name};
pub use error::Error;
pub use index::{Bounds, Index, Located};
pub use lane::Receipt;
pub use reader::{Archive, Fetched, Found, Reader};
pub use settings::{SETTINGS, Setting, Settings, WalKind};
pub use span::{LogId, Object, Place, Span};
pub use streams::{Config, MAX_FLUSH_BYTES, MAX_IMPORT_BYTES, Parts, Streams};
pub use wal::{Neighbours, Wal};

/// What a WAL ledger's record has in place of a topic.
pub const LEDGER_OWNER: &str = "stream topics";

/// Since 1970.
pub fn now_ms() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as u64)
}
