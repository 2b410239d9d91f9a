//! Which broker a client is sent to.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::{NotLeaderOrFollower, TopicAuthorizationFailed, UnknownTopicId};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{MetadataRequest, TopicName};

use super::fetching::fetch;
use super::rig::{Client, Rig, TOPIC, batch, produce, roster};
use crate::Roster;
use crate::roster::zone_in;

fn leaders(roster: &Roster, zone: Option<&str>) -> Vec<String> {
    (0..1000).map(|partition| roster.leader(zone, "t", partition).unwrap().name.clone()).collect()
}

#[test]
fn a_zones_brokers_share_its_clients_and_a_loss_moves_only_its_own_partitions() {
    let whole = roster("c1", &["a1", "a2", "a3", "b1"]);
    let before = leaders(&whole, Some("a"));
    for name in ["a1", "a2", "a3"] {
        assert!((250..420).contains(&before.iter().filter(|leader| *leader == name).count()));
    }
    let after = leaders(&roster("c1", &["b1", "a3", "a1"]), Some("a"));
    assert!(before.iter().zip(&after).all(|(was, is)| is.starts_with('a') && (was == is || was == "a2")));
    assert_eq!(leaders(&whole, Some("c")), leaders(&whole, None));
    assert_eq!(BTreeSet::from_iter(leaders(&whole, None)).len(), 4);
}

#[test]
fn a_brokers_id_depends_only_on_its_name_and_its_cluster() {
    let id = |cluster, names: &[&str]| roster(cluster, names).id_of("b1").unwrap();
    assert_eq!(id("c1", &["b1"]), id("c1", &["a1", "b1"]));
    assert_ne!(id("c1", &["b1"]), id("c2", &["b1"]));
}

#[test]
fn a_zone_is_a_whole_part_of_the_client_id() {
    let ids = ["zone_id=a", "app,zone_id=a,v=1", "app; zone_id=a", "timezone_id=a", "app,zone_id=", ""];
    assert_eq!(ids.map(zone_in), [Some("a"), Some("a"), Some("a"), None, None, None]);
}

#[tokio::test]
async fn a_consumer_that_names_another_rack_is_sent_to_a_listed_replica_there() {
    let (rig, roster) = (Rig::start().await, roster("c1", &["a1", "b1", "b2"]));
    rig.append(0, batch(1)).await;
    let mut client = rig.connect().await;
    let metadata = client.call(12, &MetadataRequest::default().with_topics(None)).await;
    for (rack, is_sent_on) in [("a", false), ("b", true), ("nowhere", false)] {
        let response = client.call(11, &fetch(&[0]).with_rack_id(rack.into())).await;
        let partition = &response.responses[0].partitions[0];
        assert_eq!(partition.records.as_ref().unwrap().is_empty(), is_sent_on);
        assert_eq!(partition.preferred_read_replica == roster.leader(Some("b"), "t", 0).unwrap().id, is_sent_on);
        assert_eq!(
            metadata.topics[0].partitions[0].replica_nodes.contains(&partition.preferred_read_replica),
            is_sent_on
        );
    }
}

#[tokio::test]
async fn a_server_without_the_namespace_names_its_brokers_and_takes_no_records() {
    let rig = Rig::start().await;
    let mut client = Client::connect(&rig.lookup().await, "app,zone_id=a").await;
    let own = roster("c1", &["a1"]).id_of("a1").unwrap();
    for version in 0..=13 {
        let metadata =
            client.call(version, &MetadataRequest::default().with_topics((version == 0).then(Vec::new))).await;
        let leaders = metadata.topics[0].partitions.iter().map(|it| (it.leader_id.0, it.leader_epoch));
        assert_eq!((metadata.brokers.len(), leaders.collect::<Vec<_>>()), (3, vec![(own, -1); 4]));
    }
    let moved = NotLeaderOrFollower.code();
    assert_eq!(client.call(9, &produce(batch(1))).await.responses[0].partition_responses[0].error_code, moved);
    assert_eq!(client.call(12, &fetch(&[0])).await.responses[0].partitions[0].error_code, moved);
}

#[tokio::test]
async fn a_hidden_topic_is_found_neither_by_list_nor_by_name_nor_by_id() {
    let rig = Rig::start().await;
    rig.create("secret").await;
    let mut client = rig.connect().await;
    let all = client.call(12, &MetadataRequest::default().with_topics(None)).await.topics;
    assert_eq!(all.iter().map(|topic| topic.name.clone()).collect::<Vec<_>>(), [Some(TOPIC)]);

    let by_name = |name| MetadataRequestTopic::default().with_name(Some(name));
    let mut asked = vec![by_name(TOPIC), by_name(TOPIC), by_name(TopicName("secret".into()))];
    let ids = rig.streams.catalog().all().into_iter().map(|topic| crate::topics::uuid_of(&topic));
    asked.extend(ids.map(|id| MetadataRequestTopic::default().with_name(None).with_topic_id(id)));
    let found = client.call(12, &MetadataRequest::default().with_topics(Some(asked))).await.topics;
    let errors: Vec<_> = found.iter().map(|topic| topic.error_code).collect();
    assert_eq!(errors, [0, TopicAuthorizationFailed.code(), UnknownTopicId.code(), 0]);
}
