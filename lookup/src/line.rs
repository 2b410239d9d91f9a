//! Commands on one client's socket.

use std::time::Duration;

use bytes::BytesMut;
use geminga_node::Stream;
use geminga_pulsar::proto::{CommandConnect, CommandError};
use geminga_pulsar::{Command, decode, encode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

pub(crate) const READ_BYTES: usize = 16 << 10;
const MAX_FRAME_BYTES: usize = CommandConnect::MAX_BYTES;
/// A client that has not taken its answers after this long is dropped.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

/// Why a connection ends.
pub(crate) enum End {
    Closed,
    Protocol(String),
    /// The client is told why.
    Refused(CommandError),
}

pub(crate) struct Line {
    stream: Stream,
    input: BytesMut,
    output: BytesMut,
}

impl Line {
    pub fn new(stream: Stream) -> Self {
        Self { stream, input: BytesMut::new(), output: BytesMut::new() }
    }

    /// Of those that have been read, with the size of its frame.
    pub fn next_command(&mut self) -> Result<Option<(Command, usize)>, End> {
        let before = self.input.len();
        let frame = decode(&mut self.input, MAX_FRAME_BYTES).map_err(|cause| End::Protocol(cause.to_string()))?;
        Ok(frame.map(|frame| (frame.command, before - self.input.len())))
    }

    /// Reads once. Safe to cancel.
    pub async fn fill(&mut self) -> Result<(), End> {
        if self.input.capacity() - self.input.len() < READ_BYTES / 4 {
            self.input.reserve(READ_BYTES);
        }
        self.stream.read_buf(&mut self.input).await.ok().filter(|&read| read > 0).map(drop).ok_or(End::Closed)
    }

    pub fn push(&mut self, command: impl Into<Command>) {
        encode(&command.into(), &mut self.output);
    }

    pub fn unwritten_bytes(&self) -> usize {
        self.output.len()
    }

    pub async fn flush(&mut self) -> Result<(), End> {
        let writing = async { self.stream.write_all_buf(&mut self.output).await.and(self.stream.flush().await) };
        let written = tokio::time::timeout(WRITE_TIMEOUT, writing).await;
        written.map_err(|_| End::Protocol("it does not read its answers".into()))?.map_err(|_| End::Closed)
    }
}
