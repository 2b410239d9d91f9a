//! Tests of groups, and the members that they share.

mod coordinators;
mod membership;
mod requests;
mod simulation;

use bytes::{BufMut, Bytes};

use super::membership::{Identity, Join};
use super::record::{MemberRecord, Protocol};

const SESSION_MS: u64 = 10_000;
const REBALANCE_MS: u64 = 30_000;
const ROOM: usize = usize::MAX;

/// A consumer's metadata, which ends with what it `owns`.
fn subscription(topics: &[&str], owns: &[u8]) -> Bytes {
    let mut bytes = Vec::new();
    bytes.put_i16(1);
    bytes.put_i32(topics.len() as i32);
    for topic in topics {
        bytes.put_u16(topic.len() as u16);
        bytes.put_slice(topic.as_bytes());
    }
    bytes.put_slice(owns);
    bytes.into()
}

fn protocols(names: &[&str], metadata: &Bytes) -> Vec<Protocol> {
    names.iter().map(|name| Protocol { name: name.to_string(), metadata: metadata.clone() }).collect()
}

/// A newcomer that reads the topic `t`, and needs no invitation.
fn newcomer(id: &str) -> Join {
    let member = MemberRecord {
        id: id.into(),
        session_timeout_ms: SESSION_MS,
        rebalance_timeout_ms: REBALANCE_MS,
        protocols: protocols(&["range"], &subscription(&["t"], &[])),
        ..MemberRecord::default()
    };
    let protocol_type = "consumer".into();
    Join { member, is_newcomer: true, protocol_type, takes_invitation: false, can_skip_assignment: true }
}

fn again(id: &str) -> Join {
    Join { is_newcomer: false, ..newcomer(id) }
}

fn who(id: &str) -> Identity {
    Identity { id: id.into(), instance: None }
}
