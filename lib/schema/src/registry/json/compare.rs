//! Whether one JSON schema allows all that another does.
//!
//! One rule is laxer than Confluent's: a writer is taken not to write properties that it does not declare. So an
//! optional property can be added to an object that is open.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Documents, Place, listed};
use crate::avro::Effort;
use crate::quoted;

const MAX_DEPTH: usize = 100;
const LOWER_LIMITS: [&str; 5] = ["minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties"];
const UPPER_LIMITS: [&str; 5] = ["maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties"];
/// A reader may drop these, but not add or change them.
const UNCHANGING: &str = "pattern multipleOf uniqueItems not if then else contains prefixItems propertyNames \
    patternProperties dependencies dependentRequired dependentSchemas $ref";

pub(in crate::registry) fn reads(reader: &Documents, writer: &Documents) -> Result<(), String> {
    let mut comparison = Comparison { reader, writer, open: BTreeSet::new(), effort: Effort::new() };
    comparison.reads(reader.root(), writer.root())
}

struct Comparison<'a> {
    reader: &'a Documents,
    writer: &'a Documents,
    /// The pairs that are being compared, by their addresses. This is what ends a recursive schema.
    open: BTreeSet<(*const Value, *const Value)>,
    effort: Effort,
}

fn branches(schema: &Value) -> &[Value] {
    listed(schema.get("oneOf").unwrap_or(&schema["anyOf"]))
}

fn allowed(schema: &Value) -> Option<&[Value]> {
    schema.get("const").map(std::slice::from_ref).or_else(|| schema["enum"].as_array().map(Vec::as_slice))
}

/// What comparing a value with another may cost.
fn weight(value: &Value) -> usize {
    1 + match value {
        Value::Array(items) => items.iter().map(weight).sum(),
        Value::Object(members) => members.iter().map(|(name, it)| name.len() / 64 + weight(it)).sum(),
        Value::String(text) => text.len() / 64,
        _ => 0,
    }
}

impl<'a> Comparison<'a> {
    fn spend(&mut self, steps: usize) -> Result<(), String> {
        let may_go_on = self.effort.spend(steps) && self.open.len() < MAX_DEPTH;
        if may_go_on { Ok(()) } else { Err("the schemas are too large or too deep to compare".into()) }
    }

    fn reads(&mut self, reader: Place<'a>, writer: Place<'a>) -> Result<(), String> {
        self.spend(10 + weight(&reader.json["$ref"]) + weight(&writer.json["$ref"]))?;
        let (reader, writer) = (self.reader.follow(reader), self.writer.follow(writer));
        match (reader.json, writer.json) {
            (Value::Null | Value::Bool(true), _) | (_, Value::Bool(false)) => return Ok(()),
            (Value::Bool(false), _) => return Err("it is no longer allowed".into()),
            _ => {}
        }
        let pair = (std::ptr::from_ref(reader.json), std::ptr::from_ref(writer.json));
        if !self.open.insert(pair) {
            return Ok(());
        }
        let verdict = self.compare(reader, writer);
        self.open.remove(&pair);
        verdict
    }

    fn compare(&mut self, reader: Place<'a>, writer: Place<'a>) -> Result<(), String> {
        let (own, other) = (branches(reader.json), branches(writer.json));
        if !other.is_empty() && writer.json["type"].is_null() && writer.json["properties"].is_null() {
            return other.iter().try_for_each(|branch| self.reads(reader, writer.to(branch)));
        }
        for written in if other.is_empty() { std::slice::from_ref(writer.json) } else { other } {
            if !own.is_empty() && !own.iter().any(|it| self.reads(reader.to(it), writer.to(written)).is_ok()) {
                return Err("no alternative allows all that was allowed".into());
            }
        }
        for (index, part) in listed(&reader.json["allOf"]).iter().enumerate() {
            self.reads(reader.to(part), writer.to(writer.json["allOf"].get(index).unwrap_or(writer.json)))?;
        }
        self.compare_limits(reader.json, writer.json)?;
        self.compare_properties(reader, writer)?;
        let items = listed(&reader.json["items"]).iter().enumerate();
        let written = |index| writer.json["items"].get(index).unwrap_or(&writer.json["items"]);
        items.into_iter().try_for_each(|(index, item)| {
            self.reads(reader.to(item), writer.to(written(index))).map_err(|why| format!("items: {why}"))
        })
    }

    fn compare_limits(&mut self, reader: &Value, writer: &Value) -> Result<(), String> {
        let (kinds, written) = (listed(&reader["type"]), listed(&writer["type"]));
        self.spend(kinds.len() * written.len())?;
        let has = |kind: &Value| kinds.iter().any(|own| own == kind || (own == "number" && kind == "integer"));
        if !kinds.is_empty() && (written.is_empty() || !written.iter().all(has)) {
            return Err(format!(
                "the type {:.100} cannot be read as {:.100}",
                writer["type"].to_string(),
                reader["type"].to_string()
            ));
        }
        if let Some(values) = allowed(reader) {
            let written = allowed(writer).ok_or("only some values are still allowed")?;
            self.spend(values.iter().chain(written).map(weight).sum())?;
            let values: BTreeSet<_> = values.iter().map(Value::to_string).collect();
            if let Some(lost) = written.iter().map(Value::to_string).find(|value| !values.contains(value)) {
                return Err(format!("{lost:.100} is no longer allowed"));
            }
        }
        for (key, sign) in LOWER_LIMITS.map(|key| (key, 1.0)).into_iter().chain(UPPER_LIMITS.map(|key| (key, -1.0))) {
            if reader[key]
                .as_f64()
                .is_some_and(|own| writer[key].as_f64().is_none_or(|other| sign * own > sign * other))
            {
                return Err(format!("{key} is tighter"));
            }
        }
        for (key, own) in UNCHANGING.split(' ').filter_map(|key| Some((key, reader.get(key)?))) {
            self.spend(weight(own))?;
            if *own != writer[key] && (key, own) != ("uniqueItems", &Value::Bool(false)) {
                return Err(format!("{key} is new or has changed"));
            }
        }
        Ok(())
    }

    fn compare_properties(&mut self, reader: Place<'a>, writer: Place<'a>) -> Result<(), String> {
        let (own, other) = (&reader.json["properties"], &writer.json["properties"]);
        let (own_rest, other_rest) = (&reader.json["additionalProperties"], &writer.json["additionalProperties"]);
        self.spend(weight(&reader.json["required"]) + weight(&writer.json["required"]))?;
        let required = |place: Place<'a>| listed(&place.json["required"]).iter().filter_map(Value::as_str);
        let written: BTreeSet<_> = required(writer).collect();
        if let Some(name) = required(reader).find(|name| !written.contains(name) && own[name].get("default").is_none())
        {
            return Err(format!("the property {} is newly required, and has no default", quoted(name)));
        }
        let names = [own, other].into_iter().filter_map(Value::as_object).flat_map(|it| it.keys());
        for name in names.collect::<BTreeSet<_>>() {
            self.spend(1)?;
            if let Some(written) = other.get(name).or(Some(other_rest).filter(|rest| rest.is_object())) {
                let verdict = self.reads(reader.to(own.get(name).unwrap_or(own_rest)), writer.to(written));
                verdict.map_err(|why| format!("property {}: {why:.1000}", quoted(name)))?;
            }
        }
        self.reads(reader.to(own_rest), writer.to(other_rest)).map_err(|why| format!("additionalProperties: {why}"))
    }
}
