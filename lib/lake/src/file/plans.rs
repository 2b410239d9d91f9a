//! The plans of a file that is being written, and which of them reproduces a value.

use std::collections::HashMap;

use crate::decode::{Key, Plan, Value};

/// Ways of writing one schema's values.
const MAX_IMITATIONS: usize = 8;
/// After so many values of one schema that nothing could imitate, the file stops trying.
const MAX_FAILURES: usize = 64;
/// Of all a file's plans, as its footer holds them.
const MAX_BYTES: usize = 2 << 20;

#[derive(Default)]
pub(super) struct Plans {
    pub all: Vec<Plan>,
    bytes: usize,
    tried: HashMap<Key, Tried>,
    /// By the number of a file's reader, and the index there.
    copied: HashMap<(u64, usize), Option<usize>>,
    scratch: Vec<u8>,
}

#[derive(Default)]
struct Tried {
    /// The one that last fitted is first.
    indexes: Vec<usize>,
    failures: usize,
}

impl Plans {
    /// The index of a plan that makes exactly `value` of a row, which `decoded_by` has made of it.
    pub fn reproducing(&mut self, key: Key, decoded_by: &Plan, row: &Value<'_>, value: &[u8]) -> Option<usize> {
        let mut fits = |plan: &Plan| {
            self.scratch.clear();
            plan.encode(row, value.len(), &mut self.scratch).is_some() && self.scratch == value
        };
        let tried = self.tried.entry(key).or_default();
        if let Some(at) = tried.indexes.iter().position(|index| fits(&self.all[*index])) {
            tried.indexes[..=at].rotate_right(1);
            return Some(tried.indexes[0]);
        }
        if tried.indexes.len() >= MAX_IMITATIONS || tried.failures >= MAX_FAILURES {
            return None;
        }
        let nearest = tried.indexes.first().map_or(decoded_by, |index| &self.all[*index]);
        let found = nearest.imitations(value).into_iter().find(fits);
        let index = found.and_then(|plan| self.add(plan));
        let tried = self.tried.entry(key).or_default();
        match index {
            Some(index) => tried.indexes.insert(0, index),
            None => tried.failures += 1,
        }
        index
    }

    /// The index here of another file's plan, if there is room for it.
    pub fn adopt(&mut self, source: (u64, usize), plan: &Plan) -> Option<usize> {
        if let Some(known) = self.copied.get(&source) {
            return *known;
        }
        let index = self.add(plan.clone());
        self.copied.insert(source, index);
        index
    }

    fn add(&mut self, plan: Plan) -> Option<usize> {
        self.all.iter().position(|known| *known == plan).or_else(|| {
            let bytes = self.bytes + plan.bytes();
            (bytes <= MAX_BYTES).then(|| {
                self.bytes = bytes;
                self.all.push(plan);
                self.all.len() - 1
            })
        })
    }
}
