//! Whether an idempotent producer's batch is its next.

use crate::logs::{Kind, Producer, Sequence, Stored, Verdict};

/// As many as a client may have in flight.
const RECENT_BATCHES: usize = 5;
const SEQUENCE_MASK: u32 = i32::MAX as u32;

/// Why the batch is not to be stored, if it is not. `may_be_forgotten` matters only without `known`.
pub(super) fn objection(
    known: Option<&Producer>,
    sequence: &Sequence,
    records: u32,
    may_be_forgotten: bool,
) -> Option<Verdict> {
    let refuse = |kind: Kind| Some(Verdict { kind: kind.into(), offset: 0 });
    let (known, last) = match known.and_then(|known| Some((known, known.recent.last()?))) {
        Some((known, _)) if sequence.epoch < known.epoch => return refuse(Kind::Fenced),
        Some((known, last)) if sequence.epoch == known.epoch => (known, last),
        None if may_be_forgotten || sequence.may_resume => return None,
        // Its first batch may still be on its way through another broker.
        _ => return if sequence.first == 0 { None } else { refuse(Kind::OutOfOrder) },
    };
    let next = last.first.wrapping_add(last.records);
    let ahead_by = |number: u32| number.wrapping_sub(next) & SEQUENCE_MASK;
    if ahead_by(sequence.first) == 0 {
        None
    } else if let Some(same) = known.recent.iter().find(|it| (it.first, it.records) == (sequence.first, records)) {
        Some(Verdict { kind: Kind::Repeated.into(), offset: same.offset })
    } else if ahead_by(sequence.first.wrapping_add(records - 1)) > SEQUENCE_MASK / 2 {
        refuse(Kind::Old)
    } else {
        refuse(Kind::OutOfOrder)
    }
}

pub(super) fn remember(known: Option<Producer>, epoch: u32, stored: Stored, stored_ms: u64) -> Producer {
    let mut recent = known.filter(|known| known.epoch == epoch).map(|known| known.recent).unwrap_or_default();
    recent.drain(..recent.len().saturating_sub(RECENT_BATCHES - 1));
    recent.push(stored);
    Producer { epoch, recent, stored_ms }
}
