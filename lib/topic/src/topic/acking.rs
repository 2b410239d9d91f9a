//! Applies a consumer's ACK, and notes what it has changed.

use geminga_pulsar::proto::command_ack::AckType;
use geminga_pulsar::proto::{CommandAck, MessageIdData};
use geminga_trace::Kind;

use crate::client::ClientKey;
use crate::log::Segments;
use crate::subscription::Subscription;
use crate::trace::{Notes, Who};
use crate::{Error, Index, MessageId};

pub(super) struct Acking<'a> {
    pub subscription: &'a mut Subscription,
    pub segments: &'a Segments,
    pub notes: &'a mut Notes,
    pub consumer: ClientKey,
    pub now_ms: u64,
}

impl Acking<'_> {
    /// Ids that this topic has not handed out, or has trimmed, acknowledge nothing (M5).
    pub fn apply(&mut self, command: &CommandAck) -> Result<(), Error> {
        if command.txnid_least_bits.is_some() || command.txnid_most_bits.is_some() {
            return Err(Error::no_transactions());
        }
        match (command.ack_type(), &command.message_id[..]) {
            (AckType::Individual, ids) => ids.iter().map(|id| self.one(id)).fold(Ok(()), Result::and),
            (AckType::Cumulative, [id]) if !self.subscription.is_shared() => {
                let before = self.segments.index_of(id.into()).or_else(|| self.segments.index_after(id.into()));
                let before = before.ok_or_else(|| never_sent(id))?;
                let runs = self.subscription.cursor.unacked_runs(0..before);
                let who = who(self.subscription, self.consumer);
                self.notes.runs(Kind::Acknowledged, who, runs, self.segments, self.now_ms);
                self.subscription.ack(0..before);
                self.one(id)
            }
            (AckType::Cumulative, _) => Ok(()),
        }
    }

    fn one(&mut self, id: &MessageIdData) -> Result<(), Error> {
        let Some(index) = self.segments.index_of(id.into()) else {
            return self.segments.index_after(id.into()).map(drop).ok_or_else(|| never_sent(id));
        };
        if !self.notes.is_on {
            return self.subscription.ack_entry(index, &id.ack_set);
        }
        let before = self.unacked(index);
        self.subscription.ack_entry(index, &id.ack_set)?;
        let left = self.unacked(index);
        if left < before {
            let kind = if left == 0 { Kind::Acknowledged } else { Kind::PartlyAcknowledged };
            self.notes.one(kind, who(self.subscription, self.consumer), id.into(), left, self.now_ms);
        }
        Ok(())
    }

    /// How many messages of an entry are not acknowledged; the most that there is if none is.
    fn unacked(&self, index: Index) -> u64 {
        match self.subscription.cursor.remaining(index) {
            Some(words) => words.iter().map(|word| u64::from(word.count_ones())).sum(),
            None if self.subscription.cursor.is_acked(index) => 0,
            None => u64::MAX,
        }
    }
}

fn who(subscription: &Subscription, consumer: ClientKey) -> Who<'_> {
    let consumer = subscription.consumers.get(&consumer);
    consumer.map_or(Who::Subscription(subscription), |consumer| Who::Consumer(consumer, &subscription.name))
}

fn never_sent(id: &MessageIdData) -> Error {
    Error::not_allowed(format!("the topic has no message {}", MessageId::from(id)))
}
