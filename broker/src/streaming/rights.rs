//! What a Kafka client's acts need, in the terms of Pulsar's grants. A group counts as a subscription.

use geminga_auth::{Caller, Denied, Need};
use geminga_kafka::Act;
use geminga_model::{Domain, NamespaceName, TopicName};

use crate::catalog::{any_topic, granted_as};
use crate::service::Shared;

/// One client, in its namespace.
pub(super) struct Rights<'a> {
    pub shared: &'a Shared,
    pub caller: &'a Caller,
    pub namespace: &'a NamespaceName,
}

impl Rights<'_> {
    /// By what this broker has heard so far.
    pub fn check(&self, act: Act<'_>) -> Result<(), Denied> {
        if self.shared.config.guard.is_unrestricted(self.caller) {
            return Ok(());
        }
        let named = |topic| granted_as(self.namespace, topic);
        let need = match act {
            Act::Describe(topic) | Act::Create { topic, automatic: true, .. } => Need::Lookup(named(topic)),
            Act::Produce(topic) => Need::Produce(named(topic)),
            Act::Consume(topic) => Need::Consume(named(topic), None),
            Act::Create { .. } | Act::Grow { .. } | Act::Alter(_) => Need::TenantAdmin(self.namespace.tenant().into()),
            Act::AlterGroup(group) => Need::Consume(any_topic(self.namespace), Some(group.into())),
            Act::StartProducer => return self.on_some_topic(Need::Produce),
            Act::JoinGroup(group) | Act::DescribeGroup(group) => {
                return self.on_some_topic(|topic| Need::Consume(topic, Some(group.into())));
            }
        };
        self.shared.check(self.caller, &need)
    }

    /// Whether it may do anything at all in the namespace.
    pub fn has_any(&self) -> Result<(), Denied> {
        match self.shared.config.guard.is_unrestricted(self.caller) {
            true => Ok(()),
            false => self.on_some_topic(Need::Lookup),
        }
    }

    /// For what names no topic: a grant on the namespace will do, or one on any of its stream topics.
    fn on_some_topic(&self, need: impl Fn(TopicName) -> Need) -> Result<(), Denied> {
        let check = |topic| self.shared.check(self.caller, &need(topic));
        check(any_topic(self.namespace)).or_else(|denied| {
            let streams = self.shared.streaming.as_ref().map(|it| it.streams.catalog());
            let mut granted = self.shared.catalog.with_policies_in(self.namespace);
            granted.retain(|topic| {
                let has_stream = streams.is_some_and(|all| all.get(self.namespace, topic.local()).is_some());
                has_stream && topic.domain() == Domain::Persistent
            });
            granted.into_iter().find_map(|topic| check(topic).ok()).ok_or(denied)
        })
    }
}
