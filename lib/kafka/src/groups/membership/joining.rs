//! How members join, and how a generation forms.

use bytes::Bytes;
use kafka_protocol::ResponseError;

use super::{Answer, INVITATION_BYTES, Identity, Join, Joined, Member, Membership, Peer};
use crate::groups::consumer;
use crate::groups::limits::{FIRST_REBALANCE_DELAY_MS, MAX_MEMBERS, MAX_MEMBERS_BYTES};
use crate::groups::record::{MemberRecord, Phase};

impl<W> Membership<W> {
    /// `room_bytes` is how much more the group may hold.
    pub fn join(&mut self, waiter: W, join: Join, room_bytes: usize, now_ms: u64) {
        let former_id = match self.admit(&join, room_bytes) {
            Ok(former_id) => former_id,
            Err(error) => return self.refuse(waiter, error),
        };
        let (mut record, id) = (join.member.clone(), join.member.id.clone());
        if join.is_newcomer && join.takes_invitation && record.instance.is_none() {
            self.invited.insert(id.clone(), now_ms + record.session_timeout_ms);
            return self.answers.push((waiter, Answer::Invited(id)));
        }
        self.invited.remove(&id);
        let why = if join.is_newcomer { ResponseError::FencedInstanceId } else { ResponseError::RebalanceInProgress };
        let former = former_id.and_then(|former_id| self.remove(&former_id, why));
        let is_undisturbed =
            join.protocol_type == self.protocol_type && former.as_ref().is_some_and(|it| self.can_go_on(it, &join));
        let former_leader = self.leader.clone();
        if let Some(former) = former {
            if former.id == self.leader {
                self.leader = id.clone();
            }
            (record.instance, record.assignment) = (former.instance.clone(), former.assignment.clone());
            // A static member's former id is fenced for good, and its timeouts hold for the next coordinator too.
            self.is_unsaved |= former.id != id || (is_undisturbed && former != record);
        }
        self.protocol_type = join.protocol_type;
        self.members.insert(id.clone(), Member { record, heard_ms: now_ms, waiting: None });

        if is_undisturbed {
            let mut joined = self.joined(&id);
            if join.is_newcomer && self.leader == id {
                // Assignments that it made now would reach nobody. An old client must not learn that it leads.
                joined = match join.can_skip_assignment {
                    true => Joined { skip_assignment: true, ..joined },
                    false => Joined { leader: former_leader, peers: Vec::new(), ..joined },
                };
            }
            return self.answers.push((waiter, Answer::Joined(joined)));
        }
        self.start_joining(now_ms);
        self.park(&id, waiter);
        self.rebalance(now_ms);
    }

    /// Says which member the join continues or replaces, if any.
    fn admit(&self, join: &Join, room_bytes: usize) -> Result<Option<String>, ResponseError> {
        let Join { member, .. } = join;
        let is_invited = member.instance.is_none() && self.invited.contains_key(&member.id);
        let former_id = if join.is_newcomer {
            member.instance.as_deref().and_then(|instance| self.holder(instance))
        } else if is_invited {
            None
        } else {
            self.identify(&Identity { id: member.id.clone(), instance: member.instance.clone() })?;
            Some(member.id.clone())
        };
        let others = || self.records().filter(|other| Some(&other.id) != former_id.as_ref());
        let is_shared = |name: &str| others().all(|other| other.metadata(name).is_some());
        let is_same_type = others().next().is_none() || join.protocol_type == self.protocol_type;
        if !is_same_type || !member.protocols.iter().any(|protocol| is_shared(&protocol.name)) {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        let held = former_id.as_ref().map_or(0, |id| self.members[id].record.bytes());
        let is_extra = former_id.is_none() && !is_invited;
        let wanted = if is_extra { member.bytes().max(INVITATION_BYTES) } else { member.bytes() };
        if (is_extra && self.members.len() + self.invited.len() >= MAX_MEMBERS)
            || others().map(MemberRecord::bytes).sum::<usize>() + member.bytes() > MAX_MEMBERS_BYTES
            || wanted.saturating_sub(held) > room_bytes
        {
            return Err(ResponseError::GroupMaxSizeReached);
        }
        Ok(former_id)
    }

    /// Whether the generation can stay as it is when `former` joins again.
    fn can_go_on(&self, former: &MemberRecord, join: &Join) -> bool {
        let latest = &join.member;
        if join.is_newcomer {
            // A static member has restarted. Its metadata differs, as it has forgotten what it owned.
            let names = |member: &MemberRecord| member.protocols.iter().map(|it| it.name.clone()).collect::<Vec<_>>();
            let [before, after] = [former, latest].map(|it| consumer::subscribed(it.metadata(&self.protocol)?));
            let is_same_reader = self.protocol_type != consumer::PROTOCOL_TYPE || before == after;
            return self.phase == Phase::Stable && names(former) == names(latest) && is_same_reader;
        }
        // It has missed an answer. But the leader of a stable group joins to have the partitions assigned again.
        let has_lost_answer = self.phase == Phase::Syncing || (self.phase == Phase::Stable && former.id != self.leader);
        has_lost_answer && former.protocols == latest.protocols
    }

    fn start_joining(&mut self, now_ms: u64) {
        if self.phase != Phase::Joining {
            self.answer_all(now_ms, |_, _| Answer::Refused(ResponseError::RebalanceInProgress));
            self.not_before_ms = if self.is_empty() { now_ms + FIRST_REBALANCE_DELAY_MS } else { 0 };
            self.deadline_ms = self.not_before_ms.max(now_ms + self.rebalance_timeout_ms());
            self.enter(Phase::Joining);
        }
    }

    /// Has the members join again, and forms the next generation if they have.
    pub(super) fn rebalance(&mut self, now_ms: u64) {
        self.start_joining(now_ms);
        if self.members.is_empty() {
            (self.protocol, self.leader) = Default::default();
            return self.next_generation(Phase::Empty);
        }
        let is_overdue = now_ms >= self.deadline_ms;
        let is_awaited =
            |member: &Member<W>| member.waiting.is_none() && !(is_overdue && member.record.instance.is_some());
        if now_ms < self.not_before_ms || self.members.values().any(is_awaited) {
            return;
        }
        self.deadline_ms = now_ms + self.rebalance_timeout_ms();
        let mut present = self.members.get(&self.leader).into_iter().chain(self.members.values());
        let Some(leader) = present.find(|member| member.waiting.is_some()) else { return };
        (self.protocol, self.leader) = (self.elect_protocol(&leader.record), leader.record.id.clone());
        for member in self.members.values_mut() {
            member.record.assignment = Bytes::new();
        }
        self.next_generation(Phase::Syncing);
        self.answer_all(now_ms, |group, id| Answer::Joined(group.joined(id)));
    }

    fn next_generation(&mut self, phase: Phase) {
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.enter(phase);
    }

    /// Of the protocols that all have, the one that most want most. The leader breaks a tie.
    fn elect_protocol(&self, leader: &MemberRecord) -> String {
        let names = leader.protocols.iter().map(|protocol| &protocol.name);
        let shared: Vec<_> = names.filter(|name| self.records().all(|it| it.metadata(name).is_some())).collect();
        let votes: Vec<_> = self
            .records()
            .filter_map(|member| member.protocols.iter().map(|it| &it.name).find(|name| shared.contains(name)))
            .collect();
        let winner = shared.iter().rev().max_by_key(|name| votes.iter().filter(|vote| vote == name).count());
        winner.map(|name| name.to_string()).unwrap_or_default()
    }

    fn joined(&self, id: &str) -> Joined {
        let peer = |member: &MemberRecord| Peer {
            who: Identity { id: member.id.clone(), instance: member.instance.clone() },
            metadata: member.metadata(&self.protocol).cloned().unwrap_or_default(),
        };
        Joined {
            id: id.to_owned(),
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            skip_assignment: false,
            peers: if id == self.leader { self.records().map(peer).collect() } else { Vec::new() },
        }
    }
}
