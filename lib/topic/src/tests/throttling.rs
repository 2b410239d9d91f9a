//! Rates: they delay, keep the order, and cost nobody else anything.

use std::time::Duration;

use geminga_pulsar::join;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::time::Instant;

use super::rig::*;
use crate::throttle::Pass;
use crate::{Bucket, ClientState, Limit, SubscribeLimit};

fn messages(per_second: u64) -> Option<Limit> {
    Limit::of([Some(per_second), None], SECOND)
}

#[track_caller]
fn assert_near(actual: u64, wanted: u64) {
    assert!(actual.abs_diff(wanted) * 20 <= wanted, "{actual} is not within 5% of {wanted}");
}

async fn stored(rig: &Rig) -> [u64; 2] {
    let stats = rig.topic.stats(false).await.unwrap();
    [stats.msg_in_counter, stats.bytes_in_counter]
}

async fn delivered(rig: &Rig, subscription: &str) -> u64 {
    rig.topic.stats(false).await.unwrap().subscriptions[subscription].msg_out_counter
}

#[test]
fn streams_of_any_sizes_use_up_a_shared_bucket_and_none_starves() {
    for seed in 0..30 {
        let (mut random, start) = (StdRng::seed_from_u64(seed), Instant::now());
        let limit = [random.random_range(200..2000), random.random_range(100_000..1_000_000)];
        let bucket = Bucket::new(Limit::of(limit.map(Some), SECOND).unwrap(), start);
        let largest = [random.random_range(1..100), random.random_range(1..50_000)];
        let mut cost = || largest.map(|most| random.random_range(1..=most));
        let mut streams: Vec<_> = (0..1 + seed % 5).map(|_| (Pass::default(), start, cost(), 0_u64)).collect();
        streams.iter_mut().for_each(|(pass, ..)| pass.follow(None, [&bucket].into_iter(), start));
        let mut passed = [0; 2];
        while let Some((pass, now, next, count)) =
            streams.iter_mut().min_by_key(|it| it.1).filter(|it| it.1 < start + 30 * SECOND)
        {
            while pass.admits(*next, *now) {
                pass.spend(*next);
                (passed, *next, *count) = ([passed[0] + next[0], passed[1] + next[1]], cost(), *count + 1);
            }
            *now = pass.take_retry().unwrap();
        }
        assert_near((0..2).map(|lane| 1000 * passed[lane] / (30 * limit[lane])).max().unwrap(), 1000);
        let counts: Vec<_> = streams.iter().map(|it| it.3).collect();
        assert!(counts.iter().all(|&count| 3 * count > *counts.iter().max().unwrap()), "{seed}: {counts:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn early_sends_wait_in_order_outside_the_budget_for_sends() {
    let rig = Rig::with(|config| config.rates.publish = messages(100)).await;
    rig.consumer("s", SubType::Exclusive).await.close().await;
    let mut producer = rig.producer().await;
    for _ in 0..300 {
        producer.send_with(|it| it.num_messages_in_batch = Some(5)).await;
    }
    sleep(10 * SECOND).await;
    assert_near(stored(&rig).await[0], 1000);
    assert!(rig.env.writes.used_bytes() <= 1 && rig.env.throttled.used_bytes() > 90);
    assert!(rig.env.traffic.throttled_sends.get() > 290);
    assert_eq!(producer.receipts().await.len(), 300);
    assert_eq!((rig.read_all().await, rig.env.throttled.used_bytes()), (numbers(0..300), 0));
}

#[tokio::test(start_paused = true)]
async fn messages_larger_than_a_seconds_bytes_are_held_to_the_rate() {
    let rig = Rig::with(|config| config.rates.publish = Limit::of([None, Some(1000)], SECOND)).await;
    let mut producer = rig.producer().await;
    for _ in 0..60 {
        producer.send_raw(&join(&MessageMetadata::default(), &[7; 3000])).await;
    }
    sleep(100 * SECOND).await;
    assert_near(stored(&rig).await[1], 100_000);
}

#[tokio::test(start_paused = true)]
async fn a_producer_does_not_wait_behind_all_that_another_has_sent() {
    let rig = Rig::with(|config| config.rates.publish = messages(20)).await;
    let (mut greedy, mut modest) = (rig.producer().await, rig.ask_producer("q", |_| {}).await);
    assert!(matches!(modest.next().await, Some(Command::ProducerSuccess(_))));
    for _ in 0..500 {
        greedy.send_with(|_| {}).await;
    }
    modest.publish(3).await;
}

#[tokio::test(start_paused = true)]
async fn a_hang_up_or_an_unload_frees_early_sends_and_lifting_the_limit_stores_them() {
    let mut rig = Rig::with(|config| config.rates.publish = messages(1)).await;
    let flood = async |rig: &Rig| {
        let mut producer = rig.producer().await;
        for _ in 0..100 {
            producer.send_with(|_| {}).await;
        }
        sleep(SECOND / 10).await;
        assert!(rig.env.throttled.used_bytes() >= 98);
        producer
    };
    flood(&rig).await.close().await;
    sleep(5 * SECOND).await;
    assert_eq!((stored(&rig).await[0], rig.env.throttled.used_bytes()), (1, 0));

    let (mut producer, env, began) = (flood(&rig).await, rig.env.clone(), Instant::now());
    rig.reload().await;
    assert!(began.elapsed() < SECOND && env.throttled.used_bytes() == 0);
    assert!(producer.receipts().await.len() <= 2 && producer.client.state() == ClientState::Closed);

    let mut producer = flood(&rig).await;
    rig.configure(|config| config.rates.publish = None).await;
    assert_eq!(producer.receipts().await.len(), 100);
}

#[tokio::test(start_paused = true)]
async fn a_producer_is_sent_away_only_when_its_own_tenant_fills_the_memory_for_early_sends() {
    for (hog, is_sent_away) in [("public", true), ("another", false)] {
        let rig = Rig::with(|config| config.rates.publish = messages(1)).await;
        let _held = (rig.env.throttled.charge(48 << 20), rig.env.throttle_for(hog, 48 << 20).unwrap());
        assert!(rig.env.throttle_for(hog, 1).is_none());
        let mut producer = rig.producer().await;
        for _ in 0..3 {
            producer.send_with(|_| {}).await;
        }
        sleep(5 * SECOND).await;
        assert_eq!(stored(&rig).await[0], if is_sent_away { 1 } else { 3 });
        assert_eq!(producer.client.state() == ClientState::Closed, is_sent_away);
        assert_eq!(rig.env.throttled.used_bytes(), 48 << 20);
    }
}

#[tokio::test(start_paused = true)]
async fn the_sends_of_a_non_persistent_topic_pay_for_every_delivery_from_a_shared_rate() {
    let shared = vec![crate::Bucket::new(messages(100).unwrap(), Instant::now())];
    let rig = Rig::named("non-persistent://public/default/t", |config| config.rates.shared_dispatch = shared).await;
    let _consumers = (rig.consumer("a", SubType::Shared).await, rig.consumer("b", SubType::Shared).await);
    let mut producer = rig.producer().await;
    for _ in 0..900 {
        producer.send_with(|_| {}).await;
    }
    sleep(10 * SECOND).await;
    assert_near(stored(&rig).await[0], 500);
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_subscription_is_held_to_its_rate_and_gets_everything() {
    for kind in [SubType::Exclusive, SubType::Failover, SubType::Shared, SubType::KeyShared] {
        let rig = Rig::with(|config| config.rates.subscription = Limit::of([Some(80), None], 2 * SECOND)).await;
        rig.consumer("s", kind).await.close().await;
        rig.producer().await.publish_with(1000, |it| it.partition_key = Some(it.sequence_id.to_string())).await;
        let mut consumers = vec![rig.consumer_with("s", kind, 0, |_| {}).await];
        if kind != SubType::Exclusive {
            consumers.push(rig.consumer_with("s", kind, 0, |_| {}).await);
        }
        for consumer in &consumers {
            consumer.tell(Request::Flow { permits: 1000 }).await;
        }
        let mut got = Vec::new();
        let receive = futures::future::join_all(consumers.iter_mut().map(Link::numbers));
        let (received, ()) = tokio::join!(receive, async {
            sleep(15 * SECOND).await;
            assert_near(delivered(&rig, "s").await, 600);
        });
        for numbers in received {
            assert!(numbers.is_sorted(), "{kind:?}");
            got.extend(numbers);
        }
        got.sort();
        assert_eq!(got, numbers(0..1000), "{kind:?}");
        assert!(rig.env.traffic.throttled_deliveries.get() > 900);
    }
}

#[tokio::test(start_paused = true)]
async fn a_reader_of_the_compacted_ledger_is_held_to_the_rate() {
    let rig = Rig::with(|config| config.rates.dispatch = messages(20)).await;
    rig.producer().await.publish_with(800, |it| it.partition_key = Some((it.sequence_id % 400).to_string())).await;
    rig.topic.compact().await.unwrap();
    sleep(5 * SECOND).await;
    let compacted = |it: &mut CommandSubscribe| (it.durable, it.read_compacted) = (Some(false), Some(true));
    let mut reader = rig.consumer_with("reader", SubType::Exclusive, 1000, compacted).await;
    sleep(10 * SECOND).await;
    assert_near(delivered(&rig, "reader").await, 200);
    assert_eq!(reader.numbers().await, numbers(400..800));
}

#[tokio::test(start_paused = true)]
async fn subscriptions_share_their_topics_rate_and_a_slow_one_leaves_its_part() {
    let rig = Rig::with(|config| {
        config.rates.dispatch = messages(25);
        config.rates.by_subscription = [("slow".into(), messages(5))].into();
    })
    .await;
    rig.producer().await.publish(300).await;
    let reader = rig.consumer_with("reader", SubType::Exclusive, 1000, |it| it.durable = Some(false)).await;
    let _consumers = (reader, rig.consumer("slow", SubType::Shared).await, rig.consumer("s", SubType::Shared).await);
    sleep(25 * SECOND).await;
    for (subscription, wanted) in [("slow", 125), ("s", 250), ("reader", 250)] {
        assert_near(delivered(&rig, subscription).await, wanted);
    }
}

#[tokio::test(start_paused = true)]
async fn a_relative_rate_keeps_up_with_producers_and_gains_its_own_amount() {
    let relative = messages(10).map(|limit| Limit { is_relative: true, ..limit });
    for of_topic in [true, false] {
        let mut rig = Rig::start().await;
        let mut producer = rig.producer().await;
        producer.publish(1000).await;
        rig.configure(|it| *if of_topic { &mut it.rates.dispatch } else { &mut it.rates.subscription } = relative)
            .await;
        let _consumer = rig.consumer("s", SubType::Exclusive).await;
        for _ in 0..800 {
            producer.send_with(|_| {}).await;
            sleep(Duration::from_millis(25)).await;
        }
        assert_near(delivered(&rig, "s").await, 800 + 200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_consumer_that_subscribes_too_often_waits_and_then_is_refused() {
    let limit = SubscribeLimit { times: 2.try_into().unwrap(), period: 30 * SECOND };
    let mut rig = Rig::with(|config| config.rates.subscribe = Some(limit)).await;
    let _first = (rig.consumer("s", SubType::Shared).await, rig.consumer("s", SubType::Shared).await);
    let mut third = rig.ask_consumer("s", SubType::Shared, |_| {}).await;
    assert_eq!(rig.ask_consumer("s", SubType::Shared, |_| {}).await.refusal().await, ServerError::NotAllowedError);
    rig.consumer_with("s", SubType::Shared, 1, |it| it.consumer_name = Some("another".into())).await;
    sleep(14 * SECOND).await;
    assert_eq!(third.next().await, None);
    sleep(SECOND).await;
    assert!(matches!(third.next().await, Some(Command::Success(_))));
    rig.configure(|config| config.rates.subscribe = Some(SubscribeLimit { period: SECOND, ..limit })).await;
    rig.consumer("s", SubType::Shared).await;
}

#[tokio::test(start_paused = true)]
async fn at_its_tenants_cap_a_topic_holds_producers_and_frees_what_is_acknowledged() {
    let mut rig = Rig::start().await;
    let (mut producer, mut consumer) = (rig.producer().await, rig.consumer("s", SubType::Exclusive).await);
    let last = producer.publish(10).await[9];
    rig.configure(|config| config.reached_storage_cap = Some(1000)).await;
    assert!(matches!(producer.next().await, Some(Command::CloseProducer(_))));
    assert_eq!(rig.ask_producer("p", |_| {}).await.refusal().await, ServerError::ProducerBlockedQuotaExceededError);
    assert_eq!(consumer.numbers().await, numbers(0..10));
    let traffic = rig.topic.meter().take_traffic();
    assert_eq!((traffic.messages_in, traffic.messages_out, traffic.bytes_out), (10, 10, traffic.bytes_in));
    assert_eq!(rig.topic.meter().stored_bytes(), Some(traffic.bytes_in));
    consumer.ack_through(last).await;
    sleep(5 * SECOND).await;
    assert_eq!(rig.topic.meter().stored_bytes(), Some(0));
}
