//! Between the ids that clients of a linked topic use, and the topic's own.

use std::sync::Arc;

use geminga_pulsar::proto::MessageIdData;

use super::Topic;
use crate::{Client, Error, MessageId, Request};

/// Less than any failover takes.
const MAX_SKEW_MS: u64 = 1000;

impl Topic {
    pub(crate) fn resolve(&self, id: MessageId) -> Result<MessageId, Error> {
        self.geo.resolve(id, &self.log.segments)
    }

    /// Puts the topic's own ids into a consumer's request. An error is for the request's sender: ids of another
    /// region have been taken out.
    pub(in crate::topic) fn resolve_request(
        &mut self,
        client: &Arc<Client>,
        request: &mut Request,
    ) -> Result<(), Error> {
        let ids = match request {
            _ if !self.geo.is_linked() => return Ok(()),
            Request::Ack(command) => &mut command.message_id,
            Request::Redeliver(command) => &mut command.message_ids,
            _ => return Ok(()),
        };
        let (mut outcome, mut highest) = (Ok(()), 0);
        for id in ids {
            let own = self.resolve((&*id).into()).unwrap_or_else(|error| {
                (outcome, highest) = (Err(error), highest.max(id.ledger_id));
                MessageId::LATEST
            });
            (id.ledger_id, id.entry_id) = (own.segment as u64, own.entry as u64);
        }
        if self.era_of(client).is_some_and(|era| era < highest) {
            self.geo.hear_era(highest, self.now.wall_ms);
            self.renumber(client);
        }
        outcome
    }

    /// The id by which a consumer knows an entry, or the place before the first.
    pub(in crate::topic) fn id_for(&self, client: &Client, id: MessageIdData) -> MessageIdData {
        match self.era_of(client).zip(self.log.segments.index_of((&id).into())) {
            Some((era, index)) => MessageIdData { ledger_id: era, entry_id: index, ..id },
            None => id,
        }
    }

    /// An era from a clock that is ahead may be one that a consumer here has acknowledged, and that is above its own.
    pub(super) fn hear_era(&mut self, era: u64, clock_ms: u64) {
        self.geo.hear_era(era, self.now.wall_ms);
        if clock_ms > self.now.wall_ms + MAX_SKEW_MS {
            let consumers = self.subscriptions.values().flat_map(|it| it.consumers.values());
            let silent = consumers.filter(|it| it.acked_ms == 0 && it.era.is_some_and(|own| own < era));
            silent.map(|it| it.client.clone()).collect::<Vec<_>>().iter().for_each(|client| self.renumber(client));
        }
    }

    fn era_of(&self, client: &Client) -> Option<u64> {
        self.subscriptions.get(self.consumers.get(&client.key)?)?.consumers.get(&client.key)?.era
    }

    /// Has a consumer that may be dropping its messages attach again, for higher ids.
    fn renumber(&mut self, client: &Client) {
        if client.state() == crate::ClientState::Open {
            let address = &client.outbox.peer().address;
            tracing::error!(
                "{}: another region's clock is ahead, so the consumer at {address} starts again",
                self.name
            );
            self.env.traffic.renumbered.inc();
            client.send_away_consumer();
            self.remove_consumer(client);
        }
    }
}
