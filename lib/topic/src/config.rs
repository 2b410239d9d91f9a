//! The settings in force on one topic, after the broker has merged its policies.

use std::time::Duration;

use geminga_ledger::Policy;
use geminga_pulsar::proto::command_subscribe::SubType;

use crate::{Rates, Replication};

#[derive(Clone, Debug, PartialEq)]
pub struct TopicConfig {
    pub placement: Policy,
    /// The next segment is begun once the open one has this many bytes.
    pub max_segment_bytes: u64,
    /// After this long without a send the ledger is closed; with no clients either, the topic is unloaded.
    pub idle_after: Duration,
    /// The longest that an entry of a quiet topic waits to share a sync with those of others.
    pub max_linger: Duration,
    pub deduplication: bool,
    /// The longest that producers' sequence ids go unsaved, and so have to be replayed from the log.
    pub deduplication_snapshot_interval: Duration,
    pub retention: Retention,
    /// Counted from when a message was stored or, if that is later, fell due.
    pub ttl: Option<Duration>,
    pub size_quota: Option<BacklogQuota<u64>>,
    pub age_quota: Option<BacklogQuota<Duration>>,
    /// A subscription without consumers is deleted after this long.
    pub subscription_expiry: Option<Duration>,
    /// Takes effect when the topic is visited.
    pub inactivity: Option<Inactivity>,
    /// A compaction starts once more than this many bytes are not compacted.
    pub compaction_threshold: Option<u64>,
    /// One round of a compaction takes as much of the log as has this many bytes of keys.
    pub max_compaction_key_bytes: usize,
    pub create_subscriptions: bool,
    /// Empty allows all.
    pub subscription_types: Vec<SubType>,
    pub delayed_delivery: bool,
    pub max_delivery_delay: Option<Duration>,
    pub encryption_required: bool,
    pub max_message_bytes: Option<u64>,
    pub max_producers: Option<u64>,
    pub max_consumers: Option<u64>,
    pub max_consumers_per_subscription: Option<u64>,
    pub max_subscriptions: Option<u64>,
    pub max_unacked_per_consumer: Option<u64>,
    pub max_unacked_per_subscription: Option<u64>,
    pub rates: Rates,
    /// The tenant's cap on storage, in bytes, while it has reached that. Producers are held meanwhile.
    pub reached_storage_cap: Option<u64>,
    pub trace: Tracing,
    pub replication: Replication,
    pub offload: Offloading,
}

impl TopicConfig {
    /// The defaults.
    pub fn new(placement: Policy) -> Self {
        Self {
            placement,
            max_segment_bytes: 128 << 20,
            idle_after: Duration::from_secs(600),
            max_linger: Duration::from_millis(10),
            deduplication: false,
            deduplication_snapshot_interval: Duration::from_secs(120),
            retention: Retention::NONE,
            ttl: None,
            size_quota: None,
            age_quota: None,
            subscription_expiry: None,
            inactivity: None,
            compaction_threshold: None,
            max_compaction_key_bytes: 64 << 20,
            create_subscriptions: true,
            subscription_types: Vec::new(),
            delayed_delivery: true,
            max_delivery_delay: None,
            encryption_required: false,
            max_message_bytes: None,
            max_producers: None,
            max_consumers: None,
            max_consumers_per_subscription: None,
            max_subscriptions: None,
            max_unacked_per_consumer: Some(50_000),
            max_unacked_per_subscription: Some(200_000),
            rates: Rates::default(),
            reached_storage_cap: None,
            trace: Tracing::OFF,
            replication: Replication::default(),
            offload: Offloading::ON_REQUEST,
        }
    }
}

/// How much is kept of what every subscription has acknowledged. `None` is no limit; passing either limit frees data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    pub time: Option<Duration>,
    pub bytes: Option<u64>,
}

impl Retention {
    pub const NONE: Self = Self { time: Some(Duration::ZERO), bytes: Some(0) };
}

/// Which closed segments move to the object store by themselves, and what becomes of their ledgers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offloading {
    /// Those that reach beyond the topic's newest so many bytes.
    pub beyond_bytes: Option<u64>,
    /// Those whose last entry is this old.
    pub after: Option<Duration>,
    /// How long a ledger outlives the move. `None` keeps it for as long as its segment.
    pub lag: Option<Duration>,
    /// While there are both, the ledger is read and not the files.
    pub prefers_bookies: bool,
    /// Nothing moves, not even on request, and no ledger is deleted.
    pub is_paused: bool,
    /// The same, because the policy names a store that is not the cluster's. A request is refused.
    pub is_elsewhere: bool,
}

impl Offloading {
    pub const ON_REQUEST: Self = Self {
        beyond_bytes: None,
        after: None,
        lag: Some(Duration::from_secs(4 * 3600)),
        prefers_bookies: false,
        is_paused: false,
        is_elsewhere: false,
    };
}

/// Whether events are recorded, and how much is kept of those that have been.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tracing {
    pub is_on: bool,
    pub retention: Duration,
    pub max_bytes: u64,
}

impl Tracing {
    pub const OFF: Self = Self { is_on: false, retention: Duration::from_secs(24 * 3600), max_bytes: 1 << 30 };

    pub(crate) fn retention_ms(self) -> u64 {
        self.retention.as_millis().try_into().unwrap_or(u64::MAX)
    }
}

/// A topic without clients or subscriptions is deleted after this long, or after its retention time if that is longer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inactivity {
    pub after: Duration,
    /// Subscriptions without a backlog do not keep it either.
    pub with_caught_up_subscriptions: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BacklogQuota<T> {
    pub limit: T,
    pub action: QuotaAction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QuotaAction {
    HoldProducers,
    FailProducers,
    EvictBacklog,
}
