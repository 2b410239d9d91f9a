//! The metastore's view of each log: its bounds, and where its offsets are stored.

use std::collections::BTreeMap;

use geminga_meta::logs::{HEAD, Head, LOGS_PREFIX, SPANS_PREFIX, topic_prefix};
use geminga_meta::{KeyValue, Meta, Outcome, Range, Txn, Version};
use prost::Message;

use crate::keys::{self, COMPACTED, FILES_PREFIX, FLOOR};
use crate::{Error, LogId, Span, Topic};

const PAGE_KEYS: u32 = 10_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bounds {
    /// The log holds the offsets `start..end`.
    pub start: u64,
    pub end: u64,
    /// The offsets below this are read from files. It may be less than `start`.
    pub compacted: u64,
    /// The size, as they were sent, of all the records before `start`, and of all before `end`.
    pub bytes_before: u64,
    pub total_bytes: u64,
    /// The highest timestamp, and the latest time of storing, that it has ever had.
    pub reached_time_ms: i64,
    pub stored_ms: u64,
    pub floor_version: Version,
    pub compacted_version: Version,
}

#[derive(Message)]
struct Floor {
    #[prost(uint64, tag = "1")]
    start: u64,
    #[prost(uint64, tag = "2")]
    bytes_before: u64,
}

impl Bounds {
    /// The size of the records that it holds, as they were sent.
    pub fn bytes(&self) -> u64 {
        self.total_bytes.saturating_sub(self.bytes_before)
    }

    /// The first offset that is read from the WAL.
    pub fn wal_start(&self) -> u64 {
        self.start.max(self.compacted)
    }

    /// Takes in the log's key that ends in `part`.
    pub(crate) fn absorb(&mut self, part: &str, stored: &KeyValue) -> Result<(), Error> {
        match part {
            HEAD => {
                let Head { end, total_bytes, reached_time_ms, stored_ms } = stored.decode()?;
                *self = Self { end, total_bytes, reached_time_ms, stored_ms, ..*self };
            }
            FLOOR => {
                let Floor { start, bytes_before } = stored.decode()?;
                *self = Self { start, bytes_before, floor_version: stored.version, ..*self };
            }
            COMPACTED => {
                self.compacted = stored.counter().ok_or_else(|| stored.corrupt("it is no offset"))?;
                self.compacted_version = stored.version;
            }
            _ => {}
        }
        Ok(())
    }

    fn of(stored: &[KeyValue]) -> Result<BTreeMap<LogId, Self>, Error> {
        let mut logs = BTreeMap::<LogId, Self>::new();
        for stored in stored {
            let (log, part) = LogId::of_key(LOGS_PREFIX, &stored.key).ok_or_else(|| stored.corrupt("it has no log"))?;
            logs.entry(log).or_default().absorb(part, stored)?;
        }
        Ok(logs)
    }
}

/// As of one moment.
#[derive(Clone, Debug)]
pub struct Located {
    pub bounds: Bounds,
    /// Consecutive, the first holding the offset that was asked for. All are in files, or all in the WAL.
    pub spans: Vec<Span>,
}

/// Cheap to clone. Every answer is up to date, so every call waits for as long as the metastore is away.
#[derive(Clone)]
pub struct Index {
    pub(crate) meta: Meta,
}

impl Index {
    pub fn new(meta: Meta) -> Self {
        Self { meta }
    }

    pub async fn bounds(&self, log: LogId) -> Result<Bounds, Error> {
        let stored = self.meta.scan(Range::prefix(log.prefix(LOGS_PREFIX))).await?;
        Bounds::of(&stored)?.remove(&log).ok_or(Error::NotFound)
    }

    /// Of each partition of a topic; none if it has been deleted.
    pub async fn topic_bounds(&self, topic: u64) -> Result<BTreeMap<LogId, Bounds>, Error> {
        Bounds::of(&self.meta.scan(Range::prefix(topic_prefix(LOGS_PREFIX, topic))).await?)
    }

    /// Up to `limit` spans from the offset `from` on; none if that is the log's end.
    pub async fn locate(&self, log: LogId, from: u64, limit: u32) -> Result<Located, Error> {
        let wal = Range::prefix(log.prefix(SPANS_PREFIX)).after(&keys::wal_span(log, from)).limit(limit);
        let files = Range::prefix(log.prefix(FILES_PREFIX)).after(&keys::file_span(log, from)).limit(limit);
        let read = self.meta.read(vec![Range::prefix(log.prefix(LOGS_PREFIX)), wal, files]).await?.ranges;
        let [bounds, wal, files] =
            read.try_into().map_err(|_| Error::Retry("the metastore answered in part".into()))?;
        let bounds @ Bounds { start, end, .. } = Bounds::of(&bounds)?.remove(&log).ok_or(Error::NotFound)?;
        if !(start..=end).contains(&from) {
            return Err(Error::OutOfRange { start, end });
        }
        let (mut spans, mut next) = (Vec::new(), from);
        for stored in if from < bounds.compacted { files } else { wal } {
            let span = Span::decode(&stored)?;
            if span.start > next || next == end {
                break;
            }
            next = span.end;
            spans.push(span);
        }
        if spans.is_empty() && from < end {
            return Err(Error::Corrupt(format!("the index of {log:?} lacks the offset {from}")));
        }
        Ok(Located { bounds, spans })
    }

    /// The first span of the log of which `reached` holds. It must hold of every later one too.
    pub async fn search(&self, log: LogId, reached: impl Fn(&Span) -> bool) -> Result<(Bounds, Option<Span>), Error> {
        let bounds = self.bounds(log).await?;
        let (mut low, mut high, mut found) = (bounds.start, bounds.end, None);
        // Most searches, those of retention, end at the first span.
        let mut probe = low;
        while low < high {
            match self.locate(log, probe, 1).await.map(|mut located| located.spans.pop()) {
                Ok(Some(span)) if reached(&span) => (high, found) = (span.start, Some(span)),
                Ok(Some(span)) => low = span.end,
                Err(Error::OutOfRange { start, .. }) if start > probe => low = start,
                Ok(None) => break,
                Err(cause) => return Err(cause),
            }
            probe = low.midpoint(high);
        }
        Ok((bounds, found))
    }

    /// Deletes the records before an offset, or all if there is none. Returns the log's first offset.
    pub async fn trim(&self, topic: &Topic, partition: u32, before: Option<u64>) -> Result<u64, Error> {
        self.trim_if(topic, partition, before, Txn::new()).await
    }

    pub(crate) async fn trim_if(
        &self,
        topic: &Topic,
        partition: u32,
        before: Option<u64>,
        guard: Txn,
    ) -> Result<u64, Error> {
        let log = topic.log(partition);
        let before = match before {
            Some(before) => before,
            None => self.bounds(log).await?.end,
        };
        loop {
            let Located { bounds, spans } = match self.locate(log, before, 1).await {
                Err(Error::OutOfRange { start, .. }) if before < start => return Ok(start),
                located => located?,
            };
            if bounds.start == before {
                return Ok(before);
            }
            let bytes_before = spans.first().map_or(bounds.total_bytes, |span| span.bytes_before(before));
            let txn = Txn::new()
                .if_absent(keys::sealed(&topic.namespace))
                .if_exists(keys::head(log))
                .if_version(keys::floor(log), bounds.floor_version);
            match self.meta.commit(txn.and(guard.clone()).and(Self::set_floor(log, before, bytes_before))).await? {
                Outcome::Committed(_) => return Ok(before),
                Outcome::Conflict { condition: 0, .. } => return Err(Error::Sealed),
                Outcome::Conflict { condition: 1 | 2, .. } => {}
                Outcome::Conflict { .. } => return Err(Error::Superseded),
            }
        }
    }

    /// Without conditions.
    pub fn set_floor(log: LogId, start: u64, bytes_before: u64) -> Txn {
        Txn::new().put(keys::floor(log), Floor { start, bytes_before }.encode_to_vec())
    }

    /// Makes readers take the next offsets from a file, if no other file has been adopted since `bounds` was read.
    /// The span must hold [`Bounds::wal_start`].
    pub fn adopt(log: LogId, bounds: &Bounds, span: &Span) -> Txn {
        assert!((span.start..span.end).contains(&bounds.wal_start()), "a file leaves no gap in its log");
        Txn::new()
            .if_exists(keys::head(log))
            .if_version(keys::compacted(log), bounds.compacted_version)
            .put(keys::file_span(log, span.end), span.encode())
            .put(keys::compacted(log), span.end.to_be_bytes().to_vec())
    }

    /// The next page of a range, which is then moved past it. It is empty at the end.
    pub async fn page(&self, range: &mut Range) -> Result<Vec<KeyValue>, Error> {
        let page = self.meta.scan(range.clone().limit(PAGE_KEYS)).await?;
        if let Some(last) = page.last() {
            *range = range.clone().after(&last.key);
        }
        Ok(page)
    }
}
