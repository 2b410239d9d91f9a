//! Confluent's framing: a zero, a schema's id, and for Protobuf the indexes that lead to a message in it.

use super::wire::{Input, put_zigzag};

/// Of messages within messages.
const MAX_INDEXES: usize = 8;

/// The schema's id, and what follows it.
pub(super) fn split(value: &[u8]) -> Option<(u32, &[u8])> {
    match value {
        [0, a, b, c, d, rest @ ..] => Some((u32::from_be_bytes([*a, *b, *c, *d]), rest)),
        _ => None,
    }
}

/// It is empty for the other formats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Path {
    indexes: [u16; MAX_INDEXES],
    length: usize,
}

impl Path {
    pub const FIRST: Self = Self { indexes: [0; MAX_INDEXES], length: 1 };

    /// With the body that follows it.
    pub fn split(rest: &[u8]) -> Option<(Self, &[u8])> {
        let (mut input, mut path) = (Input(rest), Self::FIRST);
        let length = usize::try_from(input.zigzag().ok()?).ok()?;
        for index in path.indexes.get_mut(..length)? {
            *index = input.zigzag().ok()?.try_into().ok()?;
        }
        Some((Self { length: length.max(1), ..path }, input.0))
    }

    pub fn indexes(&self) -> &[u16] {
        &self.indexes[..self.length]
    }

    /// The whole frame, as Confluent's serializers write it.
    pub fn prefix(&self, id: u32) -> Vec<u8> {
        let mut prefix = [&[0][..], &id.to_be_bytes()].concat();
        match self.indexes() {
            [] => {}
            [0] => prefix.push(0),
            indexes => {
                put_zigzag(indexes.len() as i64, &mut prefix);
                indexes.iter().for_each(|index| put_zigzag((*index).into(), &mut prefix));
            }
        }
        prefix
    }
}
