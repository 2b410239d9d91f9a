//! Groups over the wire, in every version, with a client that speaks by hand.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopic};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;

use crate::tests::rig::{Client, Rig, TOPIC, roster};

/// Names that the rig's broker coordinates, or that it does not.
fn names(is_ours: bool) -> impl Iterator<Item = GroupId> {
    let (roster, namespace) = (roster("c1", &["a1", "b1", "b2"]), "public/default".parse().unwrap());
    let names = (0..).map(|number| GroupId(format!("g{number}").into()));
    names.filter(move |name| (roster.coordinator(&namespace, name).unwrap().name == "a1") == is_ours)
}

fn join(group: &GroupId) -> JoinGroupRequest {
    let protocol = JoinGroupRequestProtocol::default().with_name("range".into()).with_metadata("wish".into());
    let request = JoinGroupRequest::default().with_group_id(group.clone()).with_session_timeout_ms(600_000);
    request.with_protocol_type("consumer".into()).with_protocols(vec![protocol])
}

/// Of offset 7, for each topic, partition and length of metadata.
fn commit(group: &GroupId, offsets: &[(&'static str, i32, usize)]) -> OffsetCommitRequest {
    let topics = offsets.iter().map(|&(topic, index, bytes)| {
        let partition = OffsetCommitRequestPartition::default().with_partition_index(index).with_committed_offset(7);
        let partition = partition.with_committed_metadata(Some("m".repeat(bytes).into()));
        OffsetCommitRequestTopic::default().with_name(TopicName(topic.into())).with_partitions(vec![partition])
    });
    OffsetCommitRequest::default().with_group_id(group.clone()).with_topics(topics.collect())
}

fn codes(response: OffsetCommitResponse) -> Vec<i16> {
    response.topics.iter().map(|topic| topic.partitions[0].error_code).collect()
}

/// The offset of the topic's first partition, or the error.
async fn fetch(client: &mut Client, version: i16, group: &GroupId) -> Result<i64, i16> {
    let request = OffsetFetchRequest::default();
    if version >= 8 {
        let asked = OffsetFetchRequestGroup::default().with_group_id(group.clone()).with_topics(None);
        let mut response = client.call(version, &request.with_groups(vec![asked.clone(), asked])).await;
        assert_eq!(response.groups.len(), 1);
        let group = response.groups.remove(0);
        return group.topics.first().map(|topic| topic.partitions[0].committed_offset).ok_or(group.error_code);
    }
    let topic = OffsetFetchRequestTopic::default().with_name(TOPIC).with_partition_indexes(vec![0]);
    let response = client.call(version, &request.with_group_id(group.clone()).with_topics(Some(vec![topic]))).await;
    let partition = &response.topics.first().ok_or(response.error_code)?.partitions[0];
    if partition.error_code == 0 { Ok(partition.committed_offset) } else { Err(partition.error_code) }
}

/// Each request goes in the version that is nearest to `version`.
async fn live(rig: &Rig, version: i16, group: GroupId) {
    let (mut client, at) = (rig.connect().await, |oldest: i16, newest: i16| version.clamp(oldest, newest));
    let find = FindCoordinatorRequest::default();
    let host = match at(0, 6) {
        old @ ..4 => client.call(old, &find.with_key(group.0.clone())).await.host,
        new => client.call(new, &find.with_coordinator_keys(vec![group.0.clone()])).await.coordinators.remove(0).host,
    };
    assert_eq!(&*host, "a1");

    let mut joined = client.call(version, &join(&group)).await;
    if version >= 4 {
        assert_eq!(joined.error_code, MemberIdRequired.code());
        joined = client.call(version, &join(&group).with_member_id(joined.member_id)).await;
    }
    assert_eq!((joined.error_code, joined.generation_id, &*joined.members[0].metadata), (0, 1, &b"wish"[..]));
    let id = joined.member_id;
    let share = SyncGroupRequestAssignment::default().with_member_id(id.clone()).with_assignment("share".into());
    let sync = SyncGroupRequest::default().with_group_id(group.clone()).with_member_id(id.clone());
    let synced = client.call(at(0, 5), &sync.with_generation_id(1).with_assignments(vec![share])).await;
    assert_eq!(synced.assignment, "share");
    let beat = HeartbeatRequest::default().with_group_id(group.clone()).with_member_id(id.clone());
    assert_eq!(client.call(at(0, 4), &beat.with_generation_id(1)).await.error_code, 0);
    let commit = commit(&group, &[("t", 0, 1)]).with_member_id(id.clone()).with_generation_id_or_member_epoch(1);
    assert_eq!(codes(client.call(at(2, 9), &commit).await), [0]);
    assert_eq!(fetch(&mut client, at(1, 9), &group).await, Ok(7));

    let describe = DescribeGroupsRequest::default().with_groups(vec![group.clone(), group.clone()]);
    let describe = describe.with_include_authorized_operations(version >= 3);
    let [described] = &client.call(at(0, 6), &describe).await.groups[..] else { panic!("one group was named") };
    assert_eq!((&*described.group_state, &*described.members[0].member_assignment), ("Stable", &b"share"[..]));
    assert!(client.call(at(0, 5), &ListGroupsRequest::default()).await.groups.iter().any(|it| it.group_id == group));

    let delete = DeleteGroupsRequest::default().with_groups_names(vec![group.clone()]);
    assert_eq!(client.call(at(0, 2), &delete).await.results[0].error_code, NonEmptyGroup.code());
    let leave = LeaveGroupRequest::default().with_group_id(group.clone());
    let leave = match version {
        ..3 => leave.with_member_id(id),
        _ => leave.with_members(vec![MemberIdentity::default().with_member_id(id)]),
    };
    assert_eq!(client.call(at(0, 5), &leave).await.error_code, 0);
    assert_eq!(client.call(at(0, 2), &delete).await.results[0].error_code, 0);
    assert_eq!(&*client.call(at(0, 6), &describe).await.groups[0].group_state, "Dead");
}

#[tokio::test]
async fn a_group_lives_its_life_in_every_version() {
    let rig = Rig::start().await;
    futures::future::join_all((0..=9).zip(names(true)).map(|(version, group)| live(&rig, version, group))).await;
}

#[tokio::test]
async fn a_broker_that_does_not_coordinate_never_says_that_there_is_no_offset() {
    let rig = Rig::start().await;
    let (theirs, ours) = (names(false).next().unwrap(), names(true).next().unwrap());
    for (mut client, group) in
        [(rig.connect().await, theirs), (Client::connect(&rig.lookup().await, "test").await, ours)]
    {
        for version in 1..=9 {
            assert_eq!(fetch(&mut client, version, &group).await, Err(NotCoordinator.code()));
            assert_eq!(client.call(version, &join(&group)).await.error_code, NotCoordinator.code());
        }
        assert_eq!(codes(client.call(9, &commit(&group, &[("t", 0, 0)])).await), [NotCoordinator.code()]);
    }
}

#[tokio::test]
async fn what_is_wrong_with_one_partition_does_not_hold_up_the_others() {
    let rig = Rig::start().await;
    let (mut client, group) = (rig.connect().await, names(true).next().unwrap());
    let offsets = [("t", 4, 0), ("t", -1, 0), ("a/b", 0, 0), ("t", 1, 4097), ("t", 0, 4096)];
    let [unknown, large] = [UnknownTopicOrPartition, OffsetMetadataTooLarge].map(|error| error.code());
    assert_eq!(codes(client.call(9, &commit(&group, &offsets)).await), [unknown, unknown, unknown, large, 0]);
    assert_eq!(fetch(&mut client, 9, &group).await, Ok(7));

    for (request, error) in [
        (join(&GroupId::default()), InvalidGroupId),
        (join(&GroupId("g".repeat(256).into())), InvalidGroupId),
        (join(&group).with_session_timeout_ms(-1), InvalidSessionTimeout),
        (join(&group).with_session_timeout_ms(i32::MAX), InvalidSessionTimeout),
        (join(&group).with_protocols(Vec::new()), InconsistentGroupProtocol),
        (join(&group).with_protocols(vec![join(&group).protocols.remove(0); 17]), InconsistentGroupProtocol),
        (join(&group).with_group_instance_id(Some("i".repeat(256).into())), InvalidRequest),
        (join(&group).with_member_id("stranger".into()), UnknownMemberId),
    ] {
        assert_eq!(client.call(9, &request).await.error_code, error.code());
    }
}
