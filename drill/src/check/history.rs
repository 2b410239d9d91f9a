//! What the clients of one topic saw. Times count from the start of the load.

use std::time::Duration;

use geminga_pulsar::client::MessageId;

/// Stands in place of a zone, for a time during which the object store answers nobody.
pub(crate) const STORE: &str = "the object store";

/// Which message of its topic a payload is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Mark {
    pub producer: usize,
    pub sequence: usize,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct TopicHistory {
    pub name: String,
    /// Whether the entries of its ids are offsets, which count from 0 without a gap.
    pub has_offsets: bool,
    pub producers: Vec<ProducerHistory>,
    /// What the live consumer, on an exclusive subscription, received.
    pub deliveries: Vec<Delivery>,
    /// What a reader found at the end, from the topic's start.
    pub stored: Vec<Read>,
    /// Why a client stopped, if one did.
    pub failure: Option<String>,
    /// Where the clients have been, if there are regions. Each stay has as many of `producers`, in the same order.
    pub stays: Vec<Stay>,
    /// With regions, this takes the place of `stored`: what a reader found in each.
    pub copies: Vec<Vec<Read>>,
}

/// A time that the clients spent in one region.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stay {
    /// An index of the topic's copies.
    pub region: usize,
    /// How many deliveries there were before it.
    pub first_delivery: usize,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct ProducerHistory {
    pub zone: String,
    /// Whether its topic's WAL is in the object store.
    pub needs_store: bool,
    /// By sequence number.
    pub sent_at: Vec<Duration>,
    /// By sequence number. Those that are missing at the end have an unknown outcome.
    pub receipts: Vec<Receipt>,
    /// The producer that took its name over, in another region.
    pub successor: Option<usize>,
}

impl ProducerHistory {
    /// On a zone, or on [`STORE`].
    pub fn depends_on(&self, place: &str) -> bool {
        self.zone == place || (self.needs_store && place == STORE)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Receipt {
    pub at: Duration,
    /// None if the broker recognised a resend.
    pub id: Option<MessageId>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Read {
    pub id: MessageId,
    /// None if the payload is damaged, or is not this topic's.
    pub mark: Option<Mark>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Delivery {
    pub read: Read,
    pub at: Duration,
    /// When the consumer asked for the attachment that this came on.
    pub subscribed_at: Duration,
    /// When the receipt for its acknowledgement came.
    pub ack_receipt_at: Option<Duration>,
}
