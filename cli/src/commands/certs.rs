//! `geminga certs`: a small certificate authority, for those who have none.

use std::path::PathBuf;
use std::time::Duration;

use geminga_node::tls::Pair;
use geminga_node::tls::issue::{self, Holder};

use crate::server::role;
use crate::{output, values};

/// Make certificate authorities, and certificates for nodes, servers and clients
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:
  geminga certs create-ca --out node-ca
  geminga certs issue --ca node-ca --node --out node")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Make an authority that lasts ten years
    #[command(after_help = "Example:\n  geminga certs create-ca --out node-ca")]
    CreateCa {
        /// Makes STEM.pem and STEM.key; files that exist are not replaced
        #[arg(long, value_name = "STEM")]
        out: PathBuf,
    },
    /// Make a certificate and its key
    #[command(group = clap::ArgGroup::new("holder").required(true))]
    #[command(after_help = "Examples:
  geminga certs issue --ca node-ca --node --out node
  geminga certs issue --ca ca --host queue.example.com,10.0.0.7 --out server
  geminga certs issue --ca ca --role writer --out writer")]
    Issue {
        /// The authority: STEM.pem and STEM.key
        #[arg(long, value_name = "STEM")]
        ca: PathBuf,
        /// For --node-cert
        #[arg(long, group = "holder")]
        node: bool,
        /// For --tls-cert, with every name and address at which clients reach the server; *.DOMAIN is any one in it
        #[arg(long, value_name = "HOST,...", group = "holder", value_delimiter = ',', value_parser = host)]
        host: Vec<String>,
        /// For a client with this role
        #[arg(long, group = "holder", value_parser = role)]
        role: Option<String>,
        /// How long it is valid; ten years at most
        #[arg(long, value_name = "DURATION", default_value = "365d", value_parser = values::duration)]
        expires_in: Duration,
        /// Makes STEM.pem and STEM.key; files that exist are not replaced
        #[arg(long, value_name = "STEM")]
        out: PathBuf,
    },
}

fn host(text: &str) -> Result<String, String> {
    values::host(text.strip_prefix("*.").unwrap_or(text)).map(|_| text.to_owned())
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let (made, out) = match args.action {
        Action::CreateCa { out } => {
            (issue::authority(&format!("Geminga {}", out.file_name().unwrap_or_default().display()))?, out)
        }
        Action::Issue { ca, node, host, role, expires_in, out } => {
            anyhow::ensure!(expires_in <= issue::LONGEST_LIFE, "--expires-in is 3650d at most");
            let holder = role.map_or(if node { Holder::Node } else { Holder::Server(host) }, Holder::Client);
            (Pair::at(&ca).issue(&holder, expires_in)?, out)
        }
    };
    let files = Pair::at(&out);
    files.write(&made)?;
    output::line(format_args!("Wrote {} and {}.", files.cert.display(), files.key.display()))
}
