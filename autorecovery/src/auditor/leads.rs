//! What makes the auditor look at a ledger. At rest that is only changes to records, and the periodic full pass.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use geminga_ledger::{BOOKIE_PREFIX, Bookie, LEDGER_PREFIX};
use geminga_meta::{KeyValue, LeaseId, Mirror, Txn, trailing_number};
use geminga_model::{BookieId, LedgerId};
use geminga_rpc::bookie::{REGISTRATION_PREFIX, Registration};
use tokio::time::{Instant, sleep};

use super::Term;
use super::inbox::{Depth, MAX_FROM_NEWS, MAX_FROM_PASSES};
use crate::Error;
use crate::audit::{self, CONCURRENT_LEDGERS, members};
use crate::board::{self, HINT_KEY, Hint};
use crate::service::TICK;

/// A pass by entry rests this long after each batch, which holds it to about 2,500 ledgers a second.
const LISTING_PAUSE: Duration = Duration::from_millis(50);
/// How often members that did not answer are asked again, and bookies that can be forgotten are looked for.
const REVIEW_INTERVAL: Duration = Duration::from_secs(5);

/// Changes when a bookie may have lost entries: it has registered anew, or found damage.
type Incarnation = (Option<LeaseId>, u64);

fn incarnation(stored: &KeyValue) -> Result<(BookieId, Incarnation), geminga_meta::Error> {
    let registration: Registration = stored.decode()?;
    let id = BookieId::from_slice(&registration.id).map_err(|cause| stored.corrupt(cause))?;
    Ok((id, (stored.lease, registration.damaged_files)))
}

impl Term<'_> {
    pub(super) async fn gather_leads(&self) -> Result<Infallible, Error> {
        tokio::select! {
            biased;
            failed = self.follow_records() => failed,
            failed = self.follow_hints() => failed,
            failed = self.follow_bookies() => failed,
            failed = self.list_entries() => failed,
            failed = self.review() => failed,
        }
    }

    async fn follow_records(&self) -> Result<Infallible, Error> {
        loop {
            let revision = board::in_time(self.shared.meta.read(Vec::new())).await?.revision;
            let mut watch = self.shared.meta.watch(LEDGER_PREFIX, revision);
            self.pass_wanted.notify_one();
            self.records_changed.notify_one();
            while let Some(Ok(page)) = watch.next().await {
                for id in page.changes.iter().filter_map(|change| trailing_number(change.key())) {
                    self.records_changed.notify_one();
                    self.inbox.push(LedgerId(id), Depth::Record, MAX_FROM_NEWS).await;
                }
            }
            sleep(TICK).await;
        }
    }

    async fn follow_hints(&self) -> Result<Infallible, Error> {
        let hints = Mirror::<Hint>::start(&self.shared.meta, HINT_KEY, KeyValue::decode).await?;
        let mut changes = hints.changes();
        while changes.changed().await.is_ok() {
            for id in hints.read(|hints| hints.get(HINT_KEY).cloned()).unwrap_or_default().ledgers {
                self.inbox.push(LedgerId(id), Depth::Entries, MAX_FROM_PASSES).await;
            }
        }
        Err(Error::Unavailable("the hints are no longer followed".into()))
    }

    /// Judges every record again when a bookie has changed. That asks nothing of the bookies.
    async fn follow_bookies(&self) -> Result<Infallible, Error> {
        let mut panels = self.shared.panel.subscribe();
        loop {
            tokio::select! {
                biased;
                () = self.pass_wanted.notified() => {}
                _ = panels.changed() => {}
            }
            let panel = panels.borrow_and_update().clone();
            self.backlog.lock().forgive(Instant::now());
            let known = self.backlog.lock().ledgers(|_| true);
            for &id in &known {
                self.inbox.push(id, Depth::Record, MAX_FROM_PASSES).await;
            }
            let mut records = pin!(audit::records(&self.shared.meta));
            while let Some((id, record)) = records.try_next().await? {
                if known.binary_search(&id).is_err() && record.is_ok_and(|record| panel.suspects(id, &record)) {
                    self.inbox.push(id, Depth::Record, MAX_FROM_PASSES).await;
                }
            }
            sleep(TICK).await;
        }
    }

    /// Compares entries: of every ledger at the start of a term and at the interval, and in between of the ledgers of
    /// a bookie that may have lost some.
    async fn list_entries(&self) -> Result<Infallible, Error> {
        let bookies = Mirror::start(&self.shared.meta, REGISTRATION_PREFIX, incarnation).await?;
        let (mut seen, mut last_full) = (BTreeMap::new(), None::<Instant>);
        loop {
            let reachable = self.shared.ledgers.bookies().into_iter().filter(|it| it.reachable).map(|it| it.id);
            let reachable: BTreeSet<_> = reachable.collect();
            let now: BTreeMap<_, _> =
                bookies.read(|all| all.values().filter(|(id, _)| reachable.contains(id)).copied().collect());
            let doubted: BTreeSet<_> = now.keys().filter(|id| seen.get(*id) != now.get(*id)).copied().collect();
            seen = now;
            let interval = Duration::from_millis(self.shared.settings().audit_interval_ms);
            if last_full.is_none_or(|last| last.elapsed() >= interval) {
                self.list(|_| true).await?;
                self.shared.metrics.full_audits.inc();
                last_full = Some(Instant::now());
            } else if !doubted.is_empty() {
                self.list(|members| !members.is_disjoint(&doubted)).await?;
            }
            sleep(TICK).await;
        }
    }

    async fn list(&self, wanted: impl Fn(&BTreeSet<BookieId>) -> bool) -> Result<(), Error> {
        let (mut records, mut count) = (pin!(audit::records(&self.shared.meta)), 0_usize);
        while let Some((id, record)) = records.try_next().await? {
            if record.is_err() || record.is_ok_and(|record| wanted(&members(&record))) {
                self.inbox.push(id, Depth::Entries, MAX_FROM_PASSES).await;
                count += 1;
                if count.is_multiple_of(CONCURRENT_LEDGERS) {
                    sleep(LISTING_PAUSE).await;
                }
            }
        }
        Ok(())
    }

    async fn review(&self) -> Result<Infallible, Error> {
        loop {
            sleep(REVIEW_INTERVAL).await;
            let unverified = self.backlog.lock().ledgers(|verdict| verdict.unverified);
            for id in unverified {
                self.inbox.push(id, Depth::Entries, MAX_FROM_PASSES).await;
            }
            self.forget_bookies().await?;
        }
    }

    /// Forgets the lost bookies that no ledger names, if they were decommissioned or have a successor of the same
    /// name. Any other is still expected back: it shows as down, and its zone is one that ledgers should be in.
    async fn forget_bookies(&self) -> Result<(), Error> {
        let panel = self.shared.panel.borrow().clone();
        let is_replaced = |lost: &Bookie| panel.bookies.values().any(|it| it.reachable && it.name == lost.name);
        let mut gone: Vec<_> = panel.lost.iter().filter_map(|id| panel.bookies.get(id)).collect();
        gone.retain(|it| (it.draining || is_replaced(it)) && !self.backlog.lock().leans_on(it.id));
        let mut records = pin!(audit::records(&self.shared.meta));
        while !gone.is_empty()
            && let Some((_, record)) = records.try_next().await?
        {
            let named = record.map(|record| members(&record));
            gone.retain(|bookie| named.as_ref().is_ok_and(|named| !named.contains(&bookie.id)));
        }
        for Bookie { id, name, .. } in gone {
            let txn = Txn::new().if_absent(format!("{REGISTRATION_PREFIX}{id}")).delete(format!("{BOOKIE_PREFIX}{id}"));
            if board::commit(&self.shared.meta, txn).await? {
                tracing::info!("bookie {name} ({id}) is forgotten: it is gone, and no ledger names it");
            }
        }
        Ok(())
    }
}
