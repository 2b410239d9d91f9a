use std::time::Duration;

use geminga_ledger::{LEDGER_PREFIX, Record};
use geminga_meta::{COLLECTION_PAUSED_KEY, Range, Txn};
use tokio::time::sleep;

use super::rig::*;
use crate::{Error, now_ms};

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn an_object_goes_when_no_topic_needs_it_and_collection_is_not_paused() {
    let rig = Rig::start().await;
    let a = rig.broker("a").await;
    let (brief, kept) = (create(&a, "b", 1, &[("retention.ms", "60000")]).await, create(&a, "k", 1, &[]).await);
    send(&a, &brief, plain([0])).await.unwrap();
    _ = tokio::join!(send(&a, &brief, plain([1])), send(&a, &kept, plain([2])));
    let (collector, left) = (collector(&a), async || a.index().bounds(brief.log(0)).await.unwrap().start);

    collector.apply_retention(now_ms() + 30_000).await;
    assert_eq!(left().await, 0);
    collector.apply_retention(now_ms() + 60_000).await;
    collector.sweep().await.unwrap();
    assert_eq!((left().await, rig.wal_objects()), (2, 1));
    assert_eq!(values(&rig.broker("b").await, kept.log(0)).await, [2]);

    a.catalog().delete(&namespace(), "k", Txn::new()).await.unwrap();
    for (txn, objects) in
        [(Txn::new().put(COLLECTION_PAUSED_KEY, ""), 1), (Txn::new().delete(COLLECTION_PAUSED_KEY), 0)]
    {
        _ = a.meta().commit(txn).await.unwrap();
        collector.sweep().await.unwrap();
        assert_eq!(rig.wal_objects(), objects);
    }
}

#[tokio::test(start_paused = true)]
async fn retention_by_size_keeps_at_least_that_much() {
    let rig = Rig::start().await;
    let a = rig.broker("a").await;
    let topic = create(&a, "t", 1, &[("retention.bytes", &(plain([0]).size() * 2 + 1).to_string())]).await;
    for n in 0..9 {
        send(&a, &topic, plain([n])).await.unwrap();
    }
    collector(&a).apply_retention(now_ms()).await;
    assert_eq!(values(&a, topic.log(0)).await, [6, 7, 8]);
}

#[tokio::test(start_paused = true)]
async fn an_uncommitted_object_stays_until_its_writer_is_gone() {
    let rig = Rig::start().await;
    let (a, b) = (rig.broker("a").await, rig.broker("b").await);
    let topic = create(&a, "t", 1, &[]).await;
    send(&a, &topic, plain([0])).await.unwrap();
    rig.store.delays.lock().push(4 * SECOND);
    let receipt = a.append(&topic, 0, plain([1])).await;
    sleep(SECOND).await;
    collector(&b).sweep().await.unwrap();
    assert_eq!(rig.wal_objects(), 2);

    drop(a);
    assert!(matches!(receipt.await, Err(Error::Retry(_))));
    sleep(40 * SECOND).await;
    collector(&b).sweep().await.unwrap();
    assert_eq!((rig.wal_objects(), values(&b, topic.log(0)).await), (1, vec![0]));
}

#[tokio::test(start_paused = true)]
async fn a_dead_brokers_ledger_is_closed_and_later_deleted() {
    let rig = Rig::start().await;
    let (a, b) = (rig.broker("a").await, rig.broker("b").await);
    let topic = create(&a, "t", 1, &[("geminga.wal", "bookies")]).await;
    send(&a, &topic, plain([0, 1])).await.unwrap();
    let swept = async || {
        collector(&b).sweep().await.unwrap();
        let ledgers = b.meta().scan(Range::prefix(LEDGER_PREFIX)).await.unwrap();
        Vec::from_iter(ledgers.iter().map(|stored| Record::decode(stored).unwrap().state.to_string()))
    };
    assert_eq!(swept().await, ["OPEN"]);
    drop(a);
    sleep(40 * SECOND).await;
    assert_eq!(swept().await, ["CLOSED"]);
    assert_eq!(values(&b, topic.log(0)).await, [0, 1]);
    b.index().trim(&topic, 0, None).await.unwrap();
    assert_eq!(swept().await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_producer_forgotten_after_a_day_may_go_on() {
    let rig = Rig::start().await;
    let a = rig.broker("a").await;
    let topic = create(&a, "t", 1, &[]).await;
    send(&a, &topic, sequenced(7, 0, 0, [0])).await.unwrap();
    for (hours, answer) in [(23, Err(Error::OutOfOrder)), (25, Ok(1))] {
        collector(&a).expire_producers(now_ms() + hours * 3_600_000).await.unwrap();
        assert_eq!(send(&a, &topic, sequenced(7, 0, 5, [1])).await, answer);
    }
    assert_eq!(send(&a, &topic, sequenced(8, 0, 5, [2])).await, Err(Error::OutOfOrder));
}
