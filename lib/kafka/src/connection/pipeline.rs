//! Reads ahead and answers in order. Produce requests start as they arrive, so those in flight share a flush.
//! Any other request has the connection to itself, as in Kafka.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use kafka_protocol::messages::ApiKey;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::link::{Reader, Start, Writer};
use super::{IDLE_TIMEOUT, SMALL_REQUEST_BYTES, greet, is_among, is_greeting};
use crate::apis::{self, Client};
use crate::budget::{Budget, Share};
use crate::sasl::Sasl;
use crate::server::Shared;
use crate::wire::{Hangup, Reply};

/// How far one connection is read ahead of its answers.
const WINDOW_BYTES: usize = 64 << 20;
const WINDOW_REQUESTS: usize = 4096;
/// A produce request takes memory besides its own bytes.
const REQUEST_OVERHEAD_BYTES: usize = 1024;
/// Any other takes several times its size once it is decoded.
const DECODED_BYTES_PER_BYTE: usize = 8;
/// A short request of these may get a long answer, so it waits while too many of those are unsent.
const LISTING: [ApiKey; 5] =
    [ApiKey::Metadata, ApiKey::DescribeConfigs, ApiKey::ListGroups, ApiKey::DescribeGroups, ApiKey::OffsetFetch];
const WAITING: [ApiKey; 3] = [ApiKey::Fetch, ApiKey::JoinGroup, ApiKey::SyncGroup];
/// How long any other request may go on once its connection is closing.
const GRACE: Duration = Duration::from_secs(30);

struct Job {
    work: BoxFuture<'static, Result<Reply, Hangup>>,
    /// It is dropped when the connection closes. Any other is seen through, so that it is metered and audited.
    only_waits: bool,
    is_listing: bool,
    turn: Share,
    memory: Option<Arc<Share>>,
}

/// A produce request's bytes keep their share of memory for as long as the engine keeps any of them.
struct Charged {
    bytes: Vec<u8>,
    _memory: Option<Arc<Share>>,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

struct Intake<'a, 'link, 'sasl> {
    shared: &'a Shared,
    client: &'a Client,
    reader: &'a mut Reader<'link>,
    sasl: Sasl<'sasl>,
    window: Budget,
    jobs: mpsc::Sender<Job>,
}

pub(super) async fn run(
    shared: &Shared,
    client: &Client,
    sasl: Sasl<'_>,
    (reader, writer): (&mut Reader<'_>, &mut Writer<'_>),
    first: Option<Start>,
) -> Result<(), Hangup> {
    let (jobs, queue) = mpsc::channel(WINDOW_REQUESTS);
    let closing = shared.closing.child_token();
    let intake = Intake { shared, client, reader, sasl, window: Budget::new(WINDOW_BYTES), jobs };
    let reading = async {
        let outcome = tokio::select! {
            biased;
            why = client.access.lapsed() => Err(Hangup::Ended(why)),
            () = closing.cancelled() => Ok(()),
            outcome = intake.run(first) => outcome,
        };
        closing.cancel();
        outcome
    };
    let (read, written) = tokio::join!(reading, answer(shared, writer, queue, &closing));
    read.and(written)
}

impl Intake<'_, '_, '_> {
    async fn run(mut self, mut first: Option<Start>) -> Result<(), Hangup> {
        loop {
            let start = match first.take() {
                Some(start) => start,
                None => self.next().await?,
            };
            let is_greeting = self.sasl.is_under_way() || is_greeting(start.key);
            let is_append = !is_greeting && start.key == ApiKey::Produce as i16;
            let weight = if is_append { start.bytes.max(WINDOW_BYTES / WINDOW_REQUESTS) } else { WINDOW_BYTES };
            let turn = self.window.take(weight).await;
            let muted_until = self.client.session.muted_until.lock().take();
            if let Some(until) = muted_until {
                tokio::time::sleep_until(until).await;
            }
            let memory = self.find_memory(start, is_greeting, is_append).await?.map(Arc::new);
            let bytes = self.reader.finish(start).await?;
            let request = Bytes::from_owner(Charged { bytes, _memory: memory.clone().filter(|_| is_append) });
            let (only_waits, is_listing) = (is_among(start.key, &WAITING), is_among(start.key, &LISTING));
            if is_listing {
                drop(self.shared.answers.take(1).await);
            }
            let (work, end) = if is_greeting {
                let (reply, end) = greet(&mut self.sasl, request).await;
                (std::future::ready(Ok(reply)).boxed(), end)
            } else {
                (apis::begin(self.client, request).await?, Ok(()))
            };
            let sent = self.jobs.send(Job { work, only_waits, is_listing, turn, memory }).await;
            sent.map_err(|_| Hangup::Ended("it cannot be answered".into()))?;
            end?;
        }
    }

    async fn next(&mut self) -> Result<Start, Hangup> {
        while !self.reader.stirs_within(IDLE_TIMEOUT).await? {
            if self.window.is_unused() {
                return Err(Hangup::Ended("it is idle".into()));
            }
        }
        self.reader.start().await
    }

    async fn find_memory(&self, start: Start, is_greeting: bool, is_append: bool) -> Result<Option<Share>, Hangup> {
        if is_append {
            start.within(self.shared.config.max_request_bytes)?;
            return Ok(Some(self.shared.appends.take(start.bytes + REQUEST_OVERHEAD_BYTES).await));
        }
        start.within(if is_greeting { SMALL_REQUEST_BYTES } else { apis::MAX_QUERY_BYTES })?;
        if start.bytes <= SMALL_REQUEST_BYTES {
            return Ok(None);
        }
        Ok(Some(self.shared.queries.take(start.bytes * DECODED_BYTES_PER_BYTE).await))
    }
}

async fn answer(
    shared: &Shared,
    writer: &mut Writer<'_>,
    mut queue: mpsc::Receiver<Job>,
    closing: &CancellationToken,
) -> Result<(), Hangup> {
    let mut outbox = Outbox { writer, closing, unsent: Reply::default(), outcome: Ok(()) };
    loop {
        if queue.is_empty() {
            outbox.flush().await;
        }
        let Some(Job { mut work, only_waits, is_listing, turn, memory }) = queue.recv().await else {
            return outbox.outcome;
        };
        let reply = match (&mut work).now_or_never() {
            Some(reply) => reply,
            None => {
                outbox.flush().await;
                let patience =
                    closing.cancelled().then(|()| tokio::time::sleep(if only_waits { Duration::ZERO } else { GRACE }));
                tokio::select! {
                    biased;
                    reply = work => reply,
                    () = patience => Err(Hangup::Ended("it has closed with a request unanswered".into())),
                }
            }
        };
        drop(memory);
        match reply {
            Ok(mut reply) => {
                if is_listing && reply.bytes() > SMALL_REQUEST_BYTES {
                    let memory = shared.answers.take(reply.bytes()).await;
                    reply.memory.push(memory);
                }
                outbox.unsent.parts.extend(reply.parts);
                outbox.unsent.memory.extend(reply.memory.into_iter().chain([turn]));
            }
            Err(hangup) => {
                outbox.flush().await;
                outbox.fail(hangup);
            }
        }
    }
}

/// Replies that are ready together leave in one write. After a failure none leaves.
struct Outbox<'a, 'link> {
    writer: &'a mut Writer<'link>,
    closing: &'a CancellationToken,
    unsent: Reply,
    outcome: Result<(), Hangup>,
}

impl Outbox<'_, '_> {
    async fn flush(&mut self) {
        let reply = std::mem::take(&mut self.unsent);
        if self.outcome.is_ok()
            && let Err(hangup) = self.writer.send(&reply.parts).await
        {
            self.fail(hangup);
        }
    }

    fn fail(&mut self, hangup: Hangup) {
        if self.outcome.is_ok() {
            self.outcome = Err(hangup);
        }
        self.closing.cancel();
    }
}
