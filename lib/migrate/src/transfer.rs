//! Copies one closed ledger into a new one of another cluster, and reads that back to compare checksums.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use crc_fast::{CrcAlgorithm, Digest};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use geminga_ledger::{Closed, Event, Ledgers, Pace, Unpaced, Writer};
use geminga_model::LedgerId;

use crate::Error;

const READ_BYTES: usize = 1 << 20;
const MAX_UNCONFIRMED_BYTES: usize = 4 << 20;
/// A copy that the target confirms nothing of for this long is given up.
pub(crate) const STALL_PATIENCE: Duration = Duration::from_secs(30);

struct Checksum(Digest);

impl Checksum {
    fn new() -> Self {
        Self(Digest::new(CrcAlgorithm::Crc64Nvme))
    }

    fn add(&mut self, entry: &[u8]) {
        self.0.update(&(entry.len() as u64).to_be_bytes());
        self.0.update(entry);
    }
}

fn batches<'a>(
    ledgers: &'a Ledgers,
    id: LedgerId,
    entries: u64,
    pace: &'a impl Pace,
) -> impl Stream<Item = Result<Vec<Bytes>, Error>> + Send + 'a {
    stream::try_unfold(0, move |next| async move {
        if next >= entries {
            return Ok(None);
        }
        let batch = ledgers.read(id, next, entries - 1, READ_BYTES).await?;
        pace.admit(batch.iter().map(Bytes::len).sum()).await;
        let after = next + batch.len() as u64;
        Ok(Some((batch, after)))
    })
}

/// Fills `writer`, which is one of `target`'s, with the entries of a ledger of `source`, and closes it.
pub(crate) async fn transfer(
    (source, original, end): (&Ledgers, LedgerId, Closed),
    target: &Ledgers,
    mut writer: Writer,
    pace: &impl Pace,
) -> Result<(), Error> {
    let (mut reading, copy) = (Box::pin(batches(source, original, end.entries, pace)), writer.id());
    let (mut sent, mut found) = (Checksum::new(), Checksum::new());
    // The entry count after each batch, and its size.
    let (mut unconfirmed, mut given, mut confirmed) = (VecDeque::<(u64, usize)>::new(), 0, 0);
    while confirmed < end.entries {
        let has_room = unconfirmed.iter().map(|(_, bytes)| bytes).sum::<usize>() < MAX_UNCONFIRMED_BYTES;
        tokio::select! {
            biased;
            event = writer.event() => match event {
                Event::Confirmed { count } => {
                    confirmed = count;
                    unconfirmed.retain(|&(after, _)| after > count);
                }
                Event::WantsRoll => {}
                Event::Failed(cause) => return Err(cause.into()),
            },
            Some(batch) = reading.next(), if has_room && given < end.entries => {
                let batch = batch?;
                given += batch.len() as u64;
                unconfirmed.push_back((given, batch.iter().map(Bytes::len).sum()));
                for entry in batch {
                    sent.add(&entry);
                    writer.append(Bytes::new(), entry);
                }
            }
            () = tokio::time::sleep(STALL_PATIENCE), if confirmed < given => {
                return Err(Error::Retry(format!("the target's bookies have stored nothing for {STALL_PATIENCE:?}")));
            }
        }
    }
    let closed = writer.close().await?;
    let mut reading = Box::pin(batches(target, copy, closed.entries, &Unpaced));
    while let Some(batch) = reading.try_next().await? {
        batch.iter().for_each(|entry| found.add(entry));
    }
    if closed != end || found.0.finalize() != sent.0.finalize() {
        return Err(Error::Retry(format!("ledger {copy} differs from ledger {original}, of which it is a copy")));
    }
    Ok(())
}
