//! A topic's log: a chain of segments, of which the last is being written.
//!
//! An appended entry is never failed. It is written, and if need be written again to a later ledger, until it is
//! confirmed or the topic is lost. The next segment is made while the open one still takes writes, so a metastore that
//! is away delays rollover and not sends. Writing moves over only once every entry given to the old ledger is confirmed,
//! or that ledger's end is known from its closed metadata (M4).

mod recover;
mod segments;
mod tail;
mod view;

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use geminga_ledger::{Closed, Error as LedgerError, Event, Writer};
use geminga_meta::Txn;
use geminga_model::{Domain, LedgerId, SegmentId, TopicName};
use prost::Message;
pub(crate) use recover::recover;
pub(crate) use segments::{Segment, SegmentRecord, Segments, Stage};
pub(crate) use tail::Tail;
pub(crate) use view::{View, read};

use crate::entry::{Entry, MessageId, Tally};
use crate::keys::Keys;
use crate::{Env, Error, TopicConfig};

const MAX_SEGMENT_ENTRIES: u64 = 1 << 20;
const MAX_SEGMENT_AGE_MS: u64 = 4 * 3600 * 1000;
/// The pause before another ledger is tried, after one could not be made or failed without confirming anything.
const RETRY_INTERVAL: Duration = Duration::from_millis(200);

/// What a change of ledgers led to.
enum Step {
    Created(Result<Box<Writer>, LedgerError>),
    Closed(SegmentId, Result<Closed, LedgerError>),
    Rested,
}

/// The ledger of the last segment.
enum Head {
    /// It is closed, or there is none.
    None,
    Writing {
        writer: Box<Writer>,
        since_ms: u64,
        wants_roll: bool,
    },
    /// Its writer has failed, and how many of the entries that it was given are in it is not known yet.
    Settling,
}

pub(crate) struct Log {
    env: Arc<Env>,
    topic: TopicName,
    /// Where its segments are listed.
    listing: fn(&Keys) -> String,
    guard: Txn,
    pub segments: Segments,
    unconfirmed: VecDeque<Entry>,
    /// How many of `unconfirmed` the head has been given.
    given: usize,
    /// How many of `unconfirmed` are confirmed after all, and wait for [`Self::pop_confirmed`].
    confirmed: usize,
    head: Head,
    next: Option<Box<Writer>>,
    /// A ledger is being made, or it is too soon to try again.
    creating: bool,
    steps: FuturesUnordered<BoxFuture<'static, Step>>,
    /// Why no ledger can be made, while that is so.
    pub obstacle: Option<String>,
    /// A segment has been closed since this was last cleared.
    pub has_closed: bool,
}

impl Log {
    pub fn new(
        env: Arc<Env>,
        topic: TopicName,
        listing: fn(&Keys) -> String,
        guard: Txn,
        mut segments: Segments,
    ) -> Self {
        if topic.domain() == Domain::NonPersistent {
            segments.begin(SegmentId(0), LedgerId(0));
        }
        Self {
            env,
            topic,
            listing,
            guard,
            segments,
            unconfirmed: VecDeque::new(),
            given: 0,
            confirmed: 0,
            head: Head::None,
            next: None,
            creating: false,
            steps: FuturesUnordered::new(),
            obstacle: None,
            has_closed: false,
        }
    }

    /// The totals after everything that has been appended.
    pub fn accepted(&self) -> &Tally {
        self.unconfirmed.back().map_or(self.segments.end(), |entry| &entry.tally)
    }

    pub fn oldest_unconfirmed(&self) -> Option<&Tally> {
        self.unconfirmed.front().map(|entry| &entry.tally)
    }

    /// Whether there is no ledger to write to, and none can be made.
    pub fn is_blocked(&self) -> bool {
        self.obstacle.is_some() && !matches!(self.head, Head::Writing { .. }) && !self.unconfirmed.is_empty()
    }

    pub fn writer(&self) -> Option<&Writer> {
        if let Head::Writing { writer, .. } = &self.head { Some(writer) } else { None }
    }

    pub fn unconfirmed_count(&self) -> usize {
        self.unconfirmed.len()
    }

    pub fn append(&mut self, entry: Entry) {
        self.unconfirmed.push_back(entry);
    }

    /// Lets what the next poll writes wait so long, to share a sync with other topics.
    pub fn allow_wait(&mut self, patience: Duration) {
        if let Head::Writing { writer, .. } = &mut self.head {
            writer.allow_wait(patience);
        }
    }

    pub fn view(&self) -> View {
        View { ledgers: self.env.ledgers.clone(), segments: self.segments.clone() }
    }

    /// The oldest entry that is newly confirmed. Call this until it is `None` after every [`Self::poll`].
    pub fn pop_confirmed(&mut self) -> Option<(MessageId, Entry)> {
        self.confirmed = self.confirmed.checked_sub(1)?;
        self.given = self.given.saturating_sub(1);
        let entry = self.unconfirmed.pop_front()?;
        Some((self.segments.extend_to(entry.tally), entry))
    }

    /// Ready when something has changed. An error means that this process may no longer write the topic.
    pub fn poll(&mut self, cx: &mut Context<'_>, config: &TopicConfig, now_ms: u64) -> Poll<Result<(), Error>> {
        if self.topic.domain() == Domain::NonPersistent {
            self.confirmed = self.unconfirmed.len();
            return if self.confirmed > 0 { Poll::Ready(Ok(())) } else { Poll::Pending };
        }
        self.move_to_next(now_ms);
        // A ledger in other groups of bookies than the policy's gets nothing more, even if sends must wait.
        let is_astray = self.writer().is_some_and(|writer| writer.groups() != config.placement.groups());
        if is_astray && self.given == 0 && self.steps.is_empty() {
            self.close_head(Head::None);
        }
        if self.needs_next(config, now_ms) {
            self.create_next(config);
        }
        if !self.steps.is_empty()
            && let Poll::Ready(Some(step)) = self.steps.poll_next_unpin(cx)
        {
            return Poll::Ready(self.finish(step));
        }
        let Head::Writing { writer, wants_roll, .. } = &mut self.head else { return Poll::Pending };
        if self.next.is_none() && !is_astray {
            for entry in self.unconfirmed.range(self.given..) {
                writer.append(entry.tally.to_head(), entry.payload.clone());
            }
            self.given = self.unconfirmed.len();
        }
        match std::task::ready!(writer.poll_event(cx)) {
            Event::Confirmed { count } => self.confirm(count),
            Event::WantsRoll => *wants_roll = true,
            Event::Failed(cause) => {
                tracing::info!("{}: ledger {} cannot go on: {cause}", self.topic, writer.id());
                self.close_head(Head::Settling);
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Closes the open ledger, if nothing is in flight. The next send makes another.
    pub fn rest(&mut self) {
        if self.unconfirmed.is_empty() && matches!(self.head, Head::Writing { .. }) {
            self.close_head(Head::None);
            self.unconfirmed.shrink_to_fit();
        }
    }

    /// Has the next send start a segment.
    pub fn roll(&mut self) {
        if let Head::Writing { wants_roll, .. } = &mut self.head {
            *wants_roll = true;
        }
    }

    /// Whether no ledger is being made or closed.
    pub fn is_quiet(&self) -> bool {
        self.next.is_none() && self.steps.is_empty()
    }

    /// Whether every ledger is closed, and no commit is under way.
    pub fn is_at_rest(&self) -> bool {
        matches!(self.head, Head::None) && self.is_quiet()
    }

    /// Stops writing, and waits for the commits that are under way, so that none can surprise the next owner.
    pub async fn abandon(&mut self) {
        (self.head, self.next) = (Head::None, None);
        while self.steps.next().await.is_some() {}
    }

    /// Notes that the last segment has `count` entries.
    fn confirm(&mut self, count: u64) {
        let known = self.segments.last().map_or(0, Segment::entries);
        self.confirmed = count.saturating_sub(known) as usize;
        assert!(self.confirmed <= self.given, "a ledger has entries that its writer was never given");
    }

    fn needs_next(&self, config: &TopicConfig, now_ms: u64) -> bool {
        if self.creating || self.next.is_some() || self.unconfirmed.is_empty() {
            return false;
        }
        match (&self.head, self.segments.last()) {
            (Head::Writing { since_ms, wants_roll, .. }, Some(open)) => {
                let full = open.bytes() >= config.max_segment_bytes || open.entries() >= MAX_SEGMENT_ENTRIES;
                let due = *wants_roll || full || now_ms.saturating_sub(*since_ms) >= MAX_SEGMENT_AGE_MS;
                // One rollover at a time: the segment before this one must be closed.
                due && self.steps.is_empty()
            }
            (Head::Settling, _) => false,
            _ => true,
        }
    }

    /// One commit makes the ledger and lists the segment, so neither is ever an orphan.
    fn create_next(&mut self, config: &TopicConfig) {
        self.creating = true;
        let (ledgers, policy) = (self.env.ledgers.clone(), config.placement);
        let (owner, guard) = (self.topic.to_string(), self.guard.clone());
        let listing =
            Txn::new().put_numbered((self.listing)(&Keys::of(&self.topic)), SegmentRecord::default().encode_to_vec());
        let create = async move { Step::Created(ledgers.create(policy, &owner, &guard, listing).await.map(Box::new)) };
        self.steps.push(create.boxed());
    }

    fn move_to_next(&mut self, now_ms: u64) {
        if self.given > 0 || matches!(self.head, Head::Settling) {
            return;
        }
        if let Some(writer) = self.next.take() {
            self.close_head(Head::None);
            self.segments.begin(SegmentId(writer.id().0), writer.id());
            self.head = Head::Writing { writer, since_ms: now_ms, wants_roll: false };
        }
    }

    fn close_head(&mut self, then: Head) {
        if let Head::Writing { writer, .. } = std::mem::replace(&mut self.head, then) {
            let id = SegmentId(writer.id().0);
            self.steps.push(async move { Step::Closed(id, writer.close().await) }.boxed());
        }
    }

    fn wait_before_creating(&mut self) {
        self.creating = true;
        self.steps.push(tokio::time::sleep(RETRY_INTERVAL).map(|()| Step::Rested).boxed());
    }

    fn finish(&mut self, step: Step) -> Result<(), Error> {
        match step {
            Step::Created(Ok(writer)) => (self.next, self.creating, self.obstacle) = (Some(writer), false, None),
            Step::Created(Err(
                LedgerError::NotEnoughBookies(why) | LedgerError::Retry(why) | LedgerError::Invalid(why),
            )) => {
                if self.obstacle.is_none() {
                    tracing::warn!("{}: waiting for a new ledger: {why}", self.topic);
                }
                self.obstacle = Some(why);
                self.wait_before_creating();
            }
            Step::Rested => self.creating = false,
            Step::Closed(id, Ok(closed)) => {
                let last = self.segments.last().filter(|last| last.id == id);
                if last.is_some() && matches!(self.head, Head::Settling) {
                    self.confirm(closed.entries);
                    (self.head, self.given) = (Head::None, 0);
                    if closed.entries == 0 && !self.creating {
                        self.wait_before_creating();
                    }
                }
                self.segments.set_stage(id, Stage::Closed);
                self.has_closed = true;
            }
            Step::Created(Err(cause)) | Step::Closed(_, Err(cause)) => return Err(cause.into()),
        }
        Ok(())
    }
}
