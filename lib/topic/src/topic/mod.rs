//! The task that owns a topic's state, and its turn: requests, the log, dispatch, then saving.

mod acking;
mod admin;
mod close;
mod compact;
mod consume;
mod deliver;
mod geo;
mod load;
mod offload;
mod producers;
mod publish;
mod save;
mod stats;
mod subscribe;
mod throttling;
mod trace;
mod upkeep;
mod visit;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::task::{Context, Poll};

pub(crate) use close::Ending;
use compact::Compactor;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use geminga_meta::Txn;
use geminga_model::{Domain, TopicName};
use geminga_pulsar::proto::ServerError;
pub use load::{create, open};
use offload::Offloader;
use producers::Producers;
use publish::Pending;
use save::{Saver, StateRecord};
use throttling::Throttle;
use tokio::sync::mpsc;
use tokio::time::{Instant, Sleep};
use upkeep::Upkeep;
pub use visit::Visit;

use crate::client::ClientKey;
use crate::dedup::Dedup;
use crate::due::DueSet;
use crate::env::Now;
use crate::figures::Recent;
use crate::geo::Geo;
use crate::keys::Keys;
use crate::log::{Log, Tail};
use crate::promise::{Owed, Promise};
use crate::rate::Rate;
use crate::subscription::Subscription;
use crate::trace::Tracer;
use crate::{Client, Env, Error, Hello, Meter, Request, TopicConfig};

/// A turn takes at most this many requests before it writes and dispatches.
const MAX_REQUESTS_PER_TURN: usize = 256;
/// At most this many answers wait for storage. A client that would add another loses its connection.
const MAX_WAITING_ANSWERS: usize = 100_000;

/// Something to do with the topic later.
pub(crate) type Callback = Box<dyn FnOnce(&mut Topic) + Send>;

pub(crate) enum Mail {
    From(Arc<Client>, Request),
    Call(Callback),
}

pub(crate) struct Topic {
    env: Arc<Env>,
    name: TopicName,
    keys: Keys,
    /// The conditions of every write: the owner's epoch, and the version of the topic's record.
    guard: Txn,
    config: Arc<TopicConfig>,
    /// As of the start of this turn.
    now: Now,
    mailbox: mpsc::Receiver<Mail>,
    state: StateRecord,

    log: Log,
    tail: Tail,
    due: DueSet,
    dedup: Option<Dedup>,
    producers: Producers,
    /// Answers to producers, in the order that they must be given.
    pending: VecDeque<Pending>,
    stored: Rate,
    recent: Recent,
    work_done: Arc<AtomicU64>,
    meter: Arc<Meter>,
    throttle: Throttle,

    subscriptions: BTreeMap<Arc<str>, Subscription>,
    consumers: BTreeMap<ClientKey, Arc<str>>,
    /// The requests of the consumers that have not been told yet that they are in.
    opening: BTreeMap<ClientKey, u64>,
    /// The subscriptions that may be able to dispatch.
    stirred: BTreeSet<Arc<str>>,
    all_stirred: bool,

    saver: Saver,
    upkeep: Upkeep,
    compactor: Compactor,
    offloader: Offloader,
    tracer: Tracer,
    geo: Geo,
    /// Reads, probes and compactions. None changes more than a draft in the metastore, so all may be dropped.
    work: FuturesUnordered<BoxFuture<'static, Callback>>,
    timer: Pin<Box<Sleep>>,
    /// Set once the topic is on its way out.
    ending: Option<Ending>,
    /// Set once this process may not write the topic any more.
    lost: Option<Error>,
}

impl Topic {
    /// Serves until `done` holds after a turn, or the topic is lost.
    async fn serve_until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        poll_fn(|cx| {
            self.now = self.env.now();
            self.read_mail(cx);
            loop {
                let progressed = self.turn(cx);
                if self.lost.is_some() || done(self) {
                    return Poll::Ready(());
                }
                if !progressed {
                    return Poll::Pending;
                }
            }
        })
        .await;
    }

    fn read_mail(&mut self, cx: &mut Context<'_>) {
        for _ in 0..MAX_REQUESTS_PER_TURN {
            match self.mailbox.poll_recv(cx) {
                Poll::Ready(Some(Mail::From(client, request))) => self.handle(client, request),
                Poll::Ready(Some(Mail::Call(call))) => call(self),
                Poll::Ready(None) => return self.unload(),
                Poll::Pending => return,
            }
        }
        cx.waker().wake_by_ref();
    }

    /// Returns whether another turn is needed before the task may sleep.
    fn turn(&mut self, cx: &mut Context<'_>) -> bool {
        self.release_sends();
        self.poll_log(cx);
        self.dispatch(cx.waker());
        self.poll_trace(cx);
        let mut progressed = self.poll_save(cx);
        self.meter.set_stored(Some(self.stored_bytes()));
        while !self.work.is_empty()
            && let Poll::Ready(Some(then)) = self.work.poll_next_unpin(cx)
        {
            then(self);
            progressed = true;
        }
        if self.timer.as_mut().poll(cx).is_ready() {
            self.now = self.env.now();
            self.on_timer();
            progressed = true;
        }
        progressed
    }

    fn handle(&mut self, client: Arc<Client>, request: Request) {
        match request {
            Request::Send(publish) if self.geo.feeders.contains_key(&client.key) => self.feed(client, publish),
            Request::Send(publish) => self.publish_in_turn(client, publish),
            Request::Close { request_id } => self.detach(client, request_id),
            Request::Producer(command, _) if Hello::is_in(&command) => self.add_feeder(client, &command),
            Request::Producer(command, schema_version) => self.add_producer(client, command, schema_version, false),
            Request::Subscribe(command) => self.subscribe_in_turn(client, command),
            request => match self.consumers.get(&client.key).cloned() {
                Some(subscription) => self.serve_consumer(subscription, client, request),
                None => request.refuse(&client, Error::refused(ServerError::MetadataError, "Consumer not found")),
            },
        }
    }

    fn detach(&mut self, client: Arc<Client>, request_id: Option<u64>) {
        let was_producer = self.remove_producer(&client);
        self.remove_consumer(&client);
        self.geo.feeders.remove(&client.key);
        match request_id {
            Some(request_id) if was_producer => {
                let promise = Promise::new(&client, request_id, Owed::Success);
                self.after_receipts(Some(&client), |_| promise.keep(Ok(())));
            }
            Some(request_id) => client.answer(request_id, Ok(())),
            None => {}
        }
    }

    /// Runs `work` beside the topic, and gives its result to `then`.
    fn spawn<T: Send + 'static>(
        &mut self,
        work: impl Future<Output = T> + Send + 'static,
        then: impl FnOnce(&mut Self, T) + Send + 'static,
    ) {
        self.work.push(work.map(|result| Box::new(move |topic: &mut Self| then(topic, result)) as Callback).boxed());
    }

    /// Finds out whether the clients in a newcomer's way are still there. Those that are not are detached before `then`.
    fn probe(&mut self, rivals: Vec<Arc<Client>>, then: impl FnOnce(&mut Self) + Send + 'static) {
        let probes = async move {
            futures::future::join_all(rivals.iter().map(|rival| rival.outbox.probe())).await;
            rivals
        };
        self.spawn(probes, |topic, rivals| {
            rivals.into_iter().filter(|rival| rival.outbox.is_closed()).for_each(|rival| topic.detach(rival, None));
            then(topic);
        });
    }

    /// Makes sure of a turn at `at`, or earlier.
    fn wake_at(&mut self, at: Instant) {
        if at < self.timer.deadline() {
            self.timer.as_mut().reset(at);
        }
    }

    fn is_persistent(&self) -> bool {
        self.name.domain() == Domain::Persistent
    }

    fn stored_bytes(&self) -> u64 {
        let segments = &self.log.segments;
        let compacted_bytes = segments.compacted.as_ref().map_or(0, |compacted| compacted.bytes);
        if self.is_persistent() { segments.end().bytes - segments.start().bytes + compacted_bytes } else { 0 }
    }

    fn partition(&self) -> Option<u32> {
        self.name.as_partition().map(|(_, index)| index)
    }

    fn has_clients(&self) -> bool {
        !self.producers.is_empty() || !self.consumers.is_empty()
    }
}
