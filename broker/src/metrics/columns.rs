//! The metrics of topics and subscriptions, under the names that Pulsar's dashboards query.

use std::sync::LazyLock;

use geminga_admin::stats::ReplicationStats;
use geminga_admin::usage::Traffic;
use geminga_topic::figures::{Figures, Oldest, SubscriptionFigures};

/// How the values of several make that of their remainder.
#[derive(Clone, Copy)]
pub(super) enum Fold {
    Sum,
    Max,
    /// It has no meaning for several.
    Omit,
}

type Read<T> = Box<dyn Fn(&T) -> Option<f64> + Send + Sync>;

pub(super) struct Column<T> {
    pub name: String,
    pub help: &'static str,
    pub fold: Fold,
    pub read: Read<T>,
}

fn summed<T>(name: &str, help: &'static str, read: impl Fn(&T) -> f64 + Send + Sync + 'static) -> Column<T> {
    Column { name: name.into(), help, fold: Fold::Sum, read: Box::new(move |it| Some(read(it))) }
}

fn of_all(topic: &Figures, read: fn(&SubscriptionFigures) -> f64) -> f64 {
    topic.subscriptions.iter().fold(0.0, |sum, it| sum + read(it))
}

type Count = fn(&Traffic) -> u64;

pub(super) const COUNTERS: [(&str, &str, Count); 4] = [
    ("pulsar_in_messages_total", "Messages stored", |it| it.messages_in),
    ("pulsar_in_bytes_total", "Bytes of messages stored", |it| it.bytes_in),
    ("pulsar_out_messages_total", "Messages sent to consumers", |it| it.messages_out),
    ("pulsar_out_bytes_total", "Bytes of messages sent to consumers", |it| it.bytes_out),
];

/// In the order of the topics' bounds.
const LATENCY_BUCKETS: [&str; 10] =
    ["le_0_5", "le_1", "le_5", "le_10", "le_20", "le_50", "le_100", "le_200", "le_1000", "overflow"];
const SIZE_BUCKETS: [&str; 9] = ["128", "512", "1_kb", "2_kb", "4_kb", "16_kb", "100_kb", "1_mb", "overflow"];

pub(super) static OF_TOPICS: LazyLock<Vec<Column<Figures>>> = LazyLock::new(|| {
    let stored = |it: &Figures| it.writes.by_size.iter().sum::<u32>().into();
    let mut columns: Vec<Column<Figures>> = vec![
        summed("pulsar_producers_count", "Producers", |it: &Figures| it.producers as f64),
        summed("pulsar_consumers_count", "Consumers", |it| of_all(it, |it| it.consumers as f64)),
        summed("pulsar_subscriptions_count", "Subscriptions", |it| of_all(it, |_| 1.0)),
        summed("pulsar_rate_in", "Messages stored a second", |it: &Figures| it.rate_in.0),
        summed("pulsar_throughput_in", "Bytes stored a second", |it: &Figures| it.rate_in.1),
        summed("pulsar_rate_out", "Messages sent to consumers a second", |it| of_all(it, |it| it.rate_out.0)),
        summed("pulsar_throughput_out", "Bytes sent to consumers a second", |it| of_all(it, |it| it.rate_out.1)),
        summed("pulsar_msg_backlog", "Entries in the backlogs of all subscriptions", |it| {
            of_all(it, |it| it.backlog as f64)
        }),
        summed("pulsar_storage_size", "Bytes of one copy", |it: &Figures| it.storage_bytes as f64),
        summed("pulsar_storage_backlog_size", "Bytes from the slowest subscription on", |it: &Figures| {
            it.backlog_bytes as f64
        }),
        Column {
            name: "pulsar_storage_backlog_quota_limit".into(),
            help: "The backlog quota in bytes, where there is one",
            fold: Fold::Omit,
            read: Box::new(|it| it.backlog_quota_bytes.map(|bytes| bytes as f64)),
        },
        summed("geminga_topic_writes_blocked", "1 while sends wait for enough bookies", |it: &Figures| {
            u8::from(it.is_blocked).into()
        }),
        summed("pulsar_storage_write_latency_count", "Entries stored in the last minute", stored),
        summed("pulsar_storage_write_latency_sum", "The milliseconds that those took", |it: &Figures| {
            it.writes.micros as f64 / 1e3
        }),
        summed("pulsar_entry_size_count", "Entries stored in the last minute", stored),
        summed("pulsar_entry_size_sum", "The bytes of those", |it: &Figures| it.writes.bytes as f64),
    ];
    columns.extend(LATENCY_BUCKETS.iter().enumerate().map(|(index, bucket)| {
        let help = "Entries of the last minute that took up to so many milliseconds, and are in no lower bucket";
        let name = format!("pulsar_storage_write_latency_{bucket}");
        summed(&name, help, move |it: &Figures| it.writes.by_latency[index].into())
    }));
    columns.extend(SIZE_BUCKETS.iter().enumerate().map(|(index, bucket)| {
        let help = "Entries of the last minute that had up to this size, and are in no lower bucket";
        summed(&format!("pulsar_entry_size_le_{bucket}"), help, move |it: &Figures| it.writes.by_size[index].into())
    }));
    columns
});

pub(super) static OF_LINKS: LazyLock<Vec<Column<ReplicationStats>>> = LazyLock::new(|| {
    let column =
        |name, help, read: fn(&ReplicationStats) -> f64| summed(&format!("pulsar_replication_{name}"), help, read);
    let delay =
        column("delay_in_seconds", "The age of the oldest of those", |it| it.replication_delay_in_seconds as f64);
    vec![
        column("backlog", "Entries that the remote region lacks", |it| it.replication_backlog as f64),
        Column { fold: Fold::Max, ..delay },
        column("rate_in", "Messages that come from it a second", |it| it.msg_rate_in),
        column("rate_out", "Messages that go to it a second", |it| it.msg_rate_out),
        column("rate_expired", "Entries that expire unsent a second", |it| it.msg_rate_expired),
        column("throughput_in", "Bytes that come from it a second", |it| it.msg_throughput_in),
        column("throughput_out", "Bytes that go to it a second", |it| it.msg_throughput_out),
        column("connected_count", "Links that work", |it| u8::from(it.connected).into()),
        column("disconnected_count", "Links that have something to send, and cannot", |it| {
            u8::from(it.problem.is_some()).into()
        }),
    ]
});

pub(super) static OF_SUBSCRIPTIONS: LazyLock<Vec<Column<SubscriptionFigures>>> = LazyLock::new(|| {
    let column =
        |name, help, read: fn(&SubscriptionFigures) -> f64| summed(&format!("pulsar_subscription_{name}"), help, read);
    vec![
        column("back_log", "Entries that are not acknowledged", |it| it.backlog as f64),
        column("back_log_no_delayed", "The same, without delayed ones", |it| (it.backlog - it.delayed) as f64),
        column("delayed", "Entries that are not due yet", |it| it.delayed as f64),
        column("unacked_messages", "Messages that Shared and Key_Shared consumers hold", |it| it.unacked as f64),
        column("blocked_on_unacked_messages", "1 while it is at its limit of those", |it| {
            u8::from(it.is_blocked).into()
        }),
        column("consumers_count", "Consumers", |it| it.consumers as f64),
        column("msg_rate_out", "Messages sent to consumers a second", |it| it.rate_out.0),
        column("msg_throughput_out", "Bytes sent to consumers a second", |it| it.rate_out.1),
        column("msg_rate_redeliver", "Messages given back for redelivery a second", |it| it.redelivery_rate),
        column("msg_ack_rate", "Acknowledgements a second", |it| it.ack_rate),
        column("msg_rate_expired", "Entries that expire a second", |it| it.expiry_rate),
        Column {
            name: "geminga_subscription_oldest_unacked_seconds".into(),
            help: "Since the first entry that is not acknowledged was stored",
            fold: Fold::Max,
            read: Box::new(|it| match it.oldest {
                Oldest::Absent => Some(0.0),
                Oldest::Aged(age) => Some(age.as_secs_f64()),
                Oldest::At(_) => None,
            }),
        },
    ]
});
