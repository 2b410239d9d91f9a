//! Deleting groups that nobody has used for a week. Any broker may, since a group that comes to life changes its record.

use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use geminga_meta::{Error, Meta};

use super::clock::Clock;
use super::keys::Keys;
use super::limits::{ACTIVITY_GRAIN_MS, RETENTION_MS};
use super::listing;

/// Drawn afresh each time, so that brokers do not sweep together.
const INTERVALS_S: std::ops::Range<u64> = 600..3_600;

pub async fn run(meta: Meta, clock: Clock) {
    loop {
        tokio::time::sleep(Duration::from_secs(rand::random_range(INTERVALS_S))).await;
        if let Err(cause) = sweep(&meta, clock.now_ms()).await {
            tracing::warn!("cannot look for expired consumer groups: {cause}");
        }
    }
}

pub async fn sweep(meta: &Meta, now_ms: u64) -> Result<(), Error> {
    for namespace in listing::namespaces(meta).await? {
        let mut records = pin!(listing::records(meta, &namespace));
        while let Some(stored) = records.next().await {
            let Ok(stored) = stored.inspect_err(|cause| tracing::warn!("cannot expire a consumer group: {cause}"))
            else {
                continue;
            };
            if now_ms >= stored.record.active_ms + ACTIVITY_GRAIN_MS + RETENTION_MS {
                let keys = Keys::new(&namespace, &stored.name);
                if meta.commit(keys.fence(stored.version).and(keys.removal())).await?.committed().is_some() {
                    tracing::info!("the consumer group {:?} of {namespace} has expired", stored.name);
                }
            }
        }
    }
    Ok(())
}
