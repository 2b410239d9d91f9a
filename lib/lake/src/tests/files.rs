//! Records without a schema, what a file says of them, and damage.

use geminga_schema::Format;
use parquet::basic::Compression;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaDataReader, RowGroupMetaData};
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::{Topic, seeded};
use crate::{Bound, Decoders, Error, FileReader, FileWriter, Header, Record, TableSchema};

/// Three partitions of 4,000 records, from the offset 5 on, which fill several row groups.
pub(super) fn odd_records<'a>(random: &mut StdRng, noise: &'a [u8]) -> Vec<Record<'a>> {
    let bytes = |random: &mut StdRng| match random.random_range(0..4) {
        0 => None,
        1 => Some(&noise[..0]),
        _ => Some(&noise[random.random_range(0..noise.len())..]),
    };
    let record = |number: i64| Record {
        partition: (number / 4000) as i32,
        offset: 5 + number % 4000,
        timestamp_ms: *[i64::MIN, -1, 0, number, 1 << 60, i64::MAX].choose(random).unwrap(),
        key: bytes(random),
        value: bytes(random),
        headers: (0..random.random_range(0..3))
            .map(|_| Header { key: ["", "k", "é"].choose(random).unwrap().as_bytes(), value: bytes(random) })
            .collect(),
        ..Record::default()
    };
    (0..12_000).map(record).collect()
}

#[tokio::test]
async fn nulls_empties_and_odd_timestamps_survive_and_every_row_is_found() {
    let random = &mut seeded();
    let noise: Vec<u8> = random.random_iter().take(1000).collect();
    let records = odd_records(random, &noise);
    let file = Topic::new().await.compact(&records).await;
    assert!(file.groups.len() > 1);
    let summary = &file.written.summary;
    let runs: Vec<_> =
        summary.runs.iter().map(|it| (it.partition, it.first_offset, it.last_offset, it.first_row)).collect();
    assert_eq!(runs, [(0, 5, 4004, 0), (1, 5, 4004, 4000), (2, 5, 4004, 8000)]);
    assert_eq!((summary.min_time_ms, summary.max_time_ms), (-62_135_596_800_000, 253_402_300_799_999));
    for record in &records {
        let rows = &file.groups[file.reader.group_of(record.partition, record.offset).unwrap()];
        assert_eq!(rows.record(rows.position(record.partition, record.offset).unwrap()), *record);
    }
    assert_eq!((file.reader.group_of(0, 4005), file.reader.group_of(3, 0)), (None, None));
}

#[tokio::test]
async fn raw_values_are_compressed_in_the_row_groups_where_they_shrink() {
    let noise: Vec<u8> = seeded().random_iter().take(5 << 20).collect();
    let text = b"all work and no play ".repeat(200_000);
    let values = noise.chunks(9000).chain(text.chunks(9000)).flat_map(|value| [Some(value), None, Some(&[][..])]);
    let records: Vec<_> =
        (0..).zip(values).map(|(offset, value)| Record { offset, value, ..Record::default() }).collect();
    let file = Topic::new().await.compact(&records).await;
    let read: Vec<_> = file.groups.iter().flat_map(|rows| (0..rows.len()).map(|index| rows.record(index))).collect();
    assert!(read == records);
    let footer = ParquetMetaDataReader::new().parse_and_finish(&file.written.bytes).unwrap();
    let is_plain = |chunk: &&ColumnChunkMetaData| chunk.compression() == Compression::UNCOMPRESSED;
    let plain = |group: &RowGroupMetaData| -> Vec<String> {
        group.columns().iter().filter(is_plain).map(|chunk| chunk.column_path().string()).collect()
    };
    assert_eq!(footer.row_groups().iter().map(plain).collect::<Vec<_>>(), [vec!["value"], vec![], vec![]]);
    assert!(file.written.bytes.len() < noise.len() + noise.len() / 50);
}

#[tokio::test]
async fn statistics_bound_each_column_and_never_claim_too_much() {
    let mut topic = Topic::new().await;
    let schema = r#"{"properties":{"d":{"type":"number"},"in":{"properties":{"s":{"type":"string"}}}}}"#;
    let frame = topic.register("t-value", Format::Json, schema).await;
    let long = format!(r#"{{"d":-0.1,"in":{{"s":"a{}"}}}}"#, "é".repeat(40));
    let values = [&long, r#"{"d":1e999}"#, "{}"].map(|body| [&frame, body.as_bytes()].concat());
    let columns = topic.compact_values(&values).await.written.summary.columns;
    let of = |path: &str| {
        columns.iter().find(|it| it.path.join(".") == path).map(|it| (it.nulls, it.lower.clone(), it.upper.clone()))
    };
    assert_eq!(of("_offset"), Some((0, Some(Bound::Long(0)), Some(Bound::Long(2)))));
    assert_eq!(of("d"), Some((1, Some(Bound::Double(-0.1)), None)));
    assert_eq!(of("in.s"), Some((2, Some(Bound::String(format!("a{}", "é".repeat(31)))), None)));
    assert_eq!((of("key"), of("headers")), (Some((3, None, None)), None));
}

#[test]
fn an_offset_that_does_not_rise_is_refused() {
    let mut writer = FileWriter::new(&TableSchema::new(), Decoders::default(), 0).unwrap();
    let pushed = [(0, 7), (1, 0), (0, 9), (0, 9)]
        .map(|(partition, offset)| writer.push(&Record { partition, offset, ..Record::default() }));
    assert_eq!(pushed.map(|it| it.is_ok()), [true, true, true, false]);
}

#[tokio::test]
async fn a_damaged_row_group_or_legend_is_reported_and_never_served() {
    let mut topic = Topic::new().await;
    let bytes = topic.compact_values(&[b"one".to_vec()]).await.written.bytes;
    let legend = bytes.windows(12).position(|it| it == b"first_offset").unwrap();
    for at in [10, legend + 14, bytes.len() - 5, bytes.len() - 1] {
        let mut damaged = bytes.to_vec();
        damaged[at] ^= 1;
        topic.objects.put("damaged", damaged.into()).await.unwrap();
        let read = async { FileReader::open(&topic.objects, "damaged", bytes.len() as u64).await?.read(0).await };
        assert!(matches!(read.await, Err(Error::Corrupt(_))), "{at}");
    }
}

#[test]
fn a_footer_that_is_over_the_limit_is_never_written() {
    let write = |limit| {
        let mut writer = FileWriter::new(&TableSchema::new(), Decoders::default(), 0).unwrap().with_max_footer(limit);
        (0..200).for_each(|partition| writer.push(&Record { partition, ..Record::default() }).unwrap());
        writer.finish().map(|written| written.bytes)
    };
    let bytes = write(usize::MAX).unwrap();
    let length = u32::from_le_bytes(bytes[bytes.len() - 8..][..4].try_into().unwrap()) as usize;
    assert_eq!(write(length), Ok(bytes));
    assert!(write(length - 1).unwrap_err().to_string().contains("its footer would have more than"));
}

#[tokio::test]
async fn a_full_file_goes_on_in_larger_row_groups() {
    let (mut topic, value) = (Topic::new().await, vec![0; 1 << 20]);
    let mut writer = FileWriter::new(&topic.table, Decoders::default(), 0).unwrap().with_max_footer(10_000);
    for offset in 0..24 {
        assert_eq!(writer.is_full(), offset >= 8);
        writer.push(&Record { offset, value: Some(&value), ..Record::default() }).unwrap();
    }
    assert_eq!(topic.store(writer).await.groups.iter().map(|rows| rows.len()).collect::<Vec<_>>(), [4, 4, 16]);
}
