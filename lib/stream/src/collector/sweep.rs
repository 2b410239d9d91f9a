//! Deletes the objects and ledgers of the WAL that no span refers to.
//!
//! The order is what makes it safe. First the candidates are listed. Then the sessions are read: a candidate whose
//! session has ended, or has passed it, can never gain a span. Only then is the index searched for those it has.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use geminga_meta::logs::{SESSIONS_PREFIX, SPANS_PREFIX};
use geminga_meta::{COLLECTION_PAUSED_KEY, KeyValue, Range, Txn, numbered_key, trailing_number};
use geminga_model::LedgerId;
use geminga_objects::Listed;

use super::Collector;
use crate::{Bounds, Error, LogId, Place, Span, keys};

const LIST_TIMEOUT: Duration = Duration::from_secs(300);
const DELETES_IN_FLIGHT: usize = 16;
/// Appends wait while the metastore applies a transaction, so one removes this many spans,
const SPANS_PER_TXN: usize = 128;
/// or this share of those that the sweep has removed already, so that it keeps up however many there are.
const TXN_SHARE: usize = 32;

#[derive(Default)]
struct Used {
    /// By session and number.
    objects: HashSet<(u64, u64)>,
    ledgers: HashSet<LedgerId>,
}

impl Collector {
    pub async fn sweep(&self) -> Result<(), Error> {
        let (meta, objects) = (&self.index.meta, self.wal.objects());
        // Ledgers are freed even while the object store is away.
        let late = |_| geminga_objects::Error::Retry(format!("no listing within {LIST_TIMEOUT:?}"));
        let listed = tokio::time::timeout(LIST_TIMEOUT, objects.list(self.wal.folder())).await.map_err(late).flatten();
        let ledgers = numbers(meta.scan(Range::prefix(keys::LEDGERS_PREFIX)).await?)?;
        let marks = numbers(meta.scan(Range::prefix(SESSIONS_PREFIX)).await?)?;
        let used = self.prune_spans().await?;
        if meta.get(COLLECTION_PAUSED_KEY).await?.is_some() {
            return Ok(());
        }
        for (id, _) in ledgers.into_iter().filter(|(_, session)| !marks.contains_key(session)) {
            if let Err(cause) = self.settle(LedgerId(id), used.ledgers.contains(&LedgerId(id))).await {
                tracing::warn!("cannot close or delete ledger {id} of the stream topics: {cause}");
            }
        }
        let is_free = |listed: &Listed| {
            self.wal.parse_name(&listed.name).is_some_and(|(session, number)| {
                marks.get(&session).is_none_or(|mark| number < *mark) && !used.objects.contains(&(session, number))
            })
        };
        let (free, kept): (Vec<_>, Vec<_>) = listed?.into_iter().partition(is_free);
        self.metrics.wal_bytes.set(kept.iter().map(|object| object.bytes as i64).sum());
        let delete = |object: Listed| async move { objects.delete(&object.name).await };
        Ok(futures::stream::iter(free).map(delete).buffer_unordered(DELETES_IN_FLIGHT).try_collect().await?)
    }

    /// Its writer is gone. Only a closed ledger is repaired whole.
    async fn settle(&self, id: LedgerId, is_used: bool) -> Result<(), Error> {
        if is_used {
            self.wal.ledgers().recover(id, &Txn::new()).await?;
        } else {
            let txn = Txn::new().if_absent(COLLECTION_PAUSED_KEY).delete(numbered_key(keys::LEDGERS_PREFIX, id.0));
            _ = self.index.meta.commit(geminga_ledger::delete(txn, id)).await?;
        }
        Ok(())
    }

    /// Removes the spans that are deleted or compacted, and returns the places of the others. A span that cannot be
    /// read might refer to anything, so it fails the sweep.
    async fn prune_spans(&self) -> Result<Used, Error> {
        let (mut range, mut used, mut removed) = (Range::prefix(SPANS_PREFIX), Used::default(), 0);
        loop {
            let page = self.index.page(&mut range).await?;
            if page.is_empty() {
                return Ok(used);
            }
            let (mut topics, mut spent) = (HashMap::<u64, BTreeMap<LogId, Bounds>>::new(), Vec::new());
            for stored in page {
                let (log, _) =
                    LogId::of_key(SPANS_PREFIX, &stored.key).ok_or_else(|| stored.corrupt("it has no log"))?;
                let logs = match topics.get(&log.topic) {
                    Some(logs) => logs,
                    None => {
                        let logs = self.index.topic_bounds(log.topic).await;
                        topics.entry(log.topic).or_insert(logs.unwrap_or_default())
                    }
                };
                let span = Span::decode(&stored)?;
                if logs.get(&log).is_some_and(|bounds| span.end <= bounds.wal_start()) {
                    spent.push((stored, span.place));
                } else {
                    used.add(span.place);
                }
            }
            for some in spent.chunks(SPANS_PER_TXN.max(removed / TXN_SHARE)) {
                removed += some.len();
                let txn =
                    some.iter().fold(Txn::new(), |txn, (it, _)| txn.if_version(&it.key, it.version).delete(&it.key));
                if self.index.meta.commit(txn).await?.committed().is_none() {
                    some.iter().for_each(|(_, place)| used.add(place.clone()));
                }
            }
        }
    }
}

impl Used {
    fn add(&mut self, place: Place) {
        match place {
            Place::Object(object) => _ = self.objects.insert((object.session, object.number)),
            Place::Entry(ledger, _) => _ = self.ledgers.insert(ledger),
            Place::File(_) => {}
        }
    }
}

/// Numbered keys with counters.
fn numbers(stored: Vec<KeyValue>) -> Result<BTreeMap<u64, u64>, Error> {
    let pair = |it: &KeyValue| trailing_number(&it.key).zip(it.counter()).ok_or_else(|| it.corrupt("it is no number"));
    Ok(stored.iter().map(pair).collect::<Result<_, _>>()?)
}
