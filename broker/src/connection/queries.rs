//! Questions that any broker answers: lookups, partitions, topic lists and schemas.

use std::future::poll_fn;
use std::time::Duration;

use geminga_auth::{Caller, Denied, Need};
use geminga_model::{Domain, NamespaceName, TopicName};
use geminga_pulsar::Command;
use geminga_pulsar::proto::command_get_topics_of_namespace::Mode;
use geminga_pulsar::proto::*;
use geminga_rpc::broker::Registration;
use geminga_topic::Error;

use super::access::denial;
use super::session::{MAX_REQUESTS_UNDER_WAY, Session};
use crate::migration::not_ready;
use crate::service::Shared;

/// A little less than clients wait.
const QUERY_PATIENCE: Duration = Duration::from_secs(25);
const HANDOVER_CHECK_INTERVAL: Duration = Duration::from_millis(20);
/// Clients that look for a transaction coordinator start by asking about this topic.
const COORDINATOR_TOPIC: &str = "persistent://pulsar/system/transaction_coordinator_assign";

pub(super) trait Query: Clone + Into<Command> + Send + Sync + 'static {
    /// Whether the cluster that has the namespace's catalog must answer.
    const FOLLOWS_NAMESPACE: bool = true;

    /// Whether its answer can be megabytes.
    const IS_LARGE: bool = false;

    fn need(&self) -> Result<Need, Error>;

    fn answer(&self, shared: &Shared) -> impl Future<Output = Result<Command, Error>> + Send;
}

impl Session {
    pub fn query<Q: Query>(&mut self, query: Q) {
        let (shared, access, outbox) = (self.shared.clone(), self.access.clone(), self.outbox.clone());
        let (mut command, large_answers): (Command, _) = (query.clone().into(), self.large_answers.clone());
        let turn = match self.under_way.len() {
            ..MAX_REQUESTS_UNDER_WAY => access.turn(command.name(), self.frame_bytes),
            _ => {
                Err(Error::refused(ServerError::TooManyRequests, "too many requests are under way on this connection"))
            }
        };
        let turn = match turn {
            Ok(turn) => turn,
            Err(error) => return outbox.send(command.query_failure(error.code(), error.to_string())),
        };
        let caller = access.pass.caller.on_behalf(command.query_principal().and_then(|it| it.as_deref()));
        self.spawn(async move {
            let answering = async {
                let _held = turn.await;
                // A node's connection carries the questions of all its clients, and it limits each of those.
                let is_limited = Q::IS_LARGE && access.pass.caller != Caller::Node;
                let _turn = if is_limited { large_answers.acquire().await.ok() } else { None };
                if is_limited {
                    poll_fn(|cx| outbox.poll_answers_taken(cx)).await;
                }
                answer_anywhere(&query, &command, &caller, &shared).await
            };
            let answer = tokio::time::timeout(QUERY_PATIENCE, answering).await;
            let answer = answer.unwrap_or_else(|_| Err(Error::Unavailable("the metastore does not answer".into())));
            let name = command.name();
            let answer = answer.unwrap_or_else(|error| command.query_failure(error.code(), error.to_string()));
            answer.query_denial().into_iter().for_each(|reason| access.pass.note_denial(name, reason));
            outbox.send(answer);
            None
        });
    }
}

async fn answer_anywhere<Q: Query>(
    query: &Q,
    command: &Command,
    caller: &Caller,
    shared: &Shared,
) -> Result<Command, Error> {
    let need = query.need()?;
    let Some(namespace) = command.query_namespace().filter(|_| Q::FOLLOWS_NAMESPACE) else {
        permit_anywhere(&need, caller, shared).await?;
        return query.answer(shared).await;
    };
    loop {
        if let Some(gateway) = shared.namespace_abroad(&namespace).await? {
            return gateway.relay_for(caller, command).await.map_err(not_ready);
        }
        shared.permit(caller, &need).await.map_err(denial)?;
        match query.answer(shared).await {
            Err(Error::Unloading) => tokio::time::sleep(HANDOVER_CHECK_INTERVAL).await,
            answer => return answer,
        }
    }
}

/// A lookup that is refused here may be for a namespace whose grants have moved to another cluster.
async fn permit_anywhere(need: &Need, caller: &Caller, shared: &Shared) -> Result<(), Error> {
    let Err(denied) = shared.permit(caller, need).await else { return Ok(()) };
    let Need::Lookup(topic) = need else { return Err(denial(denied)) };
    let Some(gateway) = shared.namespace_abroad(topic.namespace()).await? else { return Err(denial(denied)) };
    let objection = gateway.objection(caller, &topic.to_string()).await.map_err(not_ready)?;
    objection.map_or(Ok(()), |reason| Err(denial(Denied(reason))))
}

fn parse_namespace(name: &str) -> Result<NamespaceName, Error> {
    name.parse().map_err(|invalid: geminga_model::Invalid| Error::refused(ServerError::InvalidTopicName, invalid.0))
}

pub(super) fn parse_topic(name: &str) -> Result<TopicName, Error> {
    name.parse().map_err(|invalid: geminga_model::Invalid| Error::refused(ServerError::InvalidTopicName, invalid.0))
}

impl Query for CommandLookupTopic {
    const FOLLOWS_NAMESPACE: bool = false;

    fn need(&self) -> Result<Need, Error> {
        parse_topic(&self.topic).map(Need::Lookup)
    }

    async fn answer(&self, shared: &Shared) -> Result<Command, Error> {
        if self.asks_only_if_allowed() {
            return Ok(self.naming_both(shared.ownership.me().service_urls(), false));
        }
        let (topic, listener) = (parse_topic(&self.topic)?, self.advertised_listener_name());
        // Clients try again after this code, so they outlast a broker that has yet to be given the listener.
        let naming = |broker: &Registration, is_owner| match broker.urls_at(listener) {
            Ok((urls, _)) => Ok(self.naming_both(urls, is_owner)),
            Err(why) => Err(Error::refused(ServerError::MetadataError, why)),
        };
        match shared.topic_abroad(&topic).await? {
            Some(gateway) => naming(&gateway.link_at(listener).await.map_err(not_ready)?.broker, false),
            None => naming(&*shared.lookup(&topic).await?, true),
        }
    }
}

impl Query for CommandPartitionedTopicMetadata {
    fn need(&self) -> Result<Need, Error> {
        if self.topic == COORDINATOR_TOPIC {
            Err(Error::no_transactions())
        } else {
            parse_topic(&self.topic).map(Need::Lookup)
        }
    }

    async fn answer(&self, shared: &Shared) -> Result<Command, Error> {
        let topic = parse_topic(&self.topic)?;
        shared.refresh().await;
        let partitions = Some(shared.catalog.partitions(&topic, self.metadata_auto_creation_enabled()).await?);
        let response = Some(command_partitioned_topic_metadata_response::LookupType::Success.into());
        Ok(CommandPartitionedTopicMetadataResponse {
            request_id: self.request_id,
            response,
            partitions,
            ..Default::default()
        }
        .into())
    }
}

impl Query for CommandGetTopicsOfNamespace {
    const IS_LARGE: bool = true;

    fn need(&self) -> Result<Need, Error> {
        parse_namespace(&self.namespace).map(Need::Namespace)
    }

    /// Lists them all: the client applies its pattern.
    async fn answer(&self, shared: &Shared) -> Result<Command, Error> {
        let namespace = parse_namespace(&self.namespace)?;
        let is_wanted = |topic: &&TopicName| match self.mode() {
            Mode::All => true,
            Mode::Persistent => topic.domain() == Domain::Persistent,
            Mode::NonPersistent => topic.domain() == Domain::NonPersistent,
        };
        let topics =
            shared.catalog.topics(&namespace).await?.iter().filter(is_wanted).map(ToString::to_string).collect();
        Ok(CommandGetTopicsOfNamespaceResponse { request_id: self.request_id, topics, ..Default::default() }.into())
    }
}

impl Query for CommandGetSchema {
    const IS_LARGE: bool = true;

    fn need(&self) -> Result<Need, Error> {
        parse_topic(&self.topic).map(Need::Lookup)
    }

    async fn answer(&self, shared: &Shared) -> Result<Command, Error> {
        let (schema, version) = shared.schema(&parse_topic(&self.topic)?, self.schema_version.clone()).await?;
        Ok(CommandGetSchemaResponse {
            request_id: self.request_id,
            schema: Some(schema),
            schema_version: Some(version),
            ..Default::default()
        }
        .into())
    }
}

impl Query for CommandGetOrCreateSchema {
    fn need(&self) -> Result<Need, Error> {
        parse_topic(&self.topic).map(Need::Produce)
    }

    async fn answer(&self, shared: &Shared) -> Result<Command, Error> {
        let schema_version = Some(
            shared.admit_producer_schema(&parse_topic(&self.topic)?, crate::schemas::typed(Some(&self.schema))).await?,
        );
        Ok(CommandGetOrCreateSchemaResponse { request_id: self.request_id, schema_version, ..Default::default() }
            .into())
    }
}
