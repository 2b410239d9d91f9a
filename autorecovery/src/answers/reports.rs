//! The JSON that the routes answer with, and the commands print. Fields are only ever added.

use serde::{Deserialize, Serialize};

use crate::Settings;

/// The cluster as of one audit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub cluster: String,
    /// `zone` or `rack`.
    pub fault_domain: String,
    #[serde(flatten)]
    pub audit: Audit,
    pub settings: Settings,
    pub nodes: Vec<Node>,
    /// The policies, set or in use, that cannot survive the loss of a fault domain.
    pub unsafe_policies: Vec<PolicyProblem>,
}

/// The nodes of [`Status`] alone, which takes no audit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Roster {
    pub cluster: String,
    pub fault_domain: String,
    pub nodes: Vec<Node>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Audit {
    pub ledgers: u64,
    pub open_ledgers: u64,
    /// Some entry has fewer copies within reach than its policy asks for.
    pub under_replicated_ledgers: u64,
    /// Spread over fewer zones, racks or bookies than it could be with every known bookie up.
    pub misplaced_ledgers: u64,
    /// Some entry has no copy within reach, or the record cannot be read. These are under-replicated too.
    pub unavailable_ledgers: u64,
    pub bytes_to_repair: u64,
    /// The most endangered.
    pub problems: Vec<LedgerProblem>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LedgerProblem {
    pub ledger: u64,
    pub topic: String,
    pub quorum: String,
    /// The fewest copies within reach that any of its entries has.
    pub copies: usize,
    /// What it waits for.
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Node {
    /// For a metastore node that has never answered this broker, its address.
    pub name: String,
    /// `metastore`, `bookie`, `broker` or `autorecovery`.
    pub role: String,
    /// Both are empty for a metastore node that has never answered this broker.
    pub zone: String,
    pub rack: String,
    pub up: bool,
    /// Any of `leader`, `learner`, `auditor`, `leaving`, `read-only`, `draining`, `unregistered` and `lost`; and
    /// `group=NAME` for a bookie outside the default group.
    pub notes: Vec<String>,
    /// A bookie's UUID, or a metastore node's number.
    pub id: Option<String>,
    /// For a bookie, how many ledgers name it.
    pub ledgers: Option<u64>,
    /// For a bookie that is up.
    pub available_bytes: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PolicyProblem {
    pub quorum: String,
    pub min_fault_domains: usize,
    /// Some of the namespaces and topics that have it.
    pub used_by: Vec<String>,
    pub reason: String,
}

/// What would be left after a loss, besides whatever is down already.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Check {
    /// All of the next four hold.
    pub survivable: bool,
    /// Every acknowledged message is sure to have a copy left.
    pub data: bool,
    /// Every open ledger can be closed, so its topic can move to another broker.
    pub recovery: bool,
    /// A broker is left, and enough bookies for every policy.
    pub writes: bool,
    /// A majority of the metastore's voters is left.
    pub metastore: bool,
    /// The names of the nodes that would go, and of the others that are down now.
    pub without: Vec<String>,
    pub already_down: Vec<String>,
    pub ledgers: u64,
    pub metastore_voters: usize,
    pub metastore_voters_left: usize,
    pub brokers_left: usize,
    /// The topics that do not survive on the bookies that are left.
    pub topics: Vec<TopicRisk>,
    /// There are more of those than are listed.
    pub more_topics: bool,
    /// The policies for which no ledger could be made.
    pub unwritable_policies: Vec<PolicyProblem>,
}

/// Each is true if it survives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TopicRisk {
    pub topic: String,
    pub quorum: String,
    pub data: bool,
    pub recovery: bool,
    pub writes: bool,
}

/// How far a bookie's decommissioning has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Decommission {
    pub name: String,
    pub id: String,
    /// It gets no new data, and what it has is being moved.
    pub draining: bool,
    pub ledgers_at_start: u64,
    pub ledgers_left: u64,
    pub bytes_left: u64,
    /// How many of those left cannot be moved as the cluster stands.
    pub blocked_ledgers: u64,
    /// Some of them.
    pub blockers: Vec<LedgerProblem>,
}
