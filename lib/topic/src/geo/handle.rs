//! How a replicator gets what its topic has for one remote region, and reports what has arrived.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use super::wire::{Hello, Parcel, Replica, fingerprint};
use crate::client::ClientKey;
use crate::topic::Topic;
use crate::{Entry, Error, Index, Limit, TopicHandle};

/// Under a rate, a parcel has about this much time's worth.
const RATE_SLICE: Duration = Duration::from_millis(100);

/// Every call fails with [`Error::Unloading`] once the topic is gone, no longer has the link, or has another replicator.
#[derive(Clone)]
pub struct LinkHandle {
    topic: TopicHandle,
    remote: Arc<str>,
    key: ClientKey,
    news: Arc<Notify>,
}

/// A parcel that is ready, but for the remote's schema versions and the messages' own lists of clusters.
#[derive(Debug, Default)]
pub struct Draft {
    pub parcel: Parcel,
    pub sent: Sent,
    /// Of its entries. It is above what was asked for only if there is one.
    pub bytes: usize,
    /// More could have been put in.
    pub is_full: bool,
    /// The rate allows nothing more for this long.
    pub pause: Duration,
}

/// What a parcel's receipt stands for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sent {
    /// Where the next parcel starts.
    pub through: Index,
    pub(crate) last_stored_ms: u64,
    pub(crate) cost: [u64; 2],
    /// How many parcels with news of subscriptions are saved once it has its receipt.
    pub(crate) saved: u64,
    /// How many of those the remote has had by then.
    pub(crate) said: u64,
    /// One more than the last ordinal that it carries, if it has any.
    pub(crate) delivered: u64,
}

impl Draft {
    /// What the receipt of the parcel stands for, once entries that are not for the remote have been left out.
    pub fn receipt(&self) -> Sent {
        Sent { delivered: self.parcel.replicas.last().map_or(0, |last| last.ordinal + 1), ..self.sent }
    }

    pub fn is_empty(&self) -> bool {
        self.parcel.replicas.is_empty() && !self.parcel.has_news() && !self.parcel.wants_save
    }

    fn fill(&mut self, entries: &mut VecDeque<Entry>, rate: Option<Limit>, max_bytes: usize) {
        let per_second = rate.map_or([None; 2], |rate| rate.per_second);
        while let Some(entry) = entries.pop_front() {
            let bytes = self.bytes + if entry.tally.origin == 0 { entry.weight_bytes() } else { 0 };
            if self.pause >= RATE_SLICE || (bytes > max_bytes && self.bytes > 0) {
                self.is_full = true;
                return entries.push_front(entry);
            }
            self.bytes = bytes;
            (self.sent.through, self.sent.last_stored_ms) = (entry.index() + 1, entry.stored_ms());
            if entry.tally.origin == 0 {
                let cost = [0, 1].map(|lane| self.sent.cost[lane] + entry.cost()[lane]);
                let seconds = [0, 1].map(|lane| per_second[lane].map_or(0.0, |rate| cost[lane] as f64 / rate));
                let pause = Duration::try_from_secs_f64(seconds[0].max(seconds[1])).unwrap_or(Duration::MAX);
                (self.sent.cost, self.pause) = (cost, pause);
                self.parcel.replicas.push(Replica { ordinal: entry.tally.own() - 1, payload: entry.payload });
            }
        }
    }
}

impl TopicHandle {
    /// Becomes the replicator for a remote region of the topic's settings.
    pub async fn link(&self, remote: &str) -> Result<LinkHandle, Error> {
        let (remote, key): (Arc<str>, _) = (remote.into(), ClientKey::next());
        let name = remote.clone();
        let news = self.ask(move |topic| topic.claim_link(&name, key)).await?;
        Ok(LinkHandle { topic: self.clone(), remote, key, news })
    }
}

impl LinkHandle {
    /// Returns when there may be something new, or the topic has ended.
    pub async fn stirred(&self) {
        tokio::select! {
            () = self.news.notified() => {}
            () = self.topic.ended() => {}
        }
    }

    /// Whether the remote lacks anything.
    pub async fn is_behind(&self) -> Result<bool, Error> {
        self.ask(|topic, remote| Ok(topic.is_behind(remote))).await
    }

    /// Once what it says is saved.
    pub async fn hello(&self) -> Result<Hello, Error> {
        self.topic.saved().await?;
        self.ask(|topic, remote| topic.greet(remote)).await
    }

    /// Starts to send after the remote's answer, and gives the first entry to read. It fails if the remote has entries
    /// under this topic's name that the topic does not know, as after a restore; the topic then has a new name.
    pub async fn begin(&self, answer: Hello) -> Result<Index, Error> {
        let view = self.topic.ask(|topic| topic.view()).await?;
        let mut has_diverged = false;
        if let Some(mark) = answer.mark.filter(|mark| mark.next > view.segments.start().own()) {
            let last = view.entry(view.search(|tally| tally.own() >= mark.next).await?).await?;
            has_diverged = last.is_none_or(|last| fingerprint(&last.payload) != mark.fingerprint);
        }
        self.ask(move |topic, remote| topic.begin_link(remote, &answer, has_diverged)).await
    }

    /// About `max_bytes` of entries from `from` on; with 0, none.
    pub async fn read(&self, from: Index, max_bytes: usize) -> Result<Draft, Error> {
        Ok(self.read_several(from, max_bytes, 1).await?.swap_remove(0))
    }

    /// From one to `count` such drafts, which follow one another, for the cost of one read. None follows a pause.
    pub async fn read_several(&self, from: Index, max_bytes: usize, count: usize) -> Result<Vec<Draft>, Error> {
        let all_bytes = max_bytes * count;
        let reading = self.ask(move |topic, remote| topic.read_for_link(remote, from, all_bytes)).await?;
        let mut entries: VecDeque<_> = match reading.view {
            Some(view) => view.entries(reading.from, all_bytes).await?.into_iter().map(|(_, entry)| entry).collect(),
            None => reading.entries.into(),
        };
        let (mut drafts, mut through) = (Vec::new(), reading.from);
        loop {
            let mut draft = Draft { sent: Sent { through, ..Sent::default() }, ..Draft::default() };
            draft.fill(&mut entries, reading.rate, max_bytes);
            through = draft.sent.through;
            draft.is_full |= max_bytes > 0 && through < reading.end;
            let is_last = entries.is_empty() || !draft.pause.is_zero() || drafts.len() + 1 >= count;
            drafts.push(draft);
            if is_last {
                return Ok(drafts);
            }
        }
    }

    /// Adds about `max_bytes` of news of subscriptions. With `settle` and none of that, it asks for earlier news to be saved.
    pub async fn add_news(&self, draft: Draft, max_bytes: usize, settle: bool) -> Result<Draft, Error> {
        self.ask(move |topic, remote| topic.add_news(remote, draft, max_bytes, settle)).await
    }

    /// Reports the receipt of a parcel, and so of all before it.
    pub async fn confirm(&self, sent: Sent) -> Result<(), Error> {
        self.ask(move |topic, remote| topic.confirm_sent(remote, sent)).await
    }

    /// Reports that the connection has ended, or could not be made.
    pub async fn interrupt(&self, problem: String) -> Result<(), Error> {
        self.ask(|topic, remote| topic.interrupt_link(remote, problem)).await
    }

    async fn ask<T: Send + 'static>(
        &self,
        ask: impl FnOnce(&mut Topic, &str) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (remote, key) = (self.remote.clone(), self.key);
        self.topic.ask(move |topic| topic.check_replicator(&remote, key).and_then(|()| ask(topic, &remote))).await
    }
}
