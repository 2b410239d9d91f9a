//! What ends with time: records past their retention, and idle producers' sequences.

use futures::StreamExt;
use geminga_meta::logs::{PRODUCERS_PREFIX, Producer, ROLL, Roll};
use geminga_meta::{KeyValue, Range, Txn, trailing_number};
use prost::Message;

use super::Collector;
use crate::{Bounds, Error, LogId, Span, Topic};

const PRODUCER_LIFE_MS: u64 = 24 * 3600 * 1000;
const LOGS_IN_FLIGHT: usize = 32;

impl Collector {
    pub async fn apply_retention(&self, now_ms: u64) {
        for topic in self.catalog.all() {
            let cutoff_ms = topic.settings.retention_ms().and_then(|retention| now_ms.checked_sub(retention));
            let cutoff_ms = cutoff_ms.filter(|cutoff| *cutoff >= topic.created_ms);
            if cutoff_ms.is_none() && topic.settings.retention_bytes().is_none() {
                continue;
            }
            let report = |result: Result<(), Error>| match result {
                Ok(()) | Err(Error::Sealed | Error::Superseded | Error::NotFound) => {}
                Err(cause) => tracing::warn!("cannot apply retention to {}/{}: {cause}", topic.namespace, topic.name),
            };
            let logs = self.index.topic_bounds(topic.id).await.map_err(|cause| report(Err(cause))).unwrap_or_default();
            let retain = |(log, bounds): (LogId, Bounds)| self.retain(&topic, log, bounds, cutoff_ms);
            let mut results = futures::stream::iter(logs).map(retain).buffer_unordered(LOGS_IN_FLIGHT);
            while let Some(result) = results.next().await {
                report(result);
            }
        }
    }

    /// A span goes when all of it is too old, or when what follows it is enough by itself.
    async fn retain(&self, topic: &Topic, log: LogId, bounds: Bounds, cutoff_ms: Option<u64>) -> Result<(), Error> {
        let cutoff_bytes = topic.settings.retention_bytes().and_then(|bytes| bounds.total_bytes.checked_sub(bytes));
        if bounds.start == bounds.end || cutoff_ms.is_none() && cutoff_bytes <= Some(bounds.bytes_before) {
            return Ok(());
        }
        let stays = |span: &Span| Some(span.stored_ms) > cutoff_ms && Some(span.total_bytes) > cutoff_bytes;
        let (bounds, first) = self.index.search(log, stays).await?;
        let start = first.map_or(bounds.end, |span| span.start);
        if start > bounds.start {
            // Its retention may have just been raised.
            let unchanged = Txn::new().if_version(topic.key(), topic.version);
            self.index.trim_if(topic, log.partition, Some(start), unchanged).await?;
        }
        Ok(())
    }

    pub async fn expire_producers(&self, now_ms: u64) -> Result<(), Error> {
        let (mut range, mut idle) = (Range::prefix(PRODUCERS_PREFIX), Vec::new());
        loop {
            let page = self.index.page(&mut range).await?;
            if page.is_empty() {
                return Ok(());
            }
            for stored in page {
                if stored.key.ends_with(ROLL) {
                    self.forget(&stored, &std::mem::take(&mut idle)).await?;
                } else if stored.decode::<Producer>().is_ok_and(|it| it.stored_ms + PRODUCER_LIFE_MS < now_ms) {
                    idle.push(stored);
                }
            }
        }
    }

    /// If one of them has written meanwhile, all stay until the next time.
    async fn forget(&self, stored_roll: &KeyValue, idle: &[KeyValue]) -> Result<(), Error> {
        let (Ok(mut roll), false) = (stored_roll.decode::<Roll>(), idle.is_empty()) else { return Ok(()) };
        let mut txn = Txn::new().if_version(&stored_roll.key, stored_roll.version);
        for producer in idle {
            txn = txn.if_version(&producer.key, producer.version).delete(&producer.key);
            roll.count = roll.count.saturating_sub(1);
            roll.unsure_below = roll.unsure_below.max(trailing_number(&producer.key).map_or(0, |id| id + 1));
        }
        _ = self.index.meta.commit(txn.put(&stored_roll.key, roll.encode_to_vec())).await?;
        Ok(())
    }
}
