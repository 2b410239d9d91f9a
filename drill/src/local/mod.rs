//! A cluster of real processes on this machine's loopback, for `geminga local` and for drills. Linux only.
//!
//! [`Cluster::plan`] turns a [`Shape`] into a [`Layout`], whose nodes' flags can be changed before [`Cluster::up`].
//! [`Cluster::open`] takes charge of a directory that an earlier process left.

mod cluster;
mod error;
mod health;
mod layout;
mod ports;
mod process;
mod region;
mod secrets;
mod shape;
#[cfg(test)]
mod tests;

pub use cluster::Cluster;
pub use error::Error;
pub use health::State;
pub use layout::{ClusterUrls, LAID_OUT_FLAGS, Layout, Node, Role, Selector};
pub use process::Lifetime;
pub use rustix::process::Signal;
pub use shape::Shape;
