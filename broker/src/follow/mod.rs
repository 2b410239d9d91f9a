//! Metadata follows along links: tenants, namespaces, topics, policies, permissions and schemas.
//!
//! Each tenant and namespace that is linked has a [`book`] in the metastore. One broker keeps a tenant's books: it
//! notes changes, sends them to other regions, and takes theirs in through the admin API.

pub(crate) mod book;
#[cfg(test)]
mod book_tests;
mod desk;
mod items;
mod keeper;
mod look;
mod send;
pub(crate) mod wire;

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use book::{Item, Part};
use desk::Desk;
pub(crate) use desk::Source;
use geminga_model::{Invalid, NamespaceName, TopicName, check_label};
use geminga_rpc::broker::Registration;
pub(crate) use items::set_part;
use look::Look;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::service::Shared;

/// Each has a namespace's metadata in memory.
const MAX_LOOKS: usize = 8;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("the namespace is being handed to another cluster")]
    Moving,
    /// Look again.
    #[error("the metadata has changed meanwhile")]
    Raced,
    #[error("{0}")]
    Failed(String),
    #[error(transparent)]
    Meta(#[from] geminga_meta::Error),
}

/// What has a book.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Scope {
    Tenant(String),
    Namespace(NamespaceName),
}

impl Scope {
    pub fn parse(name: &str) -> Result<Self, Invalid> {
        match name.contains('/') {
            true => name.parse().map(Self::Namespace),
            false => check_label("tenant", name).map(|_| Self::Tenant(name.to_owned())),
        }
    }

    pub fn as_str(&self) -> &str {
        match self {
            Self::Tenant(tenant) => tenant,
            Self::Namespace(namespace) => namespace.as_str(),
        }
    }

    pub fn tenant(&self) -> &str {
        self.as_str().split('/').next().unwrap_or_default()
    }

    /// The topic of an item.
    pub fn topic(&self, item: &Item) -> Option<TopicName> {
        let (Self::Namespace(namespace), Some((domain, local))) = (self, item.topic.split_once('/')) else {
            return None;
        };
        TopicName::new(domain.parse().ok()?, namespace.clone(), local).ok()
    }

    pub fn describe(&self, item: &Item) -> String {
        let holder = self.topic(item).map_or_else(|| self.as_str().to_owned(), |topic| topic.to_string());
        match &item.part {
            Part::Exists => holder,
            Part::Partitions => format!("the partition count of {holder}"),
            Part::Policy(name) | Part::Entry(name, _) => format!("the policy {name} of {holder}"),
            Part::Admin(_) => format!("an admin role of {holder}"),
            Part::Schema(_) => format!("a schema of {holder}"),
        }
    }
}

pub(crate) struct Following {
    desks: Mutex<HashMap<Scope, Weak<Desk>>>,
    looks: Semaphore,
}

impl Following {
    pub fn new() -> Self {
        Self { desks: Mutex::default(), looks: Semaphore::new(MAX_LOOKS) }
    }

    /// The same one for as long as anybody holds it.
    pub fn desk(&self, scope: &Scope) -> Arc<Desk> {
        let mut desks = self.desks.lock();
        if let Some(desk) = desks.get(scope).and_then(Weak::upgrade) {
            return desk;
        }
        desks.retain(|_, desk| desk.strong_count() > 0);
        let desk = Arc::new(Desk::new(scope.clone()));
        desks.insert(scope.clone(), Arc::downgrade(&desk));
        desk
    }
}

impl Shared {
    /// The broker that keeps a tenant's books, unless that is this one. Two that disagree only get in each other's way.
    pub(crate) fn other_keeper(&self, tenant: &str) -> Option<Arc<Registration>> {
        let brokers = self.ownership.brokers().into_iter();
        let (session, keeper) = brokers.max_by_key(|(session, it)| {
            // A CRC is linear, so its bits are mixed before they are compared.
            let sum = crc_fast::checksum(crc_fast::CrcAlgorithm::Crc64Nvme, format!("{} {tenant}", it.name).as_bytes());
            (!it.leaving, sum.wrapping_mul(0x9e37_79b9_7f4a_7c15), *session)
        })?;
        (Some(session) != self.ownership.session() && keeper.http_url != self.config.http_url).then_some(keeper)
    }

    pub(crate) fn identity(&self) -> wire::Identity {
        wire::Identity { region: self.catalog.region().to_owned(), numbers: vec![self.cluster.number.get()] }
    }
}
