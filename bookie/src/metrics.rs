//! What a bookie shows at `/metrics`, under the names that BookKeeper's dashboards query.

use geminga_node::Node;
use geminga_node::metrics::Latency;
use prometheus::{IntCounter, IntGauge};

use crate::Stats;

type Statistic = fn(&Stats) -> u64;

const GAUGES: [(&str, &str, Statistic); 5] = [
    ("bookie_SERVER_STATUS", "1 if writable, 0 if read-only", |stats| (!stats.read_only).into()),
    ("bookie_ledger_writable_dirs", "1 if the data directory is writable", |stats| (!stats.read_only).into()),
    ("bookie_ledgers_count", "Ledgers that have entries here", |stats| stats.ledgers),
    ("bookie_entries_count", "Entries stored", |stats| stats.entries),
    ("bookie_available_bytes", "What adds may take before the bookie is read-only", |stats| stats.available_bytes),
];
const COUNTERS: [(&str, &str, Statistic); 5] = [
    ("bookie_DELETED_LEDGER_TOTAL", "Deleted ledgers that were collected", |stats| stats.deleted_ledgers),
    ("bookie_RECLAIMED_DELETION_SPACE_BYTES", "Freed by removing whole files", |stats| stats.deleted_bytes),
    ("bookie_RECLAIMED_COMPACTION_SPACE_BYTES", "Freed by rewriting files", |stats| stats.compacted_bytes),
    ("bookie_damaged_files_total", "Files that were rewritten because of damage", |stats| stats.damaged_files),
    ("bookie_scrub_passes_total", "Passes of the scrub that have ended", |stats| stats.scrub_passes),
];

pub struct Metrics {
    pub written_bytes: IntCounter,
    pub read_bytes: IntCounter,
    pub queued_requests: IntGauge,
    pub add: Latency,
    pub journal_add: Latency,
    pub sync: Latency,
    pub read: Latency,
    gauges: Vec<(IntGauge, Statistic)>,
    counters: Vec<(IntCounter, Statistic)>,
}

impl Metrics {
    pub fn new(node: &Node) -> Self {
        let latency = |name, help| node.metric(Latency::new(name, help));
        Self {
            written_bytes: node.metric(IntCounter::new("bookie_WRITE_BYTES", "Payload of the adds that succeeded")),
            read_bytes: node.metric(IntCounter::new("bookie_READ_BYTES", "Payload that reads returned")),
            queued_requests: node.metric(IntGauge::new("bookie_journal_JOURNAL_QUEUE_SIZE", "Requests that wait")),
            add: latency("bookkeeper_server_ADD_ENTRY", "Milliseconds from an entry's arrival to its reply"),
            journal_add: latency(
                "bookie_journal_JOURNAL_ADD_ENTRY",
                "Milliseconds from an entry's queueing to its sync",
            ),
            sync: latency("bookie_journal_JOURNAL_SYNC", "Milliseconds to write and sync a batch"),
            read: latency("bookkeeper_server_READ_ENTRY", "Milliseconds from a read's arrival to its reply"),
            gauges: GAUGES.map(|(name, help, value)| (node.metric(IntGauge::new(name, help)), value)).into(),
            counters: COUNTERS.map(|(name, help, value)| (node.metric(IntCounter::new(name, help)), value)).into(),
        }
    }

    pub fn show(&self, stats: &Stats) {
        self.gauges.iter().for_each(|(gauge, value)| gauge.set(value(stats).try_into().unwrap_or(i64::MAX)));
        self.counters.iter().for_each(|(counter, value)| counter.inc_by(value(stats).saturating_sub(counter.get())));
    }
}
