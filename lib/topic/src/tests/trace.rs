//! What a trace says, and that it stays out of the topic's way.

use geminga_trace::Kind::{self, *};

use super::rig::*;

const SEGMENTS: &str = "topic/public/default/persistent/t/trace/segments/";

async fn traced() -> Rig {
    Rig::with(|config| config.trace.is_on = true).await
}

/// Those after `Stored`, of one subscription.
async fn story(rig: &Rig, id: MessageId, subscription: &str) -> Vec<Kind> {
    let events = rig.topic.trace(id).await.unwrap().events;
    assert_eq!([events[0].kind, events[1].kind], [Produced, Stored]);
    events.iter().filter(|it| it.subscription.as_deref() == Some(subscription)).map(|it| it.kind).collect()
}

#[tokio::test(start_paused = true)]
async fn each_delivery_names_its_consumer_and_an_ack_counts_once() {
    let rig = traced().await;
    let named = |name: &'static str| move |it: &mut CommandSubscribe| it.consumer_name = Some(name.into());
    let mut first = rig.consumer_with("s", SubType::Shared, 100, named("first")).await;
    let ids = rig.producer().await.publish(3).await;
    first.nack(&ids[1..2], None).await;
    first.ack([ids[0], ids[0]]).await;
    first.messages().await;
    first.close().await;
    let mut second = rig.consumer_with("s", SubType::Shared, 100, named("second")).await;
    second.messages().await;
    second.ack([ids[1]]).await;

    assert_eq!(story(&rig, ids[0], "s").await, [Delivered, Acknowledged]);
    assert_eq!(story(&rig, ids[2], "s").await, [Delivered, ConsumerLeft, Delivered]);
    let events = rig.topic.trace(ids[1]).await.unwrap().events;
    let seen: Vec<_> = events[2..].iter().map(|it| (it.kind, it.consumer.as_deref().unwrap(), it.attempt)).collect();
    let expected = [
        (Delivered, "first", Some(1)),
        (RedeliveryRequested, "first", None),
        (Delivered, "first", Some(2)),
        (ConsumerLeft, "first", None),
        (Delivered, "second", Some(3)),
        (Acknowledged, "second", None),
    ];
    assert_eq!(seen, expected);
}

#[tokio::test(start_paused = true)]
async fn stored_names_the_bookies_that_have_the_entry_before_and_after_a_failure() {
    let rig = traced().await;
    let mut producer = rig.producer().await;
    let before = producer.publish(1).await[0];
    let bookies = async |id| rig.topic.trace(id).await.unwrap().events.swap_remove(1).bookies;
    let lost = bookies(before).await[0].name.clone();
    rig.cluster.crash(&lost);
    sleep(5 * SECOND).await;
    let after = producer.publish(1).await[0];
    for (id, has_lost) in [(before, true), (after, false)] {
        let bookies = bookies(id).await;
        assert_eq!((bookies.len(), bookies.iter().any(|it| it.name == lost)), (3, has_lost));
        for bookie in bookies {
            let entries = rig.cluster.entries(&bookie.name, geminga_model::LedgerId(id.segment as u64));
            assert!(bookie.name.starts_with(&bookie.zone) && entries.contains(&(id.entry as u64)));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn every_other_end_of_a_message_is_told() {
    let mut rig = traced().await;
    let tagged = |it: &mut CommandSubscribe| it.subscription_properties = vec![pair("red", "")];
    let _picky = rig.consumer_with("picky", SubType::Exclusive, 100, tagged).await;
    let mut batched = rig.consumer("batched", SubType::Exclusive).await;
    for name in ["skipped", "deleted", "late"] {
        rig.topic.create_subscription(name.into(), Position::At(MessageId::LATEST), [].into()).await.unwrap();
    }
    let blue_batch = |it: &mut MessageMetadata| {
        (it.properties, it.num_messages_in_batch) = (vec![pair("blue", "TAGS")], Some(3));
    };
    let ids = rig.producer().await.publish_with(2, blue_batch).await;
    batched.messages().await;
    let part = MessageIdData { ack_set: vec![0b100], ..ids[0].into() };
    batched.ack_as(command_ack::AckType::Individual, vec![part.clone(), part], None).await;
    batched.ack_through(ids[1]).await;
    rig.topic.skip("skipped".into(), 1).await.unwrap();
    rig.topic.reset_subscription("skipped".into(), Position::At(ids[0])).await.unwrap();
    rig.topic.delete_subscription("deleted".into(), false).await.unwrap();
    rig.configure(|config| config.ttl = Some(SECOND)).await;
    sleep(10 * SECOND).await;

    assert_eq!(story(&rig, ids[0], "picky").await, [Filtered]);
    assert_eq!(story(&rig, ids[0], "batched").await, [Delivered, PartlyAcknowledged, Acknowledged]);
    assert_eq!(story(&rig, ids[0], "skipped").await, [Skipped, Rewound, Expired]);
    assert_eq!(story(&rig, ids[1], "skipped").await, [Expired]);
    assert_eq!(story(&rig, ids[0], "deleted").await, [SubscriptionDeleted]);
    assert_eq!(story(&rig, ids[0], "late").await, [Expired]);
}

fn pair(key: &str, value: &str) -> KeyValue {
    KeyValue { key: key.into(), value: value.into() }
}

#[tokio::test(start_paused = true)]
async fn a_trace_outlives_its_owner_and_its_message_until_its_own_retention() {
    let mut rig = traced().await;
    let mut consumer = rig.consumer("s", SubType::Exclusive).await;
    let id = rig.producer().await.publish(1).await[0];
    consumer.messages().await;
    sleep(SECOND).await;
    let _deposed = rig.take_over().await;
    let mut consumer = rig.consumer("s", SubType::Exclusive).await;
    consumer.messages().await;
    consumer.ack([id]).await;
    rig.reload().await;
    sleep(60 * SECOND).await;

    let trace = rig.topic.trace(id).await.unwrap();
    let kinds: Vec<_> = trace.events.iter().map(|event| event.kind).collect();
    assert_eq!(kinds, [Produced, Stored, Delivered, Interrupted, Delivered, Acknowledged]);
    assert!(!trace.is_stored && rig.keys(SEGMENTS).await == 2);

    rig.configure(|config| (config.trace.is_on, config.trace.retention) = (false, 120 * SECOND)).await;
    assert_eq!(rig.topic.trace(id).await.unwrap().events.len(), 6);
    sleep(90 * SECOND).await;
    assert_eq!((rig.topic.trace(id).await.unwrap().events.len(), rig.keys("ledgers/").await), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_trace_stays_within_its_size_and_goes_with_its_topic() {
    let rig = Rig::with(|config| (config.trace.is_on, config.trace.max_bytes) = (true, 20_000)).await;
    let (mut producer, mut ids) = (rig.producer().await, Vec::new());
    for _ in 0..400 {
        ids.extend(producer.publish(1).await);
    }
    sleep(20 * SECOND).await;
    assert_eq!(rig.topic.trace(ids[0]).await.unwrap().events.len(), 1, "only what the message itself says");
    assert_eq!(rig.topic.trace(ids[399]).await.unwrap().events.len(), 2);
    rig.topic.delete(true).await.unwrap();
    assert_eq!((rig.keys("ledgers/").await, rig.keys("topic/").await), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn without_room_events_are_dropped_and_counted_and_sends_go_on() {
    let rig = traced().await;
    let (mut producer, full) = (rig.producer().await, rig.env.traces.charge(usize::MAX / 2));
    let dropped = producer.publish(5).await;
    sleep(3 * SECOND).await;
    assert_eq!((rig.topic.trace(dropped[0]).await.unwrap().dropped, rig.env.traffic.dropped_events.get()), (5, 5));
    drop(full);
    let kept = producer.publish(1).await[0];
    sleep(SECOND).await;
    assert_eq!(rig.topic.trace(dropped[4]).await.unwrap().dropped, 5);
    assert_eq!(story(&rig, kept, "s").await, []);
    assert_eq!((rig.env.traffic.dropped_events.get(), rig.env.traces.used_bytes()), (5, 0));
}

#[tokio::test(start_paused = true)]
async fn a_trace_that_cannot_be_written_is_shown_and_holds_up_no_unload() {
    let mut rig = Rig::start().await;
    rig.consumer("s", SubType::Exclusive).await.close().await;
    let id = rig.producer().await.publish(1).await[0];
    assert_eq!(rig.keys(SEGMENTS).await, 0);
    for zone in ["a", "b", "c"] {
        rig.cluster.set_read_only(zone, true).await;
    }
    rig.configure(|config| config.trace.is_on = true).await;
    let mut consumer = rig.consumer("s", SubType::Exclusive).await;
    consumer.messages().await;
    consumer.ack([id]).await;
    let kinds: Vec<_> = rig.topic.trace(id).await.unwrap().events.iter().map(|event| event.kind).collect();
    assert_eq!(kinds, [Produced, Delivered, Acknowledged]);
    let (began, env) = (now_ms(), rig.env.clone());
    rig.reload().await;
    assert!(now_ms() - began < 1000);
    assert_eq!((rig.backlog("s").await, env.traffic.dropped_events.get()), (0, 2));
}
