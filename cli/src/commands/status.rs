//! `geminga status`: the nodes, what the ledgers lack, and the stream topics.

use bytesize::ByteSize;
use geminga_autorecovery::Client;
use geminga_autorecovery::reports::{LedgerProblem, Node, PolicyProblem, Status};
use geminga_broker::stream_reports::Overview;

use super::admin::streams;
use crate::connect::CredentialArgs;
use crate::output;

/// Audit every ledger now, and show the nodes, what lacks copies or is misplaced, what is left to repair, and the stream topics
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  geminga status
  geminga status --admin-url http://broker-a1:8080 --json")]
pub struct Args {
    #[command(flatten)]
    admin: AdminArgs,
}

/// The flags of the commands that ask a broker.
#[derive(Debug)]
pub struct AdminArgs {
    pub client: Client,
    pub json: bool,
}

#[derive(Debug, clap::Args)]
struct AdminFlags {
    /// Admin URL of any broker, or of a region's lookup node
    #[arg(long = "admin-url", global = true, value_name = "URL", default_value = "http://localhost:8080")]
    client: Client,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    credentials: CredentialArgs,
}

impl clap::FromArgMatches for AdminArgs {
    fn from_arg_matches(matches: &clap::ArgMatches) -> Result<Self, clap::Error> {
        let AdminFlags { client, json, credentials } = AdminFlags::from_arg_matches(matches)?;
        let dialer =
            credentials.access().dialer().map_err(|cause| clap::Error::raw(clap::error::ErrorKind::Io, cause))?;
        Ok(Self { client: client.dialing(dialer), json })
    }

    fn update_from_arg_matches(&mut self, matches: &clap::ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|updated| *self = updated)
    }
}

impl clap::Args for AdminArgs {
    fn augment_args(command: clap::Command) -> clap::Command {
        AdminFlags::augment_args(command)
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        AdminFlags::augment_args_for_update(command)
    }
}

#[derive(serde::Serialize)]
struct Whole {
    #[serde(flatten)]
    status: Status,
    streams: Option<Overview>,
}

pub async fn run(Args { admin }: Args) -> anyhow::Result<()> {
    let status = admin.client.status().await?;
    let streams = streams::overview(&admin).await;
    if admin.json {
        return output::json(&Whole { status, streams });
    }
    show(&status)?;
    streams.iter().filter(|it| it.topics > 0).try_for_each(streams::show_overview)
}

fn show(Status { cluster, fault_domain, audit, settings, nodes, unsafe_policies }: &Status) -> anyhow::Result<()> {
    let down = nodes.iter().filter(|node| !node.up).count();
    output::line(format_args!("Cluster {cluster}: {} nodes up, {down} down.\n", nodes.len() - down))?;
    output::table(["ZONE", "RACK", "ROLE", "NAME", "STATE", "LEDGERS", "FREE"], nodes.iter().map(row))?;
    output::line(format_args!(
        "\n{} ledgers, {} of them open: {} under-replicated, {} misplaced, {} unavailable. {} left to repair.",
        audit.ledgers,
        audit.open_ledgers,
        audit.under_replicated_ledgers,
        audit.misplaced_ledgers,
        audit.unavailable_ledgers,
        ByteSize(audit.bytes_to_repair)
    ))?;
    output::line(super::autorecovery::describe(settings))?;
    if nodes.iter().all(|node| node.role != "autorecovery") {
        output::line("No autorecovery node is running, so nothing is repaired.")?;
    }
    show_ledgers("The most endangered ledgers:", &audit.problems)?;
    show_policies(&format!("These policies cannot survive the loss of a {fault_domain}:"), unsafe_policies)
}

fn row(node: &Node) -> [String; 7] {
    let state = std::iter::once(if node.up { "up" } else { "down" }).chain(node.notes.iter().map(String::as_str));
    let place = |name: &str| if name.is_empty() { "?".to_owned() } else { name.to_owned() };
    [
        place(&node.zone),
        place(&node.rack),
        node.role.clone(),
        node.name.clone(),
        state.collect::<Vec<_>>().join(", "),
        node.ledgers.map(|count| count.to_string()).unwrap_or_default(),
        node.available_bytes.map(|bytes| ByteSize(bytes).to_string()).unwrap_or_default(),
    ]
}

/// A name that a user chose, with nothing in it that a terminal would obey.
pub fn plain(name: &str) -> String {
    name.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

pub fn show_ledgers(heading: &str, ledgers: &[LedgerProblem]) -> anyhow::Result<()> {
    if ledgers.is_empty() {
        return Ok(());
    }
    let row = |it: &LedgerProblem| {
        [it.ledger.to_string(), plain(&it.topic), it.quorum.clone(), it.copies.to_string(), plain(&it.reason)]
    };
    output::line(format_args!("\n{heading}"))?;
    output::table(["LEDGER", "TOPIC", "QUORUM", "COPIES", "WHY"], ledgers.iter().map(row))
}

pub fn show_policies(heading: &str, policies: &[PolicyProblem]) -> anyhow::Result<()> {
    if !policies.is_empty() {
        output::line(format_args!("\n{heading}"))?;
    }
    policies.iter().try_for_each(|policy| {
        output::line(format_args!("  {}.\n    Used by: {}", policy.reason, plain(&policy.used_by.join(", "))))
    })
}
