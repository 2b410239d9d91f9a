//! Kafka's record batches: one that is accepted can be read to its end, and is written back with the same records.
#![no_main]

use bytes::{BufMut, Bytes};
use geminga_fuzz::{Input, within};
use geminga_stream::batch::{self, Builder, Checked, HEADER_BYTES, MAX_BATCH_BYTES, MAX_UNPACKED_BYTES, Record};

/// A doubling buffer, and zstd's window.
const MAX_MEMORY_BYTES: usize = 8 * MAX_UNPACKED_BYTES;

/// Two records under each codec.
fn bodies() -> [Vec<u8>; 5] {
    let mut builder = Builder::default();
    builder.push(&Record { key: Some(b"key"), headers: vec![("name", None)], ..Record::default() });
    builder.push(&Record { value: Some(&[7; 200]), time_ms: 1000, ..Record::default() });
    let plain = builder.into_bytes()[HEADER_BYTES..].to_vec();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
    std::io::Write::write_all(&mut gzip, &plain).unwrap();
    std::io::Write::write_all(&mut lz4, &plain).unwrap();
    let (snappy, zstd) = (snap::raw::Encoder::new().compress_vec(&plain), zstd::encode_all(&plain[..], 1));
    [plain, gzip.finish().unwrap(), snappy.unwrap(), lz4.finish().unwrap(), zstd.unwrap()]
}

/// A batch with the right length and checksum, around any records.
fn sealed(input: &mut Input) -> Vec<u8> {
    static BODIES: std::sync::LazyLock<[Vec<u8>; 5]> = std::sync::LazyLock::new(bodies);
    let (codec, count, mut checked) = (input.below(BODIES.len()), 1 + input.below(3) as u32, Vec::new());
    checked.put_u16(codec as u16);
    checked.put_u32(count - 1);
    (0..3).for_each(|_| checked.put_u64(input.number()));
    checked.put_bytes(input.byte(), 6);
    checked.put_u32(count);
    checked.extend(input.edited(&BODIES[codec..=codec]));
    let (length, checksum) = (9 + checked.len() as u32, crc_fast::crc32_iscsi(&checked));
    [&[0; 8][..], &length.to_be_bytes(), &[0, 0, 0, 0, 2], &checksum.to_be_bytes(), &checked].concat()
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut input = Input(data);
    let bytes = Bytes::from(if input.below(8) == 0 { input.0.to_vec() } else { sealed(&mut input) });
    let Ok(checked) = within(MAX_MEMORY_BYTES, || Checked::new(bytes.clone(), MAX_BATCH_BYTES)) else { return };
    let mut count = 0;
    for batch in batch::split(bytes, 0).unwrap() {
        let (unpacked, mut builder) = (batch.unpack().unwrap(), Builder::default());
        let records: Vec<_> = unpacked.records().map(Result::unwrap).collect();
        records.iter().for_each(|record| builder.push(record));
        let again = builder.finish().unwrap().unpack().unwrap();
        assert_eq!(again.records().map(Result::unwrap).collect::<Vec<_>>(), records);
        count += records.len() as u64;
    }
    assert_eq!(checked.records(), count);
});
