//! The groups that a broker has loaded, the way to each one's task, and the memory that they share.

use std::collections::HashMap;
use std::sync::Arc;

use geminga_meta::Meta;
use geminga_model::NamespaceName;
use geminga_stream::Catalog;
use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::clock::Clock;
use super::group::Group;
use super::limits::{MAX_BROKER_BYTES, MAX_NAMESPACE_BYTES, MAX_QUEUED_BYTES, MAX_QUEUED_REQUESTS};
use super::{coordinator, expiry};

/// Dropping it ends every task, as a crash would.
pub struct Groups {
    shared: Arc<Shared>,
    queued_bytes: Arc<Semaphore>,
    stop: CancellationToken,
    _stopper: DropGuard,
}

pub(super) struct Shared {
    pub meta: Meta,
    pub catalog: Catalog,
    pub clock: Clock,
    inboxes: Mutex<HashMap<Name, mpsc::Sender<Letter>>>,
    held: Mutex<Held>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Name {
    pub namespace: NamespaceName,
    pub group: String,
}

#[derive(Default)]
struct Held {
    bytes: usize,
    by_namespace: HashMap<NamespaceName, usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// It can bring the group into being.
    Creating,
    /// Unless it fails, it can be answered from memory.
    Heartbeat,
    Other,
}

/// A request on its way to a group.
pub(super) struct Letter {
    pub kind: Kind,
    pub act: Act,
    _bytes: OwnedSemaphorePermit,
}

/// It is given the group and the time, or else the reason why not.
type Act = Box<dyn FnOnce(Result<(&mut Group, u64), ResponseError>) -> Reply + Send>;

pub(super) struct Reply {
    pub is_refusal: bool,
    pub send: Box<dyn FnOnce() + Send>,
}

impl Groups {
    pub fn start(meta: Meta, catalog: Catalog) -> Self {
        let (clock, stop) = (Clock::start(), CancellationToken::new());
        tokio::spawn(stop.clone().run_until_cancelled_owned(expiry::run(meta.clone(), clock)));
        let shared = Arc::new(Shared { meta, catalog, clock, inboxes: Mutex::default(), held: Mutex::default() });
        let queued_bytes = Arc::new(Semaphore::new(MAX_QUEUED_BYTES));
        Self { shared, queued_bytes, _stopper: stop.clone().drop_guard(), stop }
    }

    pub(super) fn shared(&self) -> &Shared {
        &self.shared
    }

    /// Runs `act`, which holds `bytes`, in the group's task. Returns once what it did or saw is known to be stored.
    pub(super) async fn call<T: Send + 'static>(
        &self,
        name: Name,
        kind: Kind,
        bytes: usize,
        act: impl FnOnce(&mut Group, u64) -> Result<T, ResponseError> + Send + 'static,
    ) -> Result<T, ResponseError> {
        let permit = self.queued_bytes.clone().acquire_many_owned(bytes.min(MAX_QUEUED_BYTES) as u32).await;
        let (reply, replied) = oneshot::channel();
        let act: Act = Box::new(|group| {
            let outcome = group.and_then(|(group, now_ms)| act(group, now_ms));
            Reply { is_refusal: outcome.is_err(), send: Box::new(|| drop(reply.send(outcome))) }
        });
        self.post(name, Letter { kind, act, _bytes: permit.map_err(|_| ResponseError::NotCoordinator)? })?;
        replied.await.unwrap_or(Err(ResponseError::NotCoordinator))
    }

    fn post(&self, name: Name, letter: Letter) -> Result<(), ResponseError> {
        let mut inboxes = self.shared.inboxes.lock();
        let inbox = inboxes.entry(name).or_insert_with_key(|name| {
            let (inbox, letters) = mpsc::channel(MAX_QUEUED_REQUESTS);
            let task = coordinator::run(self.shared.clone(), name.clone(), letters);
            tokio::spawn(self.stop.clone().run_until_cancelled_owned(task));
            inbox
        });
        inbox.try_send(letter).map_err(|_| ResponseError::CoordinatorLoadInProgress)
    }
}

impl Shared {
    /// The next request for the group starts another task.
    pub fn close(&self, name: &Name) {
        self.inboxes.lock().remove(name);
    }

    pub fn close_if_idle(&self, name: &Name, letters: &mpsc::Receiver<Letter>) -> bool {
        let mut inboxes = self.inboxes.lock();
        letters.is_empty() && inboxes.remove(name).is_some()
    }

    /// Notes that a group which held `before` bytes holds `after`, and returns how many more it may have.
    pub fn hold(&self, namespace: &NamespaceName, before: usize, after: usize) -> usize {
        let mut held = self.held.lock();
        held.bytes = held.bytes + after - before;
        let own = held.by_namespace.remove(namespace).unwrap_or(0) + after - before;
        if own > 0 {
            held.by_namespace.insert(namespace.clone(), own);
        }
        MAX_BROKER_BYTES.saturating_sub(held.bytes).min(MAX_NAMESPACE_BYTES.saturating_sub(own))
    }
}
