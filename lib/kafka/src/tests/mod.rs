//! The server on loopback, over an engine in memory and a host that a test controls.

mod connections;
mod fetching;
pub(crate) mod rig;
mod zones;
