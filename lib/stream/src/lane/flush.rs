//! The appends that share one object or entry: its bytes, its commit, and their answers.

use std::collections::HashMap;

use bytes::Bytes;
use geminga_meta::logs::{Append, Kind, Run, Verdict};
use tokio::sync::OwnedSemaphorePermit;

use super::{Origin, Request, Waiter};
use crate::Error;
use crate::wal::MAGIC;

pub(super) struct Flush {
    pub bytes: Bytes,
    append: Append,
    /// In the order of their batches.
    waiters: Vec<Waiter>,
    _turn: OwnedSemaphorePermit,
}

impl Flush {
    /// A log's batches are laid side by side, in the order in which they came, so that they make one span.
    pub fn new(mut requests: Vec<Request>, now_ms: u64, turn: OwnedSemaphorePermit) -> Self {
        requests.sort_by_key(|request| request.log);
        let mut bytes = Vec::with_capacity(MAGIC.len() + requests.iter().map(|it| it.records.size()).sum::<usize>());
        bytes.extend_from_slice(MAGIC);
        let (mut append, mut bars, mut waiters) = (Append::default(), HashMap::new(), Vec::new());
        for Request { log, records, origin, waiter, .. } in requests {
            let mut run = Run { topic: log.topic, partition: log.partition, at: bytes.len() as u32, ..Run::default() };
            match origin {
                Origin::Copy { first, stored_ms } => (run.expected_end, run.stored_ms) = (Some(first), stored_ms),
                Origin::Producer { bar } => {
                    let index = bars.entry(bar).or_insert_with_key(|bar| {
                        append.bars.push(bar.clone());
                        append.bars.len() as u32 - 1
                    });
                    (run.bar, run.stored_ms) = (Some(*index), now_ms);
                }
            }
            let goes_on = |last: &&mut Run| {
                run.bar.is_some() && (last.topic, last.partition, last.bar) == (run.topic, run.partition, run.bar)
            };
            match append.runs.last_mut().filter(goes_on) {
                Some(last) => last.batches.extend(records.batches),
                None => append.runs.push(Run { batches: records.batches, ..run }),
            }
            bytes.extend_from_slice(&records.bytes);
            waiters.push(waiter);
        }
        Self { bytes: bytes.into(), append, waiters, _turn: turn }
    }

    /// It lacks the place and the session.
    pub fn take_append(&mut self) -> Append {
        std::mem::take(&mut self.append)
    }

    pub fn answer(self, mut verdicts: &[Verdict]) {
        for waiter in self.waiters {
            let own = verdicts.split_off(..waiter.batches).unwrap_or_default();
            let offsets: Result<Vec<u64>, Error> = own.iter().map(outcome).collect();
            let unanswered = || Error::Retry("the metastore answered in part".into());
            _ = waiter.receipt.send(offsets.and_then(|offsets| offsets.first().copied().ok_or_else(unanswered)));
        }
    }

    pub fn refuse(self, cause: &Error) {
        self.waiters.into_iter().for_each(|waiter| _ = waiter.receipt.send(Err(cause.clone())));
    }
}

fn outcome(verdict: &Verdict) -> Result<u64, Error> {
    match Kind::try_from(verdict.kind) {
        Ok(Kind::Stored | Kind::Repeated) => Ok(verdict.offset),
        Ok(Kind::Old) => Err(Error::Duplicate),
        Ok(Kind::OutOfOrder) => Err(Error::OutOfOrder),
        Ok(Kind::Fenced) => Err(Error::Fenced),
        Ok(Kind::NoLog) => Err(Error::NotFound),
        Ok(Kind::Barred) => Err(Error::Sealed),
        Ok(Kind::Misplaced) => Err(Error::Misplaced { end: verdict.offset }),
        Ok(Kind::Damaged) => Err(Error::Corrupt("the partition's record in the metastore is damaged".into())),
        Err(_) => Err(Error::Retry("the metastore gave an answer that only a later release knows".into())),
    }
}
