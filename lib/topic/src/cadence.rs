//! How long a send to a quiet topic may wait to share a sync, going by how its connection sends.

use std::time::Duration;

use geminga_ledger::MIN_LINGER;
use tokio::time::Instant;

/// A send may wait for this share of the time that its sender has been quiet.
const QUIET_TIME_PER_WAIT: u32 = 100;
/// A topic that has stored something more lately than this earns a wait too short to keep.
pub(crate) const MIN_QUIET_TIME: Duration = MIN_LINGER.saturating_mul(QUIET_TIME_PER_WAIT);
/// After this many sends in a row that were each its only one without a receipt, a connection is taken to wait for them.
const LOCKSTEP_SENDS: u8 = 3;

#[derive(Debug, Default)]
pub(crate) struct Cadence {
    sent_at: Option<Instant>,
    lone_sends: u8,
}

impl Cadence {
    /// Takes note of a send. One who waits for each receipt is only as quiet as its connection, whichever topic it turns to.
    pub fn patience(&mut self, topic_quiet: Duration, is_lone: bool, now: Instant) -> Duration {
        let own_quiet = self.sent_at.replace(now).map_or(Duration::MAX, |last| now - last);
        self.lone_sends = if is_lone { self.lone_sends.saturating_add(1) } else { 0 };
        let quiet = if self.lone_sends >= LOCKSTEP_SENDS { own_quiet.min(topic_quiet) } else { topic_quiet };
        quiet / QUIET_TIME_PER_WAIT
    }
}
