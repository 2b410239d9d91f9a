//! A table's columns as its schemas change, and rows that are copied from older files.

use geminga_meta::Txn;
use geminga_schema::Format;

use super::samples::{self, FORMATS};
use super::{Topic, seeded, text};
use crate::decode::Value;
use crate::{Decoders, FileWriter, Record, TableSchema};

fn record(fields: &[(&str, &str)]) -> String {
    let fields: Vec<_> = fields.iter().map(|(name, kind)| format!(r#"{{"name":"{name}","type":"{kind}"}}"#)).collect();
    format!(r#"{{"type":"record","name":"R","fields":[{}]}}"#, fields.join(","))
}

#[tokio::test]
async fn the_columns_are_the_union_of_all_versions_and_keep_their_ids() {
    let mut topic = Topic::new().await;
    let first = topic.register("t-value", Format::Avro, &record(&[("n", "int"), ("gone", "int"), ("x", "int")])).await;
    topic.compact_values(&[]).await;
    let before = topic.table.clone();
    let second = topic.register("t-value", Format::Avro, &record(&[("x", "string"), ("n", "long")])).await;
    let file =
        topic.compact_values(&[[&first[..], b"\x02\x04\x06"].concat(), [&second[..], b"\x02a\x08"].concat()]).await;
    assert_eq!(topic.typed(), ["n", "gone", "x", "x_string"]);
    assert!(topic.table.extends(&before) && !before.extends(&topic.table));
    let row = |row| topic.typed().iter().map(|name| topic.cell(&file, row, name)).collect::<Vec<_>>();
    assert_eq!(row(0), [Value::Long(1), Value::Long(2), Value::Long(3), Value::Null]);
    assert_eq!(row(1), [Value::Long(4), Value::Null, Value::Null, text("a")]);
    assert_eq!(serde_json::from_value::<TableSchema>(serde_json::json!(topic.table)).unwrap(), topic.table);
}

#[tokio::test]
async fn names_that_clash_or_that_readers_refuse_are_changed() {
    let mut topic = Topic::new().await;
    let names =
        ["1st", "A b", "KEY", "_offset", "a.b", "a_b", "value"].map(|it| format!(r#""{it}":{{"type":"string"}}"#));
    topic.register("t-value", Format::Json, &format!(r#"{{"properties":{{{}}}}}"#, names.join(","))).await;
    topic.compact_values(&[]).await;
    assert_eq!(
        topic.typed(),
        ["_1st", "A_b", "KEY_string", "_offset_string", "a_b_string", "a_b_string_14", "value_string"]
    );
}

#[tokio::test]
async fn an_id_is_decoded_after_its_subject_is_deleted_for_good() {
    let mut topic = Topic::new().await;
    let frame = topic.register("t-value", Format::Avro, &record(&[("n", "int")])).await;
    for is_permanent in [false, true] {
        topic.registry.delete("t-value", None, is_permanent, &Txn::new()).await.unwrap();
    }
    let file = topic.compact_values(&[[&frame[..], b"\x02"].concat()]).await;
    assert_eq!(topic.cell(&file, 0, "n"), Value::Long(1));
}

#[tokio::test]
async fn files_of_older_columns_merge_and_trim_row_for_row() {
    let (mut topic, mut files, random) = (Topic::new().await, Vec::new(), &mut seeded());
    for (partition, format) in (0..).zip(FORMATS) {
        let mut values = samples::values(&topic, format, 100, random).await;
        values[50].truncate(3);
        let records =
            (0..).zip(&values).map(|(offset, it)| Record { partition, offset, value: Some(it), ..Default::default() });
        files.push(topic.compact(&records.collect::<Vec<_>>()).await);
    }
    let kept = || files.iter().flat_map(|file| file.rows().skip(10));
    let mut writer = FileWriter::new(&topic.table, Decoders::default(), 0).unwrap();
    kept().for_each(|(rows, index)| writer.copy(rows, index).unwrap());
    let merged = topic.store(writer).await;
    assert!(merged.records() == kept().map(|(rows, index)| rows.record(index)).collect::<Vec<_>>());
    assert_eq!(merged.raw(), [40, 130, 220]);
    assert_eq!(topic.cell(&merged, 0, "long"), topic.cell(&files[0], 10, "long"));

    let mut stranger = FileWriter::new(&TableSchema::new(), Decoders::default(), 0).unwrap();
    assert!(stranger.copy(&files[0].groups[0], 0).is_err());
    let decoders = Decoders::of_topic(&topic.registry, "t", &mut topic.table).await.unwrap();
    assert!(FileWriter::new(&TableSchema::new(), decoders, 0).is_err());
}

#[tokio::test]
async fn a_row_that_new_columns_make_too_heavy_is_copied_raw() {
    let list = |width| {
        let fields: Vec<_> = (0..width).map(|n| format!(r#"{{"name":"f{n}","type":"boolean"}}"#)).collect();
        format!(r#"{{"type":"array","items":{{"type":"record","name":"R","fields":[{}]}}}}"#, fields.join(","))
    };
    let mut topic = Topic::new().await;
    let frame = topic.register("t-value", Format::Avro, &list(1)).await;
    let values = [[&frame[..], b"\x80\x10", &[1; 1024], b"\0"].concat(), [&frame[..], b"\x02\x01\0"].concat()];
    let key = vec![0; 1 << 20];
    let records =
        (0..).zip(&values).map(|(offset, it)| Record { offset, key: Some(&key), value: Some(it), ..Record::default() });
    let narrow = topic.compact(&records.collect::<Vec<_>>()).await;
    assert!(narrow.raw().is_empty());
    topic.register("t-value", Format::Avro, &list(200)).await;
    topic.compact_values(&[]).await;
    let mut writer = FileWriter::new(&topic.table, Decoders::default(), 0).unwrap();
    narrow.rows().for_each(|(rows, index)| writer.copy(rows, index).unwrap());
    let wide = topic.store(writer).await;
    assert!(wide.records() == narrow.records());
    assert_eq!(wide.raw(), [0]);
    assert_eq!([0, 1].map(|row| topic.cell(&wide, row, "value_list").items().len()), [0, 1]);
}
