//! A topic's part in its trace: driving it, and ending it.

use std::task::Context;
use std::time::Duration;

use geminga_trace::{Id, Kind};

use super::Topic;
use crate::trace::{Snapshot, Who};
use crate::{Error, Index};

/// How long an unload waits for the trace, once all else is saved.
const UNLOAD_PATIENCE: Duration = Duration::from_millis(500);

impl Topic {
    pub(super) fn poll_trace(&mut self, cx: &mut Context<'_>) {
        if let Some(at) = self.tracer.poll(cx, &self.config, self.now) {
            self.wake_at(at);
        }
        if self.tracer.book.take_closed() {
            self.save_soon();
        }
    }

    pub(crate) fn trace_snapshot(&mut self, id: Id) -> Result<Snapshot, Error> {
        self.require_storage()?;
        Ok(self.tracer.snapshot(id, &self.config, self.now))
    }

    /// When the oldest of what is traced, written or not, will have been kept for long enough.
    pub(super) fn trace_trim_at_ms(&self) -> Option<u64> {
        let of_unwritten = || self.now.wall_ms.saturating_add(self.config.trace.retention_ms());
        self.tracer.book.trim_at_ms(&self.config).or_else(|| (!self.tracer.is_written()).then(of_unwritten))
    }

    /// Notes that the last owner may have taken events of the backlog with it.
    pub(super) fn note_interruption(&mut self) {
        let backlog = self.slowest_floor()..self.log.segments.end().entries;
        self.tracer.notes.runs(Kind::Interrupted, Who::Broker, [backlog], &self.log.segments, self.now.wall_ms);
    }

    /// Notes what is about to happen to a subscription's backlog below `end`.
    pub(super) fn note_backlog(&mut self, kind: Kind, name: &str, end: Index) {
        let Some(subscription) = self.subscriptions.get(name) else { return };
        let (who, runs) = (Who::Subscription(subscription), subscription.cursor.unacked_runs(0..end));
        self.tracer.notes.runs(kind, who, runs, &self.log.segments, self.now.wall_ms);
    }

    /// Notes that a subscription is about to be moved to `floor`.
    pub(super) fn note_move(&mut self, name: &str, floor: Index) {
        self.note_backlog(Kind::Skipped, name, floor);
        let Some(subscription) = self.subscriptions.get(name) else { return };
        let acked = subscription.cursor.all_acked();
        let (who, runs) = (Who::Subscription(subscription), acked.map(|run| run.start.max(floor)..run.end));
        self.tracer.notes.runs(Kind::Rewound, who, runs, &self.log.segments, self.now.wall_ms);
    }

    /// Writes what is noted, and closes the trace's ledger, as far as that can be done at once.
    pub(super) async fn close_trace(&mut self) {
        if !self.tracer.book.exists && self.tracer.is_written() {
            return;
        }
        let close = async {
            self.tracer.seal(self.now);
            while !self.tracer.is_idle() && !self.tracer.book.is_blocked() && self.lost.is_none() {
                self.serve_until(|topic| topic.tracer.is_idle() || topic.tracer.book.is_blocked()).await;
                self.tracer.seal(self.now);
            }
            self.tracer.book.roll();
            self.serve_until(|topic| !topic.tracer.book.is_changing()).await;
            self.save_at(self.now.instant);
            self.serve_until(|topic| topic.saver.is_idle()).await;
        };
        _ = tokio::time::timeout(UNLOAD_PATIENCE, close).await;
    }
}
