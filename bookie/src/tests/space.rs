//! Compaction, and disks that fill.

use super::*;
use crate::Answer;

const SMALL_DISK_BYTES: u64 = 2 << 20;

/// Writes ledgers 1 to 4 in turns until an add is refused. Returns how many entries ledger 1 has.
fn fill(rig: &Rig) -> u64 {
    let mut turns = (0..).flat_map(|turn| (1..=4).map(move |ledger| (ledger, 4 * turn)));
    let (ledger, first) =
        turns.find(|&(ledger, first)| rig.status(add(ledger, first..first + 4)) != Status::Ok).unwrap();
    assert_eq!(rig.status(add(5, [0])), Status::ReadOnly);
    assert!(rig.store.stats().read_only);
    if ledger == 1 { first } else { first + 4 }
}

#[test]
fn a_full_disk_serves_recovery_and_frees_itself() {
    for by_setting in [true, false] {
        let disk = SimDisk::new(0);
        disk.set_capacity(if by_setting { u64::MAX } else { SMALL_DISK_BYTES });
        let mut rig =
            Rig::on(disk, Options { max_disk_bytes: by_setting.then_some(SMALL_DISK_BYTES), file_bytes: None });
        let entries = fill(&rig);
        assert!((SMALL_DISK_BYTES * 3 / 4..SMALL_DISK_BYTES).contains(&rig.disk.used_bytes()));
        assert_eq!(rig.status(add_as(Purpose::Copy, 6, [0])), Status::ReadOnly);
        rig.ok(fence(1));
        rig.ok(add_as(Purpose::Recovery, 1, [entries]));
        rig.power_cut();
        (2..=4).for_each(|ledger| rig.collect(ledger));
        rig.tidy_after(0);
        rig.ok(add(5, [0]));
        rig.assert_whole(1, entries + 1);
    }
}

#[test]
fn a_full_disk_takes_adds_again_only_for_half_a_file_of_room_and_ends_up_full_for_good() {
    let mut rig = Rig::on(SimDisk::new(0), Options { max_disk_bytes: Some(SMALL_DISK_BYTES), file_bytes: None });
    let (mut next, mut reprieves) = (0, 0);
    loop {
        // One entry to a batch leaves files mostly padding, which only compaction gives back.
        next = (next..).find(|&id| rig.status(add(1, [id])) != Status::Ok).unwrap();
        rig.tidy_after(0);
        let stats = rig.store.stats();
        if stats.read_only {
            break;
        }
        assert!(stats.available_bytes >= SMALL_DISK_BYTES / 16 / 2, "{stats:?}");
        reprieves += 1;
    }
    assert!(reprieves > 0);
    for seconds in [0, 1, 60, 600] {
        rig.tidy_after(seconds);
        rig.assert_whole(1, next);
        assert_eq!(rig.status(add(1, [next])), Status::ReadOnly, "after {seconds} s");
    }
}

#[test]
fn when_something_else_fills_the_filesystem_the_reserve_keeps_fences_and_deletion_working() {
    let mut rig = Rig::new();
    rig.interleave(&[1], 0..40);
    rig.disk.set_capacity(rig.disk.used_bytes());
    let replies = rig.store.handle(vec![add(2, 0..8), fence(3), add_as(Purpose::Recovery, 3, [0])]).unwrap();
    assert_eq!(replies.iter().map(Reply::status).collect::<Vec<_>>(), [Status::ReadOnly, Status::Ok, Status::Ok]);

    rig.disk.set_capacity(rig.disk.used_bytes());
    let unfenced = (10..20).find(|&ledger| rig.status(fence(ledger)) == Status::Unknown).unwrap();
    let before = rig.disk.used_bytes();
    rig.collect(1);
    (0..2).for_each(|_| rig.tidy_after(0));
    assert!(rig.disk.used_bytes() < before / 2);

    rig.disk.set_capacity(1 << 30);
    rig.tidy_after(0);
    rig.ok(add(unfenced, [0]));
    rig.power_cut();
    assert_eq!((rig.status(add(1, [40])), rig.status(add(3, [1]))), (Status::Fenced, Status::Fenced));
    rig.assert_whole(2, 0);
    rig.assert_whole(3, 1);
}

#[test]
fn a_bookie_starts_and_reads_on_a_filesystem_with_no_byte_left() {
    let mut rig = Rig::new();
    rig.interleave(&[1], 0..20);
    rig.disk.set_capacity(0);
    rig.power_cut();
    rig.tidy_after(1000);
    rig.assert_whole(1, 20);
    assert_eq!(rig.status(add(1, [20])), Status::ReadOnly);
}

#[test]
fn deleting_every_ledger_returns_the_disk_to_its_baseline_without_copying() {
    let mut rig = Rig::new();
    rig.interleave(&[1, 2, 3], 0..50);
    for ledger in 1..=3 {
        rig.collect(ledger);
        rig.tidy_after(1);
    }
    let stats = rig.store.stats();
    assert_eq!((rig.log_bytes(), stats.compacted_bytes, stats.deleted_ledgers, stats.entries), (0, 0, 3, 0));
}

#[test]
fn sparse_files_are_compacted_once_they_have_settled() {
    let mut rig = Rig::new();
    rig.interleave(&[1, 2, 3], 0..100);
    rig.collect(2);
    rig.collect(3);
    rig.tidy_after(1);
    let before = rig.log_bytes();
    (0..2).for_each(|_| rig.tidy_after(60));
    assert!(rig.log_bytes() < before / 3);
    rig.lose_index();
    rig.assert_whole(1, 100);
}

#[test]
fn an_interleaved_file_is_sorted_by_ledger_once() {
    let mut rig = Rig::on(SimDisk::new(0), Options::default());
    rig.interleave(&Vec::from_iter(1..=30), 0..8);
    rig.power_cut();
    let spread = |rig: &Rig| rig.find(7, 7)[0].1 - rig.find(7, 0)[0].1;
    rig.tidy_after(100);
    assert!(spread(&rig) > 200_000);
    rig.tidy_after(600);
    assert!(spread(&rig) < 8000);
    let sorted = rig.logs();
    rig.tidy_after(1000);
    assert_eq!(rig.logs(), sorted);
    rig.assert_whole(7, 8);
}

#[test]
fn a_read_that_was_planned_before_a_compaction_still_finds_its_file() {
    let mut rig = Rig::new();
    rig.interleave(&[1], 0..40);
    let mut answers = Vec::<Answer>::new();
    rig.store.process(vec![((), read(1, 0, 9))], |(), answer| answers.push(answer)).unwrap();
    rig.tidy_after(100);
    assert_eq!(rig.find(1, 0).len(), 2);
    assert_eq!(ids(1, &answers.remove(0).into_reply()).len(), 10);
    rig.tidy_after(0);
    assert_eq!(rig.find(1, 0).len(), 1);
}

#[test]
fn a_ledger_that_is_deleted_while_it_is_being_copied_stays_deleted() {
    let mut rig = Rig::new();
    rig.interleave(&[1], 0..40);
    rig.tidy_after(0);
    let collect = |_| {
        rig.collect(1);
        true
    };
    assert!(rig.store.tidy(Duration::from_secs(100), collect).unwrap());
    rig.tidy_after(100);
    assert_eq!((rig.contents(1).0.len(), rig.log_bytes()), (0, 0));
}

#[test]
fn a_start_reads_no_sealed_file() {
    let mut rig = Rig::new();
    rig.interleave(&[1], 0..100);
    rig.store.close().unwrap();
    rig.disk.crash();
    // Reading any of them would now put the bookie in limbo.
    rig.logs().iter().for_each(|name| rig.disk.open(name).unwrap().truncate(0).unwrap());
    rig.reopen().unwrap();
    rig.ok(add(1, [100]));
}
