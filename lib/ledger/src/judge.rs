//! Judges records, with no I/O: what they lack, where their fragments would stand better, and what they survive.

use std::collections::{BTreeMap, BTreeSet};

use geminga_model::{BookieId, EntryId, FaultDomain, LedgerId, Location};
use parking_lot::Mutex;
use rand::SeedableRng;
use rand::rngs::SmallRng;

use crate::placement::{Placer, Rank, shuffle};
use crate::policy::{AckRule, positions, same_domain, write_set};
use crate::pool::{Pool, eligible};
use crate::recovery::is_fenced;
use crate::{Bookie, Fragment, Ledgers, Member, Policy, Record};

/// What is wrong with one fragment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// Its index in the record.
    pub fragment: usize,
    /// It is the last one of a ledger that is not closed. Only its writer may change it (A2): if that does not, close
    /// the ledger with [`Ledgers::recover`].
    pub open: bool,
    /// Positions.
    pub vacant: Vec<usize>,
    pub lost: Vec<usize>,
    pub draining: Vec<usize>,
    /// It is unsafe; or, if every known bookie were up, it could span more zones or racks, or would be in other groups.
    pub misplaced: bool,
    /// Its layout is not the one that the policy would get if every known bookie were up.
    pub reduced: bool,
    /// The fewest members that are not lost in any of its write sets. The lower, the more urgent.
    pub copies: usize,
    /// A better fragment that is possible now.
    pub target: Option<Fragment>,
    /// About how much has to be copied to reach the target; 0 while the fragment is open.
    pub copy_bytes: u64,
}

/// What is left of a ledger without some bookies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Survival {
    /// Every confirmed entry is sure to have a copy on the others.
    pub data: bool,
    /// It is closed, or the others are enough to fence it and find its end.
    pub recoverable: bool,
}

/// The bookies at one moment, and which of them are given up.
pub struct Judge {
    kind: FaultDomain,
    bookies: BTreeMap<BookieId, Bookie>,
    lost: BTreeSet<BookieId>,
    ideals: Mutex<BTreeMap<Policy, Ideal>>,
}

/// What a policy would get if every known bookie were up.
#[derive(Clone, Copy)]
struct Ideal {
    pool: Pool,
    layout: Option<(Rank, Spread)>,
}

/// The fewest zones, and the fewest racks, that any write set spans.
type Spread = (usize, usize);

impl Ledgers {
    /// A judge over the bookies as this process sees them now.
    pub fn judge(&self, lost: BTreeSet<BookieId>) -> Judge {
        Judge::new(self.view().kind, self.bookies(), lost)
    }
}

impl Judge {
    /// A member that is not among `bookies` is lost too. One that is only unreachable keeps its place (Z4).
    pub fn new(kind: FaultDomain, bookies: Vec<Bookie>, lost: BTreeSet<BookieId>) -> Self {
        let bookies = bookies.into_iter().map(|bookie| (bookie.id, bookie)).collect();
        Self { kind, bookies, lost, ideals: Mutex::default() }
    }

    /// One finding for each fragment that has a fault and holds entries, or may yet. Holes show in no record: see
    /// [`Record::incomplete`] and [`Ledgers::holes`].
    pub fn findings(&self, id: LedgerId, record: &Record) -> Vec<Finding> {
        let holds_entries = |&index: &usize| record.entries_of(index).is_none_or(|entries| !entries.is_empty());
        (0..record.fragments.len()).filter(holds_entries).filter_map(|index| self.finding(id, record, index)).collect()
    }

    fn finding(&self, id: LedgerId, record: &Record, index: usize) -> Option<Finding> {
        let (policy, fragment) = (record.policy, &self.relocated(&record.fragments[index]));
        let at =
            |test: &dyn Fn(&Member) -> bool| fragment.filled().filter(|(_, it)| test(it)).map(|(at, _)| at).collect();
        let (lost, draining): (Vec<_>, Vec<_>) = (at(&|it| self.is_lost(it)), at(&|it| self.is_draining(it)));
        let vacant: Vec<_> = (0..fragment.members.len()).filter(|&at| fragment.members[at].is_none()).collect();
        let (alive, Ideal { pool, layout: ideal }) =
            (only(fragment, |member| !self.is_lost(member)), self.ideal(policy));
        let rank = Rank::of(fragment.quorum, &alive.members);
        let crowded = |best: Rank| best.ensemble == rank.ensemble && best.filled_ppm == rank.filled_ppm && rank < best;
        let misplaced = !self.is_sound(policy, fragment)
            || alive.filled().any(|(_, member)| !pool.has(&self.bookies[&member.id]))
            || ideal.is_some_and(|(best, widest)| spread(&alive) < widest || crowded(best));
        let reduced = ideal.is_some_and(|(best, _)| rank.ensemble < best.ensemble);
        if !misplaced && !reduced && vacant.is_empty() && lost.is_empty() && draining.is_empty() {
            return None;
        }
        let target = self.target(id, record, fragment);
        let end_bytes =
            record.fragments.get(index + 1).map(|next| next.bytes_before).or(record.closed().map(|it| it.bytes));
        let bytes = end_bytes.map_or(0, |end| end.saturating_sub(fragment.bytes_before));
        let copy_bytes = target.as_ref().map_or(0, |target| {
            let shares = target.changed_from(fragment).count() * target.quorum.write();
            bytes.saturating_mul(shares as u64) / target.quorum.ensemble() as u64
        });
        let copies = write_sets(&alive).map(|members| members.count()).min().unwrap_or(0);
        let open = end_bytes.is_none();
        Some(Finding { fragment: index, open, vacant, lost, draining, misplaced, reduced, copies, target, copy_bytes })
    }

    /// The best layout with the fewest moves, if it beats what the members that stay make up now.
    fn target(&self, id: LedgerId, record: &Record, fragment: &Fragment) -> Option<Fragment> {
        let policy = record.policy;
        let standing = only(fragment, |member| !self.is_lost(member) && !self.is_draining(member));
        let is_in = |fragment: &Fragment, id| fragment.filled().any(|(_, member)| member.id == id);
        let may_join = |bookie: &Bookie| bookie.is_writable() && !self.lost.contains(&bookie.id);
        let mut bookies: Vec<&Bookie> =
            self.bookies.values().filter(|it| may_join(it) || is_in(&standing, it.id)).collect();
        shuffle(&mut bookies, &mut SmallRng::seed_from_u64(id.0));
        // A member outside the pool leaves as one that is draining does.
        let pool = Pool::among(policy, self.kind, bookies.iter().copied());
        let staying = only(&standing, |member| pool.has(&self.bookies[&member.id]));
        let mut bookies = pool.narrow(bookies, |_| false);
        // A copy that was begun is resumed, and members have some of the entries whatever position they get.
        let begun = |id| record.intent.as_ref().is_some_and(|intent| is_in(&intent.target, id));
        bookies.sort_by_key(|bookie| (!is_in(&staying, bookie.id), !begun(bookie.id)));
        let place = |bookies: &[&Bookie]| {
            let layout = Placer::new(policy, self.kind, bookies).best(&staying.members)?;
            Some(layout.starting_at(fragment.first, fragment.bytes_before))
        };
        let can_take = |target: &Fragment| target.changed_from(fragment).all(|(_, it)| may_join(&self.bookies[&it.id]));
        let mut target = place(&bookies).filter(can_take).or_else(|| {
            bookies.retain(|bookie| may_join(bookie));
            place(&bookies)
        })?;
        let rank = |fragment: &Fragment| Rank::of(fragment.quorum, &fragment.members);
        if self.is_sound(policy, &staying) && rank(&target) <= rank(&staying) {
            return None;
        }
        if target.quorum == fragment.quorum && target.quorum.ensemble() == target.quorum.write() {
            self.seat_newcomers_by_domain(fragment, &mut target);
        }
        // A lost bookie may return, so it is not given up for a vacancy; nor is one that is draining.
        for (position, member) in fragment.filled().filter(|_| target.quorum == fragment.quorum).collect::<Vec<_>>() {
            if target.members[position].is_none() && !is_in(&target, member.id) {
                target.members[position] = Some(member.clone());
                if !self.is_sound(policy, &target) {
                    target.members[position] = None;
                }
            }
        }
        let filled = |fragment: &Fragment| rank(&only(fragment, |member| !self.is_lost(member))).filled_ppm;
        (!self.is_sound(policy, fragment) || filled(&target) >= filled(fragment)).then_some(target)
    }

    /// With one write set the order is free. A newcomer takes the place of its own domain's member, which it displaces
    /// anyway, and leaves another domain's member its place.
    fn seat_newcomers_by_domain(&self, fragment: &Fragment, target: &mut Fragment) {
        for (from, newcomer) in target.clone().changed_from(fragment) {
            let is_neighbour = |old: &Member| same_domain(self.kind, &old.location, &newcomer.location);
            if let Some((to, _)) =
                fragment.filled().find(|&(at, old)| target.members[at].is_none() && is_neighbour(old))
            {
                target.members.swap(from, to);
            }
        }
    }

    fn ideal(&self, policy: Policy) -> Ideal {
        *self.ideals.lock().entry(policy).or_insert_with(|| {
            let pool = Pool::among(policy, self.kind, self.bookies.values().filter(|bookie| !bookie.draining));
            let mut bookies = pool.narrow(self.bookies.values(), |_| false);
            // A lost bookie speaks for its rack only while no other stands in its zone, as in an outage.
            let stands = |bookie: &&Bookie| !bookie.draining && !self.lost.contains(&bookie.id);
            let zones: BTreeSet<&str> =
                bookies.iter().copied().filter(stands).map(|it| it.location.zone.as_str()).collect();
            let counts =
                |bookie: &&Bookie| stands(bookie) || !(bookie.draining || zones.contains(&*bookie.location.zone));
            bookies.retain(counts);
            let best = Placer::new(policy, self.kind, &bookies).best(&[]).map(|layout| layout.starting_at(0, 0));
            Ideal { pool, layout: best.map(|best| (Rank::of(best.quorum, &best.members), spread(&best))) }
        })
    }

    /// Z2 holds, and the write quorum is the policy's, which that of a relaxed write-back is not.
    fn is_sound(&self, policy: Policy, fragment: &Fragment) -> bool {
        fragment.quorum.write() == policy.quorum.write()
            && write_sets(fragment).all(|members| {
                let neighbours = |a: &Location| members.clone().filter(|b| same_domain(self.kind, a, b)).count();
                members.clone().all(|member| neighbours(member) <= policy.max_per_domain())
            })
    }

    /// The fragment with each member where it is registered now.
    fn relocated(&self, fragment: &Fragment) -> Fragment {
        let now = |member: &Member| self.bookies.get(&member.id).map_or_else(|| member.clone(), Bookie::member);
        Fragment { members: fragment.members.iter().map(|member| member.as_ref().map(now)).collect(), ..*fragment }
    }

    fn is_lost(&self, member: &Member) -> bool {
        self.lost.contains(&member.id) || !self.bookies.contains_key(&member.id)
    }

    fn is_draining(&self, member: &Member) -> bool {
        !self.is_lost(member) && self.bookies[&member.id].draining
    }

    /// Whether a ledger could be made on those bookies of its groups that are `usable`.
    pub fn can_place(&self, policy: Policy, usable: impl Fn(&Bookie) -> bool) -> bool {
        let bookies: Vec<&Bookie> = self.bookies.values().filter(|bookie| usable(bookie)).collect();
        Placer::new(policy, self.kind, &eligible(policy, self.kind, &bookies)).best(&[]).is_some()
    }

    /// What is left of a ledger if `gone` are lost too. Where members may have holes, only ack quorums are relied on.
    pub fn survival(&self, record: &Record, gone: impl Fn(&Member) -> bool) -> Survival {
        let gone_from = |fragment: &Fragment| {
            positions(fragment.filled().filter(|(_, it)| self.is_lost(it) || gone(it)).map(|(position, _)| position))
        };
        let is_complete = record.closed().is_some() && !record.incomplete;
        let data = record.fragments.iter().enumerate().all(|(index, fragment)| {
            let (fragment, quorum) = (&self.relocated(fragment), fragment.quorum);
            let (gone, rule) = (gone_from(fragment), AckRule::new(record.policy, self.kind, fragment));
            let rule = if quorum.write() == record.policy.quorum.write() { rule } else { rule.relaxed() };
            let entries = record.entries_of(index).unwrap_or(0..EntryId::MAX).take(quorum.ensemble());
            entries
                .map(|entry| write_set(quorum, entry) & !fragment.vacant())
                .all(|holders| holders & !gone != 0 && (is_complete || !rule.is_met(holders & gone)))
        });
        let last = &self.relocated(record.last_fragment());
        Survival { data, recoverable: record.closed().is_some() || is_fenced(last.quorum, !gone_from(last)) }
    }
}

fn only(fragment: &Fragment, keep: impl Fn(&Member) -> bool) -> Fragment {
    Fragment { members: fragment.members.iter().map(|member| member.clone().filter(&keep)).collect(), ..*fragment }
}

/// Where the members of each write set stand.
fn write_sets(fragment: &Fragment) -> impl Iterator<Item = impl Iterator<Item = &Location> + Clone> {
    (0..fragment.quorum.ensemble() as u64).map(|entry| {
        fragment.quorum.write_set(entry).filter_map(|position| Some(&fragment.members[position].as_ref()?.location))
    })
}

fn spread(fragment: &Fragment) -> Spread {
    let spans = write_sets(fragment).map(|members| {
        let racks: BTreeSet<&Location> = members.collect();
        (racks.iter().map(|rack| &rack.zone).collect::<BTreeSet<_>>().len(), racks.len())
    });
    spans.min().unwrap_or_default()
}
