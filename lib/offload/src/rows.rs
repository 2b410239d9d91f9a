//! From one entry to its rows.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use geminga_lake::{Cell, Error, Header, Record, TableSchema, Type, table_time_ms};
use geminga_pulsar::proto::{CompressionType, KeyValue, MessageMetadata, SingleMessageMetadata};
use geminga_pulsar::{decompress, split, unpack_batch};

use crate::Stored;
use crate::template::{Cutter, Fields};

/// An entry that is larger after decompression, or has more messages, is one row without a value.
const MAX_PLAIN_BYTES: usize = 32 << 20;
const MAX_BATCH_MESSAGES: i32 = 1 << 16;
/// Every row of a batch repeats its producer's name, so the column has only this much.
const MAX_PRODUCER_BYTES: usize = 256;
/// The magic number and the checksum.
const PREFIX_BYTES: usize = 6;
const OF_ENTRY: Fields = Fields { key: 6, properties: 4 };
const OF_MESSAGE: Fields = Fields { key: 2, properties: 1 };

/// The places of cells in [`Record::own`].
const ENTRY_ID: usize = 1;
const BATCH_INDEX: usize = 2;

pub(crate) fn columns() -> TableSchema {
    TableSchema::with_own(&[
        ("_ledger_id", Type::Long),
        ("_entry_id", Type::Long),
        ("_batch_index", Type::Int),
        ("_event_time", Type::Timestamp),
        ("_producer", Type::String),
        ("_chunk_of", Type::String),
        ("_chunk_index", Type::Int),
    ])
}

pub(crate) fn entry_of(row: &Record<'_>) -> Option<u64> {
    if let Cell::Long(entry) = row.own.get(ENTRY_ID)? { (*entry).try_into().ok() } else { None }
}

/// What one message has of its own, whichever metadata it is from.
struct Message<'a> {
    key: Option<Cow<'a, [u8]>>,
    properties: &'a [KeyValue],
    event_time: u64,
    value: Option<&'a [u8]>,
}

fn key(text: Option<&str>, is_base64: bool) -> Option<Cow<'_, [u8]>> {
    let decoded = text.filter(|_| is_base64).and_then(|text| BASE64_STANDARD.decode(text).ok());
    decoded.map(Cow::Owned).or(text.map(|text| text.as_bytes().into()))
}

impl<'a> Message<'a> {
    fn whole(it: &'a MessageMetadata, value: Option<&'a [u8]>) -> Self {
        let key = key(it.partition_key.as_deref(), it.partition_key_b64_encoded());
        Self { key, properties: &it.properties, event_time: it.event_time(), value: value.filter(|_| !it.null_value()) }
    }

    fn batched(it: &'a SingleMessageMetadata, value: &'a [u8]) -> Self {
        let key = key(it.partition_key.as_deref(), it.partition_key_b64_encoded());
        Self {
            key,
            properties: &it.properties,
            event_time: it.event_time(),
            value: (!it.null_value()).then_some(value),
        }
    }

    fn row(&'a self, at: &Stored, (partition, segment): (i32, i64), entry: &'a MessageMetadata) -> Record<'a> {
        let time_ms = |ms: u64| i64::try_from(ms).unwrap_or(i64::MAX);
        let header = |it: &'a KeyValue| Header { key: it.key.as_bytes(), value: Some(it.value.as_bytes()) };
        let version = entry.schema_version.as_deref().and_then(|it| it.try_into().ok()).map(i64::from_be_bytes);
        let (is_chunk, producer) = (entry.num_chunks_from_msg() > 1, entry.producer_name.as_str());
        Record {
            partition,
            offset: at.messages_before as i64,
            timestamp_ms: time_ms(entry.publish_time),
            key: self.key.as_deref(),
            value: self.value,
            headers: self.properties.iter().map(header).collect(),
            schema_version: version.filter(|_| !is_chunk),
            envelope: None,
            own: vec![
                Cell::Long(segment),
                Cell::Long(at.entry as i64),
                Cell::Null,
                if self.event_time > 0 {
                    Cell::Long(table_time_ms(time_ms(self.event_time)) * 1000)
                } else {
                    Cell::Null
                },
                Cell::Text(&producer[..producer.floor_char_boundary(MAX_PRODUCER_BYTES)]),
                if is_chunk { Cell::Text(entry.uuid()) } else { Cell::Null },
                if is_chunk { Cell::Long(entry.chunk_id().into()) } else { Cell::Null },
            ],
        }
    }
}

/// Takes a part that has its size before it.
fn sized<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let size = u32::from_be_bytes(rest.split_off(..size_of::<u32>())?.try_into().ok()?);
    rest.split_off(..size as usize)
}

/// Gives `push` the entry's rows, of which there is at least one whatever a client has sent.
pub(crate) fn take_apart(
    stored: &Stored,
    place: (i32, i64),
    mut push: impl FnMut(&Record<'_>) -> Result<(), Error>,
) -> Result<(), Error> {
    let payload = stored.bytes.slice(stored.head_bytes..);
    let parsed = split(&payload).ok();
    let is_parsed = parsed.is_some();
    let (metadata, body) = parsed
        .unwrap_or_else(|| (MessageMetadata { publish_time: stored.stored_ms, ..Default::default() }, Bytes::new()));
    let (mut cutter, mut rest) = (Cutter::new(&stored.bytes), payload.get(PREFIX_BYTES..).unwrap_or_default());
    let (is_chunk, is_compressed) =
        (metadata.num_chunks_from_msg() > 1, metadata.compression.unwrap_or_default() != CompressionType::None as i32);
    let raw_metadata = sized(&mut rest).filter(|_| is_parsed);
    let size = metadata.num_messages_in_batch.filter(|_| !is_chunk);

    let batch = size.filter(|&size| size <= MAX_BATCH_MESSAGES && size as u64 == stored.messages);
    let Some(batch) = batch.and_then(|_| unpack_batch(&metadata, body.clone(), MAX_PLAIN_BYTES).ok()) else {
        // A chunk of a compressed message cannot be decompressed by itself.
        let is_readable = is_parsed && size.is_none() && !(is_chunk && is_compressed);
        let max_bytes = if is_compressed { MAX_PLAIN_BYTES } else { usize::MAX };
        let value = is_readable.then(|| decompress(&metadata, body, max_bytes).ok()).flatten();
        let message = Message::whole(&metadata, value.as_deref());
        let row = message.row(stored, place, &metadata);
        if let Some(raw_metadata) = raw_metadata {
            cutter.metadata(raw_metadata, OF_ENTRY, &row);
            cutter.value(rest, &row);
        }
        return push(&Record { envelope: Some(&cutter.last_row()), ..row });
    };
    for (index, (single, value)) in batch.iter().enumerate() {
        let message = Message::batched(single, value);
        let mut row = message.row(stored, place, &metadata);
        (row.offset, row.own[BATCH_INDEX]) = (row.offset + index as i64, Cell::Long(index as i64));
        // No two compressors need agree, so the last row keeps a compressed batch whole.
        if !is_compressed
            && let (Some(raw_metadata), Some(raw_value)) = (sized(&mut rest), rest.split_off(..value.len()))
        {
            cutter.metadata(raw_metadata, OF_MESSAGE, &row);
            cutter.value(raw_value, &row);
        }
        let template = if index + 1 == batch.len() { cutter.last_row() } else { cutter.next_row() };
        push(&Record { envelope: Some(&template[..]).filter(|it| !it.is_empty()), ..row })?;
    }
    Ok(())
}
