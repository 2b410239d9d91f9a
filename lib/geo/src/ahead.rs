//! Behind a backlog, the next entries are read while these are sent.

use std::collections::VecDeque;
use std::sync::Arc;

use geminga_topic::{Draft, Error, LinkHandle};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;

/// A read waits for the disk about as long for this many parcels as for one.
const PARCELS_PER_READ: usize = 4;
/// How many such reads the topics of a broker may hold for one region. The others read one parcel at a time.
pub(crate) const MAX_LARGE_READS: usize = 16;

#[derive(Default)]
struct Read {
    drafts: VecDeque<Draft>,
    _room: Option<OwnedSemaphorePermit>,
}

pub(crate) struct Ahead {
    link: LinkHandle,
    parcel_bytes: usize,
    large_reads: Arc<Semaphore>,
    ready: Read,
    /// The read of what follows `ready`, if one is under way.
    next: JoinSet<Result<Read, Error>>,
}

impl Ahead {
    pub fn new(link: LinkHandle, parcel_bytes: usize, large_reads: Arc<Semaphore>) -> Self {
        Self { link, parcel_bytes, large_reads, ready: Read::default(), next: JoinSet::new() }
    }

    /// `from` must be where the last draft ended.
    pub async fn take(&mut self, from: u64) -> Result<Draft, Error> {
        if self.ready.drafts.is_empty() {
            self.ready = match self.next.join_next().await {
                Some(read) => read.map_err(|cause| Error::Unavailable(cause.to_string()))??,
                None => Read { drafts: [self.link.read(from, self.parcel_bytes).await?].into(), _room: None },
            };
            if let Some(last) = self.ready.drafts.back().filter(|last| last.is_full && last.pause.is_zero()) {
                self.start(last.sent.through);
            }
        }
        let draft = self.ready.drafts.pop_front().expect("a read gives at least one draft");
        if self.ready.drafts.is_empty() {
            self.ready = Read::default();
        }
        Ok(draft)
    }

    /// Forgets what has been read, and gives a draft without entries.
    pub async fn pass(&mut self, from: u64) -> Result<Draft, Error> {
        self.ready = Read::default();
        self.next.shutdown().await;
        self.link.read(from, 0).await
    }

    fn start(&mut self, from: u64) {
        let (link, bytes, room) = (self.link.clone(), self.parcel_bytes, self.large_reads.clone().try_acquire_owned());
        let count = if room.is_ok() { PARCELS_PER_READ } else { 1 };
        let read = async move { link.read_several(from, bytes, count).await };
        self.next.spawn(async { Ok(Read { drafts: read.await?.into(), _room: room.ok() }) });
    }
}
