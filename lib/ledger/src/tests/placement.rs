//! Placement, against an exhaustive search and on the shapes that trap a greedy one.

use std::collections::{BTreeMap, BTreeSet};

use geminga_model::{BookieId, DEFAULT_GROUP, FaultDomain, Location, Quorum};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::SeedableRng;

use super::policy;
use crate::placement::{Layout, Placer, shuffle};
use crate::{Bookie, Policy};

/// One bookie for each word, which is its zone and rack, such as `a1`.
pub(super) fn bookies(places: &str) -> Vec<Bookie> {
    let bookie = |(index, place): (usize, &str)| Bookie {
        id: BookieId::from_u128(index as u128),
        name: place.into(),
        location: Location::new(&place[..1], &place[1..]).unwrap(),
        group: DEFAULT_GROUP.into(),
        registered: true,
        reachable: true,
        read_only: false,
        draining: false,
        slow: false,
        available_bytes: 100,
    };
    places.split_whitespace().enumerate().map(bookie).collect()
}

fn place(policy: Policy, kind: FaultDomain, places: &str) -> Option<Layout> {
    Placer::new(policy, kind, &bookies(places).iter().collect::<Vec<_>>()).best(&[])
}

fn ring(layout: &Layout) -> String {
    layout.members.iter().map(|member| member.as_ref().map_or("-", |it| &it.location.zone)).collect()
}

fn survives_any_zone(quorum: Quorum, ring: &[u8]) -> bool {
    (0..ring.len() as u64).all(|entry| {
        let set: Vec<u8> = quorum.write_set(entry).map(|at| ring[at]).filter(|&zone| zone != b'-').collect();
        set.len() >= quorum.ack() && set.iter().all(|zone| set.iter().filter(|&it| it == zone).count() < quorum.ack())
    })
}

#[test]
fn layouts_are_full_where_they_can_be_and_safe_where_not() {
    let (all, two_zones) = ("a1 a1 b1 b1 c1 c1", "b1 b1 c1 c1");
    for (quorum, places, expected) in [
        ("6-2-2", all, Some("abcabc")),
        ("6-3-2", all, Some("abcabc")),
        ("4-3-2", all, Some("abc")),
        ("3-3-2", two_zones, Some("bc-")),
        ("6-3-2", two_zones, Some("bc-bc-")),
        ("3-2-2", two_zones, Some("bc")),
        ("6-2-2", two_zones, Some("bcbc")),
        ("3-3-3", two_zones, Some("bcb")),
        ("3-3-2", "a1 a2 a3", None),
        ("2-2-1", "a1 a2", None),
    ] {
        let layout = place(policy(quorum), FaultDomain::Zone, places);
        assert_eq!(layout.as_ref().map(ring).as_deref(), expected, "{quorum} on {places}");
    }
}

#[test]
fn one_zone_is_enough_for_rack_domains_or_a_minimum_of_one() {
    let racks =
        |layout: Layout| layout.members.into_iter().flatten().map(|it| it.location.rack).collect::<BTreeSet<_>>();
    assert_eq!(racks(place(policy("3-3-2"), FaultDomain::Rack, "a1 a1 a2 a2 a3").unwrap()).len(), 3);
    let lax = Policy { min_fault_domains: 1, ..policy("3-3-2") };
    assert_eq!(racks(place(lax, FaultDomain::Zone, "a1 a1 a1 a2 a3").unwrap()).len(), 3);
    assert!(lax.warning().is_some() && policy("2-2-1").warning().is_some() && policy("1-1-1").warning().is_some());
    assert_eq!(policy("3-3-2").warning(), None);
}

#[test]
fn the_widest_ensemble_is_placed_on_a_large_cluster() {
    let places: String = (0..120).map(|index| format!("{}{} ", ["a", "b", "c"][index / 40], index % 5)).collect();
    for (quorum, ensemble) in [("32-2-2", 32), ("32-3-2", 30)] {
        let layout = place(policy(quorum), FaultDomain::Zone, &places).unwrap();
        assert!(
            layout.members.iter().flatten().count() == ensemble
                && survives_any_zone(layout.quorum, ring(&layout).as_bytes())
        );
    }
}

#[test]
fn an_emptier_disk_is_chosen_more_often_but_not_always() {
    let mut bookies = bookies("a1 a2 a3");
    (bookies[0].available_bytes, bookies[2].available_bytes) = (10, 1 << 40);
    let (mut random, mut firsts) = (rand::rngs::SmallRng::seed_from_u64(1), BTreeMap::new());
    for _ in 0..1000 {
        let mut order: Vec<&Bookie> = bookies.iter().collect();
        shuffle(&mut order, &mut random);
        *firsts.entry(order[0].name.as_str()).or_insert(0) += 1;
    }
    assert!(firsts["a1"] < 70 && (250..400).contains(&firsts["a2"]), "{firsts:?}");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn placement_is_safe_and_finds_a_full_ring_whenever_one_exists(
        counts in [0..4_usize, 0..4, 0..4], (ack, write, ensemble) in (2..4_usize, 0..2_usize, 0..3_usize),
    ) {
        let quorum = Quorum::new(ack + write + ensemble, ack + write, ack).unwrap();
        let places: String = ["a1 ", "b1 ", "c1 "].iter().zip(counts).map(|(place, count)| place.repeat(count)).collect();
        let exists = (0..3_usize.pow(quorum.ensemble() as u32)).any(|number| {
            let ring: Vec<u8> = (0..quorum.ensemble()).map(|at| (number / 3_usize.pow(at as u32) % 3) as u8).collect();
            (0..3).all(|zone| ring.iter().filter(|&&it| it == zone).count() <= counts[zone as usize]) && survives_any_zone(quorum, &ring)
        });
        let layout = place(Policy { quorum, min_fault_domains: 2 }, FaultDomain::Zone, &places);
        prop_assert_eq!(layout.as_ref().is_some_and(|it| it.quorum == quorum && !ring(it).contains('-')), exists);
        prop_assert!(layout.is_none_or(|it| survives_any_zone(it.quorum, ring(&it).as_bytes())));
    }
}
