//! Damage is never mistaken for absence, and costs as little as possible.

use std::io;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering};

use geminga_journal::{Fault, SECTOR_BYTES, SmallFile};

use super::*;
use crate::IndexKey;

/// From a payload back into its record's ledger id.
const HEAD: i64 = -30;

/// Old ledgers are fenced and not vouched for; new ones work; and that lasts.
#[track_caller]
fn assert_limbo(rig: &mut Rig) {
    for round in 0..2 {
        assert_eq!(rig.status(read(NEWEST, 0, 0)), Status::Unknown);
        assert_eq!(rig.status(add(NEWEST, [0])), Status::Fenced);
        rig.ok(add(NEWEST + 1, [round]));
        rig.assert_whole(NEWEST + 1, round + 1);
        rig.tidy_after(0);
        rig.power_cut();
    }
}

#[test]
fn a_torn_last_batch_leaves_its_ledger_recoverable() {
    let mut rig = Rig::new();
    rig.interleave(&[1], 0..3);
    let (name, offset) = rig.find(1, 2).remove(0);
    rig.disk.open(&name).unwrap().truncate(offset + 10).unwrap();
    rig.reopen().unwrap();
    rig.assert_whole(1, 2);
    rig.ok(add(1, [2]));
}

#[test]
fn rot_in_the_last_batch_of_an_idle_bookie_is_not_taken_for_a_torn_write() {
    let mut rig = Rig::new();
    rig.ok(add(1, [0]));
    (0..2).for_each(|_| rig.tidy_after(1));
    let settled = rig.bytes_of(&rig.logs()[0]);
    (0..2).for_each(|_| rig.tidy_after(1));
    assert_eq!(rig.bytes_of(&rig.logs()[0]), settled);
    rig.rot(1, 0, 50);
    rig.power_cut();
    assert_eq!(rig.status(read(1, 0, 0)), Status::Unknown);
}

#[test]
fn a_rotten_payload_found_in_replay_costs_that_entry_alone() {
    let mut rig = Rig::new();
    rig.interleave(&[1, 2], 0..3);
    rig.rot(1, 1, 50);
    for _ in 0..3 {
        rig.lose_index();
        assert_eq!((rig.contents(1), rig.listed(1)), ((vec![0, 2], 1), vec![0, 2]));
        assert_eq!((rig.status(read(1, 1, 1)), rig.ask(read(1, 2, 9)).absent_below), (Status::Unknown, 10));
        rig.assert_whole(2, 3);
        rig.tidy_after(0);
    }
    rig.ok(add(2, [3]));
}

#[test]
fn a_record_that_replay_cannot_name_may_have_been_any_ledgers_fence() {
    let mut rig = Rig::new();
    rig.interleave(&[1, 2], 0..3);
    rig.rot(1, 1, HEAD);
    rig.power_cut();
    assert_limbo(&mut rig);
    assert_eq!((rig.contents(1), rig.contents(2)), ((vec![0, 2], 1), (vec![0, 1, 2], 3)));
}

#[test]
fn a_directory_that_has_lost_any_file_starts_and_never_says_absent() {
    for lost in 0..4 {
        let mut rig = Rig::new();
        rig.interleave(&[1], 0..40);
        rig.disk.remove(rig.logs().get(lost).map_or("manifest", |name| name)).unwrap();
        rig.reopen().unwrap();
        assert_limbo(&mut rig);
        let (held, absent_below) = rig.contents(1);
        assert_eq!(held.len(), [24, 24, 32, 40][lost]);
        assert!((0..absent_below).all(|id| held.contains(&id)));
    }
}

#[test]
fn an_old_manifest_deletes_none_of_the_newer_files() {
    let mut rig = Rig::new();
    let old = rig.bytes_of("manifest");
    rig.interleave(&[1], 0..40);
    rig.disk.create("manifest").unwrap().write_at(0, &old).unwrap();
    rig.reopen().unwrap();
    assert_limbo(&mut rig);
    assert_eq!(rig.contents(1).0.len(), 40);
}

#[test]
fn a_manifest_with_impossible_numbers_counts_as_damaged() {
    // The active file, a sealed one, its size, and the next number.
    for field in 2..=5 {
        let (mut rig, kind) = (Rig::new(), SmallFile { magic: *b"GMBM", version: 1 });
        rig.interleave(&[1], 0..40);
        let mut contents = kind.load(&rig.disk, "manifest").unwrap().unwrap().1.to_vec();
        prost::encoding::uint64::encode(field, &u64::MAX, &mut contents);
        kind.store(&rig.disk, "manifest", &contents).unwrap();
        rig.reopen().unwrap();
        assert_limbo(&mut rig);
        assert_eq!(rig.contents(1).0.len(), 40);
    }
}

#[test]
fn a_rotten_identity_or_manifest_is_mended_and_both_together_are_refused() {
    let mut rig = Rig::new();
    rig.ok(add(1, [0]));
    rig.disk.flip_bit("identity", 12);
    rig.power_cut();
    rig.disk.flip_bit("manifest", 12);
    rig.scrub();
    rig.tidy_after(0);
    rig.power_cut();
    rig.assert_whole(1, 1);
    rig.disk.flip_bit("identity", 12);
    rig.disk.flip_bit("manifest", 12);
    assert!(matches!(rig.reopen(), Err(Error::NoIdentity)));
}

#[test]
fn the_scrub_finds_rot_that_nobody_has_read_and_a_copy_heals_it_for_good() {
    for (id, distance) in [(3, 50), (3, HEAD), (38, 50), (38, HEAD)] {
        let mut rig = Rig::new();
        rig.interleave(&[1], 0..40);
        rig.rot(1, id, distance);
        rig.scrub();
        rig.tidy_after(0);
        rig.lose_index();
        assert_eq!(rig.listed(1), Vec::from_iter((0..40).filter(|&other| other != id)));
        assert_eq!(rig.status(read(1, id, id)), Status::Unknown);
        rig.ok(add_as(Purpose::Copy, 1, 0..40));
        rig.lose_index();
        rig.assert_whole(1, 40);
        assert_eq!(rig.listed(1).len(), 40);
    }
}

#[test]
fn a_copy_heals_rot_before_any_compaction() {
    let mut rig = Rig::new();
    rig.interleave(&[1], 0..20);
    [3, 19].into_iter().for_each(|id| rig.rot(1, id, 50));
    rig.scrub();
    assert_eq!(rig.listed(1).len(), 18);
    rig.ok(add_as(Purpose::Copy, 1, [3, 19]));
    for _ in 0..2 {
        rig.assert_whole(1, 20);
        assert_eq!(rig.listed(1).len(), 20);
        rig.power_cut();
    }
}

#[test]
fn rot_in_a_sealed_files_own_index_loses_nothing() {
    for part in ["table", "directory"] {
        let mut rig = Rig::new();
        rig.interleave(&[1], 0..20);
        let name = rig.logs().remove(0);
        let bytes = rig.bytes_of(&name);
        let trailer = bytes.len() as u64 - SECTOR_BYTES;
        let directory_end = bytes[..trailer as usize].iter().rposition(|&byte| byte != 0).unwrap() as u64;
        let offset = if part == "table" { trailer - SECTOR_BYTES + 80 } else { directory_end };
        rig.disk.flip_bit(&name, offset);
        rig.lose_index();
        rig.assert_whole(1, 20);
        rig.tidy_after(0);
        assert!(!rig.logs().contains(&name), "{part}");
        rig.lose_index();
        rig.assert_whole(1, 20);
    }
}

#[test]
fn a_file_that_is_cut_or_removed_under_a_running_bookie_leaves_its_entries_unknown() {
    for remove in [false, true] {
        let mut rig = Rig::new();
        rig.interleave(&[1], 0..20);
        let name = rig.logs().remove(0);
        match remove {
            true => rig.disk.remove(&name).unwrap(),
            false => rig.disk.open(&name).unwrap().truncate(2 * SECTOR_BYTES).unwrap(),
        }
        for _ in 0..2 {
            assert_eq!((rig.status(read(1, 5, 6)), rig.ask(read(1, 16, 99)).absent_below), (Status::Unknown, 100));
            assert_eq!(rig.listed(1).len(), if remove { 4 } else { 6 });
            rig.tidy_after(0);
            rig.power_cut();
        }
    }
}

#[test]
fn a_read_error_that_passes_loses_nothing() {
    let mut rig = Rig::new();
    rig.interleave(&[1], 0..3);
    (0..2).for_each(|_| rig.disk.fail_next(Fault::Read));
    assert_eq!(rig.status(read(1, 0, 0)), Status::Unknown);
    rig.tidy_after(0);
    rig.assert_whole(1, 3);
    assert_eq!(rig.listed(1), [0, 1, 2]);
}

#[test]
fn read_errors_that_outlast_a_compaction_lose_nothing() {
    let mut rig = Rig::new();
    rig.interleave(&[1], 0..3);
    rig.power_cut();
    rig.tidy_after(0);
    (0..12).for_each(|_| rig.disk.fail_next(Fault::Read));
    assert_eq!(rig.status(read(1, 0, 0)), Status::Unknown);
    (0..10).for_each(|_| rig.tidy_after(61));
    rig.assert_whole(1, 3);
}

#[test]
fn a_sealed_file_that_was_cut_short_while_the_bookie_was_down_is_not_listed_as_whole() {
    let mut rig = Rig::new();
    rig.interleave(&[1], 0..3);
    rig.power_cut();
    let (name, offset) = rig.find(1, 2).remove(0);
    rig.disk.open(&name).unwrap().truncate(offset).unwrap();
    rig.reopen().unwrap();
    assert_eq!(rig.listed(1), [0, 1]);
}

#[derive(Default)]
struct Fragile {
    index: MemoryIndex,
    broken: AtomicBool,
}

impl Fragile {
    fn working(&self) -> io::Result<&MemoryIndex> {
        if self.broken.load(Ordering::Relaxed) { Err(io::Error::other("broken")) } else { Ok(&self.index) }
    }
}

impl Index for Fragile {
    fn scan(&self, keys: RangeInclusive<IndexKey>, limit: usize) -> io::Result<Vec<(IndexKey, Vec<u8>)>> {
        self.working()?.scan(keys, limit)
    }

    fn write(&self, changes: Vec<(IndexKey, Option<Vec<u8>>)>) -> io::Result<()> {
        self.working()?.write(changes)
    }

    fn abandon(&self) {}
}

#[test]
fn an_index_that_fails_is_replaced_while_serving_and_mended_at_the_next_start() {
    let (mut rig, index) = (Rig::new(), Arc::new(Fragile::default()));
    rig.index = index.clone();
    rig.power_cut();
    rig.interleave(&[1, 2, 3], 0..40);
    rig.tidy_after(0);
    index.broken.store(true, Ordering::Relaxed);
    rig.interleave(&[1, 2, 3], 40..60);
    rig.collect(2);
    rig.collect(3);
    rig.tidy_after(0);
    rig.tidy_after(100);
    rig.assert_whole(1, 60);
    index.broken.store(false, Ordering::Relaxed);
    rig.power_cut();
    rig.tidy_after(0);
    rig.assert_whole(1, 60);
    assert_eq!((rig.store.stats().ledgers, rig.store.stats().entries), (1, 60));
}
