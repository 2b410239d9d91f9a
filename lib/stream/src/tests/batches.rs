use std::io::Write;

use bytes::Bytes;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::rig::plain;
use crate::batch::{Builder, Checked, HEADER_BYTES, MAX_BATCH_BYTES, MAX_UNPACKED_BYTES, Record, split};
use crate::{Error, Settings};

/// The batch with other attributes and another body, and a length and a checksum to match.
fn rewritten(batch: &[u8], attributes: u8, body: &[u8]) -> Bytes {
    let mut bytes = [&batch[..HEADER_BYTES], body].concat();
    bytes[8..12].copy_from_slice(&((HEADER_BYTES - 12 + body.len()) as u32).to_be_bytes());
    bytes[22] = attributes;
    let checksum = crc_fast::crc32_iscsi(&bytes[21..]);
    bytes[17..21].copy_from_slice(&checksum.to_be_bytes());
    bytes.into()
}

fn check(bytes: Bytes) -> Result<u64, Error> {
    Checked::new(bytes, MAX_BATCH_BYTES).map(|checked| checked.records())
}

#[test]
fn records_come_back_as_they_were_built() {
    let (mut random, long) = (SmallRng::seed_from_u64(1), [7; 300]);
    for _ in 0..200 {
        let mut field =
            || [None, Some(&[][..]), Some(&long[..63]), Some(&long[..64]), Some(&long)][random.random_range(0..5)];
        let record = |(offset, time_ms)| Record {
            offset,
            time_ms,
            key: field(),
            value: field(),
            headers: vec![("é", field()), ("", field())],
        };
        let records: Vec<_> = (40..).zip([5, -1, i64::MAX, i64::MIN]).map(record).collect();
        let mut builder = Builder::default();
        records.iter().for_each(|record| builder.push(record));
        let unpacked = split(builder.into_bytes(), 40).unwrap()[0].unpack().unwrap();
        assert_eq!(unpacked.records().collect::<Result<Vec<_>, _>>().unwrap(), records);
    }
}

#[test]
fn every_codec_is_read_and_bounded() {
    let batch = plain(0..50).bytes;
    let body = &batch[HEADER_BYTES..];
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
    gzip.write_all(body).and(lz4.write_all(body)).unwrap();
    let snappy = |bytes| snap::raw::Encoder::new().compress_vec(bytes).unwrap();
    let block = |bytes| [&(snappy(bytes).len() as u32).to_be_bytes(), &snappy(bytes)[..]].concat();
    let framed = [&b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01"[..], &block(&body[..99]), &block(&body[99..])].concat();
    let zstd = |bytes| zstd::encode_all(bytes, 1).unwrap();
    for (codec, packed) in
        [(1, gzip.finish().unwrap()), (2, snappy(body)), (2, framed), (3, lz4.finish().unwrap()), (4, zstd(body))]
    {
        assert_eq!(check(rewritten(&batch, codec, &packed)), Ok(50), "{codec}");
        assert!(
            matches!(check(rewritten(&batch, codec, &packed[..packed.len() / 2])), Err(Error::Invalid(_))),
            "{codec}"
        );
    }
    let zeros = vec![0; MAX_UNPACKED_BYTES + 1];
    for (codec, bomb) in [(4, zstd(&zeros)), (2, vec![0xff, 0xff, 0xff, 0x7f, 0])] {
        assert!(matches!(check(rewritten(&batch, codec, &bomb)), Err(Error::TooLarge(_))), "{codec}");
    }
}

#[test]
fn what_would_stop_a_reader_is_refused() {
    let batch = plain([1, 2]).bytes;
    let body = &batch[HEADER_BYTES..];
    for length in 0..batch.len() {
        assert!(check(batch.slice(..length)).is_err(), "{length}");
    }
    for at in (8..12).chain(16..batch.len()) {
        let mut flipped = batch.to_vec();
        flipped[at] ^= 1;
        assert!(check(flipped.into()).is_err(), "{at}");
    }
    let (first, second) = body.split_at(body.len() / 2);
    for wrong in [first.to_vec(), [second, first].concat(), [body, &[0]].concat()] {
        assert!(matches!(check(rewritten(&batch, 0, &wrong)), Err(Error::Invalid(_))));
    }
    assert!(matches!(check(rewritten(&batch, 0x10, body)), Err(Error::Unsupported(_))));
    assert!(matches!(Checked::new(batch.clone(), batch.len() - 1), Err(Error::TooLarge(_))));
}

#[test]
fn a_setting_that_would_have_no_effect_is_refused() {
    let mut settings = Settings::default();
    for (name, value, cause) in [
        ("cleanup.policy", "compact", "no key compaction"),
        ("segment.bytes", "1", "has no setting"),
        ("retention.ms", "-2", "from -1"),
    ] {
        assert!(settings.set(name, Some(value)).unwrap_err().to_string().contains(cause), "{name}");
    }
    settings.set("retention.ms", Some("-1")).unwrap();
    assert_eq!(settings.retention_ms(), None);
    settings.set("retention.ms", None).unwrap();
    assert_eq!(settings.retention_ms(), Some(7 * 24 * 3600 * 1000));
}
