//! Keeps a producer's sequence in order while its topic changes from one kind of WAL to the other.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{LogId, WalKind};

/// A log, and a producer's id.
type Key = (LogId, u64);

/// The lane in which each producer has appends that are not answered yet.
#[derive(Clone, Default)]
pub(crate) struct Turns(Arc<Mutex<HashMap<Key, Held>>>);

struct Held {
    kind: WalKind,
    appends: usize,
    ended: CancellationToken,
}

/// To be kept until the append is answered.
pub(crate) struct Turn(Turns, Key);

impl Turns {
    /// Waits until the producer has nothing in the other lane, which this append could overtake.
    pub async fn take(&self, key: Key, kind: WalKind) -> Turn {
        loop {
            let ended = {
                let mut all = self.0.lock();
                let held = all.entry(key).or_insert_with(|| Held { kind, appends: 0, ended: CancellationToken::new() });
                if held.kind == kind {
                    held.appends += 1;
                    return Turn(self.clone(), key);
                }
                held.ended.clone()
            };
            ended.cancelled().await;
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if let Entry::Occupied(mut held) = self.0.0.lock().entry(self.1) {
            held.get_mut().appends -= 1;
            if held.get().appends == 0 {
                held.remove().ended.cancel();
            }
        }
    }
}
