//! The policies whose values are objects, as their users read them.

use std::time::Duration;

use geminga_model::{Invalid, Quorum};
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Persistence {
    pub bookkeeper_ensemble: i32,
    pub bookkeeper_write_quorum: i32,
    pub bookkeeper_ack_quorum: i32,
}

impl Persistence {
    pub fn quorum(self) -> Result<Quorum, Invalid> {
        format!("{}-{}-{}", self.bookkeeper_ensemble, self.bookkeeper_write_quorum, self.bookkeeper_ack_quorum).parse()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub struct MessageTrace {
    pub enabled: bool,
    #[serde(rename = "retentionMinutes")]
    pub minutes: u32,
    #[serde(rename = "retentionMBPerTopic")]
    pub mebibytes: u32,
}

/// -1 is no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub struct Retention {
    #[serde(rename = "retentionTimeInMinutes")]
    pub minutes: i64,
    #[serde(rename = "retentionSizeInMB")]
    pub mebibytes: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InactiveTopics {
    #[serde(default)]
    pub inactive_topic_delete_mode: InactiveMode,
    pub max_inactive_duration_seconds: i64,
    pub delete_while_inactive: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InactiveMode {
    #[default]
    DeleteWhenNoSubscriptions,
    DeleteWhenSubscriptionsCaughtUp,
}

/// A quota by size has its limit in bytes, and one by age in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BacklogQuota {
    pub limit_size: i64,
    pub limit_time: i64,
    pub policy: QuotaPolicy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum QuotaPolicy {
    ProducerRequestHold,
    ProducerException,
    ConsumerBacklogEviction,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TopicCreation {
    pub allow_auto_topic_creation: bool,
    pub topic_type: Option<String>,
    pub default_num_partitions: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SubscriptionCreation {
    pub allow_auto_subscription_creation: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DelayedDelivery {
    pub active: bool,
    /// 0 is no limit.
    pub max_delivery_delay_in_millis: i64,
}

/// So many messages, and so many bytes, in a period. `None` is no limit.
pub type Allowance = ([Option<u64>; 2], Duration);

fn allowance(messages: i64, bytes: i64, period_seconds: i64) -> Allowance {
    let amounts = [messages, bytes].map(|amount| u64::try_from(amount).ok().filter(|&amount| amount > 0));
    (amounts, Duration::from_secs(period_seconds.max(1) as u64))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PublishRate {
    publish_throttling_rate_in_msg: i64,
    publish_throttling_rate_in_byte: i64,
}

impl PublishRate {
    pub fn allowance(self) -> Allowance {
        allowance(self.publish_throttling_rate_in_msg, self.publish_throttling_rate_in_byte, 1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DispatchRate {
    dispatch_throttling_rate_in_msg: i64,
    dispatch_throttling_rate_in_byte: i64,
    rate_period_in_second: i64,
    /// It allows this much more than is being published.
    pub relative_to_publish_rate: bool,
}

impl DispatchRate {
    pub fn allowance(self) -> Allowance {
        allowance(
            self.dispatch_throttling_rate_in_msg,
            self.dispatch_throttling_rate_in_byte,
            self.rate_period_in_second,
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SubscribeRate {
    subscribe_throttling_rate_per_consumer: i64,
    rate_period_in_second: i64,
}

impl SubscribeRate {
    /// How many subscribes, if they are limited, in what period.
    pub fn allowance(self) -> (Option<u64>, Duration) {
        let ([times, _], period) =
            allowance(self.subscribe_throttling_rate_per_consumer, 0, self.rate_period_in_second);
        (times, period)
    }
}

/// The fields of Pulsar's offload policies that take effect. A negative number is never.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Offload {
    #[serde(rename = "managedLedgerOffloadThresholdInBytes")]
    pub threshold_bytes: Option<i64>,
    #[serde(rename = "managedLedgerOffloadThresholdInSeconds")]
    pub threshold_seconds: Option<i64>,
    #[serde(rename = "managedLedgerOffloadDeletionLagInMillis")]
    pub lag_ms: Option<i64>,
    #[serde(rename = "managedLedgerOffloadedReadPriority")]
    pub read_priority: Option<String>,
    #[serde(flatten)]
    pub store: OffloadStore,
}

/// The store that an offload policy names. One that names none means the cluster's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct OffloadStore {
    #[serde(rename = "managedLedgerOffloadDriver")]
    pub driver: Option<String>,
    #[serde(rename = "managedLedgerOffloadBucket")]
    bucket: Option<String>,
    #[serde(rename = "s3ManagedLedgerOffloadBucket")]
    s3_bucket: Option<String>,
    #[serde(rename = "fileSystemURI")]
    uri: Option<String>,
}

impl OffloadStore {
    /// Whether it is the store at this URL.
    pub fn is_at(&self, url: &str) -> bool {
        let bucket = url.strip_prefix("s3://").and_then(|rest| rest.split('/').next());
        let drivers: &[_] = if bucket.is_some() { &["s3", "aws-s3"] } else { &["filesystem"] };
        given(&self.driver).is_none_or(|driver| drivers.iter().any(|it| it.eq_ignore_ascii_case(driver)))
            && [&self.bucket, &self.s3_bucket].into_iter().filter_map(given).all(|it| Some(it) == bucket)
            && given(&self.uri).is_none_or(|uri| uri.trim_end_matches('/') == url.trim_end_matches('/'))
    }

    fn is_named(&self) -> bool {
        [&self.driver, &self.bucket, &self.s3_bucket, &self.uri].into_iter().any(|it| given(it).is_some())
    }
}

/// Some clients send empty text for what is not set.
fn given(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|it| !it.is_empty())
}

impl Offload {
    /// With the fields of `other` for those that are not set. The store is taken whole.
    pub fn or(self, other: Self) -> Self {
        Self {
            threshold_bytes: self.threshold_bytes.or(other.threshold_bytes),
            threshold_seconds: self.threshold_seconds.or(other.threshold_seconds),
            lag_ms: self.lag_ms.or(other.lag_ms),
            read_priority: self.read_priority.or(other.read_priority),
            store: if self.store.is_named() { self.store } else { other.store },
        }
    }

    /// `None` if the priority is set, and is neither of Pulsar's.
    pub fn prefers_bookies(&self) -> Option<bool> {
        match self.read_priority.as_ref().map(|it| it.to_ascii_lowercase().replace('_', "-")).as_deref() {
            Some("bookkeeper-first") => Some(true),
            Some("tiered-storage-first") | None => Some(false),
            Some(_) => None,
        }
    }
}
