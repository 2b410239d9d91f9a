//! Why a subscription is not moving.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Whys {
    /// One for each partition that has the subscription.
    pub subscriptions: Vec<Why>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Why {
    pub topic: String,
    pub subscription: String,
    /// In entries.
    pub backlog: u64,
    /// It has no backlog, or has had an ack in the last ten seconds.
    pub is_moving: bool,
    /// The most telling first.
    pub reasons: Vec<Reason>,
    /// Its oldest unacknowledged entry.
    pub first_hole: Option<Hole>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reason {
    pub code: String,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hole {
    pub message_id: String,
    /// `delivered`, `queued`, `waiting_for_key`, `delayed` or `undelivered`.
    pub state: String,
    /// The consumer that has it, or that it is queued for.
    pub holder: Option<Holder>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub consumer: String,
    pub address: String,
}
