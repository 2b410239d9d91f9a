//! From credentials to a role.

use std::net::IpAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::select_all;
use geminga_node::Origin;
use geminga_node::secrets::{Reloading, Secret};
use geminga_node::tls::Proof;
use tokio::sync::Semaphore;

use crate::allowance::{Allowances, Client};
use crate::passwords::Passwords;
use crate::tokens::{self, Key};
use crate::{Caps, Error, check_role};

/// One password is hashed at a time, so that guessing takes one core at most. Others wait this long for a turn.
const HASHING_PATIENCE: Duration = Duration::from_secs(5);
const MAX_WAITING_PASSWORDS: usize = 1024;
/// From one address. While it is beyond that, none of its passwords is looked at, so a quick "right" tells a guesser nothing.
const GUESSES_PER_SECOND: u32 = 5;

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

/// Why credentials are not accepted.
pub(crate) enum Failure {
    Wrong(String),
    /// They have not been looked at, and the caller should try again.
    Busy,
}

impl<T: Into<String>> From<T> for Failure {
    fn from(reason: T) -> Self {
        Self::Wrong(reason.into())
    }
}

impl Failure {
    pub fn reason(self) -> String {
        match self {
            Self::Wrong(reason) => reason,
            Self::Busy => "too many passwords are being tried; try again".into(),
        }
    }
}

/// Each file is followed by itself, so that a mistake in one holds up no revocation in another.
#[derive(Clone)]
pub(crate) struct Known {
    /// A file that is empty, or has gone, is a place for the next key.
    keys: Vec<Reloading<Option<Key>>>,
    passwords: Reloading<Passwords>,
}

impl Known {
    pub async fn changed(&mut self) {
        let keys = self.keys.iter_mut().map(|key| key.changed().boxed());
        select_all(keys.chain([self.passwords.changed().boxed()])).await;
    }
}

pub(crate) struct Authenticator {
    providers: Providers,
    pub known: Known,
    hashing: Arc<Semaphore>,
    waiting: Semaphore,
    guesses: Arc<Allowances>,
}

impl Authenticator {
    pub fn start(providers: Providers) -> Result<Self, Error> {
        let key = |read: fn(&Secret) -> Result<Key, Error>| {
            let build = move |files: &[Secret]| files.iter().find(|it| !it.bytes.is_empty()).map(read).transpose();
            move |path: &PathBuf| Reloading::start("a key for tokens", vec![path.clone()], build)
        };
        let secrets = providers.token_secret_keys.iter().map(key(Key::secret));
        let keys = secrets.chain(providers.token_public_keys.iter().map(key(Key::public))).collect::<Result<_, _>>()?;
        let passwords =
            Reloading::start("the passwords", providers.password_file.iter().cloned().collect(), |files| {
                files.first().map_or_else(|| Ok(Passwords::default()), Passwords::parse)
            })?;
        Ok(Self {
            providers,
            known: Known { keys, passwords },
            hashing: Arc::new(Semaphore::new(1)),
            waiting: Semaphore::new(MAX_WAITING_PASSWORDS),
            guesses: Allowances::new(Caps {
                requests_per_second: NonZeroU32::new(GUESSES_PER_SECOND),
                ..Caps::default()
            }),
        })
    }

    pub async fn identify(&self, credentials: &Credentials, origin: &Origin) -> Result<Identity, Failure> {
        let (providers, proof) = (&self.providers, &origin.proof);
        let (role, expires, hash) = match (credentials, proof) {
            (Credentials::Token(token), _) if providers.has_tokens() => {
                let keys: Vec<_> = self.known.keys.iter().map(Reloading::get).collect();
                let claims =
                    tokens::verify(token, keys.iter().flat_map(|key| &**key), providers.token_audience.as_deref())?;
                (claims.role, claims.expires, None)
            }
            (Credentials::Basic(pair), _) if providers.password_file.is_some() => {
                let (user, password) = pair.split_once(':').ok_or("basic credentials are USER:PASSWORD")?;
                let passwords = self.known.passwords.get();
                self.check_password(&passwords, origin.address.ip(), user, password).await?;
                (user.to_owned(), None, passwords.hash_of(user).map(String::from))
            }
            (Credentials::None | Credentials::Certificate, Proof::Client { common_name, expires }) => match common_name
            {
                _ if *expires <= crate::now() => return Err("the client certificate has expired".into()),
                Some(name) => (name.clone(), Some(*expires), None),
                None => return Err("the client certificate must have one common name, which is its role".into()),
            },
            (Credentials::None, _) => match &providers.anonymous_role {
                Some(role) => (role.clone(), None, None),
                None => return Err(format!("credentials are needed: {}", self.accepted()).into()),
            },
            (Credentials::Certificate, _) if providers.has_certificates => {
                return Err("no client certificate was shown".into());
            }
            _ => {
                return Err(format!(
                    "these credentials are of a kind that this server does not take: {}",
                    self.accepted()
                )
                .into());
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
        origin: &Origin,
    ) -> Result<(), String> {
        match identity.hash.as_deref() {
            Some(hash) if self.known.passwords.get().hash_of(&identity.role) == Some(hash) => Ok(()),
            Some(_) => Err("the password has been changed or removed".into()),
            None => self.identify(credentials, origin).await.map(drop).map_err(Failure::reason),
        }
    }

    async fn check_password(
        &self,
        passwords: &Arc<Passwords>,
        from: IpAddr,
        user: &str,
        password: &str,
    ) -> Result<(), Failure> {
        let guesser = Client::Address(from);
        let needs_hashing = async {
            while let debt = self.guesses.debt(&guesser)
                && !debt.is_zero()
            {
                let _place = self.waiting.try_acquire().ok()?;
                tokio::time::sleep(debt).await;
            }
            if passwords.remembers(user, password) {
                return Some(None);
            }
            let (_place, _) = (self.waiting.try_acquire().ok()?, self.guesses.pace(&guesser).ok()?);
            self.hashing.clone().acquire_owned().await.ok().map(Some)
        };
        let turn = tokio::time::timeout(HASHING_PATIENCE, needs_hashing).await.ok().flatten().ok_or(Failure::Busy)?;
        let Some(turn) = turn else { return Ok(()) };
        let (passwords, user, password) = (passwords.clone(), user.to_owned(), password.to_owned());
        let verify = move || passwords.remembers(&user, &password) || passwords.verify(&user, &password);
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
