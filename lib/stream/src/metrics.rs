//! What the engine counts.

use geminga_node::Node;
use prometheus::core::Collector;
use prometheus::{IntCounterVec, IntGauge, IntGaugeVec, Opts};

#[derive(Clone)]
pub(crate) struct Metrics {
    pub flushes: IntCounterVec,
    pub flushed_bytes: IntCounterVec,
    pub pending_bytes: IntGaugeVec,
    pub wal_bytes: IntGauge,
}

impl Metrics {
    pub fn new(node: Option<&Node>) -> Self {
        let counter = |name, help| register(node, IntCounterVec::new(Opts::new(name, help), &["wal"]));
        let pending = Opts::new("geminga_stream_pending_bytes", "Records that wait to be stored and committed");
        let wal = IntGauge::new("geminga_stream_wal_bytes", "WAL objects in the store, on the broker that collects");
        Self {
            flushes: counter("geminga_stream_flushes_total", "Objects and entries written to the WAL"),
            flushed_bytes: counter("geminga_stream_flushed_bytes_total", "Bytes written to the WAL"),
            pending_bytes: register(node, IntGaugeVec::new(pending, &["wal"])),
            wal_bytes: register(node, wal),
        }
    }
}

fn register<M: Collector + Clone + 'static>(node: Option<&Node>, metric: prometheus::Result<M>) -> M {
    match node {
        Some(node) => node.metric(metric),
        None => metric.expect("a metric has a valid name"),
    }
}
