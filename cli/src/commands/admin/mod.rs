//! The commands for daily work, which go through the admin API.

pub(super) mod api;
pub mod cost;
pub mod geo;
pub mod namespaces;
mod peek;
mod policies;
mod policy_values;
mod quotas;
mod stats;
pub mod streams;
pub mod subscriptions;
pub mod table;
pub mod tenants;
pub mod topics;
pub mod trace;
pub mod usage;
mod why;
