//! JSON. Its writers differ in spacing, escapes and the order of members, so a plan imitates the one that it meets.

mod read;
mod schema;
mod write;

pub(super) use read::{decode, imitate};
pub(super) use schema::{from_avro, node};
use serde::{Deserialize, Serialize};
pub(super) use write::encode;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Style {
    /// A space follows each comma and colon.
    is_spaced: bool,
    /// Other characters are escaped.
    is_ascii: bool,
    /// A double that is whole has no `.0`.
    drops_point: bool,
}

impl Style {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..8).map(|bits| Self { is_spaced: bits & 1 != 0, is_ascii: bits & 2 != 0, drops_point: bits & 4 != 0 })
    }
}
