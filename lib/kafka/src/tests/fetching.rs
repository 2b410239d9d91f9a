//! Waiting, limits and fairness.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::{KafkaStorageError, OffsetOutOfRange, UnknownTopicOrPartition};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, FetchResponse};

use super::rig::{Rig, TOPIC, batch};

/// Of the first partitions, at those offsets. It waits for as long as it may.
pub fn fetch(offsets: &[i64]) -> FetchRequest {
    let partitions = (0..).zip(offsets).map(|(index, offset)| {
        FetchPartition::default().with_partition(index).with_fetch_offset(*offset).with_partition_max_bytes(1 << 20)
    });
    let topic = FetchTopic::default().with_topic(TOPIC).with_partitions(partitions.collect());
    FetchRequest::default().with_min_bytes(1).with_max_wait_ms(i32::MAX).with_topics(vec![topic])
}

fn each<T>(response: &FetchResponse, field: impl Fn(&PartitionData) -> T) -> Vec<T> {
    response.responses[0].partitions.iter().map(field).collect()
}

fn sizes(response: &FetchResponse) -> Vec<usize> {
    each(response, |partition| partition.records.as_ref().unwrap().len())
}

#[tokio::test]
async fn every_version_carries_records_bounds_and_errors() {
    let rig = Rig::start().await;
    rig.append(0, batch(300)).await;
    let mut client = rig.connect().await;
    for version in 4..=12 {
        let response = client.call(version, &fetch(&[0]).with_max_wait_ms(30_000)).await;
        let first = &response.responses[0].partitions[0];
        assert_eq!((&first.records, first.high_watermark, first.last_stable_offset), (&Some(batch(300)), 1, 1));
        let response = client.call(version, &fetch(&[1, 0, 5, -1, 0])).await;
        let (range, unknown) = (OffsetOutOfRange.code(), UnknownTopicOrPartition.code());
        assert_eq!(each(&response, |partition| partition.error_code), [0, 0, range, range, unknown]);
    }
}

#[tokio::test]
async fn a_fetch_waits_until_it_has_its_least_bytes() {
    let (rig, size) = (Rig::start().await, batch(100).len());
    let mut client = rig.connect().await;
    client.send(12, &fetch(&[0, 0]).with_min_bytes(3 * size as i32)).await;
    for partition in [1, 0, 1] {
        rig.append(partition, batch(100)).await;
    }
    assert_eq!(sizes(&client.receive::<FetchRequest>(12).await.unwrap()), [size, 2 * size]);
    assert_eq!(sizes(&client.call(12, &fetch(&[1, 2]).with_max_wait_ms(1)).await), [0, 0]);
}

#[tokio::test]
async fn partitions_take_turns_when_only_one_batch_fits() {
    let (rig, size) = (Rig::start().await, batch(100).len());
    for partition in [0, 0, 0, 1, 1, 1, 2, 2, 2] {
        rig.append(partition, batch(100)).await;
    }
    let (mut client, mut offsets) = (rig.connect().await, [0; 3]);
    while offsets.contains(&0) {
        let sizes = sizes(&client.call(12, &fetch(&offsets).with_max_bytes(10)).await);
        assert_eq!(sizes.iter().sum::<usize>(), size);
        offsets[sizes.iter().position(|size| *size > 0).unwrap()] += 1;
        assert!(!offsets.contains(&3), "{offsets:?}");
    }
}

#[tokio::test]
async fn a_stuck_or_broken_partition_holds_up_no_other() {
    let (rig, size) = (Rig::start().await, batch(100).len());
    let (stuck, broken) = (rig.append(0, batch(100)).await, rig.append(1, batch(100)).await);
    rig.store.held_back.send_replace([stuck].into());
    rig.store.objects.lock().remove(&broken);
    let mut client = rig.connect().await;
    for offset in 0..2 {
        client.send(12, &fetch(&[0, 0, offset]).with_max_bytes(1000)).await;
        rig.append(2, batch(100)).await;
        assert_eq!(sizes(&client.receive::<FetchRequest>(12).await.unwrap()), [0, 0, size]);
    }
    rig.store.held_back.send_replace(BTreeSet::new());
    assert_eq!(sizes(&client.call(12, &fetch(&[0])).await), [size]);
    let response = client.call(12, &fetch(&[1, 0]).with_max_wait_ms(0)).await;
    assert_eq!(each(&response, |partition| partition.error_code), [0, KafkaStorageError.code()]);
}
