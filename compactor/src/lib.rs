//! Turns the WAL into Parquet files, and keeps the tables over them.
//!
//! `docs/tables.md` has the design.

mod board;
mod config;
mod error;
mod leader;
mod metrics;
mod offload;
mod plan;
mod schedule;
mod service;
mod sweep;
#[cfg(test)]
mod tests;
mod visit;
mod worker;

pub use config::Config;
pub use error::Error;
pub use service::{run, serve};
