//! The steps that wait for the cluster to say something.

use std::time::Duration;

use geminga_node::Dialer;
use http::Method;
use serde::Deserialize;
use tokio::time::{Instant, sleep, timeout_at};

use super::{Player, command};
use crate::check::history::STORE;
use crate::local::{Node, Role};
use crate::{Error, admin};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// Each status call makes an audit, which is work for the cluster.
const AUDIT_INTERVAL: Duration = Duration::from_millis(250);
/// For the metrics of a broker that may be paused.
const GLANCE_TIMEOUT: Duration = Duration::from_secs(2);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
/// How long repair waits for an absent bookie. Short, so that it runs into the faults too.
const REPAIR_DELAY: &str = "1s";

/// Polls until `holds` succeeds. When time runs out, the error is the last reason that it gave.
pub(crate) async fn eventually<T>(
    timeout: Duration,
    mut holds: impl AsyncFnMut() -> Result<T, String>,
) -> Result<T, Error> {
    let (deadline, mut reason) = (Instant::now() + timeout, "there was no answer".to_owned());
    while Instant::now() < deadline {
        match timeout_at(deadline, holds()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(why_not)) => reason = why_not,
            Err(_) => break,
        }
        sleep(POLL_INTERVAL).await;
    }
    Err(Error::Failed(format!("after {timeout:?}, {reason}")))
}

#[derive(Default, Deserialize)]
struct Audit {
    under_replicated_ledgers: u64,
    misplaced_ledgers: u64,
}

impl Player<'_> {
    pub(super) async fn wait_for_flow(&self, timeout: Duration) -> Result<String, Error> {
        self.rig.iter().for_each(|rig| rig.reset_traffic_counts());
        let (since, cut_zones) = (self.now(), self.cut_zones());
        let flowing = async || match (self.load.failure(), &self.load.stalled(since, &cut_zones)[..]) {
            (Some(failure), _) => Ok(Err(Error::Failed(failure))),
            (None, []) => Ok(Ok(())),
            (None, stalled @ [first, ..]) => {
                Err(format!("{} topics still take no writes, such as {first}", stalled.len()))
            }
        };
        eventually(timeout, flowing).await??;
        let excuse = |zone: &String| match zone.as_str() {
            STORE => format!(" that can do without {STORE}"),
            zone => format!(" outside zone {zone}"),
        };
        let who = Vec::from_iter(cut_zones.iter().map(excuse)).join(" and");
        Ok(format!("every producer{who} has a receipt for a new message"))
    }

    /// Waits until an audit finds everything in order, or until one does not.
    pub(super) async fn wait_for_audit(&self, in_order: bool, timeout: Duration) -> Result<String, Error> {
        let mut first_finding = None;
        let audited = async || {
            let why_not = match self.audit().await {
                Ok(Audit { under_replicated_ledgers: short, misplaced_ledgers: misplaced }) => {
                    let finding = format!("{short} ledgers under-replicated and {misplaced} misplaced");
                    if in_order == (short == 0 && misplaced == 0) {
                        return Ok(finding);
                    }
                    first_finding.get_or_insert_with(|| finding.clone());
                    format!("the audit finds {finding}")
                }
                Err(cause) => format!("`geminga status` fails: {cause}"),
            };
            sleep(AUDIT_INTERVAL).await;
            Err(why_not)
        };
        let finding = eventually(timeout, audited).await?;
        Ok(match first_finding.filter(|_| in_order) {
            Some(first) => format!("from {first} to none"),
            None => finding,
        })
    }

    pub(super) async fn wait_for_metric(
        &self,
        nodes: &[Node],
        name: &str,
        is_awaited: fn(f64) -> bool,
        timeout: Duration,
    ) -> Result<String, Error> {
        let reached = async || {
            let mut values = Vec::new();
            for node in nodes {
                match sum_of(name, &metrics_of(&self.urls.dialer, node).await?) {
                    Some(value) if is_awaited(value) => values.push(format!("{value} on {}", node.name)),
                    Some(value) => return Err(format!("{name} is still {value} on {}", node.name)),
                    None => return Err(format!("{} has no metric {name}", node.name)),
                }
            }
            Ok(format!("it is {}", values.join(", ")))
        };
        eventually(timeout, reached).await
    }

    pub(super) async fn set_repair(&self, on: bool) -> Result<String, Error> {
        for url in self.cluster_urls() {
            self.geminga(
                &["autorecovery", "set", "--repair", if on { "on" } else { "off" }, "--delay", REPAIR_DELAY],
                url,
            )
            .await?;
        }
        Ok(format!("accepted, with a delay of {REPAIR_DELAY}"))
    }

    /// Summed over the clusters.
    async fn audit(&self) -> Result<Audit, String> {
        let mut sum = Audit::default();
        for url in self.cluster_urls() {
            let output = self.geminga(&["status", "--json"], url).await.map_err(|error| error.to_string())?;
            let audit: Audit = serde_json::from_str(&output).map_err(|cause| cause.to_string())?;
            sum.under_replicated_ledgers += audit.under_replicated_ledgers;
            sum.misplaced_ledgers += audit.misplaced_ledgers;
        }
        Ok(sum)
    }

    pub(super) async fn geminga(&self, words: &[&str], admin_url: &str) -> Result<String, Error> {
        let mut command = tokio::process::Command::new(self.binary);
        command.args(words).args(["--admin-url", admin_url]).args(self.urls.access.flags());
        command::run(command, COMMAND_TIMEOUT).await
    }

    /// Of each cluster, or of the region, the URL of one node of a role that no fault touches, if there is one.
    pub(super) fn well_urls(&self, role: Role) -> Vec<&str> {
        let is_well =
            |node: &Node| self.faults.iter().all(|fault| fault.nodes.iter().all(|other| other.name != node.name));
        let mut nodes: Vec<_> =
            self.rig.iter().flat_map(|rig| &rig.cluster.layout.nodes).filter(|node| node.role == role).collect();
        nodes.sort_by_key(|node| (&node.cluster, !is_well(node)));
        nodes.dedup_by_key(|node| &node.cluster);
        nodes.into_iter().map(|node| node.http_url.as_str()).collect()
    }

    /// An admin URL for each cluster.
    pub(super) fn cluster_urls(&self) -> Vec<&str> {
        if self.rig.is_some() { self.well_urls(Role::Broker) } else { vec![&self.urls.admin] }
    }
}

/// The topics that are loaded on the brokers among `nodes`, if there are brokers and they all answer.
pub(super) async fn topics_served(dialer: &Dialer, nodes: impl IntoIterator<Item = &Node>) -> Option<u64> {
    let mut total = None;
    for broker in nodes.into_iter().filter(|node| node.role == Role::Broker) {
        let page = tokio::time::timeout(GLANCE_TIMEOUT, metrics_of(dialer, broker)).await.ok()?.ok()?;
        *total.get_or_insert(0) += sum_of("geminga_broker_topics", &page)? as u64;
    }
    total
}

async fn metrics_of(dialer: &Dialer, node: &Node) -> Result<String, String> {
    admin::call(dialer, Method::GET, &format!("{}/metrics?tenants=false", node.http_url), None)
        .await
        .map_err(|error| error.to_string())
}

/// The sum of a metric's series, on a page in Prometheus's text format.
fn sum_of(name: &str, page: &str) -> Option<f64> {
    let series = page.lines().filter_map(|line| line.strip_prefix(name)).filter(|rest| rest.starts_with([' ', '{']));
    series.filter_map(|rest| rest.rsplit(' ').next()?.parse::<f64>().ok()).reduce(|sum, value| sum + value)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_metric_is_summed_over_its_labels_and_not_confused_with_a_longer_name() {
        let page = "# HELP errors x\nerrors{kind=\"a b\"} 2\nerrors{kind=\"c\"} 1\nerrors_total 9\n";
        assert_eq!((super::sum_of("errors", page), super::sum_of("error", page)), (Some(3.0), None));
    }
}
