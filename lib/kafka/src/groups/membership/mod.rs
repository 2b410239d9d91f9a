//! Who is in a group: Kafka's classic protocol, with no socket or clock of its own.
//!
//! Requests and the time go in, and answers come out, each with the `W` that waits for it. If [`Membership::take_record`]
//! gives a record, it must be stored before any answer is sent. Another coordinator can then go on from it.

mod joining;
mod messages;

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use kafka_protocol::ResponseError;

pub use self::messages::{Answer, Assigned, Identity, Join, Joined, Peer, Sync};
use super::consumer;
use super::limits::{ACTIVITY_GRAIN_MS, MAX_ASSIGNMENTS_BYTES};
use super::record::{GroupRecord, MemberRecord, Phase};

const INVITATION_BYTES: usize = 256;

pub struct Membership<W> {
    phase: Phase,
    generation: i32,
    protocol_type: String,
    protocol: String,
    leader: String,
    members: BTreeMap<String, Member<W>>,
    /// Ids that were handed out and have not joined yet, and when each lapses.
    invited: BTreeMap<String, u64>,
    /// While joining: the generation does not form before this.
    not_before_ms: u64,
    /// While joining or syncing: those that have not done so by then are left behind.
    deadline_ms: u64,
    active_ms: u64,
    is_unsaved: bool,
    answers: Vec<(W, Answer)>,
}

struct Member<W> {
    record: MemberRecord,
    heard_ms: u64,
    /// Its join while the group is joining, and its sync while it is syncing. Its session does not run meanwhile.
    waiting: Option<W>,
}

impl<W> Member<W> {
    fn expiry_ms(&self) -> Option<u64> {
        self.waiting.is_none().then_some(self.heard_ms + self.record.session_timeout_ms)
    }
}

impl<W> Membership<W> {
    /// Every timeout starts afresh, so the time without a coordinator counts against no member.
    pub fn restore(record: GroupRecord, now_ms: u64) -> Self {
        let phase = record.phase();
        let member = |record: MemberRecord| (record.id.clone(), Member { record, heard_ms: now_ms, waiting: None });
        let mut group = Self {
            phase,
            generation: record.generation,
            protocol_type: record.protocol_type,
            protocol: record.protocol,
            leader: record.leader,
            members: record.members.into_iter().map(member).collect(),
            invited: BTreeMap::new(),
            not_before_ms: 0,
            deadline_ms: 0,
            active_ms: record.active_ms,
            is_unsaved: false,
            answers: Vec::new(),
        };
        group.deadline_ms = now_ms + group.rebalance_timeout_ms();
        group
    }

    pub fn record(&self) -> GroupRecord {
        GroupRecord {
            phase: self.phase.into(),
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            members: self.records().cloned().collect(),
            active_ms: self.active_ms,
        }
    }

    /// The record, if it has changed in a way that another coordinator must know of.
    pub fn take_record(&mut self, now_ms: u64) -> Option<GroupRecord> {
        std::mem::take(&mut self.is_unsaved).then(|| {
            self.active_ms = now_ms;
            self.record()
        })
    }

    pub fn take_answers(&mut self) -> Vec<(W, Answer)> {
        std::mem::take(&mut self.answers)
    }

    pub fn is_empty(&self) -> bool {
        self.phase == Phase::Empty
    }

    /// `None` while it has or expects a member, or has news to store.
    pub fn idle_since_ms(&self) -> Option<u64> {
        (self.is_empty() && self.invited.is_empty() && !self.is_unsaved).then_some(self.active_ms)
    }

    pub fn has_waiters(&self) -> bool {
        self.members.values().any(|member| member.waiting.is_some())
    }

    pub fn bytes(&self) -> usize {
        let members: usize = self.records().map(|member| member.bytes() + member.assignment.len()).sum();
        members + self.invited.len() * INVITATION_BYTES
    }

    /// The topics that members read. `None` if they are no consumers, or do not say.
    pub fn subscribed(&self) -> Option<BTreeSet<&str>> {
        let mut topics = BTreeSet::new();
        for protocol in self.records().flat_map(|member| &member.protocols) {
            topics.extend(consumer::subscribed(&protocol.metadata)?);
        }
        (self.is_empty() || self.protocol_type == consumer::PROTOCOL_TYPE).then_some(topics)
    }

    /// `room_bytes` is how much more the group may hold.
    pub fn sync(&mut self, waiter: W, sync: Sync, room_bytes: usize, now_ms: u64) {
        let differs = |asked: &Option<String>, ours: &String| asked.as_ref().is_some_and(|asked| asked != ours);
        let refusal = match self.hear(&sync.who, sync.generation, now_ms) {
            Err(error) => Some(error),
            Ok(()) if self.phase == Phase::Joining => Some(ResponseError::RebalanceInProgress),
            Ok(()) => (differs(&sync.protocol_type, &self.protocol_type) || differs(&sync.protocol, &self.protocol))
                .then_some(ResponseError::InconsistentGroupProtocol),
        };
        if let Some(error) = refusal {
            return self.refuse(waiter, error);
        }
        let id = sync.who.id;
        if self.phase == Phase::Stable {
            return self.answers.push((waiter, self.assigned(&id)));
        }
        if id != self.leader {
            return self.park(&id, waiter);
        }
        let bytes: usize = sync.assignments.values().map(Bytes::len).sum();
        if bytes > MAX_ASSIGNMENTS_BYTES.min(room_bytes) {
            self.refuse(waiter, ResponseError::GroupMaxSizeReached);
            return self.rebalance(now_ms);
        }
        self.park(&id, waiter);
        for (id, member) in &mut self.members {
            member.record.assignment = sync.assignments.get(id).cloned().unwrap_or_default();
        }
        self.enter(Phase::Stable);
        self.answer_all(now_ms, Self::assigned);
    }

    pub fn heartbeat(&mut self, who: &Identity, generation: i32, now_ms: u64) -> Result<(), ResponseError> {
        self.hear(who, generation, now_ms)?;
        if self.phase == Phase::Joining { Err(ResponseError::RebalanceInProgress) } else { Ok(()) }
    }

    /// An administrator names a static member by its instance alone.
    pub fn leave(&mut self, who: &Identity, now_ms: u64) -> Result<(), ResponseError> {
        if self.invited.remove(&who.id).is_some() {
            return Ok(());
        }
        let id = match &who.instance {
            Some(instance) if who.id.is_empty() => self.holder(instance).ok_or(ResponseError::UnknownMemberId)?,
            _ => self.identify(who).map(|()| who.id.clone())?,
        };
        self.remove(&id, ResponseError::UnknownMemberId);
        self.rebalance(now_ms);
        Ok(())
    }

    /// Members may commit until their generation ends, and others only while there is no member.
    pub fn admit_commit(&mut self, who: &Identity, generation: i32, now_ms: u64) -> Result<(), ResponseError> {
        if generation < 0 && self.is_empty() {
            self.note_activity(now_ms);
            return Ok(());
        }
        self.hear(who, generation, now_ms)?;
        if self.phase == Phase::Syncing { Err(ResponseError::RebalanceInProgress) } else { Ok(()) }
    }

    /// When [`Membership::tick`] may next have something to do.
    pub fn next_tick_ms(&self, now_ms: u64) -> Option<u64> {
        let sessions = self.members.values().filter_map(Member::expiry_ms);
        let deadline = matches!(self.phase, Phase::Joining | Phase::Syncing).then_some(self.deadline_ms);
        let delay = (self.phase == Phase::Joining && self.not_before_ms > now_ms).then_some(self.not_before_ms);
        sessions.chain(self.invited.values().copied()).chain(deadline).chain(delay).min()
    }

    pub fn tick(&mut self, now_ms: u64) {
        self.invited.retain(|_, lapses_ms| *lapses_ms > now_ms);
        let (phase, is_overdue, before) = (self.phase, now_ms >= self.deadline_ms, self.members.len());
        self.members.retain(|_, member| {
            // A static member that misses a rebalance keeps its place for as long as its session lasts.
            let holds_up = phase == Phase::Syncing || (phase == Phase::Joining && member.record.instance.is_none());
            member.expiry_ms().is_none_or(|expiry_ms| expiry_ms > now_ms && !(is_overdue && holds_up))
        });
        if self.members.len() < before || phase == Phase::Joining {
            self.rebalance(now_ms);
        }
    }

    fn records(&self) -> impl Iterator<Item = &MemberRecord> {
        self.members.values().map(|member| &member.record)
    }

    fn rebalance_timeout_ms(&self) -> u64 {
        self.records().map(|member| member.rebalance_timeout_ms).max().unwrap_or(0)
    }

    /// The id under which a static member is known now.
    fn holder(&self, instance: &str) -> Option<String> {
        self.records().find(|member| member.instance.as_deref() == Some(instance)).map(|member| member.id.clone())
    }

    fn identify(&self, who: &Identity) -> Result<(), ResponseError> {
        match (self.members.get(&who.id), &who.instance) {
            (Some(member), instance) if instance.is_none() || *instance == member.record.instance => Ok(()),
            (_, Some(instance)) if self.holder(instance).is_some() => Err(ResponseError::FencedInstanceId),
            _ => Err(ResponseError::UnknownMemberId),
        }
    }

    /// Renews the session of a member of this generation.
    fn hear(&mut self, who: &Identity, generation: i32, now_ms: u64) -> Result<(), ResponseError> {
        self.identify(who)?;
        let member = self.members.get_mut(&who.id).filter(|_| generation == self.generation);
        member.ok_or(ResponseError::IllegalGeneration)?.heard_ms = now_ms;
        self.note_activity(now_ms);
        Ok(())
    }

    fn note_activity(&mut self, now_ms: u64) {
        self.is_unsaved |= now_ms >= self.active_ms + ACTIVITY_GRAIN_MS;
    }

    fn enter(&mut self, phase: Phase) {
        (self.phase, self.is_unsaved) = (phase, true);
    }

    fn refuse(&mut self, waiter: W, error: ResponseError) {
        self.answers.push((waiter, Answer::Refused(error)));
    }

    /// A request that it sent before has been given up, or it would not send another.
    fn park(&mut self, id: &str, waiter: W) {
        if let Some(earlier) = self.members.get_mut(id).and_then(|member| member.waiting.replace(waiter)) {
            self.refuse(earlier, ResponseError::RebalanceInProgress);
        }
    }

    fn remove(&mut self, id: &str, why: ResponseError) -> Option<MemberRecord> {
        let member = self.members.remove(id)?;
        self.answers.extend(member.waiting.map(|waiter| (waiter, Answer::Refused(why))));
        Some(member.record)
    }

    fn answer_all(&mut self, now_ms: u64, answer: impl Fn(&Self, &str) -> Answer) {
        let mut waiters = Vec::new();
        for (id, member) in &mut self.members {
            if let Some(waiter) = member.waiting.take() {
                member.heard_ms = now_ms;
                waiters.push((id.clone(), waiter));
            }
        }
        for (id, waiter) in waiters {
            self.answers.push((waiter, answer(self, &id)));
        }
    }

    fn assigned(&self, id: &str) -> Answer {
        Answer::Assigned(Assigned {
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            assignment: self.members[id].record.assignment.clone(),
        })
    }
}
