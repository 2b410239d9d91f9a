//! TLS as a client has it.

use std::io;
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::{Pair, crypto, invalid, pem};
use crate::secrets::Secret;
use crate::{Error, Stream};

/// Whom a client trusts, and any certificate that it shows.
#[derive(Clone, Debug)]
pub struct Trust(Arc<ClientConfig>);

impl Trust {
    /// Without `ca`, the system's authorities are trusted.
    pub fn load(ca: Option<&Path>, own: Option<&Pair>) -> Result<Self, Error> {
        let Some(own) = own else {
            return Ok(Self(Arc::new(crypto::client().with_root_certificates(roots(ca)?).with_no_client_auth())));
        };
        let (cert, key) = (&Secret::read(&own.cert)?, &Secret::read(&own.key)?);
        let builder = crypto::client().with_root_certificates(roots(ca)?);
        let config = builder.with_client_auth_cert(pem::certificates(cert)?, pem::key(key)?);
        Ok(Self(Arc::new(config.map_err(|cause| pem::mismatch(&Pair { cert, key }, cause))?)))
    }

    /// Trusts the system's authorities.
    pub fn system() -> Self {
        Self(Arc::new(crypto::client().with_root_certificates(system_roots()).with_no_client_auth()))
    }

    pub(crate) fn has_certificate(&self) -> bool {
        self.0.client_auth_cert_resolver.has_certs()
    }

    pub(crate) async fn connect(&self, socket: TcpStream, address: &str) -> io::Result<Stream> {
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned()).map_err(invalid)?;
        TlsConnector::from(self.0.clone()).connect(name, socket).await.map(Stream::secured)
    }
}

fn roots(ca: Option<&Path>) -> Result<RootCertStore, Error> {
    ca.map_or_else(|| Ok(system_roots()), |path| pem::roots(&Secret::read(path)?))
}

fn system_roots() -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
}
