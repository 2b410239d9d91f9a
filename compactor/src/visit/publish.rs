//! Makes each format say what the metastore says, and deletes what nothing refers to any more.

use futures::{StreamExt, TryStreamExt};
use geminga_lake::table::{Delta, Files, Format, Iceberg, Removed, Status, Wanted};
use geminga_meta::Txn;
use geminga_stream::now_ms;
use prost::Message;
use tokio::time::Instant;

use super::{Table, Visit};
use crate::Error;
use crate::board::LEADER_KEY;
use crate::schedule::Ending;

const DELETIONS_IN_FLIGHT: usize = 8;
/// In one visit. The pause is looked at again before the next.
const MAX_DELETIONS: usize = 5000;

impl Visit {
    /// Opens the formats that the table has. Returns whether it opened any.
    async fn open(&mut self, failure: &mut Option<Error>) -> bool {
        let (Table { folder, contents, iceberg, delta, .. }, objects) = (&mut *self.table, &self.shared.objects);
        let (before, schema) = ((iceberg.is_some(), delta.is_some()), &contents.schema);
        if let (None, Some(is_on)) = (&iceberg, contents.settings.iceberg) {
            let open = async {
                if is_on {
                    Iceberg::ensure(objects, folder, schema, now_ms()).await?;
                }
                Iceberg::open(objects, folder).await
            };
            *iceberg = open.await.map_err(|cause| *failure = Some(cause.into())).ok().flatten();
        }
        if let (None, Some(is_on)) = (&delta, contents.settings.delta) {
            let open = async {
                if is_on {
                    Delta::ensure(objects, folder, schema, now_ms()).await?;
                }
                Delta::open(objects, folder).await
            };
            *delta = open.await.map_err(|cause| *failure = Some(cause.into())).ok().flatten();
        }
        before != (iceberg.is_some(), delta.is_some())
    }

    /// Succeeds only if every format, and the REST catalog, has the list as it was last read.
    pub(super) async fn publish(&mut self) -> Result<(), Error> {
        self.refresh().await?;
        let settings = &self.table.contents.settings;
        if settings.is_table() && self.table.contents.status == Status::default() {
            // Settings that a migration has brought come without a mark.
            self.commit(self.table.id.change()).await?;
        }
        // A format's next version must come from a list that was read after its last.
        let mut failure = None;
        while self.open(&mut failure).await {
            self.refresh().await?;
        }
        let (Table { contents, iceberg, delta, .. }, none) = (&mut *self.table, Files::new());
        let (now_ms, commits) = (now_ms(), &self.shared.metrics.commits);
        let wanted = |format| Wanted {
            schema: &contents.schema,
            files: if contents.settings.has(format) { &contents.files } else { &none },
            now_ms,
            life_ms: self.shared.config.snapshot_life.as_millis() as u64,
            must_fence: contents.removed.values().any(|it| it.absent_ms.is_none()),
        };
        let mut status = contents.status.clone();
        if let Some(mut table) = iceberg.take() {
            let before = table.version();
            let outcome = table.commit(wanted(Format::Iceberg)).await;
            commits.with_label_values(&["iceberg"]).inc_by(table.version() - before);
            status.iceberg_version = Some(table.version());
            *iceberg = outcome.map(|()| table).map_err(|cause| failure = Some(cause.into())).ok();
        }
        if let Some(mut table) = delta.take() {
            let before = table.version();
            let outcome = table.commit(wanted(Format::Delta)).await;
            commits.with_label_values(&["delta"]).inc_by(table.version() - before);
            status.delta_version = Some(table.version());
            *delta = outcome.map(|()| table).map_err(|cause| failure = Some(cause.into())).ok();
        }
        if failure.is_none() {
            status.files = contents.files.len() as u64;
            status.rows = contents.files.values().map(|file| file.rows).sum();
            status.bytes = contents.files.values().map(|file| file.bytes).sum();
        }
        if status != contents.status {
            self.save(Status { changed_ms: now_ms, ..status }).await?;
        }
        let listed = self.tell_catalog().await;
        failure.map_or(listed, Err)
    }

    async fn tell_catalog(&mut self) -> Result<(), Error> {
        let Some(catalog) = self.shared.config.catalog.clone() else { return Ok(()) };
        let contents = &self.table.contents;
        let (mut status, is_on) =
            (contents.status.clone(), contents.settings.has(Format::Iceberg) && !contents.is_dropping);
        if let Some(namespace) = self.namespace.as_ref().filter(|_| is_on) {
            // Saved first, so that the catalog never has a table that would be forgotten here.
            status.listed_as = format!("{namespace}/{}", contents.settings.name);
            self.save(status).await?;
            if let Some(table) = &self.table.iceberg {
                catalog.follow(&self.table.contents.status.listed_as, table).await?;
            }
        } else if !status.listed_as.is_empty() {
            catalog.forget(&std::mem::take(&mut status.listed_as), &self.table.folder).await?;
            self.save(status).await?;
        }
        Ok(())
    }

    /// Call it only after [`Self::publish`] has succeeded.
    pub(super) async fn collect(&mut self) -> Result<(), Error> {
        let (Table { id, contents, iceberg, .. }, config) = (&*self.table, &self.shared.config);
        let (now_ms, life_ms) = (now_ms(), config.snapshot_life.as_millis() as u64);
        let stamp = Removed { absent_ms: Some(now_ms), absent_sequence: iceberg.as_ref().map_or(0, Iceberg::sequence) };
        let fresh = contents.removed.iter().filter(|(_, it)| it.absent_ms.is_none()).take(MAX_DELETIONS);
        let stamps = fresh.fold(Txn::new(), |txn, (name, _)| txn.put(id.removed_key(name), stamp.encode_to_vec()));
        if !stamps.ops.is_empty() {
            self.commit(stamps).await?;
        }
        if contents.is_collection_paused {
            return Ok(());
        }
        let is_free = |removed: &Removed| {
            removed.absent_ms.is_some_and(|since| since + life_ms <= now_ms)
                && iceberg.as_ref().is_none_or(|table| table.oldest_sequence() >= removed.absent_sequence)
        };
        let free = contents.removed.iter().filter(|(_, it)| is_free(it)).map(|(name, _)| name);
        let free: Vec<&String> = free.take(MAX_DELETIONS).collect();
        if !free.is_empty() {
            self.delete(free.iter().map(|name| id.object(self.shared.cluster.id, name)).collect()).await?;
            self.commit(free.iter().fold(Txn::new(), |txn, name| txn.delete(id.removed_key(name)))).await?;
            self.shared.metrics.deleted_files.inc_by(free.len() as u64);
        }
        if self.table.cleaned_at.is_none_or(|at| at.elapsed() >= config.upkeep_interval() / 2) {
            let table = &mut *self.table;
            table.cleaned_at = Some(Instant::now());
            if let Some(iceberg) = table.iceberg.take() {
                iceberg.clean(now_ms, life_ms).await?;
                table.iceberg = Some(iceberg);
            }
            if let Some(delta) = table.delta.take() {
                delta.clean(now_ms, life_ms).await?;
                table.delta = Some(delta);
            }
        }
        Ok(())
    }

    /// Deletes all that is left of a table whose topic is gone.
    pub(super) async fn drop_table(&mut self) -> Result<Ending, Error> {
        (self.table.iceberg, self.table.delta) = (None, None);
        self.tell_catalog().await?;
        let mut objects = self.shared.objects.list(&self.table.folder).await?;
        // Only what was there while the table was being dropped is deleted, should its topic come back.
        self.refresh().await?;
        if self.table.contents.is_collection_paused || !self.table.contents.is_dropping {
            return Ok(Ending::Waiting);
        }
        let is_last = objects.len() <= MAX_DELETIONS;
        objects.truncate(MAX_DELETIONS);
        for few in objects.chunks(DELETIONS_IN_FLIGHT) {
            // A later table of this id has some of the same names, so a leader that has stood still must not go on.
            if self.shared.meta.get(LEADER_KEY).await?.is_none_or(|it| it.version != self.term.version) {
                return Err(Error::Superseded);
            }
            self.delete(few.iter().map(|it| it.name.clone()).collect()).await?;
        }
        if is_last {
            self.commit(self.table.id.finish_dropping()).await?;
            self.table.contents = Default::default();
        }
        Ok(Ending::Behind)
    }

    async fn delete(&self, names: Vec<String>) -> Result<(), Error> {
        let objects = &self.shared.objects;
        let deletions = futures::stream::iter(names).map(|name| async move { objects.delete(&name).await });
        Ok(deletions.buffer_unordered(DELETIONS_IN_FLIGHT).try_collect::<()>().await?)
    }
}
