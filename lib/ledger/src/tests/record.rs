//! The stored forms of a record and of an entry.

use bytes::BytesMut;
use geminga_meta::KeyValue;
use geminga_model::{BookieId, Groups, Location, Quorum};
use geminga_rpc::bookie::Entry;

use super::*;
use crate::envelope::{Verified, wrap};
use crate::policy::{positions, write_set};
use crate::{Closed, Intent, Member, Record, State};

const FORMAT_1: &str = "\
    0801120174180620032802300238034009485a5222180320022a180a10000000000000000000000000000000011201611a01\
    722a002a00522608041028180320022a002a180a10000000000000000000000000000000021201621a01722a005801622608\
    041028180320022a002a002a180a10000000000000000000000000000000031201631a01726807";

fn sample() -> Record {
    let member =
        |number, zone| Some(Member { id: BookieId::from_u128(number), location: Location::new(zone, "r").unwrap() });
    let fragment = |first, members| Fragment { first, bytes_before: first * 10, quorum: Quorum::DEFAULT, members };
    Record {
        owner: "t".into(),
        policy: policy("6-3-2"),
        state: State::Closed(Closed { entries: 9, bytes: 90 }),
        fragments: vec![fragment(0, vec![member(1, "a"), None, None]), fragment(4, vec![None, member(2, "b"), None])],
        incomplete: true,
        intent: Some(Intent { serial: 7, target: fragment(4, vec![None, None, member(3, "c")]) }),
    }
}

fn decode(value: Vec<u8>) -> Result<Record, String> {
    let stored = KeyValue { key: "ledgers/1".into(), value: value.into(), version: 1, lease: None };
    Record::decode(&stored).map_err(|error| error.to_string())
}

#[test]
fn a_record_of_the_first_format_still_opens() {
    let bytes = (0..FORMAT_1.len() / 2).map(|at| u8::from_str_radix(&FORMAT_1[2 * at..][..2], 16).unwrap());
    assert_eq!(decode(sample().encode()), Ok(sample()));
    assert_eq!(decode(bytes.collect()), Ok(sample()));
}

#[test]
fn a_record_keeps_its_groups_and_one_without_any_has_the_default() {
    let mut record = sample();
    assert_eq!(decode(record.encode()).unwrap().policy.groups(), Groups::DEFAULT);
    for (primary, secondary) in [("gold,silver", ""), ("", "spare"), ("gold", "default")] {
        record.policy.quorum = record.policy.quorum.within(Groups::new(primary, secondary).unwrap());
        assert_eq!(decode(record.encode()).as_ref(), Ok(&record));
    }
}

#[test]
fn a_newer_or_senseless_record_is_refused() {
    let mut newer = sample().encode();
    newer[1] = 2;
    assert!(decode(newer).unwrap_err().contains("format 2"));
    let spoils: [fn(&mut Record); 4] = [
        |record| record.fragments.clear(),
        |record| record.fragments.reverse(),
        |record| record.fragments[1].first = 10,
        |record| record.fragments[0].members[1] = record.fragments[0].members[0].clone(),
    ];
    for spoil in spoils {
        let mut record = sample();
        spoil(&mut record);
        assert!(decode(record.encode()).unwrap_err().contains("ledgers/1"));
    }
}

#[test]
fn an_entry_of_the_first_format_still_opens() {
    assert_eq!(wrap(&mut BytesMut::new(), 300, b"head"), b"\xac\x02head"[..]);
    let stored = Entry::sealed(7, 3, 2, Bytes::new(), Bytes::from_static(b"\xac\x02headbody"));
    let verified = Verified::new(LedgerId(7), stored).unwrap();
    assert_eq!((verified.bytes_after(), verified.into_payload()), (308, "headbody".into()));
}

#[test]
fn a_write_set_as_bits_matches_the_quorums() {
    for quorum in ["1-1-1", "3-2-2", "6-3-2", "32-5-2", "32-32-2"].map(|text| text.parse::<Quorum>().unwrap()) {
        for entry in (0..40).chain([u64::MAX]) {
            assert_eq!(write_set(quorum, entry), positions(quorum.write_set(entry)));
        }
    }
}
