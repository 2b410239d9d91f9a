//! Stories of files, and their vocabulary.

mod archive;
mod evolution;
mod files;
mod formats;
mod hostile;
mod samples;

use std::sync::Arc;

use geminga_meta::{Memory, Txn};
use geminga_objects::Objects;
use geminga_schema::{Entry, Format, Level, Registry};
use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::columns::place;
use crate::decode::Value;
use crate::{Decoders, FileReader, FileWriter, Record, Rows, TableSchema, Written};

/// `SEED` chooses another.
fn seeded() -> StdRng {
    StdRng::seed_from_u64(std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap()))
}

/// The topic `t`, with a registry and a store of its own.
struct Topic {
    registry: Registry,
    table: TableSchema,
    objects: Objects,
    files: usize,
    _directory: tempfile::TempDir,
}

struct File {
    written: Written,
    reader: FileReader,
    groups: Vec<Rows>,
}

impl Topic {
    async fn new() -> Self {
        let (directory, registry) =
            (tempfile::tempdir().unwrap(), Registry::new(Arc::new(Memory::new()), &"a/b".parse().unwrap()));
        registry.set_level(None, Some(Level::None), &Txn::new()).await.unwrap();
        let objects = Objects::directory(directory.path()).unwrap();
        Self { registry, table: TableSchema::new(), objects, files: 0, _directory: directory }
    }

    /// Returns what its values begin with.
    async fn register(&self, subject: &str, format: Format, text: &str) -> Vec<u8> {
        let entry = Entry { schema_type: format, schema: text.into(), references: Vec::new() };
        let id = self.registry.register(subject, entry, &Txn::new()).await.unwrap().id;
        [&[0][..], &id.to_be_bytes(), if format == Format::Protobuf { &[0] } else { &[] }].concat()
    }

    /// Writes the records, and checks that they come back as they were.
    async fn compact(&mut self, records: &[Record<'_>]) -> File {
        let mut decoders = Decoders::of_topic(&self.registry, "t", &mut self.table).await.unwrap();
        for value in records.iter().filter_map(|record| record.value) {
            if !decoders.is_ready_for(value) {
                decoders.learn(value, &mut self.table).await.unwrap();
            }
        }
        self.write(decoders, records).await
    }

    async fn compact_values(&mut self, values: &[Vec<u8>]) -> File {
        let records = (0..).zip(values).map(|(offset, it)| Record { offset, value: Some(it), ..Record::default() });
        self.compact(&records.collect::<Vec<_>>()).await
    }

    async fn write(&mut self, decoders: Decoders, records: &[Record<'_>]) -> File {
        let mut writer = FileWriter::new(&self.table, decoders, 20_000).unwrap();
        records.iter().for_each(|record| writer.push(record).unwrap());
        let file = self.store(writer).await;
        assert!(file.records() == records, "the records have changed");
        file
    }

    async fn store(&mut self, writer: FileWriter) -> File {
        self.files += 1;
        let (written, name) = (writer.finish().unwrap(), format!("{}.parquet", self.files));
        self.objects.put(&name, written.bytes.clone()).await.unwrap();
        let (reader, mut groups) =
            (FileReader::open(&self.objects, &name, written.summary.bytes).await.unwrap(), Vec::new());
        for group in 0..reader.groups() {
            groups.push(reader.read(group).await.unwrap());
        }
        File { written, reader, groups }
    }

    /// The names of the columns that schemas have added.
    fn typed(&self) -> Vec<&str> {
        self.table.columns()[place::OWN..].iter().map(|column| column.name.as_str()).collect()
    }

    fn cell<'a>(&self, file: &'a File, row: usize, name: &str) -> Value<'a> {
        let (rows, index) = file.rows().nth(row).unwrap();
        rows.cells(index)[self.table.columns().iter().position(|column| column.name == name).unwrap()].clone()
    }
}

impl File {
    fn rows(&self) -> impl Iterator<Item = (&Rows, usize)> {
        self.groups.iter().flat_map(|rows| (0..rows.len()).map(move |index| (rows, index)))
    }

    fn records(&self) -> Vec<Record<'_>> {
        self.rows().map(|(rows, index)| rows.record(index)).collect()
    }

    /// The rows that have their raw value.
    fn raw(&self) -> Vec<usize> {
        let is_raw = |(rows, index): (&Rows, usize)| !rows.cells(index)[place::VALUE].is_null();
        self.rows().enumerate().filter(|(_, row)| is_raw(*row)).map(|(number, _)| number).collect()
    }

    fn reasons(&self) -> Vec<(i64, &str)> {
        self.written.undecodable.iter().map(|it| (it.offset, it.reason.as_str())).collect()
    }
}

fn text(text: &str) -> Value<'_> {
    Value::Text(text.into())
}
