//! What all the topics of a process share.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{SystemTime, UNIX_EPOCH};

use geminga_ledger::Ledgers;
use geminga_meta::Meta;
use geminga_node::Node;
use geminga_node::metrics::Latency;
use parking_lot::Mutex;
use prometheus::{IntCounter, IntCounterVec, Opts};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::offload::Archive;
use crate::{Budget, Charge};

/// Cursor writes that nobody waits for are put off while this much is on its way to the metastore.
const MAX_SAVING_BYTES: usize = 1 << 20;

pub struct Env {
    pub(crate) meta: Meta,
    pub(crate) ledgers: Ledgers,
    /// Set before any topic is opened, if the cluster has an object store.
    pub archive: OnceLock<Arc<dyn Archive>>,
    /// Sends that have no receipt yet.
    pub writes: Arc<Budget>,
    /// Entries on their way to consumers. Apart from `writes`, so that stuck consumers never hold up a producer.
    pub reads: Arc<Budget>,
    /// Sends that wait for a rate. Apart from `writes`, so that they never hold up a topic that is within its own.
    pub throttled: Arc<Budget>,
    /// The same sends, counted for each tenant that has some.
    throttled_by_tenant: Mutex<BTreeMap<String, Weak<Budget>>>,
    pub(crate) saves: Arc<Budget>,
    /// One for each topic that has acks to save.
    pub(crate) unsaved_topics: Arc<Budget>,
    /// Trace events that are not stored yet.
    pub(crate) traces: Arc<Budget>,
    /// One for each topic that has events waiting to be sealed.
    pub(crate) tracing_topics: Arc<Budget>,
    pub(crate) compactions: Semaphore,
    pub(crate) traffic: Traffic,
    clock: fn() -> u64,
}

pub(crate) struct Traffic {
    pub messages_in: IntCounter,
    pub bytes_in: IntCounter,
    pub messages_out: IntCounter,
    pub bytes_out: IntCounter,
    pub latency: Latency,
    pub duplicates: IntCounter,
    pub expired: IntCounter,
    pub renumbered: IntCounter,
    pub dropped_events: IntCounter,
    pub throttled_sends: IntCounter,
    pub throttled_deliveries: IntCounter,
    pub throttled_subscribes: IntCounter,
}

/// Timers follow `instant`; messages are stamped, and fall due, by `wall_ms`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Now {
    pub instant: Instant,
    pub wall_ms: u64,
}

impl Env {
    /// `clock` gives milliseconds since 1970: [`wall_clock_ms`], outside a simulation.
    pub fn new(meta: Meta, ledgers: Ledgers, node: &Node, memory_bytes: usize, clock: fn() -> u64) -> Arc<Self> {
        let counter = |name, help| node.metric(IntCounter::new(name, help));
        let throttled = Opts::new("geminga_broker_throttled_total", "Entries and subscribes that a rate has held back");
        let throttled = node.metric(IntCounterVec::new(throttled, &["rate"]));
        let traffic = Traffic {
            messages_in: counter("geminga_broker_messages_in_total", "Messages stored"),
            bytes_in: counter("geminga_broker_bytes_in_total", "Bytes of messages stored"),
            messages_out: counter("geminga_broker_messages_out_total", "Messages sent to consumers"),
            bytes_out: counter("geminga_broker_bytes_out_total", "Bytes of messages sent to consumers"),
            latency: node
                .metric(Latency::of_successes("pulsar_broker_publish_latency", "Milliseconds to store an entry")),
            duplicates: counter("geminga_broker_duplicates_total", "Sends recognised as already stored"),
            expired: counter("geminga_broker_expired_entries_total", "Entries dropped by a TTL or a backlog quota"),
            renumbered: counter("geminga_broker_renumbered_total", "Consumers restarted since clocks disagree"),
            dropped_events: counter("geminga_broker_trace_dropped_total", "Trace events that were not stored"),
            throttled_sends: throttled.with_label_values(&["publish"]),
            throttled_deliveries: throttled.with_label_values(&["dispatch"]),
            throttled_subscribes: throttled.with_label_values(&["subscribe"]),
        };
        let (writes, reads) = (Budget::new(memory_bytes / 2), Budget::new(memory_bytes / 2));
        let compactions = Semaphore::new(crate::compaction::MAX_RUNNING);
        Arc::new(Self {
            meta,
            ledgers,
            archive: OnceLock::new(),
            writes,
            reads,
            throttled: Budget::new(memory_bytes / 4),
            throttled_by_tenant: Mutex::default(),
            saves: Budget::new(MAX_SAVING_BYTES),
            unsaved_topics: Budget::new(usize::MAX),
            traces: Budget::new(memory_bytes / 4),
            tracing_topics: Budget::new(usize::MAX),
            compactions,
            traffic,
            clock,
        })
    }

    /// Counts a send that waits against its tenant. None if the tenant has too much waiting: twice the budget for all,
    /// or a sixteenth of it once that is spent three times over. One send is always taken.
    pub(crate) fn throttle_for(&self, tenant: &str, bytes: usize) -> Option<Charge> {
        let (mut tenants, whole) = (self.throttled_by_tenant.lock(), self.throttled.limit_bytes());
        let own = tenants.get(tenant).and_then(Weak::upgrade).unwrap_or_else(|| {
            let own = Budget::new(usize::MAX);
            tenants.retain(|_, other| other.strong_count() > 0);
            tenants.insert(tenant.to_owned(), Arc::downgrade(&own));
            own
        });
        let most = if self.throttled.used_bytes() / 3 >= whole { whole / 16 } else { 2 * whole };
        (own.used_bytes() == 0 || own.used_bytes() + bytes <= most).then(|| own.charge(bytes))
    }

    pub(crate) fn now(&self) -> Now {
        Now { instant: Instant::now(), wall_ms: (self.clock)() }
    }
}

pub fn wall_clock_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}
