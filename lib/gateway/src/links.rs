//! Follows a cluster's brokers, and keeps a connection to each, by which a dead or silent one is noticed.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use geminga_meta::{Cluster, KeyValue, Meta, Mirror};
use geminga_node::Dialer;
use geminga_pulsar::client::{ClientOptions, Connection};
use geminga_rpc::broker::{REGISTRATION_PREFIX, Registration};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::Channel;

use crate::ClusterAddress;

/// A broker that is silent for three of these is avoided.
const KEEP_ALIVE: Duration = Duration::from_millis(300);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// A little less than clients wait.
const QUERY_TIMEOUT: Duration = Duration::from_secs(27);
const RECONNECT_INTERVAL: Duration = Duration::from_millis(200);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// A broker that answers.
pub struct Link {
    pub broker: Registration,
    pub connection: Arc<Connection>,
    /// To its peer port, once that has been needed.
    pub(crate) peer: OnceLock<Option<Channel>>,
}

pub(crate) struct Reach {
    /// The cluster, once its metastore has shown it to be the one that is meant.
    pub cluster: Option<Cluster>,
    /// Why that has not happened, if it is more than silence.
    pub problem: Option<String>,
    /// By the key of the broker's registration.
    pub links: BTreeMap<String, Arc<Link>>,
    /// When it last lost a link, or else was first looked for.
    pub lost_at: Instant,
}

pub(crate) async fn follow(address: ClusterAddress, meta: Meta, dialer: Dialer, reach: Arc<watch::Sender<Reach>>) {
    let brokers = loop {
        match recognise(&address, &meta).await {
            Ok((cluster, brokers)) => {
                reach.send_modify(|reach| (reach.cluster, reach.problem) = (Some(cluster), None));
                break brokers;
            }
            Err(problem) => reach.send_modify(|reach| reach.problem = Some(problem)),
        }
        sleep(RETRY_INTERVAL).await;
    };
    let (mut changes, mut keepers) = (brokers.changes(), BTreeMap::new());
    loop {
        let mut serving = brokers.read(Clone::clone);
        serving.retain(|_, broker| !broker.leaving);
        keepers.retain(|key, _| serving.contains_key(key));
        for (key, broker) in serving {
            let seat = |key: &String| Seat { key: key.clone(), reach: reach.clone() };
            let keep = |key: &String| AbortOnDropHandle::new(tokio::spawn(keep(seat(key), broker, dialer.clone())));
            keepers.entry(key).or_insert_with_key(keep);
        }
        if changes.changed().await.is_err() {
            return;
        }
    }
}

async fn recognise(address: &ClusterAddress, meta: &Meta) -> Result<(Cluster, Mirror<Registration>), String> {
    let cluster = Cluster::wait(meta).await.map_err(|cause| cause.to_string())?;
    if cluster.id.to_string() != address.id {
        return Err(format!("the metastore at {} is another cluster's", address.metastore.join(",")));
    }
    let brokers = Mirror::start(meta, REGISTRATION_PREFIX, KeyValue::decode::<Registration>).await;
    Ok((cluster, brokers.map_err(|cause| cause.to_string())?))
}

/// One broker's place among the links, which is empty once this is dropped.
struct Seat {
    key: String,
    reach: Arc<watch::Sender<Reach>>,
}

impl Seat {
    fn vacate(&self) {
        self.reach.send_if_modified(|reach| {
            reach.links.remove(&self.key).inspect(|_| reach.lost_at = Instant::now()).is_some()
        });
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.vacate();
    }
}

async fn keep(seat: Seat, broker: Registration, dialer: Dialer) {
    let options = ClientOptions {
        dialer,
        keep_alive: KEEP_ALIVE,
        connect_timeout: CONNECT_TIMEOUT,
        operation_timeout: QUERY_TIMEOUT,
        ..ClientOptions::default()
    };
    let address = geminga_node::address_of(&broker.service_url);
    loop {
        match Connection::open(address.to_owned(), None, options.clone()).await {
            Ok(connection) => {
                let link =
                    Arc::new(Link { broker: broker.clone(), connection: connection.clone(), peer: OnceLock::new() });
                seat.reach.send_modify(|reach| drop(reach.links.insert(seat.key.clone(), link)));
                connection.closed().await;
                seat.vacate();
            }
            Err(cause) => tracing::debug!("{cause}"),
        }
        sleep(RECONNECT_INTERVAL).await;
    }
}
