use std::time::Duration;

use futures::future::join_all;
use geminga_meta::logs::{Append, Kind, MAX_PRODUCERS, Run, SESSIONS_PREFIX};
use geminga_meta::{Range, Txn};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tokio::time::{Instant, sleep, timeout};

use super::rig::*;
use crate::{Error, Settings, Topic, keys};

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn a_retry_through_another_broker_is_stored_once() {
    let rig = Rig::start().await;
    let (a, b) = (rig.broker("a").await, rig.broker("b").await);
    let (topic, id) = (create(&a, "t", 1, &[]).await, a.new_producer_id().await.unwrap());
    assert_eq!(send(&b, &topic, sequenced(id, 0, 2, [2])).await, Err(Error::OutOfOrder));
    assert_eq!(send(&a, &topic, sequenced(id, 0, 0, [0, 1])).await, Ok(0));
    assert_eq!(send(&b, &topic, sequenced(id, 0, 0, [0, 1])).await, Ok(0));
    assert_eq!(send(&b, &topic, sequenced(id, 0, 3, [3])).await, Err(Error::OutOfOrder));
    for n in 2..8 {
        assert_eq!(send(&b, &topic, sequenced(id, 0, n, [n.into()])).await, Ok(n as u64));
    }
    assert_eq!(send(&a, &topic, sequenced(id, 0, 0, [0, 1])).await, Err(Error::Duplicate));
    assert_eq!(send(&a, &topic, sequenced(id, 1, 0, [8])).await, Ok(8));
    assert_eq!(send(&a, &topic, sequenced(id, 0, 8, [99])).await, Err(Error::Fenced));
    assert_eq!(values(&a, topic.log(0)).await, Vec::from_iter(0..9));
}

#[tokio::test(start_paused = true)]
async fn a_repeated_batch_between_new_ones_is_left_out_of_their_object() {
    let rig = Rig::start().await;
    let a = rig.broker("a").await;
    let (topic, mut receipts) = (create(&a, "t", 1, &[]).await, Vec::new());
    for n in [0, 1, 0, 2] {
        receipts.push(a.append(&topic, 0, sequenced(7, 0, n, [n.into()])).await);
    }
    assert_eq!(join_all(receipts).await, [Ok(0), Ok(1), Ok(0), Ok(2)]);
    assert_eq!((values(&a, topic.log(0)).await, rig.wal_objects()), (vec![0, 1, 2], 1));
}

#[tokio::test(start_paused = true)]
async fn all_partitions_share_an_object_and_a_missing_one_holds_up_none() {
    let rig = Rig::start().await;
    let a = rig.broker("a").await;
    let (topic, began, mut receipts) = (create(&a, "t", 1000, &[]).await, Instant::now(), Vec::new());
    for partition in (0..=1000).rev() {
        receipts.push(a.append(&topic, partition, plain([partition.into()])).await);
    }
    let answers = join_all(receipts).await;
    assert!(answers[0] == Err(Error::NotFound) && answers[1..].iter().all(|answer| *answer == Ok(0)));
    assert_eq!((rig.wal_objects(), began.elapsed().as_millis() / 100), (1, 2));
    assert_eq!(values(&a, topic.log(617)).await, [617]);
}

#[tokio::test(start_paused = true)]
async fn the_time_of_a_put_counts_towards_the_next_flush_unless_the_broker_was_idle() {
    let rig = Rig::start().await;
    let a = rig.broker("a").await;
    let (topic, mut tenths) = (create(&a, "t", 1, &[]).await, Vec::new());
    send(&a, &topic, plain([0])).await.unwrap();
    *rig.store.delays.lock() = vec![SECOND / 10; 4];
    for rest in [SECOND, Duration::ZERO, Duration::ZERO, SECOND] {
        sleep(rest).await;
        let began = Instant::now();
        send(&a, &topic, plain([1])).await.unwrap();
        tenths.push((began.elapsed().as_millis() + 50) / 100);
    }
    assert_eq!(tenths, [3, 2, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn objects_are_stored_side_by_side_and_committed_in_order() {
    let rig = Rig::start().await;
    let a = rig.broker("a").await;
    let topic = create(&a, "t", 1, &[]).await;
    send(&a, &topic, plain([0])).await.unwrap();
    rig.store.delays.lock().push(3 * SECOND);
    let slow = a.append(&topic, 0, plain([1])).await;
    sleep(SECOND).await;
    let quick = a.append(&topic, 0, plain([2])).await;
    sleep(SECOND).await;
    assert_eq!((rig.wal_objects(), values(&a, topic.log(0)).await), (3, vec![0]));
    assert_eq!((quick.await, slow.await), (Ok(2), Ok(1)));
}

#[tokio::test(start_paused = true)]
async fn a_stalled_store_acknowledges_nothing_and_leaves_topics_on_bookies_alone() {
    let rig = Rig::start().await;
    let a = rig.broker("a").await;
    let (cheap, fast) = (create(&a, "c", 1, &[]).await, create(&a, "f", 1, &[("geminga.wal", "bookies")]).await);
    send(&a, &cheap, plain([0])).await.unwrap();
    rig.store.away.send_replace(true);
    let mut waiting = a.append(&cheap, 0, plain([1])).await;
    assert_eq!(timeout(SECOND / 100, send(&a, &fast, plain([0]))).await, Ok(Ok(0)));
    assert!(timeout(100 * SECOND, &mut waiting).await.is_err());
    rig.store.away.send_replace(false);
    assert_eq!(waiting.await, Ok(1));
}

#[tokio::test(start_paused = true)]
async fn a_broker_with_another_store_refuses_to_write() {
    let rig = Rig::start().await;
    let (a, stray) =
        (rig.broker("a").await, Rig { fake: rig.fake.clone(), store: Default::default() }.broker("b").await);
    let topic = create(&a, "t", 1, &[]).await;
    send(&a, &topic, plain([0])).await.unwrap();
    let refusal = send(&stray, &topic, plain([1])).await.unwrap_err();
    assert!(refusal.to_string().contains("is not the cluster's"), "{refusal}");
}

#[tokio::test(start_paused = true)]
async fn a_sealed_namespace_takes_imports_and_nothing_else() {
    let rig = Rig::start().await;
    let a = rig.broker("a").await;
    let topic = create(&a, "t", 1, &[]).await;
    _ = a.meta().commit(Txn::new().put(keys::sealed(&namespace()), "")).await.unwrap();
    assert_eq!(send(&a, &topic, plain([9])).await, Err(Error::Sealed));
    assert_eq!(a.catalog().delete(&namespace(), "t", Txn::new()).await, Err(Error::Sealed));
    let import = async |first| a.import(topic.log(0), first, 5, sequenced(7, 0, 40, [0, 1]).bytes).await.unwrap().await;
    assert_eq!((import(0).await, import(0).await), (Ok(0), Err(Error::Misplaced { end: 2 })));
    assert_eq!(a.index().trim(&topic, 0, None).await, Err(Error::Sealed));
    assert_eq!(a.reader().read(topic.log(0), 0, 1).await.unwrap().stored_ms, 5);
}

#[tokio::test(start_paused = true)]
async fn a_topic_made_again_is_empty_and_its_old_producers_go_on() {
    let rig = Rig::start().await;
    let a = rig.broker("a").await;
    let (old, id) = (create(&a, "t", 1, &[]).await, a.new_producer_id().await.unwrap());
    send(&a, &old, sequenced(id, 0, 0, [0])).await.unwrap();
    assert_eq!(a.catalog().create(&namespace(), "t", 1, Settings::default(), Txn::new()).await, Err(Error::Exists));
    a.catalog().delete(&namespace(), "t", Txn::new()).await.unwrap();
    let (new, young) = (create(&a, "t", 1, &[]).await, a.new_producer_id().await.unwrap());
    assert_eq!(send(&a, &old, plain([9])).await, Err(Error::NotFound));
    assert_eq!(send(&a, &new, sequenced(young, 0, 1, [9])).await, Err(Error::OutOfOrder));
    assert_eq!(send(&a, &new, sequenced(id, 0, 2, [1])).await, Ok(0));
    let other = create(&a, "other", 1, &[]).await;
    assert_eq!(send(&a, &other, sequenced(id, 0, 1, [9])).await, Err(Error::OutOfOrder));
    // To call it a duplicate would acknowledge what was never stored.
    assert_eq!(send(&a, &new, sequenced(id, 0, 1, [9])).await, Err(Error::OutOfOrder));
}

#[tokio::test(start_paused = true)]
async fn a_crowd_of_new_producers_does_not_displace_a_busy_old_one() {
    let rig = Rig::start().await;
    let a = rig.broker("a").await;
    let topic = create(&a, "t", 1, &[]).await;
    let append = async |stored_ms, producers: std::ops::Range<u64>| {
        let batches = producers.flat_map(|id| sequenced(id, 0, 0, [0]).batches).collect();
        let runs = vec![Run { topic: topic.id, stored_ms, batches, ..Run::default() }];
        let lease = a.meta().grant(SECOND).await.unwrap().0;
        a.meta().append(Append { lease, runs, ..Append::default() }).await.unwrap()[0].kind()
    };
    let full = 1 + u64::from(MAX_PRODUCERS);
    assert_eq!([append(1, 2..full).await, append(2, 1..2).await, append(3, full..full + 5).await], [Kind::Stored; 3]);
    assert_eq!([append(4, 1..2).await, append(4, 2..3).await], [Kind::Repeated, Kind::Stored]);
}

/// Three producers retry through any broker, while sessions are revoked, bookies and the store fail, and the
/// collector runs.
#[tokio::test(start_paused = true)]
async fn faults_lose_repeat_and_reorder_nothing() {
    for seed in 0..12 {
        let rig = Rig::start().await;
        let brokers = [rig.broker("a").await, rig.broker("b").await, rig.broker("c").await];
        let topic = create(&brokers[0], "t", 1, &[("geminga.wal", ["objects", "bookies"][seed % 2])]).await;
        let produce = async |producer: i64| {
            let mut random = SmallRng::seed_from_u64(seed as u64 * 3 + producer as u64);
            for n in 0..30 {
                let records = sequenced(producer as u64, 0, n, [producer * 100 + i64::from(n)]);
                loop {
                    let broker = &brokers[random.random_range(0..3)];
                    sleep(SECOND / 10).await;
                    match timeout(SECOND / 2, send(broker, &topic, records.clone())).await {
                        Ok(Ok(_)) => break,
                        Ok(Err(Error::Retry(_))) | Err(_) => {}
                        Ok(Err(cause)) => panic!("seed {seed}: {cause}"),
                    }
                }
            }
        };
        let disturb = async {
            let mut random = SmallRng::seed_from_u64(seed as u64);
            for _ in 0..20 {
                let zone = ["a", "b", "c"][random.random_range(0..3)];
                match random.random_range(0..4) {
                    0 => rig.fake.crash(zone),
                    1 => _ = rig.store.away.send_replace(true),
                    2 => rig.store.delays.lock().extend([2 * SECOND; 2]),
                    _ => {
                        for session in rig.fake.meta.scan(Range::prefix(SESSIONS_PREFIX)).await.unwrap() {
                            rig.fake.meta.revoke(session.lease.unwrap()).await.unwrap();
                        }
                    }
                }
                collector(&brokers[0]).sweep().await.unwrap();
                sleep(SECOND * random.random_range(1..8) / 8).await;
                rig.fake.heal(zone);
                rig.store.away.send_replace(false);
            }
        };
        tokio::join!(join_all((0..3).map(produce)), disturb);
        let stored = values(&rig.broker("b").await, topic.log(0)).await;
        for producer in 0..3 {
            let own: Vec<_> = stored.iter().filter(|value| *value / 100 == producer).map(|value| value % 100).collect();
            assert_eq!(own, Vec::from_iter(0..30), "seed {seed}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_of_wal_keeps_a_producers_sequence_and_holds_up_no_other() {
    let rig = Rig::start().await;
    let a = rig.broker("a").await;
    let before = create(&a, "t", 1, &[]).await;
    let mut after = Topic::clone(&before);
    after.settings.set("geminga.wal", Some("bookies")).unwrap();
    rig.store.away.send_replace(true);
    let first = a.append(&before, 0, sequenced(7, 0, 0, [1])).await;
    let other = async {
        sleep(SECOND).await;
        let offset = send(&a, &after, sequenced(8, 0, 0, [0])).await;
        rig.store.away.send_replace(false);
        offset
    };
    assert_eq!(tokio::join!(other, first, send(&a, &after, sequenced(7, 0, 1, [2]))), (Ok(0), Ok(1), Ok(2)));
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_writes_only_to_bookies_names_its_store_before_any_compactor_can() {
    let rig = Rig::start().await;
    let a = rig.broker("a").await;
    send(&a, &*create(&a, "t", 1, &[("geminga.wal", "bookies")]).await, plain([0])).await.unwrap();
    sleep(SECOND).await;
    assert!(rig.fake.meta.get(keys::STORE).await.unwrap().is_some());
}
