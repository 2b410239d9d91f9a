//! Topics of several regions, with the test in the place of their replicators.

use std::collections::BTreeSet;

use geminga_pulsar::join;
use prost::Message;
use rand::prelude::*;

use super::rig::*;
use crate::{BacklogQuota, Hello, Inactivity, QuotaAction, Replication, Retention, Visit};

const NAMES: [&str; 3] = ["east", "west", "north"];
/// A message's number is its region's times this, and its place there.
const PER_REGION: u64 = 1_000_000;

async fn regions(count: usize) -> Vec<Rig> {
    let mut rigs = Vec::new();
    for (number, region) in NAMES[..count].iter().enumerate() {
        let remotes = NAMES[..count].iter().filter(|other| *other != region).map(ToString::to_string).collect();
        let (region, cluster_number) = (region.to_string(), 100 + number as u64);
        let replication = Replication { region, cluster_number, remotes, ..Replication::default() };
        let retention = Retention { time: None, bytes: None };
        rigs.push(Rig::with(|config| (config.replication, config.retention) = (replication, retention)).await);
    }
    rigs
}

/// Sends parcels until there is no more to say. With `cut`, the link breaks after that many, whose receipts are lost.
async fn carry(rigs: &[Rig], from: usize, to: usize, cut: Option<usize>) -> Result<(), crate::Error> {
    let link = rigs[from].topic.link(NAMES[to]).await?;
    let metadata = vec![link.hello().await?.to_metadata()];
    let mut far = rigs[to].ask_producer("replicator", |it| it.metadata = metadata).await;
    let Some(Command::ProducerSuccess(welcome)) = far.next().await else { panic!("no welcome") };
    let answer = Hello::answered(welcome.schema_version()).unwrap();
    let read_bytes = if answer.obstacle.is_some() { 0 } else { 500 };
    let mut next = link.begin(answer).await?;
    for _ in 0..cut.unwrap_or(usize::MAX) {
        let draft = link.add_news(link.read(next, read_bytes).await?, 200, true).await?;
        if std::mem::replace(&mut next, draft.sent.through) == next && draft.is_empty() {
            break;
        }
        far.send_raw(&join(&MessageMetadata::default(), &draft.parcel.encode_to_vec())).await;
        if cut.is_none() {
            assert!(matches!(far.next().await, Some(Command::SendReceipt(_))));
            link.confirm(draft.receipt()).await?;
        }
    }
    far.close().await;
    link.interrupt("the test has cut it".into()).await
}

async fn carry_all(rigs: &[Rig]) {
    for (from, to) in (0..3 * 9).map(|turn| (turn / 3 % 3, turn % 3)) {
        if from != to && from.max(to) < rigs.len() {
            carry(rigs, from, to, None).await.unwrap();
        }
    }
}

async fn publish(rig: &Rig, numbers: std::ops::Range<u64>) -> Vec<MessageId> {
    let mut producer = rig.producer().await;
    producer.sequence_id = numbers.start;
    let ids = producer.publish(numbers.end - numbers.start).await;
    producer.close().await;
    ids
}

async fn replicated(rig: &Rig, kind: SubType) -> Link {
    rig.consumer_with("s", kind, 1_000_000, |it| it.replicate_subscription_state = Some(true)).await
}

/// Gives what the subscription has not acknowledged, and then acknowledges those that `picks`, with a receipt.
async fn consume(rig: &Rig, mut picks: impl FnMut(u64) -> bool) -> Vec<u64> {
    let mut consumer = replicated(rig, SubType::Shared).await;
    let got = consumer.messages().await;
    let ids = got.iter().filter(|it| picks(it.number)).map(|it| it.id.into()).collect();
    consumer.ack_as(command_ack::AckType::Individual, ids, Some(1)).await;
    assert!(matches!(consumer.next().await, Some(Command::AckResponse(it)) if it.error.is_none()));
    consumer.close().await;
    got.iter().map(|it| it.number).collect()
}

#[tokio::test(start_paused = true)]
async fn through_crashes_and_cuts_each_region_has_each_message_once_and_exactly_the_acks_that_were_made() {
    for seed in 0..8 {
        let (mut random, mut rigs) = (StdRng::seed_from_u64(seed), regions(2 + seed as usize % 2).await);
        let (mut counts, mut acked) = (vec![0; rigs.len()], BTreeSet::new());
        consume(&rigs[0], |_| false).await;
        carry_all(&rigs).await;
        for _ in 0..60 {
            let (here, there) = (random.random_range(..rigs.len()), random.random_range(..rigs.len()));
            match random.random_range(0..10) {
                0..3 => {
                    let (first, count) = (here as u64 * PER_REGION + counts[here], random.random_range(1..8));
                    publish(&rigs[here], first..first + count).await;
                    counts[here] += count;
                }
                3..5 => {
                    let (stored, known) = (rigs[here].read_all().await, acked.clone());
                    let unacked = consume(&rigs[here], |number| random.random_bool(0.4) && acked.insert(number)).await;
                    assert!(stored.iter().all(|it| known.contains(it) || unacked.contains(it)), "seed {seed}");
                }
                5 => _ = rigs[here].take_over().await,
                6 => rigs[here].reload().await,
                _ if here == there => {}
                _ => {
                    let cut = random.random_bool(0.5).then(|| random.random_range(1..4));
                    carry(&rigs, here, there, cut).await.unwrap();
                }
            }
        }
        carry_all(&rigs).await;
        let all: Vec<_> = (0..).zip(counts).flat_map(|(at, count)| at * PER_REGION..at * PER_REGION + count).collect();
        for rig in &rigs {
            let (mut stored, mut unacked) = (rig.read_all().await, consume(rig, |_| false).await);
            stored.sort_by_key(|number| number / PER_REGION);
            unacked.sort_unstable();
            assert_eq!(stored, all, "seed {seed}");
            assert_eq!(
                unacked,
                all.iter().copied().filter(|it| !acked.contains(it)).collect::<Vec<_>>(),
                "seed {seed}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn ids_rise_with_each_attachment_and_another_regions_acknowledge_nothing() {
    let rigs = regions(2).await;
    let mut first = replicated(&rigs[0], SubType::Exclusive).await;
    publish(&rigs[0], 0..6).await;
    let east = first.messages().await;
    first.ack_through(east[2].id).await;
    first.close().await;
    carry_all(&rigs).await;

    let mut second = replicated(&rigs[1], SubType::Exclusive).await;
    let west = second.messages().await;
    assert_eq!(west.iter().map(|it| it.number).collect::<Vec<_>>(), [3, 4, 5]);
    assert!(west[0].id > east[5].id);
    second.ack_as(command_ack::AckType::Cumulative, vec![east[5].id.into()], Some(1)).await;
    assert!(matches!(second.next().await, Some(Command::AckResponse(it)) if it.message().contains("another region")));
    second.ack_through(west[0].id).await;
    assert_eq!(rigs[1].backlog("s").await, 2);

    let back = replicated(&rigs[0], SubType::Exclusive).await.messages().await;
    assert!(back[0].number == 3 && back[0].id > west[2].id);
    let start = |it: &mut CommandSubscribe| (it.durable, it.start_message_id) = (Some(false), Some(back[0].id.into()));
    assert_eq!(
        rigs[1].ask_consumer("r", SubType::Exclusive, start).await.refusal().await,
        ServerError::NotAllowedError
    );

    // A clock that is an hour ahead has given this id.
    let ahead = MessageId { segment: east[0].id.segment + 360_000 * 4096, entry: 0 };
    second.ack_through(ahead).await;
    assert!(matches!(second.next().await, Some(Command::CloseConsumer(_))));
    assert!(replicated(&rigs[1], SubType::Exclusive).await.messages().await[0].id > ahead);
}

#[tokio::test(start_paused = true)]
async fn a_seek_follows_and_a_start_at_the_end_skips_nothing_of_a_subscription_in_use_elsewhere() {
    let rigs = regions(2).await;
    let ids = publish(&rigs[0], 0..4).await;
    carry_all(&rigs).await;
    assert_eq!(consume(&rigs[1], |_| false).await, [0, 1, 2, 3]);
    rigs[0].topic.create_subscription("s".into(), Position::At(MessageId::LATEST), [].into()).await.unwrap();
    rigs[0].topic.set_replicated("s".into(), true).await.unwrap();
    carry_all(&rigs).await;
    assert_eq!(consume(&rigs[1], |_| true).await, [0, 1, 2, 3]);

    rigs[0].topic.reset_subscription("s".into(), Position::At(ids[2])).await.unwrap();
    carry(&rigs, 1, 0, None).await.unwrap();
    carry_all(&rigs).await;
    assert_eq!((consume(&rigs[0], |_| false).await, consume(&rigs[1], |_| false).await), (vec![2, 3], vec![2, 3]));
}

#[tokio::test(start_paused = true)]
async fn a_deletion_follows_only_where_nothing_unconsumed_would_go() {
    let mut rigs = regions(2).await;
    rigs[0].consumer("plain", SubType::Shared).await.close().await;
    consume(&rigs[0], |_| false).await;
    publish(&rigs[0], 0..3).await;
    assert!(rigs[0].topic.delete(false).await.unwrap_err().to_string().contains("3 entries that have not been"));
    carry_all(&rigs).await;
    assert!(rigs[1].topic.stats(false).await.unwrap().subscriptions["plain"].is_dormant);
    for name in ["plain", "s"] {
        rigs[0].topic.delete_subscription(name.into(), false).await.unwrap();
    }
    rigs[1].reload().await;
    carry_all(&rigs).await;
    let kept = rigs[1].topic.stats(false).await.unwrap().subscriptions;
    assert_eq!((kept.len(), kept["s"].msg_backlog, kept["s"].is_deleted_elsewhere), (1, 3, true));
    assert_eq!(rigs[0].topic.subscriptions().await.unwrap(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_trimmed_that_a_remote_lacks_and_a_dormant_subscription_holds_nothing() {
    let mut rigs = regions(2).await;
    for rig in &mut rigs {
        rig.configure(|config| config.retention = Retention::NONE).await;
    }
    let mut consumer = rigs[0].consumer("plain", SubType::Shared).await;
    consumer.ack(publish(&rigs[0], 0..3).await).await;
    consumer.messages().await;
    rigs[0].reload().await;
    sleep(3600 * SECOND).await;
    let link = rigs[0].topic.stats(false).await.unwrap().replication["west"].clone();
    assert!(link.replication_backlog == 3 && link.replication_delay_in_seconds >= 3600);

    rigs[1].take_over().await;
    carry_all(&rigs).await;
    assert_eq!(rigs[1].read_all().await, [0, 1, 2]);
    for rig in &mut rigs {
        rig.reload().await;
        sleep(200 * SECOND).await;
        assert_eq!(rig.keys("ledgers/").await, 0);
    }
    rigs[0].reload().await;
    assert!(!rigs[0].topic.link("west").await.unwrap().is_behind().await.unwrap(), "it remembers what it has told");
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_has_been_restored_is_not_taken_for_its_former_self() {
    let mut rigs = regions(2).await;
    carry_all(&rigs).await;
    rigs[0].reload().await;
    let backup = rigs[0].cluster.meta.scan(geminga_meta::Range::prefix("topic/")).await.unwrap();
    publish(&rigs[0], 0..3).await;
    carry_all(&rigs).await;
    rigs[0].topic.unload().await;
    let restore = geminga_meta::Txn::new().delete_prefix("topic/");
    _ = rigs[0].cluster.meta.commit(backup.into_iter().fold(restore, |txn, it| txn.put(it.key, it.value))).await;
    rigs[0].take_over().await;
    publish(&rigs[0], 10..15).await;
    assert!(carry(&rigs, 0, 1, None).await.unwrap_err().to_string().contains("restored"));
    carry_all(&rigs).await;
    assert_eq!(rigs[1].read_all().await, [0, 1, 2, 10, 11, 12, 13, 14]);
}

#[tokio::test(start_paused = true)]
async fn regions_whose_unsent_entries_fill_their_quotas_take_each_others() {
    let mut rigs = regions(2).await;
    for (rig, first) in rigs.iter_mut().zip([0, PER_REGION]) {
        publish(rig, first..first + 20).await;
        let quota = BacklogQuota { limit: 1000, action: QuotaAction::HoldProducers };
        rig.configure(|config| config.size_quota = Some(quota)).await;
    }
    carry_all(&rigs).await;
    assert_eq!((rigs[0].read_all().await.len(), rigs[1].read_all().await.len()), (40, 40));
}

#[tokio::test(start_paused = true)]
async fn acks_drain_a_region_whose_backlog_keeps_entries_out() {
    let mut rigs = regions(2).await;
    consume(&rigs[0], |_| false).await;
    publish(&rigs[1], PER_REGION..PER_REGION + 20).await;
    publish(&rigs[0], 0..20).await;
    let quota = BacklogQuota { limit: 1000, action: QuotaAction::HoldProducers };
    rigs[1].configure(|config| config.size_quota = Some(quota)).await;
    carry(&rigs, 1, 0, None).await.unwrap();
    replicated(&rigs[1], SubType::Shared).await.close().await;
    carry_all(&rigs).await;
    assert_eq!(rigs[1].read_all().await.len(), 20);
    assert_eq!(consume(&rigs[0], |_| true).await.len(), 40);
    carry_all(&rigs).await;
    assert_eq!((rigs[1].read_all().await.len(), rigs[1].backlog("s").await), (40, 0));
}

#[tokio::test(start_paused = true)]
async fn a_large_entry_has_a_parcel_to_itself() {
    let rigs = regions(2).await;
    let mut producer = rigs[0].producer().await;
    for bytes in [10, 10, 5000, 10] {
        producer.send_raw(&join(&MessageMetadata::default(), &vec![0; bytes])).await;
    }
    producer.receipts().await;
    let (link, mut next, mut counts) = (rigs[0].topic.link("west").await.unwrap(), 0, Vec::new());
    link.hello().await.unwrap();
    while next < 4 {
        let draft = link.read(next, 1000).await.unwrap();
        next = draft.sent.through;
        counts.push(draft.parcel.replicas.len());
    }
    assert_eq!(counts, [2, 1, 1]);
    let at_once = link.read_several(0, 1000, 8).await.unwrap();
    let cuts = at_once.iter().map(|it| (it.parcel.replicas.len(), it.sent.through, it.is_full));
    assert_eq!(cuts.collect::<Vec<_>>(), [(2, 2, true), (1, 3, true), (1, 4, false)]);
}

#[tokio::test(start_paused = true)]
async fn the_last_acks_of_a_subscription_follow_a_pause_in_its_replication_and_its_deletion() {
    let rigs = regions(2).await;
    consume(&rigs[0], |_| false).await;
    let ids = publish(&rigs[0], 0..4).await;
    carry_all(&rigs).await;
    rigs[0].topic.set_replicated("s".into(), false).await.unwrap();
    rigs[0].consumer("s", SubType::Shared).await.ack([ids[0], ids[1]]).await;
    rigs[0].topic.set_replicated("s".into(), true).await.unwrap();
    carry_all(&rigs).await;
    assert_eq!(rigs[1].backlog("s").await, 2);
    rigs[0].consumer("s", SubType::Shared).await.ack(ids).await;
    rigs[0].topic.delete_subscription("s".into(), true).await.unwrap();
    carry_all(&rigs).await;
    assert_eq!(rigs[1].topic.subscriptions().await.unwrap(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn many_attachments_in_one_region_restart_no_consumer_of_another_and_an_initial_subscription_wakes() {
    let rigs = regions(2).await;
    let mut steady = rigs[1].consumer("steady", SubType::Exclusive).await;
    for _ in 0..300 {
        rigs[0].consumer("busy", SubType::Exclusive).await.close().await;
    }
    carry_all(&rigs).await;
    assert_eq!(steady.next().await, None);
    rigs[1].ask_producer("p", |it| it.initial_subscription_name = Some("busy".into())).await.next().await;
    assert!(!rigs[1].topic.stats(false).await.unwrap().subscriptions["busy"].is_dormant);
}

/// East's "s" has been moved, has acknowledged 0 to 2 of five, and is deleted there. West keeps its copy.
async fn with_kept_copy() -> Vec<Rig> {
    let rigs = regions(2).await;
    publish(&rigs[0], 0..5).await;
    consume(&rigs[0], |_| false).await;
    rigs[0].topic.reset_subscription("s".into(), Position::At(MessageId::EARLIEST)).await.unwrap();
    consume(&rigs[0], |number| number < 3).await;
    carry_all(&rigs).await;
    rigs[0].topic.delete_subscription("s".into(), false).await.unwrap();
    carry_all(&rigs).await;
    assert_eq!(rigs[1].backlog("s").await, 2);
    rigs
}

#[tokio::test(start_paused = true)]
async fn a_subscription_that_is_made_again_inherits_no_acks_and_takes_no_backlog_from_a_kept_copy() {
    for (start, in_east, in_west) in [(MessageId::EARLIEST, 0..5, 0..5), (MessageId::LATEST, 5..5, 3..5)] {
        let rigs = with_kept_copy().await;
        rigs[0].topic.create_subscription("s".into(), Position::At(start), [].into()).await.unwrap();
        rigs[0].topic.set_replicated("s".into(), true).await.unwrap();
        carry_all(&rigs).await;
        assert_eq!(consume(&rigs[1], |_| false).await, Vec::from_iter(in_west));
        carry_all(&rigs).await;
        assert_eq!(consume(&rigs[0], |_| false).await, Vec::from_iter(in_east));
        consume(&rigs[1], |_| true).await;
        carry_all(&rigs).await;
        assert_eq!(rigs[0].backlog("s").await, 0, "the two follow each other again");
    }
}

#[tokio::test(start_paused = true)]
async fn nor_if_the_kept_copy_is_in_use_before_it_hears_of_the_new_one() {
    let mut rigs = with_kept_copy().await;
    let mut plain = rigs[1].consumer("s", SubType::Shared).await;
    let last = plain.messages().await[1].id;
    plain.ack([last]).await;
    plain.close().await;
    rigs[1].reload().await;
    consume(&rigs[0], |_| false).await;
    assert_eq!(consume(&rigs[1], |number| number == 3).await, [3, 4]);
    carry_all(&rigs).await;
    assert_eq!(consume(&rigs[0], |_| false).await, [0, 1, 2, 4]);
}

#[tokio::test(start_paused = true)]
async fn a_subscription_of_a_regions_own_is_left_alone_when_its_namesake_is_made_again() {
    let rigs = regions(2).await;
    let _own = rigs[1].consumer("s", SubType::Shared).await;
    publish(&rigs[0], 0..3).await;
    sleep(SECOND).await;
    for _ in 0..2 {
        consume(&rigs[0], |_| true).await;
        carry_all(&rigs).await;
        assert_eq!(rigs[1].backlog("s").await, 3);
        rigs[0].topic.delete_subscription("s".into(), false).await.unwrap();
        carry_all(&rigs).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_has_been_fed_is_not_deleted_for_inactivity() {
    let mut rigs = regions(2).await;
    let inactivity = Some(Inactivity { after: SECOND, with_caught_up_subscriptions: true });
    rigs[1].configure(|it| (it.replication.remotes, it.retention) = (Vec::new(), Retention::NONE)).await;
    rigs[1].configure(|it| it.inactivity = inactivity).await;
    publish(&rigs[0], 0..1).await;
    carry(&rigs, 0, 1, None).await.unwrap();
    sleep(20 * SECOND).await;
    assert_ne!(rigs[1].topic.visit().await.unwrap(), Visit::Deleted);
}

#[tokio::test(start_paused = true)]
async fn a_region_that_has_lost_its_data_is_sent_what_is_retained_again() {
    let mut rigs = regions(2).await;
    publish(&rigs[0], 0..5).await;
    consume(&rigs[0], |number| number == 1).await;
    carry_all(&rigs).await;
    rigs[0].reload().await;
    sleep(SECOND).await;
    rigs[1] = regions(2).await.remove(1);
    carry_all(&rigs).await;
    assert_eq!((rigs[1].read_all().await, consume(&rigs[1], |_| false).await), (vec![0, 1, 2, 3, 4], vec![0, 2, 3, 4]));
}

#[tokio::test(start_paused = true)]
async fn acks_count_as_unsent_until_their_receipt() {
    let rigs = regions(2).await;
    publish(&rigs[0], 0..5).await;
    consume(&rigs[0], |number| number == 0).await;
    carry_all(&rigs).await;
    let unsent = async || rigs[0].topic.stats(false).await.unwrap().replication["west"].unsent_acks.get("s").copied();
    consume(&rigs[0], |number| number < 4).await;
    carry(&rigs, 0, 1, Some(1)).await.unwrap();
    assert_eq!(unsent().await, Some(3));
    carry_all(&rigs).await;
    assert_eq!(unsent().await, None);
}
