//! The frames that wait to be written to one connection. Topics add to it; the connection's task takes from it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use geminga_pulsar::proto::CommandPing;
use geminga_pulsar::{Command, encode, encode_head};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::cadence::Cadence;
use crate::{Budget, Charge};

/// Dispatch to a connection pauses while this much is unwritten.
const MAX_DISPATCH_BYTES: usize = 1 << 20;
/// The same, while the process is short of memory.
const TIGHT_DISPATCH_BYTES: usize = 16 << 10;
/// A connection is not read while this much of its answers is unwritten; and while the process is short of memory.
const MAX_ANSWER_BYTES: usize = 1 << 20;
const TIGHT_ANSWER_BYTES: usize = 64 << 10;
/// A smaller payload is copied beside its frame's head, which is cheaper than two more slices in the write.
const MIN_SHARED_PAYLOAD_BYTES: usize = 2048;
/// A full buffer is followed by one as large as all that is unwritten, within these bounds. None grows by copying.
const MIN_BUFFER_BYTES: usize = 4096;
const MAX_BUFFER_BYTES: usize = 64 << 10;
/// Enough for the head of a message or a receipt.
const HEAD_BYTES: usize = 128;
/// How long a connection has to show that it is alive, when another wants its place.
const PROBE_TIMEOUT: Duration = Duration::from_millis(1500);

/// Who is at the other end.
#[derive(Clone, Debug, Default)]
pub struct Peer {
    pub address: String,
    /// Empty without authentication.
    pub role: String,
    pub client_version: String,
    pub protocol_version: i32,
}

#[derive(Debug)]
pub struct Outbox {
    peer: Peer,
    state: Mutex<State>,
    pong: Notify,
    pub(crate) cadence: Mutex<Cadence>,
}

#[derive(Debug)]
struct State {
    chunks: VecDeque<Bytes>,
    /// Follows `chunks`.
    encoding: BytesMut,
    /// Everything that is queued or taken, and not yet written.
    unwritten: Charge,
    /// Of that, the frames other than messages: those that are queued, and those that were taken last.
    answer_bytes: (usize, usize),
    writer: Option<Waker>,
    paused_readers: Vec<Waker>,
    paused_topics: Vec<Waker>,
    closed: bool,
}

impl Outbox {
    pub fn new(peer: Peer, budget: &Arc<Budget>) -> Arc<Self> {
        let state = State {
            chunks: VecDeque::new(),
            encoding: BytesMut::new(),
            unwritten: budget.charge(0),
            answer_bytes: (0, 0),
            writer: None,
            paused_readers: Vec::new(),
            paused_topics: Vec::new(),
            closed: false,
        };
        Arc::new(Self { peer, state: Mutex::new(state), pong: Notify::new(), cadence: Mutex::default() })
    }

    pub fn peer(&self) -> &Peer {
        &self.peer
    }

    pub fn send(&self, command: impl Into<Command>) {
        self.push(|out| encode(&command.into(), out), None);
    }

    pub(crate) fn send_with_payload(&self, command: impl Into<Command>, payload: &Bytes) {
        self.push(|out| encode_head(&command.into(), payload.len(), out), Some(payload));
    }

    fn push(&self, head: impl FnOnce(&mut BytesMut), payload: Option<&Bytes>) {
        let mut state = self.state.lock();
        if state.closed {
            return;
        }
        let copied_bytes = payload.map(Bytes::len).filter(|&bytes| bytes < MIN_SHARED_PAYLOAD_BYTES);
        state.make_room(HEAD_BYTES + copied_bytes.unwrap_or(0));
        let before = state.encoding.len();
        head(&mut state.encoding);
        let added = state.encoding.len() - before + payload.map_or(0, Bytes::len);
        match payload {
            Some(payload) if copied_bytes.is_none() => {
                let head = state.encoding.split().freeze();
                state.chunks.extend([head, payload.clone()]);
            }
            Some(payload) => state.encoding.extend_from_slice(payload),
            None => state.answer_bytes.0 += added,
        }
        state.unwritten.add(added);
        if let Some(writer) = state.writer.take() {
            writer.wake();
        }
    }

    /// Whether another message may be dispatched. If not, `topic` is woken when that changes.
    pub(crate) fn has_room(&self, topic: &Waker) -> bool {
        let mut state = self.state.lock();
        let room = state.has_room();
        if !room && !state.paused_topics.iter().any(|paused| paused.will_wake(topic)) {
            state.paused_topics.push(topic.clone());
        }
        room && !state.closed
    }

    /// Ready while the peer keeps up with its answers, so that more of its requests may be taken.
    pub fn poll_answers_taken(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.state.lock();
        let bytes = state.answer_bytes.0 + state.answer_bytes.1;
        if bytes < TIGHT_ANSWER_BYTES || (bytes < MAX_ANSWER_BYTES && !state.unwritten.budget().is_spent()) {
            return Poll::Ready(());
        }
        if !state.paused_readers.iter().any(|paused| paused.will_wake(cx.waker())) {
            state.paused_readers.push(cx.waker().clone());
        }
        Poll::Pending
    }

    /// Moves what is queued to the back of `into`, once what was taken before has been written. Ready with `false` once
    /// the outbox is closed and empty.
    pub fn poll_take(&self, cx: &mut Context<'_>, into: &mut VecDeque<Bytes>) -> Poll<bool> {
        let mut state = self.state.lock();
        state.answer_bytes = (0, state.answer_bytes.0);
        state.paused_readers.drain(..).for_each(Waker::wake);
        if state.chunks.is_empty() && state.encoding.is_empty() {
            if state.closed {
                return Poll::Ready(false);
            }
            state.writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        into.append(&mut state.chunks);
        if !state.encoding.is_empty() {
            into.push_back(state.encoding.split().freeze());
        }
        Poll::Ready(true)
    }

    /// Reports that so many of the bytes that were taken have been written.
    pub fn written(&self, bytes: usize) {
        let mut state = self.state.lock();
        state.unwritten.subtract(bytes);
        if state.has_room() {
            state.paused_topics.drain(..).for_each(Waker::wake);
        }
    }

    /// Whether dispatch has to wait for the peer to read.
    pub(crate) fn is_behind(&self) -> bool {
        !self.state.lock().has_room()
    }

    pub fn unwritten_bytes(&self) -> usize {
        self.state.lock().unwritten.bytes()
    }

    /// Takes no more frames, and has the connection end.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.closed = true;
        if let Some(writer) = state.writer.take() {
            writer.wake();
        }
        self.pong.notify_waiters();
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().closed
    }

    /// Reports that the peer has sent something.
    pub fn heard_from(&self) {
        self.pong.notify_waiters();
    }

    /// Pings the peer, and closes the connection if it stays silent.
    pub(crate) async fn probe(&self) {
        let pong = self.pong.notified();
        self.send(CommandPing {});
        if !self.is_closed() && tokio::time::timeout(PROBE_TIMEOUT, pong).await.is_err() {
            self.close();
        }
    }
}

impl State {
    fn make_room(&mut self, bytes: usize) {
        if self.encoding.capacity() - self.encoding.len() < bytes {
            let next = BytesMut::with_capacity(self.unwritten.bytes().clamp(MIN_BUFFER_BYTES, MAX_BUFFER_BYTES));
            let full = std::mem::replace(&mut self.encoding, next);
            self.chunks.extend((!full.is_empty()).then(|| full.freeze()));
        }
    }

    fn has_room(&self) -> bool {
        let bytes = self.unwritten.bytes();
        bytes < TIGHT_DISPATCH_BYTES || (bytes < MAX_DISPATCH_BYTES && !self.unwritten.budget().is_spent())
    }
}
