//! Reads a task's records from the WAL, with few requests.

use std::collections::HashMap;

use bytes::BytesMut;
use futures::{StreamExt, TryStreamExt};
use geminga_lake::table::Part;
use geminga_stream::batch;
use geminga_stream::{LogId, MAX_FLUSH_BYTES, MAX_IMPORT_BYTES, Place, Span};

use super::convert::Fetched;
use super::{Job, STEP_TIMEOUT, within};
use crate::Error;

const READS_IN_FLIGHT: usize = 8;
const SPANS_PER_LOOKUP: u32 = 1024;
/// An object is fetched whole if the task has more spans in it than this, or three quarters of it.
const MAX_PARTIAL_READS: usize = 4;
/// A ledger's entries are read together, with those between them, if they are no further apart than this,
const MAX_GAP_ENTRIES: u64 = 8;
/// until the task has this much in them, or they are this many.
const STRETCH_BYTES: u64 = 128 << 10;
const STRETCH_ENTRIES: usize = 64;
/// No object or entry holds more.
const MAX_SPAN_BYTES: u64 = (MAX_FLUSH_BYTES + MAX_IMPORT_BYTES) as u64;

/// What a task has in one object or entry.
struct Share {
    place: Place,
    /// With their partitions.
    spans: Vec<(u32, Span)>,
    bytes: u64,
}

impl Job<'_> {
    pub(super) async fn fetch(&self) -> Result<Fetched, Error> {
        let lookups = futures::stream::iter(self.task.parts.clone()).map(|part| self.spans(part));
        let spans: Vec<_> = lookups.buffered(READS_IN_FLIGHT).try_collect().await?;
        let stretches = stretches(spans.into_iter().flatten());
        // The records are copied into one block, which is cheap to fault in, and keeps no other topic's in memory.
        let size = |shares: &Vec<Share>| shares.iter().map(|share| share.bytes as usize).sum::<usize>();
        let mut block = BytesMut::with_capacity(stretches.iter().map(size).sum());
        let reads = futures::stream::iter(stretches).map(|shares| {
            let rest = block.split_off(size(&shares));
            self.read_stretch(shares, std::mem::replace(&mut block, rest))
        });
        let read: Vec<Fetched> = reads.buffer_unordered(READS_IN_FLIGHT).try_collect().await?;
        Ok(read.into_iter().flatten().collect())
    }

    async fn spans(&self, Part { partition, start, end, .. }: Part) -> Result<Vec<(u32, Span)>, Error> {
        let (log, mut next, mut spans) = (LogId { topic: self.task.topic, partition }, start, Vec::new());
        while next < end {
            let located = self.shared.streams.index().locate(log, next, SPANS_PER_LOOKUP).await?;
            if let Some(span) = located.spans.iter().find(|span| span.start < end && span.bytes > MAX_SPAN_BYTES) {
                return Err(Error::Failed(format!("{log:?} has a span of {} bytes at {}", span.bytes, span.start)));
            }
            next = located.spans.last().ok_or(Error::Superseded)?.end;
            spans.extend(located.spans.into_iter().filter(|span| span.end <= end).map(|span| (partition, span)));
        }
        Ok(spans)
    }

    async fn read_stretch(&self, shares: Vec<Share>, mut room: BytesMut) -> Result<Fetched, Error> {
        let (last, mut fetched) = (shares[shares.len() - 1].place.clone(), Fetched::new());
        for share in shares {
            let read = async {
                // The fault may be another entry's. If not, the read itself will say.
                _ = self.shared.streams.wal().read_ahead(&share.place, &last).await;
                self.read(share, &mut room).await
            };
            fetched.extend(within(STEP_TIMEOUT, "reading the WAL", read).await?);
        }
        Ok(fetched)
    }

    async fn read(&self, Share { place, spans, bytes }: Share, room: &mut BytesMut) -> Result<Fetched, Error> {
        let wal = self.shared.streams.wal();
        let is_most = matches!(place, Place::Object(object) if bytes >= object.bytes - object.bytes / 4);
        let (in_part, mut fetched) = (!is_most && spans.len() <= MAX_PARTIAL_READS, Fetched::new());
        for (partition, span) in spans {
            let batches = if in_part { wal.read_part(&span).await? } else { wal.read_whole(&span).await? };
            batches.iter().for_each(|batch| batch.write_to(room));
            fetched.insert((partition, span.end), batch::split(room.split().freeze(), span.start)?);
        }
        Ok(fetched)
    }
}

/// Each is an object, or entries that are close together. They come oldest first, as the tasks of other topics read
/// them, so that the cache serves more than one.
fn stretches(spans: impl Iterator<Item = (u32, Span)>) -> Vec<Vec<Share>> {
    let mut places = HashMap::<Place, Vec<(u32, Span)>>::new();
    spans.for_each(|(partition, span)| places.entry(span.place.clone()).or_default().push((partition, span)));
    let share = |(place, spans): (Place, Vec<(u32, Span)>)| {
        let bytes = spans.iter().map(|(_, span)| span.bytes).sum();
        Share { place, spans, bytes }
    };
    let entry =
        |share: &Share| if let Place::Entry(ledger, entry) = share.place { Some((ledger, entry)) } else { None };
    let mut shares: Vec<Share> = places.into_iter().map(share).collect();
    shares.sort_by_key(entry);
    let (mut stretches, mut bytes) = (Vec::<Vec<Share>>::new(), 0);
    for share in shares {
        let is_near = stretches.last().and_then(|open| entry(open.last()?)).zip(entry(&share));
        let is_near = is_near.is_some_and(|(last, next)| last.0 == next.0 && next.1 - last.1 <= MAX_GAP_ENTRIES);
        bytes += share.bytes;
        match stretches.last_mut().filter(|open| is_near && bytes <= STRETCH_BYTES && open.len() < STRETCH_ENTRIES) {
            Some(open) => open.push(share),
            None => {
                bytes = share.bytes;
                stretches.push(vec![share]);
            }
        }
    }
    stretches.sort_by_key(|shares| shares[0].spans[0].1.stored_ms);
    stretches
}
