//! A namespace's schemas as Confluent's registry has them: subjects, whose versions name schemas by their ids.
//!
//! The keys lie among those of the namespace's Pulsar subjects, so they move and are deleted with them. An id is never
//! deleted or changed, as records may name it for ever.

mod change;
mod json;
mod protobuf;
mod records;
mod source;

use std::collections::BTreeSet;

use geminga_meta::{KeyValue, Meta, Range, numbered_key};
use geminga_model::NamespaceName;
pub use json::{Documents, Place};
pub(crate) use protobuf::message_in;
use records::Head;
pub use records::{Entry, Level, Line, Reference, Revision};
use serde::de::DeserializeOwned;
pub use source::{Format, Resolved};

use crate::{Subject, quoted};

/// What one schema may refer to, directly or not, and the size of them all with it.
const MAX_IMPORTS: usize = 100;
const MAX_RESOLVED_BYTES: usize = 4 << 20;
const MAX_NAME_BYTES: usize = 512;

/// Grouped by what the caller should do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RegistryError {
    /// With Confluent's error code, which begins with the HTTP status.
    #[error("{1}")]
    Refused(u32, String),
    /// A condition of the caller's has failed. Nothing was changed.
    #[error("the namespace has changed")]
    Superseded,
    #[error(transparent)]
    Meta(#[from] geminga_meta::Error),
}

type Outcome<T> = Result<T, RegistryError>;

impl RegistryError {
    pub fn no_subject(name: &str) -> Self {
        Self::Refused(40401, format!("Subject {} not found", quoted(name)))
    }

    pub fn no_schema() -> Self {
        Self::Refused(40403, "Schema not found".into())
    }

    fn invalid(why: impl std::fmt::Display) -> Self {
        Self::Refused(42201, format!("Invalid schema: {:.2000}", why.to_string()))
    }
}

/// Cheap to clone. Like the metastore, it waits for as long as that is away.
#[derive(Clone)]
pub struct Registry {
    meta: Meta,
    prefix: String,
}

fn decode<T: DeserializeOwned>(stored: &KeyValue) -> Outcome<T> {
    Ok(serde_json::from_slice(&stored.value).map_err(|cause| stored.corrupt(cause))?)
}

impl Registry {
    pub fn new(meta: Meta, namespace: &NamespaceName) -> Self {
        Self { meta, prefix: Self::prefix(namespace) }
    }

    /// Of all its keys. No topic has the empty name.
    pub fn prefix(namespace: &NamespaceName) -> String {
        format!("{}/", Subject::namespace_prefix(namespace))
    }

    /// It is empty if nothing is known of it.
    pub async fn subject(&self, name: &str) -> Outcome<Line> {
        self.read(&self.subject_key(name)?).await.map(Option::unwrap_or_default)
    }

    /// In the order of their names.
    pub async fn subjects(&self) -> Outcome<Vec<(String, Line)>> {
        let prefix = format!("{}subjects/", self.prefix);
        let stored = self.meta.scan(Range::prefix(&prefix)).await?;
        stored.iter().map(|it| Ok((it.key[prefix.len()..].to_owned(), decode(it)?))).collect()
    }

    /// The namespace's own.
    pub async fn level(&self) -> Outcome<Option<Level>> {
        Ok(self.head().await?.0.level)
    }

    /// The last id that has been given out, and those of a subject's versions that are not deleted.
    pub async fn ids_of(&self, name: &str) -> Outcome<(u32, Vec<u32>)> {
        let ids = self.subject(name).await?.live().map(|revision| revision.id).collect();
        Ok((self.head().await?.0.last_id, ids))
    }

    pub async fn entry(&self, id: u32) -> Outcome<Option<Entry>> {
        self.read(&self.id_key(id)).await
    }

    /// A schema with all that it refers to, whatever has become of their subjects.
    pub async fn resolve(&self, id: u32) -> Outcome<Option<Resolved>> {
        let Some(entry) = self.entry(id).await? else { return Ok(None) };
        self.with_imports(&entry).await.map(Some)
    }

    async fn with_imports(&self, entry: &Entry) -> Outcome<Resolved> {
        let (mut waiting, mut seen, mut imports) = (entry.references.clone(), BTreeSet::new(), Vec::new());
        let mut bytes = entry.schema.len();
        while let Some(Reference { name, id, .. }) = waiting.pop() {
            if !seen.insert((name.clone(), id)) {
                continue;
            }
            let imported = self.entry(id).await?.ok_or_else(RegistryError::no_schema)?;
            bytes += imported.schema.len();
            if imports.len() == MAX_IMPORTS || bytes > MAX_RESOLVED_BYTES {
                let why =
                    format!("it may refer to {MAX_IMPORTS} schemas, and have {MAX_RESOLVED_BYTES} bytes with them");
                return Err(RegistryError::invalid(why));
            }
            if imported.schema_type != entry.schema_type {
                return Err(RegistryError::invalid(format!("the reference {} is of another type", quoted(&name))));
            }
            waiting.extend(imported.references);
            imports.push((id, (name, imported.schema)));
        }
        // A schema can only refer to older ones.
        imports.sort_by_key(|(id, _)| *id);
        let imports = imports.into_iter().map(|(_, import)| import).collect();
        Ok(Resolved { format: entry.schema_type, text: entry.schema.clone(), imports })
    }

    /// With its key's version.
    async fn head(&self) -> Outcome<(Head, geminga_meta::Version)> {
        let stored = self.meta.get(&self.head_key()).await?;
        stored.map_or(Ok((Head::default(), 0)), |stored| Ok((decode(&stored)?, stored.version)))
    }

    async fn read<T: DeserializeOwned>(&self, key: &str) -> Outcome<Option<T>> {
        self.meta.get(key).await?.as_ref().map(decode).transpose()
    }

    fn head_key(&self) -> String {
        format!("{}head", self.prefix)
    }

    fn id_key(&self, id: u32) -> String {
        numbered_key(&format!("{}ids/", self.prefix), id.into())
    }

    fn subject_key(&self, name: &str) -> Outcome<String> {
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.contains(char::is_control) || name.starts_with(":.") {
            let why = format!("a subject has 1 to {MAX_NAME_BYTES} bytes, and no control character or context");
            return Err(RegistryError::Refused(42208, why));
        }
        Ok(format!("{}subjects/{name}", self.prefix))
    }
}
