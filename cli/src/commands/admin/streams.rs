//! `geminga streams`.

use std::fmt::{self, Display};
use std::str::FromStr;

use bytesize::ByteSize;
use geminga_broker::stream_reports::{GroupReport, GroupRow, Overview, STREAMS_PATH, TopicReport, TopicRow};
use geminga_model::{Invalid, NamespaceName};
use http::{Method, StatusCode};
use serde_json::{Map, Value, json};

use super::api::{advise, encode, has_status, table};
use crate::commands::status::{AdminArgs, plain};
use crate::output;

/// List, create, inspect, change and delete stream topics, which Kafka clients use, and see how far their groups lag
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  geminga streams list acme/shop --admin-url http://broker-a1:8080")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    admin: AdminArgs,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// List a namespace's stream topics
    #[command(after_help = "Example:\n  geminga streams list acme/shop")]
    List(Namespace),
    /// Create a stream topic
    #[command(after_help = "Example:\n  geminga streams create acme/shop/clicks --partitions 12 geminga.wal=bookies")]
    Create {
        #[command(flatten)]
        name: Topic,
        /// How many partitions it has
        #[arg(long, value_name = "N", default_value_t = 1)]
        partitions: u32,
        /// Settings, under Kafka's names
        #[arg(value_name = "SETTING=VALUE", value_parser = setting)]
        settings: Vec<(String, String)>,
    },
    /// Show a stream topic's settings, and each partition's offsets and size
    #[command(after_help = "Example:\n  geminga streams show acme/shop/clicks --json")]
    Show(Topic),
    /// Change a stream topic's settings, or add partitions
    #[command(after_help = "Examples:
  geminga streams set acme/shop/clicks retention.ms=86400000 --reset geminga.wal
  geminga streams set acme/shop/clicks --partitions 24")]
    Set {
        #[command(flatten)]
        name: Topic,
        /// Settings, under Kafka's names; the others stay as they are
        #[arg(value_name = "SETTING=VALUE", value_parser = setting, required_unless_present_any = ["partitions", "reset"])]
        settings: Vec<(String, String)>,
        /// Give a setting its default again
        #[arg(long, value_name = "SETTING")]
        reset: Vec<String>,
        /// Raise the number of partitions to this; keys then map to other partitions
        #[arg(long, value_name = "N")]
        partitions: Option<u32>,
    },
    /// Delete a stream topic with its records, even while it is in use
    #[command(after_help = "Example:\n  geminga streams delete acme/shop/clicks")]
    Delete(Topic),
    /// List a namespace's consumer groups, with their lags
    #[command(after_help = "Example:\n  geminga streams groups acme/shop --topic clicks")]
    Groups {
        #[command(flatten)]
        of: Namespace,
        /// Only those with offsets on this topic of the namespace, and their lag on it
        #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
        topic: Option<String>,
    },
    /// Show a group's members, and its lag on each partition
    #[command(after_help = "Example:\n  geminga streams group acme/shop/billing")]
    Group(Group),
    /// Delete a group that has no members, with its offsets
    #[command(after_help = "Example:\n  geminga streams delete-group acme/shop/billing")]
    DeleteGroup(Group),
}

#[derive(Debug, clap::Args)]
struct Namespace {
    /// Written TENANT/NAMESPACE
    #[arg(default_value = "public/default")]
    namespace: NamespaceName,
}

#[derive(Debug, clap::Args)]
struct Topic {
    /// TENANT/NAMESPACE/TOPIC, or a name in public/default
    topic: Name,
}

#[derive(Debug, clap::Args)]
struct Group {
    /// TENANT/NAMESPACE/GROUP, or a name without a slash in public/default
    group: Name,
}

/// Of a topic or a group.
#[derive(Clone, Debug)]
struct Name(NamespaceName, String);

impl FromStr for Name {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.splitn(3, '/').collect::<Vec<_>>()[..] {
            [name] if !name.is_empty() => Ok(Self("public/default".parse()?, name.into())),
            [tenant, local, name] if !name.is_empty() => Ok(Self(NamespaceName::new(tenant, local)?, name.into())),
            _ => Err(Invalid("write TENANT/NAMESPACE/NAME, or a name in public/default".into())),
        }
    }
}

impl Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.0, self.1)
    }
}

impl Name {
    fn path(&self, kind: &str) -> String {
        format!("{STREAMS_PATH}/{}/{kind}/{}", self.0, encode(&self.1))
    }
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()));
    pair.ok_or("write SETTING=VALUE, such as retention.ms=86400000")
}

fn body(partitions: Option<u32>, settings: Vec<(String, String)>, reset: Vec<String>) -> Value {
    let set = settings.into_iter().map(|(name, value)| (name, Value::from(value)));
    let settings: Map<_, _> = reset.into_iter().map(|name| (name, Value::Null)).chain(set).collect();
    json!({ "partitions": partitions, "settings": settings })
}

pub async fn run(Args { action, admin }: Args) -> anyhow::Result<()> {
    match action {
        Action::List(Namespace { namespace }) => {
            let topics: Vec<TopicRow> = admin.get(&format!("{STREAMS_PATH}/{namespace}/topics")).await?;
            admin.show(&topics, TOPIC_HEADING, topics.iter().map(topic_row))
        }
        Action::Create { name: Topic { topic }, partitions, settings } => {
            admin.call(Method::PUT, &topic.path("topics"), body(Some(partitions), settings, Vec::new())).await?;
            admin.done(format!("Created {topic}."))
        }
        Action::Show(Topic { topic }) => {
            let report: TopicReport = admin.get(&topic.path("topics")).await?;
            if admin.json { output::json(&report) } else { show_topic(&report) }
        }
        Action::Set { name: Topic { topic }, settings, reset, partitions } => {
            admin.call(Method::POST, &topic.path("topics"), body(partitions, settings, reset)).await?;
            admin.done(format!("Changed {topic}."))
        }
        Action::Delete(Topic { topic }) => {
            admin.act(Method::DELETE, &topic.path("topics")).await?;
            admin.done(format!("Deleted {topic}."))
        }
        Action::Groups { of: Namespace { namespace }, topic } => {
            let of_topic = topic.map(|name| format!("topics/{}/", encode(&name))).unwrap_or_default();
            let groups: Vec<GroupRow> = admin.get(&format!("{STREAMS_PATH}/{namespace}/{of_topic}groups")).await?;
            admin.show(&groups, GROUP_HEADING, groups.iter().map(group_row))
        }
        Action::Group(Group { group }) => {
            let report: GroupReport = admin.get(&group.path("groups")).await?;
            if admin.json { output::json(&report) } else { show_group(&report) }
        }
        Action::DeleteGroup(Group { group }) => {
            let remedy = advise(StatusCode::CONFLICT, "stop its consumers first");
            admin.act(Method::DELETE, &group.path("groups")).await.map_err(remedy)?;
            admin.done(format!("Deleted the group {group}."))
        }
    }
}

const TOPIC_HEADING: [&str; 5] = ["TOPIC", "PARTITIONS", "WAL", "RECORDS", "SIZE"];
const GROUP_HEADING: [&str; 5] = ["GROUP", "STATE", "MEMBERS", "LAG", "TOPICS"];

fn topic_row(TopicRow { name, wal, holdings: it }: &TopicRow) -> [String; 5] {
    [name.clone(), it.partitions.to_string(), wal.clone(), it.records.to_string(), ByteSize(it.bytes).to_string()]
}

fn group_row(it: &GroupRow) -> [String; 5] {
    let topics = it.topics.keys().cloned().collect::<Vec<_>>().join(", ");
    [it.name.clone(), it.state.clone(), it.member_count.to_string(), it.lag.to_string(), topics]
}

/// One after another, which is left out if it is empty.
fn next_table<const N: usize>(
    heading: [&str; N],
    rows: impl ExactSizeIterator<Item = [String; N]>,
) -> anyhow::Result<()> {
    if rows.len() == 0 { Ok(()) } else { output::line("").and_then(|()| table(heading, rows)) }
}

fn show_topic(report: &TopicReport) -> anyhow::Result<()> {
    table(TOPIC_HEADING, [topic_row(&report.row)])?;
    let settings = report
        .settings
        .iter()
        .map(|(name, it)| [name.clone(), format!("{}{}", it.value, if it.is_default { " (default)" } else { "" })]);
    next_table(["SETTING", "VALUE"], settings)?;
    let partitions = report.offsets.iter().map(|it| {
        let [start, end, in_wal] = [it.start_offset, it.end_offset, it.wal_records].map(|it| it.to_string());
        [it.partition.to_string(), start, end, in_wal, ByteSize(it.bytes).to_string()]
    });
    next_table(["PARTITION", "START", "END", "IN WAL", "SIZE"], partitions)
}

fn show_group(report: &GroupReport) -> anyhow::Result<()> {
    table(GROUP_HEADING, [group_row(&report.row)])?;
    let members = report
        .members
        .iter()
        .map(|it| [it.id.clone(), it.client_id.clone(), it.host.clone(), it.partitions.to_string()]);
    next_table(["MEMBER", "CLIENT", "HOST", "PARTITIONS"], members)?;
    let offsets = report.offsets.iter().map(|it| {
        let figures = [it.offset, Some(it.end_offset), it.lag];
        let [offset, end, lag] = figures.map(|it| it.map_or("-".into(), |it| it.to_string()));
        [it.topic.clone(), it.partition.to_string(), offset, end, lag, it.member.clone().unwrap_or_default()]
    });
    next_table(["TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "MEMBER"], offsets)
}

/// For `geminga status`, which goes on without it. A broker without an object store, or of an older release, has none.
pub async fn overview(admin: &AdminArgs) -> Option<Overview> {
    let answer = admin.get(STREAMS_PATH).await.inspect_err(|error| {
        if !has_status(error, StatusCode::PRECONDITION_FAILED) && !has_status(error, StatusCode::NOT_IMPLEMENTED) {
            output::note(format_args!("warning: stream topics are left out: {}", plain(&error.to_string())));
        }
    });
    answer.ok()
}

pub fn show_overview(Overview { topics, holdings: it, lagging }: &Overview) -> anyhow::Result<()> {
    output::line(format_args!(
        "\n{topics} stream topics, with {} partitions: {} records of {}, {} of them still in the WAL.",
        it.partitions,
        it.records,
        ByteSize(it.bytes),
        it.wal_records
    ))?;
    let Some(lagging) = lagging else { return output::line("Their groups' lags could not be read in time.") };
    let rows = lagging.iter().map(|it| [it.namespace.clone(), it.group.clone(), it.topic.clone(), it.lag.to_string()]);
    next_table(["NAMESPACE", "GROUP", "TOPIC", "LAG"], rows)
}
