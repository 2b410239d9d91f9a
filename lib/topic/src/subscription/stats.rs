//! A subscription's figures, as the admin API and the metrics report them.

use geminga_admin::stats::{ConsumerStats, CursorStats, DrainingHash, SubscriptionStats, timestamp};
use geminga_pulsar::proto::command_subscribe::SubType;

use super::Subscription;
use crate::TopicConfig;
use crate::env::Now;
use crate::figures::SubscriptionFigures;
use crate::log::Segments;

/// Internal stats list this many runs of acknowledged entries, and stats this many draining hashes of a consumer.
const MAX_LISTED: usize = 1000;

impl Subscription {
    pub fn stats(&mut self, segments: &Segments, config: &TopicConfig, now: Now) -> SubscriptionStats {
        let by_key = self.kind == SubType::KeyShared;
        let consumers = self.consumers.iter_mut().map(|(&key, consumer)| {
            let (msg_rate_out, msg_throughput_out) = consumer.out.per_second(now.instant);
            let ranges = [self.keys.slots_of(key), consumer.hash_ranges.clone()].concat();
            let draining = self.keys.draining(key).map(|(hash, unack_msgs)| DrainingHash { hash, unack_msgs });
            let peer = consumer.client.outbox.peer();
            ConsumerStats {
                consumer_name: consumer.name.clone(),
                msg_rate_out,
                msg_throughput_out,
                msg_out_counter: consumer.out.messages,
                bytes_out_counter: consumer.out.bytes,
                msg_rate_redeliver: consumer.redelivered.per_second(now.instant).0,
                message_ack_rate: consumer.acks.per_second(now.instant).0,
                available_permits: consumer.permits.clamp(i32::MIN.into(), i32::MAX.into()),
                unacked_messages: consumer.unacked,
                blocked_consumer_on_unacked_msgs: consumer.blocked,
                waiting_entries: consumer.queue.len(),
                key_hash_range_arrays: by_key
                    .then(|| ranges.iter().map(|range| [*range.start(), *range.end()]).collect()),
                draining_hashes_count: self.keys.draining(key).count() as u64,
                draining_hashes: by_key.then(|| draining.take(MAX_LISTED).collect()),
                last_acked_timestamp: consumer.acked_ms,
                last_consumed_timestamp: consumer.consumed_ms,
                last_consumed_flow_timestamp: consumer.flow_ms,
                metadata: consumer.metadata.clone(),
                address: peer.address.clone(),
                client_version: peer.client_version.clone(),
                connected_since: timestamp(consumer.connected_ms),
            }
        });
        let consumers: Vec<_> = consumers.collect();
        let (msg_rate_out, msg_throughput_out) = self.out.per_second(now.instant);
        let (msg_backlog, msg_delayed) = (self.retained_backlog(segments), self.delays.len());
        let active = self.current.filter(|_| !self.is_shared()).and_then(|key| self.consumers.get(&key));
        SubscriptionStats {
            kind: if self.consumers.is_empty() && self.out.messages == 0 { "None" } else { self.kind.as_str_name() }
                .into(),
            msg_rate_out,
            msg_throughput_out,
            msg_out_counter: self.out.messages,
            bytes_out_counter: self.out.bytes,
            msg_rate_redeliver: consumers.iter().fold(0.0, |sum, consumer| sum + consumer.msg_rate_redeliver),
            message_ack_rate: consumers.iter().fold(0.0, |sum, consumer| sum + consumer.message_ack_rate),
            msg_rate_expired: self.expired.per_second(now.instant).0,
            total_msg_expired: self.expired.messages,
            msg_backlog,
            msg_backlog_no_delayed: msg_backlog.saturating_sub(msg_delayed),
            msg_delayed: msg_delayed.min(msg_backlog),
            backlog_size: segments.estimate_bytes_from(self.cursor.floor()),
            earliest_msg_publish_time_in_backlog: 0,
            unacked_messages: self.unacked,
            blocked_subscription_on_unacked_msgs: config
                .max_unacked_per_subscription
                .is_some_and(|limit| self.unacked >= limit),
            dispatch_paused_by: self.pause(config).map(str::to_owned),
            active_consumer_name: active.map(|consumer| consumer.name.clone()),
            last_acked_timestamp: self.acked_ms,
            last_consumed_timestamp: self.consumed_ms,
            non_contiguous_deleted_messages_ranges: self.cursor.hole_count() as u64,
            subscription_properties: self.properties.clone(),
            allow_out_of_order_delivery: self.consumers.values().any(|consumer| consumer.out_of_order),
            is_replicated: self.following.is_replicated,
            is_dormant: self.following.is_dormant,
            is_deleted_elsewhere: false,
            is_durable: self.durable,
            durable: self.durable,
            consumers,
        }
    }

    /// Without what only its topic knows: its name, and its oldest entry.
    pub fn figures(&mut self, segments: &Segments, config: &TopicConfig, now: Now) -> SubscriptionFigures {
        let backlog = self.retained_backlog(segments);
        let mut figures = SubscriptionFigures {
            is_durable: self.durable,
            consumers: self.consumers.len(),
            backlog,
            delayed: self.delays.len().min(backlog),
            unacked: self.unacked,
            is_blocked: config.max_unacked_per_subscription.is_some_and(|limit| self.unacked >= limit),
            rate_out: self.out.per_second(now.instant),
            expiry_rate: self.expired.per_second(now.instant).0,
            ..SubscriptionFigures::default()
        };
        for consumer in self.consumers.values_mut() {
            figures.redelivery_rate += consumer.redelivered.per_second(now.instant).0;
            figures.ack_rate += consumer.acks.per_second(now.instant).0;
        }
        figures
    }

    pub(super) fn retained_backlog(&self, segments: &Segments) -> u64 {
        self.cursor.backlog(segments.end().entries) - self.cursor.unacked_below(segments.start().entries)
    }

    pub fn cursor_stats(&self, segments: &Segments) -> CursorStats {
        let runs = self.cursor.acked_runs().take(MAX_LISTED);
        let runs = runs.map(|run| format!("({}..{}]", segments.id_before(run.start), segments.id_before(run.end)));
        let read = segments.id_before(self.read.max(self.cursor.floor()));
        CursorStats {
            mark_delete_position: segments.id_before(self.cursor.floor()).to_string(),
            read_position: format!("{}:{}", read.segment, read.entry + 1),
            waiting_read_op: !self.consumers.is_empty() && self.read >= segments.end().entries,
            pending_read_ops: self.fetching.into(),
            messages_consumed_counter: segments.end().entries - self.cursor.backlog(segments.end().entries),
            individually_deleted_messages: format!("[{}]", runs.collect::<Vec<_>>().join(",")),
            total_non_contiguous_deleted_messages_range: self.cursor.hole_count() as u64,
            number_of_entries_since_first_not_acked_message: self.read.saturating_sub(self.cursor.floor()),
            state: "Open".into(),
            active: !self.consumers.is_empty(),
        }
    }
}
