//! The records within a batch.

use bytes::Bytes;

use super::MAX_HEADERS;
use crate::Error;

pub type Header<'a> = (&'a str, Option<&'a [u8]>);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record<'a> {
    pub offset: u64,
    pub time_ms: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Vec<Header<'a>>,
}

/// A batch's records, decompressed.
pub struct Unpacked {
    pub(super) body: Bytes,
    pub(super) base: u64,
    pub(super) base_time_ms: i64,
    pub(super) count: u32,
}

impl Unpacked {
    /// Stop at the first error.
    pub fn records(&self) -> impl Iterator<Item = Result<Record<'_>, Error>> {
        let mut rest = Cursor(&self.body);
        (0..self.count).map(move |index| {
            let record = rest.bytes().flatten().and_then(|bytes| self.record(Cursor(bytes), index));
            let record = record.filter(|_| index + 1 < self.count || rest.0.is_empty());
            record.ok_or_else(|| Error::Invalid(format!("record {index} of a batch is malformed")))
        })
    }

    fn record<'a>(&self, mut fields: Cursor<'a>, index: u32) -> Option<Record<'a>> {
        let _attributes = fields.0.split_off_first()?;
        let time_ms = self.base_time_ms.wrapping_add(fields.number(10)?);
        fields.length().filter(|delta| *delta == i64::from(index))?;
        let (key, value) = (fields.bytes()?, fields.bytes()?);
        let count = usize::try_from(fields.length()?).ok().filter(|count| *count <= MAX_HEADERS)?;
        let header = |_| Some((str::from_utf8(fields.bytes()??).ok()?, fields.bytes()?));
        let headers = (0..count).map(header).collect::<Option<_>>()?;
        fields.0.is_empty().then_some(Record { offset: self.base + u64::from(index), time_ms, key, value, headers })
    }
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    /// A zigzag varint.
    fn number(&mut self, max_bytes: u32) -> Option<i64> {
        let mut bits = 0u64;
        for index in 0..max_bytes {
            let byte = *self.0.split_off_first()?;
            bits |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                return Some((bits >> 1) as i64 ^ -((bits & 1) as i64));
            }
        }
        None
    }

    /// Clients read these as 32 bits, and fail on a longer one.
    fn length(&mut self) -> Option<i64> {
        self.number(5)
    }

    /// The inner `None` is a null.
    fn bytes(&mut self) -> Option<Option<&'a [u8]>> {
        match self.length()? {
            -1 => Some(None),
            length => self.0.split_off(..usize::try_from(length).ok()?).map(Some),
        }
    }
}
