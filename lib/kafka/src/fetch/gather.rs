//! Reads a fetch's partitions side by side, and decides when it has enough.

use std::collections::VecDeque;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use geminga_stream::{Error, LogId};
use kafka_protocol::ResponseError::{KafkaStorageError, OffsetOutOfRange, UnknownTopicOrPartition};
use tokio::time::{Instant, sleep_until};

use super::Outcome;
use super::reads::{Read, Reads};
use crate::context::Context;
use crate::fault::Fault;

/// A read that takes longer is slow: other partitions are read, and are sent, without it.
const PROMPT: Duration = Duration::from_millis(50);
/// A fetch that has enough goes on with prompt reads for [`PROMPT`], and this for each partition that it names.
/// Otherwise a wide consumer would spend its time on naming them all again.
const LINGER_PER_PARTITION: Duration = Duration::from_micros(100);
const MAX_LINGER: Duration = Duration::from_secs(1);
/// A fetch that has nothing to send waits this long for its reads, however short its own wait.
const READ_PATIENCE: Duration = Duration::from_secs(2);
const MAX_PROMPT_READS: usize = 32;
const MAX_READS: usize = 128;

pub(super) struct Limits {
    pub min_bytes: usize,
    pub max_bytes: usize,
    pub max_wait: Duration,
}

/// A partition to read.
pub(super) struct Want {
    /// Among the outcomes.
    place: usize,
    log: LogId,
    /// After what has been gathered.
    offset: u64,
    spare_bytes: usize,
    batch_bytes: usize,
    state: State,
}

enum State {
    /// At its log's end.
    Idle,
    Queued,
    Reading(Read),
    /// It gets no more in this fetch. A read that did not fit is kept for the next.
    Closed(Option<Read>),
}

impl Want {
    pub fn new(place: usize, log: LogId, offset: u64, max_bytes: usize, batch_bytes: usize) -> Self {
        Self { place, log, offset, spare_bytes: max_bytes, batch_bytes, state: State::Idle }
    }
}

struct Gather<'a> {
    cx: &'a Context,
    limits: Limits,
    wants: Vec<Want>,
    outcomes: &'a mut [Outcome],
    reads: Reads,
    /// Each gives the index of its want.
    running: FuturesUnordered<BoxFuture<'static, usize>>,
    /// The running reads that are not slow yet, oldest first: want, start, and the bytes that it may bring.
    prompt: VecDeque<(usize, Instant, usize)>,
    queue: VecDeque<usize>,
    bytes: usize,
    /// There is something that the client should hear at once, however few the bytes.
    is_urgent: bool,
}

pub(super) async fn run(cx: &Context, wants: Vec<Want>, limits: Limits, outcomes: &mut [Outcome]) {
    let reads = std::mem::take(&mut *cx.session.reads.lock());
    let (running, prompt, queue) = Default::default();
    let mut gather = Gather { cx, limits, wants, outcomes, reads, running, prompt, queue, bytes: 0, is_urgent: false };
    gather.resume();
    gather.wait().await;
    for want in gather.wants {
        if let State::Reading(read) | State::Closed(Some(read)) = want.state {
            gather.reads.unfinished.insert((want.log, want.offset), read);
        }
    }
    *cx.session.reads.lock() = gather.reads;
}

impl Gather<'_> {
    /// Takes over the last fetch's reads, and queues the partitions that are not known to be at their ends.
    fn resume(&mut self) {
        self.wants.sort_by_cached_key(|want| self.reads.last_turn(want.log));
        let mut unfinished = std::mem::take(&mut self.reads.unfinished);
        for index in 0..self.wants.len() {
            let want = &self.wants[index];
            if let Some(read) = unfinished.remove(&(want.log, want.offset)) {
                self.follow(index, read);
            } else if self.outcomes[want.place].bounds.is_none_or(|bounds| bounds.end != want.offset) {
                self.enqueue(index);
            }
        }
    }

    async fn wait(&mut self) {
        let began = Instant::now();
        let (deadline, mut leave_by) = (began + self.limits.max_wait, None);
        let linger = MAX_LINGER.min(PROMPT + LINGER_PER_PARTITION * self.wants.len() as u32);
        loop {
            while let Some(Some(index)) = self.running.next().now_or_never() {
                self.absorb(index);
            }
            let now = Instant::now();
            self.prompt.retain(|(_, start, _)| now < *start + PROMPT);
            let has_something = self.bytes > 0 || self.is_urgent;
            let has_enough = self.is_urgent || self.bytes >= self.limits.min_bytes.min(self.limits.max_bytes);
            // Records that wait for more must not keep memory from other consumers.
            let is_due = has_enough || now >= deadline || (self.bytes > 0 && self.cx.local.fetched.is_short());
            if is_due && has_something && *leave_by.get_or_insert(now + linger) <= now {
                return;
            }
            self.launch(now);
            let patience = began + READ_PATIENCE;
            let may_leave = has_something || self.running.is_empty() || now >= patience;
            if is_due && may_leave && self.prompt.is_empty() {
                return;
            }
            let slow_at = self.prompt.front().map(|(_, start, _)| *start + PROMPT);
            let look_at = (self.bytes > 0).then(|| deadline.min(now + READ_PATIENCE)).filter(|_| !is_due);
            let wake_at = [slow_at, leave_by.filter(|_| is_due), look_at].into_iter().flatten().min();
            let wake_at = wake_at.unwrap_or(if is_due { patience } else { deadline });
            // Looking at every idle partition after each prompt read would take quadratic time.
            let ends = if slow_at.is_none() { self.idle_ends() } else { Vec::new() };
            let streams = &self.cx.local.streams;
            tokio::select! {
                Some(index) = self.running.next() => self.absorb(index),
                () = streams.wait(&ends) => self.wake(),
                () = sleep_until(wake_at) => {}
            }
        }
    }

    fn idle_ends(&self) -> Vec<(LogId, u64)> {
        self.wants.iter().filter(|want| matches!(want.state, State::Idle)).map(|want| (want.log, want.offset)).collect()
    }

    fn wake(&mut self) {
        for index in 0..self.wants.len() {
            let want = &self.wants[index];
            if let (State::Idle, Some(bounds)) = (&want.state, self.cx.local.streams.known_bounds(want.log))
                && bounds.end > want.offset
            {
                self.outcomes[want.place].bounds = Some(bounds);
                self.enqueue(index);
            }
        }
    }

    fn enqueue(&mut self, index: usize) {
        self.wants[index].state = State::Queued;
        self.queue.push_back(index);
    }

    fn launch(&mut self, now: Instant) {
        let mut promised = self.bytes + self.prompt.iter().map(|(.., bytes)| bytes).sum::<usize>();
        while self.prompt.len() < MAX_PROMPT_READS
            && self.running.len() < MAX_READS
            && promised < self.limits.max_bytes
            && let Some(index) = self.queue.pop_front()
        {
            let want = &self.wants[index];
            let max_bytes = want.spare_bytes.min(self.limits.max_bytes - promised);
            let read = Read::start(&self.cx.local, want.log, want.offset, max_bytes, want.batch_bytes);
            self.reads.give_turn(want.log);
            self.prompt.push_back((index, now, max_bytes));
            self.follow(index, read);
            promised += max_bytes;
        }
    }

    fn follow(&mut self, index: usize, read: Read) {
        self.running.push(read.done().map(move |()| index).boxed());
        self.wants[index].state = State::Reading(read);
    }

    fn absorb(&mut self, index: usize) {
        self.prompt.retain(|(other, ..)| *other != index);
        let want = &mut self.wants[index];
        let State::Reading(read) = std::mem::replace(&mut want.state, State::Closed(None)) else { return };
        let (outcome, bytes) = (&mut self.outcomes[want.place], read.bytes());
        // So that a consumer always gets on, a first batch is sent whatever its size.
        let overfills_response = self.bytes > 0 && bytes > self.limits.max_bytes.saturating_sub(self.bytes);
        if overfills_response || (!outcome.records.is_empty() && bytes > want.spare_bytes) {
            want.state = State::Closed(Some(read));
            self.queue.clear();
            self.is_urgent = true;
            return;
        }
        match read.take() {
            None => self.enqueue(index),
            Some(Ok((fetched, memory))) => {
                outcome.bounds = outcome.bounds.into_iter().chain([fetched.bounds]).max_by_key(|bounds| bounds.end);
                if bytes > 0 {
                    outcome.traffic.records += fetched.end.saturating_sub(want.offset);
                    outcome.traffic.bytes += bytes as u64;
                    outcome.records.push(fetched.records);
                    outcome.memory.push(memory);
                    (want.offset, want.spare_bytes) = (fetched.end, want.spare_bytes.saturating_sub(bytes));
                    self.bytes += bytes;
                }
                if want.spare_bytes > 0 && want.offset >= fetched.bounds.end {
                    want.state = State::Idle;
                } else {
                    // It has more than fits, so waiting would only slow its consumer.
                    self.is_urgent = true;
                }
            }
            // The client will meet the error when it has used these records.
            Some(Err(_)) if !outcome.records.is_empty() => {}
            Some(Err(error)) => self.fail(index, error),
        }
    }

    fn fail(&mut self, index: usize, error: Error) {
        let Want { place, log, offset, .. } = self.wants[index];
        let fault = Fault::of_stream(error, KafkaStorageError);
        self.outcomes[place].error = Some(fault.error);
        if matches!(fault.error, OffsetOutOfRange | UnknownTopicOrPartition) {
            self.is_urgent = true;
        } else {
            // Not urgent: the client would ask again at once.
            self.cx.local.warnings.say(format_args!("cannot read {log:?} at {offset}: {}", fault.text));
        }
    }
}
