//! The series of stream topics and their groups, which one broker has for its whole cluster. No I/O.
//!
//! As in the book of Pulsar's topics, each is in exactly one series, and a counter only gets what is new.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use geminga_model::NamespaceName;
use geminga_node::metrics::{Kind, Labels, Page};
use geminga_stream::Topic;
use tokio::time::Instant;

use super::book::Bounds;
use super::seats::Seats;
use crate::census::Lag;
use crate::stream_reports::Holdings;

/// Records and bytes.
pub(super) type Intake = [u64; 2];

pub(super) struct StreamReading {
    pub topic: Arc<Topic>,
    pub holdings: Holdings,
    /// All that it has ever stored.
    pub intake: Intake,
}

/// A namespace, a topic and a group. Those that are empty make it a remainder.
type Subject<'a> = [&'a str; 3];
type Read = fn(&Holdings) -> u64;

const GAUGES: [(&str, &str, Read); 4] = [
    ("geminga_stream_partitions", "Partitions of stream topics", |it| it.partitions),
    ("geminga_stream_kept_records", "Records that are kept", |it| it.records),
    ("geminga_stream_kept_bytes", "Their size as they were sent", |it| it.bytes),
    ("geminga_stream_wal_records", "Records that the compactor has yet to put into files", |it| it.wal_records),
];
const COUNTERS: [(&str, &str); 2] = [
    ("geminga_stream_in_records_total", "Records stored"),
    ("geminga_stream_in_bytes_total", "Bytes of records stored, as they were sent"),
];
const LAG: (&str, &str) =
    ("geminga_stream_group_lag", "Records that are kept, at or after a group's committed offsets");

pub(super) struct StreamBook {
    topics: Seats<(NamespaceName, String), Intake>,
    groups: Seats<(NamespaceName, String, Arc<str>), ()>,
    /// Each with the counts of its remainder.
    namespaces: Seats<NamespaceName, Intake>,
    rest: Intake,
    /// By topic id, as of the last page; and the time of that.
    seen: HashMap<u64, Intake>,
    seen_ms: u64,
}

impl StreamBook {
    pub fn new(bounds: Bounds) -> Self {
        Self {
            topics: Seats::new(bounds.topics),
            groups: Seats::new(bounds.subscriptions),
            namespaces: Seats::new(bounds.namespaces),
            rest: Intake::default(),
            seen: HashMap::new(),
            seen_ms: u64::MAX,
        }
    }

    /// Takes the readings of all topics, and adds their series to the page.
    pub fn write(&mut self, page: &mut Page, cluster: &str, readings: &[StreamReading], lags: &[Lag], now_ms: u64) {
        let (now, news) = (Instant::now(), self.news(readings, now_ms));
        self.deal(readings, &news, lags, now);
        let mut topics = BTreeMap::<Subject, (Holdings, Intake)>::new();
        for (StreamReading { topic, holdings, .. }, new) in readings.iter().zip(news) {
            let (namespace, key) = (topic.namespace.as_str(), (topic.namespace.clone(), topic.name.clone()));
            let (subject, counts) = match (self.topics.get_mut(&key), self.namespaces.get_mut(&topic.namespace)) {
                (Some(counts), _) => ([namespace, topic.name.as_str(), ""], counts),
                (None, Some(counts)) => ([namespace, "", ""], counts),
                (None, None) => ([""; 3], &mut self.rest),
            };
            *counts = [counts[0] + new[0], counts[1] + new[1]];
            let row = topics.entry(subject).or_default();
            *row = ([row.0, *holdings].into_iter().sum(), *counts);
        }
        let mut groups = BTreeMap::<Subject, u64>::new();
        for Lag { namespace, group, topic, records } in lags {
            let subject = match self.groups.has(&(namespace.clone(), topic.clone(), group.clone())) {
                true => [namespace.as_str(), topic.as_str(), group.as_ref()],
                false => [if self.namespaces.has(namespace) { namespace.as_str() } else { "" }, "", ""],
            };
            *groups.entry(subject).or_default() += records;
        }
        let (topics, groups) = (labelled(topics, cluster), labelled(groups, cluster));
        for (name, help, read) in GAUGES {
            page.add(name, Kind::Gauge, help, topics.iter().map(|(labels, row)| (labels, read(&row.0) as f64)));
        }
        for (at, (name, help)) in COUNTERS.into_iter().enumerate() {
            page.add(name, Kind::Counter, help, topics.iter().map(|(labels, row)| (labels, row.1[at] as f64)));
        }
        page.add(LAG.0, Kind::Gauge, LAG.1, groups.iter().map(|(labels, lag)| (labels, *lag as f64)));
    }

    /// What each has stored since the last page. The past of one that is seen for the first time, and is older than
    /// that page, was another broker's or another cluster's to count.
    fn news(&mut self, readings: &[StreamReading], now_ms: u64) -> Vec<Intake> {
        let new = |StreamReading { topic, intake, .. }: &StreamReading| {
            let unseen = if topic.created_ms >= self.seen_ms { Intake::default() } else { *intake };
            let before = self.seen.get(&topic.id).copied().unwrap_or(unseen);
            [intake[0].saturating_sub(before[0]), intake[1].saturating_sub(before[1])]
        };
        let news = readings.iter().map(new).collect();
        (self.seen, self.seen_ms) = (readings.iter().map(|it| (it.topic.id, it.intake)).collect(), now_ms);
        news
    }

    /// What counts is lag, and new records.
    fn deal(&mut self, readings: &[StreamReading], news: &[Intake], lags: &[Lag], now: Instant) {
        let (mut topics, mut namespaces) = (BTreeMap::new(), BTreeMap::<_, f64>::new());
        for (StreamReading { topic, .. }, [records, _]) in readings.iter().zip(news) {
            topics.insert((topic.namespace.clone(), topic.name.clone()), *records as f64);
        }
        for it in lags {
            topics.entry((it.namespace.clone(), it.topic.clone())).and_modify(|weight| *weight += it.records as f64);
        }
        topics.iter().for_each(|((name, _), weight)| *namespaces.entry(name.clone()).or_default() += weight);
        let group = |it: &Lag| ((it.namespace.clone(), it.topic.clone(), it.group.clone()), it.records as f64);
        self.groups.deal(lags.iter().map(group), now);
        self.topics.deal(topics, now);
        self.namespaces.deal(namespaces, now);
    }
}

fn labelled<V>(rows: BTreeMap<Subject, V>, cluster: &str) -> Vec<(Labels, V)> {
    let labels = |[namespace, topic, group]: Subject| {
        Labels::new(&[("cluster", cluster), ("namespace", namespace), ("topic", topic), ("group", group)])
    };
    rows.into_iter().map(|(subject, value)| (labels(subject), value)).collect()
}
