//! Producers and consumers on many topics, from before the first fault to the final drain.

mod kafka;
mod payload;
mod regions;
mod topic;

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use geminga_model::TopicName;
use geminga_node::{CancellationToken, Dialer};
use geminga_pulsar::client::{
    self, Client, ClientOptions, Consumer, ConsumerOptions, Producer, ProducerOptions, ServiceUrl,
};
pub(crate) use kafka::KafkaClient;
use parking_lot::Mutex;
use payload::Payloads;
pub(crate) use payload::{MAGIC as PAYLOAD_MAGIC, MIN_PAYLOAD_BYTES};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout_at};
use topic::{Pace, Topic, from_the_start};

use crate::check::history::{ProducerHistory, Stay, TopicHistory};
use crate::{Error, LoadShape};

/// The history takes about 250 bytes for each.
const MAX_MESSAGES: usize = 10_000_000;
/// How many topics are opened, or drained, at a time.
const CONCURRENT_TOPICS: usize = 32;
/// For opening a topic, for the last receipts, and for the live consumers to catch up.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(60);
/// The drain has the settle timeout, and this for each message.
const DRAIN_TIME_PER_MESSAGE: Duration = Duration::from_micros(200);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// Every second producer batches up to this many messages, so that both kinds of entry meet each fault.
const MAX_BATCH_MESSAGES: u32 = 32;

/// The client of one zone. It leaves a silent broker after 1.5 s.
pub(crate) fn client(url: ServiceUrl, dialer: Dialer) -> Client {
    let options = ClientOptions {
        dialer,
        keep_alive: Duration::from_millis(500),
        connect_timeout: Duration::from_secs(1),
        operation_timeout: Duration::from_secs(10),
        max_retry_delay: Duration::from_millis(250),
    };
    Client::new(url, options)
}

/// The clients of one region, or of a cluster that is in none.
pub(crate) struct Site {
    pub region: Option<String>,
    /// By zone. There is at least one.
    pub clients: Vec<(String, Client)>,
}

/// One topic's clients at one site. Each producer comes with its zone.
struct Opened {
    producers: Vec<(String, Producer)>,
    consumer: Consumer,
}

pub(crate) struct Load {
    /// When the first message was sent. All times count from here.
    pub epoch: Instant,
    shape: LoadShape,
    /// The clients start at the first. A Kafka load has none.
    sites: Vec<Site>,
    /// By zone, for a Kafka load.
    kafka: Vec<KafkaClient>,
    topics: Vec<Arc<Topic>>,
    /// Ends the producers of the present site.
    stop: CancellationToken,
    /// Ends its consumers.
    leave: CancellationToken,
    producers: JoinSet<()>,
    consumers: JoinSet<()>,
}

impl Load {
    fn idle(shape: &LoadShape, names: &[TopicName], sites: Vec<Site>) -> Self {
        let run = rand::random();
        let topics = names.iter().zip(0..).map(|(name, topic)| {
            let payloads = Payloads { run, topic, size_bytes: shape.size };
            let history = Mutex::new(TopicHistory { name: name.to_string(), ..Default::default() });
            Arc::new(Topic { name: name.clone(), payloads, history })
        });
        Self {
            epoch: Instant::now(),
            shape: shape.clone(),
            sites,
            kafka: Vec::new(),
            topics: topics.collect(),
            stop: CancellationToken::new(),
            leave: CancellationToken::new(),
            producers: JoinSet::new(),
            consumers: JoinSet::new(),
        }
    }

    pub async fn start(shape: &LoadShape, names: &[TopicName], sites: Vec<Site>) -> Result<Self, Error> {
        let mut load = Self::idle(shape, names, sites);
        for site in 0..load.sites.len() {
            // This subscription never acknowledges, so it keeps every message for the drain.
            let hold = async |name: &TopicName, zones: &[&(String, Client)]| {
                zones[0].1.consumer(name, from_the_start(Some("drill-hold"))).await?.close().await;
                Ok(())
            };
            load.for_each_topic(site, hold).await?;
        }
        let opened = load.open(0).await?;
        load.epoch = Instant::now();
        load.set_going(0, opened);
        Ok(load)
    }

    fn has_regions(&self) -> bool {
        self.sites.len() > 1
    }

    /// Calls `open` with each topic, and a client for each of its producers and for its consumer.
    async fn for_each_topic<T>(
        &self,
        site: usize,
        open: impl AsyncFn(&TopicName, &[&(String, Client)]) -> Result<T, client::Error>,
    ) -> Result<Vec<T>, Error> {
        let opening = self.topics.iter().enumerate().map(async |(index, topic)| {
            let clients = self.sites[site].clients.iter().cycle().skip(index);
            let zones: Vec<_> = clients.take(self.shape.producers_per_topic + 1).collect();
            let opened = persevering(Instant::now() + SETTLE_TIMEOUT, || open(&topic.name, &zones)).await;
            opened.map_err(Error::cannot(format!("open {}", topic.name)))
        });
        stream::iter(opening).buffered(CONCURRENT_TOPICS).try_collect().await
    }

    async fn open(&self, site: usize) -> Result<Vec<Opened>, Error> {
        let is_replicated = self.has_regions();
        self.for_each_topic(site, async |name, zones| open(name, zones, is_replicated).await).await
    }

    /// Each producer takes over from the last that had its name, if one did.
    fn set_going(&mut self, site: usize, opened: Vec<Opened>) {
        (self.stop, self.leave) = Default::default();
        let (epoch, per_topic) = (self.epoch, self.shape.producers_per_topic);
        let now = epoch.elapsed();
        for (topic, Opened { producers, consumer }) in self.topics.iter().zip(opened) {
            let mut history = topic.history.lock();
            if self.has_regions() {
                let first_delivery = history.deliveries.len();
                history.stays.push(Stay { region: site, first_delivery });
                history.copies.resize(self.sites.len(), Vec::new());
            }
            for (zone, producer) in producers {
                let index = history.producers.len();
                let namesakes = history.producers.iter().skip(index % per_topic).step_by(per_topic);
                let first_sequence_id: usize = namesakes.map(|earlier| earlier.sent_at.len()).sum();
                if let Some(last) = index.checked_sub(per_topic) {
                    history.producers[last].successor = Some(index);
                }
                history.producers.push(ProducerHistory { zone, ..Default::default() });
                let pace = self.next_pace(now, first_sequence_id);
                self.producers.spawn(topic.clone().produce(index, producer, pace));
            }
            self.consumers.spawn(topic.clone().consume(consumer, epoch, self.leave.clone()));
        }
    }

    /// For the producer that is started next. Each has a moment of its own in the interval.
    fn next_pace(&self, now: Duration, first_sequence_id: usize) -> Pace {
        let spacing = Duration::from_secs(1) / self.shape.rate as u32;
        Pace {
            epoch: self.epoch,
            first: now + spacing * self.producers.len() as u32,
            interval: spacing * self.shape.producers() as u32,
            max_messages: MAX_MESSAGES / self.shape.producers() - first_sequence_id,
            first_sequence_id,
            stop: self.stop.clone(),
        }
    }

    /// The topics on which a producer outside `cut_zones` has no receipt yet for anything sent after `since`.
    pub fn stalled(&self, since: Duration, cut_zones: &[String]) -> Vec<&TopicName> {
        let is_stalled = |producer: &ProducerHistory| {
            let newest = producer.receipts.len().checked_sub(1).map(|last| producer.sent_at[last]);
            producer.successor.is_none()
                && !cut_zones.iter().any(|zone| producer.depends_on(zone))
                && newest.is_none_or(|sent_at| sent_at < since)
        };
        let stalled = self.topics.iter().filter(|topic| topic.history.lock().producers.iter().any(is_stalled));
        stalled.map(|topic| &topic.name).collect()
    }

    /// Why a client has stopped for good, if one has.
    pub fn failure(&self) -> Option<String> {
        self.topics.iter().find_map(|topic| topic.history.lock().failure.clone())
    }

    /// Stops sending, and waits for the receipts that are outstanding.
    pub async fn stop(&mut self) -> Result<String, Error> {
        self.stop.cancel();
        let finishing = async { while self.producers.join_next().await.is_some() {} };
        let finished = tokio::time::timeout(SETTLE_TIMEOUT, finishing).await;
        let waiting = self.producers.len();
        self.producers.shutdown().await;
        match finished {
            Ok(()) => Ok(format!("{} messages have a receipt", self.acknowledged())),
            Err(_) => Err(Error::Failed(format!("{waiting} producers still lacked receipts after {SETTLE_TIMEOUT:?}"))),
        }
    }

    /// Reads every topic from its start, then waits for the live consumers to get as far.
    pub async fn drain(&self) -> Result<String, Error> {
        let deadline = Instant::now() + SETTLE_TIMEOUT + DRAIN_TIME_PER_MESSAGE * self.acknowledged() as u32;
        if self.has_regions() {
            return self.drain_regions(deadline).await;
        }
        let draining = self.topics.iter().enumerate().map(|(index, topic)| async move {
            let outcome = match self.sites.first().map(|site| &site.clients) {
                Some(clients) => persevering(deadline, || topic.drain(&clients[index % clients.len()].1)).await,
                None => persevering(deadline, || topic.drain_stream(&self.kafka[index % self.kafka.len()])).await,
            };
            outcome.err().map(|cause| format!("{}: {cause}", topic.name))
        });
        let outcomes: Vec<_> = stream::iter(draining).buffer_unordered(CONCURRENT_TOPICS).collect().await;
        if let unread @ [first, ..] = &outcomes.into_iter().flatten().collect::<Vec<_>>()[..] {
            let count = unread.len();
            return Err(Error::Failed(format!(
                "{count} topics could not be read to the end, so the rest counts as lost ({first})"
            )));
        }
        let is_behind = |topic: &Arc<Topic>| {
            let history = topic.history.lock();
            let reached = history.deliveries.last().map(|delivery| delivery.read.id);
            history.failure.is_none() && reached < history.stored.last().map(|read| read.id)
        };
        // One that never gets there has skipped messages, which the checker reports.
        let deadline = Instant::now() + SETTLE_TIMEOUT;
        while self.topics.iter().any(is_behind) && Instant::now() < deadline {
            sleep(POLL_INTERVAL).await;
        }
        let read: usize = self.topics.iter().map(|topic| topic.history.lock().stored.len()).sum();
        Ok(format!("read {read} messages back from {} topics", self.topics.len()))
    }

    pub fn acknowledged(&self) -> usize {
        let of_topic =
            |topic: &Arc<Topic>| topic.history.lock().producers.iter().map(|p| p.receipts.len()).sum::<usize>();
        self.topics.iter().map(of_topic).sum()
    }

    pub async fn into_histories(mut self) -> Vec<TopicHistory> {
        self.producers.shutdown().await;
        self.consumers.shutdown().await;
        self.topics.iter().map(|topic| std::mem::take(&mut *topic.history.lock())).collect()
    }
}

/// The last of `zones` consumes, and the others produce.
async fn open(name: &TopicName, zones: &[&(String, Client)], is_replicated: bool) -> Result<Opened, client::Error> {
    let (producing, (_, consuming)) = (&zones[..zones.len() - 1], zones[zones.len() - 1]);
    let consumer =
        consuming.consumer(name, ConsumerOptions { is_replicated, ..from_the_start(Some("drill-live")) }).await?;
    let mut producers = Vec::new();
    for (index, (zone, client)) in producing.iter().enumerate() {
        let max_batch_messages = if index % 2 == 1 { MAX_BATCH_MESSAGES } else { 1 };
        let options =
            ProducerOptions { name: Some(format!("drill-{index}")), max_batch_messages, ..Default::default() };
        producers.push((zone.clone(), client.producer(name, options).await?));
    }
    Ok(Opened { producers, consumer })
}

/// Repeats `attempt` while the cluster is unavailable.
async fn persevering<T, F>(deadline: Instant, mut attempt: impl FnMut() -> F) -> Result<T, client::Error>
where
    F: Future<Output = Result<T, client::Error>>,
{
    let mut last = "no answer".to_owned();
    while Instant::now() < deadline {
        match timeout_at(deadline.into(), attempt()).await {
            Ok(Err(client::Error::Unavailable(cause))) => last = cause,
            Ok(outcome) => return outcome,
            Err(_) => break,
        }
        sleep(POLL_INTERVAL).await;
    }
    Err(client::Error::Unavailable(format!("out of time ({last})")))
}
