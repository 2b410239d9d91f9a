//! Takes a scenario's steps, and keeps the record of what was done and of the faults in force.

mod command;
mod heal;
mod migration;
mod watch;

use std::path::Path;
use std::time::Duration;

use heal::{Fault, Undo};
use migration::Journey;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
pub(crate) use watch::eventually;
use watch::topics_served;

use crate::check::history::STORE;
use crate::check::measure::{Isolation, millis};
use crate::load::Load;
use crate::local::{Node, Role, State};
use crate::report::{Event, EventKind};
use crate::rig::Rig;
use crate::run::Urls;
use crate::scenario::{Direction, Pick, Step, Target};
use crate::{Error, Progress};

const WRITABLE_METRIC: &str = "bookie_SERVER_STATUS";
const RESTART_FLOW_TIMEOUT: Duration = Duration::from_secs(90);

pub(crate) struct Player<'a> {
    pub binary: &'a Path,
    pub urls: &'a Urls,
    pub namespace: String,
    pub progress: &'a dyn Fn(Progress<'_>),
    /// None for a cluster that is not the drill's own.
    pub rig: Option<&'a mut Rig>,
    pub load: Load,
    pub rng: StdRng,
    pub record: Record,
    pub faults: Vec<Fault>,
    pub shuffled_zones: Vec<String>,
    pub journey: Option<Journey>,
}

#[derive(Default)]
pub(crate) struct Record {
    pub events: Vec<Event>,
    pub isolations: Vec<Isolation>,
    /// The longest time from a change to the clean audit that followed it.
    pub full_redundancy_ms: Option<u64>,
    /// The scenario's, for the checker.
    pub max_replay: Option<Duration>,
}

impl Player<'_> {
    pub fn now(&self) -> Duration {
        self.load.epoch.elapsed()
    }

    /// Stops at the first step that fails.
    pub async fn play(&mut self, steps: &[Step]) -> Result<(), Error> {
        self.shuffle_zones().await;
        for step in steps {
            let Step::Random { rounds, choices, then } = step else {
                self.take(step).await?;
                continue;
            };
            for _ in 0..*rounds {
                self.shuffle_zones().await;
                for step in choices.choose(&mut self.rng).into_iter().flatten().chain(then) {
                    self.take(step).await?;
                }
            }
        }
        Ok(())
    }

    /// Zones that serve no topic go last, since losing one would test no takeover.
    async fn shuffle_zones(&mut self) {
        let (mut serving, mut idle) = (Vec::new(), Vec::new());
        self.shuffled_zones.sort();
        self.shuffled_zones.shuffle(&mut self.rng);
        for zone in &self.shuffled_zones {
            let nodes = self.rig.iter().flat_map(|rig| &rig.cluster.layout.nodes).filter(|node| node.zone == *zone);
            match topics_served(&self.urls.dialer, nodes).await {
                Some(1..) => serving.push(zone.clone()),
                _ => idle.push(zone.clone()),
            }
        }
        self.shuffled_zones = [serving, idle].concat();
    }

    /// Does `work` as one event of the record. An event that is abandoned stays there, as unfinished.
    pub async fn event(
        &mut self,
        kind: EventKind,
        what: String,
        nodes: &[Node],
        work: impl AsyncFnOnce(&mut Self) -> Result<String, Error>,
    ) -> Result<(), Error> {
        (self.progress)(Progress::Began(&what));
        let (index, at_ms) = (self.record.events.len(), millis(self.now()));
        let nodes = nodes.iter().map(|node| node.name.clone()).collect();
        let outcome = "interrupted".to_owned();
        self.record.events.push(Event { at_ms, took_ms: 0, kind, what, nodes, ok: false, outcome, undone_at_ms: None });
        let outcome = work(self).await;
        let took_ms = millis(self.now()) - at_ms;
        let event = &mut self.record.events[index];
        (event.took_ms, event.ok) = (took_ms, outcome.is_ok());
        event.outcome = outcome.unwrap_or_else(|error| error.to_string());
        (self.progress)(Progress::Finished(event));
        if event.ok { Ok(()) } else { Err(Error::Failed(format!("\"{}\" failed: {}", event.what, event.outcome))) }
    }

    pub async fn take(&mut self, step: &Step) -> Result<(), Error> {
        let (mut nodes, mut label, mut zone) = (Vec::new(), String::new(), None);
        if let (Some(target), Some(rig)) = (step.target(), &self.rig) {
            let target = &self.resolve(target.clone()).await?;
            nodes = rig.choose(target, &self.shuffled_zones, &mut self.rng)?;
            label = target.label(&nodes, &self.shuffled_zones);
            zone = target.whole_zone(&self.shuffled_zones);
        }
        let kind = match step {
            Step::Start { .. } | Step::Resume { .. } | Step::Heal {} | Step::Repair { .. } => EventKind::Action,
            Step::Run { undo: None, .. } | Step::Migrate { .. } | Step::AbortMigration {} => EventKind::Action,
            Step::MoveClients { .. } => EventKind::Action,
            step if step.is_wait() => EventKind::Wait,
            _ => EventKind::Fault,
        };
        let is_in_turn = matches!(step, Step::Restart { .. });
        for nodes in if is_in_turn { nodes.chunks(1).collect() } else { vec![&nodes[..]] } {
            let has_owners = kind == EventKind::Fault && !self.load.is_kafka();
            let served = if has_owners { topics_served(&self.urls.dialer, nodes).await } else { None };
            let stake = served.map(|topics| format!("; {topics} topics were served there")).unwrap_or_default();
            let what = step.describe(if is_in_turn { &nodes[0].name } else { &label });
            self.event(kind, what, nodes, async |this| Ok(this.act(step, nodes, zone.clone()).await? + &stake)).await?;
        }
        Ok(())
    }

    /// Fills in what a target says in terms of the last migration.
    async fn resolve(&self, mut target: Target) -> Result<Target, Error> {
        let journey = || {
            self.journey
                .clone()
                .ok_or_else(|| Error::Invalid("`source` and `target` need a `migrate` step first".into()))
        };
        match target.cluster.as_deref() {
            Some("source") => target.cluster = Some(journey()?.source),
            Some("target") => target.cluster = Some(journey()?.target),
            _ => {}
        }
        Ok(if target.pick == Some(Pick::Coordinator) { target.named(self.coordinator().await?) } else { target })
    }

    fn rig(&mut self) -> Result<&mut Rig, Error> {
        self.rig.as_deref_mut().ok_or_else(|| Error::Invalid("this step needs the drill's own cluster".to_owned()))
    }

    async fn act(&mut self, step: &Step, nodes: &[Node], zone: Option<String>) -> Result<String, Error> {
        match step {
            Step::Kill { .. } | Step::Terminate { .. } => {
                let evidence = self.rig()?.stop(nodes, matches!(step, Step::Terminate { .. })).await?;
                self.note_fault(nodes, Undo::Start);
                Ok(evidence)
            }
            Step::Start { .. } => self.start(nodes).await,
            Step::Restart { .. } => {
                let stopped = self.rig()?.stop(nodes, true).await?;
                self.note_fault(nodes, Undo::Start);
                self.start(nodes).await?;
                self.wait_for_flow(RESTART_FLOW_TIMEOUT).await?;
                Ok(format!("{stopped}; back, and writes flow"))
            }
            Step::Pause { .. } => {
                self.note_fault(nodes, Undo::Resume);
                self.rig()?.pause(nodes).await
            }
            Step::Resume { .. } => {
                self.forget(nodes, |undo| matches!(undo, Undo::Resume));
                self.rig()?.resume(nodes)
            }
            Step::Partition { direction, .. } => self.obstruct(nodes, zone, *direction, None).await,
            Step::Slow { delay, .. } => self.obstruct(nodes, zone, Direction::Both, Some(delay.0)).await,
            Step::Wipe { .. } => {
                self.note_fault(nodes, Undo::Start);
                self.rig()?.wipe(nodes).await
            }
            Step::Fill { size, timeout, .. } => {
                self.note_fault(nodes, Undo::Regrow);
                self.rig()?.shrink(nodes, size.0).await?;
                self.wait_for_metric(nodes, WRITABLE_METRIC, |writable| writable == 0.0, timeout.0).await?;
                Ok(format!("restarted with room for {} bytes, which the load filled: each is read-only", size.0))
            }
            Step::Rot { .. } => {
                // What is on the disk differs from run to run, and must not shift the seed's later choices.
                let mut rng = StdRng::from_rng(&mut self.rng);
                self.rig()?.rot(nodes, &mut rng)
            }
            Step::StallStore {} => {
                self.record.isolations.push(Isolation { zone: STORE.to_owned(), during: self.now()..Duration::MAX });
                self.note_fault(&[], Undo::Unstall);
                self.rig()?.store()?.stall().await
            }
            Step::Heal {} => self.heal().await,
            Step::Repair { on } => self.set_repair(*on).await,
            Step::Migrate { rate, topics_at_once } => self.migrate(*rate, *topics_at_once).await,
            Step::AbortMigration {} => self.abort_migration().await,
            Step::WaitForMigration { stage, timeout } => self.wait_for_migration(*stage, timeout.0).await,
            Step::MoveClients { to } => self.load.move_to(to).await,
            Step::WaitForReplication { timeout } => {
                let (evidence, bytes) = self.load.wait_for_replication(timeout.0).await?;
                self.rig()?.require_crossings(bytes).map(|()| evidence)
            }
            Step::Run { command, undo, timeout } => {
                // Noted first: a command that fails may have done half its work.
                undo.iter().for_each(|undo| self.note_fault(&[], Undo::Run(undo.clone(), timeout.0)));
                self.shell(command, timeout.0).await
            }
            Step::Wait { least, up_to } => {
                let before = self.load.acknowledged();
                tokio::time::sleep(self.rng.random_range(least.0..=up_to.unwrap_or(*least).0)).await;
                Ok(format!("{} messages got a receipt", self.load.acknowledged() - before))
            }
            Step::WaitForFlow { timeout } => self.wait_for_flow(timeout.0).await,
            Step::WaitForDamage { timeout } => self.wait_for_audit(false, timeout.0).await,
            Step::WaitForRedundancy { timeout } => {
                let evidence = self.wait_for_audit(true, timeout.0).await?;
                let change = self.record.events.iter().rfind(|event| event.kind != EventKind::Wait);
                let took_ms = change.map(|change| millis(self.now()) - change.at_ms);
                self.record.full_redundancy_ms = self.record.full_redundancy_ms.max(took_ms);
                Ok(evidence)
            }
            Step::WaitForMetric { name, timeout, .. } => {
                self.wait_for_metric(nodes, name, |value| value > 0.0, timeout.0).await
            }
            Step::Random { .. } => Err(Error::Invalid("`random` cannot be inside `random`".to_owned())),
        }
    }

    /// While another fault lasts, a node may be unable to become ready. It is then enough that it answers.
    async fn start(&mut self, nodes: &[Node]) -> Result<String, Error> {
        self.forget(nodes, |undo| matches!(undo, Undo::Start));
        let until = if self.faults.is_empty() { State::Ready } else { State::Waiting };
        self.rig()?.start(nodes, until).await
    }

    async fn obstruct(
        &mut self,
        nodes: &[Node],
        zone: Option<String>,
        direction: Direction,
        delay: Option<Duration>,
    ) -> Result<String, Error> {
        let from = self.now();
        let obstacle = self.rig()?.obstruct(nodes, zone.as_deref(), direction, delay);
        if let Some(zone) = zone.filter(|_| delay.is_none()) {
            self.record.isolations.push(Isolation { zone, during: from..Duration::MAX });
        }
        let evidence = obstacle.evidence().await;
        self.note_fault(nodes, Undo::Lift(obstacle));
        evidence
    }

    fn cut_zones(&self) -> Vec<String> {
        self.record
            .isolations
            .iter()
            .filter(|cut| cut.during.end == Duration::MAX)
            .map(|cut| cut.zone.clone())
            .collect()
    }

    async fn shell(&self, script: &str, timeout: Duration) -> Result<String, Error> {
        let admin_url = self.well_urls(Role::Lookup).into_iter().chain(self.cluster_urls()).next().unwrap_or_default();
        let mut shell = tokio::process::Command::new("sh");
        shell.args(["-c", script]).env("GEMINGA_BIN", self.binary).env("DRILL_NAMESPACE", &self.namespace);
        shell.env("DRILL_SERVICE_URL", &self.urls.service).env("DRILL_ADMIN_URL", admin_url);
        shell.envs(self.rig.iter().map(|rig| ("DRILL_DIR", rig.cluster.dir())));
        shell.envs(self.urls.access.ca_file.iter().map(|path| ("GEMINGA_TLS_CA", path)));
        shell.envs(self.urls.access.token_file.iter().map(|path| ("GEMINGA_TOKEN_FILE", path)));
        let said = command::last_words(&command::run(shell, timeout).await?);
        Ok(if said.is_empty() { "it succeeded".to_owned() } else { format!("it succeeded: {said}") })
    }
}
