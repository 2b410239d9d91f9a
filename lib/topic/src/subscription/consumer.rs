//! One consumer of a subscription: its permits, and sending to it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use geminga_pulsar::proto::{CommandSubscribe, KeySharedMode, KeyValue, ServerError, schema};

use super::Source;
use crate::env::Now;
use crate::range_set::RangeSet;
use crate::rate::Rate;
use crate::{Client, ClientState, Error, Index};

pub(crate) struct Consumer {
    pub client: Arc<Client>,
    pub name: String,
    /// Lower is served first.
    pub priority: i32,
    pub metadata: BTreeMap<String, String>,
    /// The key hashes that it has asked for; empty if the broker chooses.
    pub hash_ranges: Vec<RangeInclusive<u16>>,
    pub out_of_order: bool,
    pub takes_any_schema: bool,
    /// If it reads compacted: the horizon when it attached.
    pub compacted_below: Option<Index>,
    /// The ledger id of all its messages, if those are numbered for it alone.
    pub era: Option<u64>,
    /// May fall below zero, since an entry is never split.
    pub permits: i64,
    pub epoch: Option<u64>,
    /// Counted on Shared and Key_Shared subscriptions only.
    pub unacked: u64,
    /// It has reached its limit of unacknowledged messages, and not come back to half of it.
    pub blocked: bool,
    /// Entries that only this consumer may have, and that it cannot take yet.
    pub queue: RangeSet,
    pub told_end_of_topic: bool,
    pub out: Rate,
    pub acks: Rate,
    pub redelivered: Rate,
    pub connected_ms: u64,
    pub consumed_ms: u64,
    pub acked_ms: u64,
    pub flow_ms: u64,
}

impl Consumer {
    pub fn new(client: Arc<Client>, command: &CommandSubscribe, now: Now) -> Result<Self, Error> {
        let keys = command.key_shared_meta.as_ref();
        let hash_ranges = match keys.filter(|keys| keys.key_shared_mode() == KeySharedMode::Sticky) {
            Some(keys) => hash_ranges(keys.hash_ranges.iter().map(|range| (range.start, range.end)))?,
            None => Vec::new(),
        };
        Ok(Self {
            client,
            name: command.consumer_name().to_owned(),
            priority: command.priority_level(),
            metadata: to_map(&command.metadata),
            hash_ranges,
            out_of_order: keys.is_some_and(|keys| keys.allow_out_of_order_delivery()),
            takes_any_schema: command.schema.as_ref().is_some_and(|it| it.r#type() == schema::Type::AutoConsume),
            compacted_below: None,
            era: None,
            permits: 0,
            epoch: command.consumer_epoch,
            unacked: 0,
            blocked: false,
            queue: RangeSet::default(),
            told_end_of_topic: false,
            out: Rate::new(now.instant),
            acks: Rate::new(now.instant),
            redelivered: Rate::new(now.instant),
            connected_ms: now.wall_ms,
            consumed_ms: 0,
            acked_ms: 0,
            flow_ms: 0,
        })
    }

    /// Whether an entry may be sent now.
    pub fn can_take(&self, source: &Source<'_>) -> bool {
        if !self.is_willing() {
            return false;
        }
        let has_room = self.client.outbox.has_room(source.waker);
        source.awaits_connection.set(source.awaits_connection.get() || !has_room);
        has_room
    }

    pub fn is_willing(&self) -> bool {
        self.permits > 0 && !self.blocked && self.client.state() == ClientState::Open
    }

    pub fn covers(&self, hash: u16) -> bool {
        let next = self.hash_ranges.partition_point(|range| *range.end() < hash);
        self.hash_ranges.get(next).is_some_and(|range| range.contains(&hash))
    }
}

pub(crate) fn to_map(pairs: &[KeyValue]) -> BTreeMap<String, String> {
    pairs.iter().map(|pair| (pair.key.clone(), pair.value.clone())).collect()
}

/// Whether any two of these ranges, sorted by their start, overlap.
pub(super) fn overlap(sorted: &[RangeInclusive<u16>]) -> bool {
    sorted.windows(2).any(|pair| pair[0].end() >= pair[1].start())
}

fn hash_ranges(bounds: impl Iterator<Item = (i32, i32)>) -> Result<Vec<RangeInclusive<u16>>, Error> {
    let refuse = |why: String| Error::refused(ServerError::ConsumerAssignError, why);
    let mut ranges = bounds
        .map(|(start, end)| match (u16::try_from(start), u16::try_from(end)) {
            (Ok(start), Ok(end)) if start <= end => Ok(start..=end),
            _ => Err(refuse(format!("the hash range [{start}, {end}] is not within [0, 65535], or is reversed"))),
        })
        .collect::<Result<Vec<_>, _>>()?;
    ranges.sort_by_key(|range| *range.start());
    if ranges.is_empty() || overlap(&ranges) {
        return Err(refuse("a sticky consumer needs one or more hash ranges that do not overlap".into()));
    }
    Ok(ranges)
}
