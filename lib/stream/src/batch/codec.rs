//! Kafka's four kinds of compression.

use std::io::{self, Read};

use bytes::{Buf, Bytes};

use super::MAX_UNPACKED_BYTES;
use crate::Error;

/// Java frames its snappy blocks: this, two version numbers, and then each block after its length.
const SNAPPY_FRAMING: &[u8] = b"\x82SNAPPY\0";
const SNAPPY_HEADER_BYTES: usize = 16;

pub(super) fn decompress(codec: u16, body: Bytes) -> Result<Bytes, Error> {
    let (name, result) = match codec {
        0 => return Ok(body),
        1 => ("gzip", bounded(flate2::bufread::MultiGzDecoder::new(&*body))),
        2 => ("snappy", snappy(&body)),
        3 => ("lz4", bounded(lz4_flex::frame::FrameDecoder::new(&*body))),
        4 => ("zstd", zstd::Decoder::with_buffer(&*body).and_then(bounded)),
        _ => return Err(Error::Invalid(format!("a batch names the codec {codec}, which does not exist"))),
    };
    let unpacked = result.map_err(|cause| Error::Invalid(format!("a batch is not valid {name}: {cause}")))?;
    let too_large = || Error::TooLarge(format!("a batch has over {MAX_UNPACKED_BYTES} bytes once it is decompressed"));
    unpacked.map(Bytes::from).ok_or_else(too_large)
}

fn bounded(decoder: impl Read) -> io::Result<Option<Vec<u8>>> {
    let mut out = Vec::new();
    decoder.take(MAX_UNPACKED_BYTES as u64 + 1).read_to_end(&mut out)?;
    Ok((out.len() <= MAX_UNPACKED_BYTES).then_some(out))
}

fn snappy(body: &[u8]) -> io::Result<Option<Vec<u8>>> {
    let (is_framed, mut out) = (body.starts_with(SNAPPY_FRAMING), Vec::new());
    let mut rest = if is_framed { body.get(SNAPPY_HEADER_BYTES..).unwrap_or_default() } else { body };
    while !rest.is_empty() {
        let length = if is_framed { rest.try_get_u32()? as usize } else { rest.len() };
        let block = rest.split_off(..length).ok_or(io::ErrorKind::UnexpectedEof)?;
        let (start, more) = (out.len(), snap::raw::decompress_len(block)?);
        if start + more > MAX_UNPACKED_BYTES {
            return Ok(None);
        }
        out.resize(start + more, 0);
        snap::raw::Decoder::new().decompress(block, &mut out[start..])?;
    }
    Ok(Some(out))
}
