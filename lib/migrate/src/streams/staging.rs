//! Makes the target's records of the topics equal to the source's, and finds what its logs lack.
//!
//! A topic keeps its id and is served by one cluster at a time, so any copy of a log is a part of the same sequence of
//! records: what an earlier stay or attempt has left can be built on, and a late append can only add what belongs there.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use geminga_meta::logs::{Head, LOGS_PREFIX, SPANS_PREFIX, topic_prefix};
use geminga_meta::{Outcome, Txn, numbered_key};
use geminga_stream::keys::{self, FILES_PREFIX};
use geminga_stream::{Bounds, Index, LogId, Topic};
use prost::Message;

use super::{CONCURRENT_TOPICS, Crossing, Stretch, staging_prefix, topics_of};
use crate::Error;
use crate::store::commit_all;

const CONCURRENT_LOGS: usize = 16;

impl Crossing<'_> {
    /// Each topic's stretches are side by side in the answer.
    pub(super) async fn stage(&self, topics: &[Topic], guard: &Txn) -> Result<Vec<Stretch>, Error> {
        let staged = topics_of(&self.target.meta, self.namespace).await?;
        let mut staged: BTreeMap<_, _> = staged.into_iter().map(|topic| (topic.id, topic)).collect();
        let mut staging = Vec::new();
        for topic in topics {
            let copy = staged.remove(&topic.id);
            staging.push(async move {
                self.stage_record(topic, copy, guard).await?;
                self.stage_logs(topic, guard).await
            });
        }
        commit_all(&self.target.meta, guard, staged.values().map(Topic::removal).collect()).await?;
        stream::iter(staging).buffer_unordered(CONCURRENT_TOPICS).try_concat().await
    }

    async fn stage_record(&self, topic: &Topic, copy: Option<Topic>, guard: &Txn) -> Result<(), Error> {
        let mut txn = guard.clone().put(topic.key(), topic.encode());
        match &copy {
            Some(copy) if copy.encode() == topic.encode() => return Ok(()),
            Some(_) => {}
            None => {
                let prefixes = [FILES_PREFIX, LOGS_PREFIX, SPANS_PREFIX].map(|prefix| topic_prefix(prefix, topic.id));
                txn = prefixes.into_iter().fold(txn, Txn::if_empty);
                txn = txn.put(numbered_key(&staging_prefix(self.namespace), topic.id), "");
            }
        }
        let added = copy.map_or(0, |copy| copy.partitions)..topic.partitions;
        let txn = added.fold(txn, |txn, partition| txn.put(keys::head(topic.log(partition)), Bytes::new()));
        let Outcome::Conflict { condition, .. } = self.target.meta.commit(txn).await? else { return Ok(()) };
        let (target, name) = (&self.target.address.name, &topic.name);
        Err(match condition.checked_sub(guard.conditions.len()) {
            None => Error::overtaken(),
            Some(0) => Error::Retry(format!("{target}'s compactor has yet to free the files of {name}'s last stay")),
            Some(_) => Error::Blocked(format!("{target} has another topic with the id of {name}")),
        })
    }

    /// The target is read first, so it cannot be ahead.
    async fn stage_logs(&self, topic: &Topic, guard: &Txn) -> Result<Vec<Stretch>, Error> {
        let index = Index::new(self.target.meta.clone());
        let copies = index.topic_bounds(topic.id).await?;
        let originals = Index::new(self.source.clone()).topic_bounds(topic.id).await?;
        let (mut trims, mut stretches) = (Vec::new(), Vec::new());
        for (log, copy) in copies {
            // The topic has just been deleted.
            let Some(original) = originals.get(&log) else { continue };
            if copy.end > original.end || copy.start > original.start {
                let (target, name) = (&self.target.address.name, &topic.name);
                return Err(Error::Blocked(format!("{target} has kept a later {name}: abort, and finalize first")));
            }
            if copy.start < original.start {
                trims.push(trim(&index, log, copy, original.start));
            }
            let (from, to) = (copy.end.max(original.start), original.end);
            stretches.extend((from < to).then_some(Stretch { log, from, to }));
        }
        let trims = stream::iter(trims).buffer_unordered(CONCURRENT_LOGS).try_collect().await?;
        commit_all(&self.target.meta, guard, trims).await.map(|()| stretches)
    }
}

/// Has a copy begin at `start`. One that ends before that is emptied, and goes on from there.
async fn trim(index: &Index, log: LogId, copy: Bounds, start: u64) -> Result<Txn, Error> {
    let Bounds { total_bytes, reached_time_ms, stored_ms, .. } = copy;
    if copy.end < start {
        let head = Head { end: start, total_bytes, reached_time_ms, stored_ms }.encode_to_vec();
        return Ok(Index::set_floor(log, start, total_bytes)
            .put(keys::head(log), head)
            .delete_prefix(log.prefix(SPANS_PREFIX)));
    }
    let span = index.locate(log, start, 1).await?.spans.pop();
    Ok(Index::set_floor(log, start, span.map_or(total_bytes, |span| span.bytes_before(start))))
}
