//! A small Pulsar client for Geminga's own tools. It reconnects by itself, and works against Apache Pulsar too.
//!
//! Its [`Dialer`] has its TLS and its credentials. It has no schemas, chunking or transactions.

mod connection;
mod consumer;
mod lookup;
mod message;
mod pipe;
mod producer;
mod publisher;
mod subscriber;
#[cfg(test)]
mod tests;

use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

pub use connection::Connection;
pub use consumer::{Consumer, ConsumerOptions};
use geminga_node::Dialer;
pub use message::{Message, MessageId, Outgoing};
pub use pipe::{Pipe, Receipts};
pub use producer::{Producer, ProducerOptions, Receipt};

use crate::proto::ServerError;

/// Each with its default port.
const SCHEMES: [(&str, u16); 2] = [("pulsar://", 6650), ("pulsar+ssl://", 6651)];
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(25);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Trying again may work. Whether the request took effect is unknown.
    #[error("{0}")]
    Unavailable(String),
    /// The broker said no, and will again.
    #[error("the broker refused: {message} ({})", code.as_str_name())]
    Refused { code: ServerError, message: String },
    /// The caller's own input is wrong.
    #[error("{0}")]
    Invalid(String),
    /// One entry cannot be decoded. The consumer goes on with the next.
    #[error("cannot read message {id}: {cause}")]
    Unreadable { id: MessageId, cause: String },
}

impl Error {
    fn from_broker(code: i32, message: String) -> Self {
        use ServerError::*;
        match ServerError::try_from(code).unwrap_or(UnknownError) {
            // A name stays busy until the broker notices that its last connection is dead.
            code @ (UnknownError
            | MetadataError
            | PersistenceError
            | ServiceNotReady
            | TooManyRequests
            | ProducerBusy
            | ConsumerBusy
            | ChecksumError
            | ProducerBlockedQuotaExceededError) => Self::Unavailable(format!("{message} ({})", code.as_str_name())),
            code => Self::Refused { code, message },
        }
    }
}

/// `pulsar://host:port,host:port`, or the same with `pulsar+ssl://`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceUrl {
    hosts: Vec<String>,
    is_tls: bool,
}

impl FromStr for ServiceUrl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let invalid = || {
            Error::Invalid(format!(
                "{text:?} is not a service URL: write pulsar://host:port,host:port, or pulsar+ssl://"
            ))
        };
        let (scheme, default_port) = SCHEMES.into_iter().find(|it| text.starts_with(it.0)).ok_or_else(invalid)?;
        let list = text[scheme.len()..].trim_end_matches('/');
        let hosts = list.split(',').map(|address| {
            let (host, port) = match address.rsplit_once(':').filter(|_| !address.ends_with(']')) {
                Some((host, port)) => (host, port.parse().ok()?),
                None => (address, default_port),
            };
            let plain = host.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:[]".contains(c));
            (plain && !host.is_empty()).then(|| format!("{host}:{port}"))
        });
        Ok(Self { hosts: hosts.collect::<Option<_>>().ok_or_else(invalid)?, is_tls: scheme.contains("ssl") })
    }
}

#[derive(Clone, Debug)]
pub struct ClientOptions {
    pub dialer: Dialer,
    /// A quiet connection is pinged this often, and dropped after three such intervals of silence.
    pub keep_alive: Duration,
    /// For a connection's handshake.
    pub connect_timeout: Duration,
    /// For one request, and for retrying a producer's or consumer's first attachment. Later ones are retried for ever.
    pub operation_timeout: Duration,
    /// Retries start 25 ms apart and slow down to this.
    pub max_retry_delay: Duration,
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self {
            dialer: Dialer::direct(),
            keep_alive: Duration::from_secs(10),
            connect_timeout: Duration::from_secs(10),
            operation_timeout: Duration::from_secs(30),
            max_retry_delay: Duration::from_secs(1),
        }
    }
}

/// Holds one connection per broker, for all its producers and consumers. Cheap to clone.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    options: ClientOptions,
    brokers: lookup::Brokers,
}

impl Client {
    /// Connects on first use.
    pub fn new(url: ServiceUrl, options: ClientOptions) -> Self {
        let options = ClientOptions { dialer: options.dialer.for_scheme(url.is_tls), ..options };
        Self(Arc::new(Shared { options, brokers: lookup::Brokers::new(url.hosts) }))
    }

    fn backoff(&self) -> Backoff {
        Backoff::new(FIRST_RETRY_DELAY, self.0.options.max_retry_delay)
    }

    /// Repeats `attempt` while it is unavailable, until the operation timeout.
    async fn retrying<T, F>(&self, mut attempt: impl FnMut() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let (started, mut backoff) = (tokio::time::Instant::now(), self.backoff());
        loop {
            match attempt().await {
                Err(Error::Unavailable(_)) if started.elapsed() < self.0.options.operation_timeout => {
                    backoff.wait().await;
                }
                outcome => return outcome,
            }
        }
    }
}

/// Pauses that double up to a limit, each shortened at random by up to half.
pub struct Backoff {
    first: Duration,
    next: Duration,
    max: Duration,
}

impl Backoff {
    pub fn new(first: Duration, max: Duration) -> Self {
        Self { first, next: first, max }
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.next.min(self.max).mul_f64(rand::random_range(0.5..1.0))).await;
        self.next = self.next.saturating_mul(2).min(self.max);
    }

    pub fn reset(&mut self) {
        self.next = self.first;
    }
}

/// Requests, producers and consumers draw their ids from one sequence, so that an id alone says who is meant.
fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}
