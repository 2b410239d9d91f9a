//! Kafka's requests: decoding takes memory in proportion to the bytes, and a refusal is a whole response.
#![no_main]

use geminga_fuzz::{Input, within};
use geminga_kafka::wire::rehearse;

/// Bytes from nothing would rarely name a request and a version that exist.
fn with_header(input: &mut Input) -> Vec<u8> {
    let header = [input.below(64) as i16, input.below(14) as i16, 0, 7, -1].map(i16::to_be_bytes);
    [header.as_flattened(), input.0].concat()
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut input = Input(data);
    let request = if input.below(8) == 0 { input.0.to_vec() } else { with_header(&mut input) };
    let (max_bytes, correlation_id) = (512 * request.len() + 16_384, request.get(4..8).map(<[u8]>::to_vec));
    if let Ok(response) = within(max_bytes, || rehearse(request.into()))
        && let Some((length, rest)) = response.split_first_chunk()
    {
        assert_eq!(u32::from_be_bytes(*length) as usize, rest.len());
        assert_eq!(Some(&rest[..4]), correlation_id.as_deref());
    }
});
