//! Stream topics. Any broker of the namespace's cluster answers.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use geminga_admin::shape::{Field, Shape};
use geminga_meta::Txn;
use geminga_stream::{Bounds, Error, SETTINGS, Setting, Settings, Topic, WalKind};
use http::{Method, StatusCode};
use serde::Deserialize;
use serde_json::Value;

use super::answer::{Answer, Refusal, done, json};
use super::call::Call;
use super::route::{Route, STREAMS};
use crate::census::{Lag, holdings};
use crate::stream_reports::{
    Holdings, LagRow, Overview, PartitionRow, STREAMS_PATH, SettingRow, TopicReport, TopicRow,
};

const BODY: Shape =
    Shape::Object(&[Field::new("partitions", Shape::Int), Field::new("settings", Shape::Map(&Shape::Text))]);
const MAX_LAGGING: usize = 10;
const CENSUS_PATIENCE: Duration = Duration::from_secs(20);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Change {
    partitions: Option<u32>,
    /// Null brings a default back.
    settings: BTreeMap<String, Value>,
}

pub(super) fn routes() -> Vec<Route> {
    let topic = format!("{STREAMS}/topics/{{topic}}");
    vec![
        Route::new(Method::GET, STREAMS_PATH, "All that stream topics hold, and the groups furthest behind", overview),
        Route::new(Method::GET, format!("{STREAMS}/topics"), "A namespace's stream topics", list),
        Route::new(Method::GET, &topic, "A stream topic's settings, and its partitions' offsets and sizes", show),
        Route::new(Method::PUT, &topic, "Create a stream topic", create).body(BODY),
        Route::new(Method::POST, &topic, "Change a stream topic's settings, or add partitions", change).body(BODY),
        Route::new(Method::DELETE, &topic, "Delete a stream topic, with its records", delete),
    ]
}

async fn overview(call: Call) -> Answer {
    let streams = &call.streaming()?.streams;
    streams.catalog().catch_up().await;
    let lagging = call.shared.lags(streams, CENSUS_PATIENCE).await.map(|lags| {
        let mut behind: Vec<_> = lags.iter().filter(|it| it.records > 0).collect();
        behind.sort_unstable_by_key(|it| Reverse(it.records));
        let row = |Lag { namespace, group, topic, records }: &Lag| LagRow {
            namespace: namespace.to_string(),
            group: group.to_string(),
            topic: topic.clone(),
            lag: *records,
        };
        behind.into_iter().take(MAX_LAGGING).map(row).collect()
    });
    let topics = call.shared.served_streams(streams);
    let holdings = topics.iter().map(|topic| holdings(streams, topic)).sum();
    Ok(json(&Overview { topics: topics.len(), holdings, lagging }))
}

async fn list(call: Call) -> Answer {
    let (streams, namespace) = (&call.streaming()?.streams, call.namespace()?.0);
    streams.catalog().catch_up().await;
    let topics = streams.catalog().list(&namespace);
    Ok(json(&topics.iter().map(|topic| row(topic, holdings(streams, topic))).collect::<Vec<_>>()))
}

async fn show(call: Call) -> Answer {
    let topic = find(&call).await?;
    let logs = call.streaming()?.streams.index().topic_bounds(topic.id).await.map_err(refusal)?;
    let setting = |it: &Setting| {
        let (value, is_default) = (topic.settings.get(it).to_owned(), !topic.settings.is_set(it));
        (it.name.to_owned(), SettingRow { value, is_default, about: it.about.to_owned() })
    };
    let partition = |partition, it: &Bounds| PartitionRow {
        partition,
        start_offset: it.start,
        end_offset: it.end,
        bytes: it.bytes(),
        wal_records: Holdings::from(*it).wal_records,
        last_stored_ms: Some(it.stored_ms).filter(|ms| *ms > 0),
    };
    Ok(json(&TopicReport {
        row: row(&topic, logs.values().copied().map(Holdings::from).sum()),
        created_ms: topic.created_ms,
        settings: SETTINGS.iter().map(setting).collect(),
        offsets: logs.iter().map(|(log, bounds)| partition(log.partition, bounds)).collect(),
    }))
}

async fn create(call: Call) -> Answer {
    let (catalog, namespace, name) = (call.streaming()?.streams.catalog(), call.namespace()?.0, call.part("topic"));
    let (change, mut settings) = (Change::of(&call)?, Settings::default());
    let partitions = change.partitions.ok_or_else(|| Refusal::malformed(r#"the body needs "partitions""#))?;
    change.apply(&mut settings).map_err(refusal)?;
    // Before the quota, which would otherwise be blamed.
    catalog.catch_up().await;
    if catalog.get(&namespace, name).is_some() {
        return Err(refusal(Error::Exists));
    }
    let guard = reserve(&call, partitions).await?;
    catalog.create(&namespace, name, partitions, settings, guard).await.map_err(refusal)?;
    Ok(done())
}

async fn change(call: Call) -> Answer {
    let (topic, change) = (find(&call).await?, Change::of(&call)?);
    if change.partitions.is_none() && change.settings.is_empty() {
        return Err(Refusal::malformed(r#"the body needs "partitions" or "settings""#));
    }
    let guard = match change.partitions.unwrap_or(0).saturating_sub(topic.partitions) {
        0 => Txn::new(),
        added => reserve(&call, added).await?,
    };
    let edit = |settings: &mut Settings, partitions: &mut u32| {
        // The quota was asked about a topic of that size.
        if *partitions != topic.partitions {
            return Err(Error::Superseded);
        }
        *partitions = change.partitions.unwrap_or(topic.partitions);
        change.apply(settings)
    };
    call.streaming()?.streams.catalog().update(&topic.namespace, &topic.name, guard, edit).await.map_err(refusal)?;
    Ok(done())
}

async fn delete(call: Call) -> Answer {
    let (catalog, topic) = (call.streaming()?.streams.catalog(), find(&call).await?);
    catalog.delete(&topic.namespace, &topic.name, Txn::new()).await.map_err(refusal)?;
    Ok(done())
}

/// What is committed with new partitions, to keep the quotas.
async fn reserve(call: &Call, partitions: u32) -> Result<Txn, Refusal> {
    call.shared.catalog.reserve_streams(&call.namespace_name()?, partitions).await?.map_err(Refusal::invalid)
}

pub(super) async fn find(call: &Call) -> Result<Arc<Topic>, Refusal> {
    let (catalog, namespace, name) = (call.streaming()?.streams.catalog(), call.namespace()?.0, call.part("topic"));
    geminga_stream::check_name(name).map_err(refusal)?;
    catalog.catch_up().await;
    let missing = || Refusal::not_found(format!("Stream topic {namespace}/{name} does not exist"));
    catalog.get(&namespace, name).ok_or_else(missing)
}

fn row(topic: &Topic, holdings: Holdings) -> TopicRow {
    let wal = match topic.settings.wal() {
        WalKind::Objects => "objects",
        WalKind::Bookies => "bookies",
    };
    TopicRow { name: topic.name.clone(), wal: wal.into(), holdings }
}

impl Change {
    fn of(call: &Call) -> Result<Self, Refusal> {
        let read = serde_json::from_value::<Option<Self>>(call.json()?);
        read.map(Option::unwrap_or_default)
            .map_err(|cause| Refusal::malformed(format!("the body is not valid: {cause}")))
    }

    fn apply(&self, settings: &mut Settings) -> Result<(), Error> {
        self.settings.iter().try_for_each(|(name, value)| match value {
            Value::Null => settings.set(name, None),
            Value::String(text) => settings.set(name, Some(text)),
            other => settings.set(name, Some(&other.to_string())),
        })
    }
}

fn refusal(error: Error) -> Refusal {
    let status = match error {
        // The route is run again, in whichever cluster then has the namespace.
        Error::Sealed | Error::Superseded => Refusal::MOVED,
        Error::NotFound => StatusCode::NOT_FOUND,
        Error::Exists => StatusCode::CONFLICT,
        Error::Retry(_) => StatusCode::SERVICE_UNAVAILABLE,
        Error::Corrupt(_) => StatusCode::INTERNAL_SERVER_ERROR,
        _ => StatusCode::PRECONDITION_FAILED,
    };
    Refusal::new(status, error.to_string())
}
