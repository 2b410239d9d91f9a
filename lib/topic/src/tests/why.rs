//! Each way in which a subscription stands still is named.

use super::rig::*;

/// The reasons' codes, and the first hole's state and holder.
async fn why(rig: &Rig) -> String {
    let why = rig.topic.why("s".into()).await.unwrap();
    let codes: Vec<_> = why.reasons.iter().map(|reason| reason.code.as_str()).collect();
    let hole = why.first_hole.map(|it| format!("{} {}", it.state, it.holder.map(|it| it.consumer).unwrap_or_default()));
    format!("{}: {}", codes.join(" "), hole.unwrap_or_default()).trim().into()
}

fn named(name: &'static str) -> impl FnOnce(&mut CommandSubscribe) {
    move |command| command.consumer_name = Some(name.into())
}

#[tokio::test(start_paused = true)]
async fn consumers_that_are_absent_or_take_nothing_or_acknowledge_nothing() {
    let mut rig = Rig::start().await;
    rig.consumer("s", SubType::Shared).await.close().await;
    assert_eq!(why(&rig).await, "caught_up:");
    let ids = rig.producer().await.publish(10).await;
    assert_eq!(why(&rig).await, "no_consumers: undelivered");
    let mut slow = rig.consumer_with("s", SubType::Shared, 2, named("slow")).await;
    slow.messages().await;
    assert_eq!(why(&rig).await, "no_permits awaiting_acks: delivered slow");
    rig.configure(|config| config.max_unacked_per_consumer = Some(4)).await;
    slow.tell(Request::Flow { permits: 100 }).await;
    slow.messages().await;
    assert_eq!(why(&rig).await, "consumer_blocked awaiting_acks: delivered slow");
    rig.configure(|config| (config.max_unacked_per_consumer, config.max_unacked_per_subscription) = (None, Some(6)))
        .await;
    slow.messages().await;
    assert_eq!(why(&rig).await, "paused awaiting_acks: delivered slow");

    assert!(!rig.topic.why("s".into()).await.unwrap().is_moving);
    slow.ack([ids[0], ids[2]]).await;
    let found = rig.topic.why("s".into()).await.unwrap();
    assert_eq!((found.is_moving, found.backlog), (true, 8));
    assert_eq!(found.first_hole.unwrap().message_id, ids[1].to_string());
}

#[tokio::test(start_paused = true)]
async fn messages_that_are_not_due() {
    let rig = Rig::start().await;
    let mut consumer = rig.consumer("s", SubType::Shared).await;
    rig.producer().await.publish_with(1, |it| it.deliver_at_time = Some(now_ms() as i64 + 3_600_000)).await;
    consumer.messages().await;
    assert_eq!(why(&rig).await, "delayed: delayed");
}

#[tokio::test(start_paused = true)]
async fn keys_that_nobody_has_asked_for() {
    let rig = Rig::start().await;
    let hash_ranges = vec![IntRange { start: 0, end: 0 }];
    let keys = KeySharedMeta { key_shared_mode: KeySharedMode::Sticky.into(), hash_ranges, ..Default::default() };
    let _consumer = rig.consumer_with("s", SubType::KeyShared, 100, |it| it.key_shared_meta = Some(keys)).await;
    rig.producer().await.publish_with(1, |it| it.partition_key = Some("k".into())).await;
    assert_eq!(why(&rig).await, "key_unowned: waiting_for_key");
}

#[tokio::test(start_paused = true)]
async fn a_rate_and_bookies_that_do_not_answer() {
    let mut rig = Rig::start().await;
    rig.consumer("s", SubType::Exclusive).await.close().await;
    rig.producer().await.publish(10).await;
    rig.reload().await;
    rig.configure(|config| config.rates.subscription = crate::Limit::of([Some(1), None], 3600 * SECOND)).await;
    let mut consumer = rig.consumer_with("s", SubType::Exclusive, 100, named("c")).await;
    consumer.messages().await;
    assert!(why(&rig).await.starts_with("throttled"));

    rig.reload().await;
    ["a", "b", "c"].into_iter().for_each(|zone| rig.cluster.crash(zone));
    let _consumer = rig.consumer("s", SubType::Exclusive).await;
    sleep(60 * SECOND).await;
    assert_eq!(why(&rig).await, "read_failing: undelivered");
}
