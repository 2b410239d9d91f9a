//! The column `_replay`: what a row's other columns leave out. It is a Protobuf message, and null where that is empty.

use crate::decode::Fault;
use crate::decode::wire::{Input, put_delimited, put_varint, put_zigzag};

const PLAN: u8 = 1 << 3;
const TIMESTAMP: u8 = 2 << 3;
const SCHEMA_VERSION: u8 = 3 << 3;
const ENVELOPE: u8 = (4 << 3) | 2;

#[derive(Default)]
pub(super) struct Replay<'a> {
    /// The value is what this plan of the file's makes of the typed columns.
    pub plan: Option<usize>,
    /// One that `_timestamp` cannot hold.
    pub timestamp_ms: Option<i64>,
    pub schema_version: Option<i64>,
    pub envelope: Option<&'a [u8]>,
}

impl<'a> Replay<'a> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        if let Some(plan) = self.plan {
            out.push(PLAN);
            put_varint(plan as u64, out);
        }
        for (tag, number) in [(TIMESTAMP, self.timestamp_ms), (SCHEMA_VERSION, self.schema_version)] {
            if let Some(number) = number {
                out.push(tag);
                put_zigzag(number, out);
            }
        }
        if let Some(envelope) = self.envelope {
            out.push(ENVELOPE);
            put_delimited(envelope, out);
        }
    }

    pub fn decode(bytes: &'a [u8]) -> Result<Self, Fault> {
        let (mut input, mut replay) = (Input(bytes), Self::default());
        while !input.0.is_empty() {
            match input.array()? {
                [PLAN] => replay.plan = Some(input.varint()? as usize),
                [TIMESTAMP] => replay.timestamp_ms = Some(input.zigzag()?),
                [SCHEMA_VERSION] => replay.schema_version = Some(input.zigzag()?),
                [ENVELOPE] => replay.envelope = Some(input.delimited()?),
                _ => return Err("a later release has written it".into()),
            }
        }
        Ok(replay)
    }
}
