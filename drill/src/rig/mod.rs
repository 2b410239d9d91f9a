//! A drill's own cluster, and the faults that it can be given. Each returns the evidence that it took effect.

mod disk;
mod network;
mod regions;
mod store;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use geminga_node::Dialer;
use geminga_pulsar::client::{Client, ServiceUrl};
use network::{Endpoint, Network, Rule};
use rand::Rng;
use rand::seq::IndexedRandom;
use store::Store;
use tempfile::TempDir;

use crate::load::KafkaClient;
use crate::local::{Cluster, Layout, Lifetime, Node, Role, Selector, Signal, State};
use crate::scenario::{Direction, Pick, Scenario, Target};
use crate::steps::eventually;
use crate::{Error, load};

/// How long a fault may take to show.
const EVIDENCE_TIMEOUT: Duration = Duration::from_secs(10);
const PROXY_FLAG: &str = "--dial-through";
const DISK_SIZE_FLAG: &str = "--max-disk-size";

/// Dropping it kills the processes, then removes the directory unless that was to be kept.
pub(crate) struct Rig {
    pub cluster: Cluster,
    network: Network,
    /// Only if a step stalls it.
    store: Option<Store>,
    /// The layout before any fault changed a flag.
    planned: Layout,
    _scratch: Option<TempDir>,
}

/// A partition or a delay that is in force.
pub(crate) struct Obstacle(Arc<Rule>);

impl Obstacle {
    pub fn affected_bytes(&self) -> u64 {
        self.0.affected_bytes.load(Ordering::Relaxed)
    }

    pub async fn evidence(&self) -> Result<String, Error> {
        let met = async || (self.affected_bytes() > 0).then_some(()).ok_or("no traffic has met the fault".to_owned());
        eventually(EVIDENCE_TIMEOUT, met).await?;
        Ok(format!(
            "traffic is being {}",
            if self.0.delay.is_some() { "delayed" } else { "held, with no error to either side" }
        ))
    }
}

fn selecting(nodes: &[Node]) -> Selector {
    Selector::Nodes(nodes.iter().map(|node| node.name.clone()).collect())
}

fn clients_of(region: Option<&str>, zone: &str) -> String {
    format!("clients in {}/{zone}", region.unwrap_or_default())
}

/// The endpoints of the clients that are beside these nodes: in the same zone of the same region.
fn clients_beside<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> BTreeSet<String> {
    nodes.into_iter().map(|node| clients_of(node.region.as_deref(), &node.zone)).collect()
}

fn zones_of(layout: &Layout) -> Vec<String> {
    layout.nodes.iter().map(|node| node.zone.clone()).collect::<BTreeSet<_>>().into_iter().collect()
}

impl Rig {
    /// Lays the cluster out, and checks that every step fits it. Starts no node.
    pub async fn plan(binary: &Path, scenario: &Scenario, keep_in: Option<PathBuf>) -> Result<Self, Error> {
        let (dir, scratch) = match keep_in {
            Some(dir) => (dir, None),
            None => {
                let scratch =
                    TempDir::with_prefix("geminga-cluster-").map_err(Error::cannot("make a temporary directory"))?;
                (scratch.path().to_owned(), Some(scratch))
            }
        };
        let mut cluster = Cluster::plan(binary, &dir, &scenario.cluster.shape(), Lifetime::WithParent)?;
        let zones = zones_of(&cluster.layout);
        for (step, target) in scenario.possible_steps().filter_map(|step| Some((step, step.target()?))) {
            let nodes = target.matching(&cluster.layout, &zones)?;
            if let Some(node) = nodes.iter().find(|node| step.needs_bookies() && node.role != Role::Bookie) {
                let step = step.describe(&node.name);
                return Err(Error::Invalid(format!("\"{step}\" is only for bookies: add role=bookie to its nodes")));
            }
        }
        for node in &mut cluster.layout.nodes {
            for (flag, value) in scenario.cluster.flags.get(&node.role).into_iter().flatten() {
                node.set_flag(&format!("--{flag}"), value);
            }
        }
        let nodes = cluster.layout.nodes.iter().map(|node| Endpoint { name: node.name.clone(), ports: node.ports() });
        let clients =
            clients_beside(&cluster.layout.nodes).into_iter().map(|name| Endpoint { name, ports: Vec::new() });
        let network = Network::start(nodes.chain(clients).collect()).await?;
        let store = if scenario.stalls_store() { Some(Store::start(&cluster.layout).await?) } else { None };
        let mut rig = Self { planned: Layout::default(), cluster, network, store, _scratch: scratch };
        rig.add_proxies();
        scenario.cluster.round_trip.into_iter().for_each(|round_trip| rig.separate_regions(round_trip));
        Ok(rig)
    }

    /// Turns on TLS and authentication, before any node starts.
    pub fn secure(&mut self) -> Result<(), Error> {
        self.cluster.layout = self.planned.clone();
        self.cluster.secure()?;
        self.add_proxies();
        Ok(())
    }

    fn add_proxies(&mut self) {
        self.planned = self.cluster.layout.clone();
        for node in &mut self.cluster.layout.nodes {
            node.set_flag(PROXY_FLAG, &self.network.proxies[&node.name]);
            self.store.iter().for_each(|store| store.serve(node));
        }
    }

    pub fn store(&self) -> Result<&Store, Error> {
        self.store.as_ref().ok_or_else(|| Error::Invalid("the scenario was planned without `stall-store`".to_owned()))
    }

    pub fn zones(&self) -> Vec<String> {
        zones_of(&self.planned)
    }

    pub fn clients(&self, region: Option<&str>, url: &ServiceUrl, dialer: &Dialer) -> Vec<(String, Client)> {
        let client = |zone: &str| {
            load::client(url.clone(), dialer.clone().by_way_of(&self.network.proxies[&clients_of(region, zone)]))
        };
        self.zones().into_iter().map(|zone| (zone.clone(), client(&zone))).collect()
    }

    pub fn kafka_clients(&self, dialer: &Dialer) -> Vec<KafkaClient> {
        let bootstrap = Vec::from_iter(self.planned.kafka_bootstrap.split(',').map(str::to_owned));
        let client = |zone: String| {
            let dialer = dialer.clone().by_way_of(&self.network.proxies[&clients_of(None, &zone)]);
            KafkaClient { zone, dialer, bootstrap: bootstrap.clone() }
        };
        self.zones().into_iter().map(client).collect()
    }

    /// Kills every node, and leaves a `cluster.json` that `geminga local up` can start without the proxies.
    pub async fn dismantle(mut self) -> Result<(), Error> {
        self.cluster.kill(&Selector::All).await?;
        self.cluster.layout = self.planned.clone();
        Ok(self.cluster.kill(&Selector::All).await.map(drop)?)
    }

    pub fn choose(&self, target: &Target, shuffled_zones: &[String], rng: &mut impl Rng) -> Result<Vec<Node>, Error> {
        let nodes = target.matching(&self.cluster.layout, shuffled_zones)?;
        let one = match target.pick {
            None => return Ok(nodes),
            Some(Pick::Random | Pick::Coordinator) => nodes.choose(rng),
            Some(Pick::Busiest) => nodes.iter().max_by_key(|node| self.network.received_bytes(&node.name)),
        };
        Ok(one.into_iter().cloned().collect())
    }

    pub fn reset_traffic_counts(&self) {
        self.network.reset_counts();
    }

    /// Fails unless all of `nodes` run: a fault on a node that is already down would prove nothing.
    fn require_running(&self, nodes: &[Node]) -> Result<Vec<Node>, Error> {
        let running = self.cluster.running(&selecting(nodes))?;
        match nodes.iter().find(|node| running.iter().all(|other| other.name != node.name)) {
            Some(down) => Err(Error::Failed(format!("{} is not running", down.name))),
            None => Ok(running),
        }
    }

    pub async fn stop(&mut self, nodes: &[Node], gently: bool) -> Result<String, Error> {
        let pids = list_pids(&self.require_running(nodes)?);
        match gently {
            true => self.cluster.terminate(&selecting(nodes)).await?,
            false => self.cluster.kill(&selecting(nodes)).await?,
        };
        if !gently {
            self.network.sever(self.whole_regions(nodes));
        }
        Ok(format!("{pids} ended on {}", if gently { "SIGTERM" } else { "SIGKILL" }))
    }

    /// Starts those that are down, without waiting for them.
    pub fn launch(&mut self, nodes: &[Node]) -> Result<String, Error> {
        let started = self.cluster.start(&selecting(nodes))?;
        Ok(format!("{} started", if started.is_empty() { "nothing".to_owned() } else { started.join(", ") }))
    }

    pub async fn start(&mut self, nodes: &[Node], until: State) -> Result<String, Error> {
        let started = self.launch(nodes)?;
        self.cluster.wait_for(&selecting(nodes), until).await?;
        Ok(started)
    }

    /// Waits for that. This is also what finds a node that has died by itself.
    pub async fn require_all_ready(&mut self) -> Result<String, Error> {
        self.cluster.wait_for(&Selector::All, State::Ready).await?;
        Ok(format!("all {} nodes are ready", self.cluster.layout.nodes.len()))
    }

    pub async fn pause(&self, nodes: &[Node]) -> Result<String, Error> {
        let running = self.require_running(nodes)?;
        self.cluster.signal(&selecting(nodes), Signal::STOP)?;
        let is_stopped = |node: &Node| {
            let stat =
                std::fs::read_to_string(format!("/proc/{}/stat", node.pid.unwrap_or_default())).unwrap_or_default();
            stat.rsplit_once(") ").is_some_and(|(_, fields)| fields.starts_with('T'))
        };
        let stopped = async || running.iter().all(is_stopped).then_some(()).ok_or("a process still runs".to_owned());
        eventually(EVIDENCE_TIMEOUT, stopped).await?;
        Ok(format!("the kernel shows {} as stopped", list_pids(&running)))
    }

    pub fn resume(&self, nodes: &[Node]) -> Result<String, Error> {
        Ok(format!("{} resumed", self.cluster.signal(&selecting(nodes), Signal::CONT)?.join(", ")))
    }

    /// Stalls, or delays, what crosses the border of `nodes`, with the clients in `zone` or in a whole region.
    pub fn obstruct(
        &self,
        nodes: &[Node],
        zone: Option<&str>,
        direction: Direction,
        delay: Option<Duration>,
    ) -> Obstacle {
        let mut inside = self.whole_regions(nodes);
        inside.extend(nodes.iter().map(|node| node.name.clone()));
        inside.extend(clients_beside(nodes.iter().filter(|node| Some(&*node.zone) == zone)));
        let rule = Arc::new(Rule { inside, direction, delay, affected_bytes: AtomicU64::new(0) });
        self.network.impose(rule.clone());
        Obstacle(rule)
    }

    pub fn clear_network(&self) {
        self.network.lift_all();
    }

    /// Leaves the bookies down, with empty disks.
    pub async fn wipe(&mut self, bookies: &[Node]) -> Result<String, Error> {
        self.cluster.kill(&selecting(bookies)).await?;
        let mut messages = 0;
        for dir in bookies.iter().flat_map(|bookie| &bookie.data_dir) {
            messages += disk::count_payloads(dir).map_err(Error::cannot(format!("read {}", dir.display())))?;
            std::fs::remove_dir_all(dir).map_err(Error::cannot(format!("remove {}", dir.display())))?;
        }
        require_some(messages).map(|()| format!("killed, and {messages} stored copies of messages deleted"))
    }

    pub fn rot(&self, bookies: &[Node], rng: &mut impl Rng) -> Result<String, Error> {
        let mut flipped = 0;
        for dir in bookies.iter().flat_map(|bookie| &bookie.data_dir) {
            flipped += disk::flip_bits(dir, rng).map_err(Error::cannot(format!("damage {}", dir.display())))?;
        }
        require_some(flipped).map(|()| format!("one bit flipped in each of {flipped} stored copies of messages"))
    }

    /// Restarts the bookies with small disks.
    pub async fn shrink(&mut self, bookies: &[Node], bytes: u64) -> Result<String, Error> {
        self.stop(bookies, true).await?;
        let shrunk = self.cluster.layout.nodes.iter_mut().filter(|node| bookies.iter().any(|b| b.name == node.name));
        shrunk.for_each(|node| node.set_flag(DISK_SIZE_FLAG, bytes));
        self.start(bookies, State::Ready).await
    }

    /// Restarts the bookies with their planned disks.
    pub async fn regrow(&mut self, bookies: &[Node]) -> Result<String, Error> {
        self.cluster.terminate(&selecting(bookies)).await?;
        for (node, planned) in self.cluster.layout.nodes.iter_mut().zip(&self.planned.nodes) {
            if bookies.iter().any(|bookie| bookie.name == node.name) {
                node.argv.clone_from(&planned.argv);
                node.set_flag(PROXY_FLAG, &self.network.proxies[&node.name]);
            }
        }
        self.launch(bookies)
    }
}

fn require_some(messages: usize) -> Result<(), Error> {
    let problem =
        "the disk held none of the drill's messages, so this proves nothing; use pick=busiest, or wait longer";
    if messages == 0 { Err(Error::Failed(problem.to_owned())) } else { Ok(()) }
}

fn list_pids(nodes: &[Node]) -> String {
    let pids: Vec<_> = nodes.iter().filter_map(|node| Some(node.pid?.to_string())).collect();
    format!("{} {}", if pids.len() == 1 { "process" } else { "processes" }, pids.join(", "))
}
