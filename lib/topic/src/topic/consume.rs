//! What an attached consumer may ask for.

use std::sync::Arc;
use std::time::Duration;

use geminga_pulsar::proto::{
    CommandConsumerStatsResponse, CommandGetLastMessageIdResponse, CommandSeek, CommandUnsubscribe, MessageIdData,
    ServerError,
};
use geminga_trace::Kind;

use super::Topic;
use super::acking::Acking;
use crate::promise::{Owed, Promise};
use crate::request::answer_ack;
use crate::subscription::Subscription;
use crate::trace::Who;
use crate::{Client, Error, Index, MessageId, Position, Request};

/// How long a reader's cursor waits for the reader to come back after a seek.
const SEEK_LINGER: Duration = Duration::from_secs(60);

impl Topic {
    pub(super) fn serve_consumer(&mut self, name: Arc<str>, client: Arc<Client>, mut request: Request) {
        let resolved = self.resolve_request(&client, &mut request);
        if !self.consumers.contains_key(&client.key) {
            return request.refuse(&client, resolved.err().unwrap_or(Error::Unloading));
        }
        let (Some(subscription), segments) = (self.subscriptions.get_mut(&name), &self.log.segments) else { return };
        match request {
            Request::Flow { permits } => {
                if let Some(consumer) = subscription.consumers.get_mut(&client.key) {
                    consumer.permits = consumer.permits.saturating_add(permits.into());
                    consumer.flow_ms = self.now.wall_ms;
                }
            }
            Request::Ack(command) => {
                let (notes, consumer, now_ms) = (&mut self.tracer.notes, client.key, self.now.wall_ms);
                let result = Acking { subscription, segments, notes, consumer, now_ms }.apply(&command);
                let result = resolved.and(result);
                let request_id = command.request_id;
                subscription.count_acks(client.key, command.message_id.len() as u64, self.now);
                if !subscription.durable {
                    subscription.cursor.forget_changes();
                    answer_ack(&client, request_id, result);
                } else if let Some(request_id) = request_id {
                    let promise = Promise::new(&client, request_id, Owed::AckReceipt);
                    self.after_save(Some(&client), |_| promise.keep(result));
                } else {
                    let unsaved = subscription.cursor.unsaved();
                    self.save_cursor(unsaved);
                }
            }
            Request::Redeliver(command) => {
                let indexes = command.message_ids.iter().filter_map(|id| segments.index_of(id.into()));
                let only = (!command.message_ids.is_empty()).then(|| indexes.collect::<Vec<_>>());
                if let Some(consumer) = subscription.consumers.get(&client.key).filter(|_| self.tracer.notes.is_on) {
                    let (who, runs) = (Who::Consumer(consumer, &name), subscription.to_redeliver(client.key, &only));
                    self.tracer.notes.runs(Kind::RedeliveryRequested, who, runs, segments, self.now.wall_ms);
                }
                subscription.redeliver(client.key, only, command.consumer_epoch, self.now);
            }
            Request::LastMessageId { request_id } => {
                let mark = segments.id_before(subscription.cursor.floor());
                client.outbox.send(CommandGetLastMessageIdResponse {
                    request_id,
                    last_message_id: self.id_for(&client, self.last_message_id_for(&name, &client)),
                    consumer_mark_delete_position: Some(self.id_for(&client, mark.into())),
                });
            }
            Request::ConsumerStats { request_id } => self.answer_consumer_stats(&name, &client, request_id),
            Request::Seek(command) => self.seek(name.clone(), client, *command),
            Request::Unsubscribe(command) => self.unsubscribe(&name, client, command),
            request => request.refuse(&client, Error::not_allowed("a consumer cannot ask for that")),
        }
        self.stirred.insert(name);
    }

    /// The last entry, with the last index of its batch; (-1, -1) if there is none.
    pub(crate) fn last_message_id(&self) -> MessageIdData {
        let (segments, partition) = (&self.log.segments, Some(self.partition().map_or(-1, |index| index as i32)));
        match segments
            .end()
            .entries
            .checked_sub(1)
            .filter(|&last| last >= segments.start().entries)
            .and_then(|last| segments.id_of(last))
            .filter(|_| self.is_persistent())
        {
            Some(id) => {
                MessageIdData { partition, batch_index: Some(segments.end().batch_size as i32 - 1), ..id.into() }
            }
            None => MessageIdData { partition, batch_index: Some(-1), ..MessageId::EARLIEST.into() },
        }
    }

    fn answer_consumer_stats(&mut self, name: &str, client: &Client, request_id: u64) {
        let Some(subscription) = self.subscriptions.get_mut(name) else { return };
        let Some(place) = subscription.consumers.keys().position(|&key| key == client.key) else { return };
        let mut stats = subscription.stats(&self.log.segments, &self.config, self.now);
        let consumer = stats.consumers.swap_remove(place);
        client.outbox.send(CommandConsumerStatsResponse {
            request_id,
            msg_rate_out: Some(consumer.msg_rate_out),
            msg_throughput_out: Some(consumer.msg_throughput_out),
            msg_rate_redeliver: Some(consumer.msg_rate_redeliver),
            consumer_name: Some(consumer.consumer_name),
            available_permits: Some(consumer.available_permits.max(0) as u64),
            unacked_messages: Some(consumer.unacked_messages),
            blocked_consumer_on_unacked_msgs: Some(consumer.blocked_consumer_on_unacked_msgs),
            address: Some(consumer.address),
            connected_since: Some(consumer.connected_since),
            r#type: Some(stats.kind),
            msg_rate_expired: Some(stats.msg_rate_expired),
            msg_backlog: Some(stats.msg_backlog),
            message_ack_rate: Some(consumer.message_ack_rate),
            ..Default::default()
        });
    }

    fn seek(&mut self, name: Arc<str>, client: Arc<Client>, command: CommandSeek) {
        let CommandSeek { request_id, message_id, message_publish_time, .. } = command;
        let (position, remaining) = match (message_id, message_publish_time) {
            (Some(id), _) => match self.resolve((&id).into()) {
                Ok(own) => (Position::At(own), id.ack_set),
                Err(error) => return client.answer(request_id, Err(error)),
            },
            (None, Some(time_ms)) => (Position::PublishedAt(time_ms), Vec::new()),
            (None, None) => {
                return client.answer(request_id, Err(Error::not_allowed("a seek needs a message id or a time")));
            }
        };
        let promise = Promise::new(&client, request_id, Owed::Success);
        self.find(position, move |topic, found| {
            // The bits are about one entry, and not about whichever follows it if that has been trimmed.
            let is_there = matches!(position, Position::At(id) if topic.log.segments.index_of(id).is_some());
            let remaining = if is_there { &remaining[..] } else { &[] };
            match found.and_then(|index| topic.reset_subscription(&name, index, remaining)) {
                Ok(true) => topic.after_save(Some(&client), |_| promise.keep(Ok(()))),
                Ok(false) => promise.keep(Ok(())),
                Err(error) => promise.keep(Err(Error::refused(
                    ServerError::UnknownError,
                    format!("Error when resetting subscription: {error}"),
                ))),
            }
        });
    }

    /// Sends the consumers away, so that none of their acks can follow, and moves the cursor. Returns whether it is durable.
    pub(super) fn reset_subscription(&mut self, name: &str, index: Index, remaining: &[i64]) -> Result<bool, Error> {
        let linger_until = self.now.instant + SEEK_LINGER;
        self.subscription(name)?.linger_until = Some(linger_until);
        self.dismiss_consumers(name);
        let (start, end) = (self.log.segments.first(), self.log.segments.end().entries);
        let floor = if self.is_persistent() { index.clamp(start, end) } else { end };
        self.note_move(name, floor);
        let subscription = self.subscription(name)?;
        subscription.reset(floor);
        if !remaining.is_empty() && floor == index {
            subscription.ack_entry(index, remaining)?;
        }
        let is_durable = subscription.durable;
        self.stamp(name, true);
        Ok(is_durable)
    }

    fn unsubscribe(&mut self, name: &str, client: Arc<Client>, command: CommandUnsubscribe) {
        let request_id = command.request_id;
        if !command.force() && self.subscriptions.get(name).is_some_and(|it| it.consumers.len() > 1) {
            let why = "Unconnected or shared consumer attempting to unsubscribe";
            return client.answer(request_id, Err(Error::refused(ServerError::MetadataError, why)));
        }
        self.remove_consumer(&client);
        self.spread_deletion(name);
        self.delete_subscription(name);
        let promise = Promise::new(&client, request_id, Owed::Success);
        self.after_save(Some(&client), |_| promise.keep(Ok(())));
    }

    pub(crate) fn subscription(&mut self, name: &str) -> Result<&mut Subscription, Error> {
        let missing = || {
            Error::refused(
                ServerError::SubscriptionNotFound,
                format!("Subscription {name} not found for topic {}", self.name),
            )
        };
        self.subscriptions.get_mut(name).ok_or_else(missing)
    }
}
