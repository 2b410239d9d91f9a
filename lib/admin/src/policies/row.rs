//! What the table says of one policy.

use http::{Method, StatusCode};
use serde_json::{Value, json};

use super::Policies;
use crate::shape::Shape;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Namespace,
    Topic,
}

/// Why a value is not accepted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection(pub StatusCode, pub String);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Enforced,
    /// It is checked, stored and read back, and nothing acts on it. No policy of the table is like this.
    StoredOnly,
    /// It reads as unset, so that tools which read every policy work, and cannot be set.
    NotBuilt,
}

/// Where a write has its value. A null, or nothing at all, removes the policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    Body,
    /// An empty body is a mistake.
    RequiredBody,
    /// The parameter with the name of the path.
    Query,
    /// It is a map, and routes of its own change its entries.
    Entries,
    /// The body. The policy shares its routes with another, and `backlogQuotaType` says which is meant.
    Quota(&'static str),
}

/// How a policy is read and written at one level. Pulsar's paths, verbs and answers follow no rule.
#[derive(Clone, Debug)]
pub struct Endpoint {
    /// What follows the namespace or the topic.
    pub path: &'static str,
    pub write: Method,
    pub input: Input,
    pub written: StatusCode,
    /// The path of the DELETE that removes it.
    pub removal: Option<&'static str>,
    /// What a read answers when nothing is set. Null is an empty body.
    pub unset: Value,
    pub unset_status: StatusCode,
}

impl Endpoint {
    pub(super) fn post(path: &'static str) -> Self {
        Self {
            path,
            write: Method::POST,
            input: Input::Body,
            written: StatusCode::NO_CONTENT,
            removal: Some(path),
            unset: Value::Null,
            unset_status: StatusCode::OK,
        }
    }

    pub(super) fn put(self) -> Self {
        Self { write: Method::PUT, ..self }
    }

    pub(super) fn input(self, input: Input) -> Self {
        Self { input, ..self }
    }

    pub(super) fn written_200(self) -> Self {
        Self { written: StatusCode::OK, ..self }
    }

    pub(super) fn permanent(self) -> Self {
        Self { removal: None, ..self }
    }

    pub(super) fn removed_at(self, path: &'static str) -> Self {
        Self { removal: Some(path), ..self }
    }

    pub(super) fn unset(self, value: impl Into<Value>) -> Self {
        Self { unset: value.into(), ..self }
    }

    pub(super) fn unset_204(self) -> Self {
        Self { unset_status: StatusCode::NO_CONTENT, ..self }
    }
}

/// A policy's place in a namespace's policies object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Slot {
    /// A field that is there only if the policy is set.
    Optional(&'static str),
    /// A field that is always there.
    Always(&'static str),
    /// An entry of a map, under the cluster's name.
    ByCluster(&'static str),
    /// An entry of a map.
    Within(&'static str, &'static str),
}

/// Refuses a value that has the right shape, or completes it.
pub(super) type Check = fn(&mut Value, &Endpoint) -> Result<(), Rejection>;

#[derive(Clone, Debug)]
pub struct Policy {
    /// As it is stored.
    pub name: &'static str,
    pub summary: &'static str,
    pub shape: Shape,
    pub effect: Effect,
    /// What a topic's read with `applied` answers when no level sets it. A policy without one ignores `applied`.
    pub default: Option<Value>,
    namespace: Option<Endpoint>,
    topic: Option<Endpoint>,
    pub(super) slots: Vec<Slot>,
    /// It is this field of the stored value, which has this shape.
    part: Option<(&'static str, Shape)>,
    check: Check,
}

impl Policy {
    pub(super) fn new(name: &'static str, shape: Shape, summary: &'static str) -> Self {
        Self {
            name,
            summary,
            shape,
            effect: Effect::Enforced,
            default: None,
            namespace: None,
            topic: None,
            slots: Vec::new(),
            part: None,
            check: |_, _| Ok(()),
        }
    }

    pub(super) fn namespace(self, endpoint: Endpoint) -> Self {
        Self { namespace: Some(endpoint), ..self }
    }

    pub(super) fn topic(self, endpoint: Endpoint) -> Self {
        Self { topic: Some(endpoint), ..self }
    }

    pub(super) fn both(self, endpoint: Endpoint) -> Self {
        self.namespace(endpoint.clone()).topic(endpoint)
    }

    pub(super) fn shown(mut self, slot: Slot) -> Self {
        self.slots.push(slot);
        self
    }

    pub(super) fn by_default(self, value: impl Into<Value>) -> Self {
        Self { default: Some(value.into()), ..self }
    }

    pub(super) fn part(self, field: &'static str, whole: Shape) -> Self {
        Self { part: Some((field, whole)), ..self }
    }

    pub(super) fn check(self, check: Check) -> Self {
        Self { check, ..self }
    }

    pub fn endpoint(&self, level: Level) -> Option<&Endpoint> {
        match level {
            Level::Namespace => self.namespace.as_ref(),
            Level::Topic => self.topic.as_ref(),
        }
    }

    /// The value to store for one that was sent.
    pub fn accept(&self, given: &Value, endpoint: &Endpoint) -> Result<Value, Rejection> {
        if self.effect == Effect::NotBuilt {
            let reason = format!("Geminga does not support the policy {}", endpoint.path);
            return Err(Rejection(StatusCode::NOT_IMPLEMENTED, reason));
        }
        let malformed = |problem| Rejection(StatusCode::BAD_REQUEST, format!("{}: {problem}", endpoint.path));
        let mut value = self.shape.read(given).map_err(malformed)?;
        (self.check)(&mut value, endpoint).map(|()| value)
    }

    pub fn value<'a>(&self, policies: &'a Policies) -> Option<&'a Value> {
        let stored = policies.0.get(self.name)?;
        self.part.map_or(Some(stored), |(field, _)| stored.get(field))
    }

    /// Sets it to a value that was accepted, or removes it.
    pub fn set(&self, policies: &mut Policies, value: Option<Value>) {
        let before = policies.0.remove(self.name);
        let after = match (self.part, value) {
            (None, value) => value,
            (Some((field, whole)), Some(value)) => before.or_else(|| whole.read(&json!({})).ok()).map(|mut whole| {
                whole.as_object_mut().map(|fields| fields.insert(field.into(), value));
                whole
            }),
            (Some((field, _)), None) => before.map(|mut whole| {
                whole.as_object_mut().map(|fields| fields.remove(field));
                whole
            }),
        };
        policies.0.extend(after.map(|value| (self.name.to_owned(), value)));
    }
}
