//! Makes this region agree with the facts that have won.

use std::collections::BTreeMap;

use futures::{FutureExt, StreamExt};
use geminga_admin::policies::{Level, MAX_PARTITIONS, Policies};
use geminga_meta::Txn;
use geminga_migrate::move_key;
use geminga_model::{NamespaceName, TopicName};
use geminga_schema::{Strategy, Subject};
use geminga_topic::{keys, wall_clock_ms};
use http::Method;
use serde_json::Value;

use super::{Setback, deletion};
use crate::admin::call::{Call, topic_path};
use crate::admin::namespaces::DEFAULT_BUNDLES;
use crate::admin::policies::check_size;
use crate::catalog::Creation;
use crate::catalog::records::{self, Namespace, Tenant, decode, encode};
use crate::follow::book::{Book, Entry, Item, Part};
use crate::follow::wire::Batch;
use crate::follow::{Scope, set_part};

const CONCURRENT_TOPICS: usize = 16;

type Setbacks = BTreeMap<Item, Setback>;

/// The entries that are due of one tenant, namespace or topic.
struct Work<'a> {
    call: &'a Call,
    batch: &'a Batch,
    book: &'a Book,
    entries: Vec<&'a Entry>,
    setbacks: Setbacks,
}

pub(super) async fn all(call: &Call, scope: &Scope, batch: &Batch, book: &Book, due: &[&Entry]) -> Setbacks {
    let mut by_topic = BTreeMap::<&str, Vec<&Entry>>::new();
    due.iter().for_each(|&entry| by_topic.entry(&entry.fact.item.topic).or_default().push(entry));
    let work = |entries| Work { call, batch, book, entries, setbacks: Setbacks::new() };
    let mut own = work(by_topic.remove("").unwrap_or_default());
    let is_deleted = own.existence() == Some(None);
    let outcome = match scope {
        // What was removed before a deletion takes effect first, since the deletion may be refused.
        _ if own.entries.len() == usize::from(is_deleted) => Ok(()),
        Scope::Tenant(tenant) => own.tenant(tenant).await,
        Scope::Namespace(namespace) => own.namespace(namespace).await,
    };
    own.note(outcome);
    let mut topics = Vec::new();
    for entries in by_topic.into_values() {
        let Some(topic) = scope.topic(&entries[0].fact.item) else { continue };
        let mut work = work(entries);
        let doing = async move {
            let outcome = work.topic(&topic).await;
            work.note(outcome);
            work.setbacks
        };
        topics.push(doing.boxed());
    }
    let topics: Vec<_> = futures::stream::iter(topics).buffer_unordered(CONCURRENT_TOPICS).collect().await;
    if is_deleted {
        let outcome = deletion::scope(call, scope).await;
        own.note(outcome);
    }
    own.setbacks.into_iter().chain(topics.into_iter().flatten()).collect()
}

impl<'a> Work<'a> {
    /// The value of the existence, if that is due.
    fn existence(&self) -> Option<Option<&'a Value>> {
        self.entries.iter().find(|it| it.fact.item.part == Part::Exists).map(|it| it.fact.value.as_ref())
    }

    /// After a failure, all its entries are sent again. A refusal to delete is about its existence alone.
    fn note(&mut self, outcome: Result<(), Setback>) {
        let Err(setback) = outcome else { return };
        for item in self.entries.iter().map(|entry| entry.fact.item.clone()) {
            let setback = match &setback {
                Setback::Kept(why) if item.part == Part::Exists => Setback::Kept(why.clone()),
                Setback::Kept(_) => continue,
                Setback::Failed(why) => Setback::Failed(why.clone()),
            };
            self.setbacks.insert(item, setback);
        }
    }

    fn set_policies(&mut self, policies: &mut Policies, level: Level) -> Result<(), Setback> {
        for Entry { fact, seen, .. } in &self.entries {
            if matches!(fact.item.part, Part::Policy(_) | Part::Entry(..))
                && let Err(why) = set_part(policies, level, &fact.item.part, (seen.as_ref(), fact.value.as_ref()))
            {
                self.setbacks.insert(fact.item.clone(), Setback::Failed(why));
            }
        }
        Ok(check_size(policies)?)
    }

    /// A tenant that is made here allows this region and the sender.
    async fn tenant(&mut self, name: &str) -> Result<(), Setback> {
        let (shared, key) = (&self.call.shared, records::tenant_key(name));
        loop {
            let stored = shared.meta.get(&key).await?;
            let mut tenant = match stored.as_ref().map(decode::<Tenant>).transpose()? {
                Some(tenant) => tenant,
                None if self.existence().flatten().is_none() => {
                    return Err(Setback::Failed("it has been deleted".into()));
                }
                None => {
                    let regions = [shared.catalog.region(), &self.batch.from.region].map(String::from);
                    Tenant { admin_roles: None, allowed_clusters: regions.into() }
                }
            };
            let roles = tenant.admin_roles.get_or_insert_default();
            for Entry { fact, .. } in &self.entries {
                if let Part::Admin(role) = &fact.item.part {
                    roles.retain(|it| it != role);
                    roles.extend(fact.value.as_ref().map(|_| role.clone()));
                }
            }
            let txn = Txn::new().if_version(&key, stored.map_or(0, |it| it.version)).put(&key, encode(&tenant));
            if self.call.commit(txn).await? {
                return Ok(());
            }
        }
    }

    /// A namespace is made with its policies, so that no message meets it without them.
    async fn namespace(&mut self, name: &NamespaceName) -> Result<(), Setback> {
        let (call, key) = (self.call, records::namespace_key(name));
        let (catalog, tenant) = (&call.shared.catalog, records::tenant_key(name.tenant()));
        loop {
            let (mut namespace, txn) = match catalog.namespace(name) {
                Ok((namespace, version)) => (Namespace::clone(&namespace), Txn::new().if_version(&key, version)),
                Err(_) if self.existence().flatten().is_none() => {
                    return Err(Setback::Failed("it has been deleted".into()));
                }
                Err(_) => {
                    let missing = || Setback::Failed("its tenant has not arrived, or has been deleted".into());
                    let stored = call.shared.meta.get(&tenant).await?.ok_or_else(missing)?;
                    if !decode::<Tenant>(&stored)?.allowed_clusters.iter().any(|it| catalog.is_here(it)) {
                        let here = catalog.region();
                        return Err(Setback::Failed(format!("its tenant's allowedClusters there lacks {here}")));
                    }
                    let moved = catalog.move_record(name.tenant()).map_or(0, |(_, version)| version);
                    let txn = Txn::new().if_version(&tenant, stored.version).if_version(move_key(name.tenant()), moved);
                    (Namespace::with_bundles(DEFAULT_BUNDLES), txn.if_absent(&key))
                }
            };
            self.set_policies(&mut namespace.policies, Level::Namespace)?;
            if call.commit(txn.put(&key, encode(&namespace))).await? {
                return Ok(());
            }
        }
    }

    async fn topic(&mut self, topic: &TopicName) -> Result<(), Setback> {
        let catalog = &self.call.shared.catalog;
        let count = self.book.entries.get(&Item::new(&self.entries[0].fact.item.topic, Part::Partitions));
        let count = count.and_then(|it| it.fact.value.as_ref()?.as_u64()).unwrap_or(1);
        let count = count.clamp(1, MAX_PARTITIONS.into()) as u32;
        if let Some(Some(is_partitioned)) = self.existence() {
            self.create(topic, if is_partitioned == true { count } else { 0 }).await?;
        }
        let partitioned = catalog.partitioned(topic);
        let exists = if partitioned.is_some() { records::partitioned_key(topic) } else { keys::record(topic) };
        self.topic_policies(topic, &exists).await?;
        if self.existence() == Some(None) {
            return deletion::topic(self.call, topic).await;
        }
        self.schemas(topic, &exists).await?;
        if partitioned.is_some_and(|(it, _)| it.partitions < count) {
            let grow = self.call.to(Method::POST, format!("{}/partitions", topic_path(topic)), "");
            Call { body: count.to_string().into(), ..grow }.answer().await?;
        }
        Ok(())
    }

    async fn create(&self, topic: &TopicName, partitions: u32) -> Result<(), Setback> {
        let catalog = &self.call.shared.catalog;
        if catalog.namespace(topic.namespace()).is_err() {
            return Err(Setback::Failed("its namespace has not arrived, or has been deleted".into()));
        }
        if partitions > 0 {
            topic.partition(MAX_PARTITIONS).to_string().parse::<TopicName>()?;
        }
        if let Creation::Full(why) = catalog.create_topic(topic, partitions, BTreeMap::new()).await? {
            return Err(Setback::Failed(why));
        }
        catalog.catch_up().await;
        match catalog.partitioned(topic).is_some() == (partitions > 0) {
            true => Ok(()),
            false => Err(Setback::Failed("it is partitioned in one region and not in the other: delete one".into())),
        }
    }

    async fn topic_policies(&mut self, topic: &TopicName, exists: &str) -> Result<(), Setback> {
        let (call, key) = (self.call, records::topic_policies_key(topic));
        loop {
            let (before, version) = call.shared.catalog.topic_policies(topic);
            let mut policies = before.clone();
            self.set_policies(&mut policies, Level::Topic)?;
            let txn = Txn::new().if_exists(exists).if_version(&key, version);
            let txn = if policies.0.is_empty() { txn.delete(&key) } else { txn.put(&key, encode(&policies)) };
            if policies == before || call.commit(txn).await? {
                return Ok(());
            } else if call.shared.meta.get(exists).await?.is_none() {
                return Err(Setback::Failed("the topic has been deleted".into()));
            }
        }
    }

    /// Each has passed its own region's strategy, and messages that are on their way may have it.
    async fn schemas(&mut self, topic: &TopicName, exists: &str) -> Result<(), Setback> {
        let shared = &self.call.shared;
        for Entry { fact, .. } in &self.entries {
            let Part::Schema(digest) = &fact.item.part else { continue };
            if fact.value.is_none() {
                self.setbacks.insert(fact.item.clone(), Setback::Kept("stored messages may need it".into()));
            } else if let Some(definition) = self.batch.schemas.get(digest) {
                let (schema, subject) = (definition.schema().map_err(Setback::Failed)?, Subject::of(topic));
                let guard = shared.catalog.while_open(topic.namespace())?.if_exists(exists);
                let added =
                    shared.schemas.register(&subject, &schema, Strategy::AlwaysCompatible, &guard, wall_clock_ms());
                added.await.map_err(|cause| Setback::Failed(cause.to_string()))?;
            }
        }
        Ok(())
    }
}
