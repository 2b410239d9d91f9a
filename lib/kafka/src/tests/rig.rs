//! A server, its host, a store whose objects can be held back, and a client that speaks by hand.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::{BufMut, Bytes};
use geminga_ledger::Policy;
use geminga_ledger::testing::FakeCluster;
use geminga_meta::Txn;
use geminga_model::NamespaceName;
use geminga_node::{Dialer, Listener, Node, Origin};
use geminga_objects::{self as objects, Backend, Listed, Objects};
use geminga_stream::batch::{Batch, Builder, Record};
use geminga_stream::{Archive, Error, LogId, Parts, Settings, Span, Streams, Topic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ProduceRequest, RequestHeader, ResponseHeader, TopicName};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::{Access, Act, Config, Engine, Home, Host, Login, Member, Refusal, Roster, Server, Traffic};

/// Only a hang reaches it.
const PATIENCE: Duration = Duration::from_secs(20);
pub const TOPIC: TopicName = TopicName(kafka_protocol::protocol::StrBytes::from_static_str("t"));

#[derive(Default)]
pub struct Store {
    pub objects: Mutex<BTreeMap<String, Bytes>>,
    /// Reading one of these waits.
    pub held_back: watch::Sender<BTreeSet<String>>,
}

#[async_trait]
impl Backend for Store {
    async fn put(&self, name: &str, bytes: Bytes, _: bool) -> Result<(), objects::Error> {
        self.objects.lock().insert(name.into(), bytes);
        Ok(())
    }

    async fn get(&self, name: &str, range: Option<Range<u64>>) -> Result<Bytes, objects::Error> {
        drop(self.held_back.subscribe().wait_for(|names| !names.contains(name)).await);
        let Some(whole) = self.objects.lock().get(name).cloned() else {
            return Err(objects::Error::Missing(name.into()));
        };
        let Range { start, end } = range.unwrap_or(0..whole.len() as u64);
        Ok(whole.slice(start as usize..end as usize))
    }

    async fn list(&self, _: &str) -> Result<Vec<Listed>, objects::Error> {
        Ok(Vec::new())
    }

    async fn delete(&self, name: &str) -> Result<(), objects::Error> {
        panic!("{name} is deleted, though no collector runs")
    }

    fn url(&self) -> &str {
        "memory:"
    }
}

#[async_trait]
impl Archive for Store {
    async fn read(&self, _: LogId, span: &Span, _: u64, _: usize) -> Result<Vec<Batch>, Error> {
        panic!("{span:?} is read from a file, though no compactor runs")
    }
}

/// Admits anybody to `public/default`.
#[derive(Clone)]
pub struct Door {
    namespace: NamespaceName,
    /// Where the namespace is, if not here.
    home: Option<(Server, Box<Door>)>,
    pub tokens: Arc<Mutex<Vec<String>>>,
    pub is_revoked: watch::Sender<bool>,
    pub pause: Arc<Mutex<Duration>>,
}

#[async_trait]
impl Host for Door {
    async fn admit(&self, login: Login, _: &Origin) -> Result<Arc<dyn Access>, Refusal> {
        self.tokens.lock().extend(login.token);
        Ok(Arc::new(self.clone()))
    }
}

#[async_trait]
impl Access for Door {
    fn namespace(&self) -> &NamespaceName {
        &self.namespace
    }

    fn lifetime(&self) -> Option<Duration> {
        Some(Duration::from_secs(self.tokens.lock().len() as u64))
    }

    async fn renew(&self, token: String) -> Result<(), Refusal> {
        self.tokens.lock().push(token);
        Ok(())
    }

    async fn lapsed(&self) -> String {
        drop(self.is_revoked.subscribe().wait_for(|is_revoked| *is_revoked).await);
        "revoked".into()
    }

    async fn home(&self) -> Result<Home, Refusal> {
        Ok(if self.home.is_some() { Home::Elsewhere } else { Home::Here })
    }

    async fn relay(&self, request: Bytes) -> Result<Bytes, Refusal> {
        let (server, door) = self.home.clone().unwrap();
        server.answer(Arc::new(*door), ([127, 0, 0, 1], 1).into(), request).await
    }

    fn roster(&self) -> Arc<Roster> {
        Arc::new(roster("c1", &["a1", "b1", "b2"]))
    }

    async fn permit(&self, act: Act<'_>) -> Result<(), Refusal> {
        if self.sees(act) { Ok(()) } else { Err(Refusal::Denied("it is secret".into())) }
    }

    fn sees(&self, act: Act<'_>) -> bool {
        act != Act::Describe("secret")
    }

    fn producing(&self, _: &Topic, _: Traffic) -> Duration {
        *self.pause.lock()
    }
}

/// A broker's zone is the first letter of its name.
pub fn roster(cluster: &str, names: &[&str]) -> Roster {
    let member = |name: &&str| Member { name: (*name).into(), zone: name[..1].into(), address: format!("{name}:9092") };
    Roster::new(cluster, names.iter().map(member))
}

pub struct Rig {
    pub store: Arc<Store>,
    pub door: Door,
    pub server: Server,
    pub streams: Streams,
    pub address: String,
    fake: FakeCluster,
}

impl Rig {
    /// The broker `a1`, with the topic `t` of four partitions. Its engine flushes at once.
    pub async fn start() -> Self {
        Self::with(Config::default(), Duration::ZERO, 1 << 20).await
    }

    pub async fn with(config: Config, flush_interval: Duration, flush_bytes: usize) -> Self {
        let (fake, store) = (FakeCluster::start(3, 1).await, Arc::<Store>::default());
        let streams = engine(&fake, &store, flush_interval, flush_bytes).await;
        let (tokens, is_revoked, pause) = Default::default();
        let door = Door { namespace: "public/default".parse().unwrap(), home: None, tokens, is_revoked, pause };
        let engine = Engine { streams: streams.clone(), meta: fake.meta.clone(), name: "a1".into(), zone: "a".into() };
        let server = Server::new(config, Some(engine), &Node::new(Dialer::default()));
        let rig = Self { address: listen(&server, &door).await, store, door, server, streams, fake };
        rig.create(&TOPIC).await;
        rig
    }

    pub async fn create(&self, name: &str) {
        self.streams.catalog().create(&self.door.namespace, name, 4, Settings::default(), Txn::new()).await.unwrap();
    }

    /// Appends through another broker, so that this one must read the store. Returns the object's name.
    pub async fn append(&self, partition: u32, records: Bytes) -> String {
        let (other, before) =
            (engine(&self.fake, &self.store, Duration::ZERO, 1).await, self.store.objects.lock().clone());
        let topic = other.catalog().get(&self.door.namespace, &TOPIC).unwrap();
        let records = geminga_stream::batch::Checked::new(records, usize::MAX).unwrap();
        let offset = other.append(&topic, partition, records).await.await.unwrap();
        self.streams.wait(&[(topic.log(partition), offset)]).await;
        self.store
            .objects
            .lock()
            .keys()
            .find(|name| name.starts_with("wal/") && !before.contains_key(*name))
            .unwrap()
            .clone()
    }

    /// The address of a server without an engine, which relays to this one.
    pub async fn lookup(&self) -> String {
        let door = Door { home: Some((self.server.clone(), Box::new(self.door.clone()))), ..self.door.clone() };
        listen(&Server::new(Config::default(), None, &Node::new(Dialer::default())), &door).await
    }

    pub async fn connect(&self) -> Client {
        Client::connect(&self.address, "test").await
    }
}

async fn engine(fake: &FakeCluster, store: &Arc<Store>, flush_interval: Duration, flush_bytes: usize) -> Streams {
    let (meta, cluster, ledgers) = (fake.meta.clone(), fake.cluster.clone(), fake.ledgers("a").await);
    let policy = Policy { quorum: "3-3-2".parse().unwrap(), min_fault_domains: 2 };
    let parts = Parts { meta, cluster, objects: Objects::over(store.clone()), ledgers, policy, archive: store.clone() };
    let collect_interval = Duration::from_secs(1 << 20);
    let config = geminga_stream::Config { flush_interval, flush_bytes, collect_interval, ..Default::default() };
    Streams::start(parts, config, None).await.unwrap()
}

async fn listen(server: &Server, door: &Door) -> String {
    let listener = Listener::loopback().await.unwrap();
    let address = listener.advertised().to_owned();
    tokio::spawn(server.clone().serve(Arc::new(door.clone()), listener.for_clients()));
    address
}

pub struct Client {
    pub socket: TcpStream,
    id: &'static str,
    sent: i32,
    received: i32,
}

impl Client {
    pub async fn connect(address: &str, id: &'static str) -> Self {
        Self { socket: TcpStream::connect(address).await.unwrap(), id, sent: 0, received: 0 }
    }

    pub async fn send<R: Request>(&mut self, version: i16, request: &R) {
        self.sent += 1;
        let header = RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(version);
        let (header, mut body) =
            (header.with_correlation_id(self.sent).with_client_id(Some(self.id.into())), Vec::new());
        header.encode(&mut body, R::header_version(version)).unwrap();
        request.encode(&mut body, version).unwrap();
        let mut frame = (body.len() as u32).to_be_bytes().to_vec();
        frame.put_slice(&body);
        self.socket.write_all(&frame).await.unwrap();
    }

    /// The response to the oldest request that has had none. There is none if the server hangs up.
    pub async fn receive<R: Request>(&mut self, version: i16) -> Option<R::Response> {
        let mut body = vec![0; timeout(PATIENCE, self.socket.read_u32()).await.unwrap().ok()? as usize];
        self.socket.read_exact(&mut body).await.unwrap();
        let mut body = Bytes::from(body);
        self.received += 1;
        let header = ResponseHeader::decode(&mut body, R::Response::header_version(version)).unwrap();
        let response = R::Response::decode(&mut body, version).unwrap();
        assert_eq!((header.correlation_id, body.len()), (self.received, 0));
        Some(response)
    }

    pub async fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.send(version, request).await;
        self.receive::<R>(version).await.unwrap()
    }
}

/// Of one record.
pub fn batch(value_bytes: usize) -> Bytes {
    let mut builder = Builder::default();
    builder.push(&Record { value: Some(&vec![b'v'; value_bytes]), ..Record::default() });
    builder.into_bytes()
}

pub fn produce(records: Bytes) -> ProduceRequest {
    let partition = PartitionProduceData::default().with_records(Some(records));
    let topic = TopicProduceData::default().with_name(TOPIC).with_partition_data(vec![partition]);
    ProduceRequest::default().with_acks(-1).with_timeout_ms(60_000).with_topic_data(vec![topic])
}
