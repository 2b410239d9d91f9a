//! The topic's side of [`crate::LinkHandle`].

use std::sync::Arc;

use tokio::sync::Notify;

use super::Topic;
use crate::client::ClientKey;
use crate::geo::wire::Stretch;
use crate::geo::{Link, Room};
use crate::log::View;
use crate::{Draft, Entry, Error, Hello, Index, Limit, Sent};

/// Entries for a replicator: those in memory, or else where to read them.
pub(crate) struct Reading {
    pub from: Index,
    pub end: Index,
    pub entries: Vec<Entry>,
    pub view: Option<View>,
    pub rate: Option<Limit>,
}

impl Topic {
    fn link(&mut self, remote: &str) -> Result<&mut Link, Error> {
        self.geo.links.get_mut(remote).ok_or(Error::Unloading)
    }

    pub(crate) fn claim_link(&mut self, remote: &str, replicator: ClientKey) -> Result<Arc<Notify>, Error> {
        let link = self.link(remote)?;
        std::mem::take(&mut link.news).notify_one();
        link.replicator = Some(replicator);
        Ok(link.news.clone())
    }

    pub(crate) fn check_replicator(&mut self, remote: &str, replicator: ClientKey) -> Result<(), Error> {
        (self.link(remote)?.replicator == Some(replicator)).then_some(()).ok_or(Error::Unloading)
    }

    pub(crate) fn greet(&mut self, remote: &str) -> Result<Hello, Error> {
        self.link(remote)?.origin = self.geo.record.origin;
        Ok(self.hello())
    }

    /// Ends a connection that was made under a name which the topic has given up.
    fn check_origin(&mut self, remote: &str) -> Result<(), Error> {
        let is_same = self.link(remote)?.origin == self.geo.record.origin;
        is_same.then_some(()).ok_or_else(|| Error::Unavailable("the topic has been restored, and starts afresh".into()))
    }

    pub(super) fn hello(&self) -> Hello {
        let (record, own) = (&self.geo.record, &self.config.replication);
        let (origin, generation, cluster_number) = (record.origin, record.generation, own.cluster_number);
        Hello { origin, region: own.region.clone(), cluster_number, generation, ..Hello::default() }
    }

    pub(crate) fn begin_link(&mut self, remote: &str, answer: &Hello, has_diverged: bool) -> Result<Index, Error> {
        let cluster_number = self.config.replication.cluster_number;
        self.geo.meet(answer, cluster_number).map_err(Error::not_allowed)?;
        self.save_soon();
        self.check_origin(remote)?;
        if has_diverged {
            tracing::warn!("{}: {remote} has messages from it that it does not know: it takes a new name", self.name);
            self.geo.take_origin(cluster_number, self.now.wall_ms, true);
            self.geo.links.values_mut().for_each(Link::forget_told);
            self.geo.links.values_mut().for_each(|link| link.record.delivered = 0);
            self.subscriptions.keys().cloned().collect::<Vec<_>>().iter().for_each(|name| self.dismiss_consumers(name));
        }
        self.check_origin(remote)?;
        self.go_back_for_lost(remote, answer.mark.map_or(0, |mark| mark.next))?;
        let link = self.link(remote)?;
        let far = (answer.origin, answer.generation);
        if link.saved != link.said || (link.record.far_origin, link.record.far_generation) != far {
            link.forget_told();
        }
        (link.record.far_origin, link.record.far_generation) = far;
        (link.is_connected, link.problem) = (true, answer.obstacle.clone());
        Ok(link.record.floor.unwrap_or(0))
    }

    /// A remote that has been rebuilt or restored lacks entries that it had, and is sent those that are retained.
    fn go_back_for_lost(&mut self, remote: &str, next: u64) -> Result<(), Error> {
        let origin = self.geo.record.origin;
        let found = self.geo.lineage.find(Stretch { origin, first: next, count: 1 }, origin);
        let first = found.first().map_or(0, |run| run.start).max(self.log.segments.start().entries);
        let link = self.link(remote)?;
        if std::mem::replace(&mut link.record.delivered, next) > next {
            (link.record.floor, link.oldest_ms) = (link.record.floor.map(|floor| floor.min(first)), None);
            link.forget_told();
            tracing::warn!("{}: {remote} has lost messages from it, and is sent them again", self.name);
        }
        Ok(())
    }

    pub(crate) fn read_for_link(&mut self, remote: &str, from: Index, max_bytes: usize) -> Result<Reading, Error> {
        self.check_origin(remote)?;
        let (end, floor) = (self.log.segments.end().entries, self.link(remote)?.record.floor);
        let mut reading = Reading { from, end: from, entries: Vec::new(), view: None, rate: self.replicator_rate() };
        let Some(floor) = floor else { return Ok(reading) };
        (reading.from, reading.end) = (self.geo.lineage.next_own(from.max(floor)).min(end), end);
        self.link(remote)?.read = Some(reading.from).filter(|_| max_bytes > 0);
        let mut bytes = 0;
        while let Some(entry) = self.tail.get(reading.from + reading.entries.len() as u64).filter(|_| bytes < max_bytes)
        {
            bytes += entry.weight_bytes();
            reading.entries.push(entry.clone());
        }
        reading.view = (reading.entries.is_empty() && reading.from < end && max_bytes > 0).then(|| self.log.view());
        Ok(reading)
    }

    fn replicator_rate(&mut self) -> Option<Limit> {
        let mut rate = self.config.replication.rate?;
        if rate.is_relative {
            let published: [f64; 2] = self.stored.per_second(self.now.instant).into();
            rate.per_second = [0, 1].map(|lane| rate.per_second[lane].map(|limit| limit + published[lane]));
        }
        Some(rate)
    }

    pub(crate) fn add_news(
        &mut self,
        remote: &str,
        mut draft: Draft,
        bytes: usize,
        settle: bool,
    ) -> Result<Draft, Error> {
        self.check_origin(remote)?;
        let (remote, mut link) = self.geo.links.remove_entry(remote).ok_or(Error::Unloading)?;
        let (parcel, sent) = (&mut draft.parcel, draft.sent.through);
        draft.is_full |= link.tell(parcel, &self.geo, &self.subscriptions, Room { bytes, sent }, self.now.wall_ms);
        draft.sent.said = link.said;
        if settle && link.saved != link.said && !draft.parcel.has_news() {
            (draft.parcel.wants_save, draft.sent.saved) = (true, link.said);
        }
        self.geo.links.insert(remote, link);
        Ok(draft)
    }

    pub(crate) fn confirm_sent(&mut self, remote: &str, sent: Sent) -> Result<(), Error> {
        let (now, next_ms) = (self.now.instant, self.tail.get(sent.through).map(Entry::stored_ms));
        let delivered = self.check_origin(remote).map_or(0, |()| sent.delivered);
        let link = self.link(remote)?;
        (link.heard, link.saved) = (link.heard.max(sent.said), link.saved.max(sent.saved));
        link.record.delivered = link.record.delivered.max(delivered);
        link.out.record(sent.cost[0], sent.cost[1], now);
        if link.record.floor.is_some_and(|floor| floor < sent.through) {
            link.record.floor = Some(sent.through);
            link.oldest_ms = next_ms.or(Some(sent.last_stored_ms).filter(|&ms| ms > 0));
        }
        self.save_unheard();
        Ok(())
    }

    pub(crate) fn interrupt_link(&mut self, remote: &str, problem: String) -> Result<(), Error> {
        let problem = self.is_behind(remote).then_some(problem);
        if let Some(problem) = problem.as_ref().filter(|&it| self.geo.links[remote].problem.as_ref() != Some(it)) {
            tracing::warn!("{}: replication to {remote} waits: {problem}", self.name);
        }
        let link = self.link(remote)?;
        (link.is_connected, link.read, link.problem) = (false, None, problem);
        Ok(())
    }
}
