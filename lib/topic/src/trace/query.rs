//! Reading one message's trace, away from the topic's task.

use std::time::Duration;

use bytes::Bytes;
use geminga_pulsar::Summary;
use geminga_trace::{Block, Event, Id, Kind, Search, Trace};
use tokio::time::{Instant, sleep};

use crate::log::View;
use crate::{Error, MessageId, Position, TopicHandle};

/// A query waits this long for the events that it will show to be stored, and then shows them anyway.
const WRITE_PATIENCE: Duration = Duration::from_secs(2);
const OPEN_PATIENCE: Duration = Duration::from_secs(10);
const READ_PATIENCE: Duration = Duration::from_secs(10);
const RECHECK_INTERVAL: Duration = Duration::from_millis(10);

/// A trace as it stood at one moment, as far as it may concern one message.
pub(crate) struct Snapshot {
    /// None while its log is not open.
    pub view: Option<View>,
    /// The blocks that follow the log.
    pub unwritten: Vec<Bytes>,
    /// Dropped events that no block tells of yet.
    pub dropped: u64,
    /// Retention keeps nothing older.
    pub since_ms: u64,
    pub is_on: bool,
}

impl TopicHandle {
    /// What has happened to a message. If the trace does not have who produced it, that is read from the message.
    pub async fn trace(&self, id: MessageId) -> Result<Trace, Error> {
        let id = self.resolve(id).await?;
        let (began, key) = (Instant::now(), Id::from(id));
        let (view, snapshot) = loop {
            let mut snapshot = self.ask(move |topic| topic.trace_snapshot(key)).await?;
            match snapshot.view.take() {
                Some(view) if snapshot.unwritten.is_empty() || began.elapsed() >= WRITE_PATIENCE => {
                    break (view, snapshot);
                }
                None if began.elapsed() >= OPEN_PATIENCE => {
                    return Err(Error::Unavailable("the topic's trace cannot be opened: see the broker's log".into()));
                }
                _ => sleep(RECHECK_INTERVAL).await,
            }
        };
        let mut trace = snapshot.search(key, &view).await?;
        let entry = self.entry(Position::At(id)).await?.filter(|(found, _)| *found == id).map(|(_, entry)| entry);
        if let Some(entry) = entry.as_ref().filter(|_| trace.events.iter().all(|event| event.kind != Kind::Produced)) {
            let producer = Summary::of(&entry.payload).ok().map(|it| String::from_utf8_lossy(it.producer_name).into());
            trace.events.insert(0, Event { producer, ..Event::new(Kind::Produced, entry.stored_ms()) });
        }
        let (is_on, dropped) = (snapshot.is_on, trace.dropped + snapshot.dropped);
        Ok(Trace { message_id: id.to_string(), is_on, is_stored: entry.is_some(), dropped, ..trace })
    }
}

impl Snapshot {
    async fn search(&self, id: Id, view: &View) -> Result<Trace, Error> {
        let (mut search, began) = (Search::new(id, self.since_ms), Instant::now());
        let mut take = |stored: Bytes| {
            let step = Block::parse(stored).and_then(|block| search.take(&block));
            step.map_err(|_| Error::Unavailable("the topic's trace has a block that this release cannot read".into()))
        };
        let mut next = view.segments.end().entries.checked_sub(1);
        for stored in self.unwritten.iter().rev() {
            if take(stored.clone())?.is_none() {
                next = None;
                break;
            }
        }
        while let Some(index) = next.filter(|_| began.elapsed() < READ_PATIENCE) {
            next = match view.entry(index).await?.filter(|block| block.stored_ms() >= self.since_ms) {
                Some(block) => take(block.payload)?.and_then(|step| index.checked_sub(step)),
                None => None,
            };
        }
        if next.is_some() {
            search.give_up();
        }
        Ok(search.finish())
    }
}
