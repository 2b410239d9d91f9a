//! Brokers' engines that share a cluster, and a store that can be slow or away.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use geminga_ledger::Policy;
use geminga_ledger::testing::FakeCluster;
use geminga_meta::Txn;
use geminga_model::NamespaceName;
use geminga_objects::{self as objects, Backend, Listed, Objects};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::batch::{self, Batch, Builder, Checked, MAX_BATCH_BYTES, Record};
use crate::collector::Collector;
use crate::metrics::Metrics;
use crate::{Archive, Config, Error, LogId, Parts, Place, Settings, Span, Streams, Topic};

#[derive(Default)]
pub struct Store {
    pub held: Mutex<BTreeMap<String, Bytes>>,
    /// How long each of the next puts takes to answer, last first.
    pub delays: Mutex<Vec<Duration>>,
    pub away: watch::Sender<bool>,
}

#[async_trait]
impl Backend for Store {
    async fn put(&self, name: &str, bytes: Bytes, _: bool) -> Result<(), objects::Error> {
        drop(self.away.subscribe().wait_for(|away| !away).await);
        self.held.lock().insert(name.into(), bytes);
        let delay = self.delays.lock().pop();
        sleep(delay.unwrap_or_default()).await;
        Ok(())
    }

    async fn get(&self, name: &str, range: Option<Range<u64>>) -> Result<Bytes, objects::Error> {
        sleep(Duration::from_millis(10)).await;
        let bytes = self.held.lock().get(name).cloned().ok_or_else(|| objects::Error::Missing(name.into()))?;
        Ok(range.map_or(bytes.clone(), |range| bytes.slice(range.start as usize..range.end as usize)))
    }

    async fn list(&self, folder: &str) -> Result<Vec<Listed>, objects::Error> {
        let listed =
            |(name, bytes): (&String, &Bytes)| Listed { name: name.clone(), bytes: bytes.len() as u64, modified_ms: 0 };
        Ok(self.held.lock().iter().filter(|(name, _)| name.starts_with(folder)).map(listed).collect())
    }

    async fn delete(&self, name: &str) -> Result<(), objects::Error> {
        self.held.lock().remove(name);
        Ok(())
    }

    fn url(&self) -> &str {
        "memory:"
    }
}

/// Its files are plain batches.
#[async_trait]
impl Archive for Store {
    async fn read(&self, _: LogId, span: &Span, _: u64, _: usize) -> Result<Vec<Batch>, Error> {
        let Place::File(name) = &span.place else { panic!("{span:?} is in no file") };
        batch::split(self.get(name, None).await?, span.start)
    }
}

pub struct Rig {
    pub fake: FakeCluster,
    pub store: Arc<Store>,
}

impl Rig {
    pub async fn start() -> Self {
        Self { fake: FakeCluster::start(3, 2).await, store: Arc::default() }
    }

    /// Its collector never runs by itself.
    pub async fn broker(&self, zone: &str) -> Streams {
        let parts = Parts {
            meta: self.fake.meta.clone(),
            cluster: self.fake.cluster.clone(),
            objects: Objects::over(self.store.clone()),
            ledgers: self.fake.ledgers(zone).await,
            policy: Policy { quorum: "3-3-2".parse().unwrap(), min_fault_domains: 2 },
            archive: self.store.clone(),
        };
        let config = Config { collect_interval: Duration::from_secs(1 << 20), ..Config::default() };
        Streams::start(parts, config, None).await.unwrap()
    }

    pub fn wal_objects(&self) -> usize {
        self.store.held.lock().keys().filter(|name| name.starts_with("wal/")).count()
    }
}

pub fn collector(broker: &Streams) -> Collector {
    Collector::new(broker.index().clone(), broker.catalog().clone(), broker.wal().clone(), Metrics::new(None))
}

pub fn namespace() -> NamespaceName {
    "acme/logs".parse().unwrap()
}

pub async fn create(broker: &Streams, name: &str, partitions: u32, pairs: &[(&str, &str)]) -> Arc<Topic> {
    let mut settings = Settings::default();
    pairs.iter().for_each(|(name, value)| settings.set(name, Some(value)).unwrap());
    broker.catalog().create(&namespace(), name, partitions, settings, Txn::new()).await.unwrap()
}

/// A record for each number, which is its value and its timestamp.
pub fn numbers(mut builder: Builder, numbers: impl IntoIterator<Item = i64>) -> Checked {
    for number in numbers {
        builder.push(&Record { time_ms: number, value: Some(&number.to_be_bytes()), ..Record::default() });
    }
    Checked::new(builder.into_bytes(), MAX_BATCH_BYTES).unwrap()
}

pub fn plain(values: impl IntoIterator<Item = i64>) -> Checked {
    numbers(Builder::default(), values)
}

pub fn sequenced(producer: u64, epoch: i16, sequence: i32, values: impl IntoIterator<Item = i64>) -> Checked {
    numbers(Builder::default().sent_by(producer as i64, epoch, sequence), values)
}

pub async fn send(broker: &Streams, topic: &Topic, records: Checked) -> Result<u64, Error> {
    broker.append(topic, 0, records).await.await
}

/// The values of a whole log, read in small pieces whose offsets must follow on.
pub async fn values(broker: &Streams, log: LogId) -> Vec<i64> {
    let (mut from, mut values) = (broker.index().bounds(log).await.unwrap().start, Vec::new());
    loop {
        let fetched = broker.reader().read(log, from, 300).await.unwrap();
        if fetched.records.is_empty() {
            assert_eq!(from, fetched.bounds.end);
            return values;
        }
        assert_eq!(fetched.records[..8], fetched.first.to_be_bytes());
        for batch in batch::split(fetched.records, fetched.first).unwrap() {
            let unpacked = batch.unpack().unwrap();
            let wanted = unpacked.records().map(Result::unwrap).filter(|record| record.offset >= from);
            values.extend(wanted.map(|record| i64::from_be_bytes(record.value.unwrap().try_into().unwrap())));
        }
        assert!(fetched.first <= from && from < fetched.end);
        from = fetched.end;
    }
}
