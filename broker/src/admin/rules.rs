//! Who may call each route. A route that has no rule here is refused to everybody.

use geminga_admin::policies::{Level, TABLE, keys};
use geminga_auth::{Denied, Need};
use http::{Method, StatusCode};

use super::answer::Refusal;
use super::call::{Call, decode_form};
use super::registry::{self, REGISTRY};
use super::route::{NAMESPACE, Route, STREAMS, TOPIC, TOPICS};
use crate::catalog::{any_topic, granted_as};
use crate::stream_reports::STREAMS_PATH;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rule {
    Authenticated,
    Superuser,
    TenantAdmin,
    /// Whoever may produce or consume in the namespace.
    NamespaceUser,
    /// Whoever may produce or consume on the topic.
    TopicUser,
    /// The same, on a stream topic.
    StreamUser,
    /// Whoever may consume it.
    StreamConsumer,
    /// Whoever may consume in the namespace, with the route's group as the subscription.
    GroupConsumer,
    /// Whoever may consume on the topic, with the route's subscription if it names one.
    Consumer,
    /// Whoever may produce or consume on the topic of the registry's subject; without a subject, in the namespace.
    SubjectUser,
    /// Whoever may produce on that topic.
    SubjectProducer,
}

use Rule::*;

/// Paths, each with the rule for reading it and that for changing it. Spaces separate paths with the same rules.
type Rows = &'static [(&'static str, Rule, Rule)];

const OF_TOPIC: Rows = &[
    ("/partitions /properties /compaction /segments", TopicUser, TenantAdmin),
    ("/stats /partitioned-stats /internalStats /partitioned-internalStats /internal-info", TopicUser, TenantAdmin),
    ("/subscriptions /lastMessageId /backlogSize /messageid/{timestamp}", Consumer, Consumer),
    ("/examinemessage /messages /ledger/{ledger}/entry/{entry}", Consumer, Consumer),
    ("/ledger/{ledger}/entry/{entry}/trace /subscription/{subscription}/why", TopicUser, TenantAdmin),
    ("/subscription/{subscription} /subscription/{subscription}/properties", Consumer, Consumer),
    ("/subscription/{subscription}/position/{position}", Consumer, Consumer),
    ("/subscription/{subscription}/skip/{count} /subscription/{subscription}/skip_all", Consumer, Consumer),
    (
        "/subscription/{subscription}/resetcursor /subscription/{subscription}/resetcursor/{timestamp}",
        Consumer,
        Consumer,
    ),
    ("/subscription/{subscription}/expireMessages", Consumer, Consumer),
    ("/subscription/{subscription}/replicatedSubscriptionStatus", Consumer, Consumer),
    ("/subscription/{subscription}/expireMessages/{seconds}", Consumer, Consumer),
    ("/ /all_subscription/expireMessages/{seconds} /createMissedPartitions /offload", TenantAdmin, TenantAdmin),
    ("/terminate /terminate/partitions /trim /truncate /unload", TenantAdmin, TenantAdmin),
    ("/table /table/{format}", StreamUser, TenantAdmin),
    ("/policies /backlogQuotaMap /permissions/{role}", TenantAdmin, TenantAdmin),
];

const OF_NAMESPACE: Rows = &[
    ("/topics /tables /bundles /traffic /{bundle}/traffic", NamespaceUser, TenantAdmin),
    ("/ /backlogQuotaMap /property/{key} /property/{key}/{value}", TenantAdmin, TenantAdmin),
    ("/permissions/{role} /permissions/subscription/{subscription}", TenantAdmin, TenantAdmin),
    ("/permissions/{subscription}/{role}", TenantAdmin, TenantAdmin),
    ("/clearBacklog /clearBacklog/{subscription} /unsubscribe/{subscription}", TenantAdmin, TenantAdmin),
    ("/{bundle}/clearBacklog /{bundle}/clearBacklog/{subscription}", TenantAdmin, TenantAdmin),
    ("/{bundle}/unsubscribe/{subscription}", TenantAdmin, TenantAdmin),
    ("/unload /{bundle}/unload /{bundle}/split /{bundle}/topicHashPositions", TenantAdmin, Superuser),
];

const OF_REGISTRY: Rows = &[
    ("/subjects /config /mode /contexts /schemas/types", NamespaceUser, TenantAdmin),
    ("/schemas/ids/{id}/subjects /schemas/ids/{id}/versions", NamespaceUser, TenantAdmin),
    ("/schemas/ids/{id} /schemas/ids/{id}/schema /associations/resources/{scope}/{resource}", SubjectUser, TenantAdmin),
    ("/subjects/{subject} /config/{subject} /mode/{subject}", SubjectUser, TenantAdmin),
    ("/subjects/{subject}/versions", SubjectUser, SubjectProducer),
    ("/subjects/{subject}/versions/{version} /subjects/{subject}/versions/{version}/schema", SubjectUser, TenantAdmin),
    ("/subjects/{subject}/versions/{version}/referencedby", SubjectUser, TenantAdmin),
    ("/compatibility/subjects/{subject}/versions", SubjectUser, SubjectUser),
    ("/compatibility/subjects/{subject}/versions/{version}", SubjectUser, SubjectUser),
];

/// By the start of the path. The first that has the rest of it counts.
const RULES: &[(&str, Rows)] = &[
    (TOPIC, OF_TOPIC),
    (NAMESPACE, OF_NAMESPACE),
    (
        STREAMS,
        &[
            ("/topics /groups", NamespaceUser, TenantAdmin),
            ("/groups/{group}", GroupConsumer, TenantAdmin),
            ("/topics/{topic} /topics/{topic}/groups", StreamUser, TenantAdmin),
        ],
    ),
    (STREAMS_PATH, &[("/", Superuser, Superuser)]),
    (REGISTRY, OF_REGISTRY),
    (TOPICS, &[("/ /partitioned", NamespaceUser, TenantAdmin)]),
    ("/admin/v2/non-persistent/{tenant}/{namespace}", &[("/{bundle}", NamespaceUser, TenantAdmin)]),
    ("/lookup/v2/topic/{domain}/{tenant}/{namespace}/{topic}", &[("/ /bundle", TopicUser, TenantAdmin)]),
    (
        "/admin/v2/schemas/{tenant}/{namespace}/{topic}",
        &[
            ("/schema /schema/{version} /schemas", TopicUser, TenantAdmin),
            ("/compatibility /version", TopicUser, TopicUser),
        ],
    ),
    (
        super::iceberg::CATALOG,
        &[
            ("/config /namespaces /namespaces/{schema} /namespaces/{schema}/tables", NamespaceUser, Superuser),
            ("/namespaces/{schema}/tables/{topic}", StreamConsumer, Superuser),
        ],
    ),
    ("/admin/v2/namespaces/{tenant}", &[("/", TenantAdmin, Superuser)]),
    ("/admin/v2/tenants", &[("/", Superuser, Superuser), ("/{tenant}", TenantAdmin, Superuser)]),
    ("/admin/geminga/v1/tenants/{tenant}", &[("/quota /usage", TenantAdmin, Superuser)]),
    ("/admin/geminga/v1/caller", &[("/", Authenticated, Superuser)]),
    ("/admin/geminga/v1/geo/metadata/{tenant}/{namespace}", &[("/", TenantAdmin, Superuser)]),
    ("/admin", &[("/geminga/openapi.json /v2/clusters /v2/brokers/version", Authenticated, Superuser)]),
];

/// Everything below these is about the cluster itself.
const OPERATORS_OWN: &[&str] = &[
    "/admin/v2/bookies",
    "/admin/v2/broker-stats",
    "/admin/v2/brokers",
    "/admin/v2/clusters",
    "/admin/v2/resource-quotas",
    "/admin/geminga/v1/geo/inbox",
    "/admin/geminga/v1/geo/region",
    "/admin/geminga/v1/offloaded",
    "/admin/geminga/v1/meters",
    "/admin/geminga/v1/seal",
];

impl Rule {
    pub fn of(method: &Method, path: &str) -> Option<Self> {
        let listed = RULES.iter().find_map(|(start, rows)| {
            let rest = Some(path.strip_prefix(start)?).filter(|rest| !rest.is_empty()).unwrap_or("/");
            rows.iter()
                .find(|(paths, ..)| paths.split(' ').any(|it| it == rest))
                .map(|&(_, read, change)| (read, change))
        });
        let reserved = || OPERATORS_OWN.iter().any(|start| path.starts_with(start)).then_some((Superuser, Superuser));
        let (read, change) = listed.or_else(|| of_policy(path)).or_else(reserved)?;
        let is_lookup = method == Method::POST && path.strip_prefix(REGISTRY) == Some("/subjects/{subject}");
        Some(if method == Method::GET || is_lookup { read } else { change })
    }

    pub fn name(self) -> &'static str {
        match self {
            Authenticated => "authenticated",
            Superuser => "superuser",
            TenantAdmin => "tenant-admin",
            NamespaceUser => "namespace-user",
            TopicUser | StreamUser => "topic-user",
            Consumer | StreamConsumer | GroupConsumer => "consumer",
            SubjectUser => "subject-user",
            SubjectProducer => "subject-producer",
        }
    }

    /// Names are read as the route will read them. One that is not valid is refused by it, to its tenant's admins.
    fn need(self, call: &Call) -> Need {
        let topic = || call.topic_in(call.namespace_name().ok()?).ok();
        let stream = || Some(granted_as(&call.namespace_name().ok()?, call.part("topic")));
        let subscription = || Some(decode_form(call.part("subscription"))).filter(|name| !name.is_empty());
        let need = match self {
            Authenticated => Some(Need::Authenticated),
            Superuser => Some(Need::Superuser),
            TenantAdmin => None,
            NamespaceUser => call.namespace_name().ok().map(Need::Namespace),
            TopicUser => topic().map(Need::Lookup),
            StreamUser => stream().map(Need::Lookup),
            GroupConsumer => {
                call.namespace_name().ok().map(|it| Need::Consume(any_topic(&it), Some(call.part("group").into())))
            }
            StreamConsumer => stream().map(|topic| Need::Consume(topic, None)),
            Consumer => topic().map(|topic| Need::Consume(topic, subscription())),
            SubjectUser => registry::need_to_read(call, registry::subject_of(call).as_deref()),
            SubjectProducer => registry::topic_of(call, call.part("subject")).map(Need::Produce),
        };
        need.unwrap_or_else(|| Need::TenantAdmin(call.part("tenant").to_owned()))
    }
}

/// A tenant's admins set its policies, but for those with which the operator holds a namespace to its share.
fn of_policy(path: &str) -> Option<(Rule, Rule)> {
    let (level, rest) = [(Level::Topic, TOPIC), (Level::Namespace, NAMESPACE)]
        .into_iter()
        .find_map(|(level, start)| Some((level, path.strip_prefix(start)?.strip_prefix('/')?)))?;
    let policy =
        TABLE.iter().find(|it| it.endpoint(level).is_some_and(|at| at.path == rest || at.removal == Some(rest)))?;
    let reserved = [
        keys::BOOKIE_AFFINITY.name,
        keys::TOTAL_PUBLISH_RATE.name,
        keys::TOTAL_DISPATCH_RATE.name,
        keys::MESSAGE_TRACE.name,
    ];
    Some((TenantAdmin, if reserved.contains(&policy.name) { Superuser } else { TenantAdmin }))
}

pub(super) async fn enforce(route: &Route, call: &Call) -> Result<(), Refusal> {
    let permitted = match route.rule {
        Some(rule) => call.shared.permit(&call.caller, &rule.need(call)).await,
        None => Err(Denied("no rule says who may call this route".into())),
    };
    permitted.map_err(|denied| Refusal::new(StatusCode::FORBIDDEN, denied.0))
}

#[test]
fn every_route_has_a_rule_and_a_new_one_has_none() {
    let lacking = super::ROUTES.iter().filter(|route| route.rule.is_none()).map(|route| &route.path);
    assert_eq!(lacking.collect::<Vec<_>>(), [""; 0]);
    for start in [TOPIC, NAMESPACE, STREAMS, "/admin/v2", "/admin/geminga/v1"] {
        assert_eq!(Rule::of(&Method::GET, &format!("{start}/novelty")), None);
    }
}
