//! An Iceberg v2 table whose commits are the objects `metadata/vN.metadata.json`.

mod columns;
mod manifests;

use std::collections::HashSet;

use geminga_objects::Objects;
use iceberg::spec::{MAIN_BRANCH, SnapshotRef, TableMetadata};
use serde_json::json;

use self::manifests::Listed;
use super::Wanted;
use super::change::{Change, Holdings};
use crate::{Error, TableSchema};

/// Beyond these, a snapshot expires before its time. Each makes every later metadata file larger.
const MAX_SNAPSHOTS: usize = 1000;
/// The metadata files that are kept however old they are.
const KEPT_VERSIONS: u64 = 10;
/// The property that has the table's folder, and so tells our tables from others in a catalog.
pub(super) const OWNER_PROPERTY: &str = "geminga.table";

/// The table as of its last version. After an error, open it again.
pub struct Iceberg {
    objects: Objects,
    folder: String,
    version: u64,
    metadata: TableMetadata,
    listed: Vec<Listed>,
    held: Holdings,
    has_committed: bool,
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::Corrupt(format!("the Iceberg table's metadata is not valid: {cause}"))
}

fn version_of(object: &str) -> Option<u64> {
    object.rsplit('/').next()?.strip_prefix('v')?.strip_suffix(".metadata.json")?.parse().ok()
}

impl Iceberg {
    pub fn metadata_object(folder: &str, version: u64) -> String {
        format!("{folder}/metadata/v{version}.metadata.json")
    }

    async fn last_version(objects: &Objects, folder: &str) -> Result<Option<u64>, Error> {
        Ok(objects.list(&format!("{folder}/metadata")).await?.iter().filter_map(|it| version_of(&it.name)).max())
    }

    /// Makes an empty table unless there is one, and returns the last version.
    pub async fn ensure(objects: &Objects, folder: &str, schema: &TableSchema, now_ms: u64) -> Result<u64, Error> {
        if let Some(version) = Self::last_version(objects, folder).await? {
            return Ok(version);
        }
        // The crate's builder would number the columns anew, and the files have their ids already.
        let schema = columns::schema(schema)?;
        let by_day =
            json!({"name": "_date", "transform": "identity", "source-id": TableSchema::DATE_ID, "field-id": 1000});
        let first = json!({
            "format-version": 2,
            "table-uuid": uuid::Uuid::new_v4().to_string(),
            "location": objects.url(folder),
            "last-sequence-number": 0,
            "last-updated-ms": now_ms,
            "last-column-id": schema.highest_field_id(),
            "current-schema-id": schema.schema_id(),
            "schemas": [schema],
            "partition-specs": [{"spec-id": 0, "fields": [by_day]}],
            "default-spec-id": 0,
            "last-partition-id": 1000,
            "sort-orders": [{"order-id": 0, "fields": []}],
            "default-sort-order-id": 0,
            "properties": {
                OWNER_PROPERTY: folder,
                // Tells engines that the files are not theirs to delete.
                "gc.enabled": "false",
                "write.metadata.previous-versions-max": KEPT_VERSIONS.to_string(),
                "write.metadata.delete-after-commit.enabled": "true",
            },
        });
        match objects.put_new(&Self::metadata_object(folder, 1), first.to_string().into()).await {
            Ok(()) => Self::hint(objects, folder, 1).await.map(|()| 1),
            Err(geminga_objects::Error::Exists(_)) => Ok(1),
            Err(cause) => Err(cause.into()),
        }
    }

    /// For engines that are given only the folder.
    async fn hint(objects: &Objects, folder: &str, version: u64) -> Result<(), Error> {
        Ok(objects.put(&format!("{folder}/metadata/version-hint.text"), version.to_string().into()).await?)
    }

    pub async fn open(objects: &Objects, folder: &str) -> Result<Option<Self>, Error> {
        let Some(version) = Self::last_version(objects, folder).await? else { return Ok(None) };
        let metadata = serde_json::from_slice(&objects.get(&Self::metadata_object(folder, version)).await?);
        let (objects, folder, metadata) = (objects.clone(), folder.to_owned(), metadata.map_err(damaged)?);
        let (listed, held) = Default::default();
        let mut table = Self { objects, folder, version, metadata, listed, held, has_committed: false };
        if !table.has_moved() {
            table.load_files().await?;
        }
        Self::hint(&table.objects, &table.folder, version).await?;
        Ok(Some(table))
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn metadata_url(&self) -> String {
        self.objects.url(&Self::metadata_object(&self.folder, self.version))
    }

    /// The sequence number of the current snapshot.
    pub fn sequence(&self) -> i64 {
        self.metadata.last_sequence_number()
    }

    /// That of the oldest snapshot that has not expired.
    pub fn oldest_sequence(&self) -> i64 {
        self.metadata.snapshots().map(|it| it.sequence_number()).min().unwrap_or(self.sequence())
    }

    /// The names of the current snapshot's files.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.held.keys().map(String::as_str)
    }

    pub(super) fn metadata(&self) -> &TableMetadata {
        &self.metadata
    }

    pub(super) fn folder(&self) -> &str {
        &self.folder
    }

    /// Makes the table say what is wanted, and expires snapshots, in at most one commit.
    pub async fn commit(&mut self, wanted: Wanted<'_>) -> Result<(), Error> {
        let (change, schema) = (Change::between(&self.held, wanted.files), columns::schema(wanted.schema)?);
        let has_schema = schema.as_struct() == self.metadata.current_schema().as_struct();
        let is_settled =
            change.is_empty() && has_schema && !self.has_moved() && expired(&self.metadata, wanted).is_empty();
        if is_settled && (self.has_committed || !wanted.must_fence) {
            return Ok(());
        }
        let mut next = self.metadata.clone().into_builder(Some(self.metadata_url()));
        if !has_schema {
            next = next.add_current_schema(schema).map_err(damaged)?;
        }
        let (mut listed, mut gone) = (None, expired(&self.metadata, wanted));
        if self.has_moved() {
            next = next.set_location(self.objects.url(&self.folder));
            gone = self.metadata.snapshots().map(|it| it.snapshot_id()).collect();
        }
        if !change.is_empty() || self.has_moved() {
            let so_far = next.clone().build().map_err(damaged)?.metadata;
            let (snapshot, manifests) = self.write_snapshot(&so_far, &change, wanted).await?;
            next = next.set_branch_snapshot(snapshot, MAIN_BRANCH).map_err(damaged)?;
            listed = Some(manifests);
        }
        let metadata = next.remove_snapshots(&gone).build().map_err(damaged)?.metadata;
        let encoded = serde_json::to_vec(&metadata).map_err(damaged)?;
        self.objects.put_new(&Self::metadata_object(&self.folder, self.version + 1), encoded.into()).await?;
        (self.version, self.metadata, self.has_committed) = (self.version + 1, metadata, true);
        change.apply(&mut self.held);
        if let Some(listed) = listed {
            self.listed = listed;
        }
        Self::hint(&self.objects, &self.folder, self.version).await
    }

    /// Deletes old metadata files, and the manifests of snapshots that have expired or were never committed.
    pub async fn clean(&self, now_ms: u64, life_ms: u64) -> Result<(), Error> {
        let listing = self.objects.list(&format!("{}/metadata", self.folder)).await?;
        if listing.iter().filter_map(|it| version_of(&it.name)).max() != Some(self.version) {
            return Err(Error::Retry("another writer has committed to the Iceberg table".into()));
        }
        // A manifest that a snapshot drops never returns, so the live ones are the oldest snapshot's and newer ones.
        let mut inherited = HashSet::new();
        if let Some(oldest) = self.metadata.snapshots().min_by_key(|it| it.sequence_number()) {
            inherited.extend(self.read_list(oldest).await?.iter().map(|it| self.object_at(&it.manifest_path)));
        }
        for object in listing {
            let is_dead = |(sequence, snapshot): (i64, i64)| {
                sequence <= self.sequence()
                    && self.metadata.snapshot_by_id(snapshot).is_none()
                    && !inherited.contains(&object.name)
            };
            let is_old = |version: u64| version + KEPT_VERSIONS < self.version && object.modified_ms + life_ms < now_ms;
            let name = object.name.rsplit('/').next().unwrap_or_default();
            if manifests::origin(name).is_some_and(is_dead) || version_of(name).is_some_and(is_old) {
                self.objects.delete(&object.name).await?;
            }
        }
        Ok(())
    }

    /// Iceberg names files by their whole URL, so a table whose store has been moved or copied starts afresh.
    fn has_moved(&self) -> bool {
        self.metadata.location() != self.objects.url(&self.folder)
    }

    fn data_url(&self, name: &str) -> String {
        self.objects.url(&format!("{}/data/{name}", self.folder))
    }

    /// The object that a manifest's or a list's URL names.
    fn object_at(&self, url: &str) -> String {
        format!("{}/metadata/{}", self.folder, url.rsplit('/').next().unwrap_or_default())
    }
}

/// The oldest snapshots, for as long as each has had a successor for its whole life.
fn expired(metadata: &TableMetadata, wanted: Wanted<'_>) -> Vec<i64> {
    let mut snapshots: Vec<&SnapshotRef> = metadata.snapshots().collect();
    snapshots.sort_by_key(|it| it.sequence_number());
    let (excess, horizon) =
        (snapshots.len().saturating_sub(MAX_SNAPSHOTS), wanted.now_ms.saturating_sub(wanted.life_ms));
    let pairs = snapshots.windows(2).enumerate();
    let over = pairs.take_while(|(index, pair)| *index < excess || pair[1].timestamp_ms() <= horizon as i64);
    over.map(|(_, pair)| pair[0].snapshot_id()).collect()
}
