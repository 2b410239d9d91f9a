//! Avro's binary encoding.

mod read;
mod schema;
mod write;

pub(super) use read::decode;
pub(super) use schema::node;
pub(super) use write::encode;

use super::plan::Field;

/// The index that a union's null has, if it has one.
fn null_index(branches: &[Field]) -> i64 {
    (0..).zip(branches).find(|(index, it)| *index != i64::from(it.number)).map_or(branches.len() as i64, |it| it.0)
}
