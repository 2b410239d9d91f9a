//! What a metastore node is told.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use geminga_meta::{Cluster, Route};
use geminga_model::Location;
use geminga_node::Dialer;
use geminga_rpc::metastore as rpc;

use crate::Error;
use crate::replica::MAX_MEMBERS;

#[derive(Clone, Debug)]
pub struct Config {
    pub data_dir: PathBuf,
    /// From 1. An id is never used for a second data directory.
    pub id: u64,
    /// The `host:port` of each member, this one included; empty for a metastore of this node alone.
    ///
    /// A new metastore has these members. After that the log says who is a member, and this only where they are.
    pub peers: BTreeMap<u64, String>,
    /// The others in `peers` serve only to find the members: the log alone then says where they are.
    pub peers_are_guessed: bool,
    /// For operators.
    pub name: String,
    pub location: Location,
    /// What to initialise an empty metastore with. One that is not empty must have the same, but for the id.
    pub cluster: Cluster,
    /// The log is compacted once it is larger than this, and than the last snapshot.
    pub compact_log_bytes: u64,
}

impl Config {
    pub fn new(data_dir: PathBuf, id: u64, peers: BTreeMap<u64, String>, location: Location, cluster: Cluster) -> Self {
        Self {
            data_dir,
            id,
            peers,
            peers_are_guessed: false,
            name: String::new(),
            location,
            cluster,
            compact_log_bytes: 16 << 20,
        }
    }

    /// The addresses that win over those in the log.
    pub(crate) fn pinned_addresses(&self) -> BTreeMap<u64, String> {
        let mut pinned = self.peers.clone();
        pinned.retain(|&id, _| id == self.id || !self.peers_are_guessed);
        pinned
    }

    pub(crate) fn check(&self, dialer: &Dialer) -> Result<(), Error> {
        let refuse = |cause: String| Err(Error::Invalid(cause));
        if self.id == 0 || self.peers.contains_key(&0) {
            return refuse("0 is not a metastore id: number the nodes from 1".into());
        }
        if !self.peers.contains_key(&self.id) {
            return refuse(format!("--peers does not list this node: add {}=HOST:PORT", self.id));
        }
        if self.peers.len() > MAX_MEMBERS {
            return refuse(format!("--peers lists {} nodes: use 1, 3 or 5", self.peers.len()));
        }
        let mut addresses = BTreeSet::new();
        for address in self.peers.values() {
            if Route::to(address, dialer).is_err() {
                return refuse(format!("{address:?} in --peers is not an address: use HOST:PORT"));
            }
            if !addresses.insert(address) {
                return refuse(format!("--peers gives {address} to two nodes: give each its own address"));
            }
        }
        Ok(())
    }

    /// The cluster that this node was told it is in, without an id.
    pub(crate) fn expected_cluster(&self) -> rpc::Cluster {
        let Cluster { name, number, fault_domain, .. } = &self.cluster;
        let (name, number, fault_domain) = (name.clone(), number.get(), fault_domain.to_string());
        rpc::Cluster { name, number, fault_domain, ..rpc::Cluster::default() }
    }
}

/// The flags that name this cluster. Two clusters with the same flags may still be different ones.
pub fn flags(cluster: Option<&rpc::Cluster>) -> String {
    let rpc::Cluster { name, number, fault_domain, .. } = cluster.cloned().unwrap_or_default();
    format!("--cluster {name} --cluster-number {number} --fault-domain {fault_domain}")
}
