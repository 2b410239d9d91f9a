//! Subscriptions follow: they are made, moved, acknowledged and deleted here as they are in another region.

use std::collections::BTreeMap;

use geminga_trace::Kind;

use super::Topic;
use crate::geo::wire::{Deletion, Progress, Stretch};
use crate::geo::{Following, Geo, Link};
use crate::log::Segments;
use crate::subscription::Subscription;
use crate::trace::{Notes, Who};
use crate::{Client, Error, Index, Parcel};

const MAX_DELETIONS: usize = 1000;
/// Acks of entries that have yet to come from a third region are kept up to this many runs. The rest are replayed.
const MAX_EARLY_RUNS: usize = 100_000;
const MAX_EARLY_ORIGINS: usize = 64;
/// A time of last use is rounded up by less than this.
const MAX_ACTIVITY_LEAD_MS: u64 = 60_000;

impl Topic {
    /// Takes what a parcel says besides its entries, once those are stored.
    pub(super) fn follow(&mut self, from: &Client, parcel: Parcel) {
        self.hear_era(parcel.era, parcel.clock_ms);
        let origin = self.geo.feeders.get(&from.key).map(|feeder| feeder.origin);
        for link in self.geo.links.values_mut().filter(|link| Some(link.record.far_origin) == origin) {
            if link.record.far_generation < parcel.generation {
                link.record.far_generation = parcel.generation;
                link.forget_told();
            }
        }
        for (name, deletion) in parcel.deleted {
            self.follow_deletion(name, deletion);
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
    fn follow_deletion(&mut self, name: String, deletion: Deletion) {
        if self.geo.record.deleted.get(&name).is_some_and(|known| known.era >= deletion.era) {
            return;
        }
        let (segments, end) = (&self.log.segments, self.log.segments.end().entries);
        let mut copy =
            self.subscriptions.get_mut(name.as_str()).filter(|it| it.durable && it.following.born < deletion.era);
        let following = copy.as_mut().filter(|it| it.following.is_replicated && it.following.moved == deletion.moved);
        if let Some((copy, acked)) = following.zip(deletion.acked) {
            acknowledge(copy, acked, &self.geo, segments, &mut self.tracer.notes, self.now.wall_ms);
        }
        match copy {
            Some(it) if it.consumers.is_empty() && (it.following.is_dormant || it.cursor.backlog(end) == 0) => {
                self.delete_subscription(&name);
            }
            Some(kept) => {
                tracing::warn!("{}: {name:?} was deleted in another region, and is kept since it is in use", self.name);
                kept.following.is_kept |= std::mem::take(&mut kept.following.is_replicated);
                kept.cursor.touch();
            }
            None => {}
        }
        self.remember_deletion(name, deletion);
    }

    pub(super) fn remember_deletion(&mut self, name: String, deletion: Deletion) {
        let deleted = &mut self.geo.record.deleted;
        deleted.insert(name, deletion);
        if let Some(oldest) = deleted.values().map(|it| it.era).min().filter(|_| deleted.len() > MAX_DELETIONS) {
            deleted.retain(|_, it| it.era > oldest);
        }
    }

    fn follow_progress(&mut self, progress: Progress) -> Result<(), Error> {
        let Progress { name, properties, is_replicated, born, moved, active_ms, start, acked } = progress;
        if self.geo.is_deleted(&name, born) {
            return Ok(());
        }
        let (first, active_ms) =
            (self.log.segments.start().entries, active_ms.min(self.now.wall_ms + MAX_ACTIVITY_LEAD_MS));
        if !self.subscriptions.contains_key(name.as_str()) {
            self.insert_subscription(&name, first, true, properties.clone())?;
            self.subscription(&name)?.following = Following { is_dormant: true, born, ..Following::default() };
        }
        if is_replicated && self.subscription(&name)?.following.is_kept {
            self.rejoin(&name, born, moved, &start)?;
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
            self.geo.hear_era(moved, self.now.wall_ms);
            self.restart_copy(&name, moved, start)?;
        }
        let Some(subscription) = self.subscriptions.get_mut(name.as_str()) else { return Ok(()) };
        for stretch in acked {
            let (geo, segments) = (&self.geo, &self.log.segments);
            acknowledge(subscription, stretch, geo, segments, &mut self.tracer.notes, self.now.wall_ms);
        }
        Ok(())
    }

    /// Makes a kept copy that of a new subscription of its name. It has the backlog of both.
    fn rejoin(&mut self, name: &str, born: u64, moved: u64, start: &BTreeMap<u64, u64>) -> Result<(), Error> {
        let unconsumed = self.subscription(name)?.cursor.floor();
        self.geo.hear_era(moved, self.now.wall_ms);
        self.restart_copy(name, moved, start.clone())?;
        let floor = self.subscription(name)?.cursor.floor().min(unconsumed);
        self.start_afresh(name, Following { is_replicated: true, born, moved, ..Following::default() }, floor)
    }

    /// Leaves a kept copy no acks to tell.
    pub(super) fn start_afresh(&mut self, name: &str, following: Following, floor: Index) -> Result<(), Error> {
        self.dismiss_consumers(name);
        let copy = self.subscription(name)?;
        copy.reset(floor);
        copy.following = Following { start: Some(floor), ..following };
        self.geo.links.values_mut().for_each(Link::forget_told);
        Ok(())
    }

    /// Puts a copy where its subscription was made, or has been moved to.
    fn restart_copy(&mut self, name: &str, moved: u64, start: BTreeMap<u64, u64>) -> Result<(), Error> {
        self.dismiss_consumers(name);
        let (geo, segments) = (&self.geo, &self.log.segments);
        let Some(copy) = self.subscriptions.get_mut(name) else { return Ok(()) };
        copy.reset(segments.start().entries.max(geo.forgotten_before(&start)));
        for (&origin, &count) in &start {
            let passed = geo.lineage.find(Stretch { origin, first: 0, count }, geo.record.origin);
            passed.into_iter().for_each(|run| copy.ack(run.start..run.end.min(segments.end().entries)));
        }
        let mut awaited_start = start.clone();
        awaited_start.retain(|&origin, first| origin != geo.record.origin && *first > geo.next_of(origin));
        let (born, floor) = (copy.following.born, Some(copy.cursor.floor()));
        copy.following = Following {
            is_replicated: true,
            is_dormant: false,
            is_kept: false,
            born,
            moved,
            start: floor,
            told_start: start,
            awaited_start,
        };
        Ok(())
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
