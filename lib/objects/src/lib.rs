//! The object store: a synced directory, or S3.

mod bulk;
mod config;
mod directory;
mod s3;
mod store;
#[cfg(test)]
mod tests;

pub use config::{Config, Keys};
pub use store::{Backend, Error, Listed, Objects};
