//! Applies retention, and frees what no log refers to. One broker does this at a time, though two would be safe.

mod expiry;
mod sweep;

use std::time::Duration;

use geminga_meta::{Session, Txn};
use tokio::time::{Instant, sleep};

use crate::metrics::Metrics;
use crate::{Catalog, Error, Index, Wal, keys, now_ms};

const OFFICE_TTL: Duration = Duration::from_secs(4);
const PRODUCER_EXPIRY_INTERVAL: Duration = Duration::from_secs(3600);

pub(crate) struct Collector {
    index: Index,
    catalog: Catalog,
    wal: Wal,
    metrics: Metrics,
}

impl Collector {
    pub fn new(index: Index, catalog: Catalog, wal: Wal, metrics: Metrics) -> Self {
        Self { index, catalog, wal, metrics }
    }

    pub async fn run(self, interval: Duration) {
        loop {
            sleep(interval).await;
            match self.take_office().await {
                Ok(Some(session)) => tokio::select! {
                    () = session.ended() => self.metrics.wal_bytes.set(0),
                    () = self.collect(interval) => {}
                },
                Ok(None) => {}
                Err(cause) => tracing::warn!("this broker cannot collect the stream topics: {cause}"),
            }
        }
    }

    /// A cluster that has never written to a stream topic has no collector, and leaves its object store alone.
    async fn take_office(&self) -> Result<Option<Session>, Error> {
        let meta = &self.index.meta;
        let ledgers = geminga_meta::Range::prefix(keys::LEDGERS_PREFIX).limit(1);
        let has_store = meta.get(keys::STORE).await?.is_some();
        if meta.get(keys::COLLECTOR).await?.is_some() || !has_store && meta.scan(ledgers).await?.is_empty() {
            return Ok(None);
        }
        // With another store it would find nothing to delete. While the store is away it can still free ledgers.
        if has_store && let Err(cause @ Error::Invalid(_)) = self.wal.check_store(meta).await {
            return Err(cause);
        }
        let session = Session::start(meta, OFFICE_TTL).await?;
        let claim = Txn::new().if_absent(keys::COLLECTOR).put_leased(keys::COLLECTOR, "", session.lease());
        Ok(meta.commit(claim).await?.committed().map(|_| session))
    }

    async fn collect(&self, interval: Duration) {
        let mut producers_due = Instant::now();
        loop {
            self.apply_retention(now_ms()).await;
            if let Err(cause) = self.sweep().await {
                tracing::warn!("cannot free the WAL of the stream topics: {cause}");
            }
            if Instant::now() >= producers_due {
                producers_due = Instant::now() + PRODUCER_EXPIRY_INTERVAL;
                if let Err(cause) = self.expire_producers(now_ms()).await {
                    tracing::warn!("cannot forget idle producers of the stream topics: {cause}");
                }
            }
            sleep(interval).await;
        }
    }
}
