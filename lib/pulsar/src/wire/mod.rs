//! Bytes to commands and entries, and back. Nothing here does I/O, and no input can make it panic.

pub(crate) mod batch;
pub(crate) mod command;
mod fields;
pub(crate) mod frame;
pub(crate) mod key_hash;
pub(crate) mod payload;
mod query;
pub(crate) mod replica;
pub(crate) mod summary;
#[cfg(test)]
mod tests;

/// Bytes that are not what the protocol says. After one from [`frame::decode`], close the connection.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("{bytes} bytes is above the limit of {max_bytes}")]
    TooLarge { bytes: usize, max_bytes: usize },
    #[error("{0}")]
    Malformed(&'static str),
    #[error(transparent)]
    Protobuf(#[from] prost::DecodeError),
}

/// An entry was damaged on its way. The connection is still usable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the message does not match its checksum")]
pub struct ChecksumError;

/// Splits off a part that has its size before it, as four big-endian bytes.
fn sized(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (size, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(u32::from_be_bytes(*size) as usize)
}
