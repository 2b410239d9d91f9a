//! Consumer groups, by Kafka's classic protocol. `docs/kafka-groups.md` has the design.
//!
//! A ring proposes which broker coordinates a group, and the version of the group's record decides.

mod clock;
mod consumer;
mod coordinator;
mod expiry;
mod group;
mod keys;
mod limits;
mod listing;
mod loaded;
mod membership;
mod record;
mod requests;
#[cfg(test)]
mod tests;

pub use keys::prefix;
pub use listing::{Committed, Deletion, MemberSummary, Summary, delete, list, names, namespaces, offsets, summary};
pub(crate) use loaded::Groups;
