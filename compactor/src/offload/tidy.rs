//! Removes from a topic's table the files that neither its segments nor its orders name.

use std::collections::BTreeSet;
use std::sync::Arc;

use geminga_admin::catalog::partitioned_key;
use geminga_meta::{KeyValue, Range, Txn, trailing_number};
use geminga_migrate::{Stage, move_key, read_move};
use geminga_model::SegmentId;
use geminga_offload::{Table, segment_of};
use geminga_topic::keys;
use geminga_topic::offload::{self, CHANGED, Order};

use crate::service::Shared;
use crate::{Error, board};

const REMOVALS_PER_COMMIT: usize = 1000;

/// The order of the reads makes this safe. A file is put only while its order is open, and one commit lists it and
/// names it. So one that was seen, and later has neither a name nor an open order, can never get a name.
pub(super) async fn run(shared: Arc<Shared>, key: String) -> Result<(), Error> {
    let Shared { meta, objects, cluster, .. } = &*shared;
    let Some(mark) = meta.get(&key).await? else { return Ok(()) };
    let topic = offload::topic_at(&key[CHANGED.len()..]).ok_or_else(|| mark.corrupt("it names no topic"))?;
    let (table, namespace) = (Table::of(&topic), topic.namespace().as_str());
    // A migration's copies are named only when their topic moves.
    let (passage, version) = read_move(meta, namespace).await.map_err(|cause| Error::Failed(cause.to_string()))?;
    if passage.stage == Stage::Arriving {
        return Err(Error::Superseded);
    }
    let (id, guard) = (table.id, Txn::new().if_version(move_key(namespace), version));

    let data = id.object(cluster.id, "");
    let found = objects.list(&format!("{data}{}", table.folder())).await?;
    let (known, listed) = (id.known_names(meta).await?, table.listed(meta).await?);
    let ranges = vec![
        Range::prefix(offload::segments_prefix(&topic)),
        Range::prefix(offload::orders_prefix(&topic)),
        Range::key(partitioned_key(&table.whole)),
        Range::key(keys::record(&table.whole)),
        Range::prefix(format!("{}-partition-", keys::record(&table.whole))).keys_only(),
    ];
    let read = meta.read(ranges).await?.ranges;
    let [segments, orders, partitioned, whole, partitions] = &read[..] else { return Err(Error::Superseded) };

    let is_partition = |it: &KeyValue| keys::topic_of(&it.key).is_some_and(|topic| Table::of(&topic).id == id);
    let is_gone = whole.is_empty() && !partitions.iter().any(is_partition);
    let last = if is_gone && (partitioned.is_empty() || passage.stage == Stage::Left) {
        let same = Txn::new().if_version(partitioned_key(&table.whole), partitioned.first().map_or(0, |it| it.version));
        let deletion = if found.is_empty() { table.deletion(meta).await? } else { id.drop_table(topic.namespace()) };
        same.if_absent(keys::record(&table.whole)).and(deletion)
    } else {
        let (named, open) = in_use(segments, orders)?;
        let unknown = found.iter().filter_map(|it| it.name.strip_prefix(&data)).filter(|name| !known.contains(*name));
        let orphans = unknown.filter(|name| segment_of(name).is_some_and(|segment| !open.contains(&segment)));
        let spent: Vec<_> =
            listed.iter().map(String::as_str).chain(orphans).filter(|it| !named.contains(*it)).collect();
        for names in spent.chunks(REMOVALS_PER_COMMIT) {
            board::commit(meta, names.iter().map(|name| id.remove(name)).fold(guard.clone(), Txn::and)).await?;
        }
        // The leader passes over a table while its namespace arrives, and so has yet to commit a migration's copies.
        if listed.is_empty() { Txn::new() } else { id.change() }
    };
    board::commit(meta, guard.if_version(&key, mark.version).delete(&key).and(last)).await
}

/// The files that are named, and the segments that may be getting some.
fn in_use(segments: &[KeyValue], orders: &[KeyValue]) -> Result<(BTreeSet<String>, BTreeSet<SegmentId>), Error> {
    let (mut files, mut open) = (Vec::new(), BTreeSet::new());
    for stored in segments {
        files.extend(offload::files_of(stored)?);
    }
    for stored in orders {
        let order: Order = stored.decode()?;
        open.extend(trailing_number(&stored.key).filter(|_| !order.is_filled()).map(SegmentId));
        files.extend(order.files);
    }
    Ok((files.into_iter().map(|file| file.name).collect(), open))
}
