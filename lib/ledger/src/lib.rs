//! The bookies' client: placement, writer, reader, recovery and copier.
//!
//! `docs/replication.md` has the protocol. Comments here cite its rules by name, such as W4.

mod bucket;
mod catalog;
mod copier;
mod directory;
mod envelope;
mod error;
mod judge;
mod ledgers;
mod link;
mod metrics;
mod options;
mod placement;
mod policy;
mod pool;
mod reader;
mod record;
mod recovery;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;
mod writer;

pub use bucket::Bucket;
pub use copier::{Copied, Holes, Listing, Pace, Unpaced};
pub use directory::{BOOKIE_PREFIX, Bookie, DRAINING_PREFIX};
pub use envelope::MAX_PAYLOAD_BYTES;
pub use error::Error;
pub use judge::{Finding, Judge, Survival};
pub use ledgers::Ledgers;
pub use link::{MIN_LINGER, Replies, Requests, Tcp, Transport};
pub use options::Options;
pub use policy::Policy;
pub use record::{Closed, Fragment, Intent, LEDGER_PREFIX, Member, Record, State, delete, ledger_key};
pub use writer::{Event, Writer};
