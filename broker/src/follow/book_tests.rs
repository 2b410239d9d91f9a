//! Regions with wrong clocks change things at random, over links that lose, repeat and reorder.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use super::book::{Book, Fact, Item, Part, Stamp};
use super::desk::{Peer, Source};

const MONTHS_MS: u64 = 90 * 24 * 3600 * 1000;
const TOPICS: [&str; 2] = ["persistent/a", "persistent/b"];

#[derive(Default)]
struct Region {
    name: &'static str,
    skew_ms: u64,
    book: Book,
    has: BTreeMap<Item, Value>,
    /// Its topics have unconsumed messages.
    keeps: bool,
}

impl Region {
    fn look(&mut self, now_ms: u64) {
        self.book.observe(&Vec::from_iter(self.has.clone()), self.name, now_ms + self.skew_ms);
    }

    fn facts(&self) -> Vec<Fact> {
        self.book.entries.values().map(|entry| entry.fact.clone()).collect()
    }

    fn set(&mut self, item: &Item, value: Option<Value>) {
        match value {
            Some(value) if item.part == Part::Exists || self.has.contains_key(&item.holder()) => {
                self.has.insert(item.clone(), value);
            }
            None if item.part == Part::Exists => self.has.retain(|it, _| it.topic != item.topic),
            _ => drop(self.has.remove(item)),
        }
    }

    fn receive(&mut self, facts: Vec<Fact>, now_ms: u64) {
        self.look(now_ms);
        facts.into_iter().for_each(|fact| self.book.hear(fact, now_ms));
        let due = self.book.entries.values().filter(|entry| entry.is_due()).map(|entry| entry.fact.clone());
        for Fact { item, value, .. } in due.collect::<Vec<_>>() {
            if !(self.keeps && item.part == Part::Exists && value.is_none()) {
                self.set(&item, value);
            }
        }
        self.look(now_ms);
    }
}

fn pair() -> [Region; 2] {
    ["east", "west"].map(|name| Region { name, ..Region::default() })
}

fn settle(regions: &mut [Region], now_ms: u64) {
    for from in (0..regions.len()).cycle().take(3 * regions.len()) {
        regions[from].look(now_ms);
        let facts = regions[from].facts();
        regions[(from + 1) % regions.len()].receive(facts, now_ms);
    }
}

fn policy(topic: &str) -> Item {
    Item::new(topic, Part::Policy("messageTTL".into()))
}

#[test]
fn regions_converge_and_then_fall_silent() {
    let only = std::env::var("SEED").ok().map(|seed| seed.parse().unwrap());
    for seed in only.map_or(0..300, |seed: u64| seed..seed + 1) {
        let (mut random, mut in_flight) = (StdRng::seed_from_u64(seed), Vec::<(usize, Vec<Fact>)>::new());
        let mut regions =
            ["a", "b", "c"].map(|name| Region { name, skew_ms: random.random_range(0..50), ..Region::default() });
        for now_ms in 0..120 {
            let (region, topic) =
                (&mut regions[random.random_range(..3_usize)], TOPICS[random.random_range(..2_usize)]);
            let (count, value) = (Item::new(topic, Part::Partitions), json!(random.random_range(1..9)));
            match random.random_range(0..12) {
                0 | 1 if !region.has.contains_key(&count.holder()) => {
                    region.set(&count.holder(), Some(json!(true)));
                    region.set(&count, Some(value));
                }
                2 => region.set(&count.holder(), None),
                3 => region.set(&count, region.has.get(&count).map(|it| json!(it.as_u64().unwrap() + 1))),
                4 | 5 => region.set(&policy(topic), Some(value)),
                6 => region.set(&policy(topic), None),
                7 | 8 => {
                    region.look(now_ms);
                    in_flight.push((random.random_range(..3_usize), region.facts()));
                }
                _ if !in_flight.is_empty() => {
                    let (to, facts) = in_flight[random.random_range(..in_flight.len())].clone();
                    regions[to].receive(facts, now_ms);
                }
                _ => {}
            }
        }
        settle(&mut regions, 200);
        assert!(regions.iter().all(|region| region.has == regions[0].has), "SEED={seed}");
        regions.iter_mut().for_each(|region| region.book.changed.clear());
        settle(&mut regions, 300);
        assert!(regions.iter().all(|region| region.book.changed.is_empty()), "SEED={seed} echoes");
    }
}

#[test]
fn a_change_beats_what_it_had_heard_of_though_its_clock_is_behind() {
    let (mut regions, item) = (pair(), policy(TOPICS[0]));
    regions[1].skew_ms = 60_000;
    regions[1].has.extend([(item.holder(), json!(false)), (item.clone(), json!(1))]);
    settle(&mut regions, 1);
    regions[0].set(&item, Some(json!(2)));
    settle(&mut regions, 2);
    assert_eq!(regions[1].has[&item], 2);
}

#[test]
fn a_kept_copy_stays_whole_and_does_not_bring_the_deleted_one_back() {
    let (mut regions, item) = (pair(), policy(TOPICS[0]));
    regions[1].keeps = true;
    regions[0].has.extend([(item.holder(), json!(false)), (item.clone(), json!(1))]);
    settle(&mut regions, 1);
    regions[0].set(&item.holder(), None);
    settle(&mut regions, 2);
    assert_eq!((regions[0].has.len(), regions[1].has.len()), (0, 2));
    let edition = regions[0].book.edition;
    regions[0].set(&item.holder(), Some(json!(false)));
    settle(&mut regions, 3);
    assert_eq!(regions[0].has[&item], 1);
    assert_ne!(regions[0].book.edition, edition);
}

fn grant() -> Item {
    Item::new(TOPICS[0], Part::Entry(geminga_admin::policies::keys::PERMISSIONS.name.into(), "clerk".into()))
}

/// Both have a plain topic with a policy and a grant.
fn furnished() -> [Region; 2] {
    let mut regions = pair();
    regions[0].has.extend([(grant().holder(), json!(false)), (grant(), json!(1)), (policy(TOPICS[0]), json!(1))]);
    settle(&mut regions, 1);
    regions
}

#[test]
fn a_revocation_outlives_the_deletion_of_its_topic() {
    let mut regions = furnished();
    regions[1].keeps = true;
    regions[0].set(&grant(), None);
    regions[0].look(2);
    regions[0].set(&grant().holder(), None);
    settle(&mut regions, 3);
    assert_eq!(Vec::from_iter(regions[1].has.keys().cloned()), [grant().holder(), policy(TOPICS[0])]);
}

#[test]
fn a_revocation_is_remembered_for_as_long_as_its_holder_exists() {
    let [east, mut west] = furnished();
    west.set(&grant(), None);
    west.look(2);
    west.receive(east.facts(), MONTHS_MS);
    assert!(!west.has.contains_key(&grant()));
    west.set(&grant().holder(), None);
    west.look(MONTHS_MS);
    west.look(2 * MONTHS_MS);
    assert!(west.book.entries.is_empty());
}

#[test]
fn a_topic_that_is_remade_between_two_looks_strips_nothing() {
    let mut regions = furnished();
    let (east, edition) = (&mut regions[0], 0);
    east.book.renew(edition);
    east.has.retain(|item, _| item.part == Part::Exists);
    east.book.note_remade(&[TOPICS[0]].into(), &Vec::from_iter(east.has.clone()), east.name, 2);
    assert_ne!(east.book.edition, edition);
    settle(&mut regions, 2);
    assert_eq!((regions[0].has.len(), regions[1].has.len()), (3, 3));
}

#[test]
fn a_removal_spares_a_topic_of_the_other_kind() {
    let ([mut east, mut west], topic) = (pair(), grant().holder());
    east.set(&topic, Some(json!(false)));
    west.set(&topic, Some(json!(true)));
    east.look(1);
    west.look(1);
    east.set(&topic, None);
    east.look(2);
    west.receive(east.facts(), 3);
    east.receive(west.facts(), 4);
    assert_eq!([east.has.get(&topic), west.has.get(&topic)], [Some(&json!(true)); 2]);
}

#[test]
fn the_books_of_several_clusters_are_not_taken_for_one_that_keeps_changing() {
    let mut peer = Peer::default();
    let hear_all = |peer: &mut Peer, guest| {
        peer.known.insert(grant(), Stamp::default());
        peer.note_edition(Source::Receipt, 10);
        peer.note_edition(Source::Batch(vec![1]), 10);
        peer.note_edition(Source::Batch(vec![2]), guest);
        peer.known.len()
    };
    hear_all(&mut peer, 20);
    assert_eq!([20, 21, 21].map(|guest| hear_all(&mut peer, guest)), [1, 0, 1]);
}
