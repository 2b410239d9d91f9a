//! Compactor after compactor fails, each at another write, while records come and floors rise.
//!
//! `SEED=7 cargo test -p geminga-compactor crashes` runs another story.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::time::sleep;

use super::fuse::Fault;
use super::world::{INTERVAL, Rows, World, typed, until};

/// More than a compactor makes from its start until it has converted, committed, trimmed and deleted.
const WRITES: i64 = 45;
const PARTITIONS: u32 = 3;

async fn fail_at_every_write(fault: Fault, seed: u64) {
    let seed = std::env::var("SEED").map_or(seed, |it| it.parse().unwrap());
    let (world, mut random) = (World::start().await, StdRng::seed_from_u64(seed));
    let topic = world.topic("t", PARTITIONS).await;
    world.give_schema(&topic).await;
    world.enable(&topic).await;
    let (mut ever, mut live, mut deposed) = (Rows::new(), Rows::new(), None);
    for writes in 0..WRITES {
        let compactor = world.faulty_compactor(writes, fault).await;
        while !compactor.fuse.has_blown() {
            let partition = random.random_range(0..PARTITIONS);
            let value = |_| match random.random_ratio(1, 8) {
                true => vec![b'x'; random.random_range(1..9000)],
                false => typed(random.random()),
            };
            let sent = world.send(&topic, partition, (0..4).map(value).collect()).await;
            if random.random_ratio(1, 5) {
                let floor = sent.keys().next().unwrap().1.saturating_sub(random.random_range(0..9));
                world.broker.index().trim(&topic, partition, Some(floor)).await.unwrap();
                live.retain(|place, _| place.0 != partition || place.1 >= floor);
            }
            ever.extend(sent.clone());
            live.extend(sent);
            sleep(INTERVAL).await;
        }
        let check = async || {
            assert!(world.consumed(&topic).await == live, "seed {seed}: the topic is wrong after write {writes}");
            for table in world.tables(&topic).await {
                assert!(
                    table.iter().all(|(place, value)| ever.get(place) == Some(value)),
                    "seed {seed}, write {writes}"
                );
            }
        };
        if fault == Fault::Denied {
            sleep(4 * INTERVAL).await;
            compactor.fuse.frozen.send_replace(true);
        }
        check().await;
        // The one before it only stood still, and now goes on where it was.
        if let Some(old) = deposed.replace(compactor) {
            old.fuse.frozen.send_replace(false);
            sleep(INTERVAL).await;
            drop(old);
            check().await;
        }
        // Until its lease has ended.
        sleep(12 * INTERVAL).await;
    }
    let _last = world.compactor().await;
    world.until_tables_hold(&topic, &live).await;
    until("no file is left over", async || world.stored_files(&topic) == world.listed_files(&topic).await).await;
    assert!(world.consumed(&topic).await == live);
    let letters = world.letters(&topic).await;
    assert!(letters.iter().all(|(place, value)| value[0] == b'x' && ever.get(place) == Some(value)));
    assert!(live.iter().all(|(place, value)| value[0] != b'x' || letters.contains_key(place)));
    assert!(!letters.is_empty() && live.len() < ever.len());
}

#[tokio::test(start_paused = true)]
async fn a_compactor_that_stops_before_any_write_loses_and_repeats_nothing() {
    fail_at_every_write(Fault::Before, 1).await;
}

#[tokio::test(start_paused = true)]
async fn nor_does_one_that_stops_after_any() {
    fail_at_every_write(Fault::After, 2).await;
}

#[tokio::test(start_paused = true)]
async fn nor_does_one_that_is_told_that_any_has_failed() {
    fail_at_every_write(Fault::Denied, 3).await;
}
