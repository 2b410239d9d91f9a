//! Schemas of the registry's three formats, and their values: decoded or not, each comes back from a file as it went in.
#![no_main]

use std::sync::{Arc, LazyLock};

use geminga_fuzz::{Input, within};
use geminga_lake::{Decoders, FileReader, FileWriter, Record, TableSchema};
use geminga_meta::{Memory, Txn};
use geminga_objects::Objects;
use geminga_schema::{Entry, Format, Registry};
use tokio::runtime::{Builder, Runtime};

/// Parquet's writer has buffers for each of up to 1,000 columns.
const MAX_MEMORY_BYTES: usize = 512 << 20;

const AVRO: &str = r#"{"type":"record","name":"R","namespace":"x","fields":[{"name":"n","type":"long"},
    {"name":"list","type":{"type":"array","items":{"type":"enum","name":"E","symbols":["A","B"]}}},
    {"name":"map","type":{"type":"map","values":"string"}},{"name":"next","type":["null","R"]}]}"#;
const JSON: &str = r##"{"properties":{"n":{"type":"integer"},"list":{"type":"array","items":{"type":"number"}},
    "map":{"type":"object","additionalProperties":{"type":["string","null"]}},"next":{"$ref":"#"}}}"##;
const PROTOBUF: &str = r#"syntax = "proto3";
    message R { enum E { A = 0; B = 1; } sint64 n = 1; repeated E list = 2; map<string, string> map = 3; R next = 4; }"#;

/// Each schema, with what follows its id in a value.
const SAMPLES: [(Format, &str, &[u8]); 3] = [
    (Format::Avro, AVRO, b"\x02\x02\x02\0\x02\x02k\x02v\0\x02\x04\0\0\0"),
    (Format::Json, JSON, br#"{"n":1,"list":[0.5],"map":{"k":"v"},"next":{"n":2}}"#),
    (Format::Protobuf, PROTOBUF, b"\0\x08\x02\x12\x01\x01\x1a\x06\x0a\x01k\x12\x01v\x22\x02\x08\x04"),
];

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Builder::new_current_thread().enable_all().build().unwrap());

async fn round_trip(mut input: Input<'_>) {
    let (schema_type, text, body) = *input.pick(&SAMPLES);
    let schema = String::from_utf8_lossy(&input.edited(&[text])).into_owned();
    let registry = Registry::new(Arc::new(Memory::new()), &"a/b".parse().unwrap());
    let entry = Entry { schema_type, schema, references: Vec::new() };
    let Ok(revision) = registry.register("t-value", entry, &Txn::new()).await else { return };
    let mut table = TableSchema::new();
    let mut decoders = Decoders::of_topic(&registry, "t", &mut table).await.unwrap();
    let mut values = Vec::new();
    for _ in 0..3 {
        let value = [vec![0], revision.id.to_be_bytes().to_vec(), input.edited(&[body])].concat();
        decoders.learn(&value, &mut table).await.unwrap();
        values.push(value);
    }
    let mut writer = FileWriter::new(&table, decoders, 0).unwrap();
    for (offset, value) in (0..).zip(&values) {
        writer.push(&Record { offset, value: Some(value), ..Record::default() }).unwrap();
    }
    let (written, directory) = (writer.finish().unwrap(), tempfile::tempdir().unwrap());
    let objects = Objects::directory(directory.path()).unwrap();
    objects.put("file", written.bytes).await.unwrap();
    let (file, mut found) = (FileReader::open(&objects, "file", written.summary.bytes).await.unwrap(), Vec::new());
    for group in 0..file.groups() {
        let rows = file.read(group).await.unwrap();
        found.extend((0..rows.len()).map(|index| rows.record(index).value.unwrap().to_vec()));
    }
    assert_eq!(found, values);
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    within(MAX_MEMORY_BYTES, || RUNTIME.block_on(round_trip(Input(data))));
});
