//! What an operator may do to a topic. [`crate::TopicHandle`] calls these on the topic's task.

use std::collections::BTreeMap;

use geminga_admin::why::Why;
use geminga_meta::{Meta, Range, Txn, Version};
use geminga_model::TopicName;
use geminga_pulsar::proto::ServerError;
use geminga_trace::Kind;
use tokio::sync::oneshot;

use super::compact::COMPACTION_SUBSCRIPTION;
use super::subscribe::check_properties;
use super::{Ending, StateRecord, Topic};
use crate::keys::Keys;
use crate::log::View;
use crate::{Error, Index, MessageId, Position, TopicHandle};

impl TopicHandle {
    /// When each of these topics was made, if it exists, and the version of the record that says so. None is loaded.
    pub async fn creation_times(
        meta: &Meta,
        topics: &[TopicName],
    ) -> Result<Vec<Option<(u64, Version)>>, geminga_meta::Error> {
        let states: Vec<_> = topics.iter().map(|topic| Range::key(Keys::of(topic).state())).collect();
        let states = meta.read(states).await?.ranges;
        let times = states.iter().map(|found| {
            found.first().map(|it| it.decode::<StateRecord>().map(|state| (state.created_ms, it.version))).transpose()
        });
        times.collect()
    }
}

impl Topic {
    /// Gives `then` the index of the entry that a position names, or the end.
    pub(crate) fn find(
        &mut self,
        position: Position,
        then: impl FnOnce(&mut Self, Result<Index, Error>) + Send + 'static,
    ) {
        let position = match position {
            Position::At(id) => self.resolve(id).map(Position::At),
            Position::After(id) => self.resolve(id).map(Position::After),
            Position::PublishedAt(_) => Ok(position),
        };
        let position = match position {
            Ok(position) => position,
            Err(error) => return then(self, Err(error)),
        };
        let (segments, is_persistent) = (&self.log.segments, self.is_persistent());
        let index = match position {
            Position::At(id) => segments.index_from(id),
            Position::After(id) => segments.index_from(MessageId { entry: id.entry.saturating_add(1), ..id }),
            Position::PublishedAt(time_ms) if is_persistent => {
                let view = self.log.view();
                return self.spawn(async move { view.search(|tally| tally.published_ms >= time_ms).await }, then);
            }
            Position::PublishedAt(_) => segments.end().entries,
        };
        then(self, Ok(index));
    }

    pub(crate) fn view(&self) -> Result<View, Error> {
        self.require_storage().map(|()| self.log.view())
    }

    pub(super) fn require_storage(&self) -> Result<(), Error> {
        self.is_persistent()
            .then_some(())
            .ok_or_else(|| Error::not_allowed("a non-persistent topic stores no messages"))
    }

    pub(crate) fn why(&mut self, name: &str) -> Result<Why, Error> {
        self.subscription(name)?;
        let why = self.subscriptions[name].why(&self.log.segments, &self.due, &self.config, self.now.wall_ms);
        Ok(Why { topic: self.name.to_string(), ..why })
    }

    pub(crate) fn is_unused(&self) -> bool {
        let mut consumers = self.subscriptions.values().flat_map(|subscription| subscription.consumers.values());
        let is_empty = self.log.accepted().entries == self.log.segments.first();
        is_empty && self.producers.is_empty() && consumers.all(|consumer| consumer.takes_any_schema)
    }

    pub(crate) fn subscription_names(&self) -> Vec<String> {
        self.subscriptions.keys().map(ToString::to_string).collect()
    }

    pub(crate) fn add_subscription(
        &mut self,
        name: &str,
        index: Index,
        properties: BTreeMap<String, String>,
    ) -> Result<(), Error> {
        self.view()?;
        if self.subscriptions.get(name).is_some_and(|it| it.following.is_dormant) {
            self.delete_subscription(name);
        } else if self.subscriptions.contains_key(name) {
            return Err(Error::refused(ServerError::ConsumerBusy, "Subscription already exists for topic"));
        }
        self.create_subscription(name, index.max(self.log.segments.first()), true, properties)
    }

    pub(crate) fn drop_subscription(&mut self, name: &str, force: bool) -> Result<(), Error> {
        if name == COMPACTION_SUBSCRIPTION && self.log.segments.compacted.is_some() && self.subscription(name).is_err()
        {
            return self.undo_compaction();
        }
        if !self.subscription(name)?.consumers.is_empty() && !force {
            return Err(Error::refused(ServerError::ConsumerBusy, "Subscription has active connected consumers"));
        }
        self.spread_deletion(name);
        self.delete_subscription(name);
        Ok(())
    }

    pub(crate) fn move_subscription(&mut self, name: &str, index: Index, remaining: &[i64]) -> Result<(), Error> {
        self.reset_subscription(name, index, remaining).map(drop)
    }

    /// The index just above the first `count` entries of a subscription's backlog in the log.
    pub(crate) fn after_backlog(&mut self, name: &str, count: u64) -> Result<Index, Error> {
        let start = self.log.segments.start().entries;
        let cursor = &self.subscription(name)?.cursor;
        Ok(cursor.after_unacked(count.saturating_add(cursor.unacked_below(start))))
    }

    /// Acknowledges everything below `index`, and returns how many entries that was.
    pub(crate) fn skip_to(&mut self, name: &str, index: Index) -> Result<u64, Error> {
        let end = self.log.segments.end().entries;
        self.all_stirred = true;
        self.note_backlog(Kind::Skipped, name, index);
        let subscription = self.subscription(name)?;
        let before = subscription.cursor.backlog(end);
        subscription.ack(0..index.min(end));
        Ok(before - subscription.cursor.backlog(end))
    }

    /// Acknowledges everything below `index` for all, and lets the segments that hold it go in spite of retention.
    pub(crate) fn truncate(&mut self, index: Index) -> Result<(), Error> {
        self.view()?;
        self.upkeep.truncated = index;
        self.log.roll();
        self.log.rest();
        self.subscription_names().iter().try_for_each(|name| self.skip_to(name, index).map(drop))
    }

    pub(crate) fn is_closing_a_ledger(&self) -> bool {
        !self.log.is_quiet()
    }

    pub(crate) fn set_subscription_properties(
        &mut self,
        name: &str,
        properties: BTreeMap<String, String>,
    ) -> Result<(), Error> {
        check_properties(&properties)?;
        let subscription = self.subscription(name)?;
        subscription.properties = properties;
        subscription.cursor.touch();
        Ok(())
    }

    pub(crate) fn properties(&self) -> &BTreeMap<String, String> {
        &self.state.properties
    }

    pub(crate) fn set_properties(&mut self, properties: BTreeMap<String, String>) -> Result<(), Error> {
        check_properties(&properties)?;
        (self.state.properties, self.saver.state) = (properties, true);
        Ok(())
    }

    /// Takes no more messages, ever. `then` runs once those that were accepted are stored, and the decision is too.
    pub(crate) fn terminate(&mut self, then: impl FnOnce(&mut Self) + Send + 'static) {
        (self.state.terminated, self.saver.state) = (true, true);
        self.dismiss_producers(&Error::refused(ServerError::TopicTerminatedError, "Topic was already terminated"));
        self.after_receipts(None, |topic| {
            topic.all_stirred = true;
            topic.after_save(None, then);
        });
    }

    pub(crate) fn unload(&mut self) {
        self.ending.get_or_insert(Ending::Unload);
    }

    /// Messages that are accepted and not yet stored count too.
    pub(crate) fn delete_if_consumed(
        &mut self,
        force: bool,
        is_retained: bool,
        with: Txn,
        reply: oneshot::Sender<Result<(), Error>>,
    ) {
        let (start, end) = (self.log.segments.start().entries, self.log.accepted().entries);
        let mut holding = self.subscriptions.values().filter(|it| it.holds_backlog());
        let is_unconsumed = holding.any(|it| it.cursor.backlog(end) > it.cursor.unacked_below(start))
            || is_retained && self.subscriptions.values().all(|it| it.following.is_dormant) && end > start;
        if is_unconsumed && self.is_persistent() && self.ending.is_none() {
            _ = reply.send(Err(Error::refused(ServerError::ConsumerBusy, "Topic has unconsumed messages")));
        } else {
            self.delete(force, with, reply);
        }
    }

    pub(crate) fn delete(&mut self, force: bool, with: Txn, reply: oneshot::Sender<Result<(), Error>>) {
        if self.ending.is_some() {
            _ = reply.send(Err(Error::Unloading));
        } else if self.has_clients() && !force {
            let why = format!(
                "Topic has {} connected producers and {} consumers",
                self.producers.attached.len(),
                self.consumers.len()
            );
            _ = reply.send(Err(Error::refused(ServerError::ConsumerBusy, why)));
        } else if let Some((remote, count)) = self.most_unsent().filter(|_| !force) {
            let why = format!("Topic has {count} entries that have not been replicated to {remote}");
            _ = reply.send(Err(Error::refused(ServerError::ConsumerBusy, why)));
        } else {
            self.ending = Some(Ending::Delete(with, Box::new(|result| _ = reply.send(result))));
        }
    }
}
