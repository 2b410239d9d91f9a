//! A checkpoint: the log's lines as the rows of a Parquet file.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{
    Array, ArrayRef, BooleanArray, Int32Array, Int64Array, ListArray, MapArray, RecordBatch, StringArray, StructArray,
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{ArrowError, DataType, Field, Fields, Schema};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use serde_json::Value;

const ROWS_PER_BATCH: usize = 1024;

fn fields() -> Fields {
    let field = |name: &str, kind| Field::new(name, kind, true);
    let (text, long) = (|name| field(name, DataType::Utf8), |name| field(name, DataType::Int64));
    let group = |name, fields: Vec<Field>| field(name, DataType::Struct(fields.into()));
    let map =
        |name| Field::new_map(name, "key_value", Field::new("key", DataType::Utf8, false), text("value"), false, true);
    let file = || vec![text("path"), map("partitionValues"), long("size"), field("dataChange", DataType::Boolean)];
    let metadata = vec![
        text("id"),
        text("name"),
        text("description"),
        group("format", vec![text("provider"), map("options")]),
        text("schemaString"),
        Field::new_list("partitionColumns", text("element"), true),
        map("configuration"),
        long("createdTime"),
    ];
    Fields::from(vec![
        group("txn", vec![text("appId"), long("version"), long("lastUpdated")]),
        group("add", [file(), vec![long("modificationTime"), text("stats"), map("tags")]].concat()),
        group(
            "remove",
            [file(), vec![long("deletionTimestamp"), field("extendedFileMetadata", DataType::Boolean)]].concat(),
        ),
        group("metaData", metadata),
        group("protocol", ["minReaderVersion", "minWriterVersion"].map(|name| field(name, DataType::Int32)).into()),
    ])
}

pub fn write(lines: impl Iterator<Item = Value>) -> Result<Vec<u8>, ParquetError> {
    let (schema, mut lines) = (Arc::new(Schema::new(fields())), lines.peekable());
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), schema.clone(), Some(properties))?;
    while lines.peek().is_some() {
        let batch: Vec<Value> = lines.by_ref().take(ROWS_PER_BATCH).collect();
        let columns = children(schema.fields(), &batch.iter().collect::<Vec<_>>())?;
        writer.write(&RecordBatch::try_new(schema.clone(), columns)?)?;
    }
    writer.into_inner()
}

fn children(fields: &Fields, values: &[&Value]) -> Result<Vec<ArrayRef>, ArrowError> {
    let child =
        |field: &Field| column(field.data_type(), &values.iter().map(|it| &it[field.name()]).collect::<Vec<_>>());
    fields.iter().map(|field| child(field)).collect()
}

fn column(kind: &DataType, values: &[&Value]) -> Result<ArrayRef, ArrowError> {
    let (each, nulls) = (values.iter(), Some(values.iter().map(|it| !it.is_null()).collect::<NullBuffer>()));
    Ok(match kind {
        DataType::Boolean => Arc::new(each.map(|it| it.as_bool()).collect::<BooleanArray>()),
        DataType::Int32 => Arc::new(each.map(|it| it.as_i64().map(|it| it as i32)).collect::<Int32Array>()),
        DataType::Int64 => Arc::new(each.map(|it| it.as_i64()).collect::<Int64Array>()),
        DataType::Struct(fields) => Arc::new(StructArray::try_new(fields.clone(), children(fields, values)?, nulls)?),
        DataType::List(item) => {
            let offsets = OffsetBuffer::from_lengths(each.clone().map(|it| it.as_array().map_or(0, Vec::len)));
            let items: Vec<_> = each.filter_map(|it| it.as_array()).flatten().collect();
            Arc::new(ListArray::try_new(item.clone(), offsets, column(item.data_type(), &items)?, nulls)?)
        }
        DataType::Map(entry, _) => {
            let offsets = OffsetBuffer::from_lengths(each.clone().map(|it| it.as_object().map_or(0, |it| it.len())));
            let pairs = each.filter_map(|it| it.as_object()).flatten();
            let pairs: Vec<_> = pairs.map(|(key, value)| serde_json::json!({"key": key, "value": value})).collect();
            let entries = column(entry.data_type(), &pairs.iter().collect::<Vec<_>>())?;
            Arc::new(MapArray::try_new(entry.clone(), offsets, entries.as_struct().clone(), nulls, false)?)
        }
        _ => Arc::new(each.map(|it| it.as_str()).collect::<StringArray>()),
    })
}

/// Gives each line to `take`, with the strings and the long numbers that it has.
pub fn read(bytes: Bytes, mut take: impl FnMut(Value)) -> Result<(), ParquetError> {
    for batch in ParquetRecordBatchReaderBuilder::try_new(bytes)?.build()? {
        let rows = StructArray::from(batch?);
        (0..rows.len()).for_each(|row| take(value(&rows, row)));
    }
    Ok(())
}

fn value(array: &dyn Array, row: usize) -> Value {
    match array.data_type() {
        _ if array.is_null(row) => Value::Null,
        DataType::Utf8 => array.as_string::<i32>().value(row).into(),
        DataType::Int64 => array.as_primitive::<Int64Type>().value(row).into(),
        DataType::Struct(fields) => {
            let columns = fields.iter().zip(array.as_struct().columns());
            columns.map(|(field, column)| (field.name().clone(), value(column, row))).collect()
        }
        DataType::Map(..) => {
            let entries = array.as_map().value(row);
            let key = |index| value(entries.column(0), index).as_str().unwrap_or_default().to_owned();
            (0..entries.len()).map(|index| (key(index), value(entries.column(1), index))).collect()
        }
        _ => Value::Null,
    }
}
