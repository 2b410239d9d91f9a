//! Makes an uncompressed batch.

use bytes::{BufMut, Bytes};

use super::{ATTRIBUTES, BASE_TIME, Batch, CHECKSUM, HEADER_BYTES, LEADER_EPOCH, MAX_TIME, Record, VERSION};

#[derive(Default)]
pub struct Builder {
    bytes: Vec<u8>,
    base: u64,
    count: u32,
    base_time_ms: i64,
    max_time_ms: i64,
    producer: Option<(i64, i16, i32)>,
}

impl Builder {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(HEADER_BYTES + bytes), ..Self::default() }
    }

    /// Makes it an idempotent producer's.
    pub fn sent_by(self, producer: i64, epoch: i16, sequence: i32) -> Self {
        Self { producer: Some((producer, epoch, sequence)), ..self }
    }

    /// The first record's offset becomes the batch's. Each later one takes the next offset, whatever it says.
    pub fn push(&mut self, record: &Record<'_>) {
        if self.count == 0 {
            self.bytes.resize(HEADER_BYTES, 0);
            (self.base, self.base_time_ms, self.max_time_ms) = (record.offset, record.time_ms, record.time_ms);
        }
        let (time, index) = (record.time_ms.wrapping_sub(self.base_time_ms), i64::from(self.count));
        let headers = || record.headers.iter().flat_map(|(name, value)| [Some(name.as_bytes()), *value]);
        let numbers = [time, index, record.headers.len() as i64].map(number_size);
        let fields = [record.key, record.value].into_iter().chain(headers()).map(field_size);
        let out = &mut self.bytes;
        put_number(out, (1 + numbers.into_iter().chain(fields).sum::<usize>()) as i64);
        out.push(0);
        put_number(out, time);
        put_number(out, index);
        put_field(out, record.key);
        put_field(out, record.value);
        put_number(out, record.headers.len() as i64);
        headers().for_each(|field| put_field(out, field));
        self.count += 1;
        self.max_time_ms = self.max_time_ms.max(record.time_ms);
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// None if it has no record.
    pub fn finish(mut self) -> Option<Batch> {
        let length = self.bytes.len().checked_sub(LEADER_EPOCH)?;
        let (producer, epoch, sequence) = self.producer.unwrap_or((-1, -1, -1));
        let mut header = &mut self.bytes[..BASE_TIME];
        header.put_u64(self.base);
        header.put_u32(length as u32);
        header.put_i32(-1);
        header.put_u8(VERSION);
        header.put_bytes(0, 6);
        header.put_u32(self.count - 1);
        self.bytes[BASE_TIME..MAX_TIME].copy_from_slice(&self.base_time_ms.to_be_bytes());
        let mut header = &mut self.bytes[MAX_TIME..HEADER_BYTES];
        header.put_i64(self.max_time_ms);
        header.put_i64(producer);
        header.put_i16(epoch);
        header.put_i32(sequence);
        header.put_u32(self.count);
        let checksum = crc_fast::crc32_iscsi(&self.bytes[ATTRIBUTES..]);
        self.bytes[CHECKSUM..ATTRIBUTES].copy_from_slice(&checksum.to_be_bytes());
        Some(Batch { base: self.base, bytes: self.bytes.into() })
    }

    /// As a producer would send it; empty if it has no record.
    pub fn into_bytes(self) -> Bytes {
        self.finish().map(|batch| batch.bytes).unwrap_or_default()
    }
}

fn zigzag(number: i64) -> u64 {
    ((number << 1) ^ (number >> 63)) as u64
}

fn number_size(number: i64) -> usize {
    prost::encoding::encoded_len_varint(zigzag(number))
}

fn put_number(out: &mut Vec<u8>, number: i64) {
    prost::encoding::encode_varint(zigzag(number), out);
}

fn field_size(field: Option<&[u8]>) -> usize {
    field.map_or(1, |bytes| number_size(bytes.len() as i64) + bytes.len())
}

fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    put_number(out, field.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(field.unwrap_or_default());
}
