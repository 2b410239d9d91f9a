//! One look at a tenant or a namespace: its book and all that it has, read at one revision; and storing the book.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use geminga_admin::policies::{Level, Policies};
use geminga_meta::{KeyValue, Range, Txn, Version};
use geminga_migrate::closed_key;
use geminga_model::{NamespaceName, TopicName};
use geminga_schema::Subject;
use geminga_topic::{TopicHandle, keys, wall_clock_ms};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::book::{Book, Entry, Item, Part};
use super::wire::{Definition, Receipt, digest};
use super::{Error, Scope, items};
use crate::catalog::records::{self, Namespace, Partitioned, Tenant, decode, encode};
use crate::service::Shared;

/// Topics, policies, permissions, schemas and remembered removals, of one namespace.
const MAX_ITEMS: usize = 200_000;
const MAX_ENTRIES_PER_COMMIT: usize = 1000;
const MAX_BYTES_PER_COMMIT: usize = 1 << 20;
const MAX_TOPICS_PER_READ: usize = 256;
const MAX_KEPT_SHOWN: usize = 32;

/// It is rewritten with every change of its book.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Head {
    edition: u64,
    clock: u64,
    kept: Vec<String>,
}

/// The digest of each stored schema, by its key and the version of that.
pub(super) type Digests = HashMap<(String, Version), String>;

pub(crate) struct Look {
    pub book: Book,
    /// Where each schema is stored.
    pub schemas: BTreeMap<Item, String>,
    version: Version,
}

#[derive(Default)]
struct Actual {
    items: Vec<(Item, Value)>,
    /// The regions that each topic is sent to; and, under the empty name, the namespace or the tenant.
    remotes: BTreeMap<String, Vec<String>>,
    schemas: BTreeMap<Item, String>,
    /// Of the partitioned topics whose records say it.
    created_ms: BTreeMap<String, u64>,
}

pub(super) fn new_edition() -> u64 {
    rand::random_range(1..1 << 52)
}

impl Look {
    /// What was deleted elsewhere and is kept here, with the region that deleted it.
    pub fn kept(&self, scope: &Scope, here: &str) -> Vec<(&str, String)> {
        let kept = self.book.entries.values().filter_map(|Entry { fact, kept, .. }| {
            let (origin, why) = (fact.stamp.region.as_str(), kept.as_ref()?);
            Some((
                origin,
                format!("{} was deleted in {origin} and is kept in {here}: {why}", scope.describe(&fact.item)),
            ))
        });
        kept.take(MAX_KEPT_SHOWN).collect()
    }
}

fn is_remade(book: &Book, holder: &Item, incarnation: u64) -> bool {
    book.entries.get(holder).is_some_and(|it| it.seen.is_some() && ![0, incarnation].contains(&it.incarnation))
}

impl Shared {
    /// What a sender needs to know of a book, without reading it.
    pub(crate) async fn receipt(&self, scope: &Scope) -> Result<Receipt, Error> {
        let stored = self.meta.get(&records::follow_head_key(scope.as_str())).await?;
        let Head { edition, clock, kept } = stored.as_ref().map(decode).transpose()?.unwrap_or_default();
        Ok(Receipt { edition, clock, kept, ..Receipt::default() })
    }

    /// Whether a topic that is missing here has been deleted, here or elsewhere, and not made again since.
    pub(crate) async fn was_deleted(&self, topic: &TopicName) -> Result<bool, geminga_meta::Error> {
        if self.catalog.is_partition(topic) {
            return Ok(false);
        }
        // If it was there at the last look, its deletion is about to be noticed.
        Ok(self.existence(topic).await?.is_some_and(|entry| entry.fact.value.is_none() || entry.seen.is_some()))
    }

    /// Whether the word that a topic exists is another region's.
    pub(crate) async fn was_made_elsewhere(&self, topic: &TopicName) -> Result<bool, geminga_meta::Error> {
        let fact = self.existence(topic).await?.map(|entry| entry.fact);
        Ok(fact.is_some_and(|fact| fact.value.is_some() && fact.stamp.region != self.catalog.region()))
    }

    async fn existence(&self, topic: &TopicName) -> Result<Option<Entry>, geminga_meta::Error> {
        let whole = topic.as_partition().map_or_else(|| topic.clone(), |(parent, _)| parent);
        let item = Item::new(&format!("{}/{}", whole.domain().as_str(), whole.local()), Part::Exists);
        let key = format!("{}{}", records::follow_items_prefix(topic.namespace().as_str()), digest(&item));
        self.meta.get(&key).await?.as_ref().map(decode).transpose()
    }

    /// The book, with this region's latest changes in it. Those are not stored yet.
    ///
    /// If the book is begun in order to receive, what the region has so far yields to what it is sent.
    pub(super) async fn look(&self, scope: &Scope, digests: &mut Digests, is_receiving: bool) -> Result<Look, Error> {
        let mut ranges = vec![
            Range::key(records::follow_head_key(scope.as_str())),
            Range::prefix(records::follow_items_prefix(scope.as_str())),
        ];
        match scope {
            Scope::Tenant(tenant) => ranges.push(Range::key(records::tenant_key(tenant))),
            Scope::Namespace(name) => ranges.extend([
                Range::key(closed_key(name)),
                Range::key(records::namespace_key(name)),
                Range::prefix(records::partitioned_prefix(name)),
                Range::prefix(keys::listing(name)).keys_only(),
                Range::prefix(records::topic_policies_prefix(name)),
                Range::prefix(Subject::namespace_prefix(name)).keys_only(),
            ]),
        }
        let read = self.meta.read(ranges).await?;
        let (revision, ranges) = (read.revision, read.ranges);
        let (head, stored) = (ranges[0].first(), &ranges[1]);
        let actual = match scope {
            Scope::Tenant(tenant) => self.tenant_items(tenant, ranges[2].first())?,
            // Its records here are incomplete, or are a former home's. Their absence is no deletion.
            Scope::Namespace(_) if !ranges[2].is_empty() => return Err(Error::Moving),
            Scope::Namespace(name) => self.namespace_items(name, &ranges[3..], digests).await?,
        };
        if actual.items.len().max(stored.len()) > MAX_ITEMS {
            return Err(Error::Failed(format!("{} has more than {MAX_ITEMS} items of metadata", scope.as_str())));
        }
        let fresh = || Head { edition: new_edition(), ..Head::default() };
        let Head { edition, clock, .. } = head.map(decode).transpose()?.unwrap_or_else(fresh);
        let entries = stored.iter().map(|it| decode(it).map(|entry: Entry| (entry.fact.item.clone(), entry)));
        let mut book = Book { edition, clock, entries: entries.collect::<Result<_, _>>()?, ..Book::default() };
        let now_ms = if is_receiving && head.is_none() { 0 } else { wall_clock_ms() };
        let incarnations = self.incarnations(scope, &book, &actual, revision).await?;
        let remade = incarnations.iter().filter(|(holder, now)| is_remade(&book, holder, *now));
        let remade = remade.map(|(holder, _)| holder.topic.as_str()).collect();
        book.note_remade(&remade, &actual.items, self.catalog.region(), now_ms);
        book.observe(&actual.items, self.catalog.region(), now_ms);
        for (holder, incarnation) in incarnations {
            book.edit(&holder, |entry| entry.incarnation = incarnation);
        }
        for (topic, remotes) in actual.remotes {
            book.edit(&Item::new(&topic, Part::Exists), |entry| entry.to = remotes);
        }
        Ok(Look { book, schemas: actual.schemas, version: head.map_or(0, |head| head.version) })
    }

    /// When each topic that has policies or schemas to lose was made. An older release's partitioned one goes by its
    /// first partition.
    async fn incarnations(
        &self,
        scope: &Scope,
        book: &Book,
        actual: &Actual,
        revision: Version,
    ) -> Result<Vec<(Item, u64)>, Error> {
        let mut furnished = BTreeSet::new();
        let seen = book.entries.values().filter(|entry| entry.seen.is_some()).map(|entry| &entry.fact.item);
        for item in seen.chain(actual.items.iter().map(|(item, _)| item)) {
            if !matches!(item.part, Part::Exists | Part::Partitions) {
                furnished.insert(item.topic.as_str());
            }
        }
        let (mut found, mut holders, mut topics) = (Vec::new(), Vec::new(), Vec::new());
        for (item, is_partitioned) in actual.items.iter().filter(|(item, _)| item.part == Part::Exists) {
            let Some(topic) = scope.topic(item).filter(|_| furnished.contains(item.topic.as_str())) else { continue };
            if let Some(created_ms) = actual.created_ms.get(&item.topic) {
                found.push((item.clone(), *created_ms));
            } else {
                holders.push((item, *is_partitioned == true));
                topics.push(if *is_partitioned == true { topic.partition(0) } else { topic });
            }
        }
        for (holders, topics) in holders.chunks(MAX_TOPICS_PER_READ).zip(topics.chunks(MAX_TOPICS_PER_READ)) {
            let times = TopicHandle::creation_times(&self.meta, topics).await?;
            let listed = self.meta.read(topics.iter().map(|it| Range::key(keys::record(it))).collect()).await?.ranges;
            for (((holder, may_lack), time), listed) in holders.iter().zip(times).zip(listed) {
                // If it has been deleted or made since the look, that time is not of the topic whose parts were read.
                if listed.first().map_or(!may_lack, |record| record.version > revision) {
                    return Err(Error::Raced);
                }
                found.push(((*holder).clone(), time.map_or(0, |(created_ms, _)| created_ms)));
            }
        }
        Ok(found)
    }

    fn tenant_items(&self, name: &str, stored: Option<&KeyValue>) -> Result<Actual, Error> {
        let mut actual = Actual::default();
        let Some(tenant) = stored.map(decode::<Tenant>).transpose()? else { return Ok(actual) };
        let parts = [Part::Exists].into_iter().chain(tenant.admin_roles.into_iter().flatten().map(Part::Admin));
        actual.items.extend(parts.map(|part| (Item::new("", part), true.into())));
        // A tenant is emptied before it is deleted, and remembers its regions until then.
        if self.catalog.has_namespaces(name) {
            let linked = self.catalog.linked(&format!("{name}/")).into_values().flatten();
            actual.remotes.insert(String::new(), BTreeSet::from_iter(linked).into_iter().collect());
        }
        Ok(actual)
    }

    async fn namespace_items(
        &self,
        name: &NamespaceName,
        ranges: &[Vec<KeyValue>],
        digests: &mut Digests,
    ) -> Result<Actual, Error> {
        let mut actual = Actual::default();
        let [record, partitioned, listing, own_policies, schemas] = ranges else { return Ok(actual) };
        let Some(Namespace { policies, .. }) = record.first().map(decode).transpose()? else { return Ok(actual) };
        let mut add = |topic: &str, part, value| actual.items.push((Item::new(topic, part), value));
        let usual = self.catalog.remotes_in(&policies).unwrap_or_default();
        actual.remotes.insert(String::new(), usual.clone());
        add("", Part::Exists, true.into());
        items::parts(&policies, Level::Namespace).into_iter().for_each(|(part, value)| add("", part, value));
        let skipped = records::partitioned_prefix(name).len();
        for stored in partitioned {
            let topic = &stored.key[skipped..];
            add(topic, Part::Exists, true.into());
            let Partitioned { partitions, created_ms, .. } = decode(stored)?;
            add(topic, Part::Partitions, partitions.into());
            actual.created_ms.extend((created_ms != 0).then(|| (topic.to_owned(), created_ms)));
            actual.remotes.insert(topic.to_owned(), usual.clone());
        }
        for topic in listing.iter().filter_map(|it| keys::topic_of(&it.key)).filter(|it| it.as_partition().is_none()) {
            let topic = format!("{}/{}", topic.domain().as_str(), topic.local());
            add(&topic, Part::Exists, false.into());
            actual.remotes.insert(topic, usual.clone());
        }
        let skipped = records::topic_policies_prefix(name).len();
        for stored in own_policies {
            let (topic, own) = (&stored.key[skipped..], decode::<Policies>(stored)?);
            let Some(remotes) = actual.remotes.get_mut(topic) else { continue };
            *remotes = self.catalog.remotes_in(&own).unwrap_or_else(|| usual.clone());
            items::parts(&own, Level::Topic).into_iter().for_each(|(part, value)| add(topic, part, value));
        }
        let (skipped, mut used) = (Subject::namespace_prefix(name).len(), Digests::new());
        for KeyValue { key, version, .. } in schemas {
            let Some((local, _)) = key[skipped..].rsplit_once("/versions/") else { continue };
            let holders = ["persistent", "non-persistent"].map(|domain| format!("{domain}/{local}"));
            let Some(topic) = holders.iter().find(|topic| actual.remotes.contains_key(*topic)) else { continue };
            let place = (key.clone(), *version);
            let digest = match digests.remove(&place) {
                Some(known) => known,
                None => digest(&self.definition(key).await?.ok_or(Error::Raced)?),
            };
            add(topic, Part::Schema(digest.clone()), true.into());
            actual.schemas.insert(Item::new(topic, Part::Schema(digest.clone())), key.clone());
            used.insert(place, digest);
        }
        *digests = used;
        Ok(actual)
    }

    pub(super) async fn definition(&self, key: &str) -> Result<Option<Definition>, Error> {
        let stored = self.meta.get(key).await?.as_ref().map(geminga_schema::Version::decode).transpose();
        Ok(stored.map_err(|cause| Error::Failed(cause.to_string()))?.map(|version| Definition::of(&version.schema)))
    }

    /// Stores what has changed in a book, unless another broker has done so since the look.
    pub(crate) async fn store(&self, scope: &Scope, look: &mut Look) -> Result<(), Error> {
        if look.book.changed.is_empty() {
            return Ok(());
        }
        let (key, prefix) = (records::follow_head_key(scope.as_str()), records::follow_items_prefix(scope.as_str()));
        let kept = look.kept(scope, self.catalog.region()).into_iter().map(|(_, text)| text).collect();
        let (book, mut txn, mut bytes) = (&mut look.book, Txn::new(), 0);
        let head = encode(&Head { edition: book.edition, clock: book.clock, kept });
        while let Some(item) = book.changed.pop_first() {
            let (place, value) = (format!("{prefix}{}", digest(&item)), book.entries.get(&item).map(encode));
            bytes += value.as_ref().map_or(0, Vec::len);
            txn = match value {
                Some(value) => txn.put(place, value),
                None => txn.delete(place),
            };
            if book.changed.is_empty() || txn.ops.len() >= MAX_ENTRIES_PER_COMMIT || bytes >= MAX_BYTES_PER_COMMIT {
                txn = txn.if_version(&key, look.version);
                let is_spent = book.changed.is_empty() && book.entries.is_empty();
                txn = if is_spent { txn.delete(&key) } else { txn.put(&key, head.clone()) };
                if let Scope::Namespace(name) = scope {
                    txn = txn.if_absent(closed_key(name));
                }
                let outcome = self.meta.commit(std::mem::take(&mut txn)).await?;
                (look.version, bytes) = (outcome.committed().ok_or(Error::Raced)?.revision, 0);
            }
        }
        Ok(())
    }
}
