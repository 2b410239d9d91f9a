//! `geminga geo`.

mod survey;

use std::time::Duration;

use anyhow::ensure;
use bytesize::ByteSize;
use geminga_model::NamespaceName;
use survey::{Remote, Survey};

use super::api::table;
use crate::commands::status::{AdminArgs, plain};
use crate::output;

/// Of each list, on a terminal. The JSON has every row.
const MAX_ROWS: usize = 20;

/// Show how far other regions are behind this one
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  geminga geo status --admin-url http://east.example.com:8080")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    admin: AdminArgs,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Say what would be stranded, replayed or missing in other regions if this one died now
    ///
    /// Asks every topic, which loads those that are idle. Exits with 1 if one does not answer.
    #[command(after_help = "Examples:\n  geminga geo status\n  geminga geo status acme/shop --json")]
    Status {
        /// Only this one, written TENANT/NAMESPACE [default: every namespace]
        namespace: Option<NamespaceName>,
    },
}

pub async fn run(Args { action: Action::Status { namespace }, admin }: Args) -> anyhow::Result<()> {
    let survey = Survey::take(&admin, namespace).await?;
    if admin.json { output::json(&survey) } else { show(&survey) }?;
    let missing = survey.unanswered.len();
    ensure!(missing == 0, "{missing} namespaces or topics did not answer, so more may be stranded than is shown");
    Ok(())
}

fn show(survey: &Survey) -> anyhow::Result<()> {
    match &survey.remotes[..] {
        [] if !survey.unanswered.is_empty() => output::line("Nothing that answered is replicated.")?,
        [] => output::line("Nothing is replicated to another region.")?,
        _ => output::line("If this region died now:")?,
    }
    survey.remotes.iter().flat_map(verdict).try_for_each(|line| output::line(plain(&line)))?;
    if survey.topics_without_a_copy > 0 {
        output::line(format_args!("{} topics send their messages to no other region.", survey.topics_without_a_copy))?;
    }
    let topics = survey.topics.iter().filter(|link| link.is_behind()).map(|link| {
        let (entries, acks) = (link.entries.to_string(), link.acks().to_string());
        let (bytes, problem) = (ByteSize(link.bytes).to_string(), link.problem.clone().unwrap_or_default());
        [link.topic.clone(), link.remote.clone(), entries, bytes, age(link.age_seconds), acks, problem]
    });
    section(["TOPIC", "REMOTE", "ENTRIES", "SIZE", "OLDEST", "ACKS", "PROBLEM"], topics.collect())?;
    let metadata = survey.metadata.iter().flat_map(|link| {
        let waiting = (!link.in_step).then(|| format!("not in step; {} changes wait", link.pending));
        let notes = waiting.into_iter().chain(link.problem.clone());
        let notes = notes.chain(link.kept.iter().map(|what| format!("kept: {what}")));
        notes.map(|note| [link.namespace.clone(), link.remote.clone(), note])
    });
    section(["NAMESPACE", "REMOTE", "METADATA"], metadata.collect())?;
    let local = survey.unreplicated_subscriptions.iter();
    let local = local.map(|it| [it.topic.clone(), it.subscription.clone(), it.backlog.to_string()]);
    section(["TOPIC", "SUBSCRIPTION WHOSE PROGRESS DOES NOT FOLLOW", "BACKLOG"], local.collect())?;
    section(
        ["NO ANSWER FROM", "CAUSE"],
        survey.unanswered.iter().map(|it| [it.name.clone(), it.cause.clone()]).collect(),
    )
}

fn verdict(it: &Remote) -> Vec<String> {
    let messages = match it.entries {
        0 => "nothing would be stranded".to_owned(),
        entries => {
            format!("{entries} entries would be stranded ({}, up to {} old)", ByteSize(it.bytes), age(it.age_seconds))
        }
    };
    let counted = [
        (it.acks, "acknowledged entries that would be delivered again"),
        (it.dropped, "entries that expired before they were sent"),
        (it.topics_with_problems, "topics that cannot send"),
        (it.namespaces_not_in_step, "namespaces whose metadata is not in step"),
    ];
    let rest = counted.into_iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("    {what}: {count}"));
    std::iter::once(format!("  {}, with {} topics: {messages}", it.remote, it.topics)).chain(rest).collect()
}

fn age(seconds: u64) -> String {
    humantime::format_duration(Duration::from_secs(seconds)).to_string()
}

fn section<const N: usize>(heading: [&str; N], rows: Vec<[String; N]>) -> anyhow::Result<()> {
    let hidden = rows.len().saturating_sub(MAX_ROWS);
    if !rows.is_empty() {
        output::line("").and_then(|()| table(heading, rows.into_iter().take(MAX_ROWS)))?;
    }
    if hidden == 0 { Ok(()) } else { output::line(format_args!("... and {hidden} more; --json has them all")) }
}
