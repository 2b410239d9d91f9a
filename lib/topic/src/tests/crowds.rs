//! Many quiet topics in one process share syncs and saves, and hold up nobody who is in a hurry.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use geminga_meta::Txn;
use geminga_model::TopicName;
use geminga_node::CancellationToken;
use tokio::time::{Instant, sleep_until};

use super::rig::*;
use crate::cursor::CursorRecord;
use crate::keys::Keys;

const MILLISECOND: Duration = Duration::from_millis(1);
const TOPICS: u32 = 600;

/// More topics of the rig's process.
async fn neighbours(rig: &Rig, numbers: std::ops::Range<u32>) -> Vec<Rig> {
    let open = async |number| {
        let name: TopicName = format!("neighbour-{number}").parse().unwrap();
        rig.cluster
            .meta
            .commit(crate::create(Txn::new(), &name, BTreeMap::new(), now_ms()))
            .await
            .unwrap()
            .committed()
            .unwrap();
        let (config, env, store) = (rig.config.clone(), rig.env.clone(), rig.store.clone());
        let (topic, task) =
            crate::open(env.clone(), name.clone(), Arc::new(config.clone()), Txn::new(), CancellationToken::new());
        tokio::spawn(task);
        Rig { cluster: rig.cluster.clone(), config, topic, env, name, store }
    };
    join_all(numbers.map(open)).await
}

/// Each topic has stored a message, and has then been quiet for two seconds.
async fn quiet_producers(max_linger: Duration) -> (Rig, Vec<Link>) {
    let (rig, mut producers) = (Rig::with(|config| config.max_linger = max_linger).await, Vec::new());
    for neighbour in neighbours(&rig, 0..TOPICS).await {
        let mut producer = neighbour.producer().await;
        send(&mut producer).await;
        producers.push(producer);
    }
    sleep(2 * SECOND).await;
    (rig, producers)
}

/// Returns how long the receipt took.
async fn send(producer: &mut Link) -> Duration {
    let began = Instant::now();
    producer.send_with(|_| {}).await;
    assert!(matches!(producer.next().await, Some(Command::SendReceipt(_))));
    began.elapsed()
}

/// One message to each topic, whether or not the one before has its receipt. Returns the longest wait.
async fn send_apart(producers: Vec<Link>, gap: Duration) -> Duration {
    let began = Instant::now();
    let sends = producers.into_iter().zip(0..).map(|(mut producer, turn)| {
        tokio::spawn(async move {
            sleep_until(began + gap * turn).await;
            send(&mut producer).await
        })
    });
    join_all(sends).await.into_iter().map(Result::unwrap).max().unwrap()
}

#[tokio::test(start_paused = true)]
async fn quiet_topics_share_frames_and_wait_no_longer_than_the_setting() {
    for (max_linger_ms, frames) in [(0, 590..=610), (10, 60..=180), (16, 40..=120)] {
        let (rig, producers) = quiet_producers(MILLISECOND * max_linger_ms).await;
        let before = rig.cluster.frames("a");
        assert_eq!(send_apart(producers, MILLISECOND).await, MILLISECOND * max_linger_ms);
        let sent = rig.cluster.frames("a") - before;
        assert!(frames.contains(&sent), "{sent} frames with a linger of {max_linger_ms} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn a_topic_waits_for_at_most_a_hundredth_of_the_time_that_it_was_quiet() {
    let (_rig, producers) = quiet_producers(100 * MILLISECOND).await;
    let longest = send_apart(producers, MILLISECOND).await;
    assert!((20 * MILLISECOND..=26 * MILLISECOND).contains(&longest), "{longest:?}");
}

#[tokio::test(start_paused = true)]
async fn nothing_waits_where_no_company_is_likely() {
    let (_rig, producers) = quiet_producers(10 * MILLISECOND).await;
    assert_eq!(send_apart(producers, 6 * MILLISECOND).await, Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_busy_topic_never_waits_for_quiet_ones() {
    let (rig, producers) = quiet_producers(10 * MILLISECOND).await;
    let (mut busy, crowd) = (rig.producer().await, tokio::spawn(send_apart(producers, MILLISECOND)));
    for _ in 0..12 {
        assert_eq!(send(&mut busy).await, Duration::ZERO);
        sleep(47 * MILLISECOND).await;
    }
    assert_eq!(crowd.await.unwrap(), 10 * MILLISECOND);
}

#[tokio::test(start_paused = true)]
async fn neither_a_burst_nor_a_large_message_waits() {
    let (_rig, mut producers) = quiet_producers(10 * MILLISECOND).await;
    let (own, _crowd) = (producers.split_off(TOPICS as usize - 12), tokio::spawn(send_apart(producers, MILLISECOND)));
    for (number, mut producer) in own.into_iter().enumerate() {
        sleep(23 * MILLISECOND).await;
        let began = Instant::now();
        if number % 2 == 0 {
            producer.send_with(|_| {}).await;
            producer.send_with(|_| {}).await;
        } else {
            producer.send_with(|metadata| metadata.partition_key = Some("k".repeat(64 << 10))).await;
        }
        assert!(matches!(producer.next().await, Some(Command::SendReceipt(_))));
        assert_eq!(began.elapsed(), Duration::ZERO, "send {number}");
    }
}

#[tokio::test(start_paused = true)]
async fn senders_that_wait_for_each_receipt_are_soon_left_alone() {
    for senders in [1, 3, 10] {
        let (rig, mut producers) = quiet_producers(10 * MILLISECOND).await;
        ["a", "b", "c"].into_iter().for_each(|zone| rig.cluster.slow(zone, MILLISECOND));
        let mut waits = Vec::new();
        for _ in 0..4 {
            let in_turn = producers.chunks_mut(TOPICS as usize / senders).map(async |own| {
                let mut waits = Vec::new();
                for producer in own {
                    waits.push(send(producer).await);
                }
                waits
            });
            waits = join_all(in_turn).await.concat();
        }
        let mean = waits.iter().sum::<Duration>() / TOPICS;
        assert!(mean < 3 * MILLISECOND, "{senders} senders wait for {mean:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_awaits_each_receipt_is_not_held_up_in_a_crowd() {
    let (rig, producers) = quiet_producers(10 * MILLISECOND).await;
    let (own, mut turning, mut waits) = (neighbours(&rig, TOPICS..TOPICS + 12).await, rig.producer().await, Vec::new());
    for topic in &own {
        send(&mut topic.producer().await).await;
    }
    sleep(2 * SECOND).await;
    let crowd = tokio::spawn(send_apart(producers, MILLISECOND));
    for topic in &own {
        sleep(23 * MILLISECOND).await;
        turning.turn_to(topic).await;
        waits.push(send(&mut turning).await);
    }
    assert!(waits[..2].iter().any(|wait| !wait.is_zero()) && waits[2..].iter().all(Duration::is_zero), "{waits:?}");
    assert_eq!(crowd.await.unwrap(), 10 * MILLISECOND);
}

async fn saved_floor(rig: &Rig) -> u64 {
    let stored = rig.cluster.meta.get(&Keys::of(&rig.name).cursor("s")).await.unwrap().unwrap();
    stored.decode::<CursorRecord>().unwrap().floor
}

#[tokio::test(start_paused = true)]
async fn upkeep_leaves_a_save_its_time() {
    // A TTL brings upkeep every three seconds, the first a second after the load.
    let rig = Rig::with(|config| config.ttl = Some(3600 * SECOND)).await;
    let loaded_at = Instant::now();
    let (consumer, ids) = (rig.consumer("s", SubType::Shared).await, rig.producer().await.publish(1).await);
    sleep_until(loaded_at + 3500 * MILLISECOND).await;
    consumer.ack(ids).await;
    sleep(900 * MILLISECOND).await;
    assert_eq!(saved_floor(&rig).await, 0);
    sleep(201 * MILLISECOND).await;
    assert_eq!(saved_floor(&rig).await, 1);
}

#[tokio::test(start_paused = true)]
async fn in_a_crowd_a_few_acks_are_saved_within_five_seconds_and_more_within_one() {
    let rig = Rig::start().await;
    let crowd = neighbours(&rig, 0..104).await;
    let fill = async |rig: &Rig| (rig.consumer("s", SubType::Shared).await, rig.producer().await.publish(17).await);
    let consumers = join_all(crowd.iter().map(fill)).await;
    sleep(2 * SECOND).await;
    for (consumer, ids) in &consumers {
        consumer.ack([ids[0]]).await;
        tokio::task::yield_now().await;
    }
    let [.., (few, few_ids), (many, many_ids), (awaited, awaited_ids)] = &consumers[..] else { panic!() };
    few.ack(few_ids[1..16].to_vec()).await;
    many.ack(many_ids[1..17].to_vec()).await;
    awaited.ack_as(command_ack::AckType::Individual, vec![awaited_ids[1].into()], Some(7)).await;

    let floors = async || join_all(crowd.iter().map(saved_floor)).await;
    sleep(1101 * MILLISECOND).await;
    assert_eq!(floors().await, [&[1; 100][..], &[0, 0, 17, 2]].concat());
    sleep(3900 * MILLISECOND).await;
    assert_eq!(floors().await[100..], [1, 16, 17, 2]);
    assert_eq!(rig.env.unsaved_topics.used_bytes(), 0);
}
