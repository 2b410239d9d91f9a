//! What a node counts. The gauges are the auditor's, and 0 on the others.

use std::collections::BTreeMap;

use geminga_ledger::Bookie;
use geminga_model::FaultDomain;
use geminga_node::Node;
use parking_lot::Mutex;
use prometheus::{IntCounter, IntGauge, IntGaugeVec, Opts};

use crate::auditor::Totals;

pub(crate) struct Metrics {
    pub auditor: IntGauge,
    pub lost_bookies: IntGauge,
    /// Each under our own name, and under BookKeeper's.
    under_replicated: [IntGauge; 2],
    misplaced: [IntGauge; 2],
    unavailable: IntGauge,
    queued: IntGauge,
    bytes_to_repair: IntGauge,
    pub full_audits: IntCounter,
    pub repaired: IntCounter,
    pub copied_bytes: IntCounter,
    pub fenced: IntCounter,
    pub failures: IntCounter,
    pub entries_read: IntCounter,
    pub entries_written: IntCounter,
    pub at_risk: ByZone,
    bookies: ByZone,
    bookies_up: ByZone,
}

/// A gauge for each fault domain, on the auditor only.
pub(crate) struct ByZone {
    gauges: IntGaugeVec,
    shown: Mutex<Vec<String>>,
}

impl ByZone {
    /// No scrape in between finds a zone missing that is there before and after.
    pub fn show(&self, counts: BTreeMap<String, i64>) {
        let mut shown = self.shown.lock();
        for gone in shown.iter().filter(|zone| !counts.contains_key(*zone)) {
            _ = self.gauges.remove_label_values(&[gone]);
        }
        counts.iter().for_each(|(zone, count)| self.gauges.with_label_values(&[zone]).set(*count));
        *shown = counts.into_keys().collect();
    }
}

impl Metrics {
    pub fn new(node: &Node) -> Self {
        let gauge = |name, help| node.metric(IntGauge::new(format!("geminga_autorecovery_{name}"), help));
        let counter = |name, help| node.metric(IntCounter::new(format!("geminga_autorecovery_{name}_total"), help));
        let both = |ours, theirs: &str, help| [gauge(ours, help), node.metric(IntGauge::new(theirs, help))];
        let by_zone = |name, help: &str| {
            let gauges = IntGaugeVec::new(Opts::new(format!("geminga_autorecovery_{name}"), help), &["zone"]);
            ByZone { gauges: node.metric(gauges), shown: Mutex::default() }
        };
        let entries = |name, help| node.metric(IntCounter::new(format!("replication_worker_NUM_ENTRIES_{name}"), help));
        Self {
            auditor: gauge("auditor", "1 on the node that is the auditor"),
            lost_bookies: gauge("lost_bookies", "Bookies that have been absent for the whole delay"),
            under_replicated: both(
                "under_replicated_ledgers",
                "auditor_NUM_UNDER_REPLICATED_LEDGERS_count",
                "Ledgers with too few copies of some entry",
            ),
            misplaced: both(
                "misplaced_ledgers",
                "auditor_NUM_LEDGERS_NOT_ADHERING_TO_PLACEMENT_POLICY",
                "Ledgers that are spread worse than they could be",
            ),
            unavailable: gauge("unavailable_ledgers", "Ledgers with no copy of some entry within reach"),
            queued: gauge("queued_ledgers", "Ledgers that repair could improve now"),
            bytes_to_repair: gauge("bytes_to_repair", "About how much has to be copied"),
            full_audits: counter("full_audits", "Passes over every entry of every ledger"),
            repaired: counter("repaired_ledgers", "Ledgers that their bookies listed whole after a repair"),
            copied_bytes: counter("copied_bytes", "Payload bytes that this node's worker has sent"),
            fenced: counter("fenced_ledgers", "Open ledgers that this node's worker has closed"),
            failures: counter("failures", "Repairs that failed on this node's worker, to be tried again"),
            entries_read: entries("READ", "Entries that finished repairs have read to copy them"),
            entries_written: entries("WRITTEN", "Copies of entries that finished repairs have written"),
            at_risk: by_zone("ledgers_at_risk", "Ledgers that would not survive the loss of this zone as well"),
            bookies: by_zone("bookies", "Bookies that are expected: all that have joined, but for those that drain"),
            bookies_up: by_zone("bookies_up", "Those of them that some autorecovery node reaches"),
        }
    }

    pub fn show(&self, totals: Totals) {
        let set = |gauge: &IntGauge, value: u64| gauge.set(value.try_into().unwrap_or(i64::MAX));
        self.under_replicated.iter().for_each(|gauge| set(gauge, totals.short));
        self.misplaced.iter().for_each(|gauge| set(gauge, totals.misplaced));
        set(&self.unavailable, totals.unavailable);
        set(&self.queued, totals.queued);
        set(&self.bytes_to_repair, totals.bytes);
    }

    pub fn show_bookies<'a>(&self, kind: FaultDomain, bookies: impl IntoIterator<Item = &'a Bookie>) {
        let (mut all, mut up) = (BTreeMap::new(), BTreeMap::new());
        for bookie in bookies.into_iter().filter(|bookie| !bookie.draining) {
            *all.entry(bookie.location.domain(kind)).or_default() += 1;
            *up.entry(bookie.location.domain(kind)).or_default() += i64::from(bookie.reachable);
        }
        self.bookies.show(all);
        self.bookies_up.show(up);
    }
}
