//! A bookie's files under any damage: it serves only what it stored, and never denies an entry that it had.
#![no_main]

use std::sync::Arc;
use std::time::Duration;

use geminga_bookie::{Identity, MemoryIndex, Options, Store};
use geminga_fuzz::{Input, within};
use geminga_journal::{Disk, SECTOR_BYTES, SimDisk, SmallFile};
use geminga_model::{BookieId, ClusterId, LedgerId};
use geminga_rpc::bookie::request::Operation;
use geminga_rpc::bookie::{Add, Entry, Read, Request};
use prost::encoding::uint64;

// Checksums keep damage from ever reaching these, so they are called directly.
#[allow(dead_code)]
#[path = "../../bookie/src/store/record.rs"]
mod record;
#[allow(dead_code)]
#[path = "../../bookie/src/store/table.rs"]
mod table;

const IDENTITY: Identity = Identity { bookie: BookieId::from_u128(1), cluster: ClusterId::from_u128(2) };
const MANIFEST: SmallFile = SmallFile { magic: *b"GMBM", version: 1 };
const LEDGERS: u64 = 2;
const ENTRIES: u64 = 4;

fn entry(ledger: u64, id: u64) -> Entry {
    Entry::sealed(ledger, id, id, Default::default(), vec![id as u8; 20].into())
}

fn open(disk: &SimDisk) -> Option<Store> {
    let options = Options { file_bytes: Some(2 * SECTOR_BYTES), ..Options::default() };
    Store::open(Arc::new(disk.clone()), Arc::new(MemoryIndex::new()), IDENTITY, &options, LedgerId(LEDGERS)).ok()
}

fn for_each_ledger(operation: impl Fn(u64) -> Operation) -> Vec<Request> {
    (0..LEDGERS).map(|ledger| Request { tag: 0, ledger, operation: Some(operation(ledger)) }).collect()
}

/// Returns whether it has forged a checksum, after which the bookie cannot know what it had.
fn damage(disk: &SimDisk, input: &mut Input) -> bool {
    let names = disk.list().unwrap();
    let name = input.pick(&names);
    let file = disk.open(name).unwrap();
    let size = file.size().unwrap() as usize;
    match input.below(4) {
        0 => file.truncate(input.below(size) as u64).unwrap(),
        1 if names.len() > 1 => disk.remove(name).unwrap(),
        2 => {
            let Ok(Some((_, contents))) = MANIFEST.load(disk, "manifest") else { return false };
            let mut contents = input.edited(&[contents]);
            (0..input.below(4)).for_each(|_| uint64::encode(1 + input.below(7) as u32, &input.number(), &mut contents));
            return MANIFEST.store(disk, "manifest", &contents).is_ok();
        }
        _ => {
            let sector = input.below(size.div_ceil(SECTOR_BYTES as usize)) as u64 * SECTOR_BYTES;
            file.write_at(sector + u64::from(input.byte()), input.part()).unwrap();
        }
    }
    false
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Some(table) = within(128 * data.len() + 1024, || table::Table::decode(data, 0)) {
        assert_eq!(table.extent(0, 0, None).entries, table.slots.len() as u64);
        assert_eq!(table::Table::decode(&table.encode(), 0).map(|it| it.slots), Some(table.slots));
    }
    let (mut input, disk) = (Input(data), SimDisk::new(0));
    let store = open(&disk).unwrap();
    for id in 0..ENTRIES {
        let add = |ledger| Operation::Add(Add { entries: vec![entry(ledger, id)], purpose: 0 });
        store.handle(for_each_ledger(add)).unwrap();
    }
    store.close().unwrap();
    let forged = (0..input.below(5)).filter(|_| damage(&disk, &mut input)).count() > 0;
    // A disk on which nothing is left is a new bookie's.
    let Ok(Some(_)) = Identity::load(&disk) else { return };
    let Some(store) = within(16 << 20, || open(&disk)) else { return };
    for round in 0..3 {
        let read = |_| Operation::Read(Read { first: 0, last: u64::MAX, max_bytes: u32::MAX, fence: false });
        for (ledger, reply) in (0..).zip(store.handle(for_each_ledger(read)).unwrap()) {
            assert!(reply.entries.iter().all(|found| *found == entry(ledger, found.id)));
            let is_served = |id| reply.entries.iter().any(|found| found.id == id);
            assert!(forged || (0..ENTRIES.min(reply.absent_below)).all(is_served), "{reply:?}");
        }
        store.scrub(drop).unwrap();
        store.tidy(Duration::from_secs(round), |_| true).unwrap();
    }
});
