//! The series of namespaces, topics and subscriptions. They are gathered when a scrape asks, and cost nothing between.

mod ages;
mod book;
mod columns;
mod seats;
mod streams;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use ages::Ages;
use book::{Book, Bounds, Reading};
use futures::{FutureExt, StreamExt};
use geminga_admin::usage::Traffic;
use geminga_model::TopicName;
use geminga_node::Node;
use geminga_node::metrics::Page;
use geminga_stream::{Streams, Topic};
use geminga_topic::{Meter, TopicHandle};
use parking_lot::Mutex;
use prometheus::IntGauge;
use streams::{StreamBook, StreamReading};
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, timeout_at};

use crate::Config;
use crate::census::{self, Lag};
use crate::service::Shared;
use crate::stream_reports::Holdings;

const MAX_NAMESPACES: usize = 1000;
/// Few, so that a message never waits behind many of these questions.
const TOPICS_ASKED_AT_ONCE: usize = 32;
/// For one topic's answer, and for those of all.
const TOPIC_PATIENCE: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Metrics {
    book: Mutex<Book>,
    bounds: Bounds,
    /// Only while this broker reports for the cluster.
    stream_book: Mutex<Option<StreamBook>>,
    ages: tokio::sync::Mutex<Ages>,
    summed_topics: IntGauge,
    summed_subscriptions: IntGauge,
    silent_topics: IntGauge,
}

impl Metrics {
    pub fn new(node: &Node, config: &Config) -> Self {
        let gauge = |name, help| node.metric(IntGauge::new(format!("geminga_broker_metrics_{name}"), help));
        let (topics, subscriptions) = (config.metrics_max_topics, config.metrics_max_subscriptions);
        let bounds = Bounds { namespaces: MAX_NAMESPACES, topics, subscriptions };
        Self {
            book: Mutex::new(Book::new(bounds)),
            bounds,
            stream_book: Mutex::default(),
            ages: Default::default(),
            summed_topics: gauge("summed_topics", "Topics that the last scrape had only in remainders"),
            summed_subscriptions: gauge("summed_subscriptions", "The same for durable subscriptions"),
            silent_topics: gauge("silent_topics", "Topics whose gauges it lacked, since they did not answer in time"),
        }
    }

    /// Takes the last counts of a topic whose task has ended.
    pub fn retire(&self, topic: &TopicName, meter: &Meter) {
        let traffic = meter.take_unshown();
        if traffic != Traffic::default() {
            self.book.lock().count(topic, traffic, Instant::now());
        }
    }
}

impl Shared {
    pub(crate) fn show_topics(self: &Arc<Self>) {
        let shared = Arc::downgrade(self);
        self.node.tenant_metrics(move || {
            let page = shared.upgrade().map(Self::page);
            async { futures::future::OptionFuture::from(page).await.unwrap_or_default() }
        });
    }

    async fn page(self: Arc<Self>) -> Page {
        let mut loaded = self.topics.loaded(|_| true);
        // The runtime would otherwise say "not yet" for all but the first hundred or so, to make this task yield.
        let is_loaded = |handle: &TopicHandle| matches!(unconstrained(handle.loaded()).now_or_never(), Some(Ok(())));
        loaded.retain(|(_, handle)| !handle.is_closed() && is_loaded(handle));
        let deadline = Instant::now() + PATIENCE;
        let asked = futures::stream::iter(loaded).map(move |(name, handle)| read(name, handle, deadline));
        let asked = asked.buffer_unordered(TOPICS_ASKED_AT_ONCE).collect::<Vec<_>>();
        let (mut readings, lags) = tokio::join!(asked, self.reported_lags());
        self.metrics.ages.lock().await.fill(&mut readings, &self.topics).await;
        let write = move || {
            let metrics = &self.metrics;
            let sheet = metrics.book.lock().update(&readings, Instant::now());
            metrics.summed_topics.set(sheet.summed_topics as i64);
            metrics.summed_subscriptions.set(sheet.summed_subscriptions as i64);
            metrics.silent_topics.set(readings.iter().filter(|it| it.figures.is_none()).count() as i64);
            let mut page = sheet.write(&self.cluster.name);
            self.write_streams(&mut page, lags.as_deref().unwrap_or_default());
            page
        };
        tokio::task::spawn_blocking(write).await.unwrap_or_default()
    }

    /// The engine, if this broker reports for the cluster: it is the oldest, by preference of those that serve Kafka.
    fn reported_streams(&self) -> Option<&Streams> {
        let streams = &self.streaming.as_ref().filter(|_| self.ownership.is_fresh())?.streams;
        let brokers = self.ownership.brokers();
        let (oldest, _) = brokers.into_iter().min_by_key(|(lease, it)| (it.kafka_address.is_none(), *lease))?;
        (Some(oldest) == self.ownership.session()).then_some(streams)
    }

    async fn reported_lags(self: &Arc<Self>) -> Option<Arc<[Lag]>> {
        self.lags(self.reported_streams()?, TOPIC_PATIENCE).await
    }

    fn write_streams(&self, page: &mut Page, lags: &[Lag]) {
        let mut book = self.metrics.stream_book.lock();
        let Some(streams) = self.reported_streams() else { return drop(book.take()) };
        let read = |topic: Arc<Topic>| {
            let bounds: Vec<_> = census::bounds(streams, &topic).collect();
            let intake = bounds.iter().fold([0, 0], |[records, bytes], it| [records + it.end, bytes + it.total_bytes]);
            StreamReading { topic, intake, holdings: bounds.into_iter().map(Holdings::from).sum() }
        };
        let now_ms = geminga_stream::now_ms();
        let readings: Vec<_> = self.served_streams(streams).into_iter().map(read).collect();
        let book = book.get_or_insert_with(|| StreamBook::new(self.metrics.bounds));
        book.write(page, &self.cluster.name, &readings, lags, now_ms);
    }
}

async fn read(name: TopicName, handle: TopicHandle, deadline: Instant) -> Reading {
    let now = Instant::now();
    let answer =
        if now < deadline { timeout_at(deadline.min(now + TOPIC_PATIENCE), handle.figures()).await.ok() } else { None };
    Reading { name, traffic: handle.meter().take_unshown(), figures: answer.and_then(Result::ok) }
}
