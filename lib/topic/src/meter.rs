//! What a topic has carried and what it holds, for whoever meters it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use geminga_admin::usage::Traffic;
use parking_lot::Mutex;

#[derive(Debug, Default)]
pub struct Meter {
    messages_in: AtomicU64,
    bytes_in: AtomicU64,
    messages_out: AtomicU64,
    bytes_out: AtomicU64,
    /// One more than the bytes, or 0 if they are not known.
    stored: AtomicU64,
    /// How far usage, and metrics, have each taken the counts.
    billed: Mutex<Traffic>,
    shown: Mutex<Traffic>,
}

impl Meter {
    /// What it has carried since this was last asked.
    pub fn take_traffic(&self) -> Traffic {
        self.since(&mut self.billed.lock())
    }

    /// The same for metrics, which ask at other times.
    pub fn take_unshown(&self) -> Traffic {
        self.since(&mut self.shown.lock())
    }

    fn since(&self, taken: &mut Traffic) -> Traffic {
        let advance = |count: &AtomicU64, taken: &mut u64| {
            let now = count.load(Relaxed);
            now.wrapping_sub(std::mem::replace(taken, now))
        };
        Traffic {
            messages_in: advance(&self.messages_in, &mut taken.messages_in),
            bytes_in: advance(&self.bytes_in, &mut taken.bytes_in),
            messages_out: advance(&self.messages_out, &mut taken.messages_out),
            bytes_out: advance(&self.bytes_out, &mut taken.bytes_out),
        }
    }

    /// One copy of its segments and its compacted ledger. None until it is loaded, and once it has been lost.
    pub fn stored_bytes(&self) -> Option<u64> {
        self.stored.load(Relaxed).checked_sub(1)
    }

    pub(crate) fn count_in(&self, messages: u64, bytes: u64) {
        self.messages_in.fetch_add(messages, Relaxed);
        self.bytes_in.fetch_add(bytes, Relaxed);
    }

    pub(crate) fn count_out(&self, messages: u64, bytes: u64) {
        self.messages_out.fetch_add(messages, Relaxed);
        self.bytes_out.fetch_add(bytes, Relaxed);
    }

    pub(crate) fn set_stored(&self, bytes: Option<u64>) {
        self.stored.store(bytes.map_or(0, |bytes| bytes + 1), Relaxed);
    }
}
