//! Copies of the records that cannot be decoded, each with the reason, in the topic's dead-letter topic.
//!
//! They are stored before their task reports, so a crash may repeat one and cannot lose one.

use std::sync::Arc;

use geminga_meta::Txn;
use geminga_stream::batch::{Builder, Checked, MAX_BATCH_BYTES, Record};
use geminga_stream::{self as stream, LogId, Receipt, Settings, Topic, keys};

use super::{Job, STEP_TIMEOUT, within};
use crate::Error;

const SUFFIX: &str = "-dlq";
/// A name that leaves no room for the suffix is cut to this, and followed by the topic's id.
const CUT_NAME_CHARS: usize = 200;
const BATCH_BYTES: usize = 256 << 10;
/// The letter for a record that is larger, or has more headers, only says where the record is.
const MAX_COPIED_BYTES: usize = 8 << 20;
const MAX_COPIED_HEADERS: usize = 10_000;
const MAX_REASON_BYTES: usize = 1000;
const BATCHES_IN_FLIGHT: usize = 32;

pub(super) struct Letters<'a> {
    job: &'a Job<'a>,
    topic: Option<Arc<Topic>>,
    batch: Builder,
    receipts: Vec<Receipt>,
    count: u64,
}

impl<'a> Letters<'a> {
    pub fn new(job: &'a Job<'a>) -> Self {
        Self { job, topic: None, batch: Builder::default(), receipts: Vec::new(), count: 0 }
    }

    pub async fn send(&mut self, partition: u32, record: Record<'_>, reason: &str) -> Result<(), Error> {
        let (partition, offset) = (partition.to_string(), record.offset.to_string());
        let fields = record.headers.iter().flat_map(|(name, value)| [Some(name.as_bytes()), *value]);
        let bytes: usize = fields.chain([record.key, record.value]).flatten().map(<[u8]>::len).sum();
        let mut letter = match bytes <= MAX_COPIED_BYTES && record.headers.len() <= MAX_COPIED_HEADERS {
            true => record,
            false => Record { time_ms: record.time_ms, headers: vec![("geminga.omitted", None)], ..Record::default() },
        };
        let about = [
            ("geminga.topic", self.job.task.name.as_str()),
            ("geminga.partition", &partition),
            ("geminga.offset", &offset),
            ("geminga.reason", &reason[..reason.floor_char_boundary(MAX_REASON_BYTES)]),
        ];
        letter.headers.extend(about.map(|(name, text)| (name, Some(text.as_bytes()))));
        self.batch.push(&letter);
        self.count += 1;
        if self.batch.size() >= BATCH_BYTES { self.flush(BATCHES_IN_FLIGHT).await } else { Ok(()) }
    }

    /// Returns once all are stored.
    pub async fn finish(mut self) -> Result<(), Error> {
        self.flush(0).await?;
        self.job.shared.metrics.dead_letters.inc_by(self.count);
        Ok(())
    }

    /// Queues the batch, and waits for all receipts if there are more than `in_flight`.
    async fn flush(&mut self, in_flight: usize) -> Result<(), Error> {
        let flush = async {
            let bytes = std::mem::take(&mut self.batch).into_bytes();
            if !bytes.is_empty() {
                let topic = match self.topic.clone() {
                    Some(topic) => topic,
                    None => self.topic.insert(find_or_create(self.job).await?).clone(),
                };
                self.receipts
                    .push(self.job.shared.streams.append(&topic, 0, Checked::new(bytes, MAX_BATCH_BYTES)?).await);
            }
            if self.receipts.len() > in_flight {
                futures::future::try_join_all(self.receipts.drain(..)).await?;
            }
            Ok(())
        };
        within(STEP_TIMEOUT, "storing dead letters", flush).await
    }
}

/// It comes with default settings, whatever it has, so that letters go to objects: a compactor writes no ledger.
async fn find_or_create(Job { shared, namespace, task, .. }: &Job<'_>) -> Result<Arc<Topic>, Error> {
    let (mut name, catalog) = (format!("{}{SUFFIX}", task.name), shared.streams.catalog());
    if stream::check_name(&name).is_err() {
        name = format!("{:.CUT_NAME_CHARS$}-{:x}{SUFFIX}", task.name, task.topic);
    }
    catalog.catch_up().await;
    if catalog.get(namespace, &name).is_none() {
        let while_there = Txn::new().if_exists(keys::head(LogId { topic: task.topic, partition: 0 }));
        match catalog.create(namespace, &name, 1, Settings::default(), while_there).await {
            Ok(_) | Err(stream::Error::Exists) => {}
            Err(cause) => return Err(cause.into()),
        }
    }
    let topic = catalog.get(namespace, &name).ok_or(Error::Superseded)?;
    Ok(Arc::new(Topic { settings: Settings::default(), ..Topic::clone(&topic) }))
}
