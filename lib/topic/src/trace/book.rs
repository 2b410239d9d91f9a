//! The log that holds a topic's trace: opened when it is first needed, and trimmed by the trace's own retention.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use geminga_meta::{Range, Txn, numbered_key};
use geminga_model::TopicName;
use prost::Message;
use tokio::time::Instant;

use crate::entry::Tally;
use crate::env::Now;
use crate::keys::Keys;
use crate::log::{self, Log, Segment, Segments, Stage, View};
use crate::{Entry, Env, Error, TopicConfig};

/// A log that has failed, or could not be opened, is left alone for this long.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// A segment takes this share of the retention's time or size, so that little is kept beyond either.
const SEGMENTS_PER_RETENTION: u64 = 4;
const MAX_SEGMENTS_PER_SAVE: usize = 16;

enum State {
    Shut {
        retry_at: Option<Instant>,
    },
    Opening(BoxFuture<'static, Result<Segments, Error>>),
    Open {
        log: Box<Log>,
        rolled_ms: u64,
    },
    /// It has failed, and its last commits are under way.
    Closing(BoxFuture<'static, ()>),
}

pub(crate) struct Book {
    env: Arc<Env>,
    topic: TopicName,
    guard: Txn,
    /// It has segments, or may have.
    pub exists: bool,
    state: State,
}

impl Book {
    pub fn new(env: Arc<Env>, topic: TopicName, guard: Txn, exists: bool) -> Self {
        Self { env, topic, guard, exists, state: State::Shut { retry_at: None } }
    }

    pub(super) fn open(&mut self, now: Instant) {
        if matches!(self.state, State::Shut { retry_at } if retry_at <= Some(now)) {
            self.exists = true;
            self.state = State::Opening(recover(self.env.clone(), Keys::of(&self.topic), self.guard.clone()).boxed());
        }
    }

    pub(super) fn open_if_any(&mut self, now: Instant) {
        if self.exists {
            self.open(now);
        }
    }

    /// None if it has yet to be opened.
    pub(super) fn view(&self) -> Option<View> {
        let empty = || View { ledgers: self.env.ledgers.clone(), segments: Segments::default() };
        self.log().map(Log::view).or_else(|| (!self.exists).then(empty))
    }

    /// Returns whether the log is open, and has taken the block.
    pub(super) fn append(&mut self, block: &Bytes, now_ms: u64) -> bool {
        let Some(log) = self.log_mut() else { return false };
        let Tally { entries, bytes, stored_ms, .. } = *log.accepted();
        let (entries, bytes, stored_ms) = (entries + 1, bytes + block.len() as u64, stored_ms.max(now_ms));
        log.append(Entry { tally: Tally { entries, bytes, stored_ms, ..Tally::default() }, payload: block.clone() });
        true
    }

    /// Gives how many more blocks are written, if anything has changed. After an error, no other will be.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        config: &TopicConfig,
        now: Now,
    ) -> Option<Result<usize, Error>> {
        let shut = State::Shut { retry_at: Some(now.instant + RETRY_INTERVAL) };
        match &mut self.state {
            State::Shut { .. } => return None,
            State::Opening(opening) => match ready(opening.poll_unpin(cx))? {
                Ok(segments) => {
                    let (env, topic, guard) = (self.env.clone(), self.topic.clone(), self.guard.clone());
                    let log = Box::new(Log::new(env, topic, Keys::trace_segments, guard, segments));
                    self.state = State::Open { log, rolled_ms: now.wall_ms };
                }
                Err(cause) => {
                    tracing::warn!("{}: its trace cannot be opened: {cause}", self.topic);
                    self.state = shut;
                }
            },
            State::Open { log, .. } => {
                let Err(cause) = ready(log.poll(cx, config, now.wall_ms))? else {
                    return Some(Ok(std::iter::from_fn(|| log.pop_confirmed()).count()));
                };
                if let State::Open { mut log, .. } = std::mem::replace(&mut self.state, shut) {
                    self.state = State::Closing(async move { log.abandon().await }.boxed());
                }
                return Some(Err(cause));
            }
            State::Closing(closing) => self.state = ready(closing.poll_unpin(cx)).map(|()| shut)?,
        }
        Some(Ok(0))
    }

    /// Closes the open segment if it has had its share, or nothing has been written for long.
    pub fn keep_up(&mut self, config: &TopicConfig, now: Now) {
        self.open_if_any(now.instant);
        let State::Open { log, rolled_ms } = &mut self.state else { return };
        let is_old = now.wall_ms.saturating_sub(*rolled_ms) >= config.trace.retention_ms() / SEGMENTS_PER_RETENTION;
        let is_large = log.segments.last().map_or(0, Segment::bytes) >= config.trace.max_bytes / SEGMENTS_PER_RETENTION;
        let is_idle = u128::from(now.wall_ms.saturating_sub(log.accepted().stored_ms)) >= config.idle_after.as_millis();
        if is_old || is_large || is_idle {
            *rolled_ms = now.wall_ms;
            self.roll();
        }
    }

    /// Has the next block start a segment.
    pub fn roll(&mut self) {
        if let Some(log) = self.log_mut() {
            log.roll();
            log.rest();
        }
    }

    /// Whether a segment has been closed since this was last asked.
    pub fn take_closed(&mut self) -> bool {
        self.log_mut().is_some_and(|log| std::mem::take(&mut log.has_closed))
    }

    /// Whether it is being opened, or a ledger is being made or closed.
    pub fn is_changing(&self) -> bool {
        matches!(self.state, State::Opening(_)) || self.log().is_some_and(|log| !log.is_quiet() && !log.is_blocked())
    }

    /// Whether blocks have no prospect of being written soon.
    pub fn is_blocked(&self) -> bool {
        matches!(self.state, State::Shut { retry_at: Some(_) }) || self.log().is_some_and(Log::is_blocked)
    }

    /// When its oldest segment is due to be trimmed.
    pub fn trim_at_ms(&self, config: &TopicConfig) -> Option<u64> {
        let Some(log) = self.log() else { return self.exists.then_some(0) };
        Some(log.segments.iter().next()?.end.stored_ms.saturating_add(config.trace.retention_ms()))
    }

    /// Adds the records of newly closed segments, and the deletion of those that are spent.
    pub fn changes(&mut self, txn: Txn, keys: &Keys, config: &TopicConfig, now_ms: u64) -> Txn {
        let Some(Log { segments, .. }) = self.log_mut() else { return txn };
        let (mut txn, end_bytes) = (segments.record_closed(txn, &keys.trace_segments()), segments.end().bytes);
        let is_spent = |segment: &Segment| {
            let is_old = now_ms.saturating_sub(segment.end.stored_ms) >= config.trace.retention_ms();
            let is_surplus = end_bytes - segment.start.bytes > config.trace.max_bytes;
            segment.stage == Stage::Recorded && (is_old || is_surplus || segment.entries() == 0)
        };
        for segment in std::iter::from_fn(|| segments.trim_if(is_spent)).take(MAX_SEGMENTS_PER_SAVE) {
            txn = geminga_ledger::delete(txn, segment.ledger)
                .delete(numbered_key(&keys.trace_segments(), segment.id.0))
                .put(keys.trace_trimmed(), segment.end.encode_to_vec());
        }
        txn
    }

    /// Stops writing, and waits for the commits that are under way.
    pub async fn abandon(&mut self) {
        match std::mem::replace(&mut self.state, State::Shut { retry_at: None }) {
            State::Open { mut log, .. } => log.abandon().await,
            State::Closing(closing) => closing.await,
            State::Shut { .. } | State::Opening(_) => {}
        }
    }

    fn log(&self) -> Option<&Log> {
        if let State::Open { log, .. } = &self.state { Some(log) } else { None }
    }

    fn log_mut(&mut self) -> Option<&mut Log> {
        if let State::Open { log, .. } = &mut self.state { Some(log) } else { None }
    }
}

fn ready<T>(poll: Poll<T>) -> Option<T> {
    if let Poll::Ready(value) = poll { Some(value) } else { None }
}

async fn recover(env: Arc<Env>, keys: Keys, guard: Txn) -> Result<Segments, Error> {
    let ranges = vec![Range::key(keys.trace_trimmed()), Range::prefix(keys.trace_segments())];
    let mut ranges = env.meta.read(ranges).await?.ranges.into_iter();
    let trimmed = ranges.next().unwrap_or_default().first().map(|stored| stored.decode()).transpose()?;
    log::recover(&env.ledgers, &guard, trimmed.unwrap_or_default(), &ranges.next().unwrap_or_default()).await
}
