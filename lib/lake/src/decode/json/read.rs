//! From JSON text to cells. The nodes bound the depth. Members that they do not have are skipped.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Error as _, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::decode::Fault;
use crate::decode::plan::Node;
use crate::decode::value::{Budget, Value};

pub(in crate::decode) fn decode<'a>(root: &'a Node, body: &'a [u8], budget: &mut Budget) -> Result<Value<'a>, Fault> {
    let text = str::from_utf8(body).map_err(|_| "it is not UTF-8")?.trim_ascii();
    // The parts of an object are checked as it is taken apart.
    let is_object = matches!(root, Node::Record(_)) && text.starts_with('{');
    let checked = if is_object { Ok(text) } else { serde_json::from_str(text).map(RawValue::get) };
    read(root, checked.map_err(|cause| cause.to_string())?, budget)
}

fn read<'a>(node: &'a Node, text: &'a str, budget: &mut Budget) -> Result<Value<'a>, Fault> {
    let mistyped = |wanted: &str| format!("{text:.40} is not {wanted}");
    let mut items = Vec::new();
    Ok(match (node, text.as_bytes().first().copied().unwrap_or_default()) {
        (_, b'n') => Value::Null,
        (Node::Json, _) => Value::Text(text.into()),
        (Node::Boolean, first @ (b't' | b'f')) => Value::Boolean(first == b't'),
        (Node::Boolean, _) => return Err(mistyped("a boolean")),
        (Node::Long, _) => match text.parse().map_err(|_| text.parse::<f64>()) {
            Ok(number) => Value::Long(number),
            Err(Ok(number)) if number.abs() >= (1u64 << 53) as f64 => Value::Null,
            Err(Ok(number)) if number.fract() == 0.0 => Value::Long(number as i64),
            Err(_) => return Err(mistyped("an integer")),
        },
        (Node::Double, _) => Value::Double(text.parse().map_err(|_| mistyped("a number"))?),
        (Node::Text, b'"') if !text.contains('\\') => Value::Text(text[1..text.len() - 1].into()),
        (Node::Text, _) => Value::Text(serde_json::from_str::<String>(text).map_err(|_| mistyped("a string"))?.into()),
        (Node::Record(fields), b'{') => {
            let mut cells = budget.cells(fields)?;
            each_part(text, |name, text| {
                let Some(field) = fields.iter().find(|field| field.name == name) else { return budget.spend(1) };
                cells[field.place] = read(&field.node, text, budget).map_err(|why| format!("{name:.100}: {why}"))?;
                Ok(())
            })?;
            Value::Struct(cells)
        }
        (Node::Map(_, item), b'{') => {
            each_part(text, |name, text| {
                budget.spend(3)?;
                items.push(Value::Struct(vec![Value::Text(name), read(item, text, budget)?]));
                Ok(())
            })?;
            Value::map(items)
        }
        (Node::List(item), b'[') => {
            each_part(text, |_, text| {
                budget.spend(1)?;
                items.push(read(item, text, budget)?);
                Ok(())
            })?;
            Value::List(items)
        }
        (Node::List(_), _) => return Err(mistyped("an array")),
        _ => return Err(mistyped("an object")),
    })
}

/// Puts fields in the order of a sample's members, and shows nulls where it does.
pub(in crate::decode) fn imitate(node: &mut Node, sample: &[u8]) {
    let Ok(text) = str::from_utf8(sample) else { return };
    match node {
        Node::Record(fields) => {
            let (mut ranks, mut seen, mut has_null) = (vec![None; fields.len()], 0, false);
            _ = each_part(text, |name, text| {
                if let Some(index) = fields.iter().position(|field| field.name == name) {
                    (seen, has_null) = (seen + 1, has_null || text == "null");
                    ranks[index] = Some(seen);
                    imitate(&mut fields[index].node, text.as_bytes());
                }
                Ok(())
            });
            if seen == 0 {
                return;
            }
            // One that the sample lacks stays behind the one that it followed.
            let mut last = 0;
            let ranked = fields.drain(..).zip(ranks).map(|(mut field, rank)| {
                field.shows_null = rank.is_some() && (has_null || field.shows_null);
                last = rank.unwrap_or(last);
                (last, field)
            });
            let mut ranked: Vec<_> = ranked.collect();
            ranked.sort_by_key(|(rank, _)| *rank);
            fields.extend(ranked.into_iter().map(|(_, field)| field));
        }
        Node::List(item) | Node::Map(_, item) => {
            _ = each_part(text, |_, text| {
                imitate(item, text.as_bytes());
                Ok(())
            });
        }
        _ => {}
    }
}

/// Gives each member of an object, or each item of an array without a name, as text that is valid JSON.
fn each_part<'a>(text: &'a str, take: impl FnMut(Cow<'a, str>, &'a str) -> Result<(), Fault>) -> Result<(), Fault> {
    let (mut parser, mut parts) = (serde_json::Deserializer::from_str(text), Parts { take, fault: None });
    let parsed = parser.deserialize_any(&mut parts).and_then(|()| parser.end());
    parsed.map_err(|cause| parts.fault.unwrap_or_else(|| cause.to_string()))
}

struct Parts<F> {
    take: F,
    fault: Option<Fault>,
}

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a, F: FnMut(Cow<'a, str>, &'a str) -> Result<(), Fault>> Parts<F> {
    fn give(&mut self, name: Cow<'a, str>, part: &'a RawValue) -> Result<(), &'static str> {
        self.fault = (self.take)(name, part.get()).err();
        if self.fault.is_none() { Ok(()) } else { Err("a part is refused") }
    }
}

impl<'a, F: FnMut(Cow<'a, str>, &'a str) -> Result<(), Fault>> Visitor<'a> for &mut Parts<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some((Name(name), part)) = members.next_entry()? {
            self.give(name, part).map_err(A::Error::custom)?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(part) = items.next_element()? {
            self.give(Cow::Borrowed(""), part).map_err(A::Error::custom)?;
        }
        Ok(())
    }
}
