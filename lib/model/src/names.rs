//! Tenant, namespace, topic and subscription names, checked once at the edge.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::Invalid;

const MAX_LABEL_BYTES: usize = 255;
const MAX_NAME_BYTES: usize = 1024;
const PARTITION_INFIX: &str = "-partition-";

/// Checks the name of a tenant, namespace, cluster, zone or rack; `what` says which.
pub fn check_label(what: &str, name: &str) -> Result<(), Invalid> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_=:.".contains(c);
    if name.is_empty() || name.len() > MAX_LABEL_BYTES || !name.chars().all(allowed) || name == "." || name == ".." {
        return Err(Invalid(format!(
            "{what} name {} is not valid: use 1 to {MAX_LABEL_BYTES} letters, digits and - _ = : .",
            quoted(name)
        )));
    }
    Ok(())
}

/// Checks a subscription's name, which may be any text without control characters.
pub fn check_subscription(name: &str) -> Result<(), Invalid> {
    check_text("subscription", name)
}

fn check_text(what: &str, name: &str) -> Result<(), Invalid> {
    if name.trim().is_empty() || name.len() > MAX_NAME_BYTES || name.chars().any(char::is_control) {
        return Err(Invalid(format!(
            "{what} name {} is not valid: use 1 to {MAX_NAME_BYTES} bytes of text without control characters",
            quoted(name)
        )));
    }
    Ok(())
}

/// A name as an error shows it: escaped, and cut short if it is huge.
pub(crate) fn quoted(name: &str) -> String {
    format!("{:?}", name.chars().take(300).collect::<String>())
}

/// `tenant/namespace`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NamespaceName(Arc<str>);

impl NamespaceName {
    pub fn new(tenant: &str, namespace: &str) -> Result<Self, Invalid> {
        check_label("tenant", tenant)?;
        check_label("namespace", namespace)?;
        Ok(Self(format!("{tenant}/{namespace}").into()))
    }

    pub fn tenant(&self) -> &str {
        self.0.split_once('/').map_or("", |(tenant, _)| tenant)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for NamespaceName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (tenant, namespace) = text
            .split_once('/')
            .ok_or_else(|| Invalid(format!("namespace {} is not valid: write tenant/namespace", quoted(text))))?;
        Self::new(tenant, namespace)
    }
}

impl fmt::Display for NamespaceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Whether a topic's messages are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Domain {
    Persistent,
    NonPersistent,
}

impl Domain {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Persistent => "persistent",
            Self::NonPersistent => "non-persistent",
        }
    }
}

impl FromStr for Domain {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        [Self::Persistent, Self::NonPersistent].into_iter().find(|domain| domain.as_str() == text).ok_or_else(|| {
            Invalid(format!("topic domain {} is not valid: use persistent or non-persistent", quoted(text)))
        })
    }
}

/// `persistent://tenant/namespace/topic`. Cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicName {
    domain: Domain,
    namespace: NamespaceName,
    local: Arc<str>,
}

impl TopicName {
    pub fn new(domain: Domain, namespace: NamespaceName, local: &str) -> Result<Self, Invalid> {
        check_text("topic", local)?;
        if local.contains('/') {
            return Err(Invalid(format!("topic name {} is not valid: it may not contain /", quoted(local))));
        }
        Ok(Self { domain, namespace, local: local.into() })
    }

    pub fn domain(&self) -> Domain {
        self.domain
    }

    pub fn namespace(&self) -> &NamespaceName {
        &self.namespace
    }

    /// The part after the namespace.
    pub fn local(&self) -> &str {
        &self.local
    }

    /// The name of one partition of this topic.
    pub fn partition(&self, index: u32) -> Self {
        Self { local: format!("{}{PARTITION_INFIX}{index}", self.local).into(), ..self.clone() }
    }

    /// For a partition, its partitioned topic and its index.
    pub fn as_partition(&self) -> Option<(Self, u32)> {
        let (parent, digits) = self.local.rsplit_once(PARTITION_INFIX)?;
        let index = digits.parse::<i32>().ok().filter(|index| index.to_string() == digits)?;
        check_text("topic", parent).ok()?;
        Some((Self { local: parent.into(), ..self.clone() }, index.try_into().ok()?))
    }
}

impl FromStr for TopicName {
    type Err = Invalid;

    /// Takes Pulsar's short forms too: `topic` and `tenant/namespace/topic`.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (domain, path) = match text.split_once("://") {
            Some((domain, path)) => (Some(domain.parse()?), path),
            None => (None, text),
        };
        let (namespace, local) = match path.splitn(3, '/').collect::<Vec<_>>()[..] {
            [local] if domain.is_none() => (NamespaceName::new("public", "default")?, local),
            [tenant, namespace, local] => (NamespaceName::new(tenant, namespace)?, local),
            _ => {
                let problem = "write persistent://tenant/namespace/topic";
                return Err(Invalid(format!("topic name {} is not valid: {problem}", quoted(text))));
            }
        };
        Self::new(domain.unwrap_or(Domain::Persistent), namespace, local)
    }
}

impl fmt::Display for TopicName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}/{}", self.domain.as_str(), self.namespace, self.local)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn topic(text: &str) -> TopicName {
        text.parse().unwrap()
    }

    #[test]
    fn short_forms_are_completed() {
        assert_eq!(topic("t").to_string(), "persistent://public/default/t");
        assert_eq!(topic("a/b/ü t").to_string(), "persistent://a/b/ü t");
        assert_eq!(topic("non-persistent://a/b/t").domain(), Domain::NonPersistent);
    }

    #[test]
    fn bad_names_are_refused() {
        for text in ["", "a/b", "persistent://t", "ftp://a/b/t", "a/b/", "a b/c/t", "a/b/c/d", "a/b/x\0y", "../b/t"] {
            assert!(text.parse::<TopicName>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn no_error_repeats_a_huge_value() {
        fn error_bytes<T: FromStr<Err = Invalid>>() -> usize {
            "x".repeat(2000).parse::<T>().err().unwrap().0.len()
        }
        use crate::{BookieId, FaultDomain, Quorum};
        let each =
            [error_bytes::<TopicName>, error_bytes::<Quorum>, error_bytes::<FaultDomain>, error_bytes::<BookieId>];
        assert!(each.iter().all(|bytes| bytes() < 500));
    }

    #[test]
    fn only_a_plain_index_makes_a_partition() {
        assert_eq!(topic("t").partition(12).as_partition(), Some((topic("t"), 12)));
        for text in
            ["t", "t-partition-", "t-partition-01", "t-partition--1", "t-partition-+1", "-partition-1", " -partition-1"]
        {
            assert_eq!(topic(text).as_partition(), None, "{text}");
        }
    }
}
