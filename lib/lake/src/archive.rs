//! Kafka's batches into files, and out of them again. A span in a file has the file's size as its `at`.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use geminga_stream::batch::{self, Batch, Builder, Unpacked};
use geminga_stream::{Archive, LogId, Place, Span};

use crate::{Decoders, Error, FileReader, FileWriter, Files, Header, Record, Rows, TableSchema};

/// Of a batch that is made from rows, unless it has one record.
const BATCH_BYTES: usize = 512 << 10;
/// What a batch spends on a record besides its key, value and headers, and on a header, at most.
const RECORD_BYTES: usize = 36;
const HEADER_BYTES: usize = 10;

impl From<Error> for geminga_stream::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Retry(why) => Self::Retry(why),
            Error::Missing(_) => Self::Gone(error.to_string()),
            Error::Invalid(why) | Error::Corrupt(why) => Self::Corrupt(why),
        }
    }
}

fn malformed(error: geminga_stream::Error) -> Error {
    Error::Corrupt(error.to_string())
}

impl Decoders {
    pub async fn learn_batch(&mut self, batch: &Unpacked, table: &mut TableSchema) -> Result<(), Error> {
        for record in batch.records() {
            if let Some(value) = record.map_err(malformed)?.value.filter(|value| !self.is_ready_for(value)) {
                self.learn(value, table).await?;
            }
        }
        Ok(())
    }
}

impl FileWriter {
    /// Takes the records that have these offsets.
    pub fn push_batch(&mut self, partition: u32, batch: &Unpacked, offsets: Range<u64>) -> Result<(), Error> {
        for record in batch.records() {
            let batch::Record { offset, time_ms, key, value, headers } = record.map_err(malformed)?;
            if offsets.contains(&offset) {
                let headers = headers.into_iter().map(|(key, value)| Header { key: key.as_bytes(), value }).collect();
                let (partition, offset) = (partition as i32, offset as i64);
                self.push(&Record {
                    partition,
                    offset,
                    timestamp_ms: time_ms,
                    key,
                    value,
                    headers,
                    ..Record::default()
                })?;
            }
        }
        Ok(())
    }
}

impl Files {
    async fn of_span(&self, span: &Span) -> Result<Arc<FileReader>, Error> {
        match &span.place {
            Place::File(name) => self.open(name, span.at).await,
            other => Err(Error::Invalid(format!("{other:?} is no file"))),
        }
    }
}

#[async_trait]
impl Archive for Files {
    async fn read(
        &self,
        log: LogId,
        span: &Span,
        from: u64,
        max_bytes: usize,
    ) -> Result<Vec<Batch>, geminga_stream::Error> {
        let (file, partition) = (self.of_span(span).await?, log.partition as i32);
        let (mut batches, mut next, mut room) = (Vec::new(), from, max_bytes);
        while let Some(group) = file.group_of(partition, next as i64).filter(|_| next < span.end) {
            if file.group_of(partition, span.end as i64 - 1).is_some_and(|last| last > group) {
                self.read_ahead(&file, group + 1);
            }
            let rows = Files::read(self, &file, group).await?;
            let Some(batch) = batch_of(&rows, partition, next..span.end, room.min(BATCH_BYTES)) else { break };
            if batch.size() > room && !batches.is_empty() {
                break;
            }
            (next, room) = (batch.end(), room.saturating_sub(batch.size()));
            batches.push(batch);
            if room < max_bytes / 8 {
                break;
            }
        }
        Ok(batches)
    }

    async fn skip_to_time(&self, log: LogId, span: &Span, time_ms: i64) -> Result<u64, geminga_stream::Error> {
        let offset = self.of_span(span).await?.skip_to_time(log.partition as i32, span.start as i64, time_ms);
        Ok((offset as u64).min(span.end))
    }
}

/// As many of these offsets as follow one another in a group and fit, and at least one. `None` if it lacks the first.
fn batch_of(rows: &Rows, partition: i32, offsets: Range<u64>, max_bytes: usize) -> Option<Batch> {
    let mut builder = Builder::with_capacity(max_bytes.min(rows.bytes()));
    for (index, offset) in (rows.position(partition, offsets.start as i64)?..rows.len()).zip(offsets) {
        let record = rows.record(index);
        let most = builder.size() + record.bytes() + RECORD_BYTES + HEADER_BYTES * record.headers.len();
        if (record.partition, record.offset) != (partition, offset as i64) || (most > max_bytes && builder.size() > 0) {
            break;
        }
        let headers = record.headers.iter().map(|it| (str::from_utf8(it.key).unwrap_or_default(), it.value)).collect();
        builder.push(&batch::Record {
            offset,
            time_ms: record.timestamp_ms,
            key: record.key,
            value: record.value,
            headers,
        });
    }
    builder.finish()
}
