//! Schemas of every kind: one that is accepted can follow itself, and a verdict on two holds in both directions.
#![no_main]

use std::sync::LazyLock;

use geminga_fuzz::{Input, within};
use geminga_meta::{Memory, Txn};
use geminga_schema::{Error, Schema, Store, Strategy, Subject};
use tokio::runtime::{Builder, Runtime};

const MAX_ERROR_BYTES: usize = 8192;
const NATIVE: &str = r#"{"fileDescriptorSet":"CgMKAWE=","rootMessageTypeName":"M","rootFileDescriptorName":"a"}"#;

/// A record around each type of the table that resolution is tested with.
static RECORDS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let rows = include_str!("../../lib/schema/fixtures/resolution.txt").lines().filter(|row| !row.starts_with('#'));
    let record = |kind| format!(r#"{{"type":"record",/**/"name":"n.Top","fields":[{{"name":"f","type":{kind}}}]}}"#);
    rows.flat_map(|row| row.split(" | ").skip(2)).map(record).collect()
});
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Builder::new_current_thread().enable_all().build().unwrap());

fn schema(input: &mut Input) -> Option<Schema> {
    let (kind, bytes) = match input.below(8) {
        5 => ("PROTOBUF_NATIVE", input.edited(&[NATIVE])),
        6 => ("KEY_VALUE", input.edited(&[format!(r#"{{"key":"","value":{}}}"#, RECORDS[0])])),
        7 => {
            return Some(Schema {
                data: input.part().to_vec().into(),
                ..schema_of("KEY_VALUE", r#"{"key":1,"value":1}"#)?
            });
        }
        _ => ("AVRO", input.edited(&RECORDS)),
    };
    let schema = schema_of(kind, &String::from_utf8_lossy(&bytes))?;
    assert_eq!(schema_of(kind, &schema.text()).as_ref(), Some(&schema));
    Some(schema)
}

fn schema_of(kind: &str, text: &str) -> Option<Schema> {
    Schema::from_text(kind.parse().unwrap(), text.into(), [("value.schema.type".into(), "AVRO".into())].into()).ok()
}

/// Whether `new` may follow `old`, if `old` is valid.
async fn follows(new: &Schema, old: &Schema, strategy: Strategy) -> Option<Result<(), Error>> {
    let (store, subject) = (Store::new(std::sync::Arc::new(Memory::new())), Subject::of(&"t".parse().unwrap()));
    let registered = store.register(&subject, old, strategy, &Txn::new(), 0).await;
    registered.inspect_err(|cause| assert!(cause.to_string().len() < MAX_ERROR_BYTES, "{cause}")).ok()?;
    Some(store.history(&subject).await.unwrap().check(new, strategy).await)
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut input = Input(data);
    let (Some(one), Some(other)) = (schema(&mut input), schema(&mut input)) else { return };
    drop(one.text());
    let judge = |new, old, strategy| within(4 << 20, || RUNTIME.block_on(follows(new, old, strategy)));
    let Some(own) = judge(&one, &one, Strategy::Full) else { return };
    assert_eq!(own, Ok(()), "{}", one.text());
    if let Some(backward) = judge(&one, &other, Strategy::Backward) {
        assert_eq!(Some(backward.is_ok()), judge(&other, &one, Strategy::Forward).map(|it| it.is_ok()));
    }
});
