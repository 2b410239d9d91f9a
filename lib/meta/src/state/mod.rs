//! The state machine behind both the real metastore and its twin. It reads no clock: its owner ends leases.
//!
//! Methods return two layers. The outer error is a fault of the storage, and the inner one is the caller's answer.

mod append;
mod history;
mod keys;
mod sequences;
mod write;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

pub use history::{History, MAX_HISTORY_BYTES};
pub use keys::Keys;
use parking_lot::RwLock;
use write::Write;

use crate::limits::{check_ranges, check_ttl};
use crate::{
    Committed, Condition, Error, KeyValue, LeaseId, MAX_LEASES, MAX_READ_BYTES, Op, Outcome, Range, Revision, Snapshot,
    Txn,
};

/// Everything in a [`State`] but its keys.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub revision: Revision,
    /// The id of the last lease that was granted.
    pub last_lease: u64,
    /// The leases that have not ended, each with its time to live.
    pub leases: BTreeMap<LeaseId, Duration>,
}

pub struct State<K> {
    keys: K,
    summary: Summary,
    leased: BTreeSet<(LeaseId, String)>,
    history: Arc<RwLock<History>>,
}

impl<K: Keys> State<K> {
    /// Starts with no keys, whatever `summary` says: [`State::load`] brings them. `keys` must be empty.
    pub fn new(keys: K, summary: Summary) -> Self {
        let history = Arc::new(RwLock::new(History::starting_after(summary.revision)));
        Self { keys, summary, leased: BTreeSet::new(), history }
    }

    /// As [`State::new`], for those who hold the history too.
    pub fn reset(&mut self, keys: K, summary: Summary) {
        *self.history.write() = History::starting_after(summary.revision);
        *self = Self { keys, summary, leased: BTreeSet::new(), history: self.history.clone() };
    }

    /// Adds a key from a snapshot, as it was.
    pub fn load(&mut self, stored: KeyValue) -> Result<(), K::Fault> {
        if let Some(lease) = stored.lease {
            self.leased.insert((lease, stored.key.clone()));
        }
        self.keys.put(stored).map(drop)
    }

    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// For the storage's own upkeep. What the keys are must not change.
    pub fn keys_mut(&mut self) -> &mut K {
        &mut self.keys
    }

    /// Shared, so that other threads can serve watches.
    pub fn history(&self) -> &Arc<RwLock<History>> {
        &self.history
    }

    pub fn read(&self, ranges: &[Range]) -> Result<Result<Snapshot, Error>, K::Fault> {
        if let Err(refusal) = check_ranges(ranges) {
            return Ok(Err(refusal));
        }
        let (mut lists, mut bytes) = (Vec::with_capacity(ranges.len()), 0);
        for range in ranges {
            let mut list = Vec::new();
            let limit = if range.limit == 0 { usize::MAX } else { range.limit as usize };
            for stored in self.keys.starting_at(&range.start).take(limit) {
                let stored = stored?;
                if stored.key >= range.end {
                    break;
                }
                let stored = if range.keys_only { stored.without_value() } else { stored };
                bytes += stored.bytes();
                if bytes > MAX_READ_BYTES {
                    let cause = format!("the answer is over {MAX_READ_BYTES} bytes: read it in pages");
                    return Ok(Err(Error::Invalid(cause)));
                }
                list.push(stored);
            }
            lists.push(list);
        }
        Ok(Ok(Snapshot { revision: self.summary.revision, ranges: lists }))
    }

    pub fn commit(&mut self, txn: Txn) -> Result<Result<Outcome, Error>, K::Fault> {
        if let Err(refusal) = txn.check() {
            return Ok(Err(refusal));
        }
        let ended = |op: &Op| matches!(op, Op::Put { lease: Some(id), .. } if !self.summary.leases.contains_key(id));
        if txn.ops.iter().any(ended) {
            return Ok(Err(Error::LeaseEnded));
        }
        for (index, condition) in txn.conditions.iter().enumerate() {
            if let (false, found) = self.test(condition)? {
                return Ok(Ok(Outcome::Conflict { condition: index, found: found.map(KeyValue::without_value) }));
            }
        }
        let mut write = Write::new(self);
        for op in txn.ops {
            if let Err(refusal) = write.apply(op)? {
                write.undo()?;
                return Ok(Err(refusal));
            }
        }
        let number = write.finish();
        Ok(Ok(Outcome::Committed(Committed { revision: self.summary.revision, number })))
    }

    pub fn grant(&mut self, ttl: Duration) -> Result<LeaseId, Error> {
        let ttl = Duration::from_millis(check_ttl(ttl)?);
        if self.summary.leases.len() >= MAX_LEASES {
            return Err(Error::Invalid(format!("{MAX_LEASES} leases exist already")));
        }
        self.summary.last_lease += 1;
        let lease = LeaseId(self.summary.last_lease);
        self.summary.leases.insert(lease, ttl);
        Ok(lease)
    }

    /// Ends a lease, if it has not ended, and deletes its keys at one revision.
    pub fn revoke(&mut self, lease: LeaseId) -> Result<(), K::Fault> {
        self.summary.leases.remove(&lease);
        let held = self.leased.range((lease, String::new())..).take_while(|(holder, _)| *holder == lease);
        let keys: Vec<String> = held.map(|(_, key)| key.clone()).collect();
        let mut write = Write::new(self);
        for key in keys {
            write.delete(key)?;
        }
        write.finish();
        Ok(())
    }

    /// Whether the condition holds, and the key that it found.
    fn test(&self, condition: &Condition) -> Result<(bool, Option<KeyValue>), K::Fault> {
        Ok(match condition {
            Condition::Version { key, version } => {
                let found = self.keys.get(key)?;
                (found.as_ref().map_or(0, |found| found.version) == *version, found)
            }
            Condition::Exists { key } => (self.keys.get(key)?.is_some(), None),
            Condition::Empty { prefix } => {
                let first = self.keys.starting_at(prefix).next().transpose()?;
                let found = first.filter(|found| found.key.starts_with(prefix));
                (found.is_none(), found)
            }
        })
    }
}
