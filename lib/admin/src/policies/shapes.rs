//! The shapes of policies' values, with the defaults that Pulsar gives to fields that are left out.

use crate::shape::Field;
use crate::shape::Shape::{self, *};

pub(super) const PERSISTENCE: Shape = Object(&[
    Field::new("bookkeeperEnsemble", Int).or("2"),
    Field::new("bookkeeperWriteQuorum", Int).or("2"),
    Field::new("bookkeeperAckQuorum", Int).or("2"),
    Field::new("managedLedgerMaxMarkDeleteRate", Double).or("-1.0"),
]);
pub(super) const RETENTION: Shape =
    Object(&[Field::new("retentionTimeInMinutes", Int).or("0"), Field::new("retentionSizeInMB", Long).or("0")]);
pub(super) const MESSAGE_TRACE: Shape = Object(&[
    Field::new("enabled", Bool).or("true"),
    Field::new("retentionMinutes", Int).or("1440"),
    Field::new("retentionMBPerTopic", Int).or("1024"),
]);
pub(super) const INACTIVE_TOPICS: Shape = Object(&[
    Field::new(
        "inactiveTopicDeleteMode",
        Choice(&["delete_when_no_subscriptions", "delete_when_subscriptions_caught_up"]),
    ),
    Field::new("maxInactiveDurationSeconds", Int).or("0"),
    Field::new("deleteWhileInactive", Bool).or("false"),
]);
pub(super) const STRATEGY: Shape = Choice(&[
    "UNDEFINED",
    "ALWAYS_INCOMPATIBLE",
    "ALWAYS_COMPATIBLE",
    "BACKWARD",
    "FORWARD",
    "FULL",
    "BACKWARD_TRANSITIVE",
    "FORWARD_TRANSITIVE",
    "FULL_TRANSITIVE",
]);
pub(super) const OLD_STRATEGY: Shape = Choice(&[
    "AutoUpdateDisabled",
    "Backward",
    "Forward",
    "Full",
    "AlwaysCompatible",
    "BackwardTransitive",
    "ForwardTransitive",
    "FullTransitive",
]);
pub(super) const BACKLOG_QUOTA: Shape = Object(&[
    Field::new("limitSize", Long).formerly("limit").or("0"),
    Field::new("limitTime", Int).or("0"),
    Field::new("policy", Choice(&["producer_request_hold", "producer_exception", "consumer_backlog_eviction"])),
]);
pub(super) const TOPIC_CREATION: Shape = Object(&[
    Field::new("allowAutoTopicCreation", Bool).or("false"),
    Field::new("topicType", Text),
    Field::new("defaultNumPartitions", Int),
]);
pub(super) const SUBSCRIPTION_CREATION: Shape =
    Object(&[Field::new("allowAutoSubscriptionCreation", Bool).or("false")]);
pub(super) const SUBSCRIPTION_TYPES: Shape = Set(&Choice(&["Exclusive", "Shared", "Failover", "Key_Shared"]));
pub(super) const DELAYED_DELIVERY: Shape = Object(&[
    Field::new("tickTime", Long).or("0"),
    Field::new("active", Bool).or("false"),
    Field::new("maxDeliveryDelayInMillis", Long).or("0"),
]);
pub(super) const PUBLISH_RATE: Shape = Object(&[
    Field::new("publishThrottlingRateInMsg", Int).or("-1"),
    Field::new("publishThrottlingRateInByte", Long).or("-1"),
]);
pub(super) const DISPATCH_RATE: Shape = Object(&[
    Field::new("dispatchThrottlingRateInMsg", Int).or("0"),
    Field::new("dispatchThrottlingRateInByte", Long).or("0"),
    Field::new("relativeToPublishRate", Bool).or("false"),
    Field::new("ratePeriodInSecond", Int).or("0"),
]);
pub(super) const SUBSCRIBE_RATE: Shape = Object(&[
    Field::new("subscribeThrottlingRatePerConsumer", Int).or("-1"),
    Field::new("ratePeriodInSecond", Int).or("30"),
]);
pub(super) const PERMISSIONS: Shape =
    Map(&Set(&Choice(&["produce", "consume", "functions", "sources", "sinks", "packages"])));
pub(super) const BOOKIE_AFFINITY: Shape =
    Object(&[Field::new("bookkeeperAffinityGroupPrimary", Text), Field::new("bookkeeperAffinityGroupSecondary", Text)]);
pub(super) const OFFLOAD: Shape = Object(&[
    Field::new("offloadersDirectory", Text).or("\"./offloaders\""),
    Field::new("managedLedgerOffloadDriver", Text),
    Field::new("managedLedgerOffloadMaxThreads", Int).or("2"),
    Field::new("managedLedgerOffloadReadThreads", Int).or("2"),
    Field::new("managedLedgerOffloadPrefetchRounds", Int).or("1"),
    Field::new("managedLedgerOffloadThresholdInSeconds", Long),
    Field::new("managedLedgerOffloadThresholdInBytes", Long),
    Field::new("managedLedgerOffloadDeletionLagInMillis", Long),
    Field::new("managedLedgerOffloadedReadPriority", Text),
    Field::new("managedLedgerExtraConfigurations", Map(&Text)).or("{}"),
    Field::new("s3ManagedLedgerOffloadRegion", Text),
    Field::new("s3ManagedLedgerOffloadBucket", Text),
    Field::new("s3ManagedLedgerOffloadServiceEndpoint", Text),
    Field::new("s3ManagedLedgerOffloadCredentialId", Text),
    Field::new("s3ManagedLedgerOffloadCredentialSecret", Text),
    Field::new("s3ManagedLedgerOffloadRole", Text),
    Field::new("s3ManagedLedgerOffloadRoleSessionName", Text).or("\"pulsar-s3-offload\""),
    Field::new("s3ManagedLedgerOffloadMaxBlockSizeInBytes", Int).or("67108864"),
    Field::new("s3ManagedLedgerOffloadReadBufferSizeInBytes", Int).or("1048576"),
    Field::new("gcsManagedLedgerOffloadRegion", Text),
    Field::new("gcsManagedLedgerOffloadBucket", Text),
    Field::new("gcsManagedLedgerOffloadServiceAccountKeyFile", Text),
    Field::new("gcsManagedLedgerOffloadMaxBlockSizeInBytes", Int).or("134217728"),
    Field::new("gcsManagedLedgerOffloadReadBufferSizeInBytes", Int).or("1048576"),
    Field::new("fileSystemProfilePath", Text),
    Field::new("fileSystemURI", Text),
    Field::new("managedLedgerOffloadBucket", Text),
    Field::new("managedLedgerOffloadRegion", Text),
    Field::new("managedLedgerOffloadServiceEndpoint", Text),
    Field::new("managedLedgerOffloadMaxBlockSizeInBytes", Int),
    Field::new("managedLedgerOffloadReadBufferSizeInBytes", Int),
    Field::new("s3Driver", Bool).or("false"),
    Field::new("gcsDriver", Bool).or("false"),
    Field::new("fileSystemDriver", Bool).or("false"),
]);
