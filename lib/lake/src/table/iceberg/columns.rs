//! Our columns and files in Iceberg's types.

use std::collections::HashMap;
use std::sync::Arc;

use iceberg::spec::{
    self, DataContentType, DataFileBuilder, DataFileFormat, Datum, ListType, Literal, MapType, NestedField,
    NestedFieldRef, PrimitiveType, Schema, Struct, StructType,
};

use super::damaged;
use crate::table::DataFile;
use crate::{Column, Error, TableSchema, Type};

pub fn schema(table: &TableSchema) -> Result<Schema, Error> {
    Schema::builder().with_fields(table.columns().iter().map(|it| field(it, &it.name))).build().map_err(damaged)
}

fn field(column: &Column, name: &str) -> NestedFieldRef {
    let kind = match &column.kind {
        Type::Boolean => PrimitiveType::Boolean.into(),
        Type::Int => PrimitiveType::Int.into(),
        Type::Long => PrimitiveType::Long.into(),
        Type::Double => PrimitiveType::Double.into(),
        Type::String => PrimitiveType::String.into(),
        Type::Binary => PrimitiveType::Binary.into(),
        Type::Date => PrimitiveType::Date.into(),
        Type::Timestamp => PrimitiveType::Timestamptz.into(),
        &Type::Decimal { precision, scale } => {
            PrimitiveType::Decimal { precision: precision.into(), scale: scale.into() }.into()
        }
        Type::Struct(fields) => {
            spec::Type::Struct(StructType::new(fields.iter().map(|it| field(it, &it.name)).collect()))
        }
        Type::List(item) => spec::Type::List(ListType::new(field(item, "element"))),
        Type::Map(key, value) => spec::Type::Map(MapType::new(field(key, "key"), field(value, "value"))),
    };
    Arc::new(NestedField::new(column.id, name, kind, column.required))
}

pub fn data_file(file: &DataFile, url: String, schema: &Schema) -> Result<spec::DataFile, Error> {
    let [mut values, mut nulls, mut nans] = [(); 3].map(|()| HashMap::new());
    let [mut lower, mut upper] = [(); 2].map(|()| HashMap::new());
    for column in &file.columns {
        let Some(kind) = schema.field_by_id(column.id).and_then(|it| it.field_type.as_primitive_type()) else {
            continue;
        };
        values.insert(column.id, column.values);
        nulls.insert(column.id, column.nulls);
        if *kind == PrimitiveType::Double {
            nans.insert(column.id, column.nans);
        }
        for (bounds, bound) in [(&mut lower, &column.lower), (&mut upper, &column.upper)] {
            if let Some(bytes) = bound {
                bounds.insert(column.id, Datum::try_from_bytes(bytes, kind.clone()).map_err(damaged)?);
            }
        }
    }
    DataFileBuilder::default()
        .content(DataContentType::Data)
        .file_path(url)
        .file_format(DataFileFormat::Parquet)
        .partition(Struct::from_iter([Some(Literal::date(file.day))]))
        .record_count(file.rows)
        .file_size_in_bytes(file.bytes)
        .value_counts(values)
        .null_value_counts(nulls)
        .nan_value_counts(nans)
        .lower_bounds(lower)
        .upper_bounds(upper)
        .build()
        .map_err(damaged)
}
