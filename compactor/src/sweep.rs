//! Finds the files that a crash has left in the store, and that nothing lists.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;

use geminga_lake::table::TableId;
use geminga_meta::Range;

use crate::Error;
use crate::board::{self, TASKS};
use crate::leader::Term;
use crate::service::Shared;

const REMOVALS_PER_COMMIT: usize = 1000;

pub(crate) async fn run(shared: &Shared, term: &Term) -> Infallible {
    // A term is when orphans are most likely, but a store that is not in use is not asked at once.
    tokio::time::sleep(shared.config.lazy_interval()).await;
    loop {
        if let Err(cause) = sweep(shared, term).await {
            tracing::warn!("cannot search the object store for orphaned files: {cause}");
        }
        tokio::time::sleep(shared.config.sweep_interval()).await;
    }
}

/// Deletes nothing: an orphan is removed like any other file, and a folder without a topic is visited.
async fn sweep(shared: &Shared, term: &Term) -> Result<(), Error> {
    let root = format!("{}/", TableId::root(shared.cluster.id));
    let mut found = BTreeMap::<TableId, Vec<String>>::new();
    for object in shared.objects.list(&root).await? {
        let Some((folder, rest)) = object.name.strip_prefix(&root).and_then(|it| it.split_once('/')) else { continue };
        if let Some(id @ TableId::Stream(_)) = TableId::at_end_of(folder) {
            found.entry(id).or_default().extend(rest.strip_prefix("data/").map(str::to_owned));
        }
    }
    // In this order: a file is listed by the commit that withdraws its task.
    let tasks = shared.meta.scan(Range::prefix(TASKS).keys_only()).await?;
    let tasks: BTreeSet<&str> = tasks.iter().map(|it| &it.key[TASKS.len()..]).collect();
    for (id, mut names) in found {
        let known = id.known_names(&shared.meta).await?;
        names.retain(|name| !known.contains(name) && board::task_of(name).is_some_and(|task| !tasks.contains(task)));
        for orphans in names.chunks(REMOVALS_PER_COMMIT) {
            _ = shared.meta.commit(orphans.iter().fold(term.fence(), |txn, name| txn.and(id.remove(name)))).await?;
        }
        if known.is_empty() {
            _ = shared.meta.commit(term.fence().if_absent(id.mark_key()).and(id.change())).await?;
        }
    }
    Ok(())
}
