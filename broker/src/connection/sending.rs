//! A connection's sends, on their way to their topics.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use geminga_pulsar::proto::{CommandPong, CommandSend};
use geminga_pulsar::{FRAME_OVERHEAD_BYTES, Payload};
use geminga_topic::{Budget, Publish, Request};
use tokio::time::{Instant, interval_at, sleep};

use super::End;
use super::session::Session;
use crate::service::Shared;

/// The connection is not read while its sends without a receipt come to this much.
const MAX_PENDING_SEND_BYTES: usize = 16 << 20;
/// Nor while those that wait for a rate do. They are counted apart, so that its other topics run until then.
const MAX_THROTTLED_SEND_BYTES: usize = 16 << 20;
const THROTTLED_CHECK_INTERVAL: Duration = Duration::from_millis(20);
const REASSURE_INTERVAL: Duration = Duration::from_secs(1);
/// Of a frame's allowance, this much is kept for the command that will carry the payload to a consumer.
const DELIVERY_HEAD_BYTES: usize = 4 << 10;
/// What it costs to hold a send, beyond its payload.
const SEND_OVERHEAD_BYTES: usize = 384;

/// What a connection has sent that has no receipt yet.
#[derive(Clone)]
pub(super) struct Sends {
    pending: Arc<Budget>,
    throttled: Arc<Budget>,
}

impl Sends {
    pub fn new(shared: &Shared) -> Self {
        Self {
            pending: shared.env.writes.share(MAX_PENDING_SEND_BYTES),
            throttled: shared.env.throttled.share(MAX_THROTTLED_SEND_BYTES),
        }
    }

    /// A connection with little or nothing throttled is read however much the others have.
    fn has_too_much_throttled(&self) -> bool {
        self.throttled.is_beyond_floor() && self.throttled.is_spent()
    }

    async fn room(&self) {
        self.pending.room().await;
        while self.has_too_much_throttled() {
            sleep(THROTTLED_CHECK_INTERVAL).await;
        }
    }
}

impl Session {
    pub async fn publish(&mut self, send: &CommandSend, payload: Option<Payload>) -> Result<(), End> {
        let payload = payload.ok_or_else(|| End::Protocol("a Send has no payload".into()))?;
        let limit_bytes = self.shared.config.max_message_bytes;
        if payload.size_bytes() > limit_bytes + FRAME_OVERHEAD_BYTES - DELIVERY_HEAD_BYTES {
            return Err(End::Protocol(format!(
                "a message has {} bytes, and may have {limit_bytes}",
                payload.size_bytes()
            )));
        }
        let Some(producer) = self.producers.get(&send.producer_id) else {
            return Err(End::Protocol(format!("a Send names producer {}, which is not open", send.producer_id)));
        };
        if let Some(topic) = producer.open_topic() {
            producer.client.throttle_within(&self.sends.throttled);
            let charge = self.sends.pending.charge(payload.size_bytes() + SEND_OVERHEAD_BYTES);
            topic.send(&producer.client, Request::Send(Publish::new(send, payload, charge))).await;
            if self.sends.pending.is_spent() || self.sends.has_too_much_throttled() {
                self.wait_for_room().await;
            }
        }
        Ok(())
    }

    /// The connection is not read meanwhile, so neither side is left to think that the other has gone silent.
    async fn wait_for_room(&mut self) {
        let sends = self.sends.clone();
        let mut reassure = interval_at(Instant::now() + REASSURE_INTERVAL, REASSURE_INTERVAL);
        loop {
            tokio::select! {
                biased;
                () = sends.room() => return,
                Some(done) = self.under_way.next() => self.finish(done).await,
                _ = reassure.tick() => {
                    self.outbox.heard_from();
                    self.outbox.send(CommandPong {});
                }
            }
        }
    }
}
