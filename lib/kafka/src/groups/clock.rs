//! The time, for timeouts and for records.

use geminga_stream::now_ms;
use tokio::time::Instant;

/// The wall clock, except that timeouts run on when that is set back.
#[derive(Clone, Copy)]
pub struct Clock {
    started: Instant,
    started_ms: u64,
}

impl Clock {
    pub fn start() -> Self {
        Self { started: Instant::now(), started_ms: now_ms() }
    }

    pub fn now_ms(&self) -> u64 {
        now_ms().max(self.started_ms + self.started.elapsed().as_millis() as u64)
    }
}
