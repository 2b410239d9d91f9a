//! Moving bytes between a socket and frames.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::poll_fn;
use std::io::{ErrorKind, IoSlice};
use std::pin::pin;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use futures::FutureExt;
use geminga_node::{Lobby, Seat, Stream};
use geminga_pulsar::{Frame, FrameError, decode};
use geminga_topic::Outbox;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};

use super::End;

const MIN_READ_BYTES: usize = 8 << 10;
const MAX_READ_BYTES: usize = 1 << 20;
const MAX_SLICES_PER_WRITE: usize = 128;
/// An unfinished frame counts against the memory for such frames once this much of it has come.
const MIN_COUNTED_BYTES: usize = 32 << 10;
/// A client that takes nothing of what is written to it for this long is dropped.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

/// Payloads are slices of its buffers, which grow with what has arrived and never with what a frame claims.
pub(super) struct Reader {
    socket: ReadHalf<Stream>,
    buffer: BytesMut,
    /// The size of the next buffer.
    appetite_bytes: usize,
    unfinished: Lobby,
    seat: Option<Seat>,
}

impl Reader {
    pub fn new(socket: ReadHalf<Stream>, unfinished: Lobby) -> Self {
        Self { socket, buffer: BytesMut::new(), appetite_bytes: MIN_READ_BYTES, unfinished, seat: None }
    }

    /// With its size.
    pub fn next_frame(&mut self, max_frame_bytes: usize) -> Result<Option<(Frame, usize)>, FrameError> {
        let before = self.buffer.len();
        let frame = decode(&mut self.buffer, max_frame_bytes)?.inspect(|_| self.seat = None);
        Ok(frame.map(|frame| (frame, before - self.buffer.len())))
    }

    /// Reads once, after every whole frame has been taken. Safe to cancel.
    pub async fn fill(&mut self) -> Result<(), End> {
        if self.buffer.capacity() - self.buffer.len() < MIN_READ_BYTES / 4 {
            self.buffer.reserve(self.appetite_bytes.max(self.buffer.len()));
        }
        let read = if self.buffer.len() < MIN_COUNTED_BYTES {
            self.socket.read_buf(&mut self.buffer).await
        } else {
            let seat = self.seat.get_or_insert_with(|| self.unfinished.enter());
            seat.weigh(self.buffer.len());
            let crowded =
                || End::Protocol("it is slow to finish a frame, and the memory for such frames is used up".into());
            seat.hold(self.socket.read_buf(&mut self.buffer)).await.ok_or_else(crowded)?
        };
        match read? {
            0 if self.buffer.is_empty() => return Err(End::Closed),
            0 => return Err(End::Protocol("it ended in the middle of a frame".into())),
            read => self.appetite_bytes = self.appetite_bytes.max(4 * read).min(MAX_READ_BYTES),
        }
        Ok(())
    }

    /// Goes back to small buffers, until the connection shows again that it is busy.
    pub fn relax(&mut self) {
        self.appetite_bytes = MIN_READ_BYTES;
        if self.buffer.len() < MIN_COUNTED_BYTES {
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
    }
}

/// Writes what the outbox is given, until it is closed and empty.
pub(super) async fn write_all(mut socket: WriteHalf<Stream>, outbox: &Outbox) -> Result<Infallible, End> {
    let mut chunks = VecDeque::<Bytes>::new();
    while poll_fn(|cx| outbox.poll_take(cx, &mut chunks)).await {
        while !chunks.is_empty() {
            let mut written = match chunks.make_contiguous() {
                [only] => unless_stalled(socket.write(only)).await?,
                all => {
                    let slices: Vec<_> = all.iter().take(MAX_SLICES_PER_WRITE).map(|it| IoSlice::new(it)).collect();
                    unless_stalled(socket.write_vectored(&slices)).await?
                }
            };
            if written == 0 {
                return Err(End::Io(ErrorKind::WriteZero.into()));
            }
            outbox.written(written);
            while let Some(chunk) = chunks.front_mut().filter(|_| written > 0) {
                let step = written.min(chunk.len());
                chunk.advance(step);
                written -= step;
                if chunk.is_empty() {
                    chunks.pop_front();
                }
            }
        }
        unless_stalled(socket.flush()).await?;
    }
    Err(End::Closed)
}

/// Most writes are done at once, and need no timer.
async fn unless_stalled<T>(write: impl Future<Output = std::io::Result<T>>) -> Result<T, End> {
    let mut write = pin!(write);
    let outcome = match write.as_mut().now_or_never() {
        Some(outcome) => Ok(outcome),
        None => tokio::time::timeout(STALL_TIMEOUT, write).await,
    };
    Ok(outcome.map_err(|_| End::Protocol(format!("it has read nothing for {STALL_TIMEOUT:?}")))??)
}
