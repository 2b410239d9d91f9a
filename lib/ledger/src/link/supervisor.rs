//! The task that connects a link, and decides when its bookie is gone.
//!
//! Silence is counted in ticks that were slept through one by one, so a stall of this process counts as one tick.

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::stream::{self, FuturesUnordered};
use futures::{FutureExt, StreamExt};
use geminga_model::LedgerId;
use geminga_rpc::bookie::request::Operation;
use geminga_rpc::bookie::{Entry, Request, RequestFrame};
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, timeout};

use super::{Link, Replies, SILENCE_TICKS, Sink};
use crate::directory::Directory;

/// When no other bookie answers either, the cause is likely a shared one, and dropping connections would not help.
const SHARED_SILENCE_TICKS: u64 = 20;
/// Each of these in the oldest request buys the bookie another tick.
const BYTES_PER_TICK: usize = 4 << 20;
/// A new attempt to connect starts this often, beside those that hang.
const REGISTERED_RETRY_TICKS: u32 = 1;
const UNREGISTERED_RETRY_TICKS: u32 = 3;
const ATTEMPT_TICKS: u32 = 12;

/// Where a link should lead.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Target {
    pub name: String,
    pub address: String,
    pub registered: bool,
    pub in_another_zone: bool,
}

pub(crate) struct Supervisor {
    pub link: Arc<Link>,
    pub directory: Arc<Directory>,
    pub target: watch::Receiver<Target>,
}

/// A connection whose bookie has answered a ping. It carries the link's requests once it is told its number.
struct Connection {
    target: Target,
    replies: Replies,
    adopt: oneshot::Sender<u64>,
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.link.disconnect(|| ());
    }
}

impl Supervisor {
    pub async fn run(mut self) {
        let mut was_down = false;
        loop {
            let Connection { target, replies, adopt } = self.connect().await;
            let (name, address, since) = (&target.name, &target.address, Instant::now());
            // A connection that is gone already ends its replies too.
            let _ = adopt.send(self.link.connect());
            self.directory.publish();
            if std::mem::replace(&mut was_down, true) {
                tracing::info!("bookie {name} at {address} answers again");
            }
            let cause = self.serve(replies, &target).await;
            tracing::warn!("lost bookie {name} at {address}: {cause}");
            self.directory.metrics.link_failures.inc();
            self.link.disconnect(|| self.directory.publish());
            tokio::time::sleep_until(since + self.tick()).await;
        }
    }

    fn tick(&self) -> Duration {
        (self.directory.options.silence / SILENCE_TICKS as u32).max(Duration::from_millis(1))
    }

    async fn connect(&mut self) -> Connection {
        let mut attempts = FuturesUnordered::new();
        loop {
            let target = self.target.borrow_and_update().clone();
            let ticks = if target.registered { REGISTERED_RETRY_TICKS } else { UNREGISTERED_RETRY_TICKS };
            let mut pause = std::pin::pin!(sleep(self.tick() * ticks));
            let attempt = attempt(self.link.clone(), self.directory.clone(), target);
            attempts.push(timeout(self.tick() * ATTEMPT_TICKS, attempt));
            loop {
                tokio::select! {
                    biased;
                    Some(outcome) = attempts.next() => match outcome.unwrap_or_else(|_| Err("no answer".into())) {
                        Ok(connection) => return connection,
                        Err(cause) => {
                            tracing::debug!("cannot reach bookie {}: {cause}", self.target.borrow().name);
                            self.link.disconnect(|| self.directory.publish());
                        }
                    },
                    Ok(()) = self.target.changed() => break,
                    () = &mut pause => break,
                }
            }
        }
    }

    /// Returns why the connection has ended.
    async fn serve(&self, mut replies: Replies, target: &Target) -> String {
        let (link, directory) = (&self.link, &self.directory);
        let timeout_ticks = directory.options.request_timeout.div_duration_f32(self.tick()) as u64;
        let mut silence = Silence::default();
        let mut pause = std::pin::pin!(sleep(self.tick()));
        loop {
            tokio::select! {
                biased;
                () = &mut pause => {
                    pause.as_mut().reset(Instant::now() + self.tick());
                    let oldest = link.tick(|| directory.publish());
                    let (age, bytes) = oldest.unwrap_or_default();
                    if silence.tick(directory.frames_heard.load(Ordering::Relaxed), (bytes / BYTES_PER_TICK) as u64) {
                        return format!("it has been silent for {:?}", self.tick() * silence.quiet_ticks as u32);
                    }
                    if age > timeout_ticks {
                        return format!("it left a request unanswered for {:?}", directory.options.request_timeout);
                    }
                    if self.target.borrow().address != target.address {
                        return "it has registered another address".into();
                    }
                    if silence.quiet_ticks > 0 && (oldest.is_none() || silence.quiet_ticks == 1) {
                        link.send(LedgerId(0), None, Sink::Nobody);
                    }
                }
                frame = replies.next() => {
                    let frame = match frame {
                        Some(Ok(frame)) => frame,
                        Some(Err(cause)) => return cause,
                        None => return "it closed the connection".into(),
                    };
                    silence.heard = true;
                    directory.frames_heard.fetch_add(1, Ordering::Relaxed);
                    if target.in_another_zone {
                        let bytes = payload_bytes(frame.replies.iter().flat_map(|reply| &reply.entries));
                        directory.metrics.cross_zone_received_bytes.inc_by(bytes);
                    }
                    link.receive(frame.replies, || directory.publish());
                }
            }
        }
    }
}

async fn attempt(link: Arc<Link>, directory: Arc<Directory>, target: Target) -> Result<Connection, String> {
    let (adopt, adopted) = oneshot::channel();
    let ping = stream::once(ready(link.frame(vec![Request::default()])));
    let traffic = adopted.into_stream().filter_map(|number| ready(number.ok())).flat_map(move |number| {
        let (link, mut timer) = (link.clone(), Box::pin(sleep(Duration::ZERO)));
        stream::poll_fn(move |cx| link.poll_frame(number, timer.as_mut(), cx))
    });
    let counter = target.in_another_zone.then(|| directory.metrics.cross_zone_sent_bytes.clone());
    let count = move |frame: &RequestFrame| {
        let added = frame.requests.iter().flat_map(|request| match &request.operation {
            Some(Operation::Add(add)) => &add.entries[..],
            _ => &[],
        });
        if let Some(counter) = &counter {
            counter.inc_by(payload_bytes(added));
        }
    };
    let mut replies = directory.transport.open(&target.address, ping.chain(traffic.inspect(count)).boxed()).await?;
    replies.next().await.ok_or("it closed the connection")??;
    Ok(Connection { target, replies, adopt })
}

fn payload_bytes<'a>(entries: impl Iterator<Item = &'a Entry>) -> u64 {
    entries.map(|entry| entry.payload_bytes() as u64).sum()
}

#[derive(Default)]
struct Silence {
    /// Whether the bookie has answered anything since the last tick.
    heard: bool,
    quiet_ticks: u64,
    /// In how many of the later of those ticks some other bookie answered.
    witnessed_ticks: u64,
    frames_heard: u64,
}

impl Silence {
    /// Whether to give the bookie up. `frames_heard` counts for all links together.
    fn tick(&mut self, frames_heard: u64, extra_ticks: u64) -> bool {
        let others_answer = std::mem::replace(&mut self.frames_heard, frames_heard) != frames_heard;
        if std::mem::take(&mut self.heard) {
            (self.quiet_ticks, self.witnessed_ticks) = (0, 0);
            return false;
        }
        self.quiet_ticks += 1;
        self.witnessed_ticks += u64::from(others_answer && self.quiet_ticks > 2);
        self.quiet_ticks >= extra_ticks + if self.witnessed_ticks >= 2 { SILENCE_TICKS } else { SHARED_SILENCE_TICKS }
    }
}
