//! Parquet, Iceberg and Delta.

mod archive;
mod cache;
mod columns;
mod decode;
mod file;
mod files;
mod record;
pub mod table;
#[cfg(test)]
mod tests;

pub use columns::{Column, TableSchema, Type};
pub use decode::Decoders;
pub use file::{Bound, ColumnStats, FileReader, FileWriter, Rows, Run, Summary, Undecodable, Written};
pub use files::Files;
pub use record::{Cell, Header, Record, table_time_ms};

/// Grouped by what the caller should do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Retry(String),
    /// Whatever named the object is out of date.
    #[error("the object {0} does not exist")]
    Missing(String),
    /// The request can never succeed.
    #[error("{0}")]
    Invalid(String),
    /// What is stored is damaged, or is of a later release.
    #[error("{0}")]
    Corrupt(String),
}

impl From<geminga_objects::Error> for Error {
    fn from(error: geminga_objects::Error) -> Self {
        match error {
            geminga_objects::Error::Missing(name) => Self::Missing(name),
            geminga_objects::Error::Invalid(why) => Self::Invalid(why),
            other => Self::Retry(other.to_string()),
        }
    }
}

impl From<geminga_schema::RegistryError> for Error {
    fn from(error: geminga_schema::RegistryError) -> Self {
        Self::Retry(format!("the schema registry cannot be read: {error}"))
    }
}
