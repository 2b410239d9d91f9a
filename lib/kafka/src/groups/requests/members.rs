//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use tokio::sync::oneshot;
use uuid::Uuid;

use super::{code, identity, is_name, reach};
use crate::Act;
use crate::context::{Context, Served};
use crate::fault::Fault;
use crate::groups::group::Group;
use crate::groups::limits::*;
use crate::groups::loaded::{Kind, Name};
use crate::groups::membership::{Answer, Identity, Join, Peer, Sync};
use crate::groups::record::{MemberRecord, Protocol};

/// Versions of JoinGroup.
const REBALANCE_TIMEOUT_SINCE: i16 = 1;
const INVITATION_SINCE: i16 = 4;
const SKIP_ASSIGNMENT_SINCE: i16 = 9;
/// The version of LeaveGroup that names several members.
const BATCHED_SINCE: i16 = 3;

/// Has `act` hand the group a waiter, and waits as that.
async fn wait(
    cx: &Context,
    (name, kind, bytes): (Name, Kind, usize),
    act: impl FnOnce(&mut Group, oneshot::Sender<Answer>, u64) + Send + 'static,
) -> Result<Answer, ResponseError> {
    let parked = cx.local.groups.call(name, kind, bytes, |group, now_ms| {
        let (waiter, answer) = oneshot::channel();
        act(group, waiter, now_ms);
        Ok(answer)
    });
    match parked.await?.await {
        Ok(Answer::Refused(error)) => Err(error),
        answer => answer.map_err(|_| NotCoordinator),
    }
}

impl Served for JoinGroupRequest {
    async fn answer(self, cx: &Context) -> JoinGroupResponse {
        let outcome = async {
            let (name, join) = (reach(cx, &self.group_id, Act::JoinGroup).await?, join_of(cx, &self)?);
            wait(cx, (name, Kind::Creating, join.member.bytes()), |group, waiter, now_ms| {
                group.members.join(waiter, join, group.room_bytes, now_ms);
            })
            .await
        };
        let peer = |Peer { who, metadata }| {
            let peer = JoinGroupResponseMember::default().with_member_id(who.id.into());
            peer.with_group_instance_id(who.instance.map(Into::into)).with_metadata(metadata)
        };
        match outcome.await {
            Ok(Answer::Joined(joined)) => JoinGroupResponse::default()
                .with_member_id(joined.id.into())
                .with_generation_id(joined.generation)
                .with_protocol_type(Some(joined.protocol_type.into()))
                .with_protocol_name(Some(joined.protocol.into()))
                .with_leader(joined.leader.into())
                .with_skip_assignment(joined.skip_assignment)
                .with_members(joined.peers.into_iter().map(peer).collect()),
            Ok(Answer::Invited(id)) => not_joined(id.into(), MemberIdRequired),
            other => not_joined(self.member_id, other.err().unwrap_or(RebalanceInProgress)),
        }
    }

    fn refused(&self, _: i16, fault: &Fault) -> JoinGroupResponse {
        not_joined(self.member_id.clone(), fault.error)
    }
}

fn not_joined(id: StrBytes, error: ResponseError) -> JoinGroupResponse {
    let response = JoinGroupResponse::default().with_error_code(error.code()).with_generation_id(-1);
    response.with_member_id(id).with_protocol_name(Some(StrBytes::default()))
}

fn join_of(cx: &Context, request: &JoinGroupRequest) -> Result<Join, ResponseError> {
    let session_timeout_ms = u64::try_from(request.session_timeout_ms).unwrap_or(0);
    if !SESSION_TIMEOUTS_MS.contains(&session_timeout_ms) {
        return Err(InvalidSessionTimeout);
    }
    let rebalance_timeout_ms = match u64::try_from(request.rebalance_timeout_ms) {
        Ok(asked_ms @ 1..) if cx.version >= REBALANCE_TIMEOUT_SINCE => asked_ms.min(MAX_REBALANCE_TIMEOUT_MS),
        _ => session_timeout_ms,
    };
    let mut names = request.protocols.iter().map(|protocol| &protocol.name).chain([&request.protocol_type]);
    if request.protocols.len() > MAX_PROTOCOLS || !names.all(|name| is_name(name)) {
        return Err(InconsistentGroupProtocol);
    }
    if request.group_instance_id.as_ref().is_some_and(|instance| instance.len() > MAX_NAME_BYTES) {
        return Err(InvalidRequest);
    }
    let Identity { id, instance } = identity(&request.member_id, request.group_instance_id.as_ref())?;
    let client_id = &cx.client_id[..cx.client_id.floor_char_boundary(MAX_CLIENT_ID_BYTES)];
    let protocols = request.protocols.iter();
    let is_newcomer = id.is_empty();
    let member = MemberRecord {
        id: if is_newcomer { format!("{client_id}-{}", Uuid::new_v4()) } else { id },
        instance,
        client_id: client_id.to_owned(),
        host: format!("/{}", cx.peer.ip().to_canonical()),
        session_timeout_ms,
        rebalance_timeout_ms,
        protocols: protocols.map(|it| Protocol { name: it.name.to_string(), metadata: copy(&it.metadata) }).collect(),
        assignment: Bytes::new(),
    };
    Ok(Join {
        member,
        is_newcomer,
        protocol_type: request.protocol_type.to_string(),
        takes_invitation: cx.version >= INVITATION_SINCE,
        can_skip_assignment: cx.version >= SKIP_ASSIGNMENT_SINCE,
    })
}

/// A slice would keep its whole request in memory.
fn copy(bytes: &[u8]) -> Bytes {
    Bytes::copy_from_slice(bytes)
}

impl Served for SyncGroupRequest {
    async fn answer(self, cx: &Context) -> SyncGroupResponse {
        let outcome = async {
            let name = reach(cx, &self.group_id, Act::JoinGroup).await?;
            let assignments: BTreeMap<_, _> =
                self.assignments.iter().map(|it| (it.member_id.to_string(), copy(&it.assignment))).collect();
            let [protocol_type, protocol] =
                [&self.protocol_type, &self.protocol_name].map(|name| name.as_ref().map(StrBytes::to_string));
            let names: usize = protocol_type.iter().chain(&protocol).map(String::len).sum();
            let bytes = names + assignments.iter().map(|(id, bytes)| 64 + id.len() + bytes.len()).sum::<usize>();
            let who = identity(&self.member_id, self.group_instance_id.as_ref())?;
            let sync = Sync { who, generation: self.generation_id, protocol_type, protocol, assignments };
            wait(cx, (name, Kind::Other, bytes), |group, waiter, now_ms| {
                group.members.sync(waiter, sync, group.room_bytes, now_ms);
            })
            .await
        };
        match outcome.await {
            Ok(Answer::Assigned(assigned)) => SyncGroupResponse::default()
                .with_protocol_type(Some(assigned.protocol_type.into()))
                .with_protocol_name(Some(assigned.protocol.into()))
                .with_assignment(assigned.assignment),
            other => SyncGroupResponse::default().with_error_code(other.err().unwrap_or(RebalanceInProgress).code()),
        }
    }

    fn refused(&self, _: i16, fault: &Fault) -> SyncGroupResponse {
        SyncGroupResponse::default().with_error_code(fault.code())
    }
}

impl Served for HeartbeatRequest {
    async fn answer(self, cx: &Context) -> HeartbeatResponse {
        let outcome = async {
            let name = reach(cx, &self.group_id, Act::JoinGroup).await?;
            let (who, generation) = (identity(&self.member_id, self.group_instance_id.as_ref())?, self.generation_id);
            let beat = move |group: &mut Group, now_ms| group.members.heartbeat(&who, generation, now_ms);
            cx.local.groups.call(name, Kind::Heartbeat, 0, beat).await
        };
        HeartbeatResponse::default().with_error_code(code(&outcome.await))
    }

    fn refused(&self, _: i16, fault: &Fault) -> HeartbeatResponse {
        HeartbeatResponse::default().with_error_code(fault.code())
    }
}

impl Served for LeaveGroupRequest {
    async fn answer(self, cx: &Context) -> LeaveGroupResponse {
        let outcome = async {
            let name = reach(cx, &self.group_id, Act::JoinGroup).await?;
            if self.members.len() > MAX_MEMBERS {
                return Err(InvalidRequest);
            }
            let leaving: Vec<_> = match cx.version {
                BATCHED_SINCE.. => {
                    self.members.iter().map(|it| identity(&it.member_id, it.group_instance_id.as_ref())).collect()
                }
                _ => vec![identity(&self.member_id, None)],
            };
            let bytes = leaving.len() * 2 * MAX_NAME_BYTES;
            let leave = |group: &mut Group, now_ms| {
                Ok(leaving.into_iter().map(|who| group.members.leave(&who?, now_ms)).collect::<Vec<_>>())
            };
            cx.local.groups.call(name, Kind::Other, bytes, leave).await
        };
        let response = LeaveGroupResponse::default();
        match outcome.await {
            Err(error) => response.with_error_code(error.code()),
            Ok(outcomes) if cx.version < BATCHED_SINCE => response.with_error_code(outcomes.first().map_or(0, code)),
            Ok(outcomes) => {
                let members = self.members.into_iter().zip(outcomes).map(|(asked, outcome)| {
                    let member = MemberResponse::default().with_member_id(asked.member_id);
                    member.with_group_instance_id(asked.group_instance_id).with_error_code(code(&outcome))
                });
                response.with_members(members.collect())
            }
        }
    }

    fn refused(&self, _: i16, fault: &Fault) -> LeaveGroupResponse {
        LeaveGroupResponse::default().with_error_code(fault.code())
    }
}
