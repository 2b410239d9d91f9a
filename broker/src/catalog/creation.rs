//! Making topics: because an operator says so, or because a client asks for one and the policies allow it.
//!
//! Each commit is conditional on the records of the namespace and of the partitioned topic. A deletion marks those
//! first, so nothing is made behind it.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use geminga_admin::policies::keys::{MAX_TOPICS, TOPIC_CREATION};
use geminga_admin::quota::Quota;
use geminga_meta::{Range, Txn};
use geminga_migrate::Stage;
use geminga_model::{Domain, TopicName};
use geminga_pulsar::proto::ServerError;
use geminga_topic::{Error, keys, wall_clock_ms};
use tokio::sync::OwnedMutexGuard;

use super::records::{self, Partitioned, encode};
use super::{Catalog, granted_as};

const MAX_PARTITIONS_PER_COMMIT: usize = 500;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Creation {
    Made,
    /// A topic has the name, plain or partitioned.
    Exists,
    /// The namespace or the tenant has as many topics as it may, and this says which.
    Full(String),
}

impl Creation {
    fn unless_full(self) -> Result<(), Error> {
        if let Self::Full(why) = self { Err(Error::not_allowed(why)) } else { Ok(()) }
    }
}

impl Catalog {
    /// How many partitions a topic has: 0 if it is not partitioned.
    ///
    /// With `may_create`, and policies that allow it, a plain topic need not exist yet, and a partitioned one is made.
    pub async fn partitions(&self, topic: &TopicName, may_create: bool) -> Result<u32, Error> {
        self.namespace(topic.namespace())?;
        if let Some((partitioned, _)) = self.partitioned(topic) {
            return Ok(partitioned.partitions);
        }
        let automatic = self.automatic_partitions(topic).filter(|_| may_create);
        if automatic == Some(0) || self.is_partition(topic) || self.exists(topic).await? {
            return Ok(0);
        }
        self.create_topic(topic, automatic.ok_or_else(|| not_found(topic))?, BTreeMap::new()).await?.unless_full()?;
        Ok(self.partitioned(topic).map_or(0, |(partitioned, _)| partitioned.partitions))
    }

    /// Makes a topic unless it exists. A partition of a partitioned topic needs no `may_create`, and no policy's leave.
    pub async fn ensure_topic(&self, topic: &TopicName, may_create: bool) -> Result<(), Error> {
        self.catch_up().await;
        drop(self.while_open(topic.namespace())?);
        let is_allowed = self.is_partition(topic) || may_create && self.automatic_partitions(topic).is_some();
        if !is_allowed {
            return if self.exists(topic).await? { Ok(()) } else { Err(not_found(topic)) };
        }
        self.create_topic(topic, 0, BTreeMap::new()).await?.unless_full()?;
        match self.partitioned(topic) {
            Some(_) => Err(Error::not_allowed(format!("{topic} is a partitioned topic: use its partitions"))),
            None => Ok(()),
        }
    }

    /// Makes a topic, which is partitioned unless `partitions` is 0.
    pub async fn create_topic(
        &self,
        topic: &TopicName,
        partitions: u32,
        properties: BTreeMap<String, String>,
    ) -> Result<Creation, Error> {
        let (tenant, mut turn) = (topic.namespace().tenant(), None);
        loop {
            self.catch_up().await;
            let open = self.while_open(topic.namespace())?;
            let (namespace, version) = self.namespace(topic.namespace())?;
            if self.partitioned(topic).is_some() || self.exists(topic).await? {
                return Ok(Creation::Exists);
            }
            if namespace.deleting {
                return Err(not_found(topic));
            }
            let has_limit = namespace.policies.get(&MAX_TOPICS).is_some_and(|limit| limit > 0);
            if turn.is_none() && (has_limit || self.quota(tenant).await?.topics.is_some()) {
                turn = Some(self.wait_to_create(tenant).await);
                continue;
            }
            let key = records::partitioned_key(topic);
            let mut txn = open.if_version(records::namespace_key(topic.namespace()), version).if_absent(&key);
            let mut room = partitions.max(1);
            if let Some((parent, _)) = topic.as_partition() {
                let version = self.partitioned(&parent).map_or(0, |(_, version)| version);
                if version > 0 && !self.is_partition(topic) {
                    return Err(not_found(topic));
                }
                (txn, room) = (txn.if_version(records::partitioned_key(&parent), version), u32::from(version == 0));
            } else if !self.has_grants_of_stream(topic).await? {
                // An inactive topic's policies are deleted just after it, so a crash may have left some.
                txn = txn.delete(records::topic_policies_key(topic));
            }
            let reservation = match self.reserve(topic, room).await? {
                Ok(reservation) => reservation,
                Err(why) => return Ok(Creation::Full(why)),
            };
            let txn = if partitions == 0 {
                geminga_topic::create(txn, topic, properties.clone(), wall_clock_ms())
            } else {
                let (properties, created_ms) = (properties.clone(), wall_clock_ms());
                let record = Partitioned { partitions, properties, created_ms, ..Partitioned::default() };
                txn.if_absent(keys::record(topic)).put(key, encode(&record))
            };
            if self.meta.commit(txn.and(reservation)).await?.committed().is_some() {
                // If the namespace is being handed over just now, each partition is made on its first use.
                return match if partitions > 0 { self.create_partitions(topic).await } else { Ok(()) } {
                    Ok(()) | Err(Error::Unloading) => Ok(Creation::Made),
                    Err(error) => Err(error),
                };
            }
        }
    }

    /// Makes the partitions that a partitioned topic lacks.
    pub async fn create_partitions(&self, topic: &TopicName) -> Result<(), Error> {
        loop {
            self.catch_up().await;
            let (namespace, namespace_version) = self.namespace(topic.namespace())?;
            let found = self.partitioned(topic).filter(|(it, _)| !it.deleting && !namespace.deleting);
            let Some((partitioned, version)) = found else { return Ok(()) };
            let existing = self.meta.scan(Range::prefix(keys::record(topic)).keys_only()).await?;
            let is_missing = |it: &TopicName| existing.binary_search_by(|had| had.key.cmp(&keys::record(it))).is_err();
            let missing = (0..partitioned.partitions).map(|index| topic.partition(index)).filter(is_missing);
            let unchanged = self
                .while_open(topic.namespace())?
                .if_version(records::namespace_key(topic.namespace()), namespace_version)
                .if_version(records::partitioned_key(topic), version);
            let txn = missing.take(MAX_PARTITIONS_PER_COMMIT).fold(unchanged, |txn, partition| {
                geminga_topic::create(txn, &partition, BTreeMap::new(), wall_clock_ms())
            });
            if txn.ops.is_empty() {
                return Ok(());
            }
            _ = self.meta.commit(txn).await?;
        }
    }

    /// What a transaction needs in order to add `count` topics beside this one; or why there is no room.
    ///
    /// Under a limit, every such transaction rewrites one key, so that no two take the same place.
    pub async fn reserve(&self, topic: &TopicName, count: u32) -> Result<Result<Txn, String>, Error> {
        let (namespace, tenant, mut txn) = (topic.namespace(), topic.namespace().tenant(), Txn::new());
        let limit = self.namespace(namespace)?.0.policies.get(&MAX_TOPICS).unwrap_or(0);
        let is_persistent = |it: &TopicName| it.domain() == Domain::Persistent;
        if limit > 0 && count > 0 && is_persistent(topic) {
            txn = self.take_turn(records::creations_key(namespace)).await?;
            if self.count_topics(namespace.as_str(), is_persistent).await? + u64::from(count) > limit {
                return Ok(Err("Exceed maximum number of topics in namespace.".into()));
            }
        }
        if let Some(limit) = self.quota(tenant).await?.topics.filter(|_| count > 0) {
            txn = txn.and(self.take_turn(records::tenant_creations_key(tenant)).await?);
            let has_left = |it: &TopicName| self.passage(it.namespace()).is_some_and(|it| it.stage == Stage::Left);
            if self.count_topics(tenant, |it| !has_left(it)).await? + u64::from(count) > limit {
                return Ok(Err(format!("Exceed maximum number of topics of tenant {tenant}: its quota is {limit}.")));
            }
        }
        Ok(Ok(txn))
    }

    /// Under a limit, each attempt counts the topics and only one of those that overlap commits. So they go one at a time.
    async fn wait_to_create(&self, tenant: &str) -> OwnedMutexGuard<()> {
        let queue = {
            let mut queues = self.creating.lock();
            queues.retain(|_, queue| queue.strong_count() > 0);
            let queue = queues.get(tenant).and_then(Weak::upgrade).unwrap_or_default();
            queues.insert(tenant.to_owned(), Arc::downgrade(&queue));
            queue
        };
        queue.lock_owned().await
    }

    async fn quota(&self, tenant: &str) -> Result<Quota, Error> {
        let key = records::quota_key(tenant);
        let stored = if self.record(&key).is_some() { self.meta.get(&key).await? } else { None };
        Ok(stored.as_ref().map(records::decode).transpose()?.unwrap_or_default())
    }

    async fn take_turn(&self, key: String) -> Result<Txn, Error> {
        let version = self.meta.get(&key).await?.map_or(0, |stored| stored.version);
        self.catch_up().await;
        Ok(Txn::new().if_version(&key, version).put(key, ""))
    }

    /// The topics of a tenant or a namespace for which `counts` holds. Partitions count whether or not they are made.
    async fn count_topics(&self, scope: &str, counts: impl Fn(&TopicName) -> bool) -> Result<u64, Error> {
        let listed = self.meta.scan(Range::prefix(format!("{}{scope}/", keys::LISTING_PREFIX)).keys_only()).await?;
        let listed = listed.iter().filter_map(|stored| keys::topic_of(&stored.key));
        let plain = listed.filter(|it| counts(it) && !self.is_partition(it)).count() as u64;
        let prefix = format!("{}{scope}/", records::PARTITIONED);
        let partitioned: Vec<_> = self.mirror.read(|all| {
            let within = all.range(prefix.clone()..).map(|(key, _)| key).take_while(|key| key.starts_with(&prefix));
            within
                .filter_map(|key| keys::topic_of(&key.replacen(records::PARTITIONED, keys::LISTING_PREFIX, 1)))
                .collect()
        });
        let partitioned = partitioned.iter().filter(|it| counts(it)).filter_map(|it| self.partitioned(it));
        let partitioned: u64 = partitioned.map(|(it, _)| u64::from(it.partitions)).sum();
        let mut streams = self.streams(scope).await?;
        streams.retain(|it| counts(&granted_as(&it.namespace, &it.name)));
        Ok(plain + partitioned + streams.iter().map(|it| u64::from(it.partitions)).sum::<u64>())
    }

    /// Whether a plain topic or a partition has this name.
    pub async fn exists(&self, topic: &TopicName) -> Result<bool, Error> {
        Ok(self.meta.get(&keys::record(topic)).await?.is_some())
    }

    /// Whether a partitioned topic has, or should have, this partition.
    pub fn is_partition(&self, topic: &TopicName) -> bool {
        topic.as_partition().is_some_and(|(parent, index)| {
            self.partitioned(&parent)
                .is_some_and(|(partitioned, _)| index < partitioned.partitions && !partitioned.deleting)
        })
    }

    /// The partitions of a topic that a client creates; none if clients may not.
    pub fn automatic_partitions(&self, topic: &TopicName) -> Option<u32> {
        let Some(policy) = self.policies(topic).get(&TOPIC_CREATION) else { return Some(0) };
        let partitions = policy.default_num_partitions.filter(|_| topic.as_partition().is_none());
        policy.allow_auto_topic_creation.then(|| partitions.and_then(|count| count.try_into().ok()).unwrap_or(0))
    }
}

pub(crate) fn not_found(topic: &TopicName) -> Error {
    Error::refused(ServerError::TopicNotFound, format!("Topic {topic} not found"))
}
