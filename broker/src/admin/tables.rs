//! Making a topic a table, and asking where that is. The compactor does the rest.

use geminga_admin::table::Table;
use geminga_lake::Decoders;
use geminga_lake::table::{Delta, Format, Iceberg, Settings, Status, TableId, settings_prefix};
use geminga_meta::{Outcome, Range, Txn, Version};
use geminga_model::{Domain, NamespaceName, TopicName};
use geminga_objects::Objects;
use geminga_schema::Registry;
use geminga_stream::{keys, now_ms};
use http::Method;
use prost::Message;

use super::answer::{Answer, Refusal, done, json};
use super::call::Call;
use super::route::{NAMESPACE, Route, TOPIC};

pub(super) fn routes() -> Vec<Route> {
    let (table, format) = (format!("{TOPIC}/table"), format!("{TOPIC}/table/{{format}}"));
    vec![
        Route::new(Method::GET, format!("{NAMESPACE}/tables"), "List the topics that are tables", list),
        Route::new(Method::GET, table, "Where a topic's table is, and how it stands", show),
        Route::new(Method::PUT, &format, "Make a topic a table: iceberg or delta", enable),
        Route::new(Method::DELETE, &format, "Stop keeping a topic's table in a format", disable),
    ]
}

impl From<geminga_lake::Error> for Refusal {
    fn from(error: geminga_lake::Error) -> Self {
        Self::unavailable(error.to_string())
    }
}

/// A topic's table, enabled or not.
pub(super) struct Found {
    pub id: TableId,
    pub namespace: NamespaceName,
    pub settings: Settings,
    version: Version,
}

impl Found {
    fn folder(&self, call: &Call) -> String {
        self.id.folder(call.shared.cluster.id)
    }

    /// Makes sure that the format can be read, and returns a version that it has.
    async fn ensure(&self, call: &Call, format: Format, status: &Status) -> Result<u64, Refusal> {
        if let Some(version) = if format == Format::Iceberg { status.iceberg_version } else { status.delta_version } {
            return Ok(version);
        }
        let (meta, objects, folder) = (&call.shared.meta, objects(call)?, self.folder(call));
        if self.id.is_dropping(meta).await? {
            return Err(being_dropped());
        }
        let (schema, _) = self.id.schema(meta).await?;
        Ok(match format {
            Format::Iceberg => Iceberg::ensure(objects, &folder, &schema, now_ms()).await?,
            Format::Delta => Delta::ensure(objects, &folder, &schema, now_ms()).await?,
        })
    }

    /// The object of its current Iceberg metadata.
    pub async fn iceberg_metadata(&self, call: &Call, status: &Status) -> Result<String, Refusal> {
        Ok(Iceberg::metadata_object(&self.folder(call), self.ensure(call, Format::Iceberg, status).await?))
    }

    async fn describe(&self, call: &Call) -> Result<Table, Refusal> {
        let (status, objects) = (self.id.status(&call.shared.meta).await?, objects(call)?);
        let mut table = Table {
            topic: format!("{}/{}", self.namespace, self.settings.name),
            kind: if matches!(self.id, TableId::Stream(_)) { "stream" } else { "pulsar" }.into(),
            formats: self.settings.formats().map(|it| it.as_str().to_owned()).collect(),
            files: status.files,
            rows: status.rows,
            bytes: status.bytes,
            committed_ms: Some(status.changed_ms).filter(|ms| *ms > 0),
            error: Some(status.error.clone()).filter(|it| !it.is_empty()),
            ..Table::default()
        };
        if self.settings.has(Format::Iceberg) {
            table.iceberg_metadata = Some(objects.url(&self.iceberg_metadata(call, &status).await?));
        }
        if self.settings.has(Format::Delta) {
            self.ensure(call, Format::Delta, &status).await?;
            table.delta_location = Some(objects.url(&self.folder(call)));
        }
        Ok(table)
    }
}

pub(super) fn objects(call: &Call) -> Result<&Objects, Refusal> {
    let objects = call.shared.config.objects.as_ref();
    objects.ok_or_else(|| Refusal::invalid("tables need an object store: start the brokers with --object-store"))
}

fn being_dropped() -> Refusal {
    Refusal::unavailable("a compactor has yet to delete the table of an earlier topic of this name")
}

/// The stream topic of that name, or else the Pulsar topic.
async fn identify(call: &Call, topic: &TopicName) -> Result<TableId, Refusal> {
    let (shared, namespace) = (&call.shared, topic.namespace());
    if topic.domain() == Domain::NonPersistent {
        return Err(Refusal::invalid("a non-persistent topic stores nothing, so it cannot be a table"));
    }
    if let Some(stream) = call.streaming()?.streams.catalog().get(namespace, topic.local()) {
        return Ok(TableId::stream(stream.id));
    }
    if let Some((whole, _)) = topic.as_partition() {
        return Err(Refusal::invalid(format!("all partitions of a topic share one table: name {whole}")));
    }
    match shared.catalog.partitioned(topic).is_some() || shared.catalog.exists(topic).await? {
        true => Ok(TableId::pulsar(namespace, topic.local())),
        false => Err(Refusal::not_found(format!("Topic {namespace}/{} not found", topic.local()))),
    }
}

pub(super) async fn find(call: &Call) -> Result<Found, Refusal> {
    let topic = call.topic()?;
    call.streaming()?.streams.catalog().catch_up().await;
    let (id, namespace) = (identify(call, &topic).await?, topic.namespace().clone());
    let stored = call.shared.meta.get(&id.settings_key(&namespace)).await?;
    let settings = stored.as_ref().map(|it| it.decode()).transpose()?;
    let settings = settings.unwrap_or_else(|| Settings { name: topic.local().into(), ..Settings::default() });
    Ok(Found { id, namespace, settings, version: stored.map_or(0, |it| it.version) })
}

/// The tables of the call's namespace, by name.
pub(super) async fn all(call: &Call) -> Result<Vec<Found>, Refusal> {
    let (namespace, catalog) = (call.namespace()?.0, call.streaming()?.streams.catalog());
    let (stored, mut tables) = (call.shared.meta.scan(Range::prefix(settings_prefix(&namespace))).await?, Vec::new());
    catalog.catch_up().await;
    for stored in stored {
        let settings: Settings = stored.decode()?;
        // A deleted topic's settings stay until the compactor comes.
        let id = match catalog.get(&namespace, &settings.name) {
            Some(stream) => TableId::stream(stream.id),
            None => TableId::pulsar(&namespace, &settings.name),
        };
        if settings.is_table() && TableId::at_end_of(&stored.key) == Some(id) {
            tables.push(Found { id, namespace: namespace.clone(), settings, version: stored.version });
        }
    }
    tables.sort_by(|a, b| a.settings.name.cmp(&b.settings.name));
    Ok(tables)
}

async fn list(call: Call) -> Answer {
    let mut tables = Vec::new();
    for found in all(&call).await? {
        tables.push(found.describe(&call).await?);
    }
    Ok(json(&tables))
}

async fn show(call: Call) -> Answer {
    let found = find(&call).await?;
    if !found.settings.is_table() {
        return Err(Refusal::not_found(format!("Topic {}/{} is not a table", found.namespace, found.settings.name)));
    }
    Ok(json(&found.describe(&call).await?))
}

async fn enable(call: Call) -> Answer {
    let checked = call.streaming()?.streams.check_store().await;
    checked.map_err(|cause| Refusal::unavailable(cause.to_string()))?;
    let (found, meta) = (switch(&call, true).await?, &call.shared.meta);
    if let TableId::Stream(_) = found.id {
        // So that even the empty table has the columns of the topic's schemas. If a worker is first, it has added them.
        let (stored, version) = found.id.schema(meta).await?;
        let (mut schema, registry) = (stored.clone(), Registry::new(meta.clone(), &found.namespace));
        Decoders::of_topic(&registry, &found.settings.name, &mut schema).await?;
        if schema != stored {
            _ = meta.commit(found.id.set_schema(&schema, version)).await?;
        }
    } else {
        let is_here = Txn::new().if_absent(geminga_migrate::closed_key(&found.namespace));
        geminga_offload::Table::of(&call.topic()?).columns(meta, &is_here).await?;
    }
    Ok(json(&found.describe(&call).await?))
}

async fn disable(call: Call) -> Answer {
    switch(&call, false).await.map(|_| done())
}

async fn switch(call: &Call, is_on: bool) -> Result<Found, Refusal> {
    let format: Format = call.part("format").parse().map_err(Refusal::malformed)?;
    loop {
        let mut found = find(call).await?;
        if found.settings.has(format) == is_on {
            return Ok(found);
        }
        found.settings.set(format, is_on);
        let key = found.id.settings_key(&found.namespace);
        let txn = Txn::new().if_version(&key, found.version).if_absent(keys::sealed(&found.namespace));
        match call.shared.meta.commit(txn.and(found.id.change()).put(key, found.settings.encode_to_vec())).await? {
            Outcome::Committed(_) => return Ok(found),
            Outcome::Conflict { condition: 0, .. } => {}
            Outcome::Conflict { condition: 1, .. } => {
                return Err(Refusal::unavailable("the namespace is moving to another cluster"));
            }
            Outcome::Conflict { .. } => return Err(being_dropped()),
        }
    }
}
