//! A topic's figures for metrics: numbers only, so that asking thousands of topics is cheap.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use geminga_admin::stats::ReplicationStats;
use geminga_node::metrics::Latency;
use tokio::time::Instant;

use crate::{Entry, Index, MessageId, Position, TopicHandle};

/// The upper ends of Pulsar's buckets. One more takes the rest.
pub const LATENCY_BOUNDS_MICROS: [u64; 9] = [500, 1000, 5000, 10_000, 20_000, 50_000, 100_000, 200_000, 1_000_000];
pub const SIZE_BOUNDS_BYTES: [u64; 8] = [128, 512, 1 << 10, 2 << 10, 4 << 10, 16 << 10, 100 << 10, 1 << 20];
/// Dashboards divide the buckets by this. It moves on by a slice at a time.
const WINDOW: Duration = Duration::from_secs(60);
const SLICE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default)]
pub struct Figures {
    pub producers: usize,
    /// Messages and bytes a second.
    pub rate_in: (f64, f64),
    pub storage_bytes: u64,
    pub backlog_bytes: u64,
    pub backlog_quota_bytes: Option<u64>,
    pub is_blocked: bool,
    pub writes: Writes,
    pub subscriptions: Vec<SubscriptionFigures>,
    /// By remote region.
    pub links: BTreeMap<String, ReplicationStats>,
}

#[derive(Clone, Debug, Default)]
pub struct SubscriptionFigures {
    pub name: Arc<str>,
    pub is_durable: bool,
    pub consumers: usize,
    /// In entries, like `delayed`.
    pub backlog: u64,
    pub delayed: u64,
    pub unacked: u64,
    pub is_blocked: bool,
    pub rate_out: (f64, f64),
    pub redelivery_rate: f64,
    pub ack_rate: f64,
    pub expiry_rate: f64,
    pub oldest: Oldest,
}

/// A subscription's first entry that is not acknowledged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Oldest {
    /// There is none.
    #[default]
    Absent,
    /// It was stored this long ago, or up to a slice longer.
    Aged(Duration),
    /// Only reading it tells its age.
    At(MessageId),
}

impl TopicHandle {
    /// When the entry of an [`Oldest::At`] was stored, in milliseconds since 1970.
    pub async fn read_stored_ms(&self, id: MessageId) -> Option<u64> {
        self.entry(Position::At(id)).await.ok()?.map(|(_, entry)| entry.tally.stored_ms)
    }
}

/// The entries that were stored in some time, each in one bucket of either kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Writes {
    pub by_latency: [u32; LATENCY_BOUNDS_MICROS.len() + 1],
    pub by_size: [u32; SIZE_BOUNDS_BYTES.len() + 1],
    pub micros: u64,
    pub bytes: u64,
}

struct Slice {
    ends: Instant,
    entries: Range<Index>,
    last_stored_ms: u64,
    writes: Writes,
}

/// What a topic has stored lately.
pub(crate) struct Recent {
    /// Slices end a whole number of their lengths after this.
    origin: Instant,
    /// Only those in which something was stored.
    slices: VecDeque<Slice>,
    /// The latest entries, which took equally long, and are told to the process's summary together.
    run: (Duration, u64),
}

impl Recent {
    pub fn new(now: Instant) -> Self {
        Self { origin: now, slices: VecDeque::new(), run: (Duration::ZERO, 0) }
    }

    pub fn record(&mut self, entry: &Entry, accepted: Instant, now: Instant, summary: &Latency) {
        let (index, took, bytes) = (entry.index(), now - accepted, entry.payload.len() as u64);
        if took != self.run.0 {
            self.flush(summary);
        }
        self.run = (took, self.run.1 + 1);
        if self.slices.back().is_none_or(|slice| now >= slice.ends) {
            self.forget(now);
            let ends = self.origin + SLICE * ((now - self.origin).as_secs() / SLICE.as_secs() + 1) as u32;
            self.slices.reserve_exact(1);
            self.slices.push_back(Slice { ends, entries: index..index, last_stored_ms: 0, writes: Writes::default() });
        }
        let Some(Slice { entries, last_stored_ms, writes, .. }) = self.slices.back_mut() else { return };
        (entries.end, *last_stored_ms) = (index + 1, entry.tally.stored_ms);
        let micros = took.as_micros() as u64;
        writes.by_latency[LATENCY_BOUNDS_MICROS.partition_point(|&bound| bound < micros)] += 1;
        writes.by_size[SIZE_BOUNDS_BYTES.partition_point(|&bound| bound < bytes)] += 1;
        (writes.micros, writes.bytes) = (writes.micros + micros, writes.bytes + bytes);
    }

    pub fn flush(&mut self, summary: &Latency) {
        summary.observe(true, self.run.0, std::mem::take(&mut self.run.1));
    }

    /// The sum of the slices that have ended within the window.
    pub fn writes(&mut self, now: Instant) -> Writes {
        self.forget(now);
        let mut sum = Writes::default();
        for Slice { writes, .. } in self.slices.iter().filter(|slice| slice.ends <= now) {
            let buckets = sum.by_latency.iter_mut().chain(&mut sum.by_size);
            buckets.zip(writes.by_latency.iter().chain(&writes.by_size)).for_each(|(sum, more)| *sum += more);
            (sum.micros, sum.bytes) = (sum.micros + writes.micros, sum.bytes + writes.bytes);
        }
        sum
    }

    /// When an entry was stored at the latest, if that was within the window.
    pub fn stored_by_ms(&self, index: Index) -> Option<u64> {
        self.slices.iter().find(|slice| slice.entries.contains(&index)).map(|slice| slice.last_stored_ms)
    }

    fn forget(&mut self, now: Instant) {
        self.slices.retain(|slice| now < slice.ends + WINDOW);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::entry::Tally;

    #[test]
    fn the_buckets_hold_exactly_a_minute_of_a_steady_flow_and_then_empty() {
        let (start, summary) = (Instant::now(), Latency::of_successes("latency", "help").unwrap());
        let (mut recent, at) = (Recent::new(start), |second| start + Duration::from_secs(second));
        for second in 1..=95 {
            let tally = Tally { entries: second, stored_ms: second * 1000, ..Tally::default() };
            let (micros, bytes) = if second % 2 == 0 { (500, 128) } else { (501, 2 << 20) };
            let entry = Entry { tally, payload: vec![0; bytes].into() };
            recent.record(&entry, at(second) - Duration::from_micros(micros), at(second), &summary);
        }
        let writes = recent.writes(at(95));
        assert_eq!(writes.by_latency, [30, 30, 0, 0, 0, 0, 0, 0, 0, 0]);
        assert_eq!((writes.by_size, writes.micros), ([30, 0, 0, 0, 0, 0, 0, 0, 30], 30 * 1001));
        assert_eq!([recent.stored_by_ms(0), recent.stored_by_ms(41)], [None, Some(49_000)]);
        assert_eq!(recent.writes(at(160)), Writes::default());
    }
}
