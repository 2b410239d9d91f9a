//! Gathers the cells of a column, and makes an Arrow array of them.

use std::mem::{replace, take};
use std::sync::Arc;

use arrow_array::{
    ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Float64Array, Int32Array, Int64Array, ListArray,
    MapArray, StringArray, StructArray, TimestampMicrosecondArray,
};
use arrow_buffer::{NullBufferBuilder, OffsetBuffer};
use arrow_schema::{ArrowError, DataType, Field, Fields, TimeUnit};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use crate::decode::Value;
use crate::{Column, Type};

/// What a cell counts for besides its text, even a null.
pub(super) const CELL_BYTES: usize = 12;

pub(super) fn fields<'a>(columns: impl IntoIterator<Item = &'a Column>) -> Fields {
    columns.into_iter().map(field).collect()
}

fn field(column: &Column) -> Field {
    let kind = match &column.kind {
        Type::Boolean => DataType::Boolean,
        Type::Int => DataType::Int32,
        Type::Long => DataType::Int64,
        Type::Double => DataType::Float64,
        Type::String => DataType::Utf8,
        Type::Binary => DataType::Binary,
        Type::Date => DataType::Date32,
        Type::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        Type::Decimal { precision, scale } => DataType::Decimal128(*precision, *scale as i8),
        Type::Struct(columns) => DataType::Struct(fields(columns)),
        Type::List(item) => DataType::List(Arc::new(field(item))),
        Type::Map(key, item) => {
            DataType::Map(Arc::new(Field::new("key_value", DataType::Struct(fields([&**key, &**item])), false)), false)
        }
    };
    let id = (PARQUET_FIELD_ID_META_KEY.to_owned(), column.id.to_string());
    Field::new(&column.name, kind, !column.required).with_metadata([id].into())
}

pub(super) struct Builder {
    kind: DataType,
    nulls: NullBufferBuilder,
    cells: Cells,
    /// What a null counts for: a cell in each column within it.
    null_bytes: usize,
}

enum Cells {
    Boolean(Vec<bool>),
    Int(Vec<i32>),
    Long(Vec<i64>),
    Double(Vec<f64>),
    Decimal(Vec<i128>),
    /// Where each ends, and all the bytes.
    Bytes(Vec<i32>, Vec<u8>),
    Struct(Vec<Builder>),
    List(Vec<i32>, Box<Builder>),
}

impl Builder {
    pub fn new(kind: &DataType) -> Self {
        let cells = match kind {
            DataType::Boolean => Cells::Boolean(Vec::new()),
            DataType::Int32 | DataType::Date32 => Cells::Int(Vec::new()),
            DataType::Int64 | DataType::Timestamp(..) => Cells::Long(Vec::new()),
            DataType::Float64 => Cells::Double(Vec::new()),
            DataType::Decimal128(..) => Cells::Decimal(Vec::new()),
            DataType::Struct(fields) => Cells::Struct(fields.iter().map(|it| Self::new(it.data_type())).collect()),
            DataType::List(item) | DataType::Map(item, _) => {
                Cells::List(Vec::new(), Box::new(Self::new(item.data_type())))
            }
            _ => Cells::Bytes(Vec::new(), Vec::new()),
        };
        let null_bytes = match &cells {
            Cells::Struct(inner) => inner.iter().map(|it| it.null_bytes).sum(),
            Cells::List(_, item) => item.null_bytes,
            _ => CELL_BYTES,
        };
        Self { kind: kind.clone(), nulls: NullBufferBuilder::new(0), cells, null_bytes }
    }

    /// About how much memory a value would take here and in Parquet's writer.
    pub fn weigh(&self, value: &Value<'_>) -> usize {
        match (&self.cells, value) {
            (Cells::Struct(inner), Value::Struct(cells)) => {
                self.null_bytes
                    + inner.iter().zip(cells).map(|(it, cell)| it.weigh(cell) - it.null_bytes).sum::<usize>()
            }
            (Cells::List(_, item), Value::List(items)) => {
                self.null_bytes + items.iter().map(|it| item.weigh(it)).sum::<usize>()
            }
            (_, Value::Text(text)) => CELL_BYTES + text.len(),
            (_, Value::Bytes(bytes)) => CELL_BYTES + bytes.len(),
            _ => self.null_bytes,
        }
    }

    pub fn push(&mut self, value: &Value<'_>) {
        self.nulls.append(!value.is_null());
        match (&mut self.cells, value) {
            (Cells::Boolean(cells), Value::Boolean(_) | Value::Null) => {
                cells.push(matches!(value, Value::Boolean(true)))
            }
            (Cells::Int(cells), Value::Long(_) | Value::Null) => cells.push(value.as_long().unwrap_or(0) as i32),
            (Cells::Long(cells), Value::Long(_) | Value::Null) => cells.push(value.as_long().unwrap_or(0)),
            (Cells::Double(cells), Value::Double(number)) => cells.push(*number),
            (Cells::Double(cells), Value::Null) => cells.push(0.0),
            (Cells::Decimal(cells), Value::Decimal(number)) => cells.push(*number),
            (Cells::Decimal(cells), Value::Null) => cells.push(0),
            (Cells::Bytes(ends, bytes), Value::Text(_) | Value::Bytes(_) | Value::Null) => {
                bytes.extend_from_slice(value.as_text().map(str::as_bytes).or(value.as_bytes()).unwrap_or_default());
                ends.push(bytes.len() as i32);
            }
            (Cells::Struct(inner), Value::Struct(_) | Value::Null) => {
                inner.iter_mut().enumerate().for_each(|(place, it)| it.push(value.at(place)));
            }
            (Cells::List(ends, item), Value::List(_) | Value::Null) => {
                value.items().iter().for_each(|it| item.push(it));
                ends.push(item.nulls.len() as i32);
            }
            _ => unreachable!("a plan is tied to columns of its own types"),
        }
    }

    /// Leaves it empty.
    pub fn finish(&mut self) -> Result<ArrayRef, ArrowError> {
        let nulls = self.nulls.finish();
        let offsets = |ends: &mut Vec<i32>| OffsetBuffer::new([0].into_iter().chain(ends.drain(..)).collect());
        // The next row group is likely to be as large.
        let renew = |bytes: &mut Vec<u8>| replace(bytes, Vec::with_capacity(bytes.len() + bytes.len() / 16)).into();
        Ok(match (&mut self.cells, &self.kind) {
            (Cells::Boolean(cells), _) => Arc::new(BooleanArray::new(cells.drain(..).collect(), nulls)),
            (Cells::Int(cells), DataType::Date32) => Arc::new(Date32Array::new(take(cells).into(), nulls)),
            (Cells::Int(cells), _) => Arc::new(Int32Array::new(take(cells).into(), nulls)),
            (Cells::Long(cells), DataType::Int64) => Arc::new(Int64Array::new(take(cells).into(), nulls)),
            (Cells::Long(cells), kind) => {
                Arc::new(TimestampMicrosecondArray::new(take(cells).into(), nulls).with_data_type(kind.clone()))
            }
            (Cells::Double(cells), _) => Arc::new(Float64Array::new(take(cells).into(), nulls)),
            (Cells::Decimal(cells), kind) => {
                Arc::new(Decimal128Array::new(take(cells).into(), nulls).with_data_type(kind.clone()))
            }
            (Cells::Bytes(ends, bytes), DataType::Utf8) => {
                Arc::new(StringArray::try_new(offsets(ends), renew(bytes), nulls)?)
            }
            (Cells::Bytes(ends, bytes), _) => Arc::new(BinaryArray::try_new(offsets(ends), renew(bytes), nulls)?),
            (Cells::Struct(inner), DataType::Struct(fields)) => {
                let arrays = inner.iter_mut().map(Self::finish).collect::<Result<_, _>>()?;
                Arc::new(StructArray::try_new(fields.clone(), arrays, nulls)?)
            }
            (Cells::List(ends, item), DataType::List(field)) => {
                Arc::new(ListArray::try_new(field.clone(), offsets(ends), item.finish()?, nulls)?)
            }
            (Cells::List(ends, item), DataType::Map(field, _)) => {
                let entries = StructArray::from(item.finish()?.to_data());
                Arc::new(MapArray::try_new(field.clone(), offsets(ends), entries, nulls, false)?)
            }
            _ => unreachable!("its cells were chosen by its type"),
        })
    }
}
