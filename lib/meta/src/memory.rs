//! The metastore's twin: the same state machine in one process, for tests and the simulator.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::logs::{Append, Verdict};
use crate::state::{History, State, Summary};
use crate::{Changes, Error, KeyValue, LeaseId, MetaStore, Outcome, Range, Revision, Snapshot, Txn, Watch};

/// Deterministic, answers at once, and runs no task. Leases end on tokio's time. Clones share one store.
#[derive(Clone)]
pub struct Memory(Arc<Shared>);

struct Shared {
    store: Mutex<Store>,
    changed: Notify,
}

struct Store {
    state: State<BTreeMap<String, KeyValue>>,
    deadlines: BTreeMap<LeaseId, Instant>,
}

impl Default for Memory {
    fn default() -> Self {
        Self::new()
    }
}

impl Memory {
    pub fn new() -> Self {
        let store = Store { state: State::new(BTreeMap::new(), Summary::default()), deadlines: BTreeMap::new() };
        Self(Arc::new(Shared { store: Mutex::new(store), changed: Notify::new() }))
    }

    /// Forgets all history, so that a watch that is behind gets [`Error::Compacted`].
    pub fn compact(&self) {
        let store = self.store();
        *store.state.history().write() = History::starting_after(store.state.summary().revision);
    }

    /// The store, without the leases whose time is up.
    fn store(&self) -> MutexGuard<'_, Store> {
        let (mut store, now) = (self.0.store.lock(), Instant::now());
        while let Some((lease, _)) = store.next_to_end().filter(|&(_, deadline)| deadline <= now) {
            store.end(lease);
            self.0.changed.notify_waiters();
        }
        store
    }

    /// The next page of a watch, and whether it reaches the present. With `must_report`, that one may be empty.
    async fn page(
        &self,
        prefix: &str,
        hints: Option<&str>,
        mut after: Revision,
        mut must_report: bool,
    ) -> Result<(Changes, bool), Error> {
        loop {
            let changed = self.0.changed.notified();
            let (page, current, next_to_end) = {
                let store = self.store();
                let page = store.state.history().read().after_with_hints(prefix, hints, after)?;
                (page, store.state.summary().revision, store.next_to_end())
            };
            if !page.changes.is_empty() || (must_report && page.revision > after) {
                let reached = page.revision == current;
                return Ok((page, reached));
            }
            (after, must_report) = (page.revision, false);
            match next_to_end {
                Some((_, deadline)) => drop(tokio::time::timeout_at(deadline, changed).await),
                None => changed.await,
            }
        }
    }
}

impl Store {
    fn next_to_end(&self) -> Option<(LeaseId, Instant)> {
        self.deadlines.iter().map(|(&lease, &deadline)| (lease, deadline)).min_by_key(|&(_, deadline)| deadline)
    }

    fn renew(&mut self, lease: LeaseId) -> Result<(), Error> {
        let ttl = self.state.summary().leases.get(&lease).ok_or(Error::LeaseEnded)?;
        self.deadlines.insert(lease, Instant::now() + *ttl);
        Ok(())
    }

    fn end(&mut self, lease: LeaseId) {
        self.deadlines.remove(&lease);
        let Ok(()) = self.state.revoke(lease);
    }
}

#[async_trait]
impl MetaStore for Memory {
    async fn read(&self, ranges: Vec<Range>) -> Result<Snapshot, Error> {
        let Ok(answer) = self.store().state.read(&ranges);
        answer
    }

    async fn commit(&self, txn: Txn) -> Result<Outcome, Error> {
        let Ok(answer) = self.store().state.commit(txn);
        self.0.changed.notify_waiters();
        answer
    }

    async fn append(&self, append: Append) -> Result<Vec<Verdict>, Error> {
        let Ok(answer) = self.store().state.append(append);
        self.0.changed.notify_waiters();
        answer
    }

    fn watch(&self, prefix: &str, after: Revision) -> Watch {
        self.watch_with_hints(prefix, None, after)
    }

    fn watch_with_hints(&self, prefix: &str, hints: Option<&str>, after: Revision) -> Watch {
        let start = Some((self.clone(), (prefix.to_owned(), hints.map(str::to_owned)), after, true));
        futures::stream::unfold(start, async |position| {
            let (memory, wanted, after, must_report) = position?;
            Some(match memory.page(&wanted.0, wanted.1.as_deref(), after, must_report).await {
                Ok((page, reached)) => {
                    let next = (memory, wanted, page.revision, must_report && !reached);
                    (Ok(page), Some(next))
                }
                Err(error) => (Err(error), None),
            })
        })
        .fuse()
        .boxed()
    }

    async fn grant(&self, ttl: Duration) -> Result<LeaseId, Error> {
        let mut store = self.store();
        let lease = store.state.grant(ttl)?;
        store.renew(lease).map(|()| lease)
    }

    async fn keep_alive(&self, lease: LeaseId) -> Result<(), Error> {
        self.store().renew(lease)
    }

    async fn revoke(&self, lease: LeaseId) -> Result<(), Error> {
        self.store().end(lease);
        self.0.changed.notify_waiters();
        Ok(())
    }
}
