//! Receipts, takeover, rollover and trimming.

use geminga_pulsar::proto::command_ack::AckType;

use super::rig::*;

#[tokio::test(start_paused = true)]
async fn a_zombie_owner_gives_no_receipt_and_sends_its_clients_away() {
    let mut rig = Rig::start().await;
    let mut producer = rig.producer().await;
    producer.publish(3).await;
    let zombie = rig.take_over().await;
    producer.send_with(|_| {}).await;
    assert!(matches!(producer.next().await, Some(Command::CloseProducer(_))));
    zombie.ended().await;
    assert_eq!(rig.read_all().await, numbers(0..3));
}

#[tokio::test(start_paused = true)]
async fn a_resend_after_a_takeover_is_a_duplicate_only_if_it_was_stored() {
    let mut rig = Rig::with(|config| config.deduplication = true).await;
    let mut producer = rig.producer().await;
    producer.publish(1500).await;
    sleep(2 * SECOND).await;
    producer.publish(5).await;
    rig.take_over().await;

    let mut again = rig.ask_producer("p", |_| {}).await;
    assert!(matches!(again.next().await, Some(Command::ProducerSuccess(it)) if it.last_sequence_id == Some(1504)));
    again.sequence_id = 1503;
    let is_duplicate: Vec<_> = again.publish(3).await.iter().map(|&id| id == MessageId::EARLIEST).collect();
    assert_eq!(is_duplicate, [true, true, false]);
    assert_eq!(rig.read_all().await, numbers(0..1506));
}

#[tokio::test(start_paused = true)]
async fn a_resend_of_what_is_still_in_flight_waits_for_it() {
    let rig = Rig::with(|config| config.deduplication = true).await;
    let mut producer = rig.producer().await;
    producer.publish(1).await;
    ["b", "c"].iter().for_each(|zone| rig.cluster.crash(zone));
    producer.send_with(|_| {}).await;
    producer.sequence_id = 1;
    producer.send_with(|_| {}).await;
    sleep(10 * SECOND).await;
    assert_eq!(producer.receipts().await, []);
    rig.cluster.heal("b");
    sleep(5 * SECOND).await;
    assert!(matches!(producer.receipts().await[..], [stored, MessageId::EARLIEST] if stored.segment > 0));
    assert_eq!(rig.read_all().await, [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_stored_after_a_damaged_message_until_it_is_sent_again() {
    let rig = Rig::with(|config| config.deduplication = true).await;
    let mut producer = rig.producer().await;
    let mut damaged = geminga_pulsar::join(&MessageMetadata::default(), b"payload").to_vec();
    *damaged.last_mut().unwrap() ^= 1;
    producer.send_raw(&damaged).await;
    producer.send_with(|_| {}).await;
    assert!(matches!(producer.next().await, Some(Command::SendError(it)) if it.error() == ServerError::ChecksumError));
    assert!(matches!(producer.next().await, Some(Command::CloseProducer(_))));
    rig.producer().await.publish(2).await;
    assert_eq!(rig.read_all().await, [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_ledger_that_is_fenced_under_its_owner_costs_the_producer_nothing() {
    let rig = Rig::start().await;
    let mut producer = rig.producer().await;
    let first = producer.publish(3).await[0];
    let repair = rig.cluster.ledgers("b").await;
    repair.recover(geminga_model::LedgerId(first.segment as u64), &geminga_meta::Txn::new()).await.unwrap();
    assert!(producer.publish(3).await.iter().all(|id| id.segment > first.segment));
    assert_eq!(rig.read_all().await, numbers(0..6));
}

#[tokio::test(start_paused = true)]
async fn without_the_metastore_sends_go_on_and_ack_receipts_wait() {
    let rig = Rig::with(|config| config.max_segment_bytes = 500).await;
    let (mut producer, mut consumer) = (rig.producer().await, rig.consumer("s", SubType::Exclusive).await);
    producer.publish(1).await;
    rig.cluster.set_metastore_away(true);
    let ids = [producer.publish(10).await, producer.publish(10).await].concat();
    assert!(ids.iter().all(|id| id.segment == ids[0].segment));
    assert_eq!(consumer.numbers().await, numbers(0..21));
    consumer.ack_as(AckType::Cumulative, vec![ids[19].into()], Some(7)).await;
    sleep(300 * SECOND).await;
    assert_eq!(consumer.next().await, None);

    rig.cluster.set_metastore_away(false);
    assert!(matches!(consumer.next().await, Some(Command::AckResponse(it)) if it.error.is_none()));
    assert!(producer.publish(1).await[0].segment > ids[0].segment);
}

#[tokio::test(start_paused = true)]
async fn only_segments_that_every_cursor_has_passed_are_trimmed() {
    let mut rig = Rig::with(|config| config.max_segment_bytes = 500).await;
    let (fast, slow) = (rig.consumer("fast", SubType::Exclusive).await, rig.consumer("slow", SubType::Exclusive).await);
    let (mut producer, mut ids) = (rig.producer().await, Vec::new());
    for _ in 0..20 {
        ids.extend(producer.publish(1).await);
    }
    fast.ack_through(ids[19]).await;
    slow.ack_through(ids[12]).await;
    sleep(2 * SECOND).await;
    rig.take_over().await;
    let first_kept = ids.iter().position(|id| id.segment == ids[13].segment).unwrap() as u64;
    assert!(first_kept > 5);
    assert_eq!(rig.read_all().await, numbers(first_kept..20));
    assert_eq!(rig.keys("ledgers/").await, rig.topic.internal_stats().await.unwrap().ledgers.len());
    assert_eq!(rig.consumer("slow", SubType::Exclusive).await.numbers().await, numbers(13..20));
}

#[tokio::test(start_paused = true)]
async fn an_idle_topic_closes_its_ledger_and_then_unloads() {
    let rig = Rig::with(|config| config.idle_after = 30 * SECOND).await;
    let mut producer = rig.producer().await;
    producer.publish(1).await;
    sleep(50 * SECOND).await;
    assert_eq!(rig.topic.internal_stats().await.unwrap().state, "ClosedLedger");
    producer.close().await;
    sleep(50 * SECOND).await;
    assert!(rig.topic.is_closed());
}

#[tokio::test(start_paused = true)]
async fn deleting_a_topic_leaves_no_key_behind() {
    let rig = Rig::with(|config| config.deduplication = true).await;
    let _consumer = rig.consumer("s", SubType::Shared).await;
    rig.producer().await.publish_with(3, |it| it.deliver_at_time = Some(i64::MAX)).await;
    sleep(2 * SECOND).await;
    assert_eq!(rig.topic.delete(false).await.unwrap_err().code(), ServerError::ConsumerBusy);
    rig.topic.delete(true).await.unwrap();
    assert_eq!((rig.keys("topic").await, rig.keys("ledgers/").await), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn exclusive_access_passes_to_the_next_and_fences_the_last_through_a_takeover() {
    let mut rig = Rig::start().await;
    let mode = |mode: ProducerAccessMode, epoch| {
        move |it: &mut CommandProducer| (it.producer_access_mode, it.topic_epoch) = (Some(mode.into()), epoch)
    };
    let epoch = |answer| match answer {
        Some(Command::ProducerSuccess(it)) => it.topic_epoch,
        other => panic!("{other:?}"),
    };
    let mut first = rig.ask_producer("1", mode(ProducerAccessMode::Exclusive, None)).await;
    assert_eq!(epoch(first.next().await), Some(0));
    assert_eq!(rig.ask_producer("x", |_| {}).await.refusal().await, ServerError::ProducerBusy);
    let mut second = rig.ask_producer("2", mode(ProducerAccessMode::WaitForExclusive, None)).await;
    assert_eq!(epoch(second.next().await), None);
    first.close().await;
    assert_eq!(epoch(second.next().await), Some(1));
    rig.take_over().await;
    assert_eq!(
        rig.ask_producer("1", mode(ProducerAccessMode::Exclusive, Some(0))).await.refusal().await,
        ServerError::ProducerFenced
    );
}

#[tokio::test(start_paused = true)]
async fn the_first_stored_format_opens_whole() {
    let mut rig = Rig::with(|config| config.deduplication = true).await;
    let root = "topic/public/default/persistent/t/";
    let records: [(&str, &[u8]); 6] = [
        ("state", b"\x0a\x02\x10\x0a\x18\x04\x2a\x06\x0a\x01k\x12\x01v\x30\x05"),
        ("segments/0000000000001000", b"\x12\x02\x10\x0a\x1a\x05\x10\x14\x20\xe8\x07"),
        ("cursors/s\0", b"\x08\x0c\x12\x06\x0a\x01a\x12\x01b"),
        ("cursors/s\x000000000000000000", b"\x0a\x02\x0e\x03\x12\x0c\x08\x12\x12\x08\x02\0\0\0\0\0\0\0"),
        ("dedup", b"\x08\x14\x12\x05\x0a\x01p\x10\x09"),
        ("due/0000000000000000", b"\x0a\x08\0\0\x08\0\0\0\0\0\x10\x01\x18\x02"),
    ];
    let txn = records
        .iter()
        .fold(geminga_meta::Txn::new(), |txn, (key, value)| txn.put(format!("{root}{key}"), value.to_vec()));
    rig.cluster.meta.commit(txn).await.unwrap().committed().unwrap();
    rig.take_over().await;

    let (stats, internal) = (rig.topic.stats(false).await.unwrap(), rig.topic.internal_stats().await.unwrap());
    assert_eq!((stats.storage_size, stats.topic_epoch, stats.topic_creation_time_stamp), (1000, Some(4), 5));
    assert_eq!(
        (stats.subscriptions["s"].msg_backlog, &*stats.subscriptions["s"].subscription_properties["a"]),
        (5, "b")
    );
    assert_eq!(internal.cursors["s"].mark_delete_position, "4096:1");
    assert_eq!(internal.cursors["s"].individually_deleted_messages, "[(4096:3..4096:6]]");
    assert_eq!(rig.topic.properties().await.unwrap()["k"], "v");
    let answer = rig.ask_producer("p", |_| {}).await.next().await;
    assert!(matches!(answer, Some(Command::ProducerSuccess(it)) if it.last_sequence_id == Some(9)));
}

#[tokio::test(start_paused = true)]
async fn a_message_that_names_another_producer_cannot_make_that_ones_sends_duplicates() {
    let mut rig = Rig::with(|config| config.deduplication = true).await;
    let mut impostor = rig.ask_producer("impostor", |_| {}).await;
    impostor.next().await;
    impostor.sequence_id = 1000;
    impostor.publish(1).await;
    rig.take_over().await;
    assert_ne!(rig.producer().await.publish(1).await, [MessageId::EARLIEST]);
}

#[tokio::test(start_paused = true)]
async fn a_refused_message_is_not_taken_for_a_duplicate_once_it_is_allowed() {
    let mut rig = Rig::with(|config| (config.deduplication, config.max_message_bytes) = (true, Some(200))).await;
    let large = |it: &mut MessageMetadata| it.partition_key = (it.sequence_id == 0).then(|| "k".repeat(200));
    let mut producer = rig.producer().await;
    producer.send_with(large).await;
    producer.send_with(large).await;
    assert!(matches!(producer.next().await, Some(Command::SendError(_))));
    rig.configure(|config| config.max_message_bytes = None).await;
    rig.producer().await.publish_with(2, large).await;
    assert_eq!(rig.read_all().await, [0, 1]);
}

#[test]
fn a_full_table_of_producer_names_makes_room_once_some_are_idle() {
    let (mut dedup, hour_ms) = (crate::dedup::Dedup::default(), 3_600_000);
    let sequence = crate::dedup::Sequence::of(&Default::default());
    (0..crate::dedup::MAX_PRODUCERS).for_each(|name| dedup.stored(&name.to_string(), sequence, hour_ms));
    assert!(!dedup.register(&"new".into(), 6 * hour_ms, |_| false));
    assert!(dedup.register(&"new".into(), 8 * hour_ms, |_| false));
}

#[tokio::test(start_paused = true)]
async fn a_stalled_topic_gives_back_memory_that_others_need() {
    let rig = Rig::start().await;
    let mut producer = rig.producer().await;
    producer.publish(1).await;
    ["b", "c"].iter().for_each(|zone| rig.cluster.crash(zone));
    producer.send_raw(&geminga_pulsar::join(&MessageMetadata::default(), &[0; 300_000])).await;
    sleep(20 * SECOND).await;
    assert_eq!(producer.next().await, None);
    let others = rig.env.writes.charge(1 << 30);
    sleep(6 * SECOND).await;
    assert!(matches!(producer.next().await, Some(Command::CloseProducer(_))));
    drop(others);
    assert_eq!(rig.env.writes.used_bytes(), 0);
}

#[tokio::test(start_paused = true)]
async fn more_cursors_than_one_save_or_one_read_holds_are_all_kept() {
    let mut rig = Rig::start().await;
    let properties = std::collections::BTreeMap::from([("tag".to_owned(), "v".repeat(2000))]);
    let start = Position::At(MessageId::EARLIEST);
    let creations = (0..1100).map(|name| rig.topic.create_subscription(name.to_string(), start, properties.clone()));
    futures::future::try_join_all(creations).await.unwrap();
    rig.take_over().await;
    assert_eq!(rig.topic.subscriptions().await.unwrap().len(), 1100);
}

#[tokio::test(start_paused = true)]
async fn an_initial_subscription_is_saved_although_its_producer_must_wait() {
    let rig = Rig::start().await;
    let mut holder = rig.ask_producer("1", |it| it.set_producer_access_mode(ProducerAccessMode::Exclusive)).await;
    assert!(matches!(holder.next().await, Some(Command::ProducerSuccess(_))));
    sleep(2 * SECOND).await;
    let _waiting = rig
        .ask_producer("2", |it| {
            it.set_producer_access_mode(ProducerAccessMode::WaitForExclusive);
            it.initial_subscription_name = Some("initial".into());
        })
        .await;
    sleep(SECOND * 6 / 5).await;
    assert_eq!(rig.keys(&crate::keys::Keys::of(&rig.name).cursor("initial")).await, 1);
}
