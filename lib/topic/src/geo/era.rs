//! Message ids that rise for a consumer, whichever region it comes from.
//!
//! A client drops every message whose id is not above its last cumulative ack. So on a linked topic, each attachment of
//! such a consumer gets an era, which is taken from the clock, and its messages have the ids `era:index`. Eras are above all
//! segment ids and below 2^53, and like those end in a cluster's number.

use geminga_model::ClusterNumber;

use super::Geo;
use crate::log::Segments;
use crate::{Error, MessageId};

const FIRST: u64 = 1 << 52;
const LIMIT: u64 = 1 << 53;
/// The beginning of 2020.
const START_MS: u64 = 1_577_836_800_000;
const TICK_MS: u64 = 10;
/// An era from another region that is further ahead than this is not followed.
const MAX_LEAD_MS: u64 = 2 * 3600 * 1000;

pub(crate) fn at(time_ms: u64) -> u64 {
    (FIRST + time_ms.saturating_sub(START_MS) / TICK_MS * ClusterNumber::COUNT).min(LIMIT - ClusterNumber::COUNT)
}

pub(super) fn number_of(id: u64) -> u64 {
    id % ClusterNumber::COUNT
}

impl Geo {
    /// An era above every one that the topic has used or heard of. It must be saved before a client sees it.
    pub fn next_era(&mut self, now_ms: u64) -> u64 {
        let above = self.record.era - number_of(self.record.era) + ClusterNumber::COUNT;
        self.record.era = above.max(at(now_ms)) + number_of(self.record.origin);
        self.record.era
    }

    pub fn hear_era(&mut self, era: u64, now_ms: u64) {
        if era < at(now_ms + MAX_LEAD_MS) {
            self.record.era = self.record.era.max(era);
        }
    }

    /// The id that the topic itself has for what a client names. One from another region names nothing here.
    pub fn resolve(&self, id: MessageId, segments: &Segments) -> Result<MessageId, Error> {
        let (ledger, own) = (id.segment as u64, self.record.origin);
        let is_foreign = if own == 0 || ledger >= LIMIT {
            false
        } else if ledger < FIRST {
            self.record.foreign_numbers.contains(&number_of(ledger))
        } else if number_of(ledger) == number_of(own) && (own..=self.record.era).contains(&ledger) {
            return Ok(match u64::try_from(id.entry) {
                Ok(index) if index >= segments.end().entries => MessageId::LATEST,
                index => index.ok().and_then(|index| segments.id_of(index)).unwrap_or(MessageId::EARLIEST),
            });
        } else {
            true
        };
        if is_foreign && segments.index_of(id).is_none() {
            return Err(Error::not_allowed(format!(
                "the message id {id} is from another region, and names nothing in this one: start from a time instead"
            )));
        }
        Ok(id)
    }
}

/// What a consumer of this era calls an entry.
pub(crate) fn alias(era: u64, index: u64) -> MessageId {
    MessageId { segment: era as i64, entry: index as i64 }
}
