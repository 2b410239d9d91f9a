//! How a drill, or `local`, gets into a cluster that has TLS and authentication.

use std::ffi::OsStr;
use std::path::PathBuf;

use geminga_node::Dialer;
use geminga_node::tls::{Pair, Trust};

/// The default is for a cluster without either.
#[derive(Clone, Debug, Default)]
pub struct Access {
    pub ca_file: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
    pub certificate: Option<Pair>,
}

impl Access {
    pub fn dialer(&self) -> Result<Dialer, geminga_node::Error> {
        let dialer = match (self.ca_file.as_deref(), self.certificate.as_ref()) {
            (None, None) => Dialer::direct(),
            (ca, own) => Dialer::direct().as_client(Trust::load(ca, own)?),
        };
        self.token_file.clone().map_or(Ok(dialer.clone()), |path| dialer.with_token_file(path))
    }

    /// The same, for a command of `geminga`.
    pub(crate) fn flags(&self) -> impl Iterator<Item = &OsStr> {
        let own = self.certificate.as_ref();
        let files = [
            ("--tls-ca", self.ca_file.as_ref()),
            ("--token-file", self.token_file.as_ref()),
            ("--client-cert", own.map(|own| &own.cert)),
            ("--client-key", own.map(|own| &own.key)),
        ];
        files.into_iter().filter_map(|(flag, path)| Some([flag.as_ref(), path?.as_os_str()])).flatten()
    }
}
