//! Applying an append: offsets are assigned, and producers' sequences checked, in the order of the log.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;

use super::write::Write;
use super::{Keys, State, sequences};
use crate::logs::{
    self, Append, Batch, HEAD, Head, Kind, LOGS_PREFIX, MAX_PRODUCERS, PRODUCERS_PREFIX, Producer, ROLL, Roll, Run,
    SPANS_PREFIX, Span, Stored, Verdict, log_prefix,
};
use crate::{Error, LeaseId, numbered_key, trailing_number};

/// A producer that runs for long has a low id, and must not be forgotten for that.
const EVICTION_CANDIDATES: usize = 16;

impl<K: Keys> State<K> {
    /// Everything that it stores is one revision. No batch's verdict depends on another log.
    pub fn append(&mut self, append: Append) -> Result<Result<Vec<Verdict>, Error>, K::Fault> {
        if let Err(refusal) = logs::check(&append) {
            return Ok(Err(refusal));
        }
        let lease = LeaseId(append.lease);
        if !self.summary.leases.contains_key(&lease) {
            return Ok(Err(Error::LeaseEnded));
        }
        let barred: Vec<bool> =
            append.bars.iter().map(|bar| Ok(self.keys.get(bar)?.is_some())).collect::<Result<_, _>>()?;
        let (mut write, mut verdicts) = (Write::new(self), Vec::new());
        write.put(logs::session_key(lease.0), Bytes::copy_from_slice(&append.mark.to_be_bytes()), Some(lease))?;
        for run in &append.runs {
            let key = log_prefix(LOGS_PREFIX, run.topic, run.partition) + HEAD;
            let (kind, offset) = match write.keys().get(&key)?.map(|stored| stored.decode::<Head>()) {
                _ if run.bar.is_some_and(|bar| barred[bar as usize]) => (Kind::Barred, 0),
                None => (Kind::NoLog, 0),
                Some(Err(_)) => (Kind::Damaged, 0),
                Some(Ok(head)) if run.expected_end.is_some_and(|end| end != head.end) => (Kind::Misplaced, head.end),
                Some(Ok(head)) => {
                    let log = Log { write: &mut write, run, head, producers: BTreeMap::new() };
                    log.extend(key, &append.place, &mut verdicts)?;
                    continue;
                }
            };
            verdicts.extend(run.batches.iter().map(|_| Verdict { kind: kind.into(), offset }));
        }
        write.finish();
        Ok(Ok(verdicts))
    }
}

struct Log<'a, 'b, K> {
    write: &'a mut Write<'b, K>,
    run: &'a Run,
    head: Head,
    /// Those that the run has changed.
    producers: BTreeMap<u64, Producer>,
}

impl<K: Keys> Log<'_, '_, K> {
    /// Each stretch of batches that are stored becomes a span.
    fn extend(mut self, head_key: String, place: &Bytes, verdicts: &mut Vec<Verdict>) -> Result<(), K::Fault> {
        let (run, mut spans, mut at) = (self.run, Vec::<Span>::new(), u64::from(self.run.at));
        for batch in &run.batches {
            let objection = self.admit(batch)?;
            verdicts.push(objection.unwrap_or(Verdict { kind: Kind::Stored.into(), offset: self.head.end }));
            if objection.is_none() {
                let mut span = spans.pop_if(|last| last.at + last.bytes == at).unwrap_or_else(|| Span {
                    start: self.head.end,
                    max_time_ms: i64::MIN,
                    place: place.clone(),
                    at,
                    ..Span::default()
                });
                self.advance(batch, &mut span);
                spans.push(span);
            }
            at += u64::from(batch.bytes);
        }
        if spans.is_empty() {
            return Ok(());
        }
        let (listing, producers) = (self.prefix(SPANS_PREFIX), self.prefix(PRODUCERS_PREFIX));
        for span in spans {
            self.write.put(numbered_key(&listing, span.end), span.encode_to_vec().into(), None)?;
        }
        for (id, producer) in self.producers {
            self.write.put(numbered_key(&producers, id), producer.encode_to_vec().into(), None)?;
        }
        self.write.put(head_key, self.head.encode_to_vec().into(), None)
    }

    fn advance(&mut self, batch: &Batch, span: &mut Span) {
        let head = &mut self.head;
        head.end = head.end.saturating_add(batch.records.into());
        head.total_bytes = head.total_bytes.saturating_add(batch.bytes.into());
        head.reached_time_ms = head.reached_time_ms.max(batch.max_time_ms);
        head.stored_ms = head.stored_ms.max(self.run.stored_ms);
        Head {
            end: span.end,
            total_bytes: span.total_bytes,
            reached_time_ms: span.reached_time_ms,
            stored_ms: span.stored_ms,
        } = *head;
        span.bytes += u64::from(batch.bytes);
        span.max_time_ms = span.max_time_ms.max(batch.max_time_ms);
    }

    /// Notes the batch for its producer, unless there is an objection to it.
    fn admit(&mut self, batch: &Batch) -> Result<Option<Verdict>, K::Fault> {
        let Some(sequence) = &batch.sequence else { return Ok(None) };
        let (id, prefix) = (sequence.producer, self.prefix(PRODUCERS_PREFIX));
        let known = match self.producers.get(&id) {
            Some(known) => Ok(Some(known.clone())),
            None => self.write.keys().get(&numbered_key(&prefix, id))?.map(|it| it.decode()).transpose(),
        };
        let roll = match known {
            Ok(None) => self.write.keys().get(&format!("{prefix}{ROLL}"))?.map(|it| it.decode::<Roll>()).transpose(),
            _ => Ok(None),
        };
        let (Ok(known), Ok(roll)) = (known, roll.map(Option::unwrap_or_default)) else {
            return Ok(Some(Verdict { kind: Kind::Damaged.into(), offset: 0 }));
        };
        let objection = sequences::objection(known.as_ref(), sequence, batch.records, id < roll.unsure_below);
        if objection.is_none() {
            if known.is_none() {
                self.enrol(&prefix, roll)?;
            }
            let stored = Stored { first: sequence.first, records: batch.records, offset: self.head.end };
            self.producers.insert(id, sequences::remember(known, sequence.epoch, stored, self.run.stored_ms));
        }
        Ok(objection)
    }

    /// Counts a new producer, in place of an idle one if there are too many.
    fn enrol(&mut self, prefix: &str, mut roll: Roll) -> Result<(), K::Fault> {
        roll.count = roll.count.saturating_add(1);
        if roll.count > MAX_PRODUCERS {
            let oldest =
                self.write.keys().starting_at(prefix).take(EVICTION_CANDIDATES).collect::<Result<Vec<_>, _>>()?;
            let oldest = oldest.into_iter().filter(|it| it.key.starts_with(prefix) && !it.key.ends_with(ROLL));
            let idlest = oldest.min_by_key(|it| it.decode::<Producer>().map_or(0, |producer| producer.stored_ms));
            if let Some(key) = idlest.map(|it| it.key)
                && let Some(id) = trailing_number(&key)
            {
                self.write.delete(key)?;
                self.producers.remove(&id);
                roll = Roll { count: roll.count - 1, unsure_below: roll.unsure_below.max(id.saturating_add(1)) };
            }
        }
        self.write.put(format!("{prefix}{ROLL}"), roll.encode_to_vec().into(), None)
    }

    fn prefix(&self, prefix: &str) -> String {
        log_prefix(prefix, self.run.topic, self.run.partition)
    }
}
