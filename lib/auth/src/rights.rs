//! Pulsar's model of who may do what. Whatever it does not allow is refused.

use std::fmt;

use geminga_model::{NamespaceName, TopicName};

/// What a route or a command asks of its caller. A superuser meets every need, and a tenant's admin all within it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Need {
    Authenticated,
    Superuser,
    TenantAdmin(String),
    /// Either grant, on the namespace itself.
    Namespace(NamespaceName),
    /// Either grant, on the topic or its namespace.
    Lookup(TopicName),
    Produce(TopicName),
    /// With the subscription, where there is one.
    Consume(TopicName, Option<String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Produce,
    Consume,
}

/// What a cluster's catalog says.
pub trait Grants {
    fn is_tenant_admin(&self, tenant: &str, role: &str) -> bool;
    fn in_namespace(&self, namespace: &NamespaceName, role: &str, action: Action) -> bool;
    /// Of the topic's own grants; for a partition, those of its partitioned topic.
    fn on_topic(&self, topic: &TopicName, role: &str, action: Action) -> bool;
    /// Whether the namespace keeps a subscription for other roles.
    fn bars(&self, namespace: &NamespaceName, subscription: &str, role: &str) -> bool;
}

/// For a server that has no catalog, and so decides only what is a superuser's.
pub struct NoGrants;

impl Grants for NoGrants {
    fn is_tenant_admin(&self, _: &str, _: &str) -> bool {
        false
    }

    fn in_namespace(&self, _: &NamespaceName, _: &str, _: Action) -> bool {
        false
    }

    fn on_topic(&self, _: &TopicName, _: &str, _: Action) -> bool {
        false
    }

    fn bars(&self, _: &NamespaceName, _: &str, _: &str) -> bool {
        true
    }
}

impl Need {
    /// For a role that is no superuser.
    pub(crate) fn is_met(&self, role: &str, grants: &impl Grants) -> bool {
        let either = [Action::Produce, Action::Consume];
        let may = |topic: &TopicName, action| {
            grants.in_namespace(topic.namespace(), role, action) || grants.on_topic(topic, role, action)
        };
        let (namespace, is_granted) = match self {
            Self::Authenticated => return true,
            Self::Superuser => return false,
            Self::TenantAdmin(tenant) => return grants.is_tenant_admin(tenant, role),
            Self::Namespace(name) => (name, either.into_iter().any(|action| grants.in_namespace(name, role, action))),
            Self::Lookup(topic) => (topic.namespace(), either.into_iter().any(|action| may(topic, action))),
            Self::Produce(topic) => (topic.namespace(), may(topic, Action::Produce)),
            Self::Consume(topic, subscription) => {
                let is_barred = subscription.as_ref().is_some_and(|name| grants.bars(topic.namespace(), name, role));
                (topic.namespace(), may(topic, Action::Consume) && !is_barred)
            }
        };
        is_granted || grants.is_tenant_admin(namespace.tenant(), role)
    }
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Authenticated => write!(f, "credentials"),
            Self::Superuser => write!(f, "a superuser"),
            Self::TenantAdmin(tenant) => write!(f, "an admin of the tenant {tenant:.256}"),
            Self::Namespace(namespace) => write!(f, "a grant to produce or consume in {namespace}"),
            Self::Lookup(topic) => write!(f, "a grant to produce or consume on {topic}"),
            Self::Produce(topic) => write!(f, "a grant to produce on {topic}"),
            Self::Consume(topic, None) => write!(f, "a grant to consume on {topic}"),
            Self::Consume(topic, Some(name)) => {
                write!(f, "a grant to consume on {topic}, and the use of the subscription {name:.256}")
            }
        }
    }
}

/// Why a caller is refused. It tells nothing of what exists.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Denied(pub String);
