//! From a file's rows to the entries that its ledger had.

use std::ops::Range;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use geminga_lake::{Error, Files, Record, Rows};
use geminga_model::{ClusterId, TopicName};
use geminga_topic::offload::{Archive, File};

use crate::rows::entry_of;
use crate::{Table, template};

/// Joins rows, from an entry's first on.
#[derive(Default)]
pub(crate) struct Assembler(Vec<u8>);

impl Assembler {
    /// The id of the row's entry, and the entry if this was its last row.
    pub fn add(&mut self, row: &Record<'_>) -> Result<(u64, Option<Bytes>), Error> {
        let unfit = || Error::Corrupt(format!("the row at offset {} is not of a Pulsar entry", row.offset));
        let (id, is_whole) = entry_of(row).zip(template::fill(row, &mut self.0)).ok_or_else(unfit)?;
        // A copy has no spare room, which the budget for reads would not count.
        let entry = is_whole.then(|| Bytes::copy_from_slice(&self.0));
        self.0.truncate(if is_whole { 0 } else { usize::MAX });
        Ok((id, entry))
    }
}

/// Serves the offloaded segments of one cluster's topics.
pub struct Reader {
    pub files: Files,
    pub cluster: ClusterId,
}

impl Reader {
    async fn entries(
        &self,
        topic: &TopicName,
        file: &File,
        wanted: Range<u64>,
        max_bytes: usize,
    ) -> Result<Vec<Bytes>, Error> {
        let reader = self.files.open(&Table::of(topic).id.object(self.cluster, &file.name), file.bytes).await?;
        let (mut assembler, mut entries, mut bytes) = (Assembler::default(), Vec::new(), 0);
        for group in file.group_ends.partition_point(|&last| last < wanted.start)..reader.groups() {
            // A search reads single entries, here and there.
            if wanted.end - wanted.start > 1 && group + 1 < reader.groups() {
                self.files.read_ahead(&reader, group + 1);
            }
            let rows = self.files.read(&reader, group).await?;
            for index in first_row(&rows, wanted.start)..rows.len() {
                let (id, Some(entry)) = assembler.add(&rows.record(index))? else { continue };
                if id != wanted.start + entries.len() as u64 {
                    return Err(Error::Corrupt(format!("{} has entry {id} out of place", file.name)));
                }
                bytes += entry.len();
                entries.push(entry);
                if bytes >= max_bytes || id + 1 >= wanted.end {
                    return Ok(entries);
                }
            }
        }
        Ok(entries)
    }
}

/// The first that is of this entry or a later one.
fn first_row(rows: &Rows, entry: u64) -> usize {
    let (mut low, mut high) = (0, rows.len());
    while low < high {
        let middle = low.midpoint(high);
        if entry_of(&rows.record(middle)) < Some(entry) { low = middle + 1 } else { high = middle }
    }
    low
}

impl Archive for Reader {
    fn read<'a>(
        &'a self,
        topic: &'a TopicName,
        file: &'a File,
        wanted: Range<u64>,
        max_bytes: usize,
    ) -> BoxFuture<'a, Result<Vec<Bytes>, String>> {
        self.entries(topic, file, wanted, max_bytes).map(|read| read.map_err(|cause| cause.to_string())).boxed()
    }
}
