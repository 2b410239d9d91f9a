//! Writes the files of one segment, and names them in its order and in its table with one commit.

use std::collections::VecDeque;
use std::sync::Arc;

use geminga_lake::table::{DataFile, day_of};
use geminga_meta::{KeyValue, Txn};
use geminga_migrate::closed_key;
use geminga_model::{LedgerId, SegmentId, TopicName};
use geminga_offload::{Draft, EntryWriter, Stored, Table, segment_of};
use geminga_stream::now_ms;
use geminga_topic::offload::{File, Order, changed_key, order_at};
use prost::Message;
use uuid::Uuid;

use crate::Error;
use crate::error::blocking;
use crate::service::Shared;

const READ_BYTES: usize = 4 << 20;
const MAX_ERROR_CHARS: usize = 500;

struct Job<'a> {
    shared: &'a Shared,
    topic: TopicName,
    table: Table,
    segment: SegmentId,
    order: Order,
    /// Of every file that may have been put.
    begun: Vec<String>,
}

pub(super) async fn run(shared: Arc<Shared>, key: String) -> Result<(), Error> {
    let Some(stored) = shared.meta.get(&key).await? else { return Ok(()) };
    let (topic, segment) = order_at(&key).ok_or_else(|| stored.corrupt("it names no segment"))?;
    let order: Order = stored.decode()?;
    if order.is_filled() {
        return Ok(());
    } else if shared.meta.get(&closed_key(topic.namespace())).await?.is_some() {
        // The topic has left, and its order goes with what it has left behind.
        return Err(Error::Superseded);
    }
    let mut job = Job { shared: &shared, table: Table::of(&topic), topic, segment, order, begun: Vec::new() };
    let Err(cause) = job.fill(&stored).await else { return Ok(()) };
    job.give_up(&stored, &cause).await.and(Err(cause))
}

impl Job<'_> {
    async fn fill(&mut self, stored: &KeyValue) -> Result<(), Error> {
        self.shared.check_store().await?;
        let (meta, id) = (&self.shared.meta, self.table.id);
        let (files, listed): (Vec<_>, Vec<_>) = self.write().await?.into_iter().unzip();
        let order = Order { files, error: String::new(), ..self.order.clone() };
        let txn = Txn::new().if_version(&stored.key, stored.version).put(&stored.key, order.encode_to_vec());
        // While there is an order the segment's record names no file, so these are of one that was withdrawn.
        let earlier = self.table.listed(meta).await?.into_iter().filter(|name| segment_of(name) == Some(self.segment));
        let txn =
            earlier.map(|name| id.remove(&name)).chain(listed.iter().map(|file| id.add(file))).fold(txn, Txn::and);
        meta.commit(txn).await?.committed().map(drop).ok_or(Error::Superseded)
    }

    /// The files are removed only if the order is as it was, since a commit that failed may have been applied.
    async fn give_up(&self, stored: &KeyValue, cause: &Error) -> Result<(), Error> {
        let error = cause.to_string().chars().take(MAX_ERROR_CHARS).collect();
        let order = Order { error, failed_ms: now_ms(), ..self.order.clone() };
        let txn = Txn::new().if_version(&stored.key, stored.version).put(&stored.key, order.encode_to_vec());
        let txn = self.begun.iter().map(|name| self.table.id.remove(name)).fold(txn, Txn::and);
        if self.shared.meta.commit(txn).await?.committed().is_none() {
            _ = self.shared.meta.commit(Txn::new().put(changed_key(&self.topic), "")).await?;
            return Err(Error::Superseded);
        }
        Ok(())
    }

    /// A file ends where the day of storing does, or at its size.
    async fn write(&mut self) -> Result<Vec<(File, DataFile)>, Error> {
        let is_open = Txn::new().if_absent(closed_key(self.topic.namespace()));
        let (columns, attempt) =
            (self.table.columns(&self.shared.meta, &is_open).await?, Uuid::new_v4().as_u64_pair().1);
        let (mut files, mut open, mut waiting, mut next) = (Vec::new(), None, VecDeque::new(), 0);
        let max_bytes = self.shared.config.file_bytes as usize;
        while next < self.order.entries || !waiting.is_empty() {
            if waiting.is_empty() {
                waiting = self.read(next).await?;
                next += waiting.len() as u64;
            }
            let mut writer = match open.take() {
                Some(writer) => writer,
                None => EntryWriter::new(&self.table, self.segment, &columns, day_of(waiting[0].stored_ms))?,
            };
            let is_last = next == self.order.entries;
            let convert = move || {
                while let Some(entry) = waiting.pop_front_if(|it| day_of(it.stored_ms) == writer.day()) {
                    writer.push(&entry)?;
                    if writer.bytes() >= max_bytes {
                        return Ok((waiting, None, Some(writer.finish()?)));
                    }
                }
                let goes_on = waiting.is_empty() && !is_last;
                Ok(if goes_on { (waiting, Some(writer), None) } else { (waiting, None, Some(writer.finish()?)) })
            };
            let draft;
            (waiting, open, draft) = blocking(convert).await?;
            if let Some(draft) = draft {
                files.push(self.store(draft, attempt).await?);
            }
        }
        Ok(files)
    }

    async fn read(&self, first: u64) -> Result<VecDeque<Stored>, Error> {
        let Order { ledger, first_index, entries, .. } = self.order;
        let failed = |cause: &dyn std::fmt::Display| Error::Failed(format!("ledger {ledger} cannot be read: {cause}"));
        let read = self.shared.ledgers.read(LedgerId(ledger), first, entries - 1, READ_BYTES).await;
        let read = Some(read.map_err(|it| failed(&it))?).filter(|it| !it.is_empty());
        let read = read.ok_or_else(|| failed(&"it ends before its segment does"))?;
        (first..).zip(read).map(|(entry, bytes)| Ok(Stored::parse(first_index, entry, bytes)?)).collect()
    }

    async fn store(&mut self, draft: Draft, attempt: u64) -> Result<(File, DataFile), Error> {
        let (Shared { objects, cluster, metrics, .. }, id) = (self.shared, self.table.id);
        let name = self.table.file_name(self.segment, draft.first_entry, attempt);
        self.begun.push(name.clone());
        let stored = draft.store(objects, &id.object(cluster.id, &name), name).await?;
        metrics.written_bytes.inc_by(stored.0.bytes);
        Ok(stored)
    }
}
