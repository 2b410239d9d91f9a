//! A topic's figures, as the admin API and the metrics report them.

use std::time::Duration;

use geminga_admin::stats::{InternalStats, LedgerInfo, PublisherStats, TopicStats, timestamp};
use tokio::time::Instant;

use super::Topic;
use crate::figures::{Figures, Oldest, SubscriptionFigures};
use crate::log::Stage;
use crate::{Entry, Index};

impl Topic {
    pub(super) fn count_write(&mut self, entry: &Entry, accepted: Instant) {
        if self.is_persistent() {
            self.recent.record(entry, accepted, self.now.instant, &self.env.traffic.latency);
        }
    }

    pub(crate) fn figures(&mut self) -> Figures {
        let (now, segments, is_persistent) = (self.now, &self.log.segments, self.is_persistent());
        let writes = self.recent.writes(now.instant);
        let subscriptions = self.subscriptions.iter_mut().map(|(name, subscription)| {
            let figures = subscription.figures(segments, &self.config, now);
            let first = subscription.cursor.floor().max(segments.start().entries);
            let oldest = match self.recent.stored_by_ms(first) {
                _ if figures.backlog == 0 || !is_persistent => Oldest::Absent,
                Some(stored_ms) => Oldest::Aged(Duration::from_millis(now.wall_ms.saturating_sub(stored_ms))),
                None => segments.id_of(first).map_or(Oldest::Absent, Oldest::At),
            };
            SubscriptionFigures { name: name.clone(), oldest, ..figures }
        });
        Figures {
            subscriptions: subscriptions.collect(),
            links: self.replication_stats(),
            producers: self.producers.attached.len(),
            rate_in: self.stored.per_second(now.instant),
            storage_bytes: self.stored_bytes(),
            backlog_bytes: if is_persistent { self.backlog_bytes() } else { 0 },
            backlog_quota_bytes: self.config.size_quota.map(|quota| quota.limit),
            is_blocked: self.log.obstacle.is_some() || self.log.writer().is_some_and(|it| it.shortage().is_some()),
            writes,
        }
    }

    /// Backlog sizes are estimates; with them comes each subscription's floor, from which they can be made exact.
    pub(crate) fn stats(&mut self) -> (TopicStats, Vec<Index>) {
        let (now, backlog_size, replication) = (self.now, self.backlog_bytes(), self.replication_stats());
        let publishers = self.producers.attached.values_mut().map(|producer| {
            let (msg_rate_in, msg_throughput_in) = producer.accepted.per_second(now.instant);
            let peer = producer.client.outbox.peer();
            PublisherStats {
                producer_id: producer.client.id,
                producer_name: producer.name.to_string(),
                access_mode: producer.mode.as_str_name().into(),
                msg_rate_in,
                msg_throughput_in,
                average_msg_size: mean(msg_throughput_in, msg_rate_in),
                metadata: producer.metadata.clone(),
                address: peer.address.clone(),
                client_version: peer.client_version.clone(),
                connected_since: timestamp(producer.connected_ms),
            }
        });
        let segments = &self.log.segments;
        let (msg_rate_in, msg_throughput_in) = self.stored.per_second(now.instant);
        let mut stats = TopicStats {
            msg_rate_in,
            msg_throughput_in,
            publish_rate_limited_times: self.throttle.held_sends,
            msg_in_counter: self.stored.messages,
            bytes_in_counter: self.stored.bytes,
            average_msg_size: mean(msg_throughput_in, msg_rate_in),
            storage_size: if self.name.domain() == geminga_model::Domain::Persistent {
                segments.estimate_bytes_from(0)
            } else {
                0
            },
            backlog_size,
            publishers: publishers.collect(),
            waiting_publishers: self.producers.waiting.len() as u64,
            deduplication_status: if self.dedup.is_some() { "Enabled" } else { "Disabled" }.into(),
            topic_epoch: self.state.producer_epoch,
            topic_creation_time_stamp: self.state.created_ms,
            last_publish_time_stamp: segments.end().published_ms,
            placement_warning: self.config.placement.warning(),
            writes_blocked_by: self.log.obstacle.clone().or_else(|| self.log.writer()?.shortage()),
            compaction: self.compaction_stats(),
            replication,
            ..TopicStats::default()
        };
        for (name, subscription) in &mut self.subscriptions {
            let mut own = subscription.stats(segments, &self.config, now);
            own.is_deleted_elsewhere = self.geo.is_deleted(name, subscription.following.born);
            stats.msg_rate_out += own.msg_rate_out;
            stats.msg_throughput_out += own.msg_throughput_out;
            stats.msg_out_counter += own.msg_out_counter;
            stats.bytes_out_counter += own.bytes_out_counter;
            stats.non_contiguous_deleted_messages_ranges += own.non_contiguous_deleted_messages_ranges;
            stats.subscriptions.insert(name.to_string(), own);
        }
        self.add_offload_stats(&mut stats);
        (stats, self.subscriptions.values().map(|subscription| subscription.cursor.floor()).collect())
    }

    pub(crate) fn internal_stats(&self) -> InternalStats {
        let segments = &self.log.segments;
        let open = segments.last().filter(|last| last.stage == Stage::Open);
        let ledgers = segments.iter().map(|segment| LedgerInfo {
            ledger_id: segment.id.0,
            stored_in: segment.ledger.0,
            entries: segment.entries(),
            size: segment.bytes(),
            timestamp: if segment.stage == Stage::Open { 0 } else { segment.end.stored_ms },
            offloaded: segment.shelf.is_some(),
            bookkeeper_deleted: segment.shelf.as_ref().is_some_and(|shelf| shelf.record.is_freed),
            ..LedgerInfo::default()
        });
        let state = match (self.state.terminated, open, &self.log.obstacle) {
            (true, ..) => "Terminated",
            (_, Some(_), _) => "LedgerOpened",
            (_, None, Some(_)) => "CreatingLedger",
            (_, None, None) => "ClosedLedger",
        };
        InternalStats {
            entries_added_counter: segments.end().entries,
            number_of_entries: segments.end().entries - segments.start().entries,
            total_size: segments.estimate_bytes_from(0),
            current_ledger_entries: open.map_or(0, |open| open.entries()),
            current_ledger_size: open.map_or(0, |open| open.bytes()),
            pending_add_entries_count: self.log.unconfirmed_count() as u64,
            last_confirmed_entry: segments.id_before(segments.end().entries).to_string(),
            state: state.into(),
            ledgers: ledgers.collect(),
            compacted_ledger: self.compacted_ledger(),
            cursors: self
                .subscriptions
                .iter()
                .map(|(name, it)| (name.to_string(), it.cursor_stats(segments)))
                .collect(),
        }
    }
}

fn mean(total: f64, count: f64) -> f64 {
    if count > 0.0 { total / count } else { 0.0 }
}
