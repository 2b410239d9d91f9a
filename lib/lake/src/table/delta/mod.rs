//! A Delta table, whose commits are the objects `_delta_log/N.json`.

mod actions;
mod checkpoint;

use geminga_objects::{Listed, Objects};
use serde_json::{Value, json};

use super::Wanted;
use super::change::{Change, Holdings};
use crate::{Error, TableSchema};

const COMMITS_PER_CHECKPOINT: u64 = 20;
const COMMIT: &str = ".json";
const CHECKPOINT: &str = ".checkpoint.parquet";

/// The table as of its last version. After an error, open it again.
pub struct Delta {
    objects: Objects,
    folder: String,
    version: u64,
    /// The version of the last checkpoint.
    checkpointed: u64,
    state: State,
    has_committed: bool,
}

/// What the log adds up to.
#[derive(Default)]
struct State {
    id: String,
    schema: String,
    held: Holdings,
    has_strange_line: bool,
}

impl State {
    fn take(&mut self, line: &Value) {
        let (metadata, add, remove) = (&line["metaData"], &line["add"], &line["remove"]);
        if let Some((id, schema)) = metadata["id"].as_str().zip(metadata["schemaString"].as_str()) {
            (self.id, self.schema) = (id.to_owned(), schema.to_owned());
        } else if let Some((name, held)) = actions::name_in(add).zip(actions::held(add)) {
            self.held.insert(name, held);
        } else if let Some(name) = actions::name_in(remove) {
            self.held.remove(&name);
        } else {
            self.has_strange_line |= !add.is_null();
        }
    }
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::Corrupt(format!("the Delta table's log is not valid: {cause}"))
}

fn object(folder: &str, version: u64, ending: &str) -> String {
    format!("{folder}/_delta_log/{version:020}{ending}")
}

fn version_of(object: &Listed, ending: &str) -> Option<u64> {
    object.name.rsplit('/').next()?.strip_suffix(ending)?.parse().ok()
}

fn last(log: &[Listed], ending: &str) -> Option<u64> {
    log.iter().filter_map(|it| version_of(it, ending)).max()
}

async fn list(objects: &Objects, folder: &str) -> Result<Vec<Listed>, Error> {
    Ok(objects.list(&format!("{folder}/_delta_log")).await?)
}

fn describe(operation: &str, now_ms: u64) -> Value {
    json!({"commitInfo": {"timestamp": now_ms, "operation": operation, "operationParameters": {}, "engineInfo": "Geminga"}})
}

fn encode(lines: &[Value]) -> bytes::Bytes {
    lines.iter().fold(String::new(), |text, line| text + &line.to_string() + "\n").into()
}

impl Delta {
    /// Makes an empty table unless there is one, and returns the last version.
    pub async fn ensure(objects: &Objects, folder: &str, schema: &TableSchema, now_ms: u64) -> Result<u64, Error> {
        if let Some(version) = last(&list(objects, folder).await?, COMMIT) {
            return Ok(version);
        }
        let metadata = actions::metadata(&uuid::Uuid::new_v4().to_string(), &actions::schema(schema));
        let lines =
            [describe("CREATE TABLE", now_ms), json!({"protocol": actions::protocol()}), json!({"metaData": metadata})];
        match objects.put_new(&object(folder, 0, COMMIT), encode(&lines)).await {
            Ok(()) | Err(geminga_objects::Error::Exists(_)) => Ok(0),
            Err(cause) => Err(cause.into()),
        }
    }

    pub async fn open(objects: &Objects, folder: &str) -> Result<Option<Self>, Error> {
        let log = list(objects, folder).await?;
        let Some(version) = last(&log, COMMIT) else { return Ok(None) };
        let (mut state, checkpointed) = (State::default(), last(&log, CHECKPOINT).filter(|it| *it <= version));
        if let Some(checkpointed) = checkpointed {
            let bytes = objects.get(&object(folder, checkpointed, CHECKPOINT)).await?;
            let read = move || checkpoint::read(bytes, |line| state.take(&line)).map(|()| state).map_err(damaged);
            state = tokio::task::spawn_blocking(read).await.map_err(|cause| Error::Retry(cause.to_string()))??;
        }
        for version in checkpointed.map_or(0, |it| it + 1)..=version {
            let bytes = objects.get(&object(folder, version, COMMIT)).await?;
            for line in serde_json::Deserializer::from_slice(&bytes).into_iter() {
                state.take(&line.map_err(damaged)?);
            }
        }
        if state.has_strange_line || state.id.is_empty() {
            return Err(damaged("another program has written to it"));
        }
        let (objects, folder, checkpointed) = (objects.clone(), folder.to_owned(), checkpointed.unwrap_or(0));
        Ok(Some(Self { objects, folder, version, checkpointed, state, has_committed: false }))
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    /// The names of the last version's files.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.state.held.keys().map(String::as_str)
    }

    /// Makes the table say what is wanted, in at most one commit.
    pub async fn commit(&mut self, wanted: Wanted<'_>) -> Result<(), Error> {
        let (change, schema) = (Change::between(&self.state.held, wanted.files), actions::schema(wanted.schema));
        if change.is_empty() && schema == self.state.schema && (self.has_committed || !wanted.must_fence) {
            return Ok(());
        }
        let (now_ms, is_change) = (wanted.now_ms, !change.is_rearrangement());
        let operation = match (change.added.is_empty(), change.removed.is_empty()) {
            (_, true) => "WRITE",
            _ if is_change => "DELETE",
            _ => "OPTIMIZE",
        };
        let mut lines = vec![describe(operation, now_ms)];
        if schema != self.state.schema {
            lines.push(json!({"metaData": actions::metadata(&self.state.id, &schema)}));
        }
        let removals = change.removed.iter().map(|(name, file)| actions::remove(name, *file, now_ms, is_change));
        lines.extend(removals.map(|it| json!({"remove": it})));
        lines.extend(change.added.iter().map(|it| json!({"add": actions::add(it, wanted.schema, now_ms, is_change)})));
        self.objects.put_new(&object(&self.folder, self.version + 1, COMMIT), encode(&lines)).await?;
        (self.version, self.state.schema, self.has_committed) = (self.version + 1, schema, true);
        change.apply(&mut self.state.held);
        if self.version >= self.checkpointed + COMMITS_PER_CHECKPOINT {
            self.checkpoint(wanted).await?;
        }
        Ok(())
    }

    /// It has no tombstones: they are for VACUUM, and the metastore has what is to be deleted.
    async fn checkpoint(&mut self, wanted: Wanted<'_>) -> Result<(), Error> {
        // A version that had been cleaned up can be put again, by a writer that is far behind.
        self.current_log().await?;
        let (files, schema, now_ms) = (wanted.files.clone(), wanted.schema.clone(), wanted.now_ms);
        let metadata = actions::metadata(&self.state.id, &self.state.schema);
        let head = [json!({"protocol": actions::protocol()}), json!({"metaData": metadata})];
        let pointer = json!({"version": self.version, "size": head.len() + files.len()});
        let write = move || {
            let adds = files.values().map(|file| json!({"add": actions::add(file, &schema, now_ms, false)}));
            checkpoint::write(head.into_iter().chain(adds)).map_err(damaged)
        };
        let bytes = tokio::task::spawn_blocking(write).await.map_err(|cause| Error::Retry(cause.to_string()))??;
        self.objects.put(&object(&self.folder, self.version, CHECKPOINT), bytes.into()).await?;
        self.checkpointed = self.version;
        Ok(self.objects.put(&self.pointer(), pointer.to_string().into()).await?)
    }

    fn pointer(&self) -> String {
        format!("{}/_delta_log/_last_checkpoint", self.folder)
    }

    async fn current_log(&self) -> Result<Vec<Listed>, Error> {
        let log = list(&self.objects, &self.folder).await?;
        let is_current = last(&log, COMMIT) == Some(self.version);
        is_current.then_some(log).ok_or_else(|| Error::Retry("another writer has committed to the Delta table".into()))
    }

    /// Deletes the log before the last checkpoint that is older than a snapshot's life.
    pub async fn clean(&self, now_ms: u64, life_ms: u64) -> Result<(), Error> {
        let log = self.current_log().await?;
        let old = log.iter().filter(|it| it.modified_ms + life_ms < now_ms);
        let Some(kept) = old.filter_map(|it| version_of(it, CHECKPOINT)).max() else { return Ok(()) };
        let is_before =
            |it: &&Listed| version_of(it, COMMIT).or(version_of(it, CHECKPOINT)).is_some_and(|it| it < kept);
        if !log.iter().any(|it| is_before(&it)) {
            return Ok(());
        }
        // A crash may have left the pointer at a checkpoint that would go. The next checkpoint mends it.
        let pointed = match self.objects.get(&self.pointer()).await {
            Err(geminga_objects::Error::Missing(_)) => None,
            stored => serde_json::from_slice::<Value>(&stored?).map_err(damaged)?["version"].as_u64(),
        };
        if pointed < Some(kept) {
            return Ok(());
        }
        for object in log.iter().filter(is_before) {
            self.objects.delete(&object.name).await?;
        }
        Ok(())
    }
}
