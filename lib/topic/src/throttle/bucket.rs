//! A token bucket that serves its takers in turn.
//!
//! Taking never fails. It gives a ticket, which is good once everything that was taken before it has been supplied. So
//! an entry of any size passes, whatever follows waits until it is paid for, and no taker can starve another.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Limit, Pair};

/// Its clones are the same bucket, and only they are equal to it.
#[derive(Clone, Debug)]
pub struct Bucket(Arc<Mutex<State>>);

#[derive(Debug)]
struct State {
    limit: Limit,
    /// Both count from the bucket's start, and only rise.
    supplied: Pair<f64>,
    taken: Pair<f64>,
    at: Instant,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Ticket(Pair<f64>);

/// How a bucket has been used, in messages or in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reading {
    /// What has been taken and paid for since its start. A large entry adds to this gradually.
    pub used: f64,
    /// It is used about as fast as it fills.
    pub is_short: bool,
}

impl PartialEq for Bucket {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Bucket {
    /// A full one.
    pub fn new(limit: Limit, now: Instant) -> Self {
        let mut state = State { limit, supplied: [0.0; 2], taken: [0.0; 2], at: now };
        state.supplied = [0, 1].map(|lane| state.depth(lane));
        Self(Arc::new(Mutex::new(state)))
    }

    /// Gives `bucket` this limit. One that had a limit keeps what it owes.
    pub(crate) fn renew(bucket: &mut Option<Self>, limit: Option<Limit>, now: Instant) {
        *bucket = limit.map(|limit| match bucket.take() {
            Some(bucket) => (bucket.set(limit, now), bucket).1,
            None => Self::new(limit, now),
        });
    }

    pub fn set(&self, limit: Limit, now: Instant) {
        let mut state = self.filled(now);
        if std::mem::replace(&mut state.limit, limit) != limit {
            state.supplied = [0, 1].map(|lane| state.supplied[lane].min(state.taken[lane] + state.depth(lane)));
        }
    }

    pub fn limit(&self) -> Limit {
        self.0.lock().limit
    }

    pub fn read(&self, now: Instant) -> Pair<Reading> {
        let state = self.filled(now);
        [0, 1].map(|lane| Reading {
            used: state.supplied[lane].min(state.taken[lane]),
            is_short: state.supplied[lane] - state.taken[lane] < state.depth(lane) / 2.0,
        })
    }

    /// Whether a clone of it exists.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// For a taker that pauses afterwards: takes `amount`, and says how long it is until that has been paid for.
    pub fn spend(&self, amount: Pair<u64>, now: Instant) -> Duration {
        let Ticket(before) = self.take(amount, now);
        self.wait(Ticket([0, 1].map(|lane| before[lane] + amount[lane] as f64)), now)
    }

    pub(super) fn take(&self, amount: Pair<u64>, now: Instant) -> Ticket {
        let mut state = self.filled(now);
        let ticket = Ticket(state.taken);
        state.taken = [0, 1].map(|lane| state.taken[lane] + amount[lane] as f64);
        ticket
    }

    /// How long it is until a ticket is good, at the present limit.
    pub(super) fn wait(&self, ticket: Ticket, now: Instant) -> Duration {
        let state = self.filled(now);
        let seconds = |lane: usize| Some((ticket.0[lane] - state.supplied[lane]) / state.limit.per_second[lane]?);
        Duration::try_from_secs_f64((0..2).filter_map(seconds).fold(0.0, f64::max)).unwrap_or(Duration::MAX)
    }

    /// Adds what has just been published, if the limit is relative to that.
    pub(crate) fn credit(&self, amount: Pair<u64>, now: Instant) {
        let mut state = self.filled(now);
        if state.limit.is_relative {
            (0..2).for_each(|lane| state.supply(lane, amount[lane] as f64, amount[lane] as f64));
        }
    }

    fn filled(&self, now: Instant) -> parking_lot::MutexGuard<'_, State> {
        let mut state = self.0.lock();
        // Each task brings the time at which its turn began, so it may be a little behind.
        let seconds = now.saturating_duration_since(state.at).as_secs_f64();
        state.at = state.at.max(now);
        for lane in 0..2 {
            let amount = state.limit.per_second[lane].map_or(f64::INFINITY, |rate| rate * seconds);
            state.supply(lane, amount, 0.0);
        }
        state
    }
}

impl State {
    fn depth(&self, lane: usize) -> f64 {
        self.limit.per_second[lane].unwrap_or(0.0) * self.limit.burst.as_secs_f64()
    }

    fn supply(&mut self, lane: usize, amount: f64, extra_depth: f64) {
        let brim = self.taken[lane] + self.depth(lane) + extra_depth;
        self.supplied[lane] = (self.supplied[lane] + amount).min(brim).max(self.supplied[lane]);
    }
}
