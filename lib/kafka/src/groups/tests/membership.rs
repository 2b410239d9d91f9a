//! Stories of the classic protocol.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};
use proptest::prelude::*;
use prost::Message;

use super::{REBALANCE_MS, ROOM, SESSION_MS, again, newcomer, protocols, subscription, who};
use crate::groups::consumer;
use crate::groups::limits::*;
use crate::groups::membership::{Answer, Identity, Join, Joined, Membership, Sync};
use crate::groups::record::{GroupRecord, Phase};

/// Each member waits under its own id.
struct Story {
    group: Membership<String>,
    now_ms: u64,
    stored: GroupRecord,
    answers: BTreeMap<String, Answer>,
}

impl Story {
    fn new() -> Self {
        let (stored, answers) = Default::default();
        Self { group: Membership::restore(GroupRecord::default(), 0), now_ms: 0, stored, answers }
    }

    /// Generation 1. The first id in order leads, and each member is assigned its own id.
    fn stable(joins: impl IntoIterator<Item = Join>) -> Self {
        let mut story = Self::new();
        joins.into_iter().for_each(|join| story.join(join));
        story.pass(FIRST_REBALANCE_DELAY_MS);
        let ids: Vec<String> = std::mem::take(&mut story.answers).into_keys().collect();
        story.sync(&ids[0], ids.iter().map(|id| (id.clone(), id.clone().into())).collect());
        assert_eq!((story.stored.phase(), story.stored.generation), (Phase::Stable, 1));
        story.answers.clear();
        story
    }

    fn settle(&mut self) {
        self.stored = self.group.take_record(self.now_ms).unwrap_or(self.stored.clone());
        self.answers.extend(self.group.take_answers());
    }

    fn join(&mut self, join: Join) {
        self.group.join(join.member.id.clone(), join, ROOM, self.now_ms);
        self.settle();
    }

    fn sync(&mut self, id: &str, assignments: BTreeMap<String, Bytes>) {
        let sync = Sync { who: who(id), generation: self.stored.generation, assignments, ..Sync::default() };
        self.group.sync(id.into(), sync, ROOM, self.now_ms);
        self.settle();
    }

    fn pass(&mut self, ms: u64) {
        self.now_ms += ms;
        if self.group.next_tick_ms(self.now_ms - ms).is_some_and(|due_ms| due_ms <= self.now_ms) {
            self.group.tick(self.now_ms);
        }
        self.settle();
    }

    /// Passes the time while these members send heartbeats.
    fn pass_beating(&mut self, ms: u64, ids: &[&str]) {
        for _ in 0..ms / 1_000 {
            ids.iter().for_each(|id| _ = self.beat(id));
            self.pass(1_000);
        }
    }

    fn fail_over(&mut self) {
        self.group = Membership::restore(self.stored.clone(), self.now_ms);
    }

    fn beat(&mut self, id: &str) -> Result<(), ResponseError> {
        self.group.heartbeat(&who(id), self.stored.generation, self.now_ms)
    }

    fn commit(&mut self, id: &str, generation: i32) -> Result<(), ResponseError> {
        self.group.admit_commit(&who(id), generation, self.now_ms)
    }

    fn joined(&mut self, id: &str) -> Joined {
        match self.answers.remove(id) {
            Some(Answer::Joined(joined)) => joined,
            other => panic!("{id} was told {other:?}"),
        }
    }

    fn assignment(&mut self, id: &str) -> Bytes {
        match self.answers.remove(id) {
            Some(Answer::Assigned(assigned)) => assigned.assignment,
            other => panic!("{id} was told {other:?}"),
        }
    }

    fn refusal(&mut self, join: Join) -> Option<ResponseError> {
        let id = join.member.id.clone();
        self.join(join);
        self.answers.remove(&id).and_then(|answer| if let Answer::Refused(error) = answer { Some(error) } else { None })
    }

    fn members(&self) -> Vec<&str> {
        self.stored.members.iter().map(|member| member.id.as_str()).collect()
    }
}

fn of_instance(instance: &str, mut join: Join) -> Join {
    join.member.instance = Some(instance.into());
    join
}

fn offering(names: &[&str], metadata: Bytes, mut join: Join) -> Join {
    join.member.protocols = protocols(names, &metadata);
    join
}

#[test]
fn members_that_start_together_share_the_first_generation() {
    let mut story = Story::new();
    story.join(newcomer("a"));
    story.pass(FIRST_REBALANCE_DELAY_MS - 1);
    story.join(newcomer("b"));
    assert!(story.answers.is_empty());
    story.pass(1);
    let (a, b) = (story.joined("a"), story.joined("b"));
    assert_eq!((a.generation, a.peers.len(), b.generation, b.peers.len(), &*b.leader), (1, 2, 1, 0, "a"));

    story.sync("b", [("b".into(), "not the leader's".into())].into());
    assert!(story.answers.is_empty());
    assert_eq!(story.commit("b", 1), Err(RebalanceInProgress));
    story.sync("a", [("b".into(), "all".into())].into());
    assert_eq!((story.assignment("a"), story.assignment("b")), ("".into(), "all".into()));
}

#[test]
fn an_invited_member_that_never_returns_disturbs_nobody() {
    let mut story = Story::stable([newcomer("a")]);
    story.join(Join { takes_invitation: true, ..newcomer("b") });
    assert_eq!(story.answers.remove("b"), Some(Answer::Invited("b".into())));
    story.pass_beating(SESSION_MS, &["a"]);
    assert_eq!(story.beat("a"), Ok(()));
    assert_eq!(story.refusal(again("b")), Some(UnknownMemberId));
}

#[test]
fn a_member_commits_until_its_generation_ends_and_a_stranger_only_without_members() {
    let mut story = Story::stable([newcomer("a")]);
    assert_eq!(story.commit("", -1), Err(UnknownMemberId));
    story.join(newcomer("b"));
    assert_eq!((story.beat("a"), story.commit("a", 1)), (Err(RebalanceInProgress), Ok(())));
    story.join(again("a"));
    assert_eq!(story.commit("a", 1), Err(IllegalGeneration));
    for id in ["a", "b"] {
        story.group.leave(&who(id), story.now_ms).unwrap();
    }
    assert_eq!((story.commit("a", 2), story.commit("", -1)), (Err(UnknownMemberId), Ok(())));
}

#[test]
fn a_silent_member_is_removed_when_its_session_ends() {
    let mut story = Story::stable([newcomer("a"), newcomer("b")]);
    story.pass_beating(SESSION_MS - 1_000, &["b"]);
    assert_eq!(story.beat("b"), Ok(()));
    story.pass(1_000);
    assert_eq!((story.beat("a"), story.beat("b")), (Err(UnknownMemberId), Err(RebalanceInProgress)));
    story.join(again("b"));
    assert_eq!(story.joined("b").leader, "b");
}

#[test]
fn a_member_that_beats_but_does_not_join_is_left_behind_unless_it_is_static() {
    let mut story = Story::stable([of_instance("one", newcomer("a")), newcomer("b")]);
    story.join(newcomer("c"));
    story.pass_beating(REBALANCE_MS - 1_000, &["a", "b"]);
    assert!(story.answers.is_empty(), "a waiting member's session does not run");
    story.pass(1_000);
    assert_eq!(story.joined("c").leader, "c");
    assert_eq!(story.members(), ["a", "c"]);
}

#[test]
fn a_leader_that_never_assigns_is_replaced() {
    let mut story = Story::stable([newcomer("a")]);
    story.join(newcomer("b"));
    story.join(again("a"));
    story.sync("b", BTreeMap::new());
    story.pass_beating(REBALANCE_MS, &["a"]);
    assert_eq!(story.answers.remove("b"), Some(Answer::Refused(RebalanceInProgress)));
    assert_eq!(story.members(), ["b"]);
}

#[test]
fn a_follower_starts_a_rebalance_only_with_news_as_a_cooperative_one_has() {
    let mut story = Story::stable([newcomer("a"), newcomer("b")]);
    story.join(again("b"));
    assert_eq!((story.joined("b").generation, story.beat("a")), (1, Ok(())));
    let revoked = subscription(&["t"], &[7]);
    story.join(offering(&["range"], revoked.clone(), again("b")));
    story.join(again("a"));
    let leader = story.joined("a");
    assert_eq!((leader.generation, &leader.peers[1].metadata), (2, &revoked));
}

#[test]
fn a_static_member_restarts_without_a_rebalance_and_its_former_self_stays_fenced() {
    let mut story = Story::stable([of_instance("one", newcomer("a")), newcomer("b")]);
    story.join(of_instance("one", offering(&["range"], subscription(&["t"], &[9]), newcomer("c"))));
    let joined = story.joined("c");
    assert_eq!((joined.generation, &*joined.leader, joined.skip_assignment), (1, "c", true));
    story.fail_over();
    story.sync("c", BTreeMap::new());
    assert_eq!((story.assignment("c"), story.beat("b")), ("a".into(), Ok(())));
    let former = Identity { id: "a".into(), instance: Some("one".into()) };
    assert_eq!(story.group.admit_commit(&former, 1, story.now_ms), Err(FencedInstanceId));

    story.join(Join { can_skip_assignment: false, ..of_instance("one", newcomer("d")) });
    assert_eq!(story.joined("d").leader, "c");
    story.join(of_instance("one", offering(&["range"], subscription(&["u"], &[]), newcomer("e"))));
    assert_eq!(story.beat("b"), Err(RebalanceInProgress), "it reads other topics now");

    story.group.leave(&Identity { id: String::new(), ..former }, story.now_ms).unwrap();
    story.join(again("b"));
    assert_eq!(story.members(), ["b"]);
}

#[test]
fn the_protocol_is_one_that_all_have_and_most_prefer() {
    let member = |id, names: &[&str]| offering(names, Bytes::new(), newcomer(id));
    let joins = [member("a", &["x", "y", "z"]), member("b", &["x", "z", "y"]), member("c", &["z", "y"])];
    let mut story = Story::stable(joins);
    assert_eq!(story.stored.protocol, "z");
    assert_eq!(story.refusal(member("d", &["x"])), Some(InconsistentGroupProtocol));
    assert_eq!(story.refusal(member("d", &[])), Some(InconsistentGroupProtocol));
    let connector = Join { protocol_type: "connect".into(), ..member("d", &["z"]) };
    assert_eq!((story.refusal(connector), story.beat("a")), (Some(InconsistentGroupProtocol), Ok(())));
}

#[test]
fn a_full_group_refuses_more_and_its_record_fits_the_metastore() {
    let invited = |id: usize| Join { takes_invitation: true, ..newcomer(&id.to_string()) };
    let mut story = Story::new();
    assert!((0..MAX_MEMBERS).all(|id| story.refusal(invited(id)).is_none()));
    assert_eq!(story.refusal(newcomer("more")), Some(GroupMaxSizeReached));
    assert_eq!(story.refusal(again("0")), None);

    let heavy = |id, bytes| offering(&["range"], vec![0; bytes].into(), newcomer(id));
    let mut story = Story::stable([heavy("a", MAX_MEMBERS_BYTES - 1_000)]);
    assert_eq!((story.refusal(heavy("b", 1_000)), story.beat("a")), (Some(GroupMaxSizeReached), Ok(())));
    story.group.join("b".into(), newcomer("b"), 0, story.now_ms);
    assert_eq!(story.group.take_answers(), [("b".into(), Answer::Refused(GroupMaxSizeReached))]);
    for (bytes, phase) in [(MAX_ASSIGNMENTS_BYTES + 1, Phase::Joining), (MAX_ASSIGNMENTS_BYTES, Phase::Stable)] {
        story.join(Join { is_newcomer: false, ..heavy("a", MAX_MEMBERS_BYTES - 1_000) });
        story.sync("a", [("a".into(), vec![0; bytes].into())].into());
        assert_eq!(story.stored.phase(), phase);
    }
    assert!(story.stored.encoded_len() < geminga_meta::MAX_VALUE_BYTES);
    assert!(story.stored.encoded_len() + MAX_COMMIT_BYTES + BATCH_BYTES + (256 << 10) < geminga_meta::MAX_TXN_BYTES);
}

#[test]
fn a_record_loses_its_members_only_when_nobody_has_renewed_it() {
    let mut story = Story::stable([newcomer("a")]);
    story.pass_beating(3 * ACTIVITY_GRAIN_MS, &["a"]);
    assert_eq!(story.stored.clone().seen_at(story.now_ms), story.stored);
    let later = story.stored.seen_at(story.now_ms + 3 * ACTIVITY_GRAIN_MS);
    assert_eq!((later.phase(), later.members.len(), later.generation), (Phase::Empty, 0, 1));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_subscription_is_read_whole_or_not_at_all(topics in prop::collection::btree_set("[a-z]{1,9}", 0..5), cut: u8) {
        let topics: Vec<&str> = topics.iter().map(String::as_str).collect();
        let bytes = subscription(&topics, &[]);
        prop_assert_eq!(consumer::subscribed(&bytes), Some(topics.into_iter().collect()));
        prop_assert_eq!(consumer::subscribed(&bytes[..usize::from(cut) % bytes.len()]), None);
    }
}

#[test]
fn an_assignment_that_claims_more_than_it_has_is_not_read() {
    assert_eq!(consumer::assigned(b"\0\0\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\x07"), Some(vec![("t".into(), vec![7])]));
    assert_eq!(consumer::assigned(b"\0\0\0\0\0\x01\0\x01t\x7f\xff\xff\xff\0\0\0\x07"), None);
}
