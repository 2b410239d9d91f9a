//! The WAL's bytes: objects, and entries of ledgers. Each is a magic number, and then batches as they were sent.

mod cache;
mod identity;

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use bytes::Bytes;
use geminga_ledger::Ledgers;
use geminga_meta::Cluster;
use geminga_objects::Objects;

use crate::batch::{self, Batch};
use crate::{Error, Object, Place, Span, now_ms};
use cache::Cache;

/// Its last byte is the format's version.
pub(crate) const MAGIC: &[u8] = b"GMNGWAL\x01";
/// Other consumers will want the rest of an object this young, so it is fetched whole.
const RECENT_MS: u64 = 60_000;
/// So is one of which a span is at least this share.
const WHOLE_SHARE: u64 = 8;
const READ_AHEAD_BYTES: usize = 256 << 10;

/// The other brokers of this zone.
#[async_trait]
pub trait Neighbours: Send + Sync {
    /// The whole object, by [`Wal::serve`] of the broker that fetches it for the zone. None if that is this broker, or
    /// if it fails. It must give up within seconds: two brokers that see the zone differently may ask each other.
    async fn fetch(&self, object: Object) -> Option<Bytes>;
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Wal(Arc<Shared>);

struct Shared {
    folder: String,
    objects: Objects,
    ledgers: Ledgers,
    cache: Cache,
    neighbours: OnceLock<Arc<dyn Neighbours>>,
}

impl Wal {
    pub fn new(cluster: &Cluster, objects: Objects, ledgers: Ledgers, cache_bytes: usize) -> Self {
        let (folder, cache) = (format!("wal/{}", cluster.id), Cache::new(cache_bytes));
        Self(Arc::new(Shared { folder, objects, ledgers, cache, neighbours: OnceLock::new() }))
    }

    /// The first that it is given stay.
    pub fn set_neighbours(&self, neighbours: Arc<dyn Neighbours>) {
        self.0.neighbours.get_or_init(|| neighbours);
    }

    pub fn objects(&self) -> &Objects {
        &self.0.objects
    }

    /// A span's batches, for a consumer. They may keep their whole object in memory for as long as they are held.
    pub async fn read(&self, span: &Span) -> Result<Vec<Batch>, Error> {
        match span.place {
            Place::Object(object)
                if span.stored_ms + RECENT_MS < now_ms() && span.bytes < object.bytes / WHOLE_SHARE =>
            {
                self.read_part(span).await
            }
            _ => self.read_whole(span).await,
        }
    }

    /// Fetches and caches the whole object, for a reader that will want the spans beside this one.
    pub async fn read_whole(&self, span: &Span) -> Result<Vec<Batch>, Error> {
        Self::split(span, Self::cut(span, &self.load(span.place.clone(), true).await?))
    }

    /// Fetches only the span, unless its object is cached. Its batches keep nothing else in memory.
    pub async fn read_part(&self, span: &Span) -> Result<Vec<Batch>, Error> {
        match span.place {
            Place::Object(object) if !self.0.cache.has(&span.place) => {
                Self::split(span, self.0.objects.get_range(&self.name(object), span.at..span.at + span.bytes).await?)
            }
            _ => {
                let whole = self.load(span.place.clone(), true).await?;
                Self::split(span, Bytes::copy_from_slice(&Self::cut(span, &whole)))
            }
        }
    }

    /// Unless `next` is cached, caches it and some of the entries that follow it, up to `last`, with one request.
    /// Both are places of spans. It does nothing unless they are in one ledger.
    pub async fn read_ahead(&self, next: &Place, last: &Place) -> Result<(), Error> {
        if let (&Place::Entry(ledger, first), &Place::Entry(same, last)) = (next, last)
            && ledger == same
            && first < last
            && !self.0.cache.has(next)
        {
            let entries = (first..).zip(self.0.ledgers.read(ledger, first, last, READ_AHEAD_BYTES).await?);
            for (entry, bytes) in entries.filter(|(_, bytes)| bytes.starts_with(MAGIC)) {
                self.0.cache.insert(Place::Entry(ledger, entry), Bytes::copy_from_slice(&bytes));
            }
        }
        Ok(())
    }

    /// A whole object, for a neighbour.
    pub async fn serve(&self, object: Object) -> Result<Bytes, Error> {
        self.load(Place::Object(object), false).await
    }

    pub(crate) fn ledgers(&self) -> &Ledgers {
        &self.0.ledgers
    }

    /// Of this cluster's objects.
    pub fn folder(&self) -> &str {
        &self.0.folder
    }

    pub(crate) fn name(&self, object: Object) -> String {
        format!("{}/{:016x}-{:016x}", self.0.folder, object.session, object.number)
    }

    /// The session and the number in an object's name.
    pub(crate) fn parse_name(&self, name: &str) -> Option<(u64, u64)> {
        let (session, number) = name.strip_prefix(self.folder())?.strip_prefix('/')?.split_once('-')?;
        Some((u64::from_str_radix(session, 16).ok()?, u64::from_str_radix(number, 16).ok()?))
    }

    /// Keeps what this broker has just written.
    pub(crate) fn remember(&self, place: Place, bytes: Bytes) {
        self.0.cache.insert(place, bytes);
    }

    async fn load(&self, place: Place, may_ask: bool) -> Result<Bytes, Error> {
        let (wal, key) = (self.clone(), place.clone());
        let fetch = async move {
            let bytes = wal.fetch(&place, may_ask).await?;
            let is_whole = !matches!(place, Place::Object(object) if object.bytes != bytes.len() as u64);
            let damaged = || Error::Corrupt(format!("{place:?} is damaged, or is in a later release's format"));
            (is_whole && bytes.starts_with(MAGIC)).then_some(bytes).ok_or_else(damaged)
        };
        self.0.cache.get(key, fetch).await
    }

    async fn fetch(&self, place: &Place, may_ask: bool) -> Result<Bytes, Error> {
        match *place {
            Place::Object(object) => {
                if let Some(neighbours) = self.0.neighbours.get().filter(|_| may_ask)
                    && let Some(bytes) = neighbours.fetch(object).await
                {
                    return Ok(bytes);
                }
                Ok(self.0.objects.get(&self.name(object)).await?)
            }
            // A copy, or the cache would hold the whole frame that the entry came in.
            Place::Entry(ledger, entry) => Ok(self.0.ledgers.read(ledger, entry, entry, 1).await?.concat().into()),
            Place::File(ref name) => Err(Error::Invalid(format!("{name} is not part of the WAL"))),
        }
    }

    fn cut(span: &Span, whole: &Bytes) -> Bytes {
        let end = span.at.saturating_add(span.bytes).min(whole.len() as u64);
        whole.slice(span.at.min(end) as usize..end as usize)
    }

    /// Not every consumer verifies checksums. They do not cover a batch's length, which the index vouches for.
    fn split(span: &Span, bytes: Bytes) -> Result<Vec<Batch>, Error> {
        let batches = batch::split(bytes, span.start).ok().filter(|it| it.last().map(Batch::end) == Some(span.end));
        let batches = batches.filter(|batches| batches.iter().all(Batch::matches_checksum));
        batches.ok_or_else(|| Error::Corrupt(format!("{:?} is damaged at byte {}", span.place, span.at)))
    }
}
