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
    let behind_by = u64::from(next.wrapping_sub(sequence.first) & SEQUENCE_MASK);
    if behind_by == 0 {
        None
    } else if let Some(same) = known.recent.iter().find(|it| (it.first, it.records) == (sequence.first, records)) {
        Some(Verdict { kind: Kind::Repeated.into(), offset: same.offset })
    } else if (records.into()..=known.records.min((SEQUENCE_MASK / 2).into())).contains(&behind_by) {
        // A producer that has resumed may still owe batches from before the first that was taken.
        refuse(Kind::Old)
    } else {
        refuse(Kind::OutOfOrder)
    }
}

pub(super) fn remember(known: Option<Producer>, epoch: u32, stored: Stored, stored_ms: u64) -> Producer {
    let Producer { mut recent, records, .. } = known.filter(|known| known.epoch == epoch).unwrap_or_default();
    recent.drain(..recent.len().saturating_sub(RECENT_BATCHES - 1));
    recent.push(stored);
    Producer { epoch, recent, stored_ms, records: records.saturating_add(stored.records.into()) }
}
