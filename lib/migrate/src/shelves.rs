//! The files of a topic's offloaded segments, on their way from one cluster's object store to another's.

use futures::future::BoxFuture;
use geminga_ledger::Pace;
use geminga_meta::{KeyValue, Txn};
use geminga_model::TopicName;
use geminga_topic::offload::File;
use geminga_topic::parcel;

use crate::copies::Copies;
use crate::{Error, Import};

const PACED_BYTES: u64 = 1 << 20;

/// The target's store, as seen by a migration from one source.
pub trait Shelves: Sync {
    /// The name of the copy of each of the source's files, where there is one. It stays while the namespace arrives.
    fn find<'a>(&'a self, topic: &'a TopicName, files: &'a [File])
    -> BoxFuture<'a, Result<Vec<Option<String>>, Error>>;

    /// Makes a copy, verifies it, records it under `guard`, and gives its name; or `None` if the original has gone.
    fn copy<'a>(
        &'a self,
        topic: &'a TopicName,
        file: &'a File,
        migration: u64,
        guard: &'a Txn,
    ) -> BoxFuture<'a, Result<Option<String>, Error>>;
}

impl Import<'_> {
    fn store(&self) -> Result<&dyn Shelves, Error> {
        let why = || format!("{} has offloaded segments, and the target has no object store", self.topic);
        self.shelves.ok_or_else(|| Error::Blocked(why()))
    }

    async fn copies_of(&self, files: &[File]) -> Result<Vec<Option<String>>, Error> {
        if files.is_empty() { Ok(Vec::new()) } else { self.store()?.find(self.topic, files).await }
    }

    pub(crate) async fn lacking_files(&self, original: &Copies) -> Result<Vec<File>, Error> {
        let found = original.files.iter().zip(self.copies_of(&original.files).await?);
        Ok(found.filter(|(_, copy)| copy.is_none()).map(|(file, _)| file.clone()).collect())
    }

    pub(crate) async fn copy_file(&self, file: &File, guard: &Txn, pace: &impl Pace) -> Result<Option<String>, Error> {
        for start in (0..file.bytes).step_by(PACED_BYTES as usize) {
            pace.admit((file.bytes - start).min(PACED_BYTES) as usize).await;
        }
        self.store()?.copy(self.topic, file, self.migration, guard).await
    }

    /// Has the topic's records name the target's files. Those that the target lacks are copied.
    pub(crate) async fn reshelve(&self, records: &mut [KeyValue], guard: &Txn, pace: &impl Pace) -> Result<(), Error> {
        let named = records.iter().map(|stored| parcel::files(self.topic, stored)).collect::<Result<Vec<_>, _>>()?;
        let mut copies = self.copies_of(&named.concat()).await?.into_iter();
        for (stored, mut files) in records.iter_mut().zip(named) {
            for file in &mut files {
                file.name = match copies.next().flatten() {
                    Some(name) => name,
                    None => self.copy_file(file, guard, pace).await?.ok_or_else(Error::overtaken)?,
                };
            }
            if !files.is_empty() {
                stored.value = parcel::with_files(stored, files)?;
            }
        }
        Ok(())
    }
}
