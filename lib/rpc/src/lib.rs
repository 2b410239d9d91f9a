//! The messages and services between Geminga's own nodes.

pub mod bookie;
pub mod broker;
pub mod compactor;
pub mod frames;
pub mod metastore;
pub mod raft;
