//! Pulsar's frames: the result does not depend on how the bytes arrive, and a command is written back as it was.
#![no_main]

use bytes::BytesMut;
use geminga_fuzz::{Input, within};
use geminga_pulsar::{Command, Frame, FrameError, decode, encode};
use prost::encoding::{bytes::encode as put_bytes, uint32::encode as put_number};

const MAX_FRAME_BYTES: usize = 5 << 20;

fn frames(stream: &[u8], step: usize) -> (Vec<Frame>, Option<FrameError>) {
    let (mut buffer, mut frames) = (BytesMut::new(), Vec::new());
    for arrived in stream.chunks(step) {
        buffer.extend_from_slice(arrived);
        loop {
            match within(256 * buffer.len() + 4096, || decode(&mut buffer, MAX_FRAME_BYTES)) {
                Ok(Some(frame)) => frames.push(frame),
                Ok(None) => break,
                Err(error) => return (frames, Some(error)),
            }
        }
    }
    (frames, None)
}

/// A frame with the right sizes, around any command's body and any payload.
fn framed(input: &mut Input) -> Vec<u8> {
    let (number, payload, mut command) = (2 + input.below(70) as u32, input.part(), Vec::new());
    put_number(1, &number, &mut command);
    put_bytes(number, &input.0.to_vec(), &mut command);
    let sizes = [4 + command.len() + payload.len(), command.len()].map(|size| (size as u32).to_be_bytes());
    [sizes.as_flattened(), &command, payload].concat()
}

fn encoded(command: &Command) -> BytesMut {
    let mut bytes = BytesMut::new();
    encode(command, &mut bytes);
    bytes
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut input = Input(data);
    let step = 1 + input.below(64);
    let stream = if input.below(4) == 0 { input.0.to_vec() } else { framed(&mut input) };
    let ((whole, error), (pieces, same_error)) = (frames(&stream, usize::MAX), frames(&stream, step));
    assert_eq!((whole.len(), error), (pieces.len(), same_error));
    // Commands are compared by their bytes, since a NaN equals nothing.
    for (frame, piece) in whole.iter().zip(pieces) {
        let bytes = encoded(&frame.command);
        assert_eq!((&bytes, &frame.payload), (&encoded(&piece.command), &piece.payload));
        let again = decode(&mut bytes.clone(), MAX_FRAME_BYTES).unwrap().unwrap();
        assert_eq!((encoded(&again.command), again.payload), (bytes, None));
    }
});
