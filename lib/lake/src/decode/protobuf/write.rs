//! From cells to Protobuf's bytes, with the fields in the order of their numbers. Stored files depend on exactly this.

use super::{DELIMITED, wire_type};
use crate::decode::plan::{Field, Node};
use crate::decode::value::Value;
use crate::decode::wire::{put_delimited, put_float, put_varint, put_zigzag};

pub(in crate::decode) fn encode(message: &Node, value: &Value<'_>, out: &mut Vec<u8>) -> Option<()> {
    let Node::Record(fields) = message else { return Some(()) };
    fields.iter().try_for_each(|it| field(it, value.at(it.place), out))
}

fn field(Field { node, number, is_packed, .. }: &Field, value: &Value<'_>, out: &mut Vec<u8>) -> Option<()> {
    match (node, value) {
        (_, Value::Null) => Some(()),
        (Node::Optional { node, .. }, _) => tagged(*number, node, value, out),
        (Node::List(item), Value::List(items)) if *is_packed && !items.is_empty() => {
            put_varint((u64::from(*number) << 3) | DELIMITED, out);
            delimited(out, |out| items.iter().try_for_each(|it| one(item, it, out)))
        }
        (Node::List(item), Value::List(items)) => items.iter().try_for_each(|it| tagged(*number, item, it, out)),
        (Node::Map(..), Value::List(entries)) => entries.iter().try_for_each(|it| tagged(*number, node, it, out)),
        _ => unless_default(*number, node, value, out),
    }
}

fn tagged(number: u32, node: &Node, value: &Value<'_>, out: &mut Vec<u8>) -> Option<()> {
    put_varint((u64::from(number) << 3) | wire_type(node), out);
    one(node, value, out)
}

/// A default is written as nothing but zeros, and no other value is.
fn unless_default(number: u32, node: &Node, value: &Value<'_>, out: &mut Vec<u8>) -> Option<()> {
    let start = out.len();
    put_varint((u64::from(number) << 3) | wire_type(node), out);
    let after_tag = out.len();
    one(node, value, out)?;
    if out[after_tag..].iter().all(|byte| *byte == 0) {
        out.truncate(start);
    }
    Some(())
}

fn one(node: &Node, value: &Value<'_>, out: &mut Vec<u8>) -> Option<()> {
    match (node, value) {
        (Node::Record(_), Value::Struct(_)) | (Node::Empty, _) => delimited(out, |out| encode(node, value, out))?,
        (Node::Map(key, item), Value::Struct(_)) => {
            delimited(out, |out| tagged(1, key, value.at(0), out).and_then(|()| tagged(2, item, value.at(1), out)))?;
        }
        (Node::Seconds, Value::Long(micros)) => delimited(out, |out| {
            unless_default(1, &Node::Varint, &Value::Long(micros.div_euclid(1_000_000)), out)?;
            unless_default(2, &Node::Varint, &Value::Long(micros.rem_euclid(1_000_000) * 1000), out)
        })?,
        (Node::Boolean, Value::Boolean(flag)) => out.push(u8::from(*flag)),
        (Node::Long, Value::Long(number)) => put_zigzag(*number, out),
        (Node::Varint, Value::Long(number)) => put_varint(*number as u64, out),
        (Node::Uint64, Value::Decimal(number)) => put_varint(*number as u64, out),
        (Node::Fixed32 | Node::Sfixed32, Value::Long(number)) => out.extend_from_slice(&number.to_le_bytes()[..4]),
        (Node::Fixed64, Value::Decimal(number)) => out.extend_from_slice(&number.to_le_bytes()[..8]),
        (Node::Sfixed64, Value::Long(number)) => out.extend_from_slice(&number.to_le_bytes()),
        (Node::Float, Value::Double(number)) => put_float(*number, out),
        (Node::Double, Value::Double(number)) => out.extend_from_slice(&number.to_le_bytes()),
        (Node::Text, Value::Text(text)) => put_delimited(text.as_bytes(), out),
        (Node::Bytes, Value::Bytes(bytes)) => put_delimited(bytes, out),
        (Node::Enum(symbols), Value::Text(text)) => {
            let number = symbols.iter().find(|it| it.1 == *text).map(|it| it.0).or_else(|| text.parse().ok())?;
            put_varint(number as u64, out);
        }
        _ => return None,
    }
    Some(())
}

/// Puts the length before whatever `write` appends.
fn delimited(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> Option<()>) -> Option<()> {
    let start = out.len();
    write(out)?;
    let end = out.len();
    put_varint((end - start) as u64, out);
    let length_bytes = out.len() - end;
    out[start..].rotate_right(length_bytes);
    Some(())
}
