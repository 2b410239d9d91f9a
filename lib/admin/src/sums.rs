//! The figures of a partitioned topic, from those of its partitions.

use crate::stats::{ReplicationStats, SubscriptionStats, TopicStats};

macro_rules! add {
    ($sum:ident, $part:ident: $($field:ident)*) => { $($sum.$field += $part.$field;)* };
}

impl TopicStats {
    /// Publishers and consumers are listed once for each partition that they are connected to.
    pub fn sum<'a>(partitions: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sum = Self::default();
        for part in partitions {
            add!(sum, part: msg_rate_in msg_throughput_in msg_rate_out msg_throughput_out msg_in_counter);
            add!(sum, part: publish_rate_limited_times);
            add!(sum, part: bytes_in_counter msg_out_counter bytes_out_counter storage_size backlog_size);
            add!(sum, part: waiting_publishers non_contiguous_deleted_messages_ranges);
            earliest(&mut sum.earliest_msg_publish_time_in_backlogs, part.earliest_msg_publish_time_in_backlogs);
            earliest(&mut sum.topic_creation_time_stamp, part.topic_creation_time_stamp);
            sum.last_publish_time_stamp = sum.last_publish_time_stamp.max(part.last_publish_time_stamp);
            add!(sum, part: offloaded_storage_size);
            sum.last_offload_success_time_stamp =
                sum.last_offload_success_time_stamp.max(part.last_offload_success_time_stamp);
            sum.last_offload_failure_time_stamp =
                sum.last_offload_failure_time_stamp.max(part.last_offload_failure_time_stamp);
            let (all, own) = (&mut sum.compaction, &part.compaction);
            add!(all, own: last_compaction_removed_event_count last_compaction_duration_time_in_mills);
            all.last_compaction_succeed_timestamp =
                all.last_compaction_succeed_timestamp.max(own.last_compaction_succeed_timestamp);
            all.last_compaction_failed_timestamp =
                all.last_compaction_failed_timestamp.max(own.last_compaction_failed_timestamp);
            sum.publishers.extend(part.publishers.iter().cloned());
            sum.placement_warning = sum.placement_warning.or(part.placement_warning.clone());
            sum.writes_blocked_by = sum.writes_blocked_by.or(part.writes_blocked_by.clone());
            for (remote, link) in &part.replication {
                sum.replication.entry(remote.clone()).and_modify(|sum| sum.add(link)).or_insert_with(|| link.clone());
            }
            for (name, subscription) in &part.subscriptions {
                let entry = sum.subscriptions.entry(name.clone());
                entry.and_modify(|sum| sum.add(subscription)).or_insert_with(|| subscription.clone());
            }
        }
        if sum.msg_rate_in > 0.0 {
            sum.average_msg_size = sum.msg_throughput_in / sum.msg_rate_in;
        }
        sum
    }
}

impl ReplicationStats {
    pub fn add(&mut self, part: &Self) {
        add!(self, part: replication_backlog replication_backlog_bytes msg_rate_expired msg_expired_count);
        add!(self, part: msg_rate_in msg_throughput_in msg_rate_out msg_throughput_out);
        self.connected &= part.connected;
        self.replication_delay_in_seconds = self.replication_delay_in_seconds.max(part.replication_delay_in_seconds);
        self.problem = self.problem.take().or(part.problem.clone());
        for (name, count) in &part.unsent_acks {
            *self.unsent_acks.entry(name.clone()).or_default() += count;
        }
    }
}

impl SubscriptionStats {
    fn add(&mut self, part: &Self) {
        add!(self, part: msg_rate_out msg_throughput_out msg_out_counter bytes_out_counter msg_rate_redeliver);
        add!(self, part: message_ack_rate msg_rate_expired total_msg_expired msg_backlog msg_backlog_no_delayed);
        add!(self, part: msg_delayed backlog_size unacked_messages non_contiguous_deleted_messages_ranges);
        earliest(&mut self.earliest_msg_publish_time_in_backlog, part.earliest_msg_publish_time_in_backlog);
        self.is_dormant &= part.is_dormant;
        self.is_deleted_elsewhere |= part.is_deleted_elsewhere;
        self.blocked_subscription_on_unacked_msgs |= part.blocked_subscription_on_unacked_msgs;
        self.dispatch_paused_by = self.dispatch_paused_by.take().or(part.dispatch_paused_by.clone());
        self.last_acked_timestamp = self.last_acked_timestamp.max(part.last_acked_timestamp);
        self.last_consumed_timestamp = self.last_consumed_timestamp.max(part.last_consumed_timestamp);
        self.consumers.extend(part.consumers.iter().cloned());
    }
}

/// 0 is no time at all.
fn earliest(time: &mut u64, other: u64) {
    *time = [*time, other].into_iter().filter(|&time| time > 0).min().unwrap_or(0);
}
