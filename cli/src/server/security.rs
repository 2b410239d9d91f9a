//! The flags for TLS, and for who may call a server.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::path::PathBuf;

use anyhow::{bail, ensure};
use geminga_auth::{Caps, Guard, Providers};
use geminga_node::Listener;
use geminga_node::tls::{Pair, Tls, TlsFiles};

use super::ProcessArgs;

/// For each role, where the flag is left out.
const USUAL_REQUESTS_PER_SECOND: u32 = 5000;
const HTTP_REQUESTS_UNDER_WAY: u32 = 128;

// A node's certificate.
#[derive(Clone, Debug, clap::Args)]
pub struct NodeTlsArgs {
    /// Certificate with the DNS name geminga-node, in PEM; turns on mutual TLS between nodes, and TLS on every port
    #[arg(long, value_name = "FILE", help_heading = "Nodes' TLS")]
    node_cert: Option<PathBuf>,
    /// That certificate's private key, in PEM
    #[arg(long, value_name = "FILE", help_heading = "Nodes' TLS")]
    node_key: Option<PathBuf>,
    /// Authorities of the nodes' certificates, in PEM
    #[arg(long, value_name = "FILE", help_heading = "Nodes' TLS")]
    node_ca: Option<PathBuf>,
}

impl NodeTlsArgs {
    pub fn files(&self) -> anyhow::Result<Option<(Pair, PathBuf)>> {
        match self.clone() {
            Self { node_cert: Some(cert), node_key: Some(key), node_ca: Some(ca) } => {
                Ok(Some((Pair { cert, key }, ca)))
            }
            Self { node_cert: None, node_key: None, node_ca: None } => Ok(None),
            _ => bail!("--node-cert, --node-key and --node-ca go together; `geminga certs` makes their files"),
        }
    }
}

// The flags of every server.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "TLS")]
pub struct TlsArgs {
    /// Certificate that clients and HTTP callers are shown, in PEM; their ports then take only TLS [default: --node-cert]
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// That certificate's private key, in PEM
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Listen beyond loopback although whoever reaches a port may do anything
    #[arg(long)]
    pub allow_unauthenticated: bool,
    #[command(flatten)]
    node: NodeTlsArgs,
}

impl TlsArgs {
    /// Reads the files. A process `is_alone` if it has every role, and so needs no certificate that others know.
    pub fn load(&self, access: Option<&AccessArgs>, is_alone: bool) -> anyhow::Result<Tls> {
        let (node, client_ca) = (self.node.files()?, access.and_then(|access| access.tls_client_ca.clone()));
        ensure!(self.tls_cert.is_some() == self.tls_key.is_some(), "--tls-cert and --tls-key go together");
        let own = self.tls_cert.clone().zip(self.tls_key.clone()).map(|(cert, key)| Pair { cert, key });
        let server = own.or_else(|| node.as_ref().map(|(pair, _)| pair.clone()));
        ensure!(client_ca.is_none() || server.is_some(), "--tls-client-ca needs TLS: add --tls-cert and --tls-key");
        let is_guarded = access.is_some_and(|access| !access.providers().is_empty());
        // Nodes call each other's ports, and a bookie or a metastore that is open makes any other check pointless.
        if access.is_some() && !is_alone && node.is_none() && (is_guarded || server.is_some()) {
            bail!(
                "TLS and authentication need mutual TLS between nodes: give every node --node-cert, --node-key and --node-ca"
            );
        }
        let tls = Tls::watch(TlsFiles { server, client_ca, node })?;
        Ok(if is_guarded && !tls.is_mutual() { tls.sealed()? } else { tls })
    }
}

// The flags of the servers that clients talk to.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Access")]
pub struct AccessArgs {
    /// Take tokens that are signed with the secret key in this file; name several to rotate them
    #[arg(long, value_name = "FILE,...", value_delimiter = ',')]
    token_secret_key: Vec<PathBuf>,
    /// Take tokens that this public key verifies; name several to rotate them
    #[arg(long, value_name = "FILE,...", value_delimiter = ',')]
    token_public_key: Vec<PathBuf>,
    /// Take only tokens whose `aud` has this name
    #[arg(long, value_name = "NAME")]
    token_audience: Option<String>,
    /// Take client certificates from these authorities, in PEM; the common name is the role
    #[arg(long, value_name = "FILE")]
    tls_client_ca: Option<PathBuf>,
    /// Take basic authentication, with the users in this htpasswd file; the user is the role
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// Role of callers who show no credentials [default: they are refused]
    #[arg(long, value_name = "ROLE", value_parser = role)]
    anonymous_role: Option<String>,
    /// Roles that may do anything
    #[arg(long, value_name = "ROLE,...", value_delimiter = ',', value_parser = role)]
    superusers: Vec<String>,
    /// Roles that may read the metrics that name tenants, as superusers may
    #[arg(long, value_name = "ROLE,...", value_delimiter = ',', value_parser = role)]
    metrics_roles: Vec<String>,
    /// Directory for this node's audit log [default: its own log, if it has authentication]
    #[arg(long, value_name = "DIR")]
    audit_dir: Option<PathBuf>,
    /// Most Pulsar and Kafka connections of one role, or without authentication of one address; 0 for no limit [default: for a
    /// role, half of --max-connections]
    #[arg(long, value_name = "N")]
    max_client_connections: Option<u32>,
    /// Most lookups, openings and HTTP requests a second of the same; 0 for no limit [default: for a role, 5000]
    #[arg(long, value_name = "N")]
    max_client_lookups: Option<u32>,
    /// Beside a --port with TLS, one for Pulsar clients without it
    #[arg(long, value_name = "PORT")]
    plain_port: Option<u16>,
    /// Beside an --http-port with TLS, one without it
    #[arg(long, value_name = "PORT")]
    plain_http_port: Option<u16>,
}

pub fn role(text: &str) -> Result<String, String> {
    geminga_auth::check_role(text).map(|()| text.to_owned())
}

impl AccessArgs {
    fn providers(&self) -> Providers {
        Providers {
            token_secret_keys: self.token_secret_key.clone(),
            token_public_keys: self.token_public_key.clone(),
            token_audience: self.token_audience.clone(),
            password_file: self.password_file.clone(),
            has_certificates: self.tls_client_ca.is_some(),
            anonymous_role: self.anonymous_role.clone(),
        }
    }

    pub fn guard(&self, process: &ProcessArgs, max_connections: u32) -> anyhow::Result<Guard> {
        const WAYS: &str = "--token-secret-key, --token-public-key, --tls-client-ca or --password-file";
        let (providers, superusers) = (self.providers(), self.superusers.iter().cloned().collect::<BTreeSet<_>>());
        let (is_on, has_tokens) =
            (!providers.is_empty(), self.token_secret_key.len() + self.token_public_key.len() > 0);
        ensure!(is_on || superusers.is_empty(), "--superusers means nothing without authentication: add {WAYS}");
        let metrics_roles: BTreeSet<_> = self.metrics_roles.iter().cloned().collect();
        ensure!(is_on || metrics_roles.is_empty(), "--metrics-roles means nothing without authentication: add {WAYS}");
        ensure!(has_tokens || self.token_audience.is_none(), "--token-audience needs a key for tokens");
        if !is_on || self.anonymous_role.as_ref().is_some_and(|role| superusers.contains(role)) {
            process.may_be_open(&format!("add {WAYS}, and make no anonymous role a superuser"))?;
        }
        let has_plain = !process.tls().serves_clients() || self.plain_port.or(self.plain_http_port).is_some();
        if has_plain && !process.bind.is_loopback() && (has_tokens || self.password_file.is_some()) {
            tracing::warn!("tokens and passwords cross the network unencrypted on ports without TLS");
        }
        let cap = |given: Option<u32>, usual: u32| NonZeroU32::new(given.unwrap_or(if is_on { usual } else { 0 }));
        let caps = Caps {
            connections: cap(self.max_client_connections, max_connections.div_ceil(2)),
            requests_per_second: cap(self.max_client_lookups, USUAL_REQUESTS_PER_SECOND),
            http_requests_under_way: cap(None, HTTP_REQUESTS_UNDER_WAY),
        };
        let audit_dir = self.audit_dir.clone();
        Ok(Guard::start(geminga_auth::Config { providers, superusers, metrics_roles, audit_dir, caps })?)
    }

    /// The listeners for Pulsar's clients and for HTTP, each with any second port.
    pub async fn listen(
        &self,
        process: &ProcessArgs,
        port: u16,
        http_port: u16,
    ) -> anyhow::Result<(Listener, Listener)> {
        let listen = async |(flag, port), (plain_flag, plain_port): (&str, Option<u16>)| {
            let listener = process.listen(flag, port).await?;
            let Some(plain_port) = plain_port else { return Ok(listener) };
            ensure!(process.tls().serves_clients(), "{plain_flag} is for a server with TLS; without it, use {flag}");
            Ok(listener.with_plain(Some(process.listen(plain_flag, plain_port).await?)))
        };
        let pulsar = listen(("--port", port), ("--plain-port", self.plain_port)).await?;
        Ok((pulsar, listen(("--http-port", http_port), ("--plain-http-port", self.plain_http_port)).await?))
    }
}
