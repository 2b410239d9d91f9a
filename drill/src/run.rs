//! A drill from start to finish: the cluster, the load, the steps, the drain and the verdict.

use std::path::PathBuf;
use std::time::Duration;

use geminga_node::{CancellationToken, Dialer};
use geminga_pulsar::client::ServiceUrl;
use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::admin::{Workspace, split_url};
use crate::load::{self, Load, Site};
use crate::report::{Event, EventKind, Report, RunReport};
use crate::rig::Rig;
use crate::scenario::Step;
use crate::steps::{Player, Record};
use crate::{Access, Error, Scenario};

/// Of a drill's own regions, each of which it may use. `public` may use only its own.
const LINKED_TENANT: &str = "drill";

/// The cluster that a drill runs on.
#[derive(Clone, Debug)]
pub enum Venue {
    /// A new one for each run. With `keep_in`, its data and logs are left in a directory there.
    Local { keep_in: Option<PathBuf> },
    /// One that is running. Each run makes a namespace in `tenant`, and deletes it again.
    Existing { service_url: String, admin_url: String, tenant: String },
}

/// What a drill is doing, as it goes.
#[derive(Clone, Copy, Debug)]
pub enum Progress<'a> {
    Run { number: u32, seed: u64 },
    Began(&'a str),
    Finished(&'a Event),
    Judged(&'a RunReport),
}

pub struct Drill {
    pub scenario: Scenario,
    pub venue: Venue,
    /// `geminga` itself, for the nodes and for `geminga status`.
    pub binary: PathBuf,
    /// Of the first run. Each later run takes the next number.
    pub seed: u64,
    pub runs: u32,
    /// Ends the drill early, with its faults undone and its cluster removed.
    pub interrupt: CancellationToken,
}

pub(crate) struct Urls {
    pub service: String,
    pub admin: String,
    pub access: Access,
    pub dialer: Dialer,
}

impl Urls {
    fn new(service: &str, admin: &str, access: Access) -> Result<Self, Error> {
        let dialer = access.dialer().map_err(|cause| Error::Invalid(cause.to_string()))?;
        Ok(Self { service: service.to_owned(), admin: admin.to_owned(), access, dialer })
    }
}

/// TLS and authentication in a drill.
#[derive(Clone, Debug, Default)]
pub struct Security {
    /// Whether its own cluster has them.
    pub is_on: bool,
    /// For an existing cluster.
    pub access: Access,
}

impl Drill {
    /// Await this on the main thread, to whose life the nodes' lives are tied. A run that goes wrong is in the
    /// report; an error means that the drill as given cannot be run.
    pub async fn run(&self, progress: &dyn Fn(Progress<'_>)) -> Result<Report, Error> {
        self.run_with(&Security::default(), progress).await
    }

    /// The same, where there is TLS or authentication.
    pub async fn run_with(&self, security: &Security, progress: &dyn Fn(Progress<'_>)) -> Result<Report, Error> {
        self.check()?;
        let mut report = Report::new(self)?;
        for number in (1..=self.runs).take_while(|&number| number == 1 || !self.interrupt.is_cancelled()) {
            let mut run = RunReport::new(self.seed.wrapping_add(u64::from(number) - 1));
            progress(Progress::Run { number, seed: run.seed });
            match self.run_once(security, &mut run, progress).await {
                Err(invalid @ Error::Invalid(_)) => return Err(invalid),
                outcome => run.note(outcome),
            }
            run.conclude(self.scenario.max_pause, self.interrupt.is_cancelled());
            progress(Progress::Judged(&run));
            report.add(run);
        }
        Ok(report)
    }

    fn check(&self) -> Result<(), Error> {
        self.scenario.load.check()?;
        let Venue::Existing { admin_url, .. } = &self.venue else { return Ok(()) };
        split_url(admin_url)?;
        if !self.scenario.cluster.regions.is_empty() {
            let name = &self.scenario.name;
            return Err(Error::Invalid(format!(
                "{name} has regions, which needs the drill's own clusters; leave out --service-url"
            )));
        }
        if !self.scenario.load.wals.is_empty() {
            let name = &self.scenario.name;
            return Err(Error::Invalid(format!(
                "{name} has a Kafka load, which needs the drill's own cluster; leave out --service-url"
            )));
        }
        // `repair` would leave its own delay in an operator's settings.
        let needs_own =
            |step: &&Step| step.target().is_some() || step.is_about_migration() || matches!(step, Step::Repair { .. });
        match self.scenario.possible_steps().find(needs_own) {
            None => Ok(()),
            Some(step) => Err(Error::Invalid(format!(
                "{} has the step \"{}\", which needs the drill's own cluster; on an existing one, use `steady`, or a \
                 file whose `run` steps inject the fault",
                self.scenario.name,
                step.describe("some nodes")
            ))),
        }
    }

    async fn unless_interrupted<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let outcome = self.interrupt.run_until_cancelled(work).await;
        outcome.unwrap_or_else(|| Err(Error::Failed("the drill was interrupted".to_owned())))
    }

    async fn run_once(
        &self,
        security: &Security,
        run: &mut RunReport,
        progress: &dyn Fn(Progress<'_>),
    ) -> Result<(), Error> {
        match &self.venue {
            Venue::Existing { service_url, admin_url, tenant } => {
                let urls = Urls::new(service_url, admin_url, security.access.clone())?;
                self.exercise(None, &urls, tenant, run, progress).await
            }
            Venue::Local { keep_in } => {
                run.kept_in = keep_in.as_ref().map(|dir| dir.join(format!("seed-{}", run.seed)));
                let mut rig = Rig::plan(&self.binary, &self.scenario, run.kept_in.clone()).await?;
                if security.is_on {
                    rig.secure()?;
                }
                let layout = &rig.cluster.layout;
                let urls = Urls::new(&layout.service_url, &layout.admin_url, layout.access())?;
                let tenant = if layout.regions.is_empty() { "public" } else { LINKED_TENANT };
                run.nodes = layout.nodes.iter().map(Into::into).collect();
                progress(Progress::Began("Start the cluster"));
                let outcome = match self.unless_interrupted(async { Ok(rig.cluster.up().await?) }).await {
                    Ok(()) => self.exercise(Some(&mut rig), &urls, tenant, run, progress).await,
                    failed => failed,
                };
                // Its token is watched, and is about to be deleted.
                drop(urls);
                outcome.and(rig.dismantle().await)
            }
        }
    }

    async fn exercise(
        &self,
        rig: Option<&mut Rig>,
        urls: &Urls,
        tenant: &str,
        run: &mut RunReport,
        progress: &dyn Fn(Progress<'_>),
    ) -> Result<(), Error> {
        let shape = &self.scenario.load;
        let (is_own, zones) = (rig.is_some(), rig.as_ref().map(|rig| rig.zones()).unwrap_or_default());
        let regions = rig.as_ref().map(|rig| rig.cluster.layout.regions.clone()).unwrap_or_default();
        let site = |(region, url): (Option<&str>, &String)| {
            let url = url.parse::<ServiceUrl>().map_err(|cause| Error::Invalid(cause.to_string()))?;
            let clients = match &rig {
                Some(rig) => rig.clients(region, &url, &urls.dialer),
                None => vec![(String::new(), load::client(url, urls.dialer.clone()))],
            };
            Ok(Site { region: region.map(Into::into), clients })
        };
        let named = regions.iter().map(|region| (Some(region.name.as_str()), &region.service_url));
        let sites =
            named.chain(regions.is_empty().then_some((None, &urls.service))).map(site).collect::<Result<_, Error>>()?;
        let workspace = Workspace::new(urls.dialer.clone(), &urls.admin, tenant, shape.topics)?;
        run.namespace = workspace.namespace.to_string();
        progress(Progress::Began("Open the topics"));
        if regions.is_empty() {
            workspace.create_namespace().await?;
        }
        let starting = async {
            run.server_version = workspace.server_version().await;
            if let Some(rig) = rig.as_ref().filter(|_| !shape.wals.is_empty()) {
                return Load::start_kafka(shape, &workspace.topics, rig.kafka_clients(&urls.dialer)).await;
            }
            match regions.is_empty() {
                true => workspace.furnish(shape.quorum).await?,
                false => workspace.spread(&regions, shape.quorum).await?,
            }
            Load::start(shape, &workspace.topics, sites).await
        };
        match self.unless_interrupted(starting).await {
            Ok(load) => {
                let player = Player {
                    binary: &self.binary,
                    urls,
                    namespace: run.namespace.clone(),
                    progress,
                    rig,
                    load,
                    rng: StdRng::seed_from_u64(run.seed),
                    record: Record { max_replay: self.scenario.max_replay, ..Record::default() },
                    faults: Vec::new(),
                    shuffled_zones: zones,
                    journey: None,
                };
                self.play(player, run).await;
            }
            Err(error) => run.note(Err(error)),
        }
        if !is_own {
            progress(Progress::Began("Delete the topics"));
            run.left_behind = workspace.delete().await.err().map(|cause| cause.to_string());
        }
        Ok(())
    }

    /// After a step fails the rest are skipped, but the cluster is still healed and its data checked.
    async fn play(&self, mut player: Player<'_>, run: &mut RunReport) {
        run.mark_start(player.now());
        let mut load_ended = Duration::ZERO;
        let playing = async {
            run.note(player.play(&self.scenario.steps).await);
            if !player.faults.is_empty() {
                run.note(player.take(&Step::Heal {}).await);
            }
            load_ended = player.now();
            let stop = async |player: &mut Player<'_>| player.load.stop().await;
            run.note(player.event(EventKind::Check, "Stop the load".to_owned(), &[], stop).await);
            let drain = async |player: &mut Player<'_>| player.load.drain().await;
            run.note(player.event(EventKind::Check, "Read everything back".to_owned(), &[], drain).await);
            if let Some(rig) = &mut player.rig {
                run.note(rig.require_all_ready().await.map(drop));
            }
            Ok(())
        };
        let finished = self.unless_interrupted(playing).await;
        run.note(player.undo_commands().await);
        let Player { load, record, .. } = player;
        match finished {
            Ok(()) => run.judge(&load.into_histories().await, record, load_ended),
            Err(interrupted) => {
                run.events = record.events;
                run.note(Err(interrupted));
            }
        }
    }
}
