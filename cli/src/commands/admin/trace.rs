//! `geminga trace`: one message's way, and finding messages.

use geminga_admin::search::{Found, MAX_LIMIT, Page};
use geminga_admin::stats::timestamp;
use geminga_model::TopicName;
use geminga_trace::{Event, Trace};
use serde_json::json;

use super::api::{encode, table, topic_path};
use super::peek::cut;
use crate::commands::status::{AdminArgs, plain};
use crate::{output, values};

/// Show what has happened to a message, or find messages by key or time
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  geminga trace orders 4097:12
  geminga trace orders --key customer-7 --from 2h")]
pub struct Args {
    /// A full name, TENANT/NAMESPACE/TOPIC, or a name in public/default
    topic: TopicName,
    /// The message; leave it out to list messages
    #[arg(value_name = "LEDGER:ENTRY", value_parser = message_id, conflicts_with_all = ["key", "from", "to", "limit"])]
    id: Option<(u64, u64)>,
    /// List only messages with this key
    #[arg(long)]
    key: Option<String>,
    /// List only messages from this time (2030-01-31T09:00:00Z) or age (2h) on
    #[arg(long, value_name = "TIME", value_parser = values::past_time_ms)]
    from: Option<u64>,
    /// List only messages up to this time or age
    #[arg(long, value_name = "TIME", value_parser = values::past_time_ms)]
    to: Option<u64>,
    /// List at most this many
    #[arg(long, value_name = "N", default_value_t = 20)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=i64::from(MAX_LIMIT)))]
    limit: u16,
    #[command(flatten)]
    admin: AdminArgs,
}

/// Clients print a partition and a batch index after the two, and some use commas and brackets.
fn message_id(text: &str) -> Result<(u64, u64), &'static str> {
    let numbers: Result<Vec<i64>, _> = text.trim_matches(['(', ')']).split([':', ',']).map(str::parse).collect();
    match numbers.as_deref() {
        Ok(&[ledger, entry, ref rest @ ..]) if ledger.min(entry) >= 0 && rest.len() <= 2 => {
            Ok((ledger as u64, entry as u64))
        }
        _ => Err("write LEDGER:ENTRY, such as 4097:12"),
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let Args { admin, topic, .. } = &args;
    let Some((ledger, entry)) = args.id else { return list(&args).await };
    let trace: Trace = admin.get(&format!("{}/ledger/{ledger}/entry/{entry}/trace", topic_path(topic))).await?;
    if admin.json {
        output::json(&trace)?;
    } else if !trace.events.is_empty() {
        table(["TIME", "EVENT", "SUBSCRIPTION", "DETAILS"], trace.events.iter().map(row))?;
    }
    let namespace = topic.namespace();
    let notes = [
        (trace.events.is_empty(), format!("{topic} has neither a message {ledger}:{entry} nor a trace of one")),
        (
            !trace.is_on,
            format!("tracing is off: `geminga namespaces policy set {namespace} message-trace enabled=true`"),
        ),
        (trace.dropped > 0, format!("{} events were dropped, and some may have been this message's", trace.dropped)),
        (trace.is_truncated, "the trace is too long to show whole: its oldest events may be missing".into()),
    ];
    notes.iter().filter(|(applies, _)| *applies).for_each(|(_, note)| output::note(plain(note)));
    Ok(())
}

fn row(event: &Event) -> [String; 4] {
    let bookies: Vec<_> = event.bookies.iter().map(|bookie| format!("{} ({})", bookie.name, bookie.zone)).collect();
    let details = [
        event.producer.as_ref().or(event.consumer.as_ref()).cloned(),
        event.address.as_ref().map(|address| format!("at {address}")),
        event.role.as_ref().map(|role| format!("as {role}")),
        event.attempt.map(|attempt| format!("(attempt {attempt})")),
        event.remaining.map(|remaining| format!("({remaining} of the batch left)")),
        event.duration_ms.map(|ms| format!("in {ms:.1} ms")),
        (!bookies.is_empty()).then(|| format!("on {}", bookies.join(", "))),
    ];
    let kind = json!(event.kind).as_str().unwrap_or_default().replace('_', " ");
    let details: Vec<_> = details.into_iter().flatten().collect();
    [timestamp(event.time), kind, event.subscription.clone().unwrap_or_default(), details.join(" ")]
}

async fn list(Args { admin, topic, key, from, to, limit, .. }: &Args) -> anyhow::Result<()> {
    let to = to.unwrap_or(u64::MAX);
    let key = key.as_ref().map(|key| format!("&key={}", encode(key))).unwrap_or_default();
    let path = format!("{}/messages?from={}&to={to}{key}", topic_path(topic), from.unwrap_or(0));
    let mut whole = Page { next: Some(String::new()), ..Page::default() };
    while let (Some(after), room @ 1..) = (&whole.next, usize::from(*limit).saturating_sub(whole.messages.len())) {
        let page: Page = admin.get(&format!("{path}&limit={room}&after={}", encode(after))).await?;
        (whole.scanned, whole.unreadable) = (whole.scanned + page.scanned, whole.unreadable + page.unreadable);
        whole.messages.extend(page.messages);
        whole.next = page.next;
    }
    admin.show(&whole, ["ID", "TIME", "KEY", "PROPERTIES", "BODY"], whole.messages.iter().map(message_row))?;
    if whole.next.is_some() {
        output::note("there may be more: raise --limit, or narrow the search");
    }
    if whole.unreadable > 0 {
        output::note(format_args!(
            "{} entries could not be looked into, as encrypted batches cannot",
            whole.unreadable
        ));
    }
    Ok(())
}

fn message_row(found: &Found) -> [String; 5] {
    let id = found.batch_index.map_or(found.id.clone(), |index| format!("{}:{index}", found.id));
    let properties: Vec<_> = found.properties.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let body = match &found.opaque {
        Some(why) => Some(format!("({why})")),
        None => found.body.clone().or_else(|| Some(format!("base64:{}", found.body_base64.as_ref()?))),
    };
    [id, timestamp(found.time), cut(found.key.clone()), cut(Some(properties.join(" "))), cut(body)]
}
