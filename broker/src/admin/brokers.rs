//! Brokers: who they are, their health and load, and which one serves a topic.

use std::collections::{BTreeMap, BTreeSet};

use geminga_admin::stats::TopicStats;
use geminga_rpc::broker::Registration;
use http::Method;
use serde_json::{Value, json};

use super::answer::{Answer, Refusal, json, typed};
use super::call::Call;
use super::route::{Place, Route};
use crate::catalog::Bundle;

const LOOKUP: &str = "/lookup/v2/topic/{domain}/{tenant}/{namespace}/{topic}";

pub(super) fn routes() -> Vec<Route> {
    let at = |rest| format!("/admin/v2/{rest}");
    let always = [
        Route::new(Method::GET, at("brokers/health"), "Whether this broker can serve", health),
        Route::new(Method::GET, at("brokers/ready"), "The same", health),
        Route::new(Method::GET, at("brokers/version"), "Geminga's version", async |_| {
            Ok(typed("text/plain", env!("CARGO_PKG_VERSION")))
        }),
        Route::new(Method::GET, LOOKUP, "The broker that serves a topic", lookup)
            .at(Place::TopicCluster)
            .parameters(&["listenerName"]),
        Route::new(Method::GET, format!("{LOOKUP}/bundle"), "A topic's bundle, as text", async |call| {
            Ok(typed("text/plain", Bundle::of(&call.topic()?, &call.namespace()?.1).range()))
        }),
        Route::new(Method::GET, at("broker-stats/topics"), "The stats of this broker's loaded topics", topics),
        Route::new(Method::GET, at("broker-stats/metrics"), "Their sums, by namespace", metrics),
        Route::new(Method::GET, at("broker-stats/load-report"), "Their sums, by bundle and in all", load_report),
    ];
    let mut routes = vec![
        Route::new(Method::GET, at("brokers"), "The live brokers", list),
        Route::new(Method::GET, at("brokers/{cluster}"), "The same, for this cluster's name", list),
        Route::new(Method::GET, at("brokers/leaderBroker"), "The oldest broker: none is a leader", leader),
        Route::new(Method::GET, at("brokers/{cluster}/{broker}/ownedNamespaces"), "A broker's bundles", owned),
    ];
    routes.extend(always.map(Route::survives_outage));
    for path in ["brokers/internal-configuration", "brokers/backlog-quota-check"] {
        routes.push(Route::new(Method::GET, at(path), "Not supported", async |call| {
            Err(Refusal::not_built(format!("Geminga does not support GET {}", call.path)))
        }));
    }
    routes
}

/// The host and port of its admin API.
pub(super) fn broker_id(broker: &Registration) -> &str {
    geminga_node::address_of(&broker.http_url)
}

async fn list(call: Call) -> Answer {
    if !["", &call.shared.cluster.name].contains(&call.part("cluster")) {
        return Err(Refusal::not_found(format!("this is the cluster {}: ask the other", call.shared.cluster.name)));
    }
    Ok(json(&call.shared.ownership.brokers().values().map(|it| broker_id(it)).collect::<BTreeSet<_>>()))
}

async fn leader(Call { shared, .. }: Call) -> Answer {
    let oldest = shared.ownership.brokers().pop_first().map_or_else(|| shared.ownership.me().clone(), |(_, it)| it);
    Ok(json(&json!({"serviceUrl": oldest.http_url, "brokerId": broker_id(&oldest)})))
}

async fn owned(call: Call) -> Answer {
    call.shared.refresh_owners().await;
    let (ownership, name) = (&call.shared.ownership, call.part("broker"));
    let found = ownership.brokers().into_iter().find(|(_, it)| broker_id(it) == name || it.name == name);
    let (session, _) = found.ok_or_else(|| Refusal::not_found(format!("there is no broker {name:?}")))?;
    let status = json!({"broker_assignment": "shared", "is_controlled": false, "is_active": true});
    Ok(json(&ownership.bundles_of(session).into_iter().map(|bundle| (bundle, status.clone())).collect::<Value>()))
}

/// The stats of the topics that are loaded here, by bundle.
async fn loaded(call: &Call) -> BTreeMap<Bundle, Vec<(geminga_model::TopicName, TopicStats)>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for (name, handle) in call.shared.topics.loaded(|_| true) {
        if let (Ok(stats), Ok((namespace, _))) =
            (handle.stats(false).await, call.shared.catalog.namespace(name.namespace()))
        {
            all.entry(Bundle::of(&name, &namespace)).or_default().push((name, stats));
        }
    }
    all
}

async fn topics(call: Call) -> Answer {
    let mut shown = json!({});
    for (bundle, topics) in loaded(&call).await {
        for (name, stats) in topics {
            shown[bundle.namespace.as_str()][bundle.range()][name.domain().as_str()][name.to_string()] = json!(stats);
        }
    }
    Ok(json(&shown))
}

fn consumers(stats: &TopicStats) -> usize {
    stats.subscriptions.values().map(|subscription| subscription.consumers.len()).sum()
}

async fn metrics(call: Call) -> Answer {
    let (loaded, mut namespaces) = (loaded(&call).await, BTreeMap::<_, Vec<_>>::new());
    for (bundle, topics) in &loaded {
        namespaces.entry(bundle.namespace.as_str()).or_default().extend(topics.iter().map(|(_, stats)| stats));
    }
    let shown = namespaces.into_iter().map(|(namespace, topics)| {
        let (broker, sum) = (broker_id(call.shared.ownership.me()), TopicStats::sum(topics));
        json!({
            "dimensions": {"broker": broker, "cluster": call.shared.cluster.name, "namespace": namespace},
            "metrics": {
                "brk_in_rate": sum.msg_rate_in,
                "brk_in_tp_rate": sum.msg_throughput_in,
                "brk_out_rate": sum.msg_rate_out,
                "brk_out_tp_rate": sum.msg_throughput_out,
                "brk_storage_size": sum.storage_size,
                "brk_no_of_producers": sum.publishers.len(),
                "brk_no_of_consumers": consumers(&sum),
                "brk_msg_backlog": sum.subscriptions.values().map(|it| it.msg_backlog).sum::<u64>(),
            },
        })
    });
    Ok(json(&shown.collect::<Value>()))
}

async fn load_report(call: Call) -> Answer {
    let (loaded, ownership) = (loaded(&call).await, &call.shared.ownership);
    let figures = |topics: Vec<&TopicStats>, [count, producer_count, consumer_count]: [&str; 3]| {
        let sum = TopicStats::sum(topics.iter().copied());
        json!({
            "msgRateIn": sum.msg_rate_in,
            "msgThroughputIn": sum.msg_throughput_in,
            "msgRateOut": sum.msg_rate_out,
            "msgThroughputOut": sum.msg_throughput_out,
            count: topics.len(),
            producer_count: sum.publishers.len(),
            consumer_count: consumers(&sum),
        })
    };
    let all = loaded.values().flatten().map(|(_, stats)| stats).collect();
    let mut report = figures(all, ["numTopics", "numProducers", "numConsumers"]);
    let by_bundle = loaded.iter().map(|(bundle, topics)| {
        let topics = topics.iter().map(|(_, stats)| stats).collect();
        (bundle.to_string(), figures(topics, ["topics", "producerCount", "consumerCount"]))
    });
    let bundles: Vec<_> = ownership.tenures().iter().map(|tenure| tenure.bundle.to_string()).collect();
    report["lastStats"] = by_bundle.collect();
    report["numBundles"] = bundles.len().into();
    report["bundles"] = bundles.into();
    report["webServiceUrl"] = ownership.me().http_url.as_str().into();
    report["pulsarServiceUrl"] = ownership.me().service_url.as_str().into();
    let listeners = ownership.me().listeners.iter().map(|it| {
        let urls = json!({
            "brokerServiceUrl": it.service_url,
            "brokerServiceUrlTls": it.service_url_tls,
            "brokerHttpUrl": it.http_url,
            "brokerHttpsUrl": it.http_url_tls,
        });
        (it.name.as_str(), urls)
    });
    report["advertisedListeners"] = listeners.collect();
    report["loadReportType"] = "LocalBrokerData".into();
    Ok(json(&report))
}

async fn health(Call { shared, .. }: Call) -> Answer {
    if !shared.ownership.is_fresh() {
        Err(Refusal::unavailable("this broker cannot reach the metastore"))
    } else if !shared.node.is_ready() || !shared.can_write() {
        Err(Refusal::unavailable("this broker cannot reach enough bookies"))
    } else {
        Ok(typed("text/plain", "ok"))
    }
}

async fn lookup(call: Call) -> Answer {
    let (broker, listener) = (call.shared.lookup(&call.topic()?).await?, call.parameter("listenerName"));
    let ((pulsar, pulsar_tls), (http, https)) =
        broker.urls_at(&listener.unwrap_or_default()).map_err(Refusal::invalid)?;
    // The C++ client crashes unless the keys for both kinds of URL are there.
    let mut urls = json!({
        "brokerUrl": pulsar.unwrap_or_default(),
        "nativeUrl": pulsar.unwrap_or_default(),
        "httpUrl": http.unwrap_or_default(),
        "brokerUrlTls": pulsar_tls.unwrap_or_default(),
        "brokerUrlSsl": pulsar_tls.unwrap_or_default(),
    });
    https.into_iter().for_each(|url| urls["httpUrlTls"] = url.into());
    Ok(json(&urls))
}
