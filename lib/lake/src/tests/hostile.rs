//! Values and schemas that ask for far more than their size.

use geminga_schema::{Format, Kind, Schema};

use super::Topic;
use crate::decode::Value;
use crate::{Decoders, Record, TableSchema};

/// Why the one value of a schema is undecodable.
async fn reason(format: Format, schema: &str, body: &[u8]) -> (String, Topic) {
    let mut topic = Topic::new().await;
    let value = [&topic.register("t-value", format, schema).await[..], body].concat();
    let file = topic.compact_values(&[value]).await;
    (file.reasons().first().map(|it| it.1.to_owned()).unwrap_or_default(), topic)
}

#[tokio::test]
async fn a_list_that_claims_endless_items_is_undecodable() {
    let (why, _) =
        reason(Format::Avro, r#"{"type":"array","items":"null"}"#, b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f\0").await;
    assert!(why.ends_with("too many items for its size"), "{why}");
}

#[tokio::test]
async fn few_bytes_cannot_fill_wide_columns_without_end() {
    let fields: Vec<_> = (0..500).map(|n| format!(r#"{{"name":"f{n}","type":"long"}}"#)).collect();
    let schema = format!(
        r#"{{"type":"array","items":["null",{{"type":"record","name":"W","fields":[{}]}}]}}"#,
        fields.join(",")
    );
    let (why, _) = reason(Format::Avro, &schema, &[&b"\x80\x80\x02"[..], &[0; 16385]].concat()).await;
    assert!(why.ends_with("would take too much room"), "{why}");
}

#[tokio::test]
async fn imitating_json_stops_at_the_size_of_the_original() {
    let (mut topic, name) = (Topic::new().await, "n".repeat(255));
    let schema = format!(r#"{{"type":"array","items":{{"properties":{{"{name}":{{}}}}}}}}"#);
    let frame = topic.register("t-value", Format::Json, &schema).await;
    let sample = [&frame, format!(r#"[{{"{name}":null}}]"#).as_bytes()].concat();
    let mut decoders = Decoders::of_topic(&topic.registry, "t", &mut topic.table).await.unwrap();
    decoders.learn(&sample, &mut topic.table).await.unwrap();
    let typed = decoders.find(&Record { value: Some(&sample), ..Record::default() }).unwrap().unwrap();
    let (plan, many, mut out) =
        (typed.plan.imitations(&sample).remove(0), format!("[{}{{}}]", "{},".repeat(999)), Vec::new());
    assert_eq!(plan.encode(&Value::Struct(plan.decode(many.as_bytes()).unwrap()), many.len(), &mut out), None);
    assert!(out.len() < 2 * many.len());
}

#[tokio::test]
async fn values_nested_without_end_do_not_overflow_the_stack() {
    let chain = r#"{"type":"record","name":"L","fields":[{"name":"next","type":["null","L"]}]}"#;
    let (why, _) = reason(Format::Avro, chain, &vec![2; 100_000]).await;
    assert!(why.ends_with("nested more than 200 deep"), "{why}");
    let endless = r#"{"type":"record","name":"L","fields":[{"name":"next","type":"L"}]}"#;
    assert!(reason(Format::Avro, endless, b"").await.0.ends_with("nested more than 200 deep"));
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    assert_eq!(reason(Format::Json, r##"{"type":"array","items":{"$ref":"#"}}"##, deep.as_bytes()).await.0, "");
}

#[tokio::test]
async fn a_schema_that_doubles_at_each_level_adds_no_column() {
    let level = |n| format!("message M{n} {{ M{0} a = 1; M{0} b = 2; M{0} c = 3; }}", n + 1);
    let schema = format!(r#"syntax = "proto3"; {} message M30 {{}}"#, (0..30).map(level).collect::<String>());
    let (why, topic) = reason(Format::Protobuf, &schema, b"").await;
    assert_eq!(why, "schema 1 cannot be used: it has too many fields for a table");
    assert_eq!(topic.table, TableSchema::new());
}

#[tokio::test]
async fn the_deepest_schemas_can_be_stored_and_read_again() {
    let json = (0..40).fold("{}".to_owned(), |inner, _| format!(r#"{{"properties":{{"a":{inner}}}}}"#));
    let level = |n| format!("message M{n} {{ map<string, M{}> a = 1; }}", n + 1);
    let protobuf = format!(r#"syntax = "proto3"; {} message M40 {{}}"#, (0..40).map(level).collect::<String>());
    let record = |inner, n| format!(r#"{{"type":"record","name":"R{n}","fields":[{{"name":"a","type":{inner}}}]}}"#);
    let avro = (0..23).fold(r#""long""#.to_owned(), record);
    for (format, schema, body) in
        [(Format::Json, json, &b"{}"[..]), (Format::Protobuf, protobuf, b""), (Format::Avro, avro, b"\0")]
    {
        let (why, topic) = reason(format, &schema, body).await;
        let stored = serde_json::json!({"within": {"a": [&topic.table]}})["within"].to_string();
        assert_eq!((why.as_str(), serde_json::from_str::<serde_json::Value>(&stored).is_ok()), ("", true));
    }
}

#[tokio::test]
async fn an_avro_attribute_defines_no_type() {
    let stray = format!(r#"{{"type":"fixed","name":"F","namespace":"{}","size":1}}"#, "n".repeat(600));
    let schema = format!(r#"{{"type":"string","items":{stray},"values":{stray},"fields":[{{"type":{stray}}}]}}"#);
    assert_eq!(reason(Format::Avro, &schema, b"\x02a").await.0, "");
    let shadowed = r#"{"type":"record","name":"R","fields":[{"name":"a","type":{"type":"fixed","name":"F","size":1}},
        {"name":"b","type":{"type":"F","items":{"type":"fixed","name":"F","size":9}}}]}"#;
    assert_eq!(reason(Format::Avro, shadowed, b"ab").await.0, "");
}

#[test]
fn an_avro_name_is_as_long_as_the_registry_allows_at_most() {
    let is_usable = |length| {
        let text = format!(r#"{{"type":"fixed","name":"F","namespace":"{}","size":1}}"#, "n".repeat(length));
        let (mut decoders, schema) =
            (Decoders::default(), Schema { kind: Kind::AVRO, data: text.into(), properties: Default::default() });
        decoders.add_version(0, &schema, &mut TableSchema::new());
        decoders.find(&Record { value: Some(b"a"), schema_version: Some(0), ..Record::default() }).is_ok()
    };
    assert_eq!([511, 512].map(is_usable), [true, false]);
}

#[tokio::test]
async fn a_json_schema_cannot_have_long_parts_read_again_and_again() {
    let uses: Vec<_> = (0..300).map(|n| format!(r##""f{n}":{{"$ref":"#/$defs/a"}}"##)).collect();
    let schema = |part| format!(r#"{{"$defs":{{"a":{part}}},"properties":{{{}}}}}"#, uses.join(","));
    let reference = schema(format!(r##"{{"$ref":"#/{}"}}"##, "n".repeat(2000)));
    assert!(reason(Format::Json, &reference, b"{}").await.0.ends_with("a reference has more than 1024 bytes"));
    let symbols = schema(format!(r#"{{"enum":[{}0]}}"#, "0,".repeat(4000)));
    assert!(reason(Format::Json, &symbols, b"{}").await.0.ends_with("too many choices for a table"));
}
