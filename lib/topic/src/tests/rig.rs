//! A cluster, a topic on it, and clients that speak in frames.

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use geminga_ledger::Policy;
use geminga_ledger::testing::FakeCluster;
use geminga_meta::{Range, Txn};
use geminga_model::{Quorum, TopicName};
use geminga_node::{CancellationToken, Dialer, Node};
pub use geminga_pulsar::Command;
use geminga_pulsar::proto::command_ack::AckType;
use geminga_pulsar::proto::command_subscribe::InitialPosition;
pub use geminga_pulsar::proto::command_subscribe::SubType;
pub use geminga_pulsar::proto::*;
use geminga_pulsar::{Frame, decode, encode_head, join, split};
pub use tokio::time::sleep;
use tokio::time::{Instant, timeout};

use super::offload::Store;
use crate::{Budget, Client, Env, Outbox, Peer, Publish};
pub use crate::{MessageId, Position, Request, TopicConfig, TopicHandle};

pub const SECOND: Duration = Duration::from_secs(1);

thread_local!(static START: Instant = Instant::now());

pub fn now_ms() -> u64 {
    1_700_000_000_000 + START.with(|start| start.elapsed().as_millis() as u64)
}

pub struct Rig {
    pub cluster: FakeCluster,
    pub config: TopicConfig,
    pub topic: TopicHandle,
    pub env: Arc<Env>,
    pub name: TopicName,
    pub store: Arc<Store>,
}

impl Rig {
    pub async fn start() -> Self {
        Self::with(|_| {}).await
    }

    pub async fn with(adjust: impl FnOnce(&mut TopicConfig)) -> Self {
        Self::named("t", adjust).await
    }

    pub async fn named(name: &str, adjust: impl FnOnce(&mut TopicConfig)) -> Self {
        let mut config = TopicConfig::new(Policy { quorum: Quorum::DEFAULT, min_fault_domains: 2 });
        adjust(&mut config);
        let (cluster, name) = (FakeCluster::start(3, 2).await, name.parse().unwrap());
        let created = cluster.meta.commit(crate::create(Txn::new(), &name, BTreeMap::new(), now_ms())).await;
        created.unwrap().committed().unwrap();
        let store = Arc::default();
        let (topic, env) = own(&cluster, &name, &config, &store).await;
        Self { cluster, config, topic, env, name, store }
    }

    /// A new owner takes over without a word to the old one, whose handle is returned.
    pub async fn take_over(&mut self) -> TopicHandle {
        let (topic, env) = own(&self.cluster, &self.name, &self.config, &self.store).await;
        self.env = env;
        std::mem::replace(&mut self.topic, topic)
    }

    pub async fn reload(&mut self) {
        self.topic.unload().await;
        self.take_over().await;
    }

    pub async fn configure(&mut self, adjust: impl FnOnce(&mut TopicConfig)) {
        adjust(&mut self.config);
        self.topic.configure(Arc::new(self.config.clone())).await;
    }

    pub async fn keys(&self, prefix: &str) -> usize {
        self.cluster.meta.scan(Range::prefix(prefix)).await.unwrap().len()
    }

    pub async fn backlog(&self, subscription: &str) -> u64 {
        self.topic.stats(false).await.unwrap().subscriptions[subscription].msg_backlog
    }

    fn connect(&self) -> Link {
        let outbox = Outbox::new(Peer { protocol_version: 21, ..Peer::default() }, &self.env.reads);
        Link {
            client: Client::new(1, outbox),
            topic: self.topic.clone(),
            sends: self.env.writes.share(usize::MAX),
            input: BytesMut::new(),
            sequence_id: 0,
        }
    }

    pub async fn ask_producer(&self, name: &str, adjust: impl FnOnce(&mut CommandProducer)) -> Link {
        let (link, mut command) =
            (self.connect(), CommandProducer { producer_name: Some(name.into()), ..Default::default() });
        adjust(&mut command);
        link.tell(Request::Producer(Box::new(command), Bytes::new())).await;
        link
    }

    pub async fn producer(&self) -> Link {
        let mut link = self.ask_producer("p", |_| {}).await;
        assert!(matches!(link.next().await, Some(Command::ProducerSuccess(_))));
        link
    }

    pub async fn ask_consumer(&self, name: &str, kind: SubType, adjust: impl FnOnce(&mut CommandSubscribe)) -> Link {
        let initial_position = Some(InitialPosition::Earliest.into());
        let mut command = CommandSubscribe {
            subscription: name.into(),
            sub_type: kind.into(),
            initial_position,
            ..Default::default()
        };
        adjust(&mut command);
        let link = self.connect();
        link.tell(Request::Subscribe(Box::new(command))).await;
        link
    }

    pub async fn consumer_with(
        &self,
        name: &str,
        kind: SubType,
        permits: u32,
        adjust: impl FnOnce(&mut CommandSubscribe),
    ) -> Link {
        let mut link = self.ask_consumer(name, kind, adjust).await;
        assert!(matches!(link.next().await, Some(Command::Success(_))));
        link.tell(Request::Flow { permits }).await;
        link
    }

    pub async fn consumer(&self, name: &str, kind: SubType) -> Link {
        self.consumer_with(name, kind, 1_000_000, |_| {}).await
    }

    /// Everything that is retained, through a reader.
    pub async fn read_all(&self) -> Vec<u64> {
        let mut reader =
            self.consumer_with("reader", SubType::Exclusive, 1_000_000, |it| it.durable = Some(false)).await;
        let numbers = reader.numbers().await;
        reader.close().await;
        numbers
    }
}

async fn own(
    cluster: &FakeCluster,
    name: &TopicName,
    config: &TopicConfig,
    store: &Arc<Store>,
) -> (TopicHandle, Arc<Env>) {
    let epoch = cluster.meta.commit(Txn::new().put("owner", "")).await.unwrap().committed().unwrap().revision;
    let env =
        Env::new(cluster.meta.clone(), cluster.ledgers("a").await, &Node::new(Dialer::direct()), 64 << 20, now_ms);
    _ = env.archive.set(store.clone());
    let guard = Txn::new().if_version("owner", epoch);
    let (topic, task) =
        crate::open(env.clone(), name.clone(), Arc::new(config.clone()), guard, CancellationToken::new());
    tokio::spawn(task);
    topic.loaded().await.unwrap();
    (topic, env)
}

/// A message as a consumer got it. Its number is its sequence id.
#[derive(Clone, Debug)]
pub struct Got {
    pub number: u64,
    pub id: MessageId,
    pub command: CommandMessage,
    pub payload: Bytes,
}

pub struct Link {
    pub client: Arc<Client>,
    pub sequence_id: u64,
    topic: TopicHandle,
    /// The connection's sends that have no receipt.
    sends: Arc<Budget>,
    input: BytesMut,
}

impl Link {
    /// Becomes a producer of another topic, on the same connection.
    pub async fn turn_to(&mut self, rig: &Rig) {
        let client = Client::new(1, self.client.outbox.clone());
        (self.client, self.topic) = (client, rig.topic.clone());
        self.tell(Request::Producer(
            Box::new(CommandProducer { producer_name: Some("turning".into()), ..Default::default() }),
            Bytes::new(),
        ))
        .await;
        assert!(matches!(self.next().await, Some(Command::ProducerSuccess(_))));
    }

    pub async fn tell(&self, request: Request) {
        self.topic.send(&self.client, request).await;
    }

    /// The next frame, if one comes within half a second. Pings are answered.
    async fn frame(&mut self) -> Option<Frame> {
        loop {
            match decode(&mut self.input, usize::MAX).unwrap() {
                Some(Frame { command: Command::Ping(_), .. }) => self.client.outbox.heard_from(),
                Some(frame) => return Some(frame),
                None => {
                    let mut chunks = VecDeque::new();
                    timeout(SECOND / 2, poll_fn(|cx| self.client.outbox.poll_take(cx, &mut chunks)))
                        .await
                        .ok()?
                        .then_some(())?;
                    self.client.outbox.written(chunks.iter().map(Bytes::len).sum());
                    chunks.iter().for_each(|chunk| self.input.extend_from_slice(chunk));
                }
            }
        }
    }

    pub async fn next(&mut self) -> Option<Command> {
        self.frame().await.map(|frame| frame.command)
    }

    /// The code of the ERROR that comes next, however long that takes.
    pub async fn refusal(&mut self) -> ServerError {
        for _ in 0..20 {
            match self.next().await {
                Some(Command::Error(error)) => return error.error(),
                other => assert_eq!(other, None),
            }
        }
        panic!("no refusal came");
    }

    pub async fn send_raw(&mut self, payload: &[u8]) {
        let command = CommandSend { sequence_id: self.sequence_id, ..Default::default() };
        let mut wire = BytesMut::new();
        encode_head(&command.clone().into(), payload.len(), &mut wire);
        wire.extend_from_slice(payload);
        let payload = decode(&mut wire, usize::MAX).unwrap().unwrap().payload.unwrap();
        self.sequence_id += 1;
        self.tell(Request::Send(Publish::new(&command, payload, self.sends.charge(1)))).await;
    }

    pub async fn send_with(&mut self, adjust: impl FnOnce(&mut MessageMetadata)) {
        let mut metadata = MessageMetadata {
            producer_name: "p".into(),
            sequence_id: self.sequence_id,
            publish_time: now_ms(),
            ..Default::default()
        };
        adjust(&mut metadata);
        self.send_raw(&join(&metadata, &[7; 100])).await;
    }

    /// The ids of the receipts that come, until something else does or nothing.
    pub async fn receipts(&mut self) -> Vec<MessageId> {
        let mut ids = Vec::new();
        while let Some(Command::SendReceipt(receipt)) = self.next().await {
            ids.push((&receipt.message_id.unwrap()).into());
        }
        ids
    }

    pub async fn publish_with(&mut self, count: u64, adjust: impl Fn(&mut MessageMetadata)) -> Vec<MessageId> {
        for _ in 0..count {
            self.send_with(&adjust).await;
        }
        let ids = self.receipts().await;
        assert_eq!(ids.len() as u64, count);
        ids
    }

    pub async fn publish(&mut self, count: u64) -> Vec<MessageId> {
        self.publish_with(count, |_| {}).await
    }

    /// The messages that come, until nothing does.
    pub async fn messages(&mut self) -> Vec<Got> {
        let mut got = Vec::new();
        while let Some(frame) = self.frame().await {
            if let Command::Message(command) = frame.command {
                let payload = frame.payload.unwrap().checked().unwrap();
                let number = split(&payload).unwrap().0.sequence_id;
                got.push(Got { number, id: (&command.message_id).into(), command, payload });
            }
        }
        got
    }

    pub async fn numbers(&mut self) -> Vec<u64> {
        self.messages().await.iter().map(|got| got.number).collect()
    }

    pub async fn ack_as(&self, kind: AckType, message_id: Vec<MessageIdData>, request_id: Option<u64>) {
        self.tell(Request::Ack(Box::new(CommandAck {
            ack_type: kind.into(),
            message_id,
            request_id,
            ..Default::default()
        })))
        .await;
    }

    pub async fn ack(&self, ids: impl IntoIterator<Item = MessageId>) {
        self.ack_as(AckType::Individual, ids.into_iter().map(Into::into).collect(), None).await;
    }

    pub async fn ack_through(&self, id: MessageId) {
        self.ack_as(AckType::Cumulative, vec![id.into()], None).await;
    }

    pub async fn nack(&self, ids: &[MessageId], consumer_epoch: Option<u64>) {
        let message_ids = ids.iter().map(|&id| id.into()).collect();
        self.tell(Request::Redeliver(CommandRedeliverUnacknowledgedMessages {
            consumer_id: 1,
            message_ids,
            consumer_epoch,
        }))
        .await;
    }

    pub async fn close(self) {
        self.tell(Request::Close { request_id: None }).await;
    }
}

pub fn numbers(range: std::ops::Range<u64>) -> Vec<u64> {
    range.collect()
}
