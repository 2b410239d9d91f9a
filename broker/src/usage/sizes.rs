//! What every topic of the cluster holds, loaded or not. Its owner keeps one key up to date, and every broker mirrors all.
//!
//! Nothing orders these writes. A wrong size is put right when its topic is next loaded, as the sweep does after a takeover.

use std::collections::BTreeMap;

use geminga_meta::{Error, KeyValue, Meta, Mirror, Txn};
use geminga_model::{NamespaceName, TopicName};
use geminga_topic::{Meter, keys};
use parking_lot::Mutex;

use crate::migration::Migrations;

/// Followed by the key that lists the topic. One that holds nothing has none.
const PREFIX: &str = "sizes/";
const KEYS_PER_COMMIT: usize = 500;
/// A busy topic's size can wait while it is within this part of what was saved, or within so many bytes.
const TOLERANCE: u64 = 16;
const MIN_TOLERANCE_BYTES: u64 = 64 << 10;

pub(crate) struct Sizes {
    meta: Meta,
    saved: Mirror<u64>,
    unsaved: Mutex<BTreeMap<String, u64>>,
}

impl Sizes {
    pub async fn start(meta: &Meta) -> Result<Self, Error> {
        let decode = |stored: &KeyValue| stored.counter().ok_or_else(|| stored.corrupt("it is not a number"));
        Ok(Self { meta: meta.clone(), saved: Mirror::start(meta, PREFIX, decode).await?, unsaved: Mutex::default() })
    }

    pub fn of_tenant(&self, tenant: &str) -> u64 {
        let prefix = format!("{PREFIX}{}{tenant}/", keys::LISTING_PREFIX);
        self.saved.read(|all| {
            all.range(prefix.clone()..).take_while(|(key, _)| key.starts_with(&prefix)).map(|(_, bytes)| bytes).sum()
        })
    }

    pub(super) fn by_namespace(&self) -> Vec<(NamespaceName, u64)> {
        self.saved.read(|all| {
            let mut sums = BTreeMap::<_, u64>::new();
            for (key, bytes) in all {
                let mut parts = key.split('/').skip(2);
                *sums.entry(parts.next().zip(parts.next())).or_default() += bytes;
            }
            sums.into_iter().filter_map(|(it, bytes)| Some((NamespaceName::new(it?.0, it?.1).ok()?, bytes))).collect()
        })
    }

    pub(super) fn note(&self, topic: &TopicName, meter: &Meter, is_exact: bool) {
        let (key, mut unsaved) = (format!("{PREFIX}{}", keys::record(topic)), self.unsaved.lock());
        let Some(bytes) = meter.stored_bytes() else { return };
        let known = unsaved.get(&key).copied().or_else(|| self.saved.read(|all| all.get(&key).copied())).unwrap_or(0);
        if bytes.abs_diff(known) > if is_exact { 0 } else { tolerance_bytes(known) } {
            unsaved.insert(key, bytes);
        }
    }

    /// Safe to cancel.
    pub(super) async fn save(&self) {
        let changes: Vec<_> = self.unsaved.lock().clone().into_iter().collect();
        for batch in changes.chunks(KEYS_PER_COMMIT) {
            let txn = batch.iter().fold(Txn::new(), |txn, (key, bytes)| match bytes {
                0 => txn.delete(key),
                bytes => txn.put(key, bytes.to_be_bytes().to_vec()),
            });
            if let Err(cause) = self.meta.commit(txn).await {
                return tracing::warn!("the sizes of topics are not saved yet: {cause}");
            }
            // Until the mirror has them, a size that changes back would seem not to have changed.
            self.saved.catch_up().await;
            let mut unsaved = self.unsaved.lock();
            for (key, bytes) in batch {
                if unsaved.get(key) == Some(bytes) {
                    unsaved.remove(key);
                }
            }
        }
    }

    /// Deletes the sizes of topics that have been deleted, or have moved to another cluster.
    pub(super) async fn forget_absent(&self, migrations: &Migrations) {
        let is_absent = |key: &&String| !migrations.is_here(&key[PREFIX.len()..]);
        let absent: Vec<_> = self.saved.read(|all| all.keys().filter(is_absent).cloned().collect());
        for batch in absent.chunks(KEYS_PER_COMMIT) {
            // A topic may be newer than this broker's list of them.
            migrations.listing.catch_up().await;
            _ = self.meta.commit(batch.iter().filter(is_absent).fold(Txn::new(), Txn::delete)).await;
            self.saved.catch_up().await;
        }
    }
}

fn tolerance_bytes(saved_bytes: u64) -> u64 {
    if saved_bytes == 0 { 0 } else { MIN_TOLERANCE_BYTES.max(saved_bytes / TOLERANCE) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_first_size_is_saved_at_once_and_a_later_one_when_it_has_changed_much() {
        assert_eq!([0, 1, 1 << 20, 1 << 30].map(super::tolerance_bytes), [0, 64 << 10, 64 << 10, 64 << 20]);
    }
}
