//! Counts, for each zone, the ledgers that would not survive its loss. It reads the records, and asks no bookie.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use futures::TryStreamExt;
use geminga_ledger::Member;
use tokio::time::{Instant, sleep};

use super::Term;
use crate::Error;
use crate::audit::{self, Panel};

/// After a count it rests for this long at least, and for so many times as long as that took.
const MIN_REST: Duration = Duration::from_secs(10);
const REST_FACTOR: u32 = 20;
/// A change among the bookies cuts the rest short. This is for the changes that come with it.
const SETTLING: Duration = Duration::from_secs(1);

impl Term<'_> {
    pub(super) async fn follow_exposure(&self) -> Result<Infallible, Error> {
        let mut panels = self.shared.panel.subscribe();
        loop {
            sleep(SETTLING).await;
            let (began, panel) = (Instant::now(), panels.borrow_and_update().clone());
            self.shared.metrics.at_risk.show(self.exposure(&panel).await?);
            let rested = async {
                sleep(MIN_REST.max(began.elapsed() * REST_FACTOR)).await;
                self.records_changed.notified().await;
            };
            tokio::select! {
                biased;
                _ = panels.changed() => {}
                () = rested => {}
            }
        }
    }

    /// Bookies that are absent count as lost already.
    async fn exposure(&self, panel: &Panel) -> Result<BTreeMap<String, i64>, Error> {
        let kind = self.shared.fault_domain;
        let zones: BTreeMap<_, _> = panel.bookies.values().map(|it| (it.id, it.location.domain(kind))).collect();
        let mut counts: BTreeMap<_, _> = zones.values().map(|zone| (zone.clone(), 0)).collect();
        let mut records = pin!(audit::records(&self.shared.meta));
        while let Some((_, record)) = records.try_next().await? {
            let Ok(record) = record else { continue };
            for (zone, count) in &mut counts {
                let left = panel.strict.survival(&record, |member: &Member| zones.get(&member.id) == Some(zone));
                *count += i64::from(!left.data || !left.recoverable);
            }
        }
        Ok(counts)
    }
}
