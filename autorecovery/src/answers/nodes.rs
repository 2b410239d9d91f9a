//! Every node of the cluster, and whether it is up.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::join_all;
use geminga_meta::Route;
use geminga_model::DEFAULT_GROUP;
use geminga_node::Dialer;
use geminga_rpc::metastore::View;
use parking_lot::Mutex;

use super::reports::{Node, Roster};
use super::{Answers, Scene};
use crate::Error;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) const METASTORE: &str = "metastore";
pub(super) const BOOKIE: &str = "bookie";
pub(super) const BROKER: &str = "broker";
const AUTORECOVERY: &str = "autorecovery";
const COMPACTOR: &str = "compactor";
pub(super) const LEARNER: &str = "learner";

/// The metastore's members hold no registration, so each is asked.
pub(super) struct Metastore {
    given: Vec<String>,
    dialer: Dialer,
    /// Each member by its address, as it was last seen.
    known: Mutex<BTreeMap<String, Node>>,
}

impl Metastore {
    pub fn new(given: Vec<String>, dialer: Dialer) -> Self {
        Self { given, dialer, known: Mutex::default() }
    }

    pub async fn members(&self) -> Vec<Node> {
        let asked: BTreeSet<String> = self.known.lock().keys().chain(&self.given).cloned().collect();
        let mut views = self.observe(asked.iter()).await;
        let newest = views.iter().max_by_key(|view| (view.leading, view.term, view.applied));
        let members = newest.map(|view| view.members().to_vec()).unwrap_or_default();
        let has_answered = |id| views.iter().any(|view| id_of(view) == Some(id));
        let others = members.iter().filter(|it| !has_answered(it.id) && !asked.contains(&it.address));
        let others: Vec<_> = others.map(|member| member.address.clone()).collect();
        views.extend(self.observe(others.iter()).await);

        let known = &mut *self.known.lock();
        let earlier = std::mem::take(known);
        for member in members {
            let view = views.iter().find(|view| id_of(view) == Some(member.id));
            let mut node = earlier.get(&member.address).cloned().unwrap_or_default();
            if let Some(view) = view {
                let (zone, rack) = view.location.split_once('/').unwrap_or_default();
                (node.name, node.zone, node.rack) = (view.name.clone(), zone.into(), rack.into());
            }
            if node.name.is_empty() {
                node.name.clone_from(&member.address);
            }
            let notes = notes([("leader", view.is_some_and(|view| view.leading)), (LEARNER, member.learner)]);
            let (role, id) = (METASTORE.into(), Some(member.id.to_string()));
            known.insert(member.address, Node { role, id, up: view.is_some(), notes, ..node });
        }
        known.values().cloned().collect()
    }

    async fn observe<'a>(&self, addresses: impl Iterator<Item = &'a String>) -> Vec<View> {
        let routes: Vec<_> = addresses.filter_map(|address| Route::to(address, &self.dialer).ok()).collect();
        join_all(routes.into_iter().map(view_of)).await.into_iter().flatten().collect()
    }
}

async fn view_of(mut route: Route) -> Option<View> {
    Some(tokio::time::timeout(ANSWER_TIMEOUT, route.observe()).await.ok()?.ok()?.0)
}

fn id_of(view: &View) -> Option<u64> {
    view.identity.as_ref().map(|identity| identity.id)
}

fn notes<const N: usize>(each: [(&str, bool); N]) -> Vec<String> {
    each.into_iter().filter(|(_, holds)| *holds).map(|(note, _)| note.to_owned()).collect()
}

impl Answers {
    /// It reads no ledger, so it may be asked often.
    pub async fn roster(&self) -> Result<Roster, Error> {
        let (scene, members) = futures::future::join(self.scene(), self.metastore.members()).await;
        let scene = scene?;
        let nodes = scene.nodes(members);
        Ok(Roster { fault_domain: scene.cluster.fault_domain.to_string(), cluster: scene.cluster.name, nodes })
    }
}

impl Scene {
    /// By zone and rack. A broker, compactor or autorecovery node that is down leaves no trace, and is not among them.
    pub(super) fn nodes(&self, mut nodes: Vec<Node>) -> Vec<Node> {
        let node = |role: &str, name: &str, zone: &str, rack: &str, notes| {
            let (role, name, zone, rack) = (role.into(), name.into(), zone.into(), rack.into());
            Node { role, name, zone, rack, up: true, notes, ..Node::default() }
        };
        nodes.extend(self.panel.bookies.values().map(|it| {
            let notes = notes([
                (&format!("group={}", it.group), it.group != DEFAULT_GROUP),
                ("read-only", it.reachable && it.read_only),
                ("draining", it.draining),
                ("unregistered", it.reachable && !it.registered),
                ("lost", self.panel.lost.contains(&it.id)),
            ]);
            Node {
                up: it.reachable,
                id: Some(it.id.to_string()),
                available_bytes: it.reachable.then_some(it.available_bytes),
                ..node(BOOKIE, &it.name, &it.location.zone, &it.location.rack, notes)
            }
        }));
        for it in &self.brokers {
            nodes.push(node(BROKER, &it.name, &it.zone, &it.rack, notes([("leaving", it.leaving)])));
        }
        for it in &self.workers {
            let notes = notes([("auditor", it.name == self.bulletin.auditor)]);
            nodes.push(node(AUTORECOVERY, &it.name, &it.zone, &it.rack, notes));
        }
        nodes.extend(self.compactors.iter().map(|it| node(COMPACTOR, &it.name, &it.zone, &it.rack, Vec::new())));
        nodes.sort_by_cached_key(|it| (it.zone.clone(), it.rack.clone(), it.role.clone(), it.name.clone()));
        // A node that has restarted is registered twice, until its old lease ends.
        nodes.dedup();
        nodes
    }
}
