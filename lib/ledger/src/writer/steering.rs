//! What a writer does when bookies fail or return: resend, change its ensemble (W4), ask for a new ledger, or wait.

use std::task::{Context, Poll};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;

use super::{Seat, Writer};
use crate::directory::View;
use crate::placement::Layout;
use crate::policy::{AckRule, positions};
use crate::pool::Pool;
use crate::{Bookie, Error, Fragment, State};

/// A writer with this many fragments asks for a new ledger.
const MAX_FRAGMENTS: usize = 64;

impl Writer {
    /// Returns whether a change has begun.
    pub(super) fn steer(&mut self, cx: &mut Context<'_>) -> bool {
        let mut permit = None;
        if let Some(turn) = self.turn.as_mut().filter(|_| self.pipeline.is_idle()) {
            let Poll::Ready(granted) = turn.get_mut().poll_unpin(cx) else { return false };
            permit = granted;
        }
        (self.turn, self.must_steer) = (None, false);
        let view = self.ledgers.view();
        self.resume(&view);
        if self.change.is_some() {
            return false;
        }
        let record = self.stored.record.clone();
        let (current, best) = (record.last_fragment(), view.best_merit(record.policy));
        let Some((layout, without_stragglers)) = self.plan(&view, current) else {
            self.halted = true;
            if best.is_some() {
                let (id, quorum) = (self.id, current.quorum);
                self.fail(Error::NotEnoughBookies(format!("ledger {id} cannot go on as {quorum}, but a new one can")));
            }
            return false;
        };
        self.halted = false;
        let merit = view.merit(record.policy, &layout, without_stragglers);
        self.wants_roll |= best > Some(merit) || record.fragments.len() >= MAX_FRAGMENTS;
        if layout.members == current.members {
            return false;
        }
        if permit.is_none() && self.pipeline.is_idle() {
            let turn = self.ledgers.0.idle_changes.clone().acquire_owned().map(Result::ok);
            (self.turn, self.must_steer) = (Some(Mutex::new(turn.boxed())), true);
            return self.steer(cx);
        }
        self.begin_change(&view, current, layout, permit);
        true
    }

    /// Sends again to members that are back. A failure always comes with a new view, so this cannot spin.
    fn resume(&mut self, view: &View) {
        for (position, seat) in self.seats.iter_mut().enumerate() {
            if let Some(seat) = seat.as_mut().filter(|seat| seat.since != view.version)
                && let Some((bookie, link)) = view.get(seat.id)
                && self.pipeline.is_stopped(position)
                && bookie.is_writable()
                && self.stored.record.policy.groups().admits(&bookie.group)
                && !self.refused_by.contains(&seat.id)
            {
                (seat.link, seat.since) = (link.clone(), view.version);
                self.pipeline.resume(position);
            }
        }
    }

    /// The best layout that keeps the members that work: replacing one would stall writes if the metastore were away.
    fn plan(&self, view: &View, current: &Fragment) -> Option<(Layout, bool)> {
        let policy = self.stored.record.policy;
        let usable =
            |it: &Bookie| it.is_writable() && policy.groups().admits(&it.group) && !self.refused_by.contains(&it.id);
        let works = |id| view.get(id).is_some_and(|(bookie, _)| usable(bookie) && !bookie.slow);
        if (0..current.members.len()).all(|position| current.bookie(position).is_some_and(works)) {
            return Some((Layout { quorum: current.quorum, members: current.members.clone() }, true));
        }
        let mut bookies = self.ledgers.shuffled(view.writable());
        bookies.retain(|bookie| usable(bookie));
        let is_member = |bookie: &Bookie| current.filled().any(|(_, member)| member.id == bookie.id);
        let bookies = Pool::among(policy, view.kind, bookies.iter().copied()).narrow(bookies, is_member);
        view.place(policy, &bookies, |placer| placer.mend(current))
    }

    fn begin_change(&mut self, view: &View, current: &Fragment, layout: Layout, permit: Option<OwnedSemaphorePermit>) {
        let confirmed = self.pipeline.confirmed();
        let fragment = layout.starting_at(confirmed.entries, confirmed.bytes);
        let changed =
            (0..fragment.members.len()).filter(|&position| fragment.bookie(position) != current.bookie(position));
        for position in changed.clone() {
            self.seats[position] = fragment.bookie(position).and_then(|id| Seat::new(view, id));
        }
        let rule = AckRule::new(self.stored.record.policy, view.kind, &fragment);
        self.pipeline.begin_change(positions(changed), fragment.vacant(), rule);

        let (ledgers, id, stored, guard) = (self.ledgers.clone(), self.id, self.stored.clone(), self.guard.clone());
        let (vacated, has_holes) = ((fragment.vacant() & !current.vacant()).count_ones(), self.pipeline.has_holes());
        let commit = async move {
            let _permit = permit;
            let change = ledgers.0.catalog.update(id, stored, &guard, |record, _| {
                if record.state != State::Open {
                    return Err(Error::Fenced);
                }
                record.push(fragment.clone());
                record.incomplete |= has_holes;
                Ok(())
            });
            let stored = change.await?;
            ledgers.metrics().ensemble_changes.inc();
            ledgers.metrics().vacancies.inc_by(vacated.into());
            Ok(stored)
        };
        self.change = Some(Mutex::new(commit.boxed()));
    }

    pub(super) fn poll_change(&mut self, cx: &mut Context<'_>) {
        let Some(Poll::Ready(outcome)) = self.change.as_mut().map(|change| change.get_mut().poll_unpin(cx)) else {
            return;
        };
        self.change = None;
        match outcome {
            Ok(stored) => {
                (self.stored, self.must_steer) = (stored, true);
                self.pipeline.commit_change();
            }
            Err(Error::NotFound) => self.fail(Error::Fenced),
            Err(error) => self.fail(error),
        }
    }
}
