//! Groups on several brokers, over one metastore.

use std::sync::Arc;
use std::time::Duration;

use geminga_ledger::testing::FakeCluster;
use geminga_meta::{Memory, Meta, Range, Txn};
use geminga_model::NamespaceName;
use geminga_stream::{Catalog, Settings, now_ms};
use kafka_protocol::ResponseError::{self, *};
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::{SESSION_MS, newcomer, who};
use crate::groups::group::{Group, LINGER_MS, Offsets};
use crate::groups::keys::Keys;
use crate::groups::limits::*;
use crate::groups::loaded::{Kind, Name};
use crate::groups::membership::{Answer, Sync};
use crate::groups::record::OffsetRecord;
use crate::groups::{self, Deletion, Groups, expiry};

struct Cluster {
    meta: Meta,
    catalog: Catalog,
    namespace: NamespaceName,
    topic_id: u64,
}

/// One group, as one broker serves it.
struct Broker {
    groups: Groups,
    name: Name,
    topic_id: u64,
}

impl Cluster {
    async fn start() -> Self {
        Self::over(Arc::new(Memory::new())).await
    }

    async fn over(meta: Meta) -> Self {
        let (catalog, namespace) = (Catalog::start(&meta).await.unwrap(), "acme/logs".parse().unwrap());
        let topic_id = catalog.create(&namespace, "t", 1, Settings::default(), Txn::new()).await.unwrap().id;
        Self { meta, catalog, namespace, topic_id }
    }

    fn broker(&self, group: &str) -> Broker {
        let name = Name { namespace: self.namespace.clone(), group: group.into() };
        Broker { groups: Groups::start(self.meta.clone(), self.catalog.clone()), name, topic_id: self.topic_id }
    }

    async fn write(&self, txn: Txn) {
        self.meta.commit(txn).await.unwrap().committed().unwrap();
    }

    async fn stored(&self, group: &str) -> Vec<i64> {
        groups::offsets(&self.meta, &self.namespace, group).await.unwrap().iter().map(|it| it.offset).collect()
    }

    async fn names(&self) -> Vec<String> {
        groups::names(&self.meta, &self.namespace).await.unwrap()
    }
}

impl Broker {
    async fn call<T: Send + 'static>(
        &self,
        kind: Kind,
        act: impl FnOnce(&mut Group, u64) -> Result<T, ResponseError> + Send + 'static,
    ) -> Result<T, ResponseError> {
        self.groups.call(self.name.clone(), kind, 0, act).await
    }

    async fn join(&self, id: &'static str) -> oneshot::Receiver<Answer> {
        let (waiter, answer) = oneshot::channel();
        let join = move |group: &mut Group, now_ms| {
            group.members.join(waiter, newcomer(id), group.room_bytes, now_ms);
            Ok(answer)
        };
        self.call(Kind::Creating, join).await.unwrap()
    }

    /// Makes `a` the only member, of generation 1.
    async fn form(&self) {
        assert!(matches!(self.join("a").await.await, Ok(Answer::Joined(_))));
        let sync = |group: &mut Group, now_ms| {
            group.members.sync(
                oneshot::channel().0,
                Sync { who: who("a"), generation: 1, ..Sync::default() },
                0,
                now_ms,
            );
            Ok(())
        };
        self.call(Kind::Other, sync).await.unwrap();
    }

    async fn beat(&self) -> Result<(), ResponseError> {
        self.call(Kind::Heartbeat, |group, now_ms| group.members.heartbeat(&who("a"), 1, now_ms)).await
    }

    async fn commit_all(&self, generation: i32, offsets: Offsets) -> Result<(), ResponseError> {
        self.call(Kind::Creating, move |group, now_ms| group.commit(&who("a"), generation, offsets, now_ms)).await
    }

    async fn commit(&self, generation: i32, offset: i64) -> Result<(), ResponseError> {
        let offset = OffsetRecord { topic_id: self.topic_id, offset, metadata: String::new() };
        self.commit_all(generation, [("t".into(), [(0, offset)].into())].into()).await
    }

    async fn fetch(&self) -> Result<Option<i64>, ResponseError> {
        self.call(Kind::Other, |group, _| Ok(group.offsets().get("t").map(|known| known[&0].offset))).await
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_goes_on_without_a_rebalance_when_its_coordinator_dies() {
    let cluster = Cluster::start().await;
    let first = cluster.broker("g");
    first.form().await;
    first.commit(1, 7).await.unwrap();
    drop(first);
    sleep(Duration::from_millis(2 * SESSION_MS)).await;

    let second = cluster.broker("g");
    assert_eq!((second.beat().await, second.fetch().await), (Ok(()), Ok(Some(7))));
    second.commit(1, 8).await.unwrap();
    assert_eq!(cluster.stored("g").await, [8]);
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_the_metastore_confirms_no_commit_and_removes_no_member() {
    let fake = FakeCluster::start(1, 1).await;
    let broker = Cluster::over(fake.meta.clone()).await.broker("g");
    broker.form().await;
    broker.commit(1, 1).await.unwrap();
    fake.set_metastore_away(true);
    assert_eq!(broker.beat().await, Ok(()));
    for _ in 0..3 {
        assert_eq!(broker.commit(1, 2).await, Err(NotCoordinator));
    }
    fake.set_metastore_away(false);
    assert_eq!((broker.fetch().await, broker.beat().await), (Ok(Some(1)), Ok(())));
}

#[tokio::test(start_paused = true)]
async fn a_coordinator_that_has_been_replaced_neither_commits_nor_tells_old_offsets() {
    let cluster = Cluster::start().await;
    let (first, second) = (cluster.broker("g"), cluster.broker("g"));
    first.form().await;
    first.commit(1, 1).await.unwrap();
    second.commit(1, 2).await.unwrap();
    // In its memory this offset has not changed.
    assert_eq!(first.commit(1, 1).await, Err(NotCoordinator));
    assert_eq!(first.fetch().await, Ok(Some(2)));
    assert_eq!(second.commit(1, 3).await, Err(NotCoordinator));
    assert_eq!(cluster.stored("g").await, [2]);
    second.commit(1, 4).await.unwrap();
    assert_eq!(first.fetch().await, Err(NotCoordinator));
}

#[tokio::test(start_paused = true)]
async fn a_replaced_coordinator_lets_go_of_those_that_wait_or_only_beat() {
    let cluster = Cluster::start().await;
    let (first, second) = (cluster.broker("g"), cluster.broker("g"));
    first.form().await;
    second.beat().await.unwrap();
    sleep(Duration::from_millis(SESSION_MS / 2)).await;
    assert_eq!(first.beat().await, Err(NotCoordinator));

    let waiting = first.join("b").await;
    first.fetch().await.unwrap();
    assert_eq!((second.fetch().await, second.fetch().await), (Err(NotCoordinator), Ok(None)));
    assert!(tokio::time::timeout(Duration::from_millis(SESSION_MS / 2), waiting).await.unwrap().is_err());
}

#[tokio::test(start_paused = true)]
async fn a_sealed_group_does_not_change_and_its_copy_goes_on_in_another_cluster() {
    let (source, target) = (Cluster::start().await, Cluster::start().await);
    let (here, there, unborn) = (source.broker("g"), target.broker("g"), source.broker("new"));
    here.form().await;
    here.commit(1, 5).await.unwrap();
    source.write(Txn::new().put(geminga_stream::keys::sealed(&source.namespace), "")).await;
    assert_eq!((here.commit(1, 6).await, unborn.commit(-1, 6).await), (Err(NotCoordinator), Err(NotCoordinator)));
    assert_eq!(groups::delete(&source.meta, &source.namespace, "g").await, Ok(Deletion::HasMembers));

    let prefix = groups::prefix(&source.namespace);
    for stored in source.meta.scan(Range::prefix(&prefix)).await.unwrap() {
        target.write(Txn::new().put(stored.key, stored.value)).await;
    }
    source.write(Txn::new().delete_prefix(prefix)).await;
    assert_eq!(here.fetch().await, Err(NotCoordinator), "it must not say that there is no offset");
    assert_eq!((there.fetch().await, there.commit(1, 6).await), (Ok(Some(5)), Ok(())));
}

#[tokio::test(start_paused = true)]
async fn offsets_expire_a_week_after_the_last_use_and_only_that_groups() {
    let cluster = Cluster::start().await;
    let names = ["g", "g/t", "g%2Ft", "\u{10ffff}\u{10ffff}"];
    for (offset, name) in (0..).zip(names) {
        cluster.broker(name).commit(-1, offset).await.unwrap();
    }
    assert_eq!(cluster.names().await.len(), names.len());
    expiry::sweep(&cluster.meta, now_ms() + RETENTION_MS - 60_000).await.unwrap();
    assert_eq!(groups::delete(&cluster.meta, &cluster.namespace, "g").await, Ok(Deletion::Deleted));
    assert_eq!((cluster.stored("g/t").await, cluster.stored("g%2Ft").await), (vec![1], vec![2]));

    let (committer, reader) = (cluster.broker("g/t"), cluster.broker("g%2Ft"));
    for _ in 0..8 {
        committer.commit(-1, 1).await.unwrap();
        _ = reader.fetch().await;
        sleep(Duration::from_secs(24 * 3_600)).await;
    }
    assert_eq!(cluster.names().await, ["g/t"]);
    assert_eq!(cluster.meta.scan(Range::prefix(groups::prefix(&cluster.namespace))).await.unwrap().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_group_is_forgotten_once_its_members_and_topics_are_gone_and_leaves_no_memory() {
    let cluster = Cluster::start().await;
    let broker = cluster.broker("g");
    broker.form().await;
    broker.commit(1, 1).await.unwrap();
    assert!(broker.groups.shared().hold(&cluster.namespace, 0, 0) < MAX_NAMESPACE_BYTES);
    cluster.catalog.delete(&cluster.namespace, "t", Txn::new()).await.unwrap();
    sleep(Duration::from_millis(4 * LINGER_MS)).await;
    assert_eq!(cluster.meta.scan(Range::prefix(groups::prefix(&cluster.namespace))).await, Ok(Vec::new()));
    assert_eq!(broker.groups.shared().hold(&cluster.namespace, 0, 0), MAX_NAMESPACE_BYTES);
}

#[tokio::test(start_paused = true)]
async fn a_full_group_or_namespace_refuses_more_and_keeps_what_it_has() {
    let cluster = Cluster::start().await;
    let broker = cluster.broker("g");
    let heavy = |partitions: std::ops::Range<i32>| -> Offsets {
        let metadata = "m".repeat(MAX_OFFSET_METADATA_BYTES);
        let offset = OffsetRecord { topic_id: cluster.topic_id, offset: 1, metadata };
        [("t".into(), partitions.map(|partition| (partition, offset.clone())).collect())].into()
    };
    assert_eq!(broker.commit_all(-1, heavy(0..800)).await, Err(InvalidCommitOffsetSize));
    assert!(cluster.names().await.is_empty());
    for first in (0..3_500).step_by(700) {
        broker.commit_all(-1, heavy(first..first + 700)).await.unwrap();
    }
    assert_eq!(broker.commit_all(-1, heavy(3_500..4_200)).await, Err(InvalidCommitOffsetSize));

    let others = (1..MAX_GROUPS_PER_NAMESPACE).map(|number| Keys::new(&cluster.namespace, &number.to_string()).record);
    cluster.write(others.fold(Txn::new(), |txn, key| txn.put(key, ""))).await;
    assert_eq!(cluster.broker("more").commit(-1, 1).await, Err(PolicyViolation));
    assert_eq!(broker.commit(-1, 2).await, Ok(()));
    assert_eq!(groups::list(&cluster.meta, &cluster.namespace).await.unwrap().len(), MAX_GROUPS_PER_NAMESPACE);
}
