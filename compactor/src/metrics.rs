//! What a compactor reports. The gauges are zero except at the leader.

use geminga_node::Node;
use prometheus::{IntCounter, IntCounterVec, IntGauge, Opts};

pub(crate) struct Metrics {
    pub leader: IntGauge,
    pub lag_seconds: IntGauge,
    pub failing_topics: IntGauge,
    pub tasks: IntCounterVec,
    pub converted_bytes: IntCounter,
    pub written_bytes: IntCounter,
    pub dead_letters: IntCounter,
    pub commits: IntCounterVec,
    pub deleted_files: IntCounter,
}

impl Metrics {
    pub fn new(node: &Node) -> Self {
        let opts = |name, help| Opts::new(format!("geminga_compactor_{name}"), help);
        let gauge = |name, help| node.metric(IntGauge::with_opts(opts(name, help)));
        let counter = |name, help| node.metric(IntCounter::with_opts(opts(name, help)));
        let counters = |name, help, label, values: &[&str]| {
            let counters = node.metric(IntCounterVec::new(opts(name, help), &[label]));
            values.iter().for_each(|value| counters.with_label_values(&[value]).reset());
            counters
        };
        Self {
            leader: gauge("leader", "1 if this compactor leads"),
            lag_seconds: gauge("lag_seconds", "The longest that records have waited to be in their table"),
            failing_topics: gauge("failing_topics", "Topics whose last compaction or table commit failed"),
            tasks: counters("tasks_total", "Tasks done here", "outcome", &["converted", "rewritten", "failed"]),
            converted_bytes: counter("converted_bytes_total", "Bytes of the WAL that were converted here"),
            written_bytes: counter("written_bytes_total", "Bytes of the Parquet files that were written here"),
            dead_letters: counter("dead_letters_total", "Records that could not be decoded, and were reported"),
            commits: counters("commits_total", "Commits to tables", "format", &["iceberg", "delta"]),
            deleted_files: counter("deleted_files_total", "Parquet files that were deleted"),
        }
    }
}
