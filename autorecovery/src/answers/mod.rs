//! Answers operators from the metastore and the bookies alone, so that no autorecovery node needs to be up.

mod check;
mod decommission;
mod nodes;
pub mod reports;
mod routes;
mod status;
mod turns;

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;

use futures::{StreamExt, TryStreamExt};
use geminga_ledger::{Ledgers, Policy, Record};
use geminga_meta::{CLUSTER_KEY, Cluster, KeyValue, Meta, Range};
use geminga_model::{BookieId, LedgerId};
use geminga_node::Dialer;
use geminga_rpc::compactor;

pub use check::Loss;
use nodes::Metastore;
use reports::{Check, Decommission, LedgerProblem, PolicyProblem, Status};
pub use routes::routes;
pub(crate) use routes::{API_PATH, Refusal};
use turns::Turns;

use crate::audit::{self, CONCURRENT_LEDGERS, Holdings, Panel};
use crate::board::{self, AUDITOR_KEY, Bulletin, NODE_PREFIX, Registration, decode_ids};
use crate::settings::{SETTINGS_PREFIX, Stored};
use crate::{Clock, Error, Settings, SettingsChange};

/// How many ledgers a report names.
const MAX_NAMED_LEDGERS: usize = 20;
/// How many users of a policy a report names.
const MAX_NAMED_USERS: usize = 10;

/// Lists the policies that are set now, each with what it is set on.
pub type Policies = Box<dyn Fn() -> Vec<(String, Policy)> + Send + Sync>;

pub struct Answers {
    meta: Meta,
    ledgers: Ledgers,
    policies: Policies,
    clock: Clock,
    metastore: Metastore,
    statuses: Turns<(), Status>,
    checks: Turns<Vec<Loss>, Check>,
    /// By the bookie, and whether it was draining when the caller asked.
    decommissions: Turns<(BookieId, bool), Decommission>,
}

/// What an audit knows before it reads the first ledger.
struct Scene {
    cluster: Cluster,
    panel: Panel,
    settings: Settings,
    bulletin: Bulletin,
    workers: Vec<Registration>,
    brokers: Vec<geminga_rpc::broker::Registration>,
    compactors: Vec<compactor::Registration>,
}

impl Answers {
    /// `metastore` has the addresses of some of the metastore's nodes, which are asked about the others.
    pub fn new(
        meta: Meta,
        ledgers: Ledgers,
        metastore: Vec<String>,
        dialer: Dialer,
        policies: Policies,
        clock: Clock,
    ) -> Self {
        let (statuses, checks, decommissions) = (Turns::new(), Turns::new(), Turns::new());
        let metastore = Metastore::new(metastore, dialer);
        Self { meta, ledgers, policies, clock, metastore, statuses, checks, decommissions }
    }

    pub async fn settings(&self) -> Result<Settings, Error> {
        let [stored] = board::read(&self.meta, [Range::prefix(SETTINGS_PREFIX)]).await?;
        Ok(Settings::from_stored(decode_all::<Stored>(&stored)?.iter(), (self.clock)()))
    }

    /// Returns the settings as they are afterwards.
    pub async fn set(&self, change: SettingsChange) -> Result<Settings, Error> {
        let txn = change.to_txn((self.clock)())?;
        if !txn.ops.is_empty() {
            board::commit(&self.meta, txn).await?;
        }
        self.settings().await
    }

    async fn scene(&self) -> Result<Scene, Error> {
        let prefixes =
            [NODE_PREFIX, geminga_rpc::broker::REGISTRATION_PREFIX, compactor::REGISTRATION_PREFIX].map(Range::prefix);
        let [workers, brokers, compactors] = prefixes;
        let [cluster, bulletin, workers, brokers, compactors] =
            board::read(&self.meta, [Range::key(CLUSTER_KEY), Range::key(AUDITOR_KEY), workers, brokers, compactors])
                .await?;
        let cluster = cluster.first().ok_or_else(|| Error::Unavailable("the metastore is empty".into()))?;
        let (cluster, bulletin) = (Cluster::decode(cluster)?, decode_all::<Bulletin>(&bulletin)?.pop());
        let bulletin = bulletin.unwrap_or_default();
        Ok(Scene {
            settings: self.settings().await?,
            panel: Panel::new(cluster.fault_domain, self.ledgers.bookies(), &decode_ids(&bulletin.lost)),
            workers: decode_all(&workers)?,
            brokers: decode_all(&brokers)?,
            compactors: decode_all(&compactors)?,
            cluster,
            bulletin,
        })
    }

    /// Shows `visit` every ledger with what its bookies hold, or why its record cannot be read.
    async fn inspect_all(
        &self,
        mut visit: impl FnMut(LedgerId, Result<(Record, Holdings), geminga_meta::Error>),
    ) -> Result<(), Error> {
        let (meta, ledgers) = (&self.meta, &self.ledgers);
        let inspections = audit::records(meta).map(move |read| async move {
            Ok::<_, Error>(match read? {
                (id, Ok(record)) => audit::inspect(meta, ledgers, id, record).await?.map(|found| (id, Ok(found))),
                (id, Err(cause)) => Some((id, Err(cause))),
            })
        });
        let mut inspected = pin!(inspections.buffer_unordered(CONCURRENT_LEDGERS));
        while let Some(found) = inspected.try_next().await? {
            found.into_iter().for_each(|(id, found)| visit(id, found));
            // This runs beside a broker's clients.
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    fn configured_policies(&self) -> PolicyUsers {
        let mut users = PolicyUsers::default();
        (self.policies)().iter().for_each(|(user, policy)| users.add(*policy, user));
        users
    }
}

fn decode_all<M: prost::Message + Default>(stored: &[KeyValue]) -> Result<Vec<M>, Error> {
    Ok(stored.iter().map(KeyValue::decode).collect::<Result<_, _>>()?)
}

impl LedgerProblem {
    fn new(id: LedgerId, record: &Record, copies: usize, reason: String) -> Self {
        Self { ledger: id.0, topic: record.owner.clone(), quorum: record.policy.quorum.to_string(), copies, reason }
    }

    fn unreadable(id: LedgerId, cause: &geminga_meta::Error) -> Self {
        Self { ledger: id.0, topic: String::new(), quorum: String::new(), copies: 0, reason: cause.to_string() }
    }
}

/// Policies, each with the first few that use it.
#[derive(Default)]
struct PolicyUsers(BTreeMap<Policy, BTreeSet<String>>);

impl PolicyUsers {
    fn add(&mut self, policy: Policy, user: &str) {
        let users = self.0.entry(policy).or_default();
        if users.len() < MAX_NAMED_USERS {
            users.insert(user.to_owned());
        }
    }

    fn problems(self, mut reason: impl FnMut(Policy) -> Option<String>) -> Vec<PolicyProblem> {
        let problem = |(policy, users): (Policy, BTreeSet<String>)| {
            Some(PolicyProblem {
                reason: reason(policy)?,
                quorum: policy.quorum.to_string(),
                min_fault_domains: policy.min_fault_domains,
                used_by: users.into_iter().collect(),
            })
        };
        self.0.into_iter().filter_map(problem).collect()
    }
}
