//! Listening sockets.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tonic::transport::Server;

use crate::dial::{CONNECTION_WINDOW_BYTES, MAX_HTTP2_FRAME_BYTES, STREAM_WINDOW_BYTES};
use crate::incoming::Incoming;
use crate::tls::{Callers, Tls};
use crate::{Error, Stream};

const ACCEPT_RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// A bound port, and the `host:port` at which others reach it.
#[derive(Debug)]
pub struct Listener {
    socket: TcpListener,
    advertised: String,
    pub(crate) tls: Tls,
    /// A second port, for clients without TLS.
    pub(crate) plain: Option<Box<Listener>>,
    /// More ports like the first, each for the clients of one advertised listener.
    pub(crate) named: Vec<(Arc<str>, Listener)>,
}

impl Listener {
    /// Port 0 takes any free port.
    pub async fn bind(address: SocketAddr, advertised_host: &str) -> Result<Self, Error> {
        let failed = |cause| Error::Listen { address, cause };
        let socket = TcpListener::bind(address).await.map_err(failed)?;
        let port = socket.local_addr().map_err(failed)?.port();
        let advertised = if advertised_host.contains(':') && !advertised_host.starts_with('[') {
            format!("[{advertised_host}]:{port}")
        } else {
            format!("{advertised_host}:{port}")
        };
        Ok(Self { socket, advertised, tls: Tls::default(), plain: None, named: Vec::new() })
    }

    /// Any free port on loopback.
    pub async fn loopback() -> Result<Self, Error> {
        Self::bind(SocketAddr::from(([127, 0, 0, 1], 0)), "127.0.0.1").await
    }

    pub fn advertised(&self) -> &str {
        &self.advertised
    }

    pub fn secured(self, tls: &Tls) -> Self {
        Self { tls: tls.clone(), ..self }
    }

    /// Clients are taken on that port too, without TLS.
    pub fn with_plain(self, plain: Option<Self>) -> Self {
        Self { plain: plain.map(|plain| Box::new(plain.secured(&Tls::default()))), ..self }
    }

    /// Clients are taken on that port too, and their [`crate::Origin`] has the name.
    pub fn with_named(mut self, name: &str, port: Self) -> Self {
        self.named.push((name.into(), port));
        self
    }

    /// Its URL for Pulsar's clients, and that of its second port.
    pub fn service_urls(&self) -> (String, Option<String>) {
        self.urls("pulsar", "pulsar+ssl")
    }

    /// The same for HTTP.
    pub fn http_urls(&self) -> (String, Option<String>) {
        self.urls("http", "https")
    }

    fn urls(&self, plain: &str, secure: &str) -> (String, Option<String>) {
        let url = |it: &Self| format!("{}://{}", if it.tls.serves_clients() { secure } else { plain }, it.advertised);
        (url(self), self.plain.as_deref().map(url))
    }

    /// The connections of clients and of nodes.
    pub fn for_clients(self) -> Incoming {
        Incoming::new(self, Callers::Anyone)
    }

    /// With a node's certificate, only the connections of those who have one too.
    pub fn for_nodes(self) -> Incoming {
        Incoming::new(self, Callers::Nodes)
    }

    /// The next bare socket. Running out of descriptors delays it, and does not end the listener.
    pub async fn accept(&self) -> (TcpStream, SocketAddr) {
        loop {
            match self
                .socket
                .accept()
                .await
                .and_then(|(stream, peer)| stream.set_nodelay(true).map(|()| (stream, peer)))
            {
                Ok(accepted) => return accepted,
                Err(cause) => {
                    tracing::warn!("cannot accept a connection on {}: {cause}", self.advertised);
                    tokio::time::sleep(ACCEPT_RETRY_INTERVAL).await;
                }
            }
        }
    }

    /// The same from the named ports, with the name.
    pub(crate) async fn accept_named(&self) -> ((TcpStream, SocketAddr), Arc<str>) {
        if self.named.is_empty() {
            return std::future::pending().await;
        }
        let each = self.named.iter().map(|(name, port)| Box::pin(async move { (port.accept().await, name.clone()) }));
        futures::future::select_all(each).await.0
    }

    /// For `serve_with_incoming` of a [`grpc_server`], which serves only nodes.
    pub fn into_grpc_incoming(self) -> impl futures::Stream<Item = std::io::Result<Stream>> {
        futures::stream::unfold(self.for_nodes(), async |mut incoming| Some((Ok(incoming.next().await.0), incoming)))
    }
}

/// The `host:port` of a URL that a node advertises.
pub fn address_of(url: &str) -> &str {
    url.split_once("://").map_or(url, |(_, rest)| rest).trim_end_matches('/')
}

/// A gRPC server with the windows that [`crate::Dialer`] uses, which drops a peer that is silent for 20 s.
pub fn grpc_server() -> Server {
    Server::builder()
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(MAX_HTTP2_FRAME_BYTES)
        .http2_keepalive_interval(Some(Duration::from_secs(10)))
        .http2_keepalive_timeout(Some(Duration::from_secs(10)))
}
