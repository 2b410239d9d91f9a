//! Formats a disk, or finds out what it holds after a stop of any kind.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use geminga_journal::{Disk, Writer, replay};

use super::draft::Draft;
use super::index::{Index, Locations};
use super::log_file::{LogFile, Scan, file_name, parse_name};
use super::manifest::{Identity, Manifest};
use super::marks::{Marks, steps, sums};
use super::policy::Usage;
use super::space::Space;
use super::state::{Activity, Sealed, State};
use super::{Options, Stats};
use crate::Error;

impl State {
    pub fn open(
        disk: Arc<dyn Disk>,
        index: Arc<dyn Index>,
        identity: Identity,
        options: &Options,
        newest_ledger: u64,
    ) -> Result<Self, Error> {
        let manifest = Manifest::load(&*disk)?;
        let formatted = Identity::find(&*disk, manifest.as_ref())?;
        match formatted {
            Some(found) if found.cluster != identity.cluster => {
                return Err(Error::OtherCluster { disk: found.cluster, metastore: identity.cluster });
            }
            Some(found) if found != identity => {
                return Err(Error::Invalid(format!("this disk is bookie {}, not {}", found.bookie, identity.bookie)));
            }
            _ => {}
        }
        let mut listed: BTreeSet<u64> = disk.list()?.iter().filter_map(|name| parse_name(name)).collect();
        let (manifest, mut loss) = match manifest {
            Some(manifest) => match mismatch(&*disk, &manifest, &listed)? {
                None => (manifest, None),
                loss => (from_listing(&*disk, manifest, &listed)?, loss),
            },
            None => {
                let loss = formatted.map(|_| "the manifest is missing or damaged".to_owned());
                (from_listing(&*disk, Manifest::default(), &listed)?, loss)
            }
        };
        let new_log = |number, size| LogFile::new(disk.clone(), identity.log_id(number), size);
        let mut sealed = BTreeMap::new();
        for (number, size) in sums(manifest.sealed).zip(manifest.sealed_sizes) {
            listed.remove(&number);
            let log = new_log(number, size);
            if disk.open(&log.name())?.size()? < size {
                log.note_damage(None);
            }
            sealed.insert(number, Sealed { log, usage: Usage::new(Duration::ZERO) });
        }

        let (log, mut scan) = (new_log(manifest.active, 0), Scan::default());
        let replayed = if listed.remove(&manifest.active) {
            let file = disk.open(&log.name())?;
            Some((replay(&*file, log.id, 0, |found| scan.visit(&log, found))?, file))
        } else {
            None
        };
        if scan.lost {
            loss = Some(format!("{} has lost records", log.name()));
        }

        // Nothing has been changed up to here. What is still listed was left by a roll or a compaction.
        listed.iter().try_for_each(|&number| disk.remove(&file_name(number)))?;
        let used = sealed.values().map(|file| file.log.size()).sum();
        let mut space = Space::new(disk.clone(), options.max_disk_bytes, options.file_bytes, used)?;
        if scan.lost {
            store_limbo(&*disk, &mut space, newest_ledger)?;
        }
        let mut marks = manifest.marks.map(Marks::from).unwrap_or_default();
        scan.fences.iter().for_each(|&ledger| marks.fence(ledger));
        scan.tables.retain(|&ledger, _| !marks.is_deleted(ledger));
        // A number that the index still knows is not used again, since a crash could undo its removal from there.
        let index = Locations(index);
        let indexed = index.files().unwrap_or_default().last().map_or(0, |number| number.saturating_add(1));
        let mut next_number = manifest.next_number.max(indexed);
        let active = match replayed {
            Some((end, file)) if end.offset > 0 => {
                Draft::resume(log.clone(), Writer::resume(file, log.id, end)?, scan.tables)
            }
            Some(_) => Draft::create(log, space.step_bytes())?,
            None => {
                let number = next_number.next_multiple_of(2);
                next_number = number + 1;
                Draft::create(new_log(number, 0), space.step_bytes())?
            }
        };
        let live_bytes = active.tables.values().map(|table| table.stored_bytes()).sum();
        let mut state = Self {
            arrivals: marks.ledgers().chain(active.tables.keys().copied()).collect(),
            held: active.tables.keys().copied().collect(),
            disk,
            identity,
            marks,
            space,
            active,
            activity: Activity { live_bytes, ..Activity::default() },
            sealed,
            retired: Vec::new(),
            unreadable: BTreeMap::new(),
            next_number,
            scrub_from: manifest.scrub_from,
            unsaved: false,
            index,
            surveyed_below: 0,
            known: HashMap::new(),
            cached_parts: 0,
            tables: Arc::default(),
            surplus: BTreeSet::new(),
            newest_ledger,
            now: Duration::ZERO,
            totals: Stats::default(),
            failure: None,
        };
        loss.iter().for_each(|loss| state.enter_limbo(loss));
        if formatted.is_none() || loss.is_some() {
            state.save()?;
            if state.unsaved {
                return Err(Error::Full);
            }
        }
        state.keep_identity()?;
        state.reconcile_index()?;
        if state.active.writer.end() > 0 {
            state.roll()?;
        }
        state.measure()?;
        Ok(state)
    }

    pub fn keep_identity(&mut self) -> Result<(), Error> {
        match self.identity.keep(&*self.disk) {
            Err(Error::Full) => Ok(()),
            kept => kept,
        }
    }
}

/// Comes before the torn tail is cut off, since that may be the only proof that the damage was not a torn write too.
fn store_limbo(disk: &dyn Disk, space: &mut Space, newest_ledger: u64) -> Result<(), Error> {
    let Some(mut manifest) = Manifest::load(disk)? else { return Ok(()) };
    let mut marks = manifest.marks.take().map(Marks::from).unwrap_or_default();
    marks.enter_limbo(newest_ledger);
    manifest.marks = Some(marks.stored());
    match manifest.store(disk) {
        Err(Error::Full) => {
            space.ran_out();
            manifest.store(disk)
        }
        stored => stored,
    }
}

/// Why the directory is not what the manifest describes, if it is not.
fn mismatch(disk: &dyn Disk, manifest: &Manifest, listed: &BTreeSet<u64>) -> Result<Option<String>, Error> {
    if let Some(number) = sums(manifest.sealed.clone()).chain([manifest.active]).find(|n| !listed.contains(n)) {
        return Ok(Some(format!("{} is missing", file_name(number))));
    }
    // Adds go to a new file only after the manifest names it.
    for &number in listed.iter().filter(|&&number| number > manifest.active && number.is_multiple_of(2)) {
        if disk.open(&file_name(number))?.size()? > 0 {
            return Ok(Some(format!("the manifest is older than {}", file_name(number))));
        }
    }
    Ok(None)
}

/// A manifest in which every file that has data is sealed, and the active one does not exist.
fn from_listing(disk: &dyn Disk, stale: Manifest, listed: &BTreeSet<u64>) -> Result<Manifest, Error> {
    let mut sizes = BTreeMap::new();
    for &number in listed {
        sizes.insert(number, disk.open(&file_name(number))?.size()?);
    }
    sizes.retain(|_, size| *size > 0);
    let next_number = listed.last().map_or(0, |number| number + 1).max(stale.next_number);
    Ok(Manifest {
        active: next_number,
        sealed: steps(sizes.keys()),
        sealed_sizes: sizes.into_values().collect(),
        next_number,
        ..stale
    })
}
