//! What a table's metadata says of each column of a file, so that a query can leave the file out.

use serde::{Deserialize, Serialize};

use super::view::{Cells, View};
use crate::decode::Value;
use crate::{Column, Type};

/// A longer string is cut short to be a lower bound, and is no upper bound.
const MAX_BOUND_BYTES: usize = 64;

/// Of a column that is no struct, and is outside all lists and maps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ColumnStats {
    pub id: i32,
    pub path: Vec<String>,
    /// With the nulls.
    pub values: u64,
    pub nulls: u64,
    pub nans: u64,
    /// Binary and decimal columns have none, and no bound is infinite.
    pub lower: Option<Bound>,
    pub upper: Option<Bound>,
}

#[derive(Clone, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum Bound {
    Boolean(bool),
    Int(i32),
    Long(i64),
    Double(#[serde(with = "bits")] f64),
    /// In days since 1970.
    Date(i32),
    /// In microseconds since 1970.
    Timestamp(i64),
    String(String),
}

/// JSON's parser may be off in a double's last digit.
mod bits {
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(number: &f64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(number.to_bits())
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(deserializer: D) -> Result<f64, D::Error> {
        u64::deserialize(deserializer).map(f64::from_bits)
    }
}

/// The statistics of a file so far.
#[derive(Default)]
pub(super) struct Tally(Vec<ColumnStats>);

impl Tally {
    pub fn add(&mut self, columns: &[Column], group: &View, rows: usize) {
        let mut leaves = Vec::new();
        find_leaves(columns, group, &[], &mut leaves);
        for (index, (path, column, view)) in leaves.into_iter().enumerate() {
            if index == self.0.len() {
                self.0.push(ColumnStats {
                    id: column.id,
                    path,
                    values: 0,
                    nulls: 0,
                    nans: 0,
                    lower: None,
                    upper: None,
                });
            }
            self.0[index].add(&column.kind, view, rows);
        }
    }

    pub fn finish(self) -> Vec<ColumnStats> {
        let fit = |bound, is_lower| match bound {
            Bound::Double(number) if number.is_infinite() => None,
            Bound::Double(0.0) => Some(Bound::Double(if is_lower { -0.0 } else { 0.0 })),
            Bound::String(text) if text.len() > MAX_BOUND_BYTES => {
                is_lower.then(|| Bound::String(text[..text.floor_char_boundary(MAX_BOUND_BYTES)].into()))
            }
            other => Some(other),
        };
        let fitted = self.0.into_iter().map(|stats| ColumnStats {
            lower: stats.lower.and_then(|bound| fit(bound, true)),
            upper: stats.upper.and_then(|bound| fit(bound, false)),
            ..stats
        });
        fitted.collect()
    }
}

type Leaf<'a> = (Vec<String>, &'a Column, &'a View);

fn find_leaves<'a>(columns: &'a [Column], view: &'a View, outer: &[String], leaves: &mut Vec<Leaf<'a>>) {
    let Cells::Struct(views) = &view.cells else { return };
    for (column, view) in columns.iter().zip(views) {
        let path = [outer, std::slice::from_ref(&column.name)].concat();
        match &column.kind {
            Type::Struct(inner) => find_leaves(inner, view, &path, leaves),
            Type::List(_) | Type::Map(..) => {}
            _ => leaves.push((path, column, view)),
        }
    }
}

impl ColumnStats {
    fn add(&mut self, kind: &Type, view: &View, rows: usize) {
        let is_below = |a: &Value<'_>, b: &Value<'_>| match (a, b) {
            (Value::Boolean(a), Value::Boolean(b)) => a < b,
            (Value::Long(a), Value::Long(b)) => a < b,
            (Value::Double(a), Value::Double(b)) => a < b,
            (Value::Text(a), Value::Text(b)) => a < b,
            _ => false,
        };
        let (mut least, mut most) = (Value::Null, Value::Null);
        for value in (0..rows).map(|row| view.value(row)) {
            match value {
                Value::Null => self.nulls += 1,
                Value::Double(number) if number.is_nan() => self.nans += 1,
                _ if least.is_null() => (least, most) = (value.clone(), value),
                _ if is_below(&value, &least) => least = value,
                _ if is_below(&most, &value) => most = value,
                _ => {}
            }
        }
        self.values += rows as u64;
        self.lower = self.lower.take().into_iter().chain(bound(kind, least)).reduce(|a, b| if b < a { b } else { a });
        self.upper = self.upper.take().into_iter().chain(bound(kind, most)).reduce(|a, b| if b > a { b } else { a });
    }
}

fn bound(kind: &Type, value: Value<'_>) -> Option<Bound> {
    Some(match (kind, value) {
        (_, Value::Boolean(flag)) => Bound::Boolean(flag),
        (Type::Int, Value::Long(number)) => Bound::Int(number as i32),
        (Type::Date, Value::Long(days)) => Bound::Date(days as i32),
        (Type::Timestamp, Value::Long(micros)) => Bound::Timestamp(micros),
        (_, Value::Long(number)) => Bound::Long(number),
        (_, Value::Double(number)) => Bound::Double(number),
        // Enough to tell that it is too long.
        (_, Value::Text(text)) => Bound::String(text[..text.ceil_char_boundary(MAX_BOUND_BYTES + 1)].into()),
        _ => return None,
    })
}
