//! A table's columns. They are only ever added, at the end of their struct, so ids, names and places are for good.

use serde::{Deserialize, Serialize};

use crate::decode::{Field, Node};

/// At any depth.
pub(crate) const MAX_COLUMNS: usize = 1000;
const MAX_NAME_CHARS: usize = 128;

/// The places of the columns that every table has.
pub(crate) mod place {
    pub const PARTITION: usize = 0;
    pub const OFFSET: usize = 1;
    pub const TIMESTAMP: usize = 2;
    pub const KEY: usize = 3;
    pub const HEADERS: usize = 4;
    pub const VALUE: usize = 5;
    pub const SCHEMA_ID: usize = 6;
    pub const REPLAY: usize = 7;
    pub const DATE: usize = 8;
    /// The first of an engine's own.
    pub const OWN: usize = 9;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableSchema {
    columns: Vec<Column>,
    last_id: i32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    /// Iceberg's field id.
    pub id: i32,
    /// Of ASCII letters, digits and `_`, and unlike its neighbours' in any case.
    pub name: String,
    pub kind: Type,
    pub required: bool,
    /// What the schemas call it, if it comes from them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Type {
    Boolean,
    Int,
    Long,
    Double,
    String,
    Binary,
    Date,
    /// In microseconds, and in UTC.
    Timestamp,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Struct(Vec<Column>),
    List(Box<Column>),
    Map(Box<Column>, Box<Column>),
}

impl Column {
    fn new(id: i32, name: &str, kind: Type, required: bool) -> Self {
        Self { id, name: name.into(), kind, required, source: None }
    }

    fn extends(&self, older: &Self) -> bool {
        (self.id, &self.name) == (older.id, &older.name)
            && match (&self.kind, &older.kind) {
                (Type::Struct(own), Type::Struct(older)) => extend(own, older),
                (Type::List(own), Type::List(older)) => own.extends(older),
                (Type::Map(key, value), Type::Map(old_key, old)) => key == old_key && value.extends(old),
                (own, older) => own == older,
            }
    }
}

fn extend(own: &[Column], older: &[Column]) -> bool {
    own.len() >= older.len() && own.iter().zip(older).all(|(own, older)| own.extends(older))
}

impl Type {
    fn name(&self) -> &'static str {
        match self {
            Self::Boolean => "boolean",
            Self::Int => "int",
            Self::Long => "long",
            Self::Double => "double",
            Self::String => "string",
            Self::Binary => "binary",
            Self::Date => "date",
            Self::Timestamp => "timestamp",
            Self::Decimal { .. } => "decimal",
            Self::Struct(_) => "struct",
            Self::List(_) => "list",
            Self::Map(..) => "map",
        }
    }
}

impl Default for TableSchema {
    fn default() -> Self {
        Self::new()
    }
}

impl TableSchema {
    pub const TIMESTAMP_ID: i32 = 3;
    pub const DATE_ID: i32 = 9;

    /// That of a topic without a schema.
    pub fn new() -> Self {
        let header = vec![Column::new(11, "key", Type::String, false), Column::new(12, "value", Type::Binary, false)];
        let header = Column::new(10, "element", Type::Struct(header), false);
        let columns = vec![
            Column::new(1, "_partition", Type::Int, true),
            Column::new(2, "_offset", Type::Long, true),
            Column::new(Self::TIMESTAMP_ID, "_timestamp", Type::Timestamp, true),
            Column::new(4, "key", Type::Binary, false),
            Column::new(5, "headers", Type::List(Box::new(header)), false),
            Column::new(6, "value", Type::Binary, false),
            Column::new(7, "_schema_id", Type::Long, false),
            Column::new(8, "_replay", Type::Binary, false),
            Column::new(Self::DATE_ID, "_date", Type::Date, true),
        ];
        Self { columns, last_id: 12 }
    }

    /// With more columns, for [`crate::Record::own`]: ints, longs, timestamps and strings.
    pub fn with_own(own: &[(&str, Type)]) -> Self {
        let mut table = Self::new();
        for (name, kind) in own {
            table.columns.push(Column::new(next(&mut table.last_id), name, kind.clone(), false));
        }
        table
    }

    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// It rises with every change.
    pub fn last_id(&self) -> i32 {
        self.last_id
    }

    /// Whether this is `older`, or has grown from it.
    pub fn extends(&self, older: &Self) -> bool {
        extend(&self.columns, &older.columns)
    }

    pub(crate) fn own(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().skip(place::OWN).take_while(|column| column.source.is_none())
    }

    /// Gives each field the place of its column, which is added if need be. If they do not all fit, none is added.
    pub(crate) fn bind(&mut self, fields: &mut [Field]) -> Result<(), String> {
        let mut grown = self.clone();
        bind_fields(fields, &mut grown.columns, &mut grown.last_id);
        if grown.last_id as usize > MAX_COLUMNS {
            return Err(format!("the table would have more than {MAX_COLUMNS} columns"));
        }
        *self = grown;
        Ok(())
    }
}

fn next(last_id: &mut i32) -> i32 {
    *last_id += 1;
    *last_id
}

fn bind_fields(fields: &mut [Field], columns: &mut Vec<Column>, last_id: &mut i32) {
    for field in fields {
        let is_its = |column: &Column| column.source.as_ref() == Some(&field.name) && suits(&field.node, &column.kind);
        field.place = columns.iter().position(is_its).unwrap_or_else(|| {
            let (id, kind) = (next(last_id), outline(&field.node, last_id));
            let name = free_name(&field.name, &kind, columns);
            columns.push(Column { id, name, kind, required: false, source: Some(field.name.clone()) });
            columns.len() - 1
        });
        bind_node(&mut field.node, &mut columns[field.place].kind, last_id);
    }
}

fn bind_node(node: &mut Node, kind: &mut Type, last_id: &mut i32) {
    match (node, kind) {
        (Node::Optional { node, .. }, kind) => bind_node(node, kind, last_id),
        (Node::Record(fields) | Node::Union(fields), Type::Struct(columns)) => bind_fields(fields, columns, last_id),
        (Node::List(item), Type::List(column)) | (Node::Map(_, item), Type::Map(_, column)) => {
            bind_node(item, &mut column.kind, last_id);
        }
        _ => {}
    }
}

/// Whether a column can hold a node's values, once its structs have the fields.
fn suits(node: &Node, kind: &Type) -> bool {
    match (node, kind) {
        (Node::Optional { node, .. }, _) => suits(node, kind),
        (Node::Record(_) | Node::Union(_), Type::Struct(_)) => true,
        (Node::List(item), Type::List(column)) => suits(item, &column.kind),
        (Node::Map(key, item), Type::Map(keys, items)) => suits(key, &keys.kind) && suits(item, &items.kind),
        _ => outline(node, &mut 0) == *kind,
    }
}

/// A node's type, with no fields in its structs. Numbers get the widest, so that one which is promoted keeps its column.
fn outline(node: &Node, last_id: &mut i32) -> Type {
    let mut inner = |name, node, required| Box::new(Column::new(next(last_id), name, outline(node, last_id), required));
    match node {
        Node::Optional { node, .. } => outline(node, last_id),
        Node::Record(_) | Node::Union(_) => Type::Struct(Vec::new()),
        Node::List(item) => Type::List(inner("element", item, false)),
        Node::Map(key, item) => Type::Map(inner("key", key, true), inner("value", item, false)),
        Node::Boolean | Node::Empty => Type::Boolean,
        Node::Long | Node::Varint | Node::Fixed32 | Node::Sfixed32 | Node::Sfixed64 => Type::Long,
        Node::Uint64 | Node::Fixed64 => Type::Decimal { precision: 20, scale: 0 },
        Node::Float | Node::Double => Type::Double,
        Node::Nothing | Node::Text | Node::Enum(_) | Node::Json => Type::String,
        Node::Bytes | Node::Fixed(_) | Node::Ancestor(_) => Type::Binary,
        Node::Date => Type::Date,
        Node::Millis | Node::Micros | Node::Seconds => Type::Timestamp,
        &Node::Decimal { precision, scale, .. } => Type::Decimal { precision, scale },
    }
}

/// A name that every reader of either format takes. One that is in use gets its type after it, and then a number.
fn free_name(source: &str, kind: &Type, columns: &[Column]) -> String {
    let plain = source.chars().take(MAX_NAME_CHARS).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' });
    let mut plain: String = plain.collect();
    if !plain.starts_with(|first: char| !first.is_ascii_digit()) {
        plain.insert(0, '_');
    }
    let typed = format!("{plain}_{}", kind.name());
    let numbered = (columns.len()..).map(|number| format!("{typed}_{number}"));
    let mut names = [plain, typed.clone()].into_iter().chain(numbered);
    names.find(|name| columns.iter().all(|it| !it.name.eq_ignore_ascii_case(name))).expect("numbers do not run out")
}
