//! `geminga drill`: runs a failure drill, and writes its reports.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use geminga_drill::{Drill, Progress, Scenario, Security, Venue};
use geminga_model::Quorum;
use geminga_node::CancellationToken;
use indicatif::ProgressBar;
use tokio::signal::unix::{SignalKind, signal};

use crate::connect::CredentialArgs;
use crate::server::StopSignals;
use crate::{output, values};

const SPINNER_INTERVAL: Duration = Duration::from_millis(120);

/// Inject a fault into a cluster under load, check that nothing was lost, and write a report
///
/// Starts a cluster of its own on loopback, unless --service-url names one. Exits with 1 if a run fails.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  geminga drill --list
  geminga drill zone-loss --out reports
  geminga drill zone-partition --topics 1000 --rate 4000 --runs 10
  geminga drill mine.toml --service-url pulsar://broker:6650 --admin-url http://broker:8080")]
pub struct Args {
    /// A built-in scenario, or a file whose name ends in .toml
    #[arg(required_unless_present = "list")]
    scenario: Option<String>,
    /// List the built-in scenarios
    #[arg(long, conflicts_with_all = ["scenario", "json"])]
    list: bool,
    /// Print the scenario's file, as a start for your own, and do not run it
    #[arg(long, conflicts_with_all = ["list", "json"])]
    show: bool,
    /// How many times to run it
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1000))]
    runs: u32,
    /// Chooses the first run's zones, nodes and random steps; each later run adds one [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Active topics [default: the scenario's]
    #[arg(long, value_name = "N")]
    topics: Option<usize>,
    /// Messages a second, over all topics [default: the scenario's, and at least one for each producer]
    #[arg(long, value_name = "N")]
    rate: Option<usize>,
    /// The size of a message [default: the scenario's]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    size: Option<u64>,
    /// Ensemble, write and ack quorum, such as 3-3-2 [default: the scenario's]
    #[arg(long, value_name = "E-W-A")]
    quorum: Option<Quorum>,
    /// Fail if a topic takes no writes for longer [default: the scenario's]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    max_pause: Option<Duration>,
    /// Run against this cluster, which may be Apache Pulsar
    #[arg(long, value_name = "URL", requires = "admin_url")]
    service_url: Option<String>,
    /// That cluster's admin API, through which each run makes a namespace and deletes it again
    #[arg(long, value_name = "URL", requires = "service_url")]
    admin_url: Option<String>,
    /// The tenant of that namespace [default: public]
    #[arg(long, value_name = "NAME", requires = "service_url", value_parser = values::label("tenant"))]
    tenant: Option<String>,
    /// Give the drill's own cluster TLS and authentication, as `local up --secure` does
    #[arg(long, conflicts_with = "service_url")]
    secure: bool,
    /// Leave each run's data and logs in a directory here. The processes are stopped all the same
    #[arg(long, value_name = "DIR", conflicts_with = "service_url")]
    keep: Option<PathBuf>,
    /// Where the HTML and JSON reports go [default: the temporary directory]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Print the JSON report instead of a summary
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    credentials: CredentialArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let Some(name) = &args.scenario else {
        let rows = Scenario::built_in()?.into_iter().map(|scenario| [scenario.name, scenario.description]);
        return output::table(["SCENARIO", "WHAT HAPPENS"], rows);
    };
    let scenario = Scenario::find(name)?;
    if args.show {
        return output::bytes(scenario.source.as_bytes());
    }
    let out = args.out.clone().unwrap_or_else(std::env::temp_dir);
    fs::create_dir_all(&out).with_context(|| format!("cannot create {}; choose another --out", out.display()))?;
    let drill = args.drill(scenario)?;
    catch_interrupts(drill.interrupt.clone())?;

    let spinner = ProgressBar::new_spinner();
    spinner.enable_steady_tick(SPINNER_INTERVAL);
    let note = |text: std::fmt::Arguments<'_>| spinner.suspend(|| output::note(text));
    let show = |progress: Progress<'_>| match progress {
        Progress::Run { number, seed } => note(format_args!("Run {number} of {}, seed {seed}", drill.runs)),
        Progress::Began(what) => spinner.set_message(what.to_owned()),
        Progress::Finished(event) => note(format_args!("{event}")),
        Progress::Judged(run) if drill.runs > 1 || args.json => note(format_args!("{run}")),
        Progress::Judged(_) => {}
    };
    let report = drill.run_with(&Security { is_on: args.secure, access: args.credentials.access() }, &show).await;
    spinner.finish_and_clear();
    let report = report?;

    let label = Path::new(name).file_stem().unwrap_or_default().to_string_lossy();
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace([':', '-'], "");
    let written = [("html", report.to_html()), ("json", serde_json::to_string_pretty(&report)?)].map(|(kind, text)| {
        let path = out.join(format!("drill-{label}-{time}-{}.{kind}", drill.seed));
        write_new(&path, &text).with_context(|| format!("cannot write {}", path.display())).map(|()| path)
    });
    // The verdict decides the exit status, even if nobody reads it.
    let printed = if args.json { output::json(&report) } else { output::line(&report) };
    for path in written {
        output::note(format_args!("Wrote {}", path?.display()));
    }
    ensure!(report.passed(), "the drill did not pass; the report says why");
    printed
}

impl Args {
    fn drill(&self, mut scenario: Scenario) -> anyhow::Result<Drill> {
        let load = &mut scenario.load;
        load.topics = self.topics.unwrap_or(load.topics);
        load.rate = self.rate.unwrap_or(load.rate.max(load.producers()));
        load.size = self.size.map_or(Ok(load.size), usize::try_from)?;
        load.quorum = self.quorum.or(load.quorum);
        scenario.max_pause = self.max_pause.or(scenario.max_pause);
        let venue = match (self.service_url.clone(), self.admin_url.clone()) {
            (Some(service_url), Some(admin_url)) => Venue::Existing {
                service_url,
                admin_url,
                tenant: self.tenant.clone().unwrap_or_else(|| "public".into()),
            },
            _ => Venue::Local { keep_in: self.keep.clone() },
        };
        let binary = std::env::current_exe().context("cannot find this program's own file")?;
        let seed =
            self.seed.unwrap_or_else(|| SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().subsec_micros().into());
        Ok(Drill { scenario, venue, binary, seed, runs: self.runs, interrupt: CancellationToken::new() })
    }
}

/// A terminal that closes must not leave a fault in place either.
fn catch_interrupts(interrupt: CancellationToken) -> anyhow::Result<()> {
    let (mut stop, mut hangup) = (StopSignals::catch()?, signal(SignalKind::hangup())?);
    tokio::spawn(async move {
        tokio::select! {
            _ = stop.next() => {}
            _ = hangup.recv() => {}
        }
        output::note("Interrupted: cleaning up");
        interrupt.cancel();
    });
    Ok(())
}

/// Never through a link that someone else has left in a shared directory.
fn write_new(path: &Path, text: &str) -> io::Result<()> {
    fs::File::create_new(path)?.write_all(text.as_bytes())
}
