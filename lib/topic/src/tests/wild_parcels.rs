//! Parcels that no sound replicator would send: numbers at their edges, and damaged bytes.

use geminga_pulsar::join;
use prost::Message;
use rand::prelude::*;

use super::rig::*;
use crate::geo::era;
use crate::geo::wire::{Deletion, Progress, Stretch};
use crate::{Hello, Parcel, Replica, Replication, Retention};

const FAR_ORIGIN: u64 = (1 << 52) + 101;
/// The sequence id of every replica, which is above those of the topic's own messages.
const FOREIGN: u64 = 1_000_000;

struct Wild {
    random: StdRng,
    own_origin: u64,
}

impl Wild {
    fn number(&mut self) -> u64 {
        let edges = [0, 0, 0, 0, 0, 1 << 32, 1 << 52, 1 << 53, 1 << 62, 1 << 63, u64::MAX - 20, era::at(now_ms())];
        edges.choose(&mut self.random).unwrap() + self.random.random_range(0..=20)
    }

    fn origin(&mut self) -> u64 {
        *[FAR_ORIGIN, self.own_origin, self.number()].choose(&mut self.random).unwrap()
    }

    fn name(&mut self) -> String {
        ["followed", "followed", "local", "a", "b"].choose(&mut self.random).unwrap().to_string()
    }

    fn some<T, All: FromIterator<T>>(&mut self, mut make: impl FnMut(&mut Self) -> T) -> All {
        (0..self.random.random_range(0..3)).map(|_| make(self)).collect()
    }

    fn stretch(&mut self) -> Stretch {
        Stretch { origin: self.origin(), first: self.number(), count: self.number() }
    }

    fn progress(&mut self) -> Progress {
        Progress {
            name: self.name(),
            properties: self.some(|it| (it.name(), it.name())),
            is_replicated: self.random.random_bool(0.8),
            born: self.number(),
            moved: self.number(),
            active_ms: self.number(),
            start: self.some(|it| (it.origin(), it.number())),
            acked: self.some(Self::stretch),
        }
    }

    fn parcel(&mut self) -> Vec<u8> {
        let payload = join(&MessageMetadata { sequence_id: FOREIGN, ..Default::default() }, b"far");
        let deletion = |it: &mut Self| Deletion { era: it.number(), acked: Some(it.stretch()), moved: it.number() };
        let parcel = Parcel {
            replicas: self.some(|it| Replica { ordinal: it.number(), payload: payload.clone() }),
            deleted: self.some(|it| (it.name(), deletion(it))),
            progress: self.some(Self::progress),
            era: self.number(),
            wants_save: self.random.random(),
            clock_ms: self.number(),
            generation: self.number(),
        };
        let mut bytes = parcel.encode_to_vec();
        if let Some(byte) = bytes.choose_mut(&mut self.random).filter(|_| self.random.random_bool(0.2)) {
            *byte = self.random.random();
        }
        bytes
    }
}

fn west() -> Hello {
    Hello { origin: FAR_ORIGIN, region: "west".into(), cluster_number: 101, ..Hello::default() }
}

/// Whether the topic takes the parcel. If not, it must say why.
async fn is_taken(rig: &Rig, parcel: &[u8]) -> bool {
    let mut far = rig.ask_producer("replicator", |it| it.metadata = vec![west().to_metadata()]).await;
    assert!(matches!(far.next().await, Some(Command::ProducerSuccess(_))));
    far.send_raw(&join(&MessageMetadata::default(), parcel)).await;
    let answer = far.next().await;
    far.close().await;
    match answer {
        Some(Command::SendReceipt(_)) => true,
        Some(Command::SendError(error)) if !error.message.is_empty() => false,
        other => panic!("the answer to a parcel was {other:?}"),
    }
}

/// Has the topic tell a region that knows nothing all that it has.
async fn tell_west(rig: &Rig) {
    let link = rig.topic.link("west").await.unwrap();
    link.hello().await.unwrap();
    let next = link.begin(west()).await.unwrap();
    link.add_news(link.read(next, 1 << 20).await.unwrap(), 1 << 20, true).await.unwrap();
    link.interrupt("the test has cut it".into()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn each_is_answered_and_none_harms_the_topic_or_a_subscription_that_does_not_follow() {
    let mut answers = [0; 2];
    for seed in 0..std::env::var("PARCEL_SEEDS").map_or(20, |seeds| seeds.parse().unwrap()) {
        let (region, remotes) = ("east".into(), vec!["west".into()]);
        let replication = Replication { region, cluster_number: 100, remotes, ..Replication::default() };
        let retention = Retention { time: None, bytes: None };
        let mut rig = Rig::with(|config| (config.replication, config.retention) = (replication, retention)).await;
        let own_origin = rig.topic.link("west").await.unwrap().hello().await.unwrap().origin;
        let (mut wild, mut published) = (Wild { random: StdRng::seed_from_u64(seed), own_origin }, 0);
        rig.consumer("local", SubType::Shared).await.close().await;
        for turn in 0..40 {
            if turn % 8 == 0 {
                let mut producer = rig.producer().await;
                producer.sequence_id = published;
                published += producer.publish(3).await.len() as u64;
                producer.close().await;
            }
            answers[usize::from(is_taken(&rig, &wild.parcel()).await)] += 1;
            match wild.random.random_range(0..12) {
                0 => rig.reload().await,
                1 => _ = rig.take_over().await,
                2 => tell_west(&rig).await,
                3 => _ = rig.topic.stats(false).await.unwrap(),
                4 => {
                    let follows = |it: &mut CommandSubscribe| it.replicate_subscription_state = Some(true);
                    let mut consumer = rig.consumer_with("followed", SubType::Exclusive, 1000, follows).await;
                    if let Some(first) = consumer.messages().await.first() {
                        consumer.ack_through(first.id).await;
                    }
                    consumer.close().await;
                }
                _ => {}
            }
        }
        rig.reload().await;
        let mut unacked = rig.consumer("local", SubType::Shared).await.numbers().await;
        unacked.retain(|&number| number < published);
        assert_eq!(unacked, numbers(0..published), "seed {seed}");
    }
    assert!(answers.iter().all(|&count| count > 50), "refused and taken: {answers:?}");
}
