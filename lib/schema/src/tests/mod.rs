//! Stories of schemas, and their vocabulary.

mod avro;
mod kinds;
mod registry;
mod store;

use std::collections::BTreeMap;

use crate::avro::Effort;
use crate::definition::Definition;
use crate::{Kind, Schema};

fn schema(kind: Kind, text: &str) -> Schema {
    Schema::from_text(kind, text.into(), BTreeMap::new()).unwrap()
}

fn record(fields: &str) -> String {
    format!(r#"{{"type":"record","name":"Top","fields":[{fields}]}}"#)
}

/// A record with one field of this type.
fn holding(kind: &str) -> String {
    record(&format!(r#"{{"name":"f","type":{kind}}}"#))
}

fn reads(reader: &Schema, writer: &Schema) -> Result<(), String> {
    Definition::parse(reader).unwrap().reads(&Definition::parse(writer).unwrap(), &mut Effort::new())
}
