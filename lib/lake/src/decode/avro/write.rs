//! From cells to Avro's bytes. Stored files depend on exactly this.

use super::null_index;
use crate::decode::plan::Node;
use crate::decode::value::Value;
use crate::decode::wire::{put_float, put_zigzag};

pub(in crate::decode) fn encode(node: &Node, value: &Value<'_>, out: &mut Vec<u8>) -> Option<()> {
    match (node, value) {
        (Node::Nothing | Node::Empty, _) => {}
        (Node::Boolean, Value::Boolean(flag)) => out.push(u8::from(*flag)),
        (Node::Long | Node::Date | Node::Micros, Value::Long(number)) => put_zigzag(*number, out),
        (Node::Millis, Value::Long(micros)) => put_zigzag(micros / 1000, out),
        (Node::Float, Value::Double(number)) => put_float(*number, out),
        (Node::Double, Value::Double(number)) => out.extend_from_slice(&number.to_le_bytes()),
        (Node::Text, Value::Text(text)) => put_bytes(text.as_bytes(), out),
        (Node::Bytes, Value::Bytes(bytes)) => put_bytes(bytes, out),
        (Node::Fixed(_) | Node::Ancestor(_), Value::Bytes(bytes)) => out.extend_from_slice(bytes),
        (Node::Enum(symbols), Value::Text(text)) => put_zigzag(symbols.iter().find(|it| it.1 == *text)?.0, out),
        (Node::Decimal { size: Some(size), .. }, Value::Decimal(number)) => {
            out.extend_from_slice(&number.to_be_bytes()[16usize.checked_sub(*size)?..]);
        }
        (Node::Decimal { size: None, .. }, Value::Decimal(number)) => {
            let spare_bits = (number ^ (number >> 127)).leading_zeros() as usize - 1;
            put_bytes(&number.to_be_bytes()[spare_bits / 8..], out);
        }
        (Node::Optional { is_null_first, .. }, Value::Null) => put_zigzag(i64::from(!is_null_first), out),
        (Node::Optional { is_null_first, node }, _) => {
            put_zigzag(i64::from(*is_null_first), out);
            encode(node, value, out)?;
        }
        (Node::Record(fields), Value::Struct(_)) => {
            fields.iter().try_for_each(|field| encode(&field.node, value.at(field.place), out))?;
        }
        (Node::Union(branches), Value::Null) => put_zigzag(null_index(branches), out),
        (Node::Union(branches), Value::Struct(_)) => {
            let branch = branches.iter().find(|branch| !value.at(branch.place).is_null())?;
            put_zigzag(branch.number.into(), out);
            encode(&branch.node, value.at(branch.place), out)?;
        }
        (Node::List(item), Value::List(items)) => put_block(items, out, |it, out| encode(item, it, out))?,
        (Node::Map(key, item), Value::List(entries)) => {
            put_block(entries, out, |it, out| encode(key, it.at(0), out).and_then(|()| encode(item, it.at(1), out)))?;
        }
        _ => return None,
    }
    Some(())
}

fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    put_zigzag(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}

fn put_block(
    items: &[Value<'_>],
    out: &mut Vec<u8>,
    put: impl Fn(&Value<'_>, &mut Vec<u8>) -> Option<()>,
) -> Option<()> {
    if !items.is_empty() {
        put_zigzag(items.len() as i64, out);
        items.iter().try_for_each(|item| put(item, out))?;
    }
    out.push(0);
    Some(())
}
