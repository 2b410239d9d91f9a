//! Upkeep on demand, for a topic that would otherwise not be loaded; and the deletion of one that is inactive.

use std::time::Duration;

use geminga_meta::Txn;
use tokio::sync::oneshot;

use super::save::UNSUBSCRIBED_GRACE_MS;
use super::{Ending, Topic};
use crate::Error;

/// A topic does not ask for its next visit sooner than this.
const MIN_REST_MS: u64 = 20_000;
const RECHECK_INTERVAL: Duration = Duration::from_millis(20);

/// What came of a visit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visit {
    /// Time alone gives the topic nothing more to do until then, in milliseconds since 1970.
    RestsUntil(u64),
    /// Its inactivity policy has deleted it.
    Deleted,
    /// It has a compaction or an offload to finish, or something for another region, and must stay loaded.
    Busy,
}

impl Topic {
    pub(crate) fn visit(&mut self, is_spared: bool, reply: oneshot::Sender<Result<Visit, Error>>) {
        self.upkeep.is_visited = true;
        self.keep_up();
        self.finish_visit(is_spared, reply);
    }

    fn finish_visit(&mut self, is_spared: bool, reply: oneshot::Sender<Result<Visit, Error>>) {
        if self.upkeep.is_searching() || self.tracer.book.is_changing() {
            return self
                .spawn(tokio::time::sleep(RECHECK_INTERVAL), move |topic, ()| topic.finish_visit(is_spared, reply));
        }
        if self.is_compacting() || self.is_compaction_due() || self.is_replicating() || self.is_offloading() {
            return drop(reply.send(Ok(Visit::Busy)));
        }
        self.after_save(None, move |topic| {
            let inactive_at_ms = topic.inactive_at_ms().filter(|_| !is_spared);
            if topic.ending.is_none() && inactive_at_ms.is_some_and(|at_ms| at_ms <= topic.now.wall_ms) {
                topic.ending = Some(Ending::Delete(
                    Txn::new(),
                    Box::new(|result| _ = reply.send(result.map(|()| Visit::Deleted))),
                ));
            } else {
                let times = [inactive_at_ms, topic.trim_at_ms(), topic.expiry_at_ms(), topic.trace_trim_at_ms()];
                let next_ms = times.into_iter().flatten().chain(topic.offload_at_ms()).min();
                _ = reply.send(Ok(Visit::RestsUntil(next_ms.unwrap_or(u64::MAX).max(topic.now.wall_ms + MIN_REST_MS))));
            }
        });
    }

    /// When the inactivity policy would delete the topic, if nothing happened until then.
    fn inactive_at_ms(&self) -> Option<u64> {
        let policy =
            self.config.inactivity.filter(|_| !self.has_clients() && self.pending.is_empty() && !self.keeps_keys())?;
        (self.geo.links.is_empty() && self.geo.record.marks.is_empty()).then_some(())?;
        let (end, retention) = (self.log.segments.end(), self.config.retention);
        let is_spent = |cursor_backlog: u64| policy.with_caught_up_subscriptions && cursor_backlog == 0;
        self.subscriptions
            .values()
            .all(|subscription| is_spent(subscription.cursor.backlog(end.entries)))
            .then_some(())?;
        let is_retained = end.entries > self.log.segments.start().entries && retention.bytes != Some(0);
        let wait = if is_retained { policy.after.max(retention.time?) } else { policy.after };
        let active = self.subscriptions.values().map(|subscription| subscription.active_ms);
        Some(later(active.chain([end.stored_ms, self.state.created_ms, self.upkeep.used_ms]).max()?, wait))
    }

    /// When the oldest segment will have been retained for long enough, if no cursor holds it.
    fn trim_at_ms(&self) -> Option<u64> {
        let needed = self.slowest_floor().min(self.uncompacted());
        let oldest = self.log.segments.iter().next().filter(|oldest| oldest.end.entries <= needed)?;
        let after_grace_ms = oldest.end.stored_ms + UNSUBSCRIBED_GRACE_MS;
        let by_time_ms = self.config.retention.time.map(|time| later(oldest.end.stored_ms, time));
        by_time_ms.into_iter().chain((after_grace_ms > self.now.wall_ms).then_some(after_grace_ms)).min()
    }

    /// When a message or a subscription next grows too old.
    fn expiry_at_ms(&self) -> Option<u64> {
        let has_backlog = self.slowest_floor() < self.log.segments.end().entries;
        let messages = self.upkeep.next_expiry_ms(&self.config, self.slowest_floor()).filter(|_| has_backlog);
        let idlest_ms = self.subscriptions.values().map(|subscription| subscription.active_ms).min();
        let subscriptions =
            idlest_ms.zip(self.config.subscription_expiry).map(|(since_ms, expiry)| later(since_ms, expiry));
        messages.into_iter().chain(subscriptions).min()
    }
}

pub(super) fn later(ms: u64, by: Duration) -> u64 {
    ms.saturating_add(by.as_millis().try_into().unwrap_or(u64::MAX))
}
