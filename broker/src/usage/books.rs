//! Adds this broker's counts to the records that all brokers share, each exactly once.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::StreamExt;
use geminga_admin::usage::{HOURS_PER_DAY, Hour, Traffic, keys};
use geminga_meta::{Error, KeyValue, Meta, Outcome, Range, Txn};
use geminga_model::NamespaceName;
use geminga_topic::wall_clock_ms;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::Notify;

use super::record::{Counts, Day, Mark};
use crate::catalog::records::tenant_key;

const CONCURRENT_SAVES: usize = 64;
/// A tenant's deletion reaches this many days beyond those that should have records, for clocks that are wrong.
const SPARE_DAYS: u64 = 7;

/// A namespace, and a day.
type Page = (NamespaceName, u64);
type Hours = BTreeMap<u64, Counts>;

pub(super) struct Books {
    meta: Meta,
    cluster: String,
    state: Mutex<State>,
    /// There is something to save.
    pub due: Notify,
}

struct State {
    last: Mark,
    counted: BTreeMap<Page, Hours>,
    /// These may be in their records already, so they stay as they are until that is known.
    saving: BTreeMap<Page, (Mark, Arc<Hours>)>,
}

impl State {
    fn counts(&mut self, namespace: &NamespaceName, hour: Hour) -> &mut Counts {
        self.counted.entry((namespace.clone(), hour.day())).or_default().entry(hour.0 % HOURS_PER_DAY).or_default()
    }
}

impl Books {
    pub fn new(meta: Meta, cluster: &str) -> Self {
        let last = Mark { writer: rand::random(), number: 0 };
        let state = State { last, counted: BTreeMap::new(), saving: BTreeMap::new() };
        Self { meta, cluster: cluster.to_owned(), state: Mutex::new(state), due: Notify::new() }
    }

    /// `take` runs under the lock, so that a last save finds the counts either in their meter or here.
    pub fn count(&self, namespace: &NamespaceName, hour: Hour, take: impl FnOnce() -> Traffic) -> Traffic {
        let mut state = self.state.lock();
        let traffic = take();
        if traffic != Traffic::default() {
            state.counts(namespace, hour).add(traffic, 0);
        }
        traffic
    }

    pub fn hold(&self, namespace: &NamespaceName, hour: Hour, storage_bytes: u64) {
        self.state.lock().counts(namespace, hour).add(Traffic::default(), storage_bytes);
    }

    /// Safe to cancel. What is not saved is tried again by the next call.
    pub async fn save(&self) {
        let additions = {
            let State { last, counted, saving } = &mut *self.state.lock();
            last.number += 1;
            for (page, hours) in std::mem::take(counted) {
                match saving.contains_key(&page) {
                    true => drop(counted.insert(page, hours)),
                    false => drop(saving.insert(page, (*last, Arc::new(hours)))),
                }
            }
            saving.clone()
        };
        let save = |(page, (mark, hours)): (Page, (Mark, Arc<Hours>))| async move {
            match self.add(&page, mark, &hours).await {
                Ok(()) => drop(self.state.lock().saving.remove(&page)),
                Err(cause) => tracing::warn!("the usage of {} is not saved yet: {cause}", page.0),
            }
        };
        futures::stream::iter(additions).for_each_concurrent(CONCURRENT_SAVES, save).await;
    }

    /// The counts of a tenant that has been deleted are dropped.
    async fn add(&self, (namespace, day): &Page, mark: Mark, hours: &Hours) -> Result<(), Error> {
        let key = keys::record(*day, namespace);
        loop {
            let stored = self.meta.get(&key).await?;
            let mut record: Day = stored.as_ref().map(KeyValue::decode).transpose()?.unwrap_or_default();
            if !record.add(mark, hours) {
                return Ok(());
            }
            record.cluster.clone_from(&self.cluster);
            let txn = Txn::new().if_version(&key, stored.map_or(0, |stored| stored.version));
            let txn = txn.if_exists(tenant_key(namespace.tenant())).put(&key, record.encode_to_vec());
            if !matches!(self.meta.commit(txn).await?, Outcome::Conflict { condition: 0, .. }) {
                return Ok(());
            }
        }
    }

    /// Deletes the oldest day, if it is before `first_kept`. One at a time, so that a wrong clock does little harm.
    pub async fn expire_a_day(&self, first_kept: u64) {
        let oldest = self.meta.scan(Range::prefix(keys::PREFIX).keys_only().limit(1)).await.unwrap_or_default();
        if let Some((day, _)) = oldest.first().and_then(|it| keys::parse(&it.key)).filter(|it| it.0 < first_kept) {
            _ = self.meta.commit(Txn::new().delete_prefix(keys::day_prefix(day))).await;
        }
    }
}

/// Adds the deletion of a tenant's usage, which a later tenant of that name must not see.
pub(crate) fn forget_tenant(txn: Txn, tenant: &str) -> Txn {
    let first = super::first_hour_kept().day().saturating_sub(SPARE_DAYS);
    let days = first..=Hour::holding(wall_clock_ms()).day() + SPARE_DAYS;
    days.fold(txn, |txn, day| txn.delete_prefix(keys::tenant_prefix(day, tenant)))
}

#[cfg(test)]
#[path = "books_tests.rs"]
mod tests;
