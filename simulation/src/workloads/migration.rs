//! A namespace moves between two clusters and back, is aborted and finalized, while its topic is in use. Coordinators,
//! importers and owners die after any commit, or go on as zombies, and clients ask either cluster.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::FutureExt;
use geminga_admin::catalog::{namespace_key, tenant_key};
use geminga_gateway::ClusterAddress;
use geminga_ledger::Unpaced;
use geminga_meta::{ID_COUNTER_KEY, KeyValue, MetaStore, Range, Txn};
use geminga_migrate::{Crew, Error, Gate, Import, Progress, Site, Sites, closed_key};
use geminga_model::{ClusterNumber, NamespaceName, TopicName};
use geminga_topic::keys;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::topic::{self, Lookup};
use crate::checkers::{Anomaly, ensure};
use crate::faults::provoke;
use crate::world::{Process, World};

/// A call to a broker that has not answered for this long is given up, though it may go on.
const IMPORT_PATIENCE: Duration = Duration::from_secs(4);

struct Region {
    clusters: [Arc<World>; 2],
    lookup: Arc<Lookup>,
    topic: TopicName,
    /// Rises with each coordinator. Only the newest may begin a migration.
    term: AtomicU64,
    migrations: AtomicU64,
    /// How often the namespace's policies have been changed, each time with a new topic.
    changes: AtomicU64,
    /// Ends every task that is started here.
    over: CancellationToken,
}

fn address(cluster: usize) -> ClusterAddress {
    ClusterAddress { name: format!("c{cluster}"), id: cluster.to_string(), metastore: Vec::new() }
}

fn stored(world: &World, key: &str) -> Option<KeyValue> {
    world.memory.get(key).now_or_never().unwrap().unwrap()
}

fn gate(world: &World, topic: &TopicName) -> Option<(Gate, u64)> {
    stored(world, &keys::record(topic)).map(|it| (Gate::decode(&it).unwrap(), it.version))
}

fn record(changes: u64) -> String {
    format!(r#"{{"bundles":[0],"policies":{{"changes":{changes}}}}}"#)
}

pub async fn run(world: &Arc<World>, twin: &Arc<World>) {
    let region = Arc::new(Region {
        clusters: [world.clone(), twin.clone()],
        lookup: Arc::default(),
        topic: topic::create(world),
        term: AtomicU64::new(0),
        migrations: AtomicU64::new(0),
        changes: AtomicU64::new(0),
        over: CancellationToken::new(),
    });
    let head_start = Txn::new().advance(ID_COUNTER_KEY, world.between(0..=100) * ClusterNumber::COUNT);
    world.commit(head_start.put(namespace_key(region.namespace()), record(0)));
    let deadliness = world.pick(&[0.0, 0.01, 0.05]).unwrap();
    for (at, cluster) in region.clusters.iter().enumerate() {
        cluster.commit(Txn::new().put(tenant_key(region.namespace().tenant()), "{}"));
        let watcher = region.clone();
        *cluster.after_commit.lock() = Some(Arc::new(move || watcher.after_commit(deadliness)));
        region.spawn(region.clone().hold_clients(at));
    }
    region.spawn(region.clone().change_catalog());
    let home = topic::exercise(&region.clusters, &region.lookup, &region.topic, region.operate()).await;
    region.over.cancel();
    region.check_end(home).await;
}

impl Region {
    fn world(&self) -> &Arc<World> {
        &self.clusters[0]
    }

    fn namespace(&self) -> &NamespaceName {
        self.topic.namespace()
    }

    fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> tokio::task::JoinHandle<Option<T>> {
        tokio::spawn(self.over.clone().run_until_cancelled_owned(work))
    }

    fn after_commit(&self, deadliness: f64) {
        let (world, namespace) = (self.world(), self.namespace());
        let serves = |it: &Arc<World>| matches!(gate(it, &self.topic), Some((Gate::Active, _)));
        let is_open = |it: &Arc<World>| {
            stored(it, &namespace_key(namespace)).is_some() && stored(it, &closed_key(namespace)).is_none()
        };
        world.check(ensure(!self.clusters.iter().all(serves), Anomaly::TwoHomes, || "both serve the topic".into()));
        world.check(ensure(!self.clusters.iter().all(is_open), Anomaly::TwoHomes, || "both take policies".into()));
        let victim = &self.clusters[world.below(2)];
        if !world.is_calm() && world.chance(deadliness) {
            victim.restart_process(world.below(victim.scenario.processes), world.millis(5..=100));
        }
        provoke(victim, deadliness / 2.0);
    }

    /// Moves the namespace to and fro, changing its mind at any time, and returns where it is in the end.
    async fn operate(self: &Arc<Self>) -> usize {
        let (world, mut goal) = (self.world(), 0);
        world.pause(0..=1000).await;
        while !world.is_calm() {
            goal = if world.chance(0.8) { 1 - goal } else { goal };
            if world.chance(0.3) {
                drop(self.spawn(self.clone().finalize(world.below(2))));
                world.pause(0..=50).await;
            }
            let mut coordinator = self.spawn(self.clone().coordinate(goal));
            let patience = if world.chance(0.5) { world.millis(0..=500) } else { world.storm_left() };
            match timeout(patience, &mut coordinator).await {
                Ok(_) => world.pause(0..=300).await,
                Err(_) if world.chance(0.5) => coordinator.abort(),
                Err(_) => world.count("a coordinator became a zombie"),
            }
        }
        self.clone().coordinate(goal).await;
        goal
    }

    /// Returns once the namespace is at home there, or a little after another coordinator has taken over.
    async fn coordinate(self: Arc<Self>, goal: usize) {
        let (term, mut superseded_at) = (self.term.fetch_add(1, Ordering::Relaxed) + 1, None);
        while superseded_at.is_none_or(|at: Instant| at.elapsed() < Duration::from_millis(500)) {
            let crew = Coordinator { region: self.clone(), term, processes: self.processes().await };
            let (hint, goal) = (address(0), address(goal));
            match on_both(&crew.processes, geminga_migrate::bring(&crew, self.namespace(), &hint, &goal)).await {
                Ok(()) => return,
                Err(cause) => self.world().note((), format_args!("coordinator {term}: {cause}")),
            }
            if self.term.load(Ordering::Relaxed) != term {
                superseded_at.get_or_insert_with(Instant::now);
            }
            self.world().pause(10..=100).await;
        }
    }

    /// A process that reaches both clusters is one in each, and dies with either.
    async fn processes(&self) -> [Arc<Process>; 2] {
        [self.clusters[0].any_process().await, self.clusters[1].any_process().await]
    }

    async fn finalize(self: Arc<Self>, at: usize) {
        if self.finalize_now(at).await == Ok(true) {
            self.world().count("a migration was finalized");
        }
    }

    async fn finalize_now(&self, at: usize) -> Result<bool, Error> {
        let processes = self.processes().await;
        let other = async |_| Ok(Some(processes[1 - at].meta.clone()));
        on_both(&processes, geminga_migrate::finalize(&processes[at].meta, self.namespace(), other)).await
    }

    /// What a cluster's brokers do for the lookups that they hold.
    async fn hold_clients(self: Arc<Self>, at: usize) {
        let (world, mut seen) = (&self.clusters[at], (0, Instant::now()));
        loop {
            world.pause(10..=150).await;
            let processes = self.processes().await;
            let (ours, theirs) = (&processes[at].meta, &processes[1 - at].meta);
            match gate(world, &self.topic) {
                Some((Gate::Sealed { .. }, version)) if version != seen.0 => seen = (version, Instant::now()),
                Some((Gate::Sealed { hold, .. }, version)) if seen.1.elapsed() >= hold => {
                    self.world().count("a seal ran out");
                    _ = on_both(&processes, geminga_migrate::unseal(ours, &self.topic, version)).await;
                }
                Some((Gate::Incoming { migration, .. }, _)) => {
                    _ = on_both(&processes, geminga_migrate::settle(theirs, ours, &self.topic, migration)).await;
                }
                _ => {}
            }
        }
    }

    /// Changes a policy and makes a topic, in whichever cluster takes that.
    async fn change_catalog(self: Arc<Self>) {
        let (world, key) = (self.world(), namespace_key(self.namespace()));
        while !world.is_calm() {
            world.pause(200..=1500).await;
            let is_open = |it: &&Arc<World>| stored(it, &closed_key(self.namespace())).is_none();
            if let Some((home, found)) =
                self.clusters.iter().filter(is_open).find_map(|it| Some((it, stored(it, &key)?)))
            {
                let changes = self.changes.fetch_add(1, Ordering::Relaxed);
                world.check(ensure(found.value == record(changes), Anomaly::LostWrite, || {
                    format!("a policy: {found:?}")
                }));
                let extra = format!("{}{changes}", self.topic).parse().unwrap();
                home.commit(geminga_topic::create(
                    Txn::new().put(&key, record(changes + 1)),
                    &extra,
                    BTreeMap::new(),
                    0,
                ));
            }
        }
    }

    async fn check_end(&self, home: usize) {
        let (world, namespace, changes) = (self.world(), self.namespace(), self.changes.load(Ordering::Relaxed));
        let (ours, theirs) = (&self.clusters[home], &self.clusters[1 - home]);
        // Commits that were on their way land.
        world.pause(200..=200).await;
        let listed = ours.memory.scan(Range::prefix(keys::listing(namespace))).await.unwrap();
        let is_whole = listed.len() as u64 == changes + 1 && listed.iter().all(|it| it.value.is_empty());
        let is_whole =
            is_whole && stored(ours, &namespace_key(namespace)).is_some_and(|it| it.value == record(changes));
        world.check(ensure(is_whole, Anomaly::LostWrite, || format!("after {changes} changes it has {listed:?}")));
        while self.finalize_now(1 - home).await.is_err() {
            world.pause(100..=100).await;
        }
        for cluster in &self.clusters {
            topic::check_no_orphans(cluster, &self.topic).await;
        }
        let left = theirs.memory.scan(Range::prefix("topic")).await.unwrap();
        world.check(ensure(left.is_empty(), Anomaly::Orphan, || format!("the former home keeps {left:?}")));
    }
}

async fn on_both<T>(processes: &[Arc<Process>; 2], work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    processes[0]
        .run(processes[1].run(work))
        .await
        .flatten()
        .unwrap_or_else(|| Err(Error::Retry("it was killed".into())))
}

struct Coordinator {
    region: Arc<Region>,
    term: u64,
    processes: [Arc<Process>; 2],
}

impl Sites for Coordinator {
    async fn site(&self, address: &ClusterAddress) -> Result<Site, Error> {
        Ok(Site { address: address.clone(), meta: self.processes[address.id.parse::<usize>().unwrap()].meta.clone() })
    }
}

impl Crew for Coordinator {
    async fn beginning(&self, _: &NamespaceName, _: &Site, _: &ClusterAddress) -> Result<u64, Error> {
        match self.region.term.load(Ordering::Relaxed) == self.term {
            true => Ok(self.region.migrations.fetch_add(1, Ordering::Relaxed) + 1),
            false => Err(Error::Retry("it has a successor".into())),
        }
    }

    async fn import(
        &self,
        target: &ClusterAddress,
        migration: u64,
        topic: &TopicName,
        switch: bool,
    ) -> Result<(), Error> {
        let importer = self.region.spawn(import(
            self.region.clone(),
            target.id.parse().unwrap(),
            migration,
            topic.clone(),
            switch,
        ));
        let ended = timeout(IMPORT_PATIENCE, importer).await.ok().and_then(Result::ok).flatten();
        ended.unwrap_or_else(|| Err(Error::Retry("the importer is silent".into())))
    }

    fn topics_at_once(&self) -> usize {
        4
    }

    fn report(&self, progress: Progress) {
        self.region.world().note(progress.topics_done, format_args!("coordinator {}: {progress:?}", self.term));
    }
}

async fn import(region: Arc<Region>, to: usize, migration: u64, topic: TopicName, switch: bool) -> Result<(), Error> {
    let (world, processes, turns) = (region.world(), region.processes().await, Semaphore::new(2));
    let (source, target) = (&processes[1 - to], &processes[to]);
    let import = Import {
        topic: &topic,
        migration,
        source: &source.meta,
        source_ledgers: &source.ledgers,
        target: &target.meta,
        target_ledgers: &target.ledgers,
        shelves: None,
        placement: world.scenario.policy,
        turns: &turns,
    };
    let seal = async {
        // An owner that is not told goes on as a zombie.
        if let Some(owner) = region.lookup.owner(1 - to).filter(|_| topic == region.topic && world.chance(0.5)) {
            _ = timeout(world.millis(0..=500), owner.topic.unload()).await;
        }
        let hold =
            if world.is_calm() { IMPORT_PATIENCE } else { world.millis(world.pick(&[0..=30, 30..=1500]).unwrap()) };
        geminga_migrate::seal(&source.meta, &topic, migration, hold).await
    };
    if !switch {
        return on_both(&processes, import.copy(&Unpaced)).await;
    }
    on_both(&processes, import.switch(&Unpaced, seal)).await?;
    if topic == region.topic && !world.is_calm() {
        world.count(if to == 0 { "a busy topic moved back" } else { "a busy topic moved" });
    }
    Ok(())
}
