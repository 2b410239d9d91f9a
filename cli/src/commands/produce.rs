//! `geminga produce`: sends messages from the command line or from standard input.

use std::io::IsTerminal;

use anyhow::{Context, ensure};
use bytes::Bytes;
use geminga_model::TopicName;
use geminga_pulsar::client::{Outgoing, ProducerOptions};
use geminga_pulsar::proto::KeyValue;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::connect::{ConnectArgs, explain};
use crate::output;

const MAX_LINE_BYTES: u64 = 64 << 20;
const MAX_BATCH_MESSAGES: u32 = 100;
const MAX_UNANSWERED_MESSAGES: usize = 10_000;

/// Send messages to a topic, and wait until each is stored
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  geminga produce greetings hello world
  tail -f app.log | geminga produce logs --key web-1 --property source=app")]
pub struct Args {
    /// A short name, or persistent://tenant/namespace/topic
    topic: TopicName,
    /// The messages [default: each line of standard input]
    messages: Vec<String>,
    /// The key of every message. Those with one key stay in order, on one partition
    #[arg(long, short)]
    key: Option<String>,
    /// A property of every message; may be repeated
    #[arg(long, short, value_name = "NAME=VALUE", value_parser = property)]
    property: Vec<KeyValue>,
    /// Print the count and the last message's id as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connect: ConnectArgs,
}

fn property(text: &str) -> Result<KeyValue, &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("write NAME=VALUE")?;
    Ok(KeyValue { key: key.to_owned(), value: value.to_owned() })
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let options = ProducerOptions { max_batch_messages: MAX_BATCH_MESSAGES, ..Default::default() };
    let mut producer = args.connect.client()?.producer(&args.topic, options).await.map_err(explain)?;
    if args.messages.is_empty() && std::io::stdin().is_terminal() {
        output::note(format_args!("Each line goes to {}. End with Ctrl-D.", args.topic));
    }
    let (awaited, mut receipts) = mpsc::channel(MAX_UNANSWERED_MESSAGES);
    let (mut stored, mut last_id) = (0u64, None);
    // Bad input ends the sending only, so that the count of what was stored is exact.
    let sending = async {
        let (awaited, mut given, mut input) = (awaited, args.messages.iter(), BufReader::new(tokio::io::stdin()));
        loop {
            let value = match args.messages.is_empty() {
                true => next_line(&mut input).await,
                false => Ok(given.next().map(|message| Bytes::from(message.clone()))),
            };
            let Ok(Some(value)) = value else { return Ok(value.map(drop)) };
            let message =
                Outgoing { value, key: args.key.clone(), properties: args.property.clone(), sequence_id: None };
            awaited.send(producer.send(message).await).await.ok().context("stopped waiting for receipts")?;
        }
    };
    let confirming = async {
        while let Some(receipt) = receipts.recv().await {
            let patience = args.connect.timeout;
            last_id =
                timeout(patience, receipt).await.ok().with_context(|| format!("no receipt came in {patience:?}"))??;
            stored += 1;
        }
        anyhow::Ok(())
    };
    let outcome = tokio::try_join!(sending, confirming);
    let (input, ()) = outcome
        .with_context(|| format!("message {} failed; those before it are stored, and later ones may be", stored + 1))?;
    input.with_context(|| format!("cannot read line {}; those before it are stored", stored + 1))?;
    producer.close().await;

    let last_id = last_id.map(|id| id.to_string());
    match (args.json, stored, &last_id) {
        (true, ..) => {
            output::json(&serde_json::json!({ "topic": args.topic.to_string(), "stored": stored, "last_id": last_id }))
        }
        (false, 1, Some(id)) => output::line(format_args!("Stored 1 message in {}, as {id}", args.topic)),
        (false, ..) => output::line(format_args!("Stored {stored} messages in {}", args.topic)),
    }
}

/// A line's bytes, which need not be text, without its line feed.
async fn next_line(input: &mut (impl AsyncBufRead + Unpin)) -> anyhow::Result<Option<Bytes>> {
    let mut line = Vec::new();
    let bytes = input.take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await?;
    ensure!((bytes as u64) < MAX_LINE_BYTES, "it is longer than {MAX_LINE_BYTES} bytes");
    line.pop_if(|last| *last == b'\n');
    Ok((bytes > 0).then(|| line.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn empty_binary_and_unended_lines_are_all_messages() {
        let (mut input, mut lines) = (&b"a\n\n\xff\r\nlast"[..], Vec::new());
        while let Some(line) = next_line(&mut input).await.unwrap() {
            lines.push(line);
        }
        assert_eq!(lines, [&b"a"[..], b"", b"\xff\r", b"last"]);
    }
}
