//! The brokers that Kafka's clients are told of: those that are registered, and not leaving.

use std::collections::HashMap;
use std::sync::Arc;

use geminga_kafka::{Member, Roster};
use geminga_meta::Revision;
use geminga_node::Origin;
use geminga_rpc::broker::Registration;
use parking_lot::Mutex;

use crate::service::Shared;

/// The listener whose port a client came to, and whether it has TLS.
type Port = (Option<Arc<str>>, bool);

/// As of one revision of the brokers' registrations.
#[derive(Default)]
pub(super) struct Rosters(Mutex<(Revision, HashMap<Port, Arc<Roster>>)>);

impl Shared {
    /// At the addresses that suit a client.
    pub(super) fn kafka_roster(&self, origin: &Origin) -> Arc<Roster> {
        let Some(streaming) = &self.streaming else { return Arc::default() };
        let (mut known, revision) = (streaming.rosters.0.lock(), self.ownership.brokers_revision());
        if known.0 != revision {
            *known = (revision, HashMap::new());
        }
        let member = |broker: &Arc<Registration>| {
            let address = broker.kafka_address_at(origin.listener.as_deref(), origin.is_tls())?.to_owned();
            Some(Member { name: broker.name.clone(), zone: broker.zone.clone(), address })
        };
        let build = || {
            let brokers = self.ownership.brokers();
            let mut members: Vec<_> = brokers.values().filter(|it| !it.leaving).filter_map(member).collect();
            // Clients take a cluster without brokers for a fault, and this one does answer.
            if members.is_empty() {
                members.extend(member(self.ownership.me()));
            }
            Arc::new(Roster::new(&self.cluster.name, members))
        };
        known.1.entry((origin.listener.clone(), origin.is_tls())).or_insert_with(build).clone()
    }
}
