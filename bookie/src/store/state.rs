//! Everything that the store's lock guards, and the changes to its set of files.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use geminga_journal::Disk;

use super::Stats;
use super::catalog::Known;
use super::draft::Draft;
use super::index::Locations;
use super::log_file::LogFile;
use super::manifest::{Identity, Manifest};
use super::marks::{Marks, steps};
use super::policy::Usage;
use super::space::Space;
use super::table::Extent;
use super::view::TableCache;
use crate::Error;

pub struct State {
    pub disk: Arc<dyn Disk>,
    pub identity: Identity,
    pub marks: Marks,
    pub space: Space,
    pub active: Draft,
    pub activity: Activity,
    pub sealed: BTreeMap<u64, Sealed>,
    /// Files that are no longer part of the store, and wait to be unlinked.
    pub retired: Vec<Retired>,
    /// For each file that compaction has failed to read: how often, and when it may try again.
    pub unreadable: BTreeMap<u64, (u32, Duration)>,
    pub next_number: u64,
    pub scrub_from: u64,
    /// The manifest lacks a change, because the disk was full.
    pub unsaved: bool,

    pub index: Locations,
    /// The extents of the ledgers below this are counted in each file's usage.
    pub surveyed_below: u64,
    pub known: HashMap<u64, Known>,
    /// About how many parts `known` holds.
    pub cached_parts: usize,
    pub tables: Arc<TableCache>,

    /// The ledgers that have entries here, as far as the survey has come.
    pub held: BTreeSet<u64>,
    /// The ledgers that the collector has not been told of.
    pub arrivals: BTreeSet<u64>,
    /// The ledgers that the collector may drop, since repair has not touched them since it asked.
    pub surplus: BTreeSet<u64>,
    /// No ledger above this has had anything stored here.
    pub newest_ledger: u64,

    /// The time of the last call of `tidy`.
    pub now: Duration,
    pub totals: Stats,
    pub failure: Option<String>,
}

/// What housekeeping knows of the active file.
#[derive(Default)]
pub struct Activity {
    pub live_bytes: u64,
    /// When a ledger in it was last deleted.
    pub shrunk_at: Option<Duration>,
    /// Its end, and since when that has been the same.
    pub seen: (u64, Duration),
    /// Its end after the last empty batch.
    pub witnessed: u64,
}

pub struct Sealed {
    pub log: Arc<LogFile>,
    pub usage: Usage,
}

pub struct Retired {
    pub log: Arc<LogFile>,
    /// Nothing in it had to be copied.
    pub empty: bool,
}

impl State {
    /// A file for adds has an even number, and one made by compaction an odd one.
    pub fn new_log(&mut self, for_adds: bool) -> Arc<LogFile> {
        let number = self.next_number.next_multiple_of(2) + u64::from(!for_adds);
        self.next_number = number + 1;
        LogFile::new(self.disk.clone(), self.identity.log_id(number), 0)
    }

    /// Seals the active file and starts another. On a full disk the active file stays.
    pub fn roll(&mut self) -> Result<(), Error> {
        let next = self.new_log(true);
        let (next, extents) = match self.store_roll(next.clone()) {
            Err(Error::Full) => {
                let _ = self.disk.remove(&next.name());
                self.space.ran_out();
                return Ok(());
            }
            stored => stored?,
        };
        let log = std::mem::replace(&mut self.active, next).log;
        log.read_through(None);
        self.activity = Activity::default();
        self.add_extents(&log, &extents)?;
        self.measure()
    }

    /// The part of a roll that writes. Returns the next active file, and the extents of this one.
    fn store_roll(&mut self, next: Arc<LogFile>) -> Result<(Draft, Vec<Extent>), Error> {
        let next = Draft::create(next, self.space.step_bytes())?;
        let extents = self.active.seal()?;
        let number = self.active.log.id.number;
        self.sealed.insert(number, Sealed { log: self.active.log.clone(), usage: Usage::new(self.now) });
        self.store_manifest(next.log.id.number).inspect_err(|_| drop(self.sealed.remove(&number)))?;
        Ok((next, extents))
    }

    /// Brings the manifest up to date. If the disk is too full for that, `unsaved` stays set.
    pub fn save(&mut self) -> Result<(), Error> {
        self.unsaved = true;
        for _ in 0..2 {
            match self.store_manifest(self.active.log.id.number) {
                Err(Error::Full) => self.space.ran_out(),
                stored => return stored,
            }
        }
        Ok(())
    }

    pub fn store_manifest(&mut self, active: u64) -> Result<(), Error> {
        let manifest = Manifest {
            identity: Some(self.identity.stored()),
            active,
            sealed: steps(self.sealed.keys()),
            sealed_sizes: self.sealed.values().map(|file| file.log.size()).collect(),
            next_number: self.next_number,
            marks: Some(self.marks.stored()),
            scrub_from: self.scrub_from,
        };
        manifest.store(&*self.disk)?;
        self.unsaved = false;
        Ok(())
    }

    pub fn measure(&mut self) -> Result<(), Error> {
        let logs = self.sealed.values().map(|file| &file.log).chain(self.retired.iter().map(|file| &file.log));
        self.space.measure(logs.map(|log| log.size()).sum(), self.active.writer.occupied_bytes())
    }

    /// Records are gone, and nothing says whose they were.
    pub fn enter_limbo(&mut self, cause: &str) {
        tracing::error!(
            "{cause}. Every ledger up to {} is now fenced here, and this bookie will not vouch that it lacks an entry \
             of one; newer ledgers are not affected. Check the disk",
            self.newest_ledger
        );
        self.marks.enter_limbo(self.newest_ledger);
    }

    pub fn stats(&self) -> Stats {
        let recent: usize = self.active.tables.values().map(|table| table.slots.len()).sum();
        let active_bytes = self.active.writer.occupied_bytes();
        Stats {
            read_only: self.space.read_only,
            available_bytes: self.space.available_bytes(active_bytes).saturating_sub(self.space.reserve_bytes()),
            ledgers: self.held.len() as u64,
            entries: recent as u64 + self.sealed.values().map(|file| file.usage.entries).sum::<u64>(),
            ..self.totals
        }
    }
}
