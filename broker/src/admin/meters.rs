//! What a cloud charges a cluster for: bytes between zones, requests of the object store, and storage.

use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use geminga_lake::table::TableId;
use geminga_ledger::{LEDGER_PREFIX, Record};
use geminga_meta::{KeyValue, Range, trailing_number};
use geminga_model::LedgerId;
use geminga_node::http_client;
use geminga_rpc::compactor;
use geminga_stream::{Index, LEDGER_OWNER};
use http::Method;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::answer::{Answer, Refusal, json};
use super::brokers::broker_id;
use super::call::Call;
use super::route::Route;

const SCRAPE_TIMEOUT: Duration = Duration::from_secs(5);
const IN_FLIGHT: usize = 32;

/// Each is the sum of the series whose names begin like this, and that have this label.
const COUNTERS: &[(&str, &str, &str)] = &[
    ("started_seconds", "process_start_time_seconds", ""),
    ("pulsar_bytes_in", "geminga_broker_bytes_in_total", ""),
    ("kafka_bytes_in", "geminga_kafka_bytes_total", "direction=\"in\""),
    ("kafka_bytes_across", "geminga_kafka_bytes_total", "zone=\"other\""),
    ("kafka_bytes_unplaced", "geminga_kafka_bytes_total", "zone=\"unknown\""),
    ("kafka_bytes_to_bookies", "geminga_stream_flushed_bytes_total", "wal=\"bookies\""),
    ("bookie_bytes_across", "geminga_ledger_cross_zone_", ""),
    ("puts", "geminga_object_requests_total", "op=\"put\""),
    ("lists", "geminga_object_requests_total", "op=\"list\""),
    ("gets", "geminga_object_requests_total", "op=\"get\""),
];

/// On bookies, every copy counts.
#[derive(Default, Serialize)]
struct Storage {
    ledger_disk_bytes: u64,
    ledger_object_bytes: u64,
    stream_disk_bytes: u64,
    stream_object_bytes: u64,
}

pub(super) fn routes() -> Vec<Route> {
    let traffic = "Each broker's and compactor's counts of bytes between zones, and of requests of the object store";
    let storage = "The bytes that each engine keeps on bookies and in the object store";
    let routes = [
        Route::new(Method::GET, "/admin/geminga/v1/meters/traffic", traffic, of_nodes),
        Route::new(Method::GET, "/admin/geminga/v1/meters/storage", storage, of_storage),
    ];
    routes.into()
}

/// By address. A node that does not answer is null.
async fn of_nodes(call: Call) -> Answer {
    let shared = &call.shared;
    let mut addresses: Vec<_> = shared.ownership.brokers().values().map(|it| broker_id(it).to_owned()).collect();
    for stored in shared.meta.scan(Range::prefix(compactor::REGISTRATION_PREFIX)).await? {
        addresses.extend(stored.decode::<compactor::Registration>()?.http_address);
    }
    let scrape = |address: String| {
        let dialer = shared.node.dialer.clone();
        async move {
            let mut request = http::Request::new(Bytes::new());
            *request.uri_mut() = http::Uri::from_static("/metrics?tenants=false");
            let reply = tokio::time::timeout(SCRAPE_TIMEOUT, http_client::send(&dialer, &address, request)).await;
            let reply = reply.ok().and_then(Result::ok).filter(|reply| reply.status().is_success());
            (address, json!(reply.map(|reply| counters(&String::from_utf8_lossy(reply.body())))))
        }
    };
    let nodes: Map<_, _> = futures::stream::iter(addresses).map(scrape).buffer_unordered(IN_FLIGHT).collect().await;
    Ok(json(&nodes))
}

fn counters(page: &str) -> Map<String, Value> {
    let sum = |start: &str, label: &str| {
        let series = page.lines().filter(|line| line.starts_with(start) && line.contains(label));
        series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum::<f64>() as u64
    };
    COUNTERS.iter().map(|(name, start, label)| (name.to_string(), sum(start, label).into())).collect()
}

async fn of_storage(call: Call) -> Answer {
    let (shared, mut storage) = (&call.shared, Storage::default());
    let (index, mut range) = (Index::new(shared.meta.clone()), Range::prefix(LEDGER_PREFIX));
    let size = |stored: KeyValue| async move {
        let (record, id) = (Record::decode(&stored)?, LedgerId(trailing_number(&stored.key).unwrap_or_default()));
        let extent = match record.closed() {
            Some(closed) => closed,
            // It may have been deleted since.
            None => shared.ledgers.extent(id).await.unwrap_or_default(),
        };
        Ok::<_, geminga_ledger::Error>((
            record.owner == LEDGER_OWNER,
            extent.bytes * record.policy.quorum.write() as u64,
        ))
    };
    loop {
        let page = index.page(&mut range).await.map_err(unavailable)?;
        if page.is_empty() {
            break;
        }
        let sizes = futures::stream::iter(page).map(size).buffer_unordered(IN_FLIGHT).try_collect::<Vec<_>>();
        for (is_stream, bytes) in sizes.await.map_err(unavailable)? {
            *(if is_stream { &mut storage.stream_disk_bytes } else { &mut storage.ledger_disk_bytes }) += bytes;
        }
    }
    if let Some(wal) = shared.streaming.as_ref().map(|it| it.streams.wal()) {
        let tables = TableId::root(shared.cluster.id);
        let offloaded = format!("{tables}/pulsar-");
        for folder in [wal.folder(), &tables] {
            for object in wal.objects().list(folder).await.map_err(unavailable)? {
                match object.name.starts_with(&offloaded) {
                    true => storage.ledger_object_bytes += object.bytes,
                    false => storage.stream_object_bytes += object.bytes,
                }
            }
        }
    }
    Ok(json(&storage))
}

fn unavailable(cause: impl ToString) -> Refusal {
    Refusal::unavailable(cause.to_string())
}
