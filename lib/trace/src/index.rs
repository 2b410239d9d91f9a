//! Lets a reader jump over blocks that say nothing of its message.
//!
//! As in a Fenwick tree, the nth block speaks for as many blocks as the largest power of two that divides n. Each states
//! that number, so a new owner starts counting afresh, and has nothing to read first.

use bytes::Bytes;
use prost::Message;

use crate::{Cover, Sealed};

#[derive(Debug, Default)]
pub struct Indexer {
    /// The blocks so far, in stretches that get shorter: how many each has, and what they are about.
    stretches: Vec<(u64, Cover)>,
}

impl Indexer {
    /// A block as it is stored. It must follow the last that this was given, with none between them.
    pub fn encode(&mut self, sealed: &mut Sealed) -> Bytes {
        let (mut reach, mut cover) = (1, sealed.cover.clone());
        while let Some((blocks, earlier)) = self.stretches.pop_if(|(blocks, _)| *blocks == reach) {
            reach += blocks;
            cover.absorb(&earlier);
        }
        (sealed.block.reach, sealed.block.reached) = (reach, cover.to_numbers());
        self.stretches.push((reach, cover));
        sealed.block.encode_to_vec().into()
    }
}
