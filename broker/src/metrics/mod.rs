//! The series of namespaces, topics and subscriptions. They are gathered when a scrape asks, and cost nothing between.

mod ages;
mod book;
mod columns;
mod seats;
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
use geminga_topic::{Meter, TopicHandle};
use parking_lot::Mutex;
use prometheus::IntGauge;
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, timeout_at};

use crate::Config;
use crate::service::Shared;

const MAX_NAMESPACES: usize = 1000;
/// Few, so that a message never waits behind many of these questions.
const TOPICS_ASKED_AT_ONCE: usize = 32;
/// For one topic's answer, and for those of all.
const TOPIC_PATIENCE: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Metrics {
    book: Mutex<Book>,
    ages: tokio::sync::Mutex<Ages>,
    summed_topics: IntGauge,
    summed_subscriptions: IntGauge,
    silent_topics: IntGauge,
}

impl Metrics {
    pub fn new(node: &Node, config: &Config) -> Self {
        let gauge = |name, help| node.metric(IntGauge::new(format!("geminga_broker_metrics_{name}"), help));
        let (topics, subscriptions) = (config.metrics_max_topics, config.metrics_max_subscriptions);
        Self {
            book: Mutex::new(Book::new(Bounds { namespaces: MAX_NAMESPACES, topics, subscriptions })),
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
        let mut readings: Vec<_> = asked.buffer_unordered(TOPICS_ASKED_AT_ONCE).collect().await;
        self.metrics.ages.lock().await.fill(&mut readings, &self.topics).await;
        let write = move || {
            let metrics = &self.metrics;
            let sheet = metrics.book.lock().update(&readings, Instant::now());
            metrics.summed_topics.set(sheet.summed_topics as i64);
            metrics.summed_subscriptions.set(sheet.summed_subscriptions as i64);
            metrics.silent_topics.set(readings.iter().filter(|it| it.figures.is_none()).count() as i64);
            sheet.write(&self.cluster.name)
        };
        tokio::task::spawn_blocking(write).await.unwrap_or_default()
    }
}

async fn read(name: TopicName, handle: TopicHandle, deadline: Instant) -> Reading {
    let now = Instant::now();
    let answer =
        if now < deadline { timeout_at(deadline.min(now + TOPIC_PATIENCE), handle.figures()).await.ok() } else { None };
    Reading { name, traffic: handle.meter().take_unshown(), figures: answer.and_then(Result::ok) }
}
