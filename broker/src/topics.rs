//! The topics that are loaded in this broker.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use geminga_model::TopicName;
use geminga_node::Node;
use geminga_pulsar::proto::ServerError;
use geminga_topic::{Error, TopicConfig, TopicHandle, Visit};
use parking_lot::Mutex;
use prometheus::IntGauge;
use tokio::time::{sleep, timeout};

use crate::catalog::Bundle;
use crate::ownership::{Owner, Tenure};
use crate::service::Shared;
use crate::sweep::Rest;

/// A request waits this long for its topic: a little less than clients do.
const OPEN_PATIENCE: Duration = Duration::from_secs(25);
const RETRY_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone)]
struct Slot {
    handle: TopicHandle,
    bundle: Bundle,
    /// Somebody other than the sweep has asked for it.
    is_wanted: Arc<AtomicBool>,
    /// Held while the topic is told of a change, so that it hears of changes in order.
    config: Arc<tokio::sync::Mutex<Arc<TopicConfig>>>,
}

pub(crate) struct Topics {
    /// A topic keeps its slot until its task has ended.
    slots: Mutex<HashMap<TopicName, Slot>>,
    /// The topics that have not been loaded since they were visited.
    rests: Mutex<HashMap<TopicName, Rest>>,
    /// The topics that are not to be loaded just now, each once for every [`Held`].
    held: Mutex<Vec<TopicName>>,
    count: IntGauge,
}

pub(crate) struct Held<'a>(&'a Topics, &'a TopicName);

impl Drop for Held<'_> {
    fn drop(&mut self) {
        let mut held = self.0.held.lock();
        if let Some(index) = held.iter().position(|name| name == self.1) {
            held.swap_remove(index);
        }
    }
}

impl Topics {
    pub fn new(node: &Node) -> Self {
        Self {
            slots: Mutex::default(),
            rests: Mutex::default(),
            held: Mutex::default(),
            count: node.metric(IntGauge::new("geminga_broker_topics", "Topics that are loaded")),
        }
    }

    /// The topics that are loaded, or loading, and for whose bundle `wanted` holds.
    pub fn loaded(&self, wanted: impl Fn(&Bundle) -> bool) -> Vec<(TopicName, TopicHandle)> {
        let slots = self.slots.lock();
        slots
            .iter()
            .filter(|(_, slot)| wanted(&slot.bundle))
            .map(|(name, slot)| (name.clone(), slot.handle.clone()))
            .collect()
    }

    /// The work that each loaded topic has done since this was last asked.
    pub fn take_work(&self) -> Vec<(TopicName, Bundle, u64)> {
        self.slots
            .lock()
            .iter()
            .map(|(name, slot)| (name.clone(), slot.bundle.clone(), slot.handle.take_work()))
            .collect()
    }

    pub fn rest(&self, name: &TopicName) -> Option<Rest> {
        self.rests.lock().get(name).copied()
    }

    pub fn retain_rests(&self, exists: impl Fn(&TopicName) -> bool) {
        self.rests.lock().retain(|name, _| exists(name));
    }

    /// The topic, if it is loaded or loading.
    pub fn get(&self, name: &TopicName) -> Option<TopicHandle> {
        self.slots.lock().get(name).map(|slot| slot.handle.clone())
    }

    /// Unloads a topic, and keeps it so until the result is dropped.
    pub async fn hold<'a>(&'a self, name: &'a TopicName) -> Held<'a> {
        self.held.lock().push(name.clone());
        let held = Held(self, name);
        if let Some(handle) = self.get(name) {
            handle.unload().await;
        }
        held
    }

    pub async fn unload_bundle(&self, bundle: &Bundle) {
        futures::future::join_all(self.loaded(|it| it == bundle).iter().map(|(_, handle)| handle.unload())).await;
    }
}

impl Shared {
    /// A topic that this broker owns, loaded and with its latest policies. With `may_create` it is made if need be.
    pub(crate) async fn topic(self: &Arc<Self>, name: &TopicName, may_create: bool) -> Result<TopicHandle, Error> {
        let open = async {
            self.refresh().await;
            let mut has_created = false;
            loop {
                if self.topic_abroad(name).await?.is_some() {
                    return Err(Error::Unloading);
                }
                let Some(slot) = self.slot(name).await? else {
                    sleep(RETRY_INTERVAL).await;
                    continue;
                };
                slot.is_wanted.store(true, Ordering::Release);
                self.topics.rests.lock().remove(name);
                match slot.handle.loaded().await {
                    Ok(()) => {
                        self.reconfigure(name, &slot).await;
                        return Ok(slot.handle);
                    }
                    Err(Error::Refused(ServerError::TopicNotFound, _)) if !has_created => {
                        match self.catalog.ensure_topic(name, may_create).await {
                            Err(Error::Unloading) => sleep(RETRY_INTERVAL).await,
                            ensured => has_created = ensured.map(|()| true)?,
                        }
                    }
                    // A load that began before the topic was made may have been shared.
                    Err(Error::Unloading | Error::Refused(ServerError::TopicNotFound, _)) => {
                        has_created = false;
                        sleep(RETRY_INTERVAL).await;
                    }
                    Err(error) => return Err(error),
                }
            }
        };
        let too_slow = |_| Error::Unavailable(format!("{name} could not be loaded within {OPEN_PATIENCE:?}"));
        timeout(OPEN_PATIENCE, open).await.map_err(too_slow)?
    }

    /// Has a topic do its upkeep, and leaves it unloaded if it was. One that is loaded anyway does most of that by itself.
    pub(crate) async fn visit(
        self: &Arc<Self>,
        name: &TopicName,
        rest: impl FnOnce(u64) -> Rest,
    ) -> Result<Option<Visit>, Error> {
        let Some(slot) = self.slot(name).await? else { return Ok(None) };
        let is_wanted = || slot.is_wanted.load(Ordering::Acquire);
        let has_inactivity = slot.config.lock().await.inactivity.is_some();
        if is_wanted() && !has_inactivity {
            return Ok(None);
        }
        // Once deleted here, it would refuse that region's messages.
        let is_spared = has_inactivity && self.was_made_elsewhere(name).await?;
        let visit = if is_spared { slot.handle.visit_sparing().await? } else { slot.handle.visit().await? };
        let mut rests = self.topics.rests.lock();
        if let (Visit::RestsUntil(until_ms), false) = (visit, is_wanted()) {
            rests.insert(name.clone(), rest(until_ms));
            tokio::spawn(async move { slot.handle.unload().await });
        }
        Ok(Some(visit))
    }

    /// The topic's slot; or none if it cannot have one just now.
    async fn slot(self: &Arc<Self>, name: &TopicName) -> Result<Option<Slot>, Error> {
        let mut owner = self.owner(name).await?;
        if matches!(owner, Owner::Elsewhere(_)) {
            // The broker that sent the client here may know more.
            self.refresh_owners().await;
            owner = self.owner(name).await?;
        }
        let Owner::Here(tenure) = owner else { return Err(Error::Unloading) };
        let mut slots = self.topics.slots.lock();
        Ok(match slots.get(name) {
            Some(slot) => Some(slot.clone()).filter(|slot| !slot.handle.is_closed()),
            // Checked under the lock, so that a release finds every topic. A lease in doubt stops only new topics.
            None if tenure.releasing.is_cancelled() || !self.ownership.is_fresh() => None,
            None if self.topics.held.lock().contains(name) => None,
            None => {
                let slot = self.start_topic(name, tenure);
                slots.insert(name.clone(), slot.clone());
                Some(slot)
            }
        })
    }

    fn start_topic(self: &Arc<Self>, name: &TopicName, tenure: Tenure) -> Slot {
        let config = Arc::new(self.topic_config(name));
        let (handle, task) = geminga_topic::open(
            self.env.clone(),
            name.clone(),
            config.clone(),
            tenure.guard(),
            tenure.ended.child_token(),
        );
        let (shared, name, meter) = (self.clone(), name.clone(), handle.meter().clone());
        self.replicate(&name, &handle, &[], &config.replication.remotes);
        self.topics.count.inc();
        tokio::spawn(async move {
            task.await;
            shared.usage.collect(&name, &meter, true);
            shared.metrics.retire(&name, &meter);
            shared.topics.slots.lock().remove(&name);
            shared.topics.count.dec();
        });
        Slot { handle, bundle: tenure.bundle, is_wanted: Arc::default(), config: Arc::new(config.into()) }
    }

    async fn reconfigure(self: &Arc<Self>, name: &TopicName, slot: &Slot) {
        let mut known = slot.config.lock().await;
        let config = self.topic_config(name);
        if **known != config {
            let config = Arc::new(config);
            slot.handle.configure(config.clone()).await;
            self.replicate(name, &slot.handle, &known.replication.remotes, &config.replication.remotes);
            *known = config;
        }
    }

    /// Tells every loaded topic of changes to its policies and its tenant's quota.
    pub(crate) async fn follow_policies(self: Arc<Self>) {
        let (mut policies, mut quotas) = (self.catalog.changes(), self.quotas.changes());
        while tokio::select! { it = policies.changed() => it, it = quotas.changed() => it }.is_ok() {
            let slots: Vec<_> =
                self.topics.slots.lock().iter().map(|(name, slot)| (name.clone(), slot.clone())).collect();
            for (name, slot) in &slots {
                self.reconfigure(name, slot).await;
            }
            // Changes that come in a burst share the next pass.
            sleep(Duration::from_micros(20) * slots.len() as u32).await;
        }
    }
}
