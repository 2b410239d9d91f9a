//! The way of a batch into one kind of WAL: gathered with others, stored, and committed in the order of arrival.

mod bookies;
mod flush;
mod objects;
mod turns;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use geminga_meta::logs::{self, MAX_BATCHES};
use geminga_meta::{Meta, Session, Txn};
use prometheus::{IntCounter, IntGauge};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use crate::batch::Checked;
use crate::metrics::Metrics;
use crate::{Config, Error, LogId, Parts, Place, Wal, WalKind, now_ms};
use flush::Flush;
use turns::Turn;
pub(crate) use turns::Turns;

/// Of all that is queued, being stored or being committed.
const MAX_PENDING_BYTES: u32 = 128 << 20;
/// What a batch counts for, besides its bytes.
const BATCH_BYTES: usize = 256;
/// A flush stops taking appends at this many batches.
const FLUSH_BATCHES: usize = MAX_BATCHES / 4;
const OBJECTS_IN_FLIGHT: usize = 8;
/// One is being stored while one is being committed. Meanwhile the next one grows.
const ENTRIES_IN_FLIGHT: usize = 2;
/// Nobody waits for a dead writer's session to end but the collector, so it can be long.
const SESSION_TTL: Duration = Duration::from_secs(30);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// The offset of the first record, once the batches are durable and every broker can read them.
#[must_use]
pub struct Receipt(oneshot::Receiver<Result<u64, Error>>);

impl Future for Receipt {
    type Output = Result<u64, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_unpin(cx).map(|sent| sent.unwrap_or_else(|_| Err(Error::Retry("the broker is stopping".into()))))
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    /// Nothing is appended while the key `bar` exists.
    Producer {
        bar: String,
    },
    Copy {
        first: u64,
        stored_ms: u64,
    },
}

struct Request {
    log: LogId,
    records: Checked,
    origin: Origin,
    arrived: Instant,
    waiter: Waiter,
}

struct Waiter {
    batches: usize,
    receipt: oneshot::Sender<Result<u64, Error>>,
    _room: Room,
    _turn: Option<Turn>,
}

/// A share of [`MAX_PENDING_BYTES`].
struct Room(OwnedSemaphorePermit, IntGauge);

impl Drop for Room {
    fn drop(&mut self) {
        self.1.sub(self.0.num_permits() as i64);
    }
}

/// A flush that is durable.
struct Stored {
    flush: Flush,
    place: Place,
    session: Arc<Session>,
    /// The session will commit no object with a lower number after this one.
    mark: u64,
}

pub(crate) struct Lane {
    /// Bounded by `room`.
    requests: mpsc::Sender<Request>,
    room: Arc<Semaphore>,
    pending_bytes: IntGauge,
    _tasks: [AbortOnDropHandle<()>; 3],
}

impl Lane {
    pub fn start(kind: WalKind, parts: &Parts, wal: &Wal, config: &Config, metrics: &Metrics) -> Self {
        let (label, interval, in_flight) = match kind {
            WalKind::Objects => (["objects"], config.flush_interval, OBJECTS_IN_FLIGHT),
            WalKind::Bookies => (["bookies"], Duration::ZERO, ENTRIES_IN_FLIGHT),
        };
        let (requests, queued) = mpsc::channel(MAX_PENDING_BYTES as usize / BATCH_BYTES);
        let ((gathered, to_store), (stored, to_commit)) = (mpsc::channel(in_flight), mpsc::channel(in_flight));
        let store = match kind {
            WalKind::Objects => tokio::spawn(objects::store(parts.meta.clone(), wal.clone(), to_store, stored)),
            WalKind::Bookies => tokio::spawn(bookies::store(parts.clone(), wal.clone(), to_store, stored)),
        };
        let counters = [&metrics.flushes, &metrics.flushed_bytes].map(|it| it.with_label_values(&label));
        let gather = tokio::spawn(gather(queued, gathered, interval, config.flush_bytes, in_flight));
        let commit = tokio::spawn(commit(parts.meta.clone(), wal.clone(), to_commit, counters));
        Self {
            requests,
            room: Arc::new(Semaphore::new(MAX_PENDING_BYTES as usize)),
            pending_bytes: metrics.pending_bytes.with_label_values(&label),
            _tasks: [gather, store, commit].map(AbortOnDropHandle::new),
        }
    }

    pub async fn queue(&self, log: LogId, records: Checked, origin: Origin, turn: Option<Turn>) -> Receipt {
        let (batches, (receipt, answer)) = (records.batches.len(), oneshot::channel());
        let size = records.size() + batches * BATCH_BYTES;
        if let Ok(permit) = self.room.clone().acquire_many_owned(size as u32).await {
            self.pending_bytes.add(size as i64);
            let waiter = Waiter { batches, receipt, _room: Room(permit, self.pending_bytes.clone()), _turn: turn };
            _ = self.requests.send(Request { log, records, origin, arrived: Instant::now(), waiter }).await;
        }
        Receipt(answer)
    }

    pub async fn drain(&self) {
        drop(self.room.acquire_many(MAX_PENDING_BYTES).await);
    }
}

async fn gather(
    mut queued: mpsc::Receiver<Request>,
    gathered: mpsc::Sender<Flush>,
    interval: Duration,
    max_bytes: usize,
    in_flight: usize,
) {
    let (turns, mut flushed) = (Arc::new(Semaphore::new(in_flight)), None);
    while let Ok(turn) = turns.clone().acquire_owned().await
        && let Some(first) = queued.recv().await
    {
        // Flushes keep their beat, or a producer that sends when it is answered would wait a whole interval each time.
        let since =
            flushed.filter(|at| first.arrived < *at + interval).map_or(first.arrived, |at| first.arrived.min(at));
        let (due, mut bytes, mut batches) = (since + interval, first.records.size(), first.waiter.batches);
        let mut requests = vec![first];
        while bytes < max_bytes && batches < FLUSH_BATCHES {
            let next = match queued.try_recv() {
                Err(_) if Instant::now() < due => timeout_at(due, queued.recv()).await.ok().flatten(),
                next => next.ok(),
            };
            let Some(next) = next else { break };
            (bytes, batches) = (bytes + next.records.size(), batches + next.waiter.batches);
            requests.push(next);
        }
        flushed = Some(Instant::now());
        _ = gathered.send(Flush::new(requests, now_ms(), turn)).await;
    }
}

async fn commit(meta: Meta, wal: Wal, mut stored: mpsc::Receiver<Stored>, [flushes, bytes]: [IntCounter; 2]) {
    while let Some(Stored { mut flush, place, session, mark }) = stored.recv().await {
        flushes.inc();
        bytes.inc_by(flush.bytes.len() as u64);
        let append = logs::Append { lease: session.lease().0, mark, place: place.encode(), ..flush.take_append() };
        wal.remember(place, flush.bytes.clone());
        match meta.append(append).await {
            Ok(verdicts) => flush.answer(&verdicts),
            Err(cause) => {
                // An append whose outcome is unknown must not be applied after a later one has raised the mark.
                session.revoke().await;
                tracing::warn!("cannot commit records to their stream topics: {cause}");
                flush.refuse(&Error::Retry(cause.to_string()));
            }
        }
    }
}

/// Until its key is gone, the collector deletes nothing that the session may still commit.
async fn open_session(meta: &Meta) -> Result<Arc<Session>, Error> {
    let session = Session::start(meta, SESSION_TTL).await?;
    let (lease, mark) = (session.lease(), 0u64.to_be_bytes().to_vec());
    _ = meta.commit(Txn::new().put_leased(logs::session_key(lease.0), mark, lease)).await?;
    Ok(Arc::new(session))
}
