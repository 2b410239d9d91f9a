//! Entries of every kind go into a file, and come out as rows and as they were.

use bytes::Bytes;
use geminga_lake::{Cell, Decoders, Files, Record};
use geminga_model::{ClusterId, SegmentId, TopicName};
use geminga_objects::Objects;
use geminga_pulsar::proto::{CompressionType, EncryptionKeys, KeyValue, MessageMetadata, SingleMessageMetadata};
use geminga_pulsar::{BatchBuilder, join, split};
use geminga_topic::offload::Archive;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::reader::Assembler;
use crate::{EntryWriter, Reader, Stored, Table, copy_name, origin, rows, segment_of};

const HEAD: &[u8] = b"\x04head";

fn stored(entry: u64, payload: &[u8]) -> Stored {
    let size = split(&Bytes::copy_from_slice(payload)).ok().and_then(|(it, _)| it.num_messages_in_batch);
    let (bytes, messages) = ([HEAD, payload].concat().into(), size.unwrap_or(1) as u64);
    Stored { bytes, head_bytes: HEAD.len(), entry, messages_before: entry << 20, messages, stored_ms: 5 }
}

fn properties() -> Vec<KeyValue> {
    [("colour", "crimson"), ("", "")].map(|(key, value)| KeyValue { key: key.into(), value: value.into() }).into()
}

fn metadata() -> MessageMetadata {
    MessageMetadata { producer_name: "p".into(), publish_time: 7, ..Default::default() }
}

fn keyed() -> MessageMetadata {
    MessageMetadata { partition_key: Some("the key".into()), properties: properties(), ..metadata() }
}

fn batch(values: &[&[u8]]) -> Bytes {
    let mut builder = BatchBuilder::default();
    for value in values {
        let (partition_key, null_value) = (Some("the key".into()), (*value == b"null").then_some(true));
        builder.push(
            SingleMessageMetadata { partition_key, properties: properties(), null_value, ..Default::default() },
            value,
        );
    }
    builder.finish(metadata())
}

fn changed(entry: &Bytes, change: impl FnOnce(&mut MessageMetadata, &mut Vec<u8>)) -> Bytes {
    let (mut metadata, body) = split(entry).unwrap();
    let mut body = body.to_vec();
    change(&mut metadata, &mut body);
    join(&metadata, &body)
}

fn compressed(entry: &Bytes) -> Bytes {
    changed(entry, |metadata, body| {
        (metadata.compression, metadata.uncompressed_size) =
            (Some(CompressionType::Zstd.into()), Some(body.len() as u32));
        *body = zstd::bulk::compress(body, 1).unwrap();
    })
}

fn encrypted(entry: &Bytes) -> Bytes {
    changed(entry, |metadata, _| metadata.encryption_keys.push(EncryptionKeys::default()))
}

/// What `look` sees in each row. The rows must give the entry back.
fn seen<T>(payload: &[u8], look: impl Fn(&Record<'_>) -> T) -> Vec<T> {
    let (stored, mut assembler, mut seen, mut back) =
        (stored(3, payload), Assembler::default(), Vec::new(), Vec::new());
    let push = |row: &Record<'_>| {
        seen.push(look(row));
        assembler.add(row).map(|(_, entry)| back.extend(entry))
    };
    rows::take_apart(&stored, (0, 9), push).unwrap();
    assert_eq!(back, [stored.bytes]);
    seen
}

fn values(payload: &[u8]) -> Vec<Option<String>> {
    seen(payload, |row| row.value.map(|it| String::from_utf8(it.to_vec()).unwrap()))
}

#[test]
fn each_message_that_can_be_read_is_a_row_with_its_value() {
    let (single, three) = (join(&keyed(), b"one"), batch(&[b"one", b"", b"null"]));
    let chunk = changed(&single, |it, _| (it.num_chunks_from_msg, it.chunk_id) = (Some(2), Some(1)));
    for entry in [&single, &compressed(&single), &chunk] {
        assert_eq!(values(entry), [Some("one".into())]);
    }
    for entry in [&three, &compressed(&three), &changed(&three, |_, body| body.extend(b"trailing"))] {
        assert_eq!(values(entry), [Some("one".into()), Some(String::new()), None]);
        assert_eq!(
            seen(entry, |row| (row.offset - (3 << 20), row.own[2] == Cell::Long(row.offset & 3))),
            [0, 1, 2].map(|it| (it, true))
        );
    }
    let cut_short = changed(&three, |_, body| body.truncate(9));
    for entry in [encrypted(&single), encrypted(&three), compressed(&chunk), cut_short, Bytes::from_static(b"junk")] {
        assert_eq!(values(&entry), [None]);
    }
}

#[test]
fn the_raw_column_repeats_nothing_that_the_others_have() {
    for entry in [join(&keyed(), b"the value"), batch(&[b"the value", b"the value"])] {
        let raw = seen(&entry, |row| String::from_utf8_lossy(row.envelope.unwrap()).into_owned()).concat();
        assert!(["the key", "the value", "colour", "crimson"].iter().all(|it| !raw.contains(it)), "{raw:?}");
    }
    let binary =
        MessageMetadata { partition_key: Some("/wA=".into()), partition_key_b64_encoded: Some(true), ..metadata() };
    assert_eq!(seen(&join(&binary, b""), |row| row.key.unwrap().to_vec()), [[255, 0]]);
}

#[test]
fn the_first_format_is_written() {
    let entry = join(&MessageMetadata { partition_key: Some("k".into()), ..metadata() }, b"value");
    let expected = [&[24 << 3 | 1, 1], HEAD, &entry[..19], &[2, 5]].concat();
    assert_eq!(seen(&entry, |row| row.envelope.unwrap().to_vec()), [expected]);
}

#[test]
fn a_damaged_entry_comes_back_as_it_is() {
    let (mut rng, three) = (StdRng::seed_from_u64(1), batch(&[b"one", b"two", b"null"]));
    for entry in [join(&keyed(), b"one"), compressed(&three), three] {
        for _ in 0..3000 {
            let mut damaged = entry.to_vec();
            (0..rng.random_range(1..4))
                .for_each(|_| damaged[rng.random_range(0..entry.len())] = rng.random_range(0..40));
            assert!(!seen(&damaged, |_| ()).is_empty());
        }
    }
}

#[tokio::test]
async fn any_run_of_entries_is_read_from_a_file_of_several_row_groups() {
    let (directory, mut rng) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(2));
    let (objects, topic) =
        (Objects::directory(directory.path()).unwrap(), "t-partition-2".parse::<TopicName>().unwrap());
    let (table, cluster, large) = (Table::of(&topic), ClusterId::random(), vec![7; 1 << 20]);
    let mut writer = EntryWriter::new(&table, SegmentId(9), &(rows::columns(), Decoders::default()), 0).unwrap();
    let entries: Vec<_> = (100..140)
        .map(|id| match id % 20 {
            // Its rows are in three groups.
            7 => stored(id, &batch(&[&large[..]; 9])),
            13 => stored(id, &compressed(&batch(&[&large[..]; 5]))),
            kind if kind % 2 == 0 => stored(id, &encrypted(&batch(&[b"a", b"b"]))),
            _ => stored(id, &join(&keyed(), &id.to_be_bytes())),
        })
        .collect();
    entries.iter().for_each(|entry| writer.push(entry).unwrap());
    let name = table.file_name(SegmentId(9), 100, 1);
    let (file, listed) =
        writer.finish().unwrap().store(&objects, &table.id.object(cluster, &name), name).await.unwrap();
    assert_eq!((file.first_entry, file.entries, listed.rows), (100, 40, 64));
    assert!(file.group_ends.len() > 4);

    let reader = Reader { files: Files::new(objects, 256 << 20), cluster };
    for start in 100..140 {
        let end = rng.random_range(start + 1..=140.min(start + 8));
        let expected: Vec<_> =
            entries[start as usize - 100..end as usize - 100].iter().map(|it| it.bytes.clone()).collect();
        assert!(reader.read(&topic, &file, start..end, usize::MAX).await.unwrap() == expected);
        assert!(reader.read(&topic, &file, start..end, 1).await.unwrap() == expected[..1]);
    }
}

#[test]
fn a_copy_has_a_new_name_that_tells_its_segment_and_its_origin() {
    let name = Table::of(&"a.b_c".parse().unwrap()).file_name(SegmentId(9), 0, 1);
    let again = copy_name(&copy_name(&name, 4), 5);
    assert_eq!((&*again, segment_of(&again)), ("all/9-0-0000000000000001_5.parquet", Some(SegmentId(9))));
    assert_eq!(origin(&again), origin(&name));
}
