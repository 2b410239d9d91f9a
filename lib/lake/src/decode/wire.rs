//! The numbers and lengths that Avro and Protobuf share.

use super::Fault;

const CUT_SHORT: &str = "it ends too soon";

/// What is left to read.
#[derive(Clone, Copy)]
pub(crate) struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn take(&mut self, count: u64) -> Result<&'a [u8], Fault> {
        let (taken, rest) = usize::try_from(count).ok().and_then(|it| self.0.split_at_checked(it)).ok_or(CUT_SHORT)?;
        self.0 = rest;
        Ok(taken)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let (taken, rest) = self.0.split_first_chunk().ok_or(CUT_SHORT)?;
        self.0 = rest;
        Ok(*taken)
    }

    pub fn varint(&mut self) -> Result<u64, Fault> {
        let mut number = 0;
        for (index, byte) in self.0.iter().take(10).enumerate() {
            number |= u64::from(byte & 0x7f) << (7 * index);
            if byte & 0x80 == 0 {
                self.0 = &self.0[index + 1..];
                return Ok(number);
            }
        }
        Err(if self.0.len() < 10 { CUT_SHORT } else { "a number has more than ten bytes" }.into())
    }

    pub fn zigzag(&mut self) -> Result<i64, Fault> {
        self.varint().map(|number| (number >> 1) as i64 ^ -((number & 1) as i64))
    }

    /// Bytes after their length, as Protobuf has it.
    pub fn delimited(&mut self) -> Result<&'a [u8], Fault> {
        self.varint().and_then(|length| self.take(length))
    }
}

pub(crate) fn put_varint(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

pub(crate) fn put_zigzag(number: i64, out: &mut Vec<u8>) {
    put_varint(((number << 1) ^ (number >> 63)) as u64, out);
}

pub(crate) fn put_delimited(bytes: &[u8], out: &mut Vec<u8>) {
    put_varint(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

/// Processors differ in what they make of a NaN's other bits, so only the plain one is written.
pub(super) fn put_float(number: f64, out: &mut Vec<u8>) {
    out.extend_from_slice(&if number.is_nan() { 0x7fc0_0000 } else { (number as f32).to_bits() }.to_le_bytes());
}
