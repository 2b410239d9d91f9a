//! Consumers that crash, stall and miss answers, under coordinators that die. `SEED` replays one run.
//!
//! No consumer may commit a partition that has since been given to another, and a group left in peace must settle.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError::{self, *};
use prost::Message;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::{REBALANCE_MS, ROOM, SESSION_MS, newcomer, protocols, subscription};
use crate::groups::membership::{Answer, Identity, Join, Joined, Membership, Sync};
use crate::groups::record::{GroupRecord, Phase};

const PARTITIONS: u8 = 7;
const CONSUMERS: usize = 5;

#[derive(Clone, Default)]
struct Consumer {
    who: Identity,
    generation: i32,
    owned: Vec<u8>,
    is_assigned: bool,
    /// It has joined, and must sync.
    joined: Option<Joined>,
    ticket: Option<u32>,
}

struct World {
    random: StdRng,
    is_cooperative: bool,
    now_ms: u64,
    group: Membership<u32>,
    stored: GroupRecord,
    consumers: Vec<Consumer>,
    /// Former selves, which wake to commit.
    zombies: Vec<Consumer>,
    tickets: u32,
    unanswered: BTreeSet<u32>,
    /// Who was last given each partition.
    holders: BTreeMap<u8, String>,
    commits: u32,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let mut consumers = vec![Consumer::default(); CONSUMERS];
        for (index, consumer) in consumers.iter_mut().enumerate() {
            consumer.who.instance = random.random_bool(0.4).then(|| format!("instance-{index}"));
        }
        let (group, is_cooperative) = (Membership::restore(GroupRecord::default(), 0), random.random());
        let (now_ms, stored, zombies, tickets, unanswered, holders, commits) = Default::default();
        Self {
            random,
            is_cooperative,
            now_ms,
            group,
            stored,
            consumers,
            zombies,
            tickets,
            unanswered,
            holders,
            commits,
        }
    }

    fn ticket(&mut self, index: usize) -> u32 {
        self.tickets += 1;
        self.unanswered.insert(self.tickets);
        self.consumers[index].ticket = Some(self.tickets);
        self.tickets
    }

    /// A consumer does what a client would do next.
    fn step(&mut self, index: usize) {
        let Consumer { who, generation, owned, is_assigned, joined, ticket } = self.consumers[index].clone();
        if ticket.is_some() {
            return;
        } else if let Some(joined) = joined {
            let assignments =
                self.assign(&joined).into_iter().map(|(id, partitions)| (id, partitions.into())).collect();
            let ticket = self.ticket(index);
            self.group.sync(ticket, Sync { who, generation, assignments, ..Sync::default() }, ROOM, self.now_ms);
        } else if is_assigned {
            let outcome = self.group.heartbeat(&who, generation, self.now_ms);
            self.commit(&self.consumers[index].clone());
            outcome.unwrap_or_else(|error| self.refused(index, error));
        } else {
            let ticket = self.ticket(index);
            let (is_newcomer, takes_invitation) = (who.id.is_empty(), self.random.random());
            let base = newcomer(&if is_newcomer { format!("m{ticket}") } else { who.id });
            let mut join = Join { is_newcomer, takes_invitation, can_skip_assignment: self.random.random(), ..base };
            join.member.instance = who.instance;
            join.member.protocols =
                protocols(&["any"], &subscription(&[], if self.is_cooperative { &owned } else { &[] }));
            self.group.join(ticket, join, ROOM, self.now_ms);
        }
        self.deliver();
    }

    /// Round robin. A partition that another member says it owns goes to nobody until that one has let go.
    fn assign(&self, joined: &Joined) -> BTreeMap<String, Vec<u8>> {
        let (mut assignments, head) = (BTreeMap::<_, Vec<_>>::new(), subscription(&[], &[]).len());
        for (partition, peer) in (0..PARTITIONS).zip(joined.peers.iter().cycle()) {
            if !joined.peers.iter().any(|other| other != peer && other.metadata[head..].contains(&partition)) {
                assignments.entry(peer.who.id.clone()).or_default().push(partition);
            }
        }
        assignments
    }

    fn commit(&mut self, consumer: &Consumer) {
        if consumer.is_assigned && self.group.admit_commit(&consumer.who, consumer.generation, self.now_ms).is_ok() {
            self.commits += 1;
            for partition in &consumer.owned {
                assert_eq!(self.holders[partition], consumer.who.id, "a former owner has committed {partition}");
            }
        }
    }

    fn refused(&mut self, index: usize, error: ResponseError) {
        let consumer = &mut self.consumers[index];
        (consumer.is_assigned, consumer.joined, consumer.ticket) = (false, None, None);
        match error {
            UnknownMemberId | FencedInstanceId => (consumer.who.id, consumer.owned) = Default::default(),
            IllegalGeneration => consumer.owned.clear(),
            RebalanceInProgress | NotCoordinator => {}
            other => panic!("a consumer was told {other:?}"),
        }
    }

    fn deliver(&mut self) {
        if let Some(record) = self.group.take_record(self.now_ms) {
            assert!(record.generation >= self.stored.generation);
            assert_eq!(record.phase() == Phase::Empty, record.members.is_empty());
            let instances: Vec<_> = record.members.iter().filter_map(|member| member.instance.as_ref()).collect();
            assert_eq!(instances.iter().collect::<BTreeSet<_>>().len(), instances.len());
            self.stored = GroupRecord::decode(&*record.encode_to_vec()).unwrap();
        }
        for (ticket, answer) in self.group.take_answers() {
            assert!(self.unanswered.remove(&ticket), "a request was answered twice");
            let Some(index) = self.consumers.iter().position(|it| it.ticket == Some(ticket)) else { continue };
            let consumer = &mut self.consumers[index];
            (consumer.ticket, consumer.joined) = (None, None);
            match answer {
                Answer::Refused(error) => self.refused(index, error),
                Answer::Invited(id) => consumer.who.id = id,
                Answer::Joined(joined) => {
                    assert_eq!(joined.generation, self.stored.generation, "a generation was told before it was stored");
                    (consumer.who.id, consumer.generation) = (joined.id.clone(), joined.generation);
                    consumer.joined = Some(joined);
                }
                Answer::Assigned(assigned) => {
                    let before = std::mem::replace(&mut consumer.owned, assigned.assignment.to_vec());
                    self.holders.extend(consumer.owned.iter().map(|&partition| (partition, consumer.who.id.clone())));
                    consumer.is_assigned = !self.is_cooperative || before.iter().all(|it| consumer.owned.contains(it));
                    self.zombies.push(consumer.clone());
                }
            }
        }
    }

    fn pass(&mut self, ms: u64) {
        let until_ms = self.now_ms + ms;
        while let Some(due_ms) = self.group.next_tick_ms(self.now_ms).filter(|&due_ms| due_ms <= until_ms) {
            self.now_ms = self.now_ms.max(due_ms);
            self.group.tick(self.now_ms);
            self.deliver();
            assert!(self.group.next_tick_ms(self.now_ms).is_none_or(|due_ms| due_ms > self.now_ms), "it would spin");
        }
        self.now_ms = until_ms;
    }

    fn restart(&mut self, index: usize) {
        let instance = self.consumers[index].who.instance.take();
        self.consumers[index] = Consumer { who: Identity { id: String::new(), instance }, ..Consumer::default() };
    }

    fn disturb(&mut self) {
        let index = self.random.random_range(0..CONSUMERS);
        match self.random.random_range(0..100) {
            0 => self.restart(index),
            1 => {
                _ = self.group.leave(&self.consumers[index].who, self.now_ms);
                self.restart(index);
            }
            2 => self.refused(index, NotCoordinator),
            3 | 4 => {
                self.group = Membership::restore(self.stored.clone(), self.now_ms);
                self.unanswered.clear();
                for index in 0..CONSUMERS {
                    if self.consumers[index].ticket.is_some() {
                        self.refused(index, NotCoordinator);
                    }
                }
            }
            5 => self.pass(SESSION_MS - 500),
            6..20 => self.pass(400),
            20..30 => {
                for zombie in self.zombies.iter().rev().take(3 * CONSUMERS).cloned().collect::<Vec<_>>() {
                    self.commit(&zombie);
                }
            }
            _ => self.step(index),
        }
        self.deliver();
    }
}

fn run(seed: u64) -> u32 {
    println!("SEED={seed}");
    let mut world = World::new(seed);
    (0..600).for_each(|_| world.disturb());
    let commits = world.commits;
    for _ in 0..2 * REBALANCE_MS / 1_000 {
        (0..CONSUMERS).for_each(|index| world.step(index));
        world.pass(1_000);
    }
    assert_eq!((world.stored.phase(), world.stored.members.len()), (Phase::Stable, CONSUMERS));
    assert!(world.unanswered.is_empty() && world.consumers.iter().all(|consumer| consumer.is_assigned));
    let mut owned: Vec<u8> = world.consumers.iter().flat_map(|consumer| consumer.owned.clone()).collect();
    owned.sort_unstable();
    // A restart can take a cooperative member before it asks for what it has let go to be assigned.
    let all: Vec<u8> = (0..PARTITIONS).filter(|it| !world.is_cooperative || owned.contains(it)).collect();
    assert_eq!(owned, all);

    world.pass(SESSION_MS);
    assert_eq!(world.stored.phase(), Phase::Empty);
    commits
}

#[test]
fn no_former_owner_commits_and_the_group_settles() {
    let seeds = std::env::var("SEED").map_or(0..200, |seed| seed.parse().map(|seed| seed..seed + 1).unwrap());
    assert!(seeds.map(run).sum::<u32>() > 0, "the faults let nobody commit");
}
