//! Spans in files, read as Kafka's batches.

use geminga_stream::{Archive, Error, LogId, Place, Span};
use rand::Rng;

use super::files::odd_records;
use super::{File, Topic, seeded};
use crate::{Decoders, FileWriter, Files, Record};

fn span(file: &File, start: u64, end: u64) -> Span {
    let (place, at) = (Place::File(file.reader.name().into()), file.written.summary.bytes);
    Span { start, end, bytes: 0, total_bytes: 0, reached_time_ms: 0, stored_ms: 0, max_time_ms: 0, place, at }
}

fn log(partition: u32) -> LogId {
    LogId { topic: 1, partition }
}

#[tokio::test]
async fn batches_hold_a_spans_records_within_their_limit_and_each_group_is_fetched_once() {
    let (mut topic, random) = (Topic::new().await, &mut seeded());
    let noise: Vec<u8> = random.random_iter().take(1000).collect();
    let records = odd_records(random, &noise);
    let file = topic.compact(&records).await;
    let (files, gets) = (Files::new(topic.objects.clone(), 64 << 20), topic.objects.requests("get"));
    let mut again = FileWriter::new(&topic.table, Decoders::default(), 0).unwrap();
    for partition in 0..3 {
        let mut from = 7;
        while from < 4000 {
            let max_bytes = 1 << random.random_range(0..21);
            let batches = Archive::read(&files, log(partition), &span(&file, 5, 4000), from, max_bytes).await.unwrap();
            let (size, count) = batches.iter().fold((0, 0), |(size, count), it| (size + it.size(), count + it.count()));
            assert!(size <= max_bytes || count == 1);
            assert_eq!(batches[0].base, from);
            for batch in batches {
                again.push_batch(partition, &batch.unpack().unwrap(), 0..u64::MAX).unwrap();
                from = batch.end();
            }
        }
    }
    assert_eq!(topic.objects.requests("get") - gets, 1 + file.groups.len() as u64);
    let expected: Vec<_> = records.iter().filter(|it| (7..4000).contains(&it.offset)).cloned().collect();
    assert!(topic.store(again).await.records() == expected);
}

#[tokio::test]
async fn a_search_by_time_skips_groups_and_a_small_cache_forgets() {
    let (mut topic, value) = (Topic::new().await, vec![0; 1 << 20]);
    let records =
        (0..12).map(|offset| Record { offset, timestamp_ms: offset, value: Some(&value), ..Record::default() });
    let file = topic.compact(&records.collect::<Vec<_>>()).await;
    let (files, span) = (Files::new(topic.objects.clone(), 1 << 20), span(&file, 1, 12));
    for (time_ms, offset) in [(0, 1), (3, 1), (4, 4), (11, 8), (12, 12)] {
        assert_eq!(files.skip_to_time(log(0), &span, time_ms).await, Ok(offset));
    }
    let reader = files.open(file.reader.name(), span.at).await.unwrap();
    files.read(&reader, 0).await.unwrap();
    files.read(&reader, 1).await.unwrap();
    topic.objects.delete(file.reader.name()).await.unwrap();
    assert!(files.read(&reader, 1).await.is_ok());
    assert!(matches!(Archive::read(&files, log(0), &span, 1, 1).await, Err(Error::Gone(_))));
}
