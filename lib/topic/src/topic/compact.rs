//! Starting compactions, publishing their ledgers, and reading those for subscriptions.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use geminga_admin::stats::{CompactedLedger, CompactionStats, CompactionStatus, Progress};
use geminga_meta::Txn;
use geminga_pulsar::proto::{MessageIdData, ServerError};

use super::Topic;
use super::deliver::READ_RETRY_DELAY;
use crate::compaction::{Compacted, Job};
use crate::subscription::Stretch;
use crate::{Client, Error, Index};

/// In Pulsar a compaction is a subscription of this name, and deleting that undoes it.
pub(super) const COMPACTION_SUBSCRIPTION: &str = "__compaction";
/// After a failure, the threshold starts no compaction for this long.
const RETRY_DELAY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Compactor {
    status: CompactionStatus,
    stats: CompactionStats,
    running: Option<Running>,
}

#[derive(Clone, Copy)]
struct Running {
    /// It goes on, round after round, until the horizon is here.
    target: Index,
    began_ms: u64,
    removed_messages: u64,
}

impl Topic {
    pub(crate) fn is_compacting(&self) -> bool {
        self.compactor.running.is_some()
    }

    /// Starts to compact everything that is stored now. Fails with the code `ConsumerBusy` while that is under way.
    pub(crate) fn compact(&mut self) -> Result<(), Error> {
        self.view()?;
        if self.ending.is_some() {
            return Err(Error::Unloading);
        }
        if self.is_compacting() {
            return Err(Error::refused(ServerError::ConsumerBusy, "Compaction already in progress"));
        }
        self.compactor.status = CompactionStatus { status: Progress::Running, last_error: String::new() };
        let target = self.log.segments.end().entries;
        self.compact_further(Running { target, began_ms: self.now.wall_ms, removed_messages: 0 });
        Ok(())
    }

    pub(super) fn is_compaction_due(&self) -> bool {
        let fresh_bytes = self.log.segments.end().bytes.saturating_sub(self.log.segments.horizon().bytes);
        self.is_persistent() && self.config.compaction_threshold.is_some_and(|threshold| fresh_bytes > threshold)
    }

    pub(super) fn compact_if_due(&mut self) {
        let since_failure_ms = self.now.wall_ms.saturating_sub(self.compactor.stats.last_compaction_failed_timestamp);
        if self.is_compaction_due() && u128::from(since_failure_ms) >= RETRY_DELAY.as_millis() {
            _ = self.compact();
        }
    }

    /// The entries from here on are kept until they have been compacted.
    pub(super) fn uncompacted(&self) -> Index {
        let segments = &self.log.segments;
        let is_held =
            segments.compacted.is_some() || self.config.compaction_threshold.is_some() || self.is_compacting();
        if is_held { segments.horizon().entries } else { Index::MAX }
    }

    /// Whether the topic has messages that no retention policy may take.
    pub(super) fn keeps_keys(&self) -> bool {
        let segments = &self.log.segments;
        (self.is_persistent() && self.uncompacted() < segments.end().entries)
            || segments.compacted.as_ref().is_some_and(|it| it.entries > 0)
    }

    fn compact_further(&mut self, running: Running) {
        let fresh = self.log.segments.horizon().entries..running.target;
        if fresh.is_empty() {
            return self.finish_compaction(running, Ok(()));
        }
        self.compactor.running = Some(running);
        let (env, topic, guard) = (self.env.clone(), self.name.clone(), self.guard.clone());
        let job = Job { env, topic, guard, config: self.config.clone(), view: self.log.view(), fresh };
        self.spawn(job.run(), move |topic, result| match result {
            Ok((draft, removed)) => {
                topic.publish_draft(draft, Running { removed_messages: running.removed_messages + removed, ..running });
            }
            Err(error) => topic.finish_compaction(running, Err(error)),
        });
    }

    /// Readers and trimming go by the new ledger only once it is durably the published one.
    fn publish_draft(&mut self, mut draft: Compacted, running: Running) {
        self.save_too(draft.publish(&self.keys, self.log.segments.compacted.as_deref()));
        self.after_save(None, move |topic| {
            let floor = topic.subscriptions.values().map(|subscription| subscription.cursor.floor()).min();
            if let Some((replaced, floor)) = topic.log.segments.compacted.as_ref().zip(floor) {
                draft.inherit_spans(replaced, floor);
            }
            topic.log.segments.compacted = Some(Arc::new(draft));
            topic.all_stirred = true;
            topic.save_soon();
            if topic.ending.is_none() {
                topic.compact_further(running);
            }
        });
    }

    fn finish_compaction(&mut self, running: Running, result: Result<(), Error>) {
        let (Compactor { status, stats, .. }, now_ms) = (&mut self.compactor, self.now.wall_ms);
        stats.last_compaction_removed_event_count = running.removed_messages;
        stats.last_compaction_duration_time_in_mills = now_ms.saturating_sub(running.began_ms);
        match result {
            Ok(()) => (status.status, stats.last_compaction_succeed_timestamp) = (Progress::Success, now_ms),
            Err(cause) => {
                tracing::warn!("{} could not be compacted: {cause}", self.name);
                *status = CompactionStatus { status: Progress::Error, last_error: cause.to_string() };
                stats.last_compaction_failed_timestamp = now_ms;
            }
        }
        self.compactor.running = None;
    }

    /// Deletes the compacted ledger with the next save, and with it the messages that are only there.
    pub(super) fn undo_compaction(&mut self) -> Result<(), Error> {
        if self.is_compacting() {
            return Err(Error::refused(ServerError::ConsumerBusy, "Compaction is in progress"));
        }
        if let Some(compacted) = self.log.segments.compacted.take() {
            self.save_too(compacted.withdraw(&self.keys));
            self.all_stirred = true;
        }
        Ok(())
    }

    pub(super) fn save_too(&mut self, txn: Txn) {
        self.saver.other = std::mem::take(&mut self.saver.other).and(txn);
    }

    pub(super) fn fetch_survivors(&mut self, name: Arc<str>, from: Index) {
        let (Some(subscription), Some(compacted)) =
            (self.subscriptions.get_mut(&name), self.log.segments.compacted.clone())
        else {
            return;
        };
        subscription.fetching = true;
        let (place, max_bytes) = (subscription.place_of(compacted.ledger, from), subscription.fetch_bytes());
        let (ledgers, topic, charge) = (self.env.ledgers.clone(), self.name.clone(), self.env.reads.charge(max_bytes));
        let read = async move {
            let _charge = charge;
            let place = match place {
                Some(place) => place,
                None => compacted.search(&ledgers, |tally| tally.entries > from).await?.0,
            };
            let survivors = VecDeque::from(compacted.read(&ledgers, place, max_bytes).await?);
            let next_place = place + survivors.len() as u64;
            let last = survivors.back().filter(|_| next_place < compacted.entries);
            let covers = from..last.map_or(compacted.horizon.entries, |last| last.entry.index() + 1);
            Ok::<_, Error>(Stretch { ledger: compacted.ledger, covers, survivors, next_place })
        };
        let read = async move {
            let result = read.await;
            if let Err(cause) = &result {
                tracing::warn!("{topic}: cannot read the compacted ledger, and will try again: {cause}");
                tokio::time::sleep(READ_RETRY_DELAY).await;
            }
            result.unwrap_or_default()
        };
        self.spawn(read, move |topic, stretch| {
            topic.stirred.insert(name.clone());
            if let Some(subscription) = topic.subscriptions.get_mut(&name) {
                subscription.fetching = false;
                subscription.fetched_survivors(stretch);
            }
        });
    }

    /// The last message that this consumer would be sent, if it read to the end.
    pub(super) fn last_message_id_for(&self, subscription: &str, client: &Client) -> MessageIdData {
        let (segments, in_log) = (&self.log.segments, self.last_message_id());
        let below = self.subscriptions.get(subscription).and_then(|it| it.consumers.get(&client.key)?.compacted_below);
        let is_all_compacted = below.is_some_and(|below| below.max(segments.start().entries) >= segments.end().entries);
        let Some(compacted) = segments.compacted.as_ref().filter(|_| is_all_compacted) else { return in_log };
        let last = compacted.last.and_then(|index| Some((segments.id_of(index)?, compacted.last_batch_index)));
        let (id, batch_index) = last.unwrap_or((crate::MessageId::EARLIEST, -1));
        MessageIdData { partition: in_log.partition, batch_index: Some(batch_index), ..id.into() }
    }

    pub(crate) fn compaction_status(&self) -> CompactionStatus {
        self.compactor.status.clone()
    }

    pub(super) fn compaction_stats(&self) -> CompactionStats {
        self.compactor.stats.clone()
    }

    pub(super) fn compacted_ledger(&self) -> CompactedLedger {
        self.log.segments.compacted.as_ref().map_or_else(CompactedLedger::default, |compacted| CompactedLedger {
            ledger_id: compacted.ledger as i64,
            entries: compacted.entries as i64,
            size: compacted.bytes as i64,
            ..CompactedLedger::default()
        })
    }
}
