//! Judging records, and copying until they are whole.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::time::sleep;

use super::*;
use crate::{Error, Finding, Judge, Pace, Survival, Unpaced};

pub(super) fn judge(cluster: &FakeCluster, ledgers: &Ledgers, lost: &[&str]) -> Judge {
    ledgers.judge(lost.iter().map(|name| cluster.id(name)).collect::<BTreeSet<_>>())
}

pub(super) async fn findings(ledgers: &Ledgers, judge: &Judge, id: LedgerId) -> Vec<Finding> {
    judge.findings(id, &ledgers.record(id).await.unwrap())
}

async fn closed(ledgers: &Ledgers, quorum: &str, entries: u64) -> LedgerId {
    let mut writer = create(ledgers, quorum).await;
    let id = writer.id();
    write(&mut writer, 0..entries).await;
    writer.close().await.unwrap();
    id
}

/// Admits some steps, and then none.
struct Steps(AtomicUsize);

impl Pace for Steps {
    async fn admit(&self, _: usize) {
        while self.0.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |left| left.checked_sub(1)).is_err() {
            sleep(MOMENT).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn whatever_was_written_in_an_outage_returns_to_three_zones() {
    for (quorum, after) in [("3-3-2", "0:abc"), ("3-2-2", "0:abc"), ("6-3-2", "0:aabbcc"), ("6-2-2", "0:aabbcc")] {
        let cluster = FakeCluster::start(3, 2).await;
        cluster.crash("a");
        let ledgers = cluster.ledgers("b").await;
        let (id, during) = (closed(&ledgers, quorum, 30).await, judge(&cluster, &ledgers, &["a1", "a2"]));
        let found = findings(&ledgers, &during, id).await;
        assert!(
            (found[0].misplaced || found[0].reduced) && found[0].target.is_none() && found[0].copies == 2,
            "{quorum}"
        );
        cluster.heal("a");
        sleep(SECOND).await;
        let judge = judge(&cluster, &ledgers, &[]);
        assert!(ledgers.relocate(id, &judge, &Unpaced).await.unwrap().entries > 0);
        assert_eq!((zones(&ledgers, id).await, findings(&ledgers, &judge, id).await), (vec![after.into()], vec![]));
        assert_eq!(ledgers.holes(id, &ledgers.record(id).await.unwrap()).await, Default::default());
    }
}

#[tokio::test(start_paused = true)]
async fn a_bookie_is_replaced_only_once_it_is_lost_and_never_by_a_vacancy() {
    let cluster = FakeCluster::start(3, 2).await;
    let ledgers = cluster.ledgers("b").await;
    let id = closed(&ledgers, "3-3-2", 10).await;
    let before = members(&cluster, &ledgers, id).await;
    let (victim, zone) = (before[0].as_str(), &before[0][..1]);
    let spare = format!("{zone}{}", if victim.ends_with('1') { 2 } else { 1 });
    cluster.crash(zone);
    sleep(SECOND).await;
    assert_eq!(findings(&ledgers, &judge(&cluster, &ledgers, &[]), id).await, []);
    ledgers.relocate(id, &judge(&cluster, &ledgers, &[victim, &spare]), &Unpaced).await.unwrap();
    assert_eq!(members(&cluster, &ledgers, id).await, before);
    cluster.heal(&spare);
    sleep(SECOND).await;
    let judge = judge(&cluster, &ledgers, &[victim]);
    let found = findings(&ledgers, &judge, id).await;
    assert_eq!((&found[0].lost, found[0].copy_bytes), (&vec![0], 120));
    assert_eq!(ledgers.relocate(id, &judge, &Unpaced).await.unwrap().entries, 10);
    assert_eq!(members(&cluster, &ledgers, id).await, [spare.as_str(), &before[1], &before[2]]);
    assert!(!ledgers.record(id).await.unwrap().needs(cluster.id(victim)));
}

#[tokio::test(start_paused = true)]
async fn draining_is_blocked_rather_than_cost_a_copy() {
    let cluster = FakeCluster::start(3, 1).await;
    let ledgers = cluster.ledgers("b").await;
    let (three, two) = (closed(&ledgers, "3-3-2", 6).await, closed(&ledgers, "3-2-2", 6).await);
    cluster.drain("a1").await;
    sleep(MOMENT).await;
    let judge = judge(&cluster, &ledgers, &[]);
    let found = findings(&ledgers, &judge, three).await;
    assert!(found[0].draining.len() == 1 && found[0].target.is_none());
    ledgers.relocate(two, &judge, &Unpaced).await.unwrap();
    assert_eq!((zones(&ledgers, two).await, cluster.entries("b1", two).len()), (vec!["0:bc".into()], 6));
}

#[tokio::test(start_paused = true)]
async fn holes_in_the_middle_and_damaged_copies_are_filled_in_place() {
    let cluster = FakeCluster::start(3, 1).await;
    let ledgers = cluster.ledgers("a").await;
    let mut writer = create(&ledgers, "3-3-2").await;
    let id = writer.id();
    write(&mut writer, 0..3).await;
    cluster.cut("c");
    write(&mut writer, 3..6).await;
    writer.close().await.unwrap();
    cluster.damage("b", id, 1);
    assert_eq!(ledgers.fill(id, &Unpaced).await.unwrap().entries, 1);
    assert!(ledgers.record(id).await.unwrap().incomplete, "one member has not answered");
    cluster.heal("c");
    sleep(SECOND).await;
    assert_eq!(ledgers.fill(id, &Unpaced).await.unwrap().entries, 3);
    assert_eq!((cluster.entries("b", id).len(), cluster.entries("c", id).len()), (6, 6));
    assert!(!ledgers.record(id).await.unwrap().incomplete);
}

#[tokio::test(start_paused = true)]
async fn an_open_ledger_is_repaired_behind_its_writer() {
    let cluster = FakeCluster::start(3, 1).await;
    cluster.crash("a");
    let ledgers = cluster.ledgers("b").await;
    let mut writer = create(&ledgers, "3-3-2").await;
    write(&mut writer, 0..4).await;
    cluster.heal("a");
    sleep(SECOND).await;
    let (id, judge) = (writer.id(), judge(&cluster, &ledgers, &[]));
    assert!(findings(&ledgers, &judge, id).await[0].open);
    assert_eq!(ledgers.relocate(id, &judge, &Unpaced).await.unwrap().entries, 0);
    assert_eq!(run(&mut writer, MOMENT).await, []);
    assert_eq!(ledgers.relocate(id, &judge, &Unpaced).await.unwrap().entries, 4);
    write(&mut writer, 4..6).await;
    assert_eq!(writer.close().await.unwrap().entries, 6);
    assert_eq!(zones(&ledgers, id).await, ["0:abc", "4:abc"]);
}

/// A closed ledger of 5,000 entries with zone `a` vacant, which takes two steps to copy.
async fn with_a_vacancy() -> (FakeCluster, Ledgers, LedgerId) {
    let cluster = FakeCluster::start(3, 2).await;
    cluster.crash("a");
    let ledgers = cluster.ledgers("b").await;
    let id = closed(&ledgers, "3-3-2", 5000).await;
    cluster.heal("a");
    sleep(SECOND).await;
    (cluster, ledgers, id)
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_copy_is_resumed_by_another_process() {
    let (cluster, ledgers, id) = with_a_vacancy().await;
    let judge = judge(&cluster, &ledgers, &[]);
    assert!(timeout(SECOND, ledgers.relocate(id, &judge, &Steps(1.into()))).await.is_err());
    let record = ledgers.record(id).await.unwrap();
    assert!(["a1", "a2"].iter().all(|name| record.needs(cluster.id(name)) != cluster.entries(name, id).is_empty()));
    assert_eq!(cluster.ledgers("c").await.relocate(id, &judge, &Unpaced).await.unwrap().entries, 5000 - 4096);
    assert_eq!((cluster.entries("a", id).len(), ledgers.record(id).await.unwrap().intent), (5000, None));
}

#[tokio::test(start_paused = true)]
async fn a_copier_whose_intent_was_withdrawn_swaps_nothing() {
    let (cluster, ledgers, id) = with_a_vacancy().await;
    let (healthy, steps) = (judge(&cluster, &ledgers, &[]), Steps(1.into()));
    let interfering = async {
        sleep(SECOND).await;
        ledgers.relocate(id, &judge(&cluster, &ledgers, &["a1", "a2"]), &Unpaced).await.unwrap();
        assert!(timeout(SECOND, ledgers.relocate(id, &healthy, &Steps(0.into()))).await.is_err());
        steps.0.store(1, Ordering::SeqCst);
    };
    let (outcome, ()) = tokio::join!(ledgers.relocate(id, &healthy, &steps), interfering);
    assert!(matches!(outcome, Err(Error::Retry(_))));
    assert_eq!(zones(&ledgers, id).await, ["0:-bc"]);
}

#[tokio::test(start_paused = true)]
async fn survival_agrees_with_what_a_lost_zone_then_does() {
    for (quorum, survives) in [("3-3-2", true), ("3-2-2", true), ("6-3-2", true), ("2-2-1", false)] {
        let cluster = FakeCluster::start(3, 2).await;
        let ledgers = cluster.ledgers("a").await;
        let (mut writer, done) = (create(&ledgers, quorum).await, closed(&ledgers, quorum, 6).await);
        write(&mut writer, 0..6).await;
        let (judge, zone) =
            (judge(&cluster, &ledgers, &[]), members(&cluster, &ledgers, writer.id()).await[0][..1].to_owned());
        let survival = async |id| judge.survival(&ledgers.record(id).await.unwrap(), |it| it.location.zone == zone);
        assert_eq!(survival(writer.id()).await, Survival { data: survives, recoverable: survives }, "{quorum}");
        assert_eq!(survival(done).await, Survival { data: true, recoverable: true }, "{quorum}");
        assert!(!judge.survival(&ledgers.record(done).await.unwrap(), |_| true).data);
        cluster.crash(&zone);
        assert_eq!(ledgers.recover(writer.id(), &Txn::new()).await.is_ok(), survives);
        assert_readable(&ledgers, done, 6).await;
    }
}

#[tokio::test(start_paused = true)]
async fn replacing_one_of_two_lost_members_leaves_every_entry_in_two_zones() {
    for (first, second) in [(0, 1), (1, 0)] {
        let cluster = FakeCluster::start(3, 2).await;
        let ledgers = cluster.ledgers("a").await;
        let mut writer = create(&ledgers, "3-3-2").await;
        let (id, before) = (writer.id(), members(&cluster, &ledgers, writer.id()).await);
        cluster.cut(&before[2]);
        write(&mut writer, 0..6).await;
        writer.close().await.unwrap();
        cluster.heal(&before[2]);
        sleep(SECOND).await;
        // A whole zone and one more member are given up too early, and only the second has a replacement.
        let zone = &before[first][..1];
        let judge = judge(&cluster, &ledgers, &[&format!("{zone}1"), &format!("{zone}2"), &before[second]]);
        ledgers.relocate(id, &judge, &Unpaced).await.unwrap();
        let after = members(&cluster, &ledgers, id).await;
        assert!(after[first] == before[first] && after[second] != before[second], "{before:?} became {after:?}");
        assert_eq!((cluster.entries(&after[first], id).len(), cluster.entries(&after[second], id).len()), (6, 6));
    }
}
