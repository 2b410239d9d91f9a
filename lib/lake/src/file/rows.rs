//! A row group, with its records as they were produced.

use std::sync::Arc;

use arrow_array::{RecordBatch, StructArray};

use super::reader::Footer;
use super::replay::Replay;
use super::view::{Cells, View};
use crate::columns::place;
use crate::decode::{Fault, Value};
use crate::{Cell, Header, Record};

pub struct Rows {
    footer: Arc<Footer>,
    first_row: u64,
    columns: Vec<View>,
    own_columns: usize,
    /// The values that have been encoded again, and where each row's ends.
    encoded: Vec<u8>,
    ends: Vec<usize>,
    arrays_bytes: usize,
}

impl Rows {
    pub(super) fn new(footer: Arc<Footer>, batch: RecordBatch, first_row: u64, checksum: u32) -> Result<Self, Fault> {
        let (count, arrays_bytes) = (batch.num_rows(), batch.get_array_memory_size());
        let Some(Cells::Struct(columns)) = View::of(&StructArray::from(batch)).map(|view| view.cells) else {
            return Err("a column has a type that no table has".into());
        };
        let (mut encoded, mut ends, mut row) = (Vec::new(), Vec::with_capacity(count), Value::Null);
        for index in 0..count {
            let replay = Replay::decode(columns[place::REPLAY].value(index).as_bytes().unwrap_or_default())?;
            if let Some(plan) = replay.plan {
                let mut cells = row.into_cells();
                cells.resize(place::OWN, Value::Null);
                cells.extend(columns[place::OWN..].iter().map(|column| column.value(index)));
                row = Value::Struct(cells);
                let plan = footer.legend.plans.get(plan);
                plan.and_then(|plan| plan.encode(&row, usize::MAX, &mut encoded))
                    .ok_or("a value cannot be encoded again")?;
            }
            ends.push(encoded.len());
        }
        drop(row);
        if crc_fast::crc32_iscsi(&encoded) != checksum {
            return Err("its values do not come out as they went in".into());
        }
        encoded.shrink_to_fit();
        let own_columns = footer.legend.table.own().count();
        Ok(Self { footer, first_row, columns, own_columns, encoded, ends, arrays_bytes })
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The index of a partition's first row at or after an offset, if that is in this group.
    pub fn position(&self, partition: i32, offset: i64) -> Option<usize> {
        let index = self.footer.row_of(partition, offset)?.checked_sub(self.first_row)? as usize;
        (index < self.len()).then_some(index)
    }

    pub fn record(&self, index: usize) -> Record<'_> {
        let (cell, replay) = (|place: usize| self.columns[place].value(index), self.replay(index));
        let number = |place| cell(place).as_long().unwrap_or_default();
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        let headers = cell(place::HEADERS);
        let headers = headers.items().iter();
        let own = (place::OWN..place::OWN + self.own_columns).map(|place| match cell(place) {
            Value::Long(number) => Cell::Long(number),
            Value::Text(std::borrow::Cow::Borrowed(text)) => Cell::Text(text),
            _ => Cell::Null,
        });
        Record {
            partition: number(place::PARTITION) as i32,
            offset: number(place::OFFSET),
            timestamp_ms: replay.timestamp_ms.unwrap_or_else(|| number(place::TIMESTAMP) / 1000),
            key: cell(place::KEY).as_bytes(),
            value: replay.plan.map(|_| &self.encoded[start..self.ends[index]]).or(cell(place::VALUE).as_bytes()),
            headers: headers
                .map(|it| Header { key: it.at(0).as_bytes().unwrap_or_default(), value: it.at(1).as_bytes() })
                .collect(),
            schema_version: replay.schema_version,
            envelope: replay.envelope,
            own: own.collect(),
        }
    }

    /// About how much memory it takes.
    pub(crate) fn bytes(&self) -> usize {
        self.arrays_bytes + self.encoded.len() + size_of_val(&self.ends[..])
    }

    pub(crate) fn cells(&self, index: usize) -> Vec<Value<'_>> {
        self.columns.iter().map(|column| column.value(index)).collect()
    }

    pub(super) fn plan(&self, index: usize) -> Option<usize> {
        self.replay(index).plan
    }

    pub(super) fn source(&self) -> &Footer {
        &self.footer
    }

    fn replay(&self, index: usize) -> Replay<'_> {
        let bytes = self.columns[place::REPLAY].value(index).as_bytes();
        Replay::decode(bytes.unwrap_or_default()).expect("each was decoded when the group was read")
    }
}
