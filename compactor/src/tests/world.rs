//! A cluster with one broker, in which compactors come and go; and what must always hold of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use geminga_lake::table::{Delta, Iceberg, Settings as TableSettings, TableId};
use geminga_lake::{FileReader, Files};
use geminga_ledger::Policy;
use geminga_ledger::testing::FakeCluster;
use geminga_meta::Txn;
use geminga_model::{Location, NamespaceName, Quorum};
use geminga_node::{Dialer, Node};
use geminga_objects::Objects;
use geminga_schema::{Entry, Format, Registry};
use geminga_stream::batch::{self, Builder, Checked, MAX_BATCH_BYTES, Record};
use geminga_stream::{Parts, Settings, Streams, Topic};
use prost::Message;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::fuse::{Fault, Fuse, Store};
use crate::Config;

pub const INTERVAL: Duration = Duration::from_millis(500);

/// Values by partition and offset.
pub type Rows = BTreeMap<(u32, u64), Vec<u8>>;

pub struct World {
    pub fake: FakeCluster,
    pub store: Arc<Store>,
    pub objects: Objects,
    pub broker: Streams,
}

/// Dropping it is a crash.
pub struct Compactor {
    pub fuse: Arc<Fuse>,
    task: JoinHandle<()>,
}

impl Drop for Compactor {
    fn drop(&mut self) {
        self.fuse.frozen.send_replace(true);
        self.task.abort();
    }
}

pub fn namespace() -> NamespaceName {
    "acme/logs".parse().unwrap()
}

/// A value of the schema that [`World::give_schema`] registers.
pub fn typed(number: u8) -> Vec<u8> {
    vec![0, 0, 0, 0, 1, (number % 64) * 2]
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    for _ in 0..600 {
        if holds().await {
            return;
        }
        // Snapshots and files expire by the wall clock.
        std::thread::sleep(Duration::from_millis(1));
        sleep(INTERVAL).await;
    }
    panic!("gave up waiting until {what}");
}

impl World {
    pub async fn start() -> Self {
        let (fake, store) = (FakeCluster::start(1, 1).await, Arc::<Store>::default());
        let objects = Objects::over(Fuse::new(&fake.meta, &store, i64::MAX, Fault::Before));
        let parts = Parts {
            meta: fake.meta.clone(),
            cluster: fake.cluster.clone(),
            objects: objects.clone(),
            ledgers: fake.ledgers("a").await,
            policy: Policy { quorum: Quorum::SINGLE, min_fault_domains: 1 },
            archive: Arc::new(Files::new(objects.clone(), 0)),
        };
        let config = geminga_stream::Config { collect_interval: 4 * INTERVAL, cache_bytes: 0, ..Default::default() };
        Self { broker: Streams::start(parts, config, None).await.unwrap(), fake, store, objects }
    }

    pub async fn compactor(&self) -> Compactor {
        self.faulty_compactor(i64::MAX, Fault::Before).await
    }

    /// It deletes whatever it may as early as it can, and cuts even a little into several files.
    pub async fn faulty_compactor(&self, writes: i64, fault: Fault) -> Compactor {
        let (fuse, ledgers) = (Fuse::new(&self.fake.meta, &self.store, writes, fault), self.fake.ledgers("a").await);
        let usual = Config::new("c".into(), Location::new("a", "r1").unwrap());
        let config = Config { interval: INTERVAL, snapshot_life: Duration::ZERO, file_bytes: 48 << 10, ..usual };
        let serve =
            crate::serve(config, fuse.clone(), Objects::over(fuse.clone()), ledgers, Node::new(Dialer::direct()));
        Compactor { fuse, task: tokio::spawn(async { serve.await.unwrap() }) }
    }

    pub async fn commit(&self, txn: Txn) {
        assert!(self.fake.meta.commit(txn).await.unwrap().committed().is_some());
    }

    pub async fn topic(&self, name: &str, partitions: u32) -> Arc<Topic> {
        self.broker.catalog().create(&namespace(), name, partitions, Settings::default(), Txn::new()).await.unwrap()
    }

    pub async fn enable(&self, topic: &Topic) {
        let settings = TableSettings { name: topic.name.clone(), iceberg: Some(true), delta: Some(true) };
        self.commit(Txn::new().put(TableId::stream(topic.id).settings_key(&namespace()), settings.encode_to_vec()))
            .await;
    }

    pub async fn give_schema(&self, topic: &Topic) {
        let schema = r#"{"type": "record", "name": "R", "fields": [{"name": "n", "type": "long"}]}"#.into();
        let entry = Entry { schema_type: Format::Avro, schema, references: Vec::new() };
        let registry = Registry::new(self.fake.meta.clone(), &namespace());
        registry.register(&format!("{}-value", topic.name), entry, &Txn::new()).await.unwrap();
    }

    /// Stores one batch, and returns its rows.
    pub async fn send(&self, topic: &Topic, partition: u32, values: Vec<Vec<u8>>) -> Rows {
        let mut builder = Builder::default();
        values.iter().for_each(|value| builder.push(&Record { value: Some(value), ..Record::default() }));
        let checked = Checked::new(builder.into_bytes(), MAX_BATCH_BYTES).unwrap();
        let first = self.broker.append(topic, partition, checked).await.await.unwrap();
        (first..).map(|offset| (partition, offset)).zip(values).collect()
    }

    /// Calls `take` with each record that a consumer reads.
    async fn consume(&self, topic: &Topic, mut take: impl FnMut(u32, Record<'_>)) {
        for log in topic.logs() {
            let bounds = self.broker.index().bounds(log).await.unwrap();
            let mut from = bounds.start;
            while from < bounds.end {
                let fetched = self.broker.reader().read(log, from, 1 << 20).await.unwrap();
                for batch in batch::split(fetched.records, fetched.first).unwrap() {
                    let unpacked = batch.unpack().unwrap();
                    let records = unpacked.records().map(Result::unwrap);
                    records.filter(|it| it.offset >= from).for_each(|record| take(log.partition, record));
                }
                from = fetched.end;
            }
        }
    }

    pub async fn consumed(&self, topic: &Topic) -> Rows {
        let mut rows = Rows::new();
        self.consume(topic, |partition, it| {
            assert!(rows.insert((partition, it.offset), it.value.unwrap().into()).is_none())
        })
        .await;
        rows
    }

    /// The records that the dead letters are about.
    pub async fn letters(&self, topic: &Topic) -> Rows {
        let mut rows = Rows::new();
        let Some(letters) = self.broker.catalog().find(&namespace(), &format!("{}-dlq", topic.name)).await else {
            return rows;
        };
        self.consume(&letters, |_, letter| {
            let header =
                |name| str::from_utf8(letter.headers.iter().find(|it| it.0 == name).unwrap().1.unwrap()).unwrap();
            assert!(header("geminga.reason").contains("schema"));
            let place = (header("geminga.partition").parse().unwrap(), header("geminga.offset").parse().unwrap());
            rows.insert(place, letter.value.unwrap().into());
        })
        .await;
        rows
    }

    /// A copy of the store as it is now, which no compactor changes while it is read.
    fn still(&self) -> Objects {
        let copy = Arc::new(Store::new(self.store.lock().clone()));
        Objects::over(Fuse::new(&self.fake.meta, &copy, i64::MAX, Fault::Before))
    }

    /// The rows of each format. Every file that one names must be there, and no row may be there twice.
    pub async fn tables(&self, topic: &Topic) -> [Rows; 2] {
        let (objects, id, cluster) = (self.still(), TableId::stream(topic.id), self.fake.cluster.id);
        let iceberg = Iceberg::open(&objects, &id.folder(cluster)).await.unwrap();
        let delta = Delta::open(&objects, &id.folder(cluster)).await.unwrap();
        let names: [Vec<&str>; 2] =
            [iceberg.iter().flat_map(Iceberg::files).collect(), delta.iter().flat_map(Delta::files).collect()];
        let mut tables = [Rows::new(), Rows::new()];
        for (table, names) in tables.iter_mut().zip(names) {
            for object in names.into_iter().map(|name| id.object(cluster, name)) {
                let size = objects.get(&object).await.unwrap().len() as u64;
                let file = FileReader::open(&objects, &object, size).await.unwrap();
                for group in 0..file.groups() {
                    let rows = file.read(group).await.unwrap();
                    for row in (0..rows.len()).map(|index| rows.record(index)) {
                        let place = (row.partition as u32, row.offset as u64);
                        assert!(table.insert(place, row.value.unwrap().into()).is_none(), "{place:?} is there twice");
                    }
                }
            }
        }
        tables
    }

    pub async fn until_tables_hold(&self, topic: &Topic, rows: &Rows) {
        until("both tables hold the rows", async || self.tables(topic).await.iter().all(|table| table == rows)).await;
    }

    /// The objects whose names start so, less that start.
    pub fn under(&self, folder: &str) -> BTreeSet<String> {
        self.store.lock().keys().filter_map(|name| name.strip_prefix(folder)).map(str::to_owned).collect()
    }

    pub fn stored_files(&self, topic: &Topic) -> BTreeSet<String> {
        self.under(&TableId::stream(topic.id).object(self.fake.cluster.id, ""))
    }

    pub async fn listed_files(&self, topic: &Topic) -> BTreeSet<String> {
        TableId::stream(topic.id).file_names(&self.fake.meta).await.unwrap()
    }
}
