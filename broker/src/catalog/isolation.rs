//! Which brokers may serve which namespaces: Pulsar's namespace isolation policies.

use std::collections::BTreeMap;

use geminga_model::NamespaceName;
use geminga_rpc::broker::Registration;
use regex_lite::{Regex, RegexBuilder};
use serde::Deserialize;
use serde_json::Value;

const MAX_PATTERN_BYTES: usize = 256;
const MAX_COMPILED_BYTES: usize = 64 << 10;

#[derive(Deserialize)]
struct Given {
    namespaces: Vec<String>,
    primary: Vec<String>,
    #[serde(default)]
    secondary: Vec<String>,
    auto_failover_policy: Failover,
}

#[derive(Deserialize)]
struct Failover {
    parameters: BTreeMap<String, String>,
}

#[derive(Debug)]
pub(crate) struct Rule {
    /// As it was set.
    pub shown: Value,
    namespaces: Vec<Regex>,
    primary: Vec<Regex>,
    secondary: Vec<Regex>,
    /// With fewer primaries than this, the secondaries may serve too.
    min_primaries: usize,
}

/// By name. The first that matches a namespace applies.
#[derive(Debug, Default)]
pub(crate) struct Isolation(pub BTreeMap<String, Rule>);

fn compile(patterns: &[String]) -> Result<Vec<Regex>, String> {
    let build = |pattern: &str| RegexBuilder::new(pattern).size_limit(MAX_COMPILED_BYTES).build();
    let compile = |pattern: &String| match pattern.len() {
        // First by itself, so that a stray bracket cannot pair with those that are added.
        ..=MAX_PATTERN_BYTES => {
            build(pattern).and(build(&format!("^(?:{pattern})$"))).map_err(|it| format!("{pattern:?}: {it}"))
        }
        _ => Err(format!("a pattern may have {MAX_PATTERN_BYTES} bytes")),
    };
    patterns.iter().map(compile).collect()
}

fn matches(patterns: &[Regex], names: &[&str]) -> bool {
    patterns.iter().any(|pattern| names.iter().any(|name| pattern.is_match(name)))
}

/// What a pattern may match: its name, the host and port of its admin API, and that host alone.
pub(crate) fn names(broker: &Registration) -> [&str; 3] {
    let id = geminga_node::address_of(&broker.http_url);
    [&broker.name, id, id.rsplit_once(':').map_or(id, |(host, _)| host)]
}

impl Rule {
    pub fn new(shown: Value) -> Result<Self, String> {
        let given = Given::deserialize(&shown).map_err(|cause| cause.to_string())?;
        let min_primaries = given.auto_failover_policy.parameters.get("min_limit").and_then(|limit| limit.parse().ok());
        if given.namespaces.is_empty() || given.primary.is_empty() {
            return Err("namespaces and primary cannot be empty".into());
        }
        Ok(Self {
            shown,
            namespaces: compile(&given.namespaces)?,
            primary: compile(&given.primary)?,
            secondary: compile(&given.secondary)?,
            min_primaries: min_primaries.ok_or("auto_failover_policy needs the parameter min_limit, a number")?,
        })
    }

    pub fn is_primary(&self, names: &[&str]) -> bool {
        matches(&self.primary, names)
    }

    pub fn is_secondary(&self, names: &[&str]) -> bool {
        matches(&self.secondary, names)
    }
}

impl Isolation {
    pub fn new(stored: BTreeMap<String, Value>) -> Result<Self, String> {
        stored.into_iter().map(|(name, shown)| Ok((name, Rule::new(shown)?))).collect::<Result<_, _>>().map(Self)
    }

    /// Keeps the brokers that may serve a namespace. One without a policy avoids primaries, if there are other brokers.
    pub fn narrow<K: Ord, B: AsRef<Registration>>(&self, namespace: &NamespaceName, brokers: &mut BTreeMap<K, B>) {
        let Some(rule) = self.0.values().find(|rule| matches(&rule.namespaces, &[namespace.as_str()])) else {
            let is_shared = |broker: &B| !self.0.values().any(|rule| rule.is_primary(&names(broker.as_ref())));
            if brokers.values().any(is_shared) {
                brokers.retain(|_, broker| is_shared(broker));
            }
            return;
        };
        let is_primary = |broker: &B| rule.is_primary(&names(broker.as_ref()));
        let is_short = brokers.values().filter(|&broker| is_primary(broker)).count() < rule.min_primaries.max(1);
        brokers.retain(|_, broker| is_primary(broker) || is_short && rule.is_secondary(&names((*broker).as_ref())));
    }
}
