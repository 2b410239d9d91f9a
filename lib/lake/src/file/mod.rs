//! Parquet files that are both a table's rows and a topic's records. `docs/table-format.md` describes them.

mod builder;
mod legend;
mod output;
mod plans;
mod reader;
mod replay;
mod rows;
mod stats;
mod view;
mod writer;

pub use legend::Run;
pub use reader::FileReader;
pub use rows::Rows;
pub use stats::{Bound, ColumnStats};
pub use writer::{FileWriter, Summary, Undecodable, Written};
