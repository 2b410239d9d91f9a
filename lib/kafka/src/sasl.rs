//! SASL's PLAIN mechanism. The user is a namespace, and the password a token.

use std::sync::Arc;

use bytes::Bytes;
use geminga_model::NamespaceName;
use geminga_node::Origin;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};

use crate::fault::{Fault, told};
use crate::wire::{Frame, Hangup, Reply};
use crate::{Access, Host, Login, Refusal};

const MECHANISM: &str = "PLAIN";

pub(crate) struct Sasl<'a> {
    host: &'a dyn Host,
    pub origin: &'a Origin,
    next: Next,
    access: Option<Arc<dyn Access>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Next {
    /// The first, or one to renew the credentials.
    Handshake,
    Authenticate,
    /// After version 0 of the handshake, credentials come without a header.
    BareCredentials,
    /// The client went on without SASL.
    Nothing,
}

/// A reply, and whether the connection may go on after it.
type Step = (Reply, Result<(), Hangup>);

impl<'a> Sasl<'a> {
    pub fn new(host: &'a dyn Host, origin: &'a Origin) -> Self {
        Self { host, origin, next: Next::Handshake, access: None }
    }

    pub fn access(&self) -> Option<Arc<dyn Access>> {
        self.access.clone()
    }

    /// Whether only credentials may come next.
    pub fn is_under_way(&self) -> bool {
        matches!(self.next, Next::Authenticate | Next::BareCredentials)
    }

    /// Admits a client that has shown no credentials, if the host allows that.
    pub async fn skip(&mut self) -> Result<Arc<dyn Access>, Hangup> {
        self.next = Next::Nothing;
        let namespace = NamespaceName::new("public", "default").expect("the name is valid");
        self.host.admit(Login { namespace, token: None }, self.origin).await.map_err(|refusal| match refusal {
            Refusal::Unavailable(why) => Hangup::Ended(why),
            refusal => Hangup::Violation(format!("the client does not use SASL, and is refused: {refusal}")),
        })
    }

    pub async fn step(&mut self, request: Bytes) -> Result<Step, Hangup> {
        if self.next == Next::BareCredentials {
            self.authenticate(&request).await?.map_err(|fault| Hangup::Ended(fault.text.to_string()))?;
            return Ok((Bytes::from_static(&[0; 4]).into(), Ok(())));
        }
        let frame = Frame::parse(request)?;
        let out_of_turn =
            Fault::new(ResponseError::IllegalSaslState, "SASL must come first, and start with a handshake");
        let (reply, outcome) = match frame.key {
            ApiKey::SaslHandshake => {
                let request: SaslHandshakeRequest = frame.decode()?;
                let outcome = if self.next != Next::Handshake {
                    Err(out_of_turn)
                } else if request.mechanism != *MECHANISM {
                    Err(Fault::new(ResponseError::UnsupportedSaslMechanism, "the only SASL mechanism is PLAIN"))
                } else {
                    self.next = if frame.version == 0 { Next::BareCredentials } else { Next::Authenticate };
                    Ok(())
                };
                let response = SaslHandshakeResponse::default().with_mechanisms(vec![MECHANISM.into()]);
                (Reply::to(&frame, &response.with_error_code(told(&outcome).0))?, outcome)
            }
            ApiKey::SaslAuthenticate => {
                let request: SaslAuthenticateRequest = frame.decode()?;
                let is_due = self.next == Next::Authenticate;
                let outcome = if is_due { self.authenticate(&request.auth_bytes).await? } else { Err(out_of_turn) };
                let mut response = SaslAuthenticateResponse::default();
                (response.error_code, response.error_message) = told(&outcome);
                if let Some(lifetime) = self.access.as_ref().and_then(|access| access.lifetime()) {
                    // Java counts it in nanoseconds, in 64 bits.
                    response.session_lifetime_ms = lifetime.as_millis().clamp(1, i32::MAX as u128) as i64;
                }
                (Reply::to(&frame, &response)?, outcome)
            }
            key => return Err(Hangup::Violation(format!("{key:?} came in the middle of SASL"))),
        };
        Ok((reply, outcome.map_err(|fault| Hangup::Ended(fault.text.to_string()))))
    }

    /// Java's clients never try again after a failure, so one that may pass only ends the connection.
    async fn authenticate(&mut self, message: &[u8]) -> Result<Result<(), Fault>, Hangup> {
        self.next = Next::Handshake;
        let outcome = match (login(message), self.access.clone()) {
            (Err(refusal), _) => Err(refusal),
            (Ok(login), None) => self.host.admit(login, self.origin).await.map(|access| self.access = Some(access)),
            (Ok(login), Some(access)) if login.namespace == *access.namespace() => {
                access.renew(login.token.unwrap_or_default()).await
            }
            (Ok(_), Some(_)) => Err(Refusal::Unauthenticated("a connection cannot change its namespace".into())),
        };
        match outcome {
            Err(Refusal::Unavailable(why)) => Err(Hangup::Ended(why)),
            outcome => Ok(outcome.map_err(|refusal| Fault::new(ResponseError::SaslAuthenticationFailed, refusal))),
        }
    }
}

/// RFC 4616. No error quotes the message, since a token may have been put in the wrong place.
fn login(message: &[u8]) -> Result<Login, Refusal> {
    let refused = |why: &str| Refusal::Unauthenticated(why.into());
    let parts: Vec<&str> = str::from_utf8(message).unwrap_or_default().splitn(4, '\0').collect();
    let &[acting_as, user, password] = &parts[..] else { return Err(refused("the credentials are not SASL PLAIN's")) };
    if !acting_as.is_empty() && acting_as != user {
        return Err(refused("a user cannot act as another"));
    }
    let namespace = user.parse().map_err(|_| refused("the user name must be a namespace: write tenant/namespace"))?;
    let token = password.strip_prefix("token:").unwrap_or(password).trim();
    Ok(Login { namespace, token: (!token.is_empty()).then(|| token.to_owned()) })
}
