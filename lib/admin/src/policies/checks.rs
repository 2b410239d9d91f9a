//! What policies' values must satisfy, beyond their shapes. Clients' tests compare some of the reasons word for word.

use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::values::{MessageTrace, Offload, Persistence, Retention, TopicCreation};
use super::{Endpoint, MAX_PARTITIONS, Rejection, affinity, shapes};

type Verdict = Result<(), Rejection>;

const MAX_TRACE_MINUTES: u32 = 30 * 24 * 60;
const MAX_TRACE_MEBIBYTES: u32 = 64 << 10;
const OFFLOAD_DRIVERS: [&str; 6] = ["s3", "aws-s3", "google-cloud-storage", "filesystem", "azureblob", "aliyun-oss"];
const HEEDED_OFFLOAD_FIELDS: [&str; 11] = [
    "managedLedgerOffloadThresholdInBytes",
    "managedLedgerOffloadThresholdInSeconds",
    "managedLedgerOffloadDeletionLagInMillis",
    "managedLedgerOffloadedReadPriority",
    "managedLedgerOffloadDriver",
    "managedLedgerOffloadBucket",
    "s3ManagedLedgerOffloadBucket",
    "fileSystemURI",
    "s3Driver",
    "gcsDriver",
    "fileSystemDriver",
];

fn require(holds: bool, reason: &str) -> Verdict {
    if holds { Ok(()) } else { Err(Rejection(StatusCode::PRECONDITION_FAILED, reason.into())) }
}

fn malformed(reason: impl Into<String>) -> Verdict {
    Err(Rejection(StatusCode::BAD_REQUEST, reason.into()))
}

pub(super) fn not_negative(value: &mut Value, endpoint: &Endpoint) -> Verdict {
    require(value.is_u64(), &format!("{} must be 0 or more", endpoint.path))
}

pub(super) fn ttl(value: &mut Value, _: &Endpoint) -> Verdict {
    require(value.is_u64(), "Invalid value for message TTL")
}

pub(super) fn subscription_expiry(value: &mut Value, _: &Endpoint) -> Verdict {
    require(value.is_u64(), "Invalid value for subscription expiration time")
}

pub(super) fn persistence(value: &mut Value, _: &Endpoint) -> Verdict {
    match Persistence::deserialize(&*value).map(Persistence::quorum) {
        Ok(Err(invalid)) => malformed(invalid.0),
        _ => Ok(()),
    }
}

pub(super) fn bookie_affinity(value: &mut Value, _: &Endpoint) -> Verdict {
    if let Err(invalid) = affinity::groups(value) {
        return malformed(invalid.0);
    }
    affinity::make_binding(value);
    Ok(())
}

pub(super) fn message_trace(value: &mut Value, _: &Endpoint) -> Verdict {
    let is_valid = |it: MessageTrace| {
        (1..=MAX_TRACE_MINUTES).contains(&it.minutes) && (1..=MAX_TRACE_MEBIBYTES).contains(&it.mebibytes)
    };
    let reason = format!(
        "retentionMinutes must be from 1 to {MAX_TRACE_MINUTES}, and retentionMBPerTopic from 1 to {MAX_TRACE_MEBIBYTES}"
    );
    require(MessageTrace::deserialize(&*value).is_ok_and(is_valid), &reason)
}

pub(super) fn retention(value: &mut Value, _: &Endpoint) -> Verdict {
    let is_valid = |it: Retention| it.minutes >= -1 && it.mebibytes >= -1 && (it.minutes == 0) == (it.mebibytes == 0);
    if Retention::deserialize(&*value).is_ok_and(is_valid) {
        return Ok(());
    }
    malformed("Invalid retention policy: the time and the size must both be 0, or each be above 0 or -1 for no limit")
}

pub(super) fn backlog_quota(value: &mut Value, _: &Endpoint) -> Verdict {
    if value["policy"].is_null() {
        return malformed("a backlog quota needs a policy, which says what happens when it is reached");
    }
    value["limit"] = value["limitSize"].clone();
    Ok(())
}

pub(super) fn topic_creation(value: &mut Value, _: &Endpoint) -> Verdict {
    let Some(creation) = TopicCreation::deserialize(&*value).ok().filter(|it| it.allow_auto_topic_creation) else {
        return Ok(());
    };
    let detail = match (creation.topic_type.as_deref(), creation.default_num_partitions) {
        (Some("partitioned"), None) => "[defaultNumPartitions] cannot be null when the type is partitioned.".into(),
        (Some("partitioned"), Some(..1)) => "[defaultNumPartitions] cannot be less than 1 for partition type.".into(),
        (Some("partitioned"), Some(count)) if count > MAX_PARTITIONS.into() => {
            format!("[defaultNumPartitions] cannot be more than {MAX_PARTITIONS}.")
        }
        (Some("partitioned"), Some(_)) | (Some("non-partitioned"), None) => return Ok(()),
        (Some("non-partitioned"), Some(_)) => {
            "[defaultNumPartitions] is not allowed to be set when the type is non-partition.".into()
        }
        _ => "[topicType] must be partitioned or non-partitioned.".into(),
    };
    require(false, &format!("Invalid configuration for autoTopicCreationOverride. the detail is {detail}"))
}

pub(super) fn not_relative(value: &mut Value, endpoint: &Endpoint) -> Verdict {
    let reason =
        format!("{} cannot be relativeToPublishRate: only the rates of topics and subscriptions can", endpoint.path);
    require(value["relativeToPublishRate"] != true, &reason)
}

pub(super) fn clusters(value: &mut Value, _: &Endpoint) -> Verdict {
    require(value.as_array().is_some_and(|names| !names.is_empty()), "ClusterIds should not be null or empty")
}

/// Whether a driver and its bucket are the cluster's own is for the broker to say.
pub(super) fn offload(value: &mut Value, _: &Endpoint) -> Verdict {
    let policy = Offload::deserialize(&*value).unwrap_or_default();
    if policy.prefers_bookies().is_none() {
        return malformed("managedLedgerOffloadedReadPriority must be bookkeeper-first or tiered-storage-first");
    }
    let driver = policy.store.driver.as_deref().unwrap_or_default().to_ascii_lowercase();
    let is_left_out = driver.is_empty() && policy != Offload::default();
    let drivers = format!("The driver is not supported: use one of {}, or none", OFFLOAD_DRIVERS.join(", "));
    require(is_left_out || OFFLOAD_DRIVERS.contains(&driver.as_str()), &drivers)?;
    let kinds = [
        ("s3Driver", driver.ends_with("s3"), "s3ManagedLedgerOffloadBucket"),
        ("gcsDriver", driver == "google-cloud-storage", "gcsManagedLedgerOffloadBucket"),
        ("fileSystemDriver", driver == "filesystem", ""),
    ];
    let has = |value: &Value, field: &str| value[field].as_str().is_some_and(|bucket| !bucket.is_empty());
    let mut has_place = is_left_out || has(value, "managedLedgerOffloadBucket") || driver == "filesystem";
    for (flag, is_kind, bucket) in kinds {
        has_place |= is_kind && has(value, bucket);
        value[flag] = is_kind.into();
    }
    require(has_place, "The bucket must be specified for offload")
}

/// The fields of an offload policy that have been set, and have no effect.
pub fn unheeded_offload_fields(policy: &Value) -> Vec<&str> {
    // Pulsar's clients send their defaults.
    let usual = json!({"managedLedgerOffloadMaxBlockSizeInBytes": 64 << 20, "managedLedgerOffloadReadBufferSizeInBytes": 1 << 20});
    let usual = shapes::OFFLOAD.read(&usual).unwrap_or_default();
    let is_unheeded = |(field, given): &(&String, &Value)| {
        !HEEDED_OFFLOAD_FIELDS.contains(&field.as_str()) && **given != usual[field] && **given != ""
    };
    policy.as_object().into_iter().flatten().filter(is_unheeded).map(|(field, _)| field.as_str()).collect()
}
