//! Certificates and keys, from PEM files.

use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::Pair;
use crate::Error;
use crate::secrets::{Secret, text};

/// At least one.
pub(super) fn certificates(file: &Secret) -> Result<Vec<CertificateDer<'static>>, Error> {
    match CertificateDer::pem_slice_iter(text(file)?.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(found) if !found.is_empty() => Ok(found),
        _ => Err(file.problem("it must hold whole certificates in PEM, each from -----BEGIN CERTIFICATE-----")),
    }
}

pub(super) fn key(file: &Secret) -> Result<PrivateKeyDer<'static>, Error> {
    PrivateKeyDer::from_pem_slice(text(file)?.as_bytes())
        .map_err(|_| file.problem("it must hold a private key in PEM, without a passphrase"))
}

pub(super) fn roots(file: &Secret) -> Result<RootCertStore, Error> {
    let mut roots = RootCertStore::empty();
    certificates(file)?.into_iter().try_for_each(|it| roots.add(it)).map_err(|cause| file.problem(cause))?;
    Ok(roots)
}

pub(super) fn mismatch(pair: &Pair<&Secret>, cause: rustls::Error) -> Error {
    pair.cert.problem(format!("it does not go with the key {}: {cause}", pair.key.path.display()))
}
