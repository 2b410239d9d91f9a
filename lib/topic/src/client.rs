//! One attachment of a producer or consumer to a topic, shared between the topic and the connection.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use geminga_pulsar::proto::{CommandCloseConsumer, CommandCloseProducer, CommandError, CommandSuccess};

use crate::{Budget, Error, Outbox};

/// Clients of this protocol version or an older one may ignore CLOSE_PRODUCER, and notice only a closed socket.
const LAST_VERSION_DEAF_TO_CLOSE: i32 = 12;
/// The request id of a command that nobody asked for.
const NO_REQUEST: u64 = u64::MAX;

/// Unique in the process, and higher for a later attachment. A client's own id is reused when it reconnects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ClientKey(u64);

impl ClientKey {
    pub fn next() -> Self {
        static NEXT_KEY: AtomicU64 = AtomicU64::new(0);
        Self(NEXT_KEY.fetch_add(1, Ordering::Relaxed))
    }

    pub fn number(self) -> u64 {
        self.0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientState {
    Opening,
    Open,
    Closed,
}

#[derive(Debug)]
pub struct Client {
    pub(crate) key: ClientKey,
    /// The producer or consumer id on its connection.
    pub(crate) id: u64,
    pub(crate) outbox: Arc<Outbox>,
    pub(crate) throttled: OnceLock<Arc<Budget>>,
    state: AtomicU8,
}

/// As much of a client's name as traces and explanations show.
pub(crate) fn shown_name(name: &str) -> String {
    const MAX_CHARS: usize = 256;
    name.chars().take(MAX_CHARS).collect()
}

impl Client {
    /// Without the slash that Pulsar's stats have before it.
    pub(crate) fn address(&self) -> &str {
        self.outbox.peer().address.trim_start_matches('/')
    }

    pub fn new(id: u64, outbox: Arc<Outbox>) -> Arc<Self> {
        let key = ClientKey::next();
        Arc::new(Self { key, id, outbox, throttled: OnceLock::new(), state: AtomicU8::new(ClientState::Opening as u8) })
    }

    /// Has its throttled sends count against this share of [`crate::Env::throttled`]. Only the first call counts.
    pub fn throttle_within(&self, budget: &Arc<Budget>) {
        self.throttled.get_or_init(|| budget.clone());
    }

    pub fn state(&self) -> ClientState {
        [ClientState::Opening, ClientState::Open, ClientState::Closed][usize::from(self.state.load(Ordering::Acquire))]
    }

    /// States only move forward.
    pub(crate) fn enter(&self, state: ClientState) {
        self.state.fetch_max(state as u8, Ordering::AcqRel);
    }

    /// Answers a request with SUCCESS or ERROR.
    pub(crate) fn answer(&self, request_id: u64, result: Result<(), Error>) {
        match result {
            Ok(()) => self.outbox.send(CommandSuccess { request_id, schema: None }),
            Err(error) => {
                self.outbox.send(CommandError { request_id, error: error.code().into(), message: error.to_string() });
            }
        }
    }

    /// Fails the request that would have attached this client.
    pub fn refuse(&self, request_id: u64, error: Error) {
        self.enter(ClientState::Closed);
        self.answer(request_id, Err(error));
    }

    /// Tells a producer to look its topic up again, and to resend what has no receipt.
    pub fn send_away_producer(&self) {
        self.enter(ClientState::Closed);
        self.outbox.send(CommandCloseProducer { producer_id: self.id, request_id: NO_REQUEST, ..Default::default() });
        if self.outbox.peer().protocol_version <= LAST_VERSION_DEAF_TO_CLOSE {
            self.outbox.close();
        }
    }

    /// Tells a consumer to look its topic up again.
    pub fn send_away_consumer(&self) {
        self.enter(ClientState::Closed);
        self.outbox.send(CommandCloseConsumer { consumer_id: self.id, request_id: NO_REQUEST, ..Default::default() });
    }
}
