//! What a topic has carried and what it holds, for whoever meters it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use geminga_admin::usage::Traffic;

#[derive(Debug, Default)]
pub struct Meter {
    messages_in: AtomicU64,
    bytes_in: AtomicU64,
    messages_out: AtomicU64,
    bytes_out: AtomicU64,
    /// One more than the bytes, or 0 if they are not known.
    stored: AtomicU64,
}

impl Meter {
    /// What it has carried since this was last asked.
    pub fn take_traffic(&self) -> Traffic {
        Traffic {
            messages_in: self.messages_in.swap(0, Relaxed),
            bytes_in: self.bytes_in.swap(0, Relaxed),
            messages_out: self.messages_out.swap(0, Relaxed),
            bytes_out: self.bytes_out.swap(0, Relaxed),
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
