//! Every policy, declared once. Routes, checks, the policies object, the OpenAPI document and the docs follow from it.

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::Input::{Entries, Query, Quota, RequiredBody};
use super::row::Slot::{Always, ByCluster, Optional, Within};
use super::{Effect, Endpoint, Key, Policy, checks, keys, shapes};
use crate::shape::Shape::{Bool, Choice, Int, Long, Map, Set, Text};

pub static TABLE: LazyLock<Vec<Policy>> = LazyLock::new(|| {
    let marked = |effect, mut policies: Vec<Policy>| {
        policies.iter_mut().for_each(|policy| policy.effect = effect);
        policies
    };
    let enforced = [storage(), vec![message_trace()], clients(), limits(), rates(), access(), schemas()].concat();
    [enforced, tiers(), marked(Effect::NotBuilt, absent())].concat()
});

/// # Panics
/// If the key has no row, which is a mistake in the program.
pub fn find<T>(key: &Key<T>) -> &'static Policy {
    TABLE.iter().find(|policy| policy.name == key.name).expect("every key has a row")
}

/// A policy that an empty body removes.
fn at(path: &'static str) -> Endpoint {
    Endpoint::post(path)
}

/// A policy that needs a body.
fn needs(path: &'static str) -> Endpoint {
    at(path).input(RequiredBody)
}

fn storage() -> Vec<Policy> {
    let quota = |name, kind, summary| {
        Policy::new(name, shapes::BACKLOG_QUOTA, summary)
            .both(at("backlogQuota").input(Quota(kind)))
            .shown(Within("backlog_quota_map", kind))
            .by_default(json!({"limit": -1, "limitSize": -1, "limitTime": -1, "policy": "producer_request_hold"}))
            .check(checks::backlog_quota)
    };
    vec![
        Policy::new(
            keys::PERSISTENCE.name,
            shapes::PERSISTENCE,
            "The ensemble, write quorum and ack quorum of ledgers",
        )
        .both(needs("persistence"))
        .shown(Optional("persistence"))
        .by_default(Value::Null)
        .check(checks::persistence),
        Policy::new(keys::BOOKIE_AFFINITY.name, shapes::BOOKIE_AFFINITY, "The groups of bookies that hold its ledgers")
            .namespace(at("persistence/bookieAffinity"))
            .check(checks::bookie_affinity),
        Policy::new(keys::RETENTION.name, shapes::RETENTION, "How much is kept of what every subscription is past")
            .both(at("retention"))
            .shown(Optional("retention_policies"))
            .by_default(json!({"retentionTimeInMinutes": 0, "retentionSizeInMB": 0}))
            .check(checks::retention),
        Policy::new(keys::TTL_SECONDS.name, Int, "The seconds after which a message counts as acknowledged")
            .namespace(needs("messageTTL"))
            .topic(at("messageTTL").input(Query))
            .shown(Optional("message_ttl_in_seconds"))
            .by_default(0)
            .check(checks::ttl),
        quota(keys::SIZE_QUOTA.name, "destination_storage", "The largest backlog, in bytes, and what happens at it"),
        quota(keys::AGE_QUOTA.name, "message_age", "The oldest backlog, in seconds, and what happens at it"),
        Policy::new(keys::DEDUPLICATION.name, Bool, "Whether a send that is repeated is stored only once")
            .namespace(needs("deduplication"))
            .topic(at("deduplicationEnabled"))
            .shown(Optional("deduplicationEnabled"))
            .by_default(false),
        Policy::new(keys::DEDUPLICATION_SNAPSHOT_SECONDS.name, Int, "The most seconds between saves of sequence ids")
            .namespace(at("deduplicationSnapshotInterval").permanent())
            .topic(at("deduplicationSnapshotInterval"))
            .shown(Optional("deduplicationSnapshotIntervalSeconds"))
            .check(checks::not_negative),
        Policy::new(keys::COMPACTION_THRESHOLD.name, Long, "The bytes of new messages that start a key compaction")
            .namespace(needs("compactionThreshold").put())
            .topic(needs("compactionThreshold"))
            .shown(Optional("compaction_threshold"))
            .by_default(0)
            .check(checks::not_negative),
        Policy::new(keys::INACTIVE_TOPICS.name, shapes::INACTIVE_TOPICS, "When a topic that nobody uses is deleted")
            .both(at("inactiveTopicPolicies"))
            .shown(Optional("inactive_topic_policies"))
            .by_default(json!({
                "inactiveTopicDeleteMode": "delete_when_no_subscriptions",
                "maxInactiveDurationSeconds": 60,
                "deleteWhileInactive": false,
            })),
        Policy::new(keys::REPLICATION.name, Set(&Text), "This region, and those that it is sent to")
            .namespace(at("replication").permanent().written_200())
            .topic(at("replication"))
            .shown(Optional("replication_clusters"))
            .by_default(Value::Null)
            .check(checks::clusters),
        Policy::new(keys::REPLICATE_MESSAGES.name, Bool, "Whether messages are sent there, or metadata only")
            .namespace(needs("replicateMessages").unset(true)),
        Policy::new(keys::ALLOWED_CLUSTERS.name, Set(&Text), "The clusters that it may be replicated to")
            .namespace(needs("allowedClusters").permanent().written_200().unset(json!([])))
            .shown(Always("allowed_clusters")),
        Policy::new(keys::PROPERTIES.name, Map(&Text), "Labels, for the operator's own use")
            .namespace(at("properties").put().input(Entries).unset(json!({})))
            .shown(Always("properties")),
    ]
}

fn clients() -> Vec<Policy> {
    vec![
        Policy::new(keys::TOPIC_CREATION.name, shapes::TOPIC_CREATION, "Whether clients create topics, and which kind")
            .namespace(at("autoTopicCreation"))
            .shown(Optional("autoTopicCreationOverride"))
            .check(checks::topic_creation),
        Policy::new(
            keys::SUBSCRIPTION_CREATION.name,
            shapes::SUBSCRIPTION_CREATION,
            "Whether clients create subscriptions",
        )
        .both(at("autoSubscriptionCreation"))
        .shown(Optional("autoSubscriptionCreationOverride"))
        .by_default(json!({"allowAutoSubscriptionCreation": true})),
        Policy::new(
            keys::SUBSCRIPTION_EXPIRY_MINUTES.name,
            Int,
            "The minutes that a subscription lasts without consumers",
        )
        .namespace(needs("subscriptionExpirationTime"))
        .topic(at("subscriptionExpirationTime").input(Query))
        .shown(Optional("subscription_expiration_time_minutes"))
        .by_default(0)
        .check(checks::subscription_expiry),
        Policy::new(keys::SUBSCRIPTION_TYPES.name, shapes::SUBSCRIPTION_TYPES, "The types that consumers may ask for")
            .both(needs("subscriptionTypesEnabled").unset(json!([])))
            .shown(Always("subscription_types_enabled")),
        Policy::new(
            keys::DELAYED_DELIVERY.name,
            shapes::DELAYED_DELIVERY,
            "Whether delays are kept to, and the longest",
        )
        .both(at("delayedDelivery"))
        .shown(Optional("delayed_delivery_policies"))
        .by_default(json!({"tickTime": 1000, "active": true, "maxDeliveryDelayInMillis": 0})),
        Policy::new(keys::ENCRYPTION_REQUIRED.name, Bool, "Whether producers must encrypt their messages")
            .namespace(needs("encryptionRequired").permanent().unset(false))
            .shown(Always("encryption_required")),
    ]
}

fn limits() -> Vec<Policy> {
    let limit = |key: Key<u64>, summary| Policy::new(key.name, Int, summary).check(checks::not_negative);
    vec![
        limit(keys::MAX_TOPICS, "The most persistent topics, with each partition counted")
            .namespace(needs("maxTopicsPerNamespace").unset(0))
            .shown(Optional("max_topics_per_namespace")),
        limit(keys::MAX_MESSAGE_BYTES, "The largest message or batch, in bytes")
            .topic(needs("maxMessageSize").unset_204()),
        limit(keys::MAX_PRODUCERS, "The most producers of a topic")
            .namespace(needs("maxProducersPerTopic"))
            .topic(needs("maxProducers"))
            .shown(Optional("max_producers_per_topic"))
            .by_default(0),
        limit(keys::MAX_CONSUMERS, "The most consumers of a topic")
            .namespace(needs("maxConsumersPerTopic"))
            .topic(needs("maxConsumers"))
            .shown(Optional("max_consumers_per_topic"))
            .by_default(0),
        limit(keys::MAX_CONSUMERS_PER_SUBSCRIPTION, "The most consumers of a subscription")
            .namespace(needs("maxConsumersPerSubscription"))
            .topic(needs("maxConsumersPerSubscription").unset_204())
            .shown(Optional("max_consumers_per_subscription")),
        limit(keys::MAX_SUBSCRIPTIONS, "The most durable subscriptions of a topic")
            .namespace(needs("maxSubscriptionsPerTopic"))
            .topic(needs("maxSubscriptionsPerTopic").unset_204())
            .shown(Optional("max_subscriptions_per_topic")),
        limit(keys::MAX_UNACKED_PER_CONSUMER, "The unacknowledged messages at which a sharing consumer gets no more")
            .namespace(needs("maxUnackedMessagesPerConsumer"))
            .topic(at("maxUnackedMessagesOnConsumer"))
            .shown(Optional("max_unacked_messages_per_consumer"))
            .by_default(50_000),
        limit(keys::MAX_UNACKED_PER_SUBSCRIPTION, "The same, for all the consumers of a subscription together")
            .namespace(needs("maxUnackedMessagesPerSubscription"))
            .topic(at("maxUnackedMessagesOnSubscription"))
            .shown(Optional("max_unacked_messages_per_subscription"))
            .by_default(200_000),
    ]
}

fn schemas() -> Vec<Policy> {
    vec![
        Policy::new(
            keys::SCHEMA_COMPATIBILITY.name,
            shapes::STRATEGY,
            "Which schemas may follow a topic's earlier ones",
        )
        .namespace(at("schemaCompatibilityStrategy").put().permanent().unset("UNDEFINED"))
        .topic(at("schemaCompatibilityStrategy").put())
        .shown(Always("schema_compatibility_strategy"))
        .by_default("FULL"),
        Policy::new(
            keys::SCHEMA_AUTO_UPDATE_COMPATIBILITY.name,
            shapes::OLD_STRATEGY,
            "The older form of that strategy",
        )
        .namespace(at("schemaAutoUpdateCompatibilityStrategy").put().permanent().unset_204())
        .shown(Optional("schema_auto_update_compatibility_strategy")),
        Policy::new(keys::SCHEMA_AUTO_UPDATE.name, Bool, "Whether clients may register schemas")
            .namespace(needs("isAllowAutoUpdateSchema").permanent().unset(true))
            .shown(Always("is_allow_auto_update_schema")),
        Policy::new(keys::SCHEMA_VALIDATION.name, Bool, "Whether a topic with a schema refuses producers without one")
            .both(needs("schemaValidationEnforced").permanent().unset(false))
            .shown(Always("schema_validation_enforced"))
            .by_default(false),
    ]
}

fn dispatch(name: &'static str, field: &'static str, summary: &'static str) -> Policy {
    let unlimited = json!({
        "dispatchThrottlingRateInMsg": 0,
        "dispatchThrottlingRateInByte": 0,
        "relativeToPublishRate": false,
        "ratePeriodInSecond": 1,
    });
    Policy::new(name, shapes::DISPATCH_RATE, summary).both(at(name)).shown(ByCluster(field)).by_default(unlimited)
}

fn message_trace() -> Policy {
    Policy::new(keys::MESSAGE_TRACE.name, shapes::MESSAGE_TRACE, "Whether messages are traced, and for how long")
        .namespace(needs("messageTrace"))
        .check(checks::message_trace)
}

fn rates() -> Vec<Policy> {
    vec![
        Policy::new(keys::PUBLISH_RATE.name, shapes::PUBLISH_RATE, "A limit on a topic's sends")
            .namespace(at("publishRate"))
            .topic(at("publishRate").unset_204())
            .shown(ByCluster("publishMaxMessageRate")),
        dispatch(keys::DISPATCH_RATE.name, "topicDispatchRate", "A limit on a topic's deliveries")
            .shown(ByCluster("clusterDispatchRate")),
        dispatch(
            keys::SUBSCRIPTION_DISPATCH_RATE.name,
            "subscriptionDispatchRate",
            "A limit on each subscription's deliveries",
        ),
        Policy::new(keys::SUBSCRIPTION_RATES.name, Map(&shapes::DISPATCH_RATE), "The same, for one subscription")
            .topic(at("{subscription}/dispatchRate").input(Entries)),
        dispatch(keys::REPLICATOR_RATE.name, "replicatorDispatchRate", "A limit on what a topic sends to each region"),
        Policy::new(keys::SUBSCRIBE_RATE.name, shapes::SUBSCRIBE_RATE, "A limit on how often a consumer subscribes")
            .both(at("subscribeRate"))
            .shown(ByCluster("clusterSubscribeRate"))
            .by_default(json!({"subscribeThrottlingRatePerConsumer": 0, "ratePeriodInSecond": 30})),
        Policy::new(
            keys::TOTAL_PUBLISH_RATE.name,
            shapes::PUBLISH_RATE,
            "A limit on the sends of all its topics together",
        )
        .namespace(at("totalPublishRate")),
        Policy::new(keys::TOTAL_DISPATCH_RATE.name, shapes::DISPATCH_RATE, "A limit on all their deliveries together")
            .namespace(at("totalDispatchRate"))
            .check(checks::not_relative),
    ]
}

fn access() -> Vec<Policy> {
    vec![
        Policy::new(keys::PERMISSIONS.name, shapes::PERMISSIONS, "What each role may do")
            .both(at("permissions").input(Entries).unset(json!({})))
            .shown(Within("auth_policies", "namespace_auth")),
        Policy::new(keys::SUBSCRIPTION_PERMISSIONS.name, Map(&Set(&Text)), "The roles that may use each subscription")
            .namespace(at("permissions/subscription").input(Entries).unset(json!({})))
            .shown(Within("auth_policies", "subscription_auth_roles")),
        Policy::new(
            keys::SUBSCRIPTION_AUTH_MODE.name,
            Choice(&["None", "Prefix"]),
            "Whether subscriptions are named after roles",
        )
        .namespace(at("subscriptionAuthMode").permanent().unset("None"))
        .shown(Always("subscription_auth_mode")),
    ]
}

fn tiers() -> Vec<Policy> {
    let offload = |field, summary| Policy::new(keys::OFFLOAD.name, Long, summary).part(field, shapes::OFFLOAD);
    vec![
        Policy::new(keys::OFFLOAD.name, shapes::OFFLOAD, "When old ledgers move to the cluster's object store")
            .namespace(at("offloadPolicies").removed_at("removeOffloadPolicies"))
            .topic(at("offloadPolicies"))
            .shown(Optional("offload_policies"))
            .by_default(Value::Null)
            .check(checks::offload),
        offload("managedLedgerOffloadThresholdInBytes", "The bytes of a topic beyond which they move")
            .namespace(needs("offloadThreshold").put().permanent().unset(-1))
            .shown(Always("offload_threshold")),
        offload("managedLedgerOffloadThresholdInSeconds", "The age at which they move")
            .namespace(needs("offloadThresholdInSeconds").put().permanent().written_200().unset(-1))
            .shown(Always("offload_threshold_in_seconds")),
        offload("managedLedgerOffloadDeletionLagInMillis", "How long bookies keep a ledger that has moved")
            .namespace(needs("offloadDeletionLagMs").put())
            .shown(Optional("offload_deletion_lag_ms")),
    ]
}

fn absent() -> Vec<Policy> {
    vec![
        Policy::new("antiAffinity", Text, "A group of namespaces that are kept on different brokers")
            .namespace(at("antiAffinity")),
        Policy::new("resourcegroup", Text, "A group of namespaces that share rate limits")
            .namespace(at("resourcegroup"))
            .shown(Optional("resource_group_name")),
        Policy::new("entryFilters", Map(&Text), "The plug-ins that filter messages")
            .both(at("entryFilters"))
            .shown(Optional("entryFilters")),
        Policy::new("dispatcherPauseOnAckStatePersistent", Bool, "Not needed: no acknowledgement is ever dropped")
            .both(at("dispatcherPauseOnAckStatePersistent").unset(false)),
        Policy::new("shadowTopics", Set(&Text), "Topics that share a topic's storage").topic(at("shadowTopics").put()),
    ]
}
