//! Whether the cluster can spare a pod. Kubernetes knows only that each process is ready.

use geminga_autorecovery::reports::Status;
use geminga_metastore::admin::{Member, Role};

use super::release::{BOOKIE, pod_at};
use crate::commands::status::plain;

/// A member that is further behind the others has not caught up.
const MAX_LAG_ENTRIES: u64 = 1000;

/// Why the metastore cannot spare a member.
pub fn of_metastore<'a>(members: impl Iterator<Item = &'a Member> + Clone) -> Option<String> {
    let newest = members.clone().filter_map(|member| member.applied).max().unwrap_or(0);
    members.into_iter().find_map(|member| {
        let fault = match member.applied {
            None => "does not answer",
            Some(applied) if member.role == Role::Learner || newest - applied > MAX_LAG_ENTRIES => "is catching up",
            Some(_) => return None,
        };
        Some(format!("the metastore's member {} {fault}", pod_at(&member.address)))
    })
}

/// Whether a pod that is not ready may yet be part of the majority: without a leader, sound members are not ready either.
pub fn is_needed(members: &[Member], pod: &str, is_ready: impl Fn(&str) -> bool) -> bool {
    let voters = members.iter().filter(|member| member.role != Role::Learner);
    let answering = voters.clone().filter(|member| member.applied.is_some()).map(|member| pod_at(&member.address));
    answering.clone().any(|name| name == pod) && 2 * answering.filter(|name| is_ready(name)).count() <= voters.count()
}

/// Why none of these bookies can be spared. One that has just restarted is ready long before it has what it missed.
pub fn of_bookies<'a>(status: &Status, mut names: impl Iterator<Item = &'a str>, copies_count: bool) -> Option<String> {
    let is_up = |name: &str| status.nodes.iter().any(|node| node.role == BOOKIE && node.name == name && node.up);
    let short = status.audit.under_replicated_ledgers;
    if let Some(name) = names.find(|name| !is_up(name)) {
        Some(format!("the brokers do not reach bookie {name}"))
    } else if copies_count && short > 0 {
        let first = status.audit.problems.first().map(|it| format!(", as of {}: {}", it.topic, it.reason));
        Some(format!("{short} ledgers are under-replicated{}", plain(&first.unwrap_or_default())))
    } else {
        None
    }
}
