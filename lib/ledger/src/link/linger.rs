//! When a link keeps adds back, so that those of many quiet ledgers share a frame and a sync.
//!
//! An add waits only if its writer allows that, and only while waiting has been finding company.

use std::time::Duration;

use tokio::time::Instant;

/// Timers cannot keep a shorter wait.
pub const MIN_LINGER: Duration = Duration::from_millis(2);
/// This much is worth a sync of its own.
const MAX_BYTES: usize = 64 << 10;
/// A wait was worthwhile if it gathered this many adds, and they still came in its second half.
const MIN_ADDS: usize = 4;
/// After a wait in vain the link rests for twice as long as the last time, up to 2^this waits.
const MAX_DOUBT: u32 = 7;

#[derive(Default)]
pub(super) struct Linger {
    wait: Option<Wait>,
    /// When an add that could wait last came.
    offered_at: Option<Instant>,
    /// Rises with a wait in vain, and falls with one that was worthwhile.
    doubt: u32,
    rests_until: Option<Instant>,
}

struct Wait {
    began: Instant,
    until: Instant,
    adds: usize,
    bytes: usize,
}

impl Linger {
    /// Takes note of a request that may wait for `patience`. `is_first` says that no other is queued.
    pub fn offer(&mut self, patience: Duration, bytes: usize, is_first: bool, clock: impl FnOnce() -> Instant) {
        if patience < MIN_LINGER {
            return self.end(clock);
        }
        let now = clock();
        let has_company = self.offered_at.replace(now).is_some_and(|last| now - last < patience / 2);
        if is_first && has_company && self.rests_until.is_none_or(|until| until <= now) {
            self.wait = Some(Wait { began: now, until: now + patience, adds: 0, bytes: 0 });
        }
        if let Some(wait) = &mut self.wait {
            (wait.until, wait.adds, wait.bytes) = (wait.until.min(now + patience), wait.adds + 1, wait.bytes + bytes);
        }
        self.wait.take_if(|wait| wait.bytes >= MAX_BYTES);
    }

    /// Until when the queue is kept back, if it is.
    pub fn until(&self) -> Option<Instant> {
        self.wait.as_ref().map(|wait| wait.until)
    }

    /// Ends any wait, and learns from it unless it had hardly begun.
    pub fn end(&mut self, clock: impl FnOnce() -> Instant) {
        let Some(Wait { began, until, adds, .. }) = self.wait.take() else { return };
        let until = until.min(clock());
        let length = until - began;
        if length < MIN_LINGER {
            return;
        }
        if adds >= MIN_ADDS && self.offered_at >= Some(began + length / 2) {
            self.doubt = self.doubt.saturating_sub(1);
        } else {
            self.rests_until = Some(until + length * ((1 << self.doubt) - 1));
            self.doubt = MAX_DOUBT.min(self.doubt + 1);
        }
    }
}
