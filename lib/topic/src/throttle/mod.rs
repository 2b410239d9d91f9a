//! Rate limits: what is set on a topic, and the buckets that hold traffic to it. Nothing here has a clock.

mod bucket;
mod pass;
mod subscribes;

use std::collections::BTreeMap;
use std::time::Duration;

pub use bucket::{Bucket, Reading};
pub(crate) use pass::Pass;
pub(crate) use subscribes::Subscribes;

/// Messages, and then bytes. The two are limited in the same way, each by itself.
pub type Pair<T> = [T; 2];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit {
    /// `None` is no limit. Any other is above 0.
    pub per_second: Pair<Option<f64>>,
    /// What goes unused is kept for this long.
    pub burst: Duration,
    /// It allows this much more than is being published.
    pub is_relative: bool,
}

impl Limit {
    /// So much in each period, spread evenly. None if it would limit nothing.
    pub fn of(amounts: Pair<Option<u64>>, period: Duration) -> Option<Self> {
        let period = period.max(Duration::from_secs(1));
        let per_second = amounts.map(|it| it.filter(|&it| it > 0).map(|it| it as f64 / period.as_secs_f64()));
        per_second.iter().any(Option::is_some).then_some(Self { per_second, burst: period / 4, is_relative: false })
    }
}

/// How often one consumer may subscribe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SubscribeLimit {
    pub times: std::num::NonZeroU32,
    pub period: Duration,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rates {
    pub publish: Option<Limit>,
    /// Of all its subscriptions together.
    pub dispatch: Option<Limit>,
    /// Of each subscription that is not in `by_subscription`.
    pub subscription: Option<Limit>,
    pub by_subscription: BTreeMap<String, Option<Limit>>,
    pub subscribe: Option<SubscribeLimit>,
    /// The buckets that it has in common with other topics.
    pub shared_publish: Vec<Bucket>,
    pub shared_dispatch: Vec<Bucket>,
}

impl Rates {
    pub(crate) fn of_subscription(&self, name: &str) -> Option<Limit> {
        self.by_subscription.get(name).copied().unwrap_or(self.subscription)
    }

    pub(crate) fn has_relative(&self) -> bool {
        let all = [&self.dispatch, &self.subscription].into_iter().chain(self.by_subscription.values());
        all.flatten().any(|limit| limit.is_relative)
    }
}
