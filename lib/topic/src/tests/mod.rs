//! Stories of a topic over an in-memory cluster, on paused time.

mod backlog_model;
mod compaction;
mod compaction_upkeep;
mod crowds;
mod delivery;
mod geo;
mod keyed;
mod offload;
mod policies;
mod rig;
mod storage;
mod throttling;
mod trace;
mod why;
mod wild_parcels;
