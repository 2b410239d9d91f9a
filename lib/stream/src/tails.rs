//! The spans that have just been heard of, so that a consumer at a log's end is served without a read of the index.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use crate::{LogId, Span};

/// A broker that has stopped hearing from the metastore can serve a deleted record for no longer.
const LIFE: Duration = Duration::from_secs(1);
const MAX_SPANS: usize = 16_384;
/// Of one answer.
const MAX_FOUND: usize = 256;

#[derive(Default)]
pub(crate) struct Tails {
    /// Each log has at least one. They are consecutive, with the times at which they were heard of.
    spans: HashMap<LogId, VecDeque<(Instant, Span)>>,
    /// The same times, oldest first. Some are of spans that have been forgotten.
    arrivals: VecDeque<(Instant, LogId)>,
}

impl Tails {
    pub fn add(&mut self, log: LogId, span: Span, now: Instant) {
        let tail = self.spans.entry(log).or_default();
        if tail.back().is_some_and(|(_, last)| last.end != span.start) {
            tail.clear();
        }
        tail.push_back((now, span));
        self.arrivals.push_back((now, log));
        while let Some(&(heard, log)) = self.arrivals.front()
            && (self.arrivals.len() > MAX_SPANS || heard + LIFE <= now)
        {
            self.arrivals.pop_front();
            if let Entry::Occupied(mut tail) = self.spans.entry(log)
                && tail.get()[0].0 <= heard
            {
                tail.get_mut().pop_front();
                if tail.get().is_empty() {
                    tail.remove();
                }
            }
        }
    }

    pub fn forget(&mut self, log: LogId) {
        self.spans.remove(&log);
    }

    /// Consecutive spans, the first of which holds `from`.
    pub fn find(&self, log: LogId, from: u64, now: Instant) -> Option<Vec<Span>> {
        let tail = self.spans.get(&log)?;
        let first = tail.partition_point(|(_, span)| span.end <= from);
        tail.get(first).filter(|(heard, span)| span.start <= from && now < *heard + LIFE)?;
        Some(tail.range(first..).take(MAX_FOUND).map(|(_, span)| span.clone()).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Place;

    const LOG: LogId = LogId { topic: 1, partition: 0 };

    fn add(tails: &mut Tails, start: u64, now: Instant) {
        let (end, place) = (start + 1, Place::File(String::new()));
        let (bytes, total_bytes, reached_time_ms, stored_ms, max_time_ms, at) = Default::default();
        tails.add(
            LOG,
            Span { start, end, bytes, total_bytes, reached_time_ms, stored_ms, max_time_ms, place, at },
            now,
        );
    }

    #[test]
    fn no_answer_crosses_a_span_that_was_not_heard_of() {
        let (mut tails, now) = (Tails::default(), Instant::now());
        [0, 1, 3, 4].into_iter().for_each(|start| add(&mut tails, start, now));
        let found = [0, 2, 3, 4, 5].map(|from| tails.find(LOG, from, now).map(|spans| spans.len()));
        assert_eq!(found, [None, None, Some(2), Some(1), None]);
    }

    #[test]
    fn forgotten_spans_take_no_later_one_with_them() {
        let (mut tails, now) = (Tails::default(), Instant::now());
        [0, 1].into_iter().for_each(|start| add(&mut tails, start, now));
        add(&mut tails, 3, now + LIFE / 2);
        add(&mut tails, 4, now + LIFE);
        assert_eq!(tails.find(LOG, 3, now + LIFE).map(|spans| spans.len()), Some(2));
    }

    #[test]
    fn the_oldest_spans_make_room() {
        let (mut tails, now) = (Tails::default(), Instant::now());
        (0..=MAX_SPANS as u64).for_each(|start| add(&mut tails, start, now));
        assert_eq!([0, 1].map(|from| tails.find(LOG, from, now).map(|spans| spans.len())), [None, Some(MAX_FOUND)]);
        add(&mut tails, MAX_SPANS as u64 + 1, now + LIFE);
        assert_eq!((tails.spans[&LOG].len(), tails.arrivals.len()), (1, 1));
    }
}
