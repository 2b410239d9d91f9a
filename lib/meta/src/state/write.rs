//! The operations of one transaction, which can be undone until it finishes.

use bytes::Bytes;

use super::{Keys, State};
use crate::{COUNTER_LIMIT, Change, Error, KeyValue, LeaseId, Op, numbered_key};

pub(super) struct Write<'a, K> {
    state: &'a mut State<K>,
    /// Each change, and what it replaced.
    done: Vec<(Change, Option<KeyValue>)>,
    number: Option<u64>,
}

impl<'a, K: Keys> Write<'a, K> {
    pub fn new(state: &'a mut State<K>) -> Self {
        Self { state, done: Vec::new(), number: None }
    }

    pub fn apply(&mut self, op: Op) -> Result<Result<(), Error>, K::Fault> {
        match op {
            Op::Put { key, value, lease } => self.put(key, value, lease)?,
            Op::Delete { key } => self.delete(key)?,
            Op::DeletePrefix { prefix } => {
                let keys = self.state.keys.starting_at(&prefix).map(|stored| stored.map(|stored| stored.key));
                let keys = keys.take_while(|key| key.as_ref().map_or(true, |key| key.starts_with(&prefix)));
                for key in keys.collect::<Result<Vec<_>, _>>()? {
                    self.delete(key)?;
                }
            }
            Op::Advance { key, by } => {
                let Some(count) = self.state.keys.get(&key)?.map_or(Some(0), |stored| stored.counter()) else {
                    return Ok(Err(Error::Invalid(format!("{key:?} is not a counter"))));
                };
                let Some(sum) = count.checked_add(by).filter(|&sum| sum < COUNTER_LIMIT) else {
                    return Ok(Err(Error::Invalid(format!("adding {by} would take the counter {key:?} to 2^53"))));
                };
                self.number = Some(sum);
                self.put(key, Bytes::copy_from_slice(&sum.to_be_bytes()), None)?;
            }
            Op::PutNumbered { prefix, value } => {
                let Some(number) = self.number else {
                    return Ok(Err(Error::Invalid(format!("the numbered put at {prefix:?} follows no advance"))));
                };
                self.put(numbered_key(&prefix, number), value, None)?;
            }
        }
        Ok(Ok(()))
    }

    pub fn delete(&mut self, key: String) -> Result<(), K::Fault> {
        if let Some(old) = self.state.keys.delete(&key)? {
            self.done.push((Change::Delete { key }, Some(old)));
        }
        Ok(())
    }

    pub fn keys(&self) -> &K {
        &self.state.keys
    }

    pub fn put(&mut self, key: String, value: Bytes, lease: Option<LeaseId>) -> Result<(), K::Fault> {
        let stored = KeyValue { key, value, version: self.state.summary.revision + 1, lease };
        let old = self.state.keys.put(stored.clone())?;
        self.done.push((Change::Put(stored), old));
        Ok(())
    }

    pub fn undo(self) -> Result<(), K::Fault> {
        for (change, old) in self.done.into_iter().rev() {
            match old {
                Some(old) => self.state.keys.put(old)?,
                None => self.state.keys.delete(change.key())?,
            };
        }
        Ok(())
    }

    /// Makes a revision of the changes, if there are any. Returns the sum that the last advance reached.
    pub fn finish(self) -> u64 {
        let mut changes = Vec::with_capacity(self.done.len());
        for (change, old) in self.done {
            if let Some(KeyValue { key, lease: Some(lease), .. }) = old {
                self.state.leased.remove(&(lease, key));
            }
            if let Change::Put(KeyValue { key, lease: Some(lease), .. }) = &change {
                self.state.leased.insert((*lease, key.clone()));
            }
            changes.push(change);
        }
        if !changes.is_empty() {
            self.state.summary.revision += 1;
            self.state.history.write().push(changes);
        }
        self.number.unwrap_or(0)
    }
}
