//! Ids, names and locations. A stored record lives with the crate that owns it.

mod groups;
mod ids;
mod location;
mod names;
mod quorum;
mod text;

pub use groups::{DEFAULT_GROUP, Groups};
pub use ids::{BookieId, ClusterId, ClusterNumber, EntryId, Epoch, LedgerId, SegmentId};
pub use location::{FaultDomain, Location};
pub use names::{Domain, NamespaceName, TopicName, check_label, check_subscription};
pub use quorum::Quorum;
pub use text::{nearest_name, read_text};

/// A value that was refused. The text names the value and says what would be accepted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);
