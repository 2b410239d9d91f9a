//! A listener's connections, each once its TLS handshake is over.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use crate::tls::{Callers, Proof};
use crate::{Listener, Lobby, Stream};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const WARNING_INTERVAL: Duration = Duration::from_secs(1);

/// Who is at the other end of a connection, as far as TLS tells.
#[derive(Clone, Debug)]
pub struct Origin {
    pub address: SocketAddr,
    pub proof: Proof,
    /// The advertised listener whose own port it came to, if it did.
    pub listener: Option<Arc<str>>,
}

impl Origin {
    pub fn is_tls(&self) -> bool {
        self.proof != Proof::Plain
    }
}

pub struct Incoming {
    listener: Listener,
    callers: Callers,
    handshakes: JoinSet<(Origin, std::io::Result<(Stream, Proof)>)>,
    lobby: Lobby,
    warned_at: Option<Instant>,
}

impl Incoming {
    pub(crate) fn new(listener: Listener, callers: Callers) -> Self {
        Self { listener, callers, handshakes: JoinSet::new(), lobby: Lobby::for_handshakes(), warned_at: None }
    }

    /// Safe to cancel. A slow handshake holds no other up.
    pub async fn next(&mut self) -> (Stream, Origin) {
        loop {
            let plain = async { Some(self.listener.plain.as_ref()?.accept().await) };
            let has_tls = || self.listener.tls.secures(self.callers);
            let ((socket, address), is_tls, listener) = tokio::select! {
                accepted = self.listener.accept() => (accepted, has_tls(), None),
                Some(accepted) = plain => (accepted, false, None),
                (accepted, name) = self.listener.accept_named() => (accepted, has_tls(), Some(name)),
                Some(Ok((origin, outcome))) = self.handshakes.join_next() => {
                    match outcome {
                        Ok((stream, proof)) => return (stream, Origin { proof, ..origin }),
                        Err(cause) => self.report(origin.address, &cause),
                    }
                    continue;
                }
            };
            let origin = Origin { address, proof: Proof::Plain, listener };
            if !is_tls {
                return (socket.into(), origin);
            }
            let (tls, callers, seat) = (self.listener.tls.clone(), self.callers, self.lobby.enter());
            self.handshakes.spawn(async move {
                let outcome = seat.hold(timeout(HANDSHAKE_TIMEOUT, tls.accept(socket, callers))).await;
                (origin, outcome.and_then(Result::ok).unwrap_or(Err(std::io::ErrorKind::TimedOut.into())))
            });
        }
    }

    /// Probes of a port hang up without a word, and are not worth a warning.
    fn report(&mut self, address: SocketAddr, cause: &std::io::Error) {
        let is_wrong = cause.kind() == std::io::ErrorKind::InvalidData;
        if is_wrong && self.warned_at.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
            self.warned_at = Some(Instant::now());
            tracing::warn!("refusing {address} at {}, which takes only TLS: {cause}", self.listener.advertised());
        } else {
            tracing::debug!("the TLS handshake of {address} has failed: {cause}");
        }
    }
}
