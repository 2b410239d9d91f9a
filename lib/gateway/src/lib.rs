//! Reaches another cluster: its metastore, and whichever of its brokers answer.
//!
//! The lookup service has a [`Gateway`] to every cluster of its region. A broker has one to each cluster that a
//! namespace is coming from or has gone to.

mod gateway;
mod kafka;
mod links;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

pub use gateway::{Gateway, HOPS_HEADER, hops};
use geminga_node::Dialer;
pub use kafka::{MAX_RELAYED_BYTES, relay_request};
pub use links::Link;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

/// A gateway that nobody has used for this long is closed.
const IDLE_AFTER: Duration = Duration::from_secs(60);

/// How a cluster is found, and recognised.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ClusterAddress {
    pub name: String,
    pub id: String,
    /// One that still runs is enough.
    pub metastore: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Nothing was done.
    #[error("{0}")]
    Unreachable(String),
    /// The request may have been carried out.
    #[error("{0}")]
    Unanswered(String),
}

/// A process's gateways, each opened on first use.
pub struct Gateways {
    dialer: Dialer,
    zone: String,
    open: Mutex<HashMap<ClusterAddress, (Arc<Gateway>, Instant)>>,
}

impl Gateways {
    /// Brokers in `zone` are preferred.
    pub fn new(dialer: Dialer, zone: String) -> Self {
        Self { dialer, zone, open: Mutex::default() }
    }

    pub fn get(&self, address: &ClusterAddress) -> Result<Arc<Gateway>, Error> {
        let mut open = self.open.lock();
        if let Some((gateway, used_at)) = open.get_mut(address) {
            *used_at = Instant::now();
            return Ok(gateway.clone());
        }
        let gateway = Arc::new(Gateway::open(address.clone(), self.zone.clone(), self.dialer.clone())?);
        open.insert(address.clone(), (gateway.clone(), Instant::now()));
        Ok(gateway)
    }

    /// Call this every few seconds.
    pub fn close_idle(&self) {
        self.open
            .lock()
            .retain(|_, (gateway, used_at)| Arc::strong_count(gateway) > 1 || used_at.elapsed() < IDLE_AFTER);
    }
}
