//! `geminga migrate`.

use std::time::{Duration, Instant};

use anyhow::bail;
use bytesize::ByteSize;
use geminga_lookup::reports::{Deleted, Migration, MigrationChange, MigrationOrder, Plan};
use geminga_lookup::{JobState, Scope};
use http::Method;
use indicatif::{ProgressBar, ProgressStyle};

use super::word;
use crate::commands::status::{AdminArgs, plain};
use crate::{output, values};

/// Without a terminal, progress is a line this often.
const LINE_INTERVAL: Duration = Duration::from_secs(2);

/// Move a namespace, or a whole tenant, to another cluster of the region while it is in use
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:
  geminga migrate plan acme/orders --to c2 --admin-url http://lookup-a:8080
  geminga migrate start acme/orders --to c2 --wait
  geminga migrate finalize acme/orders")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    admin: AdminArgs,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Check the target, and estimate bytes and time. Nothing is changed
    #[command(after_help = "Example:\n  geminga migrate plan acme --to c2 --rate 200MiB")]
    Plan(Order),
    /// Start a migration, which goes on by itself
    #[command(after_help = "Example:\n  geminga migrate start acme/orders --to c2 --rate 200MiB --wait")]
    Start {
        #[command(flatten)]
        order: Order,
        #[command(flatten)]
        wait: Wait,
    },
    /// Show how far a migration has come, or all of them
    #[command(after_help = "Example:\n  geminga migrate status acme/orders --wait")]
    Status {
        /// TENANT or TENANT/NAMESPACE, as it was started
        name: Option<Scope>,
        /// Show its progress until it ends, and fail unless everything has moved
        #[arg(long, requires = "name")]
        wait: bool,
    },
    /// Change the rate of a migration that is running
    #[command(after_help = "Example:\n  geminga migrate set acme/orders --rate 1GiB")]
    Set {
        #[command(flatten)]
        name: Name,
        /// Bytes a second to copy
        #[arg(long, value_name = "SIZE", value_parser = values::size)]
        rate: u64,
    },
    /// Call a migration off. What has moved already is migrated back
    #[command(after_help = "Example:\n  geminga migrate abort acme/orders --wait")]
    Abort {
        #[command(flatten)]
        name: Name,
        #[command(flatten)]
        wait: Wait,
    },
    /// Delete the data that former clusters have kept
    #[command(after_help = "Example:\n  geminga migrate finalize acme/orders")]
    Finalize(Name),
}

#[derive(Debug, clap::Args)]
struct Name {
    /// TENANT or TENANT/NAMESPACE
    name: Scope,
}

#[derive(Debug, clap::Args)]
struct Wait {
    /// Show its progress until it ends
    #[arg(long)]
    wait: bool,
}

#[derive(Debug, clap::Args)]
struct Order {
    #[command(flatten)]
    name: Name,
    /// The cluster to move to
    #[arg(long, value_name = "CLUSTER", value_parser = values::label("cluster"))]
    to: String,
    /// Bytes a second to copy, which must be more than is being written [default: 128MiB]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    rate: Option<u64>,
    /// Topics to copy, or to move, at one time [default: 16]
    #[arg(long, value_name = "N")]
    topics_at_once: Option<u32>,
}

impl From<Order> for MigrationOrder {
    fn from(Order { name, to, rate, topics_at_once }: Order) -> Self {
        Self { scope: name.name, to, bytes_per_second: rate, topics_at_once }
    }
}

pub async fn run(Args { action, admin }: Args) -> anyhow::Result<()> {
    let path = |name: &Scope| format!("migrations/{name}");
    let (migration, awaited): (Migration, _) = match action {
        Action::Plan(order) => return plan(&admin, order.into()).await,
        Action::Finalize(Name { name }) => return finalize(&admin, &name).await,
        Action::Status { name: None, .. } => {
            let all: Vec<Migration> = admin.region(Method::GET, "migrations", ()).await?;
            return admin.show(&all, HEADING, all.iter().map(row));
        }
        Action::Status { name: Some(name), wait } => {
            (admin.region(Method::GET, &path(&name), ()).await?, wait.then_some(JobState::Done))
        }
        Action::Start { order, wait } => (
            admin.region(Method::POST, "migrations", MigrationOrder::from(order)).await?,
            wait.wait.then_some(JobState::Done),
        ),
        Action::Set { name, rate } => {
            (admin.region(Method::PATCH, &path(&name.name), MigrationChange { bytes_per_second: rate }).await?, None)
        }
        Action::Abort { name, wait } => {
            (admin.region(Method::DELETE, &path(&name.name), ()).await?, wait.wait.then_some(JobState::Aborted))
        }
    };
    let migration = if awaited.is_some() { follow(&admin, &path(&migration.scope)).await? } else { migration };
    if awaited.is_some_and(|awaited| awaited != migration.state) {
        bail!("the migration of {} has ended as {}", migration.scope, word(migration.state));
    }
    admin.show(&migration, HEADING, [row(&migration)])?;
    let Migration { scope, state, .. } = migration;
    match state {
        _ if admin.json => {}
        JobState::Done => output::note(format_args!(
            "A cluster that it has left keeps its data until `geminga migrate finalize {scope}`."
        )),
        JobState::Running | JobState::Aborting => {
            output::note(format_args!("Follow it with `geminga migrate status {scope} --wait`."))
        }
        JobState::Aborted => {}
    }
    Ok(())
}

async fn plan(admin: &AdminArgs, order: MigrationOrder) -> anyhow::Result<()> {
    let plan: Plan = admin.region(Method::POST, "migration-plans", order).await?;
    let rows = plan
        .namespaces
        .iter()
        .map(|it| [it.name.clone(), it.from.clone(), it.topics.to_string(), ByteSize(it.bytes).to_string()]);
    admin.show(&plan, ["NAMESPACE", "FROM", "TOPICS", "TO COPY"], rows)?;
    if !admin.json {
        let (bytes, rate, time) =
            (ByteSize(plan.bytes), ByteSize(plan.bytes_per_second), Duration::from_secs(plan.estimated_seconds));
        output::line(format_args!(
            "\n{bytes} to copy to {}: about {} at {rate}/s.",
            plan.to,
            humantime::format_duration(time)
        ))?;
    }
    if !plan.obstacles.is_empty() {
        bail!("it would be refused: {}", plain(&plan.obstacles.join("; ")));
    }
    Ok(())
}

async fn finalize(admin: &AdminArgs, name: &Scope) -> anyhow::Result<()> {
    let deleted: Vec<Deleted> = admin.region(Method::DELETE, &format!("retained/{name}"), ()).await?;
    if deleted.is_empty() && !admin.json {
        return output::line(format_args!("No former cluster keeps anything of {name}."));
    }
    admin.show(&deleted, ["DELETED", "FROM"], deleted.iter().map(|it| [it.namespace.clone(), it.cluster.clone()]))
}

async fn follow(admin: &AdminArgs, path: &str) -> anyhow::Result<Migration> {
    let (bar, mut line_at, mut problem) = (ProgressBar::new(0), Instant::now() + LINE_INTERVAL, None);
    bar.set_style(ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} at {bytes_per_sec}, {msg}")?);
    let has_ended = |now: &Migration| {
        let progress = &now.progress;
        bar.set_length(now.bytes.max(progress.bytes_copied));
        bar.set_position(progress.bytes_copied);
        bar.set_message(step(now));
        if bar.is_hidden() && Instant::now() >= line_at {
            output::note(format_args!(
                "{} of {} copied, {}",
                ByteSize(progress.bytes_copied),
                ByteSize(now.bytes),
                step(now)
            ));
            line_at = Instant::now() + LINE_INTERVAL;
        }
        if let Some(new) = progress.problem.as_ref().filter(|&it| problem.replace(it.clone()).as_ref() != Some(it)) {
            bar.suspend(|| output::note(format_args!("trying again: {}", plain(new))));
        }
        !now.state.is_active()
    };
    let end = admin.follow(path, has_ended).await;
    bar.finish_and_clear();
    end
}

const HEADING: [&str; 7] = ["NAME", "TO", "STATE", "NAMESPACES", "COPIED", "NOW", "PROBLEM"];

fn step(Migration { progress, .. }: &Migration) -> String {
    let now = progress.namespace.as_ref().zip(progress.stage);
    now.map(|(name, stage)| format!("{} {name}: {}/{} topics", word(stage), progress.topics_done, progress.topics))
        .unwrap_or_default()
}

fn row(migration: &Migration) -> [String; 7] {
    let Migration { scope, to, state, namespaces, progress, .. } = migration;
    [
        scope.to_string(),
        to.clone(),
        word(state),
        format!("{}/{}", progress.namespaces_done, namespaces.max(&progress.namespaces_done)),
        ByteSize(progress.bytes_copied).to_string(),
        step(migration),
        progress.problem.clone().unwrap_or_default(),
    ]
}
