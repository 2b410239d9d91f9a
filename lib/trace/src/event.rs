//! One message's trace, as the admin API reports it.

use serde::{Deserialize, Serialize};

/// The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// The broker took the send. It is stored as part of `Stored`.
    Produced = 0,
    Stored = 1,
    Delivered = 2,
    /// A consumer gave it back, by a negative ack or a timeout.
    RedeliveryRequested = 3,
    /// Its consumer went away without acknowledging it.
    ConsumerLeft = 4,
    Acknowledged = 5,
    /// Some messages of its batch were acknowledged.
    PartlyAcknowledged = 6,
    /// A TTL or a backlog quota dropped it.
    Expired = 7,
    /// The subscription's tags, or its consumer's hash ranges, left it out.
    Filtered = 8,
    /// An operator or a seek moved the subscription past it.
    Skipped = 9,
    /// The subscription was moved back, to have it again.
    Rewound = 10,
    SubscriptionDeleted = 11,
    /// The topic's last owner ended without a handover, and its last events may be missing.
    Interrupted = 12,
}

impl Kind {
    pub(crate) fn from_number(number: u64) -> Option<Self> {
        use Kind::*;
        let all = [
            Stored,
            Delivered,
            RedeliveryRequested,
            ConsumerLeft,
            Acknowledged,
            PartlyAcknowledged,
            Expired,
            Filtered,
            Skipped,
            Rewound,
            SubscriptionDeleted,
            Interrupted,
        ];
        all.into_iter().find(|&kind| kind as u64 == number)
    }
}

/// A bookie that was sent an entry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub id: String,
    pub name: String,
    pub zone: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub kind: Kind,
    /// The broker's, in milliseconds since 1970.
    pub time: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub producer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subscription: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consumer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
    /// From the send's arrival to its confirmation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_ms: Option<f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bookies: Vec<Holder>,
    /// Which of the subscription's deliveries in this trace it is, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u64>,
    /// How many messages of the batch are not acknowledged yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remaining: Option<u64>,
}

impl Event {
    pub fn new(kind: Kind, time: u64) -> Self {
        Self {
            kind,
            time,
            producer: None,
            subscription: None,
            consumer: None,
            address: None,
            role: None,
            duration_ms: None,
            bookies: Vec::new(),
            attempt: None,
            remaining: None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trace {
    pub topic: String,
    pub message_id: String,
    /// The topic is being traced now.
    pub is_on: bool,
    /// The topic still has the message.
    pub is_stored: bool,
    /// Events that the topic has dropped, and among which some of this message's may have been.
    pub dropped: u64,
    /// A limit ended the search, so the oldest events may be missing.
    pub is_truncated: bool,
    /// In the order in which they happened.
    pub events: Vec<Event>,
}
