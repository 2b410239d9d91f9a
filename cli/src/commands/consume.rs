//! `geminga consume`: prints a topic's messages.

use std::collections::BTreeMap;
use std::io::IsTerminal;

use anyhow::Context;
use geminga_model::{Invalid, TopicName, check_subscription};
use geminga_pulsar::client::{Consumer, ConsumerOptions, Error, Message, MessageId};
use geminga_pulsar::proto::command_subscribe::{InitialPosition, SubType};

use crate::connect::{ConnectArgs, explain};
use crate::output;
use crate::server::StopSignals;

const MAX_QUEUE_MESSAGES: u16 = 1000;

/// Print a topic's messages, one a line, and wait for more
///
/// Without --subscription it only looks: it acknowledges nothing, and leaves nothing on the server.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  geminga consume greetings
  geminga consume greetings --exit-at-end --json
  geminga consume jobs --subscription workers --type shared --count 10")]
pub struct Args {
    /// A short name, or persistent://tenant/namespace/topic
    topic: TopicName,
    /// Go on from where this subscription is, and acknowledge each message once it is printed
    #[arg(long, short, value_name = "NAME", value_parser = subscription)]
    subscription: Option<String>,
    /// How the subscription is shared among its consumers
    #[arg(long = "type", value_name = "TYPE", default_value = "exclusive", requires = "subscription")]
    kind: Kind,
    /// Where to start, unless the subscription exists
    #[arg(long, default_value = "earliest")]
    from: Start,
    /// Stop after this many messages
    #[arg(long, short = 'n', value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Stop after the messages that the topic holds now
    #[arg(long, conflicts_with_all = ["subscription", "from"])]
    exit_at_end: bool,
    /// Print each message as a line of JSON, with its id, key, properties and time
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connect: ConnectArgs,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(super) enum Kind {
    Exclusive,
    Failover,
    Shared,
    KeyShared,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(super) enum Start {
    Earliest,
    Latest,
}

impl From<Kind> for SubType {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Exclusive => Self::Exclusive,
            Kind::Failover => Self::Failover,
            Kind::Shared => Self::Shared,
            Kind::KeyShared => Self::KeyShared,
        }
    }
}

impl From<Start> for InitialPosition {
    fn from(start: Start) -> Self {
        match start {
            Start::Earliest => Self::Earliest,
            Start::Latest => Self::Latest,
        }
    }
}

pub(super) fn subscription(name: &str) -> Result<String, Invalid> {
    check_subscription(name).map(|()| name.to_owned())
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let options = ConsumerOptions {
        subscription: args.subscription.clone(),
        kind: args.kind.into(),
        start: args.from.into(),
        queue_messages: args.count.map_or(MAX_QUEUE_MESSAGES, |count| count.min(MAX_QUEUE_MESSAGES.into()) as u16),
        ..ConsumerOptions::default()
    };
    let mut consumer = args.connect.client()?.consumer(&args.topic, options).await.map_err(explain)?;
    let mut printed = Vec::new();
    let outcome = args.print(&mut consumer, &mut printed).await;
    let acknowledged = consumer.acknowledge(printed).await.context("the last messages printed may come again");
    consumer.close().await;
    outcome.and(acknowledged)
}

impl Args {
    /// Leaves in `printed` what is still to be acknowledged.
    async fn print(&self, consumer: &mut Consumer, printed: &mut Vec<MessageId>) -> anyhow::Result<()> {
        let mut ends = if self.exit_at_end { Some(consumer.last_entries().await?) } else { None };
        let is_terminal = std::io::stdout().is_terminal();
        if is_terminal && ends.is_none() {
            output::note(format_args!("Reading {}. Stop with Ctrl-C.", self.topic));
        }
        let (mut stop, mut left) = (StopSignals::catch()?, self.count.unwrap_or(u64::MAX));
        while left > 0 && ends.as_ref().is_none_or(|ends| !ends.is_empty()) {
            let received = tokio::select! {
                biased;
                _ = stop.next() => break,
                received = consumer.receive() => received,
            };
            let id = match received {
                Ok(message) => {
                    output::bytes(&line(&message, self.json, is_terminal))?;
                    printed.extend(self.subscription.is_some().then_some(message.id));
                    left -= 1;
                    message.id
                }
                Err(error @ Error::Unreadable { id, .. }) => {
                    output::note(format_args!("warning: {error}"));
                    id
                }
                Err(error) => return Err(error.into()),
            };
            if let Some(ends) = ends.as_mut().filter(|_| id.batch.is_none_or(|(index, size)| index + 1 == size)) {
                ends.retain(|end| end.partition != id.partition || *end > id.whole_entry());
            }
            if (!consumer.has_waiting() || printed.len() >= MAX_QUEUE_MESSAGES.into())
                && let Err(cause) = consumer.acknowledge(std::mem::take(printed)).await
            {
                output::note(format_args!("warning: some messages may come again: {cause}"));
            }
        }
        Ok(())
    }
}

/// A pipe gets a value's own bytes. A terminal gets its control characters escaped, so that no message can steer it.
fn line(message: &Message, as_json: bool, is_terminal: bool) -> Vec<u8> {
    let mut line = if as_json {
        let text = std::str::from_utf8(&message.value).ok();
        let hex = text.is_none().then(|| message.value.iter().map(|byte| format!("{byte:02x}")).collect::<String>());
        let properties: BTreeMap<_, _> = message.properties.iter().map(|pair| (&pair.key, &pair.value)).collect();
        let record = serde_json::json!({
            "id": message.id.to_string(),
            "partition": message.id.partition,
            "key": message.key,
            "properties": properties,
            "publish_time_ms": message.publish_time,
            "producer": message.producer_name,
            "redelivery_count": message.redelivery_count,
            "value": text,
            "value_hex": hex,
        });
        record.to_string().into_bytes()
    } else if is_terminal {
        let shown = |c: char| if c.is_control() && c != '\t' { c.escape_default().to_string() } else { c.to_string() };
        String::from_utf8_lossy(&message.value).chars().map(shown).collect::<String>().into_bytes()
    } else {
        message.value.to_vec()
    };
    line.push(b'\n');
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_is_not_text_reaches_a_pipe_and_json_whole_and_a_terminal_harmless() {
        let message = Message {
            id: MessageId::default(),
            value: b"\x1b[2J\xff"[..].into(),
            key: None,
            properties: Vec::new(),
            producer_name: String::new(),
            publish_time: 0,
            redelivery_count: 0,
            subscribed_at: std::time::Instant::now(),
        };
        assert_eq!(line(&message, false, false), b"\x1b[2J\xff\n");
        assert_eq!(line(&message, false, true), "\\u{1b}[2J\u{fffd}\n".as_bytes());
        let json: serde_json::Value = serde_json::from_slice(&line(&message, true, false)).unwrap();
        assert!(json["value"].is_null() && json["value_hex"] == "1b5b324aff");
    }
}
