//! What members ask of a group, and what it answers, whatever the version on the wire.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::ResponseError;

use crate::groups::record::MemberRecord;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    pub id: String,
    pub instance: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Join {
    /// A newcomer's id is one that has never been used.
    pub member: MemberRecord,
    pub is_newcomer: bool,
    pub protocol_type: String,
    /// A newcomer is first told its id, so that one which gives up waiting leaves no ghost behind.
    pub takes_invitation: bool,
    /// A leader can be told to leave the assignments as they are.
    pub can_skip_assignment: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Sync {
    pub who: Identity,
    pub generation: i32,
    pub protocol_type: Option<String>,
    pub protocol: Option<String>,
    pub assignments: BTreeMap<String, Bytes>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    /// It must join again with this id.
    Invited(String),
    Joined(Joined),
    Assigned(Assigned),
    Refused(ResponseError),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Joined {
    pub id: String,
    pub generation: i32,
    pub protocol_type: String,
    pub protocol: String,
    pub leader: String,
    pub skip_assignment: bool,
    /// Only the leader is told.
    pub peers: Vec<Peer>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Peer {
    pub who: Identity,
    pub metadata: Bytes,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Assigned {
    pub protocol_type: String,
    pub protocol: String,
    pub assignment: Bytes,
}
