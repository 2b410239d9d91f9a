//! Who is on a Pulsar connection, for as long as its credentials hold.

use std::sync::Arc;
use std::time::Duration;

use geminga_node::Origin;
use geminga_pulsar::Command;
use geminga_pulsar::proto::{
    AuthData, CommandAuthChallenge, CommandAuthResponse, CommandConnect, CommandError, ServerError,
};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::allowance::{Held, Holding};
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

/// What a request is taken to hold while it waits: so much, and so much more for each byte of its frame.
const REQUEST_BYTES: usize = 2 << 10;
const DECODED_BYTES_PER_BYTE: usize = 8;

pub struct Pass {
    pub caller: Caller,
    pub origin: Origin,
    guard: Guard,
    method: Option<String>,
    can_refresh: bool,
    shown: watch::Sender<Arc<(Credentials, Option<Identity>)>>,
    _held: Option<Held>,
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
        let refuse = |role: Option<&str>, ground, code, reason: String| {
            self.note_refusal(&origin, ground, || Entry::new(role, origin.address, "Connect").because(&reason));
            error(code, reason)
        };
        let shown = credentials(connect.auth_method_name(), connect.auth_data());
        // Otherwise all of a proxy's clients would get the proxy's own rights.
        let identified = match self.is_on() && !connect.original_principal().is_empty() {
            true => Err("a Pulsar proxy cannot vouch for its clients here: connect them directly".into()),
            false => self.identify(&origin, &shown).await,
        };
        let (caller, identity) = identified.map_err(|failure| match failure {
            Failure::Wrong(reason) => refuse(None, Ground::Identity, ServerError::AuthenticationError, reason),
            Failure::Busy => refuse(None, Ground::Limit, ServerError::TooManyRequests, failure.reason()),
        })?;
        let held = self.hold(&caller, &origin, Holding::Connection);
        let _held =
            held.map_err(|reason| refuse(caller.role(), Ground::Limit, ServerError::TooManyRequests, reason))?;
        let can_refresh = connect.feature_flags.as_ref().is_some_and(|flags| flags.supports_auth_refresh());
        let method = identity.as_ref().and(connect.auth_method_name.clone());
        let shown =
            watch::Sender::new(Arc::new((if identity.is_some() { shown } else { Credentials::None }, identity)));
        Ok(Pass { caller, origin, guard: self.clone(), method, can_refresh, shown, _held })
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

    fn note(&self, ground: Ground, action: &str, reason: &str) {
        let entry = || Entry::new(self.caller.role(), self.origin.address, action).because(reason);
        self.guard.note_refusal(&self.origin, ground, entry);
    }

    fn end(&self, reason: String) -> CommandError {
        self.note(Ground::Identity, "AuthResponse", &reason);
        error(ServerError::AuthenticationError, reason)
    }

    /// Takes fresh credentials, which must be of the same role.
    pub async fn refresh(&self, response: &CommandAuthResponse) -> Result<(), CommandError> {
        let Some(data) = response.response.as_ref().filter(|_| self.caller.role().is_some()) else { return Ok(()) };
        let shown = credentials(self.method.as_deref().unwrap_or_default(), data.auth_data());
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
