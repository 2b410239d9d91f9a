//! One client's connection. One that outruns the disk, or does not take its replies, stops being read.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use geminga_node::{Listener, Origin, Stream};
use geminga_rpc::bookie::request::Operation;
use geminga_rpc::bookie::{GREETING_BYTES, Lane, MAX_FRAME_BYTES, ReplyFrame, Request, RequestFrame};
use geminga_rpc::frames::{FrameReader, FrameWriter};
use rustix::net::sockopt;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::task::coop::unconstrained;
use tokio::time::timeout;

use crate::journal_thread::{Work, added};
use crate::service::{MAX_QUEUED_BYTES, OVERHEAD_BYTES, Outbox, READ_CREDITS, Replies, STREAM_CREDITS, Service};

const MAX_CONNECTIONS: usize = 10_000;
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// The kernel probes a peer that has been silent for this long, and drops it after as long again.
/// One that takes no reply for both together is dropped too.
const SILENCE: Duration = Duration::from_secs(10);
const PROBES: u32 = 2;
/// How long a connection that has failed gets to say why.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(1);
/// A frame is queued in pieces of this many requests, so that each piece fits in the credits.
const PIECE_REQUESTS: usize = STREAM_CREDITS / READ_CREDITS as usize / 2;

impl Service {
    /// Serves the journal's lane on `journal`, and the other where this is called. Dropping it closes the connections.
    pub async fn accept(self: Arc<Self>, listener: Listener, journal: Handle) -> Infallible {
        let (mut incoming, mut connections) = (listener.for_nodes(), JoinSet::new());
        loop {
            let (stream, Origin { address: peer, .. }) = incoming.next().await;
            while connections.try_join_next().is_some() {}
            if connections.len() >= MAX_CONNECTIONS {
                tracing::warn!("refusing a connection from {peer}: {MAX_CONNECTIONS} are open, which is the limit");
                continue;
            }
            let serving = self.clone().welcome(stream, journal.clone());
            connections.spawn(async move {
                if let Err(cause) = serving.await {
                    tracing::debug!("the connection from {peer} has ended: {cause}");
                }
            });
        }
    }

    async fn welcome(self: Arc<Self>, mut stream: Stream, journal: Handle) -> io::Result<()> {
        let socket = &*stream.socket();
        sockopt::set_socket_keepalive(socket, true)?;
        sockopt::set_tcp_keepidle(socket, SILENCE)?;
        sockopt::set_tcp_keepintvl(socket, SILENCE / PROBES)?;
        sockopt::set_tcp_keepcnt(socket, PROBES)?;
        sockopt::set_tcp_user_timeout(socket, 2 * SILENCE.as_millis() as u32)?;
        let mut greeting = [0; GREETING_BYTES];
        timeout(GREETING_TIMEOUT, stream.read_exact(&mut greeting)).await??;
        let lane = match Lane::greeted(greeting) {
            None => Err("this is a bookie's port, and the greeting is none that this release knows"),
            Some(_) if self.is_stuck() => Err("its disk is stuck"),
            Some(lane) => Ok(lane),
        };
        match lane {
            Err(cause) => return farewell(FrameWriter::default(), &mut stream, io::Error::other(cause)).await,
            Ok(Lane::Reads) => return self.converse(stream).await,
            Ok(Lane::Journal) => {}
        }
        let (mut moved, serving) = (JoinSet::new(), async move {
            stream.adopt()?;
            self.converse(stream).await
        });
        moved.spawn_on(serving, &journal);
        moved.join_next().await.unwrap_or(Ok(Ok(())))?
    }

    /// Answers what it has been asked, also after the client has finished asking.
    async fn converse(self: Arc<Self>, stream: Stream) -> io::Result<()> {
        let ((input, mut output), (outbox, mut replies)) = (tokio::io::split(stream), Outbox::new(self.clone()));
        let mut writer = FrameWriter::default();
        // Replies come first: a busy client's requests can use up all that the runtime allows a task at a time.
        let both = async {
            tokio::try_join!(biased; send(&mut replies, &mut writer, &mut output), self.receive(input, outbox))
        };
        let Err(cause) = both.await else { return Ok(()) };
        farewell(writer, &mut output, cause).await
    }

    async fn receive(&self, mut input: ReadHalf<Stream>, outbox: Arc<Outbox>) -> io::Result<()> {
        let (mut reader, credits) = (FrameReader::new(MAX_FRAME_BYTES), Arc::new(Semaphore::new(STREAM_CREDITS)));
        while let Some(frame) = poll_fn(|cx| reader.poll_next(cx, &mut input)).await? {
            let (arrived, frame_bytes) = (Instant::now(), frame.len());
            let RequestFrame { bookie, requests } = RequestFrame::decode_bounded(frame)?;
            if bookie != self.bookie.as_bytes()[..] {
                let cause = format!("this address now has bookie {}, which is not the one that was meant", self.bookie);
                return Err(io::Error::other(cause));
            }
            let mut rest = requests.into_iter();
            let piece_bytes = frame_bytes / rest.len().div_ceil(PIECE_REQUESTS).max(1);
            while rest.len() > 0 {
                let requests: Vec<_> = rest.by_ref().take(PIECE_REQUESTS).collect();
                let bytes = requests.iter().map(weight).sum::<usize>().max(piece_bytes);
                // Only reads of the socket count against the task, or a turn would end after a few dozen frames.
                unconstrained(self.enqueue(requests, bytes, &credits, &outbox, arrived)).await?;
            }
        }
        Ok(())
    }

    async fn enqueue(
        &self,
        requests: Vec<Request>,
        bytes: usize,
        credits: &Arc<Semaphore>,
        outbox: &Arc<Outbox>,
        arrived: Instant,
    ) -> io::Result<()> {
        let credits = credits.clone().acquire_many_owned(requests.iter().map(cost).sum()).await.map_err(stopping)?;
        let queue_bytes = self.queue_bytes.clone().acquire_many_owned(bytes.min(MAX_QUEUED_BYTES) as u32);
        let queue_bytes = queue_bytes.await.map_err(stopping)?;
        let place = self.journal.reserve().await.map_err(stopping)?;
        self.metrics.queued_requests.add(requests.len() as i64);
        let (outbox, queued) = (outbox.clone(), Instant::now());
        place.send(Work { requests, bytes, outbox, credits, queue_bytes, arrived, queued });
        Ok(())
    }
}

async fn farewell(mut writer: FrameWriter, output: &mut (impl AsyncWrite + Unpin), cause: io::Error) -> io::Result<()> {
    writer.push(&ReplyFrame { replies: Vec::new(), failure: cause.to_string() });
    _ = timeout(FAREWELL_TIMEOUT, flush(&mut writer, output)).await;
    Err(cause)
}

async fn send(
    replies: &mut Replies,
    writer: &mut FrameWriter,
    output: &mut (impl AsyncWrite + Unpin),
) -> io::Result<()> {
    while let Some(frame) = replies.next().await {
        writer.push(&frame);
        flush(writer, output).await?;
    }
    Ok(())
}

async fn flush(writer: &mut FrameWriter, output: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
    poll_fn(|cx| writer.poll_flush(cx, output)).await?;
    output.flush().await
}

fn cost(request: &Request) -> u32 {
    if matches!(request.operation, Some(Operation::Read(_) | Operation::ListEntries(_))) { READ_CREDITS } else { 1 }
}

fn weight(request: &Request) -> usize {
    OVERHEAD_BYTES + added(request).iter().map(|entry| OVERHEAD_BYTES + entry.payload_bytes()).sum::<usize>()
}

fn stopping(_: impl std::error::Error) -> io::Error {
    io::Error::other("the bookie is stopping")
}
