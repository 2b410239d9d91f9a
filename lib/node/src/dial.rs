//! Every connection that a node opens starts here.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tonic::transport::{Channel, Endpoint};

use crate::secrets::{self, Reloading};
use crate::tls::{Tls, Trust};
use crate::{Error, Stream};

pub(crate) const STREAM_WINDOW_BYTES: u32 = 8 << 20;
pub(crate) const CONNECTION_WINDOW_BYTES: u32 = 16 << 20;
pub(crate) const MAX_HTTP2_FRAME_BYTES: u32 = 1 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_PROXY_REPLY_BYTES: usize = 1024;

/// Opens connections, directly or through an HTTP CONNECT proxy. Drills use the proxy to cut links.
#[derive(Clone, Debug, Default)]
pub struct Dialer {
    proxy: Option<String>,
    tls: Option<Securing>,
    token: Option<Reloading<String>>,
}

#[derive(Clone, Debug)]
enum Securing {
    AsNode(Tls),
    AsClient(Trust),
}

impl Dialer {
    pub fn direct() -> Self {
        Self::default()
    }

    /// The proxy, a `host:port`, answers 502 for a target that refuses the connection.
    pub fn through(proxy: impl Into<String>) -> Self {
        Self::direct().by_way_of(proxy)
    }

    /// The same dialer, through a proxy.
    pub fn by_way_of(self, proxy: impl Into<String>) -> Self {
        Self { proxy: Some(proxy.into()), ..self }
    }

    /// Its streams prove that this is a node, and that the other end is one, if `tls` has a node's certificate.
    pub fn as_node(self, tls: &Tls) -> Self {
        Self { tls: tls.is_mutual().then(|| Securing::AsNode(tls.clone())), ..self }
    }

    /// Its streams check that the other end has a certificate for the host that was dialled.
    pub fn as_client(self, trust: Trust) -> Self {
        Self { tls: Some(Securing::AsClient(trust)), ..self }
    }

    /// A dialer that goes the same way, and has none of this one's certificates or tokens.
    pub fn anonymous(&self) -> Self {
        Self { proxy: self.proxy.clone(), tls: None, token: None }
    }

    /// Pulsar connections and HTTP requests show this token.
    pub fn with_token(self, token: String) -> Self {
        Self { token: Some(Reloading::fixed(token)), ..self }
    }

    /// Pulsar connections and HTTP requests show the token that the file has at the time.
    pub fn with_token_file(self, path: PathBuf) -> Result<Self, Error> {
        let token = Reloading::start("the token", vec![path], |files| {
            let token = secrets::text(&files[0])?.trim();
            match !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()) {
                true => Ok(token.to_owned()),
                false => Err(files[0].problem("it must hold one token, as `geminga tokens create` prints it")),
            }
        })?;
        Ok(Self { token: Some(token), ..self })
    }

    /// The same dialer for a URL that asks for TLS, with the system's authorities if it has none; or for one that does not.
    pub fn for_scheme(self, is_tls: bool) -> Self {
        let system = || Securing::AsClient(Trust::system());
        Self { tls: is_tls.then(|| self.tls.unwrap_or_else(system)), ..self }
    }

    pub fn is_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Whether it has a client's certificate.
    pub fn shows_certificate(&self) -> bool {
        matches!(&self.tls, Some(Securing::AsClient(trust)) if trust.has_certificate())
    }

    pub fn token(&self) -> Option<Arc<String>> {
        self.token.as_ref().map(Reloading::get)
    }

    /// A connection that is ready for use: with TLS, if this dialer has it, within 5 s more.
    pub async fn open(&self, address: &str) -> io::Result<Stream> {
        let socket = self.connect(address).await?;
        let securing = async {
            match &self.tls {
                None => Ok(Stream::from(socket)),
                Some(Securing::AsNode(tls)) => tls.connect(socket).await,
                Some(Securing::AsClient(trust)) => trust.connect(socket, address).await,
            }
        };
        tokio::time::timeout(HANDSHAKE_TIMEOUT, securing).await?
    }

    /// A bare socket to `host:port`, within 2 s. The error is `ConnectionRefused` only if nothing listens there.
    pub async fn connect(&self, address: &str) -> io::Result<TcpStream> {
        let connecting = async {
            match &self.proxy {
                None => TcpStream::connect(address).await,
                Some(proxy) => tunnel(proxy, address).await,
            }
        };
        let stream = tokio::time::timeout(CONNECT_TIMEOUT, connecting).await??;
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    /// A gRPC channel that connects on first use, and again after a failure. A silent peer is dropped within 10 s;
    /// a caller that must know sooner sets deadlines, and makes a new channel.
    pub fn channel(&self, address: &str) -> io::Result<Channel> {
        let endpoint = Endpoint::from_shared(format!("http://{address}"))
            .map_err(|_| io::Error::new(io::ErrorKind::InvalidInput, format!("{address:?} is not a host:port")))?
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(MAX_HTTP2_FRAME_BYTES)
            .http2_keep_alive_interval(Duration::from_secs(5))
            .keep_alive_timeout(Duration::from_secs(5));
        let (dialer, address) = (self.clone(), address.to_owned());
        Ok(endpoint.connect_with_connector_lazy(tower::service_fn(move |_| {
            let (dialer, address) = (dialer.clone(), address.clone());
            async move { dialer.open(&address).await.map(TokioIo::new) }
        })))
    }
}

async fn tunnel(proxy: &str, address: &str) -> io::Result<TcpStream> {
    let mut stream = TcpStream::connect(proxy)
        .await
        .map_err(|cause| io::Error::other(format!("cannot reach the proxy {proxy}: {cause}")))?;
    stream.write_all(format!("CONNECT {address} HTTP/1.1\r\nHost: {address}\r\n\r\n").as_bytes()).await?;
    let mut reply = Vec::new();
    while !reply.ends_with(b"\r\n\r\n") && reply.len() < MAX_PROXY_REPLY_BYTES {
        reply.push(stream.read_u8().await?);
    }
    match reply.split(|&byte| byte == b' ').nth(1) {
        Some(b"200") => Ok(stream),
        Some(b"502") => Err(io::ErrorKind::ConnectionRefused.into()),
        _ => Err(io::Error::other(format!("the proxy {proxy} answered {:?}", String::from_utf8_lossy(&reply)))),
    }
}
