//! The live brokers, and which of them a client is sent to. Any broker can serve any partition, so a ring only advises.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, Hash};

use geminga_model::NamespaceName;
use hashring::{DefaultHashBuilder, HashRing};
use kafka_protocol::messages::BrokerId;
use kafka_protocol::protocol::StrBytes;

const POINTS_PER_BROKER: u32 = 128;
/// Java's consumer calls its coordinator `i32::MAX - id`, which must be no other broker's id.
const IDS: u64 = 1 << 30;

/// A broker, as its host knows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// Its own in the cluster, and the same on every listener.
    pub name: String,
    pub zone: String,
    /// `host:port`.
    pub address: String,
}

/// A broker, as clients know it.
#[derive(Debug)]
pub(crate) struct Broker {
    pub id: BrokerId,
    pub name: String,
    pub zone: StrBytes,
    pub host: StrBytes,
    pub port: i32,
}

#[derive(Debug, Default)]
pub struct Roster {
    brokers: Vec<Broker>,
    everywhere: HashRing<Point>,
    zones: BTreeMap<String, HashRing<Point>>,
}

#[derive(Debug)]
struct Point {
    id: BrokerId,
    number: u32,
    index: usize,
}

impl Hash for Point {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        (self.id.0, self.number).hash(hasher);
    }
}

impl Roster {
    /// A broker's id follows from its name and its cluster's, so it outlives a restart and differs between clusters.
    /// Building one takes a sort, so keep it until the members change.
    pub fn new(cluster: &str, members: impl IntoIterator<Item = Member>) -> Self {
        let members: BTreeMap<_, _> = members.into_iter().map(|member| (member.name.clone(), member)).collect();
        let (mut brokers, mut taken) = (Vec::new(), BTreeSet::new());
        for Member { name, zone, address } in members.into_values() {
            let Some((host, Ok(port))) = address.rsplit_once(':').map(|(host, port)| (host, port.parse::<u16>()))
            else {
                tracing::warn!("the broker {name} is hidden from Kafka's clients: {address:?} is not host:port");
                continue;
            };
            let mut id = DefaultHashBuilder.hash_one((cluster, &name)) % IDS;
            while !taken.insert(id) {
                id = (id + 1) % IDS;
            }
            let host = host.trim_matches(['[', ']']).to_owned().into();
            brokers.push(Broker { id: BrokerId(id as i32), name, zone: zone.into(), host, port: port.into() });
        }
        let ring = |zone: Option<&str>| {
            let within = brokers.iter().enumerate().filter(|(_, broker)| zone.is_none_or(|zone| broker.zone == *zone));
            let points = within.flat_map(|(index, broker)| {
                (0..POINTS_PER_BROKER).map(move |number| Point { id: broker.id, number, index })
            });
            let mut ring = HashRing::new();
            ring.batch_add(points.collect());
            ring
        };
        let zones: BTreeSet<&str> = brokers.iter().map(|broker| broker.zone.as_str()).collect();
        let zones = zones.into_iter().map(|zone| (zone.to_owned(), ring(Some(zone)))).collect();
        Self { everywhere: ring(None), zones, brokers }
    }

    /// The id by which Kafka's clients know the broker of that name.
    pub fn id_of(&self, name: &str) -> Option<i32> {
        self.brokers.iter().find(|broker| broker.name == name).map(|broker| broker.id.0)
    }

    pub(crate) fn brokers(&self) -> &[Broker] {
        &self.brokers
    }

    /// Where `key` falls among the brokers of `zone`, or among all if that has none.
    pub(crate) fn pick(&self, zone: Option<&str>, key: impl Hash) -> Option<&Broker> {
        let ring = zone.and_then(|zone| self.zones.get(zone)).unwrap_or(&self.everywhere);
        ring.get(&key).map(|point| &self.brokers[point.index])
    }

    /// The same for every member of the group, whatever its zone.
    pub(crate) fn coordinator(&self, namespace: &NamespaceName, group: &str) -> Option<&Broker> {
        self.pick(None, (namespace.as_str(), group))
    }

    /// A partition's leader for a client in `zone`.
    pub(crate) fn leader(&self, zone: Option<&str>, topic: &str, partition: i32) -> Option<&Broker> {
        self.pick(zone, (topic, partition))
    }

    /// That leader, and then each other zone's. Java follows a preferred replica only if it is listed here.
    pub(crate) fn replicas(&self, zone: Option<&str>, topic: &str, partition: i32) -> Vec<BrokerId> {
        let Some(leader) = self.leader(zone, topic, partition) else { return Vec::new() };
        let others = self.zones.keys().filter(|zone| leader.zone != *zone.as_str());
        let others = others.filter_map(|zone| self.leader(Some(zone), topic, partition));
        std::iter::once(leader).chain(others).map(|broker| broker.id).collect()
    }
}

/// The `a` of a client id such as `orders,zone_id=a`.
pub(crate) fn zone_in(client_id: &str) -> Option<&str> {
    let zone = client_id.split([',', ';', ' ']).find_map(|part| part.strip_prefix("zone_id="))?;
    (!zone.is_empty()).then_some(zone)
}
