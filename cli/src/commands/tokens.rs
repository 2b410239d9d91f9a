//! `geminga tokens`: keys, tokens and passwords. None is ever taken from the command line.

use std::io::Read;
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, anyhow};
use geminga_auth::passwords;
use geminga_auth::tokens::{self, Claims, Key};
use geminga_node::secrets::{Secret, write_new};

use super::status::plain;
use crate::server::role;
use crate::{output, values};

const MAX_INPUT_BYTES: u64 = 64 << 10;

/// Make the keys, tokens and passwords with which clients say who they are
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:
  geminga tokens create-secret-key --out token.key
  geminga tokens create --secret-key token.key --role shop-admin --expires-in 30d > shop-admin.token")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Make a key that both signs and verifies, for --token-secret-key
    #[command(after_help = "Example:\n  geminga tokens create-secret-key --out token.key")]
    CreateSecretKey {
        /// File to make; one that exists is not replaced
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// Make a private key that signs, and a public one for --token-public-key
    #[command(after_help = "Example:\n  geminga tokens create-key-pair --private-key token.key --public-key token.pub")]
    CreateKeyPair {
        /// File to make for the key that stays with whoever issues tokens
        #[arg(long, value_name = "FILE")]
        private_key: PathBuf,
        /// File to make for the key that servers get
        #[arg(long, value_name = "FILE")]
        public_key: PathBuf,
    },
    /// Print a token for a role
    #[command(after_help = "Example:\n  geminga tokens create --private-key token.key --role writer --expires-in 1h")]
    Create {
        /// Whose it is
        #[arg(long, value_parser = role)]
        role: String,
        /// File with the secret key to sign with
        #[arg(long, value_name = "FILE", required_unless_present = "private_key", conflicts_with = "private_key")]
        secret_key: Option<PathBuf>,
        /// File with the private key to sign with
        #[arg(long, value_name = "FILE")]
        private_key: Option<PathBuf>,
        /// How long it is valid [default: for as long as its key is]
        #[arg(long, value_name = "DURATION", value_parser = values::duration)]
        expires_in: Option<Duration>,
        /// The name that servers have as --token-audience
        #[arg(long, value_name = "NAME")]
        audience: Option<String>,
    },
    /// Check the token on standard input as a server would, and show what it says
    #[command(after_help = "Example:\n  geminga tokens verify --public-key token.pub < writer.token")]
    Verify {
        /// File with the secret key
        #[arg(long, value_name = "FILE", required_unless_present = "public_key", conflicts_with = "public_key")]
        secret_key: Option<PathBuf>,
        /// File with the public key
        #[arg(long, value_name = "FILE")]
        public_key: Option<PathBuf>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print a line for --password-file, with the password on standard input
    #[command(after_help = "Example:\n  geminga tokens password --role alice < password.txt >> passwords")]
    Password {
        /// The user's name
        #[arg(long, value_parser = role)]
        role: String,
    },
}

pub fn run(args: Args) -> anyhow::Result<()> {
    match args.action {
        Action::CreateSecretKey { out } => Ok(write_new(&out, tokens::new_secret()?)?),
        Action::CreateKeyPair { private_key, public_key } => {
            let (private, public) = tokens::new_key_pair()?;
            write_new(&private_key, private)?;
            Ok(write_new(&public_key, public).inspect_err(|_| drop(std::fs::remove_file(&private_key)))?)
        }
        Action::Create { role, secret_key, private_key, expires_in, audience } => {
            let now = UNIX_EPOCH.elapsed()?;
            let expires = expires_in.map(|life| now.saturating_add(life).as_secs());
            let sign = if secret_key.is_some() { tokens::sign_with_secret } else { tokens::sign_with_private_key };
            let key = Secret::read(&secret_key.or(private_key).unwrap_or_default())?;
            output::line(sign(&Claims { role, expires, audience: audience.map(Into::into) }, &key)?)
        }
        Action::Verify { secret_key, public_key, json } => {
            let read = if secret_key.is_some() { Key::secret } else { Key::public };
            let key = read(&Secret::read(&secret_key.or(public_key).unwrap_or_default())?)?;
            let claims = tokens::verify(input()?.trim(), &[key], None).map_err(|cause| anyhow!(cause))?;
            if json { output::json(&claims) } else { output::line(describe(&claims)?) }
        }
        Action::Password { role } => output::line(passwords::line(&role, input()?.trim_end_matches(['\r', '\n']))?),
    }
}

fn describe(claims: &Claims) -> anyhow::Result<String> {
    let now = UNIX_EPOCH.elapsed()?.as_secs();
    let left = claims.expires.map(|at| humantime::format_duration(Duration::from_secs(at.saturating_sub(now))));
    let life = left.map_or("and does not expire".into(), |left| format!("for another {left}"));
    Ok(format!("It is valid for the role {}, {life}.", plain(&claims.role)))
}

fn input() -> anyhow::Result<String> {
    let text = std::io::read_to_string(std::io::stdin().take(MAX_INPUT_BYTES)).context("cannot read standard input")?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
