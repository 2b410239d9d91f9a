//! Warnings that clients can cause, and so must not be able to flood the log with.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Warnings(Mutex<Option<Instant>>);

impl Warnings {
    pub fn say(&self, text: std::fmt::Arguments) {
        let mut last = self.0.lock();
        if last.is_none_or(|at| at.elapsed() >= INTERVAL) {
            *last = Some(Instant::now());
            tracing::warn!("{text}");
        } else {
            tracing::debug!("{text}");
        }
    }
}
