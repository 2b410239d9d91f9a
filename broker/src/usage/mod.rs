//! Metering: collects what topics have carried and what they hold, and keeps it in the metastore by namespace and hour.

mod books;
mod record;
mod report;
mod sizes;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use books::Books;
pub(crate) use books::forget_tenant;
use geminga_admin::usage::{Hour, Traffic};
use geminga_meta::{Error, Meta};
use geminga_model::{NamespaceName, TopicName};
use geminga_topic::{Meter, wall_clock_ms};
pub(crate) use report::{MAX_ROWS, first_hour_kept, rows};
use sizes::Sizes;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::service::Shared;

/// Counts are collected and saved this often, so a crash loses about as much.
const INTERVAL: Duration = Duration::from_secs(5);
/// The sizes of the topics of a tenant that has a cap on storage are saved this often.
const CAPPED_INTERVAL: Duration = Duration::from_secs(1);
/// The size of a busy topic that has hardly changed is saved in one of so many rounds.
const ROUNDS_PER_EXACT_SIZE: u64 = 12;
const ROUNDS_PER_EXPIRY: u64 = 120;
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(2);
const MAX_REPORTS_AT_ONCE: usize = 2;

pub(crate) struct Usage {
    books: Books,
    pub sizes: Sizes,
    /// Each report may take tens of megabytes.
    pub report_turns: Semaphore,
}

impl Usage {
    pub async fn start(meta: &Meta, cluster: &str) -> Result<Self, Error> {
        Ok(Self {
            books: Books::new(meta.clone(), cluster),
            sizes: Sizes::start(meta).await?,
            report_turns: Semaphore::new(MAX_REPORTS_AT_ONCE),
        })
    }

    /// For stream topics, which have no owner to keep a meter.
    pub fn count(&self, namespace: &NamespaceName, traffic: Traffic) {
        self.books.count(namespace, Hour::holding(wall_clock_ms()), || traffic);
    }

    /// Takes a topic's counts. Its size is saved if it has changed much, if no message has come, or if `is_exact`.
    pub fn collect(&self, topic: &TopicName, meter: &Meter, is_exact: bool) {
        let traffic = self.books.count(topic.namespace(), Hour::holding(wall_clock_ms()), || meter.take_traffic());
        self.sizes.note(topic, meter, is_exact || traffic.messages_in == 0);
    }
}

impl Shared {
    pub(crate) async fn meter(self: Arc<Self>) {
        let usage = &self.usage;
        // This never waits for the metastore, so that traffic is put in the right hour while that is away.
        let collecting = async {
            for round in 1.. {
                sleep(INTERVAL).await;
                self.collect_usage(round % ROUNDS_PER_EXACT_SIZE == 0);
                usage.books.due.notify_one();
            }
        };
        let saving = async {
            let mut peaks = BTreeMap::new();
            for round in 0.. {
                usage.books.due.notified().await;
                let is_first = self.ownership.brokers().into_keys().next() == self.ownership.session();
                if is_first {
                    self.sample_storage(&mut peaks).await;
                }
                usage.books.save().await;
                if is_first && round % ROUNDS_PER_EXPIRY == 0 {
                    usage.books.expire_a_day(first_hour_kept().day()).await;
                }
            }
        };
        let sizing = async {
            loop {
                sleep(CAPPED_INTERVAL).await;
                let is_capped = |it: &NamespaceName| self.quotas.of(it.tenant()).storage_bytes.is_some();
                if self.quotas.tenants.read(|all| all.values().any(|quota| quota.storage_bytes.is_some())) {
                    let capped = self.topics.loaded(|bundle| is_capped(&bundle.namespace));
                    capped.iter().for_each(|(name, handle)| usage.sizes.note(name, handle.meter(), true));
                }
                usage.sizes.save().await;
            }
        };
        tokio::join!(collecting, saving, sizing);
    }

    /// Saves what is left, at a shutdown.
    pub(crate) async fn finish_metering(&self) {
        self.collect_usage(true);
        // The first may only finish a save that was cut short.
        let books = async { (self.usage.books.save().await, self.usage.books.save().await) };
        if timeout(SHUTDOWN_PATIENCE, async { tokio::join!(books, self.usage.sizes.save()) }).await.is_err() {
            tracing::warn!("the latest usage could not be saved: the metastore does not answer");
        }
    }

    fn collect_usage(&self, is_exact: bool) {
        for (name, handle) in self.topics.loaded(|_| true) {
            self.usage.collect(&name, handle.meter(), is_exact);
        }
    }

    /// Books each namespace that holds more than it has yet in this hour. One broker does this for all.
    async fn sample_storage(&self, peaks: &mut BTreeMap<NamespaceName, (Hour, u64)>) {
        self.usage.sizes.forget_absent(&self.migrations).await;
        let hour = Hour::holding(wall_clock_ms());
        let before = std::mem::take(peaks);
        let mut held = self.stream_sizes();
        for (namespace, bytes) in self.usage.sizes.by_namespace() {
            *held.entry(namespace).or_default() += bytes;
        }
        for (namespace, bytes) in held {
            let booked = before.get(&namespace).filter(|(at, _)| *at == hour).map_or(0, |&(_, peak)| peak);
            if bytes > booked {
                self.usage.books.hold(&namespace, hour, bytes);
            }
            peaks.insert(namespace, (hour, bytes.max(booked)));
        }
    }
}
