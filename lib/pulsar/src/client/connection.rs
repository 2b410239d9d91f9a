//! One connection to a broker: requests, frames pushed to producers and consumers, and keep-alive.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use geminga_node::{CancellationToken, Dialer, Stream};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::{ClientOptions, Error};
use crate::proto::{AuthData, CommandAuthResponse, CommandConnect, CommandPing, CommandPong, FeatureFlags};
use crate::{Command, Frame, decode, encode, encode_head};

/// The first version with ack receipts.
const PROTOCOL_VERSION: i32 = 17;
/// The largest frame, and the largest body after decompression, that the client takes.
pub(super) const MAX_INBOUND_BYTES: usize = 128 << 20;
const DEFAULT_MAX_MESSAGE_BYTES: usize = 5 << 20;
const MAX_QUEUED_FRAMES: usize = 1024;
const IO_BUFFER_BYTES: usize = 64 << 10;
const MAX_SILENT_INTERVALS: u32 = 3;

type Outbound = (Command, Bytes);

/// Closes when its last holder drops it.
pub struct Connection {
    pub max_message_bytes: usize,
    operation_timeout: Duration,
    state: Arc<State>,
}

struct State {
    address: String,
    dialer: Dialer,
    outbound: mpsc::Sender<Outbound>,
    requests: Mutex<HashMap<u64, oneshot::Sender<Command>>>,
    routes: Mutex<HashMap<u64, mpsc::Sender<Frame>>>,
    closed: CancellationToken,
    cause: OnceLock<String>,
}

/// A producer's or consumer's share of a connection.
pub(super) struct Route {
    pub connection: Arc<Connection>,
    id: u64,
    frames: mpsc::Receiver<Frame>,
}

impl Connection {
    /// `behind` names the broker that `address` should forward to.
    pub async fn open(address: String, behind: Option<String>, options: ClientOptions) -> Result<Arc<Self>, Error> {
        let unreachable = |cause: String| Error::Unavailable(format!("cannot connect to {address}: {cause}"));
        let mut input = BytesMut::new();
        let handshake = async {
            let mut stream = options.dialer.open(&address).await.map_err(|cause| cause.to_string())?;
            let AuthData { auth_method_name, auth_data } = credentials(&options.dialer);
            let hello = CommandConnect {
                client_version: concat!("geminga-", env!("CARGO_PKG_VERSION")).to_owned(),
                protocol_version: Some(PROTOCOL_VERSION),
                proxy_to_broker_url: behind,
                feature_flags: Some(FeatureFlags { supports_auth_refresh: Some(true), ..Default::default() }),
                auth_method_name,
                auth_data,
                ..Default::default()
            };
            let mut out = BytesMut::new();
            encode(&hello.into(), &mut out);
            write_whole(&mut stream, &out).await?;
            next_frame(&mut stream, &mut input).await.map(|frame| (stream, frame.command))
        };
        let answer = timeout(options.connect_timeout, handshake).await.unwrap_or_else(|_| Err("no answer".to_owned()));
        let (stream, connected) = match answer.map_err(unreachable)? {
            (stream, Command::Connected(connected)) => (stream, connected),
            (_, Command::Error(error)) => return Err(Error::from_broker(error.error, error.message)),
            (_, other) => return Err(unreachable(format!("it answered with {}", other.name()))),
        };
        let (outbound, queued) = mpsc::channel(MAX_QUEUED_FRAMES);
        let state = Arc::new(State {
            address,
            dialer: options.dialer,
            outbound,
            requests: Mutex::default(),
            routes: Mutex::default(),
            closed: CancellationToken::new(),
            cause: OnceLock::new(),
        });
        tokio::spawn(state.clone().run(stream, input, queued, options.keep_alive));
        let stated = connected.max_message_size.and_then(|bytes| bytes.try_into().ok());
        let max_message_bytes = stated.unwrap_or(DEFAULT_MAX_MESSAGE_BYTES);
        Ok(Arc::new(Self { max_message_bytes, operation_timeout: options.operation_timeout, state }))
    }

    pub fn is_closed(&self) -> bool {
        self.state.closed.is_cancelled()
    }

    pub async fn closed(&self) {
        self.state.closed.cancelled().await;
    }

    /// Asks another client's question, and returns the answer as that client must get it.
    pub async fn relay(&self, mut query: Command) -> Result<Command, Error> {
        let mut theirs = 0;
        let renumber = |ours| {
            query.query_id().into_iter().for_each(|id| theirs = std::mem::replace(id, ours));
            query
        };
        let mut reply = self.exchange(renumber).await?;
        reply.query_id().into_iter().for_each(|id| *id = theirs);
        Ok(reply)
    }

    /// Queues a frame. An empty payload is none.
    pub(super) async fn send(&self, command: impl Into<Command>, payload: Bytes) -> Result<(), Error> {
        self.state.outbound.send((command.into(), payload)).await.map_err(|_| self.state.lost())
    }

    /// Sends the command that `build` makes from a request id, and returns the reply.
    pub(super) async fn request<C: Into<Command>>(&self, build: impl FnOnce(u64) -> C) -> Result<Command, Error> {
        match self.exchange(build).await? {
            Command::Error(error) => Err(Error::from_broker(error.error, error.message)),
            reply => Ok(reply),
        }
    }

    async fn exchange<C: Into<Command>>(&self, build: impl FnOnce(u64) -> C) -> Result<Command, Error> {
        struct Forget<'a>(&'a State, u64);
        impl Drop for Forget<'_> {
            fn drop(&mut self) {
                self.0.requests.lock().remove(&self.1);
            }
        }
        let (id, (sender, reply)) = (super::next_id(), oneshot::channel());
        self.state.requests.lock().insert(id, sender);
        let _forget = Forget(&self.state, id);
        let command: Command = build(id).into();
        let name = command.name();
        let exchange = async {
            self.send(command, Bytes::new()).await?;
            tokio::select! {
                biased;
                Ok(reply) = reply => Ok(reply),
                () = self.state.closed.cancelled() => Err(self.state.lost()),
            }
        };
        let late = |_| Error::Unavailable(format!("{} did not answer {name} in time", self.state.address));
        timeout(self.operation_timeout, exchange).await.map_err(late)?
    }

    /// Receives what the broker pushes to `id`. A broker that gets `max_frames` ahead has broken flow control.
    pub(super) fn route(self: Arc<Self>, id: u64, max_frames: usize) -> Route {
        let (sender, frames) = mpsc::channel(max_frames);
        self.state.routes.lock().insert(id, sender);
        Route { connection: self, id, frames }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.state.closed.cancel();
    }
}

impl Route {
    pub async fn next(&mut self) -> Result<Frame, Error> {
        let state = &self.connection.state;
        tokio::select! {
            biased;
            Some(frame) = self.frames.recv() => Ok(frame),
            () = state.closed.cancelled() => Err(state.lost()),
        }
    }
}

impl Drop for Route {
    fn drop(&mut self) {
        self.connection.state.routes.lock().remove(&self.id);
    }
}

/// The error for a reply of the wrong type.
pub(super) fn unexpected(reply: &Command) -> Error {
    Error::Unavailable(format!("the broker answered with an unexpected {}", reply.name()))
}

impl State {
    fn lost(&self) -> Error {
        let cause = self.cause.get().map_or("it closed", String::as_str);
        Error::Unavailable(format!("lost the connection to {}: {cause}", self.address))
    }

    async fn run(
        self: Arc<Self>,
        stream: Stream,
        input: BytesMut,
        mut queued: mpsc::Receiver<Outbound>,
        keep_alive: Duration,
    ) {
        let (reader, writer) = tokio::io::split(stream);
        let Err(cause) = tokio::select! {
            failed = self.read(reader, input, keep_alive) => failed,
            failed = write(writer, &mut queued) => failed,
            () = self.closed.cancelled() => return,
        };
        tracing::debug!("lost the connection to {}: {cause}", self.address);
        self.cause.get_or_init(|| cause);
        self.closed.cancel();
    }

    /// Silence is counted in intervals, not by the clock, so that a client that was itself stalled blames nobody.
    async fn read(
        &self,
        mut reader: ReadHalf<Stream>,
        mut input: BytesMut,
        interval: Duration,
    ) -> Result<Infallible, String> {
        let mut silent_intervals = 0;
        loop {
            let buffered = input.len();
            match timeout(interval, next_frame(&mut reader, &mut input)).await {
                Ok(frame) => {
                    silent_intervals = 0;
                    self.dispatch(frame?)?;
                    // A burst must not fill a route before its task has had a turn.
                    tokio::task::consume_budget().await;
                }
                Err(_) if input.len() > buffered => silent_intervals = 0,
                Err(_) if silent_intervals + 1 == MAX_SILENT_INTERVALS => return Err("it has gone silent".to_owned()),
                Err(_) => {
                    silent_intervals += 1;
                    self.send_unless_busy(CommandPing {}.into());
                }
            }
        }
    }

    /// A full queue is itself a sign of life to the broker, and will draw answers from it.
    fn send_unless_busy(&self, command: Command) {
        let _ = self.outbound.try_send((command, Bytes::new()));
    }

    fn dispatch(&self, frame: Frame) -> Result<(), String> {
        let request_id = match &frame.command {
            Command::SendReceipt(body) => return self.push(body.producer_id, frame),
            Command::SendError(body) => return self.push(body.producer_id, frame),
            Command::CloseProducer(body) => return self.push(body.producer_id, frame),
            Command::Message(body) => return self.push(body.consumer_id, frame),
            Command::CloseConsumer(body) => return self.push(body.consumer_id, frame),
            Command::Success(body) => body.request_id,
            Command::Error(body) => body.request_id,
            Command::ProducerSuccess(body) => body.request_id,
            Command::LookupResponse(body) => body.request_id,
            Command::PartitionedMetadataResponse(body) => body.request_id,
            Command::GetTopicsOfNamespaceResponse(body) => body.request_id,
            Command::GetSchemaResponse(body) => body.request_id,
            Command::GetOrCreateSchemaResponse(body) => body.request_id,
            Command::GetLastMessageIdResponse(body) => body.request_id,
            Command::AckResponse(body) => body.request_id(),
            Command::Ping(_) => {
                self.send_unless_busy(CommandPong {}.into());
                return Ok(());
            }
            Command::AuthChallenge(_) => {
                let response = Some(credentials(&self.dialer));
                self.send_unless_busy(CommandAuthResponse { response, ..Default::default() }.into());
                return Ok(());
            }
            _ => return Ok(()),
        };
        if let Some(waiting) = self.requests.lock().remove(&request_id) {
            let _ = waiting.send(frame.command);
        }
        Ok(())
    }

    fn push(&self, id: u64, frame: Frame) -> Result<(), String> {
        let routes = self.routes.lock();
        let Some(route) = routes.get(&id) else { return Ok(()) };
        match route.try_send(frame) {
            Err(mpsc::error::TrySendError::Full(_)) => Err("it sent more than was asked for".to_owned()),
            _ => Ok(()),
        }
    }
}

pub(super) async fn next_frame(reader: &mut (impl AsyncRead + Unpin), input: &mut BytesMut) -> Result<Frame, String> {
    loop {
        match decode(input, MAX_INBOUND_BYTES) {
            Ok(Some(frame)) => return Ok(frame),
            Ok(None) if input.capacity() - input.len() < IO_BUFFER_BYTES / 8 => input.reserve(IO_BUFFER_BYTES),
            Ok(None) => {}
            Err(cause) => return Err(format!("it does not speak Pulsar's protocol ({cause})")),
        }
        if reader.read_buf(input).await.map_err(|cause| cause.to_string())? == 0 {
            return Err("it closed the connection".to_owned());
        }
    }
}

async fn write(mut writer: WriteHalf<Stream>, queued: &mut mpsc::Receiver<Outbound>) -> Result<Infallible, String> {
    let mut out = BytesMut::new();
    while let Some((command, payload)) = queued.recv().await {
        encode_head(&command, payload.len(), &mut out);
        if payload.len() >= IO_BUFFER_BYTES {
            write_whole(&mut writer, &out).await?;
            write_whole(&mut writer, &payload).await?;
            out.clear();
            continue;
        }
        out.extend_from_slice(&payload);
        if queued.is_empty() || out.len() >= IO_BUFFER_BYTES {
            write_whole(&mut writer, &out).await?;
            out.clear();
        }
    }
    Err("the client has gone".to_owned())
}

async fn write_whole(writer: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> Result<(), String> {
    async { writer.write_all(bytes).await.and(writer.flush().await) }.await.map_err(|cause| cause.to_string())
}

fn credentials(dialer: &Dialer) -> AuthData {
    match dialer.token() {
        Some(token) => {
            AuthData { auth_method_name: Some("token".into()), auth_data: Some(token.as_bytes().to_vec().into()) }
        }
        None => AuthData { auth_method_name: dialer.shows_certificate().then(|| "tls".into()), auth_data: None },
    }
}
