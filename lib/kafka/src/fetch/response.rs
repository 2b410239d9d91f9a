//! Writes a fetch's response by hand, because `kafka-protocol` would copy the records.

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::FetchRequest;

use super::Outcome;
use crate::wire::{Frame, Reply};

const FIRST_FLEXIBLE_VERSION: i16 = 12;

struct Writer {
    reply: Reply,
    fields: BytesMut,
    version: i16,
}

/// `outcomes` are in the order of the request's partitions.
pub(super) fn encode(frame: &Frame, request: &FetchRequest, outcomes: Vec<Outcome>, throttle_ms: i32) -> Reply {
    let mut out = Writer { reply: Bytes::new().into(), fields: BytesMut::with_capacity(256), version: frame.version };
    out.fields.put_i32(frame.correlation_id);
    out.end_struct();
    out.fields.put_i32(throttle_ms);
    if out.version >= 7 {
        // No error, and no session.
        out.fields.put_bytes(0, 6);
    }
    let mut outcomes = outcomes.into_iter();
    out.length(request.topics.len(), 4);
    for topic in &request.topics {
        out.length(topic.topic.len(), 2);
        out.fields.put_slice(topic.topic.as_bytes());
        out.length(topic.partitions.len(), 4);
        for (partition, outcome) in topic.partitions.iter().zip(&mut outcomes) {
            out.partition(partition.partition, outcome);
        }
        out.end_struct();
    }
    out.end_struct();
    let Writer { mut reply, fields, .. } = out;
    reply.parts.push(fields.freeze());
    let length = reply.bytes();
    reply.parts[0] = Bytes::copy_from_slice(&(length as u32).to_be_bytes());
    reply
}

impl Writer {
    fn partition(&mut self, index: i32, outcome: Outcome) {
        let (start, end) = outcome.bounds.map_or((-1, -1), |bounds| (bounds.start as i64, bounds.end as i64));
        self.fields.put_i32(index);
        self.fields.put_i16(outcome.error.map_or(0, |error| error.code()));
        // Without transactions, the last stable offset is the high watermark, and none is aborted.
        self.fields.put_i64(end);
        self.fields.put_i64(end);
        if self.version >= 5 {
            self.fields.put_i64(start);
        }
        self.length(0, 4);
        if self.version >= 11 {
            self.fields.put_i32(outcome.preferred.map_or(-1, |broker| broker.0));
        }
        self.length(outcome.records.iter().map(Bytes::len).sum(), 4);
        if !outcome.records.is_empty() {
            self.reply.parts.push(self.fields.split().freeze());
            self.reply.parts.extend(outcome.records);
            self.reply.memory.extend(outcome.memory);
        }
        self.end_struct();
    }

    /// Old versions write it in `width` bytes.
    fn length(&mut self, length: usize, width: usize) {
        if self.version >= FIRST_FLEXIBLE_VERSION {
            prost::encoding::encode_varint(length as u64 + 1, &mut self.fields);
        } else {
            self.fields.put_uint(length as u64, width);
        }
    }

    /// With no tagged fields.
    fn end_struct(&mut self) {
        if self.version >= FIRST_FLEXIBLE_VERSION {
            self.fields.put_u8(0);
        }
    }
}
