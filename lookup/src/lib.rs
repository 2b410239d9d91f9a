//! One service URL and one admin URL for a region of clusters, and the coordinator of moves between them.
//!
//! It carries no messages and keeps nothing on disk. `docs/region.md` and `docs/migration.md` describe it.

mod admin;
mod binary;
mod coordinator;
mod directory;
mod error;
mod kafka;
mod line;
mod operations;
mod placement;
mod records;
pub mod reports;
mod service;

pub use admin::API_PATH;
pub use records::{ClusterState, JobState, Progress, Scope};
pub use service::{Config, Lookup, start, start_guarded};
