//! JSON Schema: its documents, and the references between and within them. Nothing is ever fetched.

mod compare;

pub(super) use compare::reads;
use serde_json::Value;

use super::Resolved;

const TYPES: [&str; 7] = ["null", "boolean", "integer", "number", "string", "array", "object"];
/// Of references that lead to references.
const MAX_HOPS: usize = 32;

pub struct Documents {
    root: Value,
    imports: Vec<(String, Value)>,
}

/// A schema within a document.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    document: &'a Value,
    pub json: &'a Value,
}

impl<'a> Place<'a> {
    /// Another in the same document.
    pub fn to(self, json: &'a Value) -> Self {
        Self { json, ..self }
    }
}

impl Documents {
    pub fn parse(schema: &Resolved) -> Result<Self, String> {
        let parse = |text: &str| serde_json::from_str::<Value>(text).map_err(|cause| cause.to_string());
        let imports = schema.imports.iter().map(|(name, text)| Ok((name.clone(), parse(text)?)));
        let documents = Self { root: parse(&schema.text)?, imports: imports.collect::<Result<_, String>>()? };
        check(&documents.root).map(|()| documents)
    }

    pub fn root(&self) -> Place<'_> {
        Place { document: &self.root, json: &self.root }
    }

    /// Where its `$ref` leads, as far as that can be found.
    pub fn follow<'a>(&'a self, place: Place<'a>) -> Place<'a> {
        std::iter::successors(Some(place), |place| self.target(*place)).take(MAX_HOPS).last().unwrap_or(place)
    }

    fn target<'a>(&'a self, place: Place<'a>) -> Option<Place<'a>> {
        let reference = place.json["$ref"].as_str()?;
        let (name, pointer) = reference.split_once('#').unwrap_or((reference, ""));
        let document = match self.imports.iter().find(|(known, json)| known == name || json["$id"] == name) {
            _ if name.is_empty() || place.document["$id"] == name => place.document,
            imported => &imported?.1,
        };
        Some(Place { document, json: document.pointer(pointer)? })
    }
}

/// The recursion here is bounded by that of the JSON parser.
fn check(schema: &Value) -> Result<(), String> {
    if !schema.is_object() && !schema.is_boolean() {
        return Err("a JSON schema is an object or a boolean".into());
    }
    if let Some(unknown) = listed(&schema["type"]).iter().find(|kind| !TYPES.iter().any(|known| *kind == known)) {
        return Err(format!("{:.200} is not a type", unknown.to_string()));
    }
    if !matches!(schema["properties"], Value::Null | Value::Object(_)) {
        return Err("properties must be an object".into());
    }
    let members = ["properties", "definitions", "$defs"].into_iter().filter_map(|key| schema[key].as_object());
    let others = ["items", "additionalProperties", "oneOf", "anyOf", "allOf"].into_iter();
    members.flat_map(|it| it.values()).chain(others.flat_map(|key| listed(&schema[key]))).try_for_each(check)
}

/// An array's items, or else the value itself, unless it is missing.
fn listed(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(items) => items,
        single => std::slice::from_ref(single),
    }
}
