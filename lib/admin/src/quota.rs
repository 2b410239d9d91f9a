//! A tenant's quota: what all its namespaces in one cluster may use together.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::shape::{Field, Shape};

const FIELDS: &[Field] = &[
    Field::new("publishMessagesPerSecond", Shape::Long),
    Field::new("publishBytesPerSecond", Shape::Long),
    Field::new("dispatchMessagesPerSecond", Shape::Long),
    Field::new("dispatchBytesPerSecond", Shape::Long),
    Field::new("storageBytes", Shape::Long),
    Field::new("topics", Shape::Long),
];
pub const SHAPE: Shape = Shape::Object(FIELDS);

/// What is left out is not limited.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Quota {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub publish_messages_per_second: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub publish_bytes_per_second: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dispatch_messages_per_second: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dispatch_bytes_per_second: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topics: Option<u64>,
}

impl Quota {
    /// Reads one that was sent. An unknown field is a mistake, since dropping it would lift the limit that was meant.
    pub fn accept(given: &Value) -> Result<Self, String> {
        let read = SHAPE.read(given)?;
        for (name, value) in given.as_object().into_iter().flatten() {
            if FIELDS.iter().all(|field| field.name != name) {
                let known: Vec<_> = FIELDS.iter().map(|field| field.name).collect();
                return Err(format!("a quota has no {name:.100}; it has {}", known.join(", ")));
            }
            if !value.is_null() && read[name].as_u64().is_none_or(|limit| limit == 0) {
                return Err(format!("{name} must be 1 or more; leave it out for no limit"));
            }
        }
        Self::deserialize(read).map_err(|cause| cause.to_string())
    }
}

#[test]
fn a_quota_that_could_be_misread_is_refused() {
    use serde_json::json;
    let quota = Quota::accept(&json!({"topics": "5", "storageBytes": null}));
    assert_eq!(quota, Ok(Quota { topics: Some(5), ..Quota::default() }));
    for given in [json!({"topic": 5}), json!({"topics": 0}), json!({"topics": -1}), json!({"topics": 0.5}), json!(5)] {
        assert!(Quota::accept(&given).is_err(), "{given}");
    }
}
