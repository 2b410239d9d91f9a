//! From a SEND to its receipt.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};
use std::time::Duration;

use geminga_pulsar::proto::{CommandSendError, CommandSendReceipt, ServerError};
use tokio::time::Instant;

use super::visit::later;
use super::{Callback, MAX_WAITING_ANSWERS, Topic};
use crate::cadence::MIN_QUIET_TIME;
use crate::dedup::Sequence;
use crate::entry::{Tally, work};
use crate::request::Message;
use crate::trace::Who;
use crate::{Charge, Client, Entry, Error, MessageId, Publish};

/// A producer's clock counts, for seeking by time, as at most this far ahead of the broker's.
const MAX_CLOCK_LEAD_MS: u64 = 60_000;
/// A topic that has confirmed nothing for this long is stalled, and gets no more of the memory that others need.
const STALLED_AFTER: Duration = Duration::from_secs(5);
const MIN_SHED_BYTES: u64 = 256 << 10;

/// An answer that waits for every entry accepted before it.
pub(super) enum Pending {
    Send {
        client: Arc<Client>,
        sequence_id: u64,
        highest_sequence_id: u64,
        fate: Fate,
        _charge: Charge,
    },
    /// An entry of a parcel, which has one answer for all.
    Replica {
        client: Arc<Client>,
        fate: Fate,
    },
    Then(Callback),
}

pub(super) enum Fate {
    /// It is an entry of the log, and waits for that too.
    Appended {
        producer: Arc<str>,
        sequence: Sequence,
        due_ms: u64,
        accepted_at: Instant,
    },
    Duplicate,
    Refused(Error),
}

impl Topic {
    pub(super) fn publish(&mut self, client: Arc<Client>, publish: Publish) {
        let Publish { sequence_id, highest_sequence_id, message, charge } = publish;
        let Some(producer) = self.producers.attached.get_mut(&client.key).filter(|_| self.ending.is_none()) else {
            return;
        };
        if let Ok(message) = &message {
            producer.accepted.record(message.batch_size.max(1).into(), message.payload.len() as u64, self.now.instant);
        }
        let producer = producer.name.clone();
        if self.is_short_of_memory() {
            self.remove_producer(&client);
            return client.send_away_producer();
        }
        let message =
            message.and_then(|message| if self.dedup.is_some() { message.sign(&producer) } else { Ok(message) });
        let fate = match message.and_then(|message| self.check_policies(message)) {
            Ok(message) if self.dedup.as_mut().is_none_or(|dedup| dedup.admit(&producer, message.sequence)) => {
                self.allow_wait(&client, &charge);
                self.append(producer, message, (0, 0))
            }
            Ok(_) => Fate::Duplicate,
            Err(error) => Fate::Refused(error),
        };
        // A client may send a refused message again. Nothing that follows it may be stored first, if that would reorder
        // them, or make it look like a duplicate (M7).
        let blocks = |error: &Error| self.dedup.is_some() || error.code() == ServerError::ChecksumError;
        let to_dismiss = matches!(&fate, Fate::Refused(error) if blocks(error)).then(|| client.clone());
        self.pending.push_back(Pending::Send { client, sequence_id, highest_sequence_id, fate, _charge: charge });
        if let Some(client) = to_dismiss {
            self.unseat_producer(&client);
            self.after_receipts(None, move |_| client.send_away_producer());
        }
    }

    /// Only the first send after a quiet time may wait for those of other topics.
    fn allow_wait(&mut self, client: &Client, charge: &Charge) {
        let quiet = self.now.instant - self.upkeep.written_at;
        let patience = if self.pending.is_empty() && quiet >= MIN_QUIET_TIME {
            client.outbox.cadence.lock().patience(quiet, charge.is_alone(), self.now.instant)
        } else {
            Duration::ZERO
        };
        self.log.allow_wait(patience.min(self.config.max_linger));
    }

    /// Whether more sends would only take memory that other topics need.
    pub(super) fn is_short_of_memory(&self) -> bool {
        self.env.writes.is_half_spent() && (self.is_stalled() || self.log.is_blocked())
    }

    fn is_stalled(&self) -> bool {
        self.log.oldest_unconfirmed().is_some_and(|oldest| self.now.wall_ms >= later(oldest.stored_ms, STALLED_AFTER))
    }

    /// Gives the topic up if it is stalled with much of the memory that others lack. Its producers still have their sends.
    pub(super) fn shed_if_stalled(&mut self) {
        let held_bytes = self.log.accepted().bytes - self.log.segments.end().bytes;
        if self.env.writes.is_spent() && self.is_stalled() && held_bytes >= MIN_SHED_BYTES {
            self.lost = Some(Error::Unavailable(format!(
                "it is stalled with {held_bytes} bytes of sends, and memory is short"
            )));
        }
    }

    fn check_policies(&self, message: Message) -> Result<Message, Error> {
        if let Some(limit) =
            self.config.max_message_bytes.filter(|&limit| message.payload.len() as u64 > limit && !message.is_chunk)
        {
            return Err(Error::not_allowed(format!("Exceed maximum message size: this topic takes {limit} bytes")));
        }
        let delay_ms = u128::from(message.due_ms.saturating_sub(message.published_ms));
        if let Some(limit) = self.config.max_delivery_delay.filter(|limit| delay_ms > limit.as_millis()) {
            return Err(Error::not_allowed(format!(
                "Exceeds max allowed delivery delay of {} milliseconds",
                limit.as_millis()
            )));
        }
        if self.config.encryption_required && !message.encrypted {
            return Err(Error::refused(ServerError::MetadataError, "Messages must be encrypted"));
        }
        Ok(message)
    }

    /// The origin is 0 for what is produced here.
    pub(super) fn append(&mut self, producer: Arc<str>, message: Message, (origin, ordinal): (u64, u64)) -> Fate {
        let Message { payload, sequence, published_ms, due_ms, batch_size, .. } = message;
        let before = self.log.accepted();
        let stored_ms = before.stored_ms.max(self.now.wall_ms);
        let tally = Tally {
            kind: 0,
            entries: before.entries + 1,
            messages: before.messages + u64::from(batch_size.max(1)),
            bytes: before.bytes + payload.len() as u64,
            delayed: before.delayed + u64::from(due_ms > stored_ms),
            stored_ms,
            published_ms: before.published_ms.max(published_ms.min(stored_ms + MAX_CLOCK_LEAD_MS)),
            batch_size,
            origin,
            ordinal,
            replicas: before.replicas + u64::from(origin != 0),
        };
        self.log.append(Entry { tally, payload });
        Fate::Appended { producer, sequence, due_ms, accepted_at: self.now.instant }
    }

    /// Runs `then` once everything that has been accepted is stored and answered. `client` is who waits for it.
    pub(super) fn after_receipts(&mut self, client: Option<&Client>, then: impl FnOnce(&mut Self) + Send + 'static) {
        match client {
            _ if self.pending.is_empty() => then(self),
            Some(client) if self.pending.len() - self.log.unconfirmed_count() >= MAX_WAITING_ANSWERS => {
                client.outbox.close()
            }
            _ => self.pending.push_back(Pending::Then(Box::new(then))),
        }
    }

    /// Drives the log, and gives every answer that is due.
    pub(super) fn poll_log(&mut self, cx: &mut Context<'_>) {
        let before = *self.log.segments.end();
        self.note_fresh_backlog();
        self.answer_pending();
        while self.lost.is_none()
            && let Poll::Ready(result) = self.log.poll(cx, &self.config, self.now.wall_ms)
        {
            self.lost = result.err();
            self.tracer.notes.follow(self.log.writer(), &self.env.ledgers);
            self.answer_pending();
        }
        if self.log.unconfirmed_count() > 0 {
            self.wake_at(self.now.instant + STALLED_AFTER);
        }
        let end = *self.log.segments.end();
        if end.entries > before.entries {
            let (messages, bytes) = (end.messages - before.messages, end.bytes - before.bytes);
            self.stored.record(messages, bytes, self.now.instant);
            self.meter.count_in(messages, bytes);
            self.recent.flush(&self.env.traffic.latency);
            self.credit_dispatch([messages, bytes]);
            self.work_done.fetch_add(work(end.entries - before.entries, bytes), Ordering::Relaxed);
            self.env.traffic.messages_in.inc_by(messages);
            self.env.traffic.bytes_in.inc_by(bytes);
            self.saver.unsnapshotted_bytes += bytes;
            self.geo.stir();
            (self.all_stirred, self.upkeep.written_at) = (true, self.now.instant);
        }
        if self.log.has_closed {
            self.keep_up_offload();
        }
        if std::mem::take(&mut self.log.has_closed) || end.delayed > before.delayed || self.is_snapshot_due() {
            self.save_soon();
        }
    }

    fn answer_pending(&mut self) {
        while let Some(next) = self.pending.front() {
            let confirmed = match next {
                Pending::Send { fate: Fate::Appended { .. }, .. } | Pending::Replica { .. } => {
                    match self.log.pop_confirmed() {
                        None => return,
                        confirmed => confirmed,
                    }
                }
                _ => None,
            };
            match self.pending.pop_front() {
                Some(Pending::Send { client, sequence_id, highest_sequence_id, fate, .. }) => {
                    let producer_id = client.id;
                    match self.conclude(&client, fate, confirmed) {
                        Ok(id) => {
                            let (message_id, highest_sequence_id) = (Some(id.into()), Some(highest_sequence_id));
                            client.outbox.send(CommandSendReceipt {
                                producer_id,
                                sequence_id,
                                message_id,
                                highest_sequence_id,
                            });
                        }
                        Err(error) => {
                            let (error, message) = (error.code().into(), error.to_string());
                            client.outbox.send(CommandSendError { producer_id, sequence_id, error, message });
                        }
                    }
                }
                Some(Pending::Replica { client, fate }) => _ = self.conclude(&client, fate, confirmed),
                Some(Pending::Then(then)) => then(self),
                None => {}
            }
        }
    }

    /// What a send is told. Only an entry that the log has confirmed gets an id.
    fn conclude(
        &mut self,
        client: &Client,
        fate: Fate,
        confirmed: Option<(MessageId, Entry)>,
    ) -> Result<MessageId, Error> {
        match (fate, confirmed) {
            (Fate::Appended { producer, sequence, due_ms, accepted_at }, Some((id, entry))) => {
                self.count_write(&entry, accepted_at);
                let took = || self.now.instant - accepted_at;
                self.tracer.notes.stored(Who::Producer(client, &producer), id, took, self.now.wall_ms);
                self.geo.stored(&entry);
                if let Some(dedup) = self.dedup.as_mut().filter(|_| entry.tally.origin == 0) {
                    dedup.stored(&producer, sequence, entry.tally.stored_ms);
                }
                if due_ms > entry.tally.stored_ms && self.is_persistent() {
                    self.saver.due_blocks.insert(self.due.insert(entry.index()..entry.index() + 1, due_ms));
                }
                self.tail.push(entry);
                Ok(id)
            }
            (Fate::Appended { .. }, None) => unreachable!("an appended send is answered with its entry"),
            (Fate::Duplicate, _) => {
                self.env.traffic.duplicates.inc();
                Ok(MessageId::EARLIEST)
            }
            (Fate::Refused(error), _) => Err(error),
        }
    }
}
