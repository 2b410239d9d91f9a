//! Iceberg and Delta tables over one set of Parquet files.
//!
//! The metastore's list of a table's files is the truth. A source changes it with the transactions of [`TableId`], and
//! the compactor's leader then makes each format say the same. A format's next version is put only if it is absent, and
//! from a list that was read after the version before it. So whoever commits, a table never goes back.

mod change;
mod delta;
mod iceberg;
mod ledger;
mod records;
mod rest;
#[cfg(test)]
mod tests;

pub use self::change::{Files, Wanted};
pub use self::delta::Delta;
pub use self::iceberg::Iceberg;
pub use self::ledger::{Contents, MARKS_PREFIX, SETTINGS_PREFIX, TableId, settings_prefix};
pub use self::records::{DataFile, Format, Part, Removed, Settings, Status, day_of};
pub use self::rest::RestCatalog;
