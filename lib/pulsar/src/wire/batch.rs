//! An entry's body: compression, and batches of `size | SingleMessageMetadata | value`.

use std::io::Read;

use bytes::{BufMut, Bytes, BytesMut};
use prost::Message;

use super::fields::decode_sharing;
use super::summary::MAX_BATCH_MESSAGES;
use super::{FrameError, payload, sized};
use crate::proto::{CompressionType, MessageMetadata, SingleMessageMetadata};

/// The keys, lengths and values in the metadata of a whole batch, besides what each message brings. A property has eight.
/// An allowance for each message alone would let a few compressed kilobytes become a gigabyte.
const MAX_BATCH_STEPS: usize = 1 << 21;
const STEPS_PER_MESSAGE: usize = 32;
const UNREADABLE: FrameError = FrameError::Malformed("a message does not decompress to the size that it states");

/// Gathers messages into one uncompressed entry.
#[derive(Debug, Default)]
pub struct BatchBuilder {
    body: BytesMut,
    messages: u32,
}

impl BatchBuilder {
    /// Adds a message, and sets its `payload_size`.
    pub fn push(&mut self, mut metadata: SingleMessageMetadata, value: &[u8]) {
        metadata.payload_size = value.len() as i32;
        self.body.put_u32(metadata.encoded_len() as u32);
        metadata.encode_raw(&mut self.body);
        self.body.put_slice(value);
        self.messages += 1;
    }

    pub fn size_bytes(&self) -> usize {
        self.body.len()
    }

    /// The checked entry, with the count and size added to `metadata`.
    pub fn finish(self, mut metadata: MessageMetadata) -> Bytes {
        metadata.num_messages_in_batch = Some(self.messages as i32);
        metadata.uncompressed_size = Some(self.body.len() as u32);
        payload::join(&metadata, &self.body)
    }
}

/// An entry's body as it was before compression. Refuses one that would be above `max_bytes`.
pub fn decompress(metadata: &MessageMetadata, body: Bytes, max_bytes: usize) -> Result<Bytes, FrameError> {
    if !metadata.encryption_keys.is_empty() {
        return Err(FrameError::Malformed("the message is encrypted"));
    }
    let compression = CompressionType::try_from(metadata.compression.unwrap_or_default())
        .map_err(|_| FrameError::Malformed("a message has an unknown compression"))?;
    let bytes = if compression == CompressionType::None { body.len() } else { metadata.uncompressed_size() as usize };
    if bytes > max_bytes {
        return Err(FrameError::TooLarge { bytes, max_bytes });
    }
    let plain = match compression {
        CompressionType::None => return Ok(body),
        CompressionType::Lz4 => filled(bytes, |out| lz4_flex::block::decompress_into(&body, out).ok()),
        CompressionType::Snappy => filled(bytes, |out| snap::raw::Decoder::new().decompress(&body, out).ok()),
        // Stops at the stated size, because Java flushes its zlib streams and never finishes them.
        CompressionType::Zlib => {
            filled(bytes, |out| flate2::read::ZlibDecoder::new(&body[..]).read_exact(out).ok().map(|()| bytes))
        }
        CompressionType::Zstd => filled(bytes, |out| zstd::bulk::decompress_to_buffer(&body, out).ok()),
    };
    plain.map(Bytes::from).ok_or(UNREADABLE)
}

fn filled(bytes: usize, fill: impl FnOnce(&mut [u8]) -> Option<usize>) -> Option<Vec<u8>> {
    let mut out = vec![0; bytes];
    (fill(&mut out)? == bytes).then_some(out)
}

/// The messages of an entry that is a batch, in order. `max_bytes` bounds the body after decompression.
pub fn unpack_batch(
    metadata: &MessageMetadata,
    body: Bytes,
    max_bytes: usize,
) -> Result<Vec<(SingleMessageMetadata, Bytes)>, FrameError> {
    const SHORT: FrameError = FrameError::Malformed("a batch ends before its last message");
    let count = metadata.num_messages_in_batch.filter(|count| (1..=MAX_BATCH_MESSAGES as i32).contains(count));
    let count = count.ok_or(FrameError::Malformed("the entry is not a batch of a valid size"))?;
    let body = decompress(metadata, body, max_bytes)?;
    let mut rest = &body[..];
    let (mut messages, mut steps_left) = (Vec::new(), MAX_BATCH_STEPS + count as usize * STEPS_PER_MESSAGE);
    for _ in 0..count {
        let (single, after) = sized(rest).ok_or(SHORT)?;
        let single: SingleMessageMetadata = decode_sharing(single, &mut steps_left)?;
        rest = after;
        let value = usize::try_from(single.payload_size).ok().and_then(|size| rest.split_off(..size)).ok_or(SHORT)?;
        messages.push((single, body.slice_ref(value)));
    }
    Ok(messages)
}
