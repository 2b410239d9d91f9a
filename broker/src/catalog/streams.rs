//! Where stream topics meet the catalog: they share their namespace's grants and its room for topics.

use geminga_meta::{Range, Txn};
use geminga_model::{Domain, NamespaceName, TopicName};
use geminga_pulsar::proto::ServerError;
use geminga_stream::{Topic, keys};
use geminga_topic::Error;

use super::Catalog;
use super::records::namespace_key;

/// Stands for every topic of a namespace. No stream topic can have this name.
pub(crate) fn any_topic(namespace: &NamespaceName) -> TopicName {
    TopicName::new(Domain::Persistent, namespace.clone(), "(any topic)").expect("the name is valid")
}

/// The name whose grants a stream topic has. One that looks like a partition does not get its parent's.
pub(crate) fn granted_as(namespace: &NamespaceName, stream: &str) -> TopicName {
    let name = TopicName::new(Domain::Persistent, namespace.clone(), stream).ok();
    name.filter(|it| it.as_partition().is_none()).unwrap_or_else(|| any_topic(namespace))
}

impl Catalog {
    /// The stream topics of a tenant or a namespace, from the metastore, so also on a broker without an object store.
    pub async fn streams(&self, scope: &str) -> Result<Vec<Topic>, Error> {
        let stored = self.meta.scan(Range::prefix(format!("{}{scope}/", keys::TOPICS_PREFIX))).await?;
        Ok(stored.iter().map(Topic::decode).collect::<Result<_, _>>()?)
    }

    /// What a transaction needs in order to add partitions of stream topics; or why there is no room.
    pub async fn reserve_streams(&self, namespace: &NamespaceName, count: u32) -> Result<Result<Txn, String>, Error> {
        self.catch_up().await;
        let (record, version) = self.namespace(namespace)?;
        if record.deleting {
            return Err(Error::refused(ServerError::TopicNotFound, format!("{namespace} is being deleted")));
        }
        let reserved = self.reserve(&any_topic(namespace), count).await?;
        Ok(reserved.map(|txn| txn.if_version(namespace_key(namespace), version)))
    }

    /// Whether the policies under this name are the grants of a stream topic.
    pub(super) async fn has_grants_of_stream(&self, topic: &TopicName) -> Result<bool, Error> {
        let has_policies = topic.domain() == Domain::Persistent && self.topic_policies(topic).1 > 0;
        Ok(has_policies && self.meta.get(&keys::topic(topic.namespace(), topic.local())).await?.is_some())
    }
}
