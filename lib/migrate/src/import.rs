//! One topic's way to the target, taken by one of the target's brokers.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use geminga_ledger::{Closed, Error as LedgerError, Ledgers, Pace, Policy};
use geminga_meta::{ID_COUNTER_KEY, KeyValue, Meta, Range, Txn, Version};
use geminga_model::{ClusterNumber, LedgerId, TopicName};
use geminga_sabotage::{Rule, broken};
use geminga_topic::offload::File;
use geminga_topic::parcel::{self, Holding};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::copies::{Copies, Copy};
use crate::gate::{settle, unseal, while_at};
use crate::records::{Stage, decided_key};
use crate::store::{commit, commit_all, read_all};
use crate::transfer::transfer;
use crate::{Error, Gate, Shelves};

/// A topic is sealed once it lacks no more than this, or than what was just copied within [`QUICK_ROUND`].
const SMALL_TAIL_BYTES: u64 = 1 << 20;
const QUICK_ROUND: Duration = Duration::from_millis(300);
const MAX_ROUNDS: usize = 20;
const CONCURRENT_LEDGERS: usize = 4;
/// Written by whoever raises the id counter, so that two do not both make up the same shortfall.
const RAISED_KEY: &str = "migration/raised";
/// The counter is raised this many ids too far, so that the next topics need not raise it again.
const RAISE_MARGIN_IDS: u64 = 64;

pub struct Import<'a> {
    pub topic: &'a TopicName,
    pub migration: u64,
    pub source: &'a Meta,
    pub source_ledgers: &'a Ledgers,
    pub target: &'a Meta,
    pub target_ledgers: &'a Ledgers,
    /// None if the target has no object store.
    pub shelves: Option<&'a dyn Shelves>,
    /// The topic's, in the target.
    pub placement: Policy,
    /// Bounds the ledgers that a process copies at once, apart from those that clients wait for.
    pub turns: &'a Semaphore,
}

/// Counts bytes, and holds nothing up.
#[derive(Default)]
struct Tab(AtomicUsize);

impl Pace for Tab {
    async fn admit(&self, bytes: usize) {
        self.0.fetch_add(bytes, Ordering::Relaxed);
    }
}

impl Import<'_> {
    /// The size of what the target lacks.
    pub async fn bytes_left(&self) -> Result<u64, Error> {
        self.bytes_left_by_store().await.map(|(ledgers, files)| ledgers + files)
    }

    /// The same, of ledgers and of files.
    pub async fn bytes_left_by_store(&self) -> Result<(u64, u64), Error> {
        let (lacking, files) = self.lacking(&Copies::read(self.target, self.topic).await?).await?;
        let mut bytes = 0;
        for holding in lacking {
            bytes += match self.source_ledgers.extent(holding.ledger).await {
                Err(LedgerError::NotFound) => 0,
                extent => extent?.bytes,
            };
        }
        Ok((bytes, files.iter().map(|file| file.bytes).sum()))
    }

    /// Copies all that the topic has now. Its open ledger is fenced for that, and its owner goes on in another.
    pub async fn copy(&self, pace: &impl Pace) -> Result<(), Error> {
        let (arriving, copies) = (self.arriving().await?, Copies::read(self.target, self.topic).await?);
        if copies.gate == Some(Gate::Active) {
            return Ok(());
        }
        let guard = arriving.and(copies.same_gate());
        commit_all(self.target, &guard, copies.dropping_unfinished()).await?;
        let (lacking, files) = self.lacking(&copies).await?;
        for file in &files {
            let _turn = self.turns.acquire().await;
            self.copy_file(file, &guard, pace).await?;
        }
        let copy = |holding| {
            let guard = &guard;
            async move {
                let _turn = self.turns.acquire().await;
                self.copy_ledger(holding, guard, pace).await.map(drop)
            }
        };
        stream::iter(lacking).map(copy).buffer_unordered(CONCURRENT_LEDGERS).try_collect().await
    }

    /// Catches up, has `seal` end the writes at the source, copies the rest, and commits the move.
    pub async fn switch(
        &self,
        pace: &impl Pace,
        seal: impl Future<Output = Result<Version, Error>> + Send,
    ) -> Result<(), Error> {
        if let (Some(Gate::Active | Gate::Sealed { .. }), _) = Gate::read(self.source, self.topic).await? {
            self.catch_up(pace).await?;
            let (attempt, tab) = (seal.await?, Tab::default());
            if let Err(error) = self.attempt(attempt, &tab).await {
                unseal(self.source, self.topic, attempt).await?;
                return Err(error);
            }
            settle(self.source, self.target, self.topic, self.migration).await?;
            pace.admit(tab.0.into_inner()).await;
            return Ok(());
        }
        settle(self.source, self.target, self.topic, self.migration).await.map(drop)
    }

    async fn catch_up(&self, pace: &impl Pace) -> Result<(), Error> {
        let mut small_bytes = SMALL_TAIL_BYTES;
        for _ in 0..MAX_ROUNDS {
            let (bytes, began) = (self.bytes_left().await?, Instant::now());
            if bytes <= small_bytes {
                return Ok(());
            }
            self.copy(pace).await?;
            small_bytes = if began.elapsed() < QUICK_ROUND { 2 * bytes } else { SMALL_TAIL_BYTES };
        }
        Err(Error::Blocked(format!("{} is written faster than it is copied: raise the rate", self.topic)))
    }

    async fn arriving(&self) -> Result<Txn, Error> {
        while_at(self.target, self.topic, self.migration, &[Stage::Arriving]).await
    }

    async fn lacking(&self, copies: &Copies) -> Result<(Vec<Holding>, Vec<File>), Error> {
        let (whole, original) = (copies.whole(), Copies::read(self.source, self.topic).await?);
        let files = self.lacking_files(&original).await?;
        let holdings = original.holdings.into_iter().map(|(_, holding)| holding);
        Ok((holdings.filter(|it| !it.is_draft && !whole.contains_key(&it.content)).collect(), files))
    }

    /// Gives `None` for a ledger that the source has deleted meanwhile.
    async fn copy_ledger(&self, holding: Holding, guard: &Txn, pace: &impl Pace) -> Result<Option<LedgerId>, Error> {
        let Holding { content, ledger: original, .. } = holding;
        let copying = async {
            let end = self.end_of(original).await?;
            let (owner, listing) = (self.topic.to_string(), Copy::begin(self.topic, content));
            let writer = self.target_ledgers.create(self.placement, &owner, guard, listing).await?;
            let copy = writer.id();
            transfer((self.source_ledgers, original, end), self.target_ledgers, writer, pace).await?;
            commit(self.target, guard.clone().and(Copy::verified(self.topic, content, copy))).await.map(|_| copy)
        };
        match copying.await {
            Err(_) if self.source_ledgers.record(original).await == Err(LedgerError::NotFound) => Ok(None),
            copied => copied.map(Some),
        }
    }

    async fn end_of(&self, original: LedgerId) -> Result<Closed, Error> {
        let ledgers = self.source_ledgers;
        Ok(if broken(Rule::G1) {
            ledgers.extent(original).await?
        } else {
            ledgers.recover(original, &Txn::new()).await?
        })
    }

    /// Stages the sealed topic at the target, and then decides at the source.
    async fn attempt(&self, attempt: Version, tab: &Tab) -> Result<(), Error> {
        let (topic, migration) = (self.topic, self.migration);
        let (root, guard) = (parcel::root(topic), self.claim(attempt).await?);
        let clear = async {
            let copies = Copies::read(self.target, topic).await?;
            commit_all(self.target, &guard, [copies.dropping_unfinished(), copies.clearing()].concat()).await?;
            Ok(copies.whole())
        };
        let raise = raise_counter(self.source, self.target);
        let (records, whole, ()) = tokio::try_join!(biased; read_all(self.source, &root), clear, raise)?;
        let mut records = self.relocated(records, whole, &guard, tab).await?;
        self.reshelve(&mut records, &guard, tab).await?;
        let put = |stored: &KeyValue| Txn::new().put(&stored.key, stored.value.clone());
        commit_all(self.target, &guard, records.iter().map(put).collect()).await?;
        let staged = read_all(self.target, &root).await?;
        if !staged.iter().map(|it| (&it.key, &it.value)).eq(records.iter().map(|it| (&it.key, &it.value))) {
            return Err(Error::overtaken());
        }
        let undecided = while_at(self.source, topic, migration, &[Stage::Switching, Stage::Closing]).await?;
        let decision = Gate::Moved { migration, attempt }.put(topic, attempt).put(decided_key(topic.namespace()), "");
        commit(self.source, undecided.and(decision)).await.map(drop)
    }

    /// Makes the target's record of the topic this attempt's, and returns the conditions that hold while it is.
    async fn claim(&self, attempt: Version) -> Result<Txn, Error> {
        let (arriving, (gate, version)) =
            tokio::try_join!(biased; self.arriving(), Gate::read(self.target, self.topic))?;
        let is_later = |of, staged| of == self.migration && staged >= attempt;
        if matches!(gate, Some(Gate::Incoming { migration, attempt }) if is_later(migration, attempt))
            || gate == Some(Gate::Active)
        {
            return Err(Error::overtaken());
        }
        let claim = Gate::Incoming { migration: self.migration, attempt }.put(self.topic, version);
        // Whoever cleans up reads the copies first, and ends only if there are none, so it cannot miss this.
        let claim = claim.put(crate::copies::prefix(self.topic), "");
        let version = commit(self.target, arriving.clone().and(claim)).await?;
        Ok(arriving.if_version(geminga_topic::keys::record(self.topic), version))
    }

    /// The topic's records, naming the target's ledgers. Those that the target lacks are copied.
    async fn relocated(
        &self,
        records: Vec<KeyValue>,
        mut whole: BTreeMap<u64, LedgerId>,
        guard: &Txn,
        tab: &Tab,
    ) -> Result<Vec<KeyValue>, Error> {
        let mut relocated = Vec::with_capacity(records.len());
        for mut stored in records {
            match parcel::holding(self.topic, &stored)? {
                Some(Holding { is_draft: true, .. }) => continue,
                Some(holding) => {
                    let copy = match whole.remove(&holding.content) {
                        Some(copy) => copy,
                        None => self.copy_ledger(holding, guard, tab).await?.ok_or_else(Error::overtaken)?,
                    };
                    stored.value = parcel::with_ledger(&stored, copy);
                }
                None => {}
            }
            relocated.push(stored);
        }
        Ok(relocated)
    }
}

/// G3: the target's next id is above all that the source has handed out.
pub(crate) async fn raise_counter(source: &Meta, target: &Meta) -> Result<(), Error> {
    let count = |stored: Option<&KeyValue>| stored.and_then(KeyValue::counter).unwrap_or(0);
    let theirs = count(source.get(ID_COUNTER_KEY).await?.as_ref());
    while !broken(Rule::G3) {
        let found = target.read(vec![Range::key(ID_COUNTER_KEY), Range::key(RAISED_KEY)]).await?.ranges;
        let ours = count(found.first().and_then(|range| range.first()));
        if ours >= theirs {
            break;
        }
        let version = found.last().and_then(|range| range.first()).map_or(0, |stored| stored.version);
        let by = ((theirs - ours) / ClusterNumber::COUNT + RAISE_MARGIN_IDS) * ClusterNumber::COUNT;
        let raise = Txn::new().if_version(RAISED_KEY, version).put(RAISED_KEY, "").advance(ID_COUNTER_KEY, by);
        _ = target.commit(raise).await?;
    }
    Ok(())
}
