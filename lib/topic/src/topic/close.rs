//! The end of a topic's task: unloaded, deleted or lost.

use std::time::Duration;

use geminga_meta::{Range, Txn, trailing_number};
use geminga_model::LedgerId;
use geminga_node::CancellationToken;
use prost::Message;
use tokio::sync::mpsc;

use super::{Mail, Pending, Topic};
use crate::log::SegmentRecord;
use crate::{ClientState, Error, compaction, keys};

/// How long an unload waits for receipts, the ledger's close and the last save. The next owner recovers what is left.
const UNLOAD_PATIENCE: Duration = Duration::from_secs(3);
const MAX_SEGMENTS_PER_DELETE: usize = 1000;

pub(crate) enum Ending {
    Unload,
    /// With more for its last transaction, and what to tell of the outcome.
    Delete(Txn, Box<dyn FnOnce(Result<(), Error>) + Send>),
}

impl Topic {
    pub(super) async fn run(mut self: Box<Self>, revoked: CancellationToken) {
        let serving = async {
            self.serve_until(|topic| topic.ending.is_some()).await;
            if self.lost.is_none() {
                let wound_down = tokio::time::timeout(UNLOAD_PATIENCE, self.wind_down()).await;
                if wound_down.is_ok() && self.lost.is_none() && matches!(self.ending, Some(Ending::Unload)) {
                    self.close_trace().await;
                }
            }
        };
        revoked.run_until_cancelled(serving).await;
        self.tracer.stop(self.now);
        if let Some(cause) = &self.lost {
            tracing::info!("{} is given up: {cause}", self.name);
        }
        if self.lost.is_some() || revoked.is_cancelled() {
            self.meter.set_stored(None);
        }
        let ending = self.ending.replace(Ending::Unload);
        self.mailbox.close();
        let settle = async {
            if !matches!(ending, Some(Ending::Delete(..))) {
                self.dismiss_everyone().await;
            }
            self.log.abandon().await;
            self.tracer.book.abandon().await;
            self.saver.abandon().await;
            if let Some(Ending::Delete(with, reply)) = ending {
                let deleted = self.delete_records(with).await;
                self.meter.set_stored(deleted.is_ok().then_some(0));
                reply(deleted);
            }
        };
        // Once the epoch has moved, no commit that is still under way can succeed.
        revoked.run_until_cancelled(settle).await;
        self.dismiss_everyone().await;
    }

    /// Gives the receipts that are owed, closes the ledger, and saves everything.
    async fn wind_down(&mut self) {
        if matches!(self.ending, Some(Ending::Unload)) {
            self.tracer.seal(self.now);
        }
        self.serve_until(|topic| topic.pending.is_empty()).await;
        while !self.log.is_at_rest() && self.lost.is_none() {
            self.log.rest();
            self.serve_until(|topic| topic.log.is_quiet()).await;
        }
        self.saver.dedup |= self.saver.dedup_entries != Some(self.log.segments.end().entries);
        let in_use = self.subscriptions.values_mut().filter(|subscription| !subscription.consumers.is_empty());
        in_use.for_each(|subscription| subscription.cursor.touch());
        self.save_at(self.now.instant);
        self.serve_until(|topic| topic.saver.is_idle()).await;
    }

    async fn dismiss_everyone(&mut self) {
        // A send without a receipt is sent again to the next owner.
        for pending in std::mem::take(&mut self.pending) {
            if let Pending::Send { client, .. } = pending
                && client.state() == ClientState::Open
            {
                client.send_away_producer();
            }
        }
        self.saver.forget_waiting();
        self.dismiss_feeders(|_| true);
        self.dismiss_producers(&Error::Unloading);
        for name in self.subscriptions.keys().cloned().collect::<Vec<_>>() {
            self.dismiss_consumers(&name);
        }
        self.work.clear();
        refuse_mail(&mut self.mailbox, &Error::Unloading).await;
    }

    /// Deletes the ledgers with their segments, oldest first, and all else with the last of them.
    async fn delete_records(&mut self, with: Txn) -> Result<(), Error> {
        let mut segments = self.env.meta.scan(Range::prefix(self.keys.trace_segments())).await?;
        segments.extend(self.env.meta.scan(Range::prefix(self.keys.segments())).await?);
        let mut batches: Vec<_> = segments.rchunks(MAX_SEGMENTS_PER_DELETE).collect();
        loop {
            let mut txn = self.unshelve_all(self.guard.clone());
            for stored in batches.pop().unwrap_or_default() {
                let record: SegmentRecord = stored.decode()?;
                let ledger =
                    record.ledger.or(trailing_number(&stored.key)).ok_or_else(|| stored.corrupt("it has no id"))?;
                txn = geminga_ledger::delete(txn, LedgerId(ledger)).delete(&stored.key);
                if stored.key.starts_with(&self.keys.segments()) {
                    self.state.trimmed = record.end;
                } else if let Some(end) = record.end {
                    txn = txn.put(self.keys.trace_trimmed(), end.encode_to_vec());
                }
            }
            let rest = match batches.is_empty() {
                true => {
                    let compacted = compaction::deletion(&self.env.meta, &self.keys, &self.guard).await?;
                    compacted.delete_prefix(&self.keys.root).delete(keys::record(&self.name)).and(with.clone())
                }
                false => Txn::new().put(self.keys.state(), self.state.encode_to_vec()),
            };
            self.env.meta.commit(txn.and(rest)).await?.committed().ok_or(Error::Unloading)?;
            if batches.is_empty() {
                return Ok(());
            }
        }
    }
}

/// Closes a mailbox, and refuses what is in it. A call that is dropped tells its caller the same.
pub(super) async fn refuse_mail(mailbox: &mut mpsc::Receiver<Mail>, error: &Error) {
    mailbox.close();
    while let Some(mail) = mailbox.recv().await {
        if let Mail::From(client, request) = mail {
            request.refuse(&client, error.clone());
        }
    }
}
