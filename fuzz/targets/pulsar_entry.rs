//! A message's checksum, metadata, compression and batch. The summary that a broker acts on says what a client reads.
#![no_main]

use bytes::Bytes;
use geminga_fuzz::{Input, within};
use geminga_pulsar::proto::MessageMetadata;
use geminga_pulsar::{BatchBuilder, Payload, Summary, decompress, join, split, unpack_batch};

const MAX_BODY_BYTES: usize = 64 << 10;
/// Zstandard's blocks and tables.
const DECODER_BYTES: usize = 2 << 20;
/// A producer's name, a sequence id and a publish time.
const REQUIRED_FIELDS: &[u8] = b"\x0a\x01p\x10\x01\x18\x01";
/// A batch of one message in 7 bytes, under each compression in the order of their numbers.
const BODIES: [&[u8]; 5] = [
    b"\0\0\0\x02\x18\x01v",
    b"\x70\0\0\0\x02\x18\x01v",
    b"\x78\x01\x01\x07\0\xf8\xff\0\0\0\x02\x18\x01v\0\xcd\0\x92",
    b"\x28\xb5\x2f\xfd\x20\x07\x39\0\0\0\0\0\x02\x18\x01v",
    b"\x07\x18\0\0\0\x02\x18\x01v",
];

fn check_summary(entry: &Bytes, metadata: &MessageMetadata) {
    let Ok(summary) = within(256, || Summary::of(entry)) else { return };
    assert_ne!(summary.key_hash(), 0);
    assert_eq!(summary.producer_name, metadata.producer_name.as_bytes());
    assert_eq!((summary.sequence_id, summary.publish_time), (metadata.sequence_id, metadata.publish_time));
    assert_eq!(summary.batch_size.map(|size| size as i32), metadata.num_messages_in_batch);
    assert_eq!(summary.deliver_at, metadata.deliver_at_time);
    assert_eq!(summary.ordering_key, metadata.ordering_key.as_deref());
    assert_eq!(summary.encrypted, !metadata.encryption_keys.is_empty());
}

fn check_body(metadata: &MessageMetadata, body: Bytes) {
    let plain = within(MAX_BODY_BYTES + DECODER_BYTES, || decompress(metadata, body.clone(), MAX_BODY_BYTES));
    assert!(plain.ok().is_none_or(|plain| plain.len() <= MAX_BODY_BYTES));
    let unpacked = within(128 * MAX_BODY_BYTES, || unpack_batch(metadata, body, MAX_BODY_BYTES));
    let (Ok(messages), mut batch) = (unpacked, BatchBuilder::default()) else { return };
    assert_eq!(Some(messages.len() as i32), metadata.num_messages_in_batch);
    messages.iter().for_each(|(single, value)| batch.push(single.clone(), value));
    let (metadata, body) = split(&batch.finish(MessageMetadata::default())).unwrap();
    assert_eq!(unpack_batch(&metadata, body, usize::MAX), Ok(messages));
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut input = Input(data);
    let fields = [REQUIRED_FIELDS, input.part()].concat();
    let size = (fields.len() as u32).to_be_bytes();
    let unchecked = if input.below(8) == 0 { data.to_vec() } else { [&size[..], &fields].concat() };
    let Ok(entry) = Payload::from(Bytes::from(unchecked)).checked() else { return };
    assert_eq!(Payload::from(entry.clone()).checked().as_ref(), Ok(&entry));
    let Ok((mut metadata, _)) = within(256 * entry.len(), || split(&entry)) else {
        return drop(Summary::of(&entry));
    };
    check_summary(&entry, &metadata);
    let compression = input.below(BODIES.len());
    let body = Bytes::from(input.edited(&BODIES[compression..=compression]));
    assert_eq!(split(&join(&metadata, &body)), Ok((metadata.clone(), body.clone())));
    metadata.compression.get_or_insert(compression as i32);
    metadata.uncompressed_size.get_or_insert(BODIES[0].len() as u32);
    metadata.num_messages_in_batch.get_or_insert(1);
    check_body(&metadata, body);
});
