//! From records to a file's bytes.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_schema::DataType;
use bytes::Bytes;
use crc_fast::{CrcAlgorithm, Digest};
use serde::{Deserialize, Serialize};

use super::builder::{self, Builder, CELL_BYTES};
use super::legend::{Group, Legend};
use super::output::Output;
use super::plans::Plans;
use super::reader::MAX_FOOTER_BYTES;
use super::replay::Replay;
use super::stats::Tally;
use super::view::View;
use super::{ColumnStats, Rows, Run};
use crate::columns::place;
use crate::decode::{Fault, Value};
use crate::{Cell, Decoders, Error, Record, TableSchema, Type, table_time_ms};

/// A row group ends once its cells take this much memory. It is what a consumer's read fetches and decodes.
const GROUP_BYTES: usize = 4 << 20;
/// The same in a file that is full and cannot end yet, so that its footer grows more slowly.
const LARGE_GROUP_BYTES: usize = 64 << 20;
/// A footer takes more room in memory than in the file, and may take this many times its limit there.
const MAX_FOOTER_GROWTH: usize = 4;
/// A value's cells may take this much memory, and so many times its size more, up to the last.
const FREE_BYTES: usize = 64 << 10;
const MAX_GROWTH: usize = 256;
const MAX_ROW_BYTES: usize = 64 << 20;
const MAX_REASON_BYTES: usize = 500;
/// What the footer's entry for one column of one row group takes in memory, at most, besides the column's path.
const CHUNK_BYTES: usize = 600;

pub struct Written {
    pub bytes: Bytes,
    pub summary: Summary,
    pub undecodable: Vec<Undecodable>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub rows: u64,
    /// The file's size.
    pub bytes: u64,
    /// Of `_timestamp`; 0 in a file without rows.
    pub min_time_ms: i64,
    pub max_time_ms: i64,
    pub runs: Vec<Run>,
    pub columns: Vec<ColumnStats>,
}

/// It is in the file all the same, with its raw value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Undecodable {
    pub partition: i32,
    pub offset: i64,
    pub reason: String,
}

/// It works the processor, and waits for nothing. After an error, drop it.
pub struct FileWriter {
    decoders: Arc<Decoders>,
    day: i32,
    output: Output,
    legend: Legend,
    plans: Plans,
    tally: Tally,
    undecodable: Vec<Undecodable>,
    last_offsets: HashMap<i32, i64>,
    /// The reader that rows were last copied from.
    checked_source: Option<u64>,
    rows: u64,
    min_timestamp_ms: i64,
    /// Of the runs and the undecodable records.
    notes_bytes: usize,
    /// Of the footer's entries for row groups, in memory.
    footer_bytes: usize,
    max_footer_bytes: usize,
    group: OpenGroup,
    scratch: Vec<u8>,
}

struct OpenGroup {
    cells: Builder,
    bytes: usize,
    values: Digest,
    max_timestamp_ms: i64,
}

/// What a row gets from its value.
#[derive(Default)]
struct Decoded<'a> {
    cells: Vec<Value<'a>>,
    schema_id: Option<i64>,
    plan: Option<usize>,
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("a Parquet file cannot be written: {cause}"))
}

impl FileWriter {
    /// `day` is every row's `_date`, in days since 1970.
    pub fn new(table: &TableSchema, decoders: Decoders, day: i32) -> Result<Self, Error> {
        if !decoders.suits(table) {
            return Err(failed("its decoders were made for other columns"));
        }
        let fields = builder::fields(table.columns());
        Ok(Self {
            decoders: Arc::new(decoders),
            day,
            output: Output::new(fields.clone()).map_err(failed)?,
            legend: Legend { table: table.clone(), plans: Vec::new(), runs: Vec::new(), groups: Vec::new() },
            plans: Plans::default(),
            tally: Tally::default(),
            undecodable: Vec::new(),
            last_offsets: HashMap::new(),
            checked_source: None,
            rows: 0,
            min_timestamp_ms: i64::MAX,
            notes_bytes: 0,
            footer_bytes: 0,
            max_footer_bytes: MAX_FOOTER_BYTES as usize,
            group: OpenGroup {
                cells: Builder::new(&DataType::Struct(fields)),
                bytes: 0,
                values: Digest::new(CrcAlgorithm::Crc32Iscsi),
                max_timestamp_ms: i64::MIN,
            },
            scratch: Vec::new(),
        })
    }

    /// With a lower limit than the reader's.
    pub fn with_max_footer(self, bytes: usize) -> Self {
        Self { max_footer_bytes: bytes.min(self.max_footer_bytes), ..self }
    }

    /// Makes room for about so many bytes of records, which saves moving the file as it grows.
    pub fn reserve(&mut self, bytes: usize) {
        self.output.reserve(bytes + bytes / 16);
    }

    /// How many rows of nulls fill a file that has this many columns at all depths.
    pub fn max_rows(width: u32) -> u64 {
        let width = u64::from(width.max(1));
        MAX_FOOTER_BYTES / (CHUNK_BYTES as u64 * width) * (GROUP_BYTES as u64 / (CELL_BYTES as u64 * width))
    }

    /// Whether its footer is so large that it should end as soon as it can.
    pub fn is_full(&self) -> bool {
        self.footer_bytes >= self.max_footer_bytes
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// About how much memory it holds, which is more than the file's size.
    pub fn bytes(&self) -> usize {
        self.output.bytes() + self.group.bytes + self.notes_bytes + self.footer_bytes
    }

    /// A partition's offsets must rise.
    pub fn push(&mut self, record: &Record<'_>) -> Result<(), Error> {
        let decoders = self.decoders.clone();
        let decoded = self.decode(&decoders, record).unwrap_or_else(|mut reason| {
            if decoders.expects_schema(record) {
                reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
                self.notes_bytes += size_of::<Undecodable>() + reason.capacity();
                self.undecodable.push(Undecodable { partition: record.partition, offset: record.offset, reason });
            }
            None
        });
        self.append(record, decoded.unwrap_or_default())
    }

    /// Takes a row of an earlier file of the same table as it is, or with only its raw value if it is too heavy here.
    pub fn copy(&mut self, rows: &Rows, index: usize) -> Result<(), Error> {
        let source = rows.source();
        if self.checked_source != Some(source.number) && !self.legend.table.extends(&source.legend.table) {
            return Err(failed("rows are copied from a file with other columns"));
        }
        self.checked_source = Some(source.number);
        let (record, mut cells) = (rows.record(index), rows.cells(index));
        let schema_id = cells[place::SCHEMA_ID].as_long();
        // Only the cells of its value are weighed. The others are filled again from the record.
        cells[..place::OWN + record.own.len()].fill(Value::Null);
        let row = Value::Struct(cells);
        if self.is_too_heavy(&row, record.value.unwrap_or_default()) {
            return self.append(&record, Decoded::default());
        }
        let plan = rows.plan(index).and_then(|it| self.plans.adopt((source.number, it), &source.legend.plans[it]));
        self.append(&record, Decoded { cells: row.into_cells(), schema_id, plan })
    }

    /// Fails if a reader would refuse the footer.
    pub fn finish(mut self) -> Result<Written, Error> {
        self.end_group()?;
        self.legend.plans = self.plans.all;
        let bytes = self.output.finish(self.legend.encode()).map_err(failed)?;
        let length = bytes.last_chunk().map(|&[a, b, c, d, _, _, _, _]| u32::from_le_bytes([a, b, c, d]) as usize);
        if length.is_none_or(|length| length > self.max_footer_bytes) {
            return Err(failed(format_args!("its footer would have more than {} bytes", self.max_footer_bytes)));
        }
        let latest = self.legend.groups.iter().map(|group| group.max_timestamp_ms).max();
        let summary = Summary {
            rows: self.rows,
            bytes: bytes.len() as u64,
            min_time_ms: latest.map_or(0, |_| table_time_ms(self.min_timestamp_ms)),
            max_time_ms: latest.map_or(0, table_time_ms),
            runs: self.legend.runs,
            columns: self.tally.finish(),
        };
        Ok(Written { bytes, summary, undecodable: self.undecodable })
    }

    fn decode<'a>(&mut self, decoders: &'a Decoders, record: &Record<'a>) -> Result<Option<Decoded<'a>>, Fault> {
        let (Some(typed), Some(value)) = (decoders.find(record)?, record.value) else { return Ok(None) };
        let unfit = |why: &str| format!("it does not fit schema {}: {why}", typed.key.id);
        let row = Value::Struct(typed.plan.decode(typed.body).map_err(|why| unfit(&why))?);
        if self.is_too_heavy(&row, value) {
            return Err(unfit("its columns would take too much room"));
        }
        let plan = self.plans.reproducing(typed.key, typed.plan, &row, value);
        Ok(Some(Decoded { cells: row.into_cells(), schema_id: Some(typed.key.id), plan }))
    }

    fn is_too_heavy(&self, row: &Value<'_>, value: &[u8]) -> bool {
        self.group.cells.weigh(row) > (FREE_BYTES + MAX_GROWTH * value.len()).min(MAX_ROW_BYTES)
    }

    fn append<'a>(&mut self, record: &Record<'a>, decoded: Decoded<'a>) -> Result<(), Error> {
        self.note_place(record)?;
        let (shown_ms, mut rest) = (table_time_ms(record.timestamp_ms), std::mem::take(&mut self.scratch));
        let timestamp_ms = Some(record.timestamp_ms).filter(|exact| *exact != shown_ms);
        rest.clear();
        Replay { plan: decoded.plan, timestamp_ms, schema_version: record.schema_version, envelope: record.envelope }
            .encode(&mut rest);

        let binary = |bytes: Option<&'a [u8]>| bytes.map_or(Value::Null, Value::Bytes);
        let headers = record.headers.iter().map(|it| Ok(Value::Struct(vec![Value::text(it.key)?, binary(it.value)])));
        let mut cells = decoded.cells;
        cells.resize(cells.len().max(place::OWN + record.own.len()), Value::Null);
        cells[place::PARTITION] = Value::Long(record.partition.into());
        cells[place::OFFSET] = Value::Long(record.offset);
        cells[place::TIMESTAMP] = Value::Long(shown_ms * 1000);
        cells[place::KEY] = binary(record.key);
        cells[place::HEADERS] = Value::List(headers.collect::<Result<_, Fault>>().map_err(failed)?);
        cells[place::VALUE] = binary(record.value.filter(|_| decoded.plan.is_none()));
        cells[place::SCHEMA_ID] = decoded.schema_id.map_or(Value::Null, Value::Long);
        cells[place::REPLAY] = if rest.is_empty() { Value::Null } else { Value::Bytes(&rest) };
        cells[place::DATE] = Value::Long(self.day.into());
        self.fill_own(&record.own, &mut cells[place::OWN..])?;

        let (row, group) = (Value::Struct(cells), &mut self.group);
        let encoded = decoded.plan.and(record.value).unwrap_or_default();
        group.cells.push(&row);
        group.values.update(encoded);
        // A reader holds the values that it has encoded again, beside the cells.
        group.bytes += group.cells.weigh(&row).max(encoded.len());
        group.max_timestamp_ms = group.max_timestamp_ms.max(record.timestamp_ms);
        drop(row);
        self.scratch = rest;
        let max_bytes = if self.is_full() { LARGE_GROUP_BYTES } else { GROUP_BYTES };
        if self.group.bytes >= max_bytes { self.end_group() } else { Ok(()) }
    }

    fn fill_own<'a>(&self, own: &[Cell<'a>], cells: &mut [Value<'a>]) -> Result<(), Error> {
        let mut columns = self.legend.table.own();
        for (given, cell) in own.iter().zip(cells) {
            *cell = match (*given, columns.next().map(|column| &column.kind)) {
                (Cell::Null, Some(_)) => Value::Null,
                (Cell::Long(number), Some(Type::Int)) if i32::try_from(number).is_ok() => Value::Long(number),
                (Cell::Long(number), Some(Type::Long | Type::Timestamp)) => Value::Long(number),
                (Cell::Text(text), Some(Type::String)) => Value::Text(text.into()),
                _ => return Err(failed("a record has a cell that the table has no column for")),
            };
        }
        Ok(())
    }

    fn note_place(&mut self, record: &Record<'_>) -> Result<(), Error> {
        let Record { partition, offset, timestamp_ms, .. } = *record;
        let (runs, bytes) = (&mut self.legend.runs, record.bytes() as u64);
        match runs.last_mut() {
            Some(run) if run.partition == partition && run.last_offset.checked_add(1) == Some(offset) => {
                (run.last_offset, run.rows, run.bytes) = (offset, run.rows + 1, run.bytes + bytes);
                run.max_timestamp_ms = run.max_timestamp_ms.max(timestamp_ms);
            }
            ended => {
                self.last_offsets.extend(ended.map(|run| (run.partition, run.last_offset)));
                if self.last_offsets.get(&partition).is_some_and(|last| *last >= offset) {
                    return Err(failed(format_args!("offset {offset} of partition {partition} is out of order")));
                }
                let (first_offset, last_offset, first_row, max_timestamp_ms) =
                    (offset, offset, self.rows, timestamp_ms);
                runs.push(Run { partition, first_offset, last_offset, first_row, rows: 1, bytes, max_timestamp_ms });
                self.notes_bytes += size_of::<Run>();
            }
        }
        (self.rows, self.min_timestamp_ms) = (self.rows + 1, self.min_timestamp_ms.min(timestamp_ms));
        Ok(())
    }

    fn end_group(&mut self) -> Result<(), Error> {
        if self.group.bytes == 0 {
            return Ok(());
        }
        let array = self.group.cells.finish().map_err(failed)?;
        let view = View::of(&array).ok_or_else(|| failed("a column has no type"))?;
        self.tally.add(self.legend.table.columns(), &view, array.len());
        let start = self.output.bytes();
        let (metadata, stored) = self.output.write(array.as_struct()).map_err(failed)?;
        self.legend.groups.push(Group {
            end_row: self.rows,
            start: start as u64,
            end: (start + stored.len()) as u64,
            stored_checksum: crc_fast::crc32_iscsi(stored),
            values_checksum: self.group.values.finalize_reset() as u32,
            max_timestamp_ms: self.group.max_timestamp_ms,
        });
        let chunks = metadata.columns();
        let path_bytes: usize = chunks.iter().flat_map(|chunk| chunk.column_path().parts()).map(String::len).sum();
        self.footer_bytes += CHUNK_BYTES * chunks.len() + path_bytes;
        if self.footer_bytes > MAX_FOOTER_GROWTH * self.max_footer_bytes {
            return Err(failed("its footer would take too much memory"));
        }
        (self.group.bytes, self.group.max_timestamp_ms) = (0, i64::MIN);
        Ok(())
    }
}
