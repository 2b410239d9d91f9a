//! The rates that brokers share. Each has a bucket for its part, and tells the others through the metastore what it uses.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use geminga_meta::{Error, Meta, Mirror, Txn, numbered_key};
use geminga_node::Node;
use geminga_topic::{Bucket, Limit, Pair};
use parking_lot::Mutex;
use prometheus::IntGauge;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::share::{Account, Demand};
use crate::catalog::records::{decode, encode};
use crate::service::Shared;

/// Numbered by the broker's session, and under its lease.
const DEMANDS: &str = "demands/";
const ROUND: Duration = Duration::from_millis(250);

/// By pool. One that is not in use is left out.
type Demands = BTreeMap<String, Pair<Demand>>;

pub(super) struct Pools {
    /// Those that a topic of this broker draws on, or has left in debt.
    pools: Mutex<BTreeMap<String, Pool>>,
    heard: Mirror<Arc<Demands>>,
    throttled_bytes: IntGauge,
}

struct Pool {
    /// For all brokers together.
    per_second: Pair<Option<f64>>,
    bucket: Bucket,
    accounts: Pair<Account>,
    /// The bucket's reading at the end of the last round.
    used: Pair<f64>,
    read_at: Instant,
}

/// What a broker knows of the others in one round.
struct Cluster {
    brokers: usize,
    others: Vec<Arc<Demands>>,
    /// While the metastore is away: what the others last heard from this one.
    last_told: Option<Arc<Demands>>,
}

fn limit(per_second: Pair<Option<f64>>) -> Limit {
    Limit { per_second, burst: ROUND, is_relative: false }
}

impl Pools {
    pub async fn start(meta: &Meta, node: &Node) -> Result<Self, Error> {
        let throttled_bytes = IntGauge::new("geminga_broker_throttled_bytes", "Memory of sends that wait for a rate");
        Ok(Self {
            pools: Mutex::default(),
            heard: Mirror::start(meta, DEMANDS, |stored| decode(stored).map(Arc::new)).await?,
            throttled_bytes: node.metric(throttled_bytes),
        })
    }

    /// The same bucket for as long as a topic has it.
    pub fn bucket(&self, name: String, per_second: Pair<Option<f64>>) -> Bucket {
        let (mut pools, now) = (self.pools.lock(), Instant::now());
        let pool = pools.entry(name).or_insert_with(|| Pool::new(per_second, now));
        pool.per_second = per_second;
        pool.bucket.clone()
    }

    /// Gives every bucket its share for the next round, and returns what was used in the last.
    fn divide(&self, cluster: &Cluster) -> Demands {
        let (mut pools, now) = (self.pools.lock(), Instant::now());
        pools.retain(|_, pool| pool.is_needed(now));
        let demands = pools.iter_mut().map(|(name, pool)| (name, pool.divide(name, cluster, now)));
        demands.filter(|(_, it)| *it != Pair::<Demand>::default()).map(|(name, it)| (name.clone(), it)).collect()
    }
}

impl Pool {
    fn new(per_second: Pair<Option<f64>>, now: Instant) -> Self {
        let bucket = Bucket::new(limit(per_second), now);
        Self { per_second, bucket, accounts: Default::default(), used: [0.0; 2], read_at: now }
    }

    /// Otherwise unloading a topic would forgive what it has sent on credit.
    fn is_needed(&self, now: Instant) -> bool {
        self.bucket.is_shared() || self.bucket.read(now).iter().any(|reading| reading.is_short)
    }

    fn divide(&mut self, name: &str, cluster: &Cluster, now: Instant) -> Pair<Demand> {
        let (readings, seconds) = (self.bucket.read(now), (now - self.read_at).max(ROUND).as_secs_f64());
        let own = [0, 1].map(|lane| Demand {
            per_second: (readings[lane].used - self.used[lane]) / seconds,
            wants_more: readings[lane].is_short,
        });
        (self.used, self.read_at) = (readings.map(|reading| reading.used), now);
        let shares = [0, 1].map(|lane| {
            let whole = self.per_second[lane]?;
            let others: Vec<_> = cluster.others.iter().filter_map(|other| Some(other.get(name)?[lane])).collect();
            let share = self.accounts[lane].share(whole, seconds, own[lane].per_second, &others);
            let told = cluster.last_told.as_ref().map(|told| told.get(name).map(|it| it[lane]).unwrap_or_default());
            Some(match told {
                _ if cluster.brokers <= 1 => whole,
                // The others cannot hear that this one has become busy, nor it that they have.
                Some(told) if !told.wants_more => share.min(told.per_second.max(whole / cluster.brokers as f64)),
                _ => share,
            })
        });
        self.bucket.set(limit(shares), now);
        own
    }
}

impl Shared {
    pub(crate) async fn share_rates(self: Arc<Self>) {
        let (pools, ownership) = (&self.quotas.pools, &self.ownership);
        let (latest, mut to_tell) = watch::channel((None, Demands::new()));
        let dividing = async {
            loop {
                sleep(ROUND).await;
                pools.throttled_bytes.set(self.env.throttled.used_bytes() as i64);
                let (session, mut heard) = (ownership.session(), pools.heard.read(BTreeMap::clone));
                let own = session.and_then(|session| heard.remove(&numbered_key(DEMANDS, session.0)));
                let cluster = Cluster {
                    brokers: ownership.brokers().len(),
                    others: heard.into_values().collect(),
                    last_told: (!ownership.is_fresh()).then(|| own.clone().unwrap_or_default()),
                };
                let demands = Some(pools.divide(&cluster)).filter(|_| cluster.brokers > 1).unwrap_or_default();
                if *own.unwrap_or_default() != demands {
                    latest.send_replace((session, demands));
                }
            }
        };
        // Apart from the rounds, which go on while a commit waits.
        let telling = async {
            while to_tell.changed().await.is_ok() {
                let (Some(session), demands) = to_tell.borrow_and_update().clone() else { continue };
                let txn = Txn::new().put_leased(numbered_key(DEMANDS, session.0), encode(&demands), session);
                if let Err(cause @ Error::Invalid(_)) = self.meta.commit(txn).await {
                    tracing::warn!("other brokers are not told what this one uses of shared rates: {cause}");
                }
            }
        };
        tokio::join!(dividing, telling);
    }
}

#[test]
fn a_broker_that_cannot_be_heard_takes_no_more_than_an_equal_part() {
    let rate_after_a_round = |last_told| {
        let (now, whole) = (Instant::now(), [Some(900.0), None]);
        let mut pool = Pool::new(whole, now);
        pool.divide("p", &Cluster { brokers: 3, others: Vec::new(), last_told }, now + ROUND);
        pool.bucket.limit().per_second[0].unwrap()
    };
    let busy = Demands::from([("p".into(), [Demand { per_second: 900.0, wants_more: true }; 2])]);
    assert!(rate_after_a_round(None) >= 900.0 && rate_after_a_round(Some(Arc::new(busy))) >= 900.0);
    assert_eq!(rate_after_a_round(Some(Arc::default())), 300.0);
}
