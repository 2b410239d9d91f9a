//! `geminga topics`.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::bail;
use geminga_admin::stats::{CompactionStatus, Progress};
use geminga_model::{NamespaceName, TopicName};
use http::{Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::api::{advise, topic_parts, topic_path};
use super::{policies, stats};
use crate::commands::status::{AdminArgs, plain};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// List, create, inspect, maintain and delete topics, and change their policies
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  geminga topics list acme/shop --admin-url http://broker-a1:8080")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    admin: AdminArgs,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// List a namespace's topics, a partitioned one as one
    #[command(after_help = "Example:\n  geminga topics list acme/shop")]
    List {
        /// Written TENANT/NAMESPACE
        #[arg(default_value = "public/default")]
        namespace: NamespaceName,
    },
    /// Create a topic
    #[command(after_help = "Example:\n  geminga topics create acme/shop/orders --partitions 4")]
    Create {
        #[command(flatten)]
        name: Name,
        /// Make it a partitioned topic, of so many partitions
        #[arg(long, value_name = "N")]
        partitions: Option<u32>,
    },
    /// Show a topic's rates, sizes, producers and subscriptions
    #[command(after_help = "Example:\n  geminga topics stats acme/shop/orders --json")]
    Stats(Name),
    /// Show how many partitions a topic has, or add some
    #[command(after_help = "Example:\n  geminga topics partitions acme/shop/orders --set 8")]
    Partitions {
        #[command(flatten)]
        name: Name,
        /// Raise the number to this; keys then map to other partitions
        #[arg(long, value_name = "N")]
        set: Option<u32>,
    },
    /// Show the broker that serves a topic, or each of its partitions
    #[command(after_help = "Example:\n  geminga topics lookup acme/shop/orders")]
    Lookup(Name),
    /// Close a topic; its clients connect again
    #[command(after_help = "Example:\n  geminga topics unload acme/shop/orders")]
    Unload(Name),
    /// Make a topic refuse new messages, for ever
    #[command(after_help = "Example:\n  geminga topics terminate acme/shop/orders")]
    Terminate(Name),
    /// Compact a topic by key
    #[command(after_help = "Example:\n  geminga topics compact acme/shop/prices --wait")]
    Compact {
        #[command(flatten)]
        name: Name,
        /// Return when it has finished, and fail if it did
        #[arg(long)]
        wait: bool,
    },
    /// Move all that a topic holds now from bookies to the object store
    #[command(after_help = "Example:\n  geminga topics offload acme/shop/orders --wait")]
    Offload {
        #[command(flatten)]
        name: Name,
        /// Return when it has finished, and fail if an attempt does
        #[arg(long)]
        wait: bool,
    },
    /// Delete a topic, with its messages and subscriptions
    #[command(after_help = "Example:\n  geminga topics delete acme/shop/orders")]
    Delete {
        #[command(flatten)]
        name: Name,
        /// Even if it is in use; its clients are disconnected
        #[arg(long)]
        force: bool,
    },
    /// Show and change a topic's policies
    #[command(subcommand, after_help = "Example:\n  geminga topics policy list acme/shop/orders --all")]
    Policy(policies::Action<TopicName>),
}

#[derive(Debug, clap::Args)]
pub(super) struct Name {
    /// A full name, TENANT/NAMESPACE/TOPIC, or a name in public/default
    pub topic: TopicName,
}

pub async fn run(Args { action, admin }: Args) -> anyhow::Result<()> {
    match action {
        Action::List { namespace } => list(&admin, &namespace).await,
        Action::Create { name: Name { topic }, partitions } => {
            let path = topic_path(&topic) + if partitions.is_some() { "/partitions" } else { "" };
            admin.call(Method::PUT, &path, json!(partitions)).await?;
            admin.done(format!("Created {topic}."))
        }
        Action::Stats(Name { topic }) => stats::of_topic(&admin, &topic).await,
        Action::Partitions { name: Name { topic }, set: None } => {
            let partitions = admin.partition_count(&topic).await?;
            admin.show(&json!({ "partitions": partitions }), HEADING, [row(&topic.to_string(), partitions)])
        }
        Action::Partitions { name: Name { topic }, set: Some(count) } => {
            admin
                .call(Method::POST, &format!("{}/partitions", topic_path(&topic)), count.into())
                .await
                .map_err(advise(StatusCode::CONFLICT, "only a topic that was created with --partitions can get more"))
                .map_err(advise(StatusCode::UNPROCESSABLE_ENTITY, "partitions can only be added"))?;
            admin.done(format!("{topic} has {count} partitions."))
        }
        Action::Lookup(Name { topic }) => lookup(&admin, &topic).await,
        Action::Unload(Name { topic }) => {
            admin.act(Method::PUT, &format!("{}/unload", topic_path(&topic))).await?;
            admin.done(format!("Unloaded {topic}."))
        }
        Action::Terminate(Name { topic }) => {
            admin.act(Method::POST, &whole(&admin, &topic, "/terminate").await?).await?;
            admin.done(format!("Terminated {topic}."))
        }
        Action::Compact { name: Name { topic }, wait } => compact(&admin, &topic, wait).await,
        Action::Offload { name: Name { topic }, wait } => offload(&admin, &topic, wait).await,
        Action::Delete { name: Name { topic }, force } => {
            let path = format!("{}?force={force}", whole(&admin, &topic, "").await?);
            let remedy = advise(StatusCode::PRECONDITION_FAILED, "add --force to delete it all the same");
            admin.act(Method::DELETE, &path).await.map_err(remedy)?;
            admin.done(format!("Deleted {topic}."))
        }
        Action::Policy(action) => policies::run(&admin, action).await,
    }
}

/// The path of a route that has a twin for partitioned topics.
async fn whole(admin: &AdminArgs, topic: &TopicName, route: &str) -> anyhow::Result<String> {
    let twin = if admin.partition_count(topic).await? > 0 { "/partitions" } else { "" };
    Ok(format!("{}{route}{twin}", topic_path(topic)))
}

const HEADING: [&str; 2] = ["TOPIC", "PARTITIONS"];

fn row(topic: &str, partitions: u32) -> [String; 2] {
    [topic.to_owned(), if partitions == 0 { "none".to_owned() } else { partitions.to_string() }]
}

async fn list(admin: &AdminArgs, namespace: &NamespaceName) -> anyhow::Result<()> {
    let mut topics = BTreeMap::new();
    for domain in ["persistent", "non-persistent"] {
        let path = format!("/admin/v2/{domain}/{namespace}");
        for name in admin.get::<Vec<String>>(&format!("{path}/partitioned")).await? {
            let partitions = admin.partition_count(&name.parse()?).await?;
            topics.insert(name, partitions);
        }
        for name in admin.get::<Vec<String>>(&path).await? {
            let whole = name.parse::<TopicName>()?.as_partition();
            if whole.is_none_or(|(whole, _)| !topics.contains_key(&whole.to_string())) {
                topics.insert(name, 0);
            }
        }
    }
    let document: Value = topics.iter().map(|(topic, count)| json!({"topic": topic, "partitions": count})).collect();
    admin.show(&document, HEADING, topics.iter().map(|(topic, count)| row(topic, *count)))
}

async fn lookup(admin: &AdminArgs, topic: &TopicName) -> anyhow::Result<()> {
    #[derive(Serialize, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Owner {
        #[serde(default)]
        topic: String,
        broker_url: String,
        http_url: String,
        #[serde(default, skip_serializing_if = "String::is_empty")]
        broker_url_tls: String,
        #[serde(default, skip_serializing_if = "String::is_empty")]
        http_url_tls: String,
    }
    let mut owners = Vec::new();
    for part in admin.parts(topic).await? {
        let owner = admin.get(&format!("/lookup/v2/topic/{}", topic_parts(&part))).await?;
        owners.push(Owner { topic: part.to_string(), ..owner });
    }
    let either = |plain: &String, tls: &String| if tls.is_empty() { plain } else { tls }.clone();
    let row = |it: &Owner| {
        [it.topic.clone(), either(&it.broker_url, &it.broker_url_tls), either(&it.http_url, &it.http_url_tls)]
    };
    let rows = owners.iter().map(row);
    admin.show(&owners, ["TOPIC", "SERVICE URL", "ADMIN URL"], rows)
}

async fn compact(admin: &AdminArgs, topic: &TopicName, wait: bool) -> anyhow::Result<()> {
    let path = |topic: &TopicName| format!("{}/compaction", topic_path(topic));
    admin.act(Method::PUT, &path(topic)).await.map_err(advise(StatusCode::CONFLICT, "let that one finish"))?;
    if !wait {
        return admin.done(format!("Started to compact {topic}."));
    }
    finish(admin, topic, "compaction").await?;
    admin.done(format!("Compacted {topic}."))
}

async fn offload(admin: &AdminArgs, topic: &TopicName, wait: bool) -> anyhow::Result<()> {
    let latest = json!({"ledgerId": i64::MAX, "entryId": i64::MAX});
    for part in admin.parts(topic).await? {
        admin.call(Method::PUT, &format!("{}/offload", topic_path(&part)), latest.clone()).await?;
    }
    if !wait {
        return admin.done(format!("Started to offload {topic}."));
    }
    finish(admin, topic, "offload").await?;
    admin.done(format!("Offloaded {topic}."))
}

/// Waits until the route named `job` tells of success for every partition.
async fn finish(admin: &AdminArgs, topic: &TopicName, job: &str) -> anyhow::Result<()> {
    for part in admin.parts(topic).await? {
        loop {
            let CompactionStatus { status, last_error } = admin.get(&format!("{}/{job}", topic_path(&part))).await?;
            match status {
                Progress::Running => tokio::time::sleep(POLL_INTERVAL).await,
                Progress::Success => break,
                Progress::NotRun => bail!("{} was unloaded meanwhile; run this again", plain(&part.to_string())),
                Progress::Error => bail!(plain(&format!("the {job} of {part} failed: {last_error}"))),
            }
        }
    }
    Ok(())
}
