//! Tells one region what it lacks of one book.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Method;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout_at};

use super::book::{Entry, Part};
use super::desk::{Peer, Source};
use super::wire::{self, Batch, IDENTITY, INBOX, Identity, MAX_FACTS_PER_BATCH, Receipt};
use super::{Desk, Look};
use crate::catalog::records::encode;
use crate::service::Shared;

/// The admin API takes bodies of 1 MiB.
const MAX_BATCH_BYTES: usize = 1000 << 10;
/// For a batch, which may make hundreds of topics.
const BATCH_PATIENCE: Duration = Duration::from_secs(20);
const PROBE_PATIENCE: Duration = Duration::from_secs(2);
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(100);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(2);
/// How often a region that lacks nothing is asked whether it still has its book.
const CHECK_INTERVAL: Duration = Duration::from_secs(15);

struct Sender {
    shared: Arc<Shared>,
    desk: Arc<Desk>,
    remote: String,
    /// Of the other book. It goes back only if that is restored from a backup.
    clock: u64,
}

impl Shared {
    pub(super) async fn send(self: Arc<Self>, desk: Arc<Desk>, remote: String) {
        let (mut latest, mut delay) = (desk.latest.subscribe(), FIRST_RETRY_DELAY);
        let (mut sender, mut check_at) = (Sender { shared: self, desk, remote, clock: 0 }, Instant::now());
        loop {
            let Some(look) = latest.borrow_and_update().clone() else { return };
            let pending = sender.with_peer(|peer| peer.pending(&look, &sender.remote));
            let outcome = match pending.is_empty() {
                false => sender.tell_all(&look, &pending).await,
                true if Instant::now() >= check_at => sender.exchange(Method::GET, Bytes::new()).await.map(|_| true),
                true => {
                    _ = timeout_at(check_at, latest.changed()).await;
                    continue;
                }
            };
            let problem = outcome.as_ref().err().cloned();
            sender.with_peer(|peer| peer.problem.clone_from(&problem));
            if outcome == Ok(true) {
                (delay, check_at) = (FIRST_RETRY_DELAY, Instant::now() + CHECK_INTERVAL);
                continue;
            }
            // Said once, and late: the first failure is often only a namespace that has overtaken its tenant.
            if let Some(problem) = problem.filter(|_| delay == FIRST_RETRY_DELAY * 8) {
                tracing::warn!(
                    "the metadata of {} does not reach {}: {problem}",
                    sender.desk.scope.as_str(),
                    sender.remote
                );
            }
            sleep(delay).await;
            delay = (delay * 2).min(MAX_RETRY_DELAY);
        }
    }

    /// Why a region must not be linked to, if it answers soon and there is a reason.
    pub(crate) async fn objection_to(&self, remote: &str) -> Option<String> {
        let other: Identity = self.ask(remote, Method::GET, IDENTITY, Bytes::new(), PROBE_PATIENCE).await.ok()?;
        self.identity().objection(remote, &other)
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        remote: &str,
        method: Method,
        path: &str,
        body: Bytes,
        patience: Duration,
    ) -> Result<T, String> {
        let reply = self.links.get(remote)?.call(method, path, body, patience).await?;
        if !reply.status().is_success() {
            let body = serde_json::from_slice::<Value>(reply.body()).unwrap_or_default();
            let reason = body["reason"].as_str().unwrap_or("no reason is given");
            return Err(format!("{remote} answers {}: {reason:.500}", reply.status().as_u16()));
        }
        serde_json::from_slice(reply.body()).map_err(|cause| format!("the answer of {remote} cannot be read: {cause}"))
    }
}

impl Sender {
    fn with_peer<T>(&self, change: impl FnOnce(&mut Peer) -> T) -> T {
        change(self.desk.peers.lock().entry(self.remote.clone()).or_default())
    }

    /// Returns whether all has been taken. A fact that fails holds up no other.
    async fn tell_all(&mut self, look: &Look, pending: &[&Entry]) -> Result<bool, String> {
        let (mut outcome, mut rest) = (Ok(true), pending);
        while !rest.is_empty() {
            let batch = self.fill(look, rest).await?;
            let used = batch.facts.len();
            let again = if used == 0 {
                let item = self.desk.scope.describe(&rest[0].fact.item);
                [(0, Some(format!("{item} is larger than the {MAX_BATCH_BYTES} bytes that can be sent")))].into()
            } else {
                self.exchange(Method::POST, encode(&batch).into()).await?.again
            };
            let taken = batch.facts.into_iter().enumerate().filter(|(index, _)| !again.contains_key(index));
            let taken: Vec<_> = taken.map(|(_, fact)| fact).collect();
            let has_deleted = taken.iter().any(|fact| fact.item.part == Part::Exists && fact.value.is_none());
            self.with_peer(|peer| peer.known.extend(taken.into_iter().map(|fact| (fact.item, fact.stamp))));
            if has_deleted {
                self.desk.stirred.notify_one();
            }
            for problem in again.into_values() {
                outcome = outcome.and_then(|_| problem.map_or(Ok(false), Err));
            }
            rest = &rest[used.max(1)..];
        }
        outcome
    }

    /// As many of the first entries as a batch has room for.
    async fn fill(&self, look: &Look, entries: &[&Entry]) -> Result<Batch, String> {
        let (from, to, edition) = (self.shared.identity(), self.remote.clone(), look.book.edition);
        let (mut batch, mut bytes) = (Batch { from, to, edition, facts: Vec::new(), schemas: BTreeMap::new() }, 0);
        for Entry { fact, .. } in entries.iter().take(MAX_FACTS_PER_BATCH) {
            let schema = match (&fact.item.part, look.schemas.get(&fact.item).filter(|_| fact.value.is_some())) {
                (Part::Schema(digest), Some(key)) => {
                    let found = self.shared.definition(key).await.map_err(|cause| cause.to_string())?;
                    let found = found.filter(|it| wire::digest(it) == *digest);
                    Some((digest.clone(), found.ok_or("a schema has just been deleted")?))
                }
                _ => None,
            };
            bytes += encode(fact).len() + encode(&schema).len();
            if bytes > MAX_BATCH_BYTES {
                break;
            }
            batch.facts.push(fact.clone());
            batch.schemas.extend(schema);
        }
        Ok(batch)
    }

    async fn exchange(&mut self, method: Method, body: Bytes) -> Result<Receipt, String> {
        let path = format!("{INBOX}/{}", self.desk.scope.as_str());
        let receipt: Receipt = self.shared.ask(&self.remote, method, &path, body, BATCH_PATIENCE).await?;
        let was_restored = receipt.clock < std::mem::replace(&mut self.clock, receipt.clock);
        self.with_peer(|peer| {
            peer.note_edition(Source::Receipt, receipt.edition);
            if was_restored {
                peer.known.clear();
            }
            if !peer.kept.is_empty() && receipt.kept.is_empty() {
                self.desk.stirred.notify_one();
            }
            peer.kept.clone_from(&receipt.kept);
        });
        Ok(receipt)
    }
}
