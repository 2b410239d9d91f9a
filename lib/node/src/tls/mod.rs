//! TLS for clients, and mutual TLS between nodes.
//!
//! A node is whoever has a certificate for the name [`NODE_NAME`] from the nodes' authority. It asks for that name when
//! it connects, so one port can show clients and nodes different certificates, and no address is tied to a certificate.

mod crypto;
pub mod issue;
mod pem;
#[cfg(test)]
mod tests;
mod trust;
mod verifier;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use rustls::client::{Resumption, verify_server_name};
use rustls::pki_types::ServerName;
use rustls::server::{Acceptor, ParsedCertificate};
use rustls::{ClientConfig, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::{LazyConfigAcceptor, TlsConnector};
pub use trust::Trust;

use crate::secrets::{Reloading, Secret};
use crate::{Error, Stream};

pub const NODE_NAME: &str = "geminga-node";

/// A chain of certificates, its holder's first, and that one's private key. Both are PEM.
#[derive(Clone, Debug)]
pub struct Pair<F = PathBuf> {
    pub cert: F,
    pub key: F,
}

#[derive(Clone, Debug, Default)]
pub struct TlsFiles {
    /// What clients are shown.
    pub server: Option<Pair>,
    /// The authorities whose certificates name clients.
    pub client_ca: Option<PathBuf>,
    /// What nodes are shown, and the authorities of their certificates.
    pub node: Option<(Pair, PathBuf)>,
}

/// What the other end has shown in the handshake.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Proof {
    /// There was none.
    Plain,
    NoCertificate,
    Client {
        common_name: Option<String>,
        /// In seconds since 1970.
        expires: u64,
    },
    Node,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Callers {
    Anyone,
    Nodes,
}

/// A process's certificates. The default has none, and leaves every connection plain.
#[derive(Clone, Debug, Default)]
pub struct Tls {
    clients: Option<Reloading<Arc<ServerConfig>>>,
    nodes: Option<Reloading<NodeConfigs>>,
}

struct NodeConfigs {
    server: Arc<ServerConfig>,
    client: Arc<ClientConfig>,
}

impl Tls {
    /// Reads the files now, and again whenever they change. New connections get what they then say.
    pub fn watch(files: TlsFiles) -> Result<Self, Error> {
        let clients = files.server.map(|Pair { cert, key }| {
            let paths = [cert, key].into_iter().chain(files.client_ca).collect();
            Reloading::start("the certificate for clients", paths, |it| for_clients(pair(it), it.get(2)))
        });
        let nodes = files.node.map(|(Pair { cert, key }, ca)| {
            Reloading::start("the node's certificate", vec![cert, key, ca], |it| for_nodes(pair(it), &it[2]))
        });
        Ok(Self { clients: clients.transpose()?, nodes: nodes.transpose()? })
    }

    /// With a node's certificate that exists only in memory, so that the roles of this process let nobody else in.
    pub fn sealed(self) -> Result<Self, Error> {
        let secret = |pem: String| Secret { path: "a certificate in memory".into(), bytes: pem.into() };
        let authority = issue::authority("Geminga process")?;
        let (ca, ca_key) = (secret(authority.cert), secret(authority.key));
        let node = issue::certificate(Pair { cert: &ca, key: &ca_key }, &issue::Holder::Node, issue::LONGEST_LIFE)?;
        let configs = for_nodes(Pair { cert: &secret(node.cert), key: &secret(node.key) }, &ca)?;
        Ok(Self { nodes: Some(Reloading::fixed(configs)), ..self })
    }

    pub fn is_mutual(&self) -> bool {
        self.nodes.is_some()
    }

    pub fn serves_clients(&self) -> bool {
        self.clients.is_some()
    }

    pub(crate) fn secures(&self, callers: Callers) -> bool {
        if callers == Callers::Nodes { self.is_mutual() } else { self.serves_clients() }
    }

    pub(crate) async fn accept(&self, socket: TcpStream, callers: Callers) -> io::Result<(Stream, Proof)> {
        let hello = LazyConfigAcceptor::new(Acceptor::default(), socket).await?;
        let is_node = callers == Callers::Nodes || hello.client_hello().server_name() == Some(NODE_NAME);
        let config = match is_node {
            true => self.nodes.as_ref().map(|nodes| nodes.get().server.clone()),
            false => self.clients.as_ref().map(|clients| Arc::clone(&*clients.get())),
        };
        let stream =
            hello.into_stream(config.ok_or_else(|| invalid("this process has no node's certificate"))?).await?;
        let proof = match (stream.get_ref().1.peer_certificates().and_then(<[_]>::first), is_node) {
            (Some(certificate), true) => check_node_name(certificate).map(|()| Proof::Node).map_err(invalid)?,
            (None, true) => return Err(invalid("it shows no certificate")),
            (Some(certificate), false) => verifier::proof(certificate).map_err(invalid)?,
            (None, false) => Proof::NoCertificate,
        };
        Ok((Stream::secured(stream), proof))
    }

    pub(crate) async fn connect(&self, socket: TcpStream) -> io::Result<Stream> {
        let config = self.nodes.as_ref().ok_or_else(|| invalid("this process has no node's certificate"))?.get();
        TlsConnector::from(config.client.clone()).connect(node_name(), socket).await.map(Stream::secured)
    }
}

fn pair(files: &[Secret]) -> Pair<&Secret> {
    Pair { cert: &files[0], key: &files[1] }
}

fn invalid(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}

fn node_name() -> ServerName<'static> {
    ServerName::try_from(NODE_NAME).expect("it is a valid DNS name")
}

fn check_node_name(certificate: &rustls::pki_types::CertificateDer<'_>) -> Result<(), String> {
    let checked = ParsedCertificate::try_from(certificate).and_then(|it| verify_server_name(&it, &node_name()));
    checked.map_err(|_| format!("the certificate lacks the DNS name {NODE_NAME}, which every node's has"))
}

fn for_clients(own: Pair<&Secret>, client_ca: Option<&Secret>) -> Result<Arc<ServerConfig>, Error> {
    let builder = match client_ca {
        Some(ca) => crypto::server().with_client_cert_verifier(Arc::new(verifier::Clients::new(ca)?)),
        None => crypto::server().with_no_client_auth(),
    };
    let config = builder.with_single_cert(pem::certificates(own.cert)?, pem::key(own.key)?);
    Ok(Arc::new(config.map_err(|cause| pem::mismatch(&own, cause))?))
}

fn for_nodes(own: Pair<&Secret>, ca: &Secret) -> Result<NodeConfigs, Error> {
    let (chain, roots) = (pem::certificates(own.cert)?, Arc::new(pem::roots(ca)?));
    let verifier = crypto::client_verifier(roots.clone()).build().map_err(|cause| ca.problem(cause))?;
    // A certificate that its peers would refuse is found out here, where the error can name the file.
    check_node_name(&chain[0]).map_err(|cause| own.cert.problem(cause))?;
    let checked = verifier.verify_client_cert(&chain[0], &chain[1..], rustls::pki_types::UnixTime::now());
    checked.map_err(|cause| own.cert.problem(format!("nodes that trust {} refuse it: {cause}", ca.path.display())))?;
    let server = crypto::server().with_client_cert_verifier(verifier);
    let mut server =
        server.with_single_cert(chain.clone(), pem::key(own.key)?).map_err(|it| pem::mismatch(&own, it))?;
    let client = crypto::client().with_root_certificates(roots).with_client_auth_cert(chain, pem::key(own.key)?);
    let mut client = client.map_err(|cause| pem::mismatch(&own, cause))?;
    // All nodes have one name, so a ticket would mostly be shown to the wrong one.
    (server.send_tls13_tickets, client.resumption) = (0, Resumption::disabled());
    Ok(NodeConfigs { server: Arc::new(server), client: Arc::new(client) })
}
