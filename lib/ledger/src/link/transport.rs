//! How frames reach a bookie.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use geminga_node::Dialer;
use geminga_rpc::bookie::{Lane, MAX_FRAME_BYTES, ReplyFrame, RequestFrame};
use geminga_rpc::frames::{FrameReader, FrameWriter};
use prost::Message;
use tokio::io::{AsyncWrite, AsyncWriteExt};

/// Replies are looked for after this many frames, however many more are waiting.
const MAX_FRAMES_AT_ONCE: usize = 16;

pub type Requests = BoxStream<'static, RequestFrame>;
/// An error, with its cause, ends the connection.
pub type Replies = BoxStream<'static, Result<ReplyFrame, String>>;

/// Opens connections to bookies. Tests and the simulator bring their own.
#[async_trait]
pub trait Transport: Send + Sync {
    /// Sends `requests` while the replies are polled, and until they are dropped. It may hang: the caller has the deadlines.
    async fn open(&self, address: &str, requests: Requests) -> Result<Replies, String>;
}

/// A socket for each [`Lane`]. They fail together.
pub struct Tcp(pub Dialer);

#[async_trait]
impl Transport for Tcp {
    async fn open(&self, address: &str, requests: Requests) -> Result<Replies, String> {
        let open = |lane| Socket::open(&self.0, address, lane);
        let opened = futures::future::try_join(open(Lane::Journal), open(Lane::Reads)).await;
        let (journal, reads) = opened.map_err(|cause| cause.to_string())?;
        Ok(Exchange { requests: Some(requests), journal, reads }.boxed())
    }
}

struct Socket {
    stream: geminga_node::Stream,
    reader: FrameReader,
    writer: FrameWriter,
}

impl Socket {
    async fn open(dialer: &Dialer, address: &str, lane: Lane) -> io::Result<Self> {
        let mut stream = dialer.open(address).await?;
        stream.write_all(&lane.greeting()).await?;
        Ok(Self { stream, reader: FrameReader::new(MAX_FRAME_BYTES), writer: FrameWriter::default() })
    }

    fn push(&mut self, frame: &RequestFrame) {
        if !frame.requests.is_empty() {
            self.writer.push(frame);
        }
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.writer.poll_flush(cx, &mut self.stream))?;
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_reply(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<ReplyFrame>> {
        let frame = ready!(self.reader.poll_next(cx, &mut self.stream))?;
        Poll::Ready(match frame.map(ReplyFrame::decode).transpose()? {
            Some(frame) if frame.failure.is_empty() => Ok(frame),
            Some(frame) => Err(io::Error::other(frame.failure)),
            None => Err(io::Error::other("it closed the connection")),
        })
    }
}

struct Exchange {
    requests: Option<Requests>,
    journal: Socket,
    reads: Socket,
}

impl Exchange {
    /// Takes requests for as long as the journal's socket takes bytes.
    fn send(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        let mut frames = 0;
        while self.journal.poll_flush(cx)?.is_ready() {
            if frames == MAX_FRAMES_AT_ONCE {
                cx.waker().wake_by_ref();
                break;
            }
            let Some(Poll::Ready(next)) = self.requests.as_mut().map(|it| it.poll_next_unpin(cx)) else { break };
            let Some(mut frame) = next else {
                self.requests = None;
                break;
            };
            let requests: Vec<_> = frame.requests.extract_if(.., |request| request.lane() == Lane::Reads).collect();
            self.journal.push(&frame);
            self.reads.push(&RequestFrame { requests, ..frame });
            frames += 1;
        }
        _ = self.reads.poll_flush(cx)?;
        Ok(())
    }

    fn poll_reply(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<ReplyFrame>> {
        match self.journal.poll_reply(cx) {
            Poll::Pending => self.reads.poll_reply(cx),
            reply => reply,
        }
    }
}

impl Stream for Exchange {
    type Item = Result<ReplyFrame, String>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        // A bookie that closes the connection says why first, which is more use than a failed write.
        let reply = match (self.send(cx), self.poll_reply(cx)) {
            (Err(cause), Poll::Pending | Poll::Ready(Ok(_))) => Err(cause),
            (_, reply) => ready!(reply),
        };
        Poll::Ready(Some(reply.map_err(|cause| cause.to_string())))
    }
}
