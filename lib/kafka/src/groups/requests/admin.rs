//! DescribeGroups, ListGroups and DeleteGroups.

use std::future::ready;

use futures::TryStreamExt;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use prost::Message;

use super::{code, distinct, gather, reach};
use crate::Act;
use crate::context::{Context, Served};
use crate::fault::Fault;
use crate::groups::coordinator::in_time;
use crate::groups::listing::{self, Stored};
use crate::groups::loaded::Kind;
use crate::groups::record::{GroupRecord, Phase};

const GROUP_TYPE: &str = "classic";
/// Earlier versions of DescribeGroups call a group that does not exist dead.
const NOT_FOUND_SINCE: i16 = 6;
/// Kafka's numbers for the operations on a group.
const READ: i32 = 3;
const DELETE: i32 = 6;
const DESCRIBE: i32 = 8;

fn names(groups: &[GroupId]) -> impl Iterator<Item = StrBytes> + use<> {
    distinct(groups.iter().map(|group| group.0.clone()).collect(), |it| it).into_iter()
}

impl Served for DescribeGroupsRequest {
    async fn answer(self, cx: &Context) -> DescribeGroupsResponse {
        let asked = names(&self.groups).map(|group| async move {
            let outcome = describe(cx, &group).await;
            (group, outcome)
        });
        let groups = gather(asked.collect()).await.into_iter().map(|(group, outcome)| {
            let mut described = match outcome {
                Ok(Some(record)) => described(record),
                Ok(None) if cx.version < NOT_FOUND_SINCE => dead(),
                Ok(None) => dead()
                    .with_error_code(GroupIdNotFound.code())
                    .with_error_message(Some(format!("Group {group} not found.").into())),
                Err(error) => DescribedGroup::default().with_error_code(error.code()),
            };
            if self.include_authorized_operations && described.error_code == 0 {
                described.authorized_operations = operations(cx, &group);
            }
            described.with_group_id(group.into())
        });
        DescribeGroupsResponse::default().with_groups(groups.collect())
    }

    fn refused(&self, _: i16, fault: &Fault) -> DescribeGroupsResponse {
        let refused = |group| DescribedGroup::default().with_group_id(GroupId(group)).with_error_code(fault.code());
        DescribeGroupsResponse::default().with_groups(names(&self.groups).map(refused).collect())
    }
}

async fn describe(cx: &Context, group: &str) -> Result<(Option<GroupRecord>, usize), ResponseError> {
    let name = reach(cx, group, Act::DescribeGroup).await?;
    let record = cx.local.groups.call(name, Kind::Other, 0, |group, _| Ok(group.describe())).await?;
    let bytes = record.as_ref().map_or(0, Message::encoded_len);
    Ok((record, bytes))
}

fn dead() -> DescribedGroup {
    DescribedGroup::default().with_group_state("Dead".into())
}

/// As in Kafka, only a stable group shows its protocol and what goes with it.
fn described(record: GroupRecord) -> DescribedGroup {
    let (phase, is_stable) = (record.phase(), record.phase() == Phase::Stable);
    let protocol = if is_stable { record.protocol } else { String::new() };
    let members = record.members.into_iter().map(|member| {
        DescribedGroupMember::default()
            .with_member_metadata(member.metadata(&protocol).cloned().unwrap_or_default())
            .with_member_assignment(if is_stable { member.assignment } else { Default::default() })
            .with_member_id(member.id.into())
            .with_group_instance_id(member.instance.map(Into::into))
            .with_client_id(member.client_id.into())
            .with_client_host(member.host.into())
    });
    DescribedGroup::default()
        .with_members(members.collect())
        .with_group_state(phase.name().into())
        .with_protocol_type(record.protocol_type.into())
        .with_protocol_data(protocol.into())
}

fn operations(cx: &Context, group: &str) -> i32 {
    let acts = [(READ, Act::JoinGroup(group)), (DELETE, Act::AlterGroup(group)), (DESCRIBE, Act::DescribeGroup(group))];
    acts.into_iter().filter(|(_, act)| cx.access.sees(*act)).map(|(operation, _)| 1 << operation).sum()
}

impl Served for ListGroupsRequest {
    /// A client asks every broker, so each lists only the groups that it coordinates.
    async fn answer(self, cx: &Context) -> ListGroupsResponse {
        let passes = |filter: &[StrBytes], value: &str| {
            filter.is_empty() || filter.iter().any(|wanted| wanted.eq_ignore_ascii_case(value))
        };
        let roster = cx.access.roster();
        let listed = |Stored { name, record, .. }| {
            let state = record.phase().name();
            let is_listed = roster.coordinator(cx.namespace(), &name).is_some_and(|broker| cx.is_me(broker))
                && passes(&self.states_filter, state)
                && passes(&self.types_filter, GROUP_TYPE)
                && cx.access.sees(Act::DescribeGroup(&name));
            let group = ListedGroup::default().with_group_id(GroupId(name.into())).with_group_state(state.into());
            let group = group.with_protocol_type(record.protocol_type.into()).with_group_type(GROUP_TYPE.into());
            ready(Ok(is_listed.then_some(group)))
        };
        let groups = listing::records(&cx.local.groups.shared().meta, cx.namespace()).try_filter_map(listed);
        match in_time(groups.try_collect()).await {
            Ok(Ok(groups)) => ListGroupsResponse::default().with_groups(groups),
            _ => ListGroupsResponse::default().with_error_code(CoordinatorNotAvailable.code()),
        }
    }

    fn refused(&self, _: i16, fault: &Fault) -> ListGroupsResponse {
        ListGroupsResponse::default().with_error_code(fault.code())
    }
}

impl Served for DeleteGroupsRequest {
    async fn answer(self, cx: &Context) -> DeleteGroupsResponse {
        let mut results = Vec::new();
        for group in names(&self.groups_names) {
            let error_code = code(&delete(cx, &group).await);
            results.push(deleted(group, error_code));
        }
        DeleteGroupsResponse::default().with_results(results)
    }

    fn refused(&self, _: i16, fault: &Fault) -> DeleteGroupsResponse {
        let results = names(&self.groups_names).map(|group| deleted(group, fault.code()));
        DeleteGroupsResponse::default().with_results(results.collect())
    }
}

async fn delete(cx: &Context, group: &str) -> Result<(), ResponseError> {
    let name = reach(cx, group, Act::AlterGroup).await?;
    cx.local.groups.call(name, Kind::Other, 0, |group, now_ms| group.delete(now_ms)).await?;
    cx.access.changed("DeleteGroups", group).await;
    Ok(())
}

fn deleted(group: StrBytes, error_code: i16) -> DeletableGroupResult {
    DeletableGroupResult::default().with_group_id(group.into()).with_error_code(error_code)
}
