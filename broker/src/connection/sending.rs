//! A connection's sends, on their way to their topics.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use geminga_pulsar::proto::{CommandPong, CommandSend};
use geminga_pulsar::{FRAME_OVERHEAD_BYTES, Payload};
use geminga_topic::{Budget, Publish, Request};
use tokio::time::{Instant, interval_at};

use super::End;
use super::session::Session;
use crate::service::Shared;

/// The connection is not read while its sends without a receipt come to this much.
const MAX_PENDING_SEND_BYTES: usize = 16 << 20;
const REASSURE_INTERVAL: Duration = Duration::from_secs(1);
/// Of a frame's allowance, this much is kept for the command that will carry the payload to a consumer.
const DELIVERY_HEAD_BYTES: usize = 4 << 10;
/// What it costs to hold a send, beyond its payload.
const SEND_OVERHEAD_BYTES: usize = 384;

/// What a connection has sent that has no receipt yet.
pub(super) struct Sends(Arc<Budget>);

impl Sends {
    pub fn new(shared: &Shared) -> Self {
        Self(shared.env.writes.share(MAX_PENDING_SEND_BYTES))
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
            let charge = self.sends.0.charge(payload.size_bytes() + SEND_OVERHEAD_BYTES);
            topic.send(&producer.client, Request::Send(Publish::new(send, payload, charge))).await;
            if self.sends.0.is_spent() {
                self.wait_for_room().await;
            }
        }
        Ok(())
    }

    /// The connection is not read meanwhile, so neither side is left to think that the other has gone silent.
    async fn wait_for_room(&mut self) {
        let sends = self.sends.0.clone();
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
