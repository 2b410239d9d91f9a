//! A ledger's record: one that opens is stored again unchanged, and can be judged.
#![no_main]

use std::collections::BTreeSet;

use geminga_fuzz::{Input, within};
use geminga_ledger::{Bookie, Closed, Fragment, Judge, Member, Policy, Record, State};
use geminga_meta::KeyValue;
use geminga_model::{BookieId, FaultDomain, Groups, LedgerId, Location, Quorum};

fn bookie(number: usize) -> Bookie {
    Bookie {
        id: BookieId::from_u128(number as u128),
        name: number.to_string(),
        location: Location::new(["a", "b", "c"][number % 3], "r").unwrap(),
        group: ["default", "gold"][number / 3 % 2].into(),
        registered: true,
        reachable: true,
        read_only: false,
        draining: number == 7,
        slow: false,
        available_bytes: 1,
    }
}

fn sample(input: &mut Input) -> Record {
    let quorum = |input: &mut Input| input.pick(&["3-3-2", "2-2-2", "3-2-2", "6-3-2"]).parse::<Quorum>().unwrap();
    let member = |Bookie { id, location, .. }| Member { id, location };
    let mut fragment = |first| {
        let (quorum, start) = (quorum(input), input.below(9));
        let members = (0..quorum.ensemble()).map(|at| (input.below(4) < 3).then(|| member(bookie(start + at))));
        Fragment { first, members: members.collect(), bytes_before: input.number(), quorum }
    };
    let fragments = vec![fragment(0), fragment(2)];
    let groups = *input.pick(&[Groups::DEFAULT, Groups::new("gold", "default").unwrap()]);
    let policy = Policy { quorum: quorum(input).within(groups), min_fault_domains: input.number() as usize };
    let closed = State::Closed(Closed { entries: input.number(), bytes: input.number() });
    let state = *input.pick(&[State::Open, closed]);
    Record { owner: "t".into(), policy, state, fragments, incomplete: false, intent: None }
}

fn decode(value: Vec<u8>) -> Option<Record> {
    let stored = KeyValue { key: "ledgers/1".into(), value: value.into(), version: 1, lease: None };
    within(256 * stored.value.len() + 4096, || Record::decode(&stored).ok())
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut input = Input(data);
    let sample = sample(&mut input).encode();
    let Some(record) = decode(input.edited(&[sample])) else { return };
    assert_eq!(decode(record.encode()).as_ref(), Some(&record));
    let bookies = Vec::from_iter((0..12).map(bookie));
    let judge = Judge::new(FaultDomain::Zone, bookies.clone(), BTreeSet::from([bookie(input.below(13)).id]));
    judge.survival(&record, |member| member.location.zone == "a");
    for finding in judge.findings(LedgerId(1), &record) {
        let is_old = |id| record.fragments[finding.fragment].filled().any(|(_, member)| member.id == id);
        let is_admitted = |id| bookies.iter().any(|it| it.id == id && record.policy.groups().admits(&it.group));
        assert!(finding.target.iter().flat_map(Fragment::filled).all(|(_, it)| is_old(it.id) || is_admitted(it.id)));
    }
});
