//! The rule by which regions agree on metadata. No clock, socket or store: what is seen and heard goes in.
//!
//! Each [`Item`] has one stamped value, or a stamped removal, and the later stamp wins. Changes are not intercepted:
//! a book compares what the region has with what it had at the last look, and stamps each difference that it has not
//! asked for itself. So a value that arrives is never stamped again, and nothing echoes.

use std::collections::{BTreeMap, BTreeSet};

use geminga_admin::policies::keys;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// How long a removal is remembered. A region that stays away for longer may bring the thing back. A revocation is
/// remembered for as long as its holder exists.
const REMOVAL_MEMORY_MS: u64 = 30 * 24 * 3600 * 1000;
const TICKS_PER_MS: u64 = 1000;

/// A hybrid clock's reading: the time, or else one more than the latest reading that was heard of.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub at: u64,
    /// Where the change was made. It breaks ties.
    pub region: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Part {
    /// For a topic, the value says whether it is partitioned.
    Exists,
    /// The greater value wins, whatever its stamp.
    Partitions,
    Policy(String),
    /// One entry of a policy that is a map, such as one role's permissions.
    Entry(String, String),
    /// A tenant's admin role.
    Admin(String),
    /// By its digest.
    Schema(String),
}

impl Part {
    fn is_grant(&self) -> bool {
        match self {
            Self::Entry(name, _) => [keys::PERMISSIONS.name, keys::SUBSCRIPTION_PERMISSIONS.name].contains(&&**name),
            _ => matches!(self, Self::Admin(_)),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Item {
    /// `DOMAIN/NAME`; empty for the tenant or the namespace itself.
    pub topic: String,
    pub part: Part,
}

impl Item {
    pub fn new(topic: &str, part: Part) -> Self {
        Self { topic: topic.to_owned(), part }
    }

    /// The existence of what it is a part of.
    pub fn holder(&self) -> Self {
        Self::new(&self.topic, Part::Exists)
    }
}

/// What regions tell each other. No value is a removal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Fact {
    pub item: Item,
    pub stamp: Stamp,
    pub value: Option<Value>,
    /// Of an existence's removal: the value that it had, which is a topic's kind.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub was: Option<Value>,
}

impl Fact {
    fn beats(&self, other: &Self) -> bool {
        let count = |fact: &Self| fact.value.as_ref().and_then(Value::as_u64);
        match self.item.part {
            Part::Partitions => (count(self), &self.stamp) > (count(other), &other.stamp),
            _ => self.stamp > other.stamp,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub fact: Fact,
    /// What this region had at the last look.
    pub seen: Option<Value>,
    /// When the fact became known here.
    pub since_ms: u64,
    /// Why a removal was not carried out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept: Option<String>,
    /// Of an existence: the regions that are told of it and its parts. Once it is gone, those still to be told.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub to: Vec<String>,
    /// Of an existence: parts were forgotten while it was gone, so they must be heard again if it returns.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lacks_parts: bool,
    /// Of a topic's existence: what tells it from an earlier topic of its name here. 0 if that is not known.
    #[serde(default)]
    pub incarnation: u64,
}

impl Entry {
    /// Whether the region has yet to be made to agree with the fact.
    pub fn is_due(&self) -> bool {
        self.fact.value != self.seen && !self.is_spared()
    }

    /// Whether the fact removes a topic of the other kind. The next look answers it with this one's existence.
    fn is_spared(&self) -> bool {
        self.fact.was.is_some() && self.seen.is_some() && self.fact.was != self.seen
    }
}

/// What one region knows of one tenant, or of one namespace and its topics.
#[derive(Clone, Debug, Default)]
pub(crate) struct Book {
    /// When this changes, other regions send everything again.
    pub edition: u64,
    pub clock: u64,
    pub entries: BTreeMap<Item, Entry>,
    /// The entries that have to be stored, or deleted.
    pub changed: BTreeSet<Item>,
}

impl Book {
    /// Has other regions send everything again.
    pub fn renew(&mut self, edition: u64) {
        self.edition = edition;
        // The edition is stored only along with an entry.
        self.changed.extend(self.entries.keys().next().cloned());
    }

    /// Call this before [`Self::observe`]. What a topic has lost by being deleted and made again is not a removal.
    pub fn note_remade(&mut self, topics: &BTreeSet<&str>, actual: &[(Item, Value)], region: &str, now_ms: u64) {
        if topics.is_empty() {
            return;
        }
        let present: BTreeMap<_, _> = actual.iter().map(|(item, value)| (item, value)).collect();
        let lost = self.entries.iter().filter(|(item, entry)| {
            let was_in_force = entry.seen.is_some() && entry.fact.value.is_some();
            was_in_force && topics.contains(item.topic.as_str()) && !present.contains_key(item)
        });
        for item in lost.map(|(item, _)| item.clone()).collect::<Vec<_>>() {
            let holder = item.holder();
            let Some(&kind) = present.get(&holder) else { continue };
            self.forget(&item);
            self.edition += 1;
            // A new stamp, so that there is a batch to carry the edition.
            let stamp = self.stamp(region, now_ms);
            self.adopt(Fact { item: holder, stamp, value: Some(kind.clone()), was: None }, now_ms);
        }
    }

    fn stamp(&self, region: &str, now_ms: u64) -> Stamp {
        Stamp { at: self.clock.saturating_add(1).max(now_ms * TICKS_PER_MS), region: region.to_owned() }
    }

    /// Takes note of all that the region has. New items are stamped in the order given.
    pub fn observe(&mut self, actual: &[(Item, Value)], region: &str, now_ms: u64) {
        let present: BTreeSet<_> = actual.iter().map(|(item, _)| item).collect();
        let absent: Vec<_> = self.entries.keys().filter(|item| !present.contains(item)).cloned().collect();
        // An existence sorts before its parts. They are forgotten with it, not removed, so a copy that is kept stays whole.
        for item in absent {
            let (entry, holder) = (&self.entries[&item], item.holder());
            let is_old = now_ms.saturating_sub(entry.since_ms) > REMOVAL_MEMORY_MS;
            // A removal that was made before its holder went is still owed to a copy that is kept.
            let is_owed = entry.fact.value.is_none() && !is_old && !matches!(item.part, Part::Schema(_));
            if item != holder && self.is_gone(&holder) && !is_owed {
                self.edit(&holder, |holder| holder.lacks_parts = true);
                self.forget(&item);
            } else if entry.seen.is_some() && item.part == Part::Partitions
                || entry.seen.is_none() && entry.fact.value.is_none() && is_old && !item.part.is_grant()
            {
                self.forget(&item);
            } else {
                self.see(&item, None, region, now_ms);
            }
        }
        for (item, value) in actual {
            self.see(item, Some(value), region, now_ms);
        }
    }

    fn see(&mut self, item: &Item, actual: Option<&Value>, region: &str, now_ms: u64) {
        let before = self.entries.get(item);
        let seen = before.and_then(|entry| entry.seen.as_ref());
        if seen == actual && !before.is_some_and(Entry::is_spared) {
            return;
        }
        let was = seen.filter(|_| actual.is_none() && item.part == Part::Exists).cloned();
        let own = Fact { item: item.clone(), stamp: self.stamp(region, now_ms), value: actual.cloned(), was };
        let count = |value: Option<&Value>| value.and_then(Value::as_u64);
        let has_shrunk =
            item.part == Part::Partitions && before.is_some_and(|it| count(actual) < count(it.seen.as_ref()));
        let has_returned = actual.is_some() && before.is_some_and(|entry| entry.lacks_parts);
        if before.is_none_or(|entry| entry.fact.value != own.value) {
            self.adopt(own, now_ms);
        }
        self.edition += u64::from(has_shrunk || has_returned);
        self.edit(item, |entry| {
            (entry.seen, entry.kept) = (actual.cloned(), None);
            entry.lacks_parts &= !has_returned;
        });
    }

    /// Takes note of what another region says. Call [`Self::observe`] first, so that this region's changes have their say.
    pub fn hear(&mut self, fact: Fact, now_ms: u64) {
        let holder = fact.item.holder();
        if fact.item != holder && self.is_gone(&holder) {
            self.edit(&holder, |holder| holder.lacks_parts = true);
        } else {
            self.adopt(fact, now_ms);
        }
    }

    fn adopt(&mut self, fact: Fact, since_ms: u64) {
        self.clock = self.clock.max(fact.stamp.at);
        let item = fact.item.clone();
        match self.entries.get_mut(&item) {
            Some(entry) if !fact.beats(&entry.fact) => return,
            Some(entry) => (entry.fact, entry.since_ms, entry.kept) = (fact, since_ms, None),
            None => {
                let entry = Entry {
                    fact,
                    seen: None,
                    since_ms,
                    kept: None,
                    to: Vec::new(),
                    lacks_parts: false,
                    incarnation: 0,
                };
                self.entries.insert(item.clone(), entry);
            }
        }
        self.changed.insert(item);
    }

    /// Neither here nor about to be.
    fn is_gone(&self, holder: &Item) -> bool {
        self.entries.get(holder).is_none_or(|entry| entry.fact.value.is_none() && entry.seen.is_none())
    }

    pub fn edit(&mut self, item: &Item, change: impl FnOnce(&mut Entry)) {
        let Some(entry) = self.entries.get_mut(item) else { return };
        let before = entry.clone();
        change(entry);
        if *entry != before {
            self.changed.insert(item.clone());
        }
    }

    fn forget(&mut self, item: &Item) {
        self.entries.remove(item);
        self.changed.insert(item.clone());
    }

    /// The regions that are told of anything.
    pub fn remotes(&self) -> BTreeSet<&str> {
        self.entries.values().flat_map(|entry| &entry.to).map(String::as_str).collect()
    }

    /// What a region is told, in the order in which to tell it. A topic brings its namespace, but not that one's removal.
    pub fn told_to(&self, remote: &str) -> Vec<&Entry> {
        let is_told = |holder: &Entry| holder.to.iter().any(|it| it == remote);
        let own = self.entries.get(&Item::new("", Part::Exists));
        let is_brought = own.is_some_and(|it| it.fact.value.is_some())
            && self.entries.values().any(|holder| holder.seen.is_some() && is_told(holder));
        let mut told: Vec<_> = self.entries.values().collect();
        told.retain(|Entry { fact, .. }| {
            is_brought && fact.item.topic.is_empty() || self.entries.get(&fact.item.holder()).is_some_and(is_told)
        });
        told.sort_by(|a, b| turn(&a.fact).cmp(&turn(&b.fact)));
        told
    }
}

/// A namespace is made first and deleted last, and a topic's schemas keep their order.
fn turn(fact: &Fact) -> (bool, &str, Option<&Stamp>) {
    let Fact { item: Item { topic, part }, stamp, value, .. } = fact;
    let is_last = topic.is_empty() && *part == Part::Exists && value.is_none();
    (is_last, topic, matches!(part, Part::Schema(_)).then_some(stamp))
}
