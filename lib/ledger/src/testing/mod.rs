//! An in-memory cluster for tests: a metastore, and bookies that can be crashed, cut off, paused and healed.
//!
//! Bookies are named by zone and number: `a1`, `a2`, `b1`. Each fault takes such a name, or a zone's. It works best
//! on paused time. A mistake in a test panics.

mod bookie;
mod metastore;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use geminga_meta::{Cluster, Memory, Meta, MetaStore, Txn};
use geminga_model::{BookieId, ClusterId, ClusterNumber, EntryId, FaultDomain, LedgerId, Location};
use geminga_rpc::bookie::{REGISTRATION_PREFIX, Registration, ReplyFrame};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;

use crate::{BOOKIE_PREFIX, DRAINING_PREFIX, Ledgers, Options, Replies, Requests, Transport};

const REPLY_QUEUE_FRAMES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Condition {
    Well,
    /// Takes this long over each frame.
    Slow(Duration),
    Crashed,
    Cut,
    Paused,
}

struct FakeBookie {
    id: BookieId,
    name: String,
    zone: String,
    group: Mutex<String>,
    condition: watch::Sender<Condition>,
    store: Mutex<bookie::Store>,
}

/// Cheap to clone.
#[derive(Clone)]
pub struct FakeCluster {
    pub meta: Meta,
    pub cluster: Cluster,
    gate: Arc<metastore::Gated>,
    bookies: Arc<[Arc<FakeBookie>]>,
}

impl FakeCluster {
    /// Zones `a`, `b` and so on, each with the same number of bookies.
    pub async fn start(zones: u8, bookies_per_zone: u8) -> Self {
        let gate = Arc::new(metastore::Gated { memory: Memory::new(), away: watch::Sender::new(false) });
        let meta: Meta = gate.clone();
        let number = ClusterNumber::from_name("test");
        let cluster =
            Cluster { id: ClusterId::from_u128(1), name: "test".into(), number, fault_domain: FaultDomain::Zone };
        cluster.initialise(&meta).await.expect("the metastore is new");
        let places = (0..zones).flat_map(|zone| (1..=bookies_per_zone).map(move |number| (b'a' + zone, number)));
        let bookies = places.map(|(zone, number)| {
            Arc::new(FakeBookie {
                id: BookieId::from_u128(u128::from(zone) << 8 | u128::from(number)),
                name: format!("{}{number}", zone as char),
                zone: (zone as char).into(),
                group: Mutex::default(),
                condition: watch::Sender::new(Condition::Well),
                store: Mutex::default(),
            })
        });
        let fake = Self { meta, cluster, gate, bookies: bookies.collect() };
        for bookie in fake.bookies.iter() {
            fake.register(bookie).await;
        }
        fake
    }

    /// A new process's client, standing in `zone`.
    pub async fn ledgers(&self, zone: &str) -> Ledgers {
        self.ledgers_with(zone, 0, Options::default()).await
    }

    pub async fn ledgers_with(&self, zone: &str, seed: u64, options: Options) -> Ledgers {
        let location = Location::new(zone, "r1").expect("a zone has a valid name");
        Ledgers::with_transport(self.meta.clone(), &self.cluster, location, Arc::new(self.clone()), seed, options)
            .await
            .expect("the registrations are valid")
    }

    /// Connections break and new ones are refused. What the bookie has stored survives.
    pub fn crash(&self, who: &str) {
        self.set(who, Condition::Crashed);
    }

    /// Requests vanish without a sign. Connections that lost one break when the bookie is healed.
    pub fn cut(&self, who: &str) {
        self.set(who, Condition::Cut);
    }

    /// Requests wait, and are served when the bookie is healed.
    pub fn pause(&self, who: &str) {
        self.set(who, Condition::Paused);
    }

    /// Every frame takes this long.
    pub fn slow(&self, who: &str, per_frame: Duration) {
        self.set(who, Condition::Slow(per_frame));
    }

    pub fn heal(&self, who: &str) {
        self.set(who, Condition::Well);
    }

    /// While the metastore is away, reads and commits wait.
    pub fn set_metastore_away(&self, away: bool) {
        self.gate.away.send_replace(away);
    }

    pub async fn set_read_only(&self, who: &str, read_only: bool) {
        for bookie in self.named(who) {
            bookie.store.lock().read_only = read_only;
            self.register(bookie).await;
        }
    }

    pub async fn set_group(&self, who: &str, group: &str) {
        for bookie in self.named(who) {
            *bookie.group.lock() = group.into();
            self.register(bookie).await;
        }
    }

    pub async fn drain(&self, who: &str) {
        for bookie in self.named(who) {
            self.commit(Txn::new().put(format!("{DRAINING_PREFIX}{}", bookie.id), "")).await;
        }
    }

    /// Ends the bookie's lease, whether or not it still answers.
    pub async fn unregister(&self, who: &str) {
        for bookie in self.named(who) {
            self.commit(Txn::new().delete(format!("{REGISTRATION_PREFIX}{}", bookie.id))).await;
        }
    }

    /// Reads are answered with "cannot tell", as by a bookie that is overloaded.
    pub fn refuse_reads(&self, who: &str) {
        self.named(who).for_each(|bookie| bookie.store.lock().refuses_reads = true);
    }

    /// Spoils the copies of an entry.
    pub fn damage(&self, who: &str, ledger: LedgerId, entry: EntryId) {
        for bookie in self.named(who) {
            let mut store = bookie.store.lock();
            if let Some(copy) = store.ledgers.get_mut(&ledger.0).and_then(|ledger| ledger.entries.get_mut(&entry)) {
                copy.body = copy.body.iter().map(|byte| !byte).collect();
            }
        }
    }

    /// These bookies lose the entries from `first` on, and know that they may have.
    pub fn enter_limbo(&self, who: &str, ledger: LedgerId, first: EntryId) {
        for bookie in self.named(who) {
            if let Some(ledger) = bookie.store.lock().ledgers.get_mut(&ledger.0) {
                ledger.entries.retain(|&entry, _| entry < first);
                ledger.in_limbo = true;
            }
        }
    }

    /// The entries of which these bookies have intact copies, once for each copy.
    pub fn entries(&self, who: &str, ledger: LedgerId) -> Vec<EntryId> {
        let mut held = Vec::new();
        for bookie in self.named(who) {
            let store = bookie.store.lock();
            let copies = store.ledgers.get(&ledger.0).into_iter().flat_map(|ledger| ledger.entries.values());
            held.extend(copies.filter(|copy| copy.is_intact(ledger.0)).map(|copy| copy.id));
        }
        held.sort_unstable();
        held
    }

    /// How many frames these bookies have answered. A real one syncs up to once for each.
    pub fn frames(&self, who: &str) -> usize {
        self.named(who).map(|bookie| bookie.store.lock().frames).sum()
    }

    /// How many reads these bookies have served.
    pub fn reads(&self, who: &str) -> usize {
        self.named(who).map(|bookie| bookie.store.lock().reads).sum()
    }

    pub fn id(&self, name: &str) -> BookieId {
        self.named(name).next().expect("the name was checked").id
    }

    pub fn name(&self, id: BookieId) -> &str {
        &self.bookies.iter().find(|bookie| bookie.id == id).expect("the id is one of this cluster's").name
    }

    fn named<'a>(&'a self, who: &'a str) -> impl Iterator<Item = &'a Arc<FakeBookie>> {
        let named = self.bookies.iter().filter(move |bookie| bookie.name == who || bookie.zone == who);
        assert!(named.clone().count() > 0, "no bookie or zone is named {who}");
        named
    }

    fn set(&self, who: &str, condition: Condition) {
        for bookie in self.named(who) {
            bookie.condition.send_replace(condition);
        }
    }

    async fn register(&self, bookie: &FakeBookie) {
        let registration = Registration {
            id: Bytes::copy_from_slice(bookie.id.as_bytes()),
            name: bookie.name.clone(),
            address: bookie.name.clone(),
            http_url: String::new(),
            zone: bookie.zone.clone(),
            rack: "r1".into(),
            read_only: bookie.store.lock().read_only,
            available_bytes: 1 << 40,
            damaged_files: 0,
            group: bookie.group.lock().clone(),
        };
        let put = |prefix| Txn::new().put(format!("{prefix}{}", bookie.id), registration.encode_to_vec());
        self.commit(put(REGISTRATION_PREFIX).and(put(BOOKIE_PREFIX))).await;
    }

    async fn commit(&self, txn: Txn) {
        self.gate.memory.commit(txn).await.expect("the keys are valid").committed().expect("there is no condition");
    }
}

#[async_trait]
impl Transport for FakeCluster {
    async fn open(&self, address: &str, requests: Requests) -> Result<Replies, String> {
        let bookie = self.bookies.iter().find(|bookie| bookie.name == address).ok_or("no such host")?.clone();
        let (replies, receiver) = mpsc::channel(REPLY_QUEUE_FRAMES);
        tokio::spawn(async move {
            let mut condition = bookie.condition.subscribe();
            tokio::select! {
                biased;
                _ = condition.wait_for(|&now| now == Condition::Crashed) => {}
                () = replies.closed() => {}
                () = bookie.serve(requests, &replies) => {}
            }
        });
        Ok(ReceiverStream::new(receiver).map(Ok).boxed())
    }
}

impl FakeBookie {
    async fn serve(&self, mut requests: Requests, replies: &mpsc::Sender<ReplyFrame>) {
        let mut condition = self.condition.subscribe();
        while let Some(frame) = requests.next().await {
            let found = *condition.borrow();
            match found {
                Condition::Slow(delay) => tokio::time::sleep(delay).await,
                Condition::Cut | Condition::Paused => drop(condition.wait_for(|&now| now != found).await),
                Condition::Well | Condition::Crashed => {}
            }
            if found == Condition::Cut || *condition.borrow() == Condition::Cut {
                return;
            }
            self.store.lock().frames += 1;
            let answers = frame.requests.into_iter().map(|request| self.store.lock().answer(request)).collect();
            if replies.send(ReplyFrame { replies: answers, ..ReplyFrame::default() }).await.is_err() {
                return;
            }
        }
    }
}
