//! The records' way: read by a broker of the source, wherever they are stored, and appended by one of the target.

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use geminga_ledger::Pace;
use geminga_stream::batch::{self, Builder};
use geminga_stream::{Error as StreamError, Fetched, LogId, Reader, Receipt, Streams};
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};

use super::Stretch;
use crate::Error;
use crate::transfer::STALL_PATIENCE;

/// What a process may have read, or be reading, and not yet have stored. A single batch may be larger than its share.
pub const COPY_BYTES: usize = 64 << 20;
const PIECE_BYTES: usize = 4 << 20;
const CONCURRENT_STRETCHES: usize = 8;
const MAX_RECEIPTS: usize = 1024;

/// Whole batches, which begin exactly where they were asked to. There are none if that offset has been deleted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Piece {
    pub records: Bytes,
    pub end: u64,
    pub stored_ms: u64,
}

pub async fn read_piece(reader: &Reader, log: LogId, from: u64) -> Result<Piece, Error> {
    match reader.read(log, from, PIECE_BYTES).await {
        Err(StreamError::NotFound | StreamError::OutOfRange { .. }) => Ok(Piece::default()),
        fetched => Ok(cut(fetched?, from)?),
    }
}

/// Records may have been deleted up to the middle of a batch, and a file does not give the batches that were sent.
pub(super) fn cut(fetched: Fetched, from: u64) -> Result<Piece, StreamError> {
    let Fetched { records, first, end, stored_ms, .. } = fetched;
    let batches = if first < from { batch::split(records.clone(), first)? } else { Vec::new() };
    let Some(batch) = batches.first() else { return Ok(Piece { records, end, stored_ms }) };
    let (unpacked, mut rest) = (batch.unpack()?, Builder::default());
    for record in unpacked.records() {
        Some(record?).filter(|record| record.offset >= from).iter().for_each(|record| rest.push(record));
    }
    Ok(Piece { records: rest.into_bytes(), end: batch.end(), stored_ms })
}

/// Appends what `read` gives, without waiting for one piece to be stored before it reads the next. Every batch's
/// checksum is verified. `room` is the process's [`COPY_BYTES`].
pub async fn copy_stretches<F: Future<Output = Result<Piece, Error>> + Send>(
    streams: &Streams,
    stretches: Vec<Stretch>,
    read: impl Fn(LogId, u64) -> F + Sync,
    room: &Semaphore,
    pace: &impl Pace,
) -> Result<(), Error> {
    let (queue, mut receipts) = mpsc::channel::<(Receipt, Option<SemaphorePermit<'_>>)>(MAX_RECEIPTS);
    let queueing = async {
        let (queue, read) = (queue, &read);
        let copy = |Stretch { log, mut from, to }| {
            let queue = &queue;
            async move {
                while from < to {
                    let share = room.acquire_many(PIECE_BYTES as u32).await.ok();
                    let Piece { records, end, stored_ms } = read(log, from).await?;
                    if end <= from {
                        break;
                    }
                    let bytes = records.len();
                    let share = share.and_then(|mut share| share.split(bytes.min(PIECE_BYTES)));
                    _ = queue.send((streams.import(log, from, stored_ms, records).await?, share)).await;
                    pace.admit(bytes).await;
                    from = end;
                }
                Ok::<(), Error>(())
            }
        };
        stream::iter(stretches).map(copy).buffer_unordered(CONCURRENT_STRETCHES).try_collect::<()>().await
    };
    let confirming = async {
        while let Some((receipt, _share)) = receipts.recv().await {
            let stalled =
                |_| Error::Retry(format!("the target's object store has taken nothing for {STALL_PATIENCE:?}"));
            tokio::time::timeout(STALL_PATIENCE, receipt).await.map_err(stalled)??;
        }
        Ok(())
    };
    tokio::try_join!(queueing, confirming).map(drop)
}
