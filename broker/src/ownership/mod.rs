//! Who owns which bundle.
//!
//! A bundle's owner is a key under the owner's lease, and its epoch is that key's version. The lease only makes takeover
//! quick: what makes it safe is that every write of an owner is conditional on the epoch, and that the next one fences.

mod lookup;
mod peers;
mod session;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use geminga_admin::catalog::OWNERS;
use geminga_meta::{KeyValue, LeaseId, Meta, Mirror, Revision, Session, Txn};
use geminga_model::Epoch;
use geminga_node::{CancellationToken, Listener, Node, address_of};
use geminga_rpc::broker::{REGISTRATION_PREFIX, Registration};
use geminga_topic::Error;
pub(crate) use lookup::Owner;
use parking_lot::Mutex;
use peers::Peers;
use prometheus::{IntCounter, IntGauge};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::catalog::Bundle;
use crate::service::Shared;
use crate::{Config, Listeners};

pub(crate) fn owner_key(bundle: &Bundle) -> String {
    format!("{OWNERS}{bundle}")
}

pub(crate) fn registration(config: &Config, listeners: &Listeners) -> Registration {
    let (service_url, plain_service_url) = listeners.pulsar.service_urls();
    let kafka = listeners.kafka.as_ref().map(Listener::service_urls);
    let address = |url: &String| address_of(url).to_owned();
    Registration {
        name: config.name.clone(),
        service_url,
        plain_service_url,
        plain_http_url: config.plain_http_url.clone(),
        http_url: config.http_url.clone(),
        peer_address: listeners.peer.advertised().to_owned(),
        zone: config.location.zone.clone(),
        rack: config.location.rack.clone(),
        leaving: false,
        listeners: config.advertised_listeners.clone(),
        has_streams: config.objects.is_some(),
        kafka_address: kafka.as_ref().map(|(url, _)| address(url)),
        plain_kafka_address: kafka.as_ref().and_then(|(_, plain)| plain.as_ref().map(address)),
        kafka_listeners: config.kafka_listeners.clone(),
    }
}

/// An owner's key, as the metastore has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Claim {
    pub session: LeaseId,
    pub epoch: Epoch,
}

/// One term in which this broker serves a bundle.
#[derive(Clone)]
pub(crate) struct Tenure {
    pub bundle: Bundle,
    pub epoch: Epoch,
    pub began: Instant,
    /// Cancelled when the bundle starts being handed over: no more topics are loaded.
    pub releasing: CancellationToken,
    /// Cancelled when the term is over.
    pub ended: CancellationToken,
}

impl Tenure {
    /// The conditions that hold for as long as the term lasts.
    pub fn guard(&self) -> Txn {
        Txn::new().if_version(owner_key(&self.bundle), self.epoch.0)
    }
}

pub(crate) struct Ownership {
    me: Arc<Registration>,
    state: Mutex<State>,
    owners: Mirror<Claim>,
    brokers: Mirror<(LeaseId, Arc<Registration>)>,
    peers: Peers,
    /// This broker's work a second, as the others are told.
    pub load: AtomicU64,
    /// Told when a peer relays that this broker's session has ended.
    relayed_end: Notify,
    bundle_count: IntGauge,
    sessions_lost: IntCounter,
}

struct State {
    /// None between two sessions.
    session: Option<Arc<Session>>,
    tenures: BTreeMap<Bundle, Tenure>,
    /// The bundles for which this broker is proposing an owner.
    assigning: BTreeSet<Bundle>,
    leaving: bool,
}

impl Ownership {
    pub async fn start(meta: &Meta, node: &Node, me: Registration) -> Result<Self, geminga_meta::Error> {
        let decode = |stored: &KeyValue| Ok((lease_of(stored)?, Arc::new(stored.decode::<Registration>()?)));
        let brokers = Mirror::start(meta, REGISTRATION_PREFIX, decode).await?;
        // This process has the port, so a session that advertises it is a dead one's.
        let predecessors = brokers.read(|all| {
            all.values()
                .filter(|(_, it)| it.service_url == me.service_url)
                .map(|(session, _)| *session)
                .collect::<Vec<_>>()
        });
        for session in predecessors {
            meta.revoke(session).await?;
        }
        let session = session::register(meta, &me).await?;
        brokers.catch_up().await;
        let owners = Mirror::start(meta, OWNERS, |stored| {
            Ok(Claim { session: lease_of(stored)?, epoch: Epoch(stored.version) })
        });
        Ok(Self {
            me: Arc::new(me),
            state: Mutex::new(State {
                session: Some(session),
                tenures: BTreeMap::new(),
                assigning: BTreeSet::new(),
                leaving: false,
            }),
            owners: owners.await?,
            brokers,
            peers: Peers::default(),
            load: AtomicU64::new(0),
            relayed_end: Notify::new(),
            bundle_count: node.metric(IntGauge::new("geminga_broker_bundles", "Bundles that this broker serves")),
            sessions_lost: node.metric(IntCounter::new(
                "geminga_broker_sessions_lost_total",
                "Times that this broker gave up all its bundles",
            )),
        })
    }

    pub fn me(&self) -> &Arc<Registration> {
        &self.me
    }

    /// The live brokers, by session.
    pub fn brokers(&self) -> BTreeMap<LeaseId, Arc<Registration>> {
        self.brokers.read(|all| all.values().cloned().collect())
    }

    /// Changes whenever the live brokers do.
    pub fn brokers_revision(&self) -> Revision {
        *self.brokers.changes().borrow()
    }

    /// Whether another broker has just answered a heartbeat.
    pub fn hears(&self, session: LeaseId) -> bool {
        self.peers.is_responsive(session)
    }

    /// Another broker's work a second.
    pub fn load_of(&self, session: LeaseId) -> Option<u64> {
        self.peers.load(session)
    }

    pub fn session(&self) -> Option<LeaseId> {
        self.state.lock().session.as_ref().map(|session| session.lease())
    }

    /// Whether the metastore has vouched for this broker's lease within the lease's own time.
    pub fn is_fresh(&self) -> bool {
        self.state.lock().session.as_ref().is_some_and(|session| session.is_fresh())
    }

    pub fn claim(&self, bundle: &Bundle) -> Option<Claim> {
        self.owners.read(|owners| owners.get(&owner_key(bundle)).copied())
    }

    /// The names of the bundles that a broker owns.
    pub fn bundles_of(&self, session: LeaseId) -> Vec<String> {
        self.owners.read(|owners| {
            let owned = owners.iter().filter(|(_, claim)| claim.session == session);
            owned.filter_map(|(key, _)| key.strip_prefix(OWNERS)).map(String::from).collect()
        })
    }

    /// The bundles that this broker owns, also those that no client has yet come for.
    pub fn tenures(&self) -> Vec<Tenure> {
        let owned = self.session().map(|session| self.bundles_of(session)).unwrap_or_default();
        for bundle in owned.iter().filter_map(|name| Bundle::parse(name)) {
            self.tenure(&bundle);
        }
        self.state.lock().tenures.values().cloned().collect()
    }

    /// The term in which this broker serves a bundle, which begins here if the metastore has given the bundle to it.
    pub fn tenure(&self, bundle: &Bundle) -> Option<Tenure> {
        let mut state = self.state.lock();
        let session = state.session.as_ref()?.lease();
        let epoch = self.claim(bundle).filter(|claim| claim.session == session)?.epoch;
        if state.tenures.get(bundle).is_none_or(|tenure| tenure.epoch != epoch) {
            let ended = CancellationToken::new();
            let tenure =
                Tenure { bundle: bundle.clone(), epoch, began: Instant::now(), releasing: ended.child_token(), ended };
            if state.leaving {
                tenure.releasing.cancel();
            }
            state.tenures.insert(bundle.clone(), tenure).inspect(|older| older.ended.cancel());
            self.bundle_count.set(state.tenures.len() as i64);
        }
        state.tenures.get(bundle).cloned()
    }

    /// Ends every term at once, and with them the session. Returns the session, if there was one.
    pub fn drop_all(&self) -> Option<Arc<Session>> {
        let mut state = self.state.lock();
        std::mem::take(&mut state.tenures).values().for_each(|tenure| tenure.ended.cancel());
        self.bundle_count.set(0);
        state.session.take()
    }

    fn end_superseded_tenures(&self) {
        let mut state = self.state.lock();
        state.tenures.retain(|bundle, tenure| {
            let is_current = self.claim(bundle).is_some_and(|claim| claim.epoch == tenure.epoch);
            if !is_current {
                tenure.ended.cancel();
            }
            is_current
        });
        self.bundle_count.set(state.tenures.len() as i64);
    }
}

fn lease_of(stored: &KeyValue) -> Result<LeaseId, geminga_meta::Error> {
    stored.lease.ok_or_else(|| stored.corrupt("it has no lease"))
}

impl Shared {
    /// Gives up each bundle whose owner the metastore shows to have changed.
    pub(crate) async fn follow_owners(self: Arc<Self>) {
        let mut changes = self.ownership.owners.changes();
        while changes.changed().await.is_ok() {
            self.ownership.end_superseded_tenures();
        }
    }

    /// Unloads a bundle's topics, and lets go of it in the same transaction as `then`. Returns whether that committed.
    ///
    /// If it did not, the bundle is let go all the same. The work goes on if the caller is dropped.
    pub(crate) async fn release(self: &Arc<Self>, tenure: Tenure, then: Txn) -> Result<bool, Error> {
        let shared = self.clone();
        let release = tokio::spawn(async move {
            tenure.releasing.cancel();
            shared.topics.unload_bundle(&tenure.bundle).await;
            let let_go = tenure.guard().delete(owner_key(&tenure.bundle));
            let is_done =
                shared.meta.commit(let_go.clone().and(then)).await.map(|outcome| outcome.committed().is_some());
            while is_done != Ok(true) && shared.meta.commit(let_go.clone()).await == Err(geminga_meta::Error::Unknown) {
            }
            shared.ownership.owners.catch_up().await;
            is_done
        });
        Ok(release.await.map_err(|_| Error::Unloading)??)
    }
}
