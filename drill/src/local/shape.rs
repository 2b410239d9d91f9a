//! From how many nodes are wanted to the command line of each.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::Path;

use geminga_model::{FaultDomain, check_label};

use super::{ClusterUrls, Error, Layout, Node, Role};

/// What the nodes that belong to no cluster are named after.
const REGION: &str = "region";
const HOST: &str = "127.0.0.1";
const ZONES: &str = "abcdefghi";
const MAX_PER_ZONE: usize = 16;
const MAX_CLUSTERS: usize = 8;
const MAX_REGIONS: usize = 8;
const MAX_REGION_NAME_BYTES: usize = 32;

/// How many of everything there is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    /// None, or two or more, each of which has all that follows. A region's only cluster has the region's name.
    pub regions: Vec<String>,
    /// Named `c1`, `c2`, ..., behind a lookup service. `None` is `c1` by itself.
    pub clusters: Option<usize>,
    /// Named `a`, `b`, `c`, ...
    pub zones: usize,
    /// Named `r1`, `r2`, ... A zone's nodes of each role take its racks in turn.
    pub racks_per_zone: usize,
    pub bookies_per_zone: usize,
    pub brokers_per_zone: usize,
    /// 1, 3 or 5, which take the zones in turn. `None` is one for each fault domain, as nearly as an odd number allows.
    pub metastores: Option<usize>,
}

/// The nodes that share a metastore: a cluster's, or a lookup service's.
struct Group {
    region: Option<String>,
    /// What its nodes are named after.
    name: String,
    is_cluster: bool,
}

impl Group {
    fn roles(&self) -> &'static [Role] {
        match self.is_cluster {
            true => &[Role::Metastore, Role::Bookie, Role::Broker, Role::Autorecovery, Role::Compactor],
            false => &[Role::Metastore, Role::Lookup],
        }
    }
}

impl Default for Shape {
    fn default() -> Self {
        Self {
            regions: Vec::new(),
            clusters: None,
            zones: 3,
            racks_per_zone: 1,
            bookies_per_zone: 2,
            brokers_per_zone: 1,
            metastores: None,
        }
    }
}

impl Shape {
    /// The shape that gives this layout.
    pub fn of(layout: &Layout) -> Self {
        let distinct =
            |name_of: fn(&Node) -> &String| layout.nodes.iter().map(name_of).collect::<BTreeSet<_>>().len().max(1);
        let in_clusters = |role| layout.nodes.iter().filter(|node| node.role == role && node.cluster.is_some()).count();
        let (count, zones) = (|role| in_clusters(role) / layout.clusters.len().max(1), distinct(|node| &node.zone));
        Self {
            regions: layout.regions.iter().map(|region| region.name.clone()).collect(),
            clusters: layout
                .nodes
                .iter()
                .any(|node| node.role == Role::Lookup)
                .then_some(layout.clusters.len() / layout.regions.len().max(1)),
            zones,
            racks_per_zone: distinct(|node| &node.rack),
            bookies_per_zone: count(Role::Bookie) / zones,
            brokers_per_zone: count(Role::Broker) / zones,
            metastores: Some(count(Role::Metastore)),
        }
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        let within = |what: &str, count: usize, range: RangeInclusive<usize>| match range.contains(&count) {
            true => Ok(()),
            false => {
                Err(Error::Invalid(format!("cannot have {count} {what}: use {} to {}", range.start(), range.end())))
            }
        };
        within("clusters", self.clusters.unwrap_or(1), 1..=MAX_CLUSTERS)?;
        if !self.regions.is_empty() {
            within("regions", self.regions.len(), 2..=MAX_REGIONS)?;
            self.check_regions()?;
        }
        within("zones", self.zones, 1..=ZONES.len())?;
        within("bookies per zone", self.bookies_per_zone, 1..=MAX_PER_ZONE)?;
        within("brokers per zone", self.brokers_per_zone, 1..=MAX_PER_ZONE)?;
        within("racks per zone, since each needs a bookie", self.racks_per_zone, 1..=self.bookies_per_zone)?;
        match self.metastores {
            None | Some(1 | 3 | 5) => Ok(()),
            Some(count) => Err(Error::Invalid(format!("cannot have {count} metastore nodes: use 1, 3 or 5"))),
        }
    }

    fn check_regions(&self) -> Result<(), Error> {
        for name in &self.regions {
            check_label("region", name).map_err(|cause| Error::Invalid(cause.0))?;
            // It becomes part of file names, and a flag's value.
            if name.len() > MAX_REGION_NAME_BYTES || !name.starts_with(char::is_alphanumeric) {
                return Err(Error::Invalid(format!(
                    "cannot have the region {name:?}: start with a letter or digit, and use up to {MAX_REGION_NAME_BYTES}"
                )));
            }
        }
        let mut names = BTreeSet::new();
        match self.groups().into_iter().find(|group| !names.insert(group.name.clone())) {
            Some(Group { name, .. }) => Err(Error::Invalid(format!(
                "two regions would have nodes named after {name:?}: give each a name of its own"
            ))),
            None => Ok(()),
        }
    }

    /// For each region, its clusters and then its lookup service.
    fn groups(&self) -> Vec<Group> {
        let regions = self.regions.iter().cloned().map(Some).chain(self.regions.is_empty().then_some(None));
        let (count, mut groups) = (self.clusters.unwrap_or(1), Vec::new());
        for region in regions {
            let prefix = region.as_ref().map(|region| format!("{region}-")).unwrap_or_default();
            for number in 1..=count {
                let name = region.clone().filter(|_| count == 1).unwrap_or_else(|| format!("{prefix}c{number}"));
                groups.push(Group { region: region.clone(), name, is_cluster: true });
            }
            groups.extend(self.clusters.map(|_| Group {
                region,
                name: format!("{prefix}{REGION}"),
                is_cluster: false,
            }));
        }
        groups
    }

    pub(super) fn ports_needed(&self) -> usize {
        self.groups().iter().flat_map(Group::roles).map(|&role| self.count(role) * role.port_flags().len()).sum()
    }

    /// `ports` has at least [`Self::ports_needed`] of them.
    pub(super) fn lay_out(&self, binary: &str, dir: &Path, ports: &[u16]) -> Layout {
        let (mut ports, mut layout) = (ports.iter(), Layout::default());
        for (group, number) in self.groups().into_iter().zip(1..) {
            let (mut nodes, roles) = (Vec::new(), group.roles().iter());
            for (role, index) in roles.flat_map(|&role| (0..self.count(role)).map(move |index| (role, index))) {
                let mut node = self.node(&group, role, index, binary, dir);
                role.port_flags().iter().zip(&mut ports).for_each(|(flag, port)| node.set_flag(flag, port));
                node.http_url = format!("http://{}", address(&node, "--http-port"));
                match (&group.region, role) {
                    (Some(region), Role::Broker) => node.set_flag("--region", region),
                    // Numbers that come from names can clash, and linked clusters' must not.
                    (Some(_), Role::Metastore) => node.set_flag("--cluster-number", number),
                    _ => {}
                }
                if role.keeps_objects() {
                    node.set_flag("--object-store", dir.join("objects").display());
                }
                nodes.push(node);
            }
            self.introduce(&group.name, &mut nodes);
            let front = if group.is_cluster { Role::Broker } else { Role::Lookup };
            let for_kafka = nodes.iter().filter(|it| it.role == front).map(|it| address(it, "--kafka-port"));
            let urls = ClusterUrls {
                kafka_bootstrap: for_kafka.collect::<Vec<_>>().join(","),
                name: group.name,
                service_url: format!("pulsar://{}", addresses(&nodes, front).join(",")),
                admin_url: nodes.iter().find(|it| it.role == front).map(|it| it.http_url.clone()).unwrap_or_default(),
            };
            let is_front_of_region = !group.is_cluster || self.clusters.is_none();
            if is_front_of_region && layout.regions.is_empty() {
                (layout.service_url, layout.admin_url) = (urls.service_url.clone(), urls.admin_url.clone());
                layout.kafka_bootstrap.clone_from(&urls.kafka_bootstrap);
            }
            let region = group.region.filter(|_| is_front_of_region);
            layout.regions.extend(region.map(|name| ClusterUrls { name, ..urls.clone() }));
            layout.clusters.extend(group.is_cluster.then_some(urls));
            nodes.sort_by(|a, b| (a.role, &a.zone).cmp(&(b.role, &b.zone)));
            layout.nodes.extend(nodes);
        }
        layout
    }

    fn count(&self, role: Role) -> usize {
        match role {
            Role::Metastore => self.metastores.unwrap_or(match self.fault_domains() {
                (_, 1) => 1,
                (_, 2..=4) => 3,
                _ => 5,
            }),
            Role::Bookie => self.zones * self.bookies_per_zone,
            Role::Broker => self.zones * self.brokers_per_zone,
            Role::Autorecovery | Role::Compactor | Role::Lookup => self.zones,
        }
    }

    /// What the cluster is set up to lose, and how many of those it has.
    fn fault_domains(&self) -> (FaultDomain, usize) {
        match (self.zones, self.racks_per_zone) {
            (1, racks @ 2..) => (FaultDomain::Rack, racks),
            (zones, _) => (FaultDomain::Zone, zones),
        }
    }

    fn node(&self, group: &Group, role: Role, index: usize, binary: &str, dir: &Path) -> Node {
        let zone: String = ZONES.chars().skip(index % self.zones).take(1).collect();
        let in_zone = index / self.zones;
        let rack = format!("r{}", in_zone % self.racks_per_zone + 1);
        let name = format!("{}-{role}-{zone}{}", group.name, in_zone + 1);
        let data_dir = role.has_data().then(|| dir.join("data").join(&name));
        let mut argv =
            [binary, role.name(), "--name", &name, "--zone", &zone, "--rack", &rack].map(String::from).to_vec();
        argv.extend(data_dir.iter().flat_map(|path| ["--data-dir".into(), path.display().to_string()]));
        Node {
            name,
            role,
            region: group.region.clone(),
            cluster: group.is_cluster.then(|| group.name.clone()),
            zone,
            rack,
            pid: None,
            http_url: String::new(),
            data_dir,
            argv,
        }
    }

    /// Tells each node where its metastore is, and what the cluster can promise.
    fn introduce(&self, cluster: &str, nodes: &mut [Node]) {
        let metastores = addresses(&*nodes, Role::Metastore);
        let peers: Vec<_> = metastores.iter().zip(1..).map(|(address, id)| format!("{id}={address}")).collect();
        let (fault_domain, domains) = self.fault_domains();
        for (node, id) in nodes.iter_mut().filter(|node| node.role == Role::Metastore).zip(1..) {
            node.set_flag("--id", id);
            node.set_flag("--peers", peers.join(","));
            node.set_flag("--cluster", cluster);
            node.set_flag("--fault-domain", fault_domain);
        }
        for node in nodes.iter_mut().filter(|node| node.role != Role::Metastore) {
            node.set_flag("--metastore", metastores.join(","));
        }
        let quorum = match domains {
            1 => "1-1-1",
            2 => "2-2-2",
            _ => "3-3-2",
        };
        for node in nodes.iter_mut().filter(|node| node.role == Role::Broker) {
            node.set_flag("--default-quorum", quorum);
            node.set_flag("--min-fault-domains", domains.min(2));
        }
    }
}

fn address(node: &Node, flag: &str) -> String {
    format!("{HOST}:{}", node.flag(flag).unwrap_or_default())
}

pub(super) fn addresses<'a>(nodes: impl IntoIterator<Item = &'a Node>, role: Role) -> Vec<String> {
    nodes.into_iter().filter(|node| node.role == role).map(|node| address(node, "--port")).collect()
}
