//! From credentials to a role.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use geminga_node::secrets::Reloading;
use geminga_node::tls::Proof;
use tokio::sync::Semaphore;

use crate::passwords::Passwords;
use crate::tokens::{self, Key};
use crate::{Error, check_role};

/// One password is hashed at a time, so that guessing takes one core at most. Others wait this long for a turn.
const HASHING_PATIENCE: Duration = Duration::from_secs(5);

/// The ways in which a caller may show who it is. With none, a server asks nobody.
#[derive(Clone, Debug, Default)]
pub struct Providers {
    pub token_secret_keys: Vec<PathBuf>,
    pub token_public_keys: Vec<PathBuf>,
    pub token_audience: Option<String>,
    pub password_file: Option<PathBuf>,
    /// The listeners check clients' certificates.
    pub has_certificates: bool,
    /// For callers without credentials. One with wrong ones is refused.
    pub anonymous_role: Option<String>,
}

impl Providers {
    pub fn is_empty(&self) -> bool {
        !self.has_tokens() && self.password_file.is_none() && !self.has_certificates && self.anonymous_role.is_none()
    }

    fn has_tokens(&self) -> bool {
        !self.token_secret_keys.is_empty() || !self.token_public_keys.is_empty()
    }
}

/// What a caller says, beside what TLS has shown. It is never printed.
#[derive(Clone)]
pub(crate) enum Credentials {
    None,
    Certificate,
    Token(String),
    /// `user:password`.
    Basic(String),
    Unknown,
}

pub(crate) struct Identity {
    pub role: Arc<str>,
    /// In seconds since 1970.
    pub expires: Option<u64>,
    /// The hash that a password has matched.
    hash: Option<String>,
}

pub(crate) struct Known {
    keys: Vec<Key>,
    passwords: Passwords,
}

pub(crate) struct Authenticator {
    providers: Providers,
    pub known: Reloading<Known>,
    hashing: Arc<Semaphore>,
}

impl Authenticator {
    pub fn start(providers: Providers) -> Result<Self, Error> {
        let (secrets, publics) = (&providers.token_secret_keys, &providers.token_public_keys);
        let paths = secrets.iter().chain(publics).chain(&providers.password_file).cloned().collect();
        let (secret_count, key_count) = (secrets.len(), secrets.len() + publics.len());
        let known = Reloading::start("the keys and passwords", paths, move |files| {
            let (keys, passwords) = files.split_at(key_count);
            // An empty file is a place for the next key, or one that a key has been retired from.
            let keys = keys.iter().enumerate().filter(|(_, file)| !file.bytes.is_empty());
            let keys = keys.map(|(at, file)| if at < secret_count { Key::secret(file) } else { Key::public(file) });
            let passwords = passwords.first().map(Passwords::parse).transpose()?.unwrap_or_default();
            Ok(Known { keys: keys.collect::<Result<_, _>>()?, passwords })
        })?;
        Ok(Self { providers, known, hashing: Arc::new(Semaphore::new(1)) })
    }

    pub async fn identify(&self, credentials: &Credentials, proof: &Proof) -> Result<Identity, String> {
        let (providers, known) = (&self.providers, self.known.get());
        let (role, expires, hash) = match (credentials, proof) {
            (Credentials::Token(token), _) if providers.has_tokens() => {
                let claims = tokens::verify(token, &known.keys, providers.token_audience.as_deref())?;
                (claims.role, claims.expires, None)
            }
            (Credentials::Basic(pair), _) if providers.password_file.is_some() => {
                let (user, password) = pair.split_once(':').ok_or("basic credentials are USER:PASSWORD")?;
                self.check_password(&known, user, password).await?;
                (user.to_owned(), None, known.passwords.hash_of(user).map(String::from))
            }
            (Credentials::None | Credentials::Certificate, Proof::Client { common_name, expires }) => match common_name
            {
                _ if *expires <= crate::now() => return Err("the client certificate has expired".into()),
                Some(name) => (name.clone(), Some(*expires), None),
                None => return Err("the client certificate must have one common name, which is its role".into()),
            },
            (Credentials::None, _) => match &providers.anonymous_role {
                Some(role) => (role.clone(), None, None),
                None => return Err(format!("credentials are needed: {}", self.accepted())),
            },
            (Credentials::Certificate, _) if providers.has_certificates => {
                return Err("no client certificate was shown".into());
            }
            _ => {
                return Err(format!(
                    "these credentials are of a kind that this server does not take: {}",
                    self.accepted()
                ));
            }
        };
        check_role(&role)?;
        Ok(Identity { role: role.into(), expires, hash })
    }

    /// Whether credentials that gave this identity still would. No password is hashed for this.
    pub async fn still_holds(
        &self,
        identity: &Identity,
        credentials: &Credentials,
        proof: &Proof,
    ) -> Result<(), String> {
        match identity.hash.as_deref() {
            Some(hash) if self.known.get().passwords.hash_of(&identity.role) == Some(hash) => Ok(()),
            Some(_) => Err("the password has been changed or removed".into()),
            None => self.identify(credentials, proof).await.map(drop),
        }
    }

    async fn check_password(&self, known: &Arc<Known>, user: &str, password: &str) -> Result<(), String> {
        if known.passwords.remembers(user, password) {
            return Ok(());
        }
        let turn = tokio::time::timeout(HASHING_PATIENCE, self.hashing.clone().acquire_owned()).await;
        let turn = turn.map_err(|_| "too many passwords are being checked; try again")?;
        let (known, user, password) = (known.clone(), user.to_owned(), password.to_owned());
        let verify = move || known.passwords.remembers(&user, &password) || known.passwords.verify(&user, &password);
        match tokio::task::spawn_blocking(move || (verify(), drop(turn)).0).await {
            Ok(true) => Ok(()),
            _ => Err("the user or the password is wrong".into()),
        }
    }

    fn accepted(&self) -> String {
        let kinds = [
            (self.providers.has_tokens(), "a token"),
            (self.providers.has_certificates, "a client certificate"),
            (self.providers.password_file.is_some(), "a password"),
            (self.providers.anonymous_role.is_some(), "none at all"),
        ];
        let kinds: Vec<_> = kinds.into_iter().filter_map(|(is_on, kind)| is_on.then_some(kind)).collect();
        format!("it takes {}", kinds.join(", or "))
    }
}
