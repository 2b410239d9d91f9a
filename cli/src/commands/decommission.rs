//! `geminga bookie decommission`: moves everything off a bookie, and shows how far that has come.

use std::time::{Duration, Instant};

use anyhow::bail;
use bytesize::ByteSize;
use geminga_autorecovery::reports::Decommission;
use geminga_autorecovery::{Client, Error};
use indicatif::{ProgressBar, ProgressStyle};

use super::status::{AdminArgs, plain, show_ledgers};
use crate::output;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// An end must be seen for this long. A broker that has not heard yet may still make a ledger on the bookie.
const DRAINED_FOR: Duration = Duration::from_secs(2);
/// A blockage must be seen for this long, since writers move by themselves and failed copies are tried again.
const BLOCKED_FOR: Duration = Duration::from_secs(5);
/// How long the broker or the metastore may be away.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(30);
/// Without a terminal, progress is a line this often.
const LINE_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    Decommission(Args),
}

/// Move all data off a bookie, running or dead, so that it can be removed. Run it again to resume
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  geminga bookie decommission bookie-a1 --admin-url http://broker-a1:8080
  geminga bookie decommission bookie-a1 --cancel")]
pub struct Args {
    /// The bookie's name or id, as `geminga status` shows it
    bookie: String,
    /// Stop draining, and let the bookie take new data again
    #[arg(long, conflicts_with = "force")]
    cancel: bool,
    /// Drain it even if some policy cannot be met without it, so that writes wait
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    admin: AdminArgs,
}

pub async fn run(Command::Decommission(args): Command) -> anyhow::Result<()> {
    let AdminArgs { client, json } = &args.admin;
    let end = match args.cancel {
        true => client.cancel_decommission(&args.bookie).await?,
        false => follow(client, client.decommission(&args.bookie, args.force).await?).await?,
    };
    let (name, left) = (&end.name, end.ledgers_left);
    let shown = match (json, args.cancel, left) {
        (true, ..) => output::json(&end),
        (_, true, _) => output::line(format_args!("Bookie {name} is not draining, and holds {left} ledgers.")),
        (_, _, 0) if end.draining => {
            output::line(format_args!("Bookie {name} is drained. It can be stopped and wiped."))
        }
        _ => show_ledgers("Blocked by:", &end.blockers),
    };
    if !args.cancel && !end.draining {
        bail!("the decommissioning of bookie {name} was cancelled, with {left} ledgers left");
    } else if !args.cancel && left > 0 {
        bail!(
            "{left} ledgers cannot leave bookie {name}, so do not wipe it. It stays draining, and goes on when they \
             can; run this again to follow it, or with --cancel"
        );
    }
    shown
}

/// Returns once the bookie is drained, all that is left is blocked, or someone has cancelled.
pub async fn follow(client: &Client, mut progress: Decommission) -> anyhow::Result<Decommission> {
    output::note(format_args!("Draining bookie {}. That goes on if this command is interrupted.", progress.name));
    let bar = ProgressBar::new(progress.ledgers_at_start);
    bar.set_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} ledgers, {msg}")?);
    let (mut changed_at, mut heard_at, mut line_at) = (Instant::now(), Instant::now(), Instant::now());
    let mut has_warned = false;
    loop {
        let Decommission { ledgers_at_start, ledgers_left, blocked_ledgers, .. } = progress;
        let left = format!("{} left, {blocked_ledgers} blocked", ByteSize(progress.bytes_left));
        let moved = ledgers_at_start.saturating_sub(ledgers_left);
        if bar.is_hidden() && Instant::now() >= line_at {
            output::note(format_args!("{moved}/{ledgers_at_start} ledgers, {left}"));
            line_at += LINE_INTERVAL;
        }
        bar.set_length(ledgers_at_start);
        bar.set_position(moved);
        bar.set_message(left);
        if let Some(first) = progress.blockers.first().filter(|_| !has_warned) {
            let (topic, reason) = (plain(&first.topic), plain(&first.reason));
            bar.suspend(|| output::note(format_args!("Ledger {} of {topic} is blocked: {reason}", first.ledger)));
            has_warned = true;
        }
        let wait = if ledgers_left == 0 { DRAINED_FOR } else { BLOCKED_FOR };
        if !progress.draining || (ledgers_left == blocked_ledgers && heard_at - changed_at >= wait) {
            bar.finish_and_clear();
            return Ok(progress);
        }
        tokio::time::sleep(POLL_INTERVAL).await;
        let asked_at = Instant::now();
        match client.decommission_progress(&progress.id).await {
            Ok(newer) => (progress, heard_at) = (newer, Instant::now()),
            Err(Error::Unavailable(_)) if heard_at.elapsed() < OUTAGE_PATIENCE => {}
            Err(error) => return Err(error.into()),
        }
        if (progress.ledgers_left, progress.blocked_ledgers) != (ledgers_left, blocked_ledgers) {
            changed_at = heard_at;
        }
        // Each answer costs a pass over the records, so a large cluster is asked less often.
        tokio::time::sleep(asked_at.elapsed()).await;
    }
}
