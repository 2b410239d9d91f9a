//! What connections share, and the way of replies back to each.

use std::sync::Arc;
use std::time::{Duration, Instant};

use geminga_model::BookieId;
use geminga_rpc::bookie::{Entry, Reply, ReplyFrame, Status};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::ReadJob;
use crate::journal_thread::Work;
use crate::metrics::Metrics;

/// What the requests of all connections may hold until they are synced. One larger frame goes through alone.
pub const MAX_QUEUED_BYTES: usize = 32 << 20;
/// What a request or an entry counts for, besides its payload.
pub const OVERHEAD_BYTES: usize = 128;
/// A request takes a credit of its connection until its reply is sent.
pub const STREAM_CREDITS: usize = 64 << 10;
/// A read or a listing takes this many.
pub const READ_CREDITS: u32 = 64;
/// How many reads of one connection may run, or hold their entries in memory.
const MAX_STREAM_READS: usize = 8;
/// How many reads of all connections use the disk at once: one a core, within these bounds. Each gives the device all
/// its stretches together, so more of them would only stand in the way of the journal's writes.
const MIN_DISK_READS: usize = 2;
const MAX_DISK_READS: usize = 8;
/// A read that waits this long for its turn is answered UNKNOWN, since it keeps files from being unlinked.
const MAX_READ_WAIT: Duration = Duration::from_secs(30);
/// A frame takes no more replies once its entries have this size.
const REPLY_FRAME_BYTES: usize = 1 << 20;

pub struct Service {
    pub bookie: BookieId,
    pub journal: mpsc::Sender<Work>,
    pub queue_bytes: Arc<Semaphore>,
    pub metrics: Arc<Metrics>,
    /// Of the journal's turn that is under way.
    pub turn_began: Mutex<Option<Instant>>,
    disk_reads: Semaphore,
    /// Where reads run, which is not on the journal's thread.
    runtime: Handle,
}

impl Service {
    pub fn new(bookie: BookieId, journal: mpsc::Sender<Work>, metrics: Arc<Metrics>) -> Arc<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Arc::new(Self {
            bookie,
            journal,
            queue_bytes: Semaphore::new(MAX_QUEUED_BYTES).into(),
            metrics,
            turn_began: Mutex::new(None),
            disk_reads: Semaphore::new(cores.clamp(MIN_DISK_READS, MAX_DISK_READS)),
            runtime: Handle::current(),
        })
    }

    /// While it is, the bookie is not ready, and refuses new connections: clients redial, and nothing would close the
    /// old ones.
    pub fn is_stuck(&self) -> bool {
        const STUCK_AFTER: std::time::Duration = std::time::Duration::from_secs(5);
        self.turn_began.lock().is_some_and(|at| at.elapsed() > STUCK_AFTER)
    }
}

/// Where one connection's replies go. They end when the last request that holds this has been answered.
pub struct Outbox {
    parcels: mpsc::Sender<Parcel>,
    reads: Arc<Semaphore>,
    service: Arc<Service>,
}

struct Parcel {
    replies: Vec<Reply>,
    entry_bytes: usize,
    /// Given back when the replies are taken for sending.
    _permits: [Option<OwnedSemaphorePermit>; 2],
}

pub struct Replies(mpsc::Receiver<Parcel>);

impl Outbox {
    pub fn new(service: Arc<Service>) -> (Arc<Self>, Replies) {
        // Every parcel holds a credit, so the channel is never full.
        let (parcels, replies) = mpsc::channel(STREAM_CREDITS);
        (Arc::new(Self { parcels, reads: Semaphore::new(MAX_STREAM_READS).into(), service }), Replies(replies))
    }

    pub fn send(&self, replies: Vec<Reply>, credits: OwnedSemaphorePermit) {
        if !replies.is_empty() {
            let _ = self.parcels.try_send(Parcel { replies, entry_bytes: 0, _permits: [Some(credits), None] });
        }
    }

    /// Runs a read on another thread, when the connection and the disk have room for it.
    pub fn read(self: &Arc<Self>, job: ReadJob, credits: Option<OwnedSemaphorePermit>, arrived: Instant) {
        let outbox = self.clone();
        self.service.runtime.spawn(async move {
            let Service { disk_reads, metrics, .. } = &*outbox.service;
            let turn = async { (outbox.reads.clone().acquire_owned().await.ok(), disk_reads.acquire().await) };
            let (reply, place) = match tokio::time::timeout(MAX_READ_WAIT, turn).await {
                _ if outbox.parcels.is_closed() => return,
                Ok((place, _disk)) => match tokio::task::spawn_blocking(|| job.run()).await {
                    Ok(reply) => (reply, place),
                    Err(_) => return,
                },
                Err(_) => (job.give_up("too many reads are waiting"), None),
            };
            let payload_bytes: usize = reply.entries.iter().map(Entry::payload_bytes).sum();
            metrics.read_bytes.inc_by(payload_bytes as u64);
            metrics.read.observe(reply.status() == Status::Ok, arrived.elapsed(), 1);
            let entry_bytes = payload_bytes + OVERHEAD_BYTES * reply.entries.len() + reply.held.len();
            let _ = outbox.parcels.try_send(Parcel { replies: vec![reply], entry_bytes, _permits: [credits, place] });
        });
    }
}

impl Replies {
    /// Whatever replies are ready, as one frame.
    pub async fn next(&mut self) -> Option<ReplyFrame> {
        let Parcel { mut replies, mut entry_bytes, .. } = self.0.recv().await?;
        while entry_bytes < REPLY_FRAME_BYTES
            && replies.len() < STREAM_CREDITS
            && let Ok(mut parcel) = self.0.try_recv()
        {
            replies.append(&mut parcel.replies);
            entry_bytes += parcel.entry_bytes;
        }
        Some(ReplyFrame { replies, failure: String::new() })
    }
}
