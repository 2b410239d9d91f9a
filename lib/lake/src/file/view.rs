//! Reads cells out of an Arrow array.

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Decimal128Type, Float64Type, Int32Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{Array, BinaryArray, StringArray};
use arrow_buffer::{BooleanBuffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow_schema::DataType;

use crate::decode::Value;

pub(super) struct View {
    nulls: Option<NullBuffer>,
    pub cells: Cells,
}

pub(super) enum Cells {
    Boolean(BooleanBuffer),
    Int(ScalarBuffer<i32>),
    Long(ScalarBuffer<i64>),
    Double(ScalarBuffer<f64>),
    Decimal(ScalarBuffer<i128>),
    Text(StringArray),
    Bytes(BinaryArray),
    Struct(Vec<View>),
    List(OffsetBuffer<i32>, Box<View>),
}

impl View {
    /// `None` for a type that no table has.
    pub fn of(array: &dyn Array) -> Option<Self> {
        let cells = match array.data_type() {
            DataType::Boolean => Cells::Boolean(array.as_boolean().values().clone()),
            DataType::Int32 => Cells::Int(array.as_primitive::<Int32Type>().values().clone()),
            DataType::Date32 => Cells::Int(array.as_primitive::<Date32Type>().values().clone()),
            DataType::Int64 => Cells::Long(array.as_primitive::<Int64Type>().values().clone()),
            DataType::Timestamp(..) => {
                Cells::Long(array.as_primitive_opt::<TimestampMicrosecondType>()?.values().clone())
            }
            DataType::Float64 => Cells::Double(array.as_primitive::<Float64Type>().values().clone()),
            DataType::Decimal128(..) => Cells::Decimal(array.as_primitive::<Decimal128Type>().values().clone()),
            DataType::Utf8 => Cells::Text(array.as_string().clone()),
            DataType::Binary => Cells::Bytes(array.as_binary().clone()),
            DataType::Struct(_) => {
                Cells::Struct(array.as_struct().columns().iter().map(|it| Self::of(it)).collect::<Option<_>>()?)
            }
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                Cells::List(list.offsets().clone(), Box::new(Self::of(list.values())?))
            }
            DataType::Map(..) => {
                Cells::List(array.as_map().offsets().clone(), Box::new(Self::of(array.as_map().entries())?))
            }
            _ => return None,
        };
        Some(Self { nulls: array.nulls().cloned(), cells })
    }

    pub fn value(&self, row: usize) -> Value<'_> {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return Value::Null;
        }
        match &self.cells {
            Cells::Boolean(cells) => Value::Boolean(cells.value(row)),
            Cells::Int(cells) => Value::Long(cells[row].into()),
            Cells::Long(cells) => Value::Long(cells[row]),
            Cells::Double(cells) => Value::Double(cells[row]),
            Cells::Decimal(cells) => Value::Decimal(cells[row]),
            Cells::Text(cells) => Value::Text(cells.value(row).into()),
            Cells::Bytes(cells) => Value::Bytes(cells.value(row)),
            Cells::Struct(inner) => Value::Struct(inner.iter().map(|it| it.value(row)).collect()),
            Cells::List(offsets, item) => {
                Value::List((offsets[row]..offsets[row + 1]).map(|index| item.value(index as usize)).collect())
            }
        }
    }
}
