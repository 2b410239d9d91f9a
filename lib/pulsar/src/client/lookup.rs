//! Finding a topic's partitions and its owner, and keeping one connection to each broker.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared, select_ok};
use geminga_model::TopicName;
use parking_lot::Mutex;

use super::connection::{Connection, unexpected};
use super::{Client, Error};
use crate::Command;
use crate::proto::command_lookup_topic_response::LookupType;
use crate::proto::{CommandLookupTopic, CommandPartitionedTopicMetadata, command_partitioned_topic_metadata_response};

const MAX_REDIRECTS: usize = 20;
const MAX_PARTITIONS: u32 = 100_000;

/// Shared by all who want it, so that a thousand producers wait out a silent broker once, not in turn.
type Connecting = Shared<BoxFuture<'static, Result<Arc<Connection>, Error>>>;

pub(super) struct Brokers {
    service_hosts: Vec<String>,
    /// The service host to try first. It moves on after a failure.
    preferred: AtomicUsize,
    /// By address, and the broker behind it if it is a proxy.
    connections: Mutex<HashMap<(String, Option<String>), Connecting>>,
}

impl Brokers {
    pub fn new(service_hosts: Vec<String>) -> Self {
        let preferred = AtomicUsize::new(rand::random_range(..service_hosts.len()));
        Self { service_hosts, preferred, connections: Mutex::default() }
    }
}

impl Client {
    /// The partitions of a topic, or the topic itself if it has none.
    pub(super) async fn partitions(&self, topic: &TopicName) -> Result<Vec<TopicName>, Error> {
        let ask = |_, service: Arc<Connection>| async move {
            let topic = topic.to_string();
            let request = |request_id| CommandPartitionedTopicMetadata { topic, request_id, ..Default::default() };
            match service.request(request).await? {
                Command::PartitionedMetadataResponse(reply)
                    if reply.response() == command_partitioned_topic_metadata_response::LookupType::Failed =>
                {
                    Err(Error::from_broker(reply.error.unwrap_or_default(), reply.message.unwrap_or_default()))
                }
                Command::PartitionedMetadataResponse(reply) => Ok(reply.partitions()),
                other => Err(unexpected(&other)),
            }
        };
        match self.retrying(|| self.with_service(ask)).await? {
            0 => Ok(vec![topic.clone()]),
            count @ ..=MAX_PARTITIONS => Ok((0..count).map(|index| topic.partition(index)).collect()),
            count => Err(Error::Invalid(format!("{topic} has {count} partitions; the limit is {MAX_PARTITIONS}"))),
        }
    }

    /// A connection to the broker that serves a topic.
    pub(super) async fn owner(&self, topic: &TopicName) -> Result<Arc<Connection>, Error> {
        self.with_service(|service_host, mut asked: Arc<Connection>| async move {
            let (mut authoritative, name) = (Some(false), topic);
            for _ in 0..MAX_REDIRECTS {
                let topic = topic.to_string();
                let request =
                    |request_id| CommandLookupTopic { topic, request_id, authoritative, ..Default::default() };
                let reply = match asked.request(request).await? {
                    Command::LookupResponse(reply) => reply,
                    other => return Err(unexpected(&other)),
                };
                if reply.response() == LookupType::Failed {
                    return Err(Error::from_broker(reply.error.unwrap_or_default(), reply.message.unwrap_or_default()));
                }
                let is_tls = self.0.options.dialer.is_tls();
                let url = if is_tls { &reply.broker_service_url_tls } else { &reply.broker_service_url };
                let lacking = || {
                    Error::Invalid(format!(
                        "the broker of {name} has no port {} TLS",
                        if is_tls { "with" } else { "without" }
                    ))
                };
                let url = url.as_deref().ok_or_else(lacking)?;
                let broker = url.parse::<super::ServiceUrl>()?.hosts.concat();
                asked = match reply.proxy_through_service_url() {
                    true => self.connection(String::clone(&service_host), Some(broker)).await?,
                    false => self.connection(broker, None).await?,
                };
                if reply.response() == LookupType::Connect {
                    return Ok(asked);
                }
                authoritative = reply.authoritative;
            }
            Err(Error::Unavailable(format!("the lookup of {topic} was redirected {MAX_REDIRECTS} times")))
        })
        .await
    }

    /// Runs `ask` on whichever service host is connected first, so that a silent one delays nothing.
    async fn with_service<T, F>(&self, ask: impl FnOnce(String, Arc<Connection>) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let Brokers { service_hosts, preferred, .. } = &self.0.brokers;
        let first = preferred.load(Ordering::Relaxed);
        let in_turn = service_hosts.iter().enumerate().cycle().skip(first).take(service_hosts.len());
        let attempts: Vec<_> = in_turn
            .map(|(index, host)| async move { Ok((index, self.connection(host.clone(), None).await?)) }.boxed())
            .collect();
        let ((index, service), _) = select_ok::<Vec<BoxFuture<'_, Result<_, Error>>>>(attempts).await?;
        let outcome = ask(service_hosts[index].clone(), service).await;
        preferred.store((index + usize::from(outcome.is_err())) % service_hosts.len(), Ordering::Relaxed);
        outcome
    }

    fn connection(&self, address: String, behind: Option<String>) -> Connecting {
        let mut connections = self.0.brokers.connections.lock();
        connections.retain(|_, connecting| match connecting.clone().now_or_never() {
            Some(outcome) => outcome.is_ok_and(|connection| !connection.is_closed()),
            None => true,
        });
        let connecting = connections.entry((address, behind)).or_insert_with_key(|(address, behind)| {
            let opening = tokio::spawn(Connection::open(address.clone(), behind.clone(), self.0.options.clone()));
            async { opening.await.unwrap_or_else(|cause| Err(Error::Unavailable(cause.to_string()))) }.boxed().shared()
        });
        connecting.clone()
    }
}
