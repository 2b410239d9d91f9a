use bytes::Bytes;
use rand::prelude::*;

use crate::*;

fn run(kind: Kind, actor: u32, time_ms: u64, entry: u64, entries: u64) -> Run {
    Run { kind, actor, time_ms, first: id(entry), entries, detail: 0 }
}

fn id(entry: u64) -> Id {
    Id { segment: 7, entry }
}

fn actor(recorder: &mut Recorder, key: u64) -> u32 {
    recorder.actor(key, || Actor { subscription: format!("s{key}"), ..Actor::default() })
}

/// The trace, and how many blocks were read for it.
fn search(log: &[Bytes], id: Id) -> (Trace, usize) {
    let (mut search, mut next, mut reads) = (Search::new(id, 0), log.len().checked_sub(1), 0);
    while let Some(at) = next {
        reads += 1;
        let step = search.take(&Block::parse(log[at].clone()).unwrap()).unwrap();
        next = step.and_then(|step| at.checked_sub(step as usize));
    }
    (search.finish(), reads)
}

#[test]
fn a_search_finds_exactly_what_was_noted_whatever_the_order_and_the_owners() {
    for seed in 0..20 {
        let (mut random, mut indexer) = (StdRng::seed_from_u64(seed), Indexer::default());
        let (mut log, mut noted) = (Vec::new(), Vec::new());
        for _ in 0..100 {
            let mut recorder = Recorder::default();
            for _ in 0..random.random_range(0..30) {
                let (key, time_ms) = (random.random_range(0..3), random.random_range(0..3));
                let kind = *[Kind::Delivered, Kind::Acknowledged, Kind::Interrupted].choose(&mut random).unwrap();
                let first = Id { segment: random.random_range(1..4) << 50, entry: random.random_range(0..500) };
                let entries = random.random_range(1..4);
                let run = Run { kind, actor: actor(&mut recorder, key), time_ms, first, entries, detail: 0 };
                recorder.note(run);
                noted.push((run, format!("s{key}")));
            }
            if random.random_ratio(1, 30) {
                indexer = Indexer::default();
            }
            log.push(indexer.encode(&mut recorder.seal()));
        }
        for (wanted, _) in noted.choose_multiple(&mut random, 20) {
            let id = wanted.last();
            let expected = noted.iter().filter(|(run, _)| (run.first..=run.last()).contains(&id));
            let expected: Vec<_> = expected.map(|(run, name)| (run.kind, run.time_ms, name.clone())).collect();
            let found = search(&log, id).0.events.into_iter().map(|it| (it.kind, it.time, it.subscription.unwrap()));
            assert_eq!(found.collect::<Vec<_>>(), expected, "seed {seed}");
        }
    }
}

#[test]
fn a_day_of_blocks_with_a_subscription_hours_behind_takes_few_reads() {
    let (mut indexer, mut log) = (Indexer::default(), Vec::new());
    for second in 0..86_400_u64 {
        let mut recorder = Recorder::default();
        for (key, kind, lag) in [(0, Kind::Stored, 0), (1, Kind::Acknowledged, 1), (2, Kind::Acknowledged, 20_000)] {
            let actor = actor(&mut recorder, key);
            second.checked_sub(lag).inspect(|at| recorder.note(run(kind, actor, second * 1000, at * 100, 100)));
        }
        log.push(indexer.encode(&mut recorder.seal()));
    }
    for entry in [0, 1_234_567, 6_000_000] {
        let (trace, reads) = search(&log, id(entry));
        let kinds: Vec<_> = trace.events.iter().map(|event| event.kind).collect();
        assert_eq!(kinds, [Kind::Produced, Kind::Stored, Kind::Acknowledged, Kind::Acknowledged]);
        assert!(reads < 200, "{reads} reads");
    }
}

#[test]
fn consecutive_events_are_one_run() {
    let mut recorder = Recorder::default();
    let actor = actor(&mut recorder, 0);
    (0..100_000).for_each(|entry| recorder.note(run(Kind::Delivered, actor, 5, entry, 1)));
    let mut sealed = recorder.seal();
    assert_eq!(sealed.events, 100_000);
    assert!(Indexer::default().encode(&mut sealed).len() < 40);
}

#[test]
fn what_does_not_fit_or_is_lost_is_counted_for_its_messages_alone() {
    let mut recorder = Recorder::default();
    let actor = actor(&mut recorder, 0);
    (0..200_000).for_each(|entry| recorder.note(run(Kind::Delivered, actor, entry, entry, 1)));
    let (mut sealed, mut next) = (recorder.seal(), Recorder::default());
    assert!(sealed.overflowed > 0 && sealed.events + sealed.overflowed == 200_000);
    let log = [Indexer::default().encode(&mut sealed)];
    let found = [0, 199_999].map(|entry| search(&log, id(entry)).0).map(|it| (it.events.len(), it.dropped));
    assert_eq!(found, [(1, 0), (0, sealed.overflowed)]);

    next.lose(&sealed);
    let log = [Indexer::default().encode(&mut next.seal())];
    assert_eq!([0, 200_000].map(|entry| search(&log, id(entry)).0.dropped), [200_000, 0]);
}

const VERSION_1: &[u8] = b"\x08\x01\x12\x04\x07\x01\x07\x02\x1a\x09\x12\x01p\x1a\x01h\x22\x01r\
    \x22\x08\x01\x00\x14\x0e\x02\x02\xc4\x13\x2a\x1c\x08\x07\x18\x02\
    \x22\x09\x0a\x011\x12\x01x\x1a\x01a\x22\x00\x22\x09\x0a\x013\x12\x01z\x1a\x01c";

#[test]
fn the_first_format_is_written_and_read() {
    let mut recorder = Recorder::default();
    let seat = |id: &str, name: &str, zone: &str| Seat { id: id.into(), name: name.into(), zone: zone.into() };
    let ensemble = vec![seat("1", "x", "a"), Seat::default(), seat("3", "z", "c")];
    recorder.place(&Placement { segment: 7, first_entry: 0, write_quorum: 2, ensemble });
    let producer = || Actor { name: "p".into(), address: "h".into(), role: "r".into(), ..Actor::default() };
    let actor = recorder.actor(9, producer);
    recorder.note(Run { detail: 2500, ..run(Kind::Stored, actor, 10, 1, 2) });
    assert_eq!(Indexer::default().encode(&mut recorder.seal()), VERSION_1);

    let events = |entry| search(&[Bytes::from_static(VERSION_1)], id(entry)).0.events;
    let [produced, stored] = &events(2)[..] else { panic!("{:?}", events(2)) };
    assert_eq!((produced.time, produced.producer.as_deref(), produced.role.as_deref()), (8, Some("p"), Some("r")));
    assert_eq!((stored.time, stored.duration_ms), (10, Some(2.5)));
    let zones = |event: &Event| event.bookies.iter().map(|it| it.zone.as_str()).collect::<String>();
    assert_eq!([zones(&events(1)[1]), zones(stored)], ["c", "ca"]);
}

#[test]
fn a_damaged_block_is_an_error_or_some_trace_and_never_a_panic() {
    let (mut random, mut refused) = (StdRng::seed_from_u64(1), 0);
    for _ in 0..20_000 {
        let mut stored = VERSION_1.to_vec();
        for _ in 0..random.random_range(1..4) {
            stored[random.random_range(..VERSION_1.len())] = random.random();
        }
        let taken = Block::parse(stored.into()).and_then(|block| Search::new(id(2), 0).take(&block));
        refused += usize::from(taken.is_err());
    }
    assert!((1000..19_000).contains(&refused), "{refused}");
}
