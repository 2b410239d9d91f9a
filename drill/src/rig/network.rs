//! A network that can be cut without root: every node and client dials through an HTTP CONNECT proxy of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use geminga_node::Listener;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::Error;
use crate::scenario::Direction;

const MAX_REQUEST_BYTES: u64 = 1024;
/// For a request's head, and for a connection that a partition holds up. Its caller has given up long before.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const CHUNK_BYTES: usize = 32 << 10;
/// In each direction of each connection. Beyond it the sender feels back-pressure, as from a full TCP window.
const MAX_CHUNKS_IN_FLIGHT: usize = 256;

/// A node, or the clients of one zone.
pub(super) struct Endpoint {
    pub name: String,
    /// Where it listens on loopback. The proxies connect to nothing else.
    pub ports: Vec<u16>,
}

/// Affects what crosses the border of a set of endpoints.
#[derive(Debug)]
pub(super) struct Rule {
    pub inside: BTreeSet<String>,
    pub direction: Direction,
    /// Without one, bytes wait until the rule is lifted. Nothing is closed or refused.
    pub delay: Option<Duration>,
    pub affected_bytes: AtomicU64,
}

impl Rule {
    fn covers(&self, from: &str, to: &str) -> bool {
        match (self.inside.contains(from), self.inside.contains(to)) {
            (true, false) => self.direction != Direction::In,
            (false, true) => self.direction != Direction::Out,
            _ => false,
        }
    }
}

struct Shared {
    owners: BTreeMap<u16, String>,
    rules: watch::Sender<Vec<Arc<Rule>>>,
    /// The endpoints whose connections were last severed.
    severed: watch::Sender<BTreeSet<String>>,
    received_bytes: BTreeMap<String, AtomicU64>,
}

/// Stops, with all its connections, when dropped.
pub(super) struct Network {
    /// By endpoint, the address to dial through.
    pub proxies: BTreeMap<String, String>,
    /// The distances between regions: rules that are never lifted.
    pub distances: Vec<Arc<Rule>>,
    shared: Arc<Shared>,
    /// Threads of its own, so that the nodes' heartbeats never queue behind thousands of the load's tasks.
    runtime: Option<Runtime>,
}

impl Drop for Network {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Network {
    pub async fn start(endpoints: Vec<Endpoint>) -> Result<Self, Error> {
        let shared = Arc::new(Shared {
            owners: endpoints.iter().flat_map(|end| end.ports.iter().map(|&port| (port, end.name.clone()))).collect(),
            rules: watch::Sender::default(),
            severed: watch::Sender::default(),
            received_bytes: endpoints.iter().map(|end| (end.name.clone(), AtomicU64::new(0))).collect(),
        });
        let runtime = Runtime::new().map_err(Error::cannot("start the proxies"))?;
        let tasks = runtime.handle().clone();
        let mut network =
            Self { proxies: BTreeMap::new(), distances: Vec::new(), shared: shared.clone(), runtime: Some(runtime) };
        for Endpoint { name, .. } in endpoints {
            let bound = tasks.spawn(Listener::loopback()).await.map_err(Error::cannot("start a proxy"))?;
            let listener = bound.map_err(Error::cannot("start a proxy"))?;
            network.proxies.insert(name.clone(), listener.advertised().to_owned());
            let shared = shared.clone();
            tasks.spawn(async move {
                let mut tunnels = JoinSet::new();
                loop {
                    tunnels.spawn(shared.clone().tunnel(name.clone(), listener.accept().await.0));
                    while tunnels.try_join_next().is_some() {}
                }
            });
        }
        Ok(network)
    }

    pub fn impose(&self, rule: Arc<Rule>) {
        self.shared.rules.send_modify(|rules| rules.push(rule));
    }

    /// What was held is delivered, late.
    pub fn lift_all(&self) {
        self.shared.rules.send_replace(self.distances.clone());
    }

    /// Closes these endpoints' connections. What was on its way, or held, is never delivered.
    pub fn sever(&self, endpoints: BTreeSet<String>) {
        self.shared.severed.send_replace(endpoints);
    }

    /// What has reached an endpoint since the counts were last reset.
    pub fn received_bytes(&self, name: &str) -> u64 {
        self.shared.received_bytes.get(name).map_or(0, |bytes| bytes.load(Ordering::Relaxed))
    }

    pub fn reset_counts(&self) {
        self.shared.received_bytes.values().for_each(|bytes| bytes.store(0, Ordering::Relaxed));
    }
}

impl Shared {
    async fn tunnel(self: Arc<Self>, from: String, mut near: TcpStream) {
        let (near_reader, mut near_writer) = near.split();
        let mut near_reader = BufReader::new(near_reader);
        let Ok(Some(request)) = timeout(CONNECT_TIMEOUT, request_head(&mut near_reader)).await else { return };
        let Some((&port, to)) = loopback_port(&request).and_then(|port| self.owners.get_key_value(&port)) else {
            return drop(near_writer.write_all(b"HTTP/1.1 403 Forbidden\r\n\r\n").await);
        };
        // A handshake needs both directions, and even a refusal has to travel.
        let handshake = async {
            for (from, to) in [(&from, to), (to, &from)] {
                sleep(self.delay(from, to, request.len())).await;
                self.passable(from, to).await;
            }
            TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.and_then(|far| far.set_nodelay(true).map(|()| far))
        };
        let mut far = match timeout(CONNECT_TIMEOUT, handshake).await {
            Ok(Ok(far)) => far,
            Ok(Err(cause)) if cause.kind() == std::io::ErrorKind::ConnectionRefused => {
                return drop(near_writer.write_all(b"HTTP/1.1 502 Bad Gateway\r\n\r\n").await);
            }
            _ => return,
        };
        if near_writer.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.is_ok() {
            let (far_reader, far_writer) = far.split();
            let carrying = futures::future::join(
                self.carry(&from, to, near_reader, far_writer),
                self.carry(to, &from, far_reader, near_writer),
            );
            tokio::select! {
                biased;
                () = self.severance([&from, to]) => {}
                _ = carrying => {}
            }
        }
    }

    /// Resolves when either end is next severed.
    async fn severance(&self, ends: [&str; 2]) {
        let mut severed = self.severed.subscribe();
        while severed.changed().await.is_ok() && !ends.iter().any(|end| severed.borrow().contains(*end)) {}
    }

    /// One direction of a connection. Its end, too, crosses only when the way is clear.
    async fn carry(
        &self,
        from: &str,
        to: &str,
        mut reader: impl AsyncRead + Unpin,
        mut writer: impl AsyncWrite + Unpin,
    ) {
        let (sent, mut in_flight) = mpsc::channel::<(Option<Instant>, Bytes)>(MAX_CHUNKS_IN_FLIGHT);
        let reading = async move {
            let mut buffer = vec![0; CHUNK_BYTES];
            while let Ok(bytes @ 1..) = reader.read(&mut buffer).await {
                let due = Some(self.delay(from, to, bytes))
                    .filter(|delay| !delay.is_zero())
                    .map(|delay| Instant::now() + delay);
                if sent.send((due, Bytes::copy_from_slice(&buffer[..bytes]))).await.is_err() {
                    break;
                }
            }
        };
        let writing = async move {
            while let Some((due, chunk)) = in_flight.recv().await {
                if let Some(due) = due {
                    sleep_until(due).await;
                }
                self.passable(from, to).await;
                if writer.write_all(&chunk).await.is_err() {
                    return;
                }
                self.received_bytes.get(to).map(|count| count.fetch_add(chunk.len() as u64, Ordering::Relaxed));
            }
            self.passable(from, to).await;
            let _ = writer.shutdown().await;
        };
        tokio::join!(reading, writing);
    }

    /// Counts `bytes` against the rules that cover them, and returns the delay that those add.
    fn delay(&self, from: &str, to: &str, bytes: usize) -> Duration {
        let rules = self.rules.borrow();
        let covering = rules.iter().filter(|rule| rule.covers(from, to));
        let counted = covering.inspect(|rule| _ = rule.affected_bytes.fetch_add(bytes as u64, Ordering::Relaxed));
        counted.filter_map(|rule| rule.delay).sum()
    }

    async fn passable(&self, from: &str, to: &str) {
        let is_clear = |rules: &Vec<Arc<Rule>>| !rules.iter().any(|rule| rule.delay.is_none() && rule.covers(from, to));
        // The sender is `self`'s, so this cannot fail.
        let _ = self.rules.subscribe().wait_for(is_clear).await;
    }
}

/// Reads a request's head, and returns it.
async fn request_head(reader: &mut BufReader<impl AsyncRead + Unpin>) -> Option<String> {
    let (mut head, mut limited) = (String::new(), reader.take(MAX_REQUEST_BYTES));
    while !head.ends_with("\r\n\r\n") {
        limited.read_line(&mut head).await.ok().filter(|&bytes| bytes > 0)?;
    }
    Some(head)
}

fn loopback_port(request: &str) -> Option<u16> {
    let (host, port) = request.strip_prefix("CONNECT ")?.split(' ').next()?.rsplit_once(':')?;
    port.parse().ok().filter(|_| matches!(host, "127.0.0.1" | "localhost"))
}
