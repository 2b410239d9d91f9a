//! Reads one log file, checks what it reads, and remembers what was damaged.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use bytes::Bytes;
use geminga_journal::{Disk, File, Found, LogId, SECTOR_BYTES, read_batch, verify};
use geminga_rpc::bookie::Entry;
use parking_lot::Mutex;
use prost::Message;

use super::record::{Kind, Record, Slot};
use super::table::{Directory, Extent, Table, adjacent};

/// The most that one read fetches, unless one entry is larger.
const MAX_RUN_BYTES: u64 = 2 << 20;
/// The numbers of files are below this, so arithmetic on them cannot overflow.
pub const FILE_NUMBER_LIMIT: u64 = 1 << 62;

/// A file is not unlinked while a read holds one of these.
pub struct LogFile {
    pub disk: Arc<dyn Disk>,
    pub id: LogId,
    size: AtomicU64,
    /// The writer's handle. A sealed file is opened for each read, so that descriptors do not grow with the data.
    handle: Mutex<Option<Arc<dyn File>>>,
    suspect: AtomicBool,
    /// The offsets of entries that could not be read.
    damaged: Mutex<BTreeSet<u64>>,
    /// The result of reading every record, once the file's own index has proved unusable.
    rescued: Mutex<Option<Arc<Scan>>>,
    /// The device has failed a read, which unlike a wrong checksum may pass.
    read_failed: AtomicBool,
}

/// The number in a log file's name.
pub fn parse_name(name: &str) -> Option<u64> {
    let number = u64::from_str_radix(name.strip_suffix(".log")?, 16).ok()?;
    (name == file_name(number) && number < FILE_NUMBER_LIMIT).then_some(number)
}

pub fn file_name(number: u64) -> String {
    format!("{number:016x}.log")
}

impl LogFile {
    pub fn new(disk: Arc<dyn Disk>, id: LogId, size: u64) -> Arc<Self> {
        let (handle, suspect, damaged, rescued, read_failed) = Default::default();
        Arc::new(Self { disk, id, size: size.into(), handle, suspect, damaged, rescued, read_failed })
    }

    pub fn name(&self) -> String {
        file_name(self.id.number)
    }

    pub fn size(&self) -> u64 {
        self.size.load(Ordering::Relaxed)
    }

    pub fn set_size(&self, size: u64) {
        self.size.store(size, Ordering::Relaxed);
    }

    pub fn read_through(&self, handle: Option<Arc<dyn File>>) {
        *self.handle.lock() = handle;
    }

    /// Whether damage has been seen. Compaction then saves what is intact.
    pub fn is_suspect(&self) -> bool {
        self.suspect.load(Ordering::Relaxed)
    }

    /// Whether a read has failed since this was last asked. If so, what was concluded from it is forgotten.
    pub fn take_read_failure(&self) -> bool {
        let failed = self.read_failed.swap(false, Ordering::Relaxed);
        if failed {
            *self.rescued.lock() = None;
        }
        failed
    }

    pub fn is_damaged(&self, slot: &Slot) -> bool {
        self.is_suspect() && self.damaged.lock().contains(&slot.offset)
    }

    pub fn note_damage(&self, entry_offset: Option<u64>) {
        self.damaged.lock().extend(entry_offset);
        if !self.suspect.swap(true, Ordering::Relaxed) {
            tracing::error!(
                "{} is damaged or missing; what is intact in it will be moved. Check the disk",
                self.name()
            );
        }
    }

    /// A file that is gone opens, and all of it reads as damaged. Any other error says nothing about the data.
    pub fn open(&self) -> io::Result<Opened<'_>> {
        let handle = self.handle.lock().clone();
        match handle.map_or_else(|| self.disk.open(&self.name()), Ok) {
            Ok(file) => Ok(Opened { log: self, file: Some(file) }),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(Opened { log: self, file: None }),
            Err(cause) => Err(cause),
        }
    }
}

pub struct Opened<'a> {
    log: &'a LogFile,
    file: Option<Arc<dyn File>>,
}

impl Opened<'_> {
    /// Gives `found` each slot's entry, or `None` if it is damaged. Neighbours are fetched together.
    pub fn entries(&self, ledger: u64, slots: &[Slot], mut found: impl FnMut(Option<Entry>)) {
        // The device gets every run at once, and is spared reading ahead into other ledgers' entries.
        if let Some(file) = &self.file {
            runs(slots).for_each(|(offset, length, _)| file.prefetch(offset, length));
        }
        for (offset, length, run) in runs(slots) {
            let bytes = self.read(offset, length);
            // An entry must not keep alive a buffer that is mostly other ledgers' data.
            let sparse = 2 * run.iter().map(Slot::stored_bytes).sum::<u64>() < bytes.len() as u64;
            for slot in run {
                let parse = |bytes| Record::parse(self.log.id, slot.offset, bytes)?.intact(Kind::Entry, ledger);
                let entry = bytes
                    .get((slot.offset - offset) as usize..(slot.end() - offset) as usize)
                    .and_then(|part| parse(if sparse { Bytes::copy_from_slice(part) } else { bytes.slice_ref(part) }))
                    .or_else(|| parse(self.read(slot.offset, slot.length.into())))
                    .filter(|entry| entry.id == slot.id);
                if entry.is_none() {
                    self.log.note_damage(Some(slot.offset));
                }
                found(entry);
            }
        }
    }

    /// After damage to both the table and the records, it has fewer slots than the extent has entries.
    pub fn table(&self, extent: &Extent) -> Table {
        self.payload(Kind::Table, extent.ledger, extent.table_offset, extent.table_length.into())
            .and_then(|bytes| Table::decode(&bytes, extent.confirmed))
            .unwrap_or_else(|| self.rescue().tables.get(&extent.ledger).cloned().unwrap_or_default())
    }

    /// The extents of a sealed file, and whether records were lost of which nothing is known.
    pub fn directory(&self) -> (Vec<Extent>, bool) {
        let stored = || {
            let last_sector = self.log.size().checked_sub(SECTOR_BYTES)?;
            let (offset, bytes) = read_batch(self.file.as_deref()?, self.log.id, last_sector).ok()?.next()?;
            let trailer = Record::parse(self.log.id, offset, bytes)?.intact(Kind::Trailer, 0)?;
            Directory::decode(self.payload(Kind::Directory, 0, trailer.id, trailer.confirmed)?).ok()
        };
        if let Some(directory) = stored() {
            return (directory.extents, false);
        }
        let scan = self.rescue();
        (scan.tables.iter().map(|(&ledger, table)| table.extent(ledger, self.log.id.number, None)).collect(), scan.lost)
    }

    /// Reads the whole file from the device and notes any damage. `pace` is told of each stretch that has been read.
    pub fn scrub(&self, mut pace: impl FnMut(u64)) {
        let mut scan = Scan::default();
        self.walk(|found| match found {
            Found::Batch(records) => pace(SECTOR_BYTES.max(records.map(|(_, bytes)| bytes.len() as u64).sum())),
            damage => scan.visit(self.log, damage),
        });
        if let Some(file) = &self.file {
            file.forget_cached(0, self.log.size());
        }
    }

    fn rescue(&self) -> Arc<Scan> {
        self.log.note_damage(None);
        let mut rescued = self.log.rescued.lock();
        let scan = rescued.get_or_insert_with(|| {
            let mut scan = Scan::default();
            scan.lost |= !self.walk(|found| scan.visit(self.log, found));
            Arc::new(scan)
        });
        scan.clone()
    }

    /// Returns whether it reached the end.
    fn walk(&self, visit: impl FnMut(Found)) -> bool {
        let whole = self.file.as_deref().is_some_and(|file| verify(file, self.log.id, self.log.size(), visit).is_ok());
        if !whole {
            self.log.note_damage(None);
        }
        whole
    }

    fn payload(&self, kind: Kind, ledger: u64, offset: u64, length: u64) -> Option<Bytes> {
        Some(Record::parse(self.log.id, offset, self.read(offset, length))?.intact(kind, ledger)?.body)
    }

    /// Short after an error, which the checksums then catch.
    fn read(&self, offset: u64, length: u64) -> Bytes {
        let length = length.min(self.log.size()) as usize;
        let failed = |_: &io::Error| self.log.read_failed.store(true, Ordering::Relaxed);
        self.file
            .as_ref()
            .and_then(|file| file.read_at(offset, length).inspect_err(failed).ok())
            .unwrap_or_default()
            .into()
    }
}

/// The offset, length and slots of each stretch that one read fetches.
fn runs(mut slots: &[Slot]) -> impl Iterator<Item = (u64, u64, &[Slot])> {
    std::iter::from_fn(move || {
        let offset = slots.first()?.offset;
        let joins = |pair: &&[Slot]| adjacent(&pair[0], &pair[1]) && pair[1].end() - offset <= MAX_RUN_BYTES;
        let run;
        (run, slots) = slots.split_at(1 + slots.windows(2).take_while(joins).count());
        Some((offset, run.last()?.end() - offset, run))
    })
}

/// What reading every record of a file finds.
#[derive(Default)]
pub struct Scan {
    pub tables: BTreeMap<u64, Table>,
    pub fences: BTreeSet<u64>,
    /// Some records are gone, and they may have been any ledger's entries or fence.
    pub lost: bool,
}

impl Scan {
    pub fn visit(&mut self, log: &LogFile, found: Found) {
        let (mut records, trusted) = match found {
            Found::Batch(records) => (records, true),
            Found::Damage { suspect, .. } => (suspect, false),
        };
        for (offset, bytes) in &mut records {
            let length = bytes.len() as u32;
            match Record::parse(log.id, offset, bytes) {
                Some(Record { kind: Kind::Entry, ledger, entry }) => {
                    if !trusted && !entry.is_intact(ledger) {
                        log.note_damage(Some(offset));
                    }
                    let slot = Slot { id: entry.id, offset, length };
                    self.tables.entry(ledger).or_default().insert(slot, entry.confirmed);
                }
                Some(Record { kind: Kind::Fence, ledger, .. }) => drop(self.fences.insert(ledger)),
                Some(_) => {}
                None => self.lost = true,
            }
        }
        self.lost |= !records.is_spent();
        if !trusted {
            log.note_damage(None);
        }
    }
}
