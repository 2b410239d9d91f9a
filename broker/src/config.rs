//! A broker's settings.

use std::time::Duration;

use geminga_auth::Guard;
use geminga_ledger::{MIN_LINGER, Policy};
use geminga_model::{Location, Quorum};
use geminga_objects::Objects;
use geminga_rpc::broker::{AdvertisedListener, KafkaListener};
use geminga_topic::{TopicConfig, Tracing};

use crate::Error;

const MESSAGE_BYTES: std::ops::RangeInclusive<usize> = 1 << 10..=32 << 20;
const MIN_MEMORY_BYTES: usize = 4 << 20;
const MIN_SEGMENT_BYTES: u64 = 1 << 10;
const BALANCE_INTERVALS: std::ops::RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(3600);
const MIN_IDLE: Duration = Duration::from_secs(1);
const LINGERS: std::ops::RangeInclusive<Duration> = MIN_LINGER..=Duration::from_millis(100);
const FLUSH_INTERVALS: std::ops::RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_secs(10);
const FLUSH_BYTES: std::ops::RangeInclusive<usize> = 1 << 10..=geminga_stream::MAX_FLUSH_BYTES;
const COLLECT_INTERVALS: std::ops::RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(3600);

#[derive(Clone, Debug)]
pub struct Config {
    pub name: String,
    pub location: Location,
    /// What other regions call this one; without it, the cluster's name.
    pub region: Option<String>,
    pub http_url: String,
    /// The second port of the admin API, for clients without TLS.
    pub plain_http_url: Option<String>,
    /// Its other addresses, which clients ask for by name.
    pub advertised_listeners: Vec<AdvertisedListener>,
    pub guard: Guard,
    /// For topics whose policies set none.
    pub default_quorum: Quorum,
    pub min_fault_domains: usize,
    pub max_message_bytes: usize,
    /// For messages in flight: half for sends without a receipt, and half for entries on their way to consumers.
    pub memory_bytes: usize,
    pub max_connections: usize,
    pub max_segment_bytes: u64,
    /// A topic without a send for this long closes its ledger, and is unloaded if it has no clients.
    pub idle_after: Duration,
    /// The longest that an entry of a quiet topic waits to share a sync with those of others.
    pub max_linger: Duration,
    /// Whether messages are traced where their namespace has no policy on that.
    pub traces_messages: bool,
    /// How often the load is compared with the other brokers'; `None` moves no bundle by itself.
    pub balance_interval: Option<Duration>,
    /// How many have series of their own at `/metrics`.
    pub metrics_max_topics: usize,
    pub metrics_max_subscriptions: usize,
    /// Without it, the broker has no stream topics.
    pub objects: Option<Objects>,
    pub streams: geminga_stream::Config,
    /// For each of Kafka's produce requests, its other requests, and what they fetch.
    pub kafka_memory_bytes: usize,
    pub kafka_listeners: Vec<KafkaListener>,
}

impl Config {
    pub fn new(name: String, location: Location, http_url: String) -> Self {
        let placement = Policy { quorum: Quorum::DEFAULT, min_fault_domains: 2 };
        let TopicConfig { max_segment_bytes, idle_after, max_linger, .. } = TopicConfig::new(placement);
        Self {
            name,
            location,
            region: None,
            http_url,
            plain_http_url: None,
            advertised_listeners: Vec::new(),
            guard: Guard::default(),
            default_quorum: placement.quorum,
            min_fault_domains: placement.min_fault_domains,
            max_message_bytes: 5 << 20,
            memory_bytes: 256 << 20,
            max_connections: 10_000,
            max_segment_bytes,
            idle_after,
            max_linger,
            traces_messages: false,
            balance_interval: Some(Duration::from_secs(10)),
            metrics_max_topics: 1000,
            metrics_max_subscriptions: 2000,
            objects: None,
            streams: geminga_stream::Config::default(),
            kafka_memory_bytes: geminga_kafka::Config::default().memory_bytes,
            kafka_listeners: Vec::new(),
        }
    }

    /// Names the first setting that is out of its range. [`start`](crate::start) checks this too.
    pub fn check(&self) -> Result<(), Error> {
        let problem = if !MESSAGE_BYTES.contains(&self.max_message_bytes) {
            format!("the largest message size is {} bytes, and must be from 1 KiB to 32 MiB", self.max_message_bytes)
        } else if self.memory_bytes < MIN_MEMORY_BYTES {
            format!("the message memory is {} bytes, and must be at least 4 MiB", self.memory_bytes)
        } else if self.max_segment_bytes < MIN_SEGMENT_BYTES {
            format!("the segment size is {} bytes, and must be at least 1 KiB", self.max_segment_bytes)
        } else if self.idle_after < MIN_IDLE {
            format!("the topic idle time is {:?}, and must be at least 1s", self.idle_after)
        } else if !self.max_linger.is_zero() && !LINGERS.contains(&self.max_linger) {
            format!("the longest linger is {:?}, and must be 0s, or from 2ms to 100ms", self.max_linger)
        } else if let Some(interval) = self.balance_interval.filter(|interval| !BALANCE_INTERVALS.contains(interval)) {
            format!("the balance interval is {interval:?}, and must be from 100ms to 1h")
        } else if self.max_connections == 0 {
            "the connection limit is 0, and must be at least 1".into()
        } else if !FLUSH_INTERVALS.contains(&self.streams.flush_interval) {
            format!("the flush interval is {:?}, and must be from 1ms to 10s", self.streams.flush_interval)
        } else if !FLUSH_BYTES.contains(&self.streams.flush_bytes) {
            format!("the flush size is {} bytes, and must be from 1 KiB to 32 MiB", self.streams.flush_bytes)
        } else if !COLLECT_INTERVALS.contains(&self.streams.collect_interval) {
            format!("the collect interval is {:?}, and must be from 100ms to 1h", self.streams.collect_interval)
        } else if self.kafka_memory_bytes < MIN_MEMORY_BYTES {
            format!("the Kafka memory is {} bytes, and must be at least 4 MiB", self.kafka_memory_bytes)
        } else {
            return Ok(());
        };
        Err(Error::Config(problem))
    }

    pub(crate) fn placement(&self) -> Policy {
        Policy { quorum: self.default_quorum, min_fault_domains: self.min_fault_domains }
    }

    /// What a topic without policies gets.
    pub(crate) fn topic_defaults(&self) -> TopicConfig {
        TopicConfig {
            max_segment_bytes: self.max_segment_bytes,
            idle_after: self.idle_after,
            max_linger: self.max_linger,
            trace: Tracing { is_on: self.traces_messages, ..Tracing::OFF },
            ..TopicConfig::new(self.placement())
        }
    }
}
