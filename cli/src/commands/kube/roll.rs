//! `geminga kube roll`: replaces a release's outdated pods, one at a time.
//!
//! Each zone has StatefulSets of its own, and Kubernetes would roll them all at once. So they are `OnDelete`, and only
//! this ends their pods. It keeps no state: a run that is cut short is finished by the next.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, anyhow};
use geminga_autorecovery::Client;
use geminga_lookup::{ClusterState, reports};
use geminga_meta::Cluster;
use http::Method;

use super::api::Object;
use super::health;
use super::patience::{Setback, persist, unless};
use super::release::{BOOKIE, METASTORE, ROLE_LABEL, Release, ReleaseArgs, pods_of};
use crate::commands::status::AdminArgs;
use crate::{output, values};

const REVISION_LABEL: &str = "controller-revision-hash";
/// A pod that has not been ready for less may only have missed a probe, or an election, and may be needed.
const BROKEN_AFTER: Duration = Duration::from_secs(10);

/// After a change: replace outdated pods one at a time, each once the cluster can spare it, and join the region
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:
  geminga kube roll --api-server kubernetes.default.svc:443 --namespace queues --selector release=east \\
    --sets east-metastore-a=1,east-bookie-a=2,east-broker-a=1 --metastore meta-a:7100 \\
    --admin-url http://east:8080 --region-url http://region:8080")]
pub struct Args {
    /// Time for which every pod must have been ready before the next one is replaced
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = values::duration)]
    pause: Duration,
    /// Least time that a bookie must be absent, while pods are replaced, before its copies are made again
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = values::duration)]
    repair_delay: Duration,
    /// Replace a bookie even while ledgers are under-replicated
    #[arg(long)]
    ignore_under_replicated: bool,
    /// Admin URL of a region's lookup service, to register the cluster with
    #[arg(long, value_name = "URL")]
    region_url: Option<Client>,
    /// If the region does not have the cluster yet, give it no tenants until it is opened
    #[arg(long, requires = "region_url")]
    cordoned: bool,
    #[command(flatten)]
    release: ReleaseArgs,
}

#[derive(Debug)]
pub(super) enum Next<'a> {
    Wait(String),
    /// It is outdated and serves nobody, so nothing is lost with it, and the change may be what it needs.
    Delete(&'a Object),
    /// It is outdated, and every pod is ready.
    Evict(&'a Object),
    Done,
}

/// A pod of the plan, which may not exist.
struct Place<'a> {
    role: &'a str,
    pod: Option<&'a Object>,
    is_current: bool,
}

/// Whether `broken`, which may recover as it is, could come back on a revision that another pod is failing on or has
/// yet to try.
fn may_spread_a_fault(broken: &Object, places: &[Place]) -> bool {
    let role = broken.label(ROLE_LABEL);
    let peers = || places.iter().filter(|place| place.role == role);
    let is_older = |pod: &Object| pod.metadata.creation_timestamp < broken.metadata.creation_timestamp;
    // The revision was running before this pod was made, so this is a rollback.
    if peers().any(|place| place.is_current && place.pod.is_some_and(is_older)) {
        return false;
    }
    // No member is ready until enough of them are mended, so then it must do that the new ones keep running.
    let lacks_leader = role == METASTORE && !peers().any(|place| place.pod.is_some_and(Object::is_ready));
    let is_sound = |pod: &Object| pod.is_ready() || (lacks_leader && pod.has_run_for(BROKEN_AFTER));
    peers().any(|place| place.pod.is_none_or(|pod| pod.is_ending() || (place.is_current && !is_sound(pod))))
}

/// An error means that `sets` are not those of `plan`.
pub(super) fn next<'a>(
    plan: &[(String, u16)],
    sets: &[Object],
    pods: &'a [Object],
    is_broken: impl Fn(&Object) -> bool,
) -> anyhow::Result<Next<'a>> {
    let (mut planned, mut outdated, mut wait) = (Vec::new(), Vec::new(), None);
    let mut places = Vec::new();
    for (name, replicas) in plan {
        let set = sets.iter().find(|set| set.metadata.name == *name && set.spec.replicas == *replicas);
        let set = set.ok_or_else(|| anyhow!("{name} no longer has {replicas} pods: another change has taken over"))?;
        if set.status.observed_generation < set.metadata.generation {
            return Ok(Next::Wait(format!("Kubernetes has not seen the change to {name}")));
        }
        for name in pods_of(name, *replicas) {
            let pod = pods.iter().find(|pod| pod.metadata.name == name);
            let is_current = pod.is_some_and(|it| it.label(REVISION_LABEL) == set.status.update_revision);
            outdated.extend(pod.filter(|it| !it.is_ending() && !is_current));
            places.push(Place { role: set.label(ROLE_LABEL), pod, is_current });
            if wait.is_none() && !pod.is_some_and(Object::is_ready) {
                let look = if pod.is_some() { "see its log and events" } else { "see its StatefulSet's events" };
                wait = Some(format!("{name} is not ready; {look}"));
            }
            planned.push(name);
        }
    }
    let surplus = pods.iter().find(|pod| !planned.contains(&pod.metadata.name));
    let wait = wait.or_else(|| surplus.map(|pod| format!("{} has not gone yet", pod.metadata.name)));
    let broken = outdated.iter().find(|pod| is_broken(pod) && !may_spread_a_fault(pod, &places));
    Ok(match (broken, wait, outdated.first()) {
        (Some(broken), ..) => Next::Delete(broken),
        (_, Some(wait), _) => Next::Wait(wait),
        (.., Some(first)) => Next::Evict(first),
        _ => Next::Done,
    })
}

struct Roll {
    release: Release,
    pause: Duration,
    repair_delay: Duration,
    copies_count: bool,
    /// This may outlive Helm's wait for it, and then must not undo what the next change prepares.
    started: SystemTime,
    /// Members and bookies have been brought into line with the plan.
    is_reconciled: bool,
    /// By the pod's uid.
    unready_since: BTreeMap<String, Instant>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let Args { pause, repair_delay, ignore_under_replicated, .. } = args;
    let release = Release::new(args.release)?;
    let (patience, mut replaced) = (release.patience, 0);
    let mut roll = Roll {
        release,
        pause,
        repair_delay,
        copies_count: !ignore_under_replicated,
        started: SystemTime::now(),
        is_reconciled: false,
        unready_since: BTreeMap::new(),
    };
    loop {
        let mut calm_since = None;
        let step = persist("the release's pods", patience, async || roll.step(&mut calm_since).await).await;
        let Some(pod) = step.context("no more pods are replaced")? else { break };
        output::note(format_args!("Replacing {pod}."));
        replaced += 1;
    }
    let release = roll.release;
    release.open_window(release.repair_window, Duration::ZERO).await?;
    if let Some(client) = args.region_url {
        let region = AdminArgs { client: client.dialing(release.dialer.clone()), json: false };
        let joining = async || register(&release, &region, args.cordoned).await;
        persist("the region", patience, joining).await.context("the cluster runs, but has not joined the region")?;
    }
    output::line(format_args!("Every pod is current and ready; {replaced} were replaced."))
}

impl Roll {
    /// The pods that have long been unready, and that the metastore does not need.
    async fn broken<'a>(&mut self, pods: &'a [Object]) -> Vec<&'a String> {
        let (earlier, mut broken) = (std::mem::take(&mut self.unready_since), Vec::new());
        for pod in pods.iter().filter(|pod| !pod.is_ready()) {
            let since = earlier.get(&pod.metadata.uid).copied().unwrap_or_else(Instant::now);
            self.unready_since.insert(pod.metadata.uid.clone(), since);
            broken.extend((since.elapsed() >= BROKEN_AFTER).then_some(pod));
        }
        if broken.iter().any(|pod| pod.label(ROLE_LABEL) == METASTORE) {
            // It fails only if no member answers.
            let members = self.release.metastore.members().await.unwrap_or_default();
            let is_ready = |name: &str| pods.iter().any(|pod| pod.metadata.name == name && pod.is_ready());
            broken.retain(|pod| !health::is_needed(&members, &pod.metadata.name, is_ready));
        }
        broken.into_iter().map(|pod| &pod.metadata.name).collect()
    }

    /// Ends one pod and returns its name, unless none is left to replace.
    async fn step(&mut self, calm_since: &mut Option<Instant>) -> Result<Option<String>, Setback> {
        let (sets, pods) = (self.release.api.sets().await?, self.release.api.pods().await?);
        let broken = self.broken(&pods).await;
        let release = &self.release;
        let outdated = match next(&release.sets, &sets, &pods, |pod| broken.contains(&&pod.metadata.name))? {
            Next::Wait(obstacle) => {
                *calm_since = None;
                return Err(Setback::Passing(obstacle));
            }
            Next::Delete(pod) => return release.api.delete(pod).await.map(|()| Some(pod.metadata.name.clone())),
            Next::Evict(pod) => Some(pod),
            Next::Done => None,
        };
        if !self.is_reconciled {
            release.remove_members(|pod| !release.plans(pod)).await?;
            release.take_back(|bookie| release.plans(bookie), Some(self.started)).await?;
            self.is_reconciled = true;
        }
        let role = outdated.map(|pod| pod.label(ROLE_LABEL));
        if role.is_none_or(|role| role == METASTORE) {
            unless(health::of_metastore(release.metastore.members().await?.iter()))?;
        }
        let Some(pod) = outdated else { return Ok(None) };
        let is_early = calm_since.get_or_insert_with(Instant::now).elapsed() < self.pause;
        unless(is_early.then(|| format!("they must stay ready for {}", humantime::format_duration(self.pause))))?;
        if let (Some(BOOKIE), Some(brokers)) = (role, &release.brokers) {
            release.open_window(release.repair_window.max(self.repair_delay), self.repair_delay).await?;
            let bookies = pods.iter().filter(|it| it.label(ROLE_LABEL) == BOOKIE).map(|it| it.metadata.name.as_str());
            unless(health::of_bookies(&brokers.status().await?, bookies, self.copies_count))?;
        }
        release.api.evict(pod).await.map(|()| Some(pod.metadata.name.clone()))
    }
}

/// Registering again only brings the metastore's addresses up to date, and finishes what was cut short.
async fn register(release: &Release, region: &AdminArgs, cordoned: bool) -> Result<(), Setback> {
    let name = Cluster::wait(&release.meta).await?.name;
    let known: Vec<reports::Cluster> = region.region(Method::GET, "clusters", ()).await?;
    let state = (cordoned && known.iter().all(|cluster| cluster.name != name)).then_some(ClusterState::Cordoned);
    let change = reports::ClusterChange { metastore: Some(release.addresses.clone()), state, ..Default::default() };
    region.region::<reports::Cluster>(Method::POST, "clusters", change).await?;
    output::note(format_args!("Cluster {name} is in the region."));
    Ok(())
}
