//! A bootstrap address for Kafka's clients. It signs them in, and has a broker of their namespace's cluster answer.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use geminga_auth::Pass;
use geminga_gateway::relay_request;
use geminga_kafka::{Access, Config, Home, Host, Login, Refusal, Server};
use geminga_model::NamespaceName;
use geminga_node::{Listener, Origin};

use crate::service::Shared;

/// For the requests that are being passed on.
const MEMORY_BYTES: usize = 64 << 20;
const MAX_REQUEST_BYTES: usize = 8 << 20;

struct Door(Arc<Shared>);

struct Visitor {
    shared: Arc<Shared>,
    namespace: NamespaceName,
    pass: Pass,
}

impl Shared {
    pub(crate) async fn accept_kafka(self: Arc<Self>, listener: Listener) {
        tracing::info!("Kafka's clients may start at {}", listener.advertised());
        let max_connections = self.config.max_connections;
        let config = Config { max_request_bytes: MAX_REQUEST_BYTES, memory_bytes: MEMORY_BYTES, max_connections };
        Server::new(config, None, &self.node).serve(Arc::new(Door(self)), listener.for_clients()).await;
    }
}

#[async_trait]
impl Host for Door {
    async fn admit(&self, Login { namespace, token }: Login, origin: &Origin) -> Result<Arc<dyn Access>, Refusal> {
        let pass = self.0.guard.admit_sasl(token.as_deref(), origin.clone()).await?;
        let visitor = Visitor { shared: self.0.clone(), namespace, pass };
        // A client shows why its sign-in has failed, and not why a later request has.
        match visitor.relay(Bytes::new()).await {
            Ok(_) | Err(Refusal::Unavailable(_)) => Ok(Arc::new(visitor)),
            Err(refusal) => Err(refusal),
        }
    }
}

#[async_trait]
impl Access for Visitor {
    fn namespace(&self) -> &NamespaceName {
        &self.namespace
    }

    async fn home(&self) -> Result<Home, Refusal> {
        Ok(Home::Elsewhere)
    }

    async fn relay(&self, request: Bytes) -> Result<Bytes, Refusal> {
        self.shared.metrics.queries.inc();
        let gateway = self.shared.gateway_for(Some(&self.namespace)).await;
        let gateway = gateway.map_err(|refusal| Refusal::Unavailable(refusal.reason))?;
        Ok(gateway.relay_kafka(relay_request(&self.pass, &self.namespace, request)).await?)
    }

    async fn lapsed(&self) -> String {
        self.pass.lapsed(drop).await.message
    }

    async fn renew(&self, token: String) -> Result<(), Refusal> {
        self.pass.refresh_sasl(&token).await.map_err(Refusal::Unauthenticated)
    }

    fn lifetime(&self) -> Option<Duration> {
        self.pass.lifetime()
    }
}
