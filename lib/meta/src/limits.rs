//! How large a request may be. The client checks before it sends, and the metastore checks again.

use std::time::Duration;

use crate::{Condition, Error, Op, Range, Txn};

pub const MAX_KEY_BYTES: usize = 4 << 10;
pub const MAX_VALUE_BYTES: usize = 4 << 20;
/// The largest [`Txn::bytes`], and the largest list of ranges in one read, counted in the same way.
pub const MAX_TXN_BYTES: usize = 8 << 20;
/// The largest answer to one read. Read more than this in pages, with [`Range::limit`] and [`Range::after`].
pub const MAX_READ_BYTES: usize = 256 << 20;
/// Counters stay below this, so that JSON and JavaScript hold them exactly.
pub const COUNTER_LIMIT: u64 = 1 << 53;
pub const MAX_LEASE_TTL: Duration = Duration::from_secs(24 * 60 * 60);
/// The most leases at one time.
pub const MAX_LEASES: usize = 1 << 16;

/// What a condition, an operation or a key counts for, besides its text.
pub(crate) const ITEM_BYTES: usize = 64;
const NUMBER_DIGITS: usize = 16;

impl Txn {
    /// Its keys and values, and 64 bytes for each condition and operation.
    pub fn bytes(&self) -> usize {
        self.items().map(|(key, value)| ITEM_BYTES + key + value).sum()
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        for (key, value) in self.items() {
            if key == 0 {
                return Err(Error::Invalid("a key or prefix is empty".into()));
            }
            within("a key", key, MAX_KEY_BYTES)?;
            within("a value", value, MAX_VALUE_BYTES)?;
        }
        within("the transaction", self.bytes(), MAX_TXN_BYTES)
    }

    /// The size of each key and value.
    fn items(&self) -> impl Iterator<Item = (usize, usize)> {
        let conditions = self.conditions.iter().map(|condition| match condition {
            Condition::Version { key, .. } | Condition::Exists { key } | Condition::Empty { prefix: key } => {
                (key.len(), 0)
            }
        });
        conditions.chain(self.ops.iter().map(|op| match op {
            Op::Put { key, value, .. } => (key.len(), value.len()),
            Op::Delete { key } | Op::DeletePrefix { prefix: key } | Op::Advance { key, .. } => (key.len(), 0),
            Op::PutNumbered { prefix, value } => (prefix.len() + NUMBER_DIGITS, value.len()),
        }))
    }
}

/// The size of a read's request, if it is allowed.
pub(crate) fn check_ranges(ranges: &[Range]) -> Result<usize, Error> {
    let bytes = ranges.iter().map(|range| ITEM_BYTES + range.start.len() + range.end.len()).sum();
    within("the list of ranges", bytes, MAX_TXN_BYTES).map(|()| bytes)
}

/// Leases are timed in whole milliseconds, rounded up.
pub(crate) fn check_ttl(ttl: Duration) -> Result<u64, Error> {
    if ttl.is_zero() || ttl > MAX_LEASE_TTL {
        return Err(Error::Invalid(format!("a lease of {ttl:?} is not possible: use 1 ms to 24 h")));
    }
    Ok(ttl.as_nanos().div_ceil(1_000_000) as u64)
}

pub(crate) fn within(what: &str, bytes: usize, limit: usize) -> Result<(), Error> {
    if bytes > limit {
        return Err(Error::Invalid(format!("{what} has {bytes} bytes, and the limit is {limit}")));
    }
    Ok(())
}
