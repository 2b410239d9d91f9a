//! Gathers events into a block.

use std::collections::BTreeMap;

use prost::Message;

use crate::runs::Base;
use crate::{Actor, Block, Cover, Id, Placement, Run};

/// A block should be sealed at this size.
const FULL_BYTES: usize = 128 << 10;
/// Beyond this, events are dropped.
const MAX_BYTES: usize = 1 << 20;
/// The actor of events that are dropped, for whom there was no room.
const NOBODY: u32 = u32::MAX;

#[derive(Debug, Default)]
pub struct Recorder {
    actors: Vec<Actor>,
    actor_bytes: usize,
    places: BTreeMap<u64, u32>,
    /// The latest run, which may yet grow.
    open: Option<Run>,
    runs: Vec<u8>,
    base: Base,
    cover: Cover,
    events: u64,
    placements: Vec<Placement>,
    dropped: u64,
    dropped_of: Cover,
    /// Of `dropped`, those that this recorder had no room for.
    overflowed: u64,
}

/// A block that takes no more events.
#[derive(Debug)]
pub struct Sealed {
    pub(crate) block: Block,
    /// Of every message that it says anything about.
    pub cover: Cover,
    pub events: u64,
    /// Events that did not fit into it.
    pub overflowed: u64,
}

impl Recorder {
    pub fn size_bytes(&self) -> usize {
        self.runs.len() + self.actor_bytes
    }

    pub fn is_full(&self) -> bool {
        self.size_bytes() >= FULL_BYTES
    }

    /// Whether it may have anything to say about a message.
    pub fn concerns(&self, id: Id) -> bool {
        let is_open = self.open.is_some_and(|run| (run.first..=run.last()).contains(&id));
        is_open || self.cover.contains(id) || self.dropped_of.contains(id)
    }

    /// The dropped events that no block has told of yet, if some may be this message's.
    pub fn dropped_about(&self, id: Id) -> u64 {
        if self.dropped_of.contains(id) { self.dropped } else { 0 }
    }

    /// The number by which runs name an actor. `key` tells it from every other.
    #[inline]
    pub fn actor(&mut self, key: u64, describe: impl FnOnce() -> Actor) -> u32 {
        if let Some(&place) = self.places.get(&key) {
            return place;
        }
        if self.size_bytes() >= MAX_BYTES {
            return NOBODY;
        }
        let (actor, place) = (describe(), self.actors.len() as u32);
        self.actor_bytes += actor.encoded_len() + size_of::<Actor>();
        self.actors.push(actor);
        self.places.insert(key, place);
        place
    }

    #[inline]
    pub fn note(&mut self, run: Run) {
        match &mut self.open {
            Some(open) if open.continues_with(&run) => open.entries += run.entries,
            _ => self.begin(Some(run)),
        }
    }

    /// Says where the entries that are noted as stored from now on have gone.
    #[inline]
    pub fn place(&mut self, placement: &Placement) {
        if self.placements.last() != Some(placement) {
            self.placements.push(placement.clone());
        }
    }

    /// Counts the events of a block that will not be stored.
    pub fn lose(&mut self, sealed: &Sealed) {
        self.dropped += sealed.events + sealed.block.dropped;
        self.dropped_of.absorb(&sealed.cover);
    }

    pub fn seal(mut self) -> Sealed {
        self.begin(None);
        let Self { actors, runs, mut cover, events, placements, dropped, dropped_of, overflowed, .. } = self;
        cover.absorb(&dropped_of);
        let (runs, dropped_of) = (runs.into_boxed_slice().into(), dropped_of.to_numbers());
        let block = Block { actors, runs, placements, dropped, dropped_of, ..Block::default() };
        Sealed { block, cover, events, overflowed }
    }

    fn begin(&mut self, next: Option<Run>) {
        let Some(run) = std::mem::replace(&mut self.open, next) else { return };
        if self.size_bytes() >= MAX_BYTES {
            (self.dropped, self.overflowed) = (self.dropped + run.entries, self.overflowed + run.entries);
            return self.dropped_of.insert(run.first..=run.last());
        }
        self.base.write(&run, &mut self.runs);
        self.cover.insert(run.first..=run.last());
        self.events += run.entries;
    }
}
