//! Protobuf's binary encoding. A field that is not within `Optional` has no presence: it is left out at its default.

mod read;
mod schema;
mod write;

pub(super) use read::decode;
pub(super) use schema::{message_at, node};
pub(super) use write::encode;

use super::plan::Node;

const VARINT: u64 = 0;
const EIGHT_BYTES: u64 = 1;
const DELIMITED: u64 = 2;
const FOUR_BYTES: u64 = 5;

fn wire_type(node: &Node) -> u64 {
    match node {
        Node::Optional { node, .. } => wire_type(node),
        Node::Boolean | Node::Long | Node::Varint | Node::Uint64 | Node::Enum(_) => VARINT,
        Node::Double | Node::Fixed64 | Node::Sfixed64 => EIGHT_BYTES,
        Node::Float | Node::Fixed32 | Node::Sfixed32 => FOUR_BYTES,
        _ => DELIMITED,
    }
}
