//! Which nodes a step acts on: `all`, or terms such as `zone=first role=bookie pick=busiest`.

use serde::Deserialize;

use crate::Error;
use crate::local::{Layout, Node, Role};

/// Stand for the zones, in an order that the seed chooses.
const ORDINALS: [&str; 3] = ["first", "second", "third"];

/// Narrows the nodes that match to one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pick {
    Random,
    /// The one that has been sent the most bytes since the last wait for flow began.
    Busiest,
    /// The lookup node that drives the migration.
    Coordinator,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Target {
    text: String,
    region: Option<String>,
    /// `source` and `target` are those of the last migration.
    pub cluster: Option<String>,
    zone: Option<String>,
    rack: Option<String>,
    role: Option<Role>,
    name: Option<String>,
    pub pick: Option<Pick>,
}

impl TryFrom<String> for Target {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let invalid = || {
            format!(
                "{text:?} does not name nodes: write `all`, or any of region=R cluster=C zone=Z rack=R role=ROLE \
                 name=NAME pick=random|busiest|coordinator, each once"
            )
        };
        let mut target = Self { text: text.clone(), ..Self::default() };
        for term in text.split_whitespace() {
            let is_new = match term.split_once('=') {
                None => text == "all",
                Some(("region", region)) => target.region.replace(region.to_owned()).is_none(),
                Some(("cluster", cluster)) => target.cluster.replace(cluster.to_owned()).is_none(),
                Some(("zone", zone)) => target.zone.replace(zone.to_owned()).is_none(),
                Some(("rack", rack)) => target.rack.replace(rack.to_owned()).is_none(),
                Some(("name", name)) => target.name.replace(name.to_owned()).is_none(),
                Some(("role", role)) => target.role.replace(role.parse::<Role>().map_err(|e| e.to_string())?).is_none(),
                Some(("pick", "random")) => target.pick.replace(Pick::Random).is_none(),
                Some(("pick", "busiest")) => target.pick.replace(Pick::Busiest).is_none(),
                Some(("pick", "coordinator")) => target.pick.replace(Pick::Coordinator).is_none(),
                Some(_) => false,
            };
            is_new.then_some(()).ok_or_else(invalid)?;
        }
        if text.trim().is_empty() { Err(invalid()) } else { Ok(target) }
    }
}

impl Target {
    fn zone<'a>(&'a self, shuffled_zones: &'a [String]) -> Option<&'a String> {
        let zone = self.zone.as_ref()?;
        Some(ORDINALS.iter().zip(shuffled_zones).find(|(word, _)| *word == zone).map_or(zone, |(_, chosen)| chosen))
    }

    /// The same, with the nodes narrowed to the one of this name.
    pub fn named(self, name: String) -> Self {
        Self { name: Some(name), pick: None, ..self }
    }

    /// The zone, if all of one is meant. Its clients then share its fate on the network.
    pub fn whole_zone(&self, shuffled_zones: &[String]) -> Option<String> {
        let is_narrowed = self.region.is_some()
            || self.cluster.is_some()
            || self.rack.is_some()
            || self.role.is_some()
            || self.name.is_some()
            || self.pick.is_some();
        self.zone(shuffled_zones).filter(|_| !is_narrowed).cloned()
    }

    /// The nodes that match, before any pick. There is at least one.
    pub fn matching(&self, layout: &Layout, shuffled_zones: &[String]) -> Result<Vec<Node>, Error> {
        let matches = |node: &&Node| {
            self.zone(shuffled_zones).is_none_or(|zone| *zone == node.zone)
                && self
                    .cluster
                    .as_deref()
                    .is_none_or(|it| ["source", "target"].contains(&it) || node.cluster.as_deref() == Some(it))
                && (self.region.is_none() || self.region == node.region)
                && self.rack.as_ref().is_none_or(|rack| *rack == node.rack)
                && self.role.is_none_or(|role| role == node.role)
                && self.name.as_ref().is_none_or(|name| *name == node.name)
        };
        let nodes: Vec<_> = layout.nodes.iter().filter(matches).cloned().collect();
        if nodes.is_empty() {
            let known: Vec<_> =
                layout.nodes.iter().map(|node| format!("{} ({}/{})", node.name, node.zone, node.rack)).collect();
            return Err(Error::Invalid(format!("no node matches {:?}; there are {}", self.text, known.join(", "))));
        }
        Ok(nodes)
    }

    /// A short name for `nodes`, which this target chose.
    pub fn label(&self, nodes: &[Node], shuffled_zones: &[String]) -> String {
        if let [node] = nodes {
            return node.name.clone();
        }
        let place = match (self.zone(shuffled_zones), &self.rack) {
            (Some(zone), Some(rack)) => Some(format!("rack {zone}/{rack}")),
            (Some(zone), None) => Some(format!("zone {zone}")),
            (None, rack) => rack.as_ref().map(|rack| format!("rack {rack} of each zone")),
        };
        let cluster = self.cluster.as_ref().map(|cluster| format!("cluster {cluster}"));
        let region = self.region.as_ref().map(|region| format!("region {region}"));
        let place = [place, cluster, region].into_iter().flatten().reduce(|part, whole| format!("{part} of {whole}"));
        match (self.role, place) {
            (Some(role), Some(place)) => format!("every {role} in {place}"),
            (Some(role), None) => format!("every {role} node"),
            (None, place) => place.unwrap_or_else(|| "every node".to_owned()),
        }
    }
}
