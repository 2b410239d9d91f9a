//! What is done to a subscription here, and its copies in other regions are to follow.

use super::Topic;
use crate::Error;
use crate::geo::Following;
use crate::geo::wire::{Deletion, Stretch};

impl Topic {
    /// Stamps a durable subscription that has just been made here, or with `is_move` moved.
    pub(in crate::topic) fn stamp(&mut self, name: &str, is_move: bool) {
        let Some(subscription) = self.subscriptions.get_mut(name).filter(|it| it.durable) else { return };
        let Following { is_replicated, is_kept, born, start, .. } = subscription.following;
        if !self.geo.is_linked() && start.is_none() {
            return;
        }
        let era = if self.geo.is_linked() { self.geo.next_era(self.now.wall_ms) } else { 0 };
        let ((born, moved), start) = (if is_move { (born, era) } else { (era, 0) }, Some(subscription.cursor.floor()));
        subscription.following = Following { is_replicated, is_kept, born, moved, start, ..Following::default() };
    }

    /// Makes a dormant copy a subscription of this region, which keeps its backlog.
    pub(in crate::topic) fn wake(&mut self, name: &str) {
        if let Some(subscription) = self.subscriptions.get_mut(name).filter(|it| it.following.is_dormant) {
            (subscription.following.is_dormant, subscription.following.start) =
                (false, Some(subscription.cursor.floor()));
            subscription.cursor.touch();
            self.save_new_cursor(name);
        }
    }

    /// Has the other regions delete their copies of a subscription that is about to be deleted.
    pub(in crate::topic) fn spread_deletion(&mut self, name: &str) {
        let Some(subscription) = self.subscriptions.get(name).filter(|it| it.holds_backlog() && self.geo.is_linked())
        else {
            return;
        };
        let (Following { is_replicated, moved, start, .. }, lineage) = (&subscription.following, &self.geo.lineage);
        let [first, end] = [start.unwrap_or(0), subscription.cursor.floor()].map(|at| at.max(lineage.base.index));
        let (first, end) = (lineage.own_before(first), lineage.own_before(end));
        let acked = Stretch { origin: self.geo.record.origin, first, count: end.saturating_sub(first) };
        let (acked, moved) = (is_replicated.then_some(acked), *moved);
        let deletion = Deletion { era: self.geo.next_era(self.now.wall_ms), acked, moved };
        self.remember_deletion(name.into(), deletion);
    }

    pub(crate) fn set_replicated(&mut self, name: &str, is_replicated: bool) -> Result<(), Error> {
        let subscription = self.subscription(name)?;
        let (born, is_same) = (subscription.following.born, subscription.following.is_replicated == is_replicated);
        if !subscription.durable {
            return Err(Error::not_allowed("only a durable subscription can be replicated"));
        } else if is_same {
            return Ok(());
        }
        self.wake(name);
        let (is_kept, floor) = self.subscription(name).map(|it| (it.following.is_kept, it.cursor.floor()))?;
        if is_kept {
            self.start_afresh(name, Following::default(), floor)?;
        }
        let is_revived = is_kept || (is_replicated && self.geo.is_deleted(name, born));
        let born = if is_revived { self.geo.next_era(self.now.wall_ms) } else { born };
        let subscription = self.subscription(name)?;
        // If it is not known where it started, none of its past counts as acknowledged for one that is in use elsewhere.
        let start = subscription.following.start.or(Some(floor));
        subscription.following = Following { is_replicated, born, start, ..subscription.following.clone() };
        subscription.cursor.touch();
        if is_replicated {
            self.ask_to_be_told_again();
        }
        self.save_soon();
        Ok(())
    }

    /// For when acks that were of no use here may be now.
    pub(in crate::topic) fn ask_to_be_told_again(&mut self) {
        if self.geo.is_linked() {
            self.geo.record.generation += 1;
            self.geo.next_era(self.now.wall_ms);
            self.after_save(None, |topic| topic.dismiss_feeders(|_| true));
        }
    }
}
