//! Moves the load from region to region, and reads each region's copy of it.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use geminga_pulsar::client::{self, Consumer};
use tokio::time::{sleep, timeout};

use super::topic::{Topic, from_the_start};
use super::{CONCURRENT_TOPICS, Load, POLL_INTERVAL, SETTLE_TIMEOUT, persevering};
use crate::Error;
use crate::check::history::{Mark, Read, TopicHistory};

/// How long clients that leave a region wait for their last receipts. What has none by then has an unknown outcome.
const LEAVE_TIMEOUT: Duration = Duration::from_millis(500);

fn confirmed(history: &TopicHistory) -> impl Iterator<Item = Mark> {
    let producers = history.producers.iter().enumerate();
    producers.flat_map(|(producer, it)| (0..it.receipts.len()).map(move |sequence| Mark { producer, sequence }))
}

/// What has a receipt, or has been found in any region.
fn known(history: &TopicHistory) -> HashSet<Mark> {
    confirmed(history).chain(history.copies.iter().flatten().filter_map(|read| read.mark)).collect()
}

impl Load {
    pub async fn move_to(&mut self, region: &str) -> Result<String, Error> {
        let site = self.sites.iter().position(|site| site.region.as_deref() == Some(region));
        let site = site.ok_or_else(|| Error::Invalid(format!("there is no region {region:?}")))?;
        self.stop.cancel();
        self.leave.cancel();
        let leaving = async {
            while self.producers.join_next().await.is_some() {}
            while self.consumers.join_next().await.is_some() {}
        };
        let has_left = timeout(LEAVE_TIMEOUT, leaving).await.is_ok();
        self.producers.shutdown().await;
        self.consumers.shutdown().await;
        let opened = self.open(site).await?;
        self.set_going(site, opened);
        let how = if has_left { "closed" } else { "were abandoned, for want of an answer" };
        Ok(format!(
            "the old clients {how}; {} producers and {} consumers are attached",
            self.producers.len(),
            self.consumers.len()
        ))
    }

    /// Waits until a reader in each region has had every message that has a receipt now. Returns their bytes too.
    pub async fn wait_for_replication(&self, patience: Duration) -> Result<(String, u64), Error> {
        let wanted: Vec<_> = self.topics.iter().map(|topic| confirmed(&topic.history.lock()).collect()).collect();
        self.read_copies(&wanted, Instant::now() + patience).await?;
        let count: usize = wanted.iter().map(HashSet::len).sum();
        let evidence = format!("a reader in each of {} regions has had all {count} messages", self.sites.len());
        Ok((evidence, (count * self.shape.size) as u64))
    }

    /// Reads every region's copies, then waits until the live consumers have had all that is in them.
    pub(super) async fn drain_regions(&self, deadline: Instant) -> Result<String, Error> {
        let all_known = || Vec::from_iter(self.topics.iter().map(|topic| known(&topic.history.lock())));
        let wanted = all_known();
        self.read_copies(&wanted, deadline).await?;
        // A message without a receipt may have been found in one region while it was on its way to another.
        let found = all_known();
        if found != wanted {
            self.read_copies(&found, deadline).await?;
        }
        // One that never gets there has skipped messages, which the checker reports.
        let deadline = Instant::now() + SETTLE_TIMEOUT;
        for (topic, mut undelivered) in self.topics.iter().zip(found) {
            let mut seen = 0;
            while !undelivered.is_empty() && self.failure().is_none() && Instant::now() < deadline {
                let news = topic.history.lock().deliveries[seen..].to_vec();
                news.iter().filter_map(|delivery| delivery.read.mark).for_each(|mark| _ = undelivered.remove(&mark));
                seen += news.len();
                if !undelivered.is_empty() {
                    sleep(POLL_INTERVAL).await;
                }
            }
        }
        let read: usize = self.topics.iter().map(|topic| topic.history.lock().copies.concat().len()).sum();
        Ok(format!("read {read} messages back from {} topics in {} regions", self.topics.len(), self.sites.len()))
    }

    /// `wanted` has a set for each topic.
    async fn read_copies(&self, wanted: &[HashSet<Mark>], deadline: Instant) -> Result<(), Error> {
        let copies = self.topics.iter().zip(wanted).flat_map(|it| (0..self.sites.len()).map(move |site| (it, site)));
        let reading = copies.map(async |((topic, wanted), site)| {
            let read = async || {
                let reader = self.sites[site].clients[0].1.consumer(&topic.name, from_the_start(None)).await?;
                topic.read_copy(site, reader, wanted.clone()).await
            };
            let cause = persevering(deadline, read).await.err()?;
            let copy = &topic.history.lock().copies[site];
            let had: HashSet<_> = copy.iter().filter_map(|read| read.mark).collect();
            let (region, lacking) =
                (self.sites[site].region.as_deref().unwrap_or_default(), wanted.difference(&had).count());
            Some(format!("{} lacks {lacking} messages in {region}: {cause}", topic.name))
        });
        let outcomes: Vec<_> = stream::iter(reading).buffer_unordered(CONCURRENT_TOPICS).collect().await;
        match &outcomes.into_iter().flatten().collect::<Vec<_>>()[..] {
            [] => Ok(()),
            short @ [first, ..] => {
                Err(Error::Failed(format!("{} copies of topics are not whole ({first})", short.len())))
            }
        }
    }
}

impl Topic {
    /// Reads until it has had all of `wanted`, and on to the end that the broker states then.
    async fn read_copy(
        &self,
        site: usize,
        mut reader: Consumer,
        mut wanted: HashSet<Mark>,
    ) -> Result<(), client::Error> {
        self.history.lock().copies[site].clear();
        let next = async |reader: &mut Consumer| {
            let read = self.read(reader.receive().await)?;
            self.history.lock().copies[site].push(read);
            Ok::<Read, client::Error>(read)
        };
        let mut reached = None;
        while !wanted.is_empty() {
            let read = next(&mut reader).await?;
            read.mark.iter().for_each(|mark| _ = wanted.remove(mark));
            reached = Some(read.id);
        }
        if let Some(&last) = reader.last_entries().await?.first() {
            while reached
                .is_none_or(|id| id.whole_entry() < last || id.batch.is_some_and(|(index, size)| index + 1 < size))
            {
                reached = Some(next(&mut reader).await?.id);
            }
        }
        reader.close().await;
        Ok(())
    }
}
