//! Gives every entry of a recovered tail an ack quorum (R6), on other bookies if need be (R7).

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use geminga_meta::Txn;
use geminga_model::{BookieId, LedgerId, Quorum};
use geminga_rpc::bookie::request::Operation;
use geminga_rpc::bookie::{Add, Entry, Purpose, Status};
use geminga_sabotage::{Rule, broken};

use crate::catalog::Versioned;
use crate::directory::View;
use crate::envelope::Verified;
use crate::link::{BATCH_BYTES, weight};
use crate::placement::Placer;
use crate::policy::{AckRule, Positions, positions, write_set};
use crate::pool::Pool;
use crate::{Bookie, Error, Fragment, Ledgers, Policy};

impl Ledgers {
    /// Returns the fragment that the tail has moved to, if it could not stay.
    pub(super) async fn write_back(
        &self,
        id: LedgerId,
        stored: &Versioned,
        guard: &Txn,
        tail: &[Verified],
    ) -> Result<Option<Fragment>, Error> {
        let Some(first) = tail.first() else { return Ok(None) };
        let (policy, last) = (stored.record.policy, stored.record.last_fragment());
        let home = Fragment { first: first.entry.id, bytes_before: first.bytes_before, ..last.clone() };
        // Each round that fails adds a bookie to these, so the rounds end.
        let mut failed = Vec::new();
        loop {
            let view = self.view();
            let Some((target, rule)) = self.choose(&view, policy, &home, tail, &failed) else {
                let groups = policy.groups();
                return Err(Error::Retry(format!(
                    "too few bookies in {groups} answer to store the last entries of ledger {id}"
                )));
            };
            let moved = (target != home).then_some(&target);
            if let Some(fragment) = moved.filter(|_| broken(Rule::R7)) {
                let publish = |record: &mut crate::Record, _| {
                    record.closed().is_none().then(|| record.push(fragment.clone()));
                    Ok(())
                };
                self.0.catalog.update(id, stored.clone(), guard, publish).await?;
            }
            if store(&view, id, &target, &rule, tail, &mut failed).await {
                return Ok(moved.cloned());
            }
        }
    }

    /// Where the tail is, if enough members answer; else a safe layout; else its members and any others together.
    fn choose(
        &self,
        view: &View,
        policy: Policy,
        home: &Fragment,
        tail: &[Verified],
        failed: &[BookieId],
    ) -> Option<(Fragment, AckRule)> {
        let answers = |id| view.is_reachable(id) && !failed.contains(&id);
        let live = |target: &Fragment| positions(target.filled().filter(|(_, it)| answers(it.id)).map(|(at, _)| at));
        let rule = AckRule::new(policy, view.kind, home);
        if is_stored(home, &rule, tail, live(home)) {
            return Some((home.clone(), rule));
        }
        let is_member = |bookie: &Bookie| home.filled().any(|(_, member)| member.id == bookie.id);
        let mut bookies = self.shuffled(view.bookies.iter().collect());
        bookies.retain(|bookie| answers(bookie.id) && (is_member(bookie) || !bookie.draining));
        let mut bookies = Pool::among(policy, view.kind, bookies.iter().copied()).narrow(bookies, is_member);
        bookies.sort_by_key(|bookie| (!is_member(bookie), bookie.read_only, bookie.slow));
        if let Some(layout) = Placer::new(policy, view.kind, &bookies).best(&home.members) {
            let target = layout.starting_at(home.first, home.bytes_before);
            let rule = AckRule::new(policy, view.kind, &target);
            return Some((target, rule));
        }
        // Z3: these acks may all come from one domain, so no member is forgotten. It may hold the only copy elsewhere.
        let ack = home.quorum.ack();
        let extra = bookies.iter().take(ack).filter(|bookie| !is_member(bookie)).map(|bookie| bookie.member());
        let mut members: Vec<_> = home.members.iter().flatten().cloned().chain(extra).map(Some).collect();
        // A write quorum above the policy's is what marks a fragment as relaxed.
        members.resize(members.len().max(policy.quorum.write() + 1), None);
        let target = Fragment { quorum: Quorum::new(members.len(), members.len(), ack).ok()?, members, ..*home };
        let rule = AckRule::new(policy, view.kind, &target).relaxed();
        is_stored(&target, &rule, tail, live(&target)).then_some((target, rule))
    }
}

/// Whether acks from these positions are enough for every entry of the tail.
fn is_stored(target: &Fragment, rule: &AckRule, tail: &[Verified], acks: Positions) -> bool {
    let each_write_set = tail.iter().take(target.quorum.ensemble());
    each_write_set.map(|it| write_set(target.quorum, it.entry.id)).all(|set| rule.is_met(set & acks))
}

/// Sends the entries as they are, so that they carry no newer confirmed count (R9). Returns once the answers decide.
async fn store(
    view: &View,
    id: LedgerId,
    target: &Fragment,
    rule: &AckRule,
    tail: &[Verified],
    failed: &mut Vec<BookieId>,
) -> bool {
    let mut replies = FuturesUnordered::new();
    for (position, member) in target.filled() {
        let share = tail.iter().map(|it| &it.entry).filter(|it| write_set(target.quorum, it.id) & 1 << position != 0);
        let add = |entries| Operation::Add(Add { entries, purpose: Purpose::Recovery.into() });
        let adds = join_all(batches(share).into_iter().map(|entries| view.ask(member.id, id, add(entries))));
        replies.push(async move {
            let stored = adds.await.iter().all(|reply| reply.as_ref().is_some_and(|it| it.status() == Status::Ok));
            (position, member.id, stored)
        });
    }
    let (mut acks, mut possible) = (0, !target.vacant());
    while !is_stored(target, rule, tail, acks) {
        match replies.next().await {
            Some((position, _, true)) => acks |= 1 << position,
            Some((position, bookie, false)) => {
                failed.push(bookie);
                possible &= !(1 << position);
                if !is_stored(target, rule, tail, possible) {
                    return false;
                }
            }
            None => return false,
        }
    }
    true
}

fn batches<'a>(entries: impl Iterator<Item = &'a Entry>) -> Vec<Vec<Entry>> {
    let (mut batches, mut batch_bytes) = (Vec::<Vec<Entry>>::new(), 0);
    for entry in entries {
        match batches.last_mut().filter(|_| batch_bytes < BATCH_BYTES) {
            Some(batch) => batch.push(entry.clone()),
            None => {
                batches.push(vec![entry.clone()]);
                batch_bytes = 0;
            }
        }
        batch_bytes += weight(entry);
    }
    batches
}
