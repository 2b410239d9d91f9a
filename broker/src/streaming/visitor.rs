//! One Kafka connection's standing in its namespace: its rights, its rates, and what it is metered for.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use geminga_admin::usage;
use geminga_auth::{Denied, Pass};
use geminga_gateway::{Gateway, relay_request};
use geminga_kafka::{Access, Act, Home, Host, Login, Refusal, Roster, Traffic};
use geminga_meta::Txn;
use geminga_model::NamespaceName;
use geminga_node::Origin;
use geminga_pulsar::proto::ServerError;
use geminga_stream::Topic;
use parking_lot::Mutex;

use super::rights::Rights;
use crate::catalog::any_topic;
use crate::quotas::{Direction, StreamRates};
use crate::service::Shared;

/// One request can name thousands of topics that it is denied.
const MAX_REFRESHES_A_SECOND: u32 = 16;

pub(super) struct Door(pub Arc<Shared>);

pub(super) struct Visitor {
    shared: Arc<Shared>,
    namespace: NamespaceName,
    pass: Pass,
    rates: Mutex<StreamRates>,
    /// How many there have been since when.
    refreshes: Mutex<(Instant, u32)>,
    /// By direction: whether it has waited for what was owed when it came.
    has_queued: [AtomicBool; 2],
}

#[async_trait]
impl Host for Door {
    async fn admit(&self, login: Login, origin: &Origin) -> Result<Arc<dyn Access>, Refusal> {
        let pass = self.0.config.guard.admit_sasl(login.token.as_deref(), origin.clone()).await?;
        let visitor = Visitor::new(self.0.clone(), login.namespace, pass);
        // A client shows why its sign-in has failed, and not why a later request has.
        match visitor.abroad().await {
            Ok(_) | Err(Refusal::Unavailable(_)) => Ok(Arc::new(visitor)),
            Err(refusal) => Err(refusal),
        }
    }
}

fn refusal(error: geminga_topic::Error) -> Refusal {
    match error.code() {
        ServerError::TopicNotFound => Refusal::NoNamespace(error.to_string()),
        _ => Refusal::Unavailable(error.to_string()),
    }
}

impl Visitor {
    pub fn new(shared: Arc<Shared>, namespace: NamespaceName, pass: Pass) -> Self {
        Self {
            shared,
            namespace,
            pass,
            rates: Mutex::default(),
            has_queued: Default::default(),
            refreshes: Mutex::new((Instant::now(), 0)),
        }
    }

    /// The cluster that serves the namespace, if it is another. Only who has rights here learns whether it exists.
    pub async fn abroad(&self) -> Result<Option<Arc<Gateway>>, Refusal> {
        let gateway = self.shared.streams_abroad(&self.namespace).await.map_err(refusal)?;
        if gateway.is_none() {
            self.decide(|rights| rights.has_any(), || format!("Kafka: use {}", self.namespace)).await?;
            self.shared.catalog.namespace(&self.namespace).map_err(refusal)?;
        }
        Ok(gateway)
    }

    fn rights(&self) -> Rights<'_> {
        Rights { shared: &self.shared, caller: &self.pass.caller, namespace: &self.namespace }
    }

    /// A grant that another broker has just confirmed counts.
    async fn decide(
        &self,
        check: impl Fn(Rights) -> Result<(), Denied>,
        action: impl Fn() -> String,
    ) -> Result<(), Refusal> {
        if check(self.rights()).is_ok() {
            return Ok(());
        }
        if self.may_refresh() {
            self.shared.refresh().await;
        }
        let Err(Denied(reason)) = check(self.rights()) else { return Ok(()) };
        // The grants have left with the namespace, and clients give up for good when they are refused.
        if self.shared.streams_abroad(&self.namespace).await.map_err(refusal)?.is_some() {
            return Err(Refusal::Unavailable("the namespace has moved to another cluster".into()));
        }
        self.pass.note_denial(&action(), &reason);
        Err(Refusal::Denied(reason))
    }

    fn may_refresh(&self) -> bool {
        let (since, count) = &mut *self.refreshes.lock();
        if since.elapsed() >= Duration::from_secs(1) {
            (*since, *count) = (Instant::now(), 0);
        }
        *count = count.saturating_add(1);
        *count <= MAX_REFRESHES_A_SECOND
    }

    /// Otherwise a client would escape its pause by connecting again, as one does whose request times out.
    async fn queue(&self, direction: Direction) {
        if !self.has_queued[direction as usize].swap(true, Ordering::Relaxed) {
            let debt = self.rates.lock().debt(&self.shared, &self.namespace, direction);
            if !debt.is_zero() {
                tokio::time::sleep(debt).await;
            }
        }
    }

    fn spend(&self, topic: &Topic, direction: Direction, Traffic { records, bytes }: Traffic) -> Duration {
        self.rates.lock().spend(&self.shared, topic, direction, [records, bytes])
    }
}

#[async_trait]
impl Access for Visitor {
    fn namespace(&self) -> &NamespaceName {
        &self.namespace
    }

    fn lifetime(&self) -> Option<Duration> {
        self.pass.lifetime()
    }

    async fn renew(&self, token: String) -> Result<(), Refusal> {
        self.pass.refresh_sasl(&token).await.map_err(Refusal::Unauthenticated)
    }

    async fn lapsed(&self) -> String {
        self.pass.lapsed(drop).await.message
    }

    async fn home(&self) -> Result<Home, Refusal> {
        Ok(self.abroad().await?.map_or(Home::Here, |_| Home::Elsewhere))
    }

    async fn relay(&self, request: Bytes) -> Result<Bytes, Refusal> {
        let gateway =
            self.abroad().await?.ok_or_else(|| Refusal::Unavailable("the namespace has just arrived".into()))?;
        Ok(gateway.relay_kafka(relay_request(&self.pass, &self.namespace, request)).await?)
    }

    fn roster(&self) -> Arc<Roster> {
        self.shared.kafka_roster(&self.pass.origin)
    }

    async fn permit(&self, act: Act<'_>) -> Result<(), Refusal> {
        self.decide(|rights| rights.check(act), || format!("Kafka: {act:?} in {}", self.namespace)).await?;
        let tenant = self.namespace.tenant();
        match act {
            Act::Produce(_) if self.shared.quotas.is_full(tenant) => {
                Err(Refusal::Forbidden(format!("Tenant {tenant} has reached its storage quota")))
            }
            _ => Ok(()),
        }
    }

    async fn reserve(&self, _topic: &str, added_partitions: u32) -> Result<Txn, Refusal> {
        let reserved = self.shared.catalog.reserve_streams(&self.namespace, added_partitions).await;
        reserved.map_err(refusal)?.map_err(Refusal::Forbidden)
    }

    fn sees(&self, act: Act<'_>) -> bool {
        self.rights().check(act).is_ok()
    }

    fn auto_creation(&self) -> Option<u32> {
        self.shared.catalog.automatic_partitions(&any_topic(&self.namespace)).map(|count| count.max(1))
    }

    async fn changed(&self, request: &str, name: &str) {
        // A task, so that the line is written even if the client hangs up.
        _ = tokio::spawn(self.pass.note_change(&format!("Kafka: {request} {}/{name}", self.namespace))).await;
    }

    fn pace(&self, request: &str) -> Duration {
        self.pass.pace(request)
    }

    async fn turn_to_produce(&self) {
        self.queue(Direction::Publish).await;
    }

    async fn turn_to_fetch(&self) {
        self.queue(Direction::Dispatch).await;
    }

    fn producing(&self, topic: &Topic, traffic: Traffic) -> Duration {
        self.spend(topic, Direction::Publish, traffic)
    }

    fn produced(&self, _topic: &Topic, Traffic { records, bytes }: Traffic) {
        let traffic = usage::Traffic { messages_in: records, bytes_in: bytes, ..Default::default() };
        self.shared.usage.count(&self.namespace, traffic);
    }

    fn fetched(&self, topic: &Topic, sent: Traffic) -> Duration {
        let traffic = usage::Traffic { messages_out: sent.records, bytes_out: sent.bytes, ..Default::default() };
        self.shared.usage.count(&self.namespace, traffic);
        self.spend(topic, Direction::Dispatch, sent)
    }
}
