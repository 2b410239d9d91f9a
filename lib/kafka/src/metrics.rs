//! What `/metrics` says of Kafka's clients. None of it names a tenant.

use geminga_node::Node;
use geminga_node::metrics::Latency;
use prometheus::{IntCounter, IntCounterVec, IntGauge, Opts};

#[derive(Clone)]
pub(crate) struct Metrics {
    pub connections: IntGauge,
    pub violations: IntCounter,
    pub produce_latency: Latency,
    pub bytes_in: ByZone,
    pub bytes_out: ByZone,
}

#[derive(Clone)]
pub(crate) struct ByZone {
    same: IntCounter,
    other: IntCounter,
    unknown: IntCounter,
}

impl Metrics {
    pub fn new(node: &Node) -> Self {
        let help = "Bytes of record batches, by whether the client says that it is in this broker's zone";
        let bytes =
            node.metric(IntCounterVec::new(Opts::new("geminga_kafka_bytes_total", help), &["direction", "zone"]));
        let by_zone = |direction| {
            let [same, other, unknown] =
                ["same", "other", "unknown"].map(|it| bytes.with_label_values(&[direction, it]));
            ByZone { same, other, unknown }
        };
        Self {
            connections: node.metric(IntGauge::new("geminga_kafka_connections", "Connections of Kafka's clients")),
            violations: node.metric(IntCounter::new(
                "geminga_kafka_protocol_violations_total",
                "Connections that were ended for breaking Kafka's protocol or a limit",
            )),
            produce_latency: node.metric(Latency::new(
                "geminga_kafka_produce_latency",
                "Milliseconds from a produce request's arrival to its outcome",
            )),
            bytes_in: by_zone("in"),
            bytes_out: by_zone("out"),
        }
    }
}

impl ByZone {
    pub fn count(&self, client_zone: Option<&str>, own_zone: &str, bytes: u64) {
        match client_zone {
            Some(zone) if zone == own_zone => self.same.inc_by(bytes),
            Some(_) => self.other.inc_by(bytes),
            None => self.unknown.inc_by(bytes),
        }
    }
}
