//! Log files and small files under any damage: what is returned was written, and nothing that was vouched for goes
//! missing without a report.
#![no_main]

use geminga_fuzz::{Input, within};
use geminga_journal::{Batch, Disk, File, Found, LogId, SECTOR_BYTES, SimDisk, SmallFile, Writer, read_batch, replay};

const ID: LogId = LogId { salt: 7, number: 1 };
const NOTE: SmallFile = SmallFile { magic: *b"FUZZ", version: 1 };

fn damage(file: &dyn File, input: &mut Input) {
    for _ in 0..input.below(4) {
        let size = file.size().unwrap();
        let sector = |input: &mut Input| input.below(size.div_ceil(SECTOR_BYTES) as usize) as u64 * SECTOR_BYTES;
        let at = sector(input);
        match input.below(3) {
            0 => file.write_at(at + u64::from(input.byte()), input.part()),
            1 => file.write_at(at, &file.read_at(sector(input), SECTOR_BYTES as usize).unwrap()),
            _ => file.truncate(input.below(size as usize) as u64),
        }
        .unwrap();
    }
}

fn check_log(disk: &SimDisk, input: &mut Input) {
    let (mut writer, mut written) = (Writer::create(disk, "log", ID).unwrap(), Vec::new());
    for _ in 0..input.below(6) {
        let mut batch = Batch::new();
        let records = Vec::from_iter((0..input.below(3)).map(|_| input.part().repeat(1 + input.below(40))));
        records.iter().for_each(|record| _ = batch.push(&[record]));
        written.push((writer.append(&mut batch).unwrap(), records));
        writer.sync().unwrap();
    }
    let (file, known_synced) = (writer.file().clone(), *input.pick(&[0, writer.end()]));
    damage(&*file, input);
    let (mut found, mut damaged) = (Vec::new(), Vec::new());
    let visit = |it| match it {
        Found::Batch(records) => found.push(Vec::from_iter(records.map(|(_, record)| record.to_vec()))),
        Found::Damage { range, suspect } => damaged.push((range, suspect.count())),
    };
    let end = within(8 * writer.end() as usize + (64 << 10), || replay(&*file, ID, known_synced, visit)).unwrap();
    assert!(end.offset >= known_synced);
    let is_kept = |offset: &u64| *offset < end.offset && !damaged.iter().any(|(range, _)| range.contains(offset));
    assert_eq!(found, Vec::from_iter(written.iter().filter(|(offset, _)| is_kept(offset)).map(|it| it.1.clone())));
    for (offset, records) in &written {
        let read = read_batch(&*file, ID, *offset).map(|it| Vec::from_iter(it.map(|(_, record)| record.to_vec())));
        assert!(read.map_or(!is_kept(offset), |read| read == *records));
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (mut input, disk) = (Input(data), SimDisk::new(0));
    check_log(&disk, &mut input);
    let contents = input.part();
    NOTE.store(&disk, "note", contents).unwrap();
    damage(&*disk.open("note").unwrap(), &mut input);
    if let Ok(loaded) = within(8192, || NOTE.load(&disk, "note")) {
        assert_eq!(loaded, Some((1, contents.to_vec().into())));
    }
});
