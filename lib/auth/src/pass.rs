//! Who is on a Pulsar or Kafka connection, for as long as its credentials hold.

use std::sync::Arc;
use std::time::Duration;

use geminga_node::Origin;
use geminga_pulsar::Command;
use geminga_pulsar::proto::{
    AuthData, CommandAuthChallenge, CommandAuthResponse, CommandConnect, CommandError, ServerError,
};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::allowance::{Held, Holding, MAX_DELAY};
use crate::audit::Entry;
use crate::guard::Ground;
use crate::identity::{Credentials, Failure, Identity};
use crate::{Caller, Guard};

/// How long a client has to answer a challenge. Its connection is served meanwhile.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(10);
/// The wall clock, by which credentials expire, is looked at again this often.
const CLOCK_CHECK_SECONDS: u64 = 60;
/// The challenge that clients answer with their current credentials.
const REFRESH: &[u8] = b"PulsarAuthRefresh";
const SASL_ACTION: &str = "SaslAuthenticate";
/// The SASL password of a client that only names its namespace, and has a certificate or no credentials.
const CERTIFICATE_PASSWORD: &str = "none";

/// What a request is taken to hold while it waits: so much, and so much more for each byte of its frame.
const REQUEST_BYTES: usize = 2 << 10;
const DECODED_BYTES_PER_BYTE: usize = 8;

pub struct Pass {
    pub caller: Caller,
    pub origin: Origin,
    guard: Guard,
    method: Option<String>,
    can_refresh: bool,
    /// What the audit log calls the showing of fresh credentials.
    renewal: &'static str,
    shown: watch::Sender<Arc<(Credentials, Option<Identity>)>>,
    _held: Option<Held>,
}

/// Why a client is not let in. The text is for the client.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Barred {
    Credentials(String),
    /// It may try again.
    Limit(String),
}

/// No token has a colon, so a SASL password with one is `USER:PASSWORD`.
fn sasl_credentials(password: Option<&str>) -> Credentials {
    match password.unwrap_or_default() {
        "" | CERTIFICATE_PASSWORD => Credentials::None,
        pair if pair.contains(':') => Credentials::Basic(pair.to_owned()),
        token => Credentials::Token(token.trim().to_owned()),
    }
}

fn credentials(method: &str, data: &[u8]) -> Credentials {
    let text = || String::from_utf8_lossy(data).into_owned();
    match method {
        "tls" => Credentials::Certificate,
        "token" => Credentials::Token(text().trim().to_owned()),
        "basic" => Credentials::Basic(text()),
        // As in Pulsar, a method that is not known is as good as none.
        _ => Credentials::None,
    }
}

fn error(code: ServerError, message: String) -> CommandError {
    CommandError { request_id: u64::MAX, error: code.into(), message }
}

impl Guard {
    /// The error is what the client is told before its connection is closed.
    pub async fn admit(&self, connect: &CommandConnect, origin: Origin) -> Result<Pass, CommandError> {
        let shown = credentials(connect.auth_method_name(), connect.auth_data());
        // Otherwise all of a proxy's clients would get the proxy's own rights.
        let identified = match self.is_on() && !connect.original_principal().is_empty() {
            true => Err("a Pulsar proxy cannot vouch for its clients here: connect them directly".into()),
            false => self.identify(&origin, &shown).await,
        };
        let pass = self.issue("Connect", origin, shown, identified).map_err(|barred| match barred {
            Barred::Credentials(reason) => error(ServerError::AuthenticationError, reason),
            Barred::Limit(reason) => error(ServerError::TooManyRequests, reason),
        })?;
        let can_refresh = connect.feature_flags.as_ref().is_some_and(|flags| flags.supports_auth_refresh());
        let method = pass.caller.role().and(connect.auth_method_name.clone());
        Ok(Pass { method, can_refresh, renewal: "AuthResponse", ..pass })
    }

    /// For a Kafka connection, by its SASL password if it has one.
    pub async fn admit_sasl(&self, password: Option<&str>, origin: Origin) -> Result<Pass, Barred> {
        let shown = sasl_credentials(password);
        let identified = self.identify(&origin, &shown).await;
        self.issue(SASL_ACTION, origin, shown, identified)
    }

    /// For a request that another node has let in, counted, and passed on. `vouched` is its [`Caller::vouched`].
    pub fn admit_vouched(&self, vouched: Option<&str>, origin: Origin) -> Pass {
        self.pass(Caller::Node.on_behalf(vouched), origin, (Credentials::None, None), None)
    }

    fn issue(
        &self,
        action: &str,
        origin: Origin,
        shown: Credentials,
        identified: Result<(Caller, Option<Identity>), Failure>,
    ) -> Result<Pass, Barred> {
        let noted = |role: Option<&str>, ground, reason: String| {
            self.note_refusal(&origin, ground, || Entry::new(role, origin.address, action).because(&reason));
            reason
        };
        let (caller, identity) = identified.map_err(|failure| match failure {
            Failure::Wrong(reason) => Barred::Credentials(noted(None, Ground::Identity, reason)),
            Failure::Busy => Barred::Limit(noted(None, Ground::Limit, failure.reason())),
        })?;
        let held = self.hold(&caller, &origin, Holding::Connection);
        let held = held.map_err(|reason| Barred::Limit(noted(caller.role(), Ground::Limit, reason)))?;
        Ok(self.pass(caller, origin, (if identity.is_some() { shown } else { Credentials::None }, identity), held))
    }

    fn pass(
        &self,
        caller: Caller,
        origin: Origin,
        shown: (Credentials, Option<Identity>),
        _held: Option<Held>,
    ) -> Pass {
        let (guard, shown) = (self.clone(), watch::Sender::new(Arc::new(shown)));
        Pass { caller, origin, guard, method: None, can_refresh: false, renewal: SASL_ACTION, shown, _held }
    }
}

impl Pass {
    /// Counts a question or an opening against the client's allowance, and says how long to hold it back.
    pub fn queue(&self, action: &str, frame_bytes: usize) -> Result<(Duration, Option<Held>), String> {
        let memory = Holding::Memory { bytes: REQUEST_BYTES + frame_bytes * DECODED_BYTES_PER_BYTE };
        let held = self.guard.hold(&self.caller, &self.origin, memory);
        let queued = held.and_then(|held| Ok((self.guard.pace(&self.caller, &self.origin)?, held)));
        queued.inspect_err(|reason| self.note(Ground::Limit, action, reason))
    }

    /// Records that something was not allowed, or is no longer.
    pub fn note_denial(&self, action: &str, reason: &str) {
        self.note(Ground::Rights, action, reason);
    }

    /// Counts a request that cannot be refused, and says how long to hold it back.
    pub fn pace(&self, action: &str) -> Duration {
        self.guard.pace(&self.caller, &self.origin).unwrap_or_else(|reason| {
            self.note(Ground::Limit, action, &reason);
            MAX_DELAY
        })
    }

    /// Records a change that was not made through the admin API. The future ends once that is on the disk.
    pub fn note_change(&self, action: &str) -> impl Future<Output = ()> + use<> {
        let (guard, entry) = (self.guard.clone(), Entry::new(self.caller.role(), self.origin.address, action));
        async move {
            if let Some(audit) = &guard.0.audit {
                audit.change(entry).await;
            }
        }
    }

    /// How much longer its credentials hold, if they expire.
    pub fn lifetime(&self) -> Option<Duration> {
        let expires = self.shown.borrow().1.as_ref()?.expires?;
        Some(Duration::from_secs(expires).saturating_sub(std::time::UNIX_EPOCH.elapsed().unwrap_or_default()))
    }

    fn note(&self, ground: Ground, action: &str, reason: &str) {
        let entry = || Entry::new(self.caller.role(), self.origin.address, action).because(reason);
        self.guard.note_refusal(&self.origin, ground, entry);
    }

    fn end(&self, reason: String) -> CommandError {
        self.note(Ground::Identity, self.renewal, &reason);
        error(ServerError::AuthenticationError, reason)
    }

    /// Takes fresh credentials, which must be of the same role.
    pub async fn refresh(&self, response: &CommandAuthResponse) -> Result<(), CommandError> {
        let Some(data) = &response.response else { return Ok(()) };
        self.show(credentials(self.method.as_deref().unwrap_or_default(), data.auth_data())).await
    }

    /// The same for a SASL password.
    pub async fn refresh_sasl(&self, password: &str) -> Result<(), String> {
        self.show(sasl_credentials(Some(password))).await.map_err(|error| error.message)
    }

    async fn show(&self, shown: Credentials) -> Result<(), CommandError> {
        if self.caller.role().is_none() {
            return Ok(());
        }
        match self.guard.identify(&self.origin, &shown).await {
            Ok((caller, identity)) if caller == self.caller => {
                drop(self.shown.send_replace(Arc::new((shown, identity))))
            }
            Ok(_) => return Err(self.end("the new credentials are another role's".into())),
            Err(failure) => return Err(self.end(failure.reason())),
        }
        Ok(())
    }

    /// Returns when the connection must end: its credentials have expired, or their key or password is gone, and the
    /// client has not answered a challenge with good ones.
    pub async fn lapsed(&self, send: impl Fn(Command)) -> CommandError {
        let Some(authenticator) = &self.guard.0.authenticator else { return std::future::pending().await };
        let (mut known, mut refreshed) = (authenticator.known.clone(), self.shown.subscribe());
        loop {
            let current = refreshed.borrow_and_update().clone();
            let (shown, Some(identity)) = &*current else { return std::future::pending().await };
            let expiry = async {
                while identity.expires.is_none_or(|at| at > crate::now()) {
                    let seconds = identity.expires.map_or(u64::MAX, |at| at.saturating_sub(crate::now()));
                    sleep(Duration::from_secs(seconds.min(CLOCK_CHECK_SECONDS))).await;
                }
            };
            tokio::select! {
                biased;
                _ = refreshed.changed() => continue,
                () = known.changed() => {}
                () = expiry => {}
            }
            let Err(reason) = authenticator.still_holds(identity, shown, &self.origin).await else { continue };
            if self.can_refresh {
                let challenge = AuthData { auth_method_name: self.method.clone(), auth_data: Some(REFRESH.into()) };
                send(CommandAuthChallenge { challenge: Some(challenge), ..Default::default() }.into());
            }
            if !self.can_refresh || timeout(REFRESH_TIMEOUT, refreshed.changed()).await.is_err() {
                return self.end(reason);
            }
        }
    }
}
