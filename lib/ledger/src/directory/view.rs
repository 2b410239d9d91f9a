//! The bookies as this process sees them at one moment, and the layouts that they allow.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use geminga_model::{BookieId, FaultDomain, Groups, LedgerId, Location};
use geminga_rpc::bookie::Reply;
use geminga_rpc::bookie::request::Operation;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::link::{Link, Sink};
use crate::placement::{Layout, Placer, Rank};
use crate::pool::eligible;
use crate::{Member, Policy};

/// A bookie that is, or once was, registered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bookie {
    pub id: BookieId,
    pub name: String,
    pub location: Location,
    /// It takes only ledgers whose policy names this.
    pub group: String,
    /// It holds a lease.
    pub registered: bool,
    /// It answers this process.
    pub reachable: bool,
    pub read_only: bool,
    pub draining: bool,
    /// It has lately held writers up. They use it only where they have no other.
    pub slow: bool,
    pub available_bytes: u64,
}

impl Bookie {
    /// Whether it may be given new data.
    pub fn is_writable(&self) -> bool {
        self.reachable && !self.read_only && !self.draining
    }

    pub(crate) fn member(&self) -> Member {
        Member { id: self.id, location: self.location.clone() }
    }
}

/// How good a writer's layout is; greater is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Merit {
    on_primaries: bool,
    without_stragglers: bool,
    rank: Rank,
}

#[derive(Default)]
pub(crate) struct View {
    /// Rises with every change that could matter to a writer.
    pub version: u64,
    pub kind: FaultDomain,
    /// In the order of their ids.
    pub bookies: Vec<Bookie>,
    pub links: Vec<Arc<Link>>,
    pub(super) merits: Mutex<BTreeMap<Policy, Option<Merit>>>,
}

impl View {
    pub fn get(&self, id: BookieId) -> Option<(&Bookie, &Arc<Link>)> {
        let index = self.bookies.binary_search_by_key(&id, |bookie| bookie.id).ok()?;
        Some((&self.bookies[index], &self.links[index]))
    }

    pub fn name(&self, id: BookieId) -> String {
        self.get(id).map_or_else(|| id.to_string(), |(bookie, _)| bookie.name.clone())
    }

    pub fn is_reachable(&self, id: BookieId) -> bool {
        self.get(id).is_some_and(|(bookie, _)| bookie.reachable)
    }

    /// Sends a request now. The future gives the reply, or none if the link is down or goes down.
    pub fn ask(
        &self,
        id: BookieId,
        ledger: LedgerId,
        operation: Operation,
    ) -> impl Future<Output = Option<Reply>> + use<> {
        let (caller, reply) = oneshot::channel();
        if let Some((_, link)) = self.get(id) {
            link.send(ledger, Some(operation), Sink::Caller(caller));
        }
        async { reply.await.ok() }
    }

    pub fn writable(&self) -> Vec<&Bookie> {
        self.bookies.iter().filter(|bookie| bookie.is_writable()).collect()
    }

    /// Places among `bookies`, with the slow ones only if nothing else will do. Says whether it did without them.
    pub fn place<T>(
        &self,
        policy: Policy,
        bookies: &[&Bookie],
        place: impl Fn(&Placer) -> Option<T>,
    ) -> Option<(T, bool)> {
        let swift: Vec<&Bookie> = bookies.iter().copied().filter(|bookie| !bookie.slow).collect();
        let among = |bookies: &[&Bookie]| place(&Placer::new(policy, self.kind, bookies));
        match among(&swift) {
            Some(placed) => Some((placed, true)),
            None if swift.len() < bookies.len() => among(bookies).map(|placed| (placed, false)),
            None => None,
        }
    }

    /// What a new ledger would get, if it can be made.
    pub fn best_merit(&self, policy: Policy) -> Option<Merit> {
        *self.merits.lock().entry(policy).or_insert_with(|| {
            let bookies = eligible(policy, self.kind, &self.writable());
            let (layout, without_stragglers) = self.place(policy, &bookies, |placer| placer.best(&[]))?;
            Some(self.merit(policy, &layout, without_stragglers))
        })
    }

    pub fn merit(&self, policy: Policy, layout: &Layout, without_stragglers: bool) -> Merit {
        let is_primary = |it: &Member| self.get(it.id).is_some_and(|(it, _)| policy.groups().is_primary(&it.group));
        let on_primaries = layout.members.iter().flatten().all(is_primary);
        Merit { on_primaries, without_stragglers, rank: Rank::of(layout.quorum, &layout.members) }
    }

    /// Why there is no layout for a policy.
    pub fn shortage(&self, policy: Policy) -> String {
        let (admitted, others): (Vec<_>, Vec<_>) =
            self.bookies.iter().partition(|it| policy.groups().admits(&it.group));
        let writable: Vec<_> = admitted.iter().filter(|bookie| bookie.is_writable()).collect();
        // Other quorums name their groups by themselves.
        let is_unnamed = policy.groups() == Groups::DEFAULT && !others.is_empty();
        let group = if is_unnamed { format!(" in {}", Groups::DEFAULT) } else { String::new() };
        let domains: BTreeSet<String> = writable.iter().map(|bookie| bookie.location.domain(self.kind)).collect();
        let count = |test: fn(&Bookie) -> bool| admitted.iter().filter(|bookie| test(bookie)).count();
        format!(
            "{}{group} needs {} writable bookies in {} {kind}s, and there are {} in {} ({} unreachable, {} read-only, {} \
             draining); start bookies or free disk space, or lower the quorum or the minimum of fault domains",
            policy.quorum,
            policy.quorum.ack().max(policy.write_set_domains()),
            policy.write_set_domains(),
            writable.len(),
            domains.len(),
            count(|bookie| !bookie.reachable),
            count(|bookie| bookie.reachable && bookie.read_only),
            count(|bookie| bookie.reachable && bookie.draining),
            kind = self.kind,
        )
    }
}
