//! A schema, reduced to how its values lie on the wire and which columns they go to.
//!
//! Files store these, and are read back with them. So a name here, and the bytes that it encodes to, never change:
//! a new encoding is a new variant. `fixtures/v1.parquet` holds every release to that.

use serde::{Deserialize, Serialize};

use super::value::{Budget, Value};
use super::{Fault, avro, json, protobuf};
use crate::TableSchema;
use crate::columns::MAX_COLUMNS;

/// Of types within types.
const MAX_DEPTH: usize = 24;
/// Of all the names and symbols of one schema, written out wherever they are used.
const MAX_TEXT_BYTES: usize = 256 << 10;
const MAX_NAME_BYTES: usize = 255;

/// One way to write the values of one schema.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Plan {
    /// What comes before the body.
    pub prefix: Vec<u8>,
    pub syntax: Syntax,
    pub root: Node,
    /// The column of a root that is no record.
    pub place: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Syntax {
    Avro,
    Json(json::Style),
    Protobuf,
    Text,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Node {
    /// Always null.
    Nothing,
    /// A record without fields, which Parquet has no type for. Its column says that it is there.
    Empty,
    Boolean,
    /// In zigzag.
    Long,
    Varint,
    Uint64,
    Fixed32,
    Fixed64,
    Sfixed32,
    Sfixed64,
    Float,
    Double,
    Text,
    Bytes,
    Fixed(usize),
    /// In the order of the numbers.
    Enum(Vec<(i64, String)>),
    Date,
    Millis,
    Micros,
    /// Protobuf's `Timestamp`.
    Seconds,
    Decimal {
        precision: u8,
        scale: u8,
        size: Option<usize>,
    },
    /// Any JSON, as its text.
    Json,
    /// The record so many records further out, as its bytes.
    Ancestor(usize),
    Optional {
        is_null_first: bool,
        node: Box<Node>,
    },
    Record(Vec<Field>),
    /// A field for each branch but null. Their numbers are the branches' indexes, and the lowest that is free is null's.
    Union(Vec<Field>),
    List(Box<Node>),
    Map(Box<Node>, Box<Node>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Field {
    pub name: String,
    /// Of its column, within the struct.
    pub place: usize,
    pub node: Node,
    pub number: u32,
    /// In Protobuf, a list that is packed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_packed: bool,
    /// In JSON, a null is written and not left out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shows_null: bool,
}

impl Field {
    pub fn new(name: &str, number: u32, node: Node) -> Self {
        Self { name: name.into(), place: 0, node, number, is_packed: false, shows_null: false }
    }
}

impl Node {
    pub fn record(fields: Vec<Field>) -> Self {
        if fields.is_empty() { Self::Empty } else { Self::Record(fields) }
    }

    pub fn optional(self, is_null_first: bool) -> Self {
        Self::Optional { is_null_first, node: Box::new(self) }
    }
}

impl Plan {
    pub fn new(syntax: Syntax, root: Node) -> Self {
        Self { prefix: Vec::new(), syntax, root, place: None }
    }

    pub fn bound(mut self, table: &mut TableSchema) -> Result<Self, Fault> {
        if let Node::Record(fields) = &mut self.root {
            table.bind(fields)?;
            return Ok(self);
        }
        let mut only = [Field::new("value", 0, self.root)];
        table.bind(&mut only)?;
        let [Field { node, place, .. }] = only;
        Ok(Self { root: node, place: Some(place), ..self })
    }

    /// As a footer holds it.
    pub fn bytes(&self) -> usize {
        serde_json::to_vec(self).expect("it is plain data").len()
    }

    /// The cells of a row, by their places.
    pub fn decode<'a>(&'a self, body: &'a [u8]) -> Result<Vec<Value<'a>>, Fault> {
        let budget = &mut Budget::of(body);
        let value = match self.syntax {
            Syntax::Avro => avro::decode(&self.root, body, budget)?,
            Syntax::Json(_) => json::decode(&self.root, body, budget)?,
            Syntax::Protobuf => protobuf::decode(&self.root, body, budget)?,
            Syntax::Text => Value::text(body)?,
        };
        Ok(match (self.place, value) {
            (Some(place), value) => std::iter::repeat_n(Value::Null, place).chain([value]).collect(),
            (None, record) => record.into_cells(),
        })
    }

    /// Appends the whole value. `None` if the cells cannot be written in this way, or may be once `out` is past `max_bytes`.
    pub fn encode(&self, row: &Value<'_>, max_bytes: usize, out: &mut Vec<u8>) -> Option<()> {
        let value = self.place.map_or(row, |place| row.at(place));
        out.extend_from_slice(&self.prefix);
        match self.syntax {
            Syntax::Avro => avro::encode(&self.root, value, out),
            Syntax::Json(style) => json::encode(&self.root, value, style, max_bytes, out),
            Syntax::Protobuf => protobuf::encode(&self.root, value, out),
            Syntax::Text => value.as_text().map(|text| out.extend_from_slice(text.as_bytes())),
        }
    }

    /// The plans that may write a value as its producer did.
    pub fn imitations(&self, value: &[u8]) -> Vec<Self> {
        let mut plan = self.clone();
        let Syntax::Json(_) = self.syntax else { return vec![plan] };
        json::imitate(&mut plan.root, value.get(self.prefix.len()..).unwrap_or_default());
        json::Style::all().map(|style| Self { syntax: Syntax::Json(style), ..plan.clone() }).collect()
    }
}

/// What a schema may still grow to, as its named types are written out.
pub(super) struct Room {
    nodes: usize,
    text_bytes: usize,
}

impl Room {
    pub fn new() -> Self {
        Self { nodes: 3 * MAX_COLUMNS, text_bytes: MAX_TEXT_BYTES }
    }

    pub fn is_too_deep(depth: usize) -> bool {
        depth >= MAX_DEPTH
    }

    pub fn take_node(&mut self) -> Result<(), Fault> {
        self.nodes = self.nodes.checked_sub(1).ok_or("it has too many fields for a table")?;
        Ok(())
    }

    pub fn take_text<'a>(&mut self, text: &'a str) -> Result<&'a str, Fault> {
        let left = self.text_bytes.checked_sub(text.len() + 8).filter(|_| text.len() <= MAX_NAME_BYTES);
        self.text_bytes = left.ok_or("its names are too long for a table")?;
        Ok(text)
    }
}
