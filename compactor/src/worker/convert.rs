//! From the WAL to a file.

use std::collections::BTreeMap;
use std::sync::Arc;

use geminga_lake::table::{DataFile, Part};
use geminga_lake::{Decoders, FileWriter, TableSchema, Undecodable, Written};
use geminga_stream::batch::Batch;

use super::Job;
use super::letters::Letters;
use crate::error::blocking;
use crate::{Error, board};

/// What was sent compressed may take more room in a file. One ends early at this many times the usual size.
const MAX_GROWTH: u64 = 2;

/// The batches of each span, by its partition and its end.
pub(crate) type Fetched = BTreeMap<(u32, u64), Vec<Batch>>;

impl Job<'_> {
    pub(super) async fn convert(&self) -> Result<DataFile, Error> {
        let fetched = Arc::new(self.fetch().await?);
        let (schema, decoders) = self.learn(&fetched).await?;
        let (day, given) = (self.task.day, self.task.parts.clone());
        let (input, max_bytes) = (fetched.clone(), self.shared.config.file_bytes.saturating_mul(MAX_GROWTH));
        let begin = move |columns: &TableSchema, decoders| FileWriter::new(columns, decoders, day);
        let work = move || write(begin, (schema, decoders), &input, &given, max_bytes as usize);
        let (written, columns, parts) = blocking(work).await?;
        if self.task.sends_letters {
            self.send_letters(&fetched, &written.undecodable).await?;
        }
        let owes_letters = !self.task.sends_letters && !written.undecodable.is_empty();
        let mut file = self.store(written, &columns, parts).await?;
        file.owes_letters = owes_letters;
        self.shared.metrics.converted_bytes.inc_by(fetched.values().flatten().map(|it| it.size() as u64).sum());
        Ok(file)
    }

    /// Adds the columns that these records need to the table, before any file has them.
    async fn learn(&self, fetched: &Arc<Fetched>) -> Result<(TableSchema, Decoders), Error> {
        loop {
            let (stored, version) = self.table.schema(&self.shared.meta).await?;
            let mut schema = stored.clone();
            let mut decoders = Decoders::of_topic(&self.registry(), &self.task.name, &mut schema).await?;
            if !decoders.is_plain() {
                let (input, known) = (fetched.clone(), decoders.clone());
                for batch in blocking(move || with_strange_values(&input, &known)).await? {
                    decoders.learn_batch(&blocking(move || Ok(batch.unpack()?)).await?, &mut schema).await?;
                }
            }
            if schema == stored {
                return Ok((schema, decoders));
            }
            match board::commit(&self.shared.meta, self.table.set_schema(&schema, version)).await {
                Err(Error::Superseded) if !self.table.is_dropping(&self.shared.meta).await? => {}
                outcome => return outcome.map(|()| (schema, decoders)),
            }
        }
    }

    async fn send_letters(&self, fetched: &Fetched, undecodable: &[Undecodable]) -> Result<(), Error> {
        let (mut letters, mut waiting) = (Letters::new(self), undecodable);
        let is_at = |next: &Undecodable, partition: u32, offsets: std::ops::Range<u64>| {
            next.partition as u32 == partition && offsets.contains(&(next.offset as u64))
        };
        for (&(partition, _), batches) in fetched {
            for batch in batches {
                if !waiting.first().is_some_and(|next| is_at(next, partition, batch.base..batch.end())) {
                    continue;
                }
                let unpacked = batch.unpack()?;
                for record in unpacked.records() {
                    let record = record?;
                    if let [next, rest @ ..] = waiting
                        && is_at(next, partition, record.offset..record.offset + 1)
                    {
                        letters.send(partition, record, &next.reason).await?;
                        waiting = rest;
                    }
                }
                tokio::task::yield_now().await;
            }
        }
        assert!(waiting.is_empty(), "a file has its rows in the order of their batches");
        letters.finish().await
    }
}

/// The batches that have a value of a schema which is not known yet.
fn with_strange_values(fetched: &Fetched, decoders: &Decoders) -> Result<Vec<Batch>, Error> {
    let mut found = Vec::new();
    for batch in fetched.values().flatten() {
        let unpacked = batch.unpack()?;
        let mut values = unpacked.records().map_while(Result::ok).filter_map(|record| record.value);
        if values.any(|value| !decoders.is_ready_for(value)) {
            found.push(batch.clone());
        }
    }
    Ok(found)
}

/// Returns the file's columns, and the parts that it took, which are fewer or shorter than those given if it is full.
///
/// A file can only end where a span does. It ends before one that overflows its footer, and the next file has that
/// span alone, without typed columns if need be.
pub(crate) fn write(
    begin: impl Fn(&TableSchema, Decoders) -> Result<FileWriter, geminga_lake::Error>,
    (mut columns, mut decoders): (TableSchema, Decoders),
    fetched: &Fetched,
    given: &[Part],
    max_bytes: usize,
) -> Result<(Written, TableSchema, Vec<Part>), Error> {
    let mut spans = Vec::new();
    for part in given {
        let own = fetched.range((part.partition, part.start + 1)..=(part.partition, u64::MAX));
        spans.extend(own.map(|(&(_, end), batches)| (Part { end, ..*part }, &batches[..])));
    }
    loop {
        let mut begun = 0;
        let outcome = fill(begin(&columns, decoders.clone())?, &spans, max_bytes, &mut begun)?;
        spans.truncate(begun);
        match outcome {
            Ok(written) => {
                let parts = spans.chunk_by(|a, b| a.0.partition == b.0.partition).map(|it| it[it.len() - 1].0);
                return Ok((written, columns, parts.collect()));
            }
            Err(geminga_lake::Error::Invalid(_)) if begun > 1 => spans.truncate(begun - 1),
            Err(geminga_lake::Error::Invalid(why)) if columns != TableSchema::new() => {
                tracing::warn!(%why, "a span's records keep their raw values, without typed columns");
                (columns, decoders) = Default::default();
            }
            Err(cause) => return Err(cause.into()),
        }
    }
}

/// Counts the spans that it has begun. The inner error is the writer's.
fn fill(
    mut writer: FileWriter,
    spans: &[(Part, &[Batch])],
    max_bytes: usize,
    begun: &mut usize,
) -> Result<Result<Written, geminga_lake::Error>, Error> {
    writer.reserve(spans.iter().flat_map(|(_, batches)| *batches).map(Batch::size).sum::<usize>().min(max_bytes));
    for (part, batches) in spans {
        if writer.rows() > 0 && (writer.bytes() > max_bytes || writer.is_full()) {
            break;
        }
        *begun += 1;
        for batch in batches.iter().filter(|batch| batch.end() > part.start) {
            if let Err(cause) = writer.push_batch(part.partition, &batch.unpack()?, part.start..part.end) {
                return Ok(Err(cause));
            }
        }
    }
    Ok(writer.finish())
}
