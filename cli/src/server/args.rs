//! The flags that servers share.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Context, bail, ensure};
use geminga_meta::Meta;
use geminga_model::Location;
use geminga_node::tls::Tls;
use geminga_node::{Dialer, Listener};

use super::security::{AccessArgs, TlsArgs};
use super::zone::ZoneArgs;
use crate::{logging, values};

const MAX_THREADS: u16 = 1024;

/// The flags of every server, `standalone` included.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Process")]
pub struct ProcessArgs {
    /// TOML file with a key for each flag. A flag beats a variable such as GEMINGA_HTTP_PORT, which beats the file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// IP address to listen on; 0.0.0.0 needs --advertise, and any but loopback needs authentication
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    pub bind: IpAddr,
    /// Host name or address at which others reach this node [default: that of --bind]
    #[arg(long, value_name = "HOST", value_parser = values::host)]
    pub advertise: Option<String>,
    /// Threads for network work [default: one for each core]
    #[arg(long, value_name = "N", value_parser = threads)]
    pub threads: Option<NonZeroU16>,
    /// Log level, and levels for modules, as in info,geminga_ledger=debug
    #[arg(long, value_name = "FILTER", default_value = "info")]
    pub log: logging::Filter,
    /// How the log is written
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub log_format: logging::Format,
    #[command(flatten)]
    tls_flags: TlsArgs,
    #[arg(skip)]
    tls: OnceLock<Tls>,
}

impl ProcessArgs {
    /// Reads the certificates of a server that clients talk to. It comes before anything listens or dials.
    pub fn secure_for_clients(&self, access: &AccessArgs, is_alone: bool) -> anyhow::Result<()> {
        let tls = self.tls_flags.load(Some(access), is_alone)?;
        self.tls.get_or_init(|| tls);
        Ok(())
    }

    /// # Panics
    /// Before the first port is bound, which is a mistake in the program.
    pub fn tls(&self) -> &Tls {
        self.tls.get().expect("the certificates have been read")
    }

    /// Fails unless this server may let anybody in.
    pub(super) fn may_be_open(&self, remedy: &str) -> anyhow::Result<()> {
        ensure!(
            self.bind.is_loopback() || self.tls_flags.allow_unauthenticated,
            "--bind {} would let anybody on the network do anything: {remedy}; or say --allow-unauthenticated",
            self.bind
        );
        Ok(())
    }

    /// Binds the port that `flag` gave.
    pub async fn listen(&self, flag: &str, port: u16) -> anyhow::Result<Listener> {
        let host = match &self.advertise {
            Some(host) => host.clone(),
            None if self.bind.is_unspecified() => bail!(
                "--bind {} listens on every interface, so others cannot tell where to connect; add --advertise HOST",
                self.bind
            ),
            None => self.bind.to_string(),
        };
        if self.tls.get().is_none() {
            let tls = self.tls_flags.load(None, false)?;
            if !self.tls.get_or_init(|| tls).is_mutual() {
                self.may_be_open("add --node-cert, --node-key and --node-ca")?;
            }
        }
        let listener = Listener::bind(SocketAddr::new(self.bind, port), &host).await;
        Ok(listener.with_context(|| format!("{flag} {port}"))?.secured(self.tls()))
    }
}

fn threads(text: &str) -> Result<NonZeroU16, String> {
    let threads = text.parse::<NonZeroU16>().ok().filter(|threads| threads.get() <= MAX_THREADS);
    threads.ok_or_else(|| format!("write a number from 1 to {MAX_THREADS}"))
}

/// The flags of a server that is one node of a cluster.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Node")]
pub struct RoleArgs {
    #[command(flatten)]
    pub zone: ZoneArgs,
    /// Rack within the zone
    #[arg(long, default_value = "default", value_parser = values::label("rack"))]
    rack: String,
    /// Name in logs and reports [default: its advertised HOST:PORT]
    #[arg(long, value_parser = values::label("node"))]
    name: Option<String>,
    /// HTTP CONNECT proxy for every connection to another node; drills use one to cut links
    #[arg(long, value_name = "HOST:PORT", value_parser = values::address)]
    dial_through: Option<String>,
    #[command(flatten)]
    pub process: ProcessArgs,
}

impl RoleArgs {
    pub fn location(&self) -> Location {
        Location { zone: self.zone.get().to_owned(), rack: self.rack.clone() }
    }

    pub fn name(&self, listener: &Listener) -> String {
        self.name.clone().unwrap_or_else(|| listener.advertised().replace(['[', ']'], ""))
    }

    pub fn dialer(&self) -> Dialer {
        self.dial_through.as_ref().map_or_else(Dialer::direct, Dialer::through).as_node(self.process.tls())
    }
}

/// Where the metastore is.
#[derive(Clone, Debug, clap::Args)]
pub struct MetastoreArgs {
    /// The metastore's nodes
    #[arg(long, value_name = "HOST:PORT,...", required = true, value_delimiter = ',', value_parser = values::address)]
    pub metastore: Vec<String>,
}

impl MetastoreArgs {
    /// Does not wait for it to answer.
    pub fn connect(&self, dialer: &Dialer) -> anyhow::Result<Meta> {
        Ok(geminga_meta::connect(&self.metastore, dialer)?)
    }
}
