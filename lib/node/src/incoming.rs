//! A listener's connections, each once its TLS handshake is over.

use std::net::SocketAddr;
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
}

impl Origin {
    pub fn is_tls(&self) -> bool {
        self.proof != Proof::Plain
    }
}

pub struct Incoming {
    listener: Listener,
    callers: Callers,
    handshakes: JoinSet<(SocketAddr, std::io::Result<(Stream, Proof)>)>,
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
            let ((socket, address), is_tls) = tokio::select! {
                accepted = self.listener.accept() => (accepted, self.listener.tls.secures(self.callers)),
                Some(accepted) = plain => (accepted, false),
                Some(Ok((address, outcome))) = self.handshakes.join_next() => {
                    match outcome {
                        Ok((stream, proof)) => return (stream, Origin { address, proof }),
                        Err(cause) => self.report(address, &cause),
                    }
                    continue;
                }
            };
            if !is_tls {
                return (socket.into(), Origin { address, proof: Proof::Plain });
            }
            let (tls, callers, seat) = (self.listener.tls.clone(), self.callers, self.lobby.enter());
            self.handshakes.spawn(async move {
                let outcome = seat.hold(timeout(HANDSHAKE_TIMEOUT, tls.accept(socket, callers))).await;
                (address, outcome.and_then(Result::ok).unwrap_or(Err(std::io::ErrorKind::TimedOut.into())))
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
