//! A ledger's record in the metastore.

mod stored;

use std::fmt;
use std::ops::Range;

use geminga_meta::{Txn, numbered_key};
use geminga_model::{BookieId, EntryId, LedgerId, Location, Quorum};

use crate::Policy;
use crate::policy::{Positions, positions};

pub const LEDGER_PREFIX: &str = "ledgers/";

pub fn ledger_key(id: LedgerId) -> String {
    numbered_key(LEDGER_PREFIX, id.0)
}

/// Adds a ledger's deletion to a transaction. Bookies then collect its entries by themselves.
pub fn delete(txn: Txn, id: LedgerId) -> Txn {
    txn.delete(ledger_key(id))
}

/// Where a ledger ends, for ever.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Closed {
    pub entries: u64,
    /// The sum of the entries' heads and bodies.
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Open,
    InRecovery,
    Closed(Closed),
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Open => "OPEN",
            Self::InRecovery => "IN_RECOVERY",
            Self::Closed(_) => "CLOSED",
        })
    }
}

/// A bookie, and where it stood when it was chosen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub id: BookieId,
    pub location: Location,
}

/// The bookies that store the entries from `first` up to the next fragment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fragment {
    pub first: EntryId,
    /// The size of the entries before `first`.
    pub bytes_before: u64,
    /// The numbers alone: groups are the policy's.
    pub quorum: Quorum,
    /// One for each position of the ensemble; none where it is vacant.
    pub members: Vec<Option<Member>>,
}

impl Fragment {
    /// The members, with their positions.
    pub fn filled(&self) -> impl Iterator<Item = (usize, &Member)> + Clone {
        self.members.iter().enumerate().filter_map(|(position, member)| Some((position, member.as_ref()?)))
    }

    /// The members that are due entries which they were not due in `other`.
    pub(crate) fn changed_from(&self, other: &Self) -> impl Iterator<Item = (usize, &Member)> {
        self.filled().filter(|&(at, member)| self.quorum != other.quorum || other.bookie(at) != Some(member.id))
    }

    pub(crate) fn vacant(&self) -> Positions {
        positions((0..self.members.len()).filter(|&position| self.members[position].is_none()))
    }

    pub(crate) fn bookie(&self, position: usize) -> Option<BookieId> {
        Some(self.members.get(position)?.as_ref()?.id)
    }
}

/// A copy that is under way (A1).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Intent {
    /// The version of the record that the intent was added to. It tells this one from an equal, later one.
    pub serial: u64,
    /// What will replace the fragment with the same first entry.
    pub target: Fragment,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// The name of the topic, for operators.
    pub owner: String,
    /// What was asked for. A fragment's layout may fall short of it.
    pub policy: Policy,
    pub state: State,
    /// At least one. The first starts at entry 0, and each later one further on.
    pub fragments: Vec<Fragment>,
    /// Members may lack entries that they should have (A3).
    pub incomplete: bool,
    pub intent: Option<Intent>,
}

impl Record {
    /// The layout of the last fragment.
    pub fn quorum(&self) -> Quorum {
        self.last_fragment().quorum
    }

    pub fn closed(&self) -> Option<Closed> {
        match self.state {
            State::Closed(closed) => Some(closed),
            State::Open | State::InRecovery => None,
        }
    }

    /// # Panics
    /// If the record was built by hand, with no fragment.
    pub fn last_fragment(&self) -> &Fragment {
        self.fragments.last().expect("a record has a fragment")
    }

    /// The entries of the fragment at `index`. None for the last one of a ledger that is not closed.
    pub fn entries_of(&self, index: usize) -> Option<Range<EntryId>> {
        let end = self.fragments.get(index + 1).map(|next| next.first).or(self.closed().map(|closed| closed.entries));
        Some(self.fragments.get(index)?.first..end?)
    }

    /// Whether a bookie must keep its copies: the ledger is not closed, or it is a member, or the target of a copy.
    ///
    /// A "no" holds only until a copier's first request. So a bookie drops its copies only if it has served no add and
    /// no list of entries for this ledger since before it read the record.
    pub fn needs(&self, bookie: BookieId) -> bool {
        let mut fragments = self.fragments.iter().chain(self.intent.iter().map(|intent| &intent.target));
        self.closed().is_none() || fragments.any(|fragment| fragment.filled().any(|(_, member)| member.id == bookie))
    }

    /// The index of the fragment that holds an entry.
    pub(crate) fn index_of(&self, entry: EntryId) -> usize {
        self.fragments.partition_point(|fragment| fragment.first <= entry).saturating_sub(1)
    }

    /// Appends a fragment, or overwrites the last one if that starts at the same entry.
    pub(crate) fn push(&mut self, fragment: Fragment) {
        self.fragments.retain(|earlier| earlier.first < fragment.first);
        self.fragments.push(fragment);
    }
}
