//! Finding one message's events, from the newest block back.

use std::collections::BTreeMap;

use crate::cover::covers;
use crate::{Block, Damaged, Event, Id, Kind, Trace};

const MAX_EVENTS: usize = 10_000;
const MAX_BLOCKS: usize = 2048;

#[derive(Debug)]
pub struct Search {
    id: Id,
    since_ms: u64,
    /// The newest first.
    events: Vec<Event>,
    dropped: u64,
    blocks: usize,
    is_truncated: bool,
}

impl Search {
    /// Events from before `since_ms` are left out.
    pub fn new(id: Id, since_ms: u64) -> Self {
        Self { id, since_ms, events: Vec::new(), dropped: 0, blocks: 0, is_truncated: false }
    }

    /// Takes a block, and says how many blocks before it the next one to take is; none if the search is over.
    pub fn take(&mut self, block: &Block) -> Result<Option<u64>, Damaged> {
        let mut step = block.reach.max(1);
        if covers(&block.reached, self.id) {
            step = 1;
            if covers(&block.dropped_of, self.id) {
                self.dropped = self.dropped.saturating_add(block.dropped);
            }
            for run in block.runs_of(self.id)?.iter().rev() {
                self.is_truncated = self.events.len() >= MAX_EVENTS;
                if run.time_ms >= self.since_ms && !self.is_truncated {
                    self.events.extend(block.events(run, self.id)?);
                }
                if run.kind == Kind::Stored {
                    return Ok(None);
                }
            }
        }
        self.blocks += 1;
        self.is_truncated |= self.blocks >= MAX_BLOCKS;
        Ok((!self.is_truncated).then_some(step))
    }

    /// Ends the search early.
    pub fn give_up(&mut self) {
        self.is_truncated = true;
    }

    pub fn finish(self) -> Trace {
        let (mut events, mut deliveries) = (self.events, BTreeMap::new());
        events.reverse();
        for event in events.iter_mut().filter(|event| event.kind == Kind::Delivered) {
            event.attempt = Some(*deliveries.entry(event.subscription.clone()).and_modify(|it| *it += 1).or_insert(1));
        }
        Trace { dropped: self.dropped, is_truncated: self.is_truncated, events, ..Trace::default() }
    }
}
