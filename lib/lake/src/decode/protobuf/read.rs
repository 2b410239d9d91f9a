//! From Protobuf's bytes to cells. The nodes bound the depth. Fields that they do not have are skipped.

use super::{DELIMITED, EIGHT_BYTES, FOUR_BYTES, VARINT, wire_type};
use crate::decode::Fault;
use crate::decode::plan::Node;
use crate::decode::value::{Budget, Value};
use crate::decode::wire::Input;

pub(in crate::decode) fn decode<'a>(root: &'a Node, body: &'a [u8], budget: &mut Budget) -> Result<Value<'a>, Fault> {
    let mut value = Value::Null;
    message(root, body, &mut value, budget)?;
    settle(root, &mut value, budget)?;
    Ok(value)
}

/// Gives each field's number and wire type to `read`, which says whether it has read the field.
fn each_field<'a>(
    body: &'a [u8],
    mut read: impl FnMut(u64, u64, &mut Input<'a>) -> Result<bool, Fault>,
) -> Result<(), Fault> {
    let input = &mut Input(body);
    while !input.0.is_empty() {
        match input.varint().map(|tag| (tag >> 3, tag & 7))? {
            (0, _) => return Err("a field has the number 0".into()),
            (number, wire) if read(number, wire, input)? => {}
            (_, VARINT) => _ = input.varint()?,
            (_, EIGHT_BYTES) => _ = input.take(8)?,
            (_, DELIMITED) => _ = input.delimited()?,
            (_, FOUR_BYTES) => _ = input.take(4)?,
            (number, wire) => return Err(format!("field {number} has the wire type {wire}")),
        }
    }
    Ok(())
}

/// A message that comes twice is merged.
fn message<'a>(node: &'a Node, body: &'a [u8], into: &mut Value<'a>, budget: &mut Budget) -> Result<(), Fault> {
    let Node::Record(fields) = node else {
        *into = Value::Boolean(true);
        return each_field(body, |_, _, _| Ok(false));
    };
    let mut cells = match std::mem::replace(into, Value::Null) {
        Value::Struct(cells) => cells,
        _ => budget.cells(fields)?,
    };
    each_field(body, |number, wire, input| match fields.binary_search_by_key(&number, |it| it.number.into()) {
        Ok(index) => field(&fields[index].node, wire, input, &mut cells[fields[index].place], budget),
        Err(_) => Ok(false),
    })?;
    *into = Value::Struct(cells);
    Ok(())
}

/// A field of another wire type than its own counts as unknown.
fn field<'a>(
    node: &'a Node,
    wire: u64,
    input: &mut Input<'a>,
    into: &mut Value<'a>,
    budget: &mut Budget,
) -> Result<bool, Fault> {
    let mut append = |node: &'a Node, input: &mut Input<'a>| {
        let mut item = Value::Null;
        budget.spend(1)?;
        one(node, input, &mut item, budget)?;
        match &mut *into {
            Value::List(items) => items.push(item),
            other => *other = Value::List(vec![item]),
        }
        Ok::<_, Fault>(())
    };
    match node {
        Node::List(item) if wire == wire_type(item) => append(item, input)?,
        Node::List(item) if wire == DELIMITED => {
            let packed = &mut Input(input.delimited()?);
            while !packed.0.is_empty() {
                append(item, packed)?;
            }
        }
        _ if wire != wire_type(node) => return Ok(false),
        Node::Map(..) => append(node, input)?,
        _ => one(node, input, into, budget)?,
    }
    Ok(true)
}

/// For a map, one entry.
fn one<'a>(node: &'a Node, input: &mut Input<'a>, into: &mut Value<'a>, budget: &mut Budget) -> Result<(), Fault> {
    *into = match node {
        Node::Optional { node, .. } => return one(node, input, into, budget),
        Node::Record(_) | Node::Empty => return message(node, input.delimited()?, into, budget),
        Node::Map(key, item) => Value::Struct(pair([key, item], input.delimited()?, budget)?.into()),
        Node::Seconds => {
            let [seconds, nanos] = pair([&Node::Varint; 2], input.delimited()?, budget)?.map(|it| it.as_long());
            Value::time(seconds.and_then(|it| it.checked_mul(1_000_000)?.checked_add(nanos? / 1000)))
        }
        Node::Boolean => Value::Boolean(input.varint()? != 0),
        Node::Long => Value::Long(input.zigzag()?),
        Node::Varint => Value::Long(input.varint()? as i64),
        Node::Uint64 => Value::Decimal(input.varint()?.into()),
        Node::Fixed32 => Value::Long(u32::from_le_bytes(input.array()?).into()),
        Node::Sfixed32 => Value::Long(i32::from_le_bytes(input.array()?).into()),
        Node::Fixed64 => Value::Decimal(u64::from_le_bytes(input.array()?).into()),
        Node::Sfixed64 => Value::Long(i64::from_le_bytes(input.array()?)),
        Node::Float => Value::Double(f32::from_le_bytes(input.array()?).into()),
        Node::Double => Value::Double(f64::from_le_bytes(input.array()?)),
        Node::Text => Value::text(input.delimited()?)?,
        Node::Bytes => Value::Bytes(input.delimited()?),
        Node::Enum(symbols) => {
            let number = input.varint()? as i64;
            let found = symbols.binary_search_by_key(&number, |symbol| symbol.0);
            budget.spend_on_symbol(found.unwrap_or(symbols.len()))?;
            Value::Text(found.map_or_else(|_| number.to_string().into(), |index| symbols[index].1.as_str().into()))
        }
        _ => return Err("Protobuf has no such type".into()),
    };
    Ok(())
}

/// A message whose fields are 1 and 2.
fn pair<'a>(nodes: [&'a Node; 2], body: &'a [u8], budget: &mut Budget) -> Result<[Value<'a>; 2], Fault> {
    budget.spend(2)?;
    let mut cells = [zero(nodes[0], budget)?, zero(nodes[1], budget)?];
    each_field(body, |number, wire, input| match number {
        1 | 2 => field(nodes[number as usize - 1], wire, input, &mut cells[number as usize - 1], budget),
        _ => Ok(false),
    })?;
    Ok(cells)
}

/// A type's default, which is what zeros decode to.
fn zero<'a>(node: &'a Node, budget: &mut Budget) -> Result<Value<'a>, Fault> {
    let mut value = Value::Null;
    one(node, &mut Input(&[0; 8]), &mut value, budget)?;
    Ok(value)
}

/// Gives what was left out its default, and maps one entry for a key.
fn settle<'a>(node: &'a Node, value: &mut Value<'a>, budget: &mut Budget) -> Result<(), Fault> {
    match (node, &mut *value) {
        (Node::Optional { .. } | Node::Seconds, Value::Null) => {}
        (Node::Optional { node, .. }, _) => settle(node, value, budget)?,
        (Node::List(_) | Node::Map(..), Value::Null) => *value = Value::List(Vec::new()),
        (_, Value::Null) => *value = zero(node, budget)?,
        (Node::Record(fields), Value::Struct(cells)) => {
            fields.iter().try_for_each(|field| settle(&field.node, &mut cells[field.place], budget))?;
        }
        (Node::List(item), Value::List(items)) => items.iter_mut().try_for_each(|it| settle(item, it, budget))?,
        (Node::Map(_, item), Value::List(entries)) => {
            for entry in entries.iter_mut() {
                if let Value::Struct(cells) = entry {
                    settle(item, &mut cells[1], budget)?;
                }
            }
            *value = Value::map(std::mem::take(entries));
        }
        _ => {}
    }
    Ok(())
}
