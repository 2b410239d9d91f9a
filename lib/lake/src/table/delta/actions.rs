//! The lines of Delta's log.

use iceberg::spec::Datum;
use serde_json::{Map, Value, json};

use crate::table::DataFile;
use crate::table::change::Held;
use crate::table::records::Statistics;
use crate::{Column, TableSchema, Type};

pub const PARTITION_COLUMN: &str = "_date";
const DAY_MS: i64 = 86_400_000;

pub fn protocol() -> Value {
    json!({"minReaderVersion": 1, "minWriterVersion": 2})
}

pub fn metadata(id: &str, schema: &str) -> Value {
    json!({
        "id": id,
        "format": {"provider": "parquet", "options": {}},
        "schemaString": schema,
        "partitionColumns": [PARTITION_COLUMN],
        "configuration": {},
    })
}

pub fn add(file: &DataFile, schema: &TableSchema, now_ms: u64, is_change: bool) -> Value {
    json!({
        "path": path(&file.name),
        "partitionValues": {PARTITION_COLUMN: date(file.day)},
        "size": file.bytes,
        "modificationTime": now_ms,
        "dataChange": is_change,
        "stats": statistics(file, schema).to_string(),
    })
}

pub fn remove(name: &str, file: Held, now_ms: u64, is_change: bool) -> Value {
    json!({
        "path": path(name),
        "partitionValues": {PARTITION_COLUMN: date(file.day)},
        "size": file.bytes,
        "deletionTimestamp": now_ms,
        "dataChange": is_change,
        "extendedFileMetadata": true,
    })
}

/// The name of the file that an `add` or a `remove` is about.
pub fn name_in(action: &Value) -> Option<String> {
    Some(action["path"].as_str()?.strip_prefix("data/")?.to_owned())
}

/// What an `add` says of its file.
pub fn held(add: &Value) -> Option<Held> {
    let day = Datum::date_from_str(add["partitionValues"][PARTITION_COLUMN].as_str()?).ok()?.to_bytes().ok()?;
    let statistics: Value = serde_json::from_str(add["stats"].as_str()?).ok()?;
    let day = i32::from_le_bytes(day[..].try_into().ok()?);
    Some(Held { day, rows: statistics["numRecords"].as_u64()?, bytes: add["size"].as_u64()? })
}

fn path(name: &str) -> String {
    format!("data/{name}")
}

fn date(day: i32) -> String {
    Datum::date(day).to_string()
}

pub fn schema(table: &TableSchema) -> String {
    structure(table.columns()).to_string()
}

fn structure(columns: &[Column]) -> Value {
    let field =
        |it: &Column| json!({"name": it.name, "type": kind(&it.kind), "nullable": !it.required, "metadata": {}});
    json!({"type": "struct", "fields": columns.iter().map(field).collect::<Value>()})
}

fn kind(of: &Type) -> Value {
    match of {
        Type::Boolean => "boolean".into(),
        Type::Int => "integer".into(),
        Type::Long => "long".into(),
        Type::Double => "double".into(),
        Type::String => "string".into(),
        Type::Binary => "binary".into(),
        Type::Date => "date".into(),
        Type::Timestamp => "timestamp".into(),
        Type::Decimal { precision, scale } => format!("decimal({precision},{scale})").into(),
        Type::Struct(fields) => structure(fields),
        Type::List(item) => json!({"type": "array", "elementType": kind(&item.kind), "containsNull": !item.required}),
        Type::Map(key, value) => json!({
            "type": "map",
            "keyType": kind(&key.kind),
            "valueType": kind(&value.kind),
            "valueContainsNull": !value.required,
        }),
    }
}

fn statistics(file: &DataFile, schema: &TableSchema) -> Value {
    let of = |pick: &Pick| tree(schema.columns(), file, pick);
    json!({
        "numRecords": file.rows,
        "minValues": of(&|kind, it| bound(kind, it.lower.as_ref().filter(|_| it.nans == 0)?, false)),
        "maxValues": of(&|kind, it| bound(kind, it.upper.as_ref().filter(|_| it.nans == 0)?, true)),
        "nullCount": of(&|_, it| Some(it.nulls.into())),
    })
}

type Pick = dyn Fn(&Type, &Statistics) -> Option<Value>;

fn tree(columns: &[Column], file: &DataFile, pick: &Pick) -> Map<String, Value> {
    let value = |column: &Column| match &column.kind {
        Type::Struct(fields) => Some(tree(fields, file, pick)).filter(|it| !it.is_empty()).map(Value::from),
        kind => pick(kind, file.columns.iter().find(|it| it.id == column.id)?),
    };
    let stored = columns.iter().filter(|it| it.id != TableSchema::DATE_ID);
    stored.filter_map(|column| Some((column.name.clone(), value(column)?))).collect()
}

/// Delta's times have milliseconds, so a bound is rounded outwards. What JSON or a calendar cannot say has no bound.
fn bound(kind: &Type, bytes: &[u8], is_upper: bool) -> Option<Value> {
    let (int, long) = (bytes.try_into().ok().map(i32::from_le_bytes), bytes.try_into().ok().map(i64::from_le_bytes));
    // The years 1 to 9999.
    let day = |day: i64| (-719_162..=2_932_896).contains(&day).then(|| date(day as i32));
    match kind {
        Type::Int => int.map(Value::from),
        Type::Long => long.map(Value::from),
        Type::Double => Some(f64::from_bits(long? as u64)).filter(|it| it.is_finite()).map(Value::from),
        Type::String => std::str::from_utf8(bytes).ok().map(Value::from),
        Type::Date => day(int?.into()).map(Value::from),
        Type::Timestamp => {
            let ms = long?.checked_add(if is_upper { 999 } else { 0 })?.div_euclid(1000);
            let (day, ms) = (day(ms.div_euclid(DAY_MS))?, ms.rem_euclid(DAY_MS));
            let (hour, minute, second) = (ms / 3_600_000, ms / 60_000 % 60, ms / 1000 % 60);
            Some(format!("{day}T{hour:02}:{minute:02}:{second:02}.{:03}Z", ms % 1000).into())
        }
        _ => None,
    }
}
