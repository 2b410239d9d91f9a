//! Stores flushes as entries of this broker's own ledger.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use geminga_ledger::{Event, Writer};
use geminga_meta::{Session, Txn};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{Flush, RETRY_INTERVAL, Stored, open_session};
use crate::{Error, LEDGER_OWNER, Parts, Place, Wal, keys};

/// A ledger is freed only whole, so none grows large or old.
const MAX_LEDGER_BYTES: usize = 256 << 20;
const MAX_LEDGER_AGE: Duration = Duration::from_secs(300);
/// After this the collector closes it.
const CLOSE_PATIENCE: Duration = Duration::from_secs(20);
const NAMING_INTERVAL: Duration = Duration::from_secs(2);

/// What a ledger has not confirmed is written again into the next. A copy that it leaves behind is in no span.
pub(super) async fn store(parts: Parts, wal: Wal, mut flushes: mpsc::Receiver<Flush>, stored: mpsc::Sender<Stored>) {
    let Some(first) = flushes.recv().await else { return };
    let (mut unconfirmed, meta) = (VecDeque::from([first]), parts.meta.clone());
    // So that the cluster's store is a broker's, and not that of the compactor which comes for these records.
    let _naming = AbortOnDropHandle::new(tokio::spawn(async move {
        while let Err(cause) = wal.check_store(&meta).await {
            if let Error::Invalid(_) = cause {
                return tracing::warn!("records on bookies cannot be read here once they are compacted: {cause}");
            }
            sleep(NAMING_INTERVAL).await;
        }
    }));
    loop {
        if unconfirmed.is_empty() {
            let Some(flush) = flushes.recv().await else { return };
            unconfirmed.push_back(flush);
        }
        match open(&parts).await {
            Ok((mut writer, session)) => {
                if fill(&mut writer, &session, &mut unconfirmed, &mut flushes, &stored).await == 0 {
                    sleep(RETRY_INTERVAL).await;
                }
                tokio::spawn(async move { (timeout(CLOSE_PATIENCE, writer.close()).await, session) });
            }
            Err(cause) => {
                tracing::warn!("cannot make a ledger for stream topics, and will try again: {cause}");
                sleep(RETRY_INTERVAL).await;
            }
        }
    }
}

/// Each ledger has a session of its own. Once that has ended, the ledger gains no span.
async fn open(parts: &Parts) -> Result<(Writer, Arc<Session>), Error> {
    let writable = parts.ledgers.writable(parts.policy);
    geminga_node::waiting_for("enough bookies to write stream topics", writable).await;
    let session = open_session(&parts.meta).await?;
    let listing = Txn::new().put_numbered(keys::LEDGERS_PREFIX, session.lease().0.to_be_bytes().to_vec());
    Ok((parts.ledgers.create(parts.policy, LEDGER_OWNER, &Txn::new(), listing).await?, session))
}

/// Writes until the ledger should be left. Returns how many entries it confirmed.
async fn fill(
    writer: &mut Writer,
    session: &Arc<Session>,
    unconfirmed: &mut VecDeque<Flush>,
    flushes: &mut mpsc::Receiver<Flush>,
    stored: &mpsc::Sender<Stored>,
) -> u64 {
    let (mut confirmed, mut bytes, mut old) = (0, 0, std::pin::pin!(sleep(MAX_LEDGER_AGE)));
    for flush in unconfirmed.iter() {
        writer.append(Bytes::new(), flush.bytes.clone());
    }
    while bytes < MAX_LEDGER_BYTES || !unconfirmed.is_empty() {
        tokio::select! {
            event = writer.event() => match event {
                Event::Confirmed { count } => {
                    while confirmed < count && let Some(flush) = unconfirmed.pop_front() {
                        let (place, session) = (Place::Entry(writer.id(), confirmed), session.clone());
                        _ = stored.send(Stored { flush, place, session, mark: 0 }).await;
                        confirmed += 1;
                    }
                }
                Event::WantsRoll => break,
                Event::Failed(cause) => {
                    tracing::warn!("leaving ledger {} of the stream topics: {cause}", writer.id());
                    break;
                }
            },
            Some(flush) = flushes.recv(), if bytes < MAX_LEDGER_BYTES => {
                bytes += flush.bytes.len();
                writer.append(Bytes::new(), flush.bytes.clone());
                unconfirmed.push_back(flush);
            }
            () = session.ended() => break,
            () = &mut old => break,
        }
    }
    confirmed
}
