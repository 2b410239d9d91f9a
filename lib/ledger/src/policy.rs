//! What a ledger's owner asks for, and what that demands of write sets and acks.

use geminga_model::{EntryId, FaultDomain, Groups, Location, Quorum};
use geminga_sabotage::{Rule, broken};

use crate::Fragment;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Policy {
    pub quorum: Quorum,
    /// Every write set spans this many fault domains, and so do an entry's acks, as far as their number allows.
    pub min_fault_domains: usize,
}

impl Policy {
    /// The groups of bookies that its ledgers are kept on.
    pub fn groups(&self) -> Groups {
        self.quorum.groups()
    }

    /// Why this policy cannot survive the loss of a fault domain.
    pub fn warning(&self) -> Option<String> {
        let quorum = self.quorum;
        if quorum.write() == 1 {
            Some(format!("{quorum} keeps one copy of each message, so losing one bookie loses messages; use 3-3-2"))
        } else if quorum.ack() == 1 {
            Some(format!(
                "{quorum} acknowledges a message that one bookie has, so losing a fault domain can lose messages, and \
                 blocks recovery until it returns; use an ack quorum of 2"
            ))
        } else if self.min_fault_domains < 2 {
            Some(format!(
                "with a minimum of one fault domain, {quorum} may keep every copy of a message in one, and lose them \
                 together; use a minimum of 2"
            ))
        } else {
            None
        }
    }

    pub(crate) fn write_set_domains(&self) -> usize {
        self.min_fault_domains.clamp(1, self.quorum.write())
    }

    pub(crate) fn ack_domains(&self) -> usize {
        self.min_fault_domains.clamp(1, self.quorum.ack())
    }

    /// Z2: how many members of a write set one fault domain may hold.
    pub(crate) fn max_per_domain(&self) -> usize {
        if self.ack_domains() < 2 || broken(Rule::Z2) { usize::MAX } else { self.quorum.ack() - 1 }
    }
}

pub(crate) fn same_domain(kind: FaultDomain, a: &Location, b: &Location) -> bool {
    a.zone == b.zone && (kind == FaultDomain::Zone || a.rack == b.rack)
}

/// A set of ensemble positions, one bit each.
pub(crate) type Positions = u32;

pub(crate) fn positions(each: impl IntoIterator<Item = usize>) -> Positions {
    each.into_iter().fold(0, |set, position| set | 1 << position)
}

/// W1: the positions that store an entry.
pub(crate) fn write_set(quorum: Quorum, entry: EntryId) -> Positions {
    let ensemble = quorum.ensemble() as u64;
    let run = ((1_u64 << quorum.write()) - 1) << (entry % ensemble);
    ((run | run >> ensemble) & ((1 << ensemble) - 1)) as Positions
}

/// Decides whether acks are enough to confirm an entry (W2, Z1).
#[derive(Clone, Debug)]
pub(crate) struct AckRule {
    acks: u32,
    domains: usize,
    /// The positions of each fault domain.
    groups: Box<[Positions]>,
}

impl AckRule {
    pub fn new(policy: Policy, kind: FaultDomain, fragment: &Fragment) -> Self {
        let mut groups: Vec<Positions> = Vec::new();
        for (_, member) in fragment.filled() {
            let neighbours =
                fragment.filled().filter(|(_, other)| same_domain(kind, &member.location, &other.location));
            let group = positions(neighbours.map(|(position, _)| position));
            if !groups.contains(&group) {
                groups.push(group);
            }
        }
        Self { acks: fragment.quorum.ack() as u32, domains: policy.ack_domains(), groups: groups.into() }
    }

    /// The same number of acks, from anywhere.
    pub fn relaxed(self) -> Self {
        Self { domains: 1, ..self }
    }

    pub fn is_met(&self, acks: Positions) -> bool {
        acks.count_ones() >= self.acks
            && (broken(Rule::Z1) || self.groups.iter().filter(|&group| group & acks != 0).count() >= self.domains)
    }
}
