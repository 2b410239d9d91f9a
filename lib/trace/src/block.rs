//! What one entry of a trace log holds.

use bytes::Bytes;
use prost::Message;

use crate::runs::Base;
use crate::{Event, Holder, Id, Kind, Run};

/// A block that cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Damaged;

/// A producer, a consumer or a subscription. What does not apply is empty.
#[derive(Clone, PartialEq, Eq, Message)]
pub struct Actor {
    #[prost(string, tag = "1")]
    pub subscription: String,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub address: String,
    #[prost(string, tag = "4")]
    pub role: String,
}

/// One position of an ensemble. It is empty if that is vacant.
#[derive(Clone, PartialEq, Eq, Message)]
pub struct Seat {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub zone: String,
}

/// The bookies of a segment, from one entry on.
#[derive(Clone, PartialEq, Eq, Message)]
pub struct Placement {
    #[prost(uint64, tag = "1")]
    pub segment: u64,
    #[prost(uint64, tag = "2")]
    pub first_entry: u64,
    #[prost(uint32, tag = "3")]
    pub write_quorum: u32,
    #[prost(message, repeated, tag = "4")]
    pub ensemble: Vec<Seat>,
}

impl Placement {
    fn holders(&self, entry: u64) -> Vec<Holder> {
        let first = entry.checked_rem(self.ensemble.len() as u64).unwrap_or(0) as usize;
        let copies = self.ensemble.len().min(self.write_quorum as usize);
        let seats = self.ensemble.iter().cycle().skip(first).take(copies).filter(|seat| !seat.id.is_empty());
        seats.cloned().map(|Seat { id, name, zone }| Holder { id, name, zone }).collect()
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Block {
    /// How many blocks, from this one back, `reached` speaks for.
    #[prost(uint64, tag = "1")]
    pub(crate) reach: u64,
    /// A cover of the messages that those blocks say anything about.
    #[prost(uint64, repeated, tag = "2")]
    pub(crate) reached: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    pub(crate) actors: Vec<Actor>,
    #[prost(bytes = "bytes", tag = "4")]
    pub(crate) runs: Bytes,
    #[prost(message, repeated, tag = "5")]
    pub(crate) placements: Vec<Placement>,
    /// Events that were dropped since the block before, and a cover of their messages.
    #[prost(uint64, tag = "6")]
    pub(crate) dropped: u64,
    #[prost(uint64, repeated, tag = "7")]
    pub(crate) dropped_of: Vec<u64>,
}

impl Block {
    pub fn parse(stored: Bytes) -> Result<Self, Damaged> {
        Self::decode(stored).map_err(|_| Damaged)
    }

    /// The runs that include a message, in order.
    pub(crate) fn runs_of(&self, id: Id) -> Result<Vec<Run>, Damaged> {
        let (mut input, mut base, mut runs) = (&self.runs[..], Base::default(), Vec::new());
        while !input.is_empty() {
            runs.extend(base.read(&mut input)?.filter(|run| (run.first..=run.last()).contains(&id)));
        }
        Ok(runs)
    }

    /// What a run says of one of its messages, the later event first.
    pub(crate) fn events(&self, run: &Run, id: Id) -> Result<Vec<Event>, Damaged> {
        let actor = self.actors.get(run.actor as usize).ok_or(Damaged)?;
        let given = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        let (plain, name) = (Event::new(run.kind, run.time_ms), given(&actor.name));
        let by_actor = Event { address: given(&actor.address), role: given(&actor.role), ..plain.clone() };
        if run.kind != Kind::Stored {
            let remaining = (run.kind == Kind::PartlyAcknowledged).then_some(run.detail);
            return Ok(vec![Event { subscription: given(&actor.subscription), consumer: name, remaining, ..by_actor }]);
        }
        let placement = self.placements.iter().rfind(|it| it.segment == id.segment && it.first_entry <= id.entry);
        let bookies = placement.map(|placement| placement.holders(id.entry)).unwrap_or_default();
        let time = run.time_ms.saturating_sub(run.detail / 1000);
        Ok(vec![
            Event { duration_ms: Some(run.detail as f64 / 1000.0), bookies, ..plain },
            Event { kind: Kind::Produced, time, producer: name, ..by_actor },
        ])
    }
}
