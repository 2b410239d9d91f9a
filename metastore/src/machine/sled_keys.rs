//! The applied keys, in sled. Its flush is not an fsync, so it is filled anew from the snapshot and log at each start.
//!
//! sled copies a whole page for each write, so recent writes wait in memory. A key that is written often, as a cursor
//! is, seldom reaches sled, and the others reach it in order.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::path::Path;

use geminga_meta::KeyValue;
use geminga_meta::state::Keys;
use geminga_rpc::metastore as rpc;
use prost::Message;

use crate::Error;

/// A key takes more memory in sled's cache than among the recent ones, and more time, so those get the most.
const CACHE_BYTES: u64 = 4 << 20;
const MAX_RECENT_BYTES: usize = 20 << 20;
/// What a recent key counts for, besides its bytes.
const KEY_OVERHEAD_BYTES: usize = 64;

pub struct SledKeys {
    db: sled::Db,
    /// These hide what `db` has under the same keys.
    recent: BTreeMap<Box<str>, Box<[u8]>>,
    recent_bytes: usize,
    max_recent_bytes: usize,
    /// The key that was last moved to `db`.
    moved: Box<str>,
}

impl SledKeys {
    /// An empty store, in a new directory under `parent` that goes when it is dropped.
    pub fn create(parent: &Path) -> Result<Self, Error> {
        let path = parent.join(format!("{:016x}", rand::random::<u64>()));
        let config = sled::Config::new().path(path).temporary(true).cache_capacity(CACHE_BYTES).flush_every_ms(None);
        let (db, max_recent_bytes) = (config.open()?, MAX_RECENT_BYTES);
        Ok(Self { db, recent: BTreeMap::new(), recent_bytes: 0, max_recent_bytes, moved: "".into() })
    }

    fn take_recent(&mut self, key: &str) -> Option<Box<[u8]>> {
        self.recent.remove(key).inspect(|value| self.recent_bytes -= weight(key, value))
    }

    fn make_room(&mut self) -> Result<(), Error> {
        while self.recent_bytes > self.max_recent_bytes {
            let after = self.recent.range::<str, _>((Excluded(&*self.moved), Unbounded)).next();
            let Some(key) = after.or(self.recent.first_key_value()).map(|(key, _)| key.clone()) else { break };
            if let Some(value) = self.take_recent(&key) {
                self.db.insert(&*key, value)?;
            }
            self.moved = key;
        }
        Ok(())
    }
}

impl From<sled::Error> for Error {
    fn from(cause: sled::Error) -> Self {
        Self::Disk(cause.to_string())
    }
}

fn weight(key: &str, value: &[u8]) -> usize {
    KEY_OVERHEAD_BYTES + key.len() + value.len()
}

fn decode(key: &[u8], value: &[u8]) -> Result<KeyValue, Error> {
    match (str::from_utf8(key), rpc::KeyValue::decode(value)) {
        (Ok(key), Ok(stored)) => Ok(KeyValue { key: key.to_owned(), ..stored.into() }),
        _ => Err(Error::Disk("the applied state does not read back".into())),
    }
}

impl Keys for SledKeys {
    type Fault = Error;

    fn get(&self, key: &str) -> Result<Option<KeyValue>, Error> {
        match self.recent.get(key) {
            Some(value) => decode(key.as_bytes(), value).map(Some),
            None => self.db.get(key)?.map(|value| decode(key.as_bytes(), &value)).transpose(),
        }
    }

    fn put(&mut self, mut stored: KeyValue) -> Result<Option<KeyValue>, Error> {
        let key = std::mem::take(&mut stored.key);
        let value = rpc::KeyValue::from(stored).encode_to_vec();
        self.recent_bytes += weight(&key, &value);
        let old = match self.recent.insert(key.as_str().into(), value.into()) {
            Some(old) => {
                self.recent_bytes -= weight(&key, &old);
                Some(decode(key.as_bytes(), &old)?)
            }
            None => self.db.get(&key)?.map(|old| decode(key.as_bytes(), &old)).transpose()?,
        };
        self.make_room().map(|()| old)
    }

    fn delete(&mut self, key: &str) -> Result<Option<KeyValue>, Error> {
        let (recent, older) = (self.take_recent(key), self.db.remove(key)?);
        recent.as_deref().or(older.as_deref()).map(|value| decode(key.as_bytes(), value)).transpose()
    }

    fn starting_at(&self, start: &str) -> impl Iterator<Item = Result<KeyValue, Error>> {
        let mut recent = self.recent.range::<str, _>((Included(start), Unbounded)).peekable();
        let mut older = self.db.range(start.as_bytes().to_vec()..).peekable();
        std::iter::from_fn(move || {
            let is_first = |key: &str, older: Option<&sled::Result<(sled::IVec, _)>>| {
                older.is_none_or(|older| older.as_ref().is_ok_and(|(older, _)| key.as_bytes() <= &older[..]))
            };
            let Some((key, value)) = recent.next_if(|(key, _)| is_first(key, older.peek())) else {
                return older.next().map(|found| found.map(|(key, value)| decode(&key, &value))?);
            };
            older.next_if(|older| older.as_ref().is_ok_and(|(hidden, _)| hidden == key.as_bytes()));
            Some(decode(key.as_bytes(), value))
        })
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn it_answers_as_a_plain_map_does_wherever_a_key_is_kept() {
        let root = tempfile::tempdir().unwrap();
        for (seed, max_recent_bytes) in [(1, 0), (2, 1000), (3, MAX_RECENT_BYTES)] {
            let mut keys = SledKeys { max_recent_bytes, ..SledKeys::create(root.path()).unwrap() };
            let (mut plain, mut random) = (BTreeMap::<String, KeyValue>::new(), StdRng::seed_from_u64(seed));
            for version in 1..2000 {
                let (key, value) = (random.random_range(0..40).to_string(), vec![7; random.random_range(0..50)].into());
                if random.random_bool(0.7) {
                    let stored = KeyValue::from(rpc::KeyValue { key, value, version, ..rpc::KeyValue::default() });
                    assert_eq!(keys.put(stored.clone()).unwrap(), plain.put(stored).unwrap());
                } else {
                    assert_eq!(keys.delete(&key).unwrap(), plain.delete(&key).unwrap());
                }
                let key = random.random_range(0..40).to_string();
                assert_eq!(keys.get(&key).unwrap(), Keys::get(&plain, &key).unwrap());
                assert!(keys.starting_at(&key).map(Result::unwrap).eq(plain.starting_at(&key).map(Result::unwrap)));
                assert_eq!(keys.recent_bytes, keys.recent.iter().map(|(key, value)| weight(key, value)).sum::<usize>());
                assert!(keys.recent_bytes <= max_recent_bytes);
            }
        }
    }
}
