//! Why a subscription is not moving, from what dispatch looks at.

use geminga_admin::stats::timestamp;
use geminga_admin::why::{Holder, Hole, Reason, Why};

use super::{Consumer, Subscription};
use crate::client::shown_name;
use crate::due::DueSet;
use crate::log::Segments;
use crate::{Index, TopicConfig};

const MOVING_WITHIN_MS: u64 = 10_000;
/// A reason names this many of the consumers that it is about.
const MAX_NAMED: usize = 5;

impl Subscription {
    pub fn why(&self, segments: &Segments, due: &DueSet, config: &TopicConfig, now_ms: u64) -> Why {
        let (start, end) = (segments.start().entries, segments.end().entries);
        let backlog = self.retained_backlog(segments);
        let first = self.cursor.next_unacked(start);
        let first_hole = segments.id_of(first).map(|id| {
            let (state, holder) = self.whereabouts(first, due);
            let holder =
                holder.map(|it| Holder { consumer: shown_name(&it.name), address: it.client.address().into() });
            Hole { message_id: id.to_string(), state: state.into(), holder }
        });
        let reasons = match backlog {
            0 => vec![("caught_up", "It has no backlog.".into())],
            _ => self.obstacles(end, config),
        };
        Why {
            topic: String::new(),
            subscription: self.name.to_string(),
            backlog,
            is_moving: backlog == 0 || now_ms.saturating_sub(self.acked_ms) < MOVING_WITHIN_MS,
            reasons: reasons.into_iter().map(|(code, text)| Reason { code: code.into(), text }).collect(),
            first_hole,
        }
    }

    fn whereabouts(&self, index: Index, due: &DueSet) -> (&'static str, Option<&Consumer>) {
        let holder = match self.is_shared() {
            true => self.outstanding.get(&index).map(|outstanding| outstanding.consumer),
            false => self.current.filter(|_| index < self.read),
        };
        if let Some(holder) = holder {
            ("delivered", self.consumers.get(&holder))
        } else if let Some(consumer) = self.consumers.values().find(|consumer| consumer.queue.contains(index)) {
            ("queued", Some(consumer))
        } else if self.keys.is_parked(index) {
            ("waiting_for_key", None)
        } else if index < self.read && !self.replay.contains(index) && due.run_from(index).is_some() {
            ("delayed", None)
        } else {
            ("undelivered", None)
        }
    }

    fn obstacles(&self, end: Index, config: &TopicConfig) -> Vec<(&'static str, String)> {
        if self.consumers.is_empty() {
            let text = format!("No consumer is connected; it was last in use at {}.", timestamp(self.active_ms));
            return vec![("no_consumers", text)];
        }
        let has_unrouted = self.cursor.next_unacked(self.read) < end || !self.replay.is_empty();
        let served = || self.consumers.iter().filter(|&(&key, _)| self.is_shared() || self.current == Some(key));
        let is_owed = |consumer: &Consumer| has_unrouted || !consumer.queue.is_empty();
        let owed =
            |stuck: fn(&Consumer) -> bool| names(served().map(|(_, it)| it).filter(|it| is_owed(it) && stuck(it)));
        let draining = names(served().filter(|&(&key, _)| self.keys.draining(key).next().is_some()).map(|(_, it)| it));
        let is_holding =
            |it: &&Consumer| if self.is_shared() { it.unacked > 0 } else { self.cursor.floor() < self.read };
        let some = |count: u64| Some(count).filter(|&count| count > 0);
        let found = [
            ("read_failing", self.fetch_failure.as_ref().map(|cause| format!("Its backlog cannot be read: {cause}."))),
            ("paused", self.pause(config).map(|cause| format!("Dispatch is paused by {cause}."))),
            (
                "consumer_blocked",
                owed(|it| it.blocked).map(|who| format!("At the limit of unacknowledged messages: {who}.")),
            ),
            (
                "no_permits",
                owed(|it| it.permits <= 0).map(|who| {
                    format!("Not asking for messages, as when the application does not receive them: {who}.")
                }),
            ),
            (
                "connection_behind",
                owed(|it| it.client.outbox.is_behind()).map(|who| format!("Not reading what has been sent: {who}.")),
            ),
            (
                "throttled",
                (self.pass.is_waiting() && (has_unrouted || self.queued > 0))
                    .then(|| "A dispatch rate holds deliveries back.".into()),
            ),
            (
                "key_draining",
                draining.map(|who| format!("Keys that have a new consumer wait for acks from their last one: {who}.")),
            ),
            (
                "key_unowned",
                some(self.keys.ownerless_entries())
                    .map(|count| format!("{count} entries have keys that are in no consumer's hash ranges.")),
            ),
            (
                "awaiting_acks",
                names(served().map(|(_, it)| it).filter(is_holding))
                    .map(|who| format!("Messages have been delivered, and are not acknowledged: {who}.")),
            ),
            ("delayed", some(self.delays.len()).map(|count| format!("{count} entries are not due yet."))),
        ];
        let mut found: Vec<_> = found.into_iter().filter_map(|(code, text)| Some((code, text?))).collect();
        if found.is_empty() {
            found.push(("dispatching", "Nothing holds it: its backlog is being read and sent.".into()));
        }
        found
    }
}

/// None if there are none.
fn names<'a>(mut consumers: impl Iterator<Item = &'a Consumer>) -> Option<String> {
    let mut names: Vec<_> = consumers
        .by_ref()
        .take(MAX_NAMED)
        .map(|it| format!("{} at {}", shown_name(&it.name), it.client.address()))
        .collect();
    names.extend(Some(consumers.count()).filter(|&more| more > 0).map(|more| format!("and {more} more")));
    Some(names.join(", ")).filter(|names| !names.is_empty())
}
