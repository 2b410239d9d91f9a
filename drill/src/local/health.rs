//! Asks a running node how it is.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use geminga_node::{Dialer, http_client};
use serde::Serialize;

use super::{Node, Role};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);

/// In the order in which a node passes through them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// It has no process.
    Down,
    /// Its process does not answer: it has only just started, or is paused.
    Silent,
    /// It answers, but does not serve yet: it is replaying its log, or waits for other nodes.
    Waiting,
    Ready,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Down => "down",
            Self::Silent => "silent",
            Self::Waiting => "waiting",
            Self::Ready => "ready",
        })
    }
}

/// The state of a node that has a process.
pub(super) async fn probe(dialer: &Dialer, node: &Node) -> State {
    let address = geminga_node::address_of(&node.http_url);
    let Ok(request) = http::Request::get("/ready").body(Bytes::new()) else { return State::Silent };
    match tokio::time::timeout(ANSWER_TIMEOUT, http_client::send(dialer, address, request)).await {
        Ok(Ok(response)) if response.status().is_success() => State::Ready,
        Ok(Ok(_)) => State::Waiting,
        _ => State::Silent,
    }
}

/// What has to happen before a node can be ready, if anything.
pub(super) fn lack(of: &Node, states: &[(Node, State)]) -> Option<&'static str> {
    let fellows = || states.iter().filter(|(node, _)| node.region == of.region && node.cluster == of.cluster);
    let nodes = |role, least| fellows().filter(move |(node, state)| node.role == role && *state >= least);
    let by_rack = states.iter().any(|(node, _)| node.flag("--fault-domain") == Some("rack"));
    let domains = |least| {
        let places = nodes(Role::Bookie, least).map(|(node, _)| if by_rack { &node.rack } else { &node.zone });
        places.collect::<BTreeSet<_>>().len()
    };
    if 2 * nodes(Role::Metastore, State::Waiting).count() <= nodes(Role::Metastore, State::Down).count() {
        Some("most of the metastore's nodes run")
    } else if of.role == Role::Broker && domains(State::Waiting) < domains(State::Down).min(2) {
        Some("more bookies run")
    } else {
        None
    }
}
