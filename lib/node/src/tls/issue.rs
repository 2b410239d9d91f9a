//! Makes certificate authorities, and certificates from them. Keys are ECDSA P-256.

use std::path::Path;
use std::time::{Duration, SystemTime};

use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose, PublicKeyData};

use super::{NODE_NAME, Pair};
use crate::Error;
use crate::secrets::{Secret, text, write_new};

/// That of an authority.
pub const LONGEST_LIFE: Duration = Duration::from_secs(3650 * 24 * 3600);
/// A certificate is valid from this long ago, for the sake of clocks that are behind.
const CLOCK_SLACK: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug)]
pub enum Holder {
    Node,
    /// With the names and addresses at which clients reach it.
    Server(Vec<String>),
    /// With its role.
    Client(String),
}

pub fn authority(name: &str) -> Result<Pair<String>, Error> {
    let mut params = params(name, Vec::new(), LONGEST_LIFE)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let key = KeyPair::generate().map_err(failed)?;
    Ok(Pair { cert: params.self_signed(&key).map_err(failed)?.pem(), key: key.serialize_pem() })
}

pub fn certificate(authority: Pair<&Secret>, holder: &Holder, life: Duration) -> Result<Pair<String>, Error> {
    let (name, hosts, purposes) = match holder {
        Holder::Node => (NODE_NAME, vec![NODE_NAME.to_owned()], vec![ServerAuth, ClientAuth]),
        Holder::Server(hosts) => (hosts.first().map_or("", String::as_str), hosts.clone(), vec![ServerAuth]),
        Holder::Client(role) => (role.as_str(), Vec::new(), vec![ClientAuth]),
    };
    let mut params = params(name, hosts, life.min(LONGEST_LIFE))?;
    (params.is_ca, params.key_usages) = (IsCa::ExplicitNoCa, vec![KeyUsagePurpose::DigitalSignature]);
    (params.extended_key_usages, params.use_authority_key_identifier_extension) = (purposes, true);
    let signer = KeyPair::from_pem(text(authority.key)?).map_err(|_| authority.key.problem("it is no PKCS #8 key"))?;
    let own = super::pem::certificates(authority.cert)?.swap_remove(0);
    let has_signer = |(_, it): (_, x509_parser::prelude::X509Certificate<'_>)| {
        it.is_ca() && it.public_key().subject_public_key.data == signer.der_bytes()
    };
    if !x509_parser::parse_x509_certificate(&own).is_ok_and(has_signer) {
        let key = authority.key.path.display();
        return Err(authority.cert.problem(format!("it is not the certificate of an authority with the key {key}")));
    }
    let issuer = Issuer::from_ca_cert_der(&own, signer).map_err(|cause| authority.cert.problem(cause))?;
    let key = KeyPair::generate().map_err(failed)?;
    Ok(Pair { cert: params.signed_by(&key, &issuer).map_err(failed)?.pem(), key: key.serialize_pem() })
}

impl Pair {
    /// `STEM.pem` and `STEM.key`.
    pub fn at(stem: &Path) -> Self {
        let with = |ending: &str| [stem.as_os_str(), ending.as_ref()].join("".as_ref()).into();
        Self { cert: with(".pem"), key: with(".key") }
    }

    /// Makes these two files.
    pub fn write(&self, made: &Pair<String>) -> Result<(), Error> {
        write_new(&self.key, &made.key)?;
        write_new(&self.cert, &made.cert).inspect_err(|_| drop(std::fs::remove_file(&self.key)))
    }

    /// A certificate from the authority that these two files are.
    pub fn issue(&self, holder: &Holder, life: Duration) -> Result<Pair<String>, Error> {
        certificate(Pair { cert: &Secret::read(&self.cert)?, key: &Secret::read(&self.key)? }, holder, life)
    }
}

fn params(name: &str, hosts: Vec<String>, life: Duration) -> Result<CertificateParams, Error> {
    let (mut params, now) = (CertificateParams::new(hosts).map_err(failed)?, SystemTime::now());
    params.distinguished_name.push(DnType::CommonName, name);
    (params.not_before, params.not_after) = ((now - CLOCK_SLACK).into(), (now + life).into());
    Ok(params)
}

fn failed(cause: rcgen::Error) -> Error {
    Error::Secret(format!("cannot make the certificate: {cause}"))
}
