//! The region's own nodes: the lookup nodes that are up, and the members of its metastore.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use geminga_meta::{Range, Route, Txn, numbered_key};
use geminga_rpc::metastore::{Member, View};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::{Answer, json};
use crate::records::{self, COORDINATOR};
use crate::service::Shared;

/// A [`Node`] for each lookup node, numbered by its lease.
const LIVE: &str = "live/lookups/";
const ANNOUNCE_INTERVAL: Duration = Duration::from_millis(500);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

/// As a cluster's `nodes` has them.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Node {
    name: String,
    role: String,
    zone: String,
    rack: String,
    up: bool,
    notes: Vec<String>,
    id: Option<String>,
}

pub(super) async fn list(shared: &Shared) -> Answer {
    let read = async { Ok(shared.meta.read(vec![Range::prefix(LIVE), Range::key(COORDINATOR)]).await?.ranges) };
    let (ranges, mut nodes) = tokio::join!(shared.patiently(read), shared.metastore_members());
    let mut ranges = ranges?.into_iter();
    let [live, coordinator] = [(); 2].map(|()| ranges.next().unwrap_or_default());
    for stored in &live {
        let mut node: Node = records::decode(stored)?;
        node.notes.extend(coordinator.iter().filter(|it| records::text(it) == node.name).map(|_| "coordinator".into()));
        nodes.push(node);
    }
    nodes.sort_by_cached_key(|it| (it.zone.clone(), it.rack.clone(), it.role.clone(), it.name.clone()));
    // A node that has restarted is registered twice, until its old lease ends.
    nodes.dedup();
    Ok(json(&serde_json::json!({ "nodes": nodes })))
}

impl Shared {
    /// Keeps this node's record under whichever lease it has.
    pub(crate) async fn announce(self: Arc<Self>) {
        // Only a metastore node itself says where it stands, so each is asked before it can be down.
        self.metastore_members().await;
        let (name, zone, rack) = (self.config.name.clone(), self.config.zone.clone(), self.config.rack.clone());
        let (node, mut announced) =
            (Node { name, role: "lookup".into(), zone, rack, up: true, ..Node::default() }, None);
        loop {
            let lease = self.session.lock().as_ref().map(|session| session.lease());
            if let Some(lease) = lease.filter(|_| lease != announced) {
                let txn = Txn::new().put_leased(numbered_key(LIVE, lease.0), records::encode(&node), lease);
                announced = records::commit(&self.meta, txn).await.is_ok_and(|is_done| is_done).then_some(lease);
            }
            sleep(ANNOUNCE_INTERVAL).await;
        }
    }

    /// One that does not answer is shown as it was last seen, or else by its address.
    async fn metastore_members(&self) -> Vec<Node> {
        let earlier = self.members.lock().clone();
        let views = self.observe(earlier.keys().chain(&self.config.metastore)).await;
        let newest = views.values().max_by_key(|view| (view.leading, view.term, view.applied));
        let Some(members) = newest.map(|view| view.members().to_vec()) else { return Vec::new() };
        let is_new = |address: &&String| !earlier.contains_key(*address) && !self.config.metastore.contains(address);
        let later = self.observe(members.iter().map(|member| &member.address).filter(is_new)).await;
        let describe = |member: Member| {
            let view = views.get(&member.id).or(later.get(&member.id));
            let unseen = || Node { name: member.address.clone(), ..Node::default() };
            let mut node = earlier.get(&member.address).cloned().unwrap_or_else(unseen);
            if let Some(view) = view {
                let (zone, rack) = view.location.split_once('/').unwrap_or_default();
                (node.name, node.zone, node.rack) = (view.name.clone(), zone.into(), rack.into());
            }
            let notes = [("leader", view.is_some_and(|view| view.leading)), ("learner", member.learner)];
            let notes = notes.into_iter().filter(|(_, holds)| *holds).map(|(note, _)| note.to_owned()).collect();
            let (role, id) = ("metastore".into(), Some(member.id.to_string()));
            (member.address, Node { role, id, up: view.is_some(), notes, ..node })
        };
        let known = &mut *self.members.lock();
        *known = members.into_iter().map(describe).collect();
        known.values().cloned().collect()
    }

    /// The views of those that answer, by their ids.
    async fn observe<'a>(&self, addresses: impl Iterator<Item = &'a String>) -> BTreeMap<u64, View> {
        let addresses: BTreeSet<_> = addresses.collect();
        let routes: Vec<_> = addresses.into_iter().filter_map(|it| Route::to(it, &self.node.dialer).ok()).collect();
        join_all(routes.into_iter().map(view_of)).await.into_iter().flatten().collect()
    }
}

async fn view_of(mut route: Route) -> Option<(u64, View)> {
    let view = timeout(ANSWER_TIMEOUT, route.observe()).await.ok()?.ok()?.0;
    Some((view.identity.as_ref()?.id, view))
}
