//! The ledgers that a cluster holds of a topic which it does not serve.
//!
//! Each is named by a copy's record, or else by the topic's own records, which a former home keeps. The commit that
//! makes a ledger lists it, so none is ever an orphan. A copy that has been verified stays until the topic is active.

use std::collections::{BTreeMap, BTreeSet};

use geminga_meta::{KeyValue, Meta, Range, Txn, Version, numbered_key, trailing_number};
use geminga_model::{LedgerId, NamespaceName, TopicName};
use geminga_topic::keys;
use geminga_topic::offload::{self, File};
use geminga_topic::parcel::{self, Holding};
use prost::Message;

use crate::{Error, Gate};

pub(crate) fn namespace_prefix(namespace: &NamespaceName) -> String {
    format!("migration/copies/{namespace}/")
}

/// A topic's copies are numbered by ledger. The key that is just this is written with each new one, and
/// each attempt.
pub(crate) fn prefix(topic: &TopicName) -> String {
    format!("{}{}/{}/", namespace_prefix(topic.namespace()), topic.domain().as_str(), topic.local())
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Copy {
    /// As in [`Holding`].
    #[prost(uint64, tag = "1")]
    pub content: u64,
    #[prost(bool, tag = "2")]
    pub is_verified: bool,
}

impl Copy {
    /// For the commit that makes its ledger.
    pub fn begin(topic: &TopicName, content: u64) -> Txn {
        let record = Self { content, is_verified: false }.encode_to_vec();
        Txn::new().put(prefix(topic), "").put_numbered(prefix(topic), record)
    }

    pub fn verified(topic: &TopicName, content: u64, ledger: LedgerId) -> Txn {
        Txn::new()
            .if_exists(geminga_ledger::ledger_key(ledger))
            .put(numbered_key(&prefix(topic), ledger.0), Self { content, is_verified: true }.encode_to_vec())
    }
}

/// Deletes a key under [`namespace_prefix`], and its ledger if it has one.
pub(crate) fn deletion(stored: &KeyValue) -> Txn {
    let txn = Txn::new().if_version(&stored.key, stored.version).delete(&stored.key);
    ledger_of(stored).into_iter().fold(txn, geminga_ledger::delete)
}

fn ledger_of(stored: &KeyValue) -> Option<LedgerId> {
    trailing_number(&stored.key).filter(|_| !stored.key.ends_with('/')).map(LedgerId)
}

/// A topic's record and the ledgers that it has, as of one moment.
pub(crate) struct Copies {
    topic: TopicName,
    pub gate: Option<Gate>,
    pub version: Version,
    /// Changes with each new copy.
    list_version: Version,
    copies: BTreeMap<LedgerId, (Copy, KeyValue)>,
    /// What the topic's own records name, each with the key of that record.
    pub holdings: Vec<(String, Holding)>,
    /// Of its offloaded segments.
    pub files: Vec<File>,
    has_orders: bool,
}

impl Copies {
    pub async fn read(meta: &Meta, topic: &TopicName) -> Result<Self, Error> {
        let (record, prefix) = (keys::record(topic), prefix(topic));
        let mut ranges =
            vec![Range::key(&record), Range::prefix(&prefix), Range::prefix(offload::orders_prefix(topic))];
        ranges.extend(parcel::holding_ranges(topic));
        let (copies, holdings, files, has_orders) = Default::default();
        let mut found =
            Self { topic: topic.clone(), gate: None, version: 0, list_version: 0, copies, holdings, files, has_orders };
        for stored in meta.read(ranges).await?.ranges.into_iter().flatten() {
            if stored.key == record {
                (found.gate, found.version) = (Some(Gate::decode(&stored)?), stored.version);
            } else if stored.key == prefix {
                found.list_version = stored.version;
            } else if let Some(ledger) = ledger_of(&stored).filter(|_| stored.key.starts_with(&prefix)) {
                found.copies.insert(ledger, (stored.decode()?, stored));
            } else if stored.key.starts_with(offload::ORDERS) {
                found.has_orders = true;
            } else {
                found.files.extend(parcel::files(topic, &stored)?);
                found.holdings.extend(parcel::holding(topic, &stored)?.map(|holding| (stored.key, holding)));
            }
        }
        Ok(found)
    }

    /// The condition that the topic's record is as it was.
    pub fn same_gate(&self) -> Txn {
        Txn::new().if_version(keys::record(&self.topic), self.version)
    }

    /// The same, and that no copy has been begun.
    pub fn unchanged(&self) -> Txn {
        self.same_gate().if_version(prefix(&self.topic), self.list_version)
    }

    /// The ledgers that are whole, by content.
    pub fn whole(&self) -> BTreeMap<u64, LedgerId> {
        let own = self.holdings.iter().filter(|(_, it)| !it.is_draft).map(|(_, it)| (it.content, it.ledger));
        let copied = self.copies.iter().filter(|(_, (it, _))| it.is_verified).map(|(&id, (it, _))| (it.content, id));
        own.chain(copied).collect()
    }

    /// Deletes the copies that were never finished. A process that is still making one then fails.
    pub fn dropping_unfinished(&self) -> Vec<Txn> {
        self.copies.values().filter(|(copy, _)| !copy.is_verified).map(|(_, stored)| deletion(stored)).collect()
    }

    /// Deletes the topic's own records, and makes a copy of each ledger that only they named.
    pub fn clearing(&self) -> Vec<Txn> {
        let clear = |(key, Holding { content, ledger, is_draft }): &(String, Holding)| match Txn::new().delete(key) {
            txn if self.copies.contains_key(ledger) => txn,
            txn if *is_draft => geminga_ledger::delete(txn, *ledger),
            txn => txn.and(Copy::verified(&self.topic, *content, *ledger)),
        };
        let rest = self.unshelving().delete_prefix(parcel::root(&self.topic));
        [self.unshelving()].into_iter().chain(self.holdings.iter().map(clear)).chain([rest]).collect()
    }

    /// Has the compactor look for files that the topic no longer names. It goes before and after the records' deletion.
    fn unshelving(&self) -> Txn {
        if self.files.is_empty() && !self.has_orders {
            return Txn::new();
        }
        Txn::new().delete_prefix(offload::orders_prefix(&self.topic)).put(offload::changed_key(&self.topic), "")
    }

    /// Deletes the copies that the topic's own records do not name.
    pub fn handing_over(&self) -> Vec<Txn> {
        let named: BTreeSet<_> = self.holdings.iter().map(|(_, holding)| holding.ledger).collect();
        self.copies.iter().filter(|(id, _)| !named.contains(id)).map(|(_, (_, stored))| deletion(stored)).collect()
    }

    /// Deletes the topic, and every ledger of it but those that have a copy's record.
    pub fn deleting(&self) -> Vec<Txn> {
        let delete = |(key, holding): &(String, Holding)| match Txn::new().delete(key) {
            txn if self.copies.contains_key(&holding.ledger) => txn,
            txn => geminga_ledger::delete(txn, holding.ledger),
        };
        let rest = self.unshelving().delete_prefix(parcel::root(&self.topic)).delete(keys::record(&self.topic));
        [self.unshelving()].into_iter().chain(self.holdings.iter().map(delete)).chain([rest]).collect()
    }
}
