//! Compactor after compactor fails, each at another write, while a Pulsar topic is written, offloaded and trimmed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use geminga_lake::{FileReader, Files};
use geminga_ledger::Policy;
use geminga_meta::{Range, Txn};
use geminga_model::{Quorum, TopicName};
use geminga_node::{CancellationToken, Dialer, Node};
use geminga_offload::{Reader, Table};
use geminga_pulsar::proto::{CommandProducer, CommandSend, MessageMetadata};
use geminga_topic::{
    Client, Env, MessageId, Outbox, Peer, Position, Publish, Request, Retention, TopicConfig, TopicHandle,
    wall_clock_ms,
};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::time::sleep;

use super::fuse::Fault;
use super::world::{INTERVAL, World, until};

/// More than a compactor makes from its start until it has filled an order, tidied and deleted.
const WRITES: i64 = 24;

struct Story {
    world: World,
    name: TopicName,
    env: Arc<Env>,
    topic: TopicHandle,
    /// What is retained, by `_offset`.
    live: BTreeMap<i64, Bytes>,
    sent: i64,
}

impl Story {
    async fn start() -> Self {
        let (world, name) = (World::start().await, "acme/logs/t".parse().unwrap());
        world.commit(geminga_topic::create(Txn::new(), &name, BTreeMap::new(), 0)).await;
        let (meta, ledgers) = (world.fake.meta.clone(), world.fake.ledgers("a").await);
        // Ahead of the wall clock by whatever paused time has skipped.
        thread_local!(static START: (u64, tokio::time::Instant) = (wall_clock_ms(), tokio::time::Instant::now()));
        let clock = || START.with(|(ms, at)| ms + at.elapsed().as_millis() as u64);
        let env = Env::new(meta, ledgers, &Node::new(Dialer::direct()), 64 << 20, clock);
        let files = Files::new(world.objects.clone(), 0);
        _ = env.archive.set(Arc::new(Reader { files, cluster: world.fake.cluster.id }));
        let mut config = TopicConfig::new(Policy { quorum: Quorum::SINGLE, min_fault_domains: 1 });
        (config.retention, config.offload.lag) = (Retention { time: None, bytes: None }, Some(Duration::ZERO));
        config.idle_after = Duration::from_secs(1 << 20);
        let (topic, task) =
            geminga_topic::open(env.clone(), name.clone(), config.into(), Txn::new(), CancellationToken::new());
        tokio::spawn(task);
        topic.loaded().await.unwrap();
        Self { world, name, env, topic, live: BTreeMap::new(), sent: 0 }
    }

    /// A segment that makes two files.
    async fn add_segment(&mut self) {
        let client = Client::new(1, Outbox::new(Peer::default(), &self.env.reads));
        let producer = CommandProducer { producer_name: Some("p".into()), ..Default::default() };
        self.topic.send(&client, Request::Producer(producer.into(), Bytes::new())).await;
        sleep(INTERVAL / 4).await;
        for sequence_id in 0..3 {
            let value = Bytes::from(self.sent.to_be_bytes().repeat(4000));
            let entry = geminga_pulsar::join(&MessageMetadata { sequence_id, ..Default::default() }, &value);
            let publish = Publish::new(
                &CommandSend { sequence_id, ..Default::default() },
                entry.into(),
                self.env.writes.charge(1),
            );
            self.topic.send(&client, Request::Send(publish)).await;
            self.live.insert(self.sent, value);
            self.sent += 1;
        }
        sleep(INTERVAL / 4).await;
        self.topic.send(&client, Request::Close { request_id: None }).await;
        self.topic.offload(Position::At(MessageId::LATEST)).await.unwrap();
    }

    async fn check_topic(&self) {
        let mut at = Position::At(MessageId::EARLIEST);
        for value in self.live.values() {
            let (id, entry) = self.topic.entry(at).await.unwrap().unwrap();
            assert!(entry.payload.ends_with(value), "{id} is not what was sent");
            at = Position::After(id);
        }
        assert!(self.topic.entry(at).await.unwrap().is_none());
    }

    fn stored(&self) -> BTreeSet<String> {
        let data = Table::of(&self.name).id.object(self.world.fake.cluster.id, "");
        self.world.store.lock().keys().filter_map(|name| Some(name.strip_prefix(&data)?.to_owned())).collect()
    }

    /// Of these files. No row may be there twice.
    async fn rows(&self, names: impl IntoIterator<Item = String>) -> BTreeMap<i64, Bytes> {
        let mut found = BTreeMap::new();
        for name in names {
            let object = Table::of(&self.name).id.object(self.world.fake.cluster.id, &name);
            let size = self.world.store.lock()[&object].0.len() as u64;
            let rows = FileReader::open(&self.world.objects, &object, size).await.unwrap().read(0).await.unwrap();
            for row in (0..rows.len()).map(|index| rows.record(index)) {
                assert!(found.insert(row.offset, Bytes::copy_from_slice(row.value.unwrap())).is_none());
            }
        }
        found
    }

    async fn listed(&self) -> Vec<String> {
        Table::of(&self.name).listed(&self.world.fake.meta).await.unwrap()
    }

    async fn has_keys(&self, prefix: &str) -> bool {
        !self.world.fake.meta.scan(Range::prefix(prefix)).await.unwrap().is_empty()
    }
}

async fn fail_at_every_write(fault: Fault, seed: u64) {
    let (mut story, mut random, mut deposed) = (Story::start().await, StdRng::seed_from_u64(seed), None);
    for writes in 0..WRITES {
        let compactor = story.world.faulty_compactor(writes, fault).await;
        while !compactor.fuse.has_blown() {
            story.add_segment().await;
            sleep(INTERVAL * random.random_range(0..4)).await;
            if random.random_ratio(1, 5) {
                story.topic.truncate().await.unwrap();
                story.live.clear();
            }
        }
        sleep(4 * INTERVAL).await;
        compactor.fuse.frozen.send_replace(true);
        story.check_topic().await;
        story.rows(story.listed().await).await;
        // The one before it only stood still, and now goes on where it was.
        if let Some(old) = deposed.replace(compactor) {
            old.fuse.frozen.send_replace(false);
            sleep(INTERVAL).await;
        }
        sleep(12 * INTERVAL).await;
    }
    let _last = story.world.compactor().await;
    story.add_segment().await;
    until("every ledger is deleted", async || !story.has_keys("ledgers/").await).await;
    until("no file is left over", async || story.stored().into_iter().eq(story.listed().await)).await;
    story.check_topic().await;
    until("all is tidy", async || !story.has_keys("offload/").await).await;
    assert!(story.rows(story.listed().await).await == story.live);

    story.topic.delete(true).await.unwrap();
    until("the table is gone", async || !story.has_keys("tables/").await && !story.has_keys("offload/").await).await;
    assert_eq!(story.stored(), BTreeSet::new());
}

#[tokio::test(start_paused = true)]
async fn a_compactor_that_fails_at_any_write_loses_and_repeats_no_message() {
    for (fault, seed) in [(Fault::Before, 1), (Fault::After, 2), (Fault::Denied, 3)] {
        fail_at_every_write(fault, seed).await;
    }
}
