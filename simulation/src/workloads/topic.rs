//! Brokers take one topic from each other. The loser is told late or never, and goes on as a zombie.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use geminga_meta::{MetaStore, Range, Txn, Version};
use geminga_model::{LedgerId, TopicName};
use geminga_node::{CancellationToken, Dialer, Node};
use geminga_topic::{Env, TopicConfig, TopicHandle, Tracing, keys, parcel};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::clients;
use crate::checkers::{Anomaly, ensure};
use crate::faults::provoke;
use crate::world::World;

const OWNER_KEY: &str = "owner";
const MEMORY_BYTES: usize = 16 << 20;

thread_local!(static BEGAN: std::cell::Cell<Option<Instant>> = const { std::cell::Cell::new(None) });

fn clock_ms() -> u64 {
    1_800_000_000_000 + BEGAN.get().map_or(0, |began| began.elapsed().as_millis() as u64)
}

#[derive(Clone)]
pub struct Owner {
    pub topic: TopicHandle,
    name: TopicName,
    revoked: CancellationToken,
    /// Of the topic's record, when it took over.
    version: Option<Version>,
}

/// The newest owner in each cluster, which is what a client's lookup there finds.
#[derive(Default)]
pub struct Lookup(Mutex<[Option<Owner>; 2]>);

impl Lookup {
    pub fn owner(&self, cluster: usize) -> Option<Owner> {
        self.0.lock()[cluster].clone().filter(|owner| !owner.topic.is_closed())
    }

    /// The topic of a newest owner, once there is one. With `is_current`, not of one that a migration has left behind:
    /// like any zombie, that would deliver again what its successor has had acknowledged.
    pub async fn find(&self, worlds: &[Arc<World>], is_current: bool) -> TopicHandle {
        loop {
            worlds[0].pause(5..=60).await;
            let owners = worlds.iter().enumerate().filter_map(|(cluster, world)| {
                self.owner(cluster).filter(|owner| !is_current || owner.version == record_version(world, &owner.name))
            });
            if let Some(owner) = worlds[0].pick(&owners.collect::<Vec<_>>()) {
                return owner.topic;
            }
        }
    }
}

pub async fn run(world: &Arc<World>) {
    let name = create(world);
    exercise(std::slice::from_ref(world), &Arc::default(), &name, async { 0 }).await;
    check_no_orphans(world, &name).await;
}

pub fn create(world: &World) -> TopicName {
    BEGAN.set(Some(Instant::now()));
    let name = "persistent://t/n/simulated".parse().unwrap();
    world.commit(geminga_topic::create(Txn::new(), &name, BTreeMap::new(), clock_ms()));
    name
}

/// Runs brokers and clients until all is delivered in the cluster that `settled` names, and returns that.
pub async fn exercise(
    worlds: &[Arc<World>],
    lookup: &Arc<Lookup>,
    name: &TopicName,
    settled: impl Future<Output = usize>,
) -> usize {
    let world = &worlds[0];
    let config = Arc::new(TopicConfig {
        deduplication: true,
        max_segment_bytes: world.pick(&[300, 1500, 1 << 20]).unwrap(),
        deduplication_snapshot_interval: Duration::ZERO,
        idle_after: world.pick(&[Duration::from_millis(200), Duration::from_secs(600)]).unwrap(),
        trace: Tracing { is_on: world.chance(0.3), ..Tracing::OFF },
        ..TopicConfig::new(world.scenario.policy)
    });
    let compete =
        |world: &Arc<World>| tokio::spawn(compete(world.clone(), lookup.clone(), name.clone(), config.clone()));
    let brokers: Vec<_> = worlds.iter().map(compete).map(AbortOnDropHandle::new).collect();
    let consumer = AbortOnDropHandle::new(tokio::spawn(clients::consume(worlds.to_vec(), lookup.clone())));
    let ((), (), home) =
        tokio::join!(clients::produce(worlds, lookup, 0), clients::produce(worlds, lookup, 1), settled);
    while !world.history.lock().is_drained() {
        world.pause(5..=60).await;
        let Some(owner) = lookup.owner(home).filter(|owner| owner.version == record_version(&worlds[home], name))
        else {
            continue;
        };
        let last = owner.topic.last_message_id().await;
        let history = world.history.lock();
        if last.is_ok_and(|last| history.has_delivered((last.ledger_id, last.entry_id))) {
            world.check(history.at_end());
        }
    }
    drop((brokers, consumer));
    for (cluster, world) in worlds.iter().enumerate() {
        if let Some(owner) = lookup.owner(cluster) {
            owner.topic.unload().await;
        }
        world.commit(Txn::new().put(OWNER_KEY, "nobody"));
    }
    home
}

pub async fn check_no_orphans(world: &World, name: &TopicName) {
    let keys = world.memory.scan(Range::prefix(parcel::root(name))).await.unwrap();
    let mut listed: Vec<LedgerId> =
        keys.iter().filter_map(|stored| Some(parcel::holding(name, stored).unwrap()?.ledger)).collect();
    listed.sort();
    let ledgers = world.ledger_checker.lock().ids(true);
    world.check(ensure(listed == ledgers, Anomaly::Orphan, || {
        format!("{ledgers:?} exist, and the topic has {listed:?}")
    }));
}

fn record_version(world: &World, name: &TopicName) -> Option<Version> {
    world.memory.get(&keys::record(name)).now_or_never().unwrap().unwrap().map(|stored| stored.version)
}

/// Gives the topic to some broker whenever it has none, and in the storm at any other time too.
async fn compete(world: Arc<World>, lookup: Arc<Lookup>, name: TopicName, config: Arc<TopicConfig>) {
    let mut tried = None;
    loop {
        let (old, version) = (lookup.owner(world.cluster.number.get() as usize), record_version(&world, &name));
        let is_active = world.memory.get(&keys::record(&name)).await.unwrap().is_some_and(|it| it.value.is_empty());
        let is_stale = old.as_ref().is_some_and(|old| old.version != version);
        if is_stale && (world.is_calm() || world.chance(0.2)) {
            old.iter().for_each(|old| old.revoked.cancel());
        } else if !is_active && std::mem::replace(&mut tried, version) == version {
            // It has refused to load as it is.
        } else if old.is_none() || (!world.is_calm() && world.chance(0.12)) {
            provoke(&world, 0.3);
            if let Some(old) = old.clone().filter(|_| world.chance(0.2)) {
                tokio::spawn(async move { old.topic.unload().await });
                world.pause(0..=30).await;
            }
            take_over(&world, &lookup, &name, &config).await;
            if let Some(old) = old.filter(|_| world.chance(0.3)) {
                world.pause(0..=100).await;
                old.revoked.cancel();
            }
        }
        world.pause(20..=120).await;
    }
}

async fn take_over(world: &Arc<World>, lookup: &Lookup, name: &TopicName, config: &Arc<TopicConfig>) {
    let process = world.any_process().await;
    let epoch = world.memory.commit(Txn::new().put(OWNER_KEY, "")).await.unwrap().committed().unwrap().revision;
    world.note(epoch, format_args!("process {} takes the topic, in epoch {epoch}", process.index));
    world.count("a topic was taken over");
    let node = Node::new(Dialer::direct());
    let env = Env::new(process.meta.clone(), process.ledgers.clone(), &node, MEMORY_BYTES, clock_ms);
    let (guard, revoked) = (Txn::new().if_version(OWNER_KEY, epoch), CancellationToken::new());
    let (topic, task) = geminga_topic::open(env, name.clone(), config.clone(), guard, revoked.clone());
    let owner = Owner { topic, name: name.clone(), revoked, version: record_version(world, name) };
    lookup.0.lock()[world.cluster.number.get() as usize] = Some(owner);
    tokio::spawn(async move { process.run(task).await });
}
