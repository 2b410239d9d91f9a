//! Kafka's record batches (magic 2), which are stored as they were sent. Their offsets come from the index.

mod builder;
mod codec;
mod record;

use bytes::{Buf, BufMut, Bytes};
use geminga_meta::logs;

pub use builder::Builder;
pub use record::{Header, Record, Unpacked};

use crate::Error;

/// The most that `max.message.bytes` can be, and that one append can hold.
pub const MAX_BATCH_BYTES: usize = 16 << 20;
/// Of one batch's records, once they are decompressed.
pub const MAX_UNPACKED_BYTES: usize = 32 << 20;
/// In one append.
pub const MAX_BATCHES: usize = 1024;
/// In one record.
pub const MAX_HEADERS: usize = 1 << 16;
pub const HEADER_BYTES: usize = 61;

// Where the header's fields begin.
const LENGTH: usize = 8;
const LEADER_EPOCH: usize = 12;
const MAGIC: usize = 16;
const CHECKSUM: usize = 17;
const ATTRIBUTES: usize = 21;
const LAST_OFFSET_DELTA: usize = 23;
const BASE_TIME: usize = 27;
const MAX_TIME: usize = 35;
const PRODUCER: usize = 43;
const COUNT: usize = 57;

const VERSION: u8 = 2;
const CODEC_BITS: u16 = 0x07;
const TRANSACTION_BITS: u16 = 0x30;

/// One batch, whose header is whole.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    /// The offset of its first record.
    pub base: u64,
    bytes: Bytes,
}

/// The batches that lie back to back in `bytes`, numbered from `base` on. Checksums are not looked at.
pub fn split(mut bytes: Bytes, mut base: u64) -> Result<Vec<Batch>, Error> {
    let mut batches = Vec::new();
    while !bytes.is_empty() {
        if let Some(magic) = bytes.get(MAGIC).filter(|magic| **magic != VERSION) {
            return Err(Error::Unsupported(format!("records must be in the format {VERSION}, not {magic}")));
        }
        let length = bytes.get(LENGTH..HEADER_BYTES).map(|mut field| LEADER_EPOCH + field.get_u32() as usize);
        let length = length.filter(|length| (HEADER_BYTES..=bytes.len()).contains(length));
        let length = length.ok_or_else(|| Error::Corrupt("a batch is not as long as it says".into()))?;
        let batch = Batch { base, bytes: bytes.split_to(length) };
        let count = batch.field(COUNT).get_i32();
        if count < 1 || batch.field(LAST_OFFSET_DELTA).get_i32() != count - 1 {
            return Err(Error::Invalid("a batch must have records, and as many as its offsets say".into()));
        }
        base = batch.end();
        batches.push(batch);
    }
    Ok(batches)
}

impl Batch {
    pub fn count(&self) -> u32 {
        self.field(COUNT).get_u32()
    }

    /// The offset after its last.
    pub fn end(&self) -> u64 {
        self.base + u64::from(self.count())
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn is_compressed(&self) -> bool {
        self.attributes() & CODEC_BITS != 0
    }

    /// Appends it as a consumer gets it: with its offset, and with no leader's epoch. The checksum covers neither.
    pub fn write_to(&self, out: &mut impl BufMut) {
        out.put_u64(self.base);
        out.put_slice(&self.bytes[LENGTH..LEADER_EPOCH]);
        out.put_i32(-1);
        out.put_slice(&self.bytes[MAGIC..]);
    }

    pub(crate) fn matches_checksum(&self) -> bool {
        crc_fast::crc32_iscsi(self.field(ATTRIBUTES)) == self.field(CHECKSUM).get_u32()
    }

    /// Verifies its checksum, and decompresses it.
    pub fn unpack(&self) -> Result<Unpacked, Error> {
        if !self.matches_checksum() {
            return Err(Error::Corrupt("a batch does not match its checksum".into()));
        }
        let body = codec::decompress(self.attributes() & CODEC_BITS, self.bytes.slice(HEADER_BYTES..))?;
        Ok(Unpacked { body, base: self.base, base_time_ms: self.field(BASE_TIME).get_i64(), count: self.count() })
    }

    /// Reads every record, so that nothing is stored that would stop a consumer or the compactor.
    fn examine(&self) -> Result<logs::Batch, Error> {
        let unpacked = self.unpack()?;
        if self.attributes() & TRANSACTION_BITS != 0 {
            return Err(Error::Unsupported("stream topics have no transactions".into()));
        }
        if self.attributes() & !CODEC_BITS != 0 {
            return Err(Error::Invalid("a batch has attributes that only a broker may set".into()));
        }
        // Not every client fills in the header's highest timestamp.
        let max_time_ms = unpacked.records().try_fold(i64::MIN, |max, record| record.map(|it| max.max(it.time_ms)))?;
        let mut fields = self.field(PRODUCER);
        let sequence = match (u64::try_from(fields.get_i64()), fields.get_i16(), fields.get_i32()) {
            (Err(_), ..) => None,
            (Ok(producer), epoch @ 0.., first @ 0..) => {
                Some(logs::Sequence { producer, epoch: epoch as u32, first: first as u32, may_resume: false })
            }
            _ => return Err(Error::Invalid("a batch with a producer's id needs an epoch and a sequence".into())),
        };
        Ok(logs::Batch { bytes: self.size() as u32, records: self.count(), max_time_ms, sequence })
    }

    fn attributes(&self) -> u16 {
        self.field(ATTRIBUTES).get_u16()
    }

    fn field(&self, at: usize) -> &[u8] {
        &self.bytes[at..]
    }
}

/// Batches that are fit to be stored.
#[derive(Clone, Debug)]
pub struct Checked {
    pub(crate) bytes: Bytes,
    pub(crate) batches: Vec<logs::Batch>,
}

impl Checked {
    /// What a producer sent for one partition. It decompresses, so it may take some milliseconds.
    pub fn new(bytes: Bytes, max_batch_bytes: usize) -> Result<Self, Error> {
        let batches = Self::split(bytes.clone(), MAX_BATCH_BYTES, MAX_BATCHES)?;
        if let Some(size) = batches.iter().map(Batch::size).find(|size| *size > max_batch_bytes) {
            return Err(Error::TooLarge(format!(
                "a batch has {size} bytes, and max.message.bytes is {max_batch_bytes}"
            )));
        }
        if batches.iter().filter(|batch| batch.is_compressed()).count() > 1 {
            return Err(Error::Invalid("a request may have one compressed batch for each partition".into()));
        }
        Ok(Self { bytes, batches: batches.iter().map(Batch::examine).collect::<Result<_, _>>()? })
    }

    /// What was read from another log. Its producers' sequences were checked there.
    pub(crate) fn copied(bytes: Bytes, max_bytes: usize) -> Result<Self, Error> {
        let examine = |batch: &Batch| Ok(logs::Batch { sequence: None, ..batch.examine()? });
        let batches = Self::split(bytes.clone(), max_bytes, MAX_BATCHES)?;
        Ok(Self { bytes, batches: batches.iter().map(examine).collect::<Result<_, Error>>()? })
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn records(&self) -> u64 {
        self.batches.iter().map(|batch| u64::from(batch.records)).sum()
    }

    fn split(bytes: Bytes, max_bytes: usize, max_batches: usize) -> Result<Vec<Batch>, Error> {
        if bytes.len() > max_bytes {
            return Err(Error::TooLarge(format!(
                "the records have {} bytes, and the limit is {max_bytes}",
                bytes.len()
            )));
        }
        let batches = split(bytes, 0)?;
        match batches.len() {
            count if (1..=max_batches).contains(&count) => Ok(batches),
            count => {
                Err(Error::Invalid(format!("a partition is sent 1 to {max_batches} batches at once, not {count}")))
            }
        }
    }
}
