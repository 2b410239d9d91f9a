//! Reading ahead, limits, credentials and closing.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError::{IllegalSaslState, SaslAuthenticationFailed};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;
use tokio::io::AsyncWriteExt;
use tokio::time::Instant;

use super::rig::{Client, Rig, batch, produce};
use crate::Config;

const NEVER: Duration = Duration::from_secs(1 << 20);

async fn receipt(client: &mut Client, version: i16) -> (i16, i64) {
    let response = client.receive::<ProduceRequest>(version).await.unwrap();
    let partition = &response.responses[0].partition_responses[0];
    (partition.error_code, partition.base_offset)
}

async fn sign_in(client: &mut Client, credentials: &'static str) -> (i16, i64) {
    assert_eq!(client.call(1, &SaslHandshakeRequest::default().with_mechanism("PLAIN".into())).await.error_code, 0);
    let response = client.call(2, &SaslAuthenticateRequest::default().with_auth_bytes(Bytes::from(credentials))).await;
    (response.error_code, response.session_lifetime_ms)
}

#[tokio::test]
async fn produce_requests_in_flight_share_a_flush_and_are_answered_in_order() {
    let rig = Rig::with(Config::default(), NEVER, 10 * batch(10).len()).await;
    let mut client = rig.connect().await;
    for version in 3..=12 {
        client.send(version, &produce(batch(10))).await;
    }
    client.send(4, &ApiVersionsRequest::default()).await;
    for version in 3..=12 {
        assert_eq!(receipt(&mut client, version).await, (0, i64::from(version) - 3));
    }
    assert!(client.receive::<ApiVersionsRequest>(4).await.is_some());
    assert_eq!(rig.store.objects.lock().keys().filter(|name| name.starts_with("wal/")).count(), 1);
}

#[tokio::test]
async fn only_the_first_failed_partitions_are_told_why() {
    let (rig, mut request) = (Rig::start().await, produce(Bytes::from(vec![0; 61])));
    request.topic_data[0].partition_data = vec![request.topic_data[0].partition_data[0].clone(); 1000];
    let partitions = rig.connect().await.call(9, &request).await.responses.remove(0).partition_responses;
    assert_eq!(partitions.iter().filter(|it| it.error_code != 0).count(), 1000);
    assert_eq!(partitions.iter().filter(|it| it.error_message.is_some()).count(), 32);
}

#[tokio::test]
async fn a_client_that_stalls_with_all_the_memory_makes_way() {
    let rig = Rig::with(Config { memory_bytes: 100_000, ..Config::default() }, Duration::ZERO, 1).await;
    let (mut staller, mut other) = (rig.connect().await, rig.connect().await);
    staller.socket.write_all(&[0, 2, 0, 0, 0, 0]).await.unwrap();
    for offset in 0..2 {
        other.send(9, &produce(batch(200_000))).await;
        assert_eq!(receipt(&mut other, 9).await, (0, offset));
    }
    assert!(staller.receive::<ProduceRequest>(9).await.is_none());
}

#[tokio::test]
async fn lists_that_are_larger_than_their_memory_are_sent_in_turn() {
    let rig = Rig::with(Config { memory_bytes: 100_000, ..Config::default() }, Duration::ZERO, 1).await;
    let absent = |number| TopicName(format!("{number:0200}").into());
    let topics = (0..500).map(|number| MetadataRequestTopic::default().with_name(Some(absent(number))));
    let (request, mut clients) = (MetadataRequest::default().with_topics(Some(topics.collect())), Vec::new());
    for _ in 0..3 {
        let mut client = rig.connect().await;
        client.send(12, &request).await;
        clients.push(client);
    }
    for client in &mut clients {
        assert_eq!(client.receive::<MetadataRequest>(12).await.unwrap().topics.len(), 500);
    }
}

#[tokio::test]
async fn a_throttled_producer_is_told_and_is_not_heard_meanwhile() {
    let rig = Rig::start().await;
    *rig.door.pause.lock() = Duration::from_millis(300);
    let (mut client, began) = (rig.connect().await, Instant::now());
    for _ in 0..2 {
        assert_eq!(client.call(9, &produce(batch(1))).await.throttle_time_ms, 300);
    }
    assert!(began.elapsed() >= Duration::from_millis(300));
}

#[tokio::test]
async fn credentials_are_renewed_within_one_namespace_until_they_lapse() {
    let rig = Rig::start().await;
    let (mut client, mut mover) = (rig.connect().await, rig.connect().await);
    assert_eq!(sign_in(&mut client, "\0public/default\0token:first").await, (0, 1000));
    client.call(12, &MetadataRequest::default()).await;
    assert_eq!(sign_in(&mut client, "public/default\0public/default\0second").await, (0, 2000));
    assert_eq!(sign_in(&mut mover, "\0public/default\0").await.0, 0);
    assert_eq!(sign_in(&mut mover, "\0other/place\0third").await.0, SaslAuthenticationFailed.code());
    assert!(mover.receive::<MetadataRequest>(12).await.is_none());
    assert_eq!(*rig.door.tokens.lock(), ["first", "second"]);

    client.call(12, &MetadataRequest::default()).await;
    rig.door.is_revoked.send_replace(true);
    assert!(client.receive::<MetadataRequest>(12).await.is_none());
}

#[tokio::test]
async fn sasl_cannot_be_skipped_once_begun_nor_begun_once_skipped() {
    let (rig, handshake) = (Rig::start().await, SaslHandshakeRequest::default().with_mechanism("PLAIN".into()));
    let (mut hasty, mut late) = (rig.connect().await, rig.connect().await);
    hasty.call(1, &handshake).await;
    hasty.send(12, &MetadataRequest::default()).await;
    assert!(hasty.receive::<MetadataRequest>(12).await.is_none());
    late.call(12, &MetadataRequest::default()).await;
    assert_eq!(late.call(1, &handshake).await.error_code, IllegalSaslState.code());
}

#[tokio::test]
async fn a_server_that_closes_answers_the_appends_that_it_has_taken() {
    let rig = Rig::with(Config::default(), NEVER, 2 * batch(1).len()).await;
    let (mut client, _silent) = (rig.connect().await, rig.connect().await);
    for _ in 0..3 {
        client.send(9, &produce(batch(1))).await;
    }
    assert_eq!([receipt(&mut client, 9).await, receipt(&mut client, 9).await], [(0, 0), (0, 1)]);
    let flush = async {
        let topic = rig.streams.catalog().all().remove(0);
        let records = geminga_stream::batch::Checked::new(batch(1), 1000).unwrap();
        rig.streams.append(&topic, 1, records).await.await.unwrap();
        assert_eq!(receipt(&mut client, 9).await, (0, 2));
        assert!(client.receive::<ProduceRequest>(9).await.is_none());
    };
    tokio::join!(biased; rig.server.close(), flush);
}
