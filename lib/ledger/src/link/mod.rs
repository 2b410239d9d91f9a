//! The one connection to a bookie, which all ledgers of a process share.

mod linger;
mod supervisor;
mod transport;

use std::collections::{BTreeMap, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use geminga_model::{BookieId, LedgerId};
use geminga_rpc::bookie::request::Operation;
use geminga_rpc::bookie::{Entry, Purpose, Reply, Request, RequestFrame, Status};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, Sleep};

use linger::Linger;
pub use linger::MIN_LINGER;
pub(crate) use supervisor::{Supervisor, Target};
pub use transport::{Replies, Requests, Tcp, Transport};

use crate::writer::{Answer, Inbox, Ticket};

/// A sender stops filling an add or a frame at this size.
pub(crate) const BATCH_BYTES: usize = 1 << 20;
/// What a request or an entry counts for, besides its payload.
pub(crate) const OVERHEAD_BYTES: usize = 128;
/// A link keeps time in ticks. This many make up [`crate::Options::silence`].
const SILENCE_TICKS: u64 = 6;
/// A full link is a straggler once its oldest request has waited this long.
const STRAGGLING_TICKS: u64 = 8;
/// How long writers avoid a straggler, and a bookie that has refused an add.
const SLOW_TICKS: u64 = 120;
const REFUSING_TICKS: u64 = 4;

pub(crate) fn weight(entry: &Entry) -> usize {
    entry.payload_bytes() + OVERHEAD_BYTES
}

/// Where a reply goes.
pub(crate) enum Sink {
    Writer(Arc<Inbox>, Ticket),
    Caller(oneshot::Sender<Reply>),
    Nobody,
}

impl Sink {
    /// With no reply, the connection has ended.
    fn deliver(self, reply: Option<Reply>) {
        match (self, reply) {
            (Self::Writer(inbox, ticket), reply) => {
                inbox.deliver(Answer { ticket, status: reply.map(|it| it.status()) })
            }
            (Self::Caller(caller), Some(reply)) => drop(caller.send(reply)),
            (Self::Caller(_) | Self::Nobody, _) => {}
        }
    }
}

struct Pending {
    sink: Sink,
    bytes: usize,
    tick: u64,
    is_write: bool,
}

/// What placement needs to know of a link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Health {
    /// An attempt to connect has ended, either way.
    pub tried: bool,
    pub up: bool,
    pub refusing: bool,
    pub slow: bool,
}

#[derive(Default)]
struct State {
    health: Health,
    /// Counts the connections that have ended, so that a stream can tell that its own has.
    connection: u64,
    queue: VecDeque<(Request, usize)>,
    linger: Linger,
    sender: Option<Waker>,
    pending: BTreeMap<u64, Pending>,
    last_tag: u64,
    tick: u64,
    refusing_until: u64,
    slow_until: u64,
    waiting_for_room: Vec<Arc<Inbox>>,
}

pub(crate) struct Link {
    bookie: Bytes,
    max_outstanding_bytes: usize,
    /// Written under the lock, and read by writers without it.
    outstanding_bytes: AtomicUsize,
    state: Mutex<State>,
}

impl Link {
    pub fn new(bookie: BookieId, max_outstanding_bytes: usize) -> Self {
        let bookie = Bytes::copy_from_slice(bookie.as_bytes());
        Self { bookie, max_outstanding_bytes, outstanding_bytes: AtomicUsize::new(0), state: Mutex::default() }
    }

    pub fn health(&self) -> Health {
        self.state.lock().health
    }

    /// Queues a request; one without an operation is a ping. While the link is down it fails at once.
    pub fn send(&self, ledger: LedgerId, operation: Option<Operation>, sink: Sink) {
        self.send_within(Duration::ZERO, ledger, operation, sink);
    }

    /// The same for a request that may wait so long for others to share its frame.
    pub fn send_within(&self, patience: Duration, ledger: LedgerId, operation: Option<Operation>, sink: Sink) {
        let (bytes, is_write) = match &operation {
            Some(Operation::Add(add)) => (add.entries.iter().map(weight).sum(), add.purpose() == Purpose::Write),
            _ => (OVERHEAD_BYTES, false),
        };
        let mut state = self.state.lock();
        if !state.health.up {
            drop(state);
            return sink.deliver(None);
        }
        state.last_tag += 1;
        let (tag, tick) = (state.last_tag, state.tick);
        state.pending.insert(tag, Pending { sink, bytes, tick, is_write });
        let (kept_until, is_first) = (state.linger.until(), state.queue.is_empty());
        state.linger.offer(patience, bytes, is_first, Instant::now);
        state.queue.push_back((Request { tag, ledger: ledger.0, operation }, bytes));
        self.outstanding_bytes.fetch_add(bytes, Ordering::Relaxed);
        let is_news = kept_until.is_none() || state.linger.until() != kept_until;
        let sender = state.sender.take_if(|_| is_news);
        drop(state);
        sender.into_iter().for_each(Waker::wake);
    }

    pub fn outstanding_bytes(&self) -> usize {
        self.outstanding_bytes.load(Ordering::Relaxed)
    }

    /// A4: writers send a full link nothing new.
    pub fn is_full(&self) -> bool {
        self.outstanding_bytes() >= self.max_outstanding_bytes
    }

    pub fn keeps_up(&self) -> bool {
        self.outstanding_bytes() < self.max_outstanding_bytes / 2
    }

    /// Wakes the writer when the link has room, or at the next tick.
    pub fn wait_for_room(&self, inbox: &Arc<Inbox>) {
        let mut state = self.state.lock();
        if !self.is_full() {
            inbox.poke();
        } else if inbox.start_waiting_for_room() {
            state.waiting_for_room.push(inbox.clone());
        }
    }

    /// Marks the bookie as slow if it has been behind for long. Says whether that is news.
    pub fn blame(&self) -> bool {
        let mut state = self.state.lock();
        let news = !state.health.slow && state.oldest().is_some_and(|(age, _)| age >= STRAGGLING_TICKS);
        if news {
            (state.health.slow, state.slow_until) = (true, state.tick + SLOW_TICKS);
        }
        news
    }

    fn frame(&self, requests: Vec<Request>) -> RequestFrame {
        RequestFrame { bookie: self.bookie.clone(), requests }
    }

    /// Whatever is queued, as one frame: requests gather while the connection is busy, or they linger.
    fn poll_frame(
        &self,
        connection: u64,
        mut timer: Pin<&mut Sleep>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<RequestFrame>> {
        let mut state = self.state.lock();
        if state.connection != connection {
            return Poll::Ready(None);
        }
        if let Some(until) = state.linger.until() {
            if timer.deadline() != until {
                timer.as_mut().reset(until);
            }
            if timer.poll(cx).is_pending() {
                state.sender = Some(cx.waker().clone());
                return Poll::Pending;
            }
            state.linger.end(|| until);
        }
        let (mut requests, mut frame_bytes) = (Vec::new(), 0);
        while frame_bytes < BATCH_BYTES
            && let Some((request, bytes)) = state.queue.pop_front()
        {
            requests.push(request);
            frame_bytes += bytes;
        }
        if requests.is_empty() {
            state.sender = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(Some(self.frame(requests)))
    }

    /// Hands out replies. If they change the link's health, `publish` is called first.
    fn receive(&self, replies: Vec<Reply>, publish: impl FnOnce()) {
        let mut state = self.state.lock();
        let before = state.health;
        let mut answered = Vec::with_capacity(replies.len());
        for reply in replies {
            let Some(pending) = state.pending.remove(&reply.tag) else { continue };
            self.outstanding_bytes.fetch_sub(pending.bytes, Ordering::Relaxed);
            if pending.is_write && !matches!(reply.status(), Status::Ok | Status::Fenced) {
                if !state.health.refusing {
                    tracing::warn!("a bookie refuses writes: {}", reply.error);
                }
                (state.health.refusing, state.refusing_until) = (true, state.tick + REFUSING_TICKS);
            }
            answered.push((pending.sink, reply));
        }
        let has_room = self.outstanding_bytes() < self.max_outstanding_bytes / 4 * 3;
        let waiting = if has_room { std::mem::take(&mut state.waiting_for_room) } else { Vec::new() };
        let changed = state.health != before;
        drop(state);
        if changed {
            publish();
        }
        answered.into_iter().for_each(|(sink, reply)| sink.deliver(Some(reply)));
        waiting.iter().for_each(|inbox| inbox.offer_room());
    }

    /// Returns the number of the connection that has begun.
    fn connect(&self) -> u64 {
        let mut state = self.state.lock();
        (state.health.up, state.health.tried) = (true, true);
        state.connection
    }

    /// Fails every request. If that changes the link's health, `publish` is called first.
    fn disconnect(&self, publish: impl FnOnce()) {
        let mut state = self.state.lock();
        let changed = state.health.up || !state.health.tried;
        (state.health.up, state.health.tried) = (false, true);
        state.connection += 1;
        (state.queue, state.linger) = Default::default();
        self.outstanding_bytes.store(0, Ordering::Relaxed);
        let (pending, waiting) = (std::mem::take(&mut state.pending), std::mem::take(&mut state.waiting_for_room));
        let sender = state.sender.take();
        drop(state);
        if changed {
            publish();
        }
        sender.into_iter().for_each(Waker::wake);
        pending.into_values().for_each(|pending| pending.sink.deliver(None));
        waiting.iter().for_each(|inbox| inbox.offer_room());
    }

    /// Returns the oldest request's age in ticks, and its size. If the link's health changes, `publish` is called.
    fn tick(&self, publish: impl FnOnce()) -> Option<(u64, usize)> {
        let mut state = self.state.lock();
        let before = state.health;
        state.tick += 1;
        state.health.refusing &= state.tick < state.refusing_until;
        state.health.slow &= state.tick < state.slow_until;
        let (changed, oldest) = (state.health != before, state.oldest());
        let waiting = std::mem::take(&mut state.waiting_for_room);
        drop(state);
        if changed {
            publish();
        }
        waiting.iter().for_each(|inbox| inbox.offer_room());
        oldest
    }
}

impl State {
    fn oldest(&self) -> Option<(u64, usize)> {
        self.pending.first_key_value().map(|(_, pending)| (self.tick - pending.tick, pending.bytes))
    }
}
