//! Does the tasks that the auditor has given this node, and drops those that it takes back.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;

use geminga_ledger::{Bucket, Copied, Error as LedgerError, Pace};
use geminga_meta::{KeyValue, LeaseId, Op, Txn, Version};
use geminga_model::LedgerId;
use prost::Message;
use tokio_util::task::AbortOnDropHandle;

use crate::Error;
use crate::audit::{Holdings, Panel};
use crate::board::{Task, decode_ids, task_key};
use crate::service::Shared;

/// The least that a ledger counts for against the rate, since even an empty one costs commits and syncs.
const MIN_LEDGER_BYTES: u64 = 16 << 10;

/// A task as the metastore has it.
#[derive(Clone)]
pub(crate) struct Posted {
    pub task: Task,
    version: Version,
    lease: Option<LeaseId>,
}

impl Posted {
    pub fn decode(stored: &KeyValue) -> Result<Self, geminga_meta::Error> {
        Ok(Self { task: stored.decode()?, version: stored.version, lease: stored.lease })
    }
}

struct Worker {
    shared: Arc<Shared>,
    bucket: Bucket,
}

pub(crate) async fn work(shared: &Arc<Shared>, lease: LeaseId) -> Result<Infallible, Error> {
    let worker = Arc::new(Worker { shared: shared.clone(), bucket: Bucket::default() });
    let (mut running, mut changes) = (BTreeMap::new(), shared.tasks.changes());
    loop {
        let mut earlier = std::mem::take(&mut running);
        shared.tasks.read(|tasks| {
            for posted in tasks.values().filter(|it| it.task.worker == lease.0 && !it.task.done) {
                let key = (posted.task.ledger, posted.version);
                let start = || AbortOnDropHandle::new(tokio::spawn(worker.clone().perform(posted.clone())));
                running.insert(key, earlier.remove(&key).unwrap_or_else(start));
            }
        });
        drop(earlier);
        changes.changed().await.map_err(|_| Error::Unavailable("the tasks are no longer followed".into()))?;
    }
}

impl Worker {
    async fn perform(self: Arc<Self>, Posted { task, version, lease }: Posted) {
        let (id, mut copied_bytes) = (LedgerId(task.ledger), 0);
        let failure = match self.repair(id, &task, &mut copied_bytes).await {
            Ok(()) | Err(LedgerError::NotFound) => None,
            Err(cause) => {
                tracing::debug!("cannot repair ledger {id}: {cause}");
                self.shared.metrics.failures.inc();
                Some(cause.to_string())
            }
        };
        self.bucket.take(MIN_LEDGER_BYTES.saturating_sub(copied_bytes) as usize, || self.share()).await;
        let (key, value) = (task_key(id), Task { done: true, failure, ..task }.encode_to_vec().into());
        let report = Txn::new().if_version(&key, version).then(Op::Put { key, value, lease });
        // Any other outcome means that the task is gone, or its auditor.
        while self.shared.meta.commit(report.clone()).await == Err(geminga_meta::Error::Unknown) {}
    }

    /// Judges the ledger afresh, so a task that is out of date does nothing.
    async fn repair(&self, id: LedgerId, task: &Task, copied_bytes: &mut u64) -> Result<(), LedgerError> {
        let Shared { ledgers, fault_domain, metrics, .. } = &*self.shared;
        let panel = || Panel::new(*fault_domain, ledgers.bookies(), &decode_ids(&task.lost));
        if task.fence {
            let record = ledgers.record(id).await?;
            let holdings = Holdings::list(ledgers, id, &record).await;
            // A writer that has moved on meanwhile makes what was listed look like holes.
            if panel().verdict(id, &record, Some(&holdings)).fence.is_some() && ledgers.record(id).await? == record {
                tracing::info!("closing ledger {id} of {}, whose open fragment needs repair", record.owner);
                ledgers.recover(id, &Txn::new()).await?;
                metrics.fenced.inc();
            }
        }
        let mut count = |copied: Copied| {
            *copied_bytes += copied.bytes;
            // The copier reads an entry anew for each copy that it makes.
            metrics.entries_read.inc_by(copied.entries);
            metrics.entries_written.inc_by(copied.entries);
        };
        let moved = ledgers.relocate(id, &panel().patient, self).await.map(&mut count);
        if task.fill || task.fence {
            count(ledgers.fill(id, self).await?);
        }
        moved
    }

    /// The cluster's rate is divided among the nodes that have tasks.
    fn share(&self) -> f64 {
        let busy = self.shared.tasks.read(|tasks| {
            tasks.values().filter(|it| !it.task.done).map(|it| it.task.worker).collect::<BTreeSet<_>>().len()
        });
        self.shared.settings().bytes_per_second as f64 / busy.max(1) as f64
    }
}

impl Pace for Worker {
    async fn admit(&self, bytes: usize) {
        self.bucket.take(bytes, || self.share()).await;
        self.shared.metrics.copied_bytes.inc_by(bytes as u64);
    }
}
