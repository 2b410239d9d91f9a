//! The leader's part in offloading: it fills the orders of topics' owners, and removes the files that they let go.
//!
//! Every write is conditional on what it was decided from, so a former leader that goes on does no harm.

mod fill;
mod tidy;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use geminga_meta::{Mirror, Version};
use geminga_topic::offload::{CHANGED, ORDERS, Order};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::Error;
use crate::service::Shared;

const TICK: Duration = Duration::from_millis(100);
const RETRY_PAUSE: Duration = Duration::from_secs(5);
const MAX_TIDYINGS: usize = 8;

pub(crate) async fn run(shared: &Arc<Shared>) -> Result<Infallible, Error> {
    let open = |stored: &geminga_meta::KeyValue| {
        Ok(stored.decode::<Order>().is_ok_and(|order| !order.is_filled()).then_some(stored.version))
    };
    let orders = Mirror::start(&shared.meta, ORDERS, open).await?;
    let changes = Mirror::start(&shared.meta, CHANGED, |stored| Ok(Some(stored.version))).await?;
    tokio::select! {
        failed = work_off(&orders, shared.config.workers, |key| fill::run(shared.clone(), key)) => failed,
        failed = work_off(&changes, MAX_TIDYINGS, |key| tidy::run(shared.clone(), key)) => failed,
    }
}

/// Runs a job for each key that has a version, the oldest first, until it has none. One that fails goes to the back.
async fn work_off<F: Future<Output = Result<(), Error>> + Send + 'static>(
    keys: &Mirror<Option<Version>>,
    at_once: usize,
    job: impl Fn(String) -> F,
) -> Result<Infallible, Error> {
    // `None` while its job runs, and then when it may run again.
    let (mut tried, mut jobs) = (BTreeMap::<String, Option<Instant>>::new(), JoinSet::new());
    let mut changes = keys.changes();
    loop {
        let now = Instant::now();
        let mut due: Vec<_> = keys.read(|keys| {
            tried.retain(|key, at| at.is_none() || keys.get(key).is_some_and(Option::is_some));
            let turn = |(key, version): (&String, &Option<Version>)| match tried.get(key) {
                None => Some((None, (*version)?, key.clone())),
                Some(at) => Some((Some(at.filter(|&at| at <= now)?), (*version)?, key.clone())),
            };
            keys.iter().filter_map(turn).collect()
        });
        due.sort_unstable();
        for (.., key) in due.into_iter().take(at_once.saturating_sub(jobs.len())) {
            tried.insert(key.clone(), None);
            let job = job(key.clone());
            jobs.spawn(async move { (key, job.await) });
        }
        tokio::select! {
            Some(ended) = jobs.join_next() => {
                let (key, outcome) = ended.map_err(|cause| Error::Failed(cause.to_string()))?;
                let pause = match outcome {
                    Ok(()) => TICK,
                    Err(Error::Superseded) => 10 * TICK,
                    Err(cause) => {
                        tracing::warn!("{key} will be tried again: {cause}");
                        RETRY_PAUSE
                    }
                };
                tried.insert(key, Some(Instant::now() + pause));
            }
            _ = changes.changed() => sleep(TICK).await,
            () = sleep(TICK), if !tried.is_empty() => {}
        }
    }
}
