//! From Avro's bytes to cells.

use super::null_index;
use crate::decode::Fault;
use crate::decode::plan::Node;
use crate::decode::value::{Budget, Value};
use crate::decode::wire::Input;

/// Of values within values, which only a type that contains itself can reach.
const MAX_DEPTH: usize = 200;
const DAY_MICROS: i64 = 86_400_000_000;

pub(in crate::decode) fn decode<'a>(root: &'a Node, body: &'a [u8], budget: &mut Budget) -> Result<Value<'a>, Fault> {
    let mut reader = Reader { input: Input(body), budget };
    let value = reader.read(root, None, 0)?;
    match reader.input.0.len() {
        0 => Ok(value),
        left => Err(format!("{left} bytes are left after its end")),
    }
}

struct Reader<'a, 'b> {
    input: Input<'a>,
    budget: &'b mut Budget,
}

/// The records around a node, innermost first.
struct Around<'a, 'b> {
    record: &'a Node,
    outer: Option<&'b Around<'a, 'b>>,
}

impl<'a> Reader<'a, '_> {
    fn read(&mut self, node: &'a Node, around: Option<&Around<'a, '_>>, depth: usize) -> Result<Value<'a>, Fault> {
        if depth > MAX_DEPTH {
            return Err(format!("it is nested more than {MAX_DEPTH} deep"));
        }
        Ok(match node {
            Node::Optional { is_null_first, node } => match self.input.zigzag()? {
                index @ (0 | 1) if (index == 0) == *is_null_first => Value::Null,
                0 | 1 => self.read(node, around, depth + 1)?,
                index => return Err(format!("a union has no branch {index}")),
            },
            Node::Record(fields) => {
                let (mut cells, around) = (self.budget.cells(fields)?, Around { record: node, outer: around });
                for field in fields {
                    cells[field.place] = self.read(&field.node, Some(&around), depth + 1)?;
                }
                Value::Struct(cells)
            }
            Node::Union(branches) => {
                let index = self.input.zigzag()?;
                let Some(branch) = branches.iter().find(|branch| i64::from(branch.number) == index) else {
                    let null = (index == null_index(branches)).then_some(Value::Null);
                    return null.ok_or_else(|| format!("a union has no branch {index}"));
                };
                let mut cells = self.budget.cells(branches)?;
                cells[branch.place] = self.read(&branch.node, around, depth + 1)?;
                Value::Struct(cells)
            }
            Node::List(item) => Value::List(self.blocks(|reader| reader.read(item, around, depth + 1))?),
            Node::Map(_, item) => Value::map(self.blocks(|reader| {
                reader.budget.spend(2)?;
                Ok(Value::Struct(vec![Value::text(reader.bytes()?)?, reader.read(item, around, depth + 1)?]))
            })?),
            Node::Ancestor(outwards) => {
                let ancestor =
                    std::iter::successors(around, |it| it.outer).nth(*outwards).ok_or("a type is missing")?;
                let before = self.input.0;
                self.read(ancestor.record, ancestor.outer, depth + 1)?;
                Value::Bytes(&before[..before.len() - self.input.0.len()])
            }
            leaf => self.leaf(leaf)?,
        })
    }

    fn leaf(&mut self, node: &'a Node) -> Result<Value<'a>, Fault> {
        Ok(match node {
            Node::Nothing => Value::Null,
            Node::Empty => Value::Boolean(true),
            Node::Boolean => match self.input.array()? {
                [byte @ (0 | 1)] => Value::Boolean(byte == 1),
                [byte] => return Err(format!("{byte} is not a boolean")),
            },
            Node::Long => Value::Long(self.input.zigzag()?),
            Node::Float => Value::Double(f32::from_le_bytes(self.input.array()?).into()),
            Node::Double => Value::Double(f64::from_le_bytes(self.input.array()?)),
            Node::Text => Value::text(self.bytes()?)?,
            Node::Bytes => Value::Bytes(self.bytes()?),
            Node::Fixed(size) => Value::Bytes(self.input.take(*size as u64)?),
            Node::Enum(symbols) => {
                let index = self.input.zigzag()?;
                let symbol = usize::try_from(index).ok().and_then(|index| symbols.get(index));
                let (_, symbol) = symbol.ok_or_else(|| format!("an enum has no symbol {index}"))?;
                self.budget.spend_on_symbol(index as usize)?;
                Value::Text(symbol.as_str().into())
            }
            Node::Date => {
                let days = self.input.zigzag()?;
                if Value::time(days.checked_mul(DAY_MICROS)).is_null() { Value::Null } else { Value::Long(days) }
            }
            Node::Millis => Value::time(self.input.zigzag()?.checked_mul(1000)),
            Node::Micros => Value::time(Some(self.input.zigzag()?)),
            Node::Decimal { precision, size: Some(size), .. } => decimal(self.input.take(*size as u64)?, *precision),
            Node::Decimal { precision, size: None, .. } => decimal(self.bytes()?, *precision),
            _ => return Err("Avro has no such type".into()),
        })
    }

    fn bytes(&mut self) -> Result<&'a [u8], Fault> {
        self.input.zigzag().and_then(|length| self.input.take(length as u64))
    }

    fn blocks(&mut self, mut item: impl FnMut(&mut Self) -> Result<Value<'a>, Fault>) -> Result<Vec<Value<'a>>, Fault> {
        let mut items = Vec::new();
        loop {
            let count = self.input.zigzag()?;
            match count {
                0 => return Ok(items),
                ..0 => _ = self.input.zigzag()?,
                _ => {}
            }
            self.budget.spend(usize::try_from(count.unsigned_abs()).unwrap_or(usize::MAX))?;
            for _ in 0..count.unsigned_abs() {
                items.push(item(self)?);
            }
        }
    }
}

/// Null if it has more digits than its column.
fn decimal(bytes: &[u8], precision: u8) -> Value<'static> {
    let sign = if bytes.first().is_some_and(|first| *first >= 0x80) { -1 } else { 0 };
    let number = bytes.iter().try_fold(sign, |number: i128, byte| Some(number.checked_mul(256)? | i128::from(*byte)));
    number.filter(|it| it.unsigned_abs() < 10u128.pow(precision.into())).map_or(Value::Null, Value::Decimal)
}
