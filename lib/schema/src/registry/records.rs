//! What the registry stores, as JSON.

use serde::{Deserialize, Serialize};

use super::{Format, Outcome, RegistryError};

/// Every change writes it, on the condition that it is as it was before anything else was read.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Head {
    pub last_id: u32,
    /// Of all the entries.
    pub bytes: usize,
    pub subjects: usize,
    pub versions: usize,
    pub level: Option<Level>,
}

/// A schema as it was first registered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub schema_type: Format,
    pub schema: String,
    pub references: Vec<Reference>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reference {
    pub name: String,
    pub subject: String,
    /// In a request, -1 is the latest.
    pub version: i64,
    /// What that version was at the time. The registry fills it in.
    #[serde(default)]
    pub id: u32,
}

/// A subject's versions, oldest first, and its own level.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Line {
    pub revisions: Vec<Revision>,
    pub level: Option<Level>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    pub version: i64,
    pub id: u32,
    /// Softly: it can still be asked for.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_deleted: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Level {
    None,
    #[default]
    Backward,
    BackwardTransitive,
    Forward,
    ForwardTransitive,
    Full,
    FullTransitive,
}

impl Level {
    pub(super) fn is_backward(self) -> bool {
        !matches!(self, Self::None | Self::Forward | Self::ForwardTransitive)
    }

    pub(super) fn is_forward(self) -> bool {
        !matches!(self, Self::None | Self::Backward | Self::BackwardTransitive)
    }

    pub(super) fn is_transitive(self) -> bool {
        matches!(self, Self::BackwardTransitive | Self::ForwardTransitive | Self::FullTransitive)
    }
}

impl Line {
    pub fn live(&self) -> impl DoubleEndedIterator<Item = &Revision> {
        self.shown(false)
    }

    pub fn shown(&self, with_deleted: bool) -> impl DoubleEndedIterator<Item = &Revision> {
        self.revisions.iter().filter(move |revision| with_deleted || !revision.is_deleted)
    }

    /// -1 is the latest. `name` is the subject's.
    pub fn find(&self, name: &str, version: i64, with_deleted: bool) -> Outcome<&Revision> {
        let latest = self.shown(with_deleted).next_back().ok_or_else(|| RegistryError::no_subject(name))?;
        let found =
            if version == -1 { Some(latest) } else { self.shown(with_deleted).find(|it| it.version == version) };
        found.ok_or_else(|| RegistryError::Refused(40402, format!("Version {version} not found")))
    }
}
