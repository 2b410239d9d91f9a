//! Counts what stream topics hold, from memory, and how far their groups lag, from the metastore.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use geminga_kafka::groups::{self, Committed};
use geminga_meta::Error;
use geminga_migrate::Stage;
use geminga_model::NamespaceName;
use geminga_stream::{Bounds, Streams, Topic};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use crate::service::Shared;
use crate::stream_reports::Holdings;

/// Of groups, which can be large: by one caller, and by all.
pub(crate) const READS_AT_ONCE: usize = 4;
const MAX_READS: usize = 16;
/// A count is given up after this long, and no longer shown when it has this age.
const MAX_AGE: Duration = Duration::from_secs(600);
/// The next count waits for so many times as long as the last took, up to a limit.
const REST_PER_WORK: u32 = 4;
const MAX_REST: Duration = Duration::from_secs(120);

/// Of one group on one topic.
pub(crate) struct Lag {
    pub namespace: NamespaceName,
    pub group: Arc<str>,
    pub topic: String,
    pub records: u64,
}

pub(crate) struct Census {
    pub reads: Semaphore,
    /// Held by the count that is under way. It says when the next may begin.
    turn: Arc<tokio::sync::Mutex<Instant>>,
    latest: Mutex<Option<(Instant, Arc<[Lag]>)>>,
}

impl Default for Census {
    fn default() -> Self {
        Self { reads: Semaphore::new(MAX_READS), turn: Arc::new(Instant::now().into()), latest: Mutex::default() }
    }
}

impl From<Bounds> for Holdings {
    fn from(it: Bounds) -> Self {
        let (records, wal_records) = (it.end.saturating_sub(it.start), it.end.saturating_sub(it.wal_start()));
        Self { partitions: 1, records, bytes: it.bytes(), wal_records }
    }
}

/// Of each partition.
pub(crate) fn bounds<'a>(streams: &'a Streams, topic: &'a Topic) -> impl Iterator<Item = Bounds> + 'a {
    topic.logs().map(|log| streams.known_bounds(log).unwrap_or_default())
}

pub(crate) fn holdings(streams: &Streams, topic: &Topic) -> Holdings {
    bounds(streams, topic).map(Holdings::from).sum()
}

/// Records that retention has taken can no longer be read, and do not count.
pub(crate) fn lag(bounds: &Bounds, offset: u64) -> u64 {
    bounds.end.saturating_sub(offset.max(bounds.start))
}

/// A group's offsets by topic and partition, without those of deleted topics.
pub(crate) async fn positions(
    streams: &Streams,
    namespace: &NamespaceName,
    group: &str,
) -> Result<BTreeMap<(String, u32), (u64, Bounds)>, Error> {
    let current = |Committed { topic, topic_id, partition, offset }| {
        let log = streams.catalog().get(namespace, &topic).filter(|it| it.id == topic_id)?.log(partition);
        Some(((topic, partition), (u64::try_from(offset).ok()?, streams.known_bounds(log)?)))
    };
    Ok(groups::offsets(streams.meta(), namespace, group).await?.into_iter().filter_map(current).collect())
}

pub(crate) fn lag_by_topic(positions: &BTreeMap<(String, u32), (u64, Bounds)>) -> BTreeMap<String, u64> {
    let mut lags = BTreeMap::<String, u64>::new();
    for ((topic, _), (offset, bounds)) in positions {
        *lags.entry(topic.clone()).or_default() += lag(bounds, *offset);
    }
    lags
}

impl Shared {
    /// Without the copies that a migration is making here, or has left behind.
    pub(crate) fn served_streams(&self, streams: &Streams) -> Vec<Arc<Topic>> {
        let stage = |topic: &Topic| self.catalog.move_record(topic.namespace.as_str()).map(|(it, _)| it.stage);
        let mut topics = streams.catalog().all();
        topics.retain(|topic| !matches!(stage(topic), Some(Stage::Arriving | Stage::Left)));
        topics
    }

    /// The lags of all groups. It counts them if that is due, and gives the last count if that takes over `patience`.
    pub(crate) async fn lags(self: &Arc<Self>, streams: &Streams, patience: Duration) -> Option<Arc<[Lag]>> {
        let turn = &self.census.turn;
        if let Some(mut next) = turn.clone().try_lock_owned().ok().filter(|next| **next <= Instant::now()) {
            let (shared, streams, began) = (self.clone(), streams.clone(), Instant::now());
            tokio::spawn(async move {
                match timeout(MAX_AGE, shared.count_lags(&streams)).await {
                    Ok(Ok(lags)) => *shared.census.latest.lock() = Some((Instant::now(), lags.into())),
                    Ok(Err(cause)) => tracing::warn!("cannot read the groups' offsets: {cause}"),
                    Err(_) => tracing::warn!("cannot read the groups' offsets within {MAX_AGE:?}"),
                }
                *next = Instant::now() + MAX_REST.min(began.elapsed() * REST_PER_WORK);
            });
        }
        drop(timeout(patience, turn.lock()).await);
        self.census.latest.lock().clone().filter(|(at, _)| at.elapsed() < MAX_AGE).map(|(_, lags)| lags)
    }

    async fn count_lags(&self, streams: &Streams) -> Result<Vec<Lag>, Error> {
        let namespaces: BTreeSet<_> = self.served_streams(streams).iter().map(|it| it.namespace.clone()).collect();
        let mut all = Vec::new();
        for namespace in &namespaces {
            let names = groups::names(streams.meta(), namespace).await?;
            let read = |group: String| async move {
                let lags = lag_by_topic(&positions(streams, namespace, &group).await?);
                Ok::<_, Error>((Arc::<str>::from(group), lags))
            };
            let mut each = futures::stream::iter(names).map(read).buffer_unordered(READS_AT_ONCE);
            while let Some((group, lags)) = each.try_next().await? {
                let row = |(topic, records)| Lag { namespace: namespace.clone(), group: group.clone(), topic, records };
                all.extend(lags.into_iter().map(row));
            }
        }
        Ok(all)
    }
}

#[test]
fn lag_counts_only_what_can_still_be_read() {
    let bounds = Bounds { start: 10, end: 30, ..Bounds::default() };
    assert_eq!([0, 10, 25, 30, 31].map(|offset| lag(&bounds, offset)), [20, 20, 5, 0, 0]);
}
