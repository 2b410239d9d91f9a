//! Runs: the same thing done to consecutive messages, by one actor, in one millisecond.
//!
//! Each is seven varints: its kind, its actor, the differences of its time, segment and first entry from those of the
//! run before it, its length, and a detail.

use prost::encoding::{decode_varint, encode_varint};

use crate::{Damaged, Id, Kind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub kind: Kind,
    /// From [`crate::Recorder::actor`].
    pub actor: u32,
    pub time_ms: u64,
    pub first: Id,
    /// At least 1, all in one segment.
    pub entries: u64,
    /// Microseconds for `Stored`, and messages left for `PartlyAcknowledged`.
    pub detail: u64,
}

impl Run {
    pub(crate) fn last(&self) -> Id {
        Id { entry: self.first.entry.saturating_add(self.entries.saturating_sub(1)), ..self.first }
    }

    pub(crate) fn continues_with(&self, next: &Self) -> bool {
        let first = Id { entry: self.first.entry + self.entries, ..self.first };
        *next == Self { first, entries: next.entries, ..*self }
    }
}

/// The time, segment and entry of the run before.
#[derive(Debug, Default)]
pub(crate) struct Base([u64; 3]);

impl Base {
    pub fn write(&mut self, run: &Run, out: &mut Vec<u8>) {
        encode_varint(run.kind as u64, out);
        encode_varint(run.actor.into(), out);
        for (base, value) in self.0.iter_mut().zip([run.time_ms, run.first.segment, run.first.entry]) {
            let difference = value.wrapping_sub(std::mem::replace(base, value)) as i64;
            encode_varint(((difference << 1) ^ (difference >> 63)) as u64, out);
        }
        encode_varint(run.entries, out);
        encode_varint(run.detail, out);
    }

    /// None for a kind that only a newer release knows.
    pub fn read(&mut self, input: &mut &[u8]) -> Result<Option<Run>, Damaged> {
        let mut next = || decode_varint(input).map_err(|_| Damaged);
        let (kind, actor) = (Kind::from_number(next()?), u32::try_from(next()?).map_err(|_| Damaged)?);
        for base in &mut self.0 {
            let zigzag = next()?;
            *base = base.wrapping_add((zigzag >> 1) ^ (zigzag & 1).wrapping_neg());
        }
        let ([time_ms, segment, entry], entries, detail) = (self.0, next()?, next()?);
        Ok(kind.map(|kind| Run { kind, actor, time_ms, first: Id { segment, entry }, entries, detail }))
    }
}
