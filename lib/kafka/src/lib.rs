//! Serving Kafka's protocol.

mod admin;
mod apis;
mod budget;
mod connection;
mod context;
mod fault;
mod fetch;
pub mod groups;
mod host;
mod metadata;
mod metrics;
mod offsets;
mod produce;
mod refusals;
mod roster;
mod sasl;
mod server;
#[cfg(test)]
mod tests;
mod topics;
mod warnings;
pub mod wire;

pub use host::{Access, Act, Home, Host, Login, Refusal, Traffic};
pub use roster::{Member, Roster};
pub use server::{Config, Engine, Server};
