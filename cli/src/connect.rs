//! The flags with which commands find a cluster, and say who they are.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::anyhow;
use geminga_drill::Access;
use geminga_node::tls::Pair;
use geminga_pulsar::client::{Client, ClientOptions, Error, ServiceUrl};
use geminga_pulsar::proto::ServerError;

use crate::values;

// Secrets are named by their files, since any user can read a command line.
#[derive(Clone, Debug, clap::Args)]
pub struct CredentialArgs {
    /// File with a token, which is read again when it changes
    #[arg(long, global = true, value_name = "FILE", env = "GEMINGA_TOKEN_FILE", help_heading = "Credentials")]
    token_file: Option<PathBuf>,
    /// Authorities of the server's certificate, in PEM [default: the system's]
    #[arg(long, global = true, value_name = "FILE", env = "GEMINGA_TLS_CA", help_heading = "Credentials")]
    tls_ca: Option<PathBuf>,
    /// Certificate whose common name is the role, in PEM
    #[arg(long, global = true, value_name = "FILE", requires = "client_key", help_heading = "Credentials")]
    client_cert: Option<PathBuf>,
    /// That certificate's private key, in PEM
    #[arg(long, global = true, value_name = "FILE", requires = "client_cert", help_heading = "Credentials")]
    client_key: Option<PathBuf>,
}

impl CredentialArgs {
    pub fn access(&self) -> Access {
        let certificate = self.client_cert.clone().zip(self.client_key.clone()).map(|(cert, key)| Pair { cert, key });
        Access { ca_file: self.tls_ca.clone(), token_file: self.token_file.clone(), certificate }
    }
}

#[derive(Debug, clap::Args)]
pub struct ConnectArgs {
    /// Where the cluster is; separate several hosts with commas
    #[arg(long, value_name = "URL", default_value = "pulsar://localhost:6650")]
    service_url: ServiceUrl,
    /// How long to wait for the cluster to answer
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = values::duration)]
    pub timeout: Duration,
    #[command(flatten)]
    credentials: CredentialArgs,
}

impl ConnectArgs {
    pub fn client(&self) -> anyhow::Result<Client> {
        let (dialer, timeout) = (self.credentials.access().dialer()?, self.timeout);
        let options =
            ClientOptions { dialer, connect_timeout: timeout, operation_timeout: timeout, ..Default::default() };
        Ok(Client::new(self.service_url.clone(), options))
    }
}

/// Adds the likely remedy to a failure to open a producer or consumer.
pub fn explain(error: Error) -> anyhow::Error {
    match error {
        Error::Unavailable(cause) if cause.contains("certificate") => {
            anyhow!("{cause}; give --tls-ca the authority of the server's certificate, and use a name that is in it")
        }
        Error::Refused { code: ServerError::AuthenticationError, .. } => {
            anyhow!("{error}; give --token-file a valid token, or --client-cert a certificate")
        }
        Error::Unavailable(cause) if cause.starts_with("cannot connect") => {
            anyhow!("{cause}; start a server with `geminga standalone`, or name one with --service-url")
        }
        other => other.into(),
    }
}
