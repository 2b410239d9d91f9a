//! How the rest of a process talks to a topic's task.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use geminga_admin::stats::{CompactionStatus, InternalStats, TopicStats};
use geminga_admin::why::Why;
use geminga_meta::Txn;
use geminga_node::CancellationToken;
use geminga_pulsar::proto::MessageIdData;
use tokio::sync::{mpsc, oneshot, watch};

use crate::log::View;
use crate::topic::{Mail, Topic};
use crate::{Client, Entry, Error, Index, MessageId, Meter, Request, TopicConfig, Visit};

const CLOSE_CHECK_INTERVAL: std::time::Duration = std::time::Duration::from_millis(10);

type Reply<T> = oneshot::Sender<Result<T, Error>>;
type Properties = BTreeMap<String, String>;

/// A place in a topic.
#[derive(Clone, Copy, Debug)]
pub enum Position {
    /// The first entry whose id is not below this.
    At(MessageId),
    /// The first entry whose id is above this.
    After(MessageId),
    /// The first entry that was published at or after this time, in milliseconds since 1970.
    PublishedAt(u64),
}

/// Once the topic's task has ended, everything here fails with [`Error::Unloading`].
#[derive(Clone)]
pub struct TopicHandle {
    mailbox: mpsc::Sender<Mail>,
    loaded: watch::Receiver<Option<Result<(), Error>>>,
    work: Arc<AtomicU64>,
    meter: Arc<Meter>,
    /// Cancelled by an unload, so that a load that keeps failing gives up.
    pub(crate) unwanted: CancellationToken,
}

impl TopicHandle {
    pub(crate) fn new(
        mailbox: mpsc::Sender<Mail>,
        loaded: watch::Receiver<Option<Result<(), Error>>>,
        work: Arc<AtomicU64>,
    ) -> Self {
        Self { mailbox, loaded, work, meter: Arc::default(), unwanted: CancellationToken::new() }
    }

    /// Waits until the topic serves. Until then, requests only queue.
    pub async fn loaded(&self) -> Result<(), Error> {
        let mut loaded = self.loaded.clone();
        loaded.wait_for(Option::is_some).await.ok().and_then(|result| result.clone()).unwrap_or(Err(Error::Unloading))
    }

    /// Whether the topic has stopped taking requests.
    pub fn is_closed(&self) -> bool {
        self.mailbox.is_closed()
    }

    /// Waits until the topic's task has ended.
    pub async fn ended(&self) {
        let mut loaded = self.loaded.clone();
        while loaded.changed().await.is_ok() {}
    }

    /// Passes on a client's request. Any answer goes to the client's outbox.
    pub async fn send(&self, client: &Arc<Client>, request: Request) {
        if let Err(mpsc::error::SendError(Mail::From(_, request))) =
            self.mailbox.send(Mail::From(client.clone(), request)).await
        {
            request.refuse(client, Error::Unloading);
        }
    }

    pub async fn configure(&self, config: Arc<TopicConfig>) {
        _ = self.mailbox.send(Mail::Call(Box::new(|topic| topic.configure(config)))).await;
    }

    /// Saves everything, sends the clients away, and waits for the task to end.
    pub async fn unload(&self) {
        self.unwanted.cancel();
        _ = self.mailbox.send(Mail::Call(Box::new(Topic::unload))).await;
        self.ended().await;
    }

    /// Has the topic do its upkeep now. Only for a topic whose last owner's clients have had time to come back.
    pub async fn visit(&self) -> Result<Visit, Error> {
        self.call(|topic, reply| topic.visit(false, reply)).await
    }

    /// As [`Self::visit`], for a topic that is not to be deleted for inactivity.
    pub async fn visit_sparing(&self) -> Result<Visit, Error> {
        self.call(|topic, reply| topic.visit(true, reply)).await
    }

    /// The work that the topic has done since this was last asked: entries in and out, and more for large ones.
    pub fn take_work(&self) -> u64 {
        self.work.swap(0, Ordering::Relaxed)
    }

    /// It can still be read once the topic's task has ended.
    pub fn meter(&self) -> &Arc<Meter> {
        &self.meter
    }

    /// Without `force`, a topic that has clients is kept.
    pub async fn delete(&self, force: bool) -> Result<(), Error> {
        self.delete_with(force, Txn::new()).await
    }

    /// The same, with more for the transaction that ends the topic. If that fails, so does this, as `Unloading`.
    pub async fn delete_with(&self, force: bool, with: Txn) -> Result<(), Error> {
        self.call(move |topic, reply| topic.delete(force, with, reply)).await
    }

    /// The same, but a topic with unconsumed messages is kept. If `is_retained`, those without a subscription count.
    pub async fn delete_if_consumed(&self, force: bool, is_retained: bool, with: Txn) -> Result<(), Error> {
        self.call(move |topic, reply| topic.delete_if_consumed(force, is_retained, with, reply)).await
    }

    /// Empties every backlog, and trims whatever the retention policy says. A ledger with sends in flight is kept.
    pub async fn truncate(&self) -> Result<(), Error> {
        self.change(Position::At(MessageId::LATEST), Topic::truncate).await?;
        while self.ask(|topic| Ok(topic.is_closing_a_ledger())).await? {
            tokio::time::sleep(CLOSE_CHECK_INTERVAL).await;
        }
        self.trim().await
    }

    /// Drops the segments that nothing needs, without waiting for the next upkeep.
    pub async fn trim(&self) -> Result<(), Error> {
        self.saved().await
    }

    /// The size of the entries from a position on.
    pub async fn bytes_from(&self, position: Position) -> Result<u64, Error> {
        let (view, index) = self.locate(position).await?;
        Ok(view.segments.end().bytes - view.tally_before(index).await?.bytes)
    }

    /// The entry that has `skip` others between it and the start, or the end; or the last one that way.
    pub async fn nth(&self, skip: u64, from_end: bool) -> Result<Option<(MessageId, Entry)>, Error> {
        let view = self.ask(|topic| topic.view()).await?;
        let (first, last) = (view.segments.start().entries, view.segments.end().entries.saturating_sub(1));
        let index = if from_end { last.saturating_sub(skip).max(first) } else { first.saturating_add(skip).min(last) };
        read_one((view, index)).await
    }

    /// Makes the topic take no more messages, and returns the id of its last.
    pub async fn terminate(&self) -> Result<MessageIdData, Error> {
        self.call(|topic, reply| topic.terminate(|topic| _ = reply.send(Ok(topic.last_message_id())))).await
    }

    /// Starts a compaction. Fails with the code `ConsumerBusy` if one is under way.
    pub async fn compact(&self) -> Result<(), Error> {
        self.ask(Topic::compact).await
    }

    /// Of the last compaction since the topic was loaded.
    pub async fn compaction_status(&self) -> Result<CompactionStatus, Error> {
        self.ask(|topic| topic.view().map(|_| topic.compaction_status())).await
    }

    /// Has the segments that lie wholly before a position offloaded. Returns once that wish is durable.
    pub async fn offload(&self, before: Position) -> Result<(), Error> {
        self.change(before, Topic::offload).await
    }

    pub async fn offload_status(&self) -> Result<crate::offload::Status, Error> {
        self.ask(|topic| Ok(topic.offload_status())).await
    }

    /// Whether the topic has no messages, no producers, and no consumers but those that take any schema.
    pub async fn is_unused(&self) -> Result<bool, Error> {
        self.ask(|topic| Ok(topic.is_unused())).await
    }

    pub async fn last_message_id(&self) -> Result<MessageIdData, Error> {
        self.ask(|topic| topic.view().map(|_| topic.last_message_id())).await
    }

    /// With `precise`, backlog sizes are exact and have the time of their oldest message, for two reads a subscription.
    pub async fn stats(&self, precise: bool) -> Result<TopicStats, Error> {
        let ((mut stats, floors), view) = self.ask(|topic| Ok((topic.stats(), topic.view()))).await?;
        let Some(view) = view.ok().filter(|_| precise) else { return Ok(stats) };
        for (subscription, floor) in stats.subscriptions.values_mut().zip(floors) {
            subscription.backlog_size = view.segments.end().bytes - view.tally_before(floor).await?.bytes;
            subscription.earliest_msg_publish_time_in_backlog =
                view.entry(floor.max(view.segments.start().entries)).await?.map_or(0, |entry| entry.tally.published_ms);
        }
        let durable = || stats.subscriptions.values().filter(|subscription| subscription.is_durable);
        stats.backlog_size = durable().map(|subscription| subscription.backlog_size).max().unwrap_or(0);
        let times = durable().map(|subscription| subscription.earliest_msg_publish_time_in_backlog);
        stats.earliest_msg_publish_time_in_backlogs = times.filter(|&time| time > 0).min().unwrap_or(0);
        Ok(stats)
    }

    pub async fn figures(&self) -> Result<crate::figures::Figures, Error> {
        self.ask(|topic| Ok(topic.figures())).await
    }

    pub async fn internal_stats(&self) -> Result<InternalStats, Error> {
        self.ask(|topic| Ok(topic.internal_stats())).await
    }

    pub async fn properties(&self) -> Result<Properties, Error> {
        self.ask(|topic| Ok(topic.properties().clone())).await
    }

    pub async fn edit_properties(&self, edit: impl FnOnce(&mut Properties) + Send + 'static) -> Result<(), Error> {
        self.change(Position::At(MessageId::LATEST), |topic, _| {
            let mut properties = topic.properties().clone();
            edit(&mut properties);
            topic.set_properties(properties)
        })
        .await
    }

    /// The entry at a position, if there is one, and its id.
    pub async fn entry(&self, position: Position) -> Result<Option<(MessageId, Entry)>, Error> {
        read_one(self.locate(position).await?).await
    }

    async fn locate(&self, position: Position) -> Result<(View, Index), Error> {
        let found = |topic: &mut Topic, index: Result<Index, Error>| Ok((topic.view()?, index?));
        self.call(move |topic, reply| topic.find(position, move |topic, index| _ = reply.send(found(topic, index))))
            .await
    }

    /// The entry of a subscription's backlog that has `skip` others before it.
    pub async fn peek(&self, subscription: String, skip: u64) -> Result<Option<(MessageId, Entry)>, Error> {
        let found = self.ask(move |topic| {
            let index = topic.after_backlog(&subscription, skip.saturating_add(1))? - 1;
            Ok((topic.view()?, index))
        });
        read_one(found.await?).await
    }

    /// The entries from a position on that were stored at or after `since_ms`: about `max_bytes` of them, from one segment.
    pub async fn read(
        &self,
        from: Position,
        since_ms: u64,
        max_bytes: usize,
    ) -> Result<Vec<(MessageId, Entry)>, Error> {
        let (view, index) = self.locate(from).await?;
        let mut entries = view.entries(index, max_bytes).await?;
        if entries.first().is_some_and(|(_, first)| first.stored_ms() < since_ms) {
            entries = view.entries(view.search(|tally| tally.stored_ms >= since_ms).await?, max_bytes).await?;
        }
        Ok(entries)
    }

    /// What keeps a subscription from moving.
    pub async fn why(&self, subscription: String) -> Result<Why, Error> {
        self.ask(move |topic| topic.why(&subscription)).await
    }

    pub async fn subscriptions(&self) -> Result<Vec<String>, Error> {
        self.ask(|topic| Ok(topic.subscription_names())).await
    }

    /// Fails with the code `ConsumerBusy` if it exists.
    pub async fn create_subscription(
        &self,
        name: String,
        start: Position,
        properties: Properties,
    ) -> Result<(), Error> {
        self.change(start, move |topic, index| topic.add_subscription(&name, index, properties)).await
    }

    /// Without `force`, fails with the code `ConsumerBusy` if it has consumers.
    pub async fn delete_subscription(&self, name: String, force: bool) -> Result<(), Error> {
        self.change(Position::At(MessageId::LATEST), move |topic, _| topic.drop_subscription(&name, force)).await
    }

    /// Has a subscription's progress follow it to other regions, or no longer.
    pub async fn set_replicated(&self, name: String, is_replicated: bool) -> Result<(), Error> {
        self.change(Position::At(MessageId::LATEST), move |topic, _| topic.set_replicated(&name, is_replicated)).await
    }

    /// The topic's own id for one that a consumer of a linked topic was given.
    pub async fn resolve(&self, id: MessageId) -> Result<MessageId, Error> {
        self.ask(move |topic| topic.resolve(id)).await
    }

    /// Returns once all that has changed so far is durable.
    pub(crate) async fn saved(&self) -> Result<(), Error> {
        self.change(Position::At(MessageId::LATEST), |_, _| Ok(())).await
    }

    pub async fn set_subscription_properties(&self, name: String, properties: Properties) -> Result<(), Error> {
        self.change(Position::At(MessageId::LATEST), move |topic, _| {
            topic.set_subscription_properties(&name, properties)
        })
        .await
    }

    /// Moves a subscription in either direction. Its consumers connect again.
    pub async fn reset_subscription(&self, name: String, next: Position) -> Result<(), Error> {
        self.reset_into_batch(name, next, Vec::new()).await
    }

    /// The same, to a batch of which only the messages in the bit set `remaining` are to be delivered.
    pub async fn reset_into_batch(&self, name: String, next: Position, remaining: Vec<i64>) -> Result<(), Error> {
        self.change(next, move |topic, index| topic.move_subscription(&name, index, &remaining)).await
    }

    /// Acknowledges everything before a position, and returns how many entries that was.
    pub async fn skip_to(&self, subscription: String, next: Position) -> Result<u64, Error> {
        self.change(next, move |topic, index| topic.skip_to(&subscription, index)).await
    }

    /// Acknowledges the first `count` entries of a subscription's backlog.
    pub async fn skip(&self, subscription: String, count: u64) -> Result<u64, Error> {
        self.change(Position::At(MessageId::LATEST), move |topic, _| {
            let index = topic.after_backlog(&subscription, count)?;
            topic.skip_to(&subscription, index)
        })
        .await
    }

    async fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Topic, Reply<T>) + Send + 'static,
    ) -> Result<T, Error> {
        self.loaded().await?;
        let (reply, answer) = oneshot::channel();
        self.mailbox.send(Mail::Call(Box::new(|topic| call(topic, reply)))).await.map_err(|_| Error::Unloading)?;
        answer.await.unwrap_or(Err(Error::Unloading))
    }

    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        ask: impl FnOnce(&mut Topic) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.call(|topic, reply| _ = reply.send(ask(topic))).await
    }

    /// Finds a position, makes a change with it, and answers once that is durable.
    async fn change<T: Send + 'static>(
        &self,
        position: Position,
        change: impl FnOnce(&mut Topic, Index) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.call(move |topic, reply| {
            topic.find(position, |topic, index| match index.and_then(|index| change(topic, index)) {
                Ok(result) => topic.after_save(None, |_| _ = reply.send(Ok(result))),
                Err(error) => _ = reply.send(Err(error)),
            });
        })
        .await
    }
}

async fn read_one((view, index): (View, Index)) -> Result<Option<(MessageId, Entry)>, Error> {
    let index = index.max(view.segments.start().entries);
    Ok(view.segments.id_of(index).zip(view.entry(index).await?))
}
