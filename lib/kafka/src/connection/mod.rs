//! One client's connection: a handshake, and then its requests.

mod link;
mod pipeline;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use geminga_node::{Origin, Stream};
use kafka_protocol::messages::ApiKey;
use parking_lot::Mutex;
use tokio::time::Instant;

use self::link::{Reader, Start, Writer};
use crate::apis::{self, Client};
use crate::fetch::Reads;
use crate::sasl::Sasl;
use crate::server::Shared;
use crate::wire::{Hangup, Reply};
use crate::{Access, Host};

const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Kafka's own. Java's clients close an idle connection a minute sooner.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
/// A request up to this size needs neither credentials nor a share of the server's memory.
const SMALL_REQUEST_BYTES: usize = 64 << 10;

/// What a connection keeps from one request to the next.
#[derive(Default)]
pub(crate) struct Session {
    muted_until: Mutex<Option<Instant>>,
    pub reads: Mutex<Reads>,
}

impl Session {
    /// Reads no request for that long. Returns what the response should say of it.
    pub fn throttle(&self, pause: Duration) -> i32 {
        let millis = pause.as_millis().try_into().unwrap_or(i32::MAX);
        if millis > 0 {
            let mut until = self.muted_until.lock();
            *until = until.max(Some(Instant::now() + Duration::from_millis(millis as u64)));
        }
        millis
    }
}

/// Counts a connection while it lasts.
struct Counted<'a>(&'a Shared);

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.metrics.connections.dec();
    }
}

pub(crate) async fn run(shared: &Shared, host: &dyn Host, stream: Stream, origin: Origin) {
    shared.metrics.connections.inc();
    let _counted = Counted(shared);
    let (mut reader, mut writer) = link::split(stream, shared);
    match converse(shared, Sasl::new(host, &origin), &mut reader, &mut writer).await {
        Err(Hangup::Violation(why)) => {
            shared.metrics.violations.inc();
            shared.warnings.say(format_args!("ending the Kafka connection of {}: {why}", origin.address));
        }
        Err(Hangup::Ended(why)) => tracing::debug!("the Kafka connection of {} has ended: {why}", origin.address),
        Ok(()) => {}
    }
    link::close(reader, writer).await;
}

async fn converse(
    shared: &Shared,
    mut sasl: Sasl<'_>,
    reader: &mut Reader<'_>,
    writer: &mut Writer<'_>,
) -> Result<(), Hangup> {
    let seat = shared.handshakes.enter();
    let admitted = shared.closing.run_until_cancelled(seat.hold(handshake(reader, writer, &mut sasl))).await.flatten();
    let (access, first) = admitted.ok_or_else(|| Hangup::Ended("it was not admitted in time".into()))??;
    drop(seat);
    let most = shared.config.max_connections;
    let place = shared.places.try_take(1);
    let _place = place.ok_or_else(|| Hangup::Violation(format!("the server has {most} connections already")))?;
    let client = Client { local: shared.local.clone(), access, peer: sasl.origin.address, session: Arc::default() };
    pipeline::run(shared, &client, sasl, (reader, writer), first).await
}

/// Answers until the client is admitted. Without SASL, that is at the start of a request, which is returned.
async fn handshake(
    reader: &mut Reader<'_>,
    writer: &mut Writer<'_>,
    sasl: &mut Sasl<'_>,
) -> Result<(Arc<dyn Access>, Option<Start>), Hangup> {
    let mut patience = FIRST_REQUEST_TIMEOUT;
    loop {
        if !reader.stirs_within(patience).await? {
            return Err(Hangup::Ended("the client has not said who it is".into()));
        }
        let start = reader.start().await?;
        if !sasl.is_under_way() && !is_greeting(start.key) {
            apis::check_known(start.key)?;
            return Ok((sasl.skip().await?, Some(start)));
        }
        let request = reader.finish(start.within(SMALL_REQUEST_BYTES)?).await?;
        let (reply, end) = greet(sasl, request.into()).await;
        writer.send(&reply.parts).await?;
        end?;
        if let Some(access) = sasl.access() {
            return Ok((access, None));
        }
        // A client without SASL may ask for versions and then have nothing to say.
        patience = if sasl.is_under_way() { FIRST_REQUEST_TIMEOUT } else { IDLE_TIMEOUT };
    }
}

/// Whether the connection itself answers that request, wherever the namespace is.
fn is_greeting(key: i16) -> bool {
    is_among(key, &[ApiKey::ApiVersions, ApiKey::SaslHandshake, ApiKey::SaslAuthenticate])
}

fn is_among(key: i16, keys: &[ApiKey]) -> bool {
    keys.iter().any(|known| *known as i16 == key)
}

/// The reply, and whether the connection may go on after it.
async fn greet(sasl: &mut Sasl<'_>, request: Bytes) -> (Reply, Result<(), Hangup>) {
    let outcome = if !sasl.is_under_way() && request.starts_with(&(ApiKey::ApiVersions as i16).to_be_bytes()) {
        apis::versions(request).map(|reply| (reply, Ok(())))
    } else {
        sasl.step(request).await
    };
    outcome.unwrap_or_else(|hangup| (Default::default(), Err(hangup)))
}
