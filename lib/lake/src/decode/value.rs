//! A decoded value, in the shape of its columns, and how large one may get.

use std::borrow::Cow;
use std::cmp::Ordering;

use super::Fault;
use super::plan::Field;
use crate::columns::MAX_COLUMNS;
use crate::record::TIMES_MS;

const MAX_CELLS: usize = 1 << 20;
const CELLS_PER_BYTE: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Value<'a> {
    Null,
    Boolean(bool),
    /// Also an int, a date and a timestamp.
    Long(i64),
    Double(f64),
    Decimal(i128),
    Text(Cow<'a, str>),
    Bytes(&'a [u8]),
    /// A map is a list of structs, each a key and a value.
    List(Vec<Value<'a>>),
    /// By the places of the columns. Those that it is too short for are null.
    Struct(Vec<Value<'a>>),
}

impl<'a> Value<'a> {
    pub fn text(bytes: &'a [u8]) -> Result<Self, Fault> {
        Ok(Self::Text(str::from_utf8(bytes).map_err(|_| "a string is not UTF-8")?.into()))
    }

    /// Null if SQL has no such time.
    pub fn time(micros: Option<i64>) -> Self {
        micros.filter(|micros| TIMES_MS.contains(&micros.div_euclid(1000))).map_or(Self::Null, Self::Long)
    }

    /// Of entries with the same key, the last counts. Readers of tables refuse a map that has two.
    pub fn map(mut entries: Vec<Self>) -> Self {
        let order = |a: usize, b: usize| match (entries[a].at(0), entries[b].at(0)) {
            (Self::Text(a), Self::Text(b)) => a.cmp(b),
            (Self::Long(a), Self::Long(b)) => a.cmp(b),
            (Self::Decimal(a), Self::Decimal(b)) => a.cmp(b),
            (Self::Boolean(a), Self::Boolean(b)) => a.cmp(b),
            _ => Ordering::Equal,
        };
        let mut sorted: Vec<_> = (0..entries.len()).collect();
        sorted.sort_by(|&a, &b| order(a, b));
        let stale: Vec<_> = sorted.windows(2).filter(|pair| order(pair[0], pair[1]).is_eq()).map(|it| it[0]).collect();
        stale.into_iter().for_each(|index| entries[index] = Self::Null);
        entries.retain(|entry| !entry.is_null());
        Self::List(entries)
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn at(&self, place: usize) -> &Self {
        const NULL: &Value<'static> = &Value::Null;
        match self {
            Self::Struct(cells) => cells.get(place).unwrap_or(NULL),
            _ => NULL,
        }
    }

    /// Of a list.
    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    /// Of a struct.
    pub fn into_cells(self) -> Vec<Self> {
        if let Self::Struct(cells) = self { cells } else { Vec::new() }
    }

    pub fn as_long(&self) -> Option<i64> {
        if let Self::Long(number) = self { Some(*number) } else { None }
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn as_bytes(&self) -> Option<&'a [u8]> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            Self::Text(Cow::Borrowed(text)) => Some(text.as_bytes()),
            _ => None,
        }
    }
}

/// How many more cells a value may be decoded into. A few bytes can claim a list of any length.
pub(crate) struct Budget(usize);

impl Budget {
    pub fn of(body: &[u8]) -> Self {
        Self((4 * MAX_COLUMNS + CELLS_PER_BYTE * body.len()).min(MAX_CELLS))
    }

    pub fn spend(&mut self, cells: usize) -> Result<(), Fault> {
        self.0 = self.0.checked_sub(cells).ok_or("it has too many items for its size")?;
        Ok(())
    }

    /// Encoding a symbol again searches those before it.
    pub fn spend_on_symbol(&mut self, index: usize) -> Result<(), Fault> {
        self.spend(index / 32)
    }

    /// A struct that has room for these fields.
    pub(super) fn cells<'a>(&mut self, fields: &[Field]) -> Result<Vec<Value<'a>>, Fault> {
        let width = fields.iter().map(|field| field.place + 1).max().unwrap_or(0);
        self.spend(width.max(fields.len()))?;
        Ok(vec![Value::Null; width])
    }
}
