//! Stores flushes as objects, several at a time.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt, TryFutureExt};
use geminga_meta::{Meta, Session};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::{Flush, RETRY_INTERVAL, Stored, open_session};
use crate::{Error, Object, Place, Wal};

/// A put that hangs is made again after this, and then after twice as long each time.
const FIRST_PATIENCE: Duration = Duration::from_secs(5);
const MAX_PATIENCE: Duration = Duration::from_secs(80);

pub(super) async fn store(meta: Meta, wal: Wal, mut flushes: mpsc::Receiver<Flush>, stored: mpsc::Sender<Stored>) {
    let (mut uploads, mut session, mut number) = (FuturesOrdered::new(), None::<Arc<Session>>, 0);
    loop {
        let flush = tokio::select! {
            Some(done) = uploads.next() => {
                _ = stored.send(done).await;
                continue;
            }
            Some(flush) = flushes.recv() => flush,
            else => return,
        };
        // While the metastore is away the session is not fresh, but it may well live on.
        let usable = match session.take().filter(|it| it.ended().now_or_never().is_none()) {
            Some(session) => Ok(session),
            None => wal.check_store(&meta).and_then(|()| open_session(&meta)).await,
        };
        match usable {
            Ok(usable) => {
                uploads.push_back(upload(&wal, flush, session.insert(usable).clone(), number));
                number += 1;
            }
            Err(cause) => {
                tracing::error!("cannot write to stream topics: {cause}");
                flush.refuse(&Error::Retry(cause.to_string()));
            }
        }
    }
}

/// It never gives up: a later flush must not be committed in its place.
async fn upload(wal: &Wal, flush: Flush, session: Arc<Session>, number: u64) -> Stored {
    let object = Object { session: session.lease().0, number, bytes: flush.bytes.len() as u64 };
    let (name, mut patience, mut pause) = (wal.name(object), FIRST_PATIENCE, RETRY_INTERVAL);
    loop {
        match timeout(patience, wal.objects().put(&name, flush.bytes.clone())).await {
            Ok(Ok(())) => return Stored { flush, place: Place::Object(object), session, mark: number + 1 },
            Ok(Err(cause)) => {
                tracing::warn!("cannot write {name}, and will try again: {cause}");
                sleep(pause).await;
                pause = (pause * 2).min(FIRST_PATIENCE);
            }
            Err(_) => {
                tracing::warn!("the object store has not taken {name} within {patience:?}, and is asked again");
                patience = (patience * 2).min(MAX_PATIENCE);
            }
        }
    }
}
