//! The manifests of one new snapshot.

use std::collections::HashMap;
use std::sync::Arc;

use iceberg::io::FileIO;
use iceberg::spec::{
    FormatVersion, Manifest, ManifestEntryRef, ManifestFile, ManifestList, ManifestListWriter, ManifestWriter,
    ManifestWriterBuilder, Operation, Snapshot, Summary, TableMetadata,
};

use super::{Iceberg, columns, damaged};
use crate::Error;
use crate::table::Wanted;
use crate::table::change::{Change, Held};

const MAX_ENTRIES: usize = 512;
/// With this many manifests that are less than half full, those are joined.
const MAX_SMALL_MANIFESTS: usize = 16;

/// A manifest of the current snapshot, and the files that are alive in it.
#[derive(Clone)]
pub struct Listed {
    pub manifest: ManifestFile,
    pub names: Arc<[String]>,
}

impl Listed {
    fn is_small(&self) -> bool {
        self.names.len() < MAX_ENTRIES / 2
    }
}

/// The sequence number and the snapshot for which an object was written, if it is a manifest or a list of ours.
pub fn origin(name: &str) -> Option<(i64, i64)> {
    let mut parts = name.strip_prefix("s")?.strip_suffix(".avro")?.split('-');
    Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?))
}

/// The crate's writers write to memory, and the bytes go to our own store from there.
struct Draft<'a> {
    table: &'a Iceberg,
    metadata: &'a TableMetadata,
    memory: FileIO,
    id: i64,
    sequence: i64,
    open: Option<ManifestWriter>,
    entries: usize,
    names: Vec<String>,
    written: Vec<Listed>,
}

impl Draft<'_> {
    fn name(&self, part: impl std::fmt::Display) -> String {
        format!("{}/metadata/s{}-{}-{part}.avro", self.table.folder, self.sequence, self.id)
    }

    /// A manifest with room for one more entry, which is for the file `alive` unless it records a removal.
    async fn room(&mut self, alive: Option<&str>) -> Result<&mut ManifestWriter, Error> {
        if self.entries == MAX_ENTRIES {
            self.close().await?;
        }
        self.entries += 1;
        self.names.extend(alive.map(str::to_owned));
        let writer = match self.open.take() {
            Some(writer) => writer,
            None => {
                let output = self.memory.new_output("manifest").map_err(damaged)?;
                let (schema, spec) = (self.metadata.current_schema(), self.metadata.default_partition_spec());
                ManifestWriterBuilder::new(output, Some(self.id), schema.clone(), (**spec).clone()).build_v2_data()
            }
        };
        Ok(self.open.insert(writer))
    }

    async fn close(&mut self) -> Result<(), Error> {
        let Some(writer) = self.open.take() else { return Ok(()) };
        let mut manifest = writer.write_manifest_file().await.map_err(damaged)?;
        manifest.manifest_path = self.store("manifest", self.written.len()).await?;
        manifest.sequence_number = self.sequence;
        if manifest.min_sequence_number < 0 {
            manifest.min_sequence_number = self.sequence;
        }
        self.written.push(Listed { manifest, names: std::mem::take(&mut self.names).into() });
        self.entries = 0;
        Ok(())
    }

    async fn store(&self, from: &str, part: impl std::fmt::Display) -> Result<String, Error> {
        let (name, bytes) =
            (self.name(part), self.memory.new_input(from).map_err(damaged)?.read().await.map_err(damaged)?);
        self.table.objects.put(&name, bytes).await?;
        Ok(self.table.objects.url(&name))
    }
}

impl Iceberg {
    pub(super) async fn read_list(&self, snapshot: &Snapshot) -> Result<Vec<ManifestFile>, Error> {
        let bytes = self.objects.get(&self.object_at(snapshot.manifest_list())).await?;
        Ok(ManifestList::parse_with_version(&bytes, FormatVersion::V2).map_err(damaged)?.entries().to_vec())
    }

    /// The entries that are alive, each with its file's name.
    async fn read_manifest(&self, manifest: &ManifestFile) -> Result<Vec<(String, ManifestEntryRef)>, Error> {
        let bytes = self.objects.get(&self.object_at(&manifest.manifest_path)).await?;
        let parsed = tokio::task::spawn_blocking(move || Manifest::parse_avro(&bytes).map_err(damaged)).await;
        let (entries, _) = parsed.map_err(|cause| Error::Retry(cause.to_string()))??.into_parts();
        let data = self.data_url("");
        let name =
            |entry: &ManifestEntryRef| entry.file_path().strip_prefix(&data).unwrap_or(entry.file_path()).to_owned();
        Ok(entries.into_iter().filter(|entry| entry.is_alive()).map(|entry| (name(&entry), entry)).collect())
    }

    pub(super) async fn load_files(&mut self) -> Result<(), Error> {
        let Some(snapshot) = self.metadata.current_snapshot() else { return Ok(()) };
        for manifest in self.read_list(snapshot).await? {
            let entries = self.read_manifest(&manifest).await?;
            for (name, entry) in &entries {
                // Iceberg removes a file by its entry, which has the day.
                self.held.insert(
                    name.clone(),
                    Held { day: 0, rows: entry.record_count(), bytes: entry.file_size_in_bytes() },
                );
            }
            self.listed.push(Listed { manifest, names: entries.into_iter().map(|(name, _)| name).collect() });
        }
        Ok(())
    }

    /// Writes all that a snapshot refers to. `metadata` has its schema.
    pub(super) async fn write_snapshot(
        &self,
        metadata: &TableMetadata,
        change: &Change<'_>,
        wanted: Wanted<'_>,
    ) -> Result<(Snapshot, Vec<Listed>), Error> {
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        let (id, sequence) = (((high ^ low) >> 1) as i64, metadata.next_sequence_number());
        let (memory, names, written) = (FileIO::new_with_memory(), Vec::new(), Vec::new());
        let mut draft = Draft { table: self, metadata, memory, id, sequence, open: None, entries: 0, names, written };
        let must_join = self.listed.iter().filter(|it| it.is_small()).count() >= MAX_SMALL_MANIFESTS;
        let mut kept = Vec::new();
        for old in self.listed.iter().filter(|it| !it.names.is_empty()) {
            if !(must_join && old.is_small() || old.names.iter().any(|name| change.removed.contains_key(name))) {
                kept.push(old.clone());
                continue;
            }
            for (name, entry) in self.read_manifest(&old.manifest).await? {
                let (file, since) =
                    (entry.data_file().clone(), entry.sequence_number().unwrap_or(old.manifest.sequence_number));
                let added_by = entry.snapshot_id().unwrap_or(old.manifest.added_snapshot_id);
                let result = match change.removed.contains_key(&name) {
                    true => draft.room(None).await?.add_delete_file(file, since, Some(since)),
                    false => draft.room(Some(&name)).await?.add_existing_file(file, added_by, since, Some(since)),
                };
                result.map_err(damaged)?;
            }
        }
        for file in &change.added {
            let entry = columns::data_file(file, self.data_url(&file.name), metadata.current_schema())?;
            // A negative sequence number is inherited from the manifest.
            draft.room(Some(&file.name)).await?.add_file(entry, -1).map_err(damaged)?;
        }
        draft.close().await?;
        kept.append(&mut draft.written);

        let parent = metadata.current_snapshot();
        let output = draft.memory.new_output("list").map_err(damaged)?.writer().await.map_err(damaged)?;
        let mut list = ManifestListWriter::v2(output, id, parent.map(|it| it.snapshot_id()), sequence);
        list.add_manifests(kept.iter().map(|it| it.manifest.clone())).map_err(damaged)?;
        list.close().await.map_err(damaged)?;
        let list = draft.store("list", "list").await?;
        let snapshot = Snapshot::builder()
            .with_snapshot_id(id)
            .with_parent_snapshot_id(parent.map(|it| it.snapshot_id()))
            .with_sequence_number(sequence)
            .with_timestamp_ms((wanted.now_ms as i64).max(parent.map_or(0, |it| it.timestamp_ms() + 1)))
            .with_manifest_list(list)
            .with_summary(summary(change, wanted))
            .with_schema_id(metadata.current_schema_id())
            .build();
        Ok((snapshot, kept))
    }
}

fn summary(change: &Change<'_>, wanted: Wanted<'_>) -> Summary {
    let operation = match (change.added.is_empty(), change.removed.is_empty()) {
        (_, true) => Operation::Append,
        (true, _) => Operation::Delete,
        _ if change.is_rearrangement() => Operation::Replace,
        _ => Operation::Overwrite,
    };
    let counts: [(&str, u64); 12] = [
        ("added-data-files", change.added.len() as u64),
        ("added-records", change.added_rows()),
        ("added-files-size", change.added.iter().map(|it| it.bytes).sum()),
        ("deleted-data-files", change.removed.len() as u64),
        ("deleted-records", change.removed_rows()),
        ("removed-files-size", change.removed.values().map(|it| it.bytes).sum()),
        ("total-data-files", wanted.files.len() as u64),
        ("total-records", wanted.files.values().map(|it| it.rows).sum()),
        ("total-files-size", wanted.files.values().map(|it| it.bytes).sum()),
        ("total-delete-files", 0),
        ("total-position-deletes", 0),
        ("total-equality-deletes", 0),
    ];
    let additional_properties = HashMap::from(counts.map(|(name, count)| (name.to_owned(), count.to_string())));
    Summary { operation, additional_properties }
}
