//! The rates and backlogs of a namespace's loaded topics. Asking loads none.

use std::collections::BTreeMap;

use geminga_admin::stats::TopicStats;
use http::Method;
use serde::{Deserialize, Serialize};

use super::answer::{Answer, Refusal, json, parse};
use super::call::Call;
use super::forward::answer_all;
use super::route::{NAMESPACE, Place, Route};
use crate::catalog::Bundle;

const MAX_LISTED_TOPICS: usize = 1000;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Figures {
    msg_rate_in: f64,
    msg_rate_out: f64,
    msg_throughput_in: f64,
    msg_throughput_out: f64,
    /// Of all subscriptions, in entries.
    msg_backlog: u64,
    storage_size: u64,
    producers: usize,
    consumers: usize,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Traffic {
    /// The brokers that it is from.
    brokers: Vec<String>,
    total: Figures,
    /// A partitioned topic is one.
    topics: BTreeMap<String, Figures>,
    /// Only the busiest are listed.
    is_truncated: bool,
}

pub(super) fn routes() -> Vec<Route> {
    let at = |rest| format!("{NAMESPACE}/{rest}");
    let routes = [
        Route::new(Method::GET, at("traffic"), "The rates and backlogs of a namespace's loaded topics", of_all),
        Route::new(Method::GET, at("{bundle}/traffic"), "The same, of all that a bundle's owner has", of_this_broker)
            .at(Place::BundleOwner),
    ];
    routes.map(|route| route.parameters(&["limit"]).survives_outage()).into()
}

fn limit(call: &Call) -> Result<usize, Refusal> {
    Ok(call.parsed_parameter("limit")?.unwrap_or(MAX_LISTED_TOPICS).min(MAX_LISTED_TOPICS))
}

async fn of_all(call: Call) -> Answer {
    let ((name, namespace, _), limit) = (call.namespace()?, limit(&call)?);
    let owned = |bundle| Some((call.shared.ownership.claim(&bundle)?.session, bundle));
    let one_of_each_owner: BTreeMap<_, _> = Bundle::all(&name, &namespace).filter_map(owned).collect();
    let ask = |bundle| call.to(Method::GET, format!("/admin/v2/namespaces/{bundle}/traffic"), &call.query);
    let mut all = Traffic::default();
    for answer in answer_all(one_of_each_owner.into_values().map(ask).collect()).await {
        let part: Traffic = parse(&answer?)?;
        // A broker answers twice if it has just taken a bundle over.
        if !part.brokers.iter().any(|broker| all.brokers.contains(broker)) {
            all.brokers.extend(part.brokers);
            all.total.add(part.total);
            all.is_truncated |= part.is_truncated;
            part.topics.into_iter().for_each(|(name, figures)| all.topics.entry(name).or_default().add(figures));
        }
    }
    Ok(json(&all.busiest(limit)))
}

async fn of_this_broker(call: Call) -> Answer {
    let (shared, namespace, limit) = (&call.shared, call.namespace()?.0, limit(&call)?);
    let mut traffic = Traffic { brokers: vec![shared.ownership.me().name.clone()], ..Traffic::default() };
    for (name, handle) in shared.topics.loaded(|bundle| bundle.namespace == namespace) {
        // One that is being unloaded has no figures.
        let Ok(figures) = handle.stats(false).await.map(Figures::of) else { continue };
        let whole = name.as_partition().filter(|_| shared.catalog.is_partition(&name)).map_or(name, |(whole, _)| whole);
        traffic.total.add(figures);
        traffic.topics.entry(whole.to_string()).or_default().add(figures);
    }
    Ok(json(&traffic.busiest(limit)))
}

impl Traffic {
    fn busiest(self, limit: usize) -> Self {
        let mut topics: Vec<_> = self.topics.into_iter().collect();
        let weight = |it: &Figures| it.msg_rate_in + it.msg_rate_out + it.msg_backlog as f64;
        topics.sort_by(|(_, one), (_, other)| weight(other).total_cmp(&weight(one)));
        let is_truncated = self.is_truncated || topics.len() > limit;
        Self { topics: topics.into_iter().take(limit).collect(), is_truncated, ..self }
    }
}

impl Figures {
    fn of(stats: TopicStats) -> Self {
        Self {
            msg_rate_in: stats.msg_rate_in,
            msg_rate_out: stats.msg_rate_out,
            msg_throughput_in: stats.msg_throughput_in,
            msg_throughput_out: stats.msg_throughput_out,
            msg_backlog: stats.subscriptions.values().map(|it| it.msg_backlog).sum(),
            storage_size: stats.storage_size,
            producers: stats.publishers.len(),
            consumers: stats.subscriptions.values().map(|it| it.consumers.len()).sum(),
        }
    }

    fn add(&mut self, other: Self) {
        self.msg_rate_in += other.msg_rate_in;
        self.msg_rate_out += other.msg_rate_out;
        self.msg_throughput_in += other.msg_throughput_in;
        self.msg_throughput_out += other.msg_throughput_out;
        self.msg_backlog += other.msg_backlog;
        self.storage_size += other.storage_size;
        self.producers += other.producers;
        self.consumers += other.consumers;
    }
}
