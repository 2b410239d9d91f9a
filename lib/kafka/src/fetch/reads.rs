//! Reads that outlive the fetch that began them, so that a slow partition neither holds others up nor starves.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use geminga_stream::{Error, Fetched, LogId};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};
use tokio_util::task::AbortOnDropHandle;

use crate::budget::Share;
use crate::server::Local;
use crate::topics::before;

const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// What has been read is dropped if the client has not come back for it by then.
const KEPT_FOR: Duration = Duration::from_secs(5);
const MAX_REMEMBERED_LOGS: usize = 100_000;

/// What one connection's fetches leave to the next.
#[derive(Default)]
pub(crate) struct Reads {
    /// By log and offset.
    pub(super) unfinished: HashMap<(LogId, u64), Read>,
    /// When each log last had its turn.
    turns: HashMap<LogId, u64>,
    turn: u64,
}

impl Reads {
    pub(super) fn last_turn(&self, log: LogId) -> u64 {
        self.turns.get(&log).copied().unwrap_or(0)
    }

    pub(super) fn give_turn(&mut self, log: LogId) {
        if self.turns.len() >= MAX_REMEMBERED_LOGS {
            self.turns.clear();
        }
        self.turn += 1;
        self.turns.insert(log, self.turn);
    }
}

pub(super) type Found = Result<(Fetched, Share), Error>;

/// It stops when it is dropped.
pub(super) struct Read {
    found: Arc<Mutex<Option<Found>>>,
    done: CancellationToken,
    _task: AbortOnDropHandle<()>,
}

impl Read {
    /// It may find one batch of `batch_bytes`, however small `max_bytes` is.
    pub fn start(local: &Arc<Local>, log: LogId, offset: u64, max_bytes: usize, batch_bytes: usize) -> Self {
        let (found, done) = (Arc::<Mutex<Option<Found>>>::default(), CancellationToken::new());
        let (local, shelf, signal) = (local.clone(), found.clone(), done.clone());
        let task = tokio::spawn(async move {
            let read = async {
                let mut memory = local.fetched.take(max_bytes.max(batch_bytes)).await;
                let fetched = local.streams.read(log, offset, max_bytes).await?;
                memory.shrink_to(fetched.records.len());
                Ok((fetched, memory))
            };
            let outcome = before(Instant::now() + READ_TIMEOUT, read).await;
            *shelf.lock() = Some(outcome);
            signal.cancel();
            tokio::time::sleep(KEPT_FOR).await;
            shelf.lock().take();
        });
        Self { found, done, _task: AbortOnDropHandle::new(task) }
    }

    pub fn done(&self) -> WaitForCancellationFutureOwned {
        self.done.clone().cancelled_owned()
    }

    /// Once it is done: the size of what it has found.
    pub fn bytes(&self) -> usize {
        self.found.lock().iter().flatten().map(|(fetched, _)| fetched.records.len()).sum()
    }

    /// Once it is done: what it has found, unless that was too long ago.
    pub fn take(self) -> Option<Found> {
        self.found.lock().take()
    }
}
