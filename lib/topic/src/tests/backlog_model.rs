//! Cursors and backlog figures, held to a map of what is not acknowledged.

use std::collections::BTreeMap;

use geminga_meta::{Memory, Meta, Range, Txn};
use geminga_pulsar::proto::command_ack::AckType;
use prost::Message;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::rig::*;
use crate::Retention;
use crate::cursor::{Cursor, CursorRecord, Unsaved};

const WHOLE_BATCH: i64 = 0b1111;

/// For each entry that is not wholly acknowledged, the messages of its batch that are not.
type Unacked = BTreeMap<usize, i64>;

fn ack_bits(unacked: &mut Unacked, index: usize, remaining: i64) {
    unacked.entry(index).and_modify(|bits| *bits &= remaining);
    unacked.retain(|_, bits| *bits != 0);
}

#[tokio::test(start_paused = true)]
async fn backlog_and_redelivery_agree_with_the_model_through_seeks_unloads_and_crashes() {
    for seed in 0..30 {
        let mut random = StdRng::seed_from_u64(seed);
        let keep_all = Retention { time: None, bytes: None };
        let mut rig = Rig::with(|config| (config.max_segment_bytes, config.retention) = (2000, keep_all)).await;
        rig.consumer("s", SubType::Exclusive).await.close().await;
        let (mut ids, mut unacked) = (Vec::new(), Unacked::new());
        for step in 0..60 {
            let consumer = rig.consumer_with("s", SubType::Exclusive, 0, |_| {}).await;
            let at = random.random_range(0..ids.len().max(1));
            match random.random_range(0..12) {
                choice if choice < 3 || ids.is_empty() => {
                    let mut producer = rig.producer().await;
                    ids.extend(producer.publish_with(9, |it| it.num_messages_in_batch = Some(4)).await);
                    unacked.extend((ids.len() - 9..ids.len()).map(|index| (index, WHOLE_BATCH)));
                    producer.close().await;
                }
                3..=6 => {
                    for _ in 0..8 {
                        let (at, remaining) =
                            (random.random_range(0..ids.len()), random.random_range(-8..WHOLE_BATCH).max(0));
                        consumer
                            .ack_as(
                                AckType::Individual,
                                vec![MessageIdData { ack_set: vec![remaining], ..ids[at].into() }],
                                None,
                            )
                            .await;
                        ack_bits(&mut unacked, at, remaining);
                    }
                }
                7 => {
                    consumer.ack_through(ids[at / 2]).await;
                    unacked.retain(|&index, _| index > at / 2);
                }
                8 => {
                    rig.topic.reset_subscription("s".into(), Position::At(ids[at])).await.unwrap();
                    unacked = (at..ids.len()).map(|index| (index, WHOLE_BATCH)).collect();
                }
                9 => {
                    rig.topic.skip("s".into(), 3).await.unwrap();
                    unacked = unacked.into_iter().skip(3).collect();
                }
                10 => rig.reload().await,
                _ => {
                    sleep(2 * SECOND).await;
                    rig.take_over().await;
                }
            }
            consumer.close().await;

            let stats = &rig.topic.stats(true).await.unwrap().subscriptions["s"];
            let (total_bytes, floor) = (
                rig.topic.internal_stats().await.unwrap().total_size,
                unacked.keys().next().map_or(ids.len(), |&first| first),
            );
            let expected = (unacked.len() as u64, total_bytes / ids.len() as u64 * (ids.len() - floor) as u64);
            assert_eq!((stats.msg_backlog, stats.backlog_size), expected, "seed {seed}, step {step}");
            let mut consumer = rig.consumer("s", SubType::Exclusive).await;
            let got = consumer
                .messages()
                .await
                .into_iter()
                .map(|got| (got.id, got.command.ack_set.first().copied().unwrap_or(WHOLE_BATCH)));
            assert!(got.eq(unacked.iter().map(|(&index, &bits)| (ids[index], bits))), "seed {seed}, step {step}");
            consumer.close().await;
        }
    }
}

async fn load(meta: &Meta) -> Cursor {
    let stored = meta.scan(Range::prefix("c")).await.unwrap();
    let mut cursor = Cursor::at(CursorRecord::decode(stored[0].value.clone()).unwrap().floor);
    stored[1..].iter().for_each(|page| cursor.load_page(page).unwrap());
    cursor
}

#[tokio::test]
async fn a_save_that_is_cut_short_never_undoes_an_ack_or_invents_one() {
    const ENTRIES: u64 = 9000;
    let acked = |cursor: &Cursor| (0..ENTRIES).map(|index| cursor.is_acked(index)).collect::<Vec<_>>();
    let is_within = |less: &[bool], more: &[bool]| less.iter().zip(more).all(|(less, more)| less <= more);
    for seed in 0..10 {
        let (mut random, meta): (_, Meta) = (StdRng::seed_from_u64(seed), std::sync::Arc::new(Memory::new()));
        let (mut cursor, mut durable) = (Cursor::at(0), vec![false; ENTRIES as usize]);
        for step in 0..40 {
            for _ in 0..6 {
                let start = random.random_range(0..ENTRIES);
                cursor.ack(start..start + if random.random_ratio(1, 20) { 1500 } else { 20 });
            }
            let (mut txn, mut room_bytes) =
                (Txn::new(), if step == 39 { usize::MAX } else { random.random_range(1..120) });
            cursor.save("c", CursorRecord::default(), &mut txn.ops, &mut room_bytes);
            meta.commit(txn).await.unwrap().committed().unwrap();
            let stored = acked(&load(&meta).await);
            assert!(is_within(&durable, &stored) && is_within(&stored, &acked(&cursor)), "seed {seed}, step {step}");
            assert!(cursor.unsaved() != Unsaved::Nothing || stored == acked(&cursor), "seed {seed}, step {step}");
            durable = stored;
            if random.random_ratio(1, 5) {
                cursor = load(&meta).await;
            }
        }
    }
}

#[test]
fn acks_do_not_hide_another_change_of_a_cursor() {
    let mut cursor = Cursor::stored_at(0);
    assert_eq!(cursor.unsaved(), Unsaved::Nothing);
    cursor.ack(0..3);
    cursor.ack_part(5, &[1]);
    assert_eq!(cursor.unsaved(), Unsaved::Acks(4));
    cursor.touch();
    cursor.ack(3..4);
    assert!(cursor.unsaved() > Unsaved::Acks(u64::MAX));
    cursor.reset(0);
    cursor.ack(0..1);
    assert_eq!(cursor.unsaved(), Unsaved::Other);
}
