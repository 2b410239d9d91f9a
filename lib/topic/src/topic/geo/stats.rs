//! How far each link is behind.

use std::collections::BTreeMap;

use geminga_admin::stats::ReplicationStats;

use super::Topic;
use crate::geo::Link;

impl Topic {
    /// For the regions that it sends to, and those that it only hears from.
    pub(crate) fn replication_stats(&mut self) -> BTreeMap<String, ReplicationStats> {
        let now = self.now.instant;
        let links = self.geo.links.iter().map(|(remote, link)| (remote.clone(), self.backlog_of(link)));
        let mut all: BTreeMap<_, _> = links.collect();
        for (stats, link) in all.values_mut().zip(self.geo.links.values_mut()) {
            (stats.msg_rate_out, stats.msg_throughput_out) = link.out.per_second(now);
            (stats.msg_rate_expired, stats.msg_expired_count) = (link.expired.per_second(now).0, link.expired.messages);
        }
        for (region, arrivals) in &mut self.geo.arrivals {
            let is_feeding = self.geo.feeders.values().any(|feeder| feeder.region == *region);
            let inbound = || ReplicationStats { connected: is_feeding, ..ReplicationStats::default() };
            let stats = all.entry(region.to_string()).or_insert_with(inbound);
            (stats.msg_rate_in, stats.msg_throughput_in) = arrivals.per_second(now);
        }
        all
    }

    fn backlog_of(&self, link: &Link) -> ReplicationStats {
        let (segments, backlog) = (&self.log.segments, self.unsent(link));
        let (floor, end) = (link.record.floor.unwrap_or(0), segments.end().entries);
        let bytes = u128::from(segments.estimate_bytes_from(floor)) * u128::from(backlog);
        let oldest_ms = link.oldest_ms.filter(|_| backlog > 0).unwrap_or(self.now.wall_ms);
        let untold = self.subscriptions.iter().map(|(name, it)| (name.to_string(), link.unconfirmed(it)));
        ReplicationStats {
            connected: link.is_connected || link.problem.is_none(),
            replication_backlog: backlog,
            replication_backlog_bytes: (bytes / u128::from(end.saturating_sub(floor).max(1))) as u64,
            replication_delay_in_seconds: self.now.wall_ms.saturating_sub(oldest_ms) / 1000,
            problem: link.problem.clone(),
            unsent_acks: untold.filter(|&(_, count)| count > 0).collect(),
            ..ReplicationStats::default()
        }
    }

    /// Call this before the log's end moves on.
    pub(in crate::topic) fn note_fresh_backlog(&mut self) {
        let (lineage, own) = (&self.geo.lineage, self.log.segments.end().own());
        for link in self.geo.links.values_mut() {
            if link.record.floor.is_some_and(|floor| lineage.own_before(floor) >= own) {
                link.oldest_ms = Some(self.now.wall_ms);
            }
        }
    }

    /// Reads the time of each link's oldest entry, where that is not known.
    pub(super) fn find_oldest_unsent(&mut self) {
        let lacking = self.geo.links.iter().filter(|(_, link)| link.oldest_ms.is_none() && self.unsent(link) > 0);
        for (remote, floor) in lacking.map(|(remote, link)| (remote.clone(), link.record.floor)).collect::<Vec<_>>() {
            let view = self.log.view();
            self.spawn(async move { view.entry(floor?).await.ok()? }, move |topic, entry| {
                if let Some(link) = topic.geo.links.get_mut(&remote).filter(|link| link.oldest_ms.is_none()) {
                    link.oldest_ms = entry.map(|entry| entry.stored_ms());
                }
            });
        }
    }
}
