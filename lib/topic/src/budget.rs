//! Byte budgets: what is held is counted, and whoever would add more looks first.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::Notify;

/// What a holder of throttled sends may have however much the others do.
const FLOOR_BYTES: usize = 64 << 10;

/// A soft limit: it can be overdrawn by what each holder adds after it last looked.
#[derive(Debug)]
pub struct Budget {
    limit_bytes: usize,
    used_bytes: AtomicUsize,
    freed: Notify,
    parent: Option<Arc<Budget>>,
}

impl Budget {
    pub fn new(limit_bytes: usize) -> Arc<Self> {
        Arc::new(Self { limit_bytes, used_bytes: AtomicUsize::new(0), freed: Notify::new(), parent: None })
    }

    /// A smaller budget whose charges count against this one too.
    pub fn share(self: &Arc<Self>, limit_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            limit_bytes,
            used_bytes: AtomicUsize::new(0),
            freed: Notify::new(),
            parent: Some(self.clone()),
        })
    }

    pub fn used_bytes(&self) -> usize {
        self.used_bytes.load(Ordering::Acquire)
    }

    pub fn is_spent(&self) -> bool {
        self.chain().any(Self::is_over)
    }

    pub(crate) fn is_half_spent(&self) -> bool {
        self.used_bytes() >= self.limit_bytes / 2
    }

    pub(crate) fn limit_bytes(&self) -> usize {
        self.limit_bytes
    }

    /// Whether it holds enough to be to blame when its parent is spent.
    pub fn is_beyond_floor(&self) -> bool {
        self.used_bytes() >= FLOOR_BYTES
    }

    pub fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        let mut charge = Charge { budget: self.clone(), bytes: 0 };
        charge.set(bytes);
        charge
    }

    /// Waits until the budget is not spent.
    pub async fn room(&self) {
        while let Some(budget) = self.chain().find(|budget| budget.is_over()) {
            let mut freed = pin!(budget.freed.notified());
            freed.as_mut().enable();
            if budget.is_over() {
                freed.await;
            }
        }
    }

    fn is_over(&self) -> bool {
        self.used_bytes() >= self.limit_bytes
    }

    fn chain(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |budget| budget.parent.as_deref())
    }
}

/// Bytes held against a budget, until this is dropped.
#[derive(Debug)]
pub struct Charge {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Charge {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn budget(&self) -> &Budget {
        &self.budget
    }

    /// Whether nothing else counts against its budget.
    pub(crate) fn is_alone(&self) -> bool {
        self.budget.used_bytes() == self.bytes
    }

    pub fn add(&mut self, bytes: usize) {
        self.set(self.bytes + bytes);
    }

    pub(crate) fn subtract(&mut self, bytes: usize) {
        self.set(self.bytes - bytes);
    }

    pub fn set(&mut self, bytes: usize) {
        let held = std::mem::replace(&mut self.bytes, bytes);
        for budget in self.budget.chain() {
            if bytes > held {
                budget.used_bytes.fetch_add(bytes - held, Ordering::AcqRel);
            } else if bytes < held && budget.used_bytes.fetch_sub(held - bytes, Ordering::AcqRel) >= budget.limit_bytes
            {
                budget.freed.notify_waiters();
            }
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_share_waits_for_its_parent_too() {
        let whole = Budget::new(100);
        let (mine, theirs) = (whole.share(80), whole.share(80));
        let _held = mine.charge(30);
        let other = theirs.charge(70);
        let mut room = pin!(mine.room());
        assert!(mine.is_spent() && room.as_mut().now_or_never().is_none());
        drop(other);
        assert!(room.now_or_never().is_some());
        assert_eq!(whole.used_bytes(), 30);
    }
}
