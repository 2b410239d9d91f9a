//! `geminga autorecovery`: one node that audits and repairs ledgers; and `set`, which steers them all.

use std::time::Duration;

use axum::Router;
use bytesize::ByteSize;
use geminga_autorecovery::{Config, Settings, SettingsChange};

use super::status::AdminArgs;
use crate::server::{MetastoreArgs, RoleArgs, Server};
use crate::{output, values};

/// Run one autorecovery node, which restores the copies that ledgers have lost, and keeps nothing on disk
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:
  geminga autorecovery --zone a --metastore meta-a:7100,meta-b:7100,meta-c:7100")]
pub struct Args {
    #[command(flatten)]
    metastore: MetastoreArgs,
    /// Port for metrics and health
    #[arg(long, value_name = "PORT", default_value_t = 3280)]
    http_port: u16,
    #[command(flatten)]
    pub role: RoleArgs,
}

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    Set(SetArgs),
}

/// Change how the whole cluster repairs, at once and until changed again; with no setting, show them
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  geminga autorecovery set --repair off
  geminga autorecovery set --repair on --for 2h --rate 200MiB
  geminga autorecovery set --maintenance 1h --maintenance-delay 15m
  geminga autorecovery set --admin-url http://broker-a1:8080 --delay 10m")]
pub struct SetArgs {
    #[command(flatten)]
    admin: AdminArgs,
    /// Whether lost copies are made again. Auditing and decommissioning go on either way
    #[arg(long)]
    repair: Option<Switch>,
    /// Keep --repair (on, unless given) for this long, and then turn to the opposite
    #[arg(long = "for", value_name = "DURATION", value_parser = values::duration)]
    window: Option<Duration>,
    /// Time that a bookie must be absent before its copies are made again elsewhere; at first 1m
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    delay: Option<Duration>,
    /// Bytes a second that all nodes together copy; at first 64MiB
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    rate: Option<u64>,
    /// Time between audits of every entry of every ledger; at first 1h
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    audit_interval: Option<Duration>,
    /// Have repair on for this long, and then go back to the other settings; 0s, --repair or --delay ends it early
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    maintenance: Option<Duration>,
    /// Least delay during --maintenance, so that a bookie that restarts is not given up
    #[arg(long, value_name = "DURATION", requires = "maintenance", value_parser = values::duration)]
    maintenance_delay: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Switch {
    On,
    Off,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let http = args.role.process.listen("--http-port", args.http_port).await?;
    let name = args.role.name(&http);
    let server = Server::start("autorecovery", &name, args.role.dialer(), http, Router::new())?;
    let config = Config::new(name, args.role.location(), server.http_url.clone());
    let (meta, node) = (args.metastore.connect(&server.node.dialer)?, server.node.clone());
    server.run(async move { Ok(geminga_autorecovery::run(config, meta, node).await?) }).await
}

pub async fn set(Command::Set(args): Command) -> anyhow::Result<()> {
    let millis = |duration: Option<Duration>| duration.map(|it| it.as_millis() as u64);
    let change = SettingsChange {
        repair: args.repair.map(|switch| switch == Switch::On).or(args.window.map(|_| true)),
        window_ms: millis(args.window),
        delay_ms: millis(args.delay),
        bytes_per_second: args.rate,
        audit_interval_ms: millis(args.audit_interval),
        maintenance_ms: millis(args.maintenance),
        maintenance_delay_ms: millis(args.maintenance_delay),
    };
    let settings = args.admin.client.set(change).await?;
    if args.admin.json { output::json(&settings) } else { output::line(describe(&settings)) }
}

pub fn describe(settings: &Settings) -> String {
    let time = |ms| humantime::format_duration(Duration::from_millis(ms));
    let (now, later) = if settings.repair { ("on", "off") } else { ("off", "on") };
    let window = settings.window_left_ms.map(|ms| format!(" for {}, then {later}", time(ms.next_multiple_of(1000))));
    let maintenance = settings
        .maintenance_left_ms
        .map(|ms| format!(" in a maintenance window of {}", time(ms.next_multiple_of(1000))));
    format!(
        "Repair is {now}{}; delay {}, rate {}/s, full audit every {}.",
        maintenance.or(window).unwrap_or_default(),
        time(settings.delay_ms),
        ByteSize(settings.bytes_per_second),
        time(settings.audit_interval_ms)
    )
}
