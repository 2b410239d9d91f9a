//! Values of each format become cells, and are kept raw only where those cannot make them again.

use std::collections::BTreeMap;

use geminga_schema::{Format, Kind, Schema};
use rand::Rng;

use super::samples::{self, FORMATS};
use super::{Topic, seeded, text};
use crate::decode::Value;
use crate::{Cell, Decoders, FileReader, Record, TableSchema, Type};

const PAIR: &str =
    r#"{"type":"record","name":"P","fields":[{"name":"n","type":"int"},{"name":"s","type":["null","string"]}]}"#;

fn framed(frame: &[u8], bodies: &[&[u8]]) -> Vec<Vec<u8>> {
    bodies.iter().map(|body| [frame, body].concat()).collect()
}

#[tokio::test]
async fn what_other_encoders_wrote_is_made_again_from_the_columns_alone() {
    for format in FORMATS {
        let mut topic = Topic::new().await;
        let values = samples::values(&topic, format, 500, &mut seeded()).await;
        let file = topic.compact_values(&values).await;
        assert_eq!((file.reasons(), file.raw()), (vec![], vec![]), "{format:?}");
    }
}

#[tokio::test]
async fn damaged_values_come_back_as_they_were_whether_they_decode_or_not() {
    let (mut topic, random) = (Topic::new().await, &mut seeded());
    for format in FORMATS {
        let mut values = samples::values(&topic, format, 2000, random).await;
        for value in &mut values {
            let at = random.random_range(0..value.len());
            match random.random_range(0..4) {
                0 => value.truncate(at),
                1 => value.insert(at, random.random()),
                2 => _ = value.remove(at),
                _ => value[at] ^= 1 << random.random_range(0..8),
            }
        }
        let file = topic.compact_values(&values).await;
        let (raw, undecodable) = (file.raw(), file.reasons());
        assert!(undecodable.iter().all(|(offset, _)| raw.binary_search(&(*offset as usize)).is_ok()));
        assert!(!undecodable.is_empty() && undecodable.len() < raw.len() && raw.len() < values.len(), "{format:?}");
    }
}

#[tokio::test]
async fn avro_that_is_spelt_oddly_has_its_cells_and_its_raw_value() {
    let mut topic = Topic::new().await;
    let frame = topic.register("t-value", Format::Avro, PAIR).await;
    let mut values = framed(&frame, &[b"\x05\x02\x04hi", b"\x85\x00\x00", b"\x05\x02\x04h", b"\x05\x00!"]);
    values.extend([b"plain".to_vec(), b"\0\0\0\0\x63".to_vec(), Vec::new()]);
    let file = topic.compact_values(&values).await;
    assert_eq!([topic.cell(&file, 0, "n"), topic.cell(&file, 0, "s")], [Value::Long(-3), text("hi")]);
    assert_eq!([topic.cell(&file, 1, "n"), topic.cell(&file, 2, "n")], [Value::Long(-3), Value::Null]);
    assert_eq!(file.raw(), [1, 2, 3, 4, 5, 6]);
    assert_eq!(
        file.reasons(),
        [
            (2, "it does not fit schema 1: it ends too soon"),
            (3, "it does not fit schema 1: 1 bytes are left after its end"),
            (4, "it does not begin with a zero and a schema's id"),
            (5, "the registry has no schema 99"),
            (6, "it does not begin with a zero and a schema's id"),
        ]
    );
}

#[tokio::test]
async fn json_is_imitated_in_its_spacing_escapes_order_and_nulls() {
    let mut topic = Topic::new().await;
    let frame = topic.register("t-value", Format::Json, samples::JSON).await;
    let bodies = [
        r#"{"text": "\u00e9\ud83d\ude00", "double": 2.0, "tags": [{"n": 1}, {"n": 2}]}"#,
        r#"{"long":1,"text":null,"double":2}"#,
        r#"{"double":0.1,"long":-7}"#,
        r#"{"long":1,"unknown":2}"#,
        r#"{"named":{"a":"1","a":"2"}}"#,
        r#"{"long":1e30}"#,
        r#"{"tags":[{"n":"one"}]}"#,
    ];
    let file = topic.compact_values(&framed(&frame, &bodies.map(str::as_bytes))).await;
    assert_eq!([topic.cell(&file, 0, "text"), topic.cell(&file, 3, "long")], [text("é😀"), Value::Long(1)]);
    assert_eq!(topic.cell(&file, 4, "named"), Value::List(vec![Value::Struct(vec![text("a"), text("2")])]));
    assert_eq!(file.raw(), [3, 4, 5, 6]);
    assert_eq!(file.reasons(), [(6, r#"it does not fit schema 1: tags: n: "one" is not an integer"#)]);
}

#[tokio::test]
async fn a_protobuf_value_names_its_message_and_gets_defaults() {
    let mut topic = Topic::new().await;
    let schema = r#"syntax = "proto3"; message Unused { int32 u = 1; } message Outer { message Inner {
        int32 n = 1; optional string s = 2; repeated int32 all = 3; } }"#;
    let frame = topic.register("t-value", Format::Protobuf, schema).await;
    let bodies: [&[u8]; 5] =
        [b"\x04\x02\0", b"\x04\x02\0\x08\x05", b"\x04\x02\0\x18\x01\x18\x02", b"\x04\x02\0\x20\x01", b"\x02\x08"];
    let file = topic.compact_values(&framed(&frame[..5], &bodies)).await;
    assert_eq!(topic.typed(), ["n", "s", "all"]);
    assert_eq!(
        ["n", "s", "all"].map(|it| topic.cell(&file, 0, it)),
        [Value::Long(0), Value::Null, Value::List(vec![])]
    );
    assert_eq!(topic.cell(&file, 2, "all"), Value::List(vec![Value::Long(1), Value::Long(2)]));
    assert_eq!((file.raw(), file.reasons()), (vec![2, 3, 4], vec![(4, "it names no message of schema 1")]));
}

#[tokio::test]
async fn a_topic_without_a_subject_has_no_faults_and_gains_columns_only_from_values_that_fit() {
    let mut topic = Topic::new().await;
    let frame = topic.register("x.P", Format::Avro, PAIR).await;
    let mut values = framed(&frame, &[b"only looks like one"]);
    values.push(b"plain".to_vec());
    assert_eq!(topic.compact_values(&values).await.reasons(), []);
    assert_eq!(topic.table, TableSchema::new());
    values.extend(framed(&frame, &[b"\x02\x00"]));
    let file = topic.compact_values(&values).await;
    assert_eq!((topic.typed(), file.raw(), file.reasons()), (vec!["n", "s"], vec![0, 1], vec![]));
}

#[tokio::test]
async fn values_without_a_frame_are_decoded_by_the_version_that_their_record_names() {
    let (mut topic, mut decoders) = (Topic::new().await, Decoders::default());
    topic.table = TableSchema::with_own(&[("_id", Type::Long), ("_by", Type::String)]);
    for (version, (kind, definition)) in (0..).zip([(Kind::AVRO, PAIR), (Kind::JSON, PAIR), (Kind::STRING, "")]) {
        let schema = Schema::from_text(kind, definition.into(), BTreeMap::new()).unwrap();
        decoders.add_version(version, &schema, &mut topic.table);
    }
    let values: [&[u8]; 4] = [b"\x02\x00", br#"{"n":2,"s":"x"}"#, b"words", b"of an unknown version"];
    let records = (0..).zip(values).map(|(offset, value)| Record {
        offset,
        value: Some(value),
        schema_version: Some(offset),
        envelope: Some(&value[..offset as usize]),
        own: vec![Cell::Long(offset), Cell::Text("p")],
        ..Record::default()
    });
    let file = topic.write(decoders, &records.collect::<Vec<_>>()).await;
    assert_eq!([topic.cell(&file, 0, "n"), topic.cell(&file, 1, "n")], [Value::Long(1), Value::Long(2)]);
    assert_eq!((topic.cell(&file, 2, "value_string"), file.raw()), (text("words"), vec![3]));
}

/// Reading it checks every value that is encoded again against the checksum of the original.
#[tokio::test]
async fn a_file_of_the_first_version_replays_without_its_registry() {
    let (mut topic, path) = (Topic::new().await, concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/v1.parquet"));
    if std::env::var_os("WRITE_FIXTURE").is_some() {
        let mut values = Vec::new();
        for format in FORMATS {
            values.extend(samples::values(&topic, format, 30, &mut seeded()).await);
        }
        values.push([&values[30][..5], br#"{"text": "\u00e9", "double": 2}"#].concat());
        std::fs::write(path, topic.compact_values(&values).await.written.bytes).unwrap();
    }
    let bytes = std::fs::read(path).unwrap();
    topic.objects.put("old", bytes.clone().into()).await.unwrap();
    let rows = FileReader::open(&topic.objects, "old", bytes.len() as u64).await.unwrap().read(0).await.unwrap();
    assert_eq!(rows.len(), 91);
    assert!((0..91).all(|index| rows.cells(index)[crate::columns::place::VALUE].is_null()));
    assert_eq!(rows.record(90).value.unwrap(), [b"\0\0\0\0\x02", &br#"{"text": "\u00e9", "double": 2}"#[..]].concat());
}
