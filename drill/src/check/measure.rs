//! Pauses, throughput and latency, from a history.

use std::ops::Range;
use std::time::Duration;

use serde::Serialize;

use super::history::{ProducerHistory, TopicHistory};

const MIN_BUCKET_MS: u64 = 200;
const MAX_BUCKETS: u64 = 300;

/// A time during which one zone's clients were cut off with it.
#[derive(Clone, Debug)]
pub(crate) struct Isolation {
    pub zone: String,
    pub during: Range<Duration>,
}

/// A time during which a producer had a message outstanding, and got no receipt at all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Pause {
    pub topic: String,
    pub from_ms: u64,
    pub length_ms: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Bucket {
    pub from_ms: u64,
    pub acknowledged_per_second: u64,
    pub delivered_per_second: u64,
    /// Of the messages sent in this bucket that got a receipt, by clients that were not cut off.
    pub latency_p50_us: Option<u64>,
    pub latency_max_us: Option<u64>,
}

pub(crate) fn millis(time: Duration) -> u64 {
    time.as_millis() as u64
}

fn was_cut_off(producer: &ProducerHistory, waited: Range<Duration>, isolations: &[Isolation]) -> bool {
    isolations
        .iter()
        .any(|cut| producer.depends_on(&cut.zone) && cut.during.start <= waited.end && waited.start <= cut.during.end)
}

/// The longest pause of clients that were not cut off, and of those that were. One still open lasts until `end`,
/// or until the first receipt in the region that the clients moved to.
pub(crate) fn longest_pauses(topics: &[TopicHistory], isolations: &[Isolation], end: Duration) -> [Pause; 2] {
    let mut longest = [Pause::default(), Pause::default()];
    for (topic, producer) in topics.iter().flat_map(|topic| topic.producers.iter().map(move |p| (topic, p))) {
        let mut previous = Duration::ZERO;
        let resumed = producer.successor.and_then(|next| topic.producers[next].receipts.first());
        let end = resumed.map_or(end, |receipt| receipt.at);
        for (&sent_at, answered_at) in producer.sent_at.iter().zip(producer.receipts.iter().map(|r| r.at).chain([end]))
        {
            let from = sent_at.max(previous);
            let length_ms = millis(answered_at.saturating_sub(from));
            let record = &mut longest[usize::from(was_cut_off(producer, from..answered_at, isolations))];
            if length_ms > record.length_ms {
                *record = Pause { topic: topic.name.clone(), from_ms: millis(from), length_ms };
            }
            previous = answered_at;
        }
    }
    longest
}

/// Whole buckets up to `end`, when the load stopped.
pub(crate) fn timeline(topics: &[TopicHistory], isolations: &[Isolation], end: Duration) -> Vec<Bucket> {
    let width_ms = millis(end).div_ceil(MAX_BUCKETS).max(MIN_BUCKET_MS);
    let place = |time| (millis(time) / width_ms) as usize;
    let mut tallies = vec![(0, 0, Vec::new()); place(end)];
    for topic in topics {
        for producer in &topic.producers {
            for (&sent_at, receipt) in producer.sent_at.iter().zip(&producer.receipts) {
                tallies.get_mut(place(receipt.at)).into_iter().for_each(|tally| tally.0 += 1);
                if let Some(tally) = tallies.get_mut(place(sent_at))
                    && !was_cut_off(producer, sent_at..receipt.at, isolations)
                {
                    tally.2.push(receipt.at.saturating_sub(sent_at).as_micros() as u64);
                }
            }
        }
        for delivery in &topic.deliveries {
            tallies.get_mut(place(delivery.at)).into_iter().for_each(|tally| tally.1 += 1);
        }
    }
    let bucket = |((acknowledged, delivered, mut latencies), index): ((u64, u64, Vec<u64>), u64)| {
        latencies.sort_unstable();
        Bucket {
            from_ms: index * width_ms,
            acknowledged_per_second: acknowledged * 1000 / width_ms,
            delivered_per_second: delivered * 1000 / width_ms,
            latency_p50_us: latencies.get(latencies.len() / 2).copied(),
            latency_max_us: latencies.last().copied(),
        }
    };
    tallies.into_iter().zip(0..).map(bucket).collect()
}
