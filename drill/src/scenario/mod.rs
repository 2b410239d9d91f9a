//! What a drill does, as its TOML file says it.

mod step;
mod target;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::time::Duration;

use geminga_model::{Quorum, nearest_name, read_text};
use serde::{Deserialize, Deserializer};
pub(crate) use step::{Direction, Size, Span, Stage, Step};
pub(crate) use target::{Pick, Target};

use crate::Error;
use crate::load::MIN_PAYLOAD_BYTES;
use crate::local::{LAID_OUT_FLAGS, Role, Shape};

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_TOPICS: usize = 10_000;
const MAX_PRODUCERS_PER_TOPIC: usize = 8;
const MAX_MESSAGES_PER_SECOND: usize = 200_000;
const MAX_PAYLOAD_BYTES: usize = 1 << 20;
const MAX_ROUND_TRIP: Duration = Duration::from_secs(2);
/// Besides those that the layout sets, the flags on which the drill's hold over the cluster depends.
const RESERVED_FLAGS: &[&str] = &["metastore", "dial-through", "config", "region"];

macro_rules! built_in {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../../scenarios/", $name, ".toml")))),*] };
}

const BUILT_IN: &[(&str, &str)] = built_in![
    "zone-loss",
    "rack-loss",
    "zone-partition",
    "zone-partition-one-way",
    "zone-after-zone",
    "broker-pause",
    "slow-bookie",
    "disk-wipe",
    "disk-full",
    "bit-rot",
    "metastore-outage",
    "rolling-restart",
    "migration",
    "region-loss",
    "kafka-broker-loss",
    "kafka-zone-loss",
    "kafka-store-stall",
    "kafka-migration",
    "random",
    "steady",
];

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    #[serde(skip)]
    pub name: String,
    /// The file's text.
    #[serde(skip)]
    pub source: String,
    pub description: String,
    /// A longer pause fails the drill.
    #[serde(default, deserialize_with = "some_duration")]
    pub max_pause: Option<Duration>,
    /// An acknowledgement that was older when the clients left its region must not be replayed in another.
    #[serde(default, deserialize_with = "some_duration")]
    pub max_replay: Option<Duration>,
    #[serde(default)]
    pub load: LoadShape,
    #[serde(default)]
    pub(crate) cluster: ClusterShape,
    #[serde(deserialize_with = "numbered_steps")]
    pub(crate) steps: Vec<Step>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct LoadShape {
    pub topics: usize,
    /// Each is in another zone, so that cutting one off leaves every topic a writer on both sides.
    pub producers_per_topic: usize,
    /// Messages a second, over all topics.
    pub rate: usize,
    /// Of each message, in bytes.
    pub size: usize,
    /// Without one, the cluster's default.
    #[serde(deserialize_with = "some_quorum")]
    pub quorum: Option<Quorum>,
    /// With any, the load is Kafka's, on stream topics that take these in turn.
    pub wals: Vec<Wal>,
}

/// Where a stream topic is written first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Wal {
    Objects,
    Bookies,
}

impl Wal {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Objects => "objects",
            Self::Bookies => "bookies",
        }
    }
}

impl Default for LoadShape {
    fn default() -> Self {
        Self { topics: 24, producers_per_topic: 2, rate: 500, size: 256, quorum: None, wals: Vec::new() }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ClusterShape {
    /// Each has all that follows, and the drill's namespace is linked among them. The clients start in the first.
    #[serde(default)]
    pub regions: Vec<String>,
    /// Between any two regions.
    #[serde(default, deserialize_with = "some_duration")]
    pub round_trip: Option<Duration>,
    /// Behind a lookup service. Without this there is one cluster, and no such service.
    clusters: Option<usize>,
    zones: Option<usize>,
    racks_per_zone: Option<usize>,
    bookies_per_zone: Option<usize>,
    brokers_per_zone: Option<usize>,
    metastores: Option<usize>,
    /// By role, then by name without the dashes.
    #[serde(default)]
    pub flags: BTreeMap<Role, BTreeMap<String, String>>,
}

impl ClusterShape {
    pub fn shape(&self) -> Shape {
        let usual = Shape::default();
        Shape {
            regions: self.regions.clone(),
            clusters: self.clusters,
            zones: self.zones.unwrap_or(usual.zones),
            racks_per_zone: self.racks_per_zone.unwrap_or(usual.racks_per_zone),
            bookies_per_zone: self.bookies_per_zone.unwrap_or(usual.bookies_per_zone),
            brokers_per_zone: self.brokers_per_zone.unwrap_or(usual.brokers_per_zone),
            metastores: self.metastores,
        }
    }
}

impl Scenario {
    pub fn built_in() -> Result<Vec<Self>, Error> {
        BUILT_IN.iter().map(|(name, source)| Self::parse(name, source)).collect()
    }

    /// A built-in scenario by its name, or a file by a path that ends in `.toml`.
    pub fn find(name_or_path: &str) -> Result<Self, Error> {
        if let Some((name, source)) = BUILT_IN.iter().find(|(name, _)| *name == name_or_path) {
            return Self::parse(name, source);
        }
        if !name_or_path.to_ascii_lowercase().ends_with(".toml") {
            let names: Vec<_> = BUILT_IN.iter().map(|(name, _)| *name).collect();
            let remedy = format!("use one of {}, or a file whose name ends in .toml", names.join(", "));
            return Err(Error::Invalid(format!("there is no scenario {name_or_path:?}: {remedy}")));
        }
        let unreadable = |cause: &dyn Display| Error::Invalid(format!("cannot read {name_or_path}: {cause}"));
        let file = File::open(name_or_path).map_err(|cause| unreadable(&cause))?;
        Self::parse(name_or_path, &read_text(file, MAX_FILE_BYTES).map_err(|cause| unreadable(&cause))?)
    }

    pub(crate) fn parse(name: &str, source: &str) -> Result<Self, Error> {
        let invalid =
            |problem: String| Error::Invalid(format!("{name} is not a valid scenario: {}", problem.trim_end()));
        let parsed: Self = toml::from_str(source).map_err(|cause| invalid(with_nearest(&cause)))?;
        parsed.load.check().map_err(|problem| invalid(problem.to_string()))?;
        step::check(&parsed.steps).map_err(invalid)?;
        if parsed.cluster.clusters < Some(2) && parsed.possible_steps().any(Step::is_about_migration) {
            return Err(invalid("a migration needs `clusters = 2` under [cluster]".to_owned()));
        }
        parsed.check_regions().map_err(invalid)?;
        if parsed.stalls_store() && !parsed.load.wals.contains(&Wal::Objects) {
            return Err(invalid("`stall-store` needs \"objects\" among the `wals` under [load]".to_owned()));
        }
        let mut flags = parsed.cluster.flags.values().flat_map(BTreeMap::keys);
        let reserved = [LAID_OUT_FLAGS, RESERVED_FLAGS].concat();
        let is_name = |flag: &str| flag.chars().all(|c| c.is_ascii_lowercase() || c == '-') && !flag.starts_with('-');
        if let Some(flag) = flags.find(|flag| reserved.contains(&flag.as_str()) || !is_name(flag)) {
            let reserved = reserved.join(", ");
            return Err(invalid(format!(
                "cannot set the flag {flag:?}: write a name without --, and none of {reserved}"
            )));
        }
        Ok(Self { name: name.to_owned(), source: source.to_owned(), ..parsed })
    }

    fn check_regions(&self) -> Result<(), String> {
        let ClusterShape { regions, round_trip, clusters, .. } = &self.cluster;
        let unknown = self.possible_steps().find_map(|step| match step {
            Step::MoveClients { to } if !regions.contains(to) => Some(to),
            _ => None,
        });
        let needs_regions = round_trip.is_some()
            || self.max_replay.is_some()
            || self.possible_steps().any(|step| matches!(step, Step::WaitForReplication { .. }));
        if let Some(region) = unknown {
            Err(format!("clients cannot move to {region:?}, which is not among the `regions` under [cluster]"))
        } else if regions.is_empty() && needs_regions {
            Err("`round_trip`, `max_replay` and `wait-for-replication` need `regions` under [cluster]".to_owned())
        } else if !regions.is_empty() && *clusters > Some(1) {
            Err("each of a drill's `regions` has one cluster; leave `clusters` out, or make it 1".to_owned())
        } else if !regions.is_empty() && !self.load.wals.is_empty() {
            Err("stream topics are not replicated between `regions`; leave those or `wals` out".to_owned())
        } else if round_trip.is_some_and(|time| time > MAX_ROUND_TRIP) {
            Err(format!("`round_trip` can be up to {MAX_ROUND_TRIP:?}"))
        } else {
            Ok(())
        }
    }

    pub(crate) fn stalls_store(&self) -> bool {
        self.possible_steps().any(|step| matches!(step, Step::StallStore {}))
    }

    /// Every step that a run could take.
    pub(crate) fn possible_steps(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().flat_map(|step| match step {
            Step::Random { choices, then, .. } => choices.iter().flatten().chain(then).collect(),
            step => vec![step],
        })
    }
}

impl LoadShape {
    pub(crate) fn check(&self) -> Result<(), Error> {
        let within = |what: &str, value: usize, least: usize, most: usize| match (least..=most).contains(&value) {
            true => Ok(()),
            false => Err(Error::Invalid(format!("the load's {what} cannot be {value}: use {least} to {most}"))),
        };
        if self.quorum.is_some() && !self.wals.is_empty() {
            return Err(Error::Invalid("a load with `wals` takes no quorum: the brokers' default applies".to_owned()));
        }
        within("topics", self.topics, 1, MAX_TOPICS)?;
        within("producers_per_topic", self.producers_per_topic, 1, MAX_PRODUCERS_PER_TOPIC)?;
        within("size", self.size, MIN_PAYLOAD_BYTES, MAX_PAYLOAD_BYTES)?;
        // A producer that sent less than a message a second could sleep through a pause.
        within("rate, at least one a second for each producer,", self.rate, self.producers(), MAX_MESSAGES_PER_SECOND)
    }

    pub fn producers(&self) -> usize {
        self.topics.saturating_mul(self.producers_per_topic)
    }
}

/// The error, and if it is about an unknown key or word, the nearest of those that serde offers for it.
fn with_nearest(cause: &toml::de::Error) -> String {
    let nearest = cause.message().split_once("unknown ").and_then(|(_, unknown)| {
        let (wrong, offered) = unknown.split_once('`')?.1.rsplit_once("`, expected ")?;
        nearest_name(wrong, offered.split('`').skip(1).step_by(2))
    });
    let shown = cause.to_string();
    nearest.map_or(shown.clone(), |(name, _)| format!("{}; the nearest is `{name}`", shown.trim_end()))
}

/// The parser alone would blame the whole list for a mistake in one step.
fn numbered_steps<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Step>, D::Error> {
    let parse = |(table, number): (toml::Value, usize)| {
        Step::deserialize(table)
            .map_err(|cause| serde::de::Error::custom(format!("step {number}: {}", cause.message())))
    };
    Vec::deserialize(input)?.into_iter().zip(1..).map(parse).collect()
}

fn some_duration<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
    Span::deserialize(input).map(|span| Some(span.0))
}

fn some_quorum<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Quorum>, D::Error> {
    String::deserialize(input)?.parse().map(Some).map_err(serde::de::Error::custom)
}
