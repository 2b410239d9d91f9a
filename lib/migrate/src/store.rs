//! Reads and writes of any size, in pieces that a metastore takes.

use std::collections::BTreeMap;

use geminga_meta::{KeyValue, Meta, Range, Revision, Txn};

use crate::Error;

/// No value is above 4 MiB, and few are near it.
const KEYS_PER_READ: u32 = 1024;
const BYTES_PER_COMMIT: usize = 1 << 20;

/// Everything under a prefix. Its pages are not of one moment.
pub(crate) async fn read_all(meta: &Meta, prefix: &str) -> Result<Vec<KeyValue>, Error> {
    let first = Range::prefix(prefix).limit(KEYS_PER_READ);
    let (mut all, mut range) = (Vec::new(), first.clone());
    loop {
        let page = meta.scan(range).await?;
        let next =
            page.last().filter(|_| page.len() == KEYS_PER_READ as usize).map(|last| first.clone().after(&last.key));
        all.extend(page);
        match next {
            Some(next) => range = next,
            None => return Ok(all),
        }
    }
}

/// The steps that make the copies equal to the originals.
pub(crate) fn differences(originals: Vec<KeyValue>, copies: Vec<KeyValue>) -> Vec<Txn> {
    let mut copies: BTreeMap<_, _> = copies.into_iter().map(|stored| (stored.key, stored.value)).collect();
    let changed = originals.into_iter().filter(|stored| copies.remove(&stored.key).as_ref() != Some(&stored.value));
    let mut steps: Vec<_> = changed.map(|stored| Txn::new().put(stored.key, stored.value)).collect();
    steps.extend(copies.into_keys().map(|key| Txn::new().delete(key)));
    steps
}

pub(crate) async fn commit(meta: &Meta, txn: Txn) -> Result<Revision, Error> {
    Ok(meta.commit(txn).await?.committed().ok_or_else(Error::overtaken)?.revision)
}

/// Commits the steps in order, each whole and under `guard`, as many together as fit.
pub(crate) async fn commit_all(meta: &Meta, guard: &Txn, steps: Vec<Txn>) -> Result<(), Error> {
    let (mut batch, mut bytes) = (Txn::new(), 0);
    for step in steps {
        if bytes > 0 && bytes + step.bytes() > BYTES_PER_COMMIT {
            commit(meta, guard.clone().and(std::mem::take(&mut batch))).await?;
            bytes = 0;
        }
        bytes += step.bytes();
        batch = batch.and(step);
    }
    if bytes > 0 {
        commit(meta, guard.clone().and(batch)).await?;
    }
    Ok(())
}
