//! A socket's two halves. A peer that dawdles may not keep memory that others need.

use std::io::IoSlice;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use geminga_node::Stream;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, ReadHalf, WriteHalf};
use tokio::time::{Instant, timeout};

use crate::server::Shared;
use crate::wire::Hangup;

/// Longer requests are read straight into their own memory.
const BUFFER_BYTES: usize = 2048;
/// Each such part of a request or a response must pass within [`PATIENCE`].
const STEP_BYTES: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(30);
const PATIENCE_WHEN_SHORT: Duration = Duration::from_secs(2);
const LINGER: Duration = Duration::from_secs(1);

pub(super) struct Reader<'a> {
    socket: BufReader<ReadHalf<Stream>>,
    shared: &'a Shared,
}

pub(super) struct Writer<'a> {
    socket: WriteHalf<Stream>,
    shared: &'a Shared,
}

/// How a request starts. It tells how much memory to find for the rest.
#[derive(Clone, Copy)]
pub(super) struct Start {
    pub bytes: usize,
    pub key: i16,
}

pub(super) fn split(stream: Stream, shared: &Shared) -> (Reader<'_>, Writer<'_>) {
    let (reading, writing) = tokio::io::split(stream);
    (Reader { socket: BufReader::with_capacity(BUFFER_BYTES, reading), shared }, Writer { socket: writing, shared })
}

/// Closing a socket that has unread bytes resets it, and the client might then lose the last responses.
pub(super) async fn close(mut reader: Reader<'_>, mut writer: Writer<'_>) {
    let linger = async {
        writer.socket.shutdown().await?;
        tokio::io::copy_buf(&mut reader.socket, &mut tokio::io::sink()).await
    };
    _ = timeout(LINGER, linger).await;
}

impl Reader<'_> {
    /// Whether a request began to arrive in that time.
    pub async fn stirs_within(&mut self, time: Duration) -> Result<bool, Hangup> {
        match timeout(time, self.socket.fill_buf()).await {
            Ok(Ok([])) => Err(Hangup::Ended("the client has closed it".into())),
            Ok(outcome) => Ok(outcome.map(|_| true)?),
            Err(_) => Ok(false),
        }
    }

    pub async fn start(&mut self) -> Result<Start, Hangup> {
        let mut start = [0; 6];
        patiently(self.shared, self.socket.read_exact(&mut start)).await?;
        let [length @ .., high, low] = start;
        match (u32::from_be_bytes(length), length) {
            (_, [0x16, 0x03, ..]) => Err(Hangup::Violation("the client speaks TLS, and this port does not".into())),
            (0..2, _) => Err(Hangup::Violation("a request is shorter than its header".into())),
            (bytes, _) => Ok(Start { bytes: bytes as usize, key: i16::from_be_bytes([high, low]) }),
        }
    }

    /// All that follows the length.
    pub async fn finish(&mut self, start: Start) -> Result<Vec<u8>, Hangup> {
        let mut request = Vec::with_capacity(start.bytes);
        request.put_i16(start.key);
        while request.len() < start.bytes {
            let step_bytes = (start.bytes - request.len()).min(STEP_BYTES);
            let (socket, mut room) = (&mut self.socket, (&mut request).limit(step_bytes));
            let step = async {
                while room.has_remaining_mut() {
                    if socket.read_buf(&mut room).await? == 0 {
                        return Err(std::io::ErrorKind::UnexpectedEof.into());
                    }
                }
                Ok(())
            };
            patiently(self.shared, step).await?;
        }
        Ok(request)
    }
}

impl Start {
    pub fn within(self, max_bytes: usize) -> Result<Self, Hangup> {
        if self.bytes > max_bytes {
            return Err(Hangup::Violation(format!("a request has {} bytes, and may have {max_bytes}", self.bytes)));
        }
        Ok(self)
    }
}

impl Writer<'_> {
    pub async fn send(&mut self, parts: &[Bytes]) -> Result<(), Hangup> {
        let mut slices: Vec<_> = parts.iter().filter(|part| !part.is_empty()).map(|part| IoSlice::new(part)).collect();
        let (socket, mut rest) = (&mut self.socket, &mut slices[..]);
        while !rest.is_empty() {
            let step = async {
                let mut sent = 0;
                while sent < STEP_BYTES && !rest.is_empty() {
                    let bytes = socket.write_vectored(rest).await?;
                    if bytes == 0 {
                        return Err(std::io::ErrorKind::WriteZero.into());
                    }
                    IoSlice::advance_slices(&mut rest, bytes);
                    sent += bytes;
                }
                socket.flush().await
            };
            patiently(self.shared, step).await?;
        }
        Ok(())
    }
}

async fn patiently<T>(shared: &Shared, step: impl Future<Output = std::io::Result<T>>) -> Result<T, Hangup> {
    let (mut step, since) = (std::pin::pin!(step), Instant::now());
    loop {
        if let Ok(outcome) = timeout(PATIENCE_WHEN_SHORT, &mut step).await {
            return Ok(outcome?);
        }
        if shared.is_short_of_memory() || since.elapsed() >= PATIENCE {
            return Err(Hangup::Violation("the client has stalled in the middle of a request or a response".into()));
        }
    }
}
