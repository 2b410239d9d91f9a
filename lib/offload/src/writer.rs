//! From a run of entries to a file in the store, which is known to give them back.

use bytes::Bytes;
use crc_fast::{CrcAlgorithm, Digest};
use geminga_lake::table::DataFile;
use geminga_lake::{Decoders, Error, FileReader, FileWriter, Summary, TableSchema};
use geminga_model::SegmentId;
use geminga_objects::Objects;
use geminga_topic::offload::File;

use crate::reader::Assembler;
use crate::{Table, rows};

/// An entry as its ledger has it, with what its header says.
pub struct Stored {
    pub bytes: Bytes,
    pub head_bytes: usize,
    /// Within its segment.
    pub entry: u64,
    pub messages_before: u64,
    pub messages: u64,
    pub stored_ms: u64,
}

impl Stored {
    /// `first_index` counts the topic's entries before the segment.
    pub fn parse(first_index: u64, entry: u64, bytes: Bytes) -> Result<Self, Error> {
        let parsed = geminga_topic::offload::parse(first_index + entry, bytes.clone());
        let (it, messages_before) = parsed.map_err(|cause| Error::Corrupt(cause.to_string()))?;
        let (head_bytes, messages) = (bytes.len() - it.payload.len(), it.batch_size().unwrap_or(1).into());
        Ok(Self { bytes, head_bytes, entry, messages_before, messages, stored_ms: it.stored_ms() })
    }
}

/// Of entries, with their bounds.
struct Checksum(Digest);

impl Checksum {
    fn new() -> Self {
        Self(Digest::new(CrcAlgorithm::Crc64Nvme))
    }

    fn add(&mut self, id: u64, entry: &[u8]) {
        [&id.to_be_bytes()[..], &(entry.len() as u64).to_be_bytes(), entry].iter().for_each(|it| self.0.update(it));
    }
}

/// It works the processor, and waits for nothing.
pub struct EntryWriter {
    rows: FileWriter,
    place: (i32, i64),
    day: i32,
    first_entry: Option<u64>,
    entries: u64,
    given: Checksum,
}

/// A file that has yet to be stored.
pub struct Draft {
    pub first_entry: u64,
    entries: u64,
    day: i32,
    bytes: Bytes,
    checksum: u64,
    summary: Summary,
    given: u64,
}

impl EntryWriter {
    pub fn new(table: &Table, segment: SegmentId, columns: &(TableSchema, Decoders), day: i32) -> Result<Self, Error> {
        let rows = FileWriter::new(&columns.0, columns.1.clone(), day)?;
        let place = (table.partition.unwrap_or(0) as i32, segment.0 as i64);
        Ok(Self { rows, place, day, first_entry: None, entries: 0, given: Checksum::new() })
    }

    pub fn day(&self) -> i32 {
        self.day
    }

    /// About how much memory it holds.
    pub fn bytes(&self) -> usize {
        self.rows.bytes()
    }

    /// Takes the segment's next entry.
    pub fn push(&mut self, stored: &Stored) -> Result<(), Error> {
        self.first_entry.get_or_insert(stored.entry);
        self.entries += 1;
        self.given.add(stored.entry, &stored.bytes);
        rows::take_apart(stored, self.place, |row| self.rows.push(row))
    }

    pub fn finish(self) -> Result<Draft, Error> {
        let (written, day, entries) = (self.rows.finish()?, self.day, self.entries);
        let (first_entry, checksum) = (self.first_entry.unwrap_or(0), crate::checksum(&written.bytes));
        let (bytes, summary, given) = (written.bytes, written.summary, self.given.0.finalize());
        Ok(Draft { first_entry, entries, day, bytes, checksum, summary, given })
    }
}

impl Draft {
    /// Puts it, and reads every entry back from the store. Gives its records for the topic and for the table.
    pub async fn store(self, objects: &Objects, object: &str, name: String) -> Result<(File, DataFile), Error> {
        let Self { first_entry, entries, day, bytes, checksum, summary, given } = self;
        objects.put(object, bytes).await?;
        let file = FileReader::open(objects, object, summary.bytes).await?;
        let (mut assembler, mut found, mut group_ends) = (Assembler::default(), Checksum::new(), Vec::new());
        for group in 0..file.groups() {
            let (rows, mut last) = (file.read(group).await?, 0);
            for index in 0..rows.len() {
                let (id, whole) = assembler.add(&rows.record(index))?;
                whole.iter().for_each(|entry| found.add(id, entry));
                last = id;
            }
            group_ends.push(last);
        }
        if found.0.finalize() != given {
            return Err(Error::Corrupt(format!("{object} does not give back the entries that it was made of")));
        }
        let listed = DataFile::new(name.clone(), day, &summary);
        Ok((File { name, first_entry, entries, bytes: summary.bytes, checksum, group_ends }, listed))
    }
}
