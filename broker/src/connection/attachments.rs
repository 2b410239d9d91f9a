//! A connection's producers and consumers, from the request that opens one until it is closed.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::TryFutureExt;
use geminga_auth::{Held, Need};
use geminga_model::TopicName;
use geminga_pulsar::proto::{CommandProducer, CommandProducerSuccess, CommandSubscribe, CommandSuccess, ServerError};
use geminga_topic::{Client, ClientState, Error, Hello, Request, TopicHandle};

use super::queries::parse_topic;
use super::session::{MAX_REQUESTS_UNDER_WAY, Session};
use crate::service::Shared;

/// Of each role, on one connection.
const MAX_ATTACHMENTS: usize = 200_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Producer,
    Consumer,
}

impl Role {
    /// The one that opens it.
    pub fn command(self) -> &'static str {
        match self {
            Self::Producer => "Producer",
            Self::Consumer => "Subscribe",
        }
    }
}

pub(super) struct Attachment {
    pub client: Arc<Client>,
    /// None while the topic is loading.
    topic: Option<TopicHandle>,
    /// A producer's answer, for a client that asks twice.
    welcome: Option<Box<CommandProducerSuccess>>,
}

impl Attachment {
    /// Its topic, unless the broker has closed it or has not opened it yet.
    pub fn open_topic(&self) -> Option<&TopicHandle> {
        self.topic.as_ref().filter(|_| self.client.state() == ClientState::Open)
    }
}

/// A topic that has been loaded for a producer or consumer, and the request to pass on to it.
pub(super) struct Opened {
    role: Role,
    id: u64,
    need: Need,
    _held: Option<Held>,
    client: Arc<Client>,
    topic: TopicHandle,
    request: Request,
}

impl Session {
    fn attachments(&mut self, role: Role) -> &mut HashMap<u64, Attachment> {
        match role {
            Role::Producer => &mut self.producers,
            Role::Consumer => &mut self.consumers,
        }
    }

    pub fn open_producer(&mut self, mut command: Box<CommandProducer>) {
        if command.producer_name().is_empty() {
            command.producer_name = Some(self.shared.connections.new_producer_name());
        }
        let (id, request_id, topic) = (command.producer_id, command.request_id, parse_topic(&command.topic));
        if Hello::is_in(&command) {
            let topic = topic.map(|topic| (Need::Superuser, topic));
            return self.open(Role::Producer, id, request_id, topic, async move |shared, name| {
                Ok((shared.topic_for_replicas(&name).await?, Request::Producer(command, Bytes::new())))
            });
        }
        let topic = topic.map(|topic| (Need::Produce(topic.clone()), topic));
        let access = self.access.clone();
        self.open(Role::Producer, id, request_id, topic, async move |shared, name| {
            if let Some(subscription) = command.initial_subscription_name.clone().filter(|name| !name.is_empty()) {
                access.permit(&shared, Role::Producer, &name, &Need::Consume(name.clone(), Some(subscription))).await?;
            }
            let topic = shared.topic(&name, true).await?;
            let schema_version = shared.admit_producer_schema(&name, command.schema.as_ref()).await?;
            Ok((topic, Request::Producer(command, schema_version)))
        });
    }

    pub fn open_consumer(&mut self, command: Box<CommandSubscribe>) {
        let (id, request_id, topic) = (command.consumer_id, command.request_id, parse_topic(&command.topic));
        let topic = topic.map(|topic| (Need::Consume(topic.clone(), Some(command.subscription.clone())), topic));
        self.open(Role::Consumer, id, request_id, topic, async move |shared, name| {
            let topic = shared.topic(&name, command.force_topic_creation()).await?;
            shared.admit_consumer_schema(&name, &topic, command.schema.as_ref()).await?;
            Ok((topic, Request::Subscribe(command)))
        });
    }

    fn open<F>(
        &mut self,
        role: Role,
        id: u64,
        request_id: u64,
        name: Result<(Need, TopicName), Error>,
        load: impl FnOnce(Arc<Shared>, TopicName) -> F,
    ) where
        F: Future<Output = Result<(TopicHandle, Request), Error>> + Send + 'static,
    {
        let (client, outbox) = (Client::new(id, self.outbox.clone()), self.outbox.clone());
        let is_busy = self.under_way.len() >= MAX_REQUESTS_UNDER_WAY;
        let (shared, access, frame_bytes) = (self.shared.clone(), self.access.clone(), self.frame_bytes);
        let attachments = self.attachments(role);
        let name = match attachments.get(&id).map(|known| (known.client.state(), &known.welcome)) {
            Some((ClientState::Open, Some(welcome))) => {
                return outbox.send(CommandProducerSuccess { request_id, ..(**welcome).clone() });
            }
            Some((ClientState::Open, None)) => return outbox.send(CommandSuccess { request_id, schema: None }),
            Some((ClientState::Opening, _)) => {
                Err(Error::refused(ServerError::ServiceNotReady, "this id is already being opened on the connection"))
            }
            None if attachments.len() >= MAX_ATTACHMENTS => Err(Error::refused(
                ServerError::TooManyRequests,
                format!("a connection may have {MAX_ATTACHMENTS} producers, and as many consumers"),
            )),
            _ if is_busy => {
                Err(Error::refused(ServerError::TooManyRequests, "too many requests are under way on this connection"))
            }
            _ => name,
        };
        let ((need, name), turn) = match name.and_then(|name| Ok((name, access.turn(role.command(), frame_bytes)?))) {
            Ok(opening) => opening,
            Err(error) => return client.refuse(request_id, error),
        };
        // Attachments that the broker closed, and the client never came back for, go when the table would grow.
        // A producer that has been open stays, since its sends may still be on their way.
        if attachments.len() == attachments.capacity() {
            let may_send = |attachment: &Attachment| role == Role::Producer && attachment.topic.is_some();
            attachments.retain(|_, it| it.client.state() != ClientState::Closed || may_send(it));
            attachments.reserve(attachments.len());
        }
        attachments.insert(id, Attachment { client: client.clone(), topic: None, welcome: None });
        let loading = load(shared.clone(), name.clone());
        self.spawn(async move {
            let held = turn.await;
            match access.permit(&shared, role, &name, &need).and_then(|()| loading).await {
                Ok((topic, request)) => {
                    return Some(Box::new(Opened { _held: held, role, id, need, client, topic, request }));
                }
                Err(error) => client.refuse(request_id, error),
            }
            None
        });
    }

    /// Hands a producer or consumer to its topic, unless the client has closed it meanwhile.
    pub async fn attach(&mut self, Opened { role, id, need, client, topic, request, .. }: Opened) {
        if let Err(error) = self.access.keep(&self.shared, role, need, &client, &topic) {
            return request.refuse(&client, error);
        }
        let Some(attachment) = self.attachments(role).get_mut(&id).filter(|it| Arc::ptr_eq(&it.client, &client)) else {
            return request.refuse(&client, Error::Unavailable("it was closed before it was open".into()));
        };
        if let Request::Producer(command, schema_version) = &request {
            attachment.welcome = Some(Box::new(CommandProducerSuccess {
                producer_name: command.producer_name().to_owned(),
                schema_version: Some(schema_version.clone()),
                ..Default::default()
            }));
        }
        attachment.topic.insert(topic).send(&client, request).await;
    }

    pub async fn tell_consumer(&mut self, id: u64, request: Request) {
        match self.consumers.get(&id) {
            Some(Attachment { client, topic: Some(topic), .. }) => topic.send(client, request).await,
            _ => request.refuse(
                &Client::new(id, self.outbox.clone()),
                Error::refused(ServerError::MetadataError, "Consumer not found"),
            ),
        }
    }

    /// Succeeds for an id that is not open, too.
    pub async fn close(&mut self, role: Role, id: u64, request_id: u64) {
        match self.attachments(role).remove(&id) {
            Some(Attachment { client, topic: Some(topic), .. }) => {
                topic.send(&client, Request::Close { request_id: Some(request_id) }).await
            }
            _ => self.outbox.send(CommandSuccess { request_id, schema: None }),
        }
    }

    pub async fn detach_all(self) {
        drop(self.under_way);
        for Attachment { client, topic, .. } in self.producers.into_values().chain(self.consumers.into_values()) {
            if let Some(topic) = topic {
                topic.send(&client, Request::Close { request_id: None }).await;
            }
        }
    }
}
