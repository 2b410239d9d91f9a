//! `geminga kube prepare`: what must be so before Helm changes anything.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail};

use super::api::Object;
use super::health;
use super::patience::{persist, unless};
use super::release::{BOOKIE, METASTORE, ROLE_LABEL, Release, ReleaseArgs, pod_at, pods_of};
use crate::output;

/// This, then a key of `--fixed`, is an annotation of a StatefulSet.
const FIXED_PREFIX: &str = "fixed.geminga/";

/// Before a change: refuse what cannot change, empty the bookies that it removes, and remove its metastore members
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:
  geminga kube prepare --api-server kubernetes.default.svc:443 --namespace queues --selector release=east \\
    --sets east-metastore-a=1,east-bookie-a=2,east-broker-a=1 --fixed clusterName=east \\
    --metastore meta-a:7100 --admin-url http://east:8080")]
pub struct Args {
    /// Refuse if a StatefulSet's annotation fixed.geminga/KEY has another value; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = fixed)]
    fixed: Vec<(String, String)>,
    #[command(flatten)]
    release: ReleaseArgs,
}

fn fixed(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("write KEY=VALUE")
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let release = Release::new(args.release)?;
    let look = async || Ok((release.api.sets().await?, release.api.pods().await?));
    let (sets, pods) = persist("Kubernetes", release.patience, look).await?;
    check_fixed(&sets, &args.fixed)?;
    // A change that removes nothing needs nothing of the cluster, so it can mend one that is broken.
    let mut leaving = leaving(&sets, &pods, |pod| release.plans(pod));
    let [bookies, members] = [BOOKIE, METASTORE].map(|role| leaving.remove(role).unwrap_or_default());
    if !members.is_empty() {
        let those_that_stay_are_well = async || {
            let all = release.metastore.members().await?;
            let present = all.iter().map(|member| pod_at(&member.address)).collect();
            check_enough_stay(&present, &planned_members(&release.sets, &release.addresses))?;
            unless(health::of_metastore(all.iter().filter(|member| release.plans(pod_at(&member.address)))))
        };
        persist("the members that stay", release.patience, those_that_stay_are_well).await?;
    }
    let removal =
        async { if members.is_empty() { Ok(()) } else { release.remove_members(|pod| members.contains(pod)).await } };
    if bookies.is_empty() {
        removal.await?;
    } else {
        release.drain(&bookies, removal).await.context("no bookie is removed")?;
    }
    output::line(format_args!("{} bookies and {} metastore members can go.", bookies.len(), members.len()))
}

/// The pods of those `sets` that have a pod among the metastore's `addresses`.
pub(super) fn planned_members(sets: &[(String, u16)], addresses: &[String]) -> BTreeSet<String> {
    let is_listed = |pod: String| addresses.iter().any(|address| pod_at(address) == pod);
    let sets = sets.iter().filter(|(set, replicas)| pods_of(set, *replicas).any(is_listed));
    sets.flat_map(|(set, replicas)| pods_of(set, *replicas)).collect()
}

/// Members leave before new ones start, so for a time those that stay are the whole metastore. They may be a minority
/// only if they are all that the layout asks for.
pub(super) fn check_enough_stay(present: &BTreeSet<&str>, planned: &BTreeSet<String>) -> anyhow::Result<()> {
    let staying = present.iter().filter(|pod| planned.contains(**pod)).count();
    if staying == 0 || (2 * staying <= present.len() && staying < planned.len()) {
        bail!(
            "only {staying} of the metastore's {} members would stay until the new ones join; change one zone at a \
             time, and the layout apart from the zones",
            present.len()
        );
    }
    Ok(())
}

pub(super) fn check_fixed(sets: &[Object], fixed: &[(String, String)]) -> anyhow::Result<()> {
    for (key, wanted) in fixed {
        let annotation = format!("{FIXED_PREFIX}{key}");
        if let Some(set) =
            sets.iter().find(|set| set.metadata.annotations.get(&annotation).is_some_and(|it| it != wanted))
        {
            bail!(
                "{key} is {:?} in {}, and an upgrade cannot make it {wanted:?}; put it back, or see \"What an upgrade \
                 cannot change\" in docs/kubernetes.md",
                set.metadata.annotations[&annotation],
                set.metadata.name
            );
        }
    }
    Ok(())
}

/// By role, the pods that exist or are about to, and are not planned.
pub(super) fn leaving<'a>(
    sets: &'a [Object],
    pods: &'a [Object],
    plans: impl Fn(&str) -> bool,
) -> BTreeMap<&'a str, BTreeSet<String>> {
    let wanted = sets.iter().flat_map(|set| pods_of(&set.metadata.name, set.spec.replicas).map(move |pod| (set, pod)));
    let mut leaving = BTreeMap::<_, BTreeSet<_>>::new();
    for (object, pod) in wanted.chain(pods.iter().map(|pod| (pod, pod.metadata.name.clone()))) {
        if !plans(&pod) {
            leaving.entry(object.label(ROLE_LABEL)).or_default().insert(pod);
        }
    }
    leaving
}
