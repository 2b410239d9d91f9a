//! Schemas: their versions in the metastore, and which may follow which.

mod avro;
mod definition;
mod key_value;
mod registry;
mod schema;
mod store;
mod strategy;
#[cfg(test)]
mod tests;

pub use registry::{
    Documents, Entry, Format, Level, Line, Place, Reference, Registry, RegistryError, Resolved, Revision,
};
pub use schema::{Kind, Schema};
pub use store::{History, Store, Subject, Version};
pub use strategy::Strategy;

/// Grouped by what the caller should do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The schema is malformed or too large, whatever its subject holds.
    #[error("{0}")]
    Invalid(String),
    /// The schema conflicts with the versions that its subject holds.
    #[error("{0}")]
    Incompatible(String),
    /// A condition of the caller's has failed. Nothing was changed.
    #[error("the schema's topic or namespace has changed")]
    Superseded,
    #[error(transparent)]
    Meta(#[from] geminga_meta::Error),
}

/// Users' text as an error shows it: escaped, and cut short if it is long.
fn quoted(text: &str) -> String {
    format!("{:?}", text.chars().take(200).collect::<String>())
}
