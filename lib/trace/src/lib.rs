//! Message trace, with no I/O and no clock.
//!
//! A [`Recorder`] turns what happens to a topic's messages into runs, and seals those into a [`Block`]. Blocks are
//! appended to a log, and an [`Indexer`] writes into each how far back a reader may jump. A [`Search`] goes through that
//! log from its end, and gathers the [`Event`]s of one message.

mod block;
mod cover;
mod event;
mod index;
mod recorder;
mod runs;
mod search;
#[cfg(test)]
mod tests;

pub use block::{Actor, Block, Damaged, Placement, Seat};
pub use cover::{Cover, Id};
pub use event::{Event, Holder, Kind, Trace};
pub use index::Indexer;
pub use recorder::{Recorder, Sealed};
pub use runs::Run;
pub use search::Search;
