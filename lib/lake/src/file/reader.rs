//! Reads a file's footer, and then one row group at a time.

use std::io::Cursor;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use geminga_objects::Objects;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::file::reader::{ChunkReader, Length};

use super::legend::Legend;
use super::{Rows, Run};
use crate::decode::Fault;
use crate::{Error, TableSchema};

/// The first request takes this much of the end, which is most footers whole.
const TAIL_BYTES: u64 = 64 << 10;
pub(super) const MAX_FOOTER_BYTES: u64 = 128 << 20;

pub struct FileReader {
    objects: Objects,
    footer: Arc<Footer>,
}

pub(super) struct Footer {
    name: String,
    /// No two in a process have the same.
    pub number: u64,
    pub legend: Legend,
    metadata: ArrowReaderMetadata,
}

fn corrupt(name: &str, why: &str) -> Error {
    Error::Corrupt(format!("the file {name} cannot be read: {why}"))
}

async fn blocking<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
) -> Result<T, Error> {
    let done = tokio::task::spawn_blocking(work).await.map_err(|cause| Error::Retry(cause.to_string()))?;
    done.map_err(|why| corrupt(name, &why))
}

impl FileReader {
    pub async fn open(objects: &Objects, name: &str, size_bytes: u64) -> Result<Self, Error> {
        let tail = objects.get_range(name, size_bytes.saturating_sub(TAIL_BYTES)..size_bytes).await?;
        let length = match tail.last_chunk() {
            Some(&[a, b, c, d, b'P', b'A', b'R', b'1']) => u64::from(u32::from_le_bytes([a, b, c, d])),
            _ => return Err(corrupt(name, "it does not end as Parquet does")),
        };
        let end = size_bytes - 8;
        let start = end.checked_sub(length).filter(|_| length <= MAX_FOOTER_BYTES);
        let start = start.ok_or_else(|| corrupt(name, "its footer is too long"))?;
        let bytes = match start.checked_sub(size_bytes - tail.len() as u64) {
            Some(within) => tail.slice(within as usize..tail.len() - 8),
            None => objects.get_range(name, start..end).await?,
        };
        let owned = name.to_owned();
        Ok(Self {
            objects: objects.clone(),
            footer: Arc::new(blocking(name, move || Footer::parse(owned, &bytes)).await?),
        })
    }

    pub fn name(&self) -> &str {
        &self.footer.name
    }

    /// The columns that it has.
    pub fn table(&self) -> &TableSchema {
        &self.footer.legend.table
    }

    pub fn runs(&self) -> &[Run] {
        &self.footer.legend.runs
    }

    /// How many row groups it has.
    pub fn groups(&self) -> usize {
        self.footer.legend.groups.len()
    }

    /// The row group that has a partition's first row at or after an offset.
    pub fn group_of(&self, partition: i32, offset: i64) -> Option<usize> {
        let row = self.footer.row_of(partition, offset)?;
        Some(self.footer.legend.groups.partition_point(|group| group.end_row <= row))
    }

    /// An offset from `from` on, before which no record of the partition has this timestamp or a higher one.
    pub(crate) fn skip_to_time(&self, partition: i32, from: i64, time_ms: i64) -> i64 {
        let mut offset = from;
        while let (Some(run), Some(group)) = (self.footer.run_of(partition, offset), self.group_of(partition, offset)) {
            let Some(group) = self.footer.legend.groups.get(group).filter(|it| it.max_timestamp_ms < time_ms) else {
                break;
            };
            offset = run.first_offset + (group.end_row - run.first_row).min(run.rows) as i64;
        }
        offset
    }

    pub async fn read(&self, group: usize) -> Result<Rows, Error> {
        let (footer, name) = (self.footer.clone(), self.name());
        let place = footer
            .legend
            .groups
            .get(group)
            .ok_or_else(|| Error::Invalid(format!("{name} has no row group {group}")))?;
        let stored = self.objects.get_range(name, place.start..place.end).await?;
        blocking(name, move || footer.decode(group, stored)).await
    }

    /// About how much memory it takes.
    pub(crate) fn bytes(&self) -> usize {
        // The legend's text is in there, and is as large again once it is parsed.
        4096 + 2 * self.footer.metadata.metadata().memory_size()
    }
}

impl Footer {
    fn parse(name: String, bytes: &[u8]) -> Result<Self, Fault> {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        let parquet = ParquetMetaDataReader::decode_metadata(bytes).map_err(|cause| cause.to_string())?;
        let legend = Legend::decode(parquet.file_metadata().key_value_metadata().map_or(&[], Vec::as_slice))?;
        let is_placed = parquet.row_groups().iter().flat_map(|group| group.columns()).all(|chunk| {
            chunk.data_page_offset().min(chunk.compressed_size()).min(chunk.dictionary_page_offset().unwrap_or(0)) >= 0
        });
        if !is_placed || legend.groups.len() != parquet.num_row_groups() {
            return Err("its footer does not agree with itself".into());
        }
        let metadata = ArrowReaderMetadata::try_new(Arc::new(parquet), ArrowReaderOptions::new());
        let metadata = metadata.map_err(|cause| cause.to_string())?;
        Ok(Self { name, number: OPENED.fetch_add(1, Ordering::Relaxed), legend, metadata })
    }

    fn run_of(&self, partition: i32, offset: i64) -> Option<&Run> {
        self.legend.runs.iter().find(|run| run.partition == partition && run.last_offset >= offset)
    }

    pub fn row_of(&self, partition: i32, offset: i64) -> Option<u64> {
        self.run_of(partition, offset)
            .map(|run| run.first_row + offset.max(run.first_offset).abs_diff(run.first_offset))
    }

    fn decode(self: Arc<Self>, index: usize, stored: Bytes) -> Result<Rows, Fault> {
        let group = self.legend.groups[index];
        if crc_fast::crc32_iscsi(&stored) != group.stored_checksum {
            return Err(format!("row group {index} does not match its checksum"));
        }
        let first_row = index.checked_sub(1).map_or(0, |before| self.legend.groups[before].end_row);
        let rows = (group.end_row - first_row) as usize;
        let reader =
            ParquetRecordBatchReaderBuilder::new_with_metadata(Part(group.start, stored), self.metadata.clone());
        let mut reader =
            reader.with_row_groups(vec![index]).with_batch_size(rows).build().map_err(|it| it.to_string())?;
        let batch = reader.next().transpose().map_err(|cause| cause.to_string())?;
        let batch = batch.filter(|it| it.num_rows() == rows && it.num_columns() == self.legend.table.columns().len());
        Rows::new(self, batch.ok_or("a row group is not as its footer says")?, first_row, group.values_checksum)
    }
}

/// Some of a file, and where that begins.
struct Part(u64, Bytes);

impl Length for Part {
    fn len(&self) -> u64 {
        self.0 + self.1.len() as u64
    }
}

impl ChunkReader for Part {
    type T = Cursor<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.get_bytes(start, self.len().saturating_sub(start) as usize).map(Cursor::new)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let outside = || ParquetError::EOF("a page is outside its row group".into());
        self.1.get_bytes(start.checked_sub(self.0).ok_or_else(outside)?, length)
    }
}
