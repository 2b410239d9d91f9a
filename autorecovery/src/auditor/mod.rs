//! The auditor: it keeps the faulty ledgers, and only those, in memory, and hands them to the workers.
//!
//! Whatever suggests a look at a ledger puts it in the inbox. One loop examines them, so verdicts never cross.

mod backlog;
mod exposure;
mod inbox;
mod leads;

use std::convert::Infallible;
use std::time::Duration;

use futures::future::try_join_all;
use geminga_ledger::{Record, ledger_key};
use geminga_meta::{KeyValue, LeaseId, Mirror, Range, Txn, trailing_number};
use geminga_model::LedgerId;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

pub(crate) use backlog::Totals;
use backlog::{Backlog, Conditions};
use inbox::{Depth, Inbox};

use crate::Error;
use crate::audit::{self, CONCURRENT_LEDGERS, Panel, Verdict};
use crate::board::{self, AUDITOR_KEY, Bulletin, encode_ids, task_key};
use crate::service::{Shared, TICK};

/// How often the gauges and the bulletin are brought up to date.
const PUBLISH_INTERVAL: Duration = Duration::from_secs(1);

/// One node's time as the auditor. It lasts as long as that node's lease, and so do its tasks.
struct Term<'a> {
    shared: &'a Shared,
    lease: LeaseId,
    backlog: Mutex<Backlog>,
    inbox: Inbox,
    /// Asks for a pass over the records.
    pass_wanted: Notify,
    records_changed: Notify,
}

/// Waits until there is no auditor, and then is the auditor.
pub(crate) async fn stand(shared: &Shared, lease: LeaseId) -> Result<Infallible, Error> {
    let office = Mirror::start(&shared.meta, AUDITOR_KEY, |_| Ok(())).await?;
    let bulletin = Bulletin { auditor: shared.config.name.clone(), ..Bulletin::default() };
    let claim = Txn::new().if_absent(AUDITOR_KEY).put_leased(AUDITOR_KEY, bulletin.encode_to_vec(), lease);
    while !(office.read(|keys| keys.is_empty()) && board::commit(&shared.meta, claim.clone()).await?) {
        sleep(TICK).await;
    }
    drop(office);
    tracing::info!("this node is the auditor");
    let (backlog, inbox, pass_wanted, records_changed) = Default::default();
    let term = Term { shared, lease, backlog, inbox, pass_wanted, records_changed };
    tokio::select! {
        biased;
        failed = term.dispatch() => failed,
        failed = term.publish(bulletin) => failed,
        failed = term.examine() => failed,
        failed = term.gather_leads() => failed,
        failed = term.follow_exposure() => failed,
    }
}

impl Term<'_> {
    async fn examine(&self) -> Result<Infallible, Error> {
        loop {
            let batch = self.inbox.take(CONCURRENT_LEDGERS).await;
            let mut panels = self.shared.panel.subscribe();
            let panel = panels.borrow_and_update().clone();
            let keys = batch.iter().map(|&(id, _)| Range::key(ledger_key(id))).collect();
            let found = board::in_time(self.shared.meta.read(keys)).await?.ranges;
            let each = batch.iter().zip(&found).map(async |(&(id, depth), found)| {
                let verdict = self.judge(&panel, id, found.first(), depth).await?;
                let is_repaired = self.backlog.lock().record(id, verdict, Instant::now());
                self.shared.metrics.repaired.inc_by(is_repaired.into());
                Ok::<_, Error>(())
            });
            try_join_all(each).await?;
            if panels.has_changed().unwrap_or(false) {
                batch.iter().for_each(|&(id, _)| self.inbox.push_now(id, Depth::Record));
            }
        }
    }

    async fn judge(
        &self,
        panel: &Panel,
        id: LedgerId,
        stored: Option<&KeyValue>,
        depth: Depth,
    ) -> Result<Option<Verdict>, Error> {
        let decoded = stored.map(Record::decode).transpose();
        let Ok(Some(record)) = decoded.inspect_err(|cause| tracing::error!("cannot audit ledger {id}: {cause}")) else {
            return Ok(None);
        };
        if depth == Depth::Record && !record.incomplete && !self.backlog.lock().needs_listing(id) {
            return Ok(Some(panel.verdict(id, &record, None)));
        }
        let inspected = audit::inspect(&self.shared.meta, &self.shared.ledgers, id, record).await?;
        Ok(inspected.map(|(record, holdings)| panel.verdict(id, &record, Some(&holdings))))
    }

    async fn dispatch(&self) -> Result<Infallible, Error> {
        let mut changes = self.shared.tasks.changes();
        loop {
            let txn = self.next_orders();
            if !txn.ops.is_empty() {
                self.commit(txn).await?;
            }
            let _ = timeout(TICK, changes.changed()).await;
        }
    }

    fn next_orders(&self) -> Txn {
        let (conditions, now, backlog) = (self.conditions(), Instant::now(), &mut *self.backlog.lock());
        let mut ended: Vec<_> = self.shared.tasks.read(|tasks| {
            let reports = tasks.values().map(|posted| &posted.task).filter(|task| task.done);
            reports.filter(|task| backlog.finish(task, now)).map(|task| LedgerId(task.ledger)).collect()
        });
        // A worker's word repairs nothing: the bookies must list the entries.
        ended.iter().for_each(|&id| self.inbox.push_now(id, Depth::Entries));
        ended.extend(backlog.withdraw(&conditions));
        let txn = ended.into_iter().fold(Txn::new(), |txn, id| txn.delete(task_key(id)));
        let tasks = backlog.assign(&conditions, now).into_iter();
        tasks.fold(txn, |txn, task| txn.put_leased(task_key(LedgerId(task.ledger)), task.encode_to_vec(), self.lease))
    }

    fn conditions(&self) -> Conditions {
        let (settings, panel) = (self.shared.settings(), self.shared.panel.borrow().clone());
        Conditions {
            repair: settings.repair,
            delay: settings.delay(),
            lost: panel.lost.clone(),
            draining: panel.bookies.values().filter(|bookie| bookie.draining).map(|bookie| bookie.id).collect(),
            workers: self.shared.nodes.read(|nodes| {
                nodes.iter().filter_map(|(key, node)| Some((trailing_number(key)?, node.reachable.len()))).collect()
            }),
        }
    }

    async fn publish(&self, mut told: Bulletin) -> Result<Infallible, Error> {
        let (metrics, mut shown) = (&self.shared.metrics, Totals::default());
        metrics.auditor.set(1);
        loop {
            let panel = self.shared.panel.borrow().clone();
            let (totals, failures) = {
                let mut backlog = self.backlog.lock();
                if backlog.take_overflow() {
                    self.pass_wanted.notify_one();
                }
                (backlog.totals(), backlog.failures())
            };
            metrics.show(totals);
            metrics.lost_bookies.set(panel.lost.len() as i64);
            metrics.show_bookies(self.shared.fault_domain, panel.bookies.values());
            match (shown.short + shown.misplaced, totals.short + totals.misplaced) {
                (0, 1..) => tracing::info!("some ledgers are under-replicated or misplaced; see `geminga status`"),
                (1.., 0) => tracing::info!("no ledger is under-replicated or misplaced"),
                _ => {}
            }
            shown = totals;
            let bulletin = Bulletin { lost: encode_ids(&panel.lost), failures, ..told.clone() };
            if bulletin != told {
                let known = board::decode_ids(&told.lost);
                for bookie in panel.lost.difference(&known).filter_map(|id| panel.bookies.get(id)) {
                    tracing::warn!("bookie {} has been absent for the whole delay, and counts as lost", bookie.name);
                }
                if let Some(new) = bulletin.failures.iter().find(|failure| !told.failures.contains(failure)) {
                    tracing::warn!("cannot repair ledger {} yet: {}", new.ledger, new.cause);
                }
                self.commit(Txn::new().put_leased(AUDITOR_KEY, bulletin.encode_to_vec(), self.lease)).await?;
                told = bulletin;
            }
            sleep(PUBLISH_INTERVAL).await;
        }
    }

    /// Commits only while this term lasts.
    async fn commit(&self, txn: Txn) -> Result<(), Error> {
        let is_ours = board::commit(&self.shared.meta, txn.if_exists(board::node_key(self.lease))).await?;
        if is_ours { Ok(()) } else { Err(Error::Unavailable("its registration has ended".into())) }
    }
}

impl Drop for Term<'_> {
    fn drop(&mut self) {
        let metrics = &self.shared.metrics;
        metrics.show(Totals::default());
        metrics.auditor.set(0);
        metrics.lost_bookies.set(0);
        metrics.show_bookies(self.shared.fault_domain, []);
        metrics.at_risk.show(Default::default());
    }
}
