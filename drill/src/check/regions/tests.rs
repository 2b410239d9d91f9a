//! Each anomaly is planted in the clean history of a failover and return, and must be found as itself.

use std::time::Duration;

use geminga_pulsar::client::MessageId;

use crate::check::history::*;
use crate::check::measure::longest_pauses;
use crate::check::{Anomaly, check};

const EAST: usize = 0;
const WEST: usize = 1;
const MAX_REPLAY: Option<Duration> = Some(Duration::from_millis(1500));

fn at(seconds: usize) -> Duration {
    Duration::from_secs(seconds as u64)
}

/// Each number is a producer and a sequence number, as two digits.
fn reads(ledger: i64, marks: &[usize]) -> Vec<Read> {
    let read = |(entry, mark): (i64, &usize)| Read {
        id: MessageId { ledger, entry, ..Default::default() },
        mark: Some(Mark { producer: mark / 10, sequence: mark % 10 }),
    };
    (0..).zip(marks).map(read).collect()
}

/// One delivery a second, each acknowledged at once, in east, west and east again.
fn deliver(topic: &mut TopicHistory, stays: [&[usize]; 3]) {
    (topic.stays, topic.deliveries) = Default::default();
    for (region, marks) in [EAST, WEST, EAST].into_iter().zip(stays) {
        let first_delivery = topic.deliveries.len();
        topic.stays.push(Stay { region, first_delivery });
        topic.deliveries.extend(reads(9, marks).into_iter().zip(first_delivery..).map(|(read, second)| Delivery {
            read,
            at: at(second),
            subscribed_at: at(first_delivery),
            ack_receipt_at: Some(at(second)),
        }));
    }
}

/// East dies with message 2 stranded and message 3 unanswered. West replays 2 when it arrives, and east replays 11.
fn clean() -> TopicHistory {
    let producer = |times: &[usize], confirmed: usize, successor| ProducerHistory {
        sent_at: times.iter().map(|&second| at(second)).collect(),
        receipts: times[..confirmed].iter().map(|&second| Receipt { at: at(second), id: None }).collect(),
        successor,
        ..Default::default()
    };
    let mut topic = TopicHistory {
        producers: vec![producer(&[0, 1, 2, 3], 3, Some(1)), producer(&[5, 6], 2, Some(2)), producer(&[7], 1, None)],
        copies: vec![reads(1, &[0, 1, 2, 10, 11, 20]), reads(2, &[0, 1, 10, 2, 11, 20])],
        ..Default::default()
    };
    deliver(&mut topic, [&[0, 1, 2], &[10, 2, 11], &[11, 20]]);
    topic
}

fn found(damage: impl FnOnce(&mut TopicHistory)) -> Vec<(Anomaly, u64)> {
    let mut topic = clean();
    damage(&mut topic);
    let counts = check(&[topic], MAX_REPLAY).counts;
    Anomaly::ALL.map(|kind| (kind, counts.of(kind))).into_iter().filter(|(_, count)| *count > 0).collect()
}

#[test]
fn what_was_stranded_or_replayed_is_counted_and_is_no_anomaly() {
    let findings = check(&[clean()], MAX_REPLAY);
    assert_eq!((findings.stranded, findings.replayed, findings.examples), (1, 2, vec![]));
}

#[test]
fn a_message_that_either_region_lacks_is_lost() {
    assert_eq!(found(|topic| _ = topic.copies[WEST].remove(3)), [(Anomaly::Lost, 1)]);
    assert_eq!(found(|topic| _ = topic.copies[EAST].remove(3)), [(Anomaly::Lost, 1)]);
    assert_eq!(found(|topic| topic.copies.iter_mut().for_each(|copy| _ = copy.pop())), [(Anomaly::Lost, 1)]);
    // Without a receipt it may be nowhere, but not in one region only.
    assert_eq!(found(|topic| topic.copies[EAST] = reads(1, &[0, 1, 2, 3, 10, 11, 20])), [(Anomaly::Lost, 1)]);
}

#[test]
fn a_message_that_loops_or_is_sent_over_again_is_a_duplicate() {
    assert_eq!(found(|topic| topic.copies[WEST] = reads(2, &[0, 1, 10, 1, 2, 11, 20])), [(Anomaly::Duplicated, 1)]);
}

#[test]
fn what_one_name_sent_in_one_region_keeps_its_order_even_across_an_absence() {
    assert_eq!(found(|topic| topic.copies[WEST] = reads(2, &[1, 0, 10, 2, 11, 20])), [(Anomaly::Reordered, 1)]);
    assert_eq!(found(|topic| topic.copies[WEST] = reads(2, &[0, 1, 10, 11, 20, 2])), [(Anomaly::Reordered, 1)]);
    assert_eq!(found(|topic| deliver(topic, [&[0, 1, 2], &[11], &[10, 20]])), [(Anomaly::Reordered, 1)]);
}

#[test]
fn a_message_that_the_subscription_jumps_over_when_it_moves_is_skipped() {
    assert_eq!(found(|topic| deliver(topic, [&[0, 1], &[10, 11], &[20]])), [(Anomaly::Skipped, 1)]);
}

#[test]
fn an_old_ack_that_did_not_follow_or_one_that_its_own_region_forgot_is_undone() {
    assert_eq!(found(|topic| deliver(topic, [&[0, 1, 2], &[0, 1, 10, 11], &[20]])), [(Anomaly::UndoneAck, 1)]);
    assert_eq!(found(|topic| deliver(topic, [&[0, 1, 2], &[10, 11], &[2, 20]])), [(Anomaly::UndoneAck, 1)]);
}

#[test]
fn a_receipt_names_the_place_in_its_own_region() {
    let receipt_in =
        |region: usize| found(|topic| topic.producers[1].receipts[1].id = Some(topic.copies[region][4].id));
    assert_eq!((receipt_in(WEST), receipt_in(EAST)), (vec![], vec![(Anomaly::Renumbered, 1)]));
}

#[test]
fn the_pause_of_a_failover_ends_with_the_first_receipt_in_the_other_region() {
    assert_eq!(longest_pauses(&[clean()], &[], at(60))[0].length_ms, 2000);
}
