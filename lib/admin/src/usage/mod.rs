//! What a tenant has used, by namespace and hour.

mod hour;
pub mod keys;

use std::collections::BTreeMap;

pub use hour::{HOURS_PER_DAY, Hour, parse_time};
use serde::{Deserialize, Serialize};

/// Whole days that are kept before today.
pub const RETENTION_DAYS: u64 = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Traffic {
    pub messages_in: u64,
    pub bytes_in: u64,
    pub messages_out: u64,
    pub bytes_out: u64,
}

impl std::ops::AddAssign for Traffic {
    fn add_assign(&mut self, more: Self) {
        self.messages_in = self.messages_in.saturating_add(more.messages_in);
        self.bytes_in = self.bytes_in.saturating_add(more.bytes_in);
        self.messages_out = self.messages_out.saturating_add(more.messages_out);
        self.bytes_out = self.bytes_out.saturating_add(more.bytes_out);
    }
}

/// One hour of one namespace in one cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub start: Hour,
    pub cluster: String,
    #[serde(flatten)]
    pub traffic: Traffic,
    /// The most that it held.
    pub storage_bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Total {
    #[serde(flatten)]
    pub traffic: Traffic,
    pub peak_storage_bytes: u64,
    pub storage_byte_hours: u64,
}

impl Total {
    /// Of one namespace's rows, in order. In an hour when it moved, its storage counts once.
    pub fn of(rows: &[Row]) -> Self {
        let mut total = Self::default();
        for hour in rows.chunk_by(|a, b| a.start == b.start) {
            hour.iter().for_each(|row| total.traffic += row.traffic);
            let storage_bytes = hour.iter().map(|row| row.storage_bytes).max().unwrap_or(0);
            total.peak_storage_bytes = total.peak_storage_bytes.max(storage_bytes);
            total.storage_byte_hours = total.storage_byte_hours.saturating_add(storage_bytes);
        }
        total
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NamespaceUsage {
    #[serde(flatten)]
    pub total: Total,
    /// Those in which it carried or held anything.
    pub hours: Vec<Row>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub tenant: String,
    pub from: Hour,
    /// The first hour that is not included.
    pub to: Hour,
    /// By their full names.
    pub namespaces: BTreeMap<String, NamespaceUsage>,
}

impl Report {
    /// Adds a namespace's rows. A row that is there already, as one that was handed over is, counts once.
    pub fn add(&mut self, namespace: String, mut rows: Vec<Row>) {
        rows.extend(self.namespaces.remove(&namespace).into_iter().flat_map(|known| known.hours));
        rows.retain(|row| (self.from..self.to).contains(&row.start));
        // Counts only rise, so the later of two copies sorts last.
        rows.sort_by(|a, b| b.cmp(a));
        rows.dedup_by(|a, b| (a.start, &a.cluster) == (b.start, &b.cluster));
        rows.reverse();
        if !rows.is_empty() {
            self.namespaces.insert(namespace, NamespaceUsage { total: Total::of(&rows), hours: rows });
        }
    }
}

#[test]
fn clusters_add_up_and_neither_storage_nor_a_copied_row_counts_twice() {
    let row = |hour, cluster: &str, messages_in, storage_bytes| Row {
        start: Hour(hour),
        cluster: cluster.into(),
        traffic: Traffic { messages_in, ..Traffic::default() },
        storage_bytes,
    };
    let mut report = Report { tenant: "t".into(), from: Hour(1), to: Hour(4), namespaces: BTreeMap::new() };
    report.add("t/n".into(), vec![row(0, "c1", 1000, 1000), row(1, "c1", 1, 10), row(2, "c1", 4, 30)]);
    report
        .add("t/n".into(), vec![row(2, "c1", 3, 30), row(2, "c2", 8, 35), row(3, "c2", 16, 5), row(4, "c2", 1000, 1)]);
    let total = report.namespaces["t/n"].total;
    assert_eq!((total.traffic.messages_in, total.peak_storage_bytes, total.storage_byte_hours), (29, 35, 50));
    assert_eq!(serde_json::from_str::<Report>(&serde_json::to_string(&report).unwrap()).unwrap(), report);
}
