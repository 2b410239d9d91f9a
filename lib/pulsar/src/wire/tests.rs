//! The codec against known bytes, round trips and garbage.

use std::io::Write;

use bytes::{BufMut, Bytes, BytesMut};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::key_hash::murmur3;
use crate::proto::*;
use crate::*;

const MAX_BYTES: usize = 8 << 20;

fn metadata() -> MessageMetadata {
    MessageMetadata { producer_name: "p".into(), sequence_id: 7, publish_time: 9, ..Default::default() }
}

fn framed(wrapper: &[u8]) -> BytesMut {
    let mut out = BytesMut::new();
    out.put_u32(wrapper.len() as u32 + 4);
    out.put_u32(wrapper.len() as u32);
    out.put_slice(wrapper);
    out
}

fn command_of(wrapper: &[u8]) -> Result<Command, FrameError> {
    decode(&mut framed(wrapper), MAX_BYTES).map(|frame| frame.unwrap().command)
}

fn compressed(kind: CompressionType, plain: &[u8]) -> Bytes {
    Bytes::from(match kind {
        CompressionType::None => plain.to_vec(),
        CompressionType::Lz4 => lz4_flex::block::compress(plain),
        CompressionType::Snappy => snap::raw::Encoder::new().compress_vec(plain).unwrap(),
        CompressionType::Zstd => zstd::bulk::compress(plain, 1).unwrap(),
        CompressionType::Zlib => {
            let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(plain).and_then(|()| encoder.flush()).unwrap();
            encoder.get_ref().clone()
        }
    })
}

#[test]
fn commands_have_the_bytes_that_the_protocol_fixes() {
    let mut out = BytesMut::new();
    encode(&CommandFlow { consumer_id: 1, message_permits: 1000 }.into(), &mut out);
    assert_eq!(out, framed(&[0x08, 11, 0x5a, 5, 0x08, 1, 0x10, 0xe8, 0x07]));
    assert_eq!(command_of(&[0x92, 0x01, 0, 0x08, 18]), Ok(CommandPing {}.into()));
    assert_eq!(command_of(&[0x08, 99]), Ok(Command::Unknown(99)));
    assert!(command_of(&[0x08, 11]).is_err());
    assert!(size_of::<Command>() <= 176);
}

#[test]
fn a_claimed_size_is_refused_or_awaited_without_allocating() {
    let mut input = BytesMut::from(&[0, 0, 4, 1][..]);
    assert_eq!(decode(&mut input, 1024), Err(FrameError::TooLarge { bytes: 1025, max_bytes: 1024 }));
    assert_eq!(decode(&mut input, 1025), Ok(None));
    assert_eq!(input.capacity(), 4);
}

#[test]
fn a_flood_of_empty_ids_is_refused_but_a_large_honest_list_is_not() {
    let mut wrapper = vec![0x08, 10];
    prost::encoding::bytes::encode(10, &[0x1a, 0].repeat(300_000), &mut wrapper);
    assert!(command_of(&wrapper).unwrap_err().to_string().contains("too many fields"));

    let id = MessageIdData { partition: Some(1), batch_index: Some(2), ..Default::default() };
    let honest = CommandAck { message_id: vec![id; 50_000], ..Default::default() }.into();
    let mut out = BytesMut::new();
    encode(&honest, &mut out);
    assert!(decode(&mut out, MAX_BYTES).unwrap().unwrap().command == honest);
}

#[test]
fn a_missing_checksum_is_added_and_broker_metadata_is_skipped() {
    let entry = join(&metadata(), b"value");
    assert_eq!(Payload::from(entry.slice(6..)).checked(), Ok(entry.clone()));

    let block = [0x0e, 0x02, 0, 0, 0, 2, 0x10, 5];
    let mut out = BytesMut::new();
    encode_head(&CommandMessage::default().into(), block.len() + entry.len(), &mut out);
    out.extend_from_slice(&[&block[..], &entry].concat());
    assert_eq!(decode(&mut out, MAX_BYTES).unwrap().unwrap().payload, Some(entry.into()));
}

#[test]
fn a_summary_agrees_with_the_metadata() {
    let full = MessageMetadata {
        partition_key: Some("k".into()),
        partition_key_b64_encoded: Some(true),
        ordering_key: Some("o".into()),
        num_messages_in_batch: Some(3),
        deliver_at_time: Some(-5),
        highest_sequence_id: Some(8),
        uuid: Some("u".into()),
        chunk_id: Some(1),
        num_chunks_from_msg: Some(2),
        encryption_keys: vec![EncryptionKeys::default()],
        txnid_most_bits: Some(0),
        marker_type: Some(4),
        ..metadata()
    };
    let plain = Summary { producer_name: b"p", sequence_id: 7, publish_time: 9, ..Default::default() };
    assert_eq!(Summary::of(&join(&metadata(), b"")), Ok(plain));
    let expected = Summary {
        highest_sequence_id: 8,
        batch_size: Some(3),
        deliver_at: Some(-5),
        chunk: Some((1, 2)),
        uuid: Some(b"u"),
        partition_key: Some(b"k"),
        partition_key_b64_encoded: true,
        ordering_key: Some(b"o"),
        encrypted: true,
        has_transaction: true,
        marker_type: Some(4),
        ..plain
    };
    assert_eq!(Summary::of(&join(&full, b"")), Ok(expected));
}

#[test]
fn impossible_counts_and_missing_fields_are_refused() {
    for count in [0, -1, i32::MAX] {
        assert!(
            Summary::of(&join(&MessageMetadata { num_messages_in_batch: Some(count), ..metadata() }, b"")).is_err()
        );
    }
    let chunk = MessageMetadata { chunk_id: Some(2), num_chunks_from_msg: Some(2), ..metadata() };
    assert!(Summary::of(&join(&chunk, b"")).is_err());
    assert!(Summary::of(&Payload::from(Bytes::from_static(&[0; 4])).checked().unwrap()).is_err());
}

#[test]
fn keys_hash_as_in_pulsar() {
    assert_eq!(murmur3(*b"hello"), 0x248b_fa47);
    assert_eq!(murmur3(*b"The quick brown fox jumps over the lazy dog"), 0x2e4f_f723);
    let keyed = |key: &'static [u8]| Summary { partition_key: Some(key), ..Default::default() };
    assert_eq!(keyed(b"hello").key_hash(), 0xfa47);
    assert_eq!(Summary { partition_key_b64_encoded: true, ..keyed(b"aGVsbG8=") }.key_hash(), 0xfa47);
    assert_eq!(Summary { ordering_key: Some(b"hello"), ..keyed(b"other") }.key_hash(), 0xfa47);
    assert_eq!(Summary::default().key_hash(), keyed(b"NONE_KEY").key_hash());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn frames_survive_being_cut_anywhere(sends in vec((any::<u64>(), vec(any::<u8>(), 0..64)), 1..5), cut in 1..40usize) {
        let (mut stream, mut sent) = (BytesMut::new(), Vec::new());
        for (sequence_id, body) in sends {
            let (command, entry) = (CommandSend { sequence_id, ..Default::default() }.into(), join(&metadata(), &body));
            prop_assert_eq!(split(&entry), Ok((metadata(), body.into())));
            encode_head(&command, entry.len(), &mut stream);
            stream.extend_from_slice(&entry);
            sent.push(Frame { command, payload: Some(entry.into()) });
        }
        let (mut input, mut received) = (BytesMut::new(), Vec::new());
        for piece in stream.chunks(cut) {
            input.extend_from_slice(piece);
            received.extend(std::iter::from_fn(|| decode(&mut input, MAX_BYTES).unwrap()));
        }
        prop_assert_eq!(received, sent);
    }

    #[test]
    fn a_flipped_bit_fails_the_checksum(place in 2..25usize, bit in 0..8u8) {
        let mut entry = join(&metadata(), b"some value").to_vec();
        entry[place] ^= 1 << bit;
        prop_assert_eq!(Payload::from(Bytes::from(entry)).checked(), Err(ChecksumError));
    }

    #[test]
    fn batches_unpack_under_every_compression_but_not_above_the_limit(
        values in vec(vec(0..4u8, 0..200), 1..6), kind in 0..5i32,
    ) {
        let mut batch = BatchBuilder::default();
        values.iter().for_each(|value| batch.push(SingleMessageMetadata::default(), value));
        let (mut metadata, plain) = split(&batch.finish(metadata())).unwrap();
        metadata.compression = Some(kind);
        let body = compressed(metadata.compression(), &plain);
        let unpacked = unpack_batch(&metadata, body.clone(), plain.len()).unwrap();
        prop_assert_eq!(unpacked.iter().map(|(_, value)| value.to_vec()).collect::<Vec<_>>(), values);
        prop_assert!(unpack_batch(&metadata, body, plain.len() - 1).is_err());
    }

    #[test]
    fn garbage_never_panics_and_what_decodes_encodes(number in 2..70u8, garbage in vec(0..48u8, 0..12), kind in 0..6i32) {
        let mut wrapper = vec![0x08, number];
        prost::encoding::bytes::encode(number.into(), &garbage, &mut wrapper);
        if let Ok(command) = command_of(&wrapper) {
            let mut out = BytesMut::new();
            encode(&command, &mut out);
            prop_assert_eq!(decode(&mut out, MAX_BYTES).unwrap().unwrap().command.name(), command.name());
        }
        let _ = (command_of(&garbage), decode(&mut BytesMut::from(&garbage[..]), MAX_BYTES));
        let entry = Payload::from(framed(&garbage).split_off(4).freeze()).checked().unwrap();
        let _ = (Summary::of(&entry).map(|summary| summary.key_hash()), split(&entry));
        let claimed = MessageMetadata {
            compression: Some(kind), uncompressed_size: Some(64), num_messages_in_batch: Some(4), ..metadata()
        };
        prop_assert!(unpack_batch(&claimed, garbage.into(), MAX_BYTES).is_err());
    }
}

#[test]
fn the_messages_of_a_batch_share_one_allowance_of_fields() {
    // A message of size 0, with 200,000 empty properties.
    let single = [&b"\x18\x00"[..], &b"\x0a\x00".repeat(200_000)].concat();
    let message = [&(single.len() as u32).to_be_bytes()[..], &single].concat();
    let unpack = |count: usize| {
        let metadata = MessageMetadata { num_messages_in_batch: Some(count as i32), ..Default::default() };
        unpack_batch(&metadata, message.repeat(count).into(), 32 << 20).map(|messages| messages.len())
    };
    assert_eq!(unpack(2), Ok(2));
    assert_eq!(unpack(64), Err(FrameError::Malformed("a command or its metadata has too many fields")));
}

#[test]
fn one_zstandard_block_cannot_outgrow_the_size_that_its_message_states() {
    // One byte, and then a block of 32,000 matches of 65,539 bytes each: 2 GB.
    let block = [&b"\x00\xfd\x00\x54\x00\x02\x34"[..], &[0; 72_000], &[1]].concat();
    let head = ((block.len() as u32) << 3 | 5).to_le_bytes();
    let body = [&b"\x28\xb5\x2f\xfd\x00\x58\x08\x00\x00a"[..], &head[..3], &block].concat();
    let compression = Some(CompressionType::Zstd.into());
    let metadata = MessageMetadata { compression, uncompressed_size: Some(100), ..Default::default() };
    assert!(decompress(&metadata, body.into(), 1000).is_err());
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let peak_kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
    assert!(peak_kib.unwrap().parse::<u64>().unwrap() < 1 << 20);
}
