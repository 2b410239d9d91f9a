//! Ledgers keep to their groups of bookies (Z5), whatever fails.

use std::collections::BTreeSet;

use geminga_model::Groups;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tokio::time::sleep;

use super::repair::{findings, judge};
use super::*;
use crate::{Error, Options, Unpaced};

const ZONES: [&str; 3] = ["a", "b", "c"];

/// In each zone, bookie 1 is of the default group, 2 of `gold`, 3 of `spare` and 4 of `other`.
async fn grouped() -> (FakeCluster, Ledgers) {
    let cluster = FakeCluster::start(3, 4).await;
    for zone in ZONES {
        for (number, group) in [(2, "gold"), (3, "spare"), (4, "other")] {
            cluster.set_group(&format!("{zone}{number}"), group).await;
        }
    }
    let ledgers = cluster.ledgers("a").await;
    (cluster, ledgers)
}

async fn create_in(ledgers: &Ledgers, quorum: &str, primary: &str, secondary: &str) -> Result<Writer, Error> {
    let plain = policy(quorum);
    let policy = Policy { quorum: plain.quorum.within(Groups::new(primary, secondary).unwrap()), ..plain };
    ledgers.create(policy, "topic", &Txn::new(), Txn::new()).await
}

/// Each fragment's sorted members, such as `- a2 b2`.
async fn seats(cluster: &FakeCluster, ledgers: &Ledgers, id: LedgerId) -> Vec<String> {
    let describe = |fragment| {
        let mut names = names(cluster, fragment);
        names.sort_unstable();
        names.join(" ")
    };
    ledgers.record(id).await.unwrap().fragments.iter().map(describe).collect()
}

async fn crash(cluster: &FakeCluster, names: &[&str]) {
    names.iter().for_each(|name| cluster.crash(name));
    sleep(MOMENT).await;
}

#[tokio::test(start_paused = true)]
async fn a_vacancy_is_better_than_a_secondary_and_is_filled_from_the_primaries() {
    let (cluster, ledgers) = grouped().await;
    let mut writer = create_in(&ledgers, "3-3-2", "gold", "spare").await.unwrap();
    write(&mut writer, 0..2).await;
    crash(&cluster, &["c2"]).await;
    write(&mut writer, 2..4).await;
    cluster.set_group("c4", "gold").await;
    assert_eq!(run(&mut writer, MOMENT).await, []);
    assert_eq!(seats(&cluster, &ledgers, writer.id()).await, ["a2 b2 c2", "- a2 b2", "a2 b2 c4"]);
    assert_eq!(seats(&cluster, &ledgers, create(&ledgers, "3-3-2").await.id()).await, ["a1 b1 c1"]);
}

#[tokio::test(start_paused = true)]
async fn secondaries_stand_in_until_the_primaries_return() {
    let (cluster, ledgers) = grouped().await;
    let mut writer = create_in(&ledgers, "3-3-2", "gold", "spare").await.unwrap();
    let id = writer.id();
    write(&mut writer, 0..2).await;
    crash(&cluster, &["b2", "c2"]).await;
    write(&mut writer, 2..4).await;
    assert_eq!(seats(&cluster, &ledgers, id).await, ["a2 b2 c2", "a2 b3 c3"]);
    let during = findings(&ledgers, &judge(&cluster, &ledgers, &[]), id).await;
    assert!(matches!(&during[..], [it] if it.misplaced && it.target.is_none()), "{during:?}");

    ["b2", "c2"].iter().for_each(|name| cluster.heal(name));
    assert_eq!(run(&mut writer, SECOND).await, [Event::WantsRoll]);
    writer.close().await.unwrap();
    let judge = judge(&cluster, &ledgers, &[]);
    ledgers.relocate(id, &judge, &Unpaced).await.unwrap();
    assert_eq!(seats(&cluster, &ledgers, id).await, ["a2 b2 c2", "a2 b2 c2"]);
    assert_eq!((findings(&ledgers, &judge, id).await, cluster.entries("c2", id)), (vec![], vec![0, 1, 2, 3]));
}

#[tokio::test(start_paused = true)]
async fn a_smaller_ensemble_of_primaries_is_better_than_a_secondary() {
    let (cluster, ledgers) = grouped().await;
    let mut writer = create_in(&ledgers, "3-2-2", "gold", "spare").await.unwrap();
    crash(&cluster, &["c2"]).await;
    assert!(matches!(run(&mut writer, MOMENT).await[..], [Event::Failed(Error::NotEnoughBookies(_))]));
    let next = create_in(&ledgers, "3-2-2", "gold", "spare").await.unwrap();
    assert_eq!(seats(&cluster, &ledgers, next.id()).await, ["a2 b2"]);
}

#[tokio::test(start_paused = true)]
async fn a_group_that_is_short_is_named_and_no_other_helps_out() {
    let (cluster, ledgers) = grouped().await;
    let mut writer = create_in(&ledgers, "3-3-2", "gold", "").await.unwrap();
    crash(&cluster, &["b2", "c2", "b1", "c1"]).await;
    append(&mut writer, 0..1);
    assert_eq!(run(&mut writer, SECOND).await, []);
    assert!(writer.shortage().unwrap().contains("group gold"));
    for (primary, expected) in [
        ("gold", "3-3-2 in group gold needs 2 writable bookies in 2 zones, and there are 1 in 1 (2 unreachable"),
        ("", "3-3-2 in group default needs"),
        ("absent", "3-3-2 in group absent needs 2 writable bookies in 2 zones, and there are 0 in 0 (0 unreachable"),
    ] {
        let cause = create_in(&ledgers, "3-3-2", primary, "").await.err().unwrap().to_string();
        assert!(cause.contains(expected), "{cause}");
    }
}

#[tokio::test(start_paused = true)]
async fn recovery_writes_back_within_the_groups_or_not_at_all() {
    for (secondary, expected) in [("spare", Some("a2 b3")), ("", None)] {
        let (cluster, ledgers) = grouped().await;
        crash(&cluster, &["c2", "c3"]).await;
        let mut writer = create_in(&ledgers, "2-2-2", "gold", secondary).await.unwrap();
        write(&mut writer, 0..3).await;
        crash(&cluster, &["b2"]).await;
        let end = ledgers.recover(writer.id(), &Txn::new()).await;
        let last = seats(&cluster, &ledgers, writer.id()).await.pop().filter(|_| end.is_ok());
        assert_eq!(last.as_deref(), expected, "{end:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_bookie_that_joins_another_group_is_left_once_its_copies_have_a_place() {
    let (cluster, ledgers) = grouped().await;
    let mut writer = create(&ledgers, "3-3-2").await;
    let id = writer.id();
    write(&mut writer, 0..2).await;
    cluster.set_group("a1", "gold").await;
    assert_eq!(run(&mut writer, MOMENT).await, []);
    write(&mut writer, 2..4).await;
    writer.close().await.unwrap();
    ledgers.relocate(id, &judge(&cluster, &ledgers, &[]), &Unpaced).await.unwrap();
    assert_eq!(seats(&cluster, &ledgers, id).await, ["a1 b1 c1", "- b1 c1"]);
    assert_eq!(cluster.entries("a1", id), [0, 1]);

    cluster.set_group("a4", "default").await;
    sleep(MOMENT).await;
    ledgers.relocate(id, &judge(&cluster, &ledgers, &[]), &Unpaced).await.unwrap();
    assert_eq!(seats(&cluster, &ledgers, id).await, ["a4 b1 c1", "a4 b1 c1"]);
}

/// Bookies are dealt into groups at random, and then crash, drain and return under a writer, a recovery and repair.
#[tokio::test(start_paused = true)]
async fn no_entry_reaches_a_bookie_outside_its_groups() {
    let (mut written, mut on_secondaries, mut repaired) = (0, 0, 0);
    for seed in 0..150 {
        let (mut random, cluster) = (SmallRng::seed_from_u64(seed), FakeCluster::start(3, 4).await);
        let mut dealt = Vec::new();
        for name in ZONES.iter().flat_map(|zone| (1..=4).map(move |number| format!("{zone}{number}"))) {
            let group = *["default", "gold", "spare"].choose(&mut random).unwrap();
            cluster.set_group(&name, group).await;
            dealt.push((name, group));
        }
        let quorum = *["3-3-2", "2-2-2", "3-2-2", "6-3-2"].choose(&mut random).unwrap();
        let (primary, secondary) = *[("gold", ""), ("gold", "spare"), ("default", "")].choose(&mut random).unwrap();
        let ledgers = cluster.ledgers_with("a", seed, Options::default()).await;
        let Ok(mut writer) = create_in(&ledgers, quorum, primary, secondary).await else { continue };
        let (id, mut down) = (writer.id(), BTreeSet::new());
        let has = |group: &str| dealt.iter().any(|(name, it)| *it == group && !cluster.entries(name, id).is_empty());
        write(&mut writer, 0..6).await;
        let primary_zones: BTreeSet<_> = dealt.iter().filter(|it| it.1 == primary).map(|it| &it.0[..1]).collect();
        assert!(primary_zones.len() < 2 || !has(secondary), "seed {seed}: the primaries were enough");
        for round in 1..6 {
            let name = dealt.choose(&mut random).unwrap().0.as_str();
            if random.random_ratio(1, 5) {
                cluster.drain(name).await;
            } else if down.insert(name) {
                cluster.crash(name);
            } else {
                down.remove(name);
                cluster.heal(name);
            }
            append(&mut writer, 6 * round..6 * round + 6);
            run(&mut writer, SECOND).await;
        }
        let _ = ledgers.recover(id, &Txn::new()).await;
        let moved = ledgers.relocate(id, &judge(&cluster, &ledgers, &Vec::from_iter(down)), &Unpaced).await;
        for group in ["default", "gold", "spare"].into_iter().filter(|&it| it != primary && it != secondary) {
            assert!(!has(group), "seed {seed}: {quorum} in {primary} or else {secondary:?} reached {group}");
        }
        written += 1;
        on_secondaries += usize::from(has(secondary));
        repaired += usize::from(moved.is_ok_and(|it| it.entries > 0));
    }
    assert!(written > 100 && on_secondaries > 5 && repaired > 20, "{written} {on_secondaries} {repaired}");
}
