//! What a connection's role may do: checked as each producer or consumer opens, and again as the catalog changes.

use std::sync::{Arc, Weak};
use std::time::Duration;

use geminga_auth::{Denied, Held, Need, Pass};
use geminga_model::TopicName;
use geminga_pulsar::proto::ServerError;
use geminga_topic::{Client, ClientState, Error, Outbox, Request, TopicHandle};
use parking_lot::Mutex;

use super::End;
use super::attachments::Role;
use crate::service::Shared;

/// However often the catalog changes, a connection's rights are looked at no more often than this.
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Access {
    pub pass: Pass,
    /// Empty for a caller who needs no grants.
    granted: Mutex<Vec<Granted>>,
}

/// A producer or consumer, and what it rests on.
struct Granted {
    role: Role,
    need: Need,
    client: Weak<Client>,
    topic: TopicHandle,
}

impl Granted {
    fn is_open(&self) -> bool {
        self.client.upgrade().is_some_and(|client| client.state() != ClientState::Closed)
    }
}

pub(super) fn denial(Denied(reason): Denied) -> Error {
    Error::refused(ServerError::AuthorizationError, reason)
}

impl Access {
    pub fn new(pass: Pass) -> Arc<Self> {
        Arc::new(Self { pass, granted: Mutex::default() })
    }

    /// Waits for the client's turn to ask something. What it gives is to be kept until that has been answered.
    pub fn turn(&self, action: &str, frame_bytes: usize) -> Result<impl Future<Output = Option<Held>> + use<>, Error> {
        let queued = self.pass.queue(action, frame_bytes);
        let (delay, held) = queued.map_err(|reason| Error::refused(ServerError::TooManyRequests, reason))?;
        Ok(async move {
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            held
        })
    }

    /// Before a topic is loaded, or made.
    pub async fn permit(&self, shared: &Shared, role: Role, topic: &TopicName, need: &Need) -> Result<(), Error> {
        let Err(denied) = shared.permit(&self.pass.caller, need).await else { return Ok(()) };
        // The grants are another cluster's to know. Some clients give up for good when they are refused.
        if shared.namespace_abroad(topic.namespace()).await?.is_some() {
            return Err(Error::Unloading);
        }
        Err(self.refuse(role, denied))
    }

    /// As it is handed to its topic. From here on, it is closed if its need is no longer met.
    pub fn keep(
        &self,
        shared: &Shared,
        role: Role,
        need: Need,
        client: &Arc<Client>,
        topic: &TopicHandle,
    ) -> Result<(), Error> {
        if shared.config.guard.is_unrestricted(&self.pass.caller) {
            return Ok(());
        }
        shared.check(&self.pass.caller, &need).map_err(|denied| self.refuse(role, denied))?;
        let mut granted = self.granted.lock();
        if granted.len() == granted.capacity() {
            granted.retain(Granted::is_open);
            let kept = granted.len();
            granted.reserve(kept);
        }
        granted.push(Granted { role, need, client: Arc::downgrade(client), topic: topic.clone() });
        Ok(())
    }

    fn refuse(&self, role: Role, denied: Denied) -> Error {
        self.pass.note_denial(role.command(), &denied.0);
        denial(denied)
    }

    /// Runs beside the connection's commands, so that no client outlasts its rights by keeping those waiting.
    pub async fn watch(&self, shared: &Shared, outbox: &Outbox) -> End {
        if self.pass.caller.role().is_none() {
            return std::future::pending().await;
        }
        let revoking = async {
            let mut changes = shared.catalog.changes();
            while !shared.config.guard.is_unrestricted(&self.pass.caller) {
                self.review(shared).await;
                tokio::time::sleep(REVIEW_INTERVAL).await;
                changes.changed().await.ok()?;
            }
            None
        };
        tokio::select! {
            biased;
            error = self.pass.lapsed(|command| outbox.send(command)) => End::Refused(error),
            Some(end) = revoking => end,
        }
    }

    async fn review(&self, shared: &Shared) {
        let mut closed = Vec::new();
        self.granted.lock().retain(|granted| {
            let Some(client) = granted.client.upgrade().filter(|_| granted.is_open()) else { return false };
            let Err(Denied(reason)) = shared.check(&self.pass.caller, &granted.need) else { return true };
            self.pass.note_denial(&format!("{} (revoked)", granted.role.command()), &reason);
            match granted.role {
                Role::Producer => client.send_away_producer(),
                Role::Consumer => client.send_away_consumer(),
            }
            closed.push((client, granted.topic.clone()));
            false
        });
        // A task of its own, which the end of the connection cannot cut short.
        if !closed.is_empty() {
            let detaching = async move {
                for (client, topic) in closed {
                    topic.send(&client, Request::Close { request_id: None }).await;
                }
            };
            _ = tokio::spawn(detaching).await;
        }
    }
}
