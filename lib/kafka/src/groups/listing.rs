//! Groups as the metastore has them, for any broker to show. Only a rebalance under way may be behind.

use futures::{Stream, TryStreamExt, stream};
use geminga_meta::{Error, KeyValue, Meta, Range, Version};
use geminga_model::NamespaceName;

use super::consumer;
use super::group::Offsets;
use super::keys::{self, Keys};
use super::limits::MAX_GROUPS_PER_NAMESPACE;
use super::record::{GroupRecord, MemberRecord, Phase};

/// Records can be large.
const RECORDS_PER_READ: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    pub name: String,
    /// `Empty`, `PreparingRebalance`, `CompletingRebalance` or `Stable`.
    pub state: &'static str,
    pub protocol_type: String,
    /// The assignor.
    pub protocol: String,
    pub generation: i32,
    pub members: Vec<MemberSummary>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberSummary {
    pub id: String,
    pub instance: Option<String>,
    pub client_id: String,
    pub host: String,
    /// By topic.
    pub partitions: Vec<(String, Vec<i32>)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Committed {
    pub topic: String,
    /// The offset applies only while the topic of that name has this id.
    pub topic_id: u64,
    pub partition: u32,
    pub offset: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deletion {
    Deleted,
    NotFound,
    HasMembers,
    /// The group changed meanwhile, or its namespace is being moved. Try again.
    Busy,
}

/// The namespaces that have groups.
pub async fn namespaces(meta: &Meta) -> Result<Vec<NamespaceName>, Error> {
    let (mut found, mut rest) = (Vec::new(), Range::prefix(keys::ROOT).limit(1).keys_only());
    while let Some(first) = meta.scan(rest.clone()).await?.pop() {
        let namespace = keys::namespace_of(&first)?;
        rest.start = Range::prefix(keys::prefix(&namespace)).end;
        found.push(namespace);
    }
    Ok(found)
}

pub async fn names(meta: &Meta, namespace: &NamespaceName) -> Result<Vec<String>, Error> {
    // Brokers that make groups at the same moment can pass the limit by a few.
    let range = Range::prefix(keys::records(namespace)).keys_only().limit(2 * MAX_GROUPS_PER_NAMESPACE as u32);
    Ok(meta.scan(range).await?.iter().map(keys::name_of).collect())
}

pub async fn list(meta: &Meta, namespace: &NamespaceName) -> Result<Vec<Summary>, Error> {
    records(meta, namespace).map_ok(|stored| stored.summary()).try_collect().await
}

pub async fn summary(meta: &Meta, namespace: &NamespaceName, group: &str) -> Result<Option<Summary>, Error> {
    Ok(record(meta, &Keys::new(namespace, group)).await?.map(Stored::summary))
}

/// In order of topic and partition.
pub async fn offsets(meta: &Meta, namespace: &NamespaceName, group: &str) -> Result<Vec<Committed>, Error> {
    let mut all = Vec::new();
    for (topic, partitions) in read_offsets(meta, &Keys::new(namespace, group)).await? {
        all.extend(partitions.into_iter().map(|(partition, it)| Committed {
            topic: topic.clone(),
            topic_id: it.topic_id,
            partition: partition as u32,
            offset: it.offset,
        }));
    }
    Ok(all)
}

/// Deletes a group that has no members, with its offsets.
pub async fn delete(meta: &Meta, namespace: &NamespaceName, group: &str) -> Result<Deletion, Error> {
    let keys = Keys::new(namespace, group);
    let Some(stored) = record(meta, &keys).await? else { return Ok(Deletion::NotFound) };
    if stored.record.phase() != Phase::Empty {
        return Ok(Deletion::HasMembers);
    }
    let outcome = meta.commit(keys.fence(stored.version).and(keys.removal())).await?;
    Ok(if outcome.committed().is_some() { Deletion::Deleted } else { Deletion::Busy })
}

pub(super) struct Stored {
    pub name: String,
    pub version: Version,
    pub record: GroupRecord,
}

impl Stored {
    fn decode(stored: &KeyValue) -> Result<Self, Error> {
        let record = stored.decode::<GroupRecord>()?.seen_at(geminga_stream::now_ms());
        Ok(Self { name: keys::name_of(stored), version: stored.version, record })
    }

    fn summary(self) -> Summary {
        let state = self.record.phase().name();
        let GroupRecord { protocol_type, protocol, generation, members, .. } = self.record;
        let member = |MemberRecord { id, instance, client_id, host, assignment, .. }| {
            let partitions = consumer::assigned(&assignment).filter(|_| protocol_type == consumer::PROTOCOL_TYPE);
            MemberSummary { id, instance, client_id, host, partitions: partitions.unwrap_or_default() }
        };
        let members = members.into_iter().map(member).collect();
        Summary { name: self.name, state, protocol_type, protocol, generation, members }
    }
}

async fn record(meta: &Meta, keys: &Keys) -> Result<Option<Stored>, Error> {
    meta.get(&keys.record).await?.as_ref().map(Stored::decode).transpose()
}

pub(super) fn records(meta: &Meta, namespace: &NamespaceName) -> impl Stream<Item = Result<Stored, Error>> + use<> {
    let first = Range::prefix(keys::records(namespace)).limit(RECORDS_PER_READ as u32);
    let pages = stream::try_unfold((meta.clone(), Some(first)), |(meta, range)| async move {
        let Some(range) = range else { return Ok::<_, Error>(None) };
        let page = meta.scan(range.clone()).await?;
        let rest = page.get(RECORDS_PER_READ - 1).map(|last| range.after(&last.key));
        let decoded: Vec<_> = page.iter().map(Stored::decode).collect();
        Ok(Some((stream::iter(decoded), (meta, rest))))
    });
    pages.try_flatten()
}

pub(super) async fn read_offsets(meta: &Meta, keys: &Keys) -> Result<Offsets, Error> {
    let mut offsets = Offsets::new();
    for stored in meta.scan(Range::prefix(&keys.offsets)).await? {
        let (topic, partition) = keys.partition_of(&stored)?;
        offsets.entry(topic).or_default().insert(partition, stored.decode()?);
    }
    Ok(offsets)
}
