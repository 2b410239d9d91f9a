//! From policies to the settings that a topic runs with.

use std::time::Duration;

use geminga_admin::policies::values::{self, InactiveMode, QuotaPolicy};
use geminga_admin::policies::{Key, Policies, keys};
use geminga_pulsar::proto::command_subscribe::SubType;
use geminga_topic::{
    BacklogQuota, Inactivity, Limit, Offloading, QuotaAction, Rates, Retention, SubscribeLimit, TopicConfig, Tracing,
};
use serde::Deserialize;

pub(super) fn topic_config(policies: &Policies, defaults: &TopicConfig) -> TopicConfig {
    // A policy of 0 lifts a limit that a lower level sets.
    let limit = |key: &Key<u64>, default| policies.get(key).map_or(default, |limit| (limit > 0).then_some(limit));
    let delayed = policies.get(&keys::DELAYED_DELIVERY);
    let types = policies.get(&keys::SUBSCRIPTION_TYPES).unwrap_or_default();
    TopicConfig {
        placement: super::placement::of(policies, defaults),
        deduplication: policies.get(&keys::DEDUPLICATION).unwrap_or(defaults.deduplication),
        deduplication_snapshot_interval: limit(&keys::DEDUPLICATION_SNAPSHOT_SECONDS, None)
            .map_or(defaults.deduplication_snapshot_interval, Duration::from_secs),
        retention: policies.get(&keys::RETENTION).map_or(defaults.retention, retention),
        ttl: limit(&keys::TTL_SECONDS, None).map(Duration::from_secs),
        size_quota: policies.get(&keys::SIZE_QUOTA).and_then(|it| quota(it, u64::try_from(it.limit_size).ok())),
        age_quota: policies
            .get(&keys::AGE_QUOTA)
            .and_then(|it| quota(it, positive(it.limit_time).map(Duration::from_secs))),
        compaction_threshold: limit(&keys::COMPACTION_THRESHOLD, None),
        inactivity: policies.get(&keys::INACTIVE_TOPICS).filter(|it| it.delete_while_inactive).map(|it| Inactivity {
            after: Duration::from_secs(positive(it.max_inactive_duration_seconds).unwrap_or(0)),
            with_caught_up_subscriptions: it.inactive_topic_delete_mode
                == InactiveMode::DeleteWhenSubscriptionsCaughtUp,
        }),
        subscription_expiry: limit(&keys::SUBSCRIPTION_EXPIRY_MINUTES, None).map(minutes),
        create_subscriptions: policies
            .get(&keys::SUBSCRIPTION_CREATION)
            .map_or(defaults.create_subscriptions, |it| it.allow_auto_subscription_creation),
        subscription_types: types.iter().filter_map(|name| SubType::from_str_name(name)).collect(),
        delayed_delivery: delayed.map_or(defaults.delayed_delivery, |it| it.active),
        max_delivery_delay: delayed.and_then(|it| positive(it.max_delivery_delay_in_millis)).map(Duration::from_millis),
        encryption_required: policies.get(&keys::ENCRYPTION_REQUIRED).unwrap_or(defaults.encryption_required),
        max_message_bytes: limit(&keys::MAX_MESSAGE_BYTES, defaults.max_message_bytes),
        max_producers: limit(&keys::MAX_PRODUCERS, defaults.max_producers),
        max_consumers: limit(&keys::MAX_CONSUMERS, defaults.max_consumers),
        max_consumers_per_subscription: limit(
            &keys::MAX_CONSUMERS_PER_SUBSCRIPTION,
            defaults.max_consumers_per_subscription,
        ),
        max_subscriptions: limit(&keys::MAX_SUBSCRIPTIONS, defaults.max_subscriptions),
        max_unacked_per_consumer: limit(&keys::MAX_UNACKED_PER_CONSUMER, defaults.max_unacked_per_consumer),
        max_unacked_per_subscription: limit(&keys::MAX_UNACKED_PER_SUBSCRIPTION, defaults.max_unacked_per_subscription),
        rates: rates(policies),
        trace: policies.get(&keys::MESSAGE_TRACE).map_or(defaults.trace, |it| Tracing {
            is_on: it.enabled,
            retention: minutes(it.minutes.into()),
            max_bytes: u64::from(it.mebibytes) << 20,
        }),
        ..defaults.clone()
    }
}

pub(crate) fn dispatch_limit(rate: values::DispatchRate) -> Option<Limit> {
    let (amounts, period) = rate.allowance();
    Some(Limit { is_relative: rate.relative_to_publish_rate, ..Limit::of(amounts, period)? })
}

fn rates(policies: &Policies) -> Rates {
    let limit = |(amounts, period)| Limit::of(amounts, period);
    let own = |(name, rate)| Some((name, dispatch_limit(values::DispatchRate::deserialize(rate).ok()?)));
    Rates {
        publish: policies.get(&keys::PUBLISH_RATE).and_then(|rate| limit(rate.allowance())),
        dispatch: policies.get(&keys::DISPATCH_RATE).and_then(dispatch_limit),
        subscription: policies.get(&keys::SUBSCRIPTION_DISPATCH_RATE).and_then(dispatch_limit),
        by_subscription: policies.get(&keys::SUBSCRIPTION_RATES).into_iter().flatten().filter_map(own).collect(),
        subscribe: policies.get(&keys::SUBSCRIBE_RATE).and_then(|rate| {
            let (times, period) = rate.allowance();
            Some(SubscribeLimit { times: u32::try_from(times?).ok()?.try_into().ok()?, period })
        }),
        ..Rates::default()
    }
}

pub(super) fn offloading(policy: &values::Offload) -> Offloading {
    let unless_never = |number: i64| u64::try_from(number).ok();
    Offloading {
        beyond_bytes: policy.threshold_bytes.and_then(unless_never),
        after: policy.threshold_seconds.and_then(unless_never).map(Duration::from_secs),
        lag: policy.lag_ms.map_or(Offloading::ON_REQUEST.lag, |ms| unless_never(ms).map(Duration::from_millis)),
        prefers_bookies: policy.prefers_bookies().unwrap_or_default(),
        ..Offloading::ON_REQUEST
    }
}

/// For a topic that has arrived before its namespace. Its policies may be a moment old, and the source still lists it.
pub(super) fn keeping_everything(config: TopicConfig) -> TopicConfig {
    TopicConfig {
        retention: Retention { time: None, bytes: None },
        ttl: None,
        size_quota: config.size_quota.filter(|quota| quota.action != QuotaAction::EvictBacklog),
        age_quota: config.age_quota.filter(|quota| quota.action != QuotaAction::EvictBacklog),
        inactivity: None,
        subscription_expiry: None,
        ..config
    }
}

fn positive(number: i64) -> Option<u64> {
    u64::try_from(number).ok().filter(|&number| number > 0)
}

fn minutes(count: u64) -> Duration {
    Duration::from_secs(count.saturating_mul(60))
}

fn retention(policy: values::Retention) -> Retention {
    Retention {
        time: u64::try_from(policy.minutes).ok().map(minutes),
        bytes: u64::try_from(policy.mebibytes).ok().map(|mebibytes| mebibytes.saturating_mul(1 << 20)),
    }
}

fn quota<T>(quota: values::BacklogQuota, limit: Option<T>) -> Option<BacklogQuota<T>> {
    let action = match quota.policy {
        QuotaPolicy::ProducerRequestHold => QuotaAction::HoldProducers,
        QuotaPolicy::ProducerException => QuotaAction::FailProducers,
        QuotaPolicy::ConsumerBacklogEviction => QuotaAction::EvictBacklog,
    };
    Some(BacklogQuota { limit: limit?, action })
}
