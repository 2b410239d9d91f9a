//! What happens to a topic because time passes: expiry, quotas, trimming and going idle.

use std::sync::Arc;
use std::time::Duration;

use geminga_pulsar::proto::ServerError;
use geminga_trace::Kind;
use tokio::time::Instant;

use super::visit::later;
use super::{Ending, Topic};
use crate::dedup::Dedup;
use crate::trace::Who;
use crate::{Error, Index, QuotaAction, TopicConfig};

const INTERVAL: Duration = Duration::from_secs(15);
/// For a topic with a TTL or a backlog quota, or whose tenant's storage is full.
const BRISK_INTERVAL: Duration = Duration::from_secs(3);
/// A subscription that has consumers is saved this often, so that its expiry counts from about the right time after a crash.
const ACTIVITY_SAVE_INTERVAL_MS: u64 = 30_000;
/// No subscription expires this soon after a load: the last owner's consumers may be on their way.
const RECONNECT_GRACE: Duration = Duration::from_secs(10);

pub(super) struct Upkeep {
    pub next_at: Instant,
    /// When an entry was last confirmed, or the topic loaded.
    pub written_at: Instant,
    /// When a client last came or went, in milliseconds since 1970; 0 if none has since the load.
    pub used_ms: u64,
    pub is_visited: bool,
    /// Retention keeps nothing below this.
    pub truncated: Index,
    loaded_at: Instant,
    snapshot_at: Instant,
    ttl: Horizon,
    age_quota: Horizon,
}

/// How far the entries go that are older than some age.
#[derive(Default)]
struct Horizon {
    end: Index,
    /// When the entry at `end` was stored: there is no need to search again until that is too old as well.
    next_stored_ms: u64,
    searching: bool,
}

impl Upkeep {
    pub fn new(now: Instant) -> Self {
        let (ttl, age_quota) = Default::default();
        Self {
            next_at: now + Duration::from_secs(1),
            written_at: now,
            used_ms: 0,
            is_visited: false,
            truncated: 0,
            loaded_at: now,
            snapshot_at: now,
            ttl,
            age_quota,
        }
    }

    pub fn is_searching(&self) -> bool {
        self.ttl.searching || self.age_quota.searching
    }

    /// When the TTL or the age quota next reaches an entry of a backlog that starts at `floor`.
    pub fn next_expiry_ms(&self, config: &TopicConfig, floor: Index) -> Option<u64> {
        // What the TTL has passed and left is delayed, and may fall due at any time.
        let by_ttl = config.ttl.map(|ttl| if floor < self.ttl.end { 0 } else { later(self.ttl.next_stored_ms, ttl) });
        let evicting = config.age_quota.filter(|quota| quota.action == QuotaAction::EvictBacklog);
        by_ttl.into_iter().chain(evicting.map(|quota| later(self.age_quota.next_stored_ms, quota.limit))).min()
    }
}

impl Topic {
    pub(crate) fn configure(&mut self, config: Arc<TopicConfig>) {
        if config == self.config {
            return;
        }
        if config.placement != self.config.placement {
            self.log.roll();
            self.tracer.book.roll();
        }
        self.tracer.notes.is_on = config.trace.is_on && self.is_persistent();
        if config.deduplication != self.dedup.is_some() {
            (self.dedup, self.saver.dedup) = (config.deduplication.then(Dedup::default), true);
        }
        if config.delayed_delivery != self.config.delayed_delivery {
            self.subscriptions.values_mut().for_each(|subscription| subscription.reconsider_delays());
        }
        if config.encryption_required && !self.config.encryption_required {
            self.dismiss_producers(&Error::Unloading);
        }
        let has_new_rates = config.rates != self.config.rates;
        let has_new_links = config.replication != self.config.replication;
        self.config = config;
        if has_new_links {
            self.apply_replication();
        }
        if has_new_rates {
            self.apply_rates();
        }
        (self.upkeep.ttl, self.upkeep.age_quota, self.upkeep.next_at) =
            (Horizon::default(), Horizon::default(), self.now.instant);
        self.save_at(self.now.instant);
        self.on_timer();
    }

    pub(super) fn on_timer(&mut self) {
        let now = self.now.instant;
        self.all_stirred = true;
        self.shed_if_stalled();
        if now >= self.upkeep.next_at {
            let config = &self.config;
            let has_quota = config.size_quota.is_some() || config.age_quota.is_some();
            let is_brisk = config.ttl.is_some() || has_quota || config.reached_storage_cap.is_some();
            self.upkeep.next_at = now + if is_brisk { BRISK_INTERVAL } else { INTERVAL }.min(config.idle_after);
            if self.ending.is_none() {
                self.keep_up();
            }
        }
        let save_at = self.saver.due_at.filter(|&at| at > now);
        self.timer.as_mut().reset(save_at.map_or(self.upkeep.next_at, |at| at.min(self.upkeep.next_at)));
    }

    pub(super) fn keep_up(&mut self) {
        let (now, has_put_off_save) = (self.now.instant, self.saver.due_at.is_some());
        self.expire_subscriptions();
        if let Some(ttl) = self.config.ttl {
            self.advance_horizon(ttl, |upkeep| &mut upkeep.ttl);
        }
        if let Some(quota) = self.config.age_quota {
            self.advance_horizon(quota.limit, |upkeep| &mut upkeep.age_quota);
        }
        self.enforce_limits();
        self.keep_up_offload();
        self.compact_if_due();
        self.keep_up_links();
        self.tracer.book.keep_up(&self.config, self.now);
        self.throttle.subscribes.forget_rested(now);
        if self.config.reached_storage_cap.is_some() && self.is_persistent() {
            // Only a closed ledger can be deleted.
            self.log.rest();
        }
        if now - self.upkeep.snapshot_at >= self.config.deduplication_snapshot_interval {
            self.upkeep.snapshot_at = now;
            self.saver.dedup |= self.saver.dedup_entries != Some(self.log.segments.end().entries);
        }
        if now - self.upkeep.written_at >= BRISK_INTERVAL {
            self.tail.clear();
            self.pending.shrink_to_fit();
        }
        if now - self.upkeep.written_at >= self.config.idle_after {
            self.log.rest();
            if self.now.wall_ms >= later(self.upkeep.used_ms, self.config.idle_after)
                && !self.has_clients()
                && self.pending.is_empty()
                && !self.is_compacting()
                && !self.is_offloading()
                && !self.is_replicating()
            {
                self.ending = Some(Ending::Unload);
            }
        }
        // Retention may have freed a segment. A save with nothing to write costs no commit, and one that is put off keeps
        // its time, which it shares with other topics.
        if !has_put_off_save {
            self.save_at(now);
        }
    }

    fn expire_subscriptions(&mut self) {
        let (now, mut expired) = (self.now, Vec::new());
        let expiry = self
            .config
            .subscription_expiry
            .filter(|_| self.upkeep.is_visited || now.instant >= self.upkeep.loaded_at + RECONNECT_GRACE);
        for (name, subscription) in &mut self.subscriptions {
            subscription.tidy();
            let idle_ms = now.wall_ms.saturating_sub(subscription.active_ms);
            if !subscription.consumers.is_empty() {
                if expiry.is_some() && idle_ms >= ACTIVITY_SAVE_INTERVAL_MS {
                    subscription.active_ms = now.wall_ms;
                    subscription.cursor.touch();
                }
            } else if subscription.durable {
                let is_expired = expiry.is_some_and(|expiry| u128::from(idle_ms) > expiry.as_millis());
                expired.extend(is_expired.then(|| name.clone()));
            } else if subscription.linger_until.is_none_or(|until| until <= now.instant) {
                expired.push(name.clone());
            }
        }
        if expired.iter().any(|name| self.subscriptions[name].following.is_replicated) {
            self.ask_to_be_told_again();
        }
        expired.iter().for_each(|name| self.delete_subscription(name));
    }

    fn advance_horizon(&mut self, age: Duration, pick: fn(&mut Upkeep) -> &mut Horizon) {
        let cutoff_ms = self.now.wall_ms.saturating_sub(age.as_millis().try_into().unwrap_or(u64::MAX));
        let (has_backlog, config) = (self.slowest_floor() < self.log.segments.end().entries, self.config.clone());
        let horizon = pick(&mut self.upkeep);
        if horizon.searching || horizon.next_stored_ms > cutoff_ms || !has_backlog {
            return;
        }
        horizon.searching = true;
        let view = self.log.view();
        let search = async move {
            let end = view.search(|tally| tally.stored_ms > cutoff_ms).await?;
            let next_stored_ms = view.entry(end).await?.map_or(0, |entry| entry.tally.stored_ms);
            Ok::<_, Error>(Horizon { end, next_stored_ms, searching: false })
        };
        self.spawn(search, move |topic, found| {
            pick(&mut topic.upkeep).searching = false;
            match found {
                Ok(found) if Arc::ptr_eq(&config, &topic.config) => *pick(&mut topic.upkeep) = found,
                Ok(_) => {}
                Err(cause) => tracing::warn!("{}: cannot tell which entries have expired: {cause}", topic.name),
            }
            topic.enforce_limits();
        });
    }

    fn enforce_limits(&mut self) {
        let floor = self.slowest_floor();
        if let Some(ttl) = self.config.ttl {
            let cutoff_ms = self.now.wall_ms.saturating_sub(ttl.as_millis().try_into().unwrap_or(u64::MAX));
            self.expire(self.due.due_by(floor..self.upkeep.ttl.end, cutoff_ms));
        }
        if self.config.age_quota.is_some_and(|quota| quota.action == QuotaAction::EvictBacklog) {
            self.expire(std::iter::once(floor..self.upkeep.age_quota.end));
        }
        if let Some(quota) = self.config.size_quota.filter(|quota| quota.action == QuotaAction::EvictBacklog)
            && self.backlog_bytes() > quota.limit
        {
            self.expire(std::iter::once(floor..self.log.segments.estimate_start_of_last(quota.limit / 10 * 9)));
        }
        if let Err(error) = self.check_quotas() {
            self.dismiss_producers(&error);
        }
    }

    /// Acknowledges these entries for every durable subscription.
    fn expire(&mut self, runs: impl IntoIterator<Item = std::ops::Range<Index>> + Clone) {
        let end = self.log.segments.end().entries;
        for subscription in self.subscriptions.values_mut().filter(|subscription| subscription.durable) {
            let before = subscription.cursor.backlog(end);
            let unacked = runs.clone().into_iter().flat_map(|run| subscription.cursor.unacked_runs(run));
            let who = Who::Subscription(subscription);
            self.tracer.notes.runs(Kind::Expired, who, unacked, &self.log.segments, self.now.wall_ms);
            runs.clone().into_iter().for_each(|run| subscription.ack(run));
            let count = before - subscription.cursor.backlog(end);
            subscription.expired.record(count, 0, self.now.instant);
            self.env.traffic.expired.inc_by(count);
        }
        self.expire_unsent(runs);
        self.all_stirred = true;
        self.save_soon();
    }

    /// The first entry that some durable subscription has not acknowledged, or some remote region lacks.
    pub(super) fn slowest_floor(&self) -> Index {
        self.subscriptions_floor().into_iter().chain(self.geo.floor()).min().unwrap_or(self.log.segments.end().entries)
    }

    pub(super) fn subscriptions_floor(&self) -> Option<Index> {
        self.subscriptions.values().filter(|it| it.holds_backlog()).map(|it| it.cursor.floor()).min()
    }

    pub(super) fn backlog_bytes(&self) -> u64 {
        self.log.segments.estimate_bytes_from(self.slowest_floor())
    }

    /// Whether the tenant's storage and the backlog allow producers.
    pub(super) fn check_quotas(&self) -> Result<(), Error> {
        self.check_quotas_from(self.slowest_floor())
    }

    /// The same, for a backlog that starts at `floor`.
    pub(super) fn check_quotas_from(&self, floor: Index) -> Result<(), Error> {
        if let Some(cap_bytes) = self.config.reached_storage_cap.filter(|_| self.is_persistent()) {
            let tenant = self.name.namespace().tenant();
            let why = format!("Tenant {tenant} has reached its storage quota of {cap_bytes} bytes");
            return Err(Error::refused(ServerError::ProducerBlockedQuotaExceededError, why));
        }
        let by_size =
            self.config.size_quota.filter(|it| self.log.segments.estimate_bytes_from(floor) >= it.limit.max(1));
        let by_age = self.config.age_quota.filter(|_| floor < self.upkeep.age_quota.end);
        let code =
            by_size.map(|quota| quota.action).into_iter().chain(by_age.map(|quota| quota.action)).find_map(|action| {
                match action {
                    QuotaAction::HoldProducers => Some(ServerError::ProducerBlockedQuotaExceededError),
                    QuotaAction::FailProducers => Some(ServerError::ProducerBlockedQuotaExceededException),
                    QuotaAction::EvictBacklog => None,
                }
            });
        code.map_or(Ok(()), |code| {
            Err(Error::refused(code, "Cannot create producer on topic with backlog quota exceeded"))
        })
    }
}
