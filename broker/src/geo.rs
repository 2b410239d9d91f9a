//! Runs a replicator for each link of each loaded topic, and takes those of other regions.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use geminga_admin::policies::keys;
use geminga_geo::{Home, Replicator, Window};
use geminga_model::TopicName;
use geminga_pulsar::client::Client;
use geminga_pulsar::proto::{Schema, ServerError};
use geminga_topic::{Error, Replication, TopicHandle};
use parking_lot::Mutex;

use crate::catalog::{Creation, dispatch_limit};
use crate::service::Shared;

/// By remote region.
#[derive(Default)]
pub(crate) struct Windows(Mutex<BTreeMap<String, Window>>);

impl Shared {
    pub(crate) fn replication(&self, topic: &TopicName) -> Replication {
        let (region, cluster_number) = (self.catalog.region().to_owned(), self.cluster.number.get());
        let own =
            Replication { region, cluster_number, remotes: self.catalog.remotes(topic), ..Replication::default() };
        if own.remotes.is_empty() {
            return own;
        }
        let policies = self.catalog.policies(topic);
        let rate = policies.get(&keys::REPLICATOR_RATE).and_then(dispatch_limit);
        Replication { is_metadata_only: policies.get(&keys::REPLICATE_MESSAGES) == Some(false), rate, ..own }
    }

    /// Starts one for each remote that a topic has gained. Each ends with its link, or its topic.
    pub(crate) fn replicate(self: &Arc<Self>, topic: &TopicName, handle: &TopicHandle, old: &[String], new: &[String]) {
        for remote in new.iter().filter(|remote| !old.contains(remote)) {
            let window = self.windows.0.lock().entry(remote.clone()).or_default().clone();
            let (shared, topic, handle, remote) = (self.clone(), topic.clone(), handle.clone(), remote.clone());
            tokio::spawn(async move {
                Replicator { home: &*shared, topic: &topic, remote: &remote, window }.run(&handle).await;
            });
        }
    }

    /// Makes the topic if need be, whether or not clients may, unless it has been deleted here.
    pub(crate) async fn topic_for_replicas(self: &Arc<Self>, topic: &TopicName) -> Result<TopicHandle, Error> {
        match self.topic(topic, false).await {
            Err(Error::Refused(ServerError::TopicNotFound, _)) => {}
            found => return found,
        }
        if self.was_deleted(topic).await? {
            return Err(Error::not_allowed(format!(
                "{topic} has been deleted in {}: make it again",
                self.catalog.region()
            )));
        }
        match self.catalog.create_topic(topic, 0, BTreeMap::new()).await? {
            Creation::Full(why) => Err(Error::not_allowed(why)),
            Creation::Made | Creation::Exists => self.topic(topic, false).await,
        }
    }
}

impl Home for Shared {
    fn client(&self, remote: &str) -> Result<Client, String> {
        self.links.get(remote).map(|link| link.client.clone())
    }

    async fn schema(&self, topic: &TopicName, version: Bytes) -> Result<Option<Schema>, Error> {
        match Shared::schema(self, topic, Some(version)).await {
            Err(Error::Refused(ServerError::TopicNotFound | ServerError::IncompatibleSchema, _)) => Ok(None),
            found => found.map(|(schema, _)| Some(schema)),
        }
    }
}
