//! Clients' connections, in Pulsar's binary protocol.
//!
//! A lookup is answered at once, with a redirect to a broker of the right cluster that is known to answer. That broker
//! holds it through a takeover or a migration. Other questions are passed to such a broker, with the role that asks.
//! Grants are known only to brokers, so one is asked about those before a role is redirected.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use geminga_auth::{Caller, Held, Pass};
use geminga_gateway::Link;
use geminga_node::{Listener, Lobby, Origin, Seat};
use geminga_pulsar::Command;
use geminga_pulsar::proto::{CommandConnect, CommandError, CommandLookupTopic, CommandPing, CommandPong, ServerError};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::error::Refusal;
use crate::line::{End, Line, READ_BYTES};
use crate::service::Shared;

/// A connection is not read while this many of its questions are with brokers.
const MAX_QUERIES_UNDER_WAY: usize = 1024;
/// Of those, topic lists and schemas.
const MAX_LARGE_ANSWERS: usize = 4;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A silent client is pinged after this long, and dropped after as long again.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(30);
/// What is stated before any broker has been heard from.
const USUAL_MAX_MESSAGE_BYTES: usize = 5 << 20;

impl Shared {
    pub(crate) async fn accept(self: Arc<Self>, listener: Listener) {
        let (mut incoming, handshakes, mut connections) =
            (listener.for_clients(), Lobby::for_handshakes(), JoinSet::new());
        let places = Arc::new(Semaphore::new(self.config.max_connections.min(Semaphore::MAX_PERMITS)));
        loop {
            let (stream, origin) = incoming.next().await;
            while connections.try_join_next().is_some() {}
            let (shared, seat, places, address) = (self.clone(), handshakes.enter(), places.clone(), origin.address);
            connections.spawn(async move {
                shared.metrics.connections.inc();
                let mut line = Line::new(stream);
                match shared.converse(&mut line, origin, seat, &places).await {
                    Err(End::Refused(error)) => {
                        line.push(error);
                        _ = line.flush().await;
                    }
                    Err(End::Protocol(cause)) => tracing::info!("closing the connection from {address}: {cause}"),
                    Err(End::Closed) => {}
                }
                shared.metrics.connections.dec();
            });
        }
    }

    async fn greet(&self, line: &mut Line, origin: Origin) -> Result<(CommandConnect, Pass), End> {
        loop {
            match line.next_command()?.map(|(command, _)| command) {
                Some(Command::Connect(connect)) => {
                    let pass = self.guard.admit(&connect, origin).await.map_err(End::Refused)?;
                    return Ok((CommandConnect::clone(&connect), pass));
                }
                Some(other) => {
                    return Err(End::Protocol(format!("its first command is {}, not Connect", other.name())));
                }
                None => line.fill().await?,
            }
        }
    }

    async fn converse(
        self: &Arc<Self>,
        line: &mut Line,
        origin: Origin,
        seat: Seat,
        places: &Semaphore,
    ) -> Result<Infallible, End> {
        let greeted = seat.hold(timeout(HANDSHAKE_TIMEOUT, self.greet(line, origin))).await.ok_or(End::Closed)?;
        let (connect, pass) =
            greeted.map_err(|_| End::Protocol(format!("no CONNECT came within {HANDSHAKE_TIMEOUT:?}")))??;
        drop(seat);
        let _place = places.try_acquire().map_err(|_| {
            let message = format!("{} connections are open, which is the limit", self.config.max_connections);
            tracing::warn!("refusing a connection from {}: {message}", pass.origin.address);
            End::Refused(CommandError { request_id: u64::MAX, error: ServerError::TooManyRequests.into(), message })
        })?;
        line.push(connect.answer(self.max_message_bytes()));
        let ((challenge, challenges), pass) = (mpsc::channel(1), Arc::new(pass));
        tokio::select! {
            biased;
            error = pass.lapsed(|command| drop(challenge.try_send(command))) => Err(End::Refused(error)),
            ended = self.serve(line, &pass, challenges) => ended,
        }
    }

    async fn serve(
        self: &Arc<Self>,
        line: &mut Line,
        pass: &Arc<Pass>,
        mut challenges: mpsc::Receiver<Command>,
    ) -> Result<Infallible, End> {
        let large_answers = Arc::new(Semaphore::new(MAX_LARGE_ANSWERS));
        // Tasks, so that what they hold of the process is given back even while the client reads nothing.
        let (mut under_way, mut is_pinged) = (JoinSet::new(), false);
        loop {
            while let Some((command, frame_bytes)) = line.next_command()? {
                match self.take(command, frame_bytes, pass).await? {
                    Taken::Answer(answer) => line.push(answer),
                    Taken::Later(query, delay, held) => {
                        let (shared, pass, large_answers) = (self.clone(), pass.clone(), large_answers.clone());
                        under_way.spawn(async move {
                            if !delay.is_zero() {
                                tokio::time::sleep(delay).await;
                            }
                            let is_large = matches!(query, Command::GetTopicsOfNamespace(_) | Command::GetSchema(_));
                            let turn = if is_large { large_answers.acquire_owned().await.ok() } else { None };
                            (shared.ask_cluster(query, &pass).await, turn, held)
                        });
                    }
                    Taken::Nothing => {}
                }
            }
            while line.unwritten_bytes() < READ_BYTES
                && let Some(Ok((answer, ..))) = under_way.try_join_next()
            {
                line.push(answer);
            }
            line.flush().await?;
            let has_room = under_way.len() < MAX_QUERIES_UNDER_WAY;
            tokio::select! {
                biased;
                Some(challenge) = challenges.recv() => line.push(challenge),
                Some(Ok((answer, ..))) = under_way.join_next() => line.push(answer),
                read = timeout(KEEP_ALIVE_INTERVAL, line.fill()), if has_room => match read {
                    Ok(read) => is_pinged = read.map(|()| false)?,
                    Err(_) if std::mem::replace(&mut is_pinged, true) => return Err(End::Closed),
                    Err(_) => line.push(CommandPing {}),
                },
            }
        }
    }

    async fn take(&self, mut command: Command, frame_bytes: usize, pass: &Pass) -> Result<Taken, End> {
        if let Command::Lookup(lookup) = &mut command {
            lookup.default_to(pass.origin.listener.as_deref());
        }
        let refuse = |request_id| {
            let message = "this is a lookup service, which carries no messages: look the topic up".into();
            Taken::Answer(CommandError { request_id, error: ServerError::NotAllowedError.into(), message }.into())
        };
        Ok(match command {
            Command::Ping(_) => Taken::Answer(CommandPong {}.into()),
            Command::Pong(_) => Taken::Nothing,
            Command::AuthResponse(response) => {
                pass.refresh(&response).await.map(|()| Taken::Nothing).map_err(End::Refused)?
            }
            Command::Producer(command) => refuse(command.request_id),
            Command::Subscribe(command) => refuse(command.request_id),
            Command::Lookup(_)
            | Command::PartitionedMetadata(_)
            | Command::GetTopicsOfNamespace(_)
            | Command::GetSchema(_)
            | Command::GetOrCreateSchema(_) => {
                self.metrics.queries.inc();
                match pass.queue(command.name(), frame_bytes) {
                    Ok((delay, held)) => {
                        let at_once = delay.is_zero().then(|| self.redirect(&command, &pass.caller)).flatten();
                        at_once.map_or(Taken::Later(command, delay, held), Taken::Answer)
                    }
                    Err(reason) => Taken::Answer(command.query_failure(ServerError::TooManyRequests, reason)),
                }
            }
            other => return Err(End::Protocol(format!("a lookup service does not take {}", other.name()))),
        })
    }

    /// Some clients take the limit for all their connections from the last one that they opened.
    fn max_message_bytes(&self) -> usize {
        let links = self.directory.clusters().into_iter().filter_map(|it| self.directory.gateway(&it).ok()?.try_link());
        links.map(|link| link.connection.max_message_bytes).max().unwrap_or(USUAL_MAX_MESSAGE_BYTES)
    }

    fn redirect(&self, query: &Command, caller: &Caller) -> Option<Command> {
        let Command::Lookup(lookup) = query else { return None };
        let cluster =
            self.directory.namespace_route(&query.query_namespace().filter(|_| self.guard.is_unrestricted(caller))?)?;
        let link = self.directory.gateway(&cluster).ok()?.try_link_at(lookup.advertised_listener_name())?;
        pointing_at(&link, lookup).ok()
    }

    async fn ask_cluster(&self, query: Command, pass: &Pass) -> Command {
        let answer = async {
            let gateway = self.gateway_for(query.query_namespace().as_ref()).await?;
            let Command::Lookup(lookup) = &query else { return Ok(gateway.relay_for(&pass.caller, &query).await?) };
            if !self.guard.is_unrestricted(&pass.caller)
                && let Some(reason) = gateway.objection(&pass.caller, &lookup.topic).await?
            {
                return Ok(query.clone().query_failure(ServerError::AuthorizationError, reason));
            }
            pointing_at(&*gateway.link_at(lookup.advertised_listener_name()).await?, lookup)
        };
        // Clients retry this code too, and do not close the connection for it, as they do for ServiceNotReady.
        let failure = |refusal: Refusal| query.clone().query_failure(ServerError::MetadataError, refusal.reason);
        let answer = answer.await.unwrap_or_else(failure);
        answer.query_denial().into_iter().for_each(|reason| pass.note_denial(query.name(), reason));
        answer
    }
}

/// The redirect to a broker, at the listener that the client has asked for.
fn pointing_at(link: &Link, lookup: &CommandLookupTopic) -> Result<Command, Refusal> {
    let (urls, _) = link.broker.urls_at(lookup.advertised_listener_name()).map_err(Refusal::unfit)?;
    Ok(lookup.naming_both(urls, false))
}

enum Taken {
    Answer(Command),
    /// After its client's rate has let it through.
    Later(Command, Duration, Option<Held>),
    Nothing,
}
