//! What `cluster.json` holds: the URLs, and how to run each node.

use std::fmt;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use geminga_node::Dialer;
use serde::{Deserialize, Serialize};

use super::Error;
use crate::Access;

const FILE_NAME: &str = "cluster.json";
/// Flags that the rest of `cluster.json` repeats, or that differ from node to node.
pub const LAID_OUT_FLAGS: &[&str] = &[
    "name",
    "zone",
    "rack",
    "bind",
    "advertise",
    "port",
    "http-port",
    "peer-port",
    "kafka-port",
    "data-dir",
    "id",
    "peers",
    "cluster",
];

/// What a node does. Its name is the subcommand that runs it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Metastore,
    Bookie,
    Broker,
    Autorecovery,
    Compactor,
    Lookup,
}

impl Role {
    /// Each needs those before it, so a cluster stops in the reverse order.
    pub const ALL: &[Self] =
        &[Self::Metastore, Self::Bookie, Self::Broker, Self::Autorecovery, Self::Compactor, Self::Lookup];

    pub fn name(self) -> &'static str {
        match self {
            Self::Metastore => "metastore",
            Self::Bookie => "bookie",
            Self::Broker => "broker",
            Self::Autorecovery => "autorecovery",
            Self::Compactor => "compactor",
            Self::Lookup => "lookup",
        }
    }

    /// The flags that give the ports it listens on.
    pub(super) fn port_flags(self) -> &'static [&'static str] {
        match self {
            Self::Metastore | Self::Bookie => &["--port", "--http-port"],
            Self::Broker => &["--port", "--http-port", "--peer-port", "--kafka-port"],
            Self::Lookup => &["--port", "--http-port", "--kafka-port"],
            Self::Autorecovery | Self::Compactor => &["--http-port"],
        }
    }

    pub(super) fn has_data(self) -> bool {
        matches!(self, Self::Metastore | Self::Bookie)
    }

    /// Whether it takes the flags of an object store.
    pub fn keeps_objects(self) -> bool {
        matches!(self, Self::Broker | Self::Compactor)
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Role {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::ALL.iter().copied().find(|role| role.name() == text).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|role| role.name()).collect();
            Error::Invalid(format!("{text:?} is not a role: use {}", names.join(", ")))
        })
    }
}

/// One process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    pub role: Role,
    /// Only where there are several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
    pub cluster: Option<String>,
    pub zone: String,
    pub rack: String,
    /// As of the last start or stop. The process is always found again by its `argv`.
    pub pid: Option<u32>,
    pub http_url: String,
    pub data_dir: Option<PathBuf>,
    /// Complete, with absolute paths.
    pub argv: Vec<String>,
}

impl Node {
    /// The value of a flag such as `--port`.
    pub fn flag(&self, flag: &str) -> Option<&str> {
        self.argv.iter().skip_while(|word| *word != flag).nth(1).map(String::as_str)
    }

    /// Adds a flag, or replaces its value. Do this while the node is stopped: its `argv` is how it is recognised.
    pub fn set_flag(&mut self, flag: &str, value: impl ToString) {
        match self.argv.iter_mut().skip_while(|word| *word != flag).nth(1) {
            Some(old) => *old = value.to_string(),
            None => self.argv.extend([flag.to_owned(), value.to_string()]),
        }
    }

    /// Every port that it listens on, all on 127.0.0.1.
    pub fn ports(&self) -> Vec<u16> {
        self.role.port_flags().iter().filter_map(|flag| self.flag(flag)?.parse().ok()).collect()
    }
}

/// Where clients find one cluster, or one region.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterUrls {
    pub name: String,
    pub service_url: String,
    pub admin_url: String,
    /// `host:port,...` for Kafka's clients. A cluster that was made without Kafka has none.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub kafka_bootstrap: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub service_url: String,
    pub admin_url: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub kafka_bootstrap: String,
    /// The authority of the servers' certificates, and of clients'. This and the next two are a secure cluster's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_file: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token_secret_key: Option<PathBuf>,
    /// A superuser's token.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub admin_token_file: Option<PathBuf>,
    /// Only where there are several. The URLs above are then the first one's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub regions: Vec<ClusterUrls>,
    pub clusters: Vec<ClusterUrls>,
    pub nodes: Vec<Node>,
}

/// Some of a cluster's nodes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selector {
    All,
    Zone(String),
    Rack { zone: String, rack: String },
    Role(Role),
    Nodes(Vec<String>),
    InRegion(String, Box<Selector>),
}

impl Selector {
    pub fn node(name: impl Into<String>) -> Self {
        Self::Nodes(vec![name.into()])
    }

    pub fn matches(&self, node: &Node) -> bool {
        match self {
            Self::All => true,
            Self::Zone(zone) => node.zone == *zone,
            Self::Rack { zone, rack } => node.zone == *zone && node.rack == *rack,
            Self::Role(role) => node.role == *role,
            Self::Nodes(names) => names.contains(&node.name),
            Self::InRegion(region, part) => node.region.as_ref() == Some(region) && part.matches(node),
        }
    }
}

impl Layout {
    /// A superuser's.
    pub fn access(&self) -> Access {
        Access { ca_file: self.ca_file.clone(), token_file: self.admin_token_file.clone(), certificate: None }
    }

    /// The clusters of a region, or with `None`, those of a layout that has no regions.
    pub fn clusters_of(&self, region: Option<&str>) -> impl Iterator<Item = &ClusterUrls> {
        self.clusters.iter().filter(move |cluster| {
            let mut nodes = self.nodes.iter().filter(|node| node.cluster.as_ref() == Some(&cluster.name));
            nodes.any(|node| node.region.as_deref() == region)
        })
    }

    pub(super) fn dialer(&self) -> Result<Dialer, Error> {
        self.access().dialer().map_err(|cause| Error::Invalid(cause.to_string()))
    }

    /// The nodes that match. Naming a zone, rack or node that does not exist is an error.
    pub fn select(&self, selector: &Selector) -> Result<Vec<&Node>, Error> {
        match selector {
            Selector::All | Selector::Role(_) => {}
            Selector::Zone(zone) => self.require("zone", zone, |node| node.zone.clone())?,
            Selector::Rack { zone, rack } => {
                self.require("rack", &format!("{zone}/{rack}"), |node| format!("{}/{}", node.zone, node.rack))?;
            }
            Selector::Nodes(names) => {
                names.iter().try_for_each(|name| self.require("node", name, |node| node.name.clone()))?;
            }
            Selector::InRegion(..) if self.regions.is_empty() => {
                return Err(Error::Invalid("the cluster has no regions: it was made without --regions".to_owned()));
            }
            Selector::InRegion(region, part) => {
                self.require("region", region, |node| node.region.clone().unwrap_or_default())?;
                self.select(part)?;
            }
        }
        Ok(self.nodes.iter().filter(|node| selector.matches(node)).collect())
    }

    fn require(&self, what: &str, wanted: &str, name_of: fn(&Node) -> String) -> Result<(), Error> {
        let mut known: Vec<_> = self.nodes.iter().map(name_of).collect();
        if known.iter().any(|name| name == wanted) {
            return Ok(());
        }
        known.sort();
        known.dedup();
        Err(Error::Invalid(format!("the cluster has no {what} {wanted:?}: use one of {}", known.join(", "))))
    }

    /// Where a cluster's directory keeps its layout.
    pub fn path(dir: &Path) -> PathBuf {
        dir.join(FILE_NAME)
    }

    pub(super) fn read(dir: &Path) -> Result<Self, Error> {
        let path = Self::path(dir);
        let text = fs::read(&path).map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => Error::Invalid(format!(
                "{0} has no {FILE_NAME}; start a cluster there with `geminga local up --dir {0}`",
                dir.display()
            )),
            _ => Error::Io { action: format!("read {}", path.display()), cause },
        })?;
        serde_json::from_slice(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text)).map_err(|cause| {
            Error::Invalid(format!("{} is not valid: {cause}; mend it, or use another directory", path.display()))
        })
    }

    /// Replaces the file in one step, so that a reader never sees half of it.
    pub(super) fn write(&self, dir: &Path) -> Result<(), Error> {
        let path = Self::path(dir);
        let draft = dir.join(format!(".{FILE_NAME}.{}", std::process::id()));
        let replace = || {
            let mut file = fs::File::create(&draft)?;
            file.write_all(format!("{}\n", serde_json::to_string_pretty(self)?).as_bytes())?;
            file.sync_all()?;
            fs::rename(&draft, &path)
        };
        replace().map_err(Error::io(format!("write {}", path.display())))
    }
}
