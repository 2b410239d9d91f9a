//! The cryptography that every configuration starts from: TLS 1.2 and 1.3, by *ring*.

use std::sync::{Arc, LazyLock};

use rustls::crypto::CryptoProvider;
use rustls::server::{ClientCertVerifierBuilder, WebPkiClientVerifier};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, ServerConfig, WantsVerifier};

const HAS_SUITES: &str = "the provider has suites for both versions";

#[allow(deprecated, reason = "it has no post-quantum key exchange; the provider that has takes minutes to compile")]
pub(super) static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| Arc::new(rustls::crypto::ring::default_provider()));

pub(super) fn client() -> ConfigBuilder<ClientConfig, WantsVerifier> {
    ClientConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions().expect(HAS_SUITES)
}

pub(super) fn server() -> ConfigBuilder<ServerConfig, WantsVerifier> {
    ServerConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions().expect(HAS_SUITES)
}

pub(super) fn client_verifier(roots: Arc<RootCertStore>) -> ClientCertVerifierBuilder {
    WebPkiClientVerifier::builder_with_provider(roots, PROVIDER.clone())
}
