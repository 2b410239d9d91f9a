//! Narrows bookies to those that a policy's groups allow.

use geminga_model::FaultDomain;

use crate::placement::Placer;
use crate::{Bookie, Policy};

/// Which of a policy's groups are in use.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pool {
    policy: Policy,
    with_secondaries: bool,
}

impl Pool {
    /// Z5: the secondary groups count only if the primary ones among `usable` allow no safe layout.
    pub fn among<'a>(policy: Policy, kind: FaultDomain, usable: impl IntoIterator<Item = &'a Bookie>) -> Self {
        let primaries = Self { policy, with_secondaries: false };
        let are_short = || Placer::new(policy, kind, &primaries.narrow(usable, |_| false)).best(&[]).is_none();
        Self { policy, with_secondaries: !policy.groups().secondary().is_empty() && are_short() }
    }

    pub fn has(self, bookie: &Bookie) -> bool {
        let groups = self.policy.groups();
        if self.with_secondaries { groups.admits(&bookie.group) } else { groups.is_primary(&bookie.group) }
    }

    /// Those that are in the pool or must `stay`: the primary ones first, and otherwise in the order given.
    pub fn narrow<'a>(
        self,
        bookies: impl IntoIterator<Item = &'a Bookie>,
        stay: impl Fn(&Bookie) -> bool,
    ) -> Vec<&'a Bookie> {
        let mut kept: Vec<_> = bookies.into_iter().filter(|bookie| self.has(bookie) || stay(bookie)).collect();
        kept.sort_by_key(|bookie| !self.policy.groups().is_primary(&bookie.group));
        kept
    }
}

/// The bookies of `usable` that a new ledger may have.
pub(crate) fn eligible<'a>(policy: Policy, kind: FaultDomain, usable: &[&'a Bookie]) -> Vec<&'a Bookie> {
    Pool::among(policy, kind, usable.iter().copied()).narrow(usable.iter().copied(), |_| false)
}
