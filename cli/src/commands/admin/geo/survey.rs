//! Asks namespaces and topics what other regions lack. Serialised, this is `geo status --json`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use geminga_admin::stats::TopicStats;
use geminga_model::{NamespaceName, TopicName};
use http::StatusCode;
use serde::{Deserialize, Serialize};

use crate::commands::admin::api::{has_status, namespace_path, topic_path};
use crate::commands::status::AdminArgs;

const CONCURRENT_REQUESTS: usize = 16;

#[derive(Debug, Default, Serialize)]
pub struct Survey {
    /// Whether everything answered, and no linked region lacks a message, an acknowledgement or metadata.
    in_step: bool,
    pub remotes: Vec<Remote>,
    /// The furthest behind come first.
    pub topics: Vec<TopicLink>,
    pub metadata: Vec<MetadataLink>,
    pub unreplicated_subscriptions: Vec<LocalSubscription>,
    pub topics_without_a_copy: u64,
    pub unanswered: Vec<Unanswered>,
}

/// The sums for one region.
#[derive(Debug, Default, Serialize)]
pub struct Remote {
    pub remote: String,
    pub topics: u64,
    pub entries: u64,
    pub bytes: u64,
    pub age_seconds: u64,
    pub acks: u64,
    pub dropped: u64,
    pub topics_with_problems: u64,
    pub namespaces_not_in_step: u64,
}

/// What one region lacks of one topic or partition.
#[derive(Debug, Serialize)]
pub struct TopicLink {
    pub topic: String,
    pub remote: String,
    connected: bool,
    pub entries: u64,
    pub bytes: u64,
    pub age_seconds: u64,
    /// By subscription, the entries that would be delivered again.
    unsent_acks: BTreeMap<String, u64>,
    /// Entries that a TTL or a backlog quota has dropped unsent, since the topic was loaded.
    dropped: u64,
    pub problem: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MetadataLink {
    #[serde(default)]
    pub namespace: String,
    pub remote: String,
    pub in_step: bool,
    pub pending: u64,
    pub problem: Option<String>,
    pub kept: Vec<String>,
}

/// A durable subscription of a linked topic, whose progress stays here.
#[derive(Debug, Serialize)]
pub struct LocalSubscription {
    pub topic: String,
    pub subscription: String,
    pub backlog: u64,
}

#[derive(Debug, Serialize)]
pub struct Unanswered {
    pub name: String,
    pub cause: String,
}

impl TopicLink {
    pub fn acks(&self) -> u64 {
        self.unsent_acks.values().sum()
    }

    pub fn is_behind(&self) -> bool {
        self.entries > 0 || self.acks() > 0 || self.problem.is_some()
    }
}

impl Survey {
    /// Of one namespace, or of all.
    pub async fn take(admin: &AdminArgs, only: Option<NamespaceName>) -> anyhow::Result<Self> {
        let (mut survey, mut topics) = (Self::default(), Vec::new());
        let namespaces = match only.clone() {
            Some(namespace) => vec![namespace],
            None => all_namespaces(admin).await?,
        };
        let asking = stream::iter(namespaces).map(async |name| (ask_namespace(admin, &name).await, name));
        let mut answers = asking.buffered(CONCURRENT_REQUESTS);
        while let Some((answer, name)) = answers.next().await {
            match answer {
                Ok(contents) => {
                    let links = contents.links.into_iter();
                    survey.metadata.extend(links.map(|link| MetadataLink { namespace: name.to_string(), ..link }));
                    match contents.sends_messages {
                        true => topics.extend(contents.topics),
                        false => survey.topics_without_a_copy += contents.topics.len() as u64,
                    }
                }
                Err(error) if only.is_some() => return Err(error),
                Err(error) => survey.note_failure(name.to_string(), &error),
            }
        }
        let ask = async |name: TopicName| (ask_topic(admin, &name).await, name.to_string());
        let mut answers = stream::iter(topics).map(ask).buffered(CONCURRENT_REQUESTS);
        while let Some((answer, topic)) = answers.next().await {
            match answer {
                Ok(stats) => survey.add(&topic, stats),
                Err(error) => survey.note_failure(topic, &error),
            }
        }
        survey.sum_up();
        Ok(survey)
    }

    /// What has been deleted since it was listed cannot be stranded.
    fn note_failure(&mut self, name: String, error: &anyhow::Error) {
        if !has_status(error, StatusCode::NOT_FOUND) {
            self.unanswered.push(Unanswered { name, cause: format!("{error:#}") });
        }
    }

    fn add(&mut self, topic: &str, stats: TopicStats) {
        if stats.replication.is_empty() {
            self.topics_without_a_copy += 1;
            return;
        }
        self.topics.extend(stats.replication.into_iter().map(|(remote, link)| TopicLink {
            topic: topic.to_owned(),
            remote,
            connected: link.connected,
            entries: link.replication_backlog,
            bytes: link.replication_backlog_bytes,
            age_seconds: link.replication_delay_in_seconds,
            unsent_acks: link.unsent_acks,
            dropped: link.msg_expired_count,
            problem: link.problem,
        }));
        let local =
            stats.subscriptions.into_iter().filter(|(_, it)| it.is_durable && !it.is_replicated && !it.is_dormant);
        self.unreplicated_subscriptions.extend(local.map(|(subscription, it)| LocalSubscription {
            topic: topic.to_owned(),
            subscription,
            backlog: it.msg_backlog,
        }));
    }

    fn sum_up(&mut self) {
        let mut sums = BTreeMap::<String, Remote>::new();
        for link in &self.topics {
            let sum = sums.entry(link.remote.clone()).or_default();
            sum.topics += 1;
            sum.entries += link.entries;
            sum.bytes += link.bytes;
            sum.age_seconds = sum.age_seconds.max(link.age_seconds);
            sum.acks += link.acks();
            sum.dropped += link.dropped;
            sum.topics_with_problems += u64::from(link.problem.is_some());
        }
        for link in &self.metadata {
            sums.entry(link.remote.clone()).or_default().namespaces_not_in_step += u64::from(!link.in_step);
        }
        self.remotes = sums.into_iter().map(|(remote, sum)| Remote { remote, ..sum }).collect();
        self.topics.sort_by_key(|link| Reverse((link.problem.is_some(), link.age_seconds, link.entries, link.acks())));
        self.in_step = self.unanswered.is_empty()
            && !self.topics.iter().any(TopicLink::is_behind)
            && self.metadata.iter().all(|link| link.in_step);
    }
}

async fn all_namespaces(admin: &AdminArgs) -> anyhow::Result<Vec<NamespaceName>> {
    let tenants = stream::iter(admin.get::<Vec<String>>("/admin/v2/tenants").await?);
    let lists = tenants.map(async |tenant| admin.get::<Vec<String>>(&format!("/admin/v2/namespaces/{tenant}")).await);
    let names = lists.buffered(CONCURRENT_REQUESTS).try_concat().await?;
    Ok(names.iter().map(|name| name.parse()).collect::<Result<_, _>>()?)
}

struct Contents {
    links: Vec<MetadataLink>,
    /// The persistent ones, with each partition by itself.
    topics: Vec<TopicName>,
    sends_messages: bool,
}

async fn ask_namespace(admin: &AdminArgs, name: &NamespaceName) -> anyhow::Result<Contents> {
    #[derive(Deserialize)]
    struct Metadata {
        links: Vec<MetadataLink>,
    }
    let topics: Vec<String> = admin.get(&format!("/admin/v2/persistent/{name}")).await?;
    let Metadata { links } = admin.get(&format!("/admin/geminga/v1/geo/metadata/{name}")).await?;
    let sends_messages = admin.get(&format!("{}/replicateMessages", namespace_path(name))).await?;
    Ok(Contents { links, topics: topics.iter().map(|it| it.parse()).collect::<Result<_, _>>()?, sends_messages })
}

/// Its statistics, without the regions that it only hears from: those have no backlog, and none of its messages.
async fn ask_topic(admin: &AdminArgs, name: &TopicName) -> anyhow::Result<TopicStats> {
    let mut stats: TopicStats = admin.get(&format!("{}/stats", topic_path(name))).await?;
    if !stats.replication.is_empty() {
        let whole = name.as_partition().map_or_else(|| name.clone(), |(whole, _)| whole);
        let listed: Vec<String> = match admin.get(&format!("{}/replication?applied=true", topic_path(&whole))).await {
            // A partition can be here before its partitioned topic is.
            Err(error) if has_status(&error, StatusCode::NOT_FOUND) => {
                admin.get(&format!("{}/replication", namespace_path(name.namespace()))).await?
            }
            listed => listed?,
        };
        stats.replication.retain(|remote, _| listed.contains(remote));
    }
    Ok(stats)
}
