//! Stream topics moving between two metastores, with brokers that append spans and store no bytes.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use geminga_admin::catalog::{namespace_key, tenant_key};
use geminga_gateway::ClusterAddress;
use geminga_meta::Memory;
use geminga_meta::logs::{Append, Batch, Kind, Run, Sequence};
use geminga_model::TopicName;
use geminga_stream::batch::{Builder, Record, split};
use geminga_stream::{Bounds, Catalog, Fetched, Settings};

use super::*;
use crate::{Sites, Stage, bring, finalize, read_move};

/// What the target's brokers do with the tail.
#[derive(Clone, Copy, PartialEq)]
enum Tail {
    Copy,
    Hang,
    Skip,
}

struct Region {
    sites: [Site; 2],
    namespace: NamespaceName,
    log: LogId,
    tail: Mutex<Tail>,
    records_copied: AtomicUsize,
    /// The next sequence of a producer that writes during every errand. It is also the log's end.
    sequence: AtomicUsize,
}

async fn append(meta: &Meta, log: LogId, bars: Vec<String>, expected_end: Option<u64>, batch: Batch) -> (Kind, u64) {
    let (bar, lease) = ((!bars.is_empty()).then_some(0), meta.grant(Duration::from_secs(1)).await.unwrap().0);
    let run =
        Run { topic: log.topic, partition: log.partition, bar, expected_end, batches: vec![batch], ..Run::default() };
    // The field that says "an object of session 1".
    let place = Bytes::from_static(&[8, 1]);
    let verdict = meta.append(Append { lease, mark: 0, place, bars, runs: vec![run] }).await.unwrap()[0];
    (verdict.kind(), verdict.offset)
}

impl Region {
    async fn new() -> Self {
        let site = |name: &str| Site {
            address: ClusterAddress { name: name.into(), id: name.into(), metastore: Vec::new() },
            meta: Arc::new(Memory::new()),
        };
        let (sites, namespace) = ([site("a"), site("b")], "t/n".parse::<NamespaceName>().unwrap());
        for site in &sites {
            commit(&site.meta, Txn::new().put(tenant_key("t"), "{}")).await.unwrap();
        }
        commit(&sites[0].meta, Txn::new().put(namespace_key(&namespace), "{}").put("groups/t/n/g", "7")).await.unwrap();
        let catalog = Catalog::start(&sites[0].meta).await.unwrap();
        let log = catalog.create(&namespace, "s", 2, Settings::default(), Txn::new()).await.unwrap().log(1);
        let (tail, records_copied, sequence) = (Mutex::new(Tail::Copy), 0.into(), 0.into());
        let region = Self { sites, namespace, log, tail, records_copied, sequence };
        for _ in 0..10 {
            assert!(region.produce(0).await);
        }
        region
    }

    async fn send(&self, at: usize, first: usize) -> (Kind, u64) {
        let sequence = Some(Sequence { producer: 5, first: first as u32, ..Sequence::default() });
        let batch = Batch { bytes: 100, records: 1, max_time_ms: 0, sequence };
        append(&self.sites[at].meta, self.log, vec![keys::sealed(&self.namespace)], None, batch).await
    }

    async fn produce(&self, at: usize) -> bool {
        let next = self.sequence.load(Relaxed);
        let verdict = self.send(at, next).await;
        if verdict.0 != Kind::Barred {
            assert_eq!(verdict, (Kind::Stored, self.sequence.fetch_add(1, Relaxed) as u64));
        }
        verdict.0 != Kind::Barred
    }

    async fn bring(&self, to: usize) -> Result<(), Error> {
        bring(self, &self.namespace, &self.sites[0].address, &self.sites[to].address).await
    }

    async fn bounds(&self, at: usize) -> Bounds {
        Index::new(self.sites[at].meta.clone()).bounds(self.log).await.unwrap()
    }

    /// All that a cluster has of the namespace's stream topics, but for the seal.
    async fn remains(&self, at: usize) -> Vec<String> {
        let mut keys = Vec::new();
        for prefix in
            ["streams/topics/", "streams/logs/", "streams/wal/", PRODUCERS_PREFIX, "groups/", "migration/streams/"]
        {
            keys.extend(read_all(&self.sites[at].meta, prefix).await.unwrap().into_iter().map(|stored| stored.key));
        }
        keys
    }

    async fn finalize(&self, at: usize) {
        let other = async |_| Ok(Some(self.sites[1 - at].meta.clone()));
        assert_eq!(finalize(&self.sites[at].meta, &self.namespace, other).await, Ok(true));
    }

    async fn require_home(&self, at: usize) {
        let last = self.sequence.load(Relaxed) - 1;
        assert_eq!(self.send(at, last).await, (Kind::Repeated, last as u64));
        assert_eq!((self.produce(at).await, self.produce(1 - at).await), (true, false));
        assert_eq!(self.sites[at].meta.get("groups/t/n/g").await.unwrap().unwrap().value, "7");
    }
}

impl Sites for Region {
    async fn site(&self, address: &ClusterAddress) -> Result<Site, Error> {
        Ok(self.sites[usize::from(address.id == "b")].clone())
    }
}

impl Crew for Region {
    async fn beginning(&self, _: &NamespaceName, source: &Site, _: &ClusterAddress) -> Result<u64, Error> {
        Ok(read_move(&source.meta, "t/n").await?.0.id + 1)
    }

    async fn import(&self, _: &ClusterAddress, _: u64, topic: &TopicName, _: bool) -> Result<(), Error> {
        panic!("there is no {topic}")
    }

    async fn copy_streams(&self, target: &ClusterAddress, errand: Errand<'_>) -> Result<(), Error> {
        let (to, tail) = (usize::from(target.id == "b"), *self.tail.lock().unwrap());
        assert_eq!((self.produce(1 - to).await, self.produce(to).await), (!errand.is_tail, false));
        match tail {
            Tail::Hang if errand.is_tail => std::future::pending().await,
            Tail::Skip if errand.is_tail => return Ok(()),
            _ => {}
        }
        for &Stretch { log, from, to: end } in errand.stretches {
            let records = (end - from) as u32;
            let batch = Batch { bytes: 100 * records, records, ..Batch::default() };
            assert_eq!(append(&self.sites[to].meta, log, Vec::new(), Some(from), batch).await, (Kind::Stored, from));
            self.records_copied.fetch_add(records as usize, Relaxed);
        }
        Ok(())
    }

    fn topics_at_once(&self) -> usize {
        2
    }

    fn report(&self, progress: Progress) {
        assert!(progress.topics_done <= progress.topics);
    }
}

#[tokio::test(start_paused = true)]
async fn a_log_moves_with_its_producers_and_only_what_is_new_moves_back() {
    let region = Region::new().await;
    region.bring(1).await.unwrap();
    let left_with = region.sequence.load(Relaxed);
    assert_eq!(region.records_copied.swap(0, Relaxed), left_with);
    region.require_home(1).await;
    region.bring(0).await.unwrap();
    assert_eq!(region.records_copied.load(Relaxed), region.sequence.load(Relaxed) - left_with);
    region.finalize(1).await;
    assert_eq!(region.remains(1).await, [""; 0]);
    region.require_home(0).await;
}

#[tokio::test(start_paused = true)]
async fn a_groups_record_has_a_new_version_when_it_comes_back_unchanged() {
    let (region, key) = (Region::new().await, "groups/t/n/records/g");
    let before = commit(&region.sites[0].meta, Txn::new().put(key, "same")).await.unwrap();
    region.bring(1).await.unwrap();
    region.bring(0).await.unwrap();
    let after = region.sites[0].meta.get(key).await.unwrap().unwrap();
    assert_eq!((after.version > before, after.value), (true, "same".into()));
}

#[tokio::test(start_paused = true)]
async fn what_was_deleted_elsewhere_is_deleted_on_the_way_back() {
    for deleted in [4, 30] {
        let region = Region::new().await;
        commit(&region.sites[0].meta, Txn::new().put("groups/t/n/gone", "")).await.unwrap();
        region.bring(1).await.unwrap();
        while region.sequence.load(Relaxed) < 40 {
            region.produce(1).await;
        }
        let (meta, namespace) = (&region.sites[1].meta, &region.namespace);
        Index::new(meta.clone()).trim(&topics_of(meta, namespace).await.unwrap()[0], 1, Some(deleted)).await.unwrap();
        commit(meta, Txn::new().delete("groups/t/n/gone")).await.unwrap();
        region.bring(0).await.unwrap();
        let facts = |bounds: Bounds| (bounds.start, bounds.end, bounds.bytes());
        assert_eq!(facts(region.bounds(0).await), facts(region.bounds(1).await));
        assert_eq!(region.sites[0].meta.get("groups/t/n/gone").await, Ok(None));
    }
}

#[tokio::test(start_paused = true)]
async fn a_tail_that_is_not_copied_leaves_the_source_open_and_an_abort_leaves_nothing() {
    for tail in [Tail::Hang, Tail::Skip] {
        let region = Region::new().await;
        *region.tail.lock().unwrap() = tail;
        assert!(matches!(region.bring(1).await, Err(Error::Retry(_))));
        region.require_home(0).await;
        region.bring(0).await.unwrap();
        assert_eq!(region.remains(1).await, [""; 0]);
        region.require_home(0).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_seal_of_a_dead_coordinator_ends_by_itself_and_its_successor_finishes() {
    let region = Region::new().await;
    *region.tail.lock().unwrap() = Tail::Hang;
    timeout(LEAST_HOLD / 2, region.bring(1)).await.unwrap_err();
    assert_eq!(read_move(&region.sites[0].meta, "t/n").await.unwrap().0.stage, Stage::Closing);
    assert!(!region.produce(0).await);
    tokio::time::sleep(2 * SEAL_TTL).await;
    region.require_home(0).await;
    *region.tail.lock().unwrap() = Tail::Copy;
    region.bring(1).await.unwrap();
    tokio::time::sleep(2 * SEAL_TTL).await;
    region.require_home(1).await;
}

#[tokio::test(start_paused = true)]
async fn a_log_is_not_staged_over_another_topics_or_over_files_that_await_the_compactor() {
    for (is_file, cause) in [(true, "yet to free the files"), (false, "another topic with the id")] {
        let region = Region::new().await;
        let key = if is_file { keys::file_span(region.log, 3) } else { keys::head(region.log) };
        commit(&region.sites[1].meta, Txn::new().put(&key, "")).await.unwrap();
        assert!(region.bring(1).await.unwrap_err().to_string().contains(cause));
        commit(&region.sites[1].meta, Txn::new().delete(key)).await.unwrap();
        region.bring(1).await.unwrap();
        region.require_home(1).await;
    }
}

#[test]
fn a_piece_begins_exactly_where_it_was_asked_to() {
    let mut builder = Builder::default();
    (10..14).for_each(|offset| builder.push(&Record { offset, time_ms: offset as i64, ..Record::default() }));
    let fetched =
        Fetched { bounds: Bounds::default(), records: builder.into_bytes(), first: 10, end: 14, stored_ms: 1 };
    for from in 10..14 {
        let piece = transfer::cut(fetched.clone(), from).unwrap();
        let unpacked = split(piece.records, from).unwrap()[0].unpack().unwrap();
        let times: Vec<_> = unpacked.records().map(|record| record.unwrap().time_ms as u64).collect();
        assert_eq!((times, piece.end), ((from..14).collect(), 14));
    }
}
