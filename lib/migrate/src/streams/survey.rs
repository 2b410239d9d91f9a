//! How much of a namespace's stream topics a cluster would have to copy.

use futures::{StreamExt, TryStreamExt, stream};
use geminga_meta::{Meta, Range};
use geminga_model::NamespaceName;
use geminga_stream::{Bounds, Index, LogId, Topic};

use super::{CONCURRENT_TOPICS, tables, topics_of};
use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamSurvey {
    pub topics: u64,
    /// An estimate, which takes a log's records to be of one size.
    pub bytes: u64,
    /// Whether the namespace has stream topics or tables.
    pub needs_store: bool,
}

pub async fn survey_streams(source: &Meta, target: &Meta, namespace: &NamespaceName) -> Result<StreamSurvey, Error> {
    let (ours, theirs) = (&Index::new(target.clone()), &Index::new(source.clone()));
    let lacking = |topic: Topic| async move {
        let (copies, originals) = tokio::try_join!(biased; ours.topic_bounds(topic.id), theirs.topic_bounds(topic.id))?;
        let lacking = |(log, original): (LogId, Bounds)| {
            let from = copies.get(&log).map_or(0, |copy| copy.end).max(original.start);
            let (wanted, held) = (original.end.saturating_sub(from), original.end.saturating_sub(original.start));
            (u128::from(original.bytes()) * u128::from(wanted) / u128::from(held.max(1))) as u64
        };
        Ok::<u64, Error>(originals.into_iter().map(lacking).sum())
    };
    let topics = topics_of(source, namespace).await?;
    let sizes: Vec<_> = stream::iter(topics).map(lacking).buffer_unordered(CONCURRENT_TOPICS).try_collect().await?;
    let has_tables = !source.scan(Range::prefix(tables(namespace)).limit(1)).await?.is_empty();
    Ok(StreamSurvey {
        topics: sizes.len() as u64,
        bytes: sizes.iter().sum(),
        needs_store: has_tables || !sizes.is_empty(),
    })
}
