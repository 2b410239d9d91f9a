use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::join_all;
use tokio::time::{sleep, timeout};

use super::rig::*;
use crate::{Error, Found, Index, Neighbours, Object, Span, Wal};

struct Next(Wal);

#[async_trait]
impl Neighbours for Next {
    async fn fetch(&self, object: Object) -> Option<Bytes> {
        self.0.serve(object).await.ok()
    }
}

#[tokio::test(start_paused = true)]
async fn a_zone_fetches_an_object_once_and_its_writer_never() {
    let rig = Rig::start().await;
    let (writer, first, second) = (rig.broker("a").await, rig.broker("b").await, rig.broker("b").await);
    second.wal().set_neighbours(Arc::new(Next(first.wal().clone())));
    let topic = create(&writer, "t", 20, &[]).await;
    join_all((0..20).map(async |partition| writer.append(&topic, partition, plain([7])).await.await.unwrap())).await;
    let gets = || [&writer, &first, &second].map(|broker| broker.wal().objects().requests("get"));
    let before = gets();
    let reads = [&writer, &second, &first].into_iter().flat_map(|it| topic.logs().map(move |log| values(it, log)));
    assert_eq!(join_all(reads).await, [[7]; 60]);
    assert_eq!(gets(), [before[0], 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_consumer_is_woken_by_an_append_through_another_broker() {
    let rig = Rig::start().await;
    let (a, b) = (rig.broker("a").await, rig.broker("b").await);
    let topic = create(&a, "t", 2, &[]).await;
    let positions = [(topic.log(1), 0), (topic.log(0), 1)];
    let mut waiting = Box::pin(b.wait(&positions));
    send(&a, &topic, plain([0])).await.unwrap();
    assert!(timeout(Duration::from_secs(60), &mut waiting).await.is_err());
    send(&a, &topic, plain([1])).await.unwrap();
    timeout(Duration::from_millis(1), waiting).await.unwrap();
    assert_eq!(b.read(topic.log(0), 3, 1).await.unwrap_err(), Error::OutOfRange { start: 0, end: 2 });
}

#[tokio::test(start_paused = true)]
async fn offsets_and_times_are_found_across_files_and_the_wal_above_any_floor() {
    let rig = Rig::start().await;
    let a = rig.broker("a").await;
    let (topic, times) = (create(&a, "t", 1, &[]).await, [10, 90, 20, 15, 30, 40, 35, 50, 45, 44, 60, 5]);
    let log = topic.log(0);
    for pair in times.chunks(2) {
        send(&a, &topic, plain(pair.iter().copied())).await.unwrap();
    }
    let located = a.index().locate(log, 0, 2).await.unwrap();
    rig.store.held.lock().insert("file".into(), plain(times[..4].iter().copied()).bytes);
    let adoption = Index::adopt(log, &located.bounds, &Span::in_file(&located.spans, "file", 0).unwrap());
    assert!(a.meta().commit(adoption.clone()).await.unwrap().committed().is_some());
    assert!(a.meta().commit(adoption).await.unwrap().committed().is_none());
    collector(&a).sweep().await.unwrap();
    assert_eq!(rig.wal_objects(), 4);

    let fresh = rig.broker("b").await;
    for start in 0..=times.len() {
        assert_eq!(a.index().trim(&topic, 0, Some(start as u64)).await, Ok(start as u64));
        assert_eq!(values(&fresh, log).await, times[start..]);
        let first =
            |time| (start..12).find(|at| times[*at] >= time).map(|at| Found { offset: at as u64, time_ms: times[at] });
        for time in [0, 10, 11, 21, 40, 46, 60, 61, 91] {
            assert_eq!(fresh.reader().offset_at_time(log, time).await, Ok(first(time)), "{time} from {start}");
        }
        let highest = times[start..].iter().max().and_then(|time| first(*time));
        assert_eq!(fresh.reader().latest_time(log).await, Ok(highest), "from {start}");
    }
    assert_eq!(a.index().trim(&topic, 0, Some(3)).await, Ok(12));
    assert_eq!(a.index().trim(&topic, 0, Some(13)).await, Err(Error::OutOfRange { start: 12, end: 12 }));
    assert_eq!(a.index().bounds(log).await.unwrap().bytes(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_damaged_object_is_an_error_for_its_own_records_only() {
    let rig = Rig::start().await;
    let a = rig.broker("a").await;
    let topic = create(&a, "t", 1, &[]).await;
    for n in 0..3 {
        send(&a, &topic, plain([n])).await.unwrap();
    }
    let (name, whole) = rig.store.held.lock().clone().into_iter().nth_back(1).unwrap();
    for damaged in [whole.slice(..30), [&whole[..whole.len() - 2], b"\x09\0"].concat().into()] {
        rig.store.held.lock().insert(name.clone(), damaged);
        let fresh = rig.broker("b").await;
        let read = async |from| fresh.reader().read(topic.log(0), from, 1 << 20).await.map(|it| it.end);
        assert!(matches!((read(0).await, read(1).await, read(2).await), (Ok(1), Err(Error::Corrupt(_)), Ok(3))));
    }
}

#[tokio::test(start_paused = true)]
async fn new_records_are_read_without_the_metastore_for_a_second_unless_they_are_deleted() {
    let rig = Rig::start().await;
    let (a, b) = (rig.broker("a").await, rig.broker("b").await);
    let (topic, moment) = (create(&a, "t", 1, &[]).await, Duration::from_millis(100));
    let log = topic.log(0);
    for first in [0, 2, 4] {
        send(&a, &topic, plain([first, first + 1])).await.unwrap();
    }
    let stored = b.reader().read(log, 3, 1 << 20).await.unwrap();
    a.index().trim(&topic, 0, Some(1)).await.unwrap();
    sleep(moment).await;
    assert_eq!(b.read(log, 0, 1 << 20).await.unwrap_err(), Error::OutOfRange { start: 1, end: 6 });
    rig.fake.set_metastore_away(true);
    let heard = timeout(moment, b.read(log, 3, 1 << 20)).await.unwrap().unwrap();
    assert_eq!((heard.first, heard.end, heard.records), (2, 6, stored.records));
    assert_eq!(timeout(moment, b.read(log, 3, 1)).await.unwrap().unwrap().end, 4);
    sleep(Duration::from_secs(1)).await;
    assert!(timeout(moment, b.read(log, 3, 1 << 20)).await.is_err());
}
