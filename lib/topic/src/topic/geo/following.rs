//! Subscriptions follow: they are made, moved, acknowledged and deleted here as they are in another region.

use std::collections::BTreeMap;

use geminga_trace::Kind;

use super::Topic;
use crate::geo::wire::{Progress, Stretch};
use crate::geo::{Following, Geo};
use crate::log::Segments;
use crate::subscription::Subscription;
use crate::trace::{Notes, Who};
use crate::{Error, Index, Parcel};

const MAX_DELETIONS: usize = 1000;
/// Acks of entries that have yet to come from a third region are kept up to this many runs. The rest are replayed.
const MAX_EARLY_RUNS: usize = 100_000;
const MAX_EARLY_ORIGINS: usize = 64;

impl Topic {
    /// Takes what a parcel says besides its entries, once those are stored.
    pub(super) fn follow(&mut self, parcel: Parcel) {
        self.hear_era(parcel.era);
        for (name, era) in parcel.deleted {
            self.follow_deletion(name, era);
        }
        for progress in parcel.progress {
            let name = progress.name.clone();
            if let Err(cause) = self.follow_progress(progress) {
                tracing::warn!(
                    "{}: the subscription {name:?} of another region cannot be made here: {cause}",
                    self.name
                );
            }
        }
        let (geo, segments) = (&self.geo, &self.log.segments);
        for subscription in self.subscriptions.values_mut().filter(|it| it.is_awaiting_entries()) {
            catch_up(subscription, geo, segments, &mut self.tracer.notes, self.now.wall_ms);
        }
        self.all_stirred = true;
        self.save_soon();
    }

    /// A copy goes only if nothing unconsumed goes with it. Otherwise it stays, and no longer follows.
    fn follow_deletion(&mut self, name: String, era: u64) {
        if self.geo.record.deleted.get(&name) >= Some(&era) {
            return;
        }
        let end = self.log.segments.end().entries;
        match self.subscriptions.get_mut(name.as_str()).filter(|it| it.durable && it.following.born < era) {
            Some(it) if it.consumers.is_empty() && (it.following.is_dormant || it.cursor.backlog(end) == 0) => {
                self.delete_subscription(&name);
            }
            Some(kept) => {
                tracing::warn!("{}: {name:?} was deleted in another region, and is kept since it is in use", self.name);
                kept.following.is_replicated = false;
                kept.cursor.touch();
            }
            None => {}
        }
        self.remember_deletion(name, era);
    }

    fn remember_deletion(&mut self, name: String, era: u64) {
        let deleted = &mut self.geo.record.deleted;
        deleted.insert(name, era);
        if let Some(&oldest) = deleted.values().min().filter(|_| deleted.len() > MAX_DELETIONS) {
            deleted.retain(|_, era| *era > oldest);
        }
    }

    fn follow_progress(&mut self, progress: Progress) -> Result<(), Error> {
        let Progress { name, properties, is_replicated, born, moved, active_ms, start, acked } = progress;
        if self.geo.record.deleted.get(&name).is_some_and(|&era| era > born) {
            return Ok(());
        }
        let first = self.log.segments.start().entries;
        if !self.subscriptions.contains_key(name.as_str()) {
            self.create_subscription(&name, first, true, properties.clone())?;
            self.subscription(&name)?.following = Following { is_dormant: true, born, ..Following::default() };
        }
        let subscription = self.subscription(&name)?;
        let Following { is_dormant, is_replicated: was_replicated, moved: last_moved, .. } = subscription.following;
        if !subscription.durable || !(is_dormant || (was_replicated && is_replicated)) {
            return Ok(());
        }
        if is_dormant && subscription.properties != properties {
            super::super::subscribe::check_properties(&properties)?;
            subscription.properties = properties;
            subscription.cursor.touch();
        }
        if active_ms > subscription.active_ms {
            subscription.active_ms = active_ms;
            subscription.cursor.touch();
        }
        if !is_replicated || moved < last_moved {
            return Ok(());
        }
        if is_dormant || moved > last_moved {
            self.hear_era(moved);
            self.restart_copy(&name, moved, start)?;
        }
        let Some(subscription) = self.subscriptions.get_mut(name.as_str()) else { return Ok(()) };
        for stretch in acked {
            let (geo, segments) = (&self.geo, &self.log.segments);
            acknowledge(subscription, stretch, geo, segments, &mut self.tracer.notes, self.now.wall_ms);
        }
        Ok(())
    }

    /// Puts a copy where its subscription was made, or has been moved to.
    fn restart_copy(&mut self, name: &str, moved: u64, mut start: BTreeMap<u64, u64>) -> Result<(), Error> {
        self.dismiss_consumers(name);
        let (geo, segments) = (&self.geo, &self.log.segments);
        let Some(copy) = self.subscriptions.get_mut(name) else { return Ok(()) };
        copy.reset(segments.start().entries);
        for (&origin, &count) in &start {
            let passed = geo.lineage.find(Stretch { origin, first: 0, count }, geo.record.origin);
            passed.into_iter().for_each(|run| copy.ack(run.start..run.end.min(segments.end().entries)));
        }
        start.retain(|&origin, first| origin != geo.record.origin && *first > geo.next_of(origin));
        let (born, floor) = (copy.following.born, copy.cursor.floor());
        copy.following =
            Following { is_replicated: true, is_dormant: false, born, moved, start: floor, awaited_start: start };
        Ok(())
    }

    /// Stamps a durable subscription that has just been made here, or with `is_move` moved.
    pub(in crate::topic) fn stamp(&mut self, name: &str, is_move: bool) {
        let Some(subscription) = self.subscriptions.get_mut(name).filter(|it| it.durable) else { return };
        let (following, floor) = (&mut subscription.following, subscription.cursor.floor());
        if !self.geo.is_linked() && !following.is_replicated {
            return;
        }
        let era = if self.geo.is_linked() { self.geo.next_era(self.now.wall_ms) } else { 0 };
        *(if is_move { &mut following.moved } else { &mut following.born }) = era;
        (following.start, following.is_dormant) = (floor, false);
        following.awaited_start.clear();
    }

    /// Has the other regions delete their copies of a subscription that is about to be deleted.
    pub(in crate::topic) fn spread_deletion(&mut self, name: &str) {
        let is_spread = |it: &Subscription| it.durable && !it.following.is_dormant;
        if self.geo.is_linked() && self.subscriptions.get(name).is_some_and(is_spread) {
            let era = self.geo.next_era(self.now.wall_ms);
            self.remember_deletion(name.into(), era);
        }
    }

    pub(crate) fn set_replicated(&mut self, name: &str, is_replicated: bool) -> Result<(), Error> {
        let end = self.log.segments.end().entries;
        let subscription = self.subscription(name)?;
        if !subscription.durable {
            return Err(Error::not_allowed("only a durable subscription can be replicated"));
        } else if subscription.following.is_replicated == is_replicated {
            return Ok(());
        }
        // Where it started is not known, so none of its past counts as acknowledged for a subscription in use elsewhere.
        let start = subscription.cursor.floor().min(end);
        subscription.following =
            Following { is_replicated, is_dormant: false, start, ..subscription.following.clone() };
        subscription.cursor.touch();
        self.saver.has_new_cursor = true;
        if is_replicated {
            self.ask_to_be_told_again();
        }
        self.save_soon();
        Ok(())
    }

    pub(in crate::topic) fn ask_to_be_told_again(&mut self) {
        if self.geo.is_linked() {
            self.geo.record.generation += 1;
            self.after_save(None, |topic| topic.dismiss_feeders(|_| true));
        }
    }
}

fn acknowledge(
    it: &mut Subscription,
    stretch: Stretch,
    geo: &Geo,
    segments: &Segments,
    notes: &mut Notes,
    now_ms: u64,
) {
    let end: Index = segments.end().entries;
    for run in geo.lineage.find(stretch, geo.record.origin) {
        let run = run.start..run.end.min(end);
        notes.runs(Kind::Acknowledged, Who::Subscription(it), it.cursor.unacked_runs(run.clone()), segments, now_ms);
        it.ack(run);
    }
    let early = stretch.first.max(geo.next_of(stretch.origin))..stretch.ordinals().end;
    let has_room = it.early_acks.len() < MAX_EARLY_ORIGINS || it.early_acks.contains_key(&stretch.origin);
    if stretch.origin != geo.record.origin && !early.is_empty() && has_room {
        let known = it.early_acks.entry(stretch.origin).or_default();
        if known.run_count() < MAX_EARLY_RUNS {
            known.insert_run(early, |_| {});
        }
    }
}

/// Acknowledges the entries that have arrived after their acks.
fn catch_up(it: &mut Subscription, geo: &Geo, segments: &Segments, notes: &mut Notes, now_ms: u64) {
    let mut due = Vec::new();
    for (&origin, early) in &mut it.early_acks {
        let next = geo.next_of(origin);
        due.extend(early.runs(0..next).map(|run| Stretch {
            origin,
            first: run.start,
            count: run.end.min(next) - run.start,
        }));
        early.remove_below(next);
    }
    it.early_acks.retain(|_, early| !early.is_empty());
    for (&origin, &first) in &it.following.awaited_start {
        let from = geo.lineage.first_from(origin, it.cursor.floor()).unwrap_or(first);
        due.push(Stretch { origin, first: from, count: first.min(geo.next_of(origin)).saturating_sub(from) });
    }
    it.following.awaited_start.retain(|&origin, first| *first > geo.next_of(origin));
    due.into_iter()
        .filter(|it| it.count > 0)
        .for_each(|stretch| acknowledge(it, stretch, geo, segments, notes, now_ms));
}
