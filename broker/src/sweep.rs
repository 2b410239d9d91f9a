//! Gives policies their effect on topics that nobody has loaded.
//!
//! A topic is visited, which is to load it, let it do its upkeep and unload it, once after it was last loaded or came to
//! this broker. It says when time will next give it something to do, and is left alone until then or until its policies
//! change. Nothing about this is stored.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use geminga_admin::catalog::partitioned_key;
use geminga_meta::{Txn, Version};
use geminga_model::{Domain, Epoch, TopicName};
use geminga_topic::{Error, Visit, keys, wall_clock_ms};

use crate::catalog::Bundle;
use crate::service::Shared;

const INTERVAL: Duration = Duration::from_secs(10);
/// A bundle is swept only once it has been here this long, so that the topics that have clients are taken over first.
const NEW_BUNDLE_GRACE: Duration = Duration::from_secs(10);
const CONCURRENT_VISITS: usize = 8;
const TOPICS_BETWEEN_YIELDS: usize = 256;
const VISIT_PATIENCE: Duration = Duration::from_secs(30);

/// What a visit found. It holds while the epoch and the policies stay the same and nobody loads the topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rest {
    epoch: Epoch,
    policies: (Version, Version),
    until_ms: u64,
}

impl Shared {
    pub(crate) async fn sweep(self: Arc<Self>) {
        let listing = &self.migrations.listing;
        loop {
            tokio::time::sleep(INTERVAL).await;
            self.topics.retain_rests(|name| listing.read(|listed| listed.contains_key(&keys::record(name))));
            let mut after = String::new();
            while self.ownership.is_fresh() {
                let page: Vec<_> = listing.read(|listed| {
                    listed
                        .range(format!("{after}\0")..)
                        .take(TOPICS_BETWEEN_YIELDS)
                        .map(|(key, shut)| (key.clone(), shut.is_none()))
                        .collect()
                });
                let Some((last, _)) = page.last() else { break };
                after.clone_from(last);
                let names: Vec<_> = page
                    .iter()
                    .filter(|(_, is_active)| *is_active)
                    .filter_map(|(key, _)| keys::topic_of(key))
                    .collect();
                futures::stream::iter(names)
                    .for_each_concurrent(CONCURRENT_VISITS, |name| self.sweep_topic(name))
                    .await;
                tokio::task::yield_now().await;
            }
        }
    }

    async fn sweep_topic(self: &Arc<Self>, name: TopicName) {
        let Ok((namespace, _)) = self.catalog.namespace(name.namespace()) else { return };
        let bundle = Bundle::of(&name, &namespace);
        if self.ownership.claim(&bundle).is_none() && !namespace.deleting {
            _ = self.owner(&name).await;
        }
        let Some(tenure) = self.ownership.tenure(&bundle).filter(|tenure| tenure.began.elapsed() >= NEW_BUNDLE_GRACE)
        else {
            return;
        };
        let (epoch, policies) = (tenure.epoch, self.catalog.policy_version(&name));
        let is_resting =
            |rest: Rest| (rest.epoch, rest.policies) == (epoch, policies) && wall_clock_ms() < rest.until_ms;
        if self.topics.rest(&name).is_some_and(is_resting) {
            return;
        }
        let rest = |until_ms| Rest { epoch, policies, until_ms };
        match tokio::time::timeout(VISIT_PATIENCE, self.visit(&name, rest)).await {
            Ok(Ok(Some(Visit::Deleted))) => {
                tracing::info!("{name} was inactive, and has been deleted");
                _ = self
                    .forget_topic(&name)
                    .await
                    .inspect_err(|cause| tracing::warn!("{name}: its schemas or policies remain: {cause}"));
            }
            Ok(Err(cause @ Error::Unavailable(_))) => tracing::warn!("{name} has missed its upkeep: {cause}"),
            _ => {}
        }
    }
}

impl Shared {
    /// For a topic that is no partition. A non-persistent one has no table, whatever its namesake has.
    pub(crate) async fn table_deletion(&self, name: &TopicName) -> Result<Txn, geminga_meta::Error> {
        match name.domain() {
            Domain::Persistent => geminga_offload::Table::of(name).deletion(&self.meta).await,
            Domain::NonPersistent => Ok(Txn::new()),
        }
    }

    async fn forget_topic(&self, name: &TopicName) -> Result<(), Error> {
        if name.as_partition().is_none() {
            let key = crate::catalog::records::topic_policies_key(name);
            let is_gone = Txn::new().if_absent(keys::record(name)).if_absent(partitioned_key(name));
            _ = self.meta.commit(is_gone.delete(key).and(self.table_deletion(name).await?)).await?;
        }
        Ok(self.forget_schemas(name).await?)
    }
}
