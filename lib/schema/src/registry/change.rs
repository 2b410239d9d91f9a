//! Registering, looking up, judging and deleting schemas.

use std::collections::BTreeSet;
use std::sync::Arc;

use geminga_meta::{Txn, Version};
use serde::Serialize;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::records::Head;
use super::source::Parsed;
use super::{Entry, Level, Line, MAX_IMPORTS, MAX_NAME_BYTES, Outcome, Registry, RegistryError, Revision};
use crate::quoted;
use crate::store::MAX_VERSIONS;

// Of a namespace.
const MAX_IDS: u32 = 20_000;
const MAX_BYTES: usize = 64 << 20;
const MAX_SUBJECTS: usize = 10_000;
const MAX_ALL_VERSIONS: usize = 50_000;

/// A process has this many schemas under judgement at a time, and further requests wait.
static TURNS: Semaphore = Semaphore::const_new(16);

/// A schema that a request has, which is valid.
struct Candidate {
    entry: Entry,
    parsed: Arc<Parsed>,
    digest_key: String,
    _turn: SemaphorePermit<'static>,
}

/// Parsing megabytes would hold up the other tasks of a runtime's thread.
async fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Outcome<T> {
    tokio::task::spawn_blocking(work).await.map_err(|_| RegistryError::invalid("it could not be parsed"))
}

fn encode(record: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(record).expect("it is plain data")
}

fn full(what: String) -> RegistryError {
    RegistryError::Refused(42205, format!("there is no room: {what}"))
}

/// Holds the ids of the schemas that refer to an id, each as a key.
fn users_prefix(registry: &Registry, id: u32) -> String {
    format!("{}users/{id}/", registry.prefix)
}

impl Registry {
    /// The subject's version that equals a schema.
    pub async fn lookup(&self, name: &str, entry: Entry, with_deleted: bool) -> Outcome<Revision> {
        let line = self.subject(name).await?;
        line.find(name, -1, with_deleted)?;
        let id = self.read::<u32>(&self.candidate(entry).await?.digest_key).await?;
        line.shown(with_deleted).rfind(|it| Some(it.id) == id).cloned().ok_or_else(RegistryError::no_schema)
    }

    /// Why a schema may not follow one version of a subject, or else those that its level names, if it may not.
    pub async fn objection(&self, name: &str, version: Option<i64>, entry: Entry) -> Outcome<Option<String>> {
        let mut line = self.subject(name).await?;
        if let Some(version) = version.filter(|version| *version != -1 || line.live().next().is_some()) {
            line.revisions = vec![line.find(name, version, false)?.clone()];
        }
        let level = line.level.or(self.level().await?).unwrap_or_default();
        self.judge(&self.candidate(entry).await?, &line, level).await
    }

    /// The subject's version that equals a schema, which is added if there is none and the level allows it.
    pub async fn register(&self, name: &str, entry: Entry, guard: &Txn) -> Outcome<Revision> {
        let (candidate, mut passed) = (self.candidate(entry).await?, None);
        loop {
            let (mut head, version) = self.head().await?;
            let (line, known) = (self.subject(name).await?, self.read::<u32>(&candidate.digest_key).await?);
            if let Some(revision) = line.live().find(|revision| Some(revision.id) == known) {
                return Ok(revision.clone());
            }
            for reference in &candidate.entry.references {
                let now = self.subject(&reference.subject).await?;
                now.find(&reference.subject, reference.version, false).map_err(RegistryError::invalid)?;
            }
            let against = (line.clone(), line.level.or(head.level).unwrap_or_default());
            if passed.as_ref() != Some(&against)
                && let Some(why) = self.judge(&candidate, &line, against.1).await?
            {
                let why = format!(
                    "Schema being registered is incompatible with an earlier schema for subject {}: {why}",
                    quoted(name)
                );
                return Err(RegistryError::Refused(409, why));
            }
            passed = Some(against);
            let (id, txn) = match known {
                Some(id) => (id, Txn::new()),
                None => self.give_id(&candidate, &mut head)?,
            };
            let revision =
                Revision { version: line.revisions.last().map_or(1, |it| it.version + 1), id, is_deleted: false };
            let mut longer = line.clone();
            longer.revisions.push(revision.clone());
            let txn = txn.and(self.replace(name, &line, &longer, &mut head)?);
            if self.commit(guard, &head, version, txn).await? {
                return Ok(revision);
            }
        }
    }

    /// Deletes one version, or all, and returns their numbers. Only what is deleted softly can be deleted for good.
    pub async fn delete(&self, name: &str, only: Option<i64>, is_permanent: bool, guard: &Txn) -> Outcome<Vec<i64>> {
        loop {
            let (mut head, version) = self.head().await?;
            let line = self.subject(name).await?;
            let doomed = doomed(name, &line, only, is_permanent)?;
            for revision in doomed.iter().filter(|_| !is_permanent) {
                let users = self.users(name, revision).await?;
                if users.iter().any(|(subject, _)| only.is_some() || subject != name) {
                    let why =
                        format!("One or more references exist to version {} of {}", revision.version, quoted(name));
                    return Err(RegistryError::Refused(42206, why));
                }
            }
            let mut rest = line.clone();
            rest.revisions.retain_mut(|revision| {
                let is_doomed = doomed.iter().any(|it| it.version == revision.version);
                revision.is_deleted |= is_doomed;
                !(is_doomed && is_permanent)
            });
            rest.level = rest.level.filter(|_| only.is_some());
            let txn = self.replace(name, &line, &rest, &mut head)?;
            if self.commit(guard, &head, version, txn).await? {
                return Ok(doomed.iter().map(|revision| revision.version).collect());
            }
        }
    }

    /// The subjects and ids of the versions that refer to a version, and are not deleted.
    pub async fn users(&self, name: &str, revision: &Revision) -> Outcome<Vec<(String, u32)>> {
        let stored = self.meta.scan(geminga_meta::Range::prefix(users_prefix(self, revision.id))).await?;
        let mut ids = BTreeSet::new();
        for stored in &stored {
            let (id, versions): (u32, Vec<(String, i64)>) = super::decode(stored)?;
            ids.extend(versions.iter().any(|it| (it.0.as_str(), it.1) == (name, revision.version)).then_some(id));
        }
        let subjects = if ids.is_empty() { Vec::new() } else { self.subjects().await? };
        let live = subjects.iter().flat_map(|(subject, line)| line.live().map(move |it| (subject, it.id)));
        Ok(live.filter(|(_, id)| ids.contains(id)).map(|(subject, id)| (subject.clone(), id)).collect())
    }

    /// A Protobuf schema as a descriptor in base64, or as text.
    pub async fn respelt(&self, id: u32, is_serialized: bool) -> Outcome<String> {
        let _turn = TURNS.acquire().await;
        let schema = self.resolve(id).await?.ok_or_else(RegistryError::no_schema)?;
        aside(move || schema.respelt(is_serialized)).await?.map_err(RegistryError::invalid)
    }

    /// Sets or clears a subject's level, or the namespace's. Returns what it was.
    pub async fn set_level(&self, name: Option<&str>, level: Option<Level>, guard: &Txn) -> Outcome<Option<Level>> {
        loop {
            let (mut head, version) = self.head().await?;
            let (before, txn) = match name {
                None => (std::mem::replace(&mut head.level, level), Txn::new()),
                Some(name) => {
                    let line = self.subject(name).await?;
                    (line.level, self.replace(name, &line, &Line { level, ..line.clone() }, &mut head)?)
                }
            };
            if self.commit(guard, &head, version, txn).await? {
                return Ok(before);
            }
        }
    }

    async fn candidate(&self, mut entry: Entry) -> Outcome<Candidate> {
        let _turn = TURNS.acquire().await.expect("the semaphore is never closed");
        if entry.references.len() > MAX_IMPORTS || entry.references.iter().any(|it| it.name.len() > MAX_NAME_BYTES) {
            let why = format!("it may have {MAX_IMPORTS} references, with names of {MAX_NAME_BYTES} bytes");
            return Err(RegistryError::invalid(why));
        }
        for reference in &mut entry.references {
            let line = self.subject(&reference.subject).await?;
            let found = line.find(&reference.subject, reference.version, reference.version != -1);
            let found =
                found.map_err(|why| RegistryError::invalid(format!("of {}: {why}", quoted(&reference.name))))?;
            (reference.version, reference.id) = (found.version, found.id);
        }
        let (resolved, references) = (self.with_imports(&entry).await?, entry.references.clone());
        let parsed = aside(move || Parsed::of(&resolved).map(|parsed| (parsed.digest(&references), parsed))).await?;
        let (digest, parsed) = parsed.map_err(RegistryError::invalid)?;
        Ok(Candidate { entry, parsed: Arc::new(parsed), digest_key: format!("{}digests/{digest}", self.prefix), _turn })
    }

    async fn judge(&self, candidate: &Candidate, line: &Line, level: Level) -> Outcome<Option<String>> {
        let count = if level.is_transitive() { MAX_VERSIONS } else { usize::from(level != Level::None) };
        let against: Vec<_> = line.live().rev().take(count).cloned().collect();
        for Revision { version, id, .. } in against {
            let (new, old) = (candidate.parsed.clone(), self.resolve(id).await?.ok_or_else(RegistryError::no_schema)?);
            let verdict = aside(move || {
                let old = Parsed::of(&old).map_err(|why| format!("version {version} is unreadable: {why}"))?;
                if level.is_backward() {
                    new.reads(&old).map_err(|why| format!("it cannot read what version {version} wrote: {why}"))?;
                }
                if level.is_forward() {
                    old.reads(&new).map_err(|why| format!("version {version} cannot read what it writes: {why}"))?;
                }
                Ok::<_, String>(())
            });
            if let Err(why) = verdict.await? {
                return Ok(Some(format!("{why:.2000}")));
            }
        }
        Ok(None)
    }

    fn give_id(&self, candidate: &Candidate, head: &mut Head) -> Outcome<(u32, Txn)> {
        let (stored, references) = (encode(&candidate.entry), &candidate.entry.references);
        (head.last_id, head.bytes) = (head.last_id + 1, head.bytes + stored.len());
        if head.last_id > MAX_IDS || head.bytes > MAX_BYTES {
            return Err(full(format!("a namespace may have {MAX_IDS} schemas, of {MAX_BYTES} bytes in all")));
        }
        let id = head.last_id;
        let mut txn = Txn::new().put(self.id_key(id), stored).put(&candidate.digest_key, encode(&id));
        for used in references.iter().map(|it| it.id).collect::<BTreeSet<_>>() {
            let versions: Vec<_> =
                references.iter().filter(|it| it.id == used).map(|it| (&it.subject, it.version)).collect();
            txn = txn.put(format!("{}{id}", users_prefix(self, used)), encode(&(id, versions)));
        }
        Ok((id, txn))
    }

    fn replace(&self, name: &str, old: &Line, new: &Line, head: &mut Head) -> Outcome<Txn> {
        let (key, exists) = (self.subject_key(name)?, |line: &Line| *line != Line::default());
        head.subjects = (head.subjects + usize::from(exists(new))).saturating_sub(exists(old).into());
        head.versions = (head.versions + new.revisions.len()).saturating_sub(old.revisions.len());
        if new.revisions.len() > MAX_VERSIONS || head.subjects > MAX_SUBJECTS || head.versions > MAX_ALL_VERSIONS {
            return Err(full(format!(
                "a subject may have {MAX_VERSIONS} versions, and a namespace {MAX_ALL_VERSIONS} in {MAX_SUBJECTS} subjects"
            )));
        }
        Ok(if exists(new) { Txn::new().put(key, encode(new)) } else { Txn::new().delete(key) })
    }

    /// False if the registry has changed since its head had that version.
    async fn commit(&self, guard: &Txn, head: &Head, version: Version, change: Txn) -> Outcome<bool> {
        let txn = guard.clone().if_version(self.head_key(), version).put(self.head_key(), encode(head)).and(change);
        match self.meta.commit(txn).await? {
            geminga_meta::Outcome::Conflict { condition, .. } if condition < guard.conditions.len() => {
                Err(RegistryError::Superseded)
            }
            outcome => Ok(outcome.committed().is_some()),
        }
    }
}

/// The versions that a deletion is about, if they are in the state for it.
fn doomed<'a>(name: &str, line: &'a Line, only: Option<i64>, is_permanent: bool) -> Outcome<Vec<&'a Revision>> {
    let one = line.find(name, only.unwrap_or(-1), only != Some(-1) || is_permanent)?;
    let named = if only.is_some() { vec![one] } else { line.revisions.iter().collect() };
    let live: Vec<_> = named.iter().copied().filter(|revision| !revision.is_deleted).collect();
    let (what, code) = match only {
        Some(_) => (format!("Version {} of {}", one.version, quoted(name)), 40406),
        None => (format!("Subject {}", quoted(name)), 40404),
    };
    match (is_permanent, live.is_empty()) {
        (false, false) => Ok(live),
        (true, true) => Ok(named),
        (false, true) => Err(RegistryError::Refused(
            code,
            format!("{what} was soft deleted. Set permanent=true to delete it for good"),
        )),
        (true, false) => Err(RegistryError::Refused(
            code + 1,
            format!("{what} was not deleted first before being permanently deleted"),
        )),
    }
}
