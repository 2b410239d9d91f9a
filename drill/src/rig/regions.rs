//! The distance between a rig's regions, and the faults that take a region whole.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::network::Rule;
use super::{Rig, clients_beside};
use crate::Error;
use crate::local::Node;
use crate::scenario::Direction;

impl Rig {
    fn nodes_of(&self, region: &str) -> impl Iterator<Item = &Node> {
        self.planned.nodes.iter().filter(move |node| node.region.as_deref() == Some(region))
    }

    /// A region's nodes and clients.
    fn endpoints_of(&self, region: &str) -> BTreeSet<String> {
        self.nodes_of(region).map(|node| node.name.clone()).chain(clients_beside(self.nodes_of(region))).collect()
    }

    /// The endpoints of the regions whose nodes are all among these.
    pub(super) fn whole_regions(&self, nodes: &[Node]) -> BTreeSet<String> {
        let is_whole = |region: &&str| self.nodes_of(region).all(|it| nodes.iter().any(|node| node.name == it.name));
        let regions = self.planned.regions.iter().map(|region| region.name.as_str());
        regions.filter(is_whole).flat_map(|region| self.endpoints_of(region)).collect()
    }

    /// Delays whatever leaves a region by half of `round_trip`, for good.
    pub(super) fn separate_regions(&mut self, round_trip: Duration) {
        let rules = self.planned.regions.iter().map(|region| Rule {
            inside: self.endpoints_of(&region.name),
            direction: Direction::Out,
            delay: Some(round_trip / 2),
            affected_bytes: AtomicU64::new(0),
        });
        self.network.distances = rules.map(Arc::new).collect();
        self.network.lift_all();
    }

    /// Fails if replication has found a way around the distance, since the drill would then prove too little.
    pub fn require_crossings(&self, least_bytes: u64) -> Result<(), Error> {
        let crossed: u64 = self.network.distances.iter().map(|rule| rule.affected_bytes.load(Ordering::Relaxed)).sum();
        match self.network.distances.is_empty() || crossed >= least_bytes {
            true => Ok(()),
            false => Err(Error::Failed(format!(
                "only {crossed} bytes met the delay between the regions, though {least_bytes} were replicated"
            ))),
        }
    }
}
