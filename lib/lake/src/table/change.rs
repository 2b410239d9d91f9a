//! The difference between what a format has and what it should have.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::DataFile;
use crate::TableSchema;

/// By name.
pub type Files = BTreeMap<String, Arc<DataFile>>;

/// What a format should say. It must have been read after the format was opened.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub schema: &'a TableSchema,
    pub files: &'a Files,
    pub now_ms: u64,
    /// How long a snapshot is kept once it has a successor.
    pub life_ms: u64,
    /// Commit once even if nothing differs. That defeats a commit of an older list which may still be on its way, and
    /// so must come before any file is deleted.
    pub must_fence: bool,
}

/// What a format remembers of a file that it has.
#[derive(Clone, Copy, Debug)]
pub(super) struct Held {
    pub day: i32,
    pub rows: u64,
    pub bytes: u64,
}

pub(super) type Holdings = BTreeMap<String, Held>;

pub(super) struct Change<'a> {
    pub added: Vec<&'a DataFile>,
    pub removed: Holdings,
}

impl<'a> Change<'a> {
    pub fn between(held: &Holdings, wanted: &'a Files) -> Self {
        let removed = held.iter().filter(|(name, _)| !wanted.contains_key(*name));
        Self {
            added: wanted.values().filter(|file| !held.contains_key(&file.name)).map(Arc::as_ref).collect(),
            removed: removed.map(|(name, held)| (name.clone(), *held)).collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.added.is_empty() && self.removed.is_empty()
    }

    pub fn added_rows(&self) -> u64 {
        self.added.iter().map(|file| file.rows).sum()
    }

    pub fn removed_rows(&self) -> u64 {
        self.removed.values().map(|file| file.rows).sum()
    }

    /// The same rows are in other files, so whoever follows the table's changes may skip this one.
    pub fn is_rearrangement(&self) -> bool {
        self.added.iter().all(|file| file.is_rewrite) && self.added_rows() == self.removed_rows()
    }

    pub fn apply(&self, held: &mut Holdings) {
        held.retain(|name, _| !self.removed.contains_key(name));
        held.extend(
            self.added.iter().map(|it| (it.name.clone(), Held { day: it.day, rows: it.rows, bytes: it.bytes })),
        );
    }
}
