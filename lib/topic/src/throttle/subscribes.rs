//! How often each consumer of a topic has subscribed.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use tokio::time::Instant;

use super::SubscribeLimit;

/// Consumers beyond this many count as one.
const MAX_CONSUMERS: usize = 10_000;

#[derive(Default)]
pub(crate) struct Subscribes {
    /// When each consumer will have its whole allowance again, by a hash of who it is.
    rested_at: BTreeMap<u64, Instant>,
    /// Those times hold only for this.
    limit: Option<SubscribeLimit>,
}

impl Subscribes {
    /// Books a consumer's next turn, and says how far off that is. None, and nothing is booked, if beyond `patience`.
    pub fn book(
        &mut self,
        who: impl Hash,
        limit: SubscribeLimit,
        patience: Duration,
        now: Instant,
    ) -> Option<Duration> {
        if self.limit.replace(limit) != Some(limit) {
            self.rested_at.clear();
        }
        let mut hasher = DefaultHasher::new();
        who.hash(&mut hasher);
        let key = Some(hasher.finish())
            .filter(|key| self.rested_at.len() < MAX_CONSUMERS || self.rested_at.contains_key(key))
            .unwrap_or(0);
        let rested_at = self.rested_at.get(&key).map_or(now, |&at| at.max(now)) + limit.period / limit.times.get();
        let wait = (rested_at - now).saturating_sub(limit.period);
        (wait <= patience).then(|| (self.rested_at.insert(key, rested_at), wait).1)
    }

    pub fn forget_rested(&mut self, now: Instant) {
        self.rested_at.retain(|_, at| *at > now);
    }
}
