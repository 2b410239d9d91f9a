//! Memory that connections share, first come first served.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

#[derive(Clone)]
pub(crate) struct Budget {
    spare: Arc<Semaphore>,
    capacity: usize,
    waiting: Arc<AtomicUsize>,
}

/// Given back when it is dropped.
pub(crate) struct Share(OwnedSemaphorePermit);

struct Waiting<'a>(&'a AtomicUsize);

impl Budget {
    pub fn new(bytes: usize) -> Self {
        let capacity = bytes.clamp(1, u32::MAX as usize);
        Self { spare: Arc::new(Semaphore::new(capacity)), capacity, waiting: Arc::default() }
    }

    /// Asking for more than there is takes it all.
    pub async fn take(&self, bytes: usize) -> Share {
        if let Some(share) = self.try_take(bytes) {
            return share;
        }
        self.waiting.fetch_add(1, Ordering::Relaxed);
        let _waiting = Waiting(&self.waiting);
        let permit = self.spare.clone().acquire_many_owned(bytes.min(self.capacity) as u32).await;
        Share(permit.expect("the semaphore is never closed"))
    }

    pub fn try_take(&self, bytes: usize) -> Option<Share> {
        self.spare.clone().try_acquire_many_owned(bytes.min(self.capacity) as u32).ok().map(Share)
    }

    /// Whether anybody is waiting for some.
    pub fn is_short(&self) -> bool {
        self.waiting.load(Ordering::Relaxed) > 0
    }

    pub fn is_unused(&self) -> bool {
        self.spare.available_permits() == self.capacity
    }
}

impl Share {
    pub fn shrink_to(&mut self, bytes: usize) {
        drop(self.0.split(self.0.num_permits().saturating_sub(bytes)));
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}
