//! What operators do to a metastore. Calls wait for as long as it has no leader, and can be repeated if cut short.

mod backup;
mod members;
mod restore;
mod seat;

pub use backup::Backup;
use geminga_meta::Leader;
use geminga_node::Dialer;
pub use members::{Member, Role};
pub use restore::{Restored, restore};
pub use seat::run_among;

use crate::Error;

pub struct Admin {
    leader: Leader,
    addresses: Vec<String>,
    dialer: Dialer,
}

impl Admin {
    /// Does not wait. One member's `host:port` is enough.
    pub fn connect(addresses: &[String], dialer: &Dialer) -> Result<Self, Error> {
        Ok(Self { leader: Leader::find(addresses, dialer)?, addresses: addresses.to_vec(), dialer: dialer.clone() })
    }
}

impl From<geminga_meta::Error> for Error {
    fn from(cause: geminga_meta::Error) -> Self {
        match cause {
            geminga_meta::Error::Invalid(cause) => Self::Invalid(cause),
            other => Self::Unavailable(other.to_string()),
        }
    }
}
