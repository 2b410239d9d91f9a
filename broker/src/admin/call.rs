//! One request, and the names, parameters and body that it carries.

use std::str::FromStr;
use std::sync::Arc;

use bytes::Bytes;
use geminga_admin::shape::Shape;
use geminga_auth::Caller;
use geminga_meta::{Txn, Version};
use geminga_model::{NamespaceName, TopicName};
use geminga_topic::TopicHandle;
use http::Method;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::answer::Refusal;
use crate::catalog::not_found;
use crate::catalog::records::Namespace;
use crate::service::Shared;
use crate::streaming::Streaming;

#[derive(Clone)]
pub(crate) struct Call {
    pub shared: Arc<Shared>,
    pub caller: Caller,
    pub method: Method,
    /// As it was sent, like the query.
    pub path: String,
    pub query: String,
    pub body: Bytes,
    /// Another broker has sent it here, as the owner. It goes no further.
    pub is_forwarded: bool,
    /// How many clusters have passed it on.
    pub hops: u8,
    /// The parts of the path that the route names, decoded.
    pub(super) parts: Vec<(&'static str, String)>,
}

impl Call {
    /// A request of this broker's own, to be answered by [`Call::answer`].
    pub fn to(&self, method: Method, path: String, query: &str) -> Self {
        let (shared, query) = (self.shared.clone(), query.to_owned());
        Self {
            caller: shared.config.guard.itself(),
            shared,
            method,
            path,
            query,
            body: Bytes::new(),
            is_forwarded: false,
            hops: self.hops,
            parts: Vec::new(),
        }
    }

    /// The same request of a topic's route, for another topic.
    pub fn for_topic(&self, topic: &TopicName) -> Self {
        let rest = self.path.split('/').filter(|part| !part.is_empty()).skip(6);
        let path = rest.fold(topic_path(topic), |path, part| format!("{path}/{part}"));
        Self { body: self.body.clone(), ..self.to(self.method.clone(), path, &self.query) }
    }

    /// What the path has where the route has `{name}`.
    pub fn part(&self, name: &str) -> &str {
        self.parts.iter().find(|(it, _)| *it == name).map_or("", |(_, value)| value)
    }

    pub fn number<T: FromStr>(&self, part: &str) -> Result<T, Refusal> {
        self.part(part).parse().map_err(|_| Refusal::malformed(format!("{part} cannot be {:?}", self.part(part))))
    }

    pub fn parameter(&self, name: &str) -> Option<String> {
        let pairs = self.query.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        pairs.filter(|(it, _)| *it == name).map(|(_, value)| decode_form(value)).next()
    }

    pub fn parsed_parameter<T: FromStr>(&self, name: &str) -> Result<Option<T>, Refusal> {
        let given = self.parameter(name).filter(|text| !text.is_empty());
        let parse = |text: String| text.parse().map_err(|_| Refusal::malformed(format!("{name} cannot be {text:?}")));
        given.map(parse).transpose()
    }

    pub fn flag(&self, name: &str) -> bool {
        self.parameter(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// The body; null if there is none.
    pub fn json(&self) -> Result<Value, Refusal> {
        if self.body.trim_ascii().is_empty() {
            return Ok(Value::Null);
        }
        serde_json::from_slice(&self.body).map_err(|cause| Refusal::malformed(format!("the body is not JSON: {cause}")))
    }

    /// The body, unless it is empty or null.
    pub fn body<T: DeserializeOwned>(&self, shape: &Shape) -> Result<Option<T>, Refusal> {
        let malformed = |problem| Refusal::malformed(format!("the body is not valid: {problem}"));
        match self.json()? {
            Value::Null => Ok(None),
            given => serde_json::from_value(shape.read(&given).map_err(malformed)?)
                .map_err(|cause| malformed(cause.to_string())),
        }
    }

    pub fn namespace_name(&self) -> Result<NamespaceName, Refusal> {
        Ok(NamespaceName::new(self.part("tenant"), self.part("namespace"))?)
    }

    /// The namespace, which exists, and the version of its record.
    pub fn namespace(&self) -> Result<(NamespaceName, Arc<Namespace>, Version), Refusal> {
        let name = self.namespace_name()?;
        let found = self.shared.catalog.namespace(&name).map_err(|_| Refusal::not_found("Namespace does not exist"))?;
        Ok((name, found.0, found.1))
    }

    /// The engine of stream topics.
    pub fn streaming(&self) -> Result<&Streaming, Refusal> {
        let lacking = || Refusal::invalid("this broker has no stream topics: start it with --object-store");
        self.shared.streaming.as_ref().ok_or_else(lacking)
    }

    /// The topic's name. Its namespace exists.
    pub fn topic(&self) -> Result<TopicName, Refusal> {
        self.topic_in(self.namespace()?.0)
    }

    pub fn topic_in(&self, namespace: NamespaceName) -> Result<TopicName, Refusal> {
        let domain = Some(self.part("domain")).filter(|domain| !domain.is_empty()).unwrap_or("persistent");
        Ok(TopicName::new(domain.parse()?, namespace, self.part("topic"))?)
    }

    /// The topic, loaded. For routes that run at its owner.
    pub async fn handle(&self) -> Result<TopicHandle, Refusal> {
        let topic = self.topic()?;
        // Loading a partition that has been deleted would make it again.
        let is_loaded = self.shared.topics.get(&topic).is_some_and(|handle| !handle.is_closed());
        if !is_loaded && !self.shared.catalog.exists(&topic).await? {
            return Err(match self.shared.catalog.partitioned(&topic) {
                Some(_) => {
                    Refusal::not_found(format!("Topic {topic} not found: it is partitioned, so name a partition"))
                }
                None => not_found(&topic).into(),
            });
        }
        Ok(self.shared.topic(&topic, false).await?)
    }

    /// The same, for routes that Pulsar answers with 405 on a partitioned topic.
    pub async fn single(&self) -> Result<TopicHandle, Refusal> {
        match self.shared.catalog.partitioned(&self.topic()?) {
            Some(_) => Err(Refusal::not_allowed("this is not allowed on a partitioned topic: name a partition")),
            None => self.handle().await,
        }
    }

    /// Returns whether the transaction committed. Either way, the catalog is up to date afterwards.
    pub async fn commit(&self, txn: Txn) -> Result<bool, Refusal> {
        let open = self.namespace_name().map_or(Ok(Txn::new()), |name| self.shared.catalog.while_open(&name))?;
        let outcome = self.shared.meta.commit(txn.and(open)).await?;
        self.shared.catalog.catch_up().await;
        if let (None, Ok(name)) = (outcome.committed(), self.namespace_name()) {
            drop(self.shared.catalog.while_open(&name)?);
        }
        Ok(outcome.committed().is_some())
    }
}

/// Pulsar reads a topic's name in a path as a form value. It does so to a subscription's after decoding it once already.
pub(crate) fn decode_form(text: &str) -> String {
    percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned()
}

pub(crate) fn encode_name(name: &str) -> String {
    utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()
}

pub(crate) fn topic_path(topic: &TopicName) -> String {
    format!("/admin/v2/{}/{}/{}", topic.domain().as_str(), topic.namespace(), encode_name(topic.local()))
}
