//! The bodies of policies: what is accepted is accepted again as it is, reads back, and can be shown.
#![no_main]

use geminga_admin::policies::{Level, Policies, TABLE};
use geminga_fuzz::{Input, within};
use serde_json::{Value, json};

const MAX_ERROR_BYTES: usize = 4096;

/// Mostly a value that fits an OpenAPI schema, with the odd part that does not.
fn value(schema: &Value, input: &mut Input) -> Value {
    let text = |input: &mut Input| String::from_utf8_lossy(input.part()).into_owned();
    let kinds = ["null", "boolean", "integer", "number", "string", "quoted", "array", "object"];
    let kind = schema["type"].as_str().filter(|_| input.below(8) < 7).unwrap_or_else(|| *input.pick(&kinds));
    match (kind, schema["properties"].as_object(), schema["enum"].as_array()) {
        ("string", _, Some(choices)) => input.pick(choices).clone(),
        ("string", ..) => text(input).repeat(1 + input.below(40)).into(),
        ("boolean", ..) => (input.below(2) == 1).into(),
        ("integer", ..) => (input.number() as i64).wrapping_mul(*input.pick(&[1, -1])).into(),
        ("number", ..) => json!(input.number() as f64 * input.pick(&[0.5, -1.0, 1e300])),
        ("quoted", ..) => input.number().to_string().into(),
        ("array", ..) => (0..input.below(3)).map(|_| value(&schema["items"], input)).collect(),
        ("object", Some(fields), _) => fields.iter().map(|(name, field)| (name, value(field, input))).collect(),
        ("object", ..) => {
            (0..input.below(3)).map(|_| (text(input), value(&schema["additionalProperties"], input))).collect()
        }
        _ => Value::Null,
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (mut input, mut policies) = (Input(&data[..data.len().min(256)]), Policies::default());
    while !input.is_empty() {
        let policy = input.pick(&TABLE);
        let Some(endpoint) = policy.endpoint(*input.pick(&[Level::Namespace, Level::Topic])) else { continue };
        let given = value(&policy.shape.schema(), &mut input);
        match within(256 * given.to_string().len() + (64 << 10), || policy.accept(&given, endpoint)) {
            Ok(accepted) => {
                assert_eq!(policy.accept(&accepted, endpoint).as_ref(), Ok(&accepted), "{} {given}", policy.name);
                policy.set(&mut policies, Some(accepted.clone()));
                assert_eq!(policy.value(&policies), Some(&accepted));
            }
            Err(rejection) => assert!(rejection.1.len() < MAX_ERROR_BYTES, "{rejection:?}"),
        }
    }
    assert!(policies.to_object("c1").is_object());
});
