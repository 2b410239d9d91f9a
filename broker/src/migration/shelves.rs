//! The target's part in moving the files of offloaded segments. It gets them from one of the source's brokers.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use geminga_lake::TableSchema;
use geminga_lake::table::DataFile;
use geminga_meta::{Txn, Version};
use geminga_migrate::{Error, Shelves};
use geminga_model::TopicName;
use geminga_objects::Objects;
use geminga_offload::{Table, checksum, copy_name, origin};
use geminga_topic::offload::{File, changed_key};
use http::Method;

use super::Source;
use crate::admin::{FILE_PIECE_BYTES, file_path};
use crate::service::Shared;

pub(super) struct Copier<'a> {
    shared: &'a Shared,
    source: &'a Source,
    objects: &'a Objects,
}

impl Shared {
    /// None without an object store.
    pub(super) fn copier<'a>(&'a self, source: &'a Source) -> Option<Copier<'a>> {
        Some(Copier { shared: self, source, objects: self.config.objects.as_ref()? })
    }
}

impl Shelves for Copier<'_> {
    fn find<'a>(
        &'a self,
        topic: &'a TopicName,
        files: &'a [File],
    ) -> BoxFuture<'a, Result<Vec<Option<String>>, Error>> {
        let find = async move {
            let (table, meta) = (Table::of(topic), &self.shared.meta);
            // A table that has other columns is about to be dropped, so none of its files may be used.
            let (ours, theirs, _) = self.columns(topic).await?;
            let is_lasting = theirs.extends(&ours) && !table.id.is_dropping(meta).await?;
            let listed = if is_lasting { table.listed(meta).await? } else { Vec::new() };
            let copies: BTreeMap<_, _> = listed.iter().map(|name| (origin(name), name)).collect();
            Ok(files.iter().map(|file| copies.get(origin(&file.name)).map(ToString::to_string)).collect())
        };
        find.boxed()
    }

    fn copy<'a>(
        &'a self,
        topic: &'a TopicName,
        file: &'a File,
        migration: u64,
        guard: &'a Txn,
    ) -> BoxFuture<'a, Result<Option<String>, Error>> {
        self.copy_file(topic, file, copy_name(&file.name, migration), guard).boxed()
    }
}

impl Copier<'_> {
    async fn copy_file(
        &self,
        topic: &TopicName,
        file: &File,
        name: String,
        guard: &Txn,
    ) -> Result<Option<String>, Error> {
        let (id, failed) = (Table::of(topic).id, |cause: geminga_objects::Error| Error::Retry(cause.to_string()));
        let Some(listed) = self.source.meta.get(&id.file_key(&file.name)).await? else { return Ok(None) };
        let mut listed: DataFile = listed.decode()?;
        listed.name.clone_from(&name);
        self.prepare(topic, guard).await?;
        let (object, _turn) =
            (id.object(self.shared.cluster.id, &name), self.shared.migrations.file_turns.acquire().await);
        self.objects.put(&object, self.fetch(topic, file).await?).await.map_err(failed)?;
        if checksum(&self.objects.get(&object).await.map_err(failed)?) != file.checksum {
            return Err(Error::Retry(format!("{object} differs from the file of which it is a copy")));
        }
        self.commit(guard, id.add(&listed)).await.map(|()| Some(name))
    }

    /// Ours, the source's, and the version of ours. In that order, a copy of theirs cannot seem the newer.
    async fn columns(&self, topic: &TopicName) -> Result<(TableSchema, TableSchema, Version), Error> {
        let id = Table::of(topic).id;
        let (ours, version) = id.schema(&self.shared.meta).await?;
        Ok((ours, id.schema(&self.source.meta).await?.0, version))
    }

    /// Gives the table the source's columns, and has the compactor look for unused copies once the migration ends.
    async fn prepare(&self, topic: &TopicName, guard: &Txn) -> Result<(), Error> {
        let (id, (ours, theirs, version)) = (Table::of(topic).id, self.columns(topic).await?);
        if !theirs.extends(&ours) {
            self.commit(guard, id.set_schema(&ours, version).and(id.start_dropping())).await?;
            return Err(Error::Retry(format!("a compactor has yet to delete an earlier table of {topic}")));
        }
        let columns = if theirs == ours { id.change() } else { id.set_schema(&theirs, version) };
        self.commit(guard, columns.put(changed_key(topic), "")).await
    }

    async fn fetch(&self, topic: &TopicName, file: &File) -> Result<Bytes, Error> {
        let mut bytes = Vec::with_capacity(file.bytes as usize);
        for from in (0..file.bytes).step_by(FILE_PIECE_BYTES as usize) {
            let path = file_path(topic, &file.name, from..file.bytes.min(from + FILE_PIECE_BYTES));
            let reply = self.source.gateway.call(&Method::GET, &path, &Bytes::new(), 0).await?;
            if !reply.status().is_success() {
                let why = String::from_utf8_lossy(reply.body());
                return Err(Error::Retry(format!("the source does not give {} of {topic}: {why:.500}", file.name)));
            }
            bytes.extend_from_slice(reply.body());
        }
        let damaged = || Error::Blocked(format!("the source's {} of {topic} does not match its checksum", file.name));
        (checksum(&bytes) == file.checksum).then(|| bytes.into()).ok_or_else(damaged)
    }

    async fn commit(&self, guard: &Txn, txn: Txn) -> Result<(), Error> {
        let outcome = self.shared.meta.commit(guard.clone().and(txn)).await?;
        outcome.committed().map(drop).ok_or_else(|| Error::Retry("the target's table has changed meanwhile".into()))
    }
}
