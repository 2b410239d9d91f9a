//! What the server that speaks Kafka's protocol decides: who a client is, what it may do, and where it is served.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use geminga_meta::Txn;
use geminga_model::NamespaceName;
use geminga_node::Origin;
use geminga_stream::Topic;

use crate::Roster;

/// A broker, or the lookup service.
#[async_trait]
pub trait Host: Send + Sync + 'static {
    /// Called once for a connection: as SASL ends, or at the first request other than `ApiVersions` if it uses none.
    async fn admit(&self, login: Login, origin: &Origin) -> Result<Arc<dyn Access>, Refusal>;
}

pub struct Login {
    /// The SASL user name, or else `public/default`.
    pub namespace: NamespaceName,
    /// Without its `token:` prefix. There is none without SASL.
    pub token: Option<String>,
}

/// One connection's standing in its namespace. It is dropped when the connection ends.
#[async_trait]
pub trait Access: Send + Sync + 'static {
    fn namespace(&self) -> &NamespaceName;

    /// How much longer its credentials hold. The client is told, and authenticates again before then.
    fn lifetime(&self) -> Option<Duration>;

    /// Takes a fresh token, which must be of the same role.
    async fn renew(&self, token: String) -> Result<(), Refusal>;

    /// Returns, with the reason, when the connection must end: its credentials have expired or are revoked.
    async fn lapsed(&self) -> String;

    /// Asked for every request, so the usual answer should come from memory.
    async fn home(&self) -> Result<Home, Refusal>;

    /// Has the namespace's own cluster answer a request, by [`crate::Server::answer`], as this client.
    async fn relay(&self, request: Bytes) -> Result<Bytes, Refusal>;

    // The rest is asked only where the namespace is at home, so the lookup service leaves it as it is.

    /// The live brokers of this cluster, at the addresses that this client can reach.
    fn roster(&self) -> Arc<Roster> {
        Arc::default()
    }

    /// Asked for each topic or group of every request, so the usual answer should come from memory.
    async fn permit(&self, _act: Act<'_>) -> Result<(), Refusal> {
        Err(Refusal::Denied("this server keeps no topics".into()))
    }

    /// As `permit`, but from memory, and nothing is recorded. It filters lists, and checks a fetch that has waited.
    fn sees(&self, _act: Act<'_>) -> bool {
        false
    }

    /// What is committed with a topic's creation or growth, to keep its namespace within its quota. If a condition of
    /// it fails, this is asked again.
    async fn reserve(&self, _topic: &str, _added_partitions: u32) -> Result<Txn, Refusal> {
        Err(Refusal::Denied("this server keeps no topics".into()))
    }

    /// How many partitions a topic gets that is made by being asked for. `None` if the namespace forbids that.
    fn auto_creation(&self) -> Option<u32> {
        None
    }

    /// For the audit log: `request` has changed the topic or group `name`.
    async fn changed(&self, _request: &str, _name: &str) {}

    /// Counts a request that is no produce, fetch, heartbeat or commit, and says how long to hold it back.
    fn pace(&self, _request: &str) -> Duration {
        Duration::ZERO
    }

    /// Awaited before each produce request. It holds a new connection until the rates have been paid for.
    async fn turn_to_produce(&self) {}

    /// The same for a fetch.
    async fn turn_to_fetch(&self) {}

    /// Counts what is about to be appended against the rate quotas, and says how long the client must then pause.
    fn producing(&self, _topic: &Topic, _traffic: Traffic) -> Duration {
        Duration::ZERO
    }

    /// Meters what has been stored.
    fn produced(&self, _topic: &Topic, _traffic: Traffic) {}

    /// Meters what is being sent, and says how long the client must then pause.
    fn fetched(&self, _topic: &Topic, _traffic: Traffic) -> Duration {
        Duration::ZERO
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    Here,
    /// Another cluster serves the namespace.
    Elsewhere,
}

/// Topics and groups go by their names within the namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Act<'a> {
    /// To see a topic's partitions, offsets and settings.
    Describe(&'a str),
    /// The storage quota refuses this.
    Produce(&'a str),
    /// To be given a producer id.
    StartProducer,
    Consume(&'a str),
    /// The quota of topics refuses this. An `automatic` one is a producer's or a consumer's, not an administrator's.
    Create {
        topic: &'a str,
        partitions: u32,
        automatic: bool,
    },
    Grow {
        topic: &'a str,
        added_partitions: u32,
    },
    /// To change a topic's settings, delete its records, or delete it.
    Alter(&'a str),
    /// To be a member, and to commit offsets.
    JoinGroup(&'a str),
    DescribeGroup(&'a str),
    /// To delete a group or its offsets.
    AlterGroup(&'a str),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub records: u64,
    pub bytes: u64,
}

/// Grouped by what the client should do. The text reaches it wherever the protocol has room for one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// Its credentials are wrong, or it needs some.
    #[error("{0}")]
    Unauthenticated(String),
    #[error("{0}")]
    Denied(String),
    /// The namespace does not exist.
    #[error("{0}")]
    NoNamespace(String),
    /// A quota or a policy forbids it, and trying again will not help.
    #[error("{0}")]
    Forbidden(String),
    /// It should try again.
    #[error("{0}")]
    Unavailable(String),
}
