//! Reads a log by offset or by time, from wherever its records are now.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;

use crate::batch::{Batch, MAX_BATCHES};
use crate::{Bounds, Error, Index, Located, LogId, Place, Span, Wal};

/// A read looks up a few spans, and more only if those are small.
const FIRST_SPANS: u32 = 16;
const MAX_SPANS: u32 = 256;
const SPANS_IN_FLIGHT: usize = 8;
/// The index is read again if its data was moved meanwhile.
const MAX_ATTEMPTS: usize = 3;
const SCAN_BYTES: usize = 1 << 20;

/// Reads compacted data.
#[async_trait]
pub trait Archive: Send + Sync {
    /// Consecutive batches of a span in a file: the one that holds `from`, and more until they reach `max_bytes`.
    /// A file that is not there is [`Error::Gone`].
    async fn read(&self, log: LogId, span: &Span, from: u64, max_bytes: usize) -> Result<Vec<Batch>, Error>;

    /// An offset of the span before which no record has this timestamp or a higher one.
    async fn skip_to_time(&self, _log: LogId, span: &Span, _time_ms: i64) -> Result<u64, Error> {
        Ok(span.start)
    }
}

#[derive(Clone, Debug)]
pub struct Fetched {
    pub bounds: Bounds,
    /// Whole batches, as a consumer is sent them.
    pub records: Bytes,
    /// They hold the offsets `first..end`. The first batch may begin before the offset that was asked for.
    pub first: u64,
    pub end: u64,
    /// When the last of them was stored.
    pub stored_ms: u64,
}

impl Fetched {
    pub(crate) fn nothing(bounds: Bounds, at: u64) -> Self {
        Self { bounds, records: Bytes::new(), first: at, end: at, stored_ms: 0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    pub offset: u64,
    pub time_ms: i64,
}

#[derive(Clone)]
pub struct Reader {
    pub index: Index,
    pub wal: Wal,
    pub archive: Arc<dyn Archive>,
}

impl Reader {
    /// The batch that holds `from`, whatever its size, and the next ones within `max_bytes` and [`MAX_BATCHES`].
    /// At the log's end there are none.
    pub async fn read(&self, log: LogId, from: u64, max_bytes: usize) -> Result<Fetched, Error> {
        let mut result = self.read_once(log, from, max_bytes).await;
        for _ in 1..MAX_ATTEMPTS {
            if let Err(Error::Gone(_)) = result {
                result = self.read_once(log, from, max_bytes).await;
            }
        }
        result
    }

    /// The first record with this timestamp or a higher one.
    pub async fn offset_at_time(&self, log: LogId, time_ms: i64) -> Result<Option<Found>, Error> {
        let (bounds, Some(first)) = self.index.search(log, |span| span.reached_time_ms >= time_ms).await? else {
            return Ok(None);
        };
        // The record that reached the time may have been deleted, so a later span may be the one.
        let mut from = first.start.max(bounds.start);
        while from < bounds.end {
            for span in self.spans_from(log, &mut from).await? {
                if span.max_time_ms >= time_ms
                    && let Some(found) = self.scan(log, &span, from, time_ms).await?
                {
                    return Ok(Some(found));
                }
                from = span.end;
            }
        }
        Ok(None)
    }

    /// The first record with the highest timestamp. In a span that has been deleted in part, it may miss that.
    pub async fn latest_time(&self, log: LogId) -> Result<Option<Found>, Error> {
        let bounds = self.index.bounds(log).await?;
        if let Some(found) = self.offset_at_time(log, bounds.reached_time_ms).await? {
            return Ok(Some(found));
        }
        let (mut from, mut highest) = (bounds.start, i64::MIN);
        while from < bounds.end {
            for span in self.spans_from(log, &mut from).await? {
                highest = if span.start < from { highest } else { highest.max(span.max_time_ms) };
                from = span.end;
            }
        }
        self.offset_at_time(log, highest).await
    }

    /// Moves `from` past what has been deleted meanwhile.
    async fn spans_from(&self, log: LogId, from: &mut u64) -> Result<Vec<Span>, Error> {
        match self.index.locate(log, *from, MAX_SPANS).await {
            Err(Error::OutOfRange { start, .. }) if start > *from => {
                *from = start;
                Ok(Vec::new())
            }
            located => Ok(located?.spans),
        }
    }

    async fn scan(&self, log: LogId, span: &Span, mut from: u64, time_ms: i64) -> Result<Option<Found>, Error> {
        if let Place::File(_) = span.place {
            from = from.max(self.archive.skip_to_time(log, span, time_ms).await?);
        }
        while from < span.end {
            for batch in self.batches(log, span, from, SCAN_BYTES).await? {
                for record in batch.unpack()?.records() {
                    let record = record?;
                    if record.offset >= from && record.time_ms >= time_ms {
                        return Ok(Some(Found { offset: record.offset, time_ms: record.time_ms }));
                    }
                }
                from = batch.end();
            }
        }
        Ok(None)
    }

    async fn read_once(&self, log: LogId, from: u64, max_bytes: usize) -> Result<Fetched, Error> {
        let mut located = self.index.locate(log, from, FIRST_SPANS).await?;
        let bytes: usize = located.spans.iter().map(|span| bytes_from(span, from)).sum();
        if located.spans.len() == FIRST_SPANS as usize && bytes < max_bytes / 2 {
            located = self.index.locate(log, from, MAX_SPANS).await?;
        }
        self.read_spans(log, located, from, max_bytes).await
    }

    /// Reads as many of these spans as fit.
    pub(crate) async fn read_spans(
        &self,
        log: LogId,
        Located { bounds, mut spans }: Located,
        from: u64,
        max_bytes: usize,
    ) -> Result<Fetched, Error> {
        let mut taken = 0;
        spans.retain(|span| {
            let fits = taken < max_bytes.max(1);
            taken += bytes_from(span, from);
            fits
        });
        let (mut fetched, mut count) = (Fetched::nothing(bounds, from), 0);
        let mut out = Vec::with_capacity(taken.min(max_bytes));
        // A file's records may be far larger than they were sent, so files are read one at a time.
        let in_flight = if from < bounds.compacted { 1 } else { SPANS_IN_FLIGHT };
        let read = |span: Span| async move { (self.batches(log, &span, from.max(span.start), max_bytes).await, span) };
        let mut reads = futures::stream::iter(spans).map(read).buffered(in_flight);
        'spans: while let Some((batches, span)) = reads.next().await {
            let batches = if out.is_empty() { batches? } else { batches.unwrap_or_default() };
            for batch in batches {
                if out.is_empty() {
                    fetched.first = batch.base;
                } else if out.len() + batch.size() > max_bytes || count == MAX_BATCHES || batch.base != fetched.end {
                    break 'spans;
                }
                batch.write_to(&mut out);
                (fetched.end, fetched.stored_ms, count) = (batch.end(), span.stored_ms, count + 1);
            }
            if fetched.end < span.end {
                break;
            }
        }
        // Its holder counts only its length against a budget.
        if out.len() < out.capacity() / 2 {
            out.shrink_to_fit();
        }
        Ok(Fetched { records: out.into(), ..fetched })
    }

    /// At least the one that holds `from`.
    async fn batches(&self, log: LogId, span: &Span, from: u64, max_bytes: usize) -> Result<Vec<Batch>, Error> {
        let mut batches = match span.place {
            Place::File(_) => self.archive.read(log, span, from, max_bytes).await?,
            _ => self.wal.read(span).await?,
        };
        batches.retain(|batch| batch.end() > from);
        match batches.first() {
            Some(first) if first.base <= from => Ok(batches),
            _ => Err(Error::Corrupt(format!("{:?} lacks the offset {from} of {log:?}", span.place))),
        }
    }
}

/// About how much of a span lies at or after an offset.
fn bytes_from(span: &Span, offset: u64) -> usize {
    span.total_bytes.saturating_sub(span.bytes_before(offset)) as usize
}
