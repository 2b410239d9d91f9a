//! One connection after its handshake: each command goes where it belongs, in the order that it came.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use geminga_pulsar::proto::{CommandPing, CommandPong};
use geminga_pulsar::{Command, FRAME_OVERHEAD_BYTES, Frame};
use geminga_topic::{Outbox, Request};
use tokio::sync::Semaphore;
use tokio::time::{Instant, interval_at};
use tokio_util::task::AbortOnDropHandle;

use super::access::Access;
use super::attachments::{Attachment, Opened, Role};
use super::sending::Sends;
use super::socket::Reader;
use super::{End, refusals};
use crate::service::Shared;

/// A silent client is pinged after this long, and dropped after as long again.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(30);
/// Lookups, and producers and consumers whose topics are loading.
pub(super) const MAX_REQUESTS_UNDER_WAY: usize = 50_000;
/// Of those, topic lists and schemas that are being fetched.
const MAX_LARGE_ANSWERS: usize = 4;
const FIRST_VERSION_WITH_KEEP_ALIVE: i32 = 1;

pub(super) struct Session {
    pub shared: Arc<Shared>,
    pub access: Arc<Access>,
    pub outbox: Arc<Outbox>,
    pub large_answers: Arc<Semaphore>,
    pub producers: HashMap<u64, Attachment>,
    pub consumers: HashMap<u64, Attachment>,
    /// Queries answer the client themselves, and give `None`.
    pub under_way: FuturesUnordered<BoxFuture<'static, Option<Box<Opened>>>>,
    pub sends: Sends,
    /// The size of the frame that is being handled.
    pub frame_bytes: usize,
}

impl Session {
    pub fn new(shared: Arc<Shared>, access: Arc<Access>, outbox: Arc<Outbox>) -> Self {
        let sends = Sends::new(&shared);
        Self {
            shared,
            access,
            outbox,
            large_answers: Arc::new(Semaphore::new(MAX_LARGE_ANSWERS)),
            producers: HashMap::new(),
            consumers: HashMap::new(),
            under_way: FuturesUnordered::new(),
            sends,
            frame_bytes: 0,
        }
    }

    pub async fn run(&mut self, reader: &mut Reader) -> Result<std::convert::Infallible, End> {
        let max_frame_bytes = self.shared.config.max_message_bytes + FRAME_OVERHEAD_BYTES;
        let mut keep_alive = interval_at(Instant::now() + KEEP_ALIVE_INTERVAL, KEEP_ALIVE_INTERVAL);
        keep_alive.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut silent_ticks = 0;
        loop {
            while let Some((frame, bytes)) = reader.next_frame(max_frame_bytes)? {
                self.frame_bytes = bytes;
                self.handle(frame).await?;
            }
            poll_fn(|cx| self.outbox.poll_answers_taken(cx)).await;
            tokio::select! {
                biased;
                Some(done) = self.under_way.next() => self.finish(done).await,
                filled = reader.fill() => {
                    filled?;
                    silent_ticks = 0;
                    self.outbox.heard_from();
                }
                _ = keep_alive.tick() => {
                    reader.relax();
                    if self.outbox.peer().protocol_version >= FIRST_VERSION_WITH_KEEP_ALIVE {
                        if silent_ticks > 0 {
                            return Err(End::Io(std::io::ErrorKind::TimedOut.into()));
                        }
                        silent_ticks += 1;
                        self.outbox.send(CommandPing {});
                    }
                }
            }
        }
    }

    async fn handle(&mut self, Frame { command, payload }: Frame) -> Result<(), End> {
        let (consumer_id, request) = match command {
            Command::Flow(flow) => (flow.consumer_id, Request::Flow { permits: flow.message_permits }),
            Command::Ack(ack) => (ack.consumer_id, Request::Ack(Box::new(ack))),
            Command::RedeliverUnacknowledgedMessages(command) => (command.consumer_id, Request::Redeliver(command)),
            Command::Seek(seek) => (seek.consumer_id, Request::Seek(Box::new(seek))),
            Command::GetLastMessageId(get) => (get.consumer_id, Request::LastMessageId { request_id: get.request_id }),
            Command::ConsumerStats(get) => (get.consumer_id, Request::ConsumerStats { request_id: get.request_id }),
            Command::Unsubscribe(command) => (command.consumer_id, Request::Unsubscribe(command)),
            Command::Send(send) => return self.publish(&send, payload).await,
            command => return self.handle_rest(command).await,
        };
        self.tell_consumer(consumer_id, request).await;
        Ok(())
    }

    async fn handle_rest(&mut self, command: Command) -> Result<(), End> {
        match command {
            Command::Ping(_) => self.outbox.send(CommandPong {}),
            Command::Pong(_) => {}
            Command::AuthResponse(response) => self.access.pass.refresh(&response).await.map_err(End::Refused)?,
            Command::Producer(command) => self.open_producer(command),
            Command::Subscribe(command) => self.open_consumer(command),
            Command::CloseProducer(close) => self.close(Role::Producer, close.producer_id, close.request_id).await,
            Command::CloseConsumer(close) => self.close(Role::Consumer, close.consumer_id, close.request_id).await,
            Command::Lookup(mut command) => {
                command.default_to(self.access.pass.origin.listener.as_deref());
                self.query(command);
            }
            Command::PartitionedMetadata(command) => self.query(command),
            Command::GetTopicsOfNamespace(command) => self.query(command),
            Command::GetSchema(command) => self.query(command),
            Command::GetOrCreateSchema(command) => self.query(command),
            command => {
                let name = command.name();
                let refusal =
                    refusals::refuse(command).ok_or_else(|| End::Protocol(format!("a broker does not take {name}")))?;
                self.outbox.send(refusal);
            }
        }
        Ok(())
    }

    pub async fn finish(&mut self, done: Option<Box<Opened>>) {
        if let Some(opened) = done {
            self.attach(*opened).await;
        }
    }

    /// As a task, so that what it holds of the process is given back even while the connection is held up.
    pub fn spawn(&mut self, work: impl Future<Output = Option<Box<Opened>>> + Send + 'static) {
        self.under_way.push(AbortOnDropHandle::new(tokio::spawn(work)).map(|done| done.ok().flatten()).boxed());
    }
}
