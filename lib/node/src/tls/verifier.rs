//! Checks clients' certificates.
//!
//! `openssl x509 -req` long made certificates of X.509 version 1, so many Pulsar clients have one, and rustls takes none.
//! Such a certificate is accepted if one of the authorities has signed it directly.

use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, SignatureScheme};
use x509_parser::oid_registry::{OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA};
use x509_parser::prelude::{X509Certificate, X509Version};

use super::{Proof, crypto, pem};
use crate::Error;
use crate::secrets::Secret;

type Checked<T> = Result<T, rustls::Error>;

#[derive(Debug)]
pub(super) struct Clients {
    usual: Arc<dyn ClientCertVerifier>,
    authorities: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Clients {
    pub fn new(ca: &Secret) -> Result<Self, Error> {
        let usual = crypto::client_verifier(Arc::new(pem::roots(ca)?)).allow_unauthenticated().build();
        Ok(Self {
            usual: usual.map_err(|cause| ca.problem(cause))?,
            authorities: pem::certificates(ca)?,
            algorithms: crypto::PROVIDER.signature_verification_algorithms,
        })
    }
}

fn parse<'a>(certificate: &'a CertificateDer<'_>) -> Checked<X509Certificate<'a>> {
    match x509_parser::parse_x509_certificate(certificate) {
        Ok(([], parsed)) => Ok(parsed),
        _ => Err(CertificateError::BadEncoding.into()),
    }
}

fn public_key<'a>(certificate: &'a CertificateDer<'_>) -> Checked<SubjectPublicKeyInfoDer<'a>> {
    Ok(parse(certificate)?.tbs_certificate.subject_pki.raw.into())
}

/// What a certificate that has been checked says. Several common names are as good as none.
pub(super) fn proof(certificate: &CertificateDer<'_>) -> Checked<Proof> {
    let parsed = parse(certificate)?;
    let common_name = match parsed.subject().iter_common_name().collect::<Vec<_>>()[..] {
        [only] => only.as_str().ok().map(String::from),
        _ => None,
    };
    Ok(Proof::Client { common_name, expires: parsed.validity().not_after.timestamp().max(0).unsigned_abs() })
}

impl ClientCertVerifier for Clients {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.usual.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Checked<ClientCertVerified> {
        let old = parse(certificate)?;
        if old.version() != X509Version::V1 {
            return self.usual.verify_client_cert(certificate, intermediates, now);
        }
        let has_signed = |authority: X509Certificate<'_>| {
            authority.subject() == old.issuer() && old.verify_signature(Some(authority.public_key())).is_ok()
        };
        let life = old.validity().not_before.timestamp()..=old.validity().not_after.timestamp();
        if [OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA].contains(&old.signature_algorithm.algorithm) {
            Err(CertificateError::BadSignature.into())
        } else if !self.authorities.iter().any(|authority| parse(authority).is_ok_and(has_signed)) {
            Err(CertificateError::UnknownIssuer.into())
        } else if !life.contains(&(now.as_secs() as i64)) {
            Err(CertificateError::Expired.into())
        } else {
            Ok(ClientCertVerified::assertion())
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        let key = public_key(certificate)?;
        let key = webpki::RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        let of_scheme = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = of_scheme.flat_map(|(_, algorithms)| *algorithms);
        match algorithms.any(|&algorithm| key.verify_signature(algorithm, message, signed.signature()).is_ok()) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        verify_tls13_signature_with_raw_key(message, &public_key(certificate)?, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
