//! Segments that move into files, with a stand-in for the compactor and its store.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use geminga_admin::stats::Progress;
use geminga_meta::Txn;
use geminga_model::{LedgerId, TopicName};
use parking_lot::Mutex;
use prost::Message;

use super::rig::*;
use crate::Retention;
use crate::offload::{Archive, CHANGED, File, ORDERS, Order};

const ALL: Position = Position::At(MessageId::LATEST);

#[derive(Default)]
pub struct Store(Mutex<BTreeMap<String, Vec<Bytes>>>);

impl Archive for Store {
    fn read<'a>(
        &'a self,
        _: &'a TopicName,
        file: &'a File,
        wanted: Range<u64>,
        _: usize,
    ) -> BoxFuture<'a, Result<Vec<Bytes>, String>> {
        let within = (wanted.start - file.first_entry) as usize..(wanted.end - file.first_entry) as usize;
        let found = self.0.lock().get(&file.name).map(|entries| entries[within].to_vec());
        std::future::ready(found.ok_or_else(|| "it is gone".to_owned())).boxed()
    }
}

impl Rig {
    /// Three segments of ten messages, the last of them open.
    async fn with_segments(adjust: impl FnOnce(&mut TopicConfig)) -> (Self, Vec<MessageId>) {
        let mut rig = Self::with(|config| {
            (config.retention, config.deduplication) = (Retention { time: None, bytes: None }, true);
            config.offload.lag = Some(60 * SECOND);
            adjust(config);
        })
        .await;
        let mut ids = Vec::new();
        for _ in 0..3 {
            rig.reload().await;
            let mut producer = rig.producer().await;
            producer.sequence_id = ids.len() as u64;
            ids.extend(producer.publish(10).await);
        }
        (rig, ids)
    }

    /// Answers every order that has been placed by now, with files of four entries.
    async fn fill_orders(&self) -> usize {
        sleep(SECOND).await;
        let orders = self.cluster.meta.scan(geminga_meta::Range::prefix(ORDERS)).await.unwrap();
        for stored in &orders {
            let (mut order, mut entries) = (stored.decode::<Order>().unwrap(), Vec::new());
            while (entries.len() as u64) < order.entries {
                let read = self.env.ledgers.read(LedgerId(order.ledger), entries.len() as u64, order.entries - 1, 1);
                entries.extend(read.await.unwrap());
            }
            for (first_entry, run) in (0..).step_by(4).zip(entries.chunks(4)) {
                let name = format!("{}-{first_entry}", order.ledger);
                self.store.0.lock().insert(name.clone(), run.to_vec());
                order.files.push(File { name, first_entry, entries: run.len() as u64, ..File::default() });
            }
            _ = self.cluster.meta.commit(Txn::new().put(&stored.key, order.encode_to_vec())).await.unwrap();
        }
        orders.len()
    }

    async fn progress(&self) -> Progress {
        self.topic.offload_status().await.unwrap().progress
    }
}

#[tokio::test(start_paused = true)]
async fn a_ledger_goes_after_its_lag_and_its_entries_are_read_from_files() {
    let (mut rig, ids) = Rig::with_segments(|_| {}).await;
    let before = rig.consumer("before", SubType::Exclusive).await.messages().await;
    assert_eq!(rig.progress().await, Progress::NotRun);
    rig.topic.offload(ALL).await.unwrap();
    assert_eq!(rig.progress().await, Progress::Running);
    assert_eq!(rig.fill_orders().await, 3);
    sleep(30 * SECOND).await;
    assert_eq!((rig.progress().await, rig.keys(ORDERS).await, rig.keys("ledgers/").await), (Progress::Success, 0, 3));
    sleep(60 * SECOND).await;
    assert_eq!(rig.keys("ledgers/").await, 0);

    rig.take_over().await;
    let after = rig.consumer("after", SubType::Exclusive).await.messages().await;
    let whole = |got: &[Got]| got.iter().map(|it| (it.id, it.payload.clone())).collect::<Vec<_>>();
    assert_eq!((whole(&after), after.len()), (whole(&before), 30));
    assert_eq!(rig.topic.entry(Position::After(ids[13])).await.unwrap().unwrap().0, ids[14]);
    let stats = rig.topic.stats(true).await.unwrap();
    assert_eq!((stats.offloaded_storage_size, rig.backlog("before").await), (stats.storage_size, 30));
    let mut again = rig.ask_producer("p", |_| {}).await;
    assert!(matches!(again.next().await, Some(Command::ProducerSuccess(it)) if it.last_sequence_id == Some(29)));
}

#[tokio::test(start_paused = true)]
async fn thresholds_choose_the_closed_segments_that_are_surplus_or_old() {
    let (mut rig, ids) = Rig::with_segments(|_| {}).await;
    let bytes = rig.topic.bytes_from(Position::At(ids[10])).await.unwrap();
    rig.configure(|config| config.offload.beyond_bytes = Some(bytes)).await;
    assert_eq!(rig.fill_orders().await, 1);
    rig.configure(|config| config.offload.after = Some(100 * SECOND)).await;
    sleep(60 * SECOND).await;
    assert_eq!(rig.keys(ORDERS).await, 0);
    sleep(60 * SECOND).await;
    assert_eq!(rig.fill_orders().await, 1);
    sleep(10 * SECOND).await;
    assert_eq!(rig.topic.offload_status().await.unwrap().first_unoffloaded, ids[20]);
}

#[tokio::test(start_paused = true)]
async fn the_next_owner_takes_up_orders_and_a_pause_withdraws_them() {
    let (mut rig, ids) = Rig::with_segments(|_| {}).await;
    rig.topic.offload(Position::At(ids[15])).await.unwrap();
    sleep(SECOND).await;
    rig.take_over().await;
    assert_eq!(rig.fill_orders().await, 1);
    sleep(10 * SECOND).await;
    assert_eq!(rig.progress().await, Progress::Success);

    rig.topic.offload(ALL).await.unwrap();
    sleep(SECOND).await;
    assert_eq!(rig.keys(ORDERS).await, 2);
    rig.configure(|config| config.offload.is_paused = true).await;
    sleep(120 * SECOND).await;
    assert_eq!((rig.keys(ORDERS).await, rig.keys("ledgers/").await), (0, 3));
}

#[tokio::test(start_paused = true)]
async fn a_ledger_stands_in_for_its_files_during_the_lag() {
    let (rig, _) = Rig::with_segments(|config| config.offload.lag = None).await;
    rig.topic.offload(ALL).await.unwrap();
    rig.fill_orders().await;
    sleep(60 * SECOND).await;
    rig.store.0.lock().clear();
    assert_eq!((rig.progress().await, rig.read_all().await), (Progress::Success, numbers(0..30)));
}

#[tokio::test(start_paused = true)]
async fn trimming_and_deleting_tell_the_compactor_and_leave_no_order() {
    for deletes in [false, true] {
        let (rig, ids) = Rig::with_segments(|_| {}).await;
        rig.topic.offload(Position::At(ids[10])).await.unwrap();
        rig.fill_orders().await;
        sleep(10 * SECOND).await;
        rig.topic.offload(ALL).await.unwrap();
        sleep(SECOND).await;
        _ = rig.cluster.meta.commit(Txn::new().delete_prefix(CHANGED)).await.unwrap();
        if deletes { rig.topic.delete(true).await } else { rig.topic.truncate().await }.unwrap();
        let segments = rig.keys(&crate::offload::segments_prefix(&rig.name)).await;
        assert_eq!((segments, rig.keys(ORDERS).await, rig.keys(CHANGED).await), (0, 0, 1));
    }
}
