//! Every log's bounds and latest spans, followed in memory, so that consumers wait for records, and read new ones,
//! without asking the metastore.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use geminga_meta::logs::{LOGS_PREFIX, SPANS_PREFIX};
use geminga_meta::{Change, Meta, Range, Revision};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::tails::Tails;
use crate::{Bounds, Error, Located, LogId, Span};

const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// More may be waiting behind a page with so many.
const FULL_PAGE_CHANGES: usize = 1000;
/// Topics share this many signals, so an append wakes few consumers of other topics.
const SIGNALS: u64 = 1021;

pub(crate) struct Ends {
    shared: Arc<Shared>,
    _follower: AbortOnDropHandle<()>,
}

struct Shared {
    meta: Meta,
    logs: Mutex<Logs>,
    signals: Box<[Notify]>,
}

#[derive(Default)]
struct Logs {
    bounds: HashMap<LogId, Bounds>,
    tails: Tails,
}

impl Ends {
    pub async fn start(meta: &Meta, pause: Duration) -> Result<Self, Error> {
        let signals = (0..SIGNALS).map(|_| Notify::new()).collect();
        let shared = Arc::new(Shared { meta: meta.clone(), logs: Mutex::default(), signals });
        let revision = shared.load().await?;
        Ok(Self { _follower: AbortOnDropHandle::new(tokio::spawn(shared.clone().follow(revision, pause))), shared })
    }

    pub fn get(&self, log: LogId) -> Option<Bounds> {
        self.shared.logs.lock().bounds.get(&log).copied()
    }

    /// If the offset is among those that have just been appended.
    pub fn locate(&self, log: LogId, from: u64) -> Option<Located> {
        let logs = self.shared.logs.lock();
        let bounds = *logs.bounds.get(&log).filter(|bounds| (bounds.wal_start()..bounds.end).contains(&from))?;
        Some(Located { bounds, spans: logs.tails.find(log, from, Instant::now())? })
    }

    pub async fn wait(&self, positions: &[(LogId, u64)]) {
        let signals: BTreeSet<usize> = positions.iter().map(|(log, _)| signal(*log)).collect();
        if signals.is_empty() {
            return std::future::pending().await;
        }
        loop {
            let changes: Vec<_> = signals.iter().map(|it| Box::pin(self.shared.signals[*it].notified())).collect();
            if self.has_any(positions) {
                return;
            }
            futures::future::select_all(changes).await;
        }
    }

    fn has_any(&self, positions: &[(LogId, u64)]) -> bool {
        let logs = self.shared.logs.lock();
        positions.iter().any(|(log, offset)| logs.bounds.get(log).is_some_and(|bounds| bounds.end > *offset))
    }
}

impl Shared {
    async fn follow(self: Arc<Self>, mut revision: Revision, pause: Duration) {
        // One that pauses serves no consumer.
        let hints = pause.is_zero().then_some(SPANS_PREFIX);
        loop {
            let mut watch = self.meta.watch_with_hints(LOGS_PREFIX, hints, revision);
            while let Some(Ok(page)) = watch.next().await {
                let changed: BTreeSet<usize> = {
                    let mut logs = self.logs.lock();
                    page.changes.iter().filter_map(|change| logs.apply(change)).map(signal).collect()
                };
                changed.into_iter().for_each(|it| self.signals[it].notify_waiters());
                if !pause.is_zero() && page.changes.len() < FULL_PAGE_CHANGES {
                    tokio::time::sleep(pause).await;
                }
            }
            revision = loop {
                match self.load().await {
                    Ok(revision) => break revision,
                    Err(cause) => tracing::warn!("cannot read the ends of the stream topics: {cause}"),
                }
                tokio::time::sleep(RETRY_INTERVAL).await;
            };
        }
    }

    async fn load(&self) -> Result<Revision, Error> {
        let (snapshot, mut logs) = (self.meta.read(vec![Range::prefix(LOGS_PREFIX)]).await?, Logs::default());
        for stored in snapshot.ranges.into_iter().flatten() {
            logs.apply(&Change::Put(stored));
        }
        *self.logs.lock() = logs;
        self.signals.iter().for_each(Notify::notify_waiters);
        Ok(snapshot.revision)
    }
}

impl Logs {
    /// Returns the log whose bounds have changed. A log's keys are only ever deleted together.
    fn apply(&mut self, change: &Change) -> Option<LogId> {
        if let (Change::Put(stored), Some((log, _))) = (change, LogId::of_key(SPANS_PREFIX, change.key())) {
            self.tails.add(log, Span::decode(stored).ok()?, Instant::now());
            return None;
        }
        let (log, part) = LogId::of_key(LOGS_PREFIX, change.key())?;
        match change {
            Change::Delete { .. } => {
                self.bounds.remove(&log);
                self.tails.forget(log);
            }
            Change::Put(stored) => {
                if let Err(cause) = self.bounds.entry(log).or_default().absorb(part, stored) {
                    tracing::error!("ignoring a change: {cause}");
                }
            }
        }
        Some(log)
    }
}

fn signal(log: LogId) -> usize {
    (log.topic % SIGNALS) as usize
}
