//! A topic's trace: a second log beside its own, under the same owner, whose entries are blocks of events.
//!
//! Nothing of the topic ever waits for it. A block that finds no room is dropped, and the next one says so.

mod book;
mod notes;
mod query;

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

pub(crate) use book::Book;
use bytes::Bytes;
use geminga_trace::{Id, Indexer, Recorder, Sealed};
pub(crate) use notes::{Notes, Who};
pub(crate) use query::Snapshot;
use tokio::time::Instant;

use crate::env::Now;
use crate::{Charge, Env, TopicConfig};

/// Events wait this long for others to share their write,
const MIN_WRITE_DELAY: Duration = Duration::from_millis(500);
/// and this much longer for each topic of the process that has some waiting, which bounds the writes a second.
const DELAY_PER_TOPIC: Duration = Duration::from_millis(5);
const MAX_WRITE_DELAY: Duration = Duration::from_secs(10);
/// Then until the next multiple of this on the clock, so that many topics share a sync.
const WRITE_GRID_MS: u64 = 100;
const MAX_UNWRITTEN_BYTES: usize = 4 << 20;
/// What it costs to hold a block, beyond its bytes.
const BOOKKEEPING_BYTES: usize = 512;

struct Unwritten {
    sealed: Sealed,
    stored: Bytes,
    charge: Charge,
}

/// The events that wait to be sealed: until when, their size, and their place in the count of such topics.
struct Wait {
    until: Instant,
    charge: Charge,
    _place: Charge,
}

pub(crate) struct Tracer {
    env: Arc<Env>,
    pub notes: Notes,
    pub book: Book,
    wait: Option<Wait>,
    indexer: Indexer,
    unwritten: VecDeque<Unwritten>,
    /// How many of `unwritten` the book has been given.
    given: usize,
}

impl Tracer {
    pub fn new(env: Arc<Env>, book: Book, is_on: bool) -> Self {
        let (indexer, unwritten) = Default::default();
        Self { env, notes: Notes::new(is_on), book, wait: None, indexer, unwritten, given: 0 }
    }

    pub fn is_written(&self) -> bool {
        self.notes.recorder.is_none() && self.is_idle()
    }

    /// Whether no block is on its way to the bookies.
    pub fn is_idle(&self) -> bool {
        self.unwritten.is_empty()
    }

    /// Seals and writes what is due. Returns when it must be called again at the latest.
    pub fn poll(&mut self, cx: &mut Context<'_>, config: &TopicConfig, now: Now) -> Option<Instant> {
        if let Some(recorder) = &self.notes.recorder {
            let wait = self.wait.get_or_insert_with(|| Wait::begin(&self.env, now));
            wait.charge.set(recorder.size_bytes().next_multiple_of(BOOKKEEPING_BYTES));
            if recorder.is_full() || wait.until <= now.instant {
                self.seal(now);
            }
        }
        if !self.unwritten.is_empty() {
            self.book.open(now.instant);
        }
        loop {
            while let Some(next) = self.unwritten.get(self.given)
                && self.book.append(&next.stored, now.wall_ms)
            {
                self.given += 1;
            }
            match self.book.poll(cx, config, now) {
                None => break,
                Some(Ok(written)) => self.given -= self.unwritten.drain(..written).count(),
                Some(Err(_)) => self.lose_unwritten(),
            }
        }
        if self.notes.recorder.is_some() && self.wait.is_none() {
            self.wait = Some(Wait::begin(&self.env, now));
        }
        self.wait.as_ref().map(|wait| wait.until)
    }

    /// Has what is noted written now.
    pub fn seal(&mut self, now: Now) {
        self.wait = None;
        let Some(mut sealed) = self.notes.recorder.take().map(|recorder| recorder.seal()) else { return };
        self.env.traffic.dropped_events.inc_by(sealed.overflowed);
        let held_bytes: usize = self.unwritten.iter().map(|block| block.charge.bytes()).sum();
        if held_bytes >= MAX_UNWRITTEN_BYTES || self.env.traces.is_spent() {
            self.wait = Some(Wait::begin(&self.env, now));
            return self.lose(&sealed);
        }
        let stored = self.indexer.encode(&mut sealed);
        let charge = self.env.traces.charge(2 * stored.len() + BOOKKEEPING_BYTES);
        self.unwritten.push_back(Unwritten { sealed, stored, charge });
    }

    /// Seals what may concern a message, and gives all that a search for it needs.
    pub fn snapshot(&mut self, id: Id, config: &TopicConfig, now: Now) -> Snapshot {
        if self.notes.recorder.as_ref().is_some_and(|recorder| recorder.concerns(id)) {
            self.seal(now);
        }
        self.book.open_if_any(now.instant);
        let unwritten = self.unwritten.iter().filter(|block| block.sealed.cover.contains(id));
        Snapshot {
            view: self.book.view(),
            unwritten: unwritten.map(|block| block.stored.clone()).collect(),
            dropped: self.notes.recorder.as_ref().map_or(0, |recorder| recorder.dropped_about(id)),
            since_ms: now.wall_ms.saturating_sub(config.trace.retention_ms()),
            is_on: self.notes.is_on,
        }
    }

    /// Takes no more notes, and counts those that are not written as dropped.
    pub fn stop(&mut self, now: Now) {
        self.notes.is_on = false;
        self.seal(now);
        self.lose_unwritten();
        (self.notes.recorder, self.wait) = (None, None);
    }

    /// Some may be in the log after all, so the next block speaks for none before it.
    fn lose_unwritten(&mut self) {
        (self.indexer, self.given) = Default::default();
        std::mem::take(&mut self.unwritten).iter().for_each(|block| self.lose(&block.sealed));
    }

    fn lose(&mut self, sealed: &Sealed) {
        self.env.traffic.dropped_events.inc_by(sealed.events);
        self.notes.recorder.get_or_insert_with(Box::<Recorder>::default).lose(sealed);
    }
}

impl Wait {
    fn begin(env: &Env, now: Now) -> Self {
        let others = u32::try_from(env.tracing_topics.used_bytes()).unwrap_or(u32::MAX);
        let delay_ms = (MIN_WRITE_DELAY + DELAY_PER_TOPIC * others).min(MAX_WRITE_DELAY).as_millis() as u64;
        let delay = Duration::from_millis((now.wall_ms + delay_ms).next_multiple_of(WRITE_GRID_MS) - now.wall_ms);
        Self { until: now.instant + delay, charge: env.traces.charge(0), _place: env.tracing_topics.charge(1) }
    }
}
