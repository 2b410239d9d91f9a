//! Ordering the files of old segments, taking them into the segments' records, and deleting the ledgers.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use geminga_admin::stats::{Progress, TopicStats};
use geminga_meta::{KeyValue, Range, Txn, numbered_key, trailing_number};
use geminga_model::SegmentId;
use prost::Message;

use super::Topic;
use super::visit::later;
use crate::log::{Segment, Stage};
use crate::offload::{self, NO_STORE, OTHER_STORE, Offloaded, Order, Shelf, Status};
use crate::{Error, Index, MessageId};

const MAX_OPEN_ORDERS: usize = 4;
const MAX_FREED_PER_SAVE: usize = 128;
/// The orders are looked at this soon after a change, and then less and less often.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(5);
/// A ledger outlives the adoption of its files by this much whatever the lag, for reads that had begun.
const MIN_LAG: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Offloader {
    /// The metastore may have orders of this topic.
    has_orders: bool,
    /// A look at the orders, its save or the pause after it is under way.
    is_looking: bool,
    /// What a compactor has said of an order that is still open, and when.
    failure: Option<(String, u64)>,
}

impl Offloader {
    pub fn new(has_orders: bool) -> Self {
        Self { has_orders, ..Self::default() }
    }
}

impl Topic {
    /// Has every segment offloaded that ends at or below `index`. If that includes the open one, it is closed.
    pub(crate) fn offload(&mut self, index: Index) -> Result<(), Error> {
        self.require_storage()?;
        if let Some(obstacle) = self.offload_obstacle() {
            return Err(Error::not_allowed(obstacle));
        }
        let segments = &self.log.segments;
        let below = segments.holding(index).map_or(index.min(segments.end().entries), |it| it.start.entries);
        (self.state.offload_below, self.saver.state) = (self.state.offload_below.max(Some(below)), true);
        self.keep_up_offload();
        Ok(())
    }

    pub(crate) fn offload_status(&self) -> Status {
        let segments = &self.log.segments;
        let is_asked = self.state.offload_below.is_some() || segments.iter().any(|it| it.shelf.is_some());
        let failure = self.offloader.failure.as_ref().map(|(error, _)| error.as_str());
        let (progress, error) = match (self.unoffloaded().next(), self.offload_obstacle().or(failure)) {
            (Some(_), Some(error)) => (Progress::Error, error),
            (Some(_), None) => (Progress::Running, ""),
            (None, _) => (if is_asked { Progress::Success } else { Progress::NotRun }, ""),
        };
        let first = segments.iter().find(|it| it.shelf.is_none() && it.entries() > 0);
        let first = first.map(|it| it.id_at(it.start.entries));
        let after_last = segments.last().map(|it| it.id_at(it.end.entries));
        let first_unoffloaded = first.or(after_last).filter(|_| is_asked).unwrap_or(MessageId::EARLIEST);
        Status { progress, error: error.to_owned(), first_unoffloaded }
    }

    pub(super) fn add_offload_stats(&self, stats: &mut TopicStats) {
        for segment in self.log.segments.iter() {
            let Some(shelf) = &segment.shelf else { continue };
            stats.offloaded_storage_size += segment.bytes();
            stats.last_offload_ledger_id = segment.id.0;
            stats.last_offload_success_time_stamp = stats.last_offload_success_time_stamp.max(shelf.record.at_ms);
        }
        stats.last_offload_failure_time_stamp = self.offloader.failure.as_ref().map_or(0, |(_, at_ms)| *at_ms);
    }

    /// Whether the topic waits for a compactor, and so must stay loaded.
    pub(super) fn is_offloading(&self) -> bool {
        self.offloader.has_orders || self.to_order().next().is_some()
    }

    /// When time alone next makes a segment due, or ends a ledger's lag.
    pub(super) fn offload_at_ms(&self) -> Option<u64> {
        let age = self.config.offload.after.filter(|_| self.may_offload());
        let times = self.log.segments.iter().filter_map(|segment| match &segment.shelf {
            Some(shelf) => self.free_at_ms(shelf),
            None => age.filter(|_| segment.entries() > 0).map(|age| later(segment.end.stored_ms, age)),
        });
        times.min()
    }

    pub(super) fn keep_up_offload(&mut self) {
        if !self.is_persistent() || self.ending.is_some() {
            return;
        }
        self.free_ledgers();
        if !self.offloader.is_looking && self.is_offloading() {
            self.offloader.is_looking = true;
            self.look_at_orders(FIRST_PAUSE);
        }
    }

    fn may_offload(&self) -> bool {
        self.offload_obstacle().is_none() && !self.config.offload.is_paused
    }

    fn offload_obstacle(&self) -> Option<&'static str> {
        match self.env.archive.get() {
            None => Some(NO_STORE),
            Some(_) => self.config.offload.is_elsewhere.then_some(OTHER_STORE),
        }
    }

    /// The segments that should have files, and have none.
    fn unoffloaded(&self) -> impl Iterator<Item = &Segment> {
        let (policy, end_bytes, now_ms) = (self.config.offload, self.log.segments.end().bytes, self.now.wall_ms);
        let below = self.state.offload_below.unwrap_or(0);
        self.log.segments.iter().filter(move |segment| {
            let is_surplus = policy.beyond_bytes.is_some_and(|bytes| end_bytes - segment.start.bytes > bytes);
            let is_old = policy.after.is_some_and(|age| later(segment.end.stored_ms, age) <= now_ms);
            let is_due = segment.start.entries < below || (segment.stage != Stage::Open && (is_surplus || is_old));
            is_due && segment.shelf.is_none() && segment.entries() > 0
        })
    }

    fn to_order(&self) -> impl Iterator<Item = &Segment> {
        self.unoffloaded().take(if self.may_offload() && self.is_persistent() { MAX_OPEN_ORDERS } else { 0 })
    }

    /// One look follows another, and never overlaps its save: so each sees all that the last one did.
    fn look_at_orders(&mut self, pause: Duration) {
        if self.ending.is_some() || !self.is_offloading() {
            self.offloader.is_looking = false;
            return;
        }
        let head = self.log.writer().map(|writer| writer.id());
        if self.to_order().any(|segment| Some(segment.ledger) == head) {
            self.log.roll();
            self.log.rest();
        }
        let (meta, orders) = (self.env.meta.clone(), Range::prefix(offload::orders_prefix(&self.name)));
        let archive = self.env.archive.get().filter(|_| self.may_offload()).cloned();
        let read = async move {
            tokio::time::sleep(pause).await;
            if let Some(archive) = archive {
                archive.check().await?;
            }
            Ok(meta.scan(orders).await.ok())
        };
        self.spawn(read, move |topic, stored| {
            let longer = (pause * 2).min(MAX_PAUSE);
            let stored = stored.map_err(|why: String| topic.offloader.failure = Some((why, topic.now.wall_ms)));
            let Some(stored) = stored.ok().flatten().filter(|_| topic.ending.is_none()) else {
                return topic.look_at_orders(longer);
            };
            let txn = topic.settle_orders(&stored);
            if txn.ops.is_empty() {
                return topic.look_at_orders(longer);
            }
            topic.save_too(txn);
            topic.after_save(None, |topic| topic.look_at_orders(FIRST_PAUSE));
        });
    }

    /// Takes the files of the orders that are filled, withdraws those that are no longer wanted, and places more.
    fn settle_orders(&mut self, stored: &[KeyValue]) -> Txn {
        let (mut txn, mut open) = (Txn::new(), BTreeSet::new());
        self.offloader.failure = None;
        for stored in stored {
            let is_for = |segment: &Segment, order: &Order| {
                (Some(segment.id.0), segment.ledger.0) == (trailing_number(&stored.key), order.ledger)
            };
            let wanted = stored.decode::<Order>().ok().and_then(|order| {
                let id = self.unoffloaded().find(|segment| is_for(segment, &order))?.id;
                Some((id, order)).filter(|_| self.may_offload())
            });
            txn = match wanted {
                Some((id, order)) if order.is_filled() => {
                    open.insert(id);
                    txn.if_version(&stored.key, stored.version).delete(&stored.key).and(self.adopt(id, order))
                }
                Some((id, order)) => {
                    open.insert(id);
                    if !order.error.is_empty() {
                        self.offloader.failure.get_or_insert((order.error, order.failed_ms));
                    }
                    txn
                }
                None => txn.delete(&stored.key).put(offload::changed_key(&self.name), ""),
            };
        }
        for segment in self.to_order().filter(|it| it.stage != Stage::Open && !open.contains(&it.id)) {
            let (ledger, first_index, entries) = (segment.ledger.0, segment.start.entries, segment.entries());
            let order = Order { ledger, first_index, entries, ..Order::default() };
            txn = txn.put(offload::order_key(&self.name, segment.id), order.encode_to_vec());
        }
        self.offloader.has_orders = !open.is_empty() || !txn.ops.is_empty();
        txn
    }

    /// Readers go by the files only once the record durably names them.
    fn adopt(&mut self, id: SegmentId, order: Order) -> Txn {
        let offloaded = Offloaded { files: order.files, at_ms: self.now.wall_ms, is_freed: false };
        let Some(mut record) = self.log.segments.iter().find(|it| it.id == id).map(Segment::record) else {
            return Txn::new();
        };
        record.offloaded = Some(offloaded.clone());
        self.after_save(None, move |topic| {
            let (archive, is_fallback) = (topic.env.archive.get().cloned(), topic.config.offload.prefers_bookies);
            let shelf = Shelf { record: offloaded, topic: topic.name.clone(), archive, is_fallback };
            if let Some(segment) = topic.log.segments.iter_mut().find(|it| it.id == id) {
                segment.shelf = Some(Arc::new(shelf));
            }
            topic.spawn(tokio::time::sleep(MIN_LAG + FIRST_PAUSE), |topic, ()| topic.keep_up_offload());
        });
        let key = numbered_key(&self.keys.segments(), id.0);
        Txn::new().put(key, record.encode_to_vec()).put(offload::changed_key(&self.name), "")
    }

    fn free_at_ms(&self, shelf: &Shelf) -> Option<u64> {
        let lag = self.config.offload.lag.filter(|_| !shelf.record.is_freed && self.may_offload())?;
        Some(later(shelf.record.at_ms, lag.max(MIN_LAG)))
    }

    /// Deletes the ledgers whose lag is over, unless a compaction may be reading them. The others follow the policy.
    fn free_ledgers(&mut self) {
        let is_over = |shelf: &Shelf| self.free_at_ms(shelf).is_some_and(|at_ms| at_ms <= self.now.wall_ms);
        let spent = self.log.segments.iter().filter(|it| it.shelf.as_deref().is_some_and(is_over));
        let most = if self.is_compacting() { 0 } else { MAX_FREED_PER_SAVE };
        let spent: BTreeSet<_> = spent.take(most).map(|segment| segment.id).collect();
        let (mut txn, prefers_bookies) = (Txn::new(), self.config.offload.prefers_bookies);
        for segment in self.log.segments.iter_mut() {
            let Some(shelf) = segment.shelf.as_mut().filter(|shelf| !shelf.record.is_freed) else { continue };
            if spent.contains(&segment.id) {
                Arc::make_mut(shelf).record.is_freed = true;
                let key = numbered_key(&self.keys.segments(), segment.id.0);
                txn = geminga_ledger::delete(txn, segment.ledger).put(key, segment.record().encode_to_vec());
            } else if shelf.is_fallback != prefers_bookies {
                Arc::make_mut(shelf).is_fallback = prefers_bookies;
            }
        }
        if !spent.is_empty() {
            self.save_too(txn);
            self.after_save(None, Self::keep_up_offload);
        }
    }

    /// What the trimming of a segment must include.
    pub(super) fn unshelve(&self, txn: Txn, segment: &Segment) -> Txn {
        if segment.shelf.is_none() && !self.offloader.has_orders {
            return txn;
        }
        txn.delete(offload::order_key(&self.name, segment.id)).put(offload::changed_key(&self.name), "")
    }

    /// The same for the deletion of the topic.
    pub(super) fn unshelve_all(&self, txn: Txn) -> Txn {
        let is_involved = self.offloader.has_orders || self.log.segments.iter().any(|it| it.shelf.is_some());
        if !is_involved {
            return txn;
        }
        txn.delete_prefix(offload::orders_prefix(&self.name)).put(offload::changed_key(&self.name), "")
    }
}
