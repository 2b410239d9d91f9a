//! `geminga subscriptions`.

use std::time::Duration;

use geminga_model::{Invalid, TopicName, check_subscription};
use http::{Method, StatusCode};
use serde_json::{Value, json};

use super::api::{advise, encode, has_status, topic_path};
use super::{peek, stats, topics, why};
use crate::commands::status::AdminArgs;
use crate::values;

const ONE_PARTITION: &str = "the first is TOPIC-partition-0";

/// List, create, inspect, move and delete a topic's subscriptions
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  geminga subscriptions list acme/shop/orders --admin-url http://broker-a1:8080")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    admin: AdminArgs,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// List a topic's subscriptions, with their backlogs
    #[command(after_help = "Example:\n  geminga subscriptions list orders")]
    List(topics::Name),
    /// Create a subscription, which keeps the messages that are sent from now on
    #[command(after_help = "Example:\n  geminga subscriptions create orders billing --earliest")]
    Create {
        #[command(flatten)]
        target: Target,
        /// Start at the oldest stored message instead
        #[arg(long)]
        earliest: bool,
    },
    /// Show a subscription's backlog and its consumers
    #[command(after_help = "Example:\n  geminga subscriptions stats orders billing")]
    Stats(Target),
    /// Say why a subscription is not moving, and who holds its first hole
    #[command(after_help = "Example:\n  geminga subscriptions why orders billing")]
    Why(Target),
    /// Show the start of a backlog, and acknowledge nothing
    #[command(after_help = "Example:\n  geminga subscriptions peek orders billing --count 10")]
    Peek {
        #[command(flatten)]
        target: Target,
        /// How many entries, of each partition; a batch is one entry
        #[arg(long, value_name = "N", default_value_t = 1)]
        #[arg(value_parser = clap::value_parser!(u16).range(1..=peek::MAX_ENTRIES))]
        count: u16,
    },
    /// Acknowledge the start of a backlog, or all of it
    #[command(after_help = "Example:\n  geminga subscriptions skip orders billing --count 1")]
    Skip {
        #[command(flatten)]
        target: Target,
        /// How many entries; a batch is one entry
        #[arg(long, value_name = "N", required_unless_present = "all", conflicts_with = "all")]
        count: Option<u32>,
        /// The whole backlog
        #[arg(long)]
        all: bool,
    },
    /// Move a subscription back or forward; its consumers connect again
    #[command(after_help = "Examples:
  geminga subscriptions reset orders billing --to earliest
  geminga subscriptions reset orders billing --to 2h")]
    Reset {
        #[command(flatten)]
        target: Target,
        /// What comes next: earliest, latest, an id (LEDGER:ENTRY), a time (2030-01-31T09:00:00Z), or an age (2h)
        #[arg(long, value_name = "POSITION", value_parser = position)]
        to: Position,
    },
    /// Acknowledge the messages that are older than an age
    #[command(after_help = "Example:\n  geminga subscriptions expire orders billing --older-than 7d")]
    Expire {
        #[command(flatten)]
        target: Target,
        /// The age, rounded up to a second
        #[arg(long, value_name = "DURATION", value_parser = values::duration)]
        older_than: Duration,
    },
    /// Delete a subscription, and so its backlog
    #[command(after_help = "Example:\n  geminga subscriptions delete orders billing")]
    Delete {
        #[command(flatten)]
        target: Target,
        /// Even if it has consumers; they are disconnected
        #[arg(long)]
        force: bool,
    },
}

#[derive(Debug, clap::Args)]
struct Target {
    /// A full name, TENANT/NAMESPACE/TOPIC, or a name in public/default
    topic: TopicName,
    /// The subscription's name
    #[arg(value_parser = name)]
    subscription: String,
}

impl Target {
    fn path(&self, rest: &str) -> String {
        format!("{}{rest}", path(&self.topic, &self.subscription))
    }
}

/// The server decodes a subscription's name twice, as Pulsar does.
pub(super) fn path(topic: &TopicName, subscription: &str) -> String {
    format!("{}/subscription/{}", topic_path(topic), encode(&encode(subscription)))
}

fn name(text: &str) -> Result<String, Invalid> {
    check_subscription(text).map(|()| text.to_owned())
}

#[derive(Clone, Copy, Debug)]
enum Position {
    /// The first message that was published then or later, in milliseconds since 1970.
    Time(i64),
    Id(i64, i64),
}

fn position(text: &str) -> Result<Position, String> {
    let id = || {
        let (ledger, entry) = text.split_once(':')?;
        Some((ledger.parse::<i64>().ok()?, entry.parse::<i64>().ok()?)).filter(|id| id.0 >= 0 && id.1 >= 0)
    };
    let time = || i64::try_from(values::past_time_ms(text).ok()?).ok();
    let position = match text {
        "earliest" => Some(Position::Time(0)),
        "latest" => Some(Position::Time(i64::MAX)),
        // This would be read as an age, and so skip the whole backlog.
        "0" => None,
        _ => id().map(|(ledger, entry)| Position::Id(ledger, entry)).or_else(|| time().map(Position::Time)),
    };
    position.ok_or_else(|| {
        "write earliest, latest, LEDGER:ENTRY, a UTC time such as 2030-01-31T09:00:00Z, or an age such as 2h".to_owned()
    })
}

pub async fn run(Args { action, admin }: Args) -> anyhow::Result<()> {
    let (target, verb) = match action {
        Action::List(topics::Name { topic }) => return stats::of_subscriptions(&admin, &topic).await,
        Action::Stats(it) => return stats::of_subscription(&admin, &it.topic, &it.subscription).await,
        Action::Why(target) => return why::run(&admin, &target.path("/why")).await,
        Action::Peek { target, count } => return peek::run(&admin, &target.topic, &target.subscription, count).await,
        Action::Create { target, earliest } => {
            // The server would create a topic whose name is misspelt.
            admin.partition_count(&target.topic).await?;
            let start = if earliest { json!({"ledgerId": -1, "entryId": -1}) } else { Value::Null };
            let remedy = advise(StatusCode::CONFLICT, "to move it, use `geminga subscriptions reset`");
            admin.call(Method::PUT, &target.path(""), start).await.map_err(remedy)?;
            (target, "Created")
        }
        Action::Skip { target, count, .. } => {
            let path = target.path(&count.map_or("/skip_all".to_owned(), |count| format!("/skip/{count}")));
            admin.act(Method::POST, &path).await.map_err(advise(StatusCode::METHOD_NOT_ALLOWED, ONE_PARTITION))?;
            (target, "Skipped messages of")
        }
        Action::Reset { target, to } => {
            let (path, body) = match to {
                Position::Time(ms) => (target.path(&format!("/resetcursor/{ms}")), Value::Null),
                Position::Id(ledger, entry) => {
                    (target.path("/resetcursor"), json!({"ledgerId": ledger, "entryId": entry}))
                }
            };
            admin
                .call(Method::POST, &path, body)
                .await
                .map_err(advise(StatusCode::METHOD_NOT_ALLOWED, ONE_PARTITION))?;
            (target, "Moved")
        }
        Action::Expire { target, older_than } => {
            let seconds = older_than.as_nanos().div_ceil(1_000_000_000);
            match admin.act(Method::POST, &target.path(&format!("/expireMessages/{seconds}"))).await {
                Err(error) if has_status(&error, StatusCode::CONFLICT) => (target, "There is no backlog in"),
                outcome => outcome.map(|()| (target, "Expired the older messages of"))?,
            }
        }
        Action::Delete { target, force } => {
            let remedy = advise(StatusCode::PRECONDITION_FAILED, "stop its consumers, or add --force");
            admin.act(Method::DELETE, &target.path(&format!("?force={force}"))).await.map_err(remedy)?;
            (target, "Deleted")
        }
    };
    admin.done(format!("{verb} subscription {} on {}.", target.subscription, target.topic))
}
