//! An entry as it travels and is stored: `0x0e01 | CRC-32C | metadata size | metadata | body`.

use bytes::{BufMut, Bytes, BytesMut};
use prost::Message;

use super::fields::decode_bounded;
use super::{ChecksumError, FrameError, sized};
use crate::proto::MessageMetadata;

const MAGIC: [u8; 2] = [0x0e, 0x01];
/// The magic number and the checksum, which covers all that follows it.
const PREFIX_BYTES: usize = 6;

/// What followed a command, not yet verified.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Payload(Bytes);

impl From<Bytes> for Payload {
    fn from(bytes: Bytes) -> Self {
        Self(bytes)
    }
}

impl Payload {
    pub fn size_bytes(&self) -> usize {
        self.0.len()
    }

    /// The entry, from its magic number on. One that came without a checksum gains one.
    pub fn checked(self) -> Result<Bytes, ChecksumError> {
        let Some(rest) = self.0.strip_prefix(&MAGIC) else {
            return Ok(sealed(self.0.len(), |out| out.put_slice(&self.0)));
        };
        match rest.split_first_chunk() {
            Some((stated, covered)) if u32::from_be_bytes(*stated) == crc_fast::crc32_iscsi(covered) => Ok(self.0),
            _ => Err(ChecksumError),
        }
    }
}

/// Builds a checked entry. The body is already batched and compressed as the metadata says.
pub fn join(metadata: &MessageMetadata, body: &[u8]) -> Bytes {
    join_with(metadata, body.len(), |out| out.put_slice(body))
}

/// The same, for a body that is written in place.
pub(crate) fn join_with(metadata: &MessageMetadata, body_bytes: usize, body: impl FnOnce(&mut BytesMut)) -> Bytes {
    let metadata_bytes = metadata.encoded_len();
    sealed(size_of::<u32>() + metadata_bytes + body_bytes, |out| {
        out.put_u32(metadata_bytes as u32);
        metadata.encode_raw(out);
        body(out);
    })
}

/// The metadata and the body of a checked entry.
pub fn split(entry: &Bytes) -> Result<(MessageMetadata, Bytes), FrameError> {
    let (metadata, body) = parts(entry)?;
    Ok((decode_bounded(metadata)?, entry.slice_ref(body)))
}

pub(super) fn parts(entry: &[u8]) -> Result<(&[u8], &[u8]), FrameError> {
    let covered = entry.get(PREFIX_BYTES..).filter(|_| entry.starts_with(&MAGIC));
    sized(covered.ok_or(FrameError::Malformed("a message has no checksum"))?)
        .ok_or(FrameError::Malformed("a message's metadata is longer than the message"))
}

pub(super) fn sealed(covered_bytes: usize, fill: impl FnOnce(&mut BytesMut)) -> Bytes {
    let mut out = BytesMut::with_capacity(PREFIX_BYTES + covered_bytes);
    out.put_slice(&MAGIC);
    out.put_u32(0);
    fill(&mut out);
    let checksum = crc_fast::crc32_iscsi(&out[PREFIX_BYTES..]);
    out[MAGIC.len()..PREFIX_BYTES].copy_from_slice(&checksum.to_be_bytes());
    out.freeze()
}
