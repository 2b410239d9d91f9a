//! The audit behind `geminga status`.

use std::collections::{BTreeMap, BTreeSet};

use geminga_ledger::{Bookie, Policy};
use geminga_meta::Txn;
use geminga_model::{BookieId, LedgerId};
use prost::Message;

use super::reports::{Audit, LedgerProblem, Status};
use super::{Answers, MAX_NAMED_LEDGERS, Scene};
use crate::Error;
use crate::audit::{Verdict, members};
use crate::board::{self, HINT_KEY, Hint};

const MAX_HINTED_LEDGERS: usize = 1024;

impl Answers {
    /// As of an audit, by entry, that began after this call did.
    pub async fn status(&self) -> Result<Status, Error> {
        self.statuses.share((), self.audit()).await
    }

    async fn audit(&self) -> Result<Status, Error> {
        let scene = self.scene().await?;
        let (mut audit, mut policies, mut hint) = (Audit::default(), self.configured_policies(), Hint::default());
        let (mut worst, mut named) = (BTreeMap::new(), BTreeMap::<BookieId, u64>::new());
        let ledgers = self.inspect_all(|id, found| {
            let verdict = match &found {
                Ok((record, holdings)) => {
                    audit.open_ledgers += u64::from(record.closed().is_none());
                    policies.add(record.policy, &record.owner);
                    members(record).into_iter().for_each(|bookie| *named.entry(bookie).or_default() += 1);
                    scene.panel.verdict(id, record, Some(holdings))
                }
                Err(_) => Verdict { short: true, ..Verdict::default() },
            };
            audit.count(&verdict);
            if verdict.has_holes && verdict.has_work() && hint.ledgers.len() < MAX_HINTED_LEDGERS {
                hint.ledgers.push(id.0);
            }
            if verdict.short || verdict.misplaced {
                let problem = match &found {
                    Ok((record, _)) => LedgerProblem::new(id, record, verdict.copies, scene.reason(id, &verdict)),
                    Err(cause) => LedgerProblem::unreadable(id, cause),
                };
                worst.insert((verdict.urgency(), id), problem);
                if worst.len() > MAX_NAMED_LEDGERS {
                    worst.pop_last();
                }
            }
        });
        let (audited, metastore) = futures::future::join(ledgers, self.metastore.members()).await;
        audited?;
        if !hint.ledgers.is_empty() {
            board::commit(&self.meta, Txn::new().put(HINT_KEY, hint.encode_to_vec())).await?;
        }
        let mut nodes = scene.nodes(metastore);
        for node in &mut nodes {
            let bookie = node.id.as_ref().and_then(|id| id.parse::<BookieId>().ok());
            node.ledgers = bookie.map(|id| named.get(&id).copied().unwrap_or(0));
        }
        Ok(Status {
            unsafe_policies: policies.problems(|policy| scene.weakness(policy)),
            fault_domain: scene.cluster.fault_domain.to_string(),
            cluster: scene.cluster.name,
            audit: Audit { problems: worst.into_values().collect(), ..audit },
            settings: scene.settings,
            nodes,
        })
    }
}

impl Audit {
    fn count(&mut self, verdict: &Verdict) {
        self.ledgers += 1;
        self.under_replicated_ledgers += u64::from(verdict.short);
        self.misplaced_ledgers += u64::from(verdict.misplaced);
        self.unavailable_ledgers += u64::from(verdict.copies == 0);
        self.bytes_to_repair = self.bytes_to_repair.saturating_add(verdict.bytes);
    }
}

pub(super) const NO_WORKER: &str = "no autorecovery node is running; start one";

impl Scene {
    fn reason(&self, id: LedgerId, verdict: &Verdict) -> String {
        let waits_for = match verdict.obstacle {
            Some(obstacle) => return obstacle.to_string(),
            None if self.workers.is_empty() => NO_WORKER,
            None if !self.settings.repair && !verdict.drains => "repair is off",
            None if !verdict.has_work() => "a bookie has not said what it holds",
            None if verdict.relocate || verdict.fill => "it is queued for repair",
            None => "it is open, and is closed unless its writer moves by itself",
        };
        self.bulletin.failure_of(id).unwrap_or_else(|| waits_for.to_owned())
    }

    /// Why a policy cannot survive the loss of a fault domain, even with every known bookie up.
    fn weakness(&self, policy: Policy) -> Option<String> {
        let kind = self.cluster.fault_domain;
        let admitted = self.panel.bookies.values().filter(|it| policy.groups().admits(&it.group));
        let domains: BTreeSet<_> = admitted.map(|it| it.location.domain(kind)).collect();
        let is_needed = |domain: &&String| {
            !self.panel.strict.can_place(policy, |it: &Bookie| !it.draining && it.location.domain(kind) != **domain)
        };
        policy.warning().or_else(|| {
            if domains.is_empty() {
                return Some(format!("no bookie is in {}, so writes wait; start some with --group", policy.groups()));
            }
            let needed = domains.iter().find(is_needed)?;
            Some(format!(
                "without {kind} {needed}, too few bookies are left for {}, so writes would wait; add bookies in \
                 other {kind}s, or use a smaller quorum",
                policy.quorum
            ))
        })
    }
}
