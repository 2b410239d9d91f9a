//! The stored names of the policies that code reads.

use std::collections::BTreeMap;

use super::Key;
use super::values::{
    BacklogQuota, DelayedDelivery, DispatchRate, InactiveTopics, MessageTrace, Offload, Persistence, PublishRate,
    Retention, SubscribeRate, SubscriptionCreation, TopicCreation,
};

pub const PERSISTENCE: Key<Persistence> = Key::new("persistence");
pub const RETENTION: Key<Retention> = Key::new("retention");
pub const DEDUPLICATION: Key<bool> = Key::new("deduplication");
pub const DEDUPLICATION_SNAPSHOT_SECONDS: Key<u64> = Key::new("deduplicationSnapshotInterval");
pub const TTL_SECONDS: Key<u64> = Key::new("messageTTL");
pub const SIZE_QUOTA: Key<BacklogQuota> = Key::new("backlogQuota.destination_storage");
pub const AGE_QUOTA: Key<BacklogQuota> = Key::new("backlogQuota.message_age");
pub const INACTIVE_TOPICS: Key<InactiveTopics> = Key::new("inactiveTopicPolicies");
pub const SUBSCRIPTION_EXPIRY_MINUTES: Key<u64> = Key::new("subscriptionExpirationTime");
pub const TOPIC_CREATION: Key<TopicCreation> = Key::new("autoTopicCreation");
pub const SUBSCRIPTION_CREATION: Key<SubscriptionCreation> = Key::new("autoSubscriptionCreation");
pub const SUBSCRIPTION_TYPES: Key<Vec<String>> = Key::new("subscriptionTypesEnabled");
pub const DELAYED_DELIVERY: Key<DelayedDelivery> = Key::new("delayedDelivery");
pub const ENCRYPTION_REQUIRED: Key<bool> = Key::new("encryptionRequired");
pub const REPLICATION: Key<Vec<String>> = Key::new("replication");
/// Unset is true. False replicates metadata only.
pub const REPLICATE_MESSAGES: Key<bool> = Key::new("replicateMessages");
pub const ALLOWED_CLUSTERS: Key<Vec<String>> = Key::new("allowedClusters");
pub const MESSAGE_TRACE: Key<MessageTrace> = Key::new("messageTrace");
pub const OFFLOAD: Key<Offload> = Key::new("offloadPolicies");
pub const PROPERTIES: Key<BTreeMap<String, String>> = Key::new("properties");

// For each limit, 0 is none.
pub const MAX_TOPICS: Key<u64> = Key::new("maxTopicsPerNamespace");
pub const MAX_MESSAGE_BYTES: Key<u64> = Key::new("maxMessageSize");
pub const MAX_PRODUCERS: Key<u64> = Key::new("maxProducers");
pub const MAX_CONSUMERS: Key<u64> = Key::new("maxConsumers");
pub const MAX_CONSUMERS_PER_SUBSCRIPTION: Key<u64> = Key::new("maxConsumersPerSubscription");
pub const MAX_SUBSCRIPTIONS: Key<u64> = Key::new("maxSubscriptions");
pub const MAX_UNACKED_PER_CONSUMER: Key<u64> = Key::new("maxUnackedMessagesPerConsumer");
pub const MAX_UNACKED_PER_SUBSCRIPTION: Key<u64> = Key::new("maxUnackedMessagesPerSubscription");

/// In bytes; 0 is never.
pub const COMPACTION_THRESHOLD: Key<u64> = Key::new("compactionThreshold");
/// `FULL`, `ALWAYS_COMPATIBLE` and so on; or `UNDEFINED`.
pub const SCHEMA_COMPATIBILITY: Key<String> = Key::new("schemaCompatibilityStrategy");
/// The older setting, for when the other is unset or `UNDEFINED`: `Full`, `AutoUpdateDisabled` and so on.
pub const SCHEMA_AUTO_UPDATE_COMPATIBILITY: Key<String> = Key::new("schemaAutoUpdateCompatibilityStrategy");
pub const SCHEMA_AUTO_UPDATE: Key<bool> = Key::new("isAllowAutoUpdateSchema");
pub const SCHEMA_VALIDATION: Key<bool> = Key::new("schemaValidationEnforced");

/// `bookkeeperAffinityGroupPrimary` and `bookkeeperAffinityGroupSecondary`: names of groups, separated by commas.
pub const BOOKIE_AFFINITY: Key<BTreeMap<String, Option<String>>> = Key::new("bookieAffinity");
/// A field that is stored with an affinity, and not shown. One that lacks it is from a release without groups.
pub const AFFINITY_BINDS: &str = "binds";

/// The actions of each role.
pub const PERMISSIONS: Key<BTreeMap<String, Vec<String>>> = Key::new("permissions");
/// The roles of each subscription.
pub const SUBSCRIPTION_PERMISSIONS: Key<BTreeMap<String, Vec<String>>> = Key::new("subscriptionPermissions");
/// `None`, or `Prefix`.
pub const SUBSCRIPTION_AUTH_MODE: Key<String> = Key::new("subscriptionAuthMode");

pub const PUBLISH_RATE: Key<PublishRate> = Key::new("publishRate");
pub const DISPATCH_RATE: Key<DispatchRate> = Key::new("dispatchRate");
pub const SUBSCRIPTION_DISPATCH_RATE: Key<DispatchRate> = Key::new("subscriptionDispatchRate");
pub const REPLICATOR_RATE: Key<DispatchRate> = Key::new("replicatorDispatchRate");
pub const SUBSCRIBE_RATE: Key<SubscribeRate> = Key::new("subscribeRate");
/// For all of a namespace's topics together.
pub const TOTAL_PUBLISH_RATE: Key<PublishRate> = Key::new("totalPublishRate");
pub const TOTAL_DISPATCH_RATE: Key<DispatchRate> = Key::new("totalDispatchRate");
/// By subscription.
pub const SUBSCRIPTION_RATES: Key<BTreeMap<String, serde_json::Value>> = Key::new("subscriptionRates");
