//! Subjects, ids and references as Confluent's clients know them, and compatibility in each format.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use geminga_meta::{Memory, Txn};
use prost::Message;
use prost_reflect::prost_types::FileDescriptorSet;

use super::{holding, record};
use crate::registry::message_in;
use crate::{Entry, Format, Level, Reference, Registry, RegistryError, Resolved};

fn registry() -> Registry {
    Registry::new(Arc::new(Memory::new()), &"a/b".parse().unwrap())
}

fn entry(format: Format, text: &str) -> Entry {
    Entry { schema_type: format, schema: text.into(), references: Vec::new() }
}

fn code<T>(outcome: Result<T, RegistryError>) -> Result<T, u32> {
    outcome.map_err(|error| if let RegistryError::Refused(code, _) = error { code } else { 0 })
}

/// The version and the id.
async fn add(registry: &Registry, name: &str, entry: Entry) -> Result<(i64, u32), u32> {
    code(registry.register(name, entry, &Txn::new()).await).map(|it| (it.version, it.id))
}

async fn may_follow(format: Format, old: &str, new: &str) -> bool {
    let registry = registry();
    add(&registry, "s", entry(format, old)).await.unwrap();
    registry.objection("s", None, entry(format, new)).await.unwrap().is_none()
}

#[tokio::test]
async fn schemas_that_are_registered_at_once_get_one_id_each() {
    let (registry, mut tasks) = (registry(), tokio::task::JoinSet::new());
    for n in 0..60 {
        let (registry, text) = (registry.clone(), format!(r#"{{"title":"{}"{}}}"#, n % 20, " ".repeat(n)));
        tasks.spawn(async move {
            (n % 20, add(&registry, &format!("s{}", n % 3), entry(Format::Json, &text)).await.unwrap().1)
        });
    }
    let pairs: std::collections::BTreeSet<_> = tasks.join_all().await.into_iter().collect();
    assert_eq!((pairs.len(), registry.ids_of("s0").await.unwrap().0), (20, 20));
    assert!(registry.subject("s1").await.unwrap().live().map(|it| it.version).eq(1..=20));
}

#[tokio::test]
async fn the_level_of_the_subject_or_else_the_namespace_decides() {
    let (registry, none) = (registry(), Txn::new());
    let [int, long, empty, text] = [holding(r#""int""#), holding(r#""long""#), record(""), holding(r#""string""#)]
        .map(|it| entry(Format::Avro, &it));
    assert_eq!(add(&registry, "s", long.clone()).await, Ok((1, 1)));
    assert_eq!(add(&registry, "s", int.clone()).await, Err(409));
    registry.set_level(None, Some(Level::Forward), &none).await.unwrap();
    assert_eq!(add(&registry, "s", int).await, Ok((2, 2)));
    registry.set_level(Some("s"), Some(Level::BackwardTransitive), &none).await.unwrap();
    assert_eq!(add(&registry, "s", empty).await, Ok((3, 3)));
    let text = Entry { schema: text.schema.replace(r#""string""#, r#""string","default":"""#), ..text };
    assert_eq!(add(&registry, "s", text.clone()).await, Err(409));
    assert_eq!(registry.objection("s", Some(3), text).await, Ok(None));
    assert_eq!(registry.register("t", long, &Txn::new().if_exists("no")).await, Err(RegistryError::Superseded));
}

#[tokio::test]
async fn deletion_is_soft_first_spares_what_is_referred_to_and_keeps_the_id() {
    let (registry, none) = (registry(), Txn::new());
    let inner = entry(Format::Avro, r#"{"type":"fixed","name":"Inner","size":1}"#);
    let mut outer = entry(Format::Avro, &holding(r#""Inner""#));
    assert_eq!(add(&registry, "outer", outer.clone()).await, Err(42201));
    outer.references.push(Reference { name: "Inner".into(), subject: "inner".into(), version: -1, id: 77 });
    assert_eq!(add(&registry, "outer", outer.clone()).await, Err(42201));
    add(&registry, "inner", inner.clone()).await.unwrap();
    assert_eq!(add(&registry, "outer", outer).await, Ok((1, 2)));
    let delete = async |name, only, is_permanent| code(registry.delete(name, only, is_permanent, &none).await);
    assert_eq!(delete("inner", None, false).await, Err(42206));
    assert_eq!(delete("outer", None, true).await, Err(40405));
    assert_eq!(delete("outer", Some(2), false).await, Err(40402));
    assert_eq!(delete("outer", Some(-1), false).await, Ok(vec![1]));
    assert_eq!(delete("outer", Some(1), false).await, Err(40406));
    assert_eq!(delete("inner", None, false).await, Ok(vec![1]));
    assert_eq!(add(&registry, "inner", inner).await, Ok((2, 1)));
    assert_eq!(delete("outer", None, true).await, Ok(vec![1]));
    assert_eq!(delete("outer", None, true).await, Err(40401));
    assert_eq!(registry.resolve(2).await.unwrap().unwrap().imports.len(), 1);
}

#[tokio::test]
async fn json_schemas_may_only_widen() {
    let object = |rest: &str| format!(r#"{{"type":"object","properties":{{"a":{{"type":"integer"}}}}{rest}}}"#);
    let chain = |kind| format!(r##"{{"properties":{{"v":{{"type":"{kind}"}},"next":{{"$ref":"#"}}}}}}"##);
    let widenings = [
        (r#"{"type":"integer"}"#.into(), r#"{"type":["number","null"]}"#.into()),
        (r#"{"type":"string"}"#.into(), r#"{"oneOf":[{"type":"null"},{"type":"string"}]}"#.into()),
        (r#"{"enum":["a"]}"#.into(), r#"{"enum":["b","a"]}"#.into()),
        (r#"{"maxLength":1}"#.into(), r#"{"maxLength":2}"#.into()),
        (r#"{"minimum":2}"#.into(), r#"{"minimum":1}"#.into()),
        (r#"{"items":{"pattern":"a"}}"#.into(), r#"{"items":{}}"#.into()),
        (object(r#","required":["a"]"#), object("")),
        (object(r#","additionalProperties":false"#), object("")),
        (r#"{"type":"object","additionalProperties":false}"#.into(), object(r#","additionalProperties":false"#)),
        (chain("integer"), chain("number")),
    ];
    for (narrow, wide) in widenings {
        assert!(may_follow(Format::Json, &narrow, &wide).await, "{narrow} {wide}");
        assert!(!may_follow(Format::Json, &wide, &narrow).await, "{wide} {narrow}");
    }
    assert!(may_follow(Format::Json, r#"{"type":"object"}"#, &object("")).await);
    assert_eq!(add(&registry(), "s", entry(Format::Json, r#"{"type":"text"}"#)).await, Err(42201));
}

#[tokio::test]
async fn protobuf_fields_must_keep_their_encoding() {
    let file = |body: &str| format!("syntax = \"proto3\"; message M {{ {body} }}");
    let old = file("int32 a = 1; string b = 2; map<string, int32> c = 3; message N {}");
    for (body, is_fine) in [
        ("int64 renamed = 1; bytes b = 2; map<string, int64> d = 3; bool new = 4; message N {}", true),
        ("sint32 a = 1; message N {}", false),
        ("map<string, string> c = 3; message N {}", false),
        ("oneof o { int32 a = 1; string b = 2; } message N {}", false),
        ("int32 a = 1;", false),
    ] {
        assert_eq!(may_follow(Format::Protobuf, &old, &file(body)).await, is_fine, "{body}");
    }
}

const RICH: &str = r#"syntax = "proto3"; package p.q; import "google/protobuf/timestamp.proto"; import "google/type/date.proto";
    option java_package = "com.p";
    message M { optional int32 a = 1; oneof o { string b = 2; E e = 3; } map<string, N> m = 4; reserved 9 to 11;
      repeated int32 r = 5 [packed = false]; google.protobuf.Timestamp t = 6; google.type.Date d = 7; message N { M m = 1; } }
    enum E { A = 0; B = -1; }"#;

fn respelt(text: &str, is_serialized: bool) -> String {
    Resolved { format: Format::Protobuf, text: text.into(), imports: Vec::new() }.respelt(is_serialized).unwrap()
}

#[tokio::test]
async fn protobuf_as_text_and_as_a_descriptor_is_one_schema() {
    let (registry, proto2) =
        (registry(), r#"message M { required string s = 1 [default = "a\"b"]; optional bool f = 2; }"#);
    for (id, text) in (1..).zip([RICH, proto2]) {
        let descriptor = respelt(text, true);
        for spelling in [text, &descriptor, &respelt(&descriptor, false)] {
            assert_eq!(
                add(&registry, &id.to_string(), entry(Format::Protobuf, spelling)).await,
                Ok((1, id)),
                "{spelling}"
            );
        }
    }
}

#[test]
fn pulsars_set_of_files_may_be_in_any_order_but_not_in_a_circle() {
    let imports = vec![("a.proto".into(), "message A { optional int32 n = 1; }".into())];
    let text = r#"import "a.proto"; import "google/protobuf/empty.proto"; message B { optional A a = 1; }"#.into();
    let root = Resolved { format: Format::Protobuf, text, imports }.descriptor().unwrap();
    let mut set = FileDescriptorSet { file: root.parent_pool().file_descriptor_protos().cloned().collect() };
    set.file.reverse();
    assert_eq!(message_in(&set.encode_to_vec(), "B").unwrap().fields().len(), 1);
    set.file[2].dependency.push("default".into());
    assert_eq!(message_in(&set.encode_to_vec(), "B").unwrap_err(), "its files import each other");
}

#[test]
fn no_damaged_descriptor_or_endless_option_panics() {
    let whole = STANDARD.decode(respelt(RICH, true)).unwrap();
    for (at, bit) in (0..whole.len()).flat_map(|at| [0, 1, 3].map(|bit| (at, bit))) {
        let mut damaged = whole.clone();
        damaged[at] ^= 1 << bit;
        let schema = Resolved { format: Format::Protobuf, text: STANDARD.encode(damaged), imports: Vec::new() };
        assert_eq!(schema.respelt(false).is_ok(), schema.descriptor().is_ok());
    }
    let compiled =
        |text: &str| Resolved { format: Format::Protobuf, text: text.into(), imports: Vec::new() }.descriptor();
    assert!(compiled("import public \"default\"; message M {}").is_err());
    assert!(compiled("package google.protobuf; message FileOptions {}").is_err());
    assert!(!compiled(RICH).unwrap().messages().next().unwrap().get_field(5).unwrap().is_packed());
    let endless = format!(
        "import \"google/protobuf/descriptor.proto\"; message M {{ optional M m = 1; }}
         extend google.protobuf.FileOptions {{ optional M o = 5000; }} option (o) = {{ {} {} }};",
        "m {".repeat(50_000),
        "}".repeat(50_000)
    );
    assert!(respelt(&endless, true).len() < 200);
}
