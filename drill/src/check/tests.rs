//! Each anomaly is planted in a clean history, and must be found as itself.

use super::history::*;
use super::measure::{Isolation, longest_pauses, timeline};
use super::*;

fn at(ms: u64) -> Duration {
    Duration::from_millis(ms)
}

fn read(entry: i64, sequence: usize) -> Read {
    Read { id: MessageId { ledger: 1, entry, ..Default::default() }, mark: Some(Mark { producer: 0, sequence }) }
}

/// Four messages, 100 ms apart, each confirmed, delivered and acknowledged at once.
fn clean() -> TopicHistory {
    let (mut topic, mut producer) =
        (TopicHistory::default(), ProducerHistory { zone: "a".into(), ..Default::default() });
    for n in 0..4 {
        let (read, time) = (read(n as i64, n), 100 * n as u64);
        producer.sent_at.push(at(time));
        producer.receipts.push(Receipt { at: at(time + 5), id: Some(read.id) });
        topic.deliveries.push(Delivery {
            read,
            at: at(time + 6),
            subscribed_at: at(0),
            ack_receipt_at: Some(at(time + 9)),
        });
        topic.stored.push(read);
    }
    TopicHistory { producers: vec![producer], ..topic }
}

fn found(damage: impl FnOnce(&mut TopicHistory)) -> Vec<(Anomaly, u64)> {
    let mut topic = clean();
    damage(&mut topic);
    let findings = check(&[topic], None);
    let found: Vec<_> =
        Anomaly::ALL.map(|kind| (kind, findings.counts.of(kind))).into_iter().filter(|(_, n)| *n > 0).collect();
    assert_eq!(findings.examples.len() as u64, found.iter().map(|(_, count)| count).sum::<u64>());
    found
}

fn redeliver(topic: &mut TopicHistory, index: usize, subscribed_at: Duration) {
    topic.deliveries.push(Delivery { subscribed_at, ..topic.deliveries[index] });
}

#[test]
fn what_the_protocol_allows_is_not_an_anomaly() {
    assert_eq!(found(|_| {}), []);
    // A send of unknown outcome may be stored or not, and a resend's receipt has no id.
    assert_eq!(found(|topic| topic.producers[0].sent_at.push(at(400))), []);
    assert_eq!(found(|topic| topic.producers[0].receipts.truncate(2)), []);
    assert_eq!(found(|topic| topic.producers[0].receipts[1].id = None), []);
    // The broker may have sent it again before the acknowledgement reached it.
    assert_eq!(found(|topic| redeliver(topic, 3, at(308))), []);
}

#[test]
fn a_confirmed_message_that_is_gone_is_lost_even_at_the_tail() {
    for index in [1, 3] {
        let remove = |topic: &mut TopicHistory| _ = (topic.stored.remove(index), topic.deliveries.remove(index));
        assert_eq!(found(remove), [(Anomaly::Lost, 1)]);
    }
}

#[test]
fn a_delivered_message_that_vanishes_is_lost_without_a_receipt() {
    assert_eq!(found(|topic| _ = (topic.stored.pop(), topic.producers[0].receipts.pop())), [(Anomaly::Lost, 1)]);
}

#[test]
fn a_resend_that_is_stored_again_is_a_duplicate() {
    assert_eq!(found(|topic| topic.stored.push(read(4, 2))), [(Anomaly::Duplicated, 1)]);
}

#[test]
fn messages_that_swap_in_storage_or_in_delivery_are_reordered() {
    let swap_sends = |topic: &mut TopicHistory| {
        topic.producers[0].receipts.clear();
        for (entry, sequence) in [(1, 2), (2, 1)] {
            (topic.stored[entry], topic.deliveries[entry].read) =
                (read(entry as i64, sequence), read(entry as i64, sequence));
        }
    };
    assert_eq!(found(swap_sends), [(Anomaly::Reordered, 1)]);
    assert_eq!(found(|topic| topic.deliveries.swap(1, 2)), [(Anomaly::Reordered, 1)]);
    let late_on_another_attachment = |topic: &mut TopicHistory| {
        redeliver(topic, 1, at(500));
        topic.deliveries.remove(1);
    };
    assert_eq!(found(late_on_another_attachment), [(Anomaly::Reordered, 1)]);
}

#[test]
fn a_damaged_or_invented_payload_is_corrupt() {
    assert_eq!(found(|topic| topic.stored[1].mark = None), [(Anomaly::Lost, 1), (Anomaly::Corrupt, 1)]);
    assert_eq!(found(|topic| topic.deliveries[1].read.mark = None), [(Anomaly::Corrupt, 1), (Anomaly::Skipped, 1)]);
    assert_eq!(found(|topic| topic.stored.push(read(4, 99))), [(Anomaly::Corrupt, 1)]);
}

#[test]
fn a_message_that_returns_after_its_ack_receipt_is_an_undone_ack() {
    assert_eq!(found(|topic| redeliver(topic, 3, at(310))), [(Anomaly::UndoneAck, 1)]);
}

#[test]
fn a_stored_message_that_the_consumer_never_gets_is_skipped() {
    assert_eq!(found(|topic| _ = topic.deliveries.remove(2)), [(Anomaly::Skipped, 1)]);
}

#[test]
fn a_receipt_or_delivery_with_another_id_is_renumbered() {
    assert_eq!(found(|topic| topic.producers[0].receipts[0].id = Some(read(7, 0).id)), [(Anomaly::Renumbered, 1)]);
    assert_eq!(found(|topic| topic.deliveries[3].read = read(7, 3)), [(Anomaly::Renumbered, 1)]);
}

#[test]
fn a_pause_is_time_without_any_receipt_and_a_cut_off_client_is_counted_apart() {
    let mut topic = clean();
    (1..4).for_each(|n| topic.producers[0].receipts[n].at = at(2100 + n as u64));
    let lengths = |topic: &TopicHistory, zone: &str| {
        let cut = Isolation { zone: zone.into(), during: at(50)..at(2000) };
        longest_pauses(std::slice::from_ref(topic), &[cut], at(9000)).map(|pause| pause.length_ms)
    };
    assert_eq!(lengths(&topic, "b"), [2001, 0]);
    assert_eq!(lengths(&topic, "a"), [5, 2001]);
    topic.producers[0].receipts.truncate(1);
    assert_eq!(lengths(&topic, "b"), [8900, 0]);
}

#[test]
fn the_timeline_gives_rates_and_latencies_for_whole_buckets() {
    let buckets = timeline(&[clean()], &[], at(650));
    let rows: Vec<_> = buckets.iter().map(|b| (b.from_ms, b.acknowledged_per_second, b.latency_max_us)).collect();
    assert_eq!(rows, [(0, 10, Some(5000)), (200, 10, Some(5000)), (400, 0, None)]);
}

#[test]
fn offsets_count_from_zero_without_a_gap_and_other_ids_need_not() {
    let shift = |from: usize, has_offsets| {
        found(|topic| {
            topic.has_offsets = has_offsets;
            for n in from..4 {
                let read = read(n as i64 + 1, n);
                (topic.stored[n], topic.deliveries[n].read, topic.producers[0].receipts[n].id) = (read, read, None);
            }
        })
    };
    assert_eq!((shift(4, true), shift(2, false)), (vec![], vec![]));
    assert_eq!((shift(0, true), shift(2, true)), (vec![(Anomaly::Gap, 1)], vec![(Anomaly::Gap, 1)]));
}

#[test]
fn a_stalled_store_excuses_only_the_producers_that_write_to_it() {
    let stall = [Isolation { zone: STORE.into(), during: at(0)..at(1000) }];
    for (needs_store, lengths_ms) in [(true, [0, 5]), (false, [5, 0])] {
        let mut topic = clean();
        topic.producers[0].needs_store = needs_store;
        assert_eq!(longest_pauses(&[topic], &stall, at(400)).map(|pause| pause.length_ms), lengths_ms);
    }
}
