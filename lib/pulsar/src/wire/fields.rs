//! Reading protobuf from strangers: field by field without allocating, or whole with a bound on the work.

use bytes::Buf;
use prost::Message;
use prost::encoding::decode_varint;

use super::FrameError;

/// The most keys, lengths and values in one message. An element of a repeated field takes at least two, so this
/// bounds memory too: two bytes of input could otherwise become a struct of seventy. It admits 50,000 message ids.
const MAX_DECODE_STEPS: usize = 1 << 19;

pub(super) enum Value<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

/// Takes the first field, with its number, off `input`.
#[inline]
pub(super) fn next_field<'a>(input: &mut &'a [u8]) -> Result<(u64, Value<'a>), FrameError> {
    let key = decode_varint(input)?;
    let bytes = match key & 7 {
        0 => return Ok((key >> 3, Value::Number(decode_varint(input)?))),
        1 => 8,
        2 => usize::try_from(decode_varint(input)?).unwrap_or(usize::MAX),
        5 => 4,
        _ => return Err(FrameError::Malformed("a field has an unknown wire type")),
    };
    let value = input.split_off(..bytes).ok_or(FrameError::Malformed("a field is longer than its message"))?;
    Ok((key >> 3, Value::Bytes(value)))
}

/// Decodes a message. Its `Bytes` fields are copies, so keeping one does not keep a whole read buffer alive.
pub(super) fn decode_bounded<M: Message + Default>(input: &[u8]) -> Result<M, FrameError> {
    decode_sharing(input, &mut { MAX_DECODE_STEPS })
}

/// The same, for one of several messages that are held together, and so have one allowance of steps.
pub(super) fn decode_sharing<M: Message + Default>(input: &[u8], steps_left: &mut usize) -> Result<M, FrameError> {
    let mut metered = Metered { input, steps_left: *steps_left };
    let message = M::decode(&mut metered);
    *steps_left = metered.steps_left;
    if metered.steps_left == 0 {
        return Err(FrameError::Malformed("a command or its metadata has too many fields"));
    }
    Ok(message?)
}

/// Input that ends early once it has been advanced too often.
struct Metered<'a> {
    input: &'a [u8],
    steps_left: usize,
}

impl Buf for Metered<'_> {
    fn remaining(&self) -> usize {
        self.input.len()
    }

    fn chunk(&self) -> &[u8] {
        self.input
    }

    fn advance(&mut self, bytes: usize) {
        self.steps_left = self.steps_left.saturating_sub(1);
        self.input = self.input.get(bytes..).filter(|_| self.steps_left > 0).unwrap_or_default();
    }
}
