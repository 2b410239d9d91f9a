//! `policy list|get|set|remove` for a namespace or a topic. Names, values and routes all come from the policy table.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use anyhow::{Context, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use geminga_admin::policies::{Effect, Endpoint, Input, Level, Policy, TABLE, keys};
use geminga_admin::shape::Shape;
use geminga_model::{Invalid, NamespaceName, TopicName};
use http::Method;
use serde_json::{Map, Value, json};

use super::api::{encode, namespace_path, table, topic_path};
use super::policy_values::{parse, show, usage};
use crate::commands::status::{AdminArgs, plain};
use crate::output;

/// In a path, where the key of a map's entry goes if not at the end.
const KEY_IN_PATH: &str = "{subscription}";

/// What has policies.
pub trait Holder: Clone + Debug + Display + FromStr<Err = Invalid> + Send + Sync + 'static {
    const LEVEL: Level;
    const VALUE_NAME: &'static str;
    /// The command, and a name for its examples.
    const EXAMPLE: (&'static str, &'static str);

    fn path(&self) -> String;
}

impl Holder for NamespaceName {
    const LEVEL: Level = Level::Namespace;
    const VALUE_NAME: &'static str = "NAMESPACE";
    const EXAMPLE: (&'static str, &'static str) = ("namespaces", "acme/shop");

    fn path(&self) -> String {
        namespace_path(self)
    }
}

impl Holder for TopicName {
    const LEVEL: Level = Level::Topic;
    const VALUE_NAME: &'static str = "TOPIC";
    const EXAMPLE: (&'static str, &'static str) = ("topics", "acme/shop/orders");

    fn path(&self) -> String {
        topic_path(self)
    }
}

fn example<H: Holder>(verb: &str, rest: &str) -> String {
    format!("Example:\n  geminga {} policy {verb} {} {rest}", H::EXAMPLE.0, H::EXAMPLE.1)
}

#[derive(Debug, clap::Subcommand)]
pub enum Action<H: Holder> {
    /// List the policies that are set
    #[command(after_help = example::<H>("list", "--all"))]
    List {
        /// Whose policies
        #[arg(value_name = H::VALUE_NAME, value_parser = H::from_str)]
        holder: H,
        /// List every policy that there is, with its meaning
        #[arg(long)]
        all: bool,
    },
    /// Show a policy
    #[command(after_help = example::<H>("get", "retention"))]
    Get {
        #[command(flatten)]
        target: Target<H>,
        /// Show what is in force: the topic's own value, or else its namespace's, or else the default
        #[arg(long, hide = H::LEVEL == Level::Namespace)]
        applied: bool,
    },
    /// Set a policy, replacing its whole value
    #[command(after_help = example::<H>("set", "retention retentionTimeInMinutes=1440 retentionSizeInMB=-1"))]
    Set {
        #[command(flatten)]
        target: Target<H>,
        /// A value, the items of a list, FIELD=VALUE pairs, or JSON; leave it out to see which
        #[arg(allow_negative_numbers = true)]
        value: Vec<String>,
    },
    /// Remove a policy
    #[command(after_help = example::<H>("remove", "retention"))]
    Remove(Target<H>),
}

#[derive(Debug, clap::Args)]
pub struct Target<H: Holder> {
    /// Whose policy
    #[arg(value_name = H::VALUE_NAME, value_parser = H::from_str)]
    holder: H,
    /// Its name, as `policy list --all` shows it
    #[arg(value_parser = row_parser(H::LEVEL))]
    policy: Row,
    /// For a policy that is a map: the role, the subscription or the property that is meant
    #[arg(long, value_name = "KEY", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    entry: Option<String>,
}

/// One policy at one level.
#[derive(Clone, Debug)]
struct Row {
    name: String,
    policy: &'static Policy,
    endpoint: &'static Endpoint,
}

fn rows(level: Level) -> impl Iterator<Item = Row> {
    TABLE.iter().enumerate().filter(|(_, policy)| policy.effect != Effect::NotBuilt).filter_map(move |(at, policy)| {
        let endpoint = policy.endpoint(level)?;
        // A policy that is a field of an earlier one is stored under that one's name.
        let is_part = TABLE.iter().take(at).any(|earlier| earlier.name == policy.name);
        Some(Row { name: kebab(if is_part { endpoint.path } else { policy.name }), policy, endpoint })
    })
}

/// `messageTTL` becomes `message-ttl`.
fn kebab(name: &str) -> String {
    let mut words = String::new();
    for (before, letter) in std::iter::once(' ').chain(name.chars()).zip(name.chars()) {
        if before.is_lowercase() && letter.is_uppercase() {
            words.push('-');
        }
        words.push(if letter.is_alphanumeric() { letter.to_ascii_lowercase() } else { '-' });
    }
    words
}

fn row_parser(level: Level) -> impl TypedValueParser<Value = Row> {
    PossibleValuesParser::new(rows(level).map(|row| row.name))
        .try_map(move |name| rows(level).find(|row| row.name == name).ok_or("there is no such policy"))
}

impl Row {
    /// Null if it is not set, and has no value then.
    async fn read(&self, admin: &AdminArgs, base: &str, entry: Option<&str>, applied: bool) -> anyhow::Result<Value> {
        let get = async |path: &str| admin.get::<Value>(&format!("{base}/{path}?applied={applied}")).await;
        let field = |map: Value, key: &str| map.get(key).cloned().unwrap_or_default();
        match (self.endpoint.input, entry) {
            (Input::Quota(kind), _) => Ok(field(get("backlogQuotaMap").await?, kind)),
            _ if self.endpoint.path.contains(KEY_IN_PATH) => get(&self.entry_path(self.key(entry)?)).await,
            (_, Some(key)) => Ok(field(get(self.endpoint.path).await?, key)),
            (_, None) => get(self.endpoint.path).await,
        }
    }

    fn key<'a>(&self, entry: Option<&'a str>) -> anyhow::Result<&'a str> {
        entry.with_context(|| format!("{} is a map: name one of its entries with --entry", self.name))
    }

    fn entry_path(&self, key: &str) -> String {
        match self.endpoint.path {
            path if path.contains(KEY_IN_PATH) => path.replace(KEY_IN_PATH, &encode(key)),
            path => format!("{path}/{}", encode(key)),
        }
    }

    /// What tells it from another policy on the same route.
    fn query(&self) -> String {
        match self.endpoint.input {
            Input::Quota(kind) => format!("?backlogQuotaType={kind}"),
            _ => String::new(),
        }
    }

    async fn write(&self, admin: &AdminArgs, base: &str, entry: Option<&str>, words: &[String]) -> anyhow::Result<()> {
        let Endpoint { path, input, write, .. } = self.endpoint;
        let value = |shape: &Shape| {
            ensure!(!words.is_empty(), "{} needs a value; write {}", self.name, usage(shape));
            parse(shape, words)
        };
        let (path, body) = match (input, &self.policy.shape) {
            (Input::Entries, Shape::Map(item)) if self.policy.name == keys::PROPERTIES.name => {
                ((*path).to_owned(), json!({ self.key(entry)?: value(item)? }))
            }
            (Input::Entries, Shape::Map(item)) => (self.entry_path(self.key(entry)?), value(item)?),
            (Input::Query, shape) => (format!("{path}?{path}={}", value(shape)?), Value::Null),
            (_, shape) => (format!("{path}{}", self.query()), value(shape)?),
        };
        admin.call(write.clone(), &format!("{base}/{path}"), body).await.map(drop)
    }

    async fn remove(&self, admin: &AdminArgs, base: &str, entry: Option<&str>) -> anyhow::Result<()> {
        let paths = match (self.endpoint.input, self.endpoint.removal) {
            (Input::Entries, _) if self.policy.name == keys::PROPERTIES.name => {
                vec![format!("property/{}", encode(self.key(entry)?))]
            }
            (Input::Entries, _) if self.policy.name == keys::SUBSCRIPTION_PERMISSIONS.name => {
                let subscription = encode(self.key(entry)?);
                let roles: Option<Vec<String>> = serde_json::from_value(self.read(admin, base, entry, false).await?)?;
                roles.iter().flatten().map(|role| format!("permissions/{subscription}/{}", encode(role))).collect()
            }
            (Input::Entries, _) => vec![self.entry_path(self.key(entry)?)],
            (_, Some(removal)) => vec![format!("{removal}{}", self.query())],
            (_, None) => bail!("{} cannot be removed; set it to another value", self.name),
        };
        for path in paths {
            admin.act(Method::DELETE, &format!("{base}/{path}")).await?;
        }
        Ok(())
    }
}

pub async fn run<H: Holder>(admin: &AdminArgs, action: Action<H>) -> anyhow::Result<()> {
    let Target { holder, policy: row, entry } = match &action {
        Action::List { holder, all } => return list(admin, holder, *all).await,
        Action::Get { target, .. } | Action::Set { target, .. } | Action::Remove(target) => target,
    };
    let (base, entry, name) = (holder.path(), entry.as_deref(), &row.name);
    ensure!(entry.is_none() || row.endpoint.input == Input::Entries, "{name} is not a map; leave out --entry");
    let what = entry.map_or_else(|| name.clone(), |key| format!("{key} in {name}"));
    match &action {
        Action::Get { applied, .. } => {
            let can_apply = H::LEVEL == Level::Topic && row.policy.default.is_some();
            ensure!(can_apply || !applied, "the server reports only the {name} that is set here; leave out --applied");
            let value = row.read(admin, &base, entry, *applied).await?;
            if admin.json { output::json(&value) } else { output::line(plain(&show(&value))) }
        }
        Action::Set { value, .. } => {
            row.write(admin, &base, entry, value).await?;
            admin.done(format!("Set {what} on {holder}."))
        }
        _ => {
            row.remove(admin, &base, entry).await?;
            admin.done(format!("Removed {what} from {holder}."))
        }
    }
}

pub async fn list<H: Holder>(admin: &AdminArgs, holder: &H, all: bool) -> anyhow::Result<()> {
    let (base, mut listed) = (holder.path(), Vec::new());
    for row in rows(H::LEVEL) {
        let value = if row.endpoint.path.contains(KEY_IN_PATH) {
            let mut value = Map::new();
            for name in admin.get::<Vec<String>>(&format!("{base}/subscriptions")).await? {
                value.insert(name.clone(), row.read(admin, &base, Some(&name), false).await?);
            }
            value.retain(|_, value| !value.is_null());
            if value.is_empty() { Value::Null } else { value.into() }
        } else {
            row.read(admin, &base, None, false).await?
        };
        let value = if value == row.endpoint.unset { Value::Null } else { value };
        if all || !value.is_null() {
            listed.push((row, value));
        }
    }
    if admin.json {
        return output::json(&listed.into_iter().map(|(row, value)| (row.name, value)).collect::<Map<_, _>>());
    }
    let line = |(row, value): &(Row, Value)| [row.name.clone(), row.policy.summary.to_owned(), show(value)];
    match all {
        true => table(["POLICY", "MEANING", "VALUE"], listed.iter().map(line)),
        false => table(["POLICY", "VALUE"], listed.iter().map(line).map(|[name, _, value]| [name, value])),
    }
}
