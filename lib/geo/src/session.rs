//! One connection of a replicator: parcels go out without waiting, and receipts move the cursor.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use geminga_pulsar::client::{Pipe, Receipts};
use geminga_pulsar::{Passport, replicated};
use geminga_topic::{Hello, LinkHandle, Parcel, Replica, Sent};
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::ahead::Ahead;
use crate::{End, Home, Replicator};

const PARCEL_BYTES: usize = 1 << 20;
/// What one topic may have on the way. It fills a round trip of 300 ms at 440 MB a second.
const MAX_TOPIC_BYTES: usize = 128 << 20;
const MAX_PARCELS: usize = 4096;
/// Between parcels that are not full. It bounds the runs that the far end has to remember.
pub(crate) const MIN_INTERVAL: Duration = Duration::from_millis(20);
const NEWS_INTERVAL: Duration = Duration::from_millis(100);
/// After this long without news, the far end is asked to save what it has been told.
const SETTLE_AFTER: Duration = Duration::from_secs(1);
const RECEIPT_PATIENCE: Duration = Duration::from_secs(30);
/// A far end that takes no entries is told of acks for this long, and then asked again.
const OBSTACLE_RECHECK: Duration = Duration::from_secs(2);
/// A changed rate is seen after this at the latest.
const MAX_PAUSE: Duration = Duration::from_secs(60);
/// A send may be this much larger than the largest message.
const SEND_ALLOWANCE_BYTES: usize = 4 << 10;

/// A parcel without a receipt; or with no sequence id, entries that were passed over after it.
struct Flight {
    sequence_id: Option<u64>,
    sent: Sent,
    _room: [OwnedSemaphorePermit; 2],
}

pub(crate) async fn run<H: Home>(replicator: &Replicator<'_, H>, link: &LinkHandle) -> Result<Infallible, End> {
    let client = replicator.home.client(replicator.remote).map_err(End)?;
    let hello = link.hello().await?;
    let (pipe, receipts) = client.pipe(replicator.topic, hello.to_metadata(), MAX_PARCELS + 1).await?;
    let stranger = || End("the broker there is not a Geminga that has geo-replication".into());
    let answer = Hello::answered(&pipe.welcome).ok_or_else(stranger)?;
    let obstacle = answer.obstacle.clone();
    let from = link.begin(answer).await?;
    let (flights, landings) = mpsc::channel(MAX_PARCELS);
    let news_bytes = PARCEL_BYTES.min(pipe.max_message_bytes() / 4);
    let (region, read_bytes) = (hello.region, if obstacle.is_some() { 0 } else { news_bytes });
    let mut sender = Sender {
        replicator,
        link,
        pipe,
        region,
        read_bytes,
        news_bytes,
        ahead: Ahead::new(link.clone(), read_bytes, replicator.window.large_reads.clone()),
        versions: BTreeMap::new(),
    };
    let recheck = async {
        let Some(obstacle) = obstacle else { return std::future::pending().await };
        sleep(OBSTACLE_RECHECK).await;
        Err(End(obstacle))
    };
    tokio::select! {
        ended = sender.send(from, flights) => ended,
        ended = confirm(link, receipts, landings) => ended,
        ended = recheck => ended,
    }
}

async fn confirm(
    link: &LinkHandle,
    mut receipts: Receipts,
    mut flights: mpsc::Receiver<Flight>,
) -> Result<Infallible, End> {
    // A receipt that waits for a save is overtaken by later ones.
    let mut early = Vec::new();
    loop {
        let flight = tokio::select! {
            biased;
            Some(flight) = flights.recv() => flight,
            receipt = receipts.next() => {
                early.push(receipt?);
                continue;
            }
        };
        if let Some(wanted) = flight.sequence_id {
            while !early.contains(&wanted) {
                let late = |_| End(format!("the broker there has given no receipt for {RECEIPT_PATIENCE:?}"));
                early.push(timeout(RECEIPT_PATIENCE, receipts.next()).await.map_err(late)??);
            }
            early.retain(|&id| id != wanted);
        }
        link.confirm(flight.sent).await?;
    }
}

struct Sender<'a, H> {
    replicator: &'a Replicator<'a, H>,
    link: &'a LinkHandle,
    pipe: Pipe,
    region: String,
    read_bytes: usize,
    news_bytes: usize,
    ahead: Ahead,
    /// The far end's version for each of ours.
    versions: BTreeMap<Vec<u8>, Bytes>,
}

impl<H: Home> Sender<'_, H> {
    async fn send(&mut self, mut from: u64, flights: mpsc::Sender<Flight>) -> Result<Infallible, End> {
        let (own, mut sequence_id) = (Arc::new(Semaphore::new(MAX_TOPIC_BYTES)), 0);
        let (mut next_look, mut news_at, mut free_at) = (Instant::now(), Instant::now(), Instant::now());
        let (mut must_settle, mut is_news_owed) = (false, false);
        loop {
            let place = flights.reserve().await.map_err(|_| End("the replicator has stopped".into()))?;
            let mut room = [take(&own).await?, take(&self.replicator.window.bytes).await?];
            let began = Instant::now();
            let is_free = began >= free_at;
            let mut draft =
                if is_free && !is_news_owed { self.ahead.take(from).await? } else { self.ahead.pass(from).await? };
            // An entry that is large goes alone, and the news after it.
            let has_looked = began >= next_look && draft.bytes <= self.read_bytes;
            draft.is_full |= std::mem::replace(&mut is_news_owed, began >= next_look && !has_looked) || is_news_owed;
            if has_looked {
                let (settle, was_full) = (began >= news_at + SETTLE_AFTER, std::mem::take(&mut draft.is_full));
                draft = self.link.add_news(draft, self.news_bytes, settle && must_settle).await?;
                next_look = if draft.is_full { began } else { began + NEWS_INTERVAL };
                draft.is_full |= was_full;
                (must_settle, news_at) =
                    if draft.parcel.has_news() { (true, began) } else { (must_settle && !settle, news_at) };
            }
            if is_free {
                // A wait that ran over is made up for, so that the rate is reached.
                free_at = free_at.max(began.checked_sub(MIN_INTERVAL).unwrap_or(began)) + draft.pause.min(MAX_PAUSE);
            }
            self.prepare(&mut draft.parcel).await?;
            let (is_sent, has_moved) = (!draft.is_empty(), std::mem::replace(&mut from, draft.sent.through) != from);
            let bytes = self.size_bytes(&draft.parcel)?;
            room.iter_mut().for_each(|room| drop(room.split(PARCEL_BYTES.saturating_sub(bytes))));
            if is_sent || has_moved {
                place.send(Flight { sequence_id: is_sent.then_some(sequence_id), sent: draft.receipt(), _room: room });
            } else {
                drop((place, room));
            }
            if is_sent {
                self.pipe.send(&draft.parcel).await?;
                sequence_id += 1;
            }
            let is_paused = free_at > Instant::now();
            if is_paused || !is_free {
                sleep_until(free_at.min(next_look.max(began + MIN_INTERVAL))).await;
            } else if !draft.is_full {
                let look_at = if has_looked { must_settle.then(|| news_at + SETTLE_AFTER) } else { Some(next_look) };
                match look_at {
                    Some(at) => _ = tokio::time::timeout_at(at, self.link.stirred()).await,
                    None => self.link.stirred().await,
                }
                sleep_until(began + MIN_INTERVAL).await;
            }
        }
    }

    /// Leaves out the entries that are not for the far end, and gives the rest their origin and its schema versions.
    async fn prepare(&mut self, parcel: &mut Parcel) -> Result<(), End> {
        let malformed = |cause| End(format!("a stored message is malformed: {cause}"));
        for Replica { ordinal, payload } in std::mem::take(&mut parcel.replicas) {
            let passport = Passport::of(&payload, self.replicator.remote).map_err(malformed)?;
            if passport.may_go {
                let version = match passport.schema_version {
                    Some(ours) => Some(self.far_version(ours).await?).filter(|theirs| theirs != ours),
                    None => None,
                };
                let payload = replicated(&payload, &self.region, version.as_deref()).map_err(malformed)?;
                parcel.replicas.push(Replica { ordinal, payload });
            }
        }
        Ok(())
    }

    /// Empty for a version that this region does not have.
    async fn far_version(&mut self, ours: &[u8]) -> Result<Bytes, End> {
        if let Some(theirs) = self.versions.get(ours) {
            return Ok(theirs.clone());
        }
        let Replicator { home, topic, .. } = self.replicator;
        let Some(schema) = home.schema(topic, Bytes::copy_from_slice(ours)).await? else { return Ok(Bytes::new()) };
        let theirs = self.pipe.schema_version(schema).await?;
        Ok(self.versions.entry(ours.to_vec()).or_insert(theirs).clone())
    }

    /// A larger send would end the connection, which other topics share.
    fn size_bytes(&self, parcel: &Parcel) -> Result<usize, End> {
        let (bytes, limit) = (parcel.encoded_len(), self.pipe.max_message_bytes());
        if bytes > limit + SEND_ALLOWANCE_BYTES {
            return Err(End(format!("{bytes} bytes are too many for the broker there: raise its --max-message-size")));
        }
        Ok(bytes)
    }
}

async fn take(window: &Arc<Semaphore>) -> Result<OwnedSemaphorePermit, End> {
    window.clone().acquire_many_owned(PARCEL_BYTES as u32).await.map_err(|cause| End(cause.to_string()))
}
