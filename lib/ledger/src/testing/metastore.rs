//! A metastore that can be away.

use std::time::Duration;

use async_trait::async_trait;
use geminga_meta::logs::{Append, Verdict};
use geminga_meta::{Error, LeaseId, Memory, MetaStore, Outcome, Range, Revision, Snapshot, Txn, Watch};
use tokio::sync::watch;

/// While it is away, calls wait. Watches and leases go on, as if the outage were too short to end them.
pub(super) struct Gated {
    pub memory: Memory,
    pub away: watch::Sender<bool>,
}

impl Gated {
    async fn present(&self) -> &Memory {
        drop(self.away.subscribe().wait_for(|away| !away).await);
        &self.memory
    }
}

#[async_trait]
impl MetaStore for Gated {
    async fn read(&self, ranges: Vec<Range>) -> Result<Snapshot, Error> {
        self.present().await.read(ranges).await
    }

    async fn commit(&self, txn: Txn) -> Result<Outcome, Error> {
        self.present().await.commit(txn).await
    }

    async fn append(&self, append: Append) -> Result<Vec<Verdict>, Error> {
        self.present().await.append(append).await
    }

    fn watch(&self, prefix: &str, after: Revision) -> Watch {
        self.memory.watch(prefix, after)
    }

    fn watch_with_hints(&self, prefix: &str, hints: Option<&str>, after: Revision) -> Watch {
        self.memory.watch_with_hints(prefix, hints, after)
    }

    async fn grant(&self, ttl: Duration) -> Result<LeaseId, Error> {
        self.present().await.grant(ttl).await
    }

    async fn keep_alive(&self, lease: LeaseId) -> Result<(), Error> {
        self.memory.keep_alive(lease).await
    }

    async fn revoke(&self, lease: LeaseId) -> Result<(), Error> {
        self.present().await.revoke(lease).await
    }
}
