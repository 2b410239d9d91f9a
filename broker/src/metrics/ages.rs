//! The age of old backlogs, which takes reading their first entry.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use geminga_model::TopicName;
use geminga_topic::figures::Oldest;
use geminga_topic::{MessageId, wall_clock_ms};
use tokio::time::sleep;

use super::book::Reading;
use crate::topics::Topics;

/// For one page. Those that have waited longest go first.
const MAX_READS: usize = 64;
const READS_AT_ONCE: usize = 4;
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default)]
struct Known {
    tried_ms: u64,
    /// The entry that was first, when it was stored, and when that was read.
    found: Option<(MessageId, u64, u64)>,
}

/// Only the subscriptions that have an old backlog now.
#[derive(Default)]
pub(super) struct Ages(HashMap<(TopicName, Arc<str>), Known>);

impl Ages {
    /// Gives the readings their ages. One that has moved on since it was read keeps the age that it had then.
    pub async fn fill(&mut self, readings: &mut [Reading], topics: &Topics) {
        let (earlier, mut wanted) = (std::mem::take(&mut self.0), Vec::new());
        for Reading { name, figures, .. } in &*readings {
            for subscription in figures.iter().flat_map(|it| &it.subscriptions).filter(|it| it.is_durable) {
                let Oldest::At(id) = subscription.oldest else { continue };
                let key = (name.clone(), subscription.name.clone());
                let known = earlier.get(&key).copied().unwrap_or_default();
                if known.found.is_none_or(|(found, ..)| found != id) {
                    wanted.push(((known.tried_ms, Reverse(subscription.backlog)), key.clone(), id));
                }
                self.0.insert(key, known);
            }
        }
        wanted.sort_unstable_by_key(|(turn, ..)| *turn);
        wanted.truncate(MAX_READS);
        wanted.iter().for_each(|(_, key, _)| self.0.entry(key.clone()).or_default().tried_ms = wall_clock_ms());
        let reads = futures::stream::iter(wanted).map(|(_, key, id)| async move {
            let stored_ms = topics.get(&key.0)?.read_stored_ms(id).await?;
            Some((key, (id, stored_ms, wall_clock_ms())))
        });
        let found: Vec<_> = reads.buffer_unordered(READS_AT_ONCE).take_until(sleep(PATIENCE)).collect().await;
        found.into_iter().flatten().for_each(|(key, found)| self.0.entry(key).or_default().found = Some(found));

        for Reading { name, figures, .. } in readings {
            for subscription in figures.iter_mut().flat_map(|it| &mut it.subscriptions) {
                if let Oldest::At(first) = subscription.oldest
                    && let Some(known) = self.0.get(&(name.clone(), subscription.name.clone()))
                    && let Some((id, stored_ms, read_ms)) = known.found
                {
                    let as_of_ms = if id == first { wall_clock_ms() } else { read_ms };
                    subscription.oldest = Oldest::Aged(Duration::from_millis(as_of_ms.saturating_sub(stored_ms)));
                }
            }
        }
    }
}
