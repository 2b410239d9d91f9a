//! One stream of entries on its way through its buckets: a topic's sends, or a subscription's deliveries.

use std::time::Duration;

use tokio::time::Instant;

use super::bucket::Ticket;
use super::{Bucket, Limit, Pair};

/// Entries that fall due closer together than this go together.
const MIN_WAIT: Duration = Duration::from_millis(4);
/// A longer wait is reckoned again after this, since a shared bucket's limit follows demand.
const MAX_WAIT: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(crate) struct Pass {
    own: Option<Bucket>,
    /// Every bucket, its own too, with its place in each.
    queues: Vec<(Bucket, Ticket)>,
    /// Taken from every bucket and not yet spent: at most one entry's worth.
    prepaid: Pair<u64>,
    has_waited: bool,
    retry_at: Option<Instant>,
}

impl Pass {
    pub fn follow<'a>(&mut self, own: Option<Limit>, shared: impl Iterator<Item = &'a Bucket>, now: Instant) {
        Bucket::renew(&mut self.own, own, now);
        let buckets: Vec<_> = shared.cloned().chain(self.own.clone()).collect();
        if !buckets.iter().eq(self.queues.iter().map(|(bucket, _)| bucket)) {
            self.queues = buckets.into_iter().map(|bucket| (bucket, Ticket::default())).collect();
            self.prepaid = [0; 2];
        }
    }

    /// Whether an entry of this cost may go now. If not, it has its place, and [`Self::take_retry`] says when to ask again.
    #[inline]
    pub fn admits(&mut self, cost: Pair<u64>, now: Instant) -> bool {
        self.queues.is_empty() || self.queue_for(cost, now)
    }

    fn queue_for(&mut self, cost: Pair<u64>, now: Instant) -> bool {
        let lacking = [0, 1].map(|lane| cost[lane].saturating_sub(self.prepaid[lane]));
        if lacking != [0; 2] {
            self.queues.iter_mut().for_each(|(bucket, ticket)| *ticket = bucket.take(lacking, now));
            self.prepaid = [0, 1].map(|lane| self.prepaid[lane] + lacking[lane]);
        }
        let wait = self.queues.iter().map(|(bucket, ticket)| bucket.wait(*ticket, now)).max().unwrap_or_default();
        if !wait.is_zero() {
            (self.has_waited, self.retry_at) = (true, Some(now + wait.clamp(MIN_WAIT, MAX_WAIT)));
        }
        wait.is_zero()
    }

    /// Reports that an entry which was admitted has gone. Returns whether it had to wait.
    #[inline]
    pub fn spend(&mut self, cost: Pair<u64>) -> bool {
        self.prepaid = [0, 1].map(|lane| self.prepaid[lane].saturating_sub(cost[lane]));
        std::mem::take(&mut self.has_waited)
    }

    /// Whether an entry is waiting for its turn.
    pub fn is_waiting(&self) -> bool {
        self.has_waited && !self.queues.is_empty()
    }

    pub fn take_retry(&mut self) -> Option<Instant> {
        self.retry_at.take()
    }

    /// See [`Bucket::credit`].
    pub fn credit(&self, amount: Pair<u64>, now: Instant) {
        self.own.iter().for_each(|own| own.credit(amount, now));
    }
}
