//! The bytes of a record. Fields are only ever added.

use std::collections::BTreeSet;

use bytes::Bytes;
use geminga_meta::KeyValue;
use geminga_model::{BookieId, Groups, Invalid, Location, Quorum};
use prost::Message;

use super::{Closed, Fragment, Intent, Member, Record, State};
use crate::Policy;

/// Covers the entries' envelope too. It rises only for a change that an older release must not ignore.
const FORMAT: u32 = 1;
const OPEN: u32 = 1;
const IN_RECOVERY: u32 = 2;
const CLOSED: u32 = 3;

#[derive(Message)]
struct StoredRecord {
    #[prost(uint32, tag = "1")]
    format: u32,
    #[prost(string, tag = "2")]
    owner: String,
    #[prost(uint32, tag = "3")]
    ensemble: u32,
    #[prost(uint32, tag = "4")]
    write: u32,
    #[prost(uint32, tag = "5")]
    ack: u32,
    #[prost(uint64, tag = "6")]
    min_fault_domains: u64,
    #[prost(uint32, tag = "7")]
    state: u32,
    #[prost(uint64, tag = "8")]
    entries: u64,
    #[prost(uint64, tag = "9")]
    bytes: u64,
    #[prost(message, repeated, tag = "10")]
    fragments: Vec<StoredFragment>,
    #[prost(bool, tag = "11")]
    incomplete: bool,
    #[prost(message, optional, tag = "12")]
    intent: Option<StoredFragment>,
    #[prost(uint64, tag = "13")]
    intent_serial: u64,
    /// Both are empty for the default group alone.
    #[prost(string, tag = "14")]
    primary_groups: String,
    #[prost(string, tag = "15")]
    secondary_groups: String,
}

#[derive(Message)]
struct StoredFragment {
    #[prost(uint64, tag = "1")]
    first: u64,
    #[prost(uint64, tag = "2")]
    bytes_before: u64,
    #[prost(uint32, tag = "3")]
    write: u32,
    #[prost(uint32, tag = "4")]
    ack: u32,
    #[prost(message, repeated, tag = "5")]
    members: Vec<StoredMember>,
}

/// Empty for a vacancy.
#[derive(Message)]
struct StoredMember {
    #[prost(bytes = "bytes", tag = "1")]
    id: Bytes,
    #[prost(string, tag = "2")]
    zone: String,
    #[prost(string, tag = "3")]
    rack: String,
}

impl Record {
    pub fn decode(stored: &KeyValue) -> Result<Self, geminga_meta::Error> {
        Self::from_stored(stored.decode()?).map_err(|cause| stored.corrupt(cause))
    }

    pub fn encode(&self) -> Vec<u8> {
        let (quorum, end) = (self.policy.quorum, self.closed().unwrap_or_default());
        let groups = Some(quorum.groups()).filter(|&groups| groups != Groups::DEFAULT);
        StoredRecord {
            format: FORMAT,
            owner: self.owner.clone(),
            ensemble: quorum.ensemble() as u32,
            write: quorum.write() as u32,
            ack: quorum.ack() as u32,
            min_fault_domains: self.policy.min_fault_domains as u64,
            state: match self.state {
                State::Open => OPEN,
                State::InRecovery => IN_RECOVERY,
                State::Closed(_) => CLOSED,
            },
            entries: end.entries,
            bytes: end.bytes,
            fragments: self.fragments.iter().map(Fragment::to_stored).collect(),
            incomplete: self.incomplete,
            intent: self.intent.as_ref().map(|intent| intent.target.to_stored()),
            intent_serial: self.intent.as_ref().map_or(0, |intent| intent.serial),
            primary_groups: groups.map_or("", Groups::primary).into(),
            secondary_groups: groups.map_or("", Groups::secondary).into(),
        }
        .encode_to_vec()
    }

    fn from_stored(stored: StoredRecord) -> Result<Self, Invalid> {
        if stored.format != FORMAT {
            return Err(Invalid(format!("it has format {}, and this release reads {FORMAT}; upgrade", stored.format)));
        }
        let state = match stored.state {
            OPEN => State::Open,
            IN_RECOVERY => State::InRecovery,
            CLOSED => State::Closed(Closed { entries: stored.entries, bytes: stored.bytes }),
            other => return Err(Invalid(format!("{other} is not a ledger's state"))),
        };
        let mut fragments = Vec::with_capacity(stored.fragments.len());
        for fragment in stored.fragments {
            fragments.push(Fragment::from_stored(fragment)?);
        }
        let within_end = |last: &Fragment| stored.state != CLOSED || last.first <= stored.entries;
        if fragments.first().is_none_or(|first| first.first != 0)
            || !fragments.is_sorted_by(|a, b| a.first < b.first)
            || !fragments.last().is_some_and(within_end)
        {
            return Err(Invalid("its fragments do not run in order from entry 0 to its end".into()));
        }
        let quorum = Quorum::new(stored.ensemble as usize, stored.write as usize, stored.ack as usize)?;
        let quorum = quorum.within(Groups::new(&stored.primary_groups, &stored.secondary_groups)?);
        let target = stored.intent.map(Fragment::from_stored).transpose()?;
        Ok(Self {
            owner: stored.owner,
            policy: Policy { quorum, min_fault_domains: stored.min_fault_domains as usize },
            state,
            fragments,
            incomplete: stored.incomplete,
            intent: target.map(|target| Intent { serial: stored.intent_serial, target }),
        })
    }
}

impl Fragment {
    fn to_stored(&self) -> StoredFragment {
        let member = |member: &Member| StoredMember {
            id: Bytes::copy_from_slice(member.id.as_bytes()),
            zone: member.location.zone.clone(),
            rack: member.location.rack.clone(),
        };
        StoredFragment {
            first: self.first,
            bytes_before: self.bytes_before,
            write: self.quorum.write() as u32,
            ack: self.quorum.ack() as u32,
            members: self.members.iter().map(|filled| filled.as_ref().map(member).unwrap_or_default()).collect(),
        }
    }

    fn from_stored(stored: StoredFragment) -> Result<Self, Invalid> {
        let quorum = Quorum::new(stored.members.len(), stored.write as usize, stored.ack as usize)?;
        let (mut members, mut seen) = (Vec::with_capacity(quorum.ensemble()), BTreeSet::new());
        for StoredMember { id, zone, rack } in stored.members {
            let id = if id.is_empty() { None } else { Some(BookieId::from_slice(&id)?) };
            if let Some(twice) = id.filter(|&id| !seen.insert(id)) {
                return Err(Invalid(format!("bookie {twice} has two positions in one fragment")));
            }
            members.push(id.map(|id| Member { id, location: Location { zone, rack } }));
        }
        Ok(Self { first: stored.first, bytes_before: stored.bytes_before, quorum, members })
    }
}
